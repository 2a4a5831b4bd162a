"""Where a connector writes its rows: a Parquet file, in the form that `readers/internal_formats.py` reads."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.errors import Advice, SourceError
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY, RECORD_COLUMN, PullMetadata
from dataset_platform.readers.json.codec import text_series
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX
from dataset_platform.schema.types import ColumnType
from dataset_platform.sources.pulls.growing_types import GrowingArray, GrowingDecimal
from dataset_platform.store.reports.report import Message

CHUNK_ROWS = 32_768
"""How many rows to hold in memory when a pull's file is read again."""
_MAX_DICTIONARY_BYTES = 16 * 2**10
_DELTA_ENCODED_TYPES = (pa.int32(), pa.int64(), pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))
_RECORD_CURSOR_COLUMN = "cursor"
_FINER_THAN_MICROSECONDS = r"(\.[0-9]{6})[0-9]+"


@dataclass(frozen=True)
class SourceColumn:
    """A column of a pull."""

    name: str
    arrow_type: pa.DataType = pa.string()  # noqa: RUF009
    logical_type: ColumnType | None = None
    """The type that text values stand for. The load casts them strictly, so that an error names a single row.

    They must be numbers with a point, ISO dates, true or false, or JSON arrays. With UNKNOWN, the type is inferred.
    """
    may_grow: bool = False
    """Whether the values may need more digits or dimensions than `logical_type` has. It then grows to hold them."""


class RowWriter:
    """Takes the rows of one pull: either columns, with `start` and `write`, or JSON records, with `write_records`."""

    def __init__(self, path: Path, progress: Callable[[int], None] = lambda _: None) -> None:
        self.path = path
        self.count = 0
        self.expected_count: int | None = None
        """About how many rows will come, if that is known beforehand."""
        self.cursor: str | None = None
        """The column of the file that holds the cursor values."""
        self.cursor_is_unique = False
        """A connector sets it if no two rows of the source can have the same cursor value."""
        self.max_next_start: int | None = None
        """A connector sets it to the lowest cursor point that an open transaction may still commit, if it can tell."""
        self.is_full_snapshot = False
        """A connector sets it if the rows are all that the dataset should have, although its mode has a key."""
        self.resumed_from: datetime | None = None
        """A connector sets it to when an earlier, failed pull began, if some of the rows are that pull's."""
        self.first_attempt_greatest: float | None = None
        """With `resumed_from`, the greatest cursor point among the rows of the pull that began then."""
        self.required_positions = pl.Series(dtype=pl.UInt32)
        """A connector sets it to the rows that are new whatever their cursor value."""
        self.missing_parents: list[int] = []
        """A connector sets it to the hashes of the parents that the server does not know."""
        self.notes: list[Message] = []
        self.metadata = PullMetadata()
        self.progress = progress
        """Is told how many rows have been fetched. It raises if the load is cancelled."""
        self._columns: Sequence[SourceColumn] = ()
        self._growing_types: dict[int, GrowingDecimal | GrowingArray] = {}
        self._parquet: pq.ParquetWriter | None = None
        self._background = ThreadPoolExecutor(1)  # one chunk is written while the next is fetched
        self._last_write: Future[None] | None = None

    def start(self, columns: Sequence[SourceColumn], cursor: str | None = None) -> None:
        """Declare the columns. The last may be named by `tombstone_header`, and hold the keys of deleted rows."""
        names = [column.name for column in columns]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise SourceError(f"The source gives several columns the name {repeated[0]}. Give each its own, with AS.")
        self.cursor = cursor
        self._columns = columns
        for position, column in enumerate(columns):
            if column.may_grow and (initial := column.logical_type):
                is_decimal = initial.kind == "decimal"
                self._growing_types[position] = GrowingDecimal(initial) if is_decimal else GrowingArray(initial)
        schema = pa.schema([(column.name, column.arrow_type) for column in columns])
        self._parquet = open_pull_file(self.path, schema)

    def write(self, columns: Sequence[Any]) -> None:
        """Write one Arrow array, Polars series or list per column. Each is cast to its type, if that loses nothing."""
        assert self._parquet is not None
        arrays = [self._to_arrow(position, values) for position, values in enumerate(columns)]
        if not arrays or not len(arrays[0]):
            return
        rows = pa.Table.from_arrays(arrays, schema=self._parquet.schema)
        self._wait_for_last_write()
        self._last_write = self._background.submit(self._parquet.write_table, rows)
        self.count += rows.num_rows
        self.progress(self.count)

    def write_records(
        self, records: list[str | None], cursor_values: list[str | None], cursor: Sequence[str] = ()
    ) -> None:
        """Write records as JSON text. `cursor` are the keys that lead to a record's cursor value."""
        if self._parquet is None:
            columns = [SourceColumn(RECORD_COLUMN), SourceColumn(_RECORD_CURSOR_COLUMN)]
            self.start(columns, _RECORD_CURSOR_COLUMN if cursor else None)
        self.metadata.are_records = True
        self.metadata.cursor_keys = list(cursor)
        self.write([text_series(records), text_series(cursor_values)])

    def note(self, text: str, advice: Sequence[Advice] = ()) -> None:
        """Add a note to the load's report, once. It must hold no value of the source."""
        message = Message.plain(text, advice=advice)
        if message not in self.notes:
            self.notes.append(message)

    @property
    def column_names(self) -> list[str]:
        """The source's columns, without the one for tombstones."""
        return [column.name for column in self._columns if not column.name.startswith(TOMBSTONE_PREFIX)]

    def read(self, positions: pl.Series) -> pl.DataFrame:
        """Some rows of the finished file."""
        return pl.concat(pl.DataFrame(rows) for rows in _rows_at(self.path, positions))

    def keep_rows(self, positions: pl.Series) -> None:
        """Drop all other rows from the finished file."""
        if len(positions) == self.count:
            return
        narrowed = self.path.with_suffix(".new")
        copy_rows(self.path, positions, narrowed)
        narrowed.replace(self.path)
        self.count = len(positions)

    def text_columns_of(self, kind: str) -> set[str]:
        """The text columns whose logical type is of a kind that starts with this word, such as "time"."""
        return {
            column.name for column in self._columns if column.logical_type and column.logical_type.kind.startswith(kind)
        }

    def close(self) -> None:
        """Finish the file. A pull that wrote nothing becomes a file of no records."""
        if self._parquet is None:
            self.write_records([], [])
        assert self._parquet is not None
        for position, column in enumerate(self._columns):
            if position in self._growing_types:
                self.metadata.text_types[position] = str(self._growing_types[position].type)
            elif column.logical_type:
                self.metadata.text_types[position] = str(column.logical_type)
        self._background.shutdown()
        with self._parquet:
            self._wait_for_last_write()
            self._parquet.add_key_value_metadata({PULL_METADATA_KEY: self.metadata.to_json()})

    def _wait_for_last_write(self) -> None:
        if self._last_write:
            self._last_write.result()

    def _to_arrow(self, position: int, values: Any) -> pa.Array:
        column = self._columns[position]
        if position in self._growing_types:
            values = self._growing_types[position].normalize(_as_text(values))
        elif column.logical_type and column.logical_type.is_temporal:
            values = self._cut_to_microseconds(column, _as_text(values))
        if isinstance(values, list | tuple):
            return pa.array(values, column.arrow_type)
        array = values.to_arrow() if isinstance(values, pl.Series) else values
        return array if array.type == column.arrow_type else array.cast(column.arrow_type)

    def _cut_to_microseconds(self, column: SourceColumn, text: pl.Series) -> pl.Series:
        if not text.str.contains(_FINER_THAN_MICROSECONDS).any():
            return text
        if text.str.contains(r"\.[0-9]{6}0*[1-9]").any():
            self.note(f"Times in {column.name} were cut to microseconds, the finest that a table holds.")
        return text.str.replace(_FINER_THAN_MICROSECONDS, "${1}")


