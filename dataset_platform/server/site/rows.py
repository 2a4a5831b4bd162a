"""A dataset's rows, with paging, sorting and filters."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Depends, HTTPException, Query, Request
from fastapi.responses import HTMLResponse
from pydantic import BaseModel, Field

from dataset_platform import api
from dataset_platform.api import browsing
from dataset_platform.errors import ConfigError
from dataset_platform.server.limits import HEAVY_WORK, limits_of
from dataset_platform.server.site.browsing import paged, render_dataset
from dataset_platform.server.site.viewer import LoggedIn

PAGE_SIZE = 50
MAX_FILTERS = 20
MAX_VALUE_LENGTH = 1000

router = APIRouter()


class RowQuery(BaseModel):
    """The page's parameters. A filter has one item in each of the three lists."""

    column: list[str] = Field([], max_length=MAX_FILTERS)
    operator: list[browsing.FilterOperator] = []
    value: list[Annotated[str, Field(max_length=MAX_VALUE_LENGTH)]] = []
    sort: str = ""
    desc: bool = False
    page: int = Field(1, ge=1, le=10**12)


async def _page_slot(request: Request, viewer: LoggedIn) -> AsyncIterator[None]:
    """People share the slots for reading rows with the API's keys, so that one person cannot take them all."""
    async with limits_of(request).pages.hold(f"person {viewer.id}"):
        yield


@router.get("/catalog/{dataset_id}/rows", dependencies=[Depends(_page_slot)])
def rows(request: Request, viewer: LoggedIn, dataset_id: str, query: Annotated[RowQuery, Query()]) -> HTMLResponse:
    dataset = viewer.dataset(dataset_id, "view_rows")
    if not len(query.column) == len(query.operator) == len(query.value):
        raise HTTPException(422, "A filter in the address is not complete.")
    filters = [
        browsing.RowFilter(column, operator, value)
        for column, operator, value in zip(query.column, query.operator, query.value, strict=True)
        if column
    ]
    snapshot = api.reading.snapshot(dataset)
    hidden = viewer.hidden_columns(dataset, snapshot)
    described = browsing.described_columns(dataset, snapshot)
    found = None
    error = None
    try:
        with HEAVY_WORK:
            found = browsing.rows(
                dataset,
                snapshot,
                viewer.caller(),
                hidden,
                filters,
                query.sort,
                descending=query.desc,
                skip=(query.page - 1) * PAGE_SIZE,
                limit=PAGE_SIZE,
            )
    except ConfigError as refusal:
        error = str(refusal)
    _, pages, _ = paged(found.total if found else 0, query.page, PAGE_SIZE)
    return render_dataset(
        request,
        "dataset_rows.html",
        viewer,
        dataset,
        status_code=422 if error else 200,
        columns={name: described[name] for name in snapshot.columns if name not in hidden},
        hidden=[described[name].label for name in snapshot.columns if name in hidden],
        row_count=snapshot.row_count,
        found=found,
        error=error,
        filters=filters,
        query=query,
        pages=pages,
    )
