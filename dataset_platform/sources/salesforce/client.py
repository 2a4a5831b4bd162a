"""Logs in to an org, by client credentials or a signed JWT, and calls its API."""

import re
from collections.abc import Callable
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import requests
from simple_salesforce.api import Salesforce
from simple_salesforce.exceptions import SalesforceError
from simple_salesforce.login import SalesforceLogin

from dataset_platform.config.models.connections.apis import SalesforceConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.sources.http_session import HttpSession, body_text, parse_json, status_text

T = TypeVar("T")

TOKEN_PATH = "/services/oauth2/token"
MAX_TOKEN_RENEWALS = 2
"""Per request."""
_SANDBOX_HOST = r"^test\.salesforce\.com$|\.(?:sandbox|scratch)\.my\.|--"

_FIX_QUERY = "Check source.filter, source.columns and source.order."
_FIX_PERMISSIONS = "Give the connection's user API Enabled, and read access to the object."
_FIXES_BY_ERROR_CODE = {
    "INVALID_SESSION_ID": "New tokens are refused too. Check the app's api scope and its IP restrictions.",
    "REQUEST_LIMIT_EXCEEDED": "The org's API quota is spent. Wait until it recovers, and pull less often.",
    "QUERY_TIMEOUT": "Use source.api: bulk, or a source.filter on indexed fields.",
    "QUERY_TOO_COMPLICATED": "List fewer fields, above all formulas, in source.columns.",
    "MALFORMED_QUERY": _FIX_QUERY,
    "INVALID_FIELD": _FIX_QUERY,
    "INVALID_QUERY_FILTER_OPERATOR": _FIX_QUERY,
    "API_DISABLED_FOR_ORG": _FIX_PERMISSIONS,
    "API_CURRENTLY_DISABLED": _FIX_PERMISSIONS,
    "INSUFFICIENT_ACCESS": _FIX_PERMISSIONS,
    "INVALIDENTITY": "Use source.api: rest.",
}


class RequestRefused(SourceError):
    """Salesforce refused a request, and a retry would not help."""

    status: int
    code: str
    """Salesforce's errorCode."""

    @property
    def is_query_error(self) -> bool:
        """Whether the query is at fault, and not the login or a quota."""
        return self.status == 400 and "LIMIT" not in self.code


class SalesforceClient:
    """A logged-in org. It renews expired tokens and turns API errors into ours. Use it as a context manager."""

    def __init__(self, context: ConnectionContext[SalesforceConnection]) -> None:
        self.context = context
        self._session = HttpSession(context)
        self._api = _log_in(context, self._session)
        self._cache: dict[str, Any] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def call(self, request: Callable[[Salesforce], T]) -> T:
        """Run a function that makes one request through simple-salesforce."""
        renewals = 0
        while True:
            try:
                return request(self._api)
            except SalesforceError as error:
                if error.status != 401 or renewals == MAX_TOKEN_RENEWALS:
                    raise self._translate_error(error.status, error.content) from None
            except requests.JSONDecodeError:
                fix = "Check the network's proxy."
                raise self.context.transient_error("a response is not valid JSON", fix) from None
            renewals += 1
            self._api = _log_in(self.context, self._session)

    def send(self, path: str, method: str = "GET", body: dict[str, str] | None = None) -> Any:
        """Request a path below /services/data/VERSION/, and return its JSON."""
        return self.call(lambda api: api.restful(path, method=method, json=body))

    def get_cached(self, path: str) -> Any:
        """Like `send`, for metadata. Each path is requested once, which saves the org's API quota."""
        if path not in self._cache:
            self._cache[path] = self.send(path)
        return self._cache[path]

    def _translate_error(self, status: int, content: Any) -> SourceError:
        context = self.context
        code = ""
        detail = content
        if isinstance(content, list) and content and isinstance(content[0], dict):
            code = str(content[0].get("errorCode"))
            detail = content[0].get("message")

        if code == "INVALID_QUERY_LOCATOR":
            return context.transient_error("the query's results expired while they were read", detail=detail)
        if code == "REQUEST_LIMIT_EXCEEDED" and "concurrent" in str(detail).lower():
            return context.transient_error(
                "the org has too many long requests at once", "Pull at another time.", detail
            )
        fix = f"Check {context.setting_name('api_version')}." if status == 404 else _FIXES_BY_ERROR_CODE.get(code)
        error = context.error(f"Salesforce answered {status} {code}".strip(), fix, detail)
        refusal = RequestRefused(error.reason, error.detail)
        refusal.status = status
        refusal.code = code
        return refusal


def _log_in(context: ConnectionContext[SalesforceConnection], session: HttpSession) -> Salesforce:
    """A simple-salesforce client that has only the token, so that it never logs in again by itself."""
    connection = context.connection
    url = urlsplit(context.resolve(connection.url))
    if url.scheme != "https" or not url.hostname:
        raise context.error("its URL does not start with https://", f"Change {context.setting_name('url')}.")

    client_id = context.resolve(connection.client_id)
    credentials: dict[str, Any]
    if connection.user:
        credentials = {
            "domain": "test" if re.search(_SANDBOX_HOST, url.hostname) else "login",  # the JWT's audience
            "username": context.resolve(connection.user),
            "privatekey": context.private_key_pem().decode(),
        }
    else:
        client_secret = context.resolve_optional(connection.client_secret)
        context.add_secret(f"{client_id}:{client_secret}")
        credentials = {"domain": "my", "consumer_secret": client_secret}
    with _TokenSession(context, f"https://{url.netloc}{TOKEN_PATH}") as token_session:
        token, instance = SalesforceLogin(session=token_session, consumer_key=client_id, **credentials)

    api = Salesforce(
        session_id=token,
        instance_url=f"https://{instance}",
        version=connection.api_version,
        session=session,
        parse_float=JsonNumber,
        object_pairs_hook=None,
    )
    del api.headers["X-PrettyPrint"]
    return api


class _TokenSession(HttpSession):
    """Sends the token request to the connection's URL. simple-salesforce knows only hosts under salesforce.com."""

    def __init__(self, context: ConnectionContext[SalesforceConnection], token_url: str) -> None:
        super().__init__(context)
        self._token_url = token_url
        self._is_jwt = bool(context.connection.user)

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        context = self.context
        context.add_secret(options["data"].get("assertion", ""))
        response = super().request(method, self._token_url, *arguments, **options)
        if response.status_code != 200:
            reason = f"the login was refused with {status_text(response)}"
            raise context.error(reason, self._fix_for(response), body_text(response))
        grant = parse_json(response, context, holds_token=True)
        if not isinstance(grant, dict) or not isinstance(grant.get("access_token"), str):
            raise context.error("the login's response has no token", f"Check {context.setting_name('url')}.")
        context.add_secret(grant["access_token"])
        if not str(grant.get("instance_url")).startswith("https://"):
            raise context.error("the login names an instance without https://. The token is never sent there")
        return response

    def _fix_for(self, response: requests.Response) -> str:
        setting_name = self.context.setting_name
        if response.status_code not in (400, 401):
            return f"{setting_name('url')} must be the org's My Domain, as in https://acme.my.salesforce.com."
        if self._is_jwt:
            return (
                f"Check {setting_name('client_id')} and user, that the app has the certificate of this private key, "
                "and that the user is pre-authorized for the app."
            )
        return (
            f"Check {setting_name('client_id')} and client_secret, that url is the org's My Domain, "
            "and that the app has the client credentials flow with a Run As user."
        )
