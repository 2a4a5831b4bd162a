"""The OData service of one dataset: its pages of rows, with their next links, and its row count."""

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
from dataset_platform.server.odata.protocol import JsonFormat, ODataRefusal
from dataset_platform.server.odata.query import ODataQuery, parse_query
from dataset_platform.server.odata.table import EntityTable, read_page
from dataset_platform.server.paging import PageTokens, PinnedVersion, pinned_table
from dataset_platform.text import quoted

PAGE_ROWS = 10_000
MAX_PAGE_ROWS = 100_000
_OVERFLOW_ERROR = re.compile(r"\b(overflow|conversion from|fit)", re.IGNORECASE)
_REPEATED_OPTIONS = ("$select", "$filter", "$orderby", "$count", "$format")
"""The options that a next link repeats. What is left of $top and $skip is in its token."""


@dataclass(frozen=True)
class _ReadPosition:
    """How far a paged read has come. It travels in the next link's token."""

    after: int
    """The number of the last row that was sent."""
    top: int | None
    """What is left of $top."""
    page_size: int
    count: int | None
    """The first page's $count, which later pages repeat."""


@dataclass(frozen=True)
class Feed:
    """One dataset's service, for one key."""

    dataset: DatasetSpec
    root: str
    """The service's URL, without a slash at its end."""
    seal: str
    """The key's secret for signing next links."""

    def require_entity_set(self, name: str) -> None:
        set_name = edm.entity_set_name(self.dataset)
        if name != set_name:
            hint = " To read one row, use $filter." if name.startswith(f"{set_name}(") else ""
            raise ODataRefusal(f"There is nothing at this address. The rows are at {quoted(set_name)}.{hint}", 404)

    def entities(self) -> edm.EntitySet:
        with self._table() as (table, _):
            return table.entities

    def count(self, options: Mapping[str, str]) -> int:
        with self._table() as (table, _):
            return table.count(parse_query(options, table.entities, datetime.now(UTC)).condition)

    def page(self, options: Mapping[str, str], json_format: JsonFormat, page_size: int | None) -> tuple[bytes, int]:
        """The body of one page, and the page size that applied. `page_size` is the client's preference."""
        tokens = PageTokens(self.seal, ["odata", self.dataset.id, *map(options.get, _REPEATED_OPTIONS)])
        pinned = None
        position = None
        if "$skiptoken" in options:
            pinned, position = _resume(tokens, options)

        with self._table(pinned) as (table, pinned):
            query = parse_query(options, table.entities, now=datetime.fromtimestamp(pinned.started_at, UTC))
            if position is None:
                count = table.count(query.condition) if query.wants_count else None
                position = _ReadPosition(after=0, top=query.top, page_size=PAGE_ROWS, count=count)
            page_size = min(page_size or position.page_size, MAX_PAGE_ROWS)
            row_limit = page_size if position.top is None else min(page_size, position.top)
            set_url = f"{self.root}/{quote(table.entities.name)}"
            id_url = set_url if json_format.has_metadata else None
            as_json = entity_json(table.entities, query.selected, id_url, ieee754=json_format.ieee754)
            page = read_page(table, query, as_json, position.after, row_limit)

        annotations: dict[str, object] = {}
        if json_format.has_metadata:
            annotations["@odata.context"] = self._context_url(table.entities, query, options)
        if position.count is not None:
            annotations["@odata.count"] = str(position.count) if json_format.ieee754 else position.count
        next_link = None
        top_left = None if position.top is None else position.top - page.row_count
        if page.continues_after and top_left != 0:
            next_position = _ReadPosition(page.continues_after, top_left, page_size, position.count)
            parameters = {name: options[name] for name in _REPEATED_OPTIONS if name in options}
            parameters["$skiptoken"] = tokens.issue(pinned, astuple(next_position))
            next_link = f"{set_url}?{urlencode(parameters, quote_via=quote, safe='$,')}"
        return _page_body(annotations, page.json, next_link), page_size

    def _context_url(self, entities: edm.EntitySet, query: ODataQuery, options: Mapping[str, str]) -> str:
        url = f"{self.root}/$metadata#{quote(entities.name)}"
        if "$select" in options:
            url += f"({','.join(quote(prop.name) for prop in query.selected)})"
        return url

    @contextmanager
    def _table(self, pinned: PinnedVersion | None = None) -> Iterator[tuple[EntityTable, PinnedVersion]]:
        with pinned_table(self.dataset, pinned) as (snapshot, pinned):
            try:
                yield EntityTable(self.dataset, snapshot), pinned
            except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
                if not _OVERFLOW_ERROR.search(str(error)):
                    # Polars' own words may quote values.
                    raise PlatformError(f"{self.dataset.id} cannot be read: {type(error).__name__}.") from None
                raise ODataRefusal("$filter: A result does not fit its type.") from None


def _resume(tokens: PageTokens, options: Mapping[str, str]) -> tuple[PinnedVersion, _ReadPosition]:
    redeemed = tokens.redeem(options["$skiptoken"])
    if redeemed is None:
        raise ODataRefusal("$skiptoken: Follow a next link unchanged, with the key that it was given to.")
    if options.keys() & {"$top", "$skip"}:
        raise ODataRefusal("$top and $skip go with the first page. A next link remembers them.")
    pinned, position = redeemed
    return pinned, _ReadPosition(*position)


def _page_body(annotations: Mapping[str, object], rows_json: bytes, next_link: str | None) -> bytes:
    """Polars has written the rows as JSON already, so the body is joined from bytes."""
    opening = "".join(f'"{name}":{json.dumps(value)},' for name, value in annotations.items())
    closing = f',"@odata.nextLink":{json.dumps(next_link)}' if next_link else ""
    return b"".join([b"{", opening.encode(), b'"value":[', rows_json, b"]", closing.encode(), b"}"])
