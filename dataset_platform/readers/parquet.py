"""Parquet files, whose columns bring their own types."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, rejecting_parser_errors
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk, check_column_count
from dataset_platform.schema.types import MAX_PRECISION

BLOCK_ROWS = 64 * 1024
BLOCK_BYTES = 16 * 2**20


def read(content: ByteSource, settings: Format) -> ParsedFile:
    with _opened(content) as file, rejecting_parser_errors(_why_unreadable):
        schema = file.schema_arrow
        old_timestamps = [c.path for c in file.schema if c.physical_type == "INT96" and c.path in schema.names]
    check_column_count(len(schema))
    plain = polars_compatible_schema(schema)
    if old_timestamps:
        _check_no_nanoseconds(content, old_timestamps)

    def blocks() -> Iterator[RawChunk]:
        with _opened(content) as file:
            start, rows = 1, file.metadata.num_rows
            step = max(1, min(BLOCK_ROWS, rows * BLOCK_BYTES // max(_size(file), 1)))
            for batch in _batches(file, batch_size=step) if rows else [None]:
                with rejecting_parser_errors(_why_unreadable):
                    cells = schema.empty_table() if batch is None else batch
                    cells.validate(full=True)  # text that is not UTF-8 would make the whole table unreadable
                    block = pl.DataFrame(cells.rename_columns(plain.names).cast(plain))
                yield RawChunk(block.get_columns(), pl.int_range(start, start + block.height, eager=True))
                start += block.height

    return ParsedFile(schema.names, blocks, "typed", unit="row")


def polars_compatible_schema(schema: pa.Schema) -> pa.Schema:
    """With each column named by its position."""
    return pa.schema([(str(n), _plain(field.type, field.name)) for n, field in enumerate(schema)])


def _plain(arrow: pa.DataType, column: str) -> pa.DataType:
    """The same values in a type that Polars takes."""
    if pa.types.is_dictionary(arrow):
        return _plain(arrow.value_type, column)
    if pa.types.is_timestamp(arrow) and arrow.tz:
        return pa.timestamp(arrow.unit, "UTC")
    if pa.types.is_decimal(arrow):
        if arrow.precision > MAX_PRECISION:
            raise Rejected(Finding(f"has decimals of more than {MAX_PRECISION} digits, the limit", column=column))
        return pa.decimal128(arrow.precision, arrow.scale)
    if pa.types.is_map(arrow):
        return pa.map_(_plain(arrow.key_type, column), _plain(arrow.item_type, column))
    if pa.types.is_struct(arrow):
        return pa.struct([(field.name, _plain(field.type, column)) for field in arrow])
    return pa.large_list(_plain(arrow.value_type, column)) if pa.types.is_nested(arrow) else arrow


def _check_no_nanoseconds(content: ByteSource, columns: list[str]) -> None:
    """INT96 timestamps are read as microseconds, since nanoseconds cannot reach the year 9999."""
    with _opened(content) as coarse, _opened(content, "ns") as fine:
        for batches in zip(_batches(coarse, columns=columns), _batches(fine, columns=columns), strict=True):
            for name in columns:
                micros, nanos = (pl.Series(batch[name].cast(pa.int64())) for batch in batches)
                if (micros * 1000 != nanos).any():  # both wrap around alike
                    raise Rejected(
                        Finding("has timestamps finer than a microsecond, which no table holds", column=name)
                    )


def _size(file: pq.ParquetFile) -> int:
    with rejecting_parser_errors(_why_unreadable):
        return sum(file.metadata.row_group(n).total_byte_size for n in range(file.metadata.num_row_groups))


def _batches(file: pq.ParquetFile, **options: Any) -> Iterator[pa.RecordBatch]:
    with rejecting_parser_errors(_why_unreadable):
        yield from file.iter_batches(**options)


@contextmanager
def _opened(content: ByteSource, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    with content.seekable() as stream:
        with rejecting_parser_errors(_why_unreadable):
            file = pq.ParquetFile(
                stream,
                buffer_size=2**20,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
                arrow_extensions_enabled=False,
            )
        yield file


def _why_unreadable(error: BaseException) -> Finding:
    if "UTF8" in str(error):
        return Finding("has text that is not UTF-8, as Parquet demands")
    return Finding("is not a Parquet file, or is damaged or cut short")
