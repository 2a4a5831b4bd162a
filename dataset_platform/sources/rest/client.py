"""Builds, authenticates and sends a REST source's requests. Credentials go only to the connection's own server."""

import base64
import time
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self
from urllib.parse import parse_qsl, quote, quote_plus, urlencode, urlsplit

import requests
from requests.structures import CaseInsensitiveDict

from dataset_platform.config.models.connections.apis import (
    ApiKeyAuth,
    BasicAuth,
    BearerAuth,
    OAuth2Auth,
    RestConnection,
)
from dataset_platform.config.models.rest import CURSOR_PLACEHOLDER, RestSource
from dataset_platform.config.network import may_hold_secrets
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.http_session import (
    HttpSession,
    follow_redirects,
    parse_json,
    require_same_origin,
    status_error,
    url_origin,
)

TOKEN_RENEWAL_MARGIN_SECONDS = 30
DEFAULT_TOKEN_LIFETIME_SECONDS = 86_400
_ACCEPT_JSON = {"Accept": "application/json"}

QueryParams = list[tuple[str, str]]
CursorValue = int | date | str


@dataclass(frozen=True)
class RestRequest:
    """The request for one page, without credentials."""

    url: str
    params: QueryParams = field(default_factory=list)
    """Appended to the URL's own query, which is left as it is."""
    body: dict[str, Any] | None = None


