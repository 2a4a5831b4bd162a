"""Logs in to an org, with client credentials or a signed JWT.

Calls an org's API: renews the token, and says what to do about a refusal.
"""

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

TOKEN_PATH = "/services/oauth2/token"
_SANDBOX = r"^test\.salesforce\.com$|\.(?:sandbox|scratch)\.my\.|--"


def log_in(access: ConnectionContext[SalesforceConnection], session: HttpSession) -> Salesforce:
    """The client gets only the token, so that it never logs in again by itself."""
    connection, url = access.connection, urlsplit(access.resolve(access.connection.url))
    if url.scheme != "https" or not url.hostname:
        raise access.error("its URL does not start with https://", f"Change {access.setting_name('url')}.")
    app = access.resolve(connection.client_id)
    flow: dict[str, Any]
    if connection.user:
        audience = "test" if re.search(_SANDBOX, url.hostname) else "login"
        flow = {
            "domain": audience,
            "username": access.resolve(connection.user),
            "privatekey": access.private_key_pem().decode(),
        }
    else:
        secret = access.resolve_optional(connection.client_secret)
        access.add_secret(f"{app}:{secret}")
        flow = {"domain": "my", "consumer_secret": secret}
    with _TokenSession(access, f"https://{url.netloc}{TOKEN_PATH}") as tokens:
        token, instance = SalesforceLogin(session=tokens, consumer_key=app, **flow)
    client = Salesforce(
        session_id=token,
        instance_url=f"https://{instance}",
        version=connection.api_version,
        session=session,
        parse_float=JsonNumber,
        object_pairs_hook=None,
    )
    del client.headers["X-PrettyPrint"]
    return client


class _TokenSession(HttpSession):
    """The library can ask only a host under salesforce.com for a token. This asks the connection's instead."""

    def __init__(self, access: ConnectionContext[SalesforceConnection], token_url: str) -> None:
        super().__init__(access)
        self._token_url, self._is_jwt = token_url, bool(access.connection.user)

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        access = self.access
        access.add_secret(options["data"].get("assertion", ""))
        reply = super().request(method, self._token_url, *arguments, **options)
        if reply.status_code != 200:
            raise access.error(f"the login was refused with {status_text(reply)}", self._fix(reply), body_text(reply))
        grant = parse_json(reply, access, quotable=False)
        if not isinstance(grant, dict) or not isinstance(grant.get("access_token"), str):
            raise access.error("the login's reply has no token", f"Check {access.setting_name('url')}.")
        access.add_secret(grant["access_token"])
        if not str(grant.get("instance_url")).startswith("https://"):
            raise access.error("the login names an instance without https://. The token is never sent there")
        return reply

    def _fix(self, reply: requests.Response) -> str:
        setting = self.access.setting_name
        if reply.status_code not in (400, 401):
            return f"{setting('url')} must be the org's My Domain, as in https://acme.my.salesforce.com."
        if self._is_jwt:
            return (
                f"Check {setting('client_id')} and user, that the app has the certificate of this private key, "
                "and that the user is pre-authorized for the app."
            )
        return (
            f"Check {setting('client_id')} and client_secret, that url is the org's My Domain, "
            "and that the app has the client credentials flow with a Run As user."
        )


T = TypeVar("T")

MOST_RENEWALS = 2
"""For one request."""
_QUERY = "Check source.filter, source.columns and source.order."
_PERMISSIONS = "Give the connection's user API Enabled, and read access to the object."
_FIXES = {
    "INVALID_SESSION_ID": "New tokens are refused too. Check the app's api scope and its IP restrictions.",
    "REQUEST_LIMIT_EXCEEDED": "The org's API quota is spent. Wait until it recovers, and pull less often.",
    "QUERY_TIMEOUT": "Use source.api: bulk, or a source.filter on indexed fields.",
    "QUERY_TOO_COMPLICATED": "List fewer fields, above all formulas, in source.columns.",
    **dict.fromkeys(["MALFORMED_QUERY", "INVALID_FIELD", "INVALID_QUERY_FILTER_OPERATOR"], _QUERY),
    **dict.fromkeys(["API_DISABLED_FOR_ORG", "API_CURRENTLY_DISABLED", "INSUFFICIENT_ACCESS"], _PERMISSIONS),
    "INVALIDENTITY": "Use source.api: rest.",
}


class RequestRefused(SourceError):
    """Salesforce will not do it, however often it is asked."""

    status: int
    code: str

    @property
    def blames_the_query(self) -> bool:
        return self.status == 400 and "LIMIT" not in self.code


class SalesforceClient:
    def __init__(self, access: ConnectionContext[SalesforceConnection]) -> None:
        self.access, self._session = access, HttpSession(access)
        self._client = log_in(access, self._session)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()

    def call(self, request: Callable[[Salesforce], T]) -> T:
        renewals = 0
        while True:
            try:
                return request(self._client)
            except SalesforceError as error:
                if error.status != 401 or renewals == MOST_RENEWALS:
                    raise self._failure(error.status, error.content) from None
            except requests.JSONDecodeError:
                raise self.access.transient_error("a reply is not valid JSON", "Check the network's proxy.") from None
            renewals += 1
            self._client = log_in(self.access, self._session)

    def send(self, path: str, method: str = "GET", body: dict[str, str] | None = None) -> Any:
        return self.call(lambda client: client.restful(path, method=method, json=body))

    def _failure(self, status: int, content: Any) -> SourceError:
        access, first = self.access, content[0] if isinstance(content, list) and content else None
        code, said = (str(first.get("errorCode")), first.get("message")) if isinstance(first, dict) else ("", content)
        reason = f"Salesforce answered {status} {code}".strip()
        if code == "INVALID_QUERY_LOCATOR":
            return access.transient_error("the query's results expired while they were read", said=said)
        if code == "REQUEST_LIMIT_EXCEEDED" and "concurrent" in str(said).lower():
            return access.transient_error("the org has too many long requests at once", "Pull at another time.", said)
        fix = f"Check {access.setting_name('api_version')}." if status == 404 else _FIXES.get(code)
        error = access.error(reason, fix, said)
        refused = RequestRefused(error.reason, error.detail)
        refused.status, refused.code = status, code
        return refused
