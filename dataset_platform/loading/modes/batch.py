"""One file's rows on their way into a draft, and how they are inserted."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.loading.streaming_writer import StreamingWriter
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.spool import Spool

BLOCK_ROWS = 50_000


def stamps_of(batch: int, added: dict[str, pl.Expr]) -> dict[str, pl.Expr]:
    return added | {BATCH: pl.lit(batch, pl.Int64)}


@dataclass(frozen=True)
class IncomingBatch:
    draft: PendingCommit
    config: DatasetConfig
    number: int
    rows: Spool
    added: dict[str, pl.Expr]
    """The columns of source.add_columns."""
    moment: datetime | None = None
    """In mode history, the time that the delivery speaks of."""
    is_whole: bool = False
    """In mode history, whether it has every current key."""
    cursor: str | None = None
    """A column of a pull that tells the newer of two rows of a key, unless load.updated_at does."""
    on_rows_written: Callable[[pl.DataFrame], None] | None = None
    """Must be shown every row that is inserted or updated, as it will be stored and with its line: checks go by it."""

    @property
    def stamps(self) -> dict[str, pl.Expr]:
        """What every row gets that this batch writes."""
        return stamps_of(self.number, self.added)

    def insert(self, chosen: pl.LazyFrame | None = None) -> None:
        """Insert the chosen rows, or all."""
        if isinstance(self.rows, StreamingWriter):
            self.rows.hand_over()
            return
        rows = self.rows.scan() if chosen is None else chosen
        present = rows.collect_schema().names()
        values = [value.alias(name) for name, value in self.stamps.items()]
        values += fill_defaults(default_values(self.config, self.draft.columns), present)
        blocks: Iterable[pl.DataFrame]
        if order := [name for name in self.config.index_columns if name in present]:
            blocks = rows.sort(*order, LINE).collect_batches(chunk_size=BLOCK_ROWS)
        else:
            blocks = self.rows.chunks() if chosen is None else chosen.collect_batches(chunk_size=BLOCK_ROWS)
        for block in blocks:
            stored = block.drop(LINE).with_columns(values)  # beside the lines, Polars would copy every column
            if self.on_rows_written:
                self.on_rows_written(stored.with_columns(block[LINE]))
            self.draft.add_rows([stored])
