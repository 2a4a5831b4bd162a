"""Reads Parquet, streamed. Its columns bring their own types."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import accumulate

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.concurrency import prefetch_map
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.arrow_types import polars_compatible_schema, to_polars
from dataset_platform.readers.byte_source import ByteSource, iter_rejecting_parser_errors, rejecting_parser_errors
from dataset_platform.readers.file_group import FileGroup, are_most, in_memory
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile, RawChunk

MAX_CHUNK_ROWS = 64 * 1024
MAX_CHUNK_BYTES = 16 * 2**20
_MAX_JOINED_CELLS = 100_000
"""Of one file that is joined with others."""
_MAX_JOINED_BYTES = 64 * 2**20
_FILES_PER_TASK = 32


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


def read_joined(
    name: str, contents: Sequence[bytes], settings: Format, known_headers: KnownHeaders
) -> FileGroup | None:
    """A fast path for many small files with the first one's schema. None if too few have it."""
    first = in_memory(name, contents[0])
    parsed = read(first, settings, known_headers)
    with _open(first) as file:
        schema = file.schema_arrow
        physical_schema = file.schema
    if any(column.physical_type == "INT96" for column in physical_schema):
        return None

    def read_table(data: bytes) -> pa.Table | None:
        with suppress(pa.ArrowException, OSError):
            file = _parquet_file(pa.BufferReader(data))
            if file.schema.equals(physical_schema) and 0 < file.metadata.num_rows * len(schema) <= _MAX_JOINED_CELLS:
                table = file.read(use_threads=False)
                return table if table.schema == schema else None
        return None

    tables: list[pa.Table | None] = []
    size = 0
    shares = (contents[start : start + _FILES_PER_TASK] for start in range(0, len(contents), _FILES_PER_TASK))
    for share in prefetch_map(lambda share: list(map(read_table, share)), shares):
        tables += share
        size += sum(table.get_total_buffer_size() for table in share if table)
        if size > _MAX_JOINED_BYTES:
            break
    is_read = pl.Series([table is not None for table in tables])
    if not are_most(is_read):
        return None
    counts = [len(table) if table else 1 for table in tables]
    joined = pa.concat_tables(filter(None, tables)).combine_chunks()
    joined.validate(full=True)
    lines = is_read.repeat_by(pl.Series(counts)).explode().arg_true().cast(pl.Int64) + 1
    chunk = RawChunk(to_polars(joined).get_columns(), lines)
    members = [parsed if is_member else None for is_member in is_read]
    return FileGroup(replace(parsed, chunks=lambda: iter([chunk])), list(accumulate(counts)), lambda: members)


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
            file = _parquet_file(stream, int96_unit)
        yield file


def _parquet_file(stream: object, int96_unit: str = "us") -> pq.ParquetFile:
    return pq.ParquetFile(
        stream,
        buffer_size=2**20,
        pre_buffer=False,
        coerce_int96_timestamp_unit=int96_unit,
        page_checksum_verification=True,
        arrow_extensions_enabled=False,
    )


def _explain_error(error: BaseException) -> Finding:
    if "UTF8" in str(error):
        return Finding("has text that is not UTF-8, as Parquet demands")
    return Finding("is not a Parquet file, or is damaged or cut short")
