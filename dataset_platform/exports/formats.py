"""CSV as in RFC 4180. Null is nothing, and empty text is a pair of quotes.

JSON and JSON Lines: one object per row.

Parquet, with a row group for each block.
"""

import codecs
import io
from collections.abc import Iterator

import polars as pl
import pyarrow.parquet as pq

from dataset_platform.exports.extract import Extract
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.exports.streams import StreamBuffer
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.types import BOOLEAN, STRING, ColumnType
from dataset_platform.schema.value_text import as_text, join_rows, json_object

_FORMULA_START = r"^[=+\-@\t\r]"
_NUMBER = r"[+-][0-9\p{Zs}().,/-]*(?:[0-9](?:[eE][+-]?[0-9]+|\p{Zs}?%| ?(?i:x|ext\.?) ?[0-9]+))?"
_SIGNED_NUMBER_OR_PHONE = rf"^{_NUMBER}(?:[,;] ?{_NUMBER})*$"
"""Text that starts like a formula, but can call no function and no program."""


def write_csv(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    columns = extract.columns.values()
    headers = pl.DataFrame({column.name: [column.label if settings.labels else column.name] for column in columns})
    yield codecs.BOM_UTF8 * settings.bom + _lines(headers.select(_field(pl.all(), STRING, settings)), settings)
    fields = {column.name: _field(pl.col(column.name), column.stored_type, settings) for column in columns}
    for block in extract.blocks():
        yield _lines(block.select(field.alias(name) for name, field in fields.items()), settings)


def _field(values: pl.Expr, column_type: ColumnType, settings: ExportSettings) -> pl.Expr:
    if column_type == STRING and settings.defuse:
        is_formula = values.str.contains(_FORMULA_START) & ~values.str.contains(_SIGNED_NUMBER_OR_PHONE)
        return pl.when(is_formula).then(values.str.replace("^", "'")).otherwise(values)
    return values if column_type.is_number or column_type == BOOLEAN else as_text(values, column_type)


def _lines(rows: pl.DataFrame, settings: ExportSettings) -> bytes:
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
    row, before = json_row(extract.columns), b"\n"
    yield b"["
    for block in extract.blocks():
        yield before + join_rows(block, row, ",\n")
        before = b",\n"
    yield b"\n]\n"


def write_json_lines(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    row = json_row(extract.columns)
    for block in extract.blocks():
        yield join_rows(block, row, "\n") + b"\n"


def json_row(columns: Columns) -> pl.Expr:
    return json_object((name, pl.col(name), column.stored_type) for name, column in columns.items())


def write_parquet(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    outflow, schema = StreamBuffer(), pl.DataFrame(schema=extract.schema).to_arrow().schema
    with pq.ParquetWriter(outflow, schema, compression="zstd") as writer:
        for block in extract.blocks():
            writer.write_table(block.to_arrow())
            yield outflow.take()
    yield outflow.take()
