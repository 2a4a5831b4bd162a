"""A dataset's rows, page by page. All pages of one reading are of one version of the table."""

import hmac
import json
import time
from dataclasses import astuple, dataclass, replace
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from dataset_platform.config.project import Declaration
from dataset_platform.delivery.exports import ExportSettings, export_bytes
from dataset_platform.delivery.extract import extract_page
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.server.access import Verified, public_url, readable, record_reading
from dataset_platform.server.failures import failures, only_known_parameters, refusal
from dataset_platform.server.keys import Key
from dataset_platform.store.snapshot import Snapshot

router = APIRouter(tags=["Read"], responses=failures(401, 404, 410, 422))
Columns = Annotated[str | None, Query(description="Names with commas between them. By default all but _batch.")]
SECONDS_PINNED = 24 * 3600
_GONE = "The version of the table that these pages are of is no longer to be had. Start again at the first page."


class Page(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    version: int
    """The table's. It is -1 before the first load."""
    total: int
    next: str | None
    """The address of the next page, unless this is the last."""
    rows: list[dict[str, Any]]


@dataclass(frozen=True)
class _Place:
    """It is signed, or a caller could ask for any old version, with the rows that were undone or deleted since."""

    version: int
    offset: int
    since: int

    def token(self, key: Key, dataset: Declaration) -> str:
        text = ".".join(map(str, astuple(self)))
        return f"{text}.{_signature(key, dataset, text)}"

    @classmethod
    def of(cls, token: str, key: Key, dataset: Declaration) -> "_Place":
        text, _, signature = token.rpartition(".")
        if not token.isascii() or not hmac.compare_digest(signature, _signature(key, dataset, text)):
            raise HTTPException(422, "page: It is not one that this key was given for this dataset.")
        place = cls(*map(int, text.split(".")))
        if time.time() > place.since + SECONDS_PINNED:
            raise HTTPException(410, _GONE)
        return place


@router.get("/datasets/{dataset_id}/rows", response_model=Page)
def read_rows(
    request: Request,
    caller: Verified,
    dataset_id: str,
    limit: Annotated[int, Query(ge=1, le=50_000, description="The rows of a page.")] = 1000,
    columns: Columns = None,
    page: Annotated[str | None, Query(description="As it stands in the `next` of the page before.")] = None,
) -> Response:
    """Follow `next` to the end. Loads that commit meanwhile do not change the pages."""
    dataset = readable(caller, dataset_id)
    only_known_parameters(request)
    place = _Place.of(page, caller.key, dataset) if page else None
    try:
        table = Snapshot(dataset.table_folder, place.version if place else None)
        place = place or _Place(table.version, 0, int(time.time()))
        window = range(place.offset, place.offset + limit)
        chosen = extract_page(table, names_in(columns), window)
        rows = b"".join(export_bytes(chosen, ExportSettings("json"))) if chosen.row_count else b"[]"
    except ConfigError as error:
        raise refusal(422, error) from None
    except PlatformError:
        if page:
            raise HTTPException(410, _GONE) from None
        raise
    if not page:
        record_reading(caller.key, dataset, "pages", table.row_count)
    following = None
    if window.stop < table.row_count:
        token = replace(place, offset=window.stop).token(caller.key, dataset)
        query = urlencode({"limit": limit, "page": token} | ({"columns": columns} if columns else {}))
        following = f"{public_url(request)}/datasets/{dataset.id}/rows?{query}"
    facts = json.dumps({"version": table.version, "total": table.row_count, "next": following})
    return Response(facts[:-1].encode() + b', "rows": ' + rows.strip() + b"}", media_type="application/json")


def names_in(columns: str | None) -> list[str]:
    return [name.strip() for name in columns.split(",")] if columns else []


def _signature(key: Key, dataset: Declaration, text: str) -> str:
    return hmac.new(key.seal.encode(), f"{dataset.id} {text}".encode(), "sha256").hexdigest()[:32]
