"""The hash of a file on this machine. `dsp load` starts on it while the program is still being imported.

Files that are offered to a dataset: by name, in its dropzone, or in a connection's folder.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import count
from pathlib import Path, PurePosixPath

from dataset_platform.concurrency import run_in_background
from dataset_platform.config.models.source import Format
from dataset_platform.errors import ConfigError, Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, byte_sources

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


DROPZONE = "dropzone"
MAX_STEM_BYTES = 200
_UNFINISHED = re.compile(
    r"(?i)^[.~]|\.(?:part|filepart|partial|tmp|temp|crdownload|swp)$|~$"
    r"|^(?:thumbs\.db|desktop\.ini|_success|_temporary)$"
)


class SourceFile:
    path: Path
    """Its bytes on this machine."""
    origin: str | None = None
    """For a connection's file, a hash of where its folder is."""
    is_pull = False
    is_kept = True
    """Whether it has bytes to keep as an original."""
    is_retryable = False
    """Whether it was rejected for a reason that can pass without the file changing."""
    has_blocked_rows = False
    """Whether a load has found rows of erased people in it, so that no copy of it may be kept."""

    def __init__(self, name: str, place: str | None, stamp: str) -> None:
        self.name = printable_name(name)
        self.place = place
        """The watched folder that holds it: DROPZONE, or a connection and path. None if it was named."""
        self.stamp = stamp
        """Size, time of writing and time of any change. It changes with the file, even if the first time is kept."""
        self.size, self.modified_ns, self.changed_ns = map(int, stamp.split(":")[:3])

    @cached_property
    def sha256(self) -> str:
        return started_hash(self.path, self.stamp) or self.sha256_of_first(self.size)

    def sha256_of_first(self, size: int) -> str:
        return sha256_of(self.path, size)

    def contents(self, settings: Format) -> list[ByteSource]:
        return byte_sources(self.path, settings, self.name, is_pull=self.is_pull)

    def is_older_than(self, stamp: str) -> bool:
        """Whether it was both written and put here before the file of that stamp."""
        _, modified, changed = map(int, stamp.split(":")[:3])
        return self.modified_ns <= modified and self.changed_ns < changed

    def is_at(self, path: object) -> bool:
        """Whether an error about that path is the file's fault, and not our own storage's."""
        return False

    def is_unchanged(self) -> bool:
        """Whether what was read of it is what was listed."""
        raise NotImplementedError


class LocalFile(SourceFile):
    def __init__(
        self, path: Path, place: str | None = None, name: str | None = None, stamp: str = "", is_pull: bool = False
    ) -> None:
        super().__init__(name or path.name, place, stamp or stamp_of(path.stat()))
        self.path, self.is_pull = path, is_pull

    def is_at(self, path: object) -> bool:
        return path in (self.path, str(self.path))

    def is_unchanged(self) -> bool:
        try:
            return self.is_pull or stamp_of(self.path.stat()) == self.stamp
        except FileNotFoundError:
            return False


def named_file(path: Path) -> SourceFile:
    try:
        status = path.stat()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        advice = f"Name the files in it, as in {path / '*.csv'}" if path.is_dir() else "Save the data to a file first"
        raise ConfigError(f"{path} is not a file. {advice}.")
    return LocalFile(path.absolute(), stamp=stamp_of(status))


def printable_name(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def is_temporary_name(name: str) -> bool:
    """Whether the name is that of an upload in progress, or of a file that programs keep for themselves."""
    return _UNFINISHED.search(name) is not None


def candidate_names(name: str) -> Iterator[str]:
    """The name, then others to take if it is taken."""
    path = PurePosixPath(name)
    stem = path.stem
    while len(os.fsencode(stem)) > MAX_STEM_BYTES:
        stem = stem[:-1]
    return (f"{stem}{f' ({n})' if n > 1 else ''}{path.suffix[:16]}" for n in count(1))


def date_in_name(name: str, pattern: str | None) -> datetime | None:
    if pattern is None:
        return None
    try:
        found = re.search(pattern, name, re.IGNORECASE)
        if found is None:
            raise ValueError(name)
        if "year" in found.re.groupindex:
            parts = found.groupdict()
            fields = {"year": 0, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
            numbers = [int(parts.get(part) or default) for part, default in fields.items()]
        else:
            digits = "".join(part.zfill(2) for part in re.findall(r"\d+", " ".join(filter(None, found.groups()))))
            if len(digits) not in (4, 6, 8, 10, 12, 14):
                raise ValueError(name)
            digits += "00000101000000"[len(digits) :]
            numbers = [int(digits[:4]), *(int(digits[n : n + 2]) for n in range(4, 14, 2))]
        if not 1900 <= numbers[0] < 2200:
            raise ValueError(name)
        return datetime(*numbers)  # type: ignore[arg-type]
    except ValueError:
        fix = "Rename the file, or change the pattern: its groups give the year first, unless they are named."
        raise Rejected(Finding(f"source.date_pattern '{pattern}' finds no date in its name", fix=fix)) from None
