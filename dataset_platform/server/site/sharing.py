"""Exports, and share links with their counts. Neither holds a column that its maker may not see."""

from collections.abc import AsyncIterator
from datetime import timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Form, HTTPException, Request, Response
from pydantic import BaseModel

from dataset_platform.api import actions, keys, people, sending
from dataset_platform.api.caller import Caller
from dataset_platform.api.publishing import SHARE_PATH, publishing_refusal
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.settings import DialectName, ExportFormat, ExportSettings, Quoting
from dataset_platform.server.api.downloads import ExportResponse
from dataset_platform.server.auth import public_url
from dataset_platform.server.limits import limits_of
from dataset_platform.server.site.actions import TOO_OLD, Confirmation, add_action
from dataset_platform.server.site.rendering import redirect, render
from dataset_platform.server.site.viewer import LoggedIn, Viewer
from dataset_platform.store.snapshot import Snapshot, table_to_read

router = APIRouter()
LINK_DAYS = (1, 7, 30, 90)
MAX_ROWS_FOR_WORKBOOK = 100_000
"""For a larger table the form suggests CSV."""
_MAX_BATCH_DIGITS = 18


class ExportForm(BaseModel):
    """The options of an export. A checkbox that is off is not sent."""

    columns: list[str] = []
    format: ExportFormat = "csv"
    batches: str = ""
    rule: str = ""
    zip: bool = False
    labels: bool = False
    delimiter: Literal[",", ";", "tab", "|"] = ","
    quote: Quoting = "text"
    bom: bool = False
    dialect: DialectName = "postgres"

    def settings(self) -> ExportSettings:
        """The form shows the options of all formats, and those of the others are left out."""
        names = {"csv": {"labels", "delimiter", "quote", "bom"}, "xlsx": {"labels"}, "sql": {"dialect"}}
        return ExportSettings(self.format, self.zip, **self.model_dump(include=names.get(self.format, set())))

    def batch_numbers(self) -> list[int]:
        words = self.batches.replace(",", " ").split()
        if not all(word.isdecimal() and len(word) <= _MAX_BATCH_DIGITS for word in words):
            raise ConfigError("Give batches as numbers, such as 3, 4.")
        return list(map(int, words))


class ShareForm(BaseModel):
    """A new share link."""

    question: str = ""
    name: str = ""
    days: int = 7
    columns: list[str] = []


def _visible_columns(viewer: Viewer, dataset: DatasetSpec, snapshot: Snapshot) -> list[str]:
    hidden = viewer.hidden_columns(dataset, snapshot)
    return [name for name in snapshot.columns if name not in hidden]


def _require_visible(chosen: list[str], visible: list[str]) -> None:
    """An empty choice must never stand for all columns."""
    if not chosen:
        raise ConfigError("Choose at least one column.")
    if not set(chosen) <= set(visible):
        raise ConfigError("One of those columns is gone, or is not open to you. Choose again.")


@router.get("/catalog/{dataset_id}/export")
def export_page(request: Request, viewer: LoggedIn, dataset_id: str, batch: str = "") -> Response:
    dataset = viewer.dataset(dataset_id, "view_rows")
    is_small = table_to_read(dataset).row_count <= MAX_ROWS_FOR_WORKBOOK
    form = ExportForm(format="xlsx" if is_small else "csv", labels=True, batches=batch)
    return _export_page(request, viewer, dataset, form)


def _export_page(request: Request, viewer: Viewer, dataset: DatasetSpec, form: ExportForm, error: str = "") -> Response:
    snapshot = table_to_read(dataset)
    visible = _visible_columns(viewer, dataset, snapshot)
    return render(
        request,
        "export.html",
        422 if error else 200,
        dataset=dataset,
        form=form,
        error=error,
        columns=[snapshot.columns[name] for name in visible],
        chosen=form.columns if error else visible,
        hidden_count=len(snapshot.columns) - len(visible),
        row_count=snapshot.row_count,
        rules=_masking_rules(viewer, dataset),
    )


def _masking_rules(viewer: Viewer, dataset: DatasetSpec) -> list[str]:
    """A rule may choose rows by a hidden column, so only those who see all columns get any."""
    return list(dataset.project.platform.masking) if viewer.may("view_sensitive", dataset) else []


async def _download_slot(request: Request, viewer: LoggedIn) -> AsyncIterator[None]:
    async with limits_of(request).downloads.hold(viewer.id):
        yield


