"""Sends a REST source's requests with the connection's login, which goes to the connection's own server only.

A REST source's first request.
"""

import base64
import time
from dataclasses import dataclass, field
from datetime import date
from typing import Any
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
from dataset_platform.config.models.pulls import CURSOR_PLACEHOLDER, RestSource
from dataset_platform.config.network import may_hold_secrets
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.http_session import (
    HttpSession,
    follow_redirects,
    parse_json,
    refuse_other_server,
    status_error,
    url_origin,
)

RENEWAL_MARGIN_SECONDS = 30
Pairs = list[tuple[str, str]]


@dataclass(frozen=True)
class RestRequest:
    url: str
    params: Pairs = field(default_factory=list)
    """Added to the URL's own query, which is left as it is."""
    body: dict[str, Any] | None = None


class RestClient:
    def __init__(self, access: ConnectionContext[RestConnection], source: RestSource, standing: Pairs) -> None:
        """`standing` are the connection's parameters. A link gets those that it lacks."""
        self.access, self._method, self._standing = access, source.method, standing
        self._source_has_secrets = source.sends_secrets
        self.session = HttpSession(access)
        self._home = access.resolve(access.connection.base_url)
        stated = CaseInsensitiveDict[str | None]({"Accept": "application/json"})
        stated.update(access.connection.headers)
        stated.update(source.headers)
        self._headers = {name: access.resolve(value) for name, value in stated.items() if value is not None}
        self._token, self._renew_at = "", 0.0

    def send(self, call: RestRequest) -> requests.Response:
        """Whatever its status. A token that is refused is renewed once."""
        reply = self._send(call)
        if reply.status_code == 401 and isinstance(self.access.connection.auth, OAuth2Auth):
            self._renew_at = 0
            reply = self._send(call)
        return reply

    def checked(self, reply: requests.Response) -> requests.Response:
        if reply.status_code < 300:
            return reply
        fixes = {
            401: f"Check {self.access.setting_name('auth')}.",
            403: f"Check {self.access.setting_name('auth')}, and what it may read.",
            404: "Check the base URL and the endpoint.",
            405: "Check source.method.",
        }
        raise status_error(reply, self.access, fixes.get(reply.status_code, "Check the request's parameters."))

    def _send(self, call: RestRequest) -> requests.Response:
        if self._source_has_secrets and call.params:
            self.access.refuse_remote_http(url_origin(call.url))
        return follow_redirects(
            _with_query(call.url, call.params), lambda url: self._request(url, call.body), self.access
        )

    def _request(self, url: str, body: dict[str, Any] | None) -> requests.Response:
        access, login = self.access, self.access.connection.auth
        origin, parts = url_origin(url), urlsplit(url)
        target = f"{parts.path}?{parts.query}"
        if access.redact(target) != target:  # a link or a redirect may repeat a secret
            access.refuse_remote_http(origin)
        other_hosts = {url_origin(access.resolve(host)) for host in access.connection.other_hosts}
        if origin in other_hosts and origin != url_origin(self._home):
            return self.session.request("GET", url, headers={"Accept": "application/json"})
        refuse_other_server(
            url, self._home, access, f"To go there without it, use {access.setting_name('other_hosts')}."
        )
        if access.connection.sends_secrets or self._source_has_secrets or may_hold_secrets([self._home], {}, {}):
            access.refuse_remote_http(origin)
        headers, params = dict(self._headers), list(self._standing)
        if isinstance(login, ApiKeyAuth) and login.send_in == "query":
            params.append((login.name, access.resolve(login.key)))
        elif isinstance(login, ApiKeyAuth):
            headers[login.name] = access.resolve(login.key)
        elif isinstance(login, BasicAuth):
            headers["Authorization"] = self._basic(access.resolve(login.user), access.resolve(login.password))
        elif login:
            token = access.resolve(login.token) if isinstance(login, BearerAuth) else self._current_token(login)
            headers["Authorization"] = f"Bearer {token}"
        present = {name for name, _ in parse_qsl(urlsplit(url).query, keep_blank_values=True)}
        url = _with_query(url, [pair for pair in params if pair[0] not in present])
        return self.session.request(self._method, url, headers=headers, json=body)

    def _basic(self, user: str, password: str) -> str:
        self.access.add_secret(f"{user}:{password}")
        return f"Basic {base64.b64encode(f'{user}:{password}'.encode()).decode()}"

    def _current_token(self, login: OAuth2Auth) -> str:
        if time.time() < self._renew_at:
            return self._token
        access, headers = self.access, {"Accept": "application/json"}
        client, secret = access.resolve(login.client_id), access.resolve(login.client_secret)
        form = {
            "grant_type": "client_credentials",
            "scope": access.resolve_optional(login.scope),
            "audience": access.resolve_optional(login.audience),
        }
        if login.send_in == "header":
            headers["Authorization"] = self._basic(quote_plus(client), quote_plus(secret))
        else:
            form |= {"client_id": client, "client_secret": secret}
        token_url = access.resolve(login.token_url)
        access.refuse_remote_http(url_origin(token_url))
        reply = self.session.request("POST", token_url, data=form, headers=headers)
        fix = f"Check the token_url, client_id, client_secret, scope and send_in of {access.setting_name('auth')}."
        if reply.status_code >= 300:
            raise status_error(reply, access, f"No token was given. {fix}")
        granted = parse_json(reply, access, quotable=False)
        if not isinstance(granted, dict) or not isinstance(granted.get("access_token"), str):
            raise access.error("the reply of its token_url has no access_token", fix)
        self._token, lifetime = str(granted["access_token"]), str(granted.get("expires_in"))
        access.add_secret(self._token)
        seconds = int(lifetime) if lifetime.isdecimal() else 86_400
        self._renew_at = time.time() + max(seconds - RENEWAL_MARGIN_SECONDS, seconds / 2)
        return self._token


