"""Sums up a load's files in its report."""

from datetime import UTC, datetime

from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report, ReportStatus, RowCounts, Step


def conclude(running: Report, draft: PendingCommit, widest_file: int, expired: int, backup: Step | None) -> Report:
    """The report as it stands once the draft is committed."""
    report = running.model_copy(update={"notes": list(running.notes), "finished_at": datetime.now(UTC)})
    loaded = [file for file in report.files if file.status == "loaded"]
    rows = report.rows = sum((file.rows for file in report.files), RowCounts())
    rows.deleted += expired
    report.changed = draft.changes_rows or draft.changes_columns
    report.table_rows = draft.row_count
    all_known = rows.skipped > 0 and rows.skipped == rows.read and not (report.mode == "history" and draft.changes_rows)
    report.status = _status(report, len(loaded), all_known)
    if all_known:
        report.notes.append(Message.plain("The table already has every row, or a newer version of it."))
    if expired:
        report.notes.append(Message.plain(f"{expired:,} rows left the table, by its keep."))
    if not report.files:
        report.notes.append(Message.plain("The columns now match the YAML." if report.changed else "Nothing is new."))
    conformed = sum(file.rows.read - file.rows.rejected - file.rows.blocked for file in loaded)
    report.steps = [
        Step(name="read", rows=rows.read, columns=widest_file),
        Step(name="conform", rows=conformed, columns=len({name for file in loaded for name in file.columns})),
        *([backup] if backup else []),
        Step(name="write", rows=rows.inserted + rows.updated, columns=len(draft.columns)),
    ]
    return report


def _status(report: Report, loaded: int, all_known: bool) -> ReportStatus:
    if report.rejected_files and not loaded:
        return "failure"
    if not all(result.passed for result in report.checks):
        return "warning"
    return "warning" if all_known or report.rows.rejected or loaded < len(report.files) else "success"
