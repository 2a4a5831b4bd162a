"""The response that streams an export.

A whole dataset as a file: for a key, or for whoever has a share link.
"""

import logging
from collections.abc import AsyncIterator, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import anyio
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from starlette.types import Receive, Scope, Send

from dataset_platform.api.keys import ApiKey, KeyStore
from dataset_platform.api.publishing import SHARE_PATH
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.exports.export import export_bytes
from dataset_platform.exports.extract import extract_dataset
from dataset_platform.exports.settings import DialectName, ExportSettings
from dataset_platform.server.api.rows import ColumnsParameter, parse_column_names
from dataset_platform.server.auth import Authenticated, audit_download, readable_dataset, resolve_share_link
from dataset_platform.server.errors import error_responses, http_error, reject_unknown_parameters
from dataset_platform.server.limits import limits_of, read_slot


class ExportResponse(Response):
    """Closes `chunks` however the download ends, which frees the rows that it holds.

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
                is_whole = request.method == "HEAD" or await self._send_chunks(request, send)
            except (PlatformError, OSError) as error:
                logging.getLogger("dsp.server").error("A download was cut off: %s", error)
                return
        if is_whole:  # an answer without this end is broken off, so that a part cannot pass for the whole
            await send({"type": "http.response.body", "body": b""})

    async def _send_chunks(self, request: Request, send: Send) -> bool:
        """False if the client left before the end."""
        encoders = limits_of(request).encoders
        while chunk := await anyio.to_thread.run_sync(next, self._chunks, b"", limiter=encoders):
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
            if await request.is_disconnected():
                return False
        return True


READ_BYTES = 8 * 2**20
TEXT_BLOCK_BYTES = 2**20
"""Rows take many times their size while they are written as text, most of all for a workbook."""
_FILE: dict[int | str, dict[str, Any]] = {200: {"description": "The file", "content": {"*/*": {}}}}
router = APIRouter(
    tags=["Read"], responses=_FILE | error_responses(404, 409, 422, 429, 503), default_response_class=Response
)
Format = Literal["csv-zip", "json-zip", "sql", "csv", "json", "jsonl", "parquet", "xlsx", "jsonl-zip", "sql-zip"]


@dataclass(frozen=True)
class Options:
    format: Format = "csv-zip"
    columns: ColumnsParameter = None
    delimiter: Annotated[str | None, Query(description="Of CSV: a sign, or tab. By default a comma.")] = None
    defuse: Annotated[bool | None, Query(description="Of CSV: false leaves formulas without an apostrophe.")] = None
    dialect: Annotated[DialectName | None, Query(description="Of SQL. By default postgres.")] = None


Link = Annotated[tuple[ApiKey, DatasetSpec], Depends(resolve_share_link)]


async def _slot_for_key(request: Request, caller: Authenticated) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).downloads, caller.key):
        yield


async def _slot_for_link(request: Request, link: Link) -> AsyncIterator[None]:
    async with read_slot(request, limits_of(request).downloads, link[0]):
        yield


@router.get("/datasets/{dataset_id}/download", responses=error_responses(401), dependencies=[Depends(_slot_for_key)])
def download(
    request: Request, caller: Authenticated, dataset_id: str, options: Annotated[Options, Depends()]
) -> Response:
    """The latest version of the table, as it is read."""
    dataset = readable_dataset(caller, dataset_id)
    reject_unknown_parameters(request)
    return _file(caller.key, dataset, options)


@router.get(SHARE_PATH + "/{token}", dependencies=[Depends(_slot_for_link)])
def follow_link(link: Link, options: Annotated[Options, Depends()]) -> Response:
    """The same for a link from `dsp links create`, which needs no key. Other parameters are ignored."""
    return _file(*link, options)


def _file(key: ApiKey, dataset: DatasetSpec, options: Options) -> Response:
    kind, _, packing = options.format.partition("-")
    stated = {"delimiter": options.delimiter, "defuse": options.defuse, "dialect": options.dialect}
    try:
        settings = ExportSettings.for_file(None, format=kind, zip=bool(packing), **stated)
        block_bytes = READ_BYTES if kind == "parquet" else TEXT_BLOCK_BYTES  # a block becomes a row group
        rows = extract_dataset(
            dataset, columns=parse_column_names(options.columns), read_bytes=READ_BYTES, block_bytes=block_bytes
        )
    except ConfigError as error:
        raise http_error(422, error) from None
    if not rows.columns:
        raise HTTPException(409, "Nothing has been loaded into the dataset yet.")
    try:
        chunks = export_bytes(rows, settings)
    except PlatformError as error:
        raise http_error(409, error) from None
    audit_download(key, dataset, options.format, rows.row_count)
    return ExportResponse(_until_revoked(chunks, key, dataset), settings.file_name(dataset.id), settings.media_type)


def _until_revoked(chunks: Iterator[bytes], key: ApiKey, dataset: DatasetSpec) -> Generator[bytes, None, None]:
    """A slow download can last for hours, so it must not outlive a revocation."""
    keys = KeyStore(dataset.project)
    for chunk in chunks:
        if keys.read(key.id).revoked:
            raise PlatformError(f"The {key.kind} {key.name} was revoked.")
        yield chunk
