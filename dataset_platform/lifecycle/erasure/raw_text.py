"""Extracts all text from a file for a text search, including what no load reads, such as other sheets.

A file is searched in two ways. Its bytes are read as text, after opening the PGP messages, compressions, archives and
workbooks that its first bytes show. And if it has one of `FILE_FORMATS`, that format's reader gives its rows. So a new
format needs no entry here. A file that neither way reads completely is UNSEARCHABLE, which keeps an erasure open.
"""

import bz2
import codecs
import gzip
import io
import lzma
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from dataset_platform.config.models.source import Format
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import PgpSetupError, Rejected
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.readers import formats
from dataset_platform.readers.byte_source import (
    FREE_EXPANSION_BYTES,
    START_BYTES,
    ByteSource,
    decrypted,
    is_pgp_message,
)
from dataset_platform.readers.json.codec import encode_json
from dataset_platform.readers.parsed_file import ParsedFile, RawColumn
from dataset_platform.schema.columns import BATCH
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.delta.data_files import scan_parquet

CHUNK_BYTES = 4 * 2**20
MAX_NESTING = 4
"""How many archives and compressions inside each other are opened."""
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": lambda stream: pa.CompressedInputStream(stream, "zstd"),
}
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_ZIP_SIGNATURE = b"PK\x03\x04"
_PARQUET_SIGNATURE = b"PAR1"
_PDF_SIGNATURE = b"%PDF"
_BINARY_SHEET = re.compile(r"xl/worksheets/[^/]+\.bin")
"""A member of an .xlsb workbook."""
_FILE_MANAGER_METADATA = re.compile(r"(^|/)(__MACOSX/|\.DS_Store$|Thumbs\.db$)")
"""Binary members that an operating system adds to an ordinary archive."""
_DAMAGED_FILE_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)

_Texts = Generator[pl.Series, None, bool]


def search_file_text(search: TextSearch, path: Path, name: str, settings: Format) -> TextVerdict:
    """Searches all text of a file. `name` is the one that it was delivered under, which tells its format.

    Unless the person is found, a file is UNSEARCHABLE if a part is damaged, of an unknown binary format, or encrypted
    for a key that is not set.
    """
    size = path.stat().st_size
    if search.is_empty or not size:
        return TextVerdict.ABSENT
    max_bytes = max(FREE_EXPANSION_BYTES, size * settings.max_expansion)
    extractor = _TextExtractor(settings.without_signature_check(), max_bytes)
    with closing(extractor.texts(path, name)) as texts:
        verdict = search.verdict(texts)
        if verdict is TextVerdict.FOUND:
            return verdict
        for _ in texts:  # a search that has no words to look for reads nothing
            pass
    return verdict if extractor.is_complete else TextVerdict.UNSEARCHABLE


def raw_texts(data: bytes, settings: Format) -> list[pl.Series] | None:
    """The texts that `search_file_text` finds in an unpacked file without a reader. None unless that is all of it."""
    if data.startswith((*_DECOMPRESSORS, _PDF_SIGNATURE)):
        return None
    extractor = _TextExtractor(settings.without_signature_check(), FREE_EXPANSION_BYTES)
    texts = list(extractor.texts_of_bytes(data))
    return texts if extractor.is_complete else None


def parsed_file_cells(parsed_file: ParsedFile) -> Iterator[pl.Series]:
    """The headers and cells that the reader gives, as text."""
    yield pl.Series(parsed_file.headers, dtype=pl.String)
    for chunk in parsed_file.chunks():
        yield from map(_cells_as_text, chunk.columns)


def rows_as_text(columns: Sequence[RawColumn]) -> pl.Series:
    """Each row's cells in these columns, joined by tabs."""
    cells = pl.DataFrame({str(position): _cells_as_text(column) for position, column in enumerate(columns)})
    return cells.select(pl.concat_str(pl.all(), separator="\t", ignore_nulls=True)).to_series()


def _cells_as_text(cells: RawColumn) -> pl.Series:
    if isinstance(cells, pl.Series):
        return values_as_text(cells)
    return pl.Series(map(encode_json, cells), dtype=pl.String)


def parquet_cells(paths: Iterable[StoragePath]) -> Iterator[pl.Series]:
    """The cells of Parquet files as text, one column of one chunk at a time."""
    for path in paths:
        for rows in parquet_chunks(path):
            yield from (values_as_text(cells) for cells in rows if cells.name != BATCH)


def parquet_chunks(path: StoragePath) -> Iterator[pl.DataFrame]:
    """The rows of a Parquet file. One that a crash has truncated has no footer, and gives no rows."""
    rows = scan_parquet([path])
    try:
        rows.collect_schema()
    except (pl.exceptions.ComputeError, FileNotFoundError):
        return
    yield from rows.collect_batches()


