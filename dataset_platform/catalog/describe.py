"""Describes a dataset for `dsp list` and `dsp show`, from its YAML, its table, its reports and its open problems."""

import base64
from typing import Any

import polars as pl

from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.sources.pulls.cursors import value_at
from dataset_platform.store.backups import list_backups
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import table_to_read

_WARNING_KINDS: tuple[ProblemKind, ...] = ("quarantined_rows", "failing_check", "stale_sink")
"""The kinds of problem that give a dataset the status `warning`, not `failure`."""


def describe_with_problems(dataset: DatasetSpec, finder: ProblemFinder) -> dict[str, Any]:
    """The dataset as JSON. If its table cannot be read, `error` says why, and the fields from the YAML remain."""
    description = _config_fields(dataset)
    try:
        description["created_at"] = ReportStore(dataset.table_folder).first_report_at()
        description |= latest_load_fields(dataset) | _table_fields(dataset)
    except (PlatformError, OSError) as error:
        description["error"] = describe_error(error)
    problems = finder.dataset_problems(dataset.id)
    return description | {
        "status": _overall_status(description["status"], problems),
        "stale": next((problem.message for problem in problems if problem.kind == "stale_dataset"), None),
        "problems": [problem.to_dict() for problem in problems],
    }


def first_rows(dataset: DatasetSpec, count: int) -> list[dict[str, str | None]]:
    return as_text_rows(table_to_read(dataset).scan().head(count))


def as_text_rows(frame: pl.LazyFrame) -> list[dict[str, str | None]]:
    """A few rows for display, with every value as text."""
    return [{name: _as_text(value) for name, value in row.items()} for row in frame.collect().iter_rows(named=True)]


def _as_text(value: object) -> str | None:
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    return None if value is None else str(value)


def _config_fields(dataset: DatasetSpec) -> dict[str, Any]:
    """The fields from the YAML, and empty values for the others."""
    config = dataset.config
    project = dataset.project
    return {
        "id": dataset.id,
        "name": config.name or dataset.id,
        "space": dataset.space,
        **config.model_dump(include={"description", "owner", "classification", "sensitivity", "visibility", "labels"}),
        "mode": config.mode,
        "key": config.key,
        "source": config.source.type,
        "connector": dataset.connector,
        "connection": config.source.connection,
        "inputs": [upstream.id for upstream in dataset.inputs],
        "schedule": config.schedule and f"{config.schedule} ({dataset.timezone})",
        "yaml": project.relative_path(dataset.file),
        "dropzone": project.relative_path(dataset.dropzone) if config.takes_files else None,
        "table": f"{project.platform.storage}/{dataset.id}",
        **dict.fromkeys(["rows", "bytes", "batches", "version", "cursor", "backups"]),
        **dict.fromkeys(["created_at", "last_load", "status", "error"]),
        "columns": [],
    }


def latest_load_fields(dataset: DatasetSpec) -> dict[str, Any]:
    """The start and the status of the latest load, if there was one."""
    store = ReportStore(dataset.table_folder)
    latest = next((report for report in store.reports() if report.action not in ("check", "push")), None)
    if latest and latest.status == "success" and not latest.files:  # a refresh that found nothing new is no load
        latest = store.latest_with_files() or latest
    return {"last_load": latest.started_at, "status": latest.status} if latest else {}


def _table_fields(dataset: DatasetSpec) -> dict[str, Any]:
    """Before the first load, there are only the declared columns."""
    snapshot = table_to_read(dataset)
    columns = [
        {
            "name": column.name,
            "type": str(column.type) if column.type else None,
            "label": column.label,
            "description": column.description,
        }
        for column in (snapshot.columns or evolved_columns({}, {}, dataset.config)).values()
    ]
    if snapshot.version < 0:
        return {"columns": columns}
    fields: dict[str, Any] = {
        "rows": snapshot.row_count,
        "bytes": sum(file.size for file in snapshot.files),
        "batches": snapshot.ledger.state.batch_count,
        "version": snapshot.version,
        "cursor": _describe_cursor(snapshot.ledger.state.cursor),
        "backups": [backup.name for backup in list_backups(dataset.table_folder)],
        "columns": columns,
    }
    production = dataset.project.production
    if production and snapshot.folder.is_read_only:
        fields["table"] = f"{production.platform.storage}/{dataset.id}"
    return fields


def _describe_cursor(cursor: CursorState | None) -> str | None:
    if cursor is None or cursor.kind is None or cursor.greatest is None or cursor.start is None:
        return None
    greatest = value_at(int(cursor.greatest), cursor.kind)
    start = value_at(int(cursor.start), cursor.kind)
    return f"{greatest}; the next pull starts at {start}"


def _overall_status(latest_load_status: str | None, problems: list[Problem]) -> str | None:
    """The status of the latest load, but never better than the open problems."""
    kinds = {problem.kind for problem in problems}
    if latest_load_status == "running":
        return "running"
    if any(problem.kind == "stale_dataset" and not problem.is_pending for problem in problems):
        return "stale"
    if kinds - {*_WARNING_KINDS, "stale_dataset"}:
        return "failure"
    if "stale_dataset" in kinds:
        return "stale"
    if kinds or latest_load_status == "failure":  # that failure was dismissed, or left nothing open
        return "warning"
    return latest_load_status
