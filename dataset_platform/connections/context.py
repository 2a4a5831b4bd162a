"""A connection in use: its settings with ${NAME} resolved, its retry policy, and errors with its secrets redacted."""

import base64
import html
import logging
import random
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import sleep
from typing import Any, Generic, TypeVar
from urllib.parse import quote, quote_plus

from dataset_platform import log
from dataset_platform.config.environment import VARIABLE_REFERENCE, expand_variables
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections.base import SECRET_KEYS
from dataset_platform.config.models.environments import Environment
from dataset_platform.config.network import SECRET_NAME, is_remote_http
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError, SourceError, is_disk_full
from dataset_platform.store.ledger.fingerprints import digest, literal_text

C = TypeVar("C", bound=Section, covariant=True)
T = TypeVar("T")

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30
MAX_RETRY_AFTER_SECONDS = 600
"""A server that asks for a longer wait fails the load."""
MAX_DETAIL_LENGTH = 400
"""How many characters of a server's own error text a message quotes."""
MIN_SECRET_LENGTH = 4
"""Redacting anything shorter would garble ordinary words."""
_LOGGERS_THAT_SHOW_URLS = ("urllib3.connectionpool", "urllib3.connection")


class TransientError(SourceError):
    """A failure that is worth retrying, such as a timeout or throttling."""

    retry_after: float | None = None
    """The seconds that the server asked us to wait, if it did."""


class ConnectionContext(Generic[C]):
    """One connection of platform.yaml, as connectors and database engines use it.

    Read its settings through `resolve`, and build errors with `error` or `transient_error`. The context remembers each
    secret that it has resolved, and redacts it from every error.
    """

    def __init__(self, name: str, connection: C, root: Path, environment: Environment | None = None) -> None:
        self.environment = environment or Environment()
        self.name = name
        self.connection = connection
        self.root = root
        self.project: ProjectConfig | None = None
        """Its lake keeps refresh tokens. `connection_context` sets it."""
        self.retries: int = getattr(connection, "retries", 0)
        self.timeout: float = getattr(connection, "timeout_seconds", 60)
        self._replacements: dict[str, str] = {}
        for secret in _literal_secrets(connection):
            self.add_secret(secret)

    def resolve(self, setting: str) -> str:
        """The setting with each ${NAME} filled in. From then on, errors show ${NAME} in place of its value."""
        for reference in VARIABLE_REFERENCE.finditer(setting):
            self.add_secret(expand_variables(reference[0], self.root), "${" + reference["name"] + "}")
        return expand_variables(setting, self.root)

    def resolve_optional(self, setting: str | None) -> str | None:
        return None if setting is None else self.resolve(setting)

    def resolve_path(self, setting: str) -> Path:
        """The setting as a path. A relative path starts from the project's folder."""
        return self.root / Path(self.resolve(setting)).expanduser()

    def existing_file(self, key: str) -> Path:
        """The file that a key of the connection names. Fails if it does not exist."""
        setting = getattr(self.connection, key)
        path = self.resolve_path(setting)
        if not path.is_file():
            raise self.error(f"there is no file {setting}", f"Check {self.setting_name(key)}.")
        return path

    def private_key_text(self) -> str:
        """The connection's private_key or private_key_file. A variable may hold its line breaks as \\n."""
        if inline_key := getattr(self.connection, "private_key", None):
            return self.resolve(inline_key).replace("\\n", "\n")
        return self.existing_file("private_key_file").read_text("latin-1")

    def private_key_pem(self) -> bytes:
        """The private key, decrypted, as PKCS #8."""
        from cryptography.hazmat.primitives import serialization

        passphrase = self.resolve_optional(getattr(self.connection, "passphrase", None))
        pem = self.private_key_text().encode()
        try:
            key = serialization.load_pem_private_key(pem, passphrase.encode() if passphrase else None)
        except (ValueError, TypeError):
            fix = f"It must be in PEM format. Set {self.setting_name('passphrase')} only if it is encrypted."
            raise self.error("its private key cannot be read", fix) from None
        return key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )

    def setting_name(self, key: str) -> str:
        """The key's full path in platform.yaml, for messages."""
        return f"connections.{self.name}.{key}"

    def refuse_remote_http(self, url: str) -> None:
        """Fail if the URL is plain http to another host, without `allow_http`. Call it before sending a secret."""
        if is_remote_http(url) and not getattr(self.connection, "allow_http", False):
            fix = f"Use https://, or set {self.setting_name('allow_http')}: true if you trust the network."
            raise self.error("it would send secrets to another host over plain http", fix)

    def add_secret(self, secret: str, replacement: str = "***") -> None:
        """Redact a value, such as an access token, in every encoding in which a server or library may repeat it."""
        if len(secret) < MIN_SECRET_LENGTH:
            return
        encodings = (
            secret,
            quote(secret),
            quote(secret, safe=""),
            quote_plus(secret),
            repr(secret)[1:-1],
            secret.strip() or secret,
            base64.b64encode(secret.encode()).decode(),
        )
        for encoded in encodings:
            self._replacements.setdefault(encoded, replacement)

    def redact(self, text: str) -> str:
        """The text without any secret that this context knows."""
        if not self._replacements:
            return text
        longest_first = sorted(self._replacements, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, longest_first)), lambda match: self._replacements[match[0]], text)

    def error(self, reason: str, fix: str | None = None, detail: object = None) -> SourceError:
        """An error that names the connection.

        `reason` and `fix` must hold no value of the data. `detail` is the server's own text, which may.
        """
        return SourceError(self._message(reason, fix), self._detail_text(detail))

    def transient_error(
        self, reason: str, fix: str | None = None, detail: object = None, retry_after: float | None = None
    ) -> TransientError:
        """Like `error`, for a failure that `retry` should retry."""
        error = TransientError(self._message(reason, fix), self._detail_text(detail))
        error.retry_after = retry_after
        return error

    def retry(self, operation: Callable[[], T]) -> T:
        """Run the operation, and retry it with exponential backoff while it raises TransientError.

        The final failure is a plain SourceError, so that nested calls do not multiply the attempts.
        """
        for attempt in range(self.retries + 1):
            try:
                return operation()
            except TransientError as error:
                failure = error
            if (failure.retry_after or 0) > MAX_RETRY_AFTER_SECONDS:
                reason = f"{failure.reason} It asks for a wait of {failure.retry_after:,.0f} s, which is too long."
                raise SourceError(reason, failure.detail)
            if attempt < self.retries:
                seconds = _backoff_seconds(attempt) if failure.retry_after is None else failure.retry_after
                log.debug("retry", connection=self.name, attempt=attempt + 1, wait_seconds=round(seconds, 1))
                self.wait(seconds)
        attempts = f" It was tried {self.retries + 1} times." if self.retries else ""
        raise SourceError(failure.reason + attempts, failure.detail)

    def wait(self, seconds: float) -> None:
        """Pause before the next request. All retries and polls wait here, so that tests can skip the time."""
        sleep(seconds)

    @contextmanager
    def redacting_errors(self) -> Iterator[None]:
        """Redact secrets from whatever a library raises or logs inside the block."""
        loggers = [logging.getLogger(name) for name in _LOGGERS_THAT_SHOW_URLS]
        for logger in loggers:
            logger.addFilter(self._redact_log_record)
        try:
            yield
        except PlatformError as error:
            raise error from None  # its cause is not redacted
        except Exception as error:
            if is_disk_full(error) and isinstance(error, OSError):
                raise
            raise self.error(f"it failed with an unexpected {type(error).__name__}", detail=error) from None
        finally:
            for logger in loggers:
                logger.removeFilter(self._redact_log_record)

    def _redact_log_record(self, record: logging.LogRecord) -> bool:
        record.msg = self.redact(record.getMessage())
        record.args = None
        record.exc_info = None
        return True

    def _message(self, reason: str, fix: str | None) -> str:
        message = f"Connection {self.name}: {self.redact(reason)}."
        return f"{message} {self.redact(fix)}" if fix else message

    def _detail_text(self, detail: object) -> str | None:
        """The server's text, redacted, on one line and shortened."""
        text = self.redact(str(detail or ""))
        text = self.redact(_unescape(text))  # the server may have escaped a secret
        text = " ".join(text.split())
        if len(text) > MAX_DETAIL_LENGTH:
            return f"{text[:MAX_DETAIL_LENGTH]}…"
        return text or None


