"""Collects the rows that a derived dataset computes, and presents them to the load as an already parsed file."""

import hashlib
import io
import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import date
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from dataset_platform.config.models.source import Format
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.readers.arrow_types import polars_compatible_schema
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.json.codec import JSON_DECODER, encode_json
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk, check_column_count
from dataset_platform.readers.records import RecordChunk, read_records
from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.schema.columns import LINE
from dataset_platform.store.ledger.fingerprints import literal_text
from dataset_platform.store.spool import Spool

if TYPE_CHECKING:
    from dataset_platform.privacy.masking.masker import Masker

_CHUNK_RECORDS = 5_000
_DTYPE_LABELS: dict[pl.DataType, str] = {
    pl.Null(): "Null",
    pl.Boolean(): "Boolean",
    pl.Int8(): "Int8",
    pl.Int16(): "Int16",
    pl.Int32(): "Int32",
    pl.Int64(): "Int64",
    pl.Int128(): "Int128",
    pl.UInt8(): "UInt8",
    pl.UInt16(): "UInt16",
    pl.UInt32(): "UInt32",
    pl.UInt64(): "UInt64",
    pl.UInt128(): "UInt128",
    pl.Float16(): "Float16",
    pl.Float32(): "Float32",
    pl.Float64(): "Float64",
    pl.String(): "String",
    pl.Binary(): "Binary",
    pl.Date(): "Date",
    pl.Time(): "Time",
}
"""The stored text of each type without parameters. It stays as it is if Polars renames a type."""


class DerivedResult:
    """The rows of one run, spooled to disk. It implements `Loadable`.

    A `compute` function sets `headers` and calls `add`, or calls `add_batches`, or `add_records`.
    """

    original_path = None
    """No original is kept, because the result can be computed again."""

    def __init__(self, name: str, place: str, scratch: Path, progress: Callable[[int], None]) -> None:
        """`place` names the inputs, for the ledger. `progress` gets the number of rows so far."""
        self.name = name
        self.place = place
        self.size = 0
        self.stamp = f"0:{time.time_ns()}:{time.time_ns()}"
        self.headers: Sequence[str] = ()
        self.dtypes: Sequence[pl.DataType] = ()
        self.rows = Spool(scratch)
        self.notes: list[str] = []
        self.masker: Masker | None = None
        """For a masked dataset, what has masked the rows."""
        """For the report."""
        self.has_untyped_inputs = False
        """Whether an input has a column without a type yet. The type of an all-null result column is then arbitrary."""
        self.prepared_columns: set[str] = set()
        """The columns whose preparation steps have already run."""
        self.cursor: str | None = None
        """With `source.keep_cursor`, as JSON: where the function starts, and afterwards where it ended."""
        self.record_count = 0
        self._records_path = scratch / f"records-{time.time_ns()}.jsonl"
        self._progress = progress
        self._all_null_columns: set[str] = set()
        self._row_hash_sum = 0

    def add(self, rows: pl.DataFrame) -> None:
        """Add a chunk, whose columns match `headers` by position. Call it at least once, even without rows."""
        check_column_count(rows.width)
        self.dtypes = rows.dtypes
        rows = rows.rename({name: str(position) for position, name in enumerate(rows.columns)})
        all_null_columns = {column.name for column in rows if not column.count()}
        if self.rows.count:
            all_null_columns &= self._all_null_columns
        self._all_null_columns = all_null_columns
        self._row_hash_sum += _sum_of_row_hashes(rows)
        self.size += int(rows.estimated_size())

        first_line = self.rows.count + 1
        self.rows.add(rows.with_columns(pl.int_range(first_line, first_line + rows.height, eager=True).alias(LINE)))
        self._progress(self.rows.count)

    def add_batches(self, reader: pa.RecordBatchReader) -> None:
        """Take the headers and all rows from an Arrow stream."""
        self.headers = reader.schema.names
        schema = polars_compatible_schema(reader.schema)
        for batch in reader:
            self.add(pl.DataFrame(batch.rename_columns(schema.names).cast(schema)))
        if not self.rows.count:
            self.add(pl.DataFrame(schema.empty_table()))

    def add_records(self, records: Iterable[Mapping[str, Any]]) -> None:
        """Add JSON records instead of rows. Their columns and types are inferred as for a JSON file."""
        with self._records_path.open("ab") as file:
            for line in map(_record_json, records):
                self.size += file.write(line + b"\n")
                self._row_hash_sum += int.from_bytes(hashlib.sha256(line).digest()[:16])
                self.record_count += 1
                if self.record_count % 100 == 0:
                    self._progress(self.record_count)

    @property
    def is_empty(self) -> bool:
        return not self.rows.count and not self.record_count

    @property
    def sha256(self) -> str:
        """A hash of the headers, the types and the rows in any order.

        The ledger stores it, and a later run with the same hash loads nothing. So the hashed text must not change.
        Only the rows' own hashes come from Polars. If an upgrade changes those, an unchanged result loads once more.
        """
        text = f"{literal_text(list(self.headers))} {_schema_text(self.dtypes)} {self.rows.count} {self._row_hash_sum}"
        return hashlib.sha256(text.encode()).hexdigest()

    def contents(self, settings: Format) -> list[ByteSource]:
        """One source that has no bytes, but comes with its rows parsed."""
        parsed_file = ParsedFile(
            list(self.headers), self._chunks, "typed", prepared_headers=self.prepared_columns, unit="row"
        )
        if not self.headers:
            parsed_file = read_records(self._record_chunks, "json").with_full_schema()
        return [ByteSource(self.name, io.BytesIO, self.size, self.size, is_pull=True, parsed_file=parsed_file)]

    def _record_chunks(self) -> Iterator[RecordChunk]:
        if not self.record_count:
            return
        with self._records_path.open("rb") as file:
            first = 1
            while values := [JSON_DECODER.decode(line.decode()) for line in islice(file, _CHUNK_RECORDS)]:
                yield RecordChunk(list(range(first, first + len(values))), values)
                first += len(values)

    def _chunks(self) -> Iterator[RawChunk]:
        untyped_columns = self._all_null_columns if self.has_untyped_inputs else set()
        nulls = [pl.lit(None).alias(name) for name in untyped_columns]
        for rows in self.rows.chunks():
            yield RawChunk.from_frame(rows.with_columns(nulls))


