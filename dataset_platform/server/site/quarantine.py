"""Quarantined rows: their bad cells, a download of them, and their correction on the page or by that file."""

import math
import re
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import anyio
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response

from dataset_platform import api
from dataset_platform.api.quarantine import QuarantinedFile, QuarantinedRow
from dataset_platform.api.staged_uploads import StagedUpload
from dataset_platform.config.access.roles import Permission
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.server.site.browsing import name_filter
from dataset_platform.server.site.rendering import redirect, render
from dataset_platform.server.site.senders import person_sender
from dataset_platform.server.site.upload import in_turn, read_form, review_path, with_files
from dataset_platform.server.site.viewer import Forbidden, LoggedIn, Viewer
from dataset_platform.server.site.wording import plain_reason

router = APIRouter(prefix="/catalog/{dataset_id}/quarantine")
ROWS_PER_PAGE = 25
FILES_PER_PAGE = 50
_XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"
_CELL_FIELD = re.compile(r"([0-9]{1,18}):(.+)")
_Explainer = Callable[[list[str]], str]
Page = Annotated[int, Query(ge=1, le=10**9)]
Batch = Annotated[int, Query(ge=1, le=10**15)]


def _open(viewer: Viewer, dataset_id: str, permission: Permission, batch: int, name: str) -> QuarantinedFile:
    """A bad row may have a personal value in any column, whatever its tags."""
    dataset = viewer.dataset(dataset_id, permission)
    if not viewer.may("view_sensitive", dataset):
        raise Forbidden(dataset.id, "view_sensitive")
    try:
        return QuarantinedFile(dataset, batch, name)
    except ConfigError as error:
        raise HTTPException(404, error.reason) from None


def _to_view(viewer: LoggedIn, dataset_id: str, batch: Batch = 1, file: str = "") -> QuarantinedFile:
    return _open(viewer, dataset_id, "view", batch, file)


def _to_correct(viewer: LoggedIn, dataset_id: str, batch: Batch = 1, file: str = "") -> QuarantinedFile:
    return _open(viewer, dataset_id, "load", batch, file)


ToView = Annotated[QuarantinedFile, Depends(_to_view)]
ToCorrect = Annotated[QuarantinedFile, Depends(_to_correct)]


@router.get("")
def list_files(request: Request, viewer: LoggedIn, dataset_id: str, page: Page = 1) -> Response:
    dataset = viewer.dataset(dataset_id)
    files = api.quarantine.open_files(dataset)
    return render(
        request,
        "quarantine_files.html",
        dataset=dataset,
        files=files.slice((page - 1) * FILES_PER_PAGE, FILES_PER_PAGE).to_dicts(),
        total=files["rows"].sum(),
        labels={name: column.label for name, column in api.reading.snapshot(dataset).columns.items()},
        sees_rows=viewer.may("view_sensitive", dataset),
        page=page,
        pages=math.ceil(files.height / FILES_PER_PAGE),
    )


@router.get("/rows")
def show_rows(request: Request, viewer: LoggedIn, quarantined: ToView, page: Page = 1) -> Response:
    dataset = quarantined.dataset
    refusal = api.quarantine.correction_refusal(dataset)
    return render(
        request,
        "quarantine_rows.html",
        dataset=dataset,
        file=quarantined,
        rows=api.quarantine.read_rows(quarantined, viewer.caller(), (page - 1) * ROWS_PER_PAGE, ROWS_PER_PAGE),
        explain=_explainer(viewer, dataset),
        refusal=refusal,
        may_correct=viewer.may("load", dataset) and not refusal,
        page=page,
        pages=math.ceil(len(quarantined.lines) / ROWS_PER_PAGE),
    )


def _explainer(viewer: Viewer, dataset: DatasetSpec) -> _Explainer:
    """Words a cell's reasons. That of a foreign key may name a dataset that is hidden from the viewer."""
    safe_names = name_filter(viewer, dataset)
    return lambda reasons: safe_names("; ".join(plain_reason(reason, {}) for reason in reasons))


def _problem(row: QuarantinedRow, headers: dict[str, str], explain: _Explainer) -> str:
    parts = [f"{headers.get(name or '', 'The row')} {explain(reasons)}." for name, reasons in row.reasons.items()]
    return " ".join([*parts, f"It was: {row.text}"] if row.text else parts)


@router.get("/download")
async def download(request: Request, viewer: LoggedIn, quarantined: ToView) -> Response:
    def workbook() -> bytes:
        rows = quarantined.rows(quarantined.lines.head(quarantined.max_rows))
        explain = _explainer(viewer, quarantined.dataset)
        problems = {row.line: _problem(row, quarantined.headers, explain) for row in rows}
        return api.quarantine.workbook(quarantined, viewer.caller(), problems, rows)

    data = await in_turn(request, viewer.id, workbook)
    name = f"{quarantined.dataset.id}-batch-{quarantined.batch}-to-correct.xlsx"
    return Response(data, media_type=_XLSX, headers={"Content-Disposition": f'attachment; filename="{name}"'})


@router.post("/rows")
async def correct_on_page(request: Request, viewer: LoggedIn, quarantined: ToCorrect) -> Response:
    edits: dict[int, dict[str, tuple[str, bool]]] = defaultdict(dict)
    for field, text in (await read_form(request)).items():
        if (match := _CELL_FIELD.fullmatch(field)) and match[2] in quarantined.headers:
            edits[int(match[1])][match[2]] = (str(text), False)

    def stage() -> StagedUpload:
        return api.quarantine.stage_correction(quarantined, person_sender(viewer, quarantined.dataset), edits)

    try:
        return redirect(request, review_path(await anyio.to_thread.run_sync(stage)))
    except ConfigError as error:
        raise HTTPException(422, error.reason) from None


@router.post("/file")
async def correct_by_file(request: Request, viewer: LoggedIn, quarantined: ToCorrect) -> Response:
    sender = await anyio.to_thread.run_sync(person_sender, viewer, quarantined.dataset)

    def stage(path: Path) -> StagedUpload:
        return api.quarantine.stage_correction(
            quarantined, sender, api.quarantine.read_corrected_file(quarantined, path)
        )

    async def stage_in_turn(paths: list[Path]) -> StagedUpload:
        if len(paths) > 1:
            raise ConfigError("Send one file at a time.")
        return await in_turn(request, sender.id, lambda: stage(paths[0]))

    try:
        return redirect(request, review_path(await with_files(request, quarantined.dataset, sender, stage_in_turn)))
    except ConfigError as error:
        raise HTTPException(422, error.reason) from None