def connection_context(project: ProjectConfig, name: str) -> ConnectionContext[Any]:
    """A new context for the project's connection of this name."""
    context = ConnectionContext(name, project.connection(name), project.root, project.environment)
    context.project = project
    return context


def location_fingerprint(parts: list[object]) -> str:
    """A hash of the settings that say where a connection leads. It is stored, so `parts` must keep their order."""
    return digest(literal_text(parts))


def _literal_secrets(connection: Section) -> Iterator[str]:
    """The secrets that are written in the YAML itself, and not as ${NAME}."""
    settings = [*connection, *(getattr(connection, "auth", None) or ())]
    for key, value in settings:
        if key in SECRET_KEYS and value and not VARIABLE_REFERENCE.search(value):
            yield value

    headers = getattr(connection, "headers", {}).items()
    params = [(name, value) for name, values in getattr(connection, "params", {}).items() for value in values]
    for name, value in [*headers, *params]:
        if SECRET_NAME.search(name) and value and value.strip() and not VARIABLE_REFERENCE.search(value):
            yield value.split()[-1]  # without a scheme such as "Bearer"


def _backoff_seconds(attempt: int) -> float:
    jitter = random.uniform(0.75, 1.25)
    return min(INITIAL_BACKOFF_SECONDS * 2.0**attempt, MAX_BACKOFF_SECONDS) * jitter


def _unescape(text: str) -> str:
    """Undo the escapes of JSON and HTML."""
    text = re.sub(r"\\u00([2-7][0-9A-Fa-f])", lambda escape: chr(int(escape[1], 16)), text)
    return html.unescape(re.sub(r'\\([/"\\])', r"\1", text))
