"""The history of runs with their reports, a dataset's batches and backups, and the backups of masking in place."""

import json
import re
from collections.abc import Sequence
from datetime import UTC, date, datetime, time
from typing import Annotated, Any, Literal

from fastapi import APIRouter, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from dataset_platform import api
from dataset_platform.api import browsing
from dataset_platform.config.project import DatasetSpec
from dataset_platform.server.site.browsing import (
    PageNumber,
    Reader,
    name_filter,
    paged,
    plain_check_text,
    plain_text,
    rechecked,
    render_dataset,
)
from dataset_platform.server.site.rendering import render
from dataset_platform.server.site.viewer import LoggedIn, Viewer
from dataset_platform.store.reports.report import Message, Report, ReportStatus

PAGE_SIZE = 50

router = APIRouter()


class HistoryQuery(BaseModel):
    """The parameters of a list of runs. Both days are included, and are in UTC."""

    q: str = ""
    status: ReportStatus | Literal[""] = ""
    since: date | Literal[""] = ""
    until: date | Literal[""] = ""
    page: int = Field(1, ge=1)


@router.get("/history")
def history(
    request: Request, viewer: LoggedIn, reader: Reader, query: Annotated[HistoryQuery, Query()]
) -> HTMLResponse:
    viewer = rechecked(request, viewer)
    return render(request, "history.html", **_runs(viewer, reader, viewer.datasets("view"), query))


@router.get("/catalog/{dataset_id}/history")
def dataset_history(
    request: Request, viewer: LoggedIn, reader: Reader, dataset_id: str, query: Annotated[HistoryQuery, Query()]
) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id)
    return render_dataset(request, "dataset_history.html", viewer, dataset, **_runs(viewer, reader, [dataset], query))


def _runs(
    viewer: Viewer, reader: browsing.CatalogReader, datasets: Sequence[DatasetSpec], query: HistoryQuery
) -> dict[str, Any]:
    """The totals count the runs of every status that match the rest of the query."""
    since = datetime.combine(query.since, time.min, UTC) if query.since else None
    until = datetime.combine(query.until, time.max, UTC) if query.until else None
    runs = reader.runs(datasets, query.q, since, until)
    totals = dict(runs["status"].value_counts().rows())
    if query.status:
        runs = runs.filter(status=query.status)
    page, pages, skip = paged(runs.height, query.page, PAGE_SIZE)
    shown = runs.slice(skip, PAGE_SIZE).to_dicts()
    for run in shown:
        dataset = viewer.project.dataset(run["dataset"])
        safe_names = name_filter(viewer, dataset)
        run |= {"name": dataset.config.name or dataset.id, "by": safe_names(run["by"])}
    return {"runs": shown, "totals": totals, "query": query, "page": page, "pages": pages}


@router.get("/catalog/{dataset_id}/history/{load_id}")
def report(request: Request, viewer: LoggedIn, dataset_id: str, load_id: str, page: PageNumber = 1) -> HTMLResponse:
    """The pages are those of its files, the rejected ones first."""
    dataset = viewer.dataset(dataset_id)
    found = api.reading.report(dataset, load_id)
    if found is None:
        raise HTTPException(404, "This dataset has no such run.")
    may_see_values = viewer.may("view_sensitive", dataset)
    former_inputs = _former_inputs(viewer, found)
    safe_names = name_filter(rechecked(request, viewer, former_inputs), dataset, former_inputs)

    def text_of(message: Message) -> str:
        return safe_names(message.message if may_see_values else message.without_values)

    files = sorted(found.files, key=lambda file: file.status != "rejected")
    page, pages, skip = paged(len(files), page, PAGE_SIZE)
    return render_dataset(
        request,
        "report.html",
        viewer,
        dataset,
        report=found,
        files=files[skip : skip + PAGE_SIZE],
        text_of=text_of,
        plain_text=plain_text,
        plain_check_text=plain_check_text,
        safe_names=safe_names,
        may_see_values=may_see_values,
        page=page,
        pages=pages,
    )


def _former_inputs(viewer: Viewer, report: Report) -> set[str]:
    """The datasets that the settings named at the time, which today's YAML may no longer do."""
    source = report.config.get("source", {})
    named = [source.get(key) for key in ("sql", "dataset", "datasets", "inputs", "parent")]
    named += [check.get("references") for check in report.config.get("checks", ())]
    return set(re.findall(r"\w+", json.dumps(list(filter(None, named))).replace("\\n", " ").lower())).intersection(
        map(str.lower, viewer.project.ids)
    )


@router.get("/catalog/{dataset_id}/batches")
def batches(request: Request, viewer: LoggedIn, dataset_id: str, page: PageNumber = 1) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id)
    newest_first = api.reading.batches(dataset)[::-1]
    page, pages, skip = paged(len(newest_first), page, PAGE_SIZE)
    shown = newest_first[skip : skip + PAGE_SIZE]
    return render_dataset(
        request, "dataset_batches.html", viewer, dataset, batches=shown, total=len(newest_first), page=page, pages=pages
    )


@router.get("/catalog/{dataset_id}/backups")
def backups(request: Request, viewer: LoggedIn, dataset_id: str) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id)
    newest_first = api.changes.list_backups(dataset)[::-1]
    return render_dataset(request, "dataset_backups.html", viewer, dataset, backups=newest_first)


@router.get("/masking")
def masking(request: Request, viewer: LoggedIn) -> HTMLResponse:
    if not viewer.is_admin:
        raise HTTPException(403, "Only an admin of all datasets may see the masked databases.")
    connections = [
        {"name": name, "jobs": jobs[::-1], "backups": api.masking.list_backups(viewer.project, name)[::-1]}
        for name, jobs in browsing.masking_jobs(viewer.project).items()
        if jobs
    ]
    return render(request, "masking.html", connections=connections)
