"""A file's bytes, whatever compression, archive or encryption is around them, and the rejection of damaged bytes."""

import bz2
import codecs
import errno
import gzip
import io
import lzma
import os
import posixpath
import re
import shutil
import tempfile
import weakref
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar

from dataset_platform import log
from dataset_platform.config.file_formats import FILE_FORMATS
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected, is_disk_full
from dataset_platform.readers.parsed_file import ParsedFile

FREE_EXPANSION_BYTES = 128 * 2**20
"""Any file may expand to this size, whatever `max_expansion` says."""
MAX_ZIP_MEMBERS = 10_000
REMAINDER_MEMBER = ".remainder"
"""The extension of the files in a remainder archive: see `internal_formats.py`."""
MAX_PGP_LAYERS = 3
"""A file that was signed and encrypted in separate steps has two."""
START_BYTES = 2**10
"""How much of a file's start `is_pgp_message` needs."""
_PGP_EXTENSIONS = (".pgp", ".gpg", ".asc")
_PGP_ARMOR = rb"-----BEGIN[ ]PGP[ ](?:SIGNED[ ])?MESSAGE-----[ \t]*[\r\n]"
_PGP_START = re.compile(
    rb"(?:\xef\xbb\xbf)?\s*"
    + _PGP_ARMOR
    + rb"""
    # The packets that can start a binary message (RFC 9580), up to a control character that no text has there.
    | (?: \x84. | \x85.. | \x86.{4} | \xc1 (?: [\x0c-\xbf] | [\xc0-\xdf]. | \xff.{4} ) ) [\x03\x06]  # for a key
    | [\x8c\xc3] [\x04-\x60] (?: [\x04\x05] [\x01-\x0d] | \x06 . [\x07-\x0d] )  # for a passphrase
    | [\x90\xc4] \x0d \x03  # signed
    | (?: \xa3 | \xc8 [\xe0-\xfe] ) [\x01-\x03]  # compressed
    | [\xa8\xca] \x03 PGP  # a marker
    """,
    re.DOTALL | re.VERBOSE,
)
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
    """Without the extensions of its compression and encryption."""
    open: Callable[[], AbstractContextManager[IO[bytes]]]
    """Gives the decompressed bytes."""
    size: int | None
    """None if only decompressing would tell."""
    max_bytes: int
    """The size that it may expand to."""
    member: str | None = None
    """Its path inside a zip archive."""
    compression: str | None = None
    is_decrypted: bool = False
    """Whether it came out of a PGP message."""
    is_signed: bool = False
    """Whether a key of `source.format.pgp.signed_by` has signed it."""
    is_pull: bool = False
    """Whether it is a pull file: see `internal_formats.py`."""
    parsed_file: ParsedFile | None = None
    """Set if there are no bytes but rows already, as for the result of a derived dataset."""

    @property
    def suffix(self) -> str:
        return posixpath.splitext(self.name)[1].lower()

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
    """The file's one source or, for a zip archive, one for each member that `source.format.member` matches.

    PGP messages are decrypted and verified here, so that no reader sees a byte of one that fails.
    """
    size = path.stat().st_size
    max_bytes = max(FREE_EXPANSION_BYTES, size * settings.max_expansion)
    file = ByteSource(name or path.name, lambda: path.open("rb"), size, max_bytes)
    if file.name.endswith(f"{REMAINDER_MEMBER}.zip"):
        sources = _zip_members(decrypted(file, settings), "*", settings)
    elif is_pull:
        return [replace(file, is_pull=True)]
    elif (content := decrypted(file, settings)).suffix == ".zip":
        sources = _zip_members(content, settings.member.lower(), settings)
    else:
        sources = [_decompressed(content, settings)]
    for source in sources:
        if settings.pgp and settings.pgp.signed_by and not source.is_signed:
            fix = (
                "A detached signature in a file beside it is not read. "
                "Ask the sender to sign the file itself (gpg --sign), or remove source.format.pgp.signed_by."
            )
            raise Rejected(Finding("has no PGP signature", fix=fix, member=source.member))
    return sources


def is_pgp_message(start: bytes, name: str = "") -> bool:
    """Whether a file starts as a PGP message. Under an extension of PGP, text may stand above the armour."""
    if _PGP_START.match(start):
        return True
    return name.lower().endswith(_PGP_EXTENSIONS) and re.search(rb"\n" + _PGP_ARMOR, start) is not None


def decrypted(source: ByteSource, settings: Format) -> ByteSource:
    """The content of a PGP message. Any other source is returned as it is."""
    for _ in range(MAX_PGP_LAYERS + 1):
        start = _start_of(source)
        if not is_pgp_message(start, source.name):
            return source
        try:
            source = _decrypted_once(source, start, settings)
        except Rejected as rejection:
            raise Rejected([replace(finding, member=source.member) for finding in rejection.findings]) from None
    raise Rejected(Finding(f"has more than {MAX_PGP_LAYERS} PGP messages inside each other", member=source.member))


def encrypt_remainder(path: Path, settings: Format) -> None:
    """Encrypt, in place, what an erasure or the blocklist has left of an encrypted file."""
    from dataset_platform.readers import pgp

    if settings.pgp and settings.pgp.keys:
        pgp.encrypt_in_place(path, settings.pgp)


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


def _start_of(source: ByteSource) -> bytes:
    """The first bytes, or none if they are damaged, which the reader will report."""
    with suppress(Rejected), source.open() as stream:
        return stream.read(START_BYTES)
    return b""


