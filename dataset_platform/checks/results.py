"""Builds check results, adds them to a report, and reads their history back from the reports."""

from typing import Any

import polars as pl

from dataset_platform.config.models.checks import CheckRule
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Finding
from dataset_platform.store.reports.report import CheckResult, Message, Report
from dataset_platform.store.reports.report_store import ReportStore

CHECK_HISTORY_SCHEMA: dict[str, Any] = {
    "checked_at": pl.Datetime("us", "UTC"),
    "name": pl.String,
    "severity": pl.String,
    "passed": pl.Boolean,
    "measured": pl.Float64,
    "message": pl.String,
    "action": pl.String,
    "status": pl.String,
    "load_id": pl.String,
}


def check_result(
    rule: CheckRule, finding: Finding, *, passed: bool, measured: float | None = None, subject: str = "The table"
) -> CheckResult:
    """`subject` is what the message starts with, such as a file's name."""
    message = Message.from_finding(finding, subject)
    return CheckResult(name=rule.name, severity=rule.entry.severity, passed=passed, measured=measured, message=message)


def add_results(report: Report, results: list[CheckResult]) -> None:
    """A report has one result per check. It describes the first failure, and counts the failing rows of all files."""
    merged = {result.name: result for result in report.checks}
    for result in results:
        earlier = merged.get(result.name)
        if earlier is None or earlier.passed:
            merged[result.name] = result
        elif result.measured:
            merged[result.name] = earlier.model_copy(update={"measured": (earlier.measured or 0) + result.measured})
    report.checks = list(merged.values())


def check_history(dataset: DatasetSpec) -> pl.DataFrame:
    """One row per check and report, oldest first. The messages hold no values, so the frame can be shown anywhere."""
    rows = [
        {
            **dict(result),
            "checked_at": report.finished_at or report.started_at,
            "message": result.message.without_values,
            "action": report.action,
            "status": report.status,
            "load_id": report.id,
        }
        for report in ReportStore(dataset.table_folder).reports()
        for result in report.checks
    ]
    return pl.DataFrame(rows, CHECK_HISTORY_SCHEMA).sort("checked_at", "load_id", "name")
