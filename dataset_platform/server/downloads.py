"""A whole dataset as a file: for a key, or for whoever has a share link."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import StreamingResponse

from dataset_platform.config.project import Declaration
from dataset_platform.delivery.exports import ExportSettings, export_bytes
from dataset_platform.delivery.exports.settings import DialectName
from dataset_platform.delivery.extract import extract
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.server.access import Verified, readable, record_reading, shared
from dataset_platform.server.addresses import SHARE
from dataset_platform.server.failures import failures, only_known_parameters, refusal
from dataset_platform.server.keys import Key
from dataset_platform.server.rows import Columns, names_in

_FILE: dict[int | str, dict[str, Any]] = {200: {"description": "The file", "content": {"*/*": {}}}}
router = APIRouter(tags=["Read"], responses=_FILE | failures(404, 409, 422), default_response_class=StreamingResponse)
Format = Literal["csv-zip", "json-zip", "sql", "csv", "json", "jsonl", "parquet", "xlsx", "jsonl-zip", "sql-zip"]


@dataclass(frozen=True)
class Options:
    format: Format = "csv-zip"
    columns: Columns = None
    delimiter: Annotated[str | None, Query(description="Of CSV: a sign, or tab. By default a comma.")] = None
    defuse: Annotated[bool | None, Query(description="Of CSV: false leaves formulas without an apostrophe.")] = None
    dialect: Annotated[DialectName | None, Query(description="Of SQL. By default postgres.")] = None


@router.get("/datasets/{dataset_id}/download", responses=failures(401))
def download(
    request: Request, caller: Verified, dataset_id: str, options: Annotated[Options, Depends()]
) -> StreamingResponse:
    """The latest version of the table, as it is read."""
    dataset = readable(caller, dataset_id)
    only_known_parameters(request)
    return _file(caller.key, dataset, options)


@router.get(SHARE + "/{token}")
def follow_link(request: Request, token: str, options: Annotated[Options, Depends()]) -> StreamingResponse:
    """The same for a link from `dsp links create`, which needs no key. Other parameters are ignored."""
    return _file(*shared(request, token), options)


def _file(key: Key, dataset: Declaration, options: Options) -> StreamingResponse:
    kind, _, packing = options.format.partition("-")
    stated = {"delimiter": options.delimiter, "defuse": options.defuse, "dialect": options.dialect}
    try:
        settings = ExportSettings.for_file(None, format=kind, zip=bool(packing), **stated)
        rows = extract(dataset, columns=names_in(options.columns))
    except ConfigError as error:
        raise refusal(422, error) from None
    if not rows.columns:
        raise HTTPException(409, "Nothing has been loaded into the dataset yet.")
    try:
        chunks = export_bytes(rows, settings)
    except PlatformError as error:
        raise refusal(409, error) from None
    record_reading(key, dataset, options.format, rows.row_count)
    name = settings.file_name(dataset.id)
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return StreamingResponse(chunks, media_type=settings.media_type, headers=headers)
