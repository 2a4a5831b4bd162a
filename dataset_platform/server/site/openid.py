"""Logging in at an OpenID Connect provider: the authorization code flow, with PKCE, a state and a nonce."""

import secrets
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import BaseApp, FrameworkIntegration, OAuth2Mixin, OpenIDMixin
from authlib.integrations.requests_client import OAuth2Session
from fastapi import HTTPException
from joserfc.errors import JoseError
from pydantic import BaseModel, Field
from requests import RequestException

from dataset_platform.config.access.roles import Person, person_id
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.models.login import OpenIdSettings
from dataset_platform.config.network import refuse_remote_http
from dataset_platform.server.errors import server_log

TIMEOUT_SECONDS = 15
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")


def _random_text() -> str:
    return secrets.token_urlsafe(48)


class PendingLogin(BaseModel):
    """What ties the provider's answer to the browser that asked for it. That browser keeps it, in a cookie."""

    target: str
    """The path to go to afterwards."""
    state: str = Field(default_factory=_random_text)
    nonce: str = Field(default_factory=_random_text)
    code_verifier: str = Field(default_factory=_random_text)


class _Client(OAuth2Mixin[Any], OpenIDMixin, BaseApp[Any]):
    """Authlib's client without a web framework. Its client for Starlette would need httpx and a signing key."""

    client_cls = OAuth2Session


def authorization_url(settings: OpenIdSettings, root: Path, redirect_uri: str, pending: PendingLogin) -> str:
    """Where the browser logs in."""
    with _connected(settings, root) as client:
        return str(client.create_authorization_url(redirect_uri, **pending.model_dump(exclude={"target"}))["url"])


def person_for_code(
    settings: OpenIdSettings, root: Path, redirect_uri: str, pending: PendingLogin, code: str
) -> Person:
    """Redeems the provider's code, and validates the ID token's signature, issuer, audience, expiry and nonce."""
    with _connected(settings, root) as client:
        token = client.fetch_access_token(redirect_uri, code=code, code_verifier=pending.code_verifier)
        claims = client.parse_id_token(token, pending.nonce)
        if claims is None:
            raise ValueError("the provider sent no ID token")
        sources: list[Mapping[str, Any]] = [claims]
        is_complete = {"email", settings.verified_claim, settings.groups_claim} <= claims.keys()
        if not is_complete and "userinfo_endpoint" in client.server_metadata:
            sources.append(client.userinfo(token={**token, "userinfo": claims}))
    return person_of(sources, settings)


def person_of(sources: list[Mapping[str, Any]], settings: OpenIdSettings) -> Person:
    """`sources` are the ID token's claims and the user info. An address counts only if its own source verifies it."""
    verified = [source.get("email") for source in sources if source.get(settings.verified_claim) in (True, "true")]
    email = next((address for address in verified if isinstance(address, str) and "@" in address), None)
    if email is None:
        server_log.warning("A login was refused: it has no email with a true %s.", settings.verified_claim)
        raise HTTPException(403, "Your login provider has not verified your email address, so you cannot log in.")
    claims = {name: value for source in reversed(sources) for name, value in source.items()}
    groups = claims.get(settings.groups_claim)
    groups = groups if isinstance(groups, list) else [groups]
    name = str(claims.get("name") or email)
    return Person(person_id(email), name, tuple(group for group in groups if isinstance(group, str)))


@contextmanager
def _connected(settings: OpenIdSettings, root: Path) -> Iterator[_Client]:
    """A client that has read the provider's metadata. Any failure is logged, and becomes a 502."""
    issuer = expand_variables(settings.issuer, root)
    client = _Client(
        FrameworkIntegration("openid"),
        client_id=expand_variables(settings.client_id, root),
        client_secret=settings.client_secret and expand_variables(settings.client_secret, root),
        server_metadata_url=f"{issuer.rstrip('/')}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", "email", "profile", *settings.scopes])),
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_SECONDS,
        },
        issuer=issuer,
    )
    try:
        refuse_remote_http("login.openid.issuer", issuer)
        metadata = client.load_server_metadata()
        for name in _ENDPOINTS:
            refuse_remote_http(f"The provider's {name}", metadata.get(name))
        yield client
    except (AuthlibBaseError, JoseError, RequestException, RuntimeError, ValueError) as error:
        server_log.error("OpenID Connect failed: %s", error)
        reason = "The login provider did not confirm who you are. Try again, or tell your engineers."
        raise HTTPException(502, reason) from None
