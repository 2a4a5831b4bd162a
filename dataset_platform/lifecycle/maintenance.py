"""`dsp maintain` for one table: finishes open erasures, then applies retention, compacts and vacuums.

Nothing is deleted that an undo, a reader or a running load still needs.
"""

from dataclasses import replace
from datetime import UTC, datetime
from functools import partial

import polars as pl

from dataset_platform.config.models.load import RetentionSettings
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import TableChange, apply_change
from dataset_platform.lifecycle.erasure.commands import finish_erasures
from dataset_platform.lifecycle.erasure.copies import CopyScrubber, archived_files
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.records import delete_unused_hashes, open_erasure_problems
from dataset_platform.lifecycle.erasure.sink_deletes import SinkErasureResult, retry_sink_erasures
from dataset_platform.lifecycle.processed_batches import processed_batches
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.retention import apply_retention, expiry_condition
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.files.dropzone import finish_deletions, report_path
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import quarantine
from dataset_platform.store.backups import backups_in_snapshot, remove_backup
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.ledger.state import LedgerState, expand_batch_ranges
from dataset_platform.store.originals import list_originals
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import quarantine_files_of_other_batches, vacuum_before
from dataset_platform.text import counted

SMALL_FILE_BYTES = 2 * 2**20
MIN_FILES_TO_COMPACT = 8


def maintain(dataset: DatasetSpec, request: LoadRequest) -> Report:
    """Maintains the dataset. The report is a failure for as long as one of its erasures stays open."""
    erasure_reports = finish_erasures(dataset, request)
    sink_results = retry_sink_erasures(dataset, request)

    def after_commit(context: LoadContext) -> None:
        for report in erasure_reports:
            if report.ok:
                context.add_note(f"Finished an erasure: see report {report.id} in the history.")
        for result in sink_results:
            if not result.is_open:
                context.add_note(result.message)
        _vacuum(context)
        delete_unused_hashes(dataset.table_folder)
        if problems := _erasure_problems(dataset, erasure_reports, sink_results):
            context.report.status = "failure"
            context.report.errors += map(Message.plain, problems)

    return apply_change(dataset, request, TableChange("maintain", _expire_and_compact, after_commit=after_commit))


def _erasure_problems(dataset: DatasetSpec, reports: list[Report], sink_results: list[SinkErasureResult]) -> list[str]:
    """Why erasures are still open, without repeats."""
    problems = open_erasure_problems(dataset.table_folder)
    if problems:
        problems = [error.without_values for report in reports for error in report.errors] + problems
    problems += [result.message for result in sink_results if result.is_open]
    return list(dict.fromkeys(problems))


def _expire_and_compact(context: LoadContext) -> str:
    pending = context.pending
    expired_rows = apply_retention(pending, context.config)
    if batches := processed_batches(context.dataset, pending.ledger_state.live_batches()):
        expired_rows += pending.expire_batches(batches)
    _remove_expired_backups(context)
    small_files = [part for part in pending.parts() if part and part.size < SMALL_FILE_BYTES]
    if len(small_files) >= MIN_FILES_TO_COMPACT:
        pending.compact(small_files)
        context.add_note(f"Compacted {len(small_files):,} data files.")
    return f"expire {counted(expired_rows, 'row')}" if pending.changes_content else "maintain"


def _remove_expired_backups(context: LoadContext) -> None:
    for backup in backups_in_snapshot(context.pending.base):
        expiry = backup.metadata.expiry(context.config.keep.age)
        if expiry and expiry <= datetime.now(UTC):
            remove_backup(context.pending, backup)
            context.add_note(f"Deleted backup {backup.name}, which had expired.")


def _vacuum(context: LoadContext) -> None:
    """Deletes the versions that are older than the undo window, and the copies of expired rows."""
    folder = context.dataset.table_folder
    keep = context.config.keep
    now = datetime.now(UTC)
    finish_deletions(context.dataset.archive)
    if freed_bytes := vacuum_before(folder, now - keep.undo, partial(_expired_copies, keep)):
        context.add_note(f"Freed {freed_bytes:,} bytes of old versions.")
    if keep.age:
        _purge_expired_rows(context, cutoff=now - keep.age - keep.undo)


