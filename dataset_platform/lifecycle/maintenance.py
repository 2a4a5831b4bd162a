"""Retention, compaction and clean-up of one table. Nothing that undo, a reader or a running load needs is removed."""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from dataset_platform.config.models.load import RetentionSettings
from dataset_platform.lifecycle.change import ChangeContext, TableChange
from dataset_platform.lifecycle.erasure.copies import CopyScrubber, archived_files
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.processed_batches import processed_batches
from dataset_platform.loading.retention import apply_retention, expiry_condition
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.files.dropzone import finish_deletions, report_path
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import quarantine
from dataset_platform.store.backups import backups_in_snapshot, remove_backup
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.ledger.state import LedgerState
from dataset_platform.store.originals import list_originals
from dataset_platform.store.reports.report import Message
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import quarantine_files_of_other_batches, vacuum_before
from dataset_platform.text import counted

SMALL_FILE_BYTES = 2 * 2**20
MIN_FILES_TO_COMPACT = 8


def maintenance_change() -> TableChange:
    def build(context: ChangeContext) -> str:
        draft = context.draft
        expired = apply_retention(draft, context.dataset.config)
        if processed := processed_batches(context.dataset, draft.ledger_state.live_batches()):
            expired += draft.expire_batches(processed)
        if not context.is_dry_run:
            _remove_expired_backups(context)
        small = [part for part in draft.parts() if part and part.size < SMALL_FILE_BYTES]
        if len(small) >= MIN_FILES_TO_COMPACT:
            draft.compact(small)
            context.report.notes.append(Message.plain(f"Compacted {len(small):,} data files."))
        return f"expire {counted(expired, 'row')}" if draft.changes_content else "maintain"

    return TableChange("maintain", build, after_commit=_clean_up)


def _remove_expired_backups(context: ChangeContext) -> None:
    for backup in backups_in_snapshot(context.draft.base):
        expiry = backup.metadata.expiry(context.dataset.config.keep.age)
        if expiry and expiry <= datetime.now(UTC):
            remove_backup(context.draft, backup)
            context.report.notes.append(Message.plain(f"Deleted backup {backup.name}, which had expired."))


def _clean_up(context: ChangeContext) -> None:
    folder, keep, now = context.draft.base.folder, context.dataset.config.keep, datetime.now(UTC)
    finish_deletions(context.dataset.dropzone)
    if freed := vacuum_before(folder, now - keep.undo, partial(_unwanted_copies, keep)):
        context.report.notes.append(Message.plain(f"Freed {freed:,} bytes of old versions."))
    if keep.age:
        _forget_expired(context, now - keep.age - keep.undo, Snapshot(folder).oldest_version())


def _unwanted_copies(keep: RetentionSettings, latest: Snapshot, states: list[LedgerState]) -> list[StoragePath]:
    """Originals and quarantined rows last as long as their batch can come back; without a `keep`, files for ever."""
    entries = latest.ledger.entries().filter(pl.col("batch").is_not_null())
    ends = dict(sorted({span for state in states for span in state.live}))  # of ranges that start alike, the longest
    reachable = pl.col("batch").is_in(list({n for first, last in ends.items() for n in range(first, last + 1)}))
    unwanted = []
    if keep.age or keep.batches or keep.until_processed:
        is_young = pl.col("loaded_at") >= datetime.now(UTC) - keep.age if keep.age and not keep.batches else False
        entries = entries.filter(reachable | is_young)
        unwanted += quarantine_files_of_other_batches(latest.folder, set(entries.select("batch").collect().to_series()))
    else:  # a source that is pulled whole every hour would fill the disk with its past
        entries = entries.filter(reachable | ~IS_PULL)
    hashes = set(entries.select("sha256").collect().to_series()) if keep.originals else set()
    return unwanted + [path for sha256, path in list_originals(latest.folder) if sha256 not in hashes]


def _forget_expired(context: ChangeContext, cutoff: datetime, oldest: int) -> None:
    config, draft = context.dataset.config, context.draft
    for path in archived_files(context.dataset):
        if path.stat().st_ctime < cutoff.timestamp():  # the time when it was moved there
            report_path(path).unlink(missing_ok=True)
            path.unlink()
    ReportStore(draft.base.folder).redact_values(before=cutoff)
    if draft.ledger_state.history_at:
        _forget_ended_keys(context, cutoff, oldest)
    elif config.mode == "upsert" and (condition := expiry_condition(config, draft.columns, cutoff)) is not None:
        matcher = RowMatcher(config, draft.columns, condition)
        # Older versions of a row that is still there stay: a reload needs the values that they gave it.
        live = matcher.keys_of(Snapshot(draft.base.folder).scan().select(config.key).collect())
        scrubbing = CopyScrubber(context, replace(matcher, spared=live))
        scrubbing.files()
        scrubbing.quarantine()
        quarantine.delete_loaded_before(draft.base.folder, cutoff)


def _forget_ended_keys(context: ChangeContext, cutoff: datetime, oldest: int) -> None:
    """Those of a history whose last version has expired, and that no undo can bring back."""
    config, base = context.dataset.config, context.draft.base
    old = base.ledger.entries().filter(pl.col("loaded_at") < cutoff).select(pl.max("batch")).collect().item()
    if old is None or config.mode != "history" or not set(config.key) <= set(base.columns):
        return
    matcher = RowMatcher(config, context.draft.columns, pl.col(BATCH) <= old)
    tables = (snapshot.scan() for snapshot in (Snapshot(base.folder), Snapshot(base.folder, oldest)))
    live = [
        matcher.keys_of(rows.select(config.key).unique().collect())
        for rows in tables
        if set(config.key) <= set(rows.collect_schema())
    ]
    scrubbing = CopyScrubber(context, replace(matcher, spared=pl.concat(live)))
    scrubbing.files()
    quarantine.delete_loaded_before(base.folder, cutoff)
