"""Calls an org's API: renews the token, and says what to do about a refusal."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

import requests
from simple_salesforce.api import Salesforce
from simple_salesforce.exceptions import SalesforceError

from dataset_platform.config.connections import SalesforceConnection
from dataset_platform.errors import SourceError
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.salesforce.login import log_in
from dataset_platform.sources.web.session import HttpSession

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
