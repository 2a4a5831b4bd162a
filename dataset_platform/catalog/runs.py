"""A dataset's reports as a table with one row for each run, for totals, searches and trends. It holds no cell value."""

from contextlib import suppress
from datetime import datetime
from typing import Any

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.store.reports.report import Report, RowCounts
from dataset_platform.store.reports.report_store import ReportStore

RUN_SCHEMA: dict[str, Any] = {
    "id": pl.String,
    "dataset": pl.String,
    "started_at": pl.Datetime("us", "UTC"),
    "finished_at": pl.Datetime("us", "UTC"),
    "action": pl.String,
    "mode": pl.String,
    "status": pl.String,
    "via": pl.String,
    "by": pl.String,
    "files": pl.List(pl.String),
    **dict.fromkeys(RowCounts.model_fields, pl.Int64),
    "table_rows": pl.Int64,
    "changed": pl.Boolean,
    "checks": pl.List(
        pl.Struct({"name": pl.String, "severity": pl.String, "passed": pl.Boolean, "measured": pl.Float64})
    ),
}
BLOCK_REPORTS = 2_000
"""So many reports are held as Python objects at a time."""


def read_runs(dataset: DatasetSpec, known: pl.DataFrame | None = None) -> pl.DataFrame:
    """All runs, newest first. Those that an earlier call returned as finished, in `known`, are not read again."""
    store = ReportStore(dataset.table_folder)
    unsaved = store.unsaved_reports()  # first, so that a load which ends meanwhile is not missed
    ids = pl.Series("id", store.saved_ids(), pl.String)
    runs = pl.DataFrame(schema=RUN_SCHEMA) if known is None else known
    parts = [runs.filter(pl.col("finished_at").is_not_null(), pl.col("id").is_in(ids.implode()))]
    new_ids = ids.filter(~ids.is_in(parts[0]["id"].implode()))
    for start in range(0, len(new_ids), BLOCK_REPORTS):
        rows = []
        for load_id in new_ids.slice(start, BLOCK_REPORTS):
            with suppress(ValueError):  # a damaged report is among the dataset's problems
                if report := store.report(load_id):
                    rows.append(_run(dataset, report))
        parts.append(pl.DataFrame(rows, RUN_SCHEMA))
    parts.append(pl.DataFrame([_run(dataset, report) for report in unsaved if report.id not in ids], RUN_SCHEMA))
    return pl.concat(parts).sort("id", descending=True).rechunk()


def search_runs(
    runs: pl.DataFrame, words: str, since: datetime | None, until: datetime | None, names: dict[str, str]
) -> pl.DataFrame:
    """Each word is part of the run's id, dataset, action, mode, a file's name or who started it, in any letter case.

    `names` has the datasets' names by their ids. A run is found by either.
    """
    name = pl.col("dataset").replace(names)
    text = pl.concat_str(
        "id", "dataset", name, "action", "mode", "via", "by", pl.col("files").list.join("\n"), separator="\n"
    )
    conditions = [text.str.to_lowercase().str.contains(word, literal=True) for word in words.lower().split()]
    if since:
        conditions.append(pl.col("started_at").dt.epoch() >= since.timestamp() * 1e6)
    if until:
        conditions.append(pl.col("started_at").dt.epoch() < until.timestamp() * 1e6)
    return runs.filter(conditions) if conditions else runs


def _run(dataset: DatasetSpec, report: Report) -> dict[str, Any]:
    return {
        **report.model_dump(include={"id", "started_at", "finished_at", "action", "mode", "status"}),
        **dict(report.rows),
        "dataset": dataset.id,  # a report has the id from before a rename
        "via": report.started_by.kind,
        "by": report.started_by.name,
        "files": [file.name for file in report.files],
        "table_rows": report.table_rows,
        "changed": report.changed,
        "checks": [result.model_dump(exclude={"message"}) for result in report.checks],
    }
