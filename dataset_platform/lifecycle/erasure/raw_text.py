"""Extracts all text from a file for a text search, including what no load reads, such as other sheets."""

import bz2
import codecs
import gzip
import lzma
import re
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from python_calamine import CalamineError, CalamineWorkbook

from dataset_platform.config.models.source import Format
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.lifecycle.erasure.text_search import TextSearch, TextVerdict
from dataset_platform.readers.byte_source import FREE_EXPANSION_BYTES
from dataset_platform.readers.json.codec import encode_json
from dataset_platform.readers.parsed_file import ParsedFile, RawColumn
from dataset_platform.schema.columns import BATCH
from dataset_platform.storage.path import StoragePath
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
_DAMAGED_FILE_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
)


def search_file_text(search: TextSearch, path: Path, settings: Format) -> TextVerdict:
    """Searches all text of a file. One that is damaged, encrypted or of an unknown binary format is at least UNSURE."""
    if search.is_empty or not path.stat().st_size:
        return TextVerdict.ABSENT
    extractor = _TextExtractor(
        settings.encoding, max(FREE_EXPANSION_BYTES, path.stat().st_size * settings.max_expansion)
    )
    with path.open("rb") as file:
        verdict = search.verdict(extractor.texts(file))
    return TextVerdict.UNSURE if verdict is TextVerdict.ABSENT and not extractor.is_complete else verdict


def parsed_file_cells(parsed_file: ParsedFile) -> Iterator[pl.Series]:
    """The headers and cells that the reader gives, as text."""
    yield pl.Series(parsed_file.headers, dtype=pl.String)
    for chunk in parsed_file.chunks():
        yield from map(cells_as_text, chunk.columns)


def cells_as_text(cells: RawColumn) -> pl.Series:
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
    """Unpacks a file into chunks of text. It detects formats by their first bytes, as an original has no name."""

    def __init__(self, encoding: str | None, max_bytes: int) -> None:
        self._encoding = encoding
        self._bytes_left = max_bytes
        """How much more may be unpacked. It guards against compression bombs."""
        self.is_complete = True
        """False once any part of the file could not be read as text."""

    def texts(self, stream: IO[bytes], depth: int = 0, *, is_markup: bool = False) -> Iterator[pl.Series]:
        start = stream.read(8)
        stream.seek(0)
        decompress = next((opener for magic, opener in _DECOMPRESSORS.items() if start.startswith(magic)), None)
        try:
            if depth > MAX_NESTING:
                self.is_complete = False
            elif decompress:
                yield from self._unpacked(decompress(stream), depth)
            elif start.startswith(b"PK\x03\x04"):
                yield from self._zip_members(stream, depth)
            elif start.startswith(b"PAR1"):
                for batch in pq.ParquetFile(stream).iter_batches():
                    yield from map(values_as_text, pl.DataFrame(batch))
            elif start.startswith(_XLS_SIGNATURE):
                yield from _xls_cells(stream)
            else:
                if start.startswith(b"%PDF"):  # its text is mostly compressed
                    self.is_complete = False
                yield from self._lines(stream, start, is_markup=is_markup)
        except (*_DAMAGED_FILE_ERRORS, CalamineError):
            self.is_complete = False

    def _zip_members(self, stream: IO[bytes], depth: int) -> Iterator[pl.Series]:
        with zipfile.ZipFile(stream) as archive:
            is_workbook = bool({"[Content_Types].xml", "mimetype"} & set(archive.namelist()))
            for entry in archive.infolist():
                if not entry.is_dir() and (entry.filename.endswith(".xml") or not is_workbook):
                    yield from self._unpacked(archive.open(entry), depth, is_markup=is_workbook)

    def _unpacked(self, stream: IO[bytes], depth: int, *, is_markup: bool = False) -> Iterator[pl.Series]:
        """The texts of a decompressing stream. It goes through a temporary file, since `texts` has to seek."""
        with stream, tempfile.TemporaryFile() as copy:
            while data := stream.read(CHUNK_BYTES):
                self._bytes_left -= len(data)
                if self._bytes_left < 0:
                    self.is_complete = False
                    break
                copy.write(data)
            copy.seek(0)
            yield from self.texts(copy, depth + 1, is_markup=is_markup)

    def _lines(self, stream: IO[bytes], start: bytes, *, is_markup: bool) -> Iterator[pl.Series]:
        """The lines of a text file. In the XML of a workbook (`is_markup`), each tag ends a line."""
        if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif self._encoding and not is_markup:
            encoding = self._encoding
        else:
            encoding = "utf-8"
        decoder = codecs.getincrementaldecoder(encoding)(errors="surrogateescape" if encoding == "utf-8" else "replace")
        rest = ""
        while data := stream.read(CHUNK_BYTES):
            text = rest + decoder.decode(data)
            if "\0" in text:
                self.is_complete = False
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


def _xls_cells(stream: IO[bytes]) -> Iterator[pl.Series]:
    workbook = CalamineWorkbook.from_filelike(stream)
    for name in workbook.sheet_names:
        rows = workbook.get_sheet_by_name(name).to_python()
        yield pl.Series([str(cell).removesuffix(".0") for row in rows for cell in row], dtype=pl.String)
