"""The pages that a pull has fetched, kept so that the next pull can go on from them if this one fails.

They are appended to a local file. Every few seconds, and at a failure, the new part is saved in the table's folder as a
segment. Segments are encrypted with the pull's settings and secrets, since a link may repeat a secret. So no pull with
other settings can read them. They are deleted when a pull has fetched everything, when they expire, and by any erasure.
"""

import base64
import hashlib
import json
import tempfile
import time
import uuid
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from threading import Lock
from typing import Any

from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.claims import WORK_FOLDER

LIFETIME = timedelta(days=2)
"""Long enough for a daily quota to be renewed."""
SAVE_INTERVAL_SECONDS = 5
MAX_SEGMENT_BYTES = 16 * 2**20
_FOLDER = f"{WORK_FOLDER}/checkpoint"


@dataclass(frozen=True)
class CheckpointLocation:
    """Where a dataset keeps its checkpoint."""

    table_folder: StoragePath
    scope: str
    """What else must be unchanged for a pull to go on from it."""
    lifetime: timedelta = LIFETIME


def delete_checkpoints(lake: StoragePath, *, only_expired: bool = False) -> None:
    """Of all datasets. An erasure cannot search them, since they are encrypted."""
    for path in list(lake.glob(f"[0-9A-Za-z]*/{_FOLDER}/*")):
        if not only_expired or _has_expired(path):
            path.unlink()


class Checkpoint:
    """The pages of one pull by call, where a call is one pass over an endpoint's pages. Threads may add to it."""

    def __init__(self, location: CheckpointLocation | None, secret: bytes, scratch: Path) -> None:
        """Without a location, nothing is read or saved."""
        self._location = location
        self._secret = secret
        self._scratch = scratch
        self._file = tempfile.TemporaryFile(dir=scratch)  # noqa: SIM115
        self._lock = Lock()
        self._spans: dict[str, list[tuple[int, int]]] = {}
        """For each call, the offset and size of each page in the file."""
        self._finished: set[str] = set()
        self._size = 0
        self._saved_size = 0
        self._saved_at = time.monotonic()
        self._segment_count = 0
        self.started_at = datetime.now(UTC)
        """When the first of the pulls began whose pages it has."""
        self._read_segments()
        self.is_first_attempt = not self._size
        """Whether no earlier pull has left anything."""

    def add_page(self, call: str, number: int, page: dict[str, Any]) -> None:
        """The page replaces the call's pages from this number on, which counts from 0."""
        self._append(f"{call} {number} {json.dumps(page)}\n".encode())

    def finish(self, call: str) -> None:
        self._append(f"{call} end \n".encode())

    def forget(self, call: str) -> None:
        self._append(f"{call} forget \n".encode())

    def is_finished(self, call: str) -> bool:
        return call in self._finished

    def pages(self, call: str, start: int = 0) -> Iterator[dict[str, Any]]:
        for offset, size in self._spans.get(call, [])[start:]:
            with self._lock:
                self._file.seek(offset)
                line = self._file.read(size)
            yield json.loads(line.split(b" ", 2)[2])

    @property
    def has_pages(self) -> bool:
        return any(self._spans.values())

    def save_if_due(self) -> None:
        if time.monotonic() - self._saved_at >= SAVE_INTERVAL_SECONDS:
            self.save()

    def save(self) -> bool:
        """Returns whether it is saved. A storage that refuses costs only the chance to resume."""
        self._saved_at = time.monotonic()
        if self._location is None:
            return False
        folder = self._location.table_folder / _FOLDER
        expires_at = int((self.started_at + self._location.lifetime).timestamp())
        size = self._size
        try:
            while self._saved_size < size:
                with self._lock:
                    self._file.seek(self._saved_size)
                    lines = b"".join(self._file.readlines(MAX_SEGMENT_BYTES))
                name = f"{expires_at}-{self._segment_count:08}-{uuid.uuid4().hex}"
                folder.mkdir()
                (folder / name).write_atomically(self._cipher().encrypt(zlib.compress(lines, 1)), self._scratch)
                self._saved_size += len(lines)
                self._segment_count += 1
        except OSError:
            return False
        return True

    def delete_saved(self) -> None:
        if self._location:
            for path in list((self._location.table_folder / _FOLDER).glob("*")):
                path.unlink()

    def close(self) -> None:
        with self._lock:
            self._file.close()

    def _append(self, line: bytes) -> None:
        call, action, _ = line[:100].decode().split(" ", 2)
        with self._lock:
            self._file.seek(self._size)
            self._file.write(line)
            spans = self._spans.setdefault(call, [])
            if action == "end":
                self._finished.add(call)
            elif action == "forget":
                spans.clear()
            else:
                spans[int(action) :] = [(self._size, len(line))]
            self._size += len(line)

    def _read_segments(self) -> None:
        """Take over the segments up to the first that is missing, expired or unreadable, and delete the others."""
        if self._location is None:
            return
        for path in sorted((self._location.table_folder / _FOLDER).glob("*")):
            lines = self._read_segment(path)
            if lines is None:
                path.unlink()
                continue
            for line in lines.splitlines(keepends=True):
                self._append(line)
            self.started_at = datetime.fromtimestamp(int(path.name.split("-")[0]), UTC) - self._location.lifetime
            self._segment_count += 1
        self._saved_size = self._size

    def _read_segment(self, path: StoragePath) -> bytes | None:
        from cryptography.fernet import InvalidToken

        if _has_expired(path) or f"-{self._segment_count:08}-" not in path.name:
            return None
        with suppress(InvalidToken, FileNotFoundError):
            return zlib.decompress(self._cipher().decrypt(path.read_bytes()))
        return None

    def _cipher(self) -> Any:
        from cryptography.fernet import Fernet

        assert self._location is not None
        scope = f"{self._location.scope} {self._location.lifetime}".encode()
        return Fernet(base64.urlsafe_b64encode(hashlib.sha256(scope + self._secret).digest()))


def _has_expired(segment: StoragePath) -> bool:
    expires_at = segment.name.partition("-")[0]
    return not expires_at.isdecimal() or int(expires_at) <= time.time()
