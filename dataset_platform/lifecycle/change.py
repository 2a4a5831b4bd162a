"""Runs a change of a table other than a load. `plan_change` shows what it would do, and `apply_change` commits it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from dataset_platform import log
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Advice, PlatformError, describe_error
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.loading.transaction import Transaction
from dataset_platform.store.audit import AuditAction, audit_event
from dataset_platform.store.backups import backups_in_snapshot
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report, ReportAction, RowCounts
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace, dry_run_workspace
from dataset_platform.text import short_list


@dataclass(frozen=True)
class TableChange:
    """An operation on a table, such as an undo. It runs again from the start if another writer commits first."""

    action: ReportAction
    build: Callable[[LoadContext], str]
    """Changes the pending commit. Returns a summary without any value, such as "undo the load of a.csv"."""
    is_undoable: bool = True
    reruns_checks: bool = False
    """Whether the dataset's checks are evaluated on the result. They are reported, and do not block the change."""
    after_commit: Callable[[LoadContext], None] | None = None
    """A clean-up. The change has succeeded only once this has ended."""
    audit_action: AuditAction | None = None
    """Set if the change belongs on the audit trail."""
    audit_details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ChangePlan:
    """What a change would do, for the user to confirm."""

    text: str
    state: str
    """The `table_state` that the plan was made from."""


def table_state(table: Snapshot) -> str:
    """A text that changes with the table and with its backups. In a folder, backups change without a commit."""
    backups = [f"{backup.name}@{backup.metadata.created_at.isoformat()}" for backup in backups_in_snapshot(table)]
    return " ".join([str(table.version), str(table.ledger.state.pointer), *backups])


def plan_change(dataset: DatasetSpec, request: LoadRequest, change: TableChange) -> ChangePlan:
    """Dry-runs the change. Raises PlatformError if it would fail."""
    report = new_report(dataset, request, change.action)
    snapshot = Snapshot(dataset.table_folder)
    state = table_state(snapshot)
    with log.step("plan change", action=change.action, dataset=dataset.id), dry_run_workspace(report.id) as workspace:
        pending = _begin_commit(snapshot, dataset, workspace)
        try:
            summary = change.build(LoadContext(dataset, request, pending, report, workspace, is_dry_run=True))
        except LossyTypeChange as error:
            raise PlatformError(error.messages[0].message) from None
        if report.rejected_files:
            errors = [message.message for message in report.all_errors()]
            raise PlatformError("\n".join([*errors, "Nothing was changed."]))
        lines = [f"This will {summary}.", *_describe_differences(pending), *(note.message for note in report.notes)]
    return ChangePlan("\n".join(lines), state)


def apply_change(
    dataset: DatasetSpec, request: LoadRequest, change: TableChange, plan: ChangePlan | None = None
) -> Report:
    """Commits the change. A failure comes back in the report. With a `plan`, the table must be unchanged since."""
    transaction = Transaction(dataset.table_folder, new_report(dataset, request, change.action), request.progress)

    def attempt() -> None:
        snapshot = Snapshot(dataset.table_folder)
        if plan and plan.state != table_state(snapshot):
            raise PlatformError("The table has changed since you were asked.")
        pending = _begin_commit(snapshot, dataset, transaction.workspace)
        context = LoadContext(dataset, request, pending, transaction.report, transaction.workspace)
        _build_and_commit(change, context, transaction)
        if change.after_commit:
            _clean_up(change.after_commit, replace(context, report=transaction.report))

    with log.step("apply change", action=change.action, dataset=dataset.id):
        if change.audit_action is None:
            return transaction.run(attempt)
        event = audit_event(change.audit_action, dataset.id, request.started_by, **change.audit_details)
        return transaction.run_audited(attempt, event)


def new_report(dataset: DatasetSpec, request: LoadRequest, action: ReportAction) -> Report:
    """The report of an operation that is about to start."""
    config = dataset.config.model_dump(mode="json", by_alias=True)
    return Report(
        dataset=dataset.id, action=action, started_by=request.started_by, mode=dataset.config.mode, config=config
    )