def _record_json(record: Mapping[str, Any]) -> bytes:
    """A lone surrogate stays an escape, and makes its row invalid."""
    try:
        return json.dumps(record, allow_nan=False).encode()
    except (TypeError, ValueError):
        return encode_json(_as_json_value(record)).encode(errors="backslashreplace")


def _as_json_value(value: object) -> object:
    """A decimal keeps its digits, a time becomes ISO text, and NaN becomes null."""
    match value:
        case Mapping():
            return {str(key): _as_json_value(item) for key, item in value.items()}
        case list() | tuple():
            return list(map(_as_json_value, value))
        case Decimal() | float() if value != value:
            return None
        case Decimal():
            return JsonNumber(value)
        case date():
            return value.isoformat()
        case str() | int() | float() | None:
            return value
    raise TypeError(f"a record has a value of type {type(value).__name__}, which JSON cannot hold")


def _sum_of_row_hashes(rows: pl.DataFrame) -> int:
    """Polars cannot hash maps, so columns that contain one are hashed as text."""
    if not rows.width:
        return 0
    hashable = rows.with_columns(values_as_text(column) for column in rows if "Map" in _dtype_text(column.dtype))
    return int(hashable.hash_rows().cast(pl.Int128).sum())


def _schema_text(dtypes: Sequence[pl.DataType]) -> str:
    """The stored text of a result's types, each under its column's position."""
    columns = ", ".join(f"('{position}', {_dtype_text(dtype)})" for position, dtype in enumerate(dtypes))
    return f"Schema([{columns}])" if dtypes else "Schema()"


def _dtype_text(dtype: object) -> str:
    """The stored text of a type. Only one that is not listed, such as an extension type, is worded by Polars."""
    match dtype:
        case pl.Decimal():
            return f"Decimal(precision={dtype.precision}, scale={dtype.scale})"
        case pl.Datetime():
            return f"Datetime(time_unit='{dtype.time_unit}', time_zone={literal_text(dtype.time_zone)})"
        case pl.Duration():
            return f"Duration(time_unit='{dtype.time_unit}')"
        case pl.Categorical() if dtype.categories.is_global():
            return "Categorical"
        case pl.Enum():
            return f"Enum(categories={literal_text(dtype.categories.to_list())})"
        case pl.List():
            return f"List({_dtype_text(dtype.inner)})"
        case pl.Array():
            element = dtype.inner
            while isinstance(element, pl.Array):
                element = element.inner
            return f"Array({_dtype_text(element)}, shape={literal_text(dtype.shape)})"
        case pl.Map():
            return f"Map({_dtype_text(dtype.key)}, {_dtype_text(dtype.value)})"
        case pl.Struct():
            fields = ", ".join(f"{literal_text(field.name)}: {_dtype_text(field.dtype)}" for field in dtype.fields)
            return "Struct({" + fields + "})"
        case pl.DataType() if dtype in _DTYPE_LABELS:
            return _DTYPE_LABELS[dtype]
    return str(dtype)
