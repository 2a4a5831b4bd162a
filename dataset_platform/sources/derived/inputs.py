"""A dataset as another one reads it: one version of its table, narrowed to some batches."""

from dataclasses import dataclass
from functools import cached_property

import polars as pl

from dataset_platform.config.models.derived import DerivedInput, RowSelection
from dataset_platform.config.models.fields import parse_batch_numbers
from dataset_platform.config.project import DatasetSpec
from dataset_platform.db.duckdb_sandbox import DuckDbConnection, quote_identifier
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.store.delta.data_files import DataFile, arrow_dataset
from dataset_platform.store.ledger.state import to_batch_ranges
from dataset_platform.store.snapshot import Snapshot, scan_files


@dataclass
class InputTable:
    dataset: DatasetSpec
    snapshot: Snapshot
    selection: RowSelection
    after_batch: int = 0
    """Only later batches are read."""

    @property
    def id(self) -> str:
        return self.dataset.id

    @cached_property
    def columns(self) -> Columns:
        """An undo of its first load leaves it without any. It then counts as empty, with those that it had."""
        if self.snapshot.version < 0:
            raise PlatformError(f"{self.id} has no table yet. Load it first.")
        declared = {name: Column(name, column.type) for name, column in self.dataset.config.columns.items()}
        return self.snapshot.columns or declared | self.snapshot.ledger.all_loaded_columns()

    @cached_property
    def batches(self) -> list[int] | None:
        """None for all."""
        live, selection = self.snapshot.ledger.state.live_batches(), self.selection
        if selection.batches:
            return sorted(set(live) & set(parse_batch_numbers(selection.batches)))
        if selection.latest:
            return live[-selection.latest :]
        return [batch for batch in live if batch > self.after_batch] if self.after_batch else None

    def with_all_rows(self) -> "InputTable":
        return self if self.batches is None else InputTable(self.dataset, self.snapshot, DerivedInput())

    def scan(self) -> pl.LazyFrame:
        rows = scan_files([self.snapshot.folder / file.name for file in self._files()], self.columns)
        rows = rows if self.batches is None else rows.filter(pl.col(BATCH).is_in(self.batches))
        untyped = (pl.lit(None).alias(name) for name, column in self.columns.items() if not column.type)
        return rows.with_columns(untyped).select(list(self.columns))

    def create_view(self, database: DuckDbConnection, name: str, with_batch: bool = False) -> None:
        """As a view, over Arrow since DuckDB may read no file itself. A column that has had no value is NULL."""
        typed = {name: dtype_of(column.type) for name, column in self.columns.items() if column.type}
        schema = pl.DataFrame(schema=typed | {BATCH: pl.Int64()}).to_arrow().schema
        database.register(
            f"_rows_of_{name}", arrow_dataset(self.snapshot.folder, [f.name for f in self._files()], schema)
        )
        columns = [quote_identifier(n) if n in typed else f"NULL AS {quote_identifier(n)}" for n in self.columns]
        spans = [f"{BATCH} BETWEEN {first} AND {last}" for first, last in to_batch_ranges(set(self.batches or ()))]
        chosen = "true" if self.batches is None else " OR ".join(spans) or "false"
        rows = (
            f"SELECT {', '.join(columns + [BATCH] * with_batch) or BATCH} FROM {quote_identifier(f'_rows_of_{name}')}"
        )
        database.execute(f"CREATE VIEW {quote_identifier(name)} AS {rows} WHERE {chosen}")

    def _files(self) -> list[DataFile]:
        """In the order of their batches."""
        files, batches = self.snapshot.files, self.batches
        if batches is not None:
            files = [file for file in files if batches and file.may_contain(BATCH, batches[0], batches[-1])]
        return sorted(files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))
