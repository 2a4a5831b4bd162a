"""Mode history, a slowly changing dimension of type 2 (SCD2): the table keeps every version of each key.

A version is valid from `valid_from` until `valid_to`, which is null for the current one. `scd2_timeline` finds where an
incoming row belongs among the stored versions, and `scd2_versions` writes the versions.
"""

import uuid
from datetime import datetime

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Advice, Finding, PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.modes.scd2_timeline import TICK, to_utc
from dataset_platform.loading.modes.scd2_versions import (
    IS_CURRENT,
    add_versions,
    close_other_keys,
    close_versions,
    join_equal_versions,
)
from dataset_platform.loading.modes.strategy import IncomingBatch, ModeStrategy
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import RowCounts


class Scd2(ModeStrategy):
    """Adds a version for each changed row. It also closes the keys that were deleted or that a snapshot lacks."""

    def __init__(self, context: LoadContext, item: LoadItem, table_count: int) -> None:
        super().__init__(context, item, table_count)
        settings = context.config.load
        if item.is_file:
            self._closes_missing = bool(settings.close_missing)
        else:
            self._closes_missing = item.is_snapshot and settings.close_missing is not False
        latest = context.pending.ledger_state.history_at
        self._as_of = self._effective_time(latest)
        if latest and self._as_of < latest and (self._closes_missing or not settings.updated_at):
            reason = f"is dated before {latest:%Y-%m-%d %H:%M} UTC, which the history has already reached"
            fix = "Take the later batches out, and load the files in order."
            advice = [Advice("undo", "To take out the latest"), Advice("reload_without", "To take out others")]
            raise Rejected(Finding(reason, fix=fix, advice=advice))
        self._repeats_date = self._as_of == latest
        context.pending.advance_history_time(self._as_of)
        self._tables_left = table_count
        self._delivered_keys: list[pl.LazyFrame] = []
        self._key_count = 0
        self._rows_read = 0

    def before(self, batch: IncomingBatch) -> RowCounts:
        """Close the missing keys first, so that their unique values are free for the incoming rows.

        The files of an archive are one snapshot, so that waits for the last of them.
        """
        self._tables_left -= 1
        if not self._closes_missing:
            return RowCounts()
        self._collect_keys(batch)
        if self._tables_left or not batch.pending.row_count:
            return RowCounts()
        return self._close_missing_keys(batch)

    def apply(self, batch: IncomingBatch) -> RowCounts:
        return add_versions(batch, self._as_of, is_snapshot=self._closes_missing)

    def delete(self, batch: IncomingBatch, condition: pl.Expr) -> RowCounts:
        if not batch.pending.row_count:
            return RowCounts()
        return self._report_closed(close_versions(batch, condition, self._as_of), "are gone from the source")

    def after(self, batch: IncomingBatch) -> RowCounts:
        """A second delivery for the same date corrects the first, and may put back what was valid before it."""
        if self._repeats_date and not self._tables_left and batch.pending.row_count:
            return join_equal_versions(batch, self._as_of)
        return RowCounts()

    def _effective_time(self, latest: datetime | None) -> datetime:
        """The time that the item describes: the date in its name, or else the time of its load."""
        if self.item.file_date:
            as_of: datetime = pl.select(to_utc(pl.lit(self.item.file_date), self.context.config)).item()
            return as_of
        entry = self.item.replayed_entry
        loaded_at = entry.loaded_at if entry else self.context.report.started_at
        # The files of a load share its start time, and a load that waited for the lock started before the last one.
        return max(loaded_at, latest + TICK) if latest else loaded_at

    def _collect_keys(self, batch: IncomingBatch) -> None:
        """Remember the batch's keys. A quarantined row also shows that its key still exists."""
        key = batch.config.key
        self._rows_read += batch.rows.file.rows_read
        frames = [keys.lazy() for keys in batch.rows.invalid_keys]
        if batch.rows.count:
            frames.append(batch.scan())
        added_key_columns = [value.alias(name) for name, value in batch.added_values.items() if name in key]
        for frame in frames:
            rows = frame.with_columns(added_key_columns)
            if not set(key) <= set(rows.collect_schema()):
                continue
            keys = rows.select(key).drop_nulls()
            if self._tables_left:  # the batch's own files are gone by then
                path = batch.scratch / f"{uuid.uuid4().hex}.arrow"
                keys.sink_ipc(path)
                keys = pl.scan_ipc(path, glob=False, hive_partitioning=False)
            self._delivered_keys.append(keys)
            self._key_count += keys.select(pl.len()).collect(engine="streaming").item()

    def _close_missing_keys(self, batch: IncomingBatch) -> RowCounts:
        pending = batch.pending
        if self._key_count < self._rows_read:
            self.item.add_note(Finding("has an invalid row whose key cannot be read, so no missing key was closed"))
            return RowCounts()
        if not self._rows_read and not batch.lacks_erased_rows and not batch.config.load.allow_empty:
            if pending.scan(*pending.parts()).select(IS_CURRENT.any()).collect().item():
                fix = "To let an empty delivery close every key, set load.allow_empty: true."
                raise Rejected(Finding("has no rows", fix=fix))
            return RowCounts()
        return self._report_closed(close_other_keys(batch, self._delivered_keys, self._as_of), "it lacks")

    def _report_closed(self, counts: RowCounts, which_keys: str) -> RowCounts:
        if closed := counts.updated + counts.deleted:
            self.item.add_note(Finding(f"closed the keys that {which_keys}: {closed:,}"))
        return counts


def check_mode_matches_table(dataset: DatasetSpec, pending: PendingCommit) -> None:
    """A table holds a history or it does not, and only a reload turns one kind into the other."""
    mode = dataset.config.load_mode
    holds_history = pending.ledger_state.history_at is not None
    if holds_history and not mode.keeps_history:
        reason = f"The table holds a history, which a load in mode {mode.name} would break. Load in mode history"
        purpose = "to give the history up"
    elif mode.keeps_history and not holds_history and pending.row_count:
        reason = f"The table's rows were not loaded in mode {mode.name}. Load in their mode"
        purpose = "to build a history"
    else:
        return
    raise PlatformError(
        f"{reason} or, {purpose}, set load.mode: {mode.name} and rebuild the table.",
        advice=[
            Advice("reload", "To rebuild it from the kept files", f"run dsp reload {dataset.id}"),
            Advice("command", "To start over without them", f"run dsp drop {dataset.id}"),
        ],
    )
