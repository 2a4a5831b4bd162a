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
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.grants import RoleGrant
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.server.site.browsing import (
    RELOAD_SECONDS,
    PageNumber,
    Reader,
    name_filter,
    paged,
    plain_check_text,
    plain_text,
    rechecked,
)
from dataset_platform.server.site.rendering import last_change, render
from dataset_platform.server.site.viewer import LoggedIn, Viewer

PAGE_SIZE = 25
SWEEP_WAIT_SECONDS = 1.0
_TABLE_FACTS = ("status", "rows", "last_load")
_WORST_FIRST = ("failure", "stale", "warning", "cancelled", "running", "success", None)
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
    sort: Literal["id", "name", "space", "owner", "status", "rows", "last_load"] = "name"
    desc: bool = False
    page: int = Field(1, ge=1)


@dataclass(frozen=True)
class _Listing:
    """What the catalog knows from the YAML alone, for the holders of some roles."""

    viewable: dict[str, DatasetSpec]
    closed: list[DatasetSpec]
    """Those that they can find but not open."""
    invalid_ids: list[str]
    """Those that they could open if the YAML had no mistake."""
    cards: dict[str, dict[str, Any]]
    """By id, what may be shown of all three kinds."""
    choices: dict[str, list[str]]
    """For each filter, the values that the viewable datasets have."""


@router.get("/")
def catalog(
    request: Request, viewer: LoggedIn, reader: Reader, query: Annotated[CatalogQuery, Query()]
) -> HTMLResponse:
    """The filters and the order go by the latest sweep. The datasets on the page are checked for changes."""
    needs_tables = bool(query.q or query.column or query.status or query.sort in _TABLE_FACTS)
    is_complete = _catch_up(request, viewer, reader, SWEEP_WAIT_SECONDS if needs_tables else 0) or not needs_tables
    ids = _matching_ids(viewer, reader, query)
    page, pages, skip = paged(len(ids), query.page, PAGE_SIZE)
    if (current := rechecked(request, viewer, ids[skip : skip + PAGE_SIZE])) is not viewer:
        viewer = current
        ids = _matching_ids(viewer, reader, query)
        page, pages, skip = paged(len(ids), query.page, PAGE_SIZE)
    shown = ids[skip : skip + PAGE_SIZE]
    listing = _listing(viewer)
    entries = reader.entries([listing.viewable[name] for name in shown if name in listing.viewable])
    by_id = {entry["id"]: entry for entry in entries}
    return _render_list(
        request,
        "catalog.html",
        is_complete=is_complete,
        query=query,
        entries=[by_id.get(name, listing.cards[name]) for name in shown],
        total=len(ids),
        page=page,
        pages=pages,
        choices=listing.choices,
    )


def _catch_up(request: Request, viewer: Viewer, reader: browsing.CatalogReader, timeout: float) -> bool:
    return reader.sweeper.catch_up(viewer.project, last_change(request), timeout)


def _render_list(request: Request, template: str, *, is_complete: bool, **context: Any) -> HTMLResponse:
    """While the first sweep is under way, the page says so, shows what is known, and reloads itself."""
    response = render(request, template, is_complete=is_complete, **context)
    if not is_complete:
        response.headers["Refresh"] = str(RELOAD_SECONDS)
    return response


def _matching_ids(viewer: Viewer, reader: browsing.CatalogReader, query: CatalogQuery) -> list[str]:
    """The datasets of all pages, in their order."""
    listing = _listing(viewer)
    filters = CatalogFilter(query.q, query.column.strip(), **query.model_dump(include=set(ATTRIBUTES)))
    found = reader.search(listing.viewable.values(), filters)
    swept = {}
    if query.status or query.sort in _TABLE_FACTS:
        swept = {entry["id"]: entry for entry in reader.swept_entries(found)}
    if query.status:
        ids = [name for name, entry in swept.items() if query.status == (entry["status"] or "none")]
    else:
        ids = [dataset.id for dataset in found] + [card["id"] for card in _closed_cards(listing, filters)]
    if query.status in ("", "failure") and _uses_only(filters, "words"):  # only their ids are known
        ids += [name for name in listing.invalid_ids if all(word in name.lower() for word in query.q.lower().split())]
    if query.sort == "status":
        ranks = dict.fromkeys(listing.invalid_ids, 0)
        ranks |= {name: _WORST_FIRST.index(entry["status"]) for name, entry in swept.items()}
        entries = [{"id": name, "status": ranks.get(name)} for name in ids]
    elif query.sort in _TABLE_FACTS:
        entries = [swept.get(name) or listing.cards[name] for name in ids]
    else:
        entries = [listing.cards[name] for name in ids]
    return [entry["id"] for entry in sorted_entries(entries, query.sort, descending=query.desc)]


def _listing(viewer: Viewer) -> _Listing:
    listings = _listings_by_roles(viewer.project)
    roles = tuple(viewer.roles)
    if roles not in listings:
        listings[roles] = _build_listing(viewer)
    return listings[roles]


