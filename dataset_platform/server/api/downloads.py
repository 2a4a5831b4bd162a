"""The routes that stream a whole dataset as a file: for a key, or for whoever has a share link."""

from collections.abc import AsyncIterator, Generator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Depends, Query, Request, Response
from starlette.types import Receive, Scope, Send

from dataset_platform import api
from dataset_platform.api.keys import ApiKey
from dataset_platform.api.publishing import SHARE_PATH
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.settings import DialectName, ExportSettings
from dataset_platform.server.api.rows import ColumnsParameter, parse_column_names
from dataset_platform.server.auth import Authenticated, resolve_share_link
from dataset_platform.server.errors import error_responses, http_error, reject_unknown_parameters, server_log
from dataset_platform.server.limits import limits_of, read_slot

_FILE_RESPONSE: dict[int | str, dict[str, Any]] = {200: {"description": "The file", "content": {"*/*": {}}}}
router = APIRouter(
    tags=["Read"], responses=_FILE_RESPONSE | error_responses(404, 409, 422, 429, 503), default_response_class=Response
)
DownloadFormat = Literal[
    "csv-zip", "json-zip", "sql", "csv", "json", "jsonl", "parquet", "xlsx", "jsonl-zip", "sql-zip"
]


@dataclass(frozen=True)
class DownloadOptions:
    """The query parameters of a download."""

    format: DownloadFormat = "csv-zip"
    columns: ColumnsParameter = None
    delimiter: Annotated[str | None, Query(description="For CSV: a character, or tab. By default a comma.")] = None
    defuse: Annotated[bool | None, Query(description="For CSV: false leaves formulas without an apostrophe.")] = None
    dialect: Annotated[DialectName | None, Query(description="For SQL. By default postgres.")] = None


Options = Annotated[DownloadOptions, Depends()]
ShareLink = Annotated[tuple[ApiKey, DatasetSpec], Depends(resolve_share_link)]


async def _slot_for_key(request: Request, principal: Authenticated) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).downloads, principal.key):
        yield


async def _slot_for_link(request: Request, share_link: ShareLink) -> AsyncIterator[None]:
    link, _ = share_link
    async with read_slot(request, limits_of(request).downloads, link):
        yield


@router.get("/datasets/{dataset_id}/download", responses=error_responses(401), dependencies=[Depends(_slot_for_key)])
def download(request: Request, principal: Authenticated, dataset_id: str, options: Options) -> Response:
    """The latest version of the table, streamed as it is read."""
    dataset = principal.dataset(dataset_id, "read")
    reject_unknown_parameters(request)
    return _file_response(principal.key, dataset, options)


@router.get(SHARE_PATH + "/{token}", dependencies=[Depends(_slot_for_link)])
def follow_link(share_link: ShareLink, options: Options) -> Response:
    """The same for a link from `dsp links create`, which needs no key. Other parameters are ignored."""
    link, dataset = share_link
    return _file_response(link, dataset, options)


def _file_response(key: ApiKey, dataset: DatasetSpec, options: DownloadOptions) -> Response:
    try:
        settings = ExportSettings.for_file(
            None,
            format=options.format.removesuffix("-zip"),
            zip=options.format.endswith("-zip"),
            delimiter=options.delimiter,
            defuse=options.defuse,
            dialect=options.dialect,
        )
        chunks = api.sending.download(dataset, key, settings, parse_column_names(options.columns))
    except ConfigError as error:
        raise http_error(422, error) from None
    except api.sending.NotExportable as error:
        raise http_error(409, error) from None
    return ExportResponse(chunks, settings.file_name(dataset.id), settings.media_type)


class ExportResponse(Response):
    """Streams `chunks`, and closes them however the download ends, which frees the rows that they hold.

    Starlette's StreamingResponse leaves that to the garbage collector, which does not see how much Polars holds.
    """

    def __init__(self, chunks: Generator[bytes, None, None], file_name: str, media_type: str) -> None:
        self._chunks = chunks
        self.status_code = 200
        self.media_type = media_type
        self.background = None
        self.init_headers({"Content-Disposition": f'attachment; filename="{file_name}"'})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        with closing(self._chunks):
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            try:
                is_complete = request.method == "HEAD" or await self._send_chunks(request, send)
            except (PlatformError, OSError) as error:
                server_log.error("A download was cut off: %s", error)
                return
        if is_complete:  # without this last message the connection is reset, so a part cannot pass for the whole
            await send({"type": "http.response.body", "body": b""})

    async def _send_chunks(self, request: Request, send: Send) -> bool:
        """Returns False if the client left before the end."""
        encoders = limits_of(request).encoders
        while chunk := await anyio.to_thread.run_sync(next, self._chunks, b"", limiter=encoders):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if await request.is_disconnected():
                return False
        return True
