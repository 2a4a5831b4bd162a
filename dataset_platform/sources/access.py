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

from dataset_platform.config.connections import SECRET_KEYS
from dataset_platform.config.environment import REFERENCE, expand
from dataset_platform.config.fields import Section
from dataset_platform.config.network import SECRET_NAME, is_remote_http
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError, SourceError, is_disk_full

C = TypeVar("C", bound=Section, covariant=True)
T = TypeVar("T")

FIRST_PAUSE_SECONDS = 0.5
LONGEST_BACKOFF_SECONDS = 30
LONGEST_WAIT_SECONDS = 600
"""A server that asks for a longer wait fails the load."""
LONGEST_QUOTE = 400
_SHORTEST_SECRET = 4
_TALKATIVE_LOGGERS = ("urllib3.connectionpool", "urllib3.connection")  # they log whole URLs


class Transient(SourceError):
    """A failure that may pass."""

    wait: float | None = None
    """Seconds, if the server asked for them."""


class Access(Generic[C]):
    def __init__(self, name: str, connection: C, root: Path) -> None:
        self.name, self.connection, self.root = name, connection, root
        self.retries: int = getattr(connection, "retries", 0)
        self.timeout: float = getattr(connection, "timeout_seconds", 60)
        self._stand_ins: dict[str, str] = {}
        for section in (connection, getattr(connection, "auth", None) or ()):
            for key, value in section:
                if key in SECRET_KEYS and value and not REFERENCE.search(value):
                    self.conceal(value)
        sent = [
            *getattr(connection, "headers", {}).items(),
            *((n, v) for n, vs in getattr(connection, "params", {}).items() for v in vs),
        ]
        for name, value in sent:
            if SECRET_NAME.search(name) and value and not REFERENCE.search(value):
                self.conceal(value.split()[-1] if value.strip() else "")

    def text(self, setting: str) -> str:
        """The setting's value. Messages show ${NAME} in place of what came from the environment."""
        for reference in REFERENCE.finditer(setting):
            self.conceal(expand(reference[0], self.root), f"${{{reference['name']}}}")
        return expand(setting, self.root)

    def optional(self, setting: str | None) -> str | None:
        return None if setting is None else self.text(setting)

    def path(self, setting: str) -> Path:
        return self.root / Path(self.text(setting)).expanduser()

    def file(self, key: str) -> Path:
        """The file that a key of the connection names."""
        setting = getattr(self.connection, key)
        if not (path := self.path(setting)).is_file():
            raise self.error(f"there is no file {setting}", f"Check {self.setting(key)}.")
        return path

    def key_text(self) -> str:
        """The connection's private_key or private_key_file. A variable may hold its line breaks as \\n."""
        stated = getattr(self.connection, "private_key", None)
        return self.text(stated).replace("\\n", "\n") if stated else self.file("private_key_file").read_text("latin-1")

    def pem_key(self) -> bytes:
        """The key as PKCS #8, decrypted."""
        from cryptography.hazmat.primitives import serialization as keys

        passphrase = self.optional(getattr(self.connection, "passphrase", None))
        text = self.key_text().encode()
        try:
            key = keys.load_pem_private_key(text, passphrase.encode() if passphrase else None)
        except (ValueError, TypeError):
            fix = f"It must be in PEM format, and {self.setting('passphrase')} must be stated only if it is encrypted."
            raise self.error("its private key cannot be read", fix) from None
        return key.private_bytes(keys.Encoding.PEM, keys.PrivateFormat.PKCS8, keys.NoEncryption())

    def setting(self, key: str) -> str:
        return f"connections.{self.name}.{key}"

    def refuse_remote_http(self, url: str) -> None:
        """Call it before a secret is sent to the URL."""
        if is_remote_http(url) and not getattr(self.connection, "allow_http", False):
            fix = f"Use https://, or set {self.setting('allow_http')}: true if you trust the network."
            raise self.error("it would send secrets to another host over plain http", fix)

    def conceal(self, secret: str, stand_in: str = "***") -> None:
        """For what is learnt on the way, such as tokens."""
        if len(secret) >= _SHORTEST_SECRET:
            spellings = (secret, quote(secret), quote(secret, safe=""), quote_plus(secret), repr(secret)[1:-1])
            for spelling in (*spellings, secret.strip() or secret, base64.b64encode(secret.encode()).decode()):
                self._stand_ins.setdefault(spelling, stand_in)

    def hide(self, text: str) -> str:
        secrets = sorted(self._stand_ins, key=len, reverse=True)
        return re.sub("|".join(map(re.escape, secrets)), lambda s: self._stand_ins[s[0]], text) if secrets else text

    def error(self, reason: str, fix: str | None = None, said: object = None) -> SourceError:
        """`reason` and `fix` hold no value of the data. `said` is the other side's own text, which may."""
        return SourceError(*self._words(reason, fix, said))

    def transient(
        self, reason: str, fix: str | None = None, said: object = None, wait: float | None = None
    ) -> Transient:
        failure = Transient(*self._words(reason, fix, said))
        failure.wait = wait
        return failure

    def retrying(self, work: Callable[[], T]) -> T:
        """Do the work again while it raises Transient, within the connection's retries."""
        for attempt in range(self.retries + 1):
            try:
                return work()
            except Transient as failure:
                last = failure
            if (last.wait or 0) > LONGEST_WAIT_SECONDS:
                raise SourceError(
                    f"{last.reason} It asks for a wait of {last.wait:,.0f} s, which is too long.", last.said
                )
            if attempt < self.retries:
                backoff = min(FIRST_PAUSE_SECONDS * 2**attempt, LONGEST_BACKOFF_SECONDS) * random.uniform(0.75, 1.25)
                sleep(backoff if last.wait is None else last.wait)
        raise SourceError(last.reason + f" It was tried {self.retries + 1} times." * bool(self.retries), last.said)

    @contextmanager
    def guarded(self) -> Iterator[None]:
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
        record.msg, record.args, record.exc_info = self.hide(record.getMessage()), None, None
        return True

    def _words(self, reason: str, fix: str | None, said: object) -> tuple[str, str | None]:
        words = " ".join(self.hide(_unescaped(self.hide(str(said or "")))).split())
        words = words if len(words) <= LONGEST_QUOTE else f"{words[:LONGEST_QUOTE]}…"
        return f"Connection {self.name}: {self.hide(reason)}." + f" {self.hide(fix or '')}" * bool(fix), words or None


def _unescaped(text: str) -> str:
    """A server that repeats a secret may write it as JSON or HTML does."""
    text = re.sub(r"\\u00([2-7][0-9A-Fa-f])", lambda escape: chr(int(escape[1], 16)), text)
    return html.unescape(re.sub(r'\\([/"\\])', r"\1", text))


def access_to(project: ProjectConfig, name: str) -> Access[Any]:
    return Access(name, project.connection(name), project.root)


def place_digest(parts: list[object]) -> str:
    """Of what says where a connection leads. It is stored, so it must stay as it is."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