def replace_summary(report: Report, summary: str) -> None:
    """Correct the summary of a committed change, which is the first note of its report."""
    report.notes[0] = _summary_note(summary)


def _summary_note(summary: str) -> Message:
    return Message.plain(f"Done: {summary}.")


def _begin_commit(snapshot: Snapshot, dataset: DatasetSpec, workspace: Workspace) -> PendingCommit:
    if snapshot.version < 0:
        environment = dataset.project.environment
        if environment.is_development:
            raise PlatformError(f"{dataset.id} has no table of its own in {environment.name}. Load it there first.")
        raise PlatformError(f"{dataset.id} has no table yet.")
    return PendingCommit(snapshot, dataset.config, workspace)


def _build_and_commit(change: TableChange, context: LoadContext, transaction: Transaction) -> None:
    pending = context.pending
    summary = change.build(context)
    if context.report.rejected_files:
        raise PlatformError("A file that it needs was rejected.")
    pending.finish_files()
    if change.reruns_checks and context.config.checks:
        from dataset_platform.checks.table import evaluate_after_restore

        context.request.progress("Checking")
        context.report.checks = evaluate_after_restore(context.dataset, pending, context.workspace)
    outcome = _final_report(context.report, pending, summary)
    undo_summary = summary if change.is_undoable and outcome.changed else None
    transaction.commit(pending, outcome, undo_summary, needs_clean_up=change.after_commit is not None)


def _clean_up(after_commit: Callable[[LoadContext], None], context: LoadContext) -> None:
    try:
        with log.step("clean up"):
            after_commit(context)
    except (OSError, PlatformError) as error:
        text = f"It was committed, but cleaning up failed. {describe_error(error)}"
        advice = [Advice("maintain", "To finish it", f"run dsp maintain {context.dataset.id}")]
        context.report.status = "failure"
        context.report.errors = [Message.plain(text, advice=advice)]


def _final_report(report: Report, pending: PendingCommit, summary: str) -> Report:
    """The report as it will be once the commit has succeeded."""
    row_change = pending.row_count - pending.base.row_count
    rejected_rows = sum(file.rows.rejected for file in report.files)
    has_warnings = any(file.errors for file in report.files) or not all(result.passed for result in report.checks)
    differences = [Message.plain(line) for line in _describe_differences(pending)]
    outcome = {
        "status": "warning" if has_warnings else "success",
        "finished_at": datetime.now(UTC),
        "rows": RowCounts(inserted=max(row_change, 0), deleted=max(-row_change, 0), rejected=rejected_rows),
        "changed": pending.changes_content or pending.changes_columns,
        "table_rows": pending.row_count,
        "notes": [_summary_note(summary), *differences, *report.notes],
    }
    return report.model_copy(update=outcome)


def _describe_differences(pending: PendingCommit) -> list[str]:
    """How the commit changes the table's rows, batches and columns, one line each."""
    base = pending.base
    batches_before = set(base.ledger.state.live_batches())
    batches_after = set(pending.ledger_state.live_batches())
    retyped_columns = [
        f"{name} ({column.type})"
        for name, column in pending.columns.items()
        if name in base.columns and column.type != base.columns[name].type
    ]
    differences: dict[str, list[int] | list[str]] = {
        "Batches that leave": sorted(batches_before - batches_after),
        "Batches that come back": sorted(batches_after - batches_before),
        "Columns that leave": [name for name in base.columns if name not in pending.columns],
        "Columns that come": [name for name in pending.columns if name not in base.columns],
        "Columns of another type": retyped_columns,
    }
    lines = [f"{heading}: {short_list(items)}." for heading, items in differences.items() if items]
    if pending.changes_content:
        lines.insert(0, f"Rows: {base.row_count:,} before, {pending.row_count:,} after.")
    return lines
