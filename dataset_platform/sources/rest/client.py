"""Builds, authenticates and sends a REST source's requests. Credentials go only to the connection's own server."""

import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from threading import Lock
from typing import Any, Self
from urllib.parse import parse_qsl, quote, urlencode, urlsplit

import requests
from requests.structures import CaseInsensitiveDict

from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.models.connections.apis import (
    ApiKeyAuth,
    BasicAuth,
    BearerAuth,
    OAuth2Auth,
    RestConnection,
)
from dataset_platform.config.models.rest import RestSource
from dataset_platform.config.network import may_hold_secrets
from dataset_platform.config.placeholders import CURSOR
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.http_session import (
    HttpSession,
    follow_redirects,
    require_same_origin,
    status_error,
    url_origin,
)
from dataset_platform.sources.rest.oauth import OAuth2Login, basic_authorization
from dataset_platform.sources.rest.templates import PlaceholderValue, RequestTemplate

_ACCEPT_JSON = {"Accept": "application/json"}

QueryParams = list[tuple[str, str]]


@dataclass(frozen=True)
class RestRequest:
    """The request for one page, without credentials."""

    url: str
    params: QueryParams = field(default_factory=list)
    """Appended to the URL's own query, which is left as it is."""
    body: dict[str, Any] | None = None
    method: str | None = None
    """Instead of the source's. Only a Python function sets this and the next two."""
    headers: dict[str, str] = field(default_factory=dict)
    data: Any = None
    """A body that is not JSON."""