def _with_query(url: str, params: Pairs) -> str:
    url = url.partition("#")[0]
    return f"{url}{'&' if '?' in url else '?'}{urlencode(params, quote_via=quote)}" if params else url


Start = int | date | str | None


def client_for(access: ConnectionContext[RestConnection], source: RestSource) -> RestClient:
    own = {name: values for name, values in access.connection.params.items() if name not in source.params}
    standing = [(name, access.resolve(value)) for name, values in own.items() for value in values]
    return RestClient(access, source, standing)


def first_call(access: ConnectionContext[RestConnection], source: RestSource, start: Start) -> RestRequest:
    """Without a start, whatever has {cursor} in it is left out."""
    if start is None and source.first_cursor is not None:
        start = int(source.first_cursor) if source.first_cursor.isdecimal() else source.first_cursor
    base = access.resolve(source.base_url or access.connection.base_url)
    endpoint = access.resolve(access.connection.endpoint if source.endpoint is None else source.endpoint)
    url = f"{base.rstrip('/')}/{endpoint.lstrip('/')}" if endpoint else base
    params = [
        (name, str(value)) for name, values in source.params.items() for value in _filled(list(values), start, access)
    ]
    return RestRequest(url, params, None if source.body is None else _filled(source.body, start, access))


def _filled(value: Any, start: Start, access: ConnectionContext[RestConnection]) -> Any:
    def is_wanted(item: Any) -> bool:
        return start is not None or not (isinstance(item, str) and CURSOR_PLACEHOLDER in item)

    if isinstance(value, dict):
        return {key: _filled(item, start, access) for key, item in value.items() if is_wanted(item)}
    if isinstance(value, list):
        return [_filled(item, start, access) for item in value if is_wanted(item)]
    if not isinstance(value, str):
        return value
    if value == CURSOR_PLACEHOLDER and isinstance(start, int):
        return start
    written = start.isoformat().replace("+00:00", "Z") if isinstance(start, date) else str(start)
    return written.join(map(access.resolve, value.split(CURSOR_PLACEHOLDER)))
