"""A connection in use: its settings with ${NAME} filled in, its retries, and errors that hold none of its secrets."""

import base64
import hashlib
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

from dataset_platform.config.environment import VARIABLE_REFERENCE, expand_variables
from dataset_platform.config.models.base import Section
from dataset_platform.config.models.connections.base import SECRET_KEYS
from dataset_platform.config.network import SECRET_NAME, is_remote_http
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError, SourceError, is_disk_full

C = TypeVar("C", bound=Section, covariant=True)
T = TypeVar("T")

INITIAL_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30
MAX_RETRY_AFTER_SECONDS = 600
"""A server that asks for a longer wait fails the load."""
MAX_DETAIL_LENGTH = 400
_SHORTEST_SECRET = 4
_TALKATIVE_LOGGERS = ("urllib3.connectionpool", "urllib3.connection")  # they log whole URLs


class TransientError(SourceError):
    """A failure that may pass."""

    wait: float | None = None
    """Seconds, if the server asked for them."""


class ConnectionContext(Generic[C]):
    def __init__(self, name: str, connection: C, root: Path) -> None:
        self.name, self.connection, self.root = name, connection, root
        self.retries: int = getattr(connection, "retries", 0)
        self.timeout: float = getattr(connection, "timeout_seconds", 60)
        self._stand_ins: dict[str, str] = {}
        for section in (connection, getattr(connection, "auth", None) or ()):
            for key, value in section:
                if key in SECRET_KEYS and value and not VARIABLE_REFERENCE.search(value):
                    self.add_secret(value)
        sent = [
            *getattr(connection, "headers", {}).items(),
            *((n, v) for n, vs in getattr(connection, "params", {}).items() for v in vs),
        ]
        for name, value in sent:
            if SECRET_NAME.search(name) and value and not VARIABLE_REFERENCE.search(value):
                self.add_secret(value.split()[-1] if value.strip() else "")

    def resolve(self, setting: str) -> str:
        """The setting's value. Messages show ${NAME} in place of what came from the environment."""
        for reference in VARIABLE_REFERENCE.finditer(setting):
            self.add_secret(expand_variables(reference[0], self.root), f"${{{reference['name']}}}")
        return expand_variables(setting, self.root)

    def resolve_optional(self, setting: str | None) -> str | None:
        return None if setting is None else self.resolve(setting)

    def resolve_path(self, setting: str) -> Path:
        return self.root / Path(self.resolve(setting)).expanduser()

    def existing_file(self, key: str) -> Path:
        """The file that a key of the connection names."""
        setting = getattr(self.connection, key)
        if not (path := self.resolve_path(setting)).is_file():
            raise self.error(f"there is no file {setting}", f"Check {self.setting_name(key)}.")
        return path

    def private_key_text(self) -> str:
        """The connection's private_key or private_key_file. A variable may hold its line breaks as \\n."""
        stated = getattr(self.connection, "private_key", None)
        return (
            self.resolve(stated).replace("\\n", "\n")
            if stated
            else self.existing_file("private_key_file").read_text("latin-1")
        )

    def private_key_pem(self) -> bytes:
        """The key as PKCS #8, decrypted."""
        from cryptography.hazmat.primitives import serialization as keys

        passphrase = self.resolve_optional(getattr(self.connection, "passphrase", None))
        text = self.private_key_text().encode()
        try:
            key = keys.load_pem_private_key(text, passphrase.encode() if passphrase else None)
        except (ValueError, TypeError):
            fix = (
                f"It must be in PEM format, and {self.setting_name('passphrase')} must be "
                "stated only if it is encrypted."
            )
            raise self.error("its private key cannot be read", fix) from None
        return key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.NoEncryption())

    def setting_name(self, key: str) -> str:
        return f"connections.{self.name}.{key}"

    def refuse_remote_http(self, url: str) -> None:
        """Call it before a secret is sent to the URL."""
        if is_remote_http(url) and not getattr(self.connection, "allow_http", False):
            fix = f"Use https://, or set {self.setting_name('allow_http')}: true if you trust the network."
            raise self.error("it would send secrets to another host over plain http", fix)

    def add_secret(self, secret: str, stand_in: str = "***") -> None:
        """For what is learnt on the way, such as tokens."""
        if len(secret) >= _SHORTEST_SECRET:
            spellings = (secret, quote(secret), quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1])
            for spelling in (*spellings, secret.strip() or secret, base64.b64encode(secret.encode()).decode()):
                self._stand_ins.setdefault(spelling, stand_in)

    def redact(self, text: str) -> str:
        secrets = sorted(self._stand_ins, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, secrets)), lambda s: self._stand_ins[s[0]], text) if secrets else text

    def error(self, reason: str, fix: str | None = None, said: object = None) -> SourceError:
        """`reason` and `fix` hold no value of the data. `said` is the other side's own text, which may."""
        return SourceError(*self._words(reason, fix, said))

    def transient_error(
        self, reason: str, fix: str | None = None, said: object = None, wait: float | None = None
    ) -> TransientError:
        failure = TransientError(*self._words(reason, fix, said))
        failure.wait = wait
        return failure

    def retry(self, work: Callable[[], T]) -> T:
        """Do the work again while it raises Transient, within the connection's retries."""
        for attempt in range(self.retries + 1):
            try:
                return work()
            except TransientError as failure:
                last = failure
            if (last.wait or 0) > MAX_RETRY_AFTER_SECONDS:
                raise SourceError(
                    f"{last.reason} It asks for a wait of {last.wait:,.0f} s, which is too long.", last.detail
                )
            if attempt < self.retries:
                backoff = min(INITIAL_BACKOFF_SECONDS * 2**attempt, MAX_BACKOFF_SECONDS) * random.uniform(0.75, 1.25)
                sleep(backoff if last.wait is None else last.wait)
        raise SourceError(last.reason + f" It was tried {self.retries + 1} times." * bool(self.retries), last.detail)

    @contextmanager
    def redacting_errors(self) -> Iterator[None]:
        """Whatever a library raises or logs inside, no secret comes out with it."""
        loggers = [logging.getLogger(name) for name in _TALKATIVE_LOGGERS]
        for logger in loggers:
            logger.addFilter(self._censor)
        try:
            yield
        except PlatformError as error:
            raise error from None
        except Exception as error:
            if is_disk_full(error) and isinstance(error, OSError):
                raise
            raise self.error(f"it failed with an unexpected {type(error).__name__}", said=error) from None
        finally:
            for logger in loggers:
                logger.removeFilter(self._censor)

    def _censor(self, record: logging.LogRecord) -> bool:
        record.msg, record.args, record.exc_info = self.redact(record.getMessage()), None, None
        return True

    def _words(self, reason: str, fix: str | None, said: object) -> tuple[str, str | None]:
        words = " ".join(self.redact(_unescaped(self.redact(str(said or "")))).split())
        words = words if len(words) <= MAX_DETAIL_LENGTH else f"{words[:MAX_DETAIL_LENGTH]}…"
        return f"Connection {self.name}: {self.redact(reason)}." + f" {self.redact(fix or '')}" * bool(
            fix
        ), words or None


def _unescaped(text: str) -> str:
    """A server that repeats a secret may write it as JSON or HTML does."""
    text = re.sub(r"\\u00([2-7][0-9A-Fa-f])", lambda escape: chr(int(escape[1], 16)), text)
    return html.unescape(re.sub(r'\\([/"\\])', r"\1", text))


def connection_context(project: ProjectConfig, name: str) -> ConnectionContext[Any]:
    return ConnectionContext(name, project.connection(name), project.root)


def location_fingerprint(parts: list[object]) -> str:
    """Of what says where a connection leads. It is stored, so it must stay as it is."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
