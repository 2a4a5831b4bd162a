"""Evaluates a dataset's checks on its stored table, outside a load: on request, and for freshness as time passes."""

import math
from collections.abc import Collection
from datetime import UTC, datetime

from dataset_platform import log
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.freshness import data_age
from dataset_platform.checks.table import evaluate_check
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle.change import new_report
from dataset_platform.loading.production import note_sources
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.transaction import Transaction
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import CheckResult, Message, Report, ReportStatus, Trigger
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import table_to_read
from dataset_platform.store.workspace import Workspace

RETRY_SECONDS = 1800
"""How long the freshness monitor waits after its run has failed."""
_KINDS_WITHOUT_TABLE = ("freshness", "row_count")


def check_table(
    dataset: DatasetSpec, request: LoadRequest, names: Collection[str] | None = None, *, waits: bool = True
) -> Report:
    """Evaluates all checks, or the named ones, and saves a report. It waits for loads, to keep results in order."""
    rules = [rule for rule in expand_checks(dataset.config.checks) if names is None or rule.name in names]
    if not rules:
        raise ConfigError(f'{dataset.id} has no checks. Add them under "checks" in its YAML.')
    transaction = Transaction(
        dataset.table_folder, new_report(dataset, request, "check"), request.progress, waits=waits
    )

    def attempt() -> None:
        report = transaction.report
        if production := dataset.project.production:  # the report may quote production's rows
            note_sources(dataset, production)
        context = _stored_table_context(dataset, transaction.workspace)
        rows_before = 0
        if any(rule.kind == "max_change" for rule in rules):
            rows_before = _rows_before_last_load(ReportStore(context.pending.base.folder))
        for rule in rules:
            request.progress(f"Checking {rule.name}")
            if context.columns or rule.kind in _KINDS_WITHOUT_TABLE:
                report.checks.append(evaluate_check(rule, context, rows_before))
        if len(report.checks) < len(rules):
            report.notes.append(Message.plain("There is no table yet, so only freshness and row counts are checked."))
        report.status = _status_of(report.checks)
        report.table_rows = context.pending.row_count
        report.finished_at = datetime.now(UTC)

    with log.step("check table", dataset=dataset.id, checks=len(rules)):
        return transaction.run(attempt)


def monitor_freshness(dataset: DatasetSpec, trigger: Trigger) -> float:
    """Saves a report if a freshness result has changed. Returns the Unix time of the next change, if no data comes."""
    context = _stored_table_context(dataset, Workspace(dataset.table_folder, "unopened"))
    latest_results = {name: result for name, (_, result) in ReportStore(dataset.table_folder).latest_checks().items()}
    now = datetime.now(UTC).timestamp()
    next_change = math.inf
    changed_names = []
    for rule in expand_checks(dataset.config.checks):
        if rule.kind != "freshness":
            continue
        try:
            stale_at = data_age(rule, context).stale_at
        except CannotEvaluate:
            stale_at = -math.inf
        is_fresh = now <= stale_at
        if is_fresh:
            next_change = min(next_change, stale_at)
        latest = latest_results.get(rule.name)
        if latest is None or latest.passed != is_fresh or latest.severity != rule.entry.severity:
            changed_names.append(rule.name)
    if changed_names:
        # A hanging load may be why the table is stale, so this does not wait for it. The next run corrects a race.
        report = check_table(dataset, LoadRequest(trigger), changed_names, waits=False)
        if report.errors:
            return now + RETRY_SECONDS
    return next_change


def _stored_table_context(dataset: DatasetSpec, workspace: Workspace) -> CheckContext:
    pending = PendingCommit(table_to_read(dataset), dataset.config, workspace)
    return CheckContext(dataset, pending, pending.columns, workspace.scratch)


def _status_of(results: list[CheckResult]) -> ReportStatus:
    failed_severities = {result.severity for result in results if not result.passed}
    if "error" in failed_severities:
        return "failure"
    return "warning" if failed_severities else "success"


def _rows_before_last_load(store: ReportStore) -> int:
    for report in store.reports():
        if report.changed and report.has_processed_files:
            return (report.table_rows or 0) - report.rows.inserted + report.rows.deleted
    return 0
