"""Routes that take files: to see what they would do, and to load them."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from typing import Annotated

import anyio
import fastapi
from fastapi import APIRouter, Depends, HTTPException, Query, Response

from dataset_platform.config.dataset import Mode
from dataset_platform.config.project import Declaration
from dataset_platform.delivery.aftermath import load_and_follow_up
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.loading.preview import Preview, preview, preview_alone
from dataset_platform.loading.request import Request, check_request, resolved
from dataset_platform.server.access import Caller, Verified, may, permitted, public_url, readable_datasets, still_valid
from dataset_platform.server.failures import Failure, failures, only_known_parameters, refusal
from dataset_platform.server.receiving import BODY, received
from dataset_platform.server.withholding import without_lookups, without_settings, without_stored_values
from dataset_platform.store.report import Report, Trigger

router = APIRouter(tags=["Upload"], responses=failures(400, 401, 403, 404, 413, 415, 422))
LOADS_AT_ONCE = 4


@dataclass(frozen=True)
class Upload:
    dataset: Declaration
    request: Request
    may_read: bool


def modes_of(caller: Caller, dataset: Declaration) -> list[Mode]:
    """Any other mode than the dataset's own can do harm: replace removes rows, and append repeats keys."""
    return list(dict.fromkeys([dataset.config.mode, *caller.key.modes]))


def _asked(
    http: fastapi.Request,
    caller: Verified,
    dataset_id: str,
    mode: Annotated[Mode | None, Query(description="By default the dataset's own.")] = None,
    maps: Annotated[list[str] | None, Query(alias="map", description="HEADER=COLUMN, to fill a column.")] = None,
) -> Upload:
    dataset = permitted(caller, dataset_id, "upload")
    only_known_parameters(http)
    if _is_from_another_site(http):
        raise HTTPException(403, "A page of another site cannot upload with Basic authentication.")
    if mode and mode not in modes_of(caller, dataset):
        allowed = " or ".join(modes_of(caller, dataset))
        raise HTTPException(403, f"This key uploads in mode {allowed}. That mode needs a key made with --mode {mode}.")
    mapped = {header: column.strip() for header, _, column in (pair.rpartition("=") for pair in maps or [])}
    if "" in mapped:
        raise HTTPException(422, "map takes HEADER=COLUMN.")
    other = None if mode == dataset.config.mode else mode
    request = Request(Trigger(kind="key", name=caller.key.name), files=[], mode=other, mapped=mapped)
    try:
        check_request(resolved(dataset, request), request)
    except ConfigError as error:
        raise refusal(422, error) from None
    return Upload(dataset, request, may(caller, dataset, "read"))


async def _with_files(
    http: fastapi.Request, caller: Verified, asked: Annotated[Upload, Depends(_asked)]
) -> AsyncIterator[Upload]:
    """Loads wait their turn here, so that they never take all the threads from those who read."""
    async with received(http, caller.project.platform.api.max_upload) as files, http.app.state.loads:
        await anyio.to_thread.run_sync(still_valid, http, caller, asked.dataset)
        yield replace(asked, request=replace(asked.request, files=files))


Received = Annotated[Upload, Depends(_with_files, scope="function")]


@router.post("/datasets/{dataset_id}/preview", openapi_extra=BODY)
def preview_upload(caller: Verified, upload: Received) -> Preview:
    """What an upload would do. It changes nothing. For a key that cannot read, the stored rows play no part."""
    dataset, notes = without_lookups(upload.dataset, [each.id for each in readable_datasets(caller)])
    try:
        result = (preview if upload.may_read else preview_alone)(dataset, upload.request)
    except PlatformError as error:
        if upload.may_read and not isinstance(error, ConfigError):
            raise refusal(422, error) from None
        raise
    return result.model_copy(update={"notes": [*result.notes, *notes]})


@router.post("/datasets/{dataset_id}/uploads", openapi_extra=BODY, responses={422: {"model": Report | Failure}})
def upload_files(upload: Received, response: Response) -> Report:
    """Load files, and answer with the report. The status is 422 if the load failed, or rejected a file or a row."""
    report = without_settings(load_and_follow_up(upload.dataset, upload.request))
    response.status_code = 200 if report.ok else 422
    return report if upload.may_read else without_stored_values(report, upload.dataset, upload.request)


def _is_from_another_site(http: fastapi.Request) -> bool:
    """A browser that was once given a key for Basic adds it to any site's form."""
    origin, is_basic = http.headers.get("origin"), http.headers["authorization"].lower().startswith("basic")
    return is_basic and origin is not None and not f"{public_url(http)}/".startswith(f"{origin}/")