def as_series(values: pa.Array) -> pl.Series:
    """`pl.Series(values)` would import PyArrow's compute functions, which takes as long as a small fetch."""
    return pl.DataFrame(pa.table({"values": values})).to_series()


def open_pull_file(path: Path, schema: pa.Schema) -> pq.ParquetWriter:
    """A writer with the encodings that take the least time. Text with many values soon outgrows its dictionary."""
    texts = [field.name for field in schema if field.type == pa.string()]
    numbers = [field.name for field in schema if field.type in _DELTA_ENCODED_TYPES]
    return pq.ParquetWriter(
        path,
        schema,
        use_dictionary=texts,
        dictionary_pagesize_limit=_MAX_DICTIONARY_BYTES,
        column_encoding=dict.fromkeys(numbers, "DELTA_BINARY_PACKED"),
        compression="lz4",
        write_statistics=False,
    )


def copy_rows(source: Path, positions: pl.Series, target: Path) -> None:
    """Write a pull file that has some rows of another."""
    with open_pull_file(target, pq.read_schema(source)) as writer:
        for rows in _rows_at(source, positions):
            writer.write_batch(rows)
        metadata = pq.read_metadata(source).metadata[PULL_METADATA_KEY.encode()]
        writer.add_key_value_metadata({PULL_METADATA_KEY: metadata})


def _rows_at(path: Path, positions: pl.Series) -> Iterator[pa.RecordBatch]:
    """`positions` must be sorted."""
    offset = 0
    with pq.ParquetFile(path, pre_buffer=False) as file:
        for chunk in file.iter_batches(CHUNK_ROWS):
            first, end = positions.search_sorted(pl.Series([offset, offset + chunk.num_rows], dtype=positions.dtype))
            if end > first:
                yield chunk.take((positions[first:end] - offset).to_arrow())
            offset += chunk.num_rows


def _as_text(values: Any) -> pl.Series:
    if not isinstance(values, pl.Series):
        values = as_series(pa.array(values, pa.string()) if isinstance(values, list | tuple) else values)
    text: pl.Series = values.cast(pl.String)
    return text
