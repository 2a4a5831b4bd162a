"""A dataset's overview, its columns with their profile, its quality, and how to connect to it."""

from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import polars as pl
from cronsim import CronSim
from fastapi import APIRouter, Request
from fastapi.responses import HTMLResponse

from dataset_platform import api
from dataset_platform.api import browsing
from dataset_platform.api.publishing import publishing_refusal
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.config.models.connections.databases import SqlConnection, dialect_of
from dataset_platform.config.project import DatasetSpec, InvalidConfig
from dataset_platform.server.auth import public_url
from dataset_platform.server.odata.edm import entity_set_name
from dataset_platform.server.site.browsing import RELOAD_SECONDS, PageNumber, Reader, paged, render_dataset, yaml_lines
from dataset_platform.server.site.catalog import shown_problem
from dataset_platform.server.site.viewer import LoggedIn, Viewer

MAX_PROBLEMS_SHOWN = 5
COLUMNS_PER_PAGE = 100
MAX_TREND_POINTS = 60
PROFILE_WAIT_SECONDS = 2.0

router = APIRouter(prefix="/catalog/{dataset_id}")


@router.get("")
def overview(request: Request, viewer: LoggedIn, reader: Reader, dataset_id: str) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id, "find")
    if not viewer.may("view", dataset):
        return render_dataset(request, "dataset_closed.html", viewer, dataset, status_code=403)
    (entry,) = reader.entries([dataset])
    config = dataset.config
    missing: dict[str, Any] = {}
    if not config.description:
        missing["description"] = "What one row is, and where it comes from."
    if not config.owner:
        missing["owner"] = viewer.email or "name@example.com"
    if not config.labels:
        missing["labels"] = ["keyword"]
    return render_dataset(
        request,
        "dataset.html",
        viewer,
        dataset,
        entry=entry,
        schedule=config.schedule and CronSim(config.schedule, datetime.now(UTC)).explain(),
        problems=[shown_problem(viewer, dataset, problem) for problem in entry["problems"][:MAX_PROBLEMS_SHOWN]],
        inputs=_neighbours(viewer, reader, entry["inputs"]),
        consumers=_neighbours(viewer, reader, browsing.consumers(dataset)),
        lines=yaml_lines(missing),
    )


def _neighbours(viewer: Viewer, reader: browsing.CatalogReader, ids: list[str]) -> list[dict[str, Any]]:
    """Those that the viewer can find, with the status of those that they may open."""
    found = []
    for dataset_id in ids:
        if viewer.may("find", dataset_id):
            with suppress(InvalidConfig):
                found.append(viewer.project.dataset(dataset_id))
    entries = reader.entries([dataset for dataset in found if viewer.may("view", dataset)])
    by_id = {entry["id"]: entry for entry in entries}
    return [by_id.get(dataset.id, {"id": dataset.id, "name": dataset.config.name or dataset.id}) for dataset in found]


@router.get("/columns")
def columns(request: Request, viewer: LoggedIn, reader: Reader, dataset_id: str, page: PageNumber = 1) -> HTMLResponse:
    """While a large table's profile is being computed, the page shows the rest and reloads itself."""
    dataset = viewer.dataset(dataset_id)
    snapshot = api.reading.snapshot(dataset)
    hidden = viewer.hidden_columns(dataset, snapshot)
    described = list(browsing.described_columns(dataset, snapshot).values())
    page, pages, skip = paged(len(described), page, COLUMNS_PER_PAGE)
    has_profile = bool(snapshot.row_count) and viewer.may("view_rows", dataset)
    profile = reader.profile(dataset, snapshot, viewer.caller(), PROFILE_WAIT_SECONDS) if has_profile else None
    is_waiting = has_profile and profile is None
    undescribed = [column.name for column in described if not column.description][:3]
    missing = {name: {"description": "What it means."} for name in undescribed}
    response = render_dataset(
        request,
        "dataset_columns.html",
        viewer,
        dataset,
        columns=described[skip : skip + COLUMNS_PER_PAGE],
        hidden=hidden,
        profiles={column.name: column for column in profile.columns if column.name not in hidden} if profile else {},
        row_count=snapshot.row_count,
        is_waiting=is_waiting,
        page=page,
        pages=pages,
        lines=yaml_lines({"columns": missing}) if missing else "",
    )
    if is_waiting:
        response.headers["Refresh"] = str(RELOAD_SECONDS)
    return response


@router.get("/quality")
def quality(request: Request, viewer: LoggedIn, reader: Reader, dataset_id: str) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id)
    (entry,) = reader.entries([dataset])
    runs = reader.runs([dataset]).reverse()
    changes = runs.filter("changed", pl.col("table_rows").is_not_null()).tail(MAX_TREND_POINTS)
    results = runs.select("id", "started_at", "checks").explode("checks").drop_nulls("checks").unnest("checks")
    failing = {problem["subject"] for problem in entry["problems"] if problem["kind"] == "failing_check"}
    rules = expand_checks(dataset.config.checks)
    checks = []
    for rule in rules:
        trend = results.filter(name=rule.name).tail(MAX_TREND_POINTS)
        if rule.kind == "freshness" and rule.columns and viewer.hidden_columns(dataset).intersection(rule.columns):
            trend = trend.with_columns(measured=None)  # the age reveals the column's newest value
        checks.append({"rule": rule, "is_failing": rule.name in failing, "trend": trend.to_dicts()})
    return render_dataset(
        request,
        "dataset_quality.html",
        viewer,
        dataset,
        changes=changes.select("id", "started_at", "table_rows").to_dicts(),
        checks=checks,
        lines=yaml_lines(_suggested_checks(dataset, rules)),
    )


def _suggested_checks(dataset: DatasetSpec, rules: list[CheckRule]) -> dict[str, Any]:
    kinds = {rule.kind for rule in rules}
    checks: list[dict[str, Any]] = []
    if "freshness" not in kinds:
        checks.append({"freshness": "7d", "severity": "warn"})
    if "max_change" not in kinds and dataset.config.load_mode.replaces:
        checks.append({"max_change": "20%"})
    if "row_count" not in kinds:
        checks.append({"min_rows": 1})
    return {"checks": checks} if checks else {}


@router.get("/connect")
def connect(request: Request, viewer: LoggedIn, dataset_id: str) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id)
    sinks = []
    for sink in dataset.config.sinks.values():
        connection = viewer.project.connection(sink.connection)
        dialect = dialect_of(connection.url) if isinstance(connection, SqlConnection) else None
        sinks.append({"connection": sink.connection, "table": sink.table or dataset.id, "dialect": dialect})
    return render_dataset(
        request,
        "dataset_connect.html",
        viewer,
        dataset,
        server=public_url(request),
        entity_set=entity_set_name(dataset),
        is_published=not publishing_refusal(dataset, "read"),
        sinks=sinks,
        lines=yaml_lines({"sinks": {"reports": {"connection": "your_database"}}}),
    )
