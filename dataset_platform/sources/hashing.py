"""The hash of a file on this machine. `dsp load` starts on it while the program is still being imported."""

import hashlib
import os
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path

from dataset_platform.readers.ahead import run_in_background

WORTH_STARTING = 16 * 2**20
_started: dict[tuple[Path, str], Future[str]] = {}


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def sha256_of(path: Path, size: int, chunk_bytes: int = 2**20) -> str:
    """Of its first bytes."""
    digest, buffer = hashlib.sha256(), memoryview(bytearray(min(size, chunk_bytes)))
    with path.open("rb", buffering=0) as file:
        while size and (count := file.readinto(buffer[:size])):
            digest.update(buffer[:count])
            size -= count
    return digest.hexdigest()


def start_hashing(path: Path) -> None:
    with suppress(OSError):
        status, path = path.stat(), path.absolute()
        if status.st_size >= WORTH_STARTING:
            chunk_bytes = WORTH_STARTING // 2  # after each chunk it must wait for the interpreter
            _started[path, stamp_of(status)] = run_in_background(lambda: sha256_of(path, status.st_size, chunk_bytes))


def started_hash(path: Path, stamp: str) -> str | None:
    """If it was started on the file as it is now."""
    result = _started.pop((path, stamp), None)
    return result.result() if result else None
