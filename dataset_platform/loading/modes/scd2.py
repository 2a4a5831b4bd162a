"""One file or pull in mode history: the time that it speaks of, and the keys that it lacks.

A table is a history or it is not, and only a reload turns one into the other.
"""

from dataclasses import replace
from datetime import datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.file import ConformResult
from dataset_platform.errors import Finding, PlatformError, Rejected
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.modes.batch import IncomingBatch
from dataset_platform.loading.modes.scd2_timeline import TICK, instant
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT, among, close, join_equal_versions
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, RowCounts


class Scd2Delivery:
    """The files of an archive are one. Call `before` and `after` around the applying of each."""

    def __init__(
        self, item: LoadItem, config: DatasetConfig, draft: PendingCommit, loaded_at: datetime, files: int
    ) -> None:
        self._item, self._to_come, stated = item, files, config.load.close_missing
        self._closes = (item.is_whole and stated is not False) if item.file.is_pull else bool(stated)
        latest = draft.ledger_state.history_at
        if item.date:
            self._moment = pl.select(instant(pl.lit(item.date), config)).item()
        else:  # the files of a load share its time, and a load that waited for its turn has an earlier one
            self._moment = max(loaded_at, latest + TICK) if latest else loaded_at
        if latest and self._moment < latest and (self._closes or not config.load.updated_at):
            reason = f"is dated before {latest:%Y-%m-%d %H:%M} UTC, which the history has already reached"
            fix = "Take the later batches out with dsp undo or dsp reload --without, and load the files in order."
            raise Rejected(Finding(reason, fix=fix))
        self._repeats_date = self._moment == latest
        draft.ledger_state = draft.ledger_state.model_copy(
            update={"history_at": max(self._moment, latest or self._moment)}
        )
        self._keys: list[pl.DataFrame] = []
        self._read = 0

    def before(self, batch: IncomingBatch, result: ConformResult, was_erased_from: bool) -> IncomingBatch:
        """Missing keys are closed first, so that their unique values are free for the delivered ones."""
        batch, key = replace(batch, moment=self._moment, is_whole=self._closes), batch.config.key
        self._to_come -= 1
        if not self._closes:
            return batch
        self._read += result.rows_read
        valid = [result.rows.scan()] if result.rows.count else []
        for rows in [keys.lazy() for keys in result.invalid_keys] + valid:
            stamped = rows.with_columns(batch.added[name].alias(name) for name in key if name in batch.added)
            if set(key) <= set(stamped.collect_schema()):
                self._keys.append(stamped.select(key).drop_nulls().collect())
        if not self._to_come and batch.draft.row_count:
            self._close_missing(batch, was_erased_from)
        return batch

    def after(self, batch: IncomingBatch, gone: pl.Expr | None) -> None:
        if gone is not None and batch.draft.row_count:
            self._count(close(batch, gone), "are gone from the source")
        if self._repeats_date and not self._to_come and batch.draft.row_count:
            self._item.report.rows += join_equal_versions(batch)

    def _close_missing(self, batch: IncomingBatch, was_erased_from: bool) -> None:
        draft = batch.draft
        if sum(keys.height for keys in self._keys) < self._read:
            return self._note("has an invalid row whose key cannot be read, so no missing key was closed")
        if not self._read and not was_erased_from and not batch.config.load.allow_empty:
            if draft.scan(*draft.parts()).select(IS_CURRENT.any()).collect().item():
                fix = "To let an empty delivery close every key, set load.allow_empty: true."
                raise Rejected(Finding("has no rows", fix=fix))
            return None
        keys = pl.concat([draft.scan().select(batch.config.key).collect(), *self._keys], how="vertical_relaxed")
        return self._count(close(batch, ~among(keys)), "it lacks")

    def _count(self, closed: RowCounts, why: str) -> None:
        self._item.report.rows += closed
        if count := closed.updated + closed.deleted:
            self._note(f"closed the keys that {why}: {count:,}")

    def _note(self, reason: str) -> None:
        self._item.report.notes.append(Message.from_finding(Finding(reason), self._item.file.name))


def check_mode_matches_table(dataset: DatasetSpec, draft: PendingCommit) -> None:
    mode, is_history = dataset.config.mode, draft.ledger_state.history_at is not None
    if is_history and mode != "history":
        reason = f"The table holds a history, which a load in mode {mode} would break. Load in mode history"
        rebuild = f"to give the history up, state load.mode: {mode} and run dsp reload {dataset.id}"
    elif mode == "history" and not is_history and draft.row_count:
        reason = "The table's rows were not loaded in mode history. Load in their mode"
        rebuild = f"to build a history from the kept files, state load.mode: history and run dsp reload {dataset.id}"
    else:
        return
    raise PlatformError(f"{reason} or, {rebuild}. If the files are not kept, dsp drop {dataset.id} starts over.")
