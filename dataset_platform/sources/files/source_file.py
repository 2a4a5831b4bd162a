"""A file to load: named in a command, in a dropzone, or in a connection's folder. Also the rules for file names."""

import hashlib
import os
import re
import stat
from collections.abc import Iterator
from concurrent.futures import Future
from datetime import datetime
from functools import cached_property, partial
from io import FileIO
from itertools import count
from pathlib import Path, PurePosixPath

from dataset_platform.concurrency import run_in_background
from dataset_platform.config.models.source import Format
from dataset_platform.errors import ConfigError, Finding, Rejected
from dataset_platform.readers.byte_source import REMAINDER_MEMBER, ByteSource, byte_sources

DROPZONE = "dropzone"
"""The `place` of a file in a dataset's dropzone."""
MAX_STEM_BYTES = 200
MAX_SUFFIX_LENGTH = 16
_HASH_CHUNK_BYTES = 2**20
_TEMPORARY_NAME = re.compile(
    r"(?i)^[.~]|\.(?:part|filepart|partial|tmp|temp|crdownload|swp)$|~$"
    r"|^(?:thumbs\.db|desktop\.ini|_success|_temporary)$"
)
_DATE_PARTS = {"year": 0, "month": 1, "day": 1, "hour": 0, "minute": 0, "second": 0}
"""The groups that `source.date_pattern` may name, with the value of one that is missing."""


class SourceFile:
    """A file as it was listed. `LocalFile` and `RemoteFile` say how to get at its bytes."""

    path: Path
    """Its bytes on this machine."""
    origin: str | None = None
    """For a connection's file, a hash of where its folder is."""
    is_retryable = False
    """Whether it was rejected for a reason that can pass without the file changing."""
    has_blocked_rows = False
    """Whether a load has found rows of erased people in it, so that no copy of it may be kept."""
    is_remainder = False
    """Whether it has the format of a remainder, whatever its name."""

    def __init__(self, name: str, place: str | None, stamp: str) -> None:
        self.name = printable_name(name)
        self.place = place
        """The watched folder that holds it: DROPZONE, or a connection and path. None if it was named."""
        self.stamp = stamp
        """Size, modification time and change time. It changes with the file, even if the modification time is kept."""
        self.size, self.modified_ns, self.changed_ns = _parse_stamp(stamp)
        self._bytes: bytes | None = None

    @cached_property
    def sha256(self) -> str:
        return self.sha256_of_first(self.size)

    def hash_in_memory(self) -> None:
        """Set `sha256` of a small file, and keep the bytes for `take_bytes`."""
        self._bytes = self.take_bytes()
        self.sha256 = hashlib.sha256(self._bytes[: self.size]).hexdigest()

    def take_bytes(self) -> bytes:
        """The whole file. Bytes that `hash_in_memory` has kept are let go."""
        data = self._bytes
        self._bytes = None
        if data is not None:
            return data
        with FileIO(self.path) as file:
            data = file.read(self.size + 1)
            return data if len(data) == self.size else data + file.readall()

    def sha256_of_first(self, size: int) -> str:
        return sha256_of(self.path, size)

    @property
    def original_path(self) -> Path:
        return self.path

    def contents(self, settings: Format) -> list[ByteSource]:
        """The file without its compression or, of an archive, its members."""
        name = f"{self.name}{REMAINDER_MEMBER}.zip" if self.is_remainder else self.name
        return byte_sources(self.path, settings, name)

    def is_older_than(self, stamp: str) -> bool:
        """Whether it was both written and put here before the file of that stamp."""
        _, modified_ns, changed_ns = _parse_stamp(stamp)
        return self.modified_ns <= modified_ns and self.changed_ns < changed_ns

    def is_at(self, path: object) -> bool:
        """Whether an error about that path is the file's fault, and not our own storage's."""
        return False

    def is_unchanged(self) -> bool:
        """Whether what was read of it is what was listed."""
        raise NotImplementedError


