"""Tokens from Microsoft Entra, by client credentials.

Reads from an environment's APIs, page by page.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlencode

import msal
import requests

from dataset_platform.config.models.connections.apis import BusinessCentralConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.http_session import (
    RETRY_STATUSES,
    HttpSession,
    body_text,
    parse_json,
    refuse_other_server,
    retry_after,
    status_error,
    status_text,
    url_origin,
)
from dataset_platform.sources.rest.page import ResponsePage

SCOPE = "https://api.businesscentral.dynamics.com/.default"
_TELEMETRY = "x-client-"


def path_segment(access: ConnectionContext[BusinessCentralConnection], key: str) -> str:
    text = access.resolve(getattr(access.connection, key))
    if not text.strip(". "):  # dots would step through the path, however they are escaped
        raise access.error(f"its {key} has no name", f"Check {access.setting_name(key)}.")
    return quote(text, safe="")


class Login:
    def __init__(self, access: ConnectionContext[BusinessCentralConnection]) -> None:
        self._access = access
        self.session = _LoginSession(access)

    def token(self) -> str:
        """msal keeps it until shortly before it expires."""
        access = self._access
        granted = self._application.acquire_token_for_client([SCOPE])
        if not (token := granted.get("access_token")):
            fix = f"Check {access.setting_name('client_id')} and client_secret, and whether the secret has expired."
            raise access.error("no token was given", fix, granted.get("error_description") or granted.get("error"))
        access.add_secret(token)
        return str(token)

    def forget_token(self) -> None:
        self._application.remove_tokens_for_client()

    @cached_property
    def _application(self) -> Any:
        access = self._access
        if not self.session.home.lower().startswith("https://"):
            raise access.error("tokens are fetched over HTTPS only", f"Check {access.setting_name('login_url')}.")
        return msal.ConfidentialClientApplication(
            access.resolve(access.connection.client_id),
            access.resolve(access.connection.client_secret),
            authority=f"{self.session.home}/{path_segment(access, 'tenant')}",
            http_client=self.session,
            validate_authority=False,
            instance_discovery=False,
            azure_region=False,
        )


class _LoginSession(HttpSession):
    """What msal sends through. It has no switch for its telemetry, and it logs a reply that is not JSON."""

    def __init__(self, access: ConnectionContext[BusinessCentralConnection]) -> None:
        super().__init__(access)
        self.home = access.resolve(access.connection.login_url).rstrip("/")

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        access = self.access
        fix = f"Check {access.setting_name('tenant')} and login_url."
        refuse_other_server(url, self.home, access, fix)
        headers = options.get("headers") or {}
        options["headers"] = {name: value for name, value in headers.items() if not name.lower().startswith(_TELEMETRY)}
        reply = super().request(method, url, *arguments, **options)
        is_token_refusal = method == "POST" and reply.status_code in (400, 401)
        if reply.status_code != 200 and not is_token_refusal:
            raise status_error(reply, access, fix)
        if not isinstance(parse_json(reply, access, quotable=False), dict):
            raise access.error("its login server's reply is not a JSON object", fix)
        return reply


MAX_PAGES = 100_000
OUT_OF_TIME = frozenset({408, 504})
_PERMISSIONS = (
    "The application needs API.ReadWrite.All with an admin's consent, and must be enabled, with permission sets, "
    "on Business Central's page Microsoft Entra Applications."
)


class BusinessCentralClient:
    def __init__(
        self, access: ConnectionContext[BusinessCentralConnection], login: Login, session: HttpSession
    ) -> None:
        self.access, self._login, self._session = access, login, session
        server = access.resolve(access.connection.base_url).rstrip("/")
        self._root = f"{server}/v2.0/{path_segment(access, 'tenant')}/{path_segment(access, 'environment')}/api"
        self.page_size: int | None = None
        """Of the pages that are being read. It shrinks when the server runs out of time."""

    def metadata(self, api: str, options: Mapping[str, str]) -> bytes:
        self.page_size = None
        return self._get(self._url(f"{api}/$metadata", options), "application/xml").content

    def pages(self, path: str, options: Mapping[str, str], size: int | None = None) -> Iterator[list[dict[str, Any]]]:
        access, asked = self.access, set[str]()
        self.page_size = size
        url: str | None = self._url(path, options)
        while url:
            if url in asked:
                raise access.error("a next link leads to a page that came before", "Try again later.")
            if len(asked) >= MAX_PAGES:
                raise access.error(f"there are over {MAX_PAGES:,} pages", "Raise source.page_size.")
            asked.add(url)
            reply = self._get(url, "application/json")
            document = parse_json(reply, access)
            records = document.get("value") if isinstance(document, dict) else None
            if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
                raise access.error("a reply has no list of records", f"Check {access.setting_name('base_url')}.")
            yield records
            url = ResponsePage(reply, document, records).odata_link()

    def _url(self, path: str, options: Mapping[str, str]) -> str:
        query = urlencode(options, quote_via=quote, safe="$,")
        return f"{self._root}/{quote(path, safe='/()$')}" + f"?{query}" * bool(query)

    def _get(self, url: str, kind: str) -> requests.Response:
        access = self.access
        refuse_other_server(url, self._root, access, f"Check {access.setting_name('base_url')}.")
        access.refuse_remote_http(url_origin(url))
        reply = access.retry(lambda: self._in_time(url, kind))
        if reply.status_code == 200:
            return reply
        fixes = {
            400: "Check source.filter and source.order." if "$select" in url else None,
            401: _PERMISSIONS,
            403: _PERMISSIONS,
            404: f"Check {access.setting_name('environment')}, and the name of the API.",
        }
        raise status_error(reply, access, fixes.get(reply.status_code))

    def _in_time(self, url: str, kind: str) -> requests.Response:
        reply = self._send(url, kind)
        if reply.status_code == 401:
            self._login.forget_token()
            reply = self._send(url, kind)
        if reply.status_code not in OUT_OF_TIME:
            return reply
        fix = None
        if self.page_size:
            self.page_size = max(self.page_size // 4, 1)
            fix = "Ask for fewer source.columns, a simpler source.filter or a smaller source.page_size."
        raise self.access.transient_error(
            f"it ran out of time ({status_text(reply)})", fix, body_text(reply), retry_after(reply)
        )

    def _send(self, url: str, kind: str) -> requests.Response:
        headers = {"Accept": kind, "Authorization": f"Bearer {self._login.token()}"}
        if self.page_size:
            headers["Prefer"] = f"odata.maxpagesize={self.page_size}"
        return self._session.get(url, headers=headers)


@contextmanager
def open_client(access: ConnectionContext[BusinessCentralConnection]) -> Iterator[BusinessCentralClient]:
    login = Login(access)
    with login.session, HttpSession(access, RETRY_STATUSES - OUT_OF_TIME) as session:
        yield BusinessCentralClient(access, login, session)
