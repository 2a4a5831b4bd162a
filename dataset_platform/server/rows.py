"""A dataset's rows, page by page. All pages of one reading are of one version of the table."""

import json
from typing import Annotated, Any
from urllib.parse import urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from dataset_platform.delivery.exports import ExportSettings, export_bytes
from dataset_platform.delivery.extract import extract_page
from dataset_platform.errors import ConfigError
from dataset_platform.server.access import Verified, public_url, readable, record_reading
from dataset_platform.server.failures import failures, only_known_parameters, refusal
from dataset_platform.server.pinning import Tokens, pinned_table

router = APIRouter(tags=["Read"], responses=failures(401, 404, 410, 422))
Columns = Annotated[str | None, Query(description="Names with commas between them. By default all but _batch.")]


class Page(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    version: int
    """The table's. It is -1 before the first load."""
    total: int
    next: str | None
    """The address of the next page, unless this is the last."""
    rows: list[dict[str, Any]]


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
    tokens = Tokens(caller.key.seal, ["rows", dataset.id])
    if not (redeemed := (None, [0]) if page is None else tokens.redeem(page)):
        raise HTTPException(422, "page: It is not one that this key was given for this dataset.")
    earlier, (offset,) = redeemed
    window = range(offset, offset + limit)
    with pinned_table(dataset, earlier) as (table, pin):
        try:
            chosen = extract_page(table, names_in(columns), window)
        except ConfigError as error:
            raise refusal(422, error) from None
        rows = b"".join(export_bytes(chosen, ExportSettings("json"))) if chosen.row_count else b"[]"
    if not page:
        record_reading(caller.key, dataset, "pages", table.row_count)
    following = None
    if window.stop < table.row_count:
        token = tokens.issue(pin, [window.stop])
        query = urlencode({"limit": limit, "page": token} | ({"columns": columns} if columns else {}))
        following = f"{public_url(request)}/datasets/{dataset.id}/rows?{query}"
    facts = json.dumps({"version": table.version, "total": table.row_count, "next": following})
    return Response(facts[:-1].encode() + b', "rows": ' + rows.strip() + b"}", media_type="application/json")


def names_in(columns: str | None) -> list[str]:
    return [name.strip() for name in columns.split(",")] if columns else []