class RestClient:
    """The HTTP client for one source. Use it as a context manager. Several threads may share it."""

    def __init__(self, context: ConnectionContext[RestConnection], source: RestSource) -> None:
        connection = context.connection
        self.context = context
        self._source = source
        self._base_url = context.resolve(connection.base_url)
        self._connection_params = [
            (name, context.resolve(value))
            for name, values in connection.params.items()
            if name not in source.params
            for value in values
        ]
        headers = CaseInsensitiveDict[str | None](_ACCEPT_JSON)
        headers.update(connection.headers)
        headers.update(source.headers)
        self._headers = {name: context.resolve(value) for name, value in headers.items() if value is not None}
        self._resolve = cache(context.resolve)  # each call would read .env
        self._template = RequestTemplate(source, self._resolve)
        self._sends_secrets = (
            connection.sends_secrets or source.sends_secrets or may_hold_secrets([self._base_url], {}, {})
        )
        self._session = HttpSession(context)
        self._token_lock = Lock()
        auth = connection.auth
        self._login = OAuth2Login(context, auth, self._session) if isinstance(auth, OAuth2Auth) else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def first_request(self, values: Mapping[str, PlaceholderValue] | None = None) -> RestRequest:
        """The request for the first page, with the values in place of their placeholders."""
        connection = self.context.connection
        source = self._source
        values = dict(values or {})
        if CURSOR not in values and source.first_cursor is not None:
            values[CURSOR] = int(source.first_cursor) if source.first_cursor.isdecimal() else source.first_cursor

        base_url = self._resolve(source.base_url or connection.base_url)
        endpoint = self._resolve(connection.endpoint) if source.endpoint is None else self._template.endpoint(values)
        url = f"{base_url.rstrip('/')}/{endpoint.lstrip('/')}" if endpoint else base_url
        return RestRequest(url, self._template.params(values), self._template.body(values))

    def send(self, request: RestRequest, answers: Collection[int] = ()) -> requests.Response:
        """Return the response whatever its status. After a 401, an OAuth2 token is renewed once.

        `answers` are the statuses that are not retried, for a request that the API may reject.
        """
        response = self._send_with_redirects(request, answers)
        if response.status_code == 401 and self._login:
            with self._token_lock:
                self._login.refuse(response.request.headers.get("Authorization"))
            response = self._send_with_redirects(request, answers)
        return response

    def settings_secret(self) -> bytes:
        """All settings that shape a request, with the value of each ${NAME}. Never store or show it."""
        settings = self.context.connection.model_dump(
            mode="json", exclude={"retries", "timeout_seconds", "requests_per_second"}
        )
        source = self._source.model_dump(mode="json", exclude={"concurrency": True, "pagination": {"max_pages"}})
        text = json.dumps([settings, source])
        values = []
        for reference in VARIABLE_REFERENCE.finditer(text):
            with suppress(ConfigError):  # the source may override the setting that has it
                values.append(self._resolve(reference[0]))
        return json.dumps([text, values]).encode()

    def raise_for_status(self, response: requests.Response) -> None:
        """Fail unless the status is a success, and name the setting to check."""
        if response.status_code < 300:
            return
        auth = self.context.setting_name("auth")
        fixes = {
            401: f"Check {auth}.",
            403: f"Check {auth}, and what it may read.",
            404: "Check the base URL and the endpoint.",
            405: "Check source.method.",
        }
        raise status_error(response, self.context, fixes.get(response.status_code, "Check the request's parameters."))

    def _send_with_redirects(self, request: RestRequest, answers: Collection[int]) -> requests.Response:
        if request.params and self._source.sends_secrets:
            self.context.refuse_remote_http(url_origin(request.url))
        first_url = _with_query(request.url, request.params)
        return follow_redirects(first_url, lambda url: self._send_to(url, request, answers), self.context)

    def _send_to(self, url: str, request: RestRequest, answers: Collection[int]) -> requests.Response:
        """One request: with credentials to the connection's server, without them to `other_hosts`, and nowhere else."""
        context = self.context
        origin = url_origin(url)
        parts = urlsplit(url)
        path_and_query = f"{parts.path}?{parts.query}"
        if context.redact(path_and_query) != path_and_query:  # a link or a redirect may repeat a secret
            context.refuse_remote_http(origin)

        other_origins = {url_origin(self._resolve(host)) for host in context.connection.other_hosts}
        if origin in other_origins and origin != url_origin(self._base_url):
            return self._session.request("GET", url, headers=_ACCEPT_JSON, answers=answers)

        fix = f"To go there without it, use {context.setting_name('other_hosts')}."
        require_same_origin(url, self._base_url, context, fix)
        if self._sends_secrets:
            context.refuse_remote_http(origin)

        with self._token_lock:
            auth_headers, auth_params = self._credentials()
        present = {name for name, _ in parse_qsl(parts.query, keep_blank_values=True)}  # a next link may have some
        missing = [(name, value) for name, value in [*self._connection_params, *auth_params] if name not in present]
        return self._session.request(
            request.method or self._source.method,
            _with_query(url, missing),
            headers=CaseInsensitiveDict([*self._headers.items(), *request.headers.items(), *auth_headers.items()]),
            json=request.body,
            data=request.data,
            answers=answers,
        )

    def _credentials(self) -> tuple[dict[str, str], QueryParams]:
        """The headers and the query parameters that authenticate a request."""
        resolve = self._resolve
        match auth := self.context.connection.auth:
            case ApiKeyAuth(send_in="query"):
                return {}, [(auth.name, resolve(auth.key))]
            case ApiKeyAuth():
                return {auth.name: resolve(auth.key)}, []
            case BasicAuth():
                return {
                    "Authorization": basic_authorization(self.context, resolve(auth.user), resolve(auth.password))
                }, []
            case BearerAuth():
                return {"Authorization": f"Bearer {resolve(auth.token)}"}, []
            case OAuth2Auth() if self._login:
                return {"Authorization": self._login.authorization()}, []
        return {}, []


def _with_query(url: str, params: QueryParams) -> str:
    """The URL without its fragment, and with the parameters appended."""
    url = url.partition("#")[0]
    if not params:
        return url
    separator = "&" if "?" in url else "?"
    return url + separator + urlencode(params, quote_via=quote)