class LocalFile(SourceFile):
    """A file on this machine, which is read where it is."""

    def __init__(self, path: Path, place: str | None = None, name: str | None = None, stamp: str = "") -> None:
        super().__init__(name or path.name, place, stamp or stamp_of(path.stat()))
        self.path = path
        self._hashing: Future[str] | None = None

    @cached_property
    def sha256(self) -> str:
        return self._hashing.result() if self._hashing else self.sha256_of_first(self.size)

    def hash_in_background(self) -> None:
        """Start on `sha256`, which then waits for the result. A file that cannot be opened raises here."""
        if self._hashing is None:
            self._hashing = run_in_background(partial(_sha256_of_stream, self.path.open("rb", buffering=0), self.size))

    def is_at(self, path: object) -> bool:
        return path in (self.path, str(self.path))

    def is_unchanged(self) -> bool:
        try:
            return stamp_of(self.path.stat()) == self.stamp
        except FileNotFoundError:
            return False


def named_file(path: Path) -> SourceFile:
    """The file at a path that the user gave. Raises ConfigError if there is none."""
    try:
        status = path.stat()
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}.") from None
    if not stat.S_ISREG(status.st_mode):
        fix = f"Name the files in it, as in {path / '*.csv'}" if path.is_dir() else "Save the data to a file first"
        raise ConfigError(f"{path} is not a file. {fix}.")
    return LocalFile(path.absolute(), stamp=stamp_of(status))


def stamp_of(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def _parse_stamp(stamp: str) -> tuple[int, int, int]:
    """The size, the modification time and the change time. A remote file's stamp has its version after them."""
    size, modified_ns, changed_ns = stamp.split(":")[:3]
    return int(size), int(modified_ns), int(changed_ns)


def sha256_of(path: Path, size: int) -> str:
    """The hash of a file's first `size` bytes."""
    return _sha256_of_stream(path.open("rb", buffering=0), size)


def _sha256_of_stream(file: FileIO, size: int) -> str:
    """Closes the file."""
    digest = hashlib.sha256()
    buffer = memoryview(bytearray(min(size, _HASH_CHUNK_BYTES)))
    remaining = size
    with file:
        while remaining and (bytes_read := file.readinto(buffer[:remaining])):
            digest.update(buffer[:bytes_read])
            remaining -= bytes_read
    return digest.hexdigest()


def printable_name(name: str) -> str:
    """The name with escapes for bytes that are not UTF-8, as reports and the ledger store it."""
    return os.fsencode(name).decode(errors="backslashreplace")


def is_temporary_name(name: str) -> bool:
    """Whether the name is that of an upload in progress, or of a file that programs keep for themselves."""
    return _TEMPORARY_NAME.search(name) is not None


def candidate_names(name: str) -> Iterator[str]:
    """The name, and then others to use if it is taken: a.csv, a (2).csv, a (3).csv. A very long one is shortened."""
    path = PurePosixPath(name)
    stem = path.stem
    suffix = path.suffix[:MAX_SUFFIX_LENGTH]
    while len(os.fsencode(stem)) > MAX_STEM_BYTES:
        stem = stem[:-1]
    yield f"{stem}{suffix}"
    for number in count(2):
        yield f"{stem} ({number}){suffix}"


def date_in_name(name: str, pattern: str | None) -> datetime | None:
    """The date that `source.date_pattern` finds in a file's name. Raises Rejected if it finds none."""
    if pattern is None:
        return None
    try:
        return _parse_date(re.search(pattern, name, re.IGNORECASE))
    except ValueError:
        fix = "Rename the file, or change the pattern: its groups give the year first, unless they are named."
        raise Rejected(Finding(f"source.date_pattern '{pattern}' finds no date in its name", fix=fix)) from None


def _parse_date(match: re.Match[str] | None) -> datetime:
    """From named groups, or else from the digits of all groups, which start with the year. Raises ValueError."""
    if match is None:
        raise ValueError("no match")
    if "year" in match.re.groupindex:
        groups = match.groupdict()
        parts = [int(groups.get(part) or default) for part, default in _DATE_PARTS.items()]
    else:
        numbers = re.findall(r"\d+", " ".join(filter(None, match.groups())))
        digits = "".join(number.zfill(2) for number in numbers)
        if len(digits) not in (4, 6, 8, 10, 12, 14):
            raise ValueError("not a date")
        digits += "00000101000000"[len(digits) :]  # missing parts are those of January 1, midnight
        parts = [int(digits[:4]), *(int(digits[start : start + 2]) for start in range(4, 14, 2))]
    year, month, day, hour, minute, second = parts
    if not 1900 <= year < 2200:
        raise ValueError("not a plausible year")
    return datetime(year, month, day, hour, minute, second)
