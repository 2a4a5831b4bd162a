"""Reads Parquet, streamed. Its columns bring their own types."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.arrow_types import polars_compatible_schema, to_polars
from dataset_platform.readers.byte_source import ByteSource, iter_rejecting_parser_errors, rejecting_parser_errors
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile, RawChunk

MAX_CHUNK_ROWS = 64 * 1024
MAX_CHUNK_BYTES = 16 * 2**20


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    with _open(source) as file, rejecting_parser_errors(_explain_error):
        schema = file.schema_arrow
        int96_columns = [
            column.path for column in file.schema if column.physical_type == "INT96" and column.path in schema.names
        ]
    polars_compatible_schema(schema)  # rejects a type that cannot be stored, before any row is read
    if int96_columns:
        _reject_nanoseconds(source, int96_columns)

    def chunks() -> Iterator[RawChunk]:
        with _open(source) as file:
            next_row = 1
            for batch in iter_rejecting_parser_errors(_batches_or_empty(file, schema), _explain_error):
                with rejecting_parser_errors(_explain_error):
                    batch.validate(full=True)  # text that is not UTF-8 would make the whole table unreadable
                    rows = to_polars(batch)
                yield RawChunk(rows.get_columns(), pl.int_range(next_row, next_row + rows.height, eager=True))
                next_row += rows.height

    return ParsedFile(schema.names, chunks, value_kind="typed", unit="row")


def _batches_or_empty(file: pq.ParquetFile, schema: pa.Schema) -> Iterable[pa.RecordBatch | pa.Table]:
    """A file without rows gives one empty table, so that its types still reach the dataset."""
    with rejecting_parser_errors(_explain_error):
        metadata = file.metadata
        if not metadata.num_rows:
            return [schema.empty_table()]
        total_bytes = sum(metadata.row_group(index).total_byte_size for index in range(metadata.num_row_groups))
        rows_that_fit = metadata.num_rows * MAX_CHUNK_BYTES // max(total_bytes, 1)
        batches: Iterable[pa.RecordBatch] = file.iter_batches(max(1, min(MAX_CHUNK_ROWS, rows_that_fit)))
        return batches


def _reject_nanoseconds(source: ByteSource, columns: list[str]) -> None:
    """INT96 timestamps are read as microseconds, since nanoseconds cannot reach the year 9999. No digit may be lost."""
    with _open(source) as in_micros, _open(source, int96_unit="ns") as in_nanos:
        pairs = zip(in_micros.iter_batches(columns=columns), in_nanos.iter_batches(columns=columns), strict=True)
        for micros_batch, nanos_batch in iter_rejecting_parser_errors(pairs, _explain_error):
            for name in columns:
                micros = pl.Series(micros_batch[name].cast(pa.int64()))
                nanos = pl.Series(nanos_batch[name].cast(pa.int64()))
                if (micros * 1000 != nanos).any():  # both sides overflow in the same way
                    reason = "has timestamps finer than a microsecond, which no table can store"
                    raise Rejected(Finding(reason, column=name))


@contextmanager
def _open(source: ByteSource, int96_unit: str = "us") -> Iterator[pq.ParquetFile]:
    with source.seekable() as stream:
        with rejecting_parser_errors(_explain_error):
            file = pq.ParquetFile(
                stream,
                buffer_size=2**20,
                pre_buffer=False,
                coerce_int96_timestamp_unit=int96_unit,
                page_checksum_verification=True,
                arrow_extensions_enabled=False,
            )
        yield file


def _explain_error(error: BaseException) -> Finding:
    if "UTF8" in str(error):
        return Finding("has text that is not UTF-8, as Parquet demands")
    return Finding("is not a Parquet file, or is damaged or cut short")