@router.post("/catalog/{dataset_id}/export", dependencies=[Depends(_download_slot)])
def export(request: Request, viewer: LoggedIn, dataset_id: str, form: Annotated[ExportForm, Form()]) -> Response:
    dataset = viewer.dataset(dataset_id, "view_rows")
    snapshot = table_to_read(dataset)
    try:
        _require_visible(form.columns, _visible_columns(viewer, dataset, snapshot))
        if form.rule and form.rule not in _masking_rules(viewer, dataset):
            raise ConfigError("That masking is not open to you.")
        settings = form.settings()
        chunks = sending.stream_export(
            dataset, viewer.caller(), snapshot, settings, form.columns, form.batch_numbers(), form.rule or None
        )
    except PlatformError as error:
        return _export_page(request, viewer, dataset, form, error.reason)
    return ExportResponse(chunks, settings.file_name(dataset.id), settings.media_type)


def _links_of(dataset: DatasetSpec) -> list[dict[str, Any]]:
    """Newest first."""
    return [link for link in reversed(keys.list_keys(dataset.project, "link")) if dataset.id in link["datasets"]]


@router.get("/catalog/{dataset_id}/share")
def share_page(request: Request, viewer: LoggedIn, dataset_id: str) -> Response:
    return _share_page(request, viewer, viewer.dataset(dataset_id, "admin"), ShareForm())


def _share_page(
    request: Request, viewer: Viewer, dataset: DatasetSpec, form: ShareForm, error: str = "", address: str = ""
) -> Response:
    snapshot = table_to_read(dataset)
    visible = _visible_columns(viewer, dataset, snapshot)
    personal = people.hidden_columns(frozenset({"view_rows"}), dataset, snapshot)
    return render(
        request,
        "share.html",
        422 if error else 200,
        dataset=dataset,
        form=form,
        error=error,
        address=address,
        refusal=_sharing_refusal(viewer, dataset),
        question=actions.new_question_id(),
        columns=[snapshot.columns[name] for name in visible],
        chosen=form.columns if error else [name for name in visible if name not in personal],
        personal=personal,
        lifetimes=LINK_DAYS,
        links=_links_of(dataset),
    )


def _sharing_refusal(viewer: Viewer, dataset: DatasetSpec) -> str | None:
    if dataset.config.sensitivity == "restricted":
        return "This dataset is restricted, and a link would work for whoever sees it."
    if publishing_refusal(dataset, "link") or not viewer.may("view_sensitive", dataset):
        return "The project's rules do not allow this dataset to be shared from here."
    return None


@router.post("/catalog/{dataset_id}/share")
def share(request: Request, viewer: LoggedIn, dataset_id: str, form: Annotated[ShareForm, Form()]) -> Response:
    """Answers with the page itself, since the link's address must not pass through a cookie or be stored."""
    dataset = viewer.dataset(dataset_id, "admin")
    if refusal := _sharing_refusal(viewer, dataset):
        raise HTTPException(403, refusal)
    back = f"/catalog/{dataset.id}/share"
    try:
        if not actions.is_answerable(form.question):
            raise ConfigError(TOO_OLD)
        if form.days not in LINK_DAYS:
            raise ConfigError("Choose how long the link works.")
        _require_visible(form.columns, _visible_columns(viewer, dataset, table_to_read(dataset)))
        if not actions.claim_question(viewer.project, viewer.id, form.question):
            return redirect(request, back, "That form was sent before, so no second link was made.", "warning")
        name = "-".join(form.name.split()) or None
        url, _ = keys.create_link(
            viewer.project,
            viewer.caller(),
            dataset.id,
            name,
            timedelta(days=form.days),
            form.columns,
            needs_role=not viewer.person.is_operator,
        )
    except ConfigError as error:
        return _share_page(request, viewer, dataset, form, error.reason)
    address = f"{public_url(request)}{SHARE_PATH}/{url.rpartition('/')[2]}"
    return _share_page(request, viewer, dataset, ShareForm(), address=address)


def _revoke(viewer: LoggedIn, dataset_id: str, link: str = "") -> Confirmation:
    dataset = viewer.dataset(dataset_id, "admin")

    def active() -> list[dict[str, Any]]:
        return [each for each in _links_of(dataset) if each["name"] == link and each["status"] in ("active", "paused")]

    def revoke(caller: Caller) -> None:
        if not active():
            raise PlatformError("This dataset has no such link that still works.")
        caller.ask(f"This will stop the link {link} at once, and any download that is running.\nIt cannot be undone.")
        keys.revoke(viewer.project, caller, "link", link)

    action = actions.Action(revoke, lambda: repr([each["created_at"] for each in active()]))
    back = f"/catalog/{dataset.id}/share"
    return Confirmation("Revoke a link", "Revoke the link", back, lambda _: action, dataset, is_dangerous=True)


add_action(router, "/catalog/{dataset_id}/actions/revoke-link", _revoke)
