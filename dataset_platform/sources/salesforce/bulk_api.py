"""Runs a query as a Bulk API 2.0 job. simple-salesforce's bulk2 is not used, because it drops NUL bytes from values."""

import io
from collections.abc import Generator, Iterator, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any
from urllib.parse import quote

import polars as pl
import pyarrow as pa
import requests
from pyarrow import csv
from simple_salesforce.api import Salesforce
from simple_salesforce.util import call_salesforce

from dataset_platform import log
from dataset_platform.errors import SourceError
from dataset_platform.sources.salesforce.client import SalesforceClient
from dataset_platform.sources.salesforce.query import SoqlQuery

MAX_JOB_HOURS = 6
INITIAL_POLL_SECONDS = 0.5
MAX_POLL_SECONDS = 30
FIRST_PAGE_ROWS = 500
MAX_PAGE_ROWS = 100_000
TARGET_PAGE_BYTES = 8 * 2**20
"""Later pages are sized to this, from the size of the rows before."""
_FINAL_STATES = ("JobComplete", "Failed", "Aborted")
_FIX_USE_REST = "If that persists, use source.api: rest."


class BulkJob:
    """A query job. Creating it starts the job in the org, and `pages` deletes it when it ends or is closed."""

    def __init__(self, client: SalesforceClient, query: SoqlQuery) -> None:
        self._client = client
        self._context = client.context
        self._columns = query.columns
        operation = "queryAll" if query.includes_deleted else "query"
        job = client.send("jobs/query", "POST", {"operation": operation, "query": str(query)})
        self._path = f"jobs/query/{quote(job['id'], safe='')}"
        self._is_running = True

    def pages(self) -> Generator[pl.DataFrame]:
        """Wait for the job, and then give its rows as text, page by page."""
        try:
            with log.step("wait for bulk job"):
                expected = self._wait_until_complete().get("numberRecordsProcessed", 0)
            count = 0
            for page in self._result_pages():
                count += page.height
                yield page
            if count < expected:
                reason = f"a Bulk job gave {count:,} of its {expected:,} rows"
                raise self._context.transient_error(reason, _FIX_USE_REST)
        finally:
            self._delete()

    def _wait_until_complete(self) -> Any:
        """Poll the job, and return its final description."""
        started = monotonic()
        pause = INITIAL_POLL_SECONDS
        total_pause = 0.0
        job = self._client.send(self._path)
        while job["state"] not in _FINAL_STATES:
            if max(total_pause, monotonic() - started) > MAX_JOB_HOURS * 3600:
                fix = "Narrow source.filter or source.columns, or leave out source.order."
                raise self._context.error(f"a Bulk job did not finish in {MAX_JOB_HOURS} hours", fix)
            self._context.wait(pause)
            total_pause += pause
            pause = min(pause * 1.5, MAX_POLL_SECONDS)
            job = self._client.send(self._path)
        self._is_running = False
        if job["state"] != "JobComplete":
            raise self._context.error(f"a Bulk job ended as {job['state']}", _FIX_USE_REST, job.get("errorMessage"))
        return job

    def _result_pages(self) -> Iterator[pl.DataFrame]:
        locator = None
        page_rows = FIRST_PAGE_ROWS
        visited: set[str] = set()
        while True:
            response = self._client.call(partial(self._fetch_results, locator, page_rows))
            page = _parse_csv(response.content, self._columns)
            if page is None or response.headers.get("Sforce-NumberOfRecords") not in (None, str(page.height)):
                reason = "a page of a Bulk job is not the CSV that was requested"
                raise self._context.transient_error(reason, _FIX_USE_REST)
            yield page

            locator = response.headers.get("Sforce-Locator")
            if locator == "null":
                return
            if not locator or locator in visited:
                raise self._context.transient_error("a page of a Bulk job is not the last, but leads to no new one")
            visited.add(locator)
            if page.height:
                page_rows = max(1, min(MAX_PAGE_ROWS, TARGET_PAGE_BYTES * page.height // len(response.content)))

    def _fetch_results(self, locator: str | None, page_rows: int, api: Salesforce) -> requests.Response:
        url = f"{api.base_url}{self._path}/results"
        headers = api.headers | {"Accept": "text/csv"}
        return call_salesforce(url, "GET", api.session, headers, params={"locator": locator, "maxRecords": page_rows})

    def _delete(self) -> None:
        """Abort and delete the job. If that fails, Salesforce drops it after seven days."""
        if self._is_running:
            with suppress(SourceError):
                self._client.send(self._path, "PATCH", {"state": "Aborted"})
        with suppress(SourceError):
            self._client.send(self._path, "DELETE")


def _parse_csv(content: bytes, names: Sequence[str]) -> pl.DataFrame | None:
    """The rows as text, or None unless the content is CSV with these headers."""
    if not content.strip():
        return pl.DataFrame(schema=dict.fromkeys(names, pl.String))
    try:
        table = csv.read_csv(
            io.BytesIO(content),
            csv.ReadOptions(column_names=names, block_size=len(content) + 1),
            csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=len(names) > 1),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    rows = pl.DataFrame(table)
    if [header.lower() for header in rows.row(0)] != [name.lower() for name in names]:
        return None
    return rows[1:]