class RestClient:
    """The HTTP client for one source. Use it as a context manager."""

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
        self._session = HttpSession(context)
        self._token = ""
        self._renew_token_at = 0.0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def first_request(self, cursor: CursorValue | None = None) -> RestRequest:
        """The request for the first page, with `cursor` or else source.first_cursor in place of {cursor}."""
        context = self.context
        source = self._source
        if cursor is None and source.first_cursor is not None:
            cursor = int(source.first_cursor) if source.first_cursor.isdecimal() else source.first_cursor

        base_url = context.resolve(source.base_url or context.connection.base_url)
        endpoint = context.resolve(context.connection.endpoint if source.endpoint is None else source.endpoint)
        url = f"{base_url.rstrip('/')}/{endpoint.lstrip('/')}" if endpoint else base_url
        params = [
            (name, str(value)) for name, values in source.params.items() for value in self._render(list(values), cursor)
        ]
        return RestRequest(url, params, self._render(source.body, cursor))

    def send(self, request: RestRequest) -> requests.Response:
        """Return the response whatever its status. After a 401, an OAuth2 token is renewed once."""
        response = self._send_with_redirects(request)
        if response.status_code == 401 and isinstance(self.context.connection.auth, OAuth2Auth):
            self._renew_token_at = 0
            response = self._send_with_redirects(request)
        return response

    def probe(self, request: RestRequest) -> requests.Response:
        """Like `send`, for a request that the API may reject. A 500 is then an answer, and is not retried."""
        retry_statuses = self._session.retry_statuses
        self._session.retry_statuses = set(retry_statuses) - {500}
        try:
            return self.send(request)
        finally:
            self._session.retry_statuses = retry_statuses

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

    def _render(self, template: Any, cursor: CursorValue | None) -> Any:
        """Fill in ${NAME} and {cursor} at any depth. Without a cursor, the items that need one are left out."""

        def is_kept(item: Any) -> bool:
            needs_cursor = isinstance(item, str) and CURSOR_PLACEHOLDER in item
            return cursor is not None or not needs_cursor

        if isinstance(template, dict):
            return {key: self._render(item, cursor) for key, item in template.items() if is_kept(item)}
        if isinstance(template, list):
            return [self._render(item, cursor) for item in template if is_kept(item)]
        if not isinstance(template, str):
            return template
        if template == CURSOR_PLACEHOLDER and isinstance(cursor, int):
            return cursor
        cursor_text = cursor.isoformat().replace("+00:00", "Z") if isinstance(cursor, date) else str(cursor)
        return cursor_text.join(self.context.resolve(part) for part in template.split(CURSOR_PLACEHOLDER))

    def _send_with_redirects(self, request: RestRequest) -> requests.Response:
        if self._source.sends_secrets and request.params:
            self.context.refuse_remote_http(url_origin(request.url))
        first_url = _with_query(request.url, request.params)
        return follow_redirects(first_url, lambda url: self._send_to(url, request.body), self.context)

    def _send_to(self, url: str, body: dict[str, Any] | None) -> requests.Response:
        """One request: with credentials to the connection's server, without them to `other_hosts`, and nowhere else."""
        context = self.context
        origin = url_origin(url)
        parts = urlsplit(url)
        path_and_query = f"{parts.path}?{parts.query}"
        if context.redact(path_and_query) != path_and_query:  # a link or a redirect may repeat a secret
            context.refuse_remote_http(origin)

        other_origins = {url_origin(context.resolve(host)) for host in context.connection.other_hosts}
        if origin in other_origins and origin != url_origin(self._base_url):
            return self._session.request("GET", url, headers=_ACCEPT_JSON)

        fix = f"To go there without it, use {context.setting_name('other_hosts')}."
        require_same_origin(url, self._base_url, context, fix)
        if context.connection.sends_secrets or self._source.sends_secrets or may_hold_secrets([self._base_url], {}, {}):
            context.refuse_remote_http(origin)

        auth_headers, auth_params = self._credentials()
        present = {name for name, _ in parse_qsl(parts.query, keep_blank_values=True)}  # a next link may have some
        missing = [(name, value) for name, value in [*self._connection_params, *auth_params] if name not in present]
        return self._session.request(
            self._source.method, _with_query(url, missing), headers=self._headers | auth_headers, json=body
        )

    def _credentials(self) -> tuple[dict[str, str], QueryParams]:
        """The headers and the query parameters that authenticate a request."""
        resolve = self.context.resolve
        match auth := self.context.connection.auth:
            case ApiKeyAuth(send_in="query"):
                return {}, [(auth.name, resolve(auth.key))]
            case ApiKeyAuth():
                return {auth.name: resolve(auth.key)}, []
            case BasicAuth():
                return {"Authorization": self._basic_auth(resolve(auth.user), resolve(auth.password))}, []
            case BearerAuth():
                return {"Authorization": f"Bearer {resolve(auth.token)}"}, []
            case OAuth2Auth():
                if time.time() >= self._renew_token_at:
                    self._fetch_token(auth)
                return {"Authorization": f"Bearer {self._token}"}, []
        return {}, []

    def _basic_auth(self, user: str, password: str) -> str:
        credentials = f"{user}:{password}"
        self.context.add_secret(credentials)
        return f"Basic {base64.b64encode(credentials.encode()).decode()}"

    def _fetch_token(self, auth: OAuth2Auth) -> None:
        """Get an access token by the OAuth2 client credentials flow."""
        context = self.context
        client_id = context.resolve(auth.client_id)
        client_secret = context.resolve(auth.client_secret)
        headers = dict(_ACCEPT_JSON)
        form = {
            "grant_type": "client_credentials",
            "scope": context.resolve_optional(auth.scope),
            "audience": context.resolve_optional(auth.audience),
        }
        if auth.send_in == "header":
            headers["Authorization"] = self._basic_auth(quote_plus(client_id), quote_plus(client_secret))
        else:
            form |= {"client_id": client_id, "client_secret": client_secret}

        token_url = context.resolve(auth.token_url)
        context.refuse_remote_http(url_origin(token_url))
        response = self._session.request("POST", token_url, data=form, headers=headers)
        fix = f"Check the token_url, client_id, client_secret, scope and send_in of {context.setting_name('auth')}."
        if response.status_code >= 300:
            raise status_error(response, context, f"No token was given. {fix}")
        grant = parse_json(response, context, holds_token=True)
        if not isinstance(grant, dict) or not isinstance(grant.get("access_token"), str):
            raise context.error("the response of its token_url has no access_token", fix)

        self._token = str(grant["access_token"])
        context.add_secret(self._token)
        expires_in = str(grant.get("expires_in"))
        lifetime = int(expires_in) if expires_in.isdecimal() else DEFAULT_TOKEN_LIFETIME_SECONDS
        self._renew_token_at = time.time() + max(lifetime - TOKEN_RENEWAL_MARGIN_SECONDS, lifetime / 2)


def _with_query(url: str, params: QueryParams) -> str:
    """The URL without its fragment, and with the parameters appended."""
    url = url.partition("#")[0]
    if not params:
        return url
    separator = "&" if "?" in url else "?"
    return url + separator + urlencode(params, quote_via=quote)
