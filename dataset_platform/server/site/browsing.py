"""What the pages that only read have in common: the process's cache, paging, and texts that name other datasets."""

import math
import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import yaml
from fastapi import Depends, Query, Request
from fastapi.responses import HTMLResponse

from dataset_platform.api import browsing
from dataset_platform.config.project import DatasetSpec
from dataset_platform.server.api.catalog import catalog_reader
from dataset_platform.server.site.rendering import render
from dataset_platform.server.site.viewer import Viewer
from dataset_platform.server.site.wording import plain_message
from dataset_platform.store.reports.report import Message
from dataset_platform.text import counted

RELOAD_SECONDS = 3
_UNITS = {"h": "hour", "d": "day", "w": "week", "y": "year"}
_CHECK_REWORDINGS: dict[str, str | Callable[[re.Match[str]], str]] = {
    r"^The (?:table|load)[:,] (\w)": lambda match: match[1].upper(),
    r", which (?:fails|passes) check \w+": "",
    r"the (\d+)([hdwy]) of check \w+": lambda match: f"the limit of {counted(int(match[1]), _UNITS[match[2]])}",
    r"the (\S+) of check \w+": r"the limit of \1",
    r"\b(passes|for|failed) check \w+": r"\1 the check",
}
Reader = Annotated[browsing.CatalogReader, Depends(catalog_reader)]
PageNumber = Annotated[int, Query(ge=1, le=10**12)]


async def narrow_checks(request: Request) -> None:
    """Of the datasets' YAML, the request checks only that of its own. A page that shows others calls `rechecked`."""
    dataset_id = request.path_params.get("dataset_id")
    request.state.shown_ids = [dataset_id] if dataset_id else []


def rechecked(request: Request, viewer: Viewer, dataset_ids: Iterable[str] | None = None) -> Viewer:
    """The same viewer, unless the YAML of one of these datasets has changed. By default it checks all."""
    project = request.app.state.projects.current(dataset_ids)
    if project is not viewer.project:
        viewer = Viewer(viewer.person, project)
        request.state.project = project
        request.state.viewer = viewer
    return viewer


def paged(total: int, page: int, size: int) -> tuple[int, int, int]:
    """The page, the number of pages, and how many items come before it. A page beyond the end is the last."""
    pages = max(1, math.ceil(total / size))
    page = min(page, pages)
    return page, pages, (page - 1) * size


def name_filter(viewer: Viewer, dataset: DatasetSpec, other_ids: Iterable[str] = ()) -> Callable[[str], str]:
    """A function that takes out of a text about this dataset the ids of related ones that the viewer cannot find."""
    if viewer.is_admin:
        return str
    related = {*browsing.related_ids(dataset), *map(str.lower, other_ids)}
    hidden = [re.escape(lower_id) for lower_id in related if not viewer.may("find", lower_id)]
    if not hidden:
        return str
    pattern = re.compile(rf"\b(?:refresh_)?(?:{'|'.join(hidden)})\b", re.IGNORECASE)  # a schedule is named after one
    return lambda text: pattern.sub("(another dataset)", text)


def plain_text(text: str, file_name: str | None = None) -> str:
    """Stored messages, one to a line, without their advice for engineers and without the file's name at their start."""
    if file_name:
        start = f"(?m)^{re.escape(file_name)}"
        text = re.sub(f"{start}, ([a-z])", lambda match: match[1].upper(), text)
        text = re.sub(f"{start}: ", "This file: ", text)
    return "\n".join(plain_message(Message.plain(line), {}) for line in text.splitlines())


def plain_check_text(text: str) -> str:
    """A check's stored message, for a place that names the check already."""
    parts = re.split(r'("(?:[^"\\]|\\.)*")', text)  # what it quotes stays as it is
    for pattern, words in _CHECK_REWORDINGS.items():
        parts[::2] = [re.sub(pattern, words, part) for part in parts[::2]]
    return "".join(parts)


def render_dataset(
    request: Request, template: str, viewer: Viewer, dataset: DatasetSpec, **context: Any
) -> HTMLResponse:
    """One of a dataset's pages, with what its header and its links need."""
    yaml_path = viewer.project.relative_path(dataset.file)
    shared: dict[str, Any] = {
        "dataset": dataset,
        "home": f"/catalog/{dataset.id}",
        "yaml_path": yaml_path,
        "yaml_url": browsing.file_url(viewer.project, yaml_path),
        "dagster_url": browsing.dagster_url(viewer.project),
        "safe_names": name_filter(viewer, dataset),
    }
    return render(request, template, **shared | context)


def yaml_lines(settings: dict[str, Any]) -> str:
    return yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, width=100) if settings else ""
