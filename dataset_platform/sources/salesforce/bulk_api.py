"""Runs a query as a job of Bulk API 2.0. The library's own bulk2 is not used: it drops NUL bytes from values."""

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

from dataset_platform.connections import context
from dataset_platform.errors import SourceError
from dataset_platform.sources.salesforce.client import SalesforceClient
from dataset_platform.sources.salesforce.query import SoqlQuery

LONGEST_JOB_HOURS = 6
LONGEST_POLL_SECONDS = 30
FIRST_PAGE_ROWS = 500
MOST_PAGE_ROWS = 100_000
PAGE_BYTES = 8 * 2**20
"""What later pages aim at, going by the size of the rows before."""
_USE_REST = "If that stays so, use source.api: rest."


class BulkJob:
    def __init__(self, org: SalesforceClient, query: SoqlQuery) -> None:
        self._org, self._columns, self._is_running = org, query.columns, True
        order = {"operation": "queryAll" if query.includes_deleted else "query", "query": str(query)}
        self._path = "jobs/query/" + quote(org.send("jobs/query", "POST", order)["id"], safe="")

    def pages(self) -> Generator[pl.DataFrame]:
        try:
            expected, count = self._outcome().get("numberRecordsProcessed", 0), 0
            for page in self._results():
                count += page.height
                yield page
            if count < expected:
                raise self._org.access.transient_error(f"a Bulk job gave {count:,} of its {expected:,} rows", _USE_REST)
        finally:
            self._discard()

    def _outcome(self) -> Any:
        pause, paused, started = 0.5, 0.0, monotonic()
        while (job := self._org.send(self._path))["state"] not in ("JobComplete", "Failed", "Aborted"):
            if max(paused, monotonic() - started) > LONGEST_JOB_HOURS * 3600:
                raise self._org.access.error(
                    f"a Bulk job did not finish in {LONGEST_JOB_HOURS} hours",
                    "Narrow source.filter or source.columns, or leave out source.order.",
                )
            context.sleep(pause)  # type: ignore[attr-defined]
            pause, paused = min(pause * 1.5, LONGEST_POLL_SECONDS), paused + pause
        self._is_running = False
        if job["state"] != "JobComplete":
            raise self._org.access.error(f"a Bulk job ended as {job['state']}", _USE_REST, job.get("errorMessage"))
        return job

    def _results(self) -> Iterator[pl.DataFrame]:
        locator, size, followed = None, FIRST_PAGE_ROWS, set[str]()
        while True:
            reply = self._org.call(partial(self._fetch, {"locator": locator, "maxRecords": size}))
            page = _parsed(reply.content, self._columns)
            if page is None or reply.headers.get("Sforce-NumberOfRecords") not in (None, str(page.height)):
                raise self._org.access.transient_error(
                    "a page of a Bulk job is not the CSV that was asked for", _USE_REST
                )
            yield page
            if (locator := reply.headers.get("Sforce-Locator")) == "null":
                return
            if not locator or locator in followed:
                raise self._org.access.transient_error("a page of a Bulk job is not the last, but leads to no new one")
            followed.add(locator)
            if page.height:
                size = max(1, min(MOST_PAGE_ROWS, PAGE_BYTES * page.height // len(reply.content)))

    def _fetch(self, parameters: dict[str, Any], client: Salesforce) -> requests.Response:
        url, headers = f"{client.base_url}{self._path}/results", client.headers | {"Accept": "text/csv"}
        return call_salesforce(url, "GET", client.session, headers, params=parameters)

    def _discard(self) -> None:
        """If that fails, Salesforce drops the job after seven days."""
        if self._is_running:
            with suppress(SourceError):
                self._org.send(self._path, "PATCH", {"state": "Aborted"})
        with suppress(SourceError):
            self._org.send(self._path, "DELETE")


def _parsed(content: bytes, names: Sequence[str]) -> pl.DataFrame | None:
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
    page = pl.DataFrame(table)
    return page[1:] if [name.lower() for name in page.row(0)] == [name.lower() for name in names] else None
