"""Answers a request for rows, or for their count."""

import json
import re
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from urllib.parse import quote, urlencode

import polars as pl

from dataset_platform.config.project import Declaration
from dataset_platform.errors import PlatformError, quoted
from dataset_platform.server.odata import edm, links
from dataset_platform.server.odata.json_rows import entity_json
from dataset_platform.server.odata.negotiation import JsonFormat
from dataset_platform.server.odata.options import parse_query
from dataset_platform.server.odata.pages import read_page
from dataset_platform.server.odata.refusals import Refusal, gone
from dataset_platform.server.odata.table import Table, set_name
from dataset_platform.store import delta_log
from dataset_platform.store.snapshot import Snapshot

PAGE_ROWS = 10_000
MOST_PAGE_ROWS = 100_000
_READERS = threading.BoundedSemaphore(2)
"""Each uses all cores, so more at once would only take more memory."""
_OVERFLOW = re.compile(r"\b(overflow|conversion from|fit)", re.IGNORECASE)
_VERSION_GONE = "The version of the table that this read began with has been cleaned up or erased."


@dataclass(frozen=True)
class Feed:
    dataset: Declaration
    root: str
    """The service's URL, without a slash at its end."""
    seal: str

    def check_name(self, name: str) -> None:
        if name != (own := set_name(self.dataset)):
            advice = " To read one row, use $filter." if name.startswith(f"{own}(") else ""
            raise Refusal(f"There is nothing at this address. The rows are at {quoted(own)}.{advice}", 404)

    def entities(self) -> edm.EntitySet:
        with self._table() as table:
            return table.entities

    def count(self, options: Mapping[str, str]) -> int:
        with self._table() as table:
            return table.count(parse_query(options, table.entities, datetime.now(UTC)).condition)

    def page(self, options: Mapping[str, str], form: JsonFormat, preferred: int | None) -> tuple[str, int]:
        """The body, and the page size that applied."""
        now = time.time()
        mark = links.bookmark_in(options, self.seal, self.dataset.id, now) if "$skiptoken" in options else None
        with self._table(mark) as table:
            entities, snapshot = table.entities, table.snapshot
            query = parse_query(options, entities, datetime.fromtimestamp(mark.started_at if mark else now, UTC))
            if mark is None:
                count = table.count(query.condition) if query.counts else None
                mark = links.Bookmark(snapshot.table_id, snapshot.version, 0, query.top, PAGE_ROWS, count, now, now)
            size = min(preferred or mark.page_size, MOST_PAGE_ROWS)
            url = f"{self.root}/{quote(entities.name)}"
            as_json = entity_json(entities, query.selected, url if form.metadata != "none" else None, form.ieee754)
            page = read_page(table, query, as_json, mark.after, size if mark.top is None else min(size, mark.top))

        before: dict[str, object] = {}
        if form.metadata != "none":
            chosen = f"({','.join(quote(each.name) for each in query.selected)})" if "$select" in options else ""
            before["@odata.context"] = f"{self.root}/$metadata#{quote(entities.name)}{chosen}"
        if mark.count is not None:
            before["@odata.count"] = str(mark.count) if form.ieee754 else mark.count
        members = [*(f'"{name}":{json.dumps(value)}' for name, value in before.items()), f'"value":[{page.json}]']
        top = None if mark.top is None else mark.top - page.rows
        if page.continues_after and top != 0:
            mark = replace(mark, after=page.continues_after, top=top, page_size=size, issued_at=time.time())
            carried = {name: options[name] for name in links.CARRIED if name in options}
            carried["$skiptoken"] = links.token_of(mark, self.seal, self.dataset.id, options)
            link = f"{url}?{urlencode(carried, quote_via=quote, safe='$,')}"
            members.append(f'"@odata.nextLink":{json.dumps(link)}')
        return f"{{{','.join(members)}}}", size

    @contextmanager
    def _table(self, mark: links.Bookmark | None = None) -> Iterator[Table]:
        folder = self.dataset.table_folder
        with _READERS:
            try:
                if mark and mark.version not in delta_log.versions(folder):
                    raise gone(_VERSION_GONE)
                snapshot = Snapshot(folder, mark.version if mark else None)
                if mark and snapshot.table_id != mark.table_id:
                    raise gone(_VERSION_GONE)
                yield Table(self.dataset, snapshot)
            except (pl.exceptions.InvalidOperationError, pl.exceptions.ComputeError) as error:
                if not _OVERFLOW.search(str(error)):
                    # Polars' own words may quote values.
                    raise PlatformError(f"{self.dataset.id} cannot be read: {type(error).__name__}.") from None
                raise Refusal("$filter: A result does not fit its type.") from None
            except (PlatformError, OSError):
                # A clean-up deletes data files first and the log last, and another tool's leaves the log.
                if mark and mark.version != Snapshot(folder).version:
                    raise gone(_VERSION_GONE) from None
                raise
