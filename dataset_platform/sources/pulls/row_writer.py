"""Where a connector writes its rows: a Parquet file, in the form that readers/internal_formats.py reads."""

import json
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from dataset_platform.errors import SourceError
from dataset_platform.readers.internal_formats import PULL_METADATA_KEY, RECORD_COLUMN, PullMetadata
from dataset_platform.readers.json.codec import encode_json, json_as_text
from dataset_platform.schema.types import ColumnType
from dataset_platform.sources.pulls.growing_types import GrowingType, growing_type

CURSOR_OF_RECORD = "cursor"
_FINER = r"(\.[0-9]{6})[0-9]+"


@dataclass(frozen=True)
class SourceColumn:
    """A column of a pull. Text that `means` a type is cast strictly by the load, which blames single rows."""

    name: str
    arrow_type: pa.DataType = pa.string()  # noqa: RUF009
    logical_type: ColumnType | None = None
    """Numbers with a point, ISO dates, true or false, or JSON arrays. With UNKNOWN, the values decide the type."""
    may_grow: bool = False
    """Whether the values may need more digits, or more dimensions, than `means` has. It then grows to hold them."""


class RowWriter:
    """Takes either columns, after `start`, or JSON records."""

    def __init__(self, path: Path, progress: Callable[[int], None] = lambda _: None) -> None:
        self.path, self.count = path, 0
        self.cursor: str | None = None
        """The column that holds the cursor. In records, the key."""
        self.cursor_is_unique = False
        """A connector sets it if no two rows of the source can have the same cursor value."""
        self.is_full_snapshot = False
        """A connector sets it if the rows are all that the dataset should have, although its mode has a key."""
        self.notes: list[str] = []
        """For the report. They hold no values."""
        self.facts = PullMetadata()
        self._progress = progress
        self._fields: Sequence[SourceColumn] = ()
        self._open: dict[int, GrowingType] = {}
        self._writer: pq.ParquetWriter | None = None
        self._behind = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        """One batch is written while the next is fetched."""

    def start(self, fields: Sequence[SourceColumn], cursor: str | None = None) -> None:
        """A field named by `pulled.removal_header` holds, in rows that are otherwise null, keys that have gone."""
        names = [field.name for field in fields]
        if repeated := sorted({name for name in names if names.count(name) > 1}):
            raise SourceError(f"The source gives several columns the name {repeated[0]}. Give each its own, with AS.")
        self._fields, self.cursor = fields, cursor
        self._open = {
            n: growing_type(field.logical_type)
            for n, field in enumerate(fields)
            if field.may_grow and field.logical_type
        }
        schema = pa.schema([(field.name, field.arrow_type) for field in fields])
        self._writer = pq.ParquetWriter(self.path, schema, use_dictionary=False, write_statistics=False)

    def write(self, columns: Sequence[Any]) -> None:
        """One Arrow array, Polars series or list per field. Each is cast to the field's type, if that loses nothing."""
        assert self._writer is not None
        arrays = [self._array(position, column) for position, column in enumerate(columns)]
        if arrays and len(arrays[0]):
            rows = pa.Table.from_arrays(arrays, schema=self._writer.schema)
            self._catch_up()
            self._writing = self._behind.submit(self._writer.write_table, rows)
            self.count += len(arrays[0])
            self._progress(self.count)

    def write_records(self, records: Sequence[Mapping[str, Any]], cursor: Sequence[str] = ()) -> None:
        """Records as `json_text.DECODER` gives them. `cursor` are the keys that lead to its value."""
        if self._writer is None:
            self.start(
                [SourceColumn(RECORD_COLUMN), SourceColumn(CURSOR_OF_RECORD)], CURSOR_OF_RECORD if cursor else None
            )
        self.facts.are_records, self.facts.cursor_keys = True, list(cursor)
        values: list[Any] = list(records) if cursor else [None] * len(records)
        for key in cursor:
            values = [value.get(key) if isinstance(value, dict) else None for value in values]
        try:
            self.write([list(map(encode_json, records)), list(map(json_as_text, values))])
        except UnicodeEncodeError:
            raise SourceError(
                "A record has half of an escaped character (a lone surrogate), which is no text."
            ) from None

    def text_columns_of(self, kind: str) -> set[str]:
        """The columns of text that spell a type of this kind."""
        return {field.name for field in self._fields if field.logical_type and field.logical_type.kind.startswith(kind)}

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def close(self) -> None:
        if self._writer is None:
            self.write_records([])
        assert self._writer is not None
        self.facts.spelled = {
            position: str(self._open[position].type if position in self._open else field.logical_type)
            for position, field in enumerate(self._fields)
            if field.logical_type
        }
        self._behind.shutdown()
        with self._writer:
            self._catch_up()
            self._writer.add_key_value_metadata({PULL_METADATA_KEY: json.dumps(vars(self.facts))})

    def _catch_up(self) -> None:
        if self._writing:
            self._writing.result()

    def _array(self, position: int, column: Any) -> pa.Array:
        field = self._fields[position]
        if field.logical_type and (position in self._open or field.logical_type.is_temporal):
            text = pl.Series(pa.array(column, pa.string()) if isinstance(column, list | tuple) else column)
            text = text.cast(pl.String)
            column = (
                self._open[position].normalize(text) if position in self._open else self._in_microseconds(field, text)
            )
        if isinstance(column, list | tuple):
            return pa.array(column, field.arrow_type)
        return (column.to_arrow() if isinstance(column, pl.Series) else column).cast(field.arrow_type)

    def _in_microseconds(self, field: SourceColumn, text: pl.Series) -> pl.Series:
        if not text.str.contains(_FINER).any():
            return text
        if text.str.contains(r"\.[0-9]{6}0*[1-9]").any():
            self.note(f"Times in {field.name} were cut to microseconds, the finest that a table holds.")
        return text.str.replace(_FINER, "${1}")
