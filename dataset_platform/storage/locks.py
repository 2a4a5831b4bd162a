"""Locks that end with their holder. On a disk the system frees them; in an object store they are leases."""

import secrets
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from filelock import Timeout as Timeout

from dataset_platform.storage.object_path import ObjectPath

LEASE_SECONDS = 45.0
"""A lease that has not been renewed for so long is free. The machines' clocks must agree within a third of that."""


class Lease:
    """A holder that stands still for longer can lose it unawares. So it only saves work, and no safety rests on it."""

    def __init__(self, path: ObjectPath, timeout: float) -> None:
        self.lock_file, self._timeout = path, timeout
        self._version: str | None = None
        self._ended, self._turn = threading.Event(), threading.Lock()

    def acquire(self) -> None:
        if self._version:
            return
        deadline, pause = time.monotonic() + self._timeout, 0.05
        while not self._take():
            if self._timeout >= 0 and time.monotonic() >= deadline:
                raise Timeout(self.lock_file.name)
            time.sleep(pause := min(pause * 1.5, 2))
        self._ended = threading.Event()
        threading.Thread(target=self._keep, args=(self._ended,), daemon=True).start()

    def release(self, force: bool = False) -> None:
        self._ended.set()
        with self._turn, suppress(OSError):  # then it runs out by itself
            if self._version and self._write(self._version):
                self.lock_file.unlink()
        self._version = None

    def is_held(self) -> bool:
        found = self._look()
        return found is not None and not _has_run_out(found)

    def __enter__(self) -> Self:
        self.acquire()
        return self

    def __exit__(self, *_: object) -> None:
        self.release()

    def _take(self) -> bool:
        if self._write(None):
            return True
        found = self._look()
        return found is not None and _has_run_out(found) and self._write(found["e_tag"])

    def _keep(self, ended: threading.Event) -> None:
        while not ended.wait(LEASE_SECONDS / 9):
            with self._turn, suppress(OSError):
                if not ended.is_set() and not self._write(self._version):
                    return

    def _write(self, e_tag: str | None) -> bool:
        """Each writing has other bytes, and so another ETag."""
        try:
            self._version = self.lock_file.put_if(secrets.token_bytes(16), e_tag)
        except FileExistsError:
            return False
        return True

    def _look(self) -> Any:
        with suppress(FileNotFoundError), self.lock_file.bucket.asking() as store:
            return store.head(self.lock_file.key)
        return None


def _has_run_out(meta: Any) -> bool:
    return bool(time.time() - meta["last_modified"].timestamp() > LEASE_SECONDS)


Lock = FileLock | Lease


def lock_at(path: Path, timeout: float = -1) -> Lock:
    """Taking it raises Timeout after so many seconds; with -1, never."""
    return Lease(path, timeout) if isinstance(path, ObjectPath) else FileLock(path, timeout=timeout)


def is_held(path: Path) -> bool:
    lock = lock_at(path, timeout=0)
    if isinstance(lock, Lease):
        return lock.is_held()
    try:
        with lock:
            return False
    except Timeout:
        return True
