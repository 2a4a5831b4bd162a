"""Mode upsert: an incoming row overwrites the stored row of its key, or is inserted if there is none.

Each data file that holds a changed row is rewritten on its own, so memory does not grow with the table.
"""

import polars as pl

from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.loading.modes.merge import (
    comparable_rows,
    insert_unmatched,
    one_row_per_key,
    update_matched,
)
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.store.reports.report import RowCounts


class Upsert(ModeStrategy):
    """Keeps the newest row of each key. A row that equals the stored one, or is older, is skipped."""

    def apply(self, batch: IncomingBatch) -> RowCounts:
        rows = comparable_rows(batch)
        keys = one_row_per_key(batch, rows, keep="last")
        errors = RowErrors()
        updated, matched_lines = update_matched(batch, rows, keys, errors)
        inserted = insert_unmatched(batch, rows, keys, matched_lines, errors)
        return RowCounts(inserted=inserted, updated=updated, skipped=batch.rows.count - inserted - updated)

    def delete(self, batch: IncomingBatch, condition: pl.Expr) -> RowCounts:
        return RowCounts(deleted=batch.pending.remove_rows(condition))
