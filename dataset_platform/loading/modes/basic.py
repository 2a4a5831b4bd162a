"""The strategies of the modes that keep no history: append, replace, insert_new and upsert."""

import polars as pl

from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.loading.modes.merge import comparable_rows, insert_unmatched, match_keys, update_matched
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.store.reports.report import RowCounts


class Append(ModeStrategy):
    """Adds every incoming row to the stored rows.

    It also serves mode replace. One delivery may have several files, so the table is emptied once before them all: in
    a mode that `replaces`, each source sets `Delivery.clears_table`.
    """

    inserts_every_row = True

    def apply(self, batch: IncomingBatch) -> RowCounts:
        batch.insert()
        return RowCounts(inserted=batch.rows.count)


class InsertNew(ModeStrategy):
    """Inserts the first row of each key that the table lacks, and skips all other rows."""

    def apply(self, batch: IncomingBatch) -> RowCounts:
        rows = comparable_rows(batch)
        inserted = insert_unmatched(batch, rows, match_keys(batch, rows, keep="first"), RowErrors())
        return RowCounts(inserted=inserted, skipped=batch.rows.count - inserted)


class Upsert(ModeStrategy):
    """Keeps the newest row of each key. A row that equals the stored one, or is older, is skipped."""

    def apply(self, batch: IncomingBatch) -> RowCounts:
        rows = comparable_rows(batch)
        matches = match_keys(batch, rows, keep="last")
        errors = RowErrors()
        updated = update_matched(batch, rows, matches, errors)
        inserted = insert_unmatched(batch, rows, matches, errors)
        return RowCounts(inserted=inserted, updated=updated, skipped=batch.rows.count - inserted - updated)

    def delete(self, batch: IncomingBatch, condition: pl.Expr) -> RowCounts:
        return RowCounts(deleted=batch.pending.remove_rows(condition, within=batch.deleted_within))
