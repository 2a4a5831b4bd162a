"""Authenticates with Microsoft Entra, and reads pages from an environment's APIs."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, Self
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
    require_same_origin,
    retry_after,
    status_error,
    status_text,
    url_origin,
)
from dataset_platform.sources.rest.page import Record, ResponsePage

SCOPE = "https://api.businesscentral.dynamics.com/.default"
MAX_PAGES = 100_000
TIMEOUT_STATUSES = frozenset({408, 504})
_TELEMETRY_HEADER_PREFIX = "x-client-"
_FIX_PERMISSIONS = (
    "The application needs API.ReadWrite.All with an admin's consent, and must be enabled, with permission sets, "
    "on Business Central's page Microsoft Entra Applications."
)


class BusinessCentralClient:
    """The HTTP client for one environment. Use it as a context manager."""

    def __init__(self, context: ConnectionContext[BusinessCentralConnection]) -> None:
        self.context = context
        self.page_size: int | None = None
        """The size of the pages that are being read. It shrinks when the server times out."""
        self._rows_per_record = 1
        server = context.resolve(context.connection.base_url).rstrip("/")
        self._tenant = _path_segment(context, "tenant")
        self._api_url = f"{server}/v2.0/{self._tenant}/{_path_segment(context, 'environment')}/api"
        self._token_session = _EntraSession(context)
        self._session = HttpSession(context, RETRY_STATUSES - TIMEOUT_STATUSES)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._session.close()
        self._token_session.close()

    def metadata(self, api: str, params: Mapping[str, str]) -> bytes:
        """The API's $metadata document, as XML."""
        self.page_size = None
        return self._get(self._url(f"{api}/$metadata", params), "application/xml").content

    def pages(
        self, path: str, params: Mapping[str, str], page_size: int | None = None, rows_per_record: int = 1
    ) -> Iterator[list[Record]]:
        """The records of an entity set, page by page. With $expand, each counts as several rows of `page_size`."""
        self.page_size = page_size
        return self.pages_from(self._url(path, params), rows_per_record)

    def pages_from(self, url: str | None, rows_per_record: int = 1) -> Iterator[list[Record]]:
        """The page at a URL, and those after it."""
        context = self.context
        visited: set[str] = set()
        while url:
            if url in visited:
                raise context.error("a next link leads to a page that came before", "Try again later.")
            if len(visited) >= MAX_PAGES:
                raise context.error(f"there are over {MAX_PAGES:,} pages", "Raise source.page_size.")
            visited.add(url)
            self._rows_per_record = rows_per_record
            response = self._get(url, "application/json")
            document = parse_json(response, context)
            records = document.get("value") if isinstance(document, dict) else None
            if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
                raise context.error("a response has no list of records", f"Check {context.setting_name('base_url')}.")
            yield records
            url = ResponsePage(response, document, records).odata_link()

    def _url(self, path: str, params: Mapping[str, str]) -> str:
        url = f"{self._api_url}/{quote(path, safe='/()$')}"
        return f"{url}?{urlencode(params, quote_via=quote, safe='$,')}" if params else url

    def _get(self, url: str, media_type: str) -> requests.Response:
        context = self.context
        require_same_origin(url, self._api_url, context, f"Check {context.setting_name('base_url')}.")
        context.refuse_remote_http(url_origin(url))
        response = context.retry(lambda: self._try_get(url, media_type))
        if response.status_code == 200:
            return response
        fixes = {
            400: "Check source.filter and source.order." if "$select" in url else None,
            401: _FIX_PERMISSIONS,
            403: _FIX_PERMISSIONS,
            404: f"Check {context.setting_name('environment')}, and the name of the API.",
        }
        raise status_error(response, context, fixes.get(response.status_code))

    def _try_get(self, url: str, media_type: str) -> requests.Response:
        """One attempt. It renews a refused token once, and after a timeout shrinks the page size for the next."""
        response = self._send(url, media_type)
        if response.status_code == 401:
            self._application.remove_tokens_for_client()
            response = self._send(url, media_type)
        if response.status_code not in TIMEOUT_STATUSES:
            return response
        fix = None
        if self.page_size:
            self.page_size = max(self.page_size // 4, 1)
            fix = "Use fewer source.columns, a simpler source.filter or a smaller source.page_size."
        reason = f"it timed out ({status_text(response)})"
        raise self.context.transient_error(reason, fix, body_text(response), retry_after(response))

    def _send(self, url: str, media_type: str) -> requests.Response:
        headers = {"Accept": media_type, "Authorization": f"Bearer {self._access_token()}"}
        if self.page_size:
            headers["Prefer"] = f"odata.maxpagesize={max(self.page_size // self._rows_per_record, 1)}"
        return self._session.get(url, headers=headers)

    def _access_token(self) -> str:
        """A token from the client credentials flow. msal caches it until shortly before it expires."""
        context = self.context
        grant = self._application.acquire_token_for_client([SCOPE])
        token = grant.get("access_token")
        if not token:
            fix = f"Check {context.setting_name('client_id')} and client_secret, and whether the secret has expired."
            raise context.error("no token was given", fix, grant.get("error_description") or grant.get("error"))
        context.add_secret(token)
        return str(token)

    @cached_property
    def _application(self) -> Any:
        context = self.context
        login_url = self._token_session.login_url
        if not login_url.lower().startswith("https://"):
            raise context.error("tokens are fetched over HTTPS only", f"Check {context.setting_name('login_url')}.")
        return msal.ConfidentialClientApplication(
            context.resolve(context.connection.client_id),
            context.resolve(context.connection.client_secret),
            authority=f"{login_url}/{self._tenant}",
            http_client=self._token_session,
            validate_authority=False,
            instance_discovery=False,
            azure_region=False,
        )


class _EntraSession(HttpSession):
    """The session that msal sends through.

    It strips msal's telemetry headers, which have no switch. It also checks each response first, because msal would log
    the body of one that is not JSON.
    """

    def __init__(self, context: ConnectionContext[BusinessCentralConnection]) -> None:
        super().__init__(context)
        self.login_url = context.resolve(context.connection.login_url).rstrip("/")

    def request(self, method: Any, url: Any, *arguments: Any, **options: Any) -> requests.Response:
        context = self.context
        fix = f"Check {context.setting_name('tenant')} and login_url."
        require_same_origin(url, self.login_url, context, fix)
        headers = options.get("headers") or {}
        options["headers"] = {
            name: value for name, value in headers.items() if not name.lower().startswith(_TELEMETRY_HEADER_PREFIX)
        }
        response = super().request(method, url, *arguments, **options)
        is_oauth_error = method == "POST" and response.status_code in (400, 401)  # msal reads those itself
        if response.status_code != 200 and not is_oauth_error:
            raise status_error(response, context, fix)
        if not isinstance(parse_json(response, context, holds_token=True), dict):
            raise context.error("its login server's response is not a JSON object", fix)
        return response


def _path_segment(context: ConnectionContext[BusinessCentralConnection], key: str) -> str:
    """A setting of the connection, escaped as one segment of a URL."""
    text = context.resolve(getattr(context.connection, key))
    if not text.strip(". "):  # dots would climb the path, however they are escaped
        raise context.error(f"its {key} has no name", f"Check {context.setting_name(key)}.")
    return quote(text, safe="")
