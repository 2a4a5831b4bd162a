"""Tokens from Microsoft Entra, by client credentials."""

from functools import cached_property
from typing import Any
from urllib.parse import quote

import msal
import requests

from dataset_platform.config.connections import BusinessCentralConnection
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.web.session import HttpSession, parse_json, refuse_other_server, status_error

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
