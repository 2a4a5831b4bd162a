"""A change of a table other than a load: first planned, so that it can be shown, then carried out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime

from dataset_platform.config.project import Declaration
from dataset_platform.errors import PlatformError
from dataset_platform.loading.columns import LossyTypeChange
from dataset_platform.loading.request import Request
from dataset_platform.loading.transaction import Transaction
from dataset_platform.store.audit import Act, event_of
from dataset_platform.store.draft import Draft
from dataset_platform.store.report import Action, Message, Report, RowCounts
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace, trial_workspace


@dataclass(frozen=True)
class Context:
    dataset: Declaration
    request: Request
    draft: Draft
    report: Report
    workspace: Workspace
    is_plan: bool
    """A plan may change the draft, and nothing else."""


@dataclass(frozen=True)
class Change:
    action: Action
    build: Callable[[Context], str]
    """Changes the draft, and says what it does, without any value: "undo the load of a.csv"."""
    is_undoable: bool = True
    afterwards: Callable[[Context], None] | None = None
    """Runs after the commit. The change has succeeded only once this has ended."""
    act: Act | None = None
    """What the audit trail calls it, if it belongs there."""
    details: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    text: str
    pointer: int


def plan(dataset: Declaration, request: Request, change: Change) -> Plan:
    report, snapshot = _report(dataset, request, change), Snapshot(dataset.table_folder)
    with trial_workspace(report.id) as workspace:
        draft = _draft(snapshot, dataset, workspace)
        try:
            what = change.build(Context(dataset, request, draft, report, workspace, is_plan=True))
        except LossyTypeChange as lossy:
            raise PlatformError(lossy.messages[0].message) from None
        if report.rejected_files:
            raise PlatformError("\n".join([*(error.message for error in report.all_errors()), "Nothing was changed."]))
        lines = [f"This will {what}.", *_differences(draft), *(note.message for note in report.notes)]
    return Plan("\n".join(lines), snapshot.ledger.state.pointer)


def carry_out(dataset: Declaration, request: Request, change: Change, planned: Plan | None = None) -> Report:
    """With a plan, only if the table is still as the plan found it."""
    transaction = Transaction(dataset.table_folder, _report(dataset, request, change), request.progress)

    def attempt() -> None:
        snapshot, report = Snapshot(dataset.table_folder), transaction.report
        if planned and planned.pointer != snapshot.ledger.state.pointer:
            raise PlatformError("The table has changed since you were asked.")
        draft = _draft(snapshot, dataset, transaction.workspace)
        what = change.build(Context(dataset, request, draft, report, transaction.workspace, is_plan=False))
        if report.rejected_files:
            raise PlatformError("A file that it needs was rejected.")
        draft.finish_files()
        if dataset.config.checks and change.action in ("undo", "rollback", "delete_batches"):
            from dataset_platform.checks.table import judge_restored

            request.progress("Checking")
            report.checks = judge_restored(dataset, draft, transaction.workspace)
        outcome = _outcome(report, draft, what)
        is_step = change.is_undoable and (draft.changes_content or draft.changes_columns)
        transaction.finish(draft, outcome, what if is_step else None, needs_clean_up=change.afterwards is not None)
        if change.afterwards:
            _follow_up(
                transaction,
                change.afterwards,
                Context(dataset, request, draft, transaction.report, transaction.workspace, False),
            )

    if change.act is None:
        return transaction.run(attempt)
    return transaction.run_audited(attempt, event_of(change.act, dataset.id, request.started_by, **change.details))


def _follow_up(transaction: Transaction, afterwards: Callable[[Context], None], context: Context) -> None:
    try:
        afterwards(context)
    except (OSError, PlatformError) as error:
        reason = error.strerror if isinstance(error, OSError) else getattr(error, "reason", error)
        transaction.report.status = "failure"
        message = f"It was committed, but cleaning up failed: {str(reason).rstrip('.')}."
        transaction.report.errors = [Message.plain(f"{message} Run: dsp maintain {context.dataset.id}")]


def _report(dataset: Declaration, request: Request, change: Change) -> Report:
    config = dataset.config.model_dump(mode="json", by_alias=True)
    return Report(
        dataset=dataset.id, action=change.action, started_by=request.started_by, mode=dataset.config.mode, config=config
    )


def _draft(snapshot: Snapshot, dataset: Declaration, workspace: Workspace) -> Draft:
    if snapshot.version < 0:
        raise PlatformError(f"{dataset.id} has no table yet.")
    return Draft(snapshot, dataset.config, workspace)


def _outcome(report: Report, draft: Draft, what: str) -> Report:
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


def _differences(draft: Draft) -> list[str]:
    base = draft.base
    before, after = set(base.ledger.state.batches()), set(draft.ledger.batches())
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
    lines = [f"{heading}: {listed(items)}." for heading, items in changes.items() if items]
    return [f"Rows: {base.row_count:,} before, {draft.row_count:,} after."] * draft.changes_content + lines


def listed(items: list[int] | list[str]) -> str:
    return ", ".join(map(str, items[:10])) + (f" and {len(items) - 10:,} more" if len(items) > 10 else "")
