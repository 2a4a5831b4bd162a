"""The routes that take files: to preview them, and to load them.

An upload passes three dependencies before its route runs: it is authorized, it gets a slot, and its files are received.
"""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

import anyio
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic_core import to_json

from dataset_platform import api
from dataset_platform.api.publishing import allowed_upload_modes, own_mode_refusal
from dataset_platform.config.models.modes import ModeName
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.loading.preview import Preview
from dataset_platform.loading.request import LoadRequest
from dataset_platform.server.api.multipart import OPENAPI_BODY, receive_files
from dataset_platform.server.auth import Authenticated, Principal, public_url
from dataset_platform.server.errors import HTTP_WORDING, Failure, error_responses, http_error, reject_unknown_parameters
from dataset_platform.server.limits import HEAVY_WORK, limits_of
from dataset_platform.store.reports.report import Report

router = APIRouter(tags=["Upload"], responses=error_responses(400, 401, 403, 404, 408, 413, 415, 422, 429, 503))
Result = TypeVar("Result", Preview, Report)
_FORCE_HELP = "Confirms an upload that was rejected because it would remove over half of the rows or columns."


@dataclass(frozen=True)
class Upload:
    """An authorized upload."""

    principal: Principal
    dataset: DatasetSpec
    load_request: LoadRequest
    may_read: bool
    """Whether the key may also read the dataset. If not, its responses reveal no stored value."""


def _authorize(
    request: Request,
    principal: Authenticated,
    dataset_id: str,
    mode: Annotated[ModeName | None, Query(description="By default the dataset's own.")] = None,
    maps: Annotated[
        list[str] | None, Query(alias="map", description="HEADER=COLUMN fills a column. HEADER= leaves it out.")
    ] = None,
    force: Annotated[bool, Query(description=_FORCE_HELP)] = False,
) -> Upload:
    dataset = principal.dataset(dataset_id, "upload")
    reject_unknown_parameters(request)
    if _is_cross_site(request):
        raise HTTPException(403, "A page of another site cannot upload with Basic authentication.")
    _require_mode(principal, dataset, mode or dataset.config.mode)
    mapping = api.loading.parse_mapping(maps or [])
    if mapping is None:
        raise HTTPException(422, "map takes HEADER=COLUMN.")
    try:
        load_request = api.uploads.new_request(dataset, principal.key, mode, mapping, force=force)
    except ConfigError as error:
        raise http_error(422, error) from None
    return Upload(principal, dataset, load_request, may_read=principal.has_scope(dataset, "read"))


async def _hold_slot(request: Request, upload: Annotated[Upload, Depends(_authorize)]) -> AsyncIterator[Upload]:
    async with limits_of(request).uploads.hold(upload.principal.key.id):
        yield upload


async def _receive(request: Request, upload: Annotated[Upload, Depends(_hold_slot)]) -> AsyncIterator[Upload]:
    async with receive_files(request, upload.dataset.project.platform.api.max_upload) as files:
        yield replace(upload, load_request=replace(upload.load_request, files=files))


ReceivedUpload = Annotated[Upload, Depends(_receive, scope="function")]


@router.post("/datasets/{dataset_id}/preview", openapi_extra=OPENAPI_BODY)
async def preview_upload(request: Request, upload: ReceivedUpload) -> Preview:
    """What an upload would do. It changes nothing. For a key that cannot read, the stored rows play no part."""
    return await _run_in_turn(request, upload, _preview)


@router.post(
    "/datasets/{dataset_id}/uploads",
    openapi_extra=OPENAPI_BODY,
    response_model=Report,
    responses={422: {"model": Report | Failure}},
)
async def upload_files(request: Request, upload: ReceivedUpload) -> Response:
    """Load files, and return the report. The status is 422 if the load failed, or rejected a file or a row."""
    # Before it takes its turn, so that a long load elsewhere holds up no upload to another dataset.
    await anyio.to_thread.run_sync(api.uploads.wait_for_other_writer, upload.dataset)
    report = await _run_in_turn(request, upload, _load)
    body = to_json(api.uploads.report_json(report, may_read=upload.may_read), inf_nan_mode="null")
    return Response(body, 200 if report.ok else 422, media_type="application/json")


async def _run_in_turn(request: Request, upload: Upload, work: Callable[[Upload], Result]) -> Result:
    """Run a load or a preview when no other is running, if the key is still allowed to."""

    def authorized_work() -> Result:
        dataset_now = upload.principal.reauthenticated().dataset(upload.dataset.id, "upload")
        _require_mode(upload.principal, dataset_now, upload.load_request.mode or upload.dataset.config.mode)
        with HEAVY_WORK:
            return work(upload)

    async with limits_of(request).loads.hold(upload.principal.key.id):
        result = await anyio.to_thread.run_sync(authorized_work)
    _reword_advice(result)
    return result


def _preview(upload: Upload) -> Preview:
    readable_ids = [dataset.id for dataset in upload.principal.datasets("read")]
    try:
        return api.uploads.preview(
            upload.dataset, upload.load_request, may_read=upload.may_read, readable_ids=readable_ids
        )
    except PlatformError as error:
        if upload.may_read and not isinstance(error, ConfigError):
            raise http_error(422, error) from None
        raise  # a 503, whose reason only the server's log has


def _load(upload: Upload) -> Report:
    return api.uploads.load(upload.dataset, upload.load_request, may_read=upload.may_read)


def _reword_advice(result: Preview | Report) -> None:
    """Word the messages for a client, who has neither `dsp` nor the YAML."""
    for message in result.all_messages():
        message.reword(HTTP_WORDING)
    for file in result.files:
        for message in file.errors:
            if message.kind == "shrink":
                message.message = f"{file.name}: {message.reason}. If that is right, send it again with force=true."
                message.without_values = message.message


def _require_mode(principal: Principal, dataset: DatasetSpec, mode: ModeName) -> None:
    allowed = allowed_upload_modes(dataset, principal.key.modes)
    if mode in allowed:
        return
    if mode == dataset.config.mode:
        reason = str(own_mode_refusal(dataset))
    else:
        reason = f"Mode {mode} needs a key made with --mode {mode}."
    raise HTTPException(403, f"{reason} This key uploads in mode {' or '.join(allowed)}." if allowed else reason)


def _is_cross_site(request: Request) -> bool:
    """A browser that was once given a key for Basic authentication adds it to the forms of any site (CSRF)."""
    origin = request.headers.get("origin")
    is_basic = request.headers["authorization"].lower().startswith("basic")
    return is_basic and origin is not None and not f"{public_url(request)}/".startswith(f"{origin}/")