class _TextExtractor:
    """Unpacks a file into chunks of text. Each private generator returns whether it gave all the text of its part."""

    def __init__(self, settings: Format, max_bytes: int) -> None:
        self._settings = settings
        self._bytes_left = max_bytes
        """How much more may be unpacked. It guards against compression bombs."""
        self.is_complete = False
        """After `texts` has ended: whether every part of the file could be read."""

    def texts(self, path: Path, name: str) -> Generator[pl.Series]:
        self.is_complete = yield from self._file(path, name, depth=0)

    def texts_of_bytes(self, data: bytes) -> Generator[pl.Series]:
        self.is_complete = yield from self._by_signature(io.BytesIO(data), data[:START_BYTES], 0, is_markup=False)

    def _file(self, path: Path, name: str, depth: int, *, is_markup: bool = False) -> _Texts:
        if depth > MAX_NESTING:
            return False
        with path.open("rb") as stream:
            start = stream.read(START_BYTES)
            stream.seek(0)
            if is_pgp_message(start, name):
                return (yield from self._decrypted(path, name, depth))
            try:
                for signature, decompress in _DECOMPRESSORS.items():
                    if start.startswith(signature):
                        return (yield from self._unpacked(decompress(stream), posixpath.splitext(name)[0], depth))
                has_all_bytes = yield from self._by_signature(stream, start, depth, is_markup=is_markup)
            except (*_DAMAGED_FILE_ERRORS, CalamineError):
                return False
        if is_markup or start.startswith(_PARQUET_SIGNATURE):  # a reader would add nothing
            return has_all_bytes
        has_all_rows = yield from self._by_reader(path, name)
        is_pdf = start.startswith(_PDF_SIGNATURE)  # it may pass for text, but its words are mostly compressed
        return (has_all_bytes or has_all_rows) and not is_pdf

    def _decrypted(self, path: Path, name: str, depth: int) -> _Texts:
        try:
            content = decrypted(self._byte_source(path, name), self._settings)
        except (Rejected, PgpSetupError):
            return False
        with content.open() as stream:
            return (yield from self._unpacked(stream, content.name, depth))

    def _byte_source(self, path: Path, name: str) -> ByteSource:
        size = path.stat().st_size
        return ByteSource(name, lambda: path.open("rb"), size, max(size, self._bytes_left))

    def _by_signature(self, stream: IO[bytes], start: bytes, depth: int, *, is_markup: bool) -> _Texts:
        if start.startswith(_ZIP_SIGNATURE):
            return (yield from self._zip_members(stream, depth))
        if start.startswith(_PARQUET_SIGNATURE):
            for batch in pq.ParquetFile(stream).iter_batches():
                yield from map(values_as_text, pl.DataFrame(batch))
            return True
        if start.startswith(_XLS_SIGNATURE):
            yield from _xls_cells(stream)
            return True
        return (yield from self._lines(stream, start, is_markup=is_markup))

    def _by_reader(self, path: Path, name: str) -> _Texts:
        """The rows of a file whose name or settings give one of `FILE_FORMATS`.

        A resumed erasure recognizes the texts that were found. A whole row is the person's, but one cell may not be.
        """
        try:
            parsed_file = formats.read_file(self._byte_source(path, name), self._settings)
            yield pl.Series(parsed_file.headers, dtype=pl.String)
            for chunk in parsed_file.chunks():
                yield pl.Series([row.text for row in chunk.malformed], dtype=pl.String)
                if chunk.columns:
                    yield rows_as_text(chunk.columns)
        except Rejected:
            return False
        return parsed_file.value_kind != "cells"  # a workbook's reader gives only one sheet

    def _zip_members(self, stream: IO[bytes], depth: int) -> _Texts:
        is_complete = True
        with zipfile.ZipFile(stream) as archive:
            is_workbook = bool({"[Content_Types].xml", "mimetype"} & set(archive.namelist()))
            for entry in archive.infolist():
                name = entry.filename
                if entry.is_dir():
                    continue
                if is_workbook and not name.endswith(".xml"):
                    if _BINARY_SHEET.fullmatch(name):
                        is_complete = False
                    continue
                has_all = yield from self._unpacked(archive.open(entry), name, depth, is_markup=is_workbook)
                if not has_all and not _FILE_MANAGER_METADATA.search(name):
                    is_complete = False
        return is_complete

    def _unpacked(self, stream: IO[bytes], name: str, depth: int, *, is_markup: bool = False) -> _Texts:
        """The texts of a decompressing stream. It goes through a scratch file, since readers have to seek."""
        with stream, scratch_folder() as scratch:
            path = scratch / "unpacked"
            with path.open("wb") as copy:
                while data := stream.read(CHUNK_BYTES):
                    self._bytes_left -= len(data)
                    if self._bytes_left < 0:
                        break
                    copy.write(data)
            is_complete = yield from self._file(path, name, depth + 1, is_markup=is_markup)
        return is_complete and self._bytes_left >= 0

    def _lines(self, stream: IO[bytes], start: bytes, *, is_markup: bool) -> _Texts:
        """The lines of a text file. In the XML of a workbook (`is_markup`), each tag ends a line."""
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif is_markup:
            encoding = "utf-8"
        else:
            encoding = self._settings.encoding
        decoder = codecs.getincrementaldecoder(encoding)(errors="surrogateescape" if encoding == "utf-8" else "replace")
        is_text = True
        rest = ""
        while data := stream.read(CHUNK_BYTES):
            text = rest + decoder.decode(data)
            if "\0" in text:
                is_text = False
                text = text.replace("\0", "")
            # Bytes that are invalid in UTF-8 are read as Latin-1.
            text = re.sub("[\udc80-\udcff]", lambda match: chr(ord(match[0]) - 0xDC00), text)
            if is_markup:
                text = re.sub("<[^<>]*>", "\n", text)
            *lines, rest = text.replace("\r", "\n").split("\n")
            if len(rest) > CHUNK_BYTES:  # a document on one line; the overlap keeps a word whole
                lines.append(rest)
                rest = rest[-1000:]
            yield pl.Series(lines, dtype=pl.String)
        yield pl.Series([rest])
        return is_text


def _xls_cells(stream: IO[bytes]) -> Iterator[pl.Series]:
    workbook = CalamineWorkbook.from_filelike(stream)
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name).to_python()
        yield pl.Series([str(cell).removesuffix(".0") for row in rows for cell in row], dtype=pl.String)
