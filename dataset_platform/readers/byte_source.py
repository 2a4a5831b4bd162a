"""A file's bytes, whatever compression or archive is around them, and the rejection of bytes that are damaged."""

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
from typing import IO, Any, TypeVar

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected, is_disk_full
from dataset_platform.readers.parsed_file import ParsedFile

FREE_EXPANSION_BYTES = 128 * 2**20
"""Any file may expand to this size, whatever `max_expansion` says."""
MAX_ZIP_MEMBERS = 10_000
REMAINDER_MEMBER = ".remainder"
"""The extension of the files in a remainder archive: see `internal_formats.py`."""
_BUFFER_BYTES = 2**18
_Item = TypeVar("_Item")

ExplainError = Callable[[BaseException], Finding]


def _open_zstd(stream: IO[bytes]) -> Any:
    import pyarrow as pa

    return pa.CompressedInputStream(stream, "zstd")


_DECOMPRESSORS: dict[str, Callable[[IO[bytes]], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}


@dataclass(frozen=True)
class ByteSource:
    """The input of a reader: one file, or one member of a zip archive, that can be opened any number of times."""

    name: str
    """Without the extension of its compression."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    """Gives the decompressed bytes."""
    size: int | None
    """None if only decompressing would tell."""
    max_bytes: int
    """The size that it may expand to."""
    member: str | None = None
    """Its path inside a zip archive."""
    compression: str | None = None
    is_pull: bool = False
    """Whether it is a pull file: see `internal_formats.py`."""
    parsed_file: ParsedFile | None = None
    """Set if there are no bytes but rows already, as for the result of a derived dataset."""

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

    @property
    def is_compressed(self) -> bool:
        return self.suffix in (".zip", *_DECOMPRESSORS)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Like `open`, for a reader that seeks. Compressed bytes are expanded into a temporary file first."""
        with self.open() as stream:
            if self.compression is None:
                yield stream
                return
            with tempfile.TemporaryFile() as copy:
                shutil.copyfileobj(stream, copy)
                copy.seek(0)
                yield copy

    def check_expansion(self, size: int) -> None:
        """Reject a decompression bomb."""
        if size > self.max_bytes:
            fix = "If that is expected, raise source.format.max_expansion."
            raise Rejected(Finding(f"expands to more than {self.max_bytes:,} bytes, the limit for its size", fix=fix))


def byte_sources(path: Path, settings: Format, name: str | None = None, *, is_pull: bool = False) -> list[ByteSource]:
    """The file's one source or, for a zip archive, one for each member that `source.format.member` matches."""
    size = path.stat().st_size
    max_bytes = max(FREE_EXPANSION_BYTES, size * settings.max_expansion)
    file = ByteSource(name or path.name, lambda: path.open("rb"), size, max_bytes)
    if file.name.endswith(f"{REMAINDER_MEMBER}.zip"):
        return _zip_members(path, file, "*")
    if is_pull:
        return [replace(file, is_pull=True)]
    if file.suffix == ".zip":
        return _zip_members(path, file, settings.member.lower())
    return [_decompressed(file)]


def is_remainder(source: ByteSource) -> bool:
    """Whether the source is what an erasure left of a kept original."""
    return source.member is not None and source.suffix == REMAINDER_MEMBER


@contextmanager
def rejecting_parser_errors(explain: ExplainError) -> Iterator[None]:
    """Turn a library's failure on a damaged file into a rejection.

    Parsers raise all kinds of errors on unexpected bytes, and those written in Rust may panic. Put only the library's
    own call inside: any other exception of a reader is our bug, which must fail the load and leave the file in place.
    """
    try:
        yield
    except BaseException as error:
        if not _is_caused_by_file(error):
            raise
        raise Rejected(explain(error)) from None


def iter_rejecting_parser_errors(items: Iterable[_Item], explain: ExplainError) -> Iterator[_Item]:
    """`rejecting_parser_errors` for a library's iterator. It does not catch what the consumer raises."""
    with rejecting_parser_errors(explain):
        yield from items


def _is_caused_by_file(error: BaseException) -> bool:
    if isinstance(error, Rejected | MemoryError | ImportError) or is_disk_full(error):
        return False
    if isinstance(error, OSError):
        return error.errno in (None, errno.EINVAL)  # a damaged offset causes an invalid seek
    return isinstance(error, Exception) or type(error).__name__ == "PanicException"  # each library has its own class


def _decompressed(source: ByteSource) -> ByteSource:
    if source.suffix not in _DECOMPRESSORS:
        return source

    @contextmanager
    def open_decompressed() -> Iterator[IO[bytes]]:
        with source.open() as stream, _DECOMPRESSORS[source.suffix](stream) as decompressed:
            yield io.BufferedReader(_LimitedStream(decompressed, source), _BUFFER_BYTES)

    name = PurePosixPath(source.name).stem
    return replace(source, name=name, open=open_decompressed, size=None, compression=source.suffix[1:])


def _zip_members(path: Path, archive_source: ByteSource, pattern: str) -> list[ByteSource]:
    with rejecting_parser_errors(_explain_unpacking_error), zipfile.ZipFile(path) as archive:
        entries = [entry for entry in archive.infolist() if not entry.is_dir()]
    files = [entry for entry in entries if not _is_system_file(entry.filename)]
    selected = [entry for entry in files if _matches_member(entry.filename.lower(), pattern)]
    if not selected:
        names = ", ".join(entry.filename for entry in files[:10]) or "nothing"
        raise Rejected(Finding(f"has no file that source.format.member matches. It holds {names}"))
    if len(selected) > MAX_ZIP_MEMBERS:
        raise Rejected(Finding(f"holds {len(selected):,} files; the limit is {MAX_ZIP_MEMBERS:,}"))
    if any(entry.flag_bits & 1 for entry in selected):
        raise Rejected(Finding("is protected by a password"))
    archive_source.check_expansion(sum(entry.file_size for entry in selected))

    def member_source(entry: zipfile.ZipInfo) -> ByteSource:
        @contextmanager
        def open_member() -> Iterator[IO[bytes]]:
            with zipfile.ZipFile(path) as archive:
                with rejecting_parser_errors(_explain_unpacking_error):
                    stream = archive.open(entry)
                with stream:
                    yield io.BufferedReader(_LimitedStream(stream, archive_source), _BUFFER_BYTES)

        max_bytes = max(entry.file_size, archive_source.max_bytes // len(selected))
        name = entry.filename
        return ByteSource(name, open_member, entry.file_size, max_bytes, member=name, compression="zip")

    return [_decompressed(member_source(entry)) for entry in sorted(selected, key=lambda entry: entry.filename)]


def _matches_member(path: str, pattern: str) -> bool:
    return fnmatchcase(path, pattern) or fnmatchcase(posixpath.basename(path), pattern)


def _is_system_file(path: str) -> bool:
    """Whether an operating system or an office program left it in the archive."""
    parts = PurePosixPath(path).parts
    is_hidden = any(part.startswith((".", "~$")) and part != ".." for part in parts)
    return is_hidden or not {"__MACOSX", "Thumbs.db", "desktop.ini"}.isdisjoint(parts)


def _explain_unpacking_error(error: BaseException) -> Finding:
    if isinstance(error, NotImplementedError):
        return Finding("uses a compression method that cannot be read", fix="Zip it with Deflate.")
    return Finding("cannot be unpacked: it is damaged, cut short, or not what its extension says")


class _LimitedStream(io.RawIOBase):
    """A decompressor's output, which rejects the file if it is damaged or expands too far."""

    def __init__(self, stream: IO[bytes], compressed: ByteSource) -> None:
        self._stream = stream
        self._compressed = compressed
        self._bytes_read = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with rejecting_parser_errors(_explain_unpacking_error):
            data = self._stream.read(len(buffer))
        self._bytes_read += len(data)
        self._compressed.check_expansion(self._bytes_read)
        buffer[: len(data)] = data
        return len(data)
