"""A dataset's rows, page by page. All pages of one reading are of one version of the table."""

import json
from typing import Annotated, Any
from urllib.parse import urlencode

import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from dataset_platform.errors import ConfigError
from dataset_platform.exports.extract import extract_page
from dataset_platform.exports.formats import json_row
from dataset_platform.server.auth import Authenticated, audit_download, public_url, readable_dataset
from dataset_platform.server.errors import error_responses, http_error, reject_unknown_parameters
from dataset_platform.server.limits import PAGE_SLOT
from dataset_platform.server.odata.pages import PAGE_BYTES
from dataset_platform.server.paging import PageTokens, pinned_table
from dataset_platform.store.snapshot import Snapshot

FIRST_STEP = 64
router = APIRouter(tags=["Read"], responses=error_responses(401, 404, 410, 422, 429, 503))
ColumnsParameter = Annotated[
    str | None, Query(description="Names with commas between them. By default all but _batch.")
]


class Page(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)

    version: int
    """The table's. It is -1 before the first load."""
    total: int
    next: str | None
    """The address of the next page, unless this is the last."""
    rows: list[dict[str, Any]]


@router.get("/datasets/{dataset_id}/rows", response_model=Page, dependencies=[PAGE_SLOT])
def read_rows(
    request: Request,
    caller: Authenticated,
    dataset_id: str,
    limit: Annotated[
        int, Query(ge=1, le=50_000, description="The most rows of a page. It ends early at 16 MB.")
    ] = 1000,
    columns: ColumnsParameter = None,
    page: Annotated[str | None, Query(description="As it stands in the `next` of the page before.")] = None,
) -> Response:
    """Follow `next` to the end. Loads that commit meanwhile do not change the pages."""
    dataset = readable_dataset(caller, dataset_id)
    reject_unknown_parameters(request)
    tokens = PageTokens(caller.key.seal, ["rows", dataset.id])
    if not (redeemed := (None, [0]) if page is None else tokens.redeem(page)):
        raise HTTPException(422, "page: It is not one that this key was given for this dataset.")
    earlier, (offset,) = redeemed
    with pinned_table(dataset, earlier) as (table, pin):
        try:
            rows = _fitting_rows(table, parse_column_names(columns), offset, limit)
        except ConfigError as error:
            raise http_error(422, error) from None
    if not page:
        audit_download(caller.key, dataset, "pages", table.row_count)
    following = None
    if (end := offset + len(rows)) < table.row_count:
        token = tokens.issue(pin, [end])
        query = urlencode({"limit": limit, "page": token} | ({"columns": columns} if columns else {}))
        following = f"{public_url(request)}/datasets/{dataset.id}/rows?{query}"
    facts = json.dumps({"version": table.version, "total": table.row_count, "next": following})
    parts = [facts[:-1].encode(), b', "rows": [', rows.str.join(",\n").cast(pl.Binary).item(), b"]}"]
    return Response(b"".join(parts), media_type="application/json")


def _fitting_rows(table: Snapshot, columns: list[str], offset: int, limit: int) -> pl.Series:
    """As JSON. They are read in growing steps, so that memory too is bounded by what the rows so far have weighed."""
    rows, size, step = pl.Series(dtype=pl.String), 0, FIRST_STEP
    while size < PAGE_BYTES and len(rows) < limit:
        chosen = extract_page(table, columns, range(offset + len(rows), offset + min(len(rows) + step, limit)))
        if not chosen.row_count:
            break
        for block in chosen.blocks():
            texts = block.select(json_row(chosen.columns)).to_series()
            sizes = texts.str.len_bytes().cast(pl.Int64)
            rows.append(texts.filter(size + sizes.cum_sum() - sizes < PAGE_BYTES))
            if (size := size + int(sizes.sum())) >= PAGE_BYTES:
                break
        step = min(15 * len(rows), (PAGE_BYTES - size) * len(rows) // size + FIRST_STEP)
    return rows


def parse_column_names(columns: str | None) -> list[str]:
    return [name.strip() for name in columns.split(",")] if columns else []
