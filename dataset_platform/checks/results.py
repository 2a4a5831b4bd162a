"""The results of a dataset's checks over time, from its reports."""

from typing import Any

import polars as pl

from dataset_platform.config.project import DatasetSpec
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


def check_history(dataset: DatasetSpec) -> pl.DataFrame:
    """One row for each check and report, oldest first. Messages are without values, so the frame can go anywhere."""
    rows = [
        dict(result)
        | {"checked_at": report.finished_at or report.started_at, "message": result.message.without_values}
        | {"action": report.action, "status": report.status, "load_id": report.id}
        for report in ReportStore(dataset.table_folder).reports()
        for result in report.checks
    ]
    return pl.DataFrame(rows, CHECK_HISTORY_SCHEMA).sort("checked_at", "load_id", "name")
