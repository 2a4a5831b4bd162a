"""The catalog, and the overview of open problems."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from dataset_platform.api import browsing
from dataset_platform.catalog.search import ATTRIBUTES, CatalogFilter, search_catalog, sorted_entries
from dataset_platform.config.access.roles import Person
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.server.site.browsing import PageNumber, Reader, name_filter, paged, plain_text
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


@dataclass(frozen=True)
class _Listing:
    """What the catalog knows from the YAML alone, for the holders of some roles."""

    viewable: list[DatasetSpec]
    closed: list[DatasetSpec]
    """Those that they can find but not open."""
    cards: dict[str, dict[str, Any]]
    """By id, what may be shown of both kinds."""
    choices: dict[str, list[str]]
    """For each filter, the values that the viewable datasets have."""


@router.get("/")
def catalog(
    request: Request, viewer: LoggedIn, reader: Reader, query: Annotated[CatalogQuery, Query()]
) -> HTMLResponse:
    """Only the datasets on the page are checked for changes, unless the filters or the order depend on the tables."""
    listing = _listing(viewer.project, viewer.person)
    filters = CatalogFilter(query.q, query.column.strip(), **query.model_dump(include=set(ATTRIBUTES)))
    found = {dataset.id: dataset for dataset in reader.search(listing.viewable, filters)}
    if query.status or query.sort == "last_load":
        entries = reader.entries(list(found.values()))
        entries = [entry for entry in entries if query.status in ("", entry["status"] or "none")]
    elif query.sort == "rows":
        row_counts = reader.row_counts(list(found.values()))
        entries = [{"id": dataset_id, "rows": rows} for dataset_id, rows in zip(found, row_counts, strict=True)]
    else:
        entries = [listing.cards[dataset_id] for dataset_id in found]
    if not query.status:
        entries += _closed_cards(listing, filters)
    page, pages, skip = paged(len(entries), query.page, PAGE_SIZE)
    shown = [entry["id"] for entry in sorted_entries(entries, query.sort, descending=query.desc)[skip:][:PAGE_SIZE]]
    current = {entry["id"]: entry for entry in reader.entries([found[name] for name in shown if name in found])}
    return render(
        request,
        "catalog.html",
        query=query,
        entries=[current.get(name, listing.cards[name]) for name in shown],
        total=len(entries),
        page=page,
        pages=pages,
        choices=listing.choices,
    )


@lru_cache(maxsize=16)
def _listing(project: ProjectConfig, person: Person) -> _Listing:
    """A `ProjectConfig` never changes: after an edit of the YAML or of the roles, requests get a new one."""
    viewer = Viewer(person, project)
    findable = viewer.datasets("find")
    viewable = viewer.datasets("view")
    cards = {
        dataset.id: {
            "id": dataset.id,
            "name": dataset.config.name or dataset.id,
            "description": dataset.config.description,
            "owner": dataset.config.owner,
            "space": dataset.space,
            "rows": None,
            "last_load": None,
        }
        for dataset in findable
    }
    choices = {
        name: sorted({value for dataset in viewable for value in values_of(dataset) if value}, key=str.casefold)
        for name, values_of in ATTRIBUTES.items()
    }
    return _Listing(viewable, [dataset for dataset in findable if not viewer.may("view", dataset)], cards, choices)


def _closed_cards(listing: _Listing, filters: CatalogFilter) -> list[dict[str, Any]]:
    """A search matches only what their cards show."""
    if any(vars(replace(filters, words=None, space=None, owner=None)).values()):
        return []
    cards = [listing.cards[dataset.id] for dataset in search_catalog(listing.closed, replace(filters, words=None))]
    for word in (filters.words or "").casefold().split():
        cards = [
            card for card in cards if word in f"{card['id']} {card['name']} {card['description'] or ''}".casefold()
        ]
    return cards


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
        return problem | {"spec": None, "plain_message": problem["message"]}
    safe_names = name_filter(viewer, dataset)
    texts = {key: problem[key] and safe_names(problem[key]) for key in ("subject", "message", "next_step")}
    if problem["kind"] == "rejected_file":  # the link that dismisses it needs the name, which is the sender's own
        del texts["subject"]
    plain_message = safe_names(plain_text(problem["message"], problem["subject"]))
    return problem | texts | {"spec": dataset, "plain_message": plain_message}