def _decrypted_once(source: ByteSource, start: bytes, settings: Format) -> ByteSource:
    if settings.pgp is None:
        fix = "Set source.format.pgp.private_key_file to decrypt it, or source.format.pgp.signed_by to verify it."
        raise Rejected(Finding("is encrypted or signed with PGP", fix=fix))
    from dataset_platform.readers import pgp

    plaintext = _UnnamedFile()
    armor = re.search(_PGP_ARMOR, start)
    with log.step("decrypt", bytes=source.size), source.open() as message, plaintext.writer() as writer:
        if armor and start[: armor.start()].removeprefix(codecs.BOM_UTF8)[:1].isascii():  # no binary message does
            message.read(armor.start())  # GnuPG does not know the byte order mark
        inner_name, is_signed = pgp.decrypt(message, writer, settings.pgp, source.max_bytes)
        size = writer.tell()
    source.check_expansion(size)
    content = replace(
        source, open=plaintext.open, size=size, is_decrypted=True, is_signed=source.is_signed or is_signed
    )
    return replace(content, name=_decrypted_name(source.name, inner_name, _start_of(content)))


def _decrypted_name(name: str, inner_name: str, start: bytes) -> str:
    """The name without PGP's extension, and with those that tell the content's format and compression.

    If the name has none that is known, they come from the name inside the message.
    """
    if name.lower().endswith(_PGP_EXTENSIONS):
        name = posixpath.splitext(name)[0]
    known = (".zip", *_DECOMPRESSORS, *(suffix for entry in FILE_FORMATS.values() for suffix in entry.extensions))
    if not name.lower().endswith(known):
        name += "".join(suffix for suffix in PurePosixPath(inner_name.lower()).suffixes[-2:] if suffix in known)
    if start.startswith(b"\x1f\x8b") and not name.lower().endswith((".gz", ".gzip")):
        return f"{name}.gz"
    is_archive = start.startswith(b"PK\x03\x04") and inner_name.lower().endswith(".zip")
    return f"{name}.zip" if is_archive and not name.lower().endswith(".zip") else name


def _decompressed(source: ByteSource, settings: Format) -> ByteSource:
    if source.suffix not in _DECOMPRESSORS:
        return source

    @contextmanager
    def open_decompressed() -> Iterator[IO[bytes]]:
        with source.open() as stream, _DECOMPRESSORS[source.suffix](stream) as decompressed:
            yield io.BufferedReader(_LimitedStream(decompressed, source), _BUFFER_BYTES)

    name = PurePosixPath(source.name).stem
    content = replace(source, name=name, open=open_decompressed, size=None, compression=source.suffix[1:])
    return decrypted(content, settings)


def small_content(name: str, data: bytes, max_bytes: int) -> tuple[str, bytes] | None:
    """The name and the bytes of a file without its compression.

    None for an archive, a PGP message, a damaged file, and one that expands beyond `max_bytes`.
    """
    if name.lower().endswith(tuple(_DECOMPRESSORS)):
        name, suffix = posixpath.splitext(name)
        try:
            with rejecting_parser_errors(_explain_unpacking_error):
                stream = _DECOMPRESSORS[suffix.lower()](io.BytesIO(data))
                data = stream.read(max_bytes)
                if stream.read(1):
                    return None
        except Rejected:
            return None
    is_packed = name.lower().endswith((".zip", *_DECOMPRESSORS)) or is_pgp_message(data[:START_BYTES], name)
    return None if is_packed else (name, data)


def _zip_members(archive_source: ByteSource, pattern: str, settings: Format) -> list[ByteSource]:
    @contextmanager
    def open_archive() -> Iterator[zipfile.ZipFile]:
        with archive_source.open() as stream, zipfile.ZipFile(stream) as archive:
            yield archive

    with rejecting_parser_errors(_explain_unpacking_error), open_archive() as archive:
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
            with open_archive() as archive:
                with rejecting_parser_errors(_explain_unpacking_error):
                    stream = archive.open(entry)
                with stream:
                    yield io.BufferedReader(_LimitedStream(stream, archive_source), _BUFFER_BYTES)

        max_bytes = max(entry.file_size, archive_source.max_bytes // len(selected))
        name = entry.filename
        member = replace(archive_source, name=name, member=name, compression="zip")
        return replace(member, open=open_member, size=entry.file_size, max_bytes=max_bytes)

    members = []
    with open_archive() as archive:  # once for all members, since each opening reads the list of all
        for entry in sorted(selected, key=lambda entry: entry.filename):
            member = member_source(entry)
            if is_pgp_message(_start_of_member(archive, entry), member.name):
                member = decrypted(member, settings)
            members.append(_decompressed(member, settings))
    return members


def _start_of_member(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    """Like `_start_of`."""
    with suppress(Rejected), rejecting_parser_errors(_explain_unpacking_error), archive.open(entry) as stream:
        return stream.read(START_BYTES)
    return b""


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


class _UnnamedFile:
    """A temporary file for plaintext. It has no name, so it is gone with its last reference, or with the process."""

    def __init__(self) -> None:
        with tempfile.TemporaryFile() as file:
            self.descriptor = os.dup(file.fileno())
        weakref.finalize(self, os.close, self.descriptor)

    def writer(self) -> IO[bytes]:
        return os.fdopen(self.descriptor, "wb", closefd=False)

    def open(self) -> IO[bytes]:
        return io.BufferedReader(_UnnamedFileReader(self), _BUFFER_BYTES)


class _UnnamedFileReader(io.RawIOBase):
    """Reads at a position of its own, since several readers share the file's one descriptor."""

    def __init__(self, file: _UnnamedFile) -> None:
        self._file = file
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: os.fstat(self._file.descriptor).st_size}
        if origins[whence] + offset < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = origins[whence] + offset
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self._file.descriptor, len(buffer), self._position)
        self._position += len(data)
        buffer[: len(data)] = data
        return len(data)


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
