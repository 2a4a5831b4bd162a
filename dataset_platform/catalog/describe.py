"""What there is to know about a dataset, from its YAML, its table and its latest report.

A dataset's entry in `dsp list` and `dsp show`, whose status is never better than its open problems.
"""

import base64
from typing import Any

import polars as pl

from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.sources.pulls.cursors import value_at
from dataset_platform.store.backups import list_backups
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot


def describe_dataset(dataset: DatasetSpec) -> dict[str, Any]:
    """If the table cannot be read, `error` says why and the facts of the YAML remain."""
    config, project = dataset.config, dataset.project
    facts: dict[str, Any] = {
        "id": dataset.id,
        "name": config.name or dataset.id,
        "space": dataset.space,
        **config.model_dump(include={"description", "owner", "classification", "sensitivity", "visibility", "labels"}),
        "mode": config.mode,
        "key": config.key,
        "source": config.source.type,
        "connector": dataset.connector,
        "connection": config.source.connection,
        "inputs": [each.id for each in dataset.inputs],
        "schedule": config.schedule and f"{config.schedule} ({dataset.timezone})",
        "yaml": project.relative_path(dataset.file),
        "dropzone": project.relative_path(dataset.dropzone) if config.takes_files else None,
        "table": f"{project.platform.storage}/{dataset.id}",
        **dict.fromkeys(["rows", "bytes", "batches", "version", "cursor", "backups", "last_load", "status", "error"]),
        "columns": [],
    }
    try:
        return facts | _latest_load(dataset) | _table_facts(dataset)
    except PlatformError as error:
        return facts | {"error": str(error)}
    except OSError as error:
        return facts | {"error": f"The storage failed: {error.strerror}."}


def _latest_load(dataset: DatasetSpec) -> dict[str, Any]:
    history = ReportStore(dataset.table_folder)
    latest = next((report for report in history.reports() if report.action not in ("check", "push")), None)
    if latest and latest.status == "success" and not latest.files:  # a refresh that found nothing new is no load
        latest = history.latest_with_files() or latest
    return {"last_load": latest.started_at, "status": latest.status} if latest else {}


def _table_facts(dataset: DatasetSpec) -> dict[str, Any]:
    snapshot = Snapshot(dataset.table_folder)
    columns = [
        {"name": c.name, "type": c.type and str(c.type), "label": c.label, "description": c.description}
        for c in (snapshot.columns or evolved_columns({}, {}, dataset.config)).values()
    ]
    if snapshot.version < 0:
        return {"columns": columns}
    return {
        "rows": snapshot.row_count,
        "bytes": sum(file.size for file in snapshot.files),
        "batches": snapshot.ledger.state.batch_count,
        "version": snapshot.version,
        "cursor": _cursor(snapshot.ledger.state.position),
        "backups": [backup.name for backup in list_backups(dataset.table_folder)],
        "columns": columns,
    }


def _cursor(position: CursorState | None) -> str | None:
    if position is None or position.kind is None or position.greatest is None or position.start is None:
        return None
    greatest, start = (value_at(int(point), position.kind) for point in (position.greatest, position.start))
    return f"{greatest}; the next pull starts at {start}"


def first_rows(dataset: DatasetSpec, count: int) -> list[dict[str, str | None]]:
    return as_text_rows(Snapshot(dataset.table_folder).scan().head(count))


def as_text_rows(frame: pl.LazyFrame) -> list[dict[str, str | None]]:
    rows = frame.collect()
    return [{name: _text(value) for name, value in row.items()} for row in rows.iter_rows(named=True)]


def _text(value: object) -> str | None:
    return None if value is None else base64.b64encode(value).decode() if isinstance(value, bytes) else str(value)


_WARNINGS: tuple[ProblemKind, ...] = ("quarantined_rows", "failing_check", "stale_sink")


def describe_with_problems(dataset: DatasetSpec, finder: ProblemFinder) -> dict[str, Any]:
    facts, problems = describe_dataset(dataset), finder.dataset_problems(dataset.id)
    stale = next((problem.message for problem in problems if problem.kind == "stale_dataset"), None)
    status = _status(facts["status"], problems)
    return facts | {"status": status, "stale": stale, "problems": [problem.to_dict() for problem in problems]}


def _status(of_latest_load: str | None, problems: list[Problem]) -> str | None:
    kinds = {problem.kind for problem in problems}
    if of_latest_load == "running":
        return "running"
    if any(problem.kind == "stale_dataset" and not problem.is_pending for problem in problems):
        return "stale"
    if kinds - {*_WARNINGS, "stale_dataset"}:
        return "failure"
    if "stale_dataset" in kinds:
        return "stale"
    if kinds or of_latest_load == "failure":  # that failure was dismissed, or left nothing open
        return "warning"
    return of_latest_load
