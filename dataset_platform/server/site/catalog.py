"""The catalog, and the overview of open problems."""

from collections import Counter
from dataclasses import replace
from functools import lru_cache
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from dataset_platform.api import browsing
from dataset_platform.catalog.search import ATTRIBUTES, CatalogFilter, search_catalog, sorted_entries
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.server.site.browsing import PageNumber, Reader, name_filter, paged
from dataset_platform.server.site.rendering import render
from dataset_platform.server.site.viewer import LoggedIn, Viewer

PAGE_SIZE = 25
_INVALID_SETTINGS = "Its settings, or those of a dataset that it is built from, have a mistake."

router = APIRouter()


class CatalogQuery(BaseModel):
    """The parameters of the catalog's page."""

    q: str = ""
    column: str = ""
    space: str = ""
    owner: str = ""
    label: str = ""
    classification: str = ""
    sensitivity: str = ""
    connector: str = ""
    connection: str = ""
    status: Literal["", "success", "warning", "stale", "failure", "running", "cancelled", "none"] = ""
    sort: Literal["id", "name", "space", "owner", "rows", "last_load"] = "name"
    desc: bool = False
    page: int = Field(1, ge=1)


@router.get("/")
def catalog(
    request: Request, viewer: LoggedIn, reader: Reader, query: Annotated[CatalogQuery, Query()]
) -> HTMLResponse:
    """Only the datasets on the page are checked for changes, unless the filters or the order depend on the tables."""
    viewable = viewer.datasets("view")
    filters = CatalogFilter(query.q, query.column.strip(), **query.model_dump(include=set(ATTRIBUTES)))
    found = {dataset.id: dataset for dataset in reader.search(viewable, filters)}
    if query.status or query.sort in ("rows", "last_load"):
        entries = reader.entries(list(found.values()))
        entries = [entry for entry in entries if query.status in ("", entry["status"] or "none")]
    else:
        entries = list(map(_cards(viewer.project).__getitem__, found))
    if not query.status and len(viewable) < len(_cards(viewer.project)):
        entries += _closed_cards(viewer, filters)
    page, pages, skip = paged(len(entries), query.page, PAGE_SIZE)
    shown = sorted_entries(entries, query.sort, descending=query.desc)[skip : skip + PAGE_SIZE]
    current = {
        entry["id"]: entry for entry in reader.entries([found[card["id"]] for card in shown if card["id"] in found])
    }
    return render(
        request,
        "catalog.html",
        query=query,
        entries=[current.get(card["id"], card) for card in shown],
        total=len(entries),
        page=page,
        pages=pages,
        choices=_choices(viewer.project, tuple(dataset.id for dataset in viewable)),
    )


@lru_cache(maxsize=1)
def _cards(project: ProjectConfig) -> dict[str, dict[str, Any]]:
    """By id, what may be shown of each valid dataset to those who can only find it."""
    datasets, _ = project.datasets()
    return {
        dataset.id: {
            "id": dataset.id,
            "name": dataset.config.name or dataset.id,
            "description": dataset.config.description,
            "owner": dataset.config.owner,
            "space": dataset.space,
            "rows": None,
            "last_load": None,
        }
        for dataset in datasets
    }


def _closed_cards(viewer: Viewer, filters: CatalogFilter) -> list[dict[str, Any]]:
    """The datasets that the viewer can find but not open. A search matches only what their cards show."""
    by_card = CatalogFilter(space=filters.space, owner=filters.owner)
    if any(vars(replace(filters, words=None, space=None, owner=None)).values()):
        return []
    closed = [dataset for dataset in viewer.datasets("find") if not viewer.may("view", dataset)]
    cards = [_cards(viewer.project)[dataset.id] for dataset in search_catalog(closed, by_card)]
    for word in (filters.words or "").casefold().split():
        cards = [
            card for card in cards if word in f"{card['id']} {card['name']} {card['description'] or ''}".casefold()
        ]
    return cards


@lru_cache(maxsize=16)
def _choices(project: ProjectConfig, dataset_ids: tuple[str, ...]) -> dict[str, list[str]]:
    """For each filter, the values that these datasets have."""
    datasets = list(map(project.dataset, dataset_ids))
    return {
        name: sorted({value for dataset in datasets for value in values_of(dataset) if value}, key=str.casefold)
        for name, values_of in ATTRIBUTES.items()
    }


@router.get("/problems")
def problems(
    request: Request, viewer: LoggedIn, reader: Reader, kind: str = "", dataset: str = "", page: PageNumber = 1
) -> HTMLResponse:
    datasets = [viewer.dataset(dataset)] if dataset else viewer.datasets("view")
    entries = reader.entries(datasets)
    found = [] if dataset else _problems_outside_entries(viewer, datasets)
    found += [problem for entry in entries for problem in entry["problems"]]
    kinds = Counter(problem["kind"] for problem in found)
    found = [problem for problem in found if kind in ("", problem["kind"])]
    found.sort(key=lambda problem: problem["is_pending"])
    page, pages, skip = paged(len(found), page, PAGE_SIZE)
    by_id = {spec.id: spec for spec in datasets}
    return render(
        request,
        "problems.html",
        problems=[
            shown_problem(viewer, by_id.get(problem["dataset"]), problem) for problem in found[skip : skip + PAGE_SIZE]
        ],
        statuses=Counter(entry["status"] for entry in entries),
        kinds=kinds,
        kind=kind,
        page=page,
        pages=pages,
    )


def _problems_outside_entries(viewer: Viewer, valid: list[DatasetSpec]) -> list[dict[str, Any]]:
    valid_ids = {dataset.id for dataset in valid}
    invalid_ids = [name for name in viewer.project.ids if name not in valid_ids and viewer.may("view", name)]
    found = browsing.problems_outside_entries(viewer.project, invalid_ids, of_project=viewer.is_admin)
    if not viewer.is_admin:  # the mistakes may be those of a hidden input, which only valid YAML would tell
        found = [
            replace(problem, message=_INVALID_SETTINGS, since=None)
            for problem in found
            if problem.kind == "invalid_config"
        ]
    return [problem.to_dict() for problem in found]


def shown_problem(viewer: Viewer, dataset: DatasetSpec | None, problem: dict[str, Any]) -> dict[str, Any]:
    """A problem for the macro that shows it. `dataset` is None if it has no page."""
    if dataset is None:
        return problem | {"spec": None}
    safe_names = name_filter(viewer, dataset)
    texts = {key: problem[key] and safe_names(problem[key]) for key in ("subject", "message", "next_step")}
    if problem["kind"] == "rejected_file":  # the link that dismisses it needs the name, which is the sender's own
        del texts["subject"]
    return problem | texts | {"spec": dataset}
