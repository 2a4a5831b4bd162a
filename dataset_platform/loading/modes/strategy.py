"""The interface of a load mode: the `ModeStrategy` that it implements, and the `IncomingBatch` that it is given."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.store.partitions import Chunks, Partitions, join_by_line, sorted_chunks
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.pending_rows import ValueRanges
from dataset_platform.store.reports.report import RowCounts

CHUNK_ROWS = 50_000


def stamps_of(batch: int, added_values: dict[str, pl.Expr]) -> dict[str, pl.Expr]:
    """The values that every row of a batch gets: the added columns and the batch number."""
    return added_values | {BATCH: pl.lit(batch, pl.Int64)}


@dataclass(frozen=True)
class IncomingBatch:
    """The conformed rows of one file, pull or result, on their way into the pending commit."""

    context: LoadContext
    number: int
    rows: ConformedRows
    added_values: dict[str, pl.Expr]
    """The values of `source.add_columns`."""
    name: str
    """The file's name, for messages."""
    unit: str | None
    """What the rows' line numbers count, if not lines."""
    cursor_column: str | None = None
    """The column of a pull that tells the newer of two rows of a key, unless `load.updated_at` does."""
    deleted: pl.Expr | None = None
    """Selects the stored rows that a pull reports as deleted from its source."""
    deleted_within: ValueRanges | None = None
    """Bounds of those rows' keys, if they are known."""
    lacks_erased_rows: bool = False
    """Whether rows of erased people were left out, so that it may be empty for a good reason."""
    may_be_all_invalid: bool = False
    """Whether all of its rows may be quarantined. Otherwise that points to a wrong file, which is rejected."""
    on_rows_written: Callable[[pl.DataFrame], None] | None = None
    """For the row checks. It must be shown every inserted or updated row, as it will be stored and with its line."""

    @property
    def pending(self) -> PendingCommit:
        return self.context.pending

    @property
    def config(self) -> DatasetConfig:
        return self.context.config

    @property
    def scratch(self) -> Path:
        return self.context.workspace.scratch

    @property
    def stamps(self) -> dict[str, pl.Expr]:
        """The values that every inserted or updated row gets."""
        return stamps_of(self.number, self.added_values)

    def scan(self) -> pl.LazyFrame:
        """The valid rows, with their line numbers in the column LINE, and without stamps or defaults."""
        return self.rows.valid.scan()

    def limit_errors(self, errors: RowErrors) -> None:
        """Keep only the counts and examples of the errors, unless their rows will be quarantined."""
        if self.config.load.on_invalid != "quarantine":
            errors.drain()

    def insert(self, selection: pl.LazyFrame | None = None, lines: Partitions | None = None) -> None:
        """Insert some rows of `scan`, or all. This adds the stamps and the defaults, and runs the row checks.

        With `lines`, only those rows of the selection are inserted.
        """
        if self.rows.writer:
            self.rows.writer.publish()
            return
        rows = self.scan() if selection is None else selection
        present = rows.collect_schema().names()
        values = [value.alias(name) for name, value in self.stamps.items()]
        values += fill_defaults(default_values(self.config, self.pending.columns), present)
        chunks: Chunks = self.rows.valid.chunks if selection is None else rows.collect_batches
        if lines is not None:
            chunks = partial(join_by_line, rows, lines)
        if order := [name for name in self.config.index_columns if name in present]:
            chunks = partial(sorted_chunks, chunks, [*order, LINE], self.scratch)

        def stored_rows() -> Iterator[pl.DataFrame]:
            for chunk in chunks():
                stored = chunk.drop(LINE).with_columns(values)  # with LINE still there, Polars would copy every column
                if self.on_rows_written:
                    self.on_rows_written(stored.with_columns(chunk[LINE]))
                yield from stored.iter_slices(CHUNK_ROWS)

        self.pending.add_rows(stored_rows())


class ModeStrategy(ABC):
    """How one load mode writes. Most modes implement only `apply`.

    An instance serves one item. For each table of the item, `before`, `apply`, `delete` and `after` run in this order.
    Each returns what it did to the table's rows, for the report.
    """

    inserts_every_row: ClassVar[bool] = False
    """Whether `apply` only calls `batch.insert()`. The fast paths then write the rows without it."""

    def __init__(self, context: LoadContext, item: LoadItem, table_count: int) -> None:
        """`table_count` is how many batches will come: the number of files in an archive, and otherwise 1."""
        self.context = context
        self.item = item

    def before(self, batch: IncomingBatch) -> RowCounts:
        """Prepare the stored rows for `apply`, as by closing the keys that a snapshot lacks.

        It runs once for the batch, even if that has no rows. By default it does nothing.
        """
        return RowCounts()

    @abstractmethod
    def apply(self, batch: IncomingBatch) -> RowCounts:
        """Write the batch to `batch.pending`. It has at least one row.

        Raise Rejected to refuse the item, or InvalidRows to refuse single rows. If those are quarantined, the changes
        are rolled back, and this runs again without them.

        The files of an archive come one by one with the same `batch.number`, so stored rows may have that number.
        In a mode that updates rows, a file may lack required columns: pass the rows that you insert to
        `merge.check_new_rows_are_complete`.
        """

    def delete(self, batch: IncomingBatch, condition: pl.Expr) -> RowCounts:
        """Remove or close the stored rows that a pull reports as deleted from its source. By default they stay."""
        return RowCounts()

    def after(self, batch: IncomingBatch) -> RowCounts:
        """Tidy up the stored rows after `apply` and `delete`, as by joining equal versions.

        It runs once for the batch, even if that has no rows. By default it does nothing.
        """
        return RowCounts()
