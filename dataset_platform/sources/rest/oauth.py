"""Gets OAuth2 access tokens, by client credentials or by a refresh token."""

import base64
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote_plus

from dataset_platform.config.models.connections.apis import OAuth2Auth, RestConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.http_session import HttpSession, parse_json, status_error, url_origin
from dataset_platform.sources.rest.token_store import AccessToken, TokenStore
from dataset_platform.store.ledger.fingerprints import digest

RENEWAL_MARGIN_SECONDS = 30
DEFAULT_LIFETIME_SECONDS = 3600


def basic_authorization(context: ConnectionContext[Any], user: str, password: str) -> str:
    """The value of the header `Authorization`."""
    credentials = f"{user}:{password}"
    context.add_secret(credentials)
    return f"Basic {base64.b64encode(credentials.encode()).decode()}"


class OAuth2Login:
    """The access token of one client. Its caller must keep threads apart."""

    def __init__(self, context: ConnectionContext[RestConnection], auth: OAuth2Auth, session: HttpSession) -> None:
        self._context = context
        self._auth = auth
        self._session = session
        self._token: AccessToken | None = None
        self._refused: str | None = None

    def authorization(self) -> str:
        """The value of the header `Authorization`, with a token that has neither expired nor been refused."""
        if self._token is None or not self._token.is_usable(self._refused):
            self._token = self._context.retry(self._renew)
            self._refused = None
            self._context.add_secret(self._token.value)
        return f"Bearer {self._token.value}"

    def refuse(self, authorization: object) -> None:
        """Note that the API answered this header with 401. Another thread may have renewed the token meanwhile."""
        if self._token and authorization == f"Bearer {self._token.value}":
            self._refused = self._token.value

    def _renew(self) -> AccessToken:
        auth = self._auth
        if auth.refresh_token is None:
            return self._required(_access_token(self._request({"grant_type": "client_credentials"})))
        settings = (auth.token_url, auth.client_id, auth.scope, auth.audience)
        purpose = digest(str(list(map(self._context.resolve_optional, settings))))
        store = TokenStore(self._context, self._context.resolve(auth.refresh_token))
        with store.lock():
            claimed = store.access_token_or_claim(purpose, self._refused)
            if isinstance(claimed, AccessToken):
                return claimed
            with ThreadPoolExecutor(1) as thread:  # an interruption waits, or the new refresh token would be lost
                return thread.submit(self._spend, claimed, store, purpose).result()

    def _spend(self, refresh_token: str, store: TokenStore, purpose: str) -> AccessToken:
        """Exchange the refresh token, and store what came of it before anything is used."""
        try:
            grant = self._request({"grant_type": "refresh_token", "refresh_token": refresh_token})
        except Exception:
            store.release()
            raise
        successor = grant.get("refresh_token")
        token = _access_token(grant)
        store.save(refresh_token, str(successor or refresh_token), {purpose: token} if token else {})
        return self._required(token)

    def _request(self, grant: dict[str, str]) -> dict[str, Any]:
        """One attempt. It follows no redirect."""
        context = self._context
        auth = self._auth
        client_id = context.resolve(auth.client_id)
        client_secret = context.resolve_optional(auth.client_secret)
        headers = {"Accept": "application/json"}
        form = {
            **grant,
            "scope": context.resolve_optional(auth.scope),
            "audience": context.resolve_optional(auth.audience),
        }
        if auth.send_in == "header":
            user, password = quote_plus(client_id), quote_plus(client_secret or "")
            headers["Authorization"] = basic_authorization(context, user, password)
        else:
            form |= {"client_id": client_id, "client_secret": client_secret}

        token_url = context.resolve(auth.token_url)
        context.refuse_remote_http(url_origin(token_url))
        response = self._session.request("POST", token_url, data=form, headers=headers, retries=False)
        if response.status_code >= 300:
            raise status_error(response, context, f"No token was given. {self._fix}")
        document = parse_json(response, context, holds_token=True)
        return document if isinstance(document, dict) else {}

    def _required(self, token: AccessToken | None) -> AccessToken:
        if token is None:
            raise self._context.error("the response of its token_url has no access_token", self._fix)
        return token

    @property
    def _fix(self) -> str:
        setting = self._context.setting_name("auth")
        fix = f"Check the token_url, client_id, client_secret, scope and send_in of {setting}."
        if self._auth.refresh_token:
            fix += " If the refresh token has expired or was used elsewhere, set a new one."
        return fix


def _access_token(grant: dict[str, Any]) -> AccessToken | None:
    if not isinstance(grant.get("access_token"), str):
        return None
    seconds = str(grant.get("expires_in")).partition(".")[0]
    lifetime = int(seconds) if seconds.isdecimal() else DEFAULT_LIFETIME_SECONDS
    renew_at = time.time() + max(lifetime - RENEWAL_MARGIN_SECONDS, lifetime / 2)
    return AccessToken(value=str(grant["access_token"]), renew_at=renew_at)