def _expired_copies(keep: RetentionSettings, latest: Snapshot, kept_states: list[LedgerState]) -> list[StoragePath]:
    """The originals and quarantine files to delete.

    They last as long as an undo or a rollback can restore their batch. Without a retention policy, the originals of
    files last forever. Those of pulls do not, since an hourly full pull would fill the disk.
    """
    longest_ranges = dict(sorted({span for state in kept_states for span in state.live}))  # by their first batch
    is_restorable = pl.col("batch").is_in(list(set(expand_batch_ranges(tuple(longest_ranges.items())))))
    has_retention = bool(keep.age or keep.batches or keep.until_processed)
    if not has_retention:
        is_kept = is_restorable | ~IS_PULL
    elif keep.age and not keep.batches:
        is_kept = is_restorable | (pl.col("loaded_at") >= datetime.now(UTC) - keep.age)
    else:
        is_kept = is_restorable
    kept_entries = latest.ledger.entries().filter(pl.col("batch").is_not_null(), is_kept)
    kept = kept_entries.select("batch", "sha256").collect()
    paths = quarantine_files_of_other_batches(latest.folder, set(kept["batch"])) if has_retention else []
    kept_hashes = set(kept["sha256"]) if keep.originals else set()
    return paths + [path for sha256, path in list_originals(latest.folder) if sha256 not in kept_hashes]


def _purge_expired_rows(context: LoadContext, cutoff: datetime) -> None:
    """Removes rows that expired before `cutoff` from the dropzone's archive, the reports and the kept originals."""
    for path in archived_files(context.dataset):
        moved_at = path.stat().st_ctime
        if moved_at < cutoff.timestamp():
            report_path(path).unlink(missing_ok=True)
            path.unlink()
    ReportStore(context.dataset.table_folder).redact_values(before=cutoff)
    if context.pending.ledger_state.history_at:
        _purge_expired_history_keys(context, cutoff)
    elif context.config.load_mode.overwrites_rows:
        _purge_expired_upsert_keys(context, cutoff)


def _purge_expired_upsert_keys(context: LoadContext, cutoff: datetime) -> None:
    """Older versions of a key that is still in the table stay, because a reload needs their values."""
    config = context.config
    folder = context.dataset.table_folder
    is_expired = expiry_condition(config, context.pending.columns, cutoff)
    if is_expired is None:
        return
    matcher = RowMatcher(config, context.pending.columns, is_expired)
    live_keys = matcher.keys_of(Snapshot(folder).scan().select(config.key).collect())
    scrubber = CopyScrubber(context, replace(matcher, spared_keys=live_keys))
    scrubber.scrub_files()
    scrubber.scrub_quarantine()
    quarantine.delete_loaded_before(folder, cutoff)


def _purge_expired_history_keys(context: LoadContext, cutoff: datetime) -> None:
    """Purges the keys whose last version has expired, and that no undo can bring back."""
    config = context.config
    base = context.pending.base
    old_entries = base.ledger.entries().filter(pl.col("loaded_at") < cutoff)
    last_old_batch = old_entries.select(pl.max("batch")).collect().item()
    if last_old_batch is None or not config.load_mode.keeps_history or not set(config.key) <= set(base.columns):
        return
    matcher = RowMatcher(config, context.pending.columns, pl.col(BATCH) <= last_old_batch)
    latest = Snapshot(base.folder)
    oldest = Snapshot(base.folder, latest.oldest_version())
    live_keys = [
        matcher.keys_of(rows.select(config.key).unique().collect())
        for rows in (latest.scan(), oldest.scan())
        if set(config.key) <= set(rows.collect_schema())
    ]
    CopyScrubber(context, replace(matcher, spared_keys=pl.concat(live_keys))).scrub_files()
    quarantine.delete_loaded_before(base.folder, cutoff)
