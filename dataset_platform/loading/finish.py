"""The end of a load, after its deliveries and before its commit: retention, the table's checks, and the summary."""

from collections.abc import Sequence
from datetime import UTC, datetime

from dataset_platform import log
from dataset_platform.errors import Finding
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.retention import apply_retention
from dataset_platform.loading.schema_evolution import evolve_schema, migrate_types
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile
from dataset_platform.store.reports.report import Message, Report, ReportStatus, RowCounts, Step
from dataset_platform.text import counted


def finish_load(loader: FileLoader, items: Sequence[LoadItem]) -> int:
    """Apply what concerns the table as a whole. Returns how many rows expired."""
    context = loader.context
    pending = context.pending
    if pending.base.version >= 0 and not context.report.rejected_files:
        # Changes in the YAML reach the table even if nothing was delivered.
        migrate_types(pending, context.config)
        evolve_schema(pending, {}, context.config)
    expired = 0
    if any(entry.batch for entry in pending.entries):
        with log.step("apply retention"):
            expired = apply_retention(pending, context.config)
        if context.config.checks and not context.is_sample and not _passes_table_checks(context, items):
            expired = 0
    if context.blocklists:
        for item in items:
            _flag_blocked_rows(loader, item)
    return expired


def _passes_table_checks(context: LoadContext, items: Sequence[LoadItem]) -> bool:
    """If the table fails, the whole load is discarded.

    No single item is to blame then. All loaded items are rejected, so that none is retried for ever.
    """
    from dataset_platform.checks.table import evaluate_before_commit

    context.request.progress("Checking")
    with log.step("check table", checks=len(context.config.checks)):
        failures = evaluate_before_commit(context.dataset, context.pending, context.report, context.workspace)
    if not failures:
        return True
    context.pending.discard_changes()
    context.report.errors = [failure.message for failure in failures]
    finding = Finding(f"was rejected: with its load, the table would fail check {failures[0].name}")
    for item in items:
        if item.report.status == "loaded":
            item.reject([finding])
        elif item.report.status == "skipped" and context.config.files_source.select == "all":
            item.report.status = "not_loaded"
        elif item.report.status == "skipped":  # perhaps in favour of a file that has not loaded after all
            item.is_deferred = True
    return False


def _flag_blocked_rows(loader: FileLoader, item: LoadItem) -> None:
    """Report whether a dropzone file has rows of erased people, which must not stay in `processed/`.

    A file that was skipped or rejected unread is archived like the others, so it is searched now.
    """
    file = item.source
    if not isinstance(file, SourceFile) or file.place != DROPZONE or item.is_deferred:
        return
    if item.report.status != "loaded" and not file.has_blocked_rows:
        loader.search_for_blocked_rows(file)
    item.report.has_blocked_rows = file.has_blocked_rows
    if file.has_blocked_rows and item.report.status in ("loaded", "skipped"):
        item.add_note(Finding("is deleted instead of being kept in processed/, since it has rows of erased people"))
    elif file.has_blocked_rows:
        item.add_note(Finding("has rows of erased people", fix="Delete it from rejected/ once you have dealt with it."))


def final_report(loader: FileLoader, expired: int, backup: Step | None = None) -> Report:
    """A copy of the load's report, as it will stand once the pending commit is committed."""
    context = loader.context
    pending = context.pending
    report = context.report.model_copy(update={"notes": list(context.report.notes), "finished_at": datetime.now(UTC)})
    rows = RowCounts.total([file.rows for file in report.files])
    rows.deleted += expired
    report.rows = rows
    report.changed = pending.changes_rows or pending.changes_columns
    report.table_rows = pending.row_count

    has_closed_keys = context.mode.keeps_history and pending.changes_rows
    has_removed_keys = context.mode.updates_rows and rows.deleted > expired
    skipped_every_row = rows.skipped > 0 and rows.skipped == rows.read and not (has_closed_keys or has_removed_keys)
    report.status = _status(report, skipped_every_row=skipped_every_row)
    if skipped_every_row and context.mode.inserts_rows:
        report.notes.append(Message.plain("The table already has every row, or a newer version of it."))
    elif skipped_every_row:
        report.notes.append(Message.plain(f"No row changes a stored one, and mode {context.mode.name} inserts none."))
    if expired:
        report.notes.append(Message.plain(f"{counted(expired, 'row')} expired under the retention policy (keep)."))
    if not report.files:
        report.notes.append(Message.plain("The columns now match the YAML." if report.changed else "Nothing is new."))

    loaded = [file for file in report.files if file.status == "loaded"]
    conformed = sum(file.rows.read - file.rows.rejected - file.rows.blocked for file in loaded)
    report.steps = [
        Step(name="read", rows=rows.read, columns=loader.max_columns_read),
        Step(name="conform", rows=conformed, columns=len({name for file in loaded for name in file.columns})),
    ]
    if backup:
        report.steps.append(backup)
    report.steps.append(Step(name="write", rows=rows.inserted + rows.updated, columns=len(pending.columns)))
    return report


def _status(report: Report, *, skipped_every_row: bool) -> ReportStatus:
    loaded = sum(file.status == "loaded" for file in report.files)
    if report.rejected_files and not loaded:
        return "failure"
    has_failed_check = not all(result.passed for result in report.checks)
    if has_failed_check or skipped_every_row or report.rows.rejected or loaded < len(report.files):
        return "warning"
    return "success"
