"""Answers a request for rows, or for their count."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.server.odata import edm
from dataset_platform.server.odata.json_rows import entity_json
from dataset_platform.server.odata.pages import read_page
from dataset_platform.server.odata.protocol import JsonFormat, ODataRefusal
from dataset_platform.server.odata.query import parse_query
from dataset_platform.server.odata.table import NumberedTable, entity_set_name
from dataset_platform.server.paging import PageTokens, PinnedVersion, pinned_table
from dataset_platform.text import quoted

PAGE_ROWS = 10_000
MAX_PAGE_ROWS = 100_000
_OVERFLOW = re.compile(r"\b(overflow|conversion from|fit)", re.IGNORECASE)
_CARRIED = ("$select", "$filter", "$orderby", "$count", "$format")
"""The options that a next link repeats. What is left of $top and $skip is in its token."""


@dataclass(frozen=True)
class _Bookmark:
    after: int
    """The number of the last row that was sent."""
    top: int | None
    page_size: int
    count: int | None


@dataclass(frozen=True)
class Feed:
    dataset: DatasetSpec
    root: str
    """The service's URL, without a slash at its end."""
    seal: str

    def check_name(self, name: str) -> None:
        if name != (own := entity_set_name(self.dataset)):
            advice = " To read one row, use $filter." if name.startswith(f"{own}(") else ""
            raise ODataRefusal(f"There is nothing at this address. The rows are at {quoted(own)}.{advice}", 404)

    def entities(self) -> edm.EntitySet:
        with self._table() as (table, _):
            return table.entities

    def count(self, options: Mapping[str, str]) -> int:
        with self._table() as (table, _):
            return table.count(parse_query(options, table.entities, datetime.now(UTC)).condition)

    def page(self, options: Mapping[str, str], form: JsonFormat, preferred: int | None) -> tuple[bytes, int]:
        """The body, and the page size that applied."""
        tokens = PageTokens(self.seal, ["odata", self.dataset.id, *map(options.get, _CARRIED)])
        earlier, mark = _resumed(tokens, options) if "$skiptoken" in options else (None, None)
        with self._table(earlier) as (table, pin):
            entities = table.entities
            query = parse_query(options, entities, datetime.fromtimestamp(pin.started_at, UTC))
            mark = mark or _Bookmark(0, query.top, PAGE_ROWS, table.count(query.condition) if query.counts else None)
            size = min(preferred or mark.page_size, MAX_PAGE_ROWS)
            url = f"{self.root}/{quote(entities.name)}"
            as_json = entity_json(entities, query.selected, url if form.metadata != "none" else None, form.ieee754)
            page = read_page(table, query, as_json, mark.after, size if mark.top is None else min(size, mark.top))

        before: dict[str, object] = {}
        if form.metadata != "none":
            chosen = f"({','.join(quote(each.name) for each in query.selected)})" if "$select" in options else ""
            before["@odata.context"] = f"{self.root}/$metadata#{quote(entities.name)}{chosen}"
        if mark.count is not None:
            before["@odata.count"] = str(mark.count) if form.ieee754 else mark.count
        opening = "{" + "".join(f'"{name}":{json.dumps(value)},' for name, value in before.items()) + '"value":['
        closing = "]}"
        top = None if mark.top is None else mark.top - page.rows
        if page.continues_after and top != 0:
            carried = {name: options[name] for name in _CARRIED if name in options}
            carried["$skiptoken"] = tokens.issue(pin, astuple(_Bookmark(page.continues_after, top, size, mark.count)))
            link = f"{url}?{urlencode(carried, quote_via=quote, safe='$,')}"
            closing = f'],"@odata.nextLink":{json.dumps(link)}}}'
        return b"".join([opening.encode(), page.json, closing.encode()]), size

    @contextmanager
    def _table(self, earlier: PinnedVersion | None = None) -> Iterator[tuple[NumberedTable, PinnedVersion]]:
        with pinned_table(self.dataset, earlier) as (snapshot, pin):
            try:
                yield NumberedTable(self.dataset, snapshot), pin
            except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
                if not _OVERFLOW.search(str(error)):
                    # Polars' own words may quote values.
                    raise PlatformError(f"{self.dataset.id} cannot be read: {type(error).__name__}.") from None
                raise ODataRefusal("$filter: A result does not fit its type.") from None


def _resumed(tokens: PageTokens, options: Mapping[str, str]) -> tuple[PinnedVersion, _Bookmark]:
    if not (redeemed := tokens.redeem(options["$skiptoken"])):
        raise ODataRefusal("$skiptoken: Follow a next link unchanged, with the key that it was given to.")
    if options.keys() & {"$top", "$skip"}:
        raise ODataRefusal("$top and $skip go with the first page. A next link remembers them.")
    pin, place = redeemed
    return pin, _Bookmark(*place)
