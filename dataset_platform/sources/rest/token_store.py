"""Keeps the successors of an OAuth2 refresh token in the lake, so that each is spent once and none is lost.

A configured token has one file under `_tokens/`. The file's name and its encryption key are both derived from that
token. So a newly configured token starts a new file, connections with one token share it, and the lake alone opens
nothing. Whoever wants to spend the token first writes a claim into the file.
"""

import base64
import hmac
import secrets
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel

from dataset_platform.config.environment import expand_variables
from dataset_platform.config.project import ProjectConfig
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import ConfigError, PlatformError, describe_error
from dataset_platform.storage.path import StoragePath

TOKENS_FOLDER = "_tokens"
CLAIM_SECONDS = 600
"""In an object store, the holder of a claim counts as dead this long after its request would have timed out."""
POLL_SECONDS = 0.2
SAVE_ATTEMPTS = 7


class AccessToken(BaseModel):
    """An access token, and the time at which to get the next."""

    value: str
    renew_at: float

    def is_usable(self, refused: str | None) -> bool:
        return self.value != refused and time.time() < self.renew_at


class _StoredTokens(BaseModel):
    """The content of a file. The field names are stored keys."""

    refresh_token: str
    access_tokens: dict[str, AccessToken] = {}
    """By a digest of what they were requested for. Pulls share them, since some servers allow only the latest."""
    claim: str | None = None
    claimed_until: float = 0


class TokenStore:
    """One attempt to renew. After a claim, call `save` or `release`."""

    def __init__(self, context: ConnectionContext[Any], configured: str) -> None:
        project = context.project
        assert project is not None
        if project.production and _is_token_of(project.production, configured):
            project.environment.require("token_rotation")
        self._context = context
        self._configured = configured
        self._path = _file_of(project, configured)
        self._cipher = Fernet(base64.urlsafe_b64encode(_derived(configured, "key")))
        self._claim = secrets.token_hex(16)
        if project.platform.environments and not self._path.is_file():
            self._refuse_if_spent_elsewhere(project)

    def _refuse_if_spent_elsewhere(self, project: ProjectConfig) -> None:
        """A server may answer the second use of a token by revoking its successor, which another environment needs."""
        for other in project.other_environments:
            try:
                stored = self._decoded(_file_of(other, self._configured).read_bytes())
            except (OSError, PlatformError):  # it has not used the token, or its lake cannot be read from here
                continue
            if stored.refresh_token != self._configured:
                reason = f"the environment {other.environment_name} has spent its refresh token, which works only once"
                raise self._context.error(reason, "Give each environment its own refresh_token.")

    def lock(self) -> AbstractContextManager[object]:
        """In a folder, this lock proves that the holder of any other claim has died. A lease would prove nothing."""
        if self._path.has_expiring_locks:
            return nullcontext()
        self._path.parent.mkdir()
        return self._path.with_suffix(".renewal").lock()

    def access_token_or_claim(self, purpose: str, refused: str | None) -> AccessToken | str:
        """A stored access token that is still usable, or else the refresh token, which the caller may now spend."""
        context = self._context
        deadline = time.monotonic() + context.timeout

        def usable(stored: _StoredTokens) -> AccessToken | None:
            token = stored.access_tokens.get(purpose)
            return token if token and token.is_usable(refused) else None

        def is_taken(stored: _StoredTokens) -> bool:
            is_foreign = stored.claim not in (None, self._claim)
            return is_foreign and self._path.has_expiring_locks and time.time() < stored.claimed_until

        def claim(stored: _StoredTokens) -> None:
            if not usable(stored) and not is_taken(stored):
                stored.claim = self._claim
                stored.claimed_until = time.time() + context.timeout + CLAIM_SECONDS

        while True:
            stored = self._decoded(self._path.read_bytes() if self._path.is_file() else None)
            if not usable(stored) and not is_taken(stored):
                stored = self._update(claim)
            if stored.claim == self._claim:
                return stored.refresh_token
            if token := usable(stored):
                return token
            if time.monotonic() > deadline:
                minutes = max(stored.claimed_until - time.time(), 0) // 60 + 1
                fix = f"If that process has died, try again in {minutes:.0f} min."
                raise context.error("another process is using its refresh token, which works only once", fix)
            context.wait(POLL_SECONDS)

    def save(self, spent: str, successor: str, access_tokens: dict[str, AccessToken]) -> None:
        """Store what the server gave for `spent`. It is the only copy, so a failing storage is tried for a minute."""
        context = self._context
        context.add_secret(successor)

        def change(stored: _StoredTokens) -> None:
            if stored.refresh_token == spent:  # otherwise our claim expired, and another process has gone further
                stored.refresh_token = successor
                stored.access_tokens |= access_tokens
            self._drop_claim(stored)

        for attempt in range(SAVE_ATTEMPTS):
            try:
                self._update(change)
                return
            except OSError as error:
                failure = describe_error(error)
                context.wait(2**attempt / 2)
        fix = f"{failure} Once the lake can be written, set a new refresh token if the server refuses the old one."
        raise context.error("its new refresh token cannot be stored", fix)

    def release(self) -> None:
        with suppress(OSError):  # the claim then expires
            self._update(self._drop_claim)

    def _drop_claim(self, stored: _StoredTokens) -> None:
        if stored.claim == self._claim:
            stored.claim = None

    def _update(self, change: Callable[[_StoredTokens], None]) -> _StoredTokens:
        """Change the file without losing a concurrent change. Returns what it holds now, durably."""
        versions = []

        def changed(data: bytes | None) -> bytes:
            stored = self._decoded(data)
            change(stored)
            versions.append(stored)
            return self._cipher.encrypt(stored.model_dump_json().encode())

        self._path.update(changed, None, self._path.with_suffix(".lock"))
        self._path.parent.sync()
        return versions[-1]

    def _decoded(self, data: bytes | None) -> _StoredTokens:
        if data is None:
            return _StoredTokens(refresh_token=self._configured)
        try:
            stored = _StoredTokens.model_validate_json(self._cipher.decrypt(data))
        except InvalidToken:
            raise self._context.error("its stored refresh token is damaged", "Set a new one.") from None
        self._context.add_secret(stored.refresh_token)
        return stored


def _derived(configured: str, purpose: str) -> bytes:
    return hmac.digest(configured.encode(), f"dsp refresh token {purpose}".encode(), "sha256")


def _file_of(project: ProjectConfig, configured: str) -> StoragePath:
    return project.lake / TOKENS_FOLDER / _derived(configured, "name").hex()[:32]


def _is_token_of(production: ProjectConfig, configured: str) -> bool:
    """Whether one of its connections has this token. If that is not known here, its lake still shows that it had."""
    for connection in production.platform.connections.values():
        setting = getattr(getattr(connection, "auth", None), "refresh_token", None)
        with suppress(ConfigError):
            if setting and expand_variables(setting, production.root) == configured:
                return True
    with suppress(OSError, PlatformError):
        return _file_of(production, configured).is_file()
    return False
