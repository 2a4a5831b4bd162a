"""Turns a library's failure on a damaged file into a rejection.

Any other exception of a reader is a bug of ours. It fails the load, and leaves the file where it is. So put only the
library's own call inside these guards.

The bytes inside a file, whatever compression or archive is around them.
"""

import bz2
import errno
import gzip
import io
import lzma
import posixpath
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, TYPE_CHECKING, Any, TypeVar

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected, is_disk_full

ExplainError = Callable[[BaseException], Finding]
_Item = TypeVar("_Item")


@contextmanager
def rejecting_parser_errors(explain: ExplainError) -> Iterator[None]:
    """Parsers raise all kinds of errors on bytes that they did not expect, and those written in Rust may panic."""
    try:
        yield
    except BaseException as error:
        if not _is_about_the_file(error):
            raise
        raise Rejected(explain(error)) from None


def iter_rejecting_parser_errors(items: Iterable[_Item], explain: ExplainError) -> Iterator[_Item]:
    """For a library's iterator. What its consumer raises does not pass through here."""
    with rejecting_parser_errors(explain):
        yield from items


def _is_about_the_file(error: BaseException) -> bool:
    if isinstance(error, Rejected | MemoryError | ImportError) or is_disk_full(error):
        return False
    if isinstance(error, OSError):
        return error.errno in (None, errno.EINVAL)  # a damaged offset makes for an invalid seek
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"  # each library has its own class


if TYPE_CHECKING:  # it imports Polars, which first_sheet.py must not wait for
    from dataset_platform.readers.parsed_file import ParsedFile

FREE_EXPANSION_BYTES = 128 * 2**20
REMAINDER_MEMBER = ".remainder"
MAX_ZIP_MEMBERS = 10_000
_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda stream: _open_zstd(stream),
    ".zstd": lambda stream: _open_zstd(stream),
}


@dataclass(frozen=True)
class ByteSource:
    name: str
    """Without the extension of its compression."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    size: int | None
    """If it is known without reading."""
    max_bytes: int
    """What it may expand to."""
    member: str | None = None
    compression: str | None = None
    is_pull: bool = False
    parsed_file: "ParsedFile | None" = None
    """If it has no bytes, but is rows already."""

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def is_compressed(self) -> bool:
        return self.suffix in (".zip", *_DECOMPRESSORS)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        with self.open() as stream:
            if self.compression is None:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy

    def check_expansion(self, size: int) -> None:
        if size > self.max_bytes:
            fix = "If that is as it should be, raise source.format.max_expansion."
            raise Rejected(Finding(f"expands to more than {self.max_bytes:,} bytes, the limit for its size", fix=fix))


def byte_sources(path: Path, settings: Format, name: str | None = None, *, is_pull: bool = False) -> list[ByteSource]:
    """One, except for a zip archive of several files."""
    size = path.stat().st_size
    whole = ByteSource(
        name or path.name, lambda: path.open("rb"), size, max(FREE_EXPANSION_BYTES, size * settings.max_expansion)
    )
    if is_pull and not whole.name.endswith(f"{REMAINDER_MEMBER}.zip"):
        return [replace(whole, is_pull=True)]
    return [_decompressed(part) for part in (_members(path, whole, settings) if whole.suffix == ".zip" else [whole])]


def is_remainder(content: ByteSource) -> bool:
    """Whether it is what an erasure left of a kept original."""
    return content.member is not None and content.suffix == REMAINDER_MEMBER


def _decompressed(packed: ByteSource) -> ByteSource:
    if packed.suffix not in _DECOMPRESSORS:
        return packed

    @contextmanager
    def opened() -> Iterator[IO[bytes]]:
        with packed.open() as stream, _DECOMPRESSORS[packed.suffix](stream) as expanded:
            yield io.BufferedReader(_LimitedStream(expanded, packed), 2**18)

    return replace(packed, name=PurePosixPath(packed.name).stem, open=opened, size=None, compression=packed.suffix[1:])


def _open_zstd(stream: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


def _members(path: Path, whole: ByteSource, settings: Format) -> list[ByteSource]:
    with rejecting_parser_errors(_why_not_unpacked), zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    files = [entry for entry in entries if not _is_clutter(entry.filename)]
    pattern = "*" if whole.name.endswith(f"{REMAINDER_MEMBER}.zip") else settings.member.lower()
    chosen = [e for e in files if any(fnmatchcase(n.lower(), pattern) for n in (e.filename, e.filename.split("/")[-1]))]
    if not chosen:
        names = ", ".join(entry.filename for entry in files[:10]) or "nothing"
        raise Rejected(Finding(f"has no file that source.format.member matches. It holds {names}"))
    if len(chosen) > MAX_ZIP_MEMBERS:
        raise Rejected(Finding(f"holds {len(chosen):,} files; the limit is {MAX_ZIP_MEMBERS:,}"))
    if any(entry.flag_bits & 1 for entry in chosen):
        raise Rejected(Finding("is protected by a password"))
    whole.check_expansion(sum(entry.file_size for entry in chosen))

    def member(entry: zipfile.ZipInfo) -> ByteSource:
        @contextmanager
        def opened() -> Iterator[IO[bytes]]:
            with zipfile.ZipFile(path) as archive:
                with rejecting_parser_errors(_why_not_unpacked):
                    stream = archive.open(entry)
                with stream:
                    yield io.BufferedReader(_LimitedStream(stream, whole), 2**18)

        share = max(entry.file_size, whole.max_bytes // len(chosen))
        return ByteSource(entry.filename, opened, entry.file_size, share, entry.filename, "zip")

    return [member(entry) for entry in sorted(chosen, key=lambda entry: entry.filename)]


def _is_clutter(name: str) -> bool:
    parts = PurePosixPath(name).parts
    return any(part.startswith((".", "~$")) and part != ".." for part in parts) or bool(
        {"__MACOSX", "Thumbs.db", "desktop.ini"} & set(parts)
    )


def _why_not_unpacked(error: BaseException) -> Finding:
    if isinstance(error, NotImplementedError):
        return Finding("uses a compression method that cannot be read", fix="Zip it with Deflate.")
    return Finding("cannot be unpacked: it is damaged, cut short, or not what its extension says")


class _LimitedStream(io.RawIOBase):
    """Counts what a decompressor gives, and turns its errors into rejections."""

    def __init__(self, stream: IO[bytes], packed: ByteSource) -> None:
        self._stream, self._packed, self._count = stream, packed, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with rejecting_parser_errors(_why_not_unpacked):
            data = self._stream.read(len(buffer))
        self._count += len(data)
        self._packed.check_expansion(self._count)
        buffer[: len(data)] = data
        return len(data)
