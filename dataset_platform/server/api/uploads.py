"""Routes that take files: to see what they would do, and to load them."""

from collections.abc import AsyncIterator, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, TypeVar

import anyio
import fastapi
from fastapi import APIRouter, Depends, HTTPException, Query, Response
from pydantic_core import to_json

from dataset_platform.api.caller import Caller
from dataset_platform.api.loading import run_load
from dataset_platform.api.publishing import allowed_upload_modes, how_upload_removes_rows, own_mode_refusal
from dataset_platform.config.models.modes import Mode
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.loading.preview import Preview, preview, preview_against_schema
from dataset_platform.loading.request import LoadRequest, check_request, in_requested_mode
from dataset_platform.server.api.multipart import OPENAPI_BODY, receive_files
from dataset_platform.api.uploads import (
    without_key_matches,
    without_lookups,
    without_settings,
    without_stored_values,
)
from dataset_platform.server.auth import (
    Authenticated,
    Principal,
    authorized_dataset,
    has_scope,
    public_url,
    readable_datasets,
    reauthorize_upload,
)
from dataset_platform.server.errors import Failure, error_responses, http_error, reject_unknown_parameters
from dataset_platform.server.limits import HEAVY_WORK, limits_of
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.reports.report import FileReport, Report, Trigger
from dataset_platform.store.workspace import writer_lock

router = APIRouter(tags=["Upload"], responses=error_responses(400, 401, 403, 404, 408, 413, 415, 422, 429, 503))
Result = TypeVar("Result")
_FORCE = "Confirms an upload that was rejected because it would remove over half of the rows or columns."


@dataclass(frozen=True)
class Upload:
    dataset: DatasetSpec
    request: LoadRequest
    may_read: bool


def _asked(
    http: fastapi.Request,
    caller: Authenticated,
    dataset_id: str,
    mode: Annotated[Mode | None, Query(description="By default the dataset's own.")] = None,
    maps: Annotated[list[str] | None, Query(alias="map", description="HEADER=COLUMN, to fill a column.")] = None,
    force: Annotated[bool, Query(description=_FORCE)] = False,
) -> Upload:
    dataset = authorized_dataset(caller, dataset_id, "upload")
    reject_unknown_parameters(http)
    if _is_from_another_site(http):
        raise HTTPException(403, "A page of another site cannot upload with Basic authentication.")
    _check_mode(caller, dataset, mode or dataset.config.mode)
    mapped = {header: column.strip() for header, _, column in (pair.rpartition("=") for pair in maps or [])}
    if "" in mapped:
        raise HTTPException(422, "map takes HEADER=COLUMN.")
    other = None if mode == dataset.config.mode else mode
    request = LoadRequest(
        Trigger(kind="key", name=caller.key.name), files=[], mode=other, mapped=mapped, allow_shrink=force
    )
    in_mode = in_requested_mode(dataset, request)
    try:
        check_request(in_mode, request)
    except ConfigError as error:
        raise http_error(422, error) from None
    request = replace(request, audited=force or how_upload_removes_rows(in_mode.config) is not None)
    return Upload(dataset, request, has_scope(caller, dataset, "read"))


def _check_mode(caller: Principal, dataset: DatasetSpec, mode: Mode) -> None:
    allowed = allowed_upload_modes(dataset, caller.key.modes)
    if mode in allowed:
        return
    if mode == dataset.config.mode:
        reason = str(own_mode_refusal(dataset))
    else:
        reason = f"Mode {mode} needs a key made with --mode {mode}."
    raise HTTPException(403, f"{reason} This key uploads in mode {' or '.join(allowed)}." if allowed else reason)


async def _slot(
    http: fastapi.Request, caller: Authenticated, asked: Annotated[Upload, Depends(_asked)]
) -> AsyncIterator[Upload]:
    async with limits_of(http).uploads.hold(caller.key.id):
        yield asked


async def _with_files(
    http: fastapi.Request, caller: Authenticated, asked: Annotated[Upload, Depends(_slot)]
) -> AsyncIterator[Upload]:
    async with receive_files(http, caller.project.platform.api.max_upload) as files:
        yield replace(asked, request=replace(asked.request, files=files))


Received = Annotated[Upload, Depends(_with_files, scope="function")]


async def _in_turn(http: fastapi.Request, caller: Principal, upload: Upload, work: Callable[[], Result]) -> Result:
    """Runs a load or a preview when no other does, if the key still may."""

    def checked_work() -> Result:
        mode = upload.request.mode or upload.dataset.config.mode
        _check_mode(caller, reauthorize_upload(http, caller, upload.dataset), mode)
        with HEAVY_WORK:
            return work()

    async with limits_of(http).loads.hold(caller.key.id):
        return await anyio.to_thread.run_sync(checked_work)


@router.post("/datasets/{dataset_id}/preview", openapi_extra=OPENAPI_BODY)
async def preview_upload(http: fastapi.Request, caller: Authenticated, upload: Received) -> Preview:
    """What an upload would do. It changes nothing. For a key that cannot read, the stored rows play no part."""
    return await _in_turn(http, caller, upload, lambda: _preview(caller, upload))


@router.post(
    "/datasets/{dataset_id}/uploads",
    openapi_extra=OPENAPI_BODY,
    response_model=Report,
    responses={422: {"model": Report | Failure}},
)
async def upload_files(http: fastapi.Request, caller: Authenticated, upload: Received) -> Response:
    """Load files, and answer with the report. The status is 422 if the load failed, or rejected a file or a row."""
    await anyio.to_thread.run_sync(_wait_for_other_writer, upload.dataset)
    report = await _in_turn(http, caller, upload, lambda: _load(upload))
    body = report.model_dump(mode="json") if upload.may_read else without_key_matches(report)
    return Response(to_json(body, inf_nan_mode="null"), 200 if report.ok else 422, media_type="application/json")


def _wait_for_other_writer(dataset: DatasetSpec) -> None:
    """Before the upload takes its turn, so that a long load elsewhere holds up no upload to another dataset."""
    if (dataset.table_folder / WORK_FOLDER).is_dir():
        with writer_lock(dataset.table_folder):
            pass


def _preview(caller: Principal, upload: Upload) -> Preview:
    dataset, notes = without_lookups(upload.dataset, [each.id for each in readable_datasets(caller)])
    try:
        result = (preview if upload.may_read else preview_against_schema)(dataset, upload.request)
    except PlatformError as error:
        if upload.may_read and not isinstance(error, ConfigError):
            raise http_error(422, error) from None
        raise
    _advise_force(result.files)
    return result.model_copy(update={"notes": [*result.notes, *notes]})


def _load(upload: Upload) -> Report:
    report = without_settings(run_load(upload.dataset, Caller(upload.request.started_by), upload.request))
    if not upload.may_read:
        report = without_stored_values(report, upload.dataset, upload.request)
    _advise_force(report.files)
    return report


def _advise_force(files: Sequence[FileReport]) -> None:
    """Words the refusals of the guard against shrinking for a caller who has neither `dsp` nor the YAML."""
    for file in files:
        for error in file.errors:
            if error.kind == "shrink":
                error.message = f"{file.name}: {error.reason}. If that is right, send it again with force=true."
                error.without_values = error.message


def _is_from_another_site(http: fastapi.Request) -> bool:
    """A browser that was once given a key for Basic adds it to any site's form."""
    origin, is_basic = http.headers.get("origin"), http.headers["authorization"].lower().startswith("basic")
    return is_basic and origin is not None and not f"{public_url(http)}/".startswith(f"{origin}/")