@lru_cache(maxsize=1)
def _listings_by_roles(project: ProjectConfig) -> dict[tuple[RoleGrant, ...], _Listing]:
    """A `ProjectConfig` never changes: after an edit of the YAML or of the roles, requests get a new one."""
    return {}


def _build_listing(viewer: Viewer) -> _Listing:
    findable = viewer.datasets("find")
    viewable = viewer.datasets("view")
    cards: dict[str, dict[str, Any]] = {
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
    closed = [dataset for dataset in findable if not viewer.may("view", dataset)]
    invalid_ids = [name for name in viewer.project.ids if name not in cards and viewer.may("view", name)]
    empty_card = dict.fromkeys(["description", "owner", "space", "rows", "last_load"])
    cards |= {name: empty_card | {"id": name, "name": name, "is_invalid": True} for name in invalid_ids}
    return _Listing({dataset.id: dataset for dataset in viewable}, closed, invalid_ids, cards, choices)


def _uses_only(filters: CatalogFilter, *fields: str) -> bool:
    return all(name in fields for name, value in vars(filters).items() if value)


def _closed_cards(listing: _Listing, filters: CatalogFilter) -> list[dict[str, Any]]:
    """A search matches only what their cards show."""
    if not _uses_only(filters, "words", "space", "owner"):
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
    """Those of one dataset are current. Those of all are of the latest sweep."""
    is_complete = bool(dataset) or _catch_up(request, viewer, reader, SWEEP_WAIT_SECONDS)
    context = _problems_page(viewer, reader, dataset, kind, page)
    shown_ids = [dataset, *(problem["dataset"] for problem in context["problems"] if problem["dataset"])]
    if (current := rechecked(request, viewer, shown_ids)) is not viewer:
        context = _problems_page(current, reader, dataset, kind, page)
    return _render_list(request, "problems.html", is_complete=is_complete, **context)


def _problems_page(
    viewer: Viewer, reader: browsing.CatalogReader, dataset_id: str, kind: str, page: int
) -> dict[str, Any]:
    listing = _listing(viewer)
    if dataset_id:
        entries = reader.entries([viewer.dataset(dataset_id)])
        found = []
    else:
        entries = reader.swept_entries(listing.viewable.values())
        found = _problems_outside_entries(viewer, reader, listing.invalid_ids)
    found += [problem for entry in entries for problem in entry["problems"]]
    kinds = Counter(problem["kind"] for problem in found)
    found = [problem for problem in found if kind in ("", problem["kind"])]
    found.sort(key=lambda problem: problem["is_pending"])
    page, pages, skip = paged(len(found), page, PAGE_SIZE)
    shown = [shown_problem(viewer, listing.viewable.get(item["dataset"]), item) for item in found[skip:][:PAGE_SIZE]]
    statuses = Counter(entry["status"] for entry in entries)
    if not dataset_id:
        statuses["failure"] += len(listing.invalid_ids)
    return {"problems": shown, "statuses": statuses, "kinds": kinds, "kind": kind, "page": page, "pages": pages}


def _problems_outside_entries(
    viewer: Viewer, reader: browsing.CatalogReader, invalid_ids: list[str]
) -> list[dict[str, Any]]:
    found = browsing.problems_of_invalid(viewer.project, invalid_ids)
    if viewer.is_admin:
        found = reader.sweeper.project_problems + found
    else:  # the mistakes may be those of a hidden input, which only valid YAML would tell
        found = [
            replace(problem, message=_INVALID_SETTINGS, since=None)
            for problem in found
            if problem.kind == "invalid_config"
        ]
    return [problem.to_dict() for problem in found]


def shown_problem(viewer: Viewer, dataset: DatasetSpec | None, problem: dict[str, Any]) -> dict[str, Any]:
    """A problem for the macro that shows it. `dataset` is None if it has no page."""
    if dataset is None:
        is_invalid = problem["dataset"] and problem["kind"] == "invalid_config"
        return problem | {"spec": None, "plain_message": _INVALID_SETTINGS if is_invalid else problem["message"]}
    safe_names = name_filter(viewer, dataset)
    texts = {key: problem[key] and safe_names(problem[key]) for key in ("subject", "message", "next_step")}
    if problem["kind"] == "rejected_file":  # the link that dismisses it needs the name, which is the sender's own
        del texts["subject"]
    message = plain_text(problem["message"], problem["subject"])
    if problem["kind"] == "failing_check":
        message = "\n".join(map(plain_check_text, message.splitlines()))
        texts["rule"] = {rule.name: rule for rule in expand_checks(dataset.config.checks)}.get(problem["subject"])
    elif problem["kind"] == "stale_sink":
        message = message.replace(f"{dataset.id} has changes that were not pushed", "Changes are yet to be copied")
    return problem | texts | {"spec": dataset, "plain_message": safe_names(message), "safe_names": safe_names}
