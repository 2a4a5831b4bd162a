"""Mode insert_new: only the rows of new keys are inserted."""

import polars as pl

from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.loading.modes.merge import comparable_rows, insert_unmatched, one_row_per_key, stored_matches
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.schema.columns import LINE
from dataset_platform.store.reports.report import RowCounts


class InsertNew(ModeStrategy):
    """Inserts the first row of each key that the table lacks, and skips all other rows."""

    def apply(self, batch: IncomingBatch) -> RowCounts:
        rows = comparable_rows(batch)
        keys = one_row_per_key(batch, rows, keep="first")
        matched_lines = pl.concat([keys[LINE].clear(), *(pairs[LINE] for _, pairs in stored_matches(batch, keys))])
        inserted = insert_unmatched(batch, rows, keys, matched_lines, RowErrors())
        return RowCounts(inserted=inserted, skipped=batch.rows.count - inserted)
