"""The route that returns a dataset's rows as JSON, page by page."""

import json
from typing import Annotated, Any
from urllib.parse import urlencode

import polars as pl
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from dataset_platform import api
from dataset_platform.errors import ConfigError
from dataset_platform.exports.extract import extract_page
from dataset_platform.exports.formats import json_row
from dataset_platform.server.auth import Authenticated, public_url
from dataset_platform.server.errors import error_responses, http_error, reject_unknown_parameters
from dataset_platform.server.limits import PAGE_SLOT
from dataset_platform.server.paging import PAGE_BYTES, PageTokens, pinned_table
from dataset_platform.store.snapshot import Snapshot

FIRST_STEP_ROWS = 64
MAX_STEP_GROWTH = 15
"""A step reads at most this many times the rows that were read before it."""

router = APIRouter(tags=["Read"], responses=error_responses(401, 404, 410, 422, 429, 503))
ColumnsParameter = Annotated[str | None, Query(description="Comma-separated names. By default all but _batch.")]


class Page(BaseModel):
    """One page of a dataset's rows."""

    model_config = ConfigDict(use_attribute_docstrings=True)

    version: int
    """The table's version. It is -1 before the first load."""
    total: int
    next: str | None
    """The URL of the next page, unless this is the last."""
    rows: list[dict[str, Any]]


@router.get("/datasets/{dataset_id}/rows", response_model=Page, dependencies=[PAGE_SLOT])
def read_rows(
    request: Request,
    principal: Authenticated,
    dataset_id: str,
    limit: Annotated[
        int, Query(ge=1, le=50_000, description="The most rows of a page. It ends early at 16 MB.")
    ] = 1000,
    columns: ColumnsParameter = None,
    page: Annotated[str | None, Query(description="The token in the `next` URL of the page before.")] = None,
) -> Response:
    """Follow `next` to the end. Loads that commit meanwhile do not change the pages."""
    dataset = principal.dataset(dataset_id, "read")
    reject_unknown_parameters(request)
    tokens = PageTokens(principal.key.seal, ["rows", dataset.id])
    pinned = None
    offset = 0
    if page is not None:
        redeemed = tokens.redeem(page)
        if redeemed is None:
            raise HTTPException(422, "page: It is not one that this key was given for this dataset.")
        pinned, (offset,) = redeemed

    with pinned_table(dataset, pinned) as (table, pinned):
        try:
            rows = _read_json_rows(table, parse_column_names(columns), offset, limit)
        except ConfigError as error:
            raise http_error(422, error) from None
    if page is None:
        api.sending.audit_download(dataset, principal.key, "pages", table.row_count)

    next_url = None
    end = offset + len(rows)
    if end < table.row_count:
        parameters = {"limit": limit, "page": tokens.issue(pinned, [end])}
        if columns:
            parameters["columns"] = columns
        next_url = f"{public_url(request)}/datasets/{dataset.id}/rows?{urlencode(parameters)}"
    # Polars has written the rows as JSON already, so the body is joined from bytes.
    opening = json.dumps({"version": table.version, "total": table.row_count, "next": next_url}).removesuffix("}")
    parts = [opening.encode(), b', "rows": [', rows.str.join(",\n").cast(pl.Binary).item(), b"]}"]
    return Response(b"".join(parts), media_type="application/json")


def parse_column_names(columns: str | None) -> list[str]:
    return [name.strip() for name in columns.split(",")] if columns else []


def _read_json_rows(table: Snapshot, columns: list[str], offset: int, limit: int) -> pl.Series:
    """Up to `limit` rows, each as JSON text, until they fill a page.

    They are read in growing steps, sized by the rows so far, so that wide rows do not take more memory.
    """
    rows = pl.Series(dtype=pl.String)
    page_bytes = 0
    step = FIRST_STEP_ROWS
    while page_bytes < PAGE_BYTES and len(rows) < limit:
        extract = extract_page(table, columns, range(offset + len(rows), offset + min(len(rows) + step, limit)))
        if not extract.row_count:
            break
        for block in extract.blocks():
            texts = block.select(json_row(extract.columns)).to_series()
            sizes = texts.str.len_bytes().cast(pl.Int64)
            bytes_before_row = page_bytes + sizes.cum_sum() - sizes
            rows.append(texts.filter(bytes_before_row < PAGE_BYTES))
            page_bytes += int(sizes.sum())
            if page_bytes >= PAGE_BYTES:
                break
        rows_that_still_fit = (PAGE_BYTES - page_bytes) * len(rows) // page_bytes
        step = min(MAX_STEP_GROWTH * len(rows), rows_that_still_fit + FIRST_STEP_ROWS)
    return rows
