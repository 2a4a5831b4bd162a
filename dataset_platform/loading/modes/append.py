"""The modes without a key, append and replace, which insert every row."""

from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.store.reports.report import RowCounts


class Append(ModeStrategy):
    """Adds every incoming row to the stored rows."""

    inserts_every_row = True

    def apply(self, batch: IncomingBatch) -> RowCounts:
        batch.insert()
        return RowCounts(inserted=batch.rows.count)


class Replace(Append):
    """Appends to an emptied table.

    One delivery may have several files, so the table is emptied once before them all: in a mode that `replaces`, each
    source sets `Delivery.clears_table`.
    """
