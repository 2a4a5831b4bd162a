"""An input of a derived dataset or a query: one version of a table, narrowed to some batches."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.config.models.derived import DerivedInput, RowSelection
from dataset_platform.config.models.fields import parse_batch_numbers
from dataset_platform.config.project import DatasetSpec
from dataset_platform.db.duckdb_sandbox import DuckDbConnection, quote_identifier
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.store.delta.data_files import DataFile, arrow_dataset
from dataset_platform.store.ledger.fingerprints import digest
from dataset_platform.store.ledger.state import to_batch_ranges
from dataset_platform.store.snapshot import Snapshot, scan_files

if TYPE_CHECKING:
    import pyarrow.dataset as ds


@dataclass
class InputTable:
    """The selected rows of one dataset, readable by Polars or DuckDB. A column without a type yet reads as null."""

    dataset: DatasetSpec
    snapshot: Snapshot
    selection: RowSelection
    after_batch: int = 0
    """For an incremental run, the last batch that was already processed. Set it before reading."""
    before_removals: Snapshot | None = None
    """For an incremental run, the version that was processed, if later batches have removed rows from it."""
    substitute_rows: pl.DataFrame | None = None
    """What `scan` gives instead of the table's rows."""

    @property
    def id(self) -> str:
        return self.dataset.id

    @property
    def is_incremental(self) -> bool:
        return self.selection.rows == "new"

    @cached_property
    def columns(self) -> Columns:
        """The table's columns. If its first load was undone it has none, and reads as empty with those that it had."""
        if self.snapshot.version < 0:
            raise PlatformError(f"{self.id} has no table yet. Load it first.")
        if self.snapshot.columns:
            return self.snapshot.columns
        declared = {name: Column(name, column.type) for name, column in self.dataset.config.columns.items()}
        return declared | self.snapshot.ledger.all_loaded_columns()

    @cached_property
    def batches(self) -> list[int] | None:
        """The selected batches in order, or None for all."""
        live = self.snapshot.ledger.state.live_batches()
        if self.selection.batches:
            return sorted(set(live) & set(parse_batch_numbers(self.selection.batches)))
        if self.selection.latest:
            return live[-self.selection.latest :]
        if self.selection.sample:  # ranked by a hash, so that a new batch displaces at most one of the sample
            return sorted(sorted(live, key=lambda batch: digest(str(batch)))[: self.selection.sample])
        if self.after_batch:
            return [batch for batch in live if batch > self.after_batch]
        return None

    def with_all_rows(self) -> "InputTable":
        return self if self.batches is None else InputTable(self.dataset, self.snapshot, DerivedInput())

    def scan(self) -> pl.LazyFrame:
        rows = scan_files([self.snapshot.folder / file.name for file in self._data_files()], self.columns)
        if self.substitute_rows is not None:
            rows = self.substitute_rows.lazy()
        elif self.batches is not None:
            rows = rows.filter(pl.col(BATCH).is_in(self.batches))
        untyped = [pl.lit(None).alias(name) for name, column in self.columns.items() if not column.type]
        return rows.with_columns(untyped).select(list(self.columns))

    @cached_property
    def arrow_files(self) -> "ds.Dataset":
        """The files that may hold selected rows, with `_batch` and the columns that have a type."""
        dtypes = {name: dtype_of(column.type) for name, column in self.columns.items() if column.type}
        schema = pl.DataFrame(schema=dtypes | {BATCH: pl.Int64()}).to_arrow().schema
        names = [file.name for file in self._data_files()]
        return _with_short_readahead(arrow_dataset(self.snapshot.folder, names, schema))

    def create_view(self, database: DuckDbConnection, name: str, *, with_batch: bool = False) -> None:
        """Make the rows a view in the sandbox. It reads through Arrow, because the sandbox cannot open files."""
        arrow_table = f"_rows_of_{name}"
        database.register(arrow_table, self.arrow_files)

        selected = [
            quote_identifier(column_name) if column.type else f"NULL AS {quote_identifier(column_name)}"
            for column_name, column in self.columns.items()
        ]
        if with_batch or not selected:
            selected.append(BATCH)
        database.execute(
            f"CREATE OR REPLACE TEMPORARY VIEW {quote_identifier(name)} AS "
            f"SELECT {', '.join(selected)} FROM {quote_identifier(arrow_table)} WHERE {self._batch_condition()}"
        )

    def _batch_condition(self) -> str:
        if self.batches is None:
            return "true"
        ranges = to_batch_ranges(set(self.batches))
        return " OR ".join(f"{BATCH} BETWEEN {first} AND {last}" for first, last in ranges) or "false"

    def _data_files(self) -> list[DataFile]:
        """The files that may hold selected rows, in the order of their batches."""
        files = self.snapshot.files
        if self.batches is not None:
            ranges = to_batch_ranges(set(self.batches))
            files = [file for file in files if any(file.may_contain(BATCH, first, last) for first, last in ranges)]
        return sorted(files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))


def _with_short_readahead(files: "ds.FileSystemDataset") -> "ds.Dataset":
    """By default Arrow decodes hundreds of megabytes ahead of a query. DuckDB has no setting for its scanner."""
    import pyarrow.dataset as ds

    class ShortReadahead(ds.FileSystemDataset):  # type: ignore[misc]
        """Reads only a little ahead, which bounds the memory of a scan."""

        def scanner(self, **options: Any) -> ds.Scanner:
            return super().scanner(**{"batch_readahead": 2, "fragment_readahead": 1} | options)

    return ShortReadahead(list(files.get_fragments()), files.schema, files.format, files.filesystem)
