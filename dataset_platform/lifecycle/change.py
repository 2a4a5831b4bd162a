"""A change of a table other than a load: first planned, so that it can be shown, then carried out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.loading.transaction import Transaction
from dataset_platform.store.audit import AuditAction, audit_event
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report, ReportAction, RowCounts
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace, dry_run_workspace


@dataclass(frozen=True)
class ChangeContext:
    dataset: DatasetSpec
    request: LoadRequest
    draft: PendingCommit
    report: Report
    workspace: Workspace
    is_dry_run: bool
    """A plan may change the draft, and nothing else."""


@dataclass(frozen=True)
class TableChange:
    action: ReportAction
    build: Callable[[ChangeContext], str]
    """Changes the draft, and says what it does, without any value: "undo the load of a.csv"."""
    is_undoable: bool = True
    after_commit: Callable[[ChangeContext], None] | None = None
    """Runs after the commit. The change has succeeded only once this has ended."""
    audit_action: AuditAction | None = None
    """What the audit trail calls it, if it belongs there."""
    audit_details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ChangePlan:
    text: str
    pointer: int


def plan_change(dataset: DatasetSpec, request: LoadRequest, change: TableChange) -> ChangePlan:
    report, snapshot = _report(dataset, request, change), Snapshot(dataset.table_folder)
    with dry_run_workspace(report.id) as workspace:
        draft = _draft(snapshot, dataset, workspace)
        try:
            what = change.build(ChangeContext(dataset, request, draft, report, workspace, is_dry_run=True))
        except LossyTypeChange as lossy:
            raise PlatformError(lossy.messages[0].message) from None
        if report.rejected_files:
            raise PlatformError("\n".join([*(error.message for error in report.all_errors()), "Nothing was changed."]))
        lines = [f"This will {what}.", *_differences(draft), *(note.message for note in report.notes)]
    return ChangePlan("\n".join(lines), snapshot.ledger.state.pointer)


def apply_change(
    dataset: DatasetSpec, request: LoadRequest, change: TableChange, planned: ChangePlan | None = None
) -> Report:
    """With a plan, only if the table is still as the plan found it."""
    transaction = Transaction(dataset.table_folder, _report(dataset, request, change), request.progress)

    def attempt() -> None:
        snapshot, report = Snapshot(dataset.table_folder), transaction.report
        if planned and planned.pointer != snapshot.ledger.state.pointer:
            raise PlatformError("The table has changed since you were asked.")
        draft = _draft(snapshot, dataset, transaction.workspace)
        what = change.build(ChangeContext(dataset, request, draft, report, transaction.workspace, is_dry_run=False))
        if report.rejected_files:
            raise PlatformError("A file that it needs was rejected.")
        draft.finish_files()
        if dataset.config.checks and change.action in ("undo", "rollback", "delete_batches"):
            from dataset_platform.checks.table import evaluate_after_restore

            request.progress("Checking")
            report.checks = evaluate_after_restore(dataset, draft, transaction.workspace)
        outcome = _outcome(report, draft, what)
        is_step = change.is_undoable and (draft.changes_content or draft.changes_columns)
        transaction.commit(draft, outcome, what if is_step else None, needs_clean_up=change.after_commit is not None)
        if change.after_commit:
            _follow_up(
                transaction,
                change.after_commit,
                ChangeContext(dataset, request, draft, transaction.report, transaction.workspace, False),
            )

    if change.audit_action is None:
        return transaction.run(attempt)
    return transaction.run_audited(
        attempt, audit_event(change.audit_action, dataset.id, request.started_by, **change.audit_details)
    )


def _follow_up(transaction: Transaction, afterwards: Callable[[ChangeContext], None], context: ChangeContext) -> None:
    try:
        afterwards(context)
    except (OSError, PlatformError) as error:
        reason = error.strerror if isinstance(error, OSError) else getattr(error, "reason", error)
        transaction.report.status = "failure"
        message = f"It was committed, but cleaning up failed: {str(reason).rstrip('.')}."
        transaction.report.errors = [Message.plain(f"{message} Run: dsp maintain {context.dataset.id}")]


def _report(dataset: DatasetSpec, request: LoadRequest, change: TableChange) -> Report:
    config = dataset.config.model_dump(mode="json", by_alias=True)
    return Report(
        dataset=dataset.id, action=change.action, started_by=request.started_by, mode=dataset.config.mode, config=config
    )


def _draft(snapshot: Snapshot, dataset: DatasetSpec, workspace: Workspace) -> PendingCommit:
    if snapshot.version < 0:
        raise PlatformError(f"{dataset.id} has no table yet.")
    return PendingCommit(snapshot, dataset.config, workspace)


def _outcome(report: Report, draft: PendingCommit, what: str) -> Report:
    gained = draft.row_count - draft.base.row_count
    is_flawed = any(file.errors for file in report.files) or not all(result.passed for result in report.checks)
    facts = {
        "status": "warning" if is_flawed else "success",
        "finished_at": datetime.now(UTC),
        "rows": RowCounts(
            inserted=max(gained, 0), deleted=max(-gained, 0), rejected=sum(f.rows.rejected for f in report.files)
        ),
        "changed": draft.changes_content or draft.changes_columns,
        "table_rows": draft.row_count,
        "notes": [*map(Message.plain, [f"Done: {what}.", *_differences(draft)]), *report.notes],
    }
    return report.model_copy(update=facts)


def _differences(draft: PendingCommit) -> list[str]:
    base = draft.base
    before, after = set(base.ledger.state.live_batches()), set(draft.ledger_state.live_batches())
    retyped = [
        f"{n} ({c.type})" for n, c in draft.columns.items() if n in base.columns and c.type != base.columns[n].type
    ]
    changes: dict[str, list[int] | list[str]] = {
        "Batches that leave": sorted(before - after),
        "Batches that come back": sorted(after - before),
        "Columns that leave": [name for name in base.columns if name not in draft.columns],
        "Columns that come": [name for name in draft.columns if name not in base.columns],
        "Columns of another type": retyped,
    }
    lines = [f"{heading}: {short_list(items)}." for heading, items in changes.items() if items]
    return [f"Rows: {base.row_count:,} before, {draft.row_count:,} after."] * draft.changes_content + lines


def short_list(items: list[int] | list[str]) -> str:
    return ", ".join(map(str, items[:10])) + (f" and {len(items) - 10:,} more" if len(items) > 10 else "")
