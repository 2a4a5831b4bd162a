"""Judges the stored table: on request, and for its freshness as time passes."""

import math
from collections.abc import Collection
from contextlib import AbstractContextManager, nullcontext, suppress
from datetime import UTC, datetime

from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.freshness import data_age
from dataset_platform.checks.table import evaluate_check
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.transaction import Transaction
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report, Trigger
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace

RETRY_SECONDS = 1800
_NEED_NO_TABLE = ("freshness", "row_count")


class _WithoutTurn(Transaction):
    """For the timer: a load that hangs is a reason why a table goes stale. The next look mends a verdict that raced."""

    def writer_lock(self) -> AbstractContextManager[None]:
        return nullcontext()


def check_table(
    dataset: DatasetSpec, request: LoadRequest, names: Collection[str] | None = None, *, waits: bool = True
) -> Report:
    """Files a report on all checks, or on the named ones. It takes its turn like a load, so verdicts stay in order."""
    config = dataset.config
    if not (rules := [rule for rule in expand_checks(config.checks) if names is None or rule.name in names]):
        raise ConfigError(f'{dataset.id} has no checks. State them under "checks" in its YAML.')
    applied = config.model_dump(mode="json", by_alias=True)
    running = Report(
        dataset=dataset.id, action="check", started_by=request.started_by, mode=config.mode, config=applied
    )
    transaction = (Transaction if waits else _WithoutTurn)(dataset.table_folder, running, request.progress)

    def attempt() -> None:
        subject, report = _stored(dataset, transaction.workspace), transaction.report
        before = _rows_before_last_load(transaction.reports) if any(r.kind == "max_change" for r in rules) else 0
        for rule in rules:
            request.progress(f"Checking {rule.name}")
            if subject.columns or rule.kind in _NEED_NO_TABLE:
                report.checks.append(evaluate_check(rule, subject, before))
        if len(report.checks) < len(rules):
            report.notes.append(Message.plain("There is no table yet, so only freshness and row counts are judged."))
        failed = {result.severity for result in report.checks if not result.passed}
        report.status = "failure" if "error" in failed else "warning" if failed else "success"
        report.table_rows, report.finished_at = subject.pending.row_count, datetime.now(UTC)

    return transaction.run(attempt)


def monitor_freshness(dataset: DatasetSpec, trigger: Trigger) -> float:
    """Files a report if a verdict has changed. Returns the time at which the next one will, unless data comes."""
    history = ReportStore(dataset.table_folder)
    subject = _stored(dataset, Workspace(dataset.table_folder, "unopened"))
    verdicts, now, due, changed = history.latest_checks(), datetime.now(UTC).timestamp(), math.inf, []
    for rule in (rule for rule in expand_checks(dataset.config.checks) if rule.kind == "freshness"):
        stale_at = -math.inf
        with suppress(CannotEvaluate):
            stale_at = data_age(rule, subject).stale_at
        if now <= stale_at:
            due = min(due, stale_at)
        known = verdicts[rule.name][1] if rule.name in verdicts else None
        if not known or (known.passed, known.severity) != (now <= stale_at, rule.entry.severity):
            changed.append(rule.name)
    if changed and check_table(dataset, LoadRequest(trigger), changed, waits=False).errors:
        return now + RETRY_SECONDS
    return due


def _stored(dataset: DatasetSpec, workspace: Workspace) -> CheckContext:
    draft = PendingCommit(Snapshot(dataset.table_folder), dataset.config, workspace)
    return CheckContext(dataset, draft, draft.columns, workspace.scratch)


def _rows_before_last_load(history: ReportStore) -> int:
    last = next((report for report in history.reports() if report.changed and report.has_processed_files), None)
    return (last.table_rows or 0) - last.rows.inserted + last.rows.deleted if last else 0
