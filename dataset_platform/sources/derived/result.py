"""What a run of a derived dataset gives."""

import hashlib
import io
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import polars as pl
import pyarrow as pa

from dataset_platform.config.models.source import Format
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.parquet import polars_compatible_schema
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk, check_column_count
from dataset_platform.schema.columns import LINE
from dataset_platform.store.spool import Spool


class DerivedResult:
    """The rows of one run. It implements `Loadable`, and keeps no original, since it can be computed again."""

    original_path = None

    def __init__(self, name: str, origin: str, scratch: Path, progress: Callable[[int], None]) -> None:
        self.name = name
        self.place = origin
        self.size = 0
        self.stamp = f"0:{time.time_ns()}:{time.time_ns()}"
        self.headers: Sequence[str] = ()
        self.dtypes: Sequence[pl.DataType] = ()
        self.rows, self._progress, self._sum, self._schema = Spool(scratch), progress, 0, ""
        self.notes: list[str] = []
        self.has_untyped_inputs = False
        """Whether an input has a column without a type yet. The type of a result without values then means nothing."""
        self._without_values: set[str] = set()
        self.prepared_columns: set[str] = set()
        """The columns whose preparation steps have run already."""

    def add(self, rows: pl.DataFrame) -> None:
        """Its columns count by position. There must be one call at least, even if it has no rows."""
        check_column_count(rows.width)
        self.dtypes = rows.dtypes
        rows = rows.rename({name: str(position) for position, name in enumerate(rows.columns)})
        empty = {values.name for values in rows if not values.count()}
        self._without_values = self._without_values & empty if self.rows.count else empty
        hashable = rows.with_columns(values_as_text(values) for values in rows if "Map" in str(values.dtype))
        self._sum += int(hashable.hash_rows().cast(pl.Int128).sum()) if rows.width else 0
        self._schema, self.size = str(rows.schema), self.size + int(rows.estimated_size())
        start = self.rows.count + 1
        self.rows.add(rows.with_columns(pl.int_range(start, start + rows.height, eager=True).alias(LINE)))
        self._progress(self.rows.count)

    def add_batches(self, reader: pa.RecordBatchReader) -> None:
        self.headers, plain = reader.schema.names, polars_compatible_schema(reader.schema)
        for batch in reader:
            self.add(pl.DataFrame(batch.rename_columns(plain.names).cast(plain)))
        if not self.rows.count:
            self.add(pl.DataFrame(plain.empty_table()))

    @property
    def sha256(self) -> str:
        """Of the rows in any order. Another version of Polars may hash them otherwise, which costs one more load."""
        return hashlib.sha256(f"{self.headers} {self._schema} {self.rows.count} {self._sum}".encode()).hexdigest()

    def contents(self, settings: Format) -> list[ByteSource]:
        def blocks() -> Iterator[RawChunk]:
            untyped = [pl.lit(None).alias(name) for name in self._without_values] * self.has_untyped_inputs
            return (RawChunk.from_frame(rows.with_columns(untyped)) for rows in self.rows.chunks())

        reading = ParsedFile(list(self.headers), blocks, "typed", prepared_headers=self.prepared_columns, unit="row")
        return [ByteSource(self.name, io.BytesIO, self.size, self.size, is_pull=True, parsed_file=reading)]
