"""The writers of CSV, JSON, JSON Lines, Parquet and ZIP. Each yields its bytes in chunks, while it reads."""

import codecs
import io
import stat
import time
import zipfile
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.exports.extract import Extract
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.types import BOOLEAN, STRING, ColumnType
from dataset_platform.schema.value_text import as_text, join_rows, json_object

_FORMULA_START = r"^[=+\-@\t\r]"
_SIGNED_NUMBER = r"[+-][0-9\p{Zs}().,/-]*(?:[0-9](?:[eE][+-]?[0-9]+|\p{Zs}?%| ?(?i:x|ext\.?) ?[0-9]+))?"
_SIGNED_NUMBERS_OR_PHONES = rf"^{_SIGNED_NUMBER}(?:[,;] ?{_SIGNED_NUMBER})*$"
"""Text that starts like a formula, but can call no function and no program."""


def write_csv(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """CSV as in RFC 4180. Null is an empty field, and empty text is a pair of quotes."""
    columns = extract.columns.values()
    headers = pl.DataFrame({column.name: [column.label if settings.labels else column.name] for column in columns})
    byte_order_mark = codecs.BOM_UTF8 if settings.bom else b""
    yield byte_order_mark + _csv_lines(headers.select(_csv_field(pl.all(), STRING, settings)), settings)
    fields = [_csv_field(pl.col(column.name), column.stored_type, settings).alias(column.name) for column in columns]
    for block in extract.blocks():
        yield _csv_lines(block.select(fields), settings)


def _csv_field(values: pl.Expr, column_type: ColumnType, settings: ExportSettings) -> pl.Expr:
    """Numbers and booleans keep their type, so that they are not quoted."""
    if column_type == STRING and settings.defuse:
        is_formula = values.str.contains(_FORMULA_START) & ~values.str.contains(_SIGNED_NUMBERS_OR_PHONES)
        return pl.when(is_formula).then(values.str.replace("^", "'")).otherwise(values)
    if column_type.is_number or column_type == BOOLEAN:
        return values
    return as_text(values, column_type)


def _csv_lines(rows: pl.DataFrame, settings: ExportSettings) -> bytes:
    file = io.BytesIO()
    rows.write_csv(
        file,
        include_header=False,
        separator=settings.delimiter,
        line_terminator="\r\n",
        quote_style="non_numeric" if settings.quote == "text" else "necessary",
    )
    return file.getvalue()


def write_json(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """One array, with an object per row."""
    row = json_row(extract.columns)
    separator = b"\n"
    yield b"["
    for block in extract.blocks():
        yield separator + join_rows(block, row, ",\n")
        separator = b",\n"
    yield b"\n]\n"


def write_json_lines(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    row = json_row(extract.columns)
    for block in extract.blocks():
        yield join_rows(block, row, "\n") + b"\n"


def json_row(columns: Columns) -> pl.Expr:
    """An expression that gives each row as the text of a JSON object."""
    return json_object((name, pl.col(name), column.stored_type) for name, column in columns.items())


def write_parquet(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """Parquet, with a row group per block."""
    buffer = _StreamBuffer()
    schema = pl.DataFrame(schema=extract.schema).to_arrow().schema
    with pq.ParquetWriter(buffer, schema, compression="zstd") as writer:
        for block in extract.blocks():
            writer.write_table(block.to_arrow())
            yield buffer.take()
    yield buffer.take()


class ZipMember(NamedTuple):
    """A file to put into a ZIP archive."""

    name: str
    chunks: Iterable[bytes]
    size: int | None = None
    """With a known size, ZIP64 is used only if it is needed."""


def zip_stream(members: Iterable[ZipMember]) -> Iterator[bytes]:
    """A ZIP archive of the members, written while they are read."""
    buffer = _StreamBuffer()
    with zipfile.ZipFile(buffer, "w") as archive:
        for member in members:
            entry = zipfile.ZipInfo(member.name, time.localtime()[:6])
            entry.compress_type = zipfile.ZIP_DEFLATED
            entry.external_attr = (stat.S_IFREG | 0o644) << 16
            entry.file_size = member.size or 0
            with archive.open(entry, "w", force_zip64=member.size is None) as file:
                for chunk in member.chunks:
                    file.write(chunk)
                    yield buffer.take()
    yield buffer.take()


class _StreamBuffer(io.RawIOBase):
    """A write-only file that keeps its bytes until they are taken. It turns a library's writes into a stream."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        chunk = bytes(data)
        self._chunks.append(chunk)
        return len(chunk)

    def take(self) -> bytes:
        """The bytes written since the last call."""
        data = b"".join(self._chunks)
        self._chunks.clear()
        return data
