"""Logs in to an org, with client credentials or a signed JWT."""

import re
from typing import Any
from urllib.parse import urlsplit

import requests
from simple_salesforce.api import Salesforce
from simple_salesforce.login import SalesforceLogin

from dataset_platform.config.connections import SalesforceConnection
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.web.session import HttpSession, body_text, parse_json, status_text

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
