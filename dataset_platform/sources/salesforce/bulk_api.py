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


def start_job(client: SalesforceClient, query: SoqlQuery) -> str:
    """Start the query in the org, and return the job's API path. Pass that to `pages`, which also deletes the job."""
    operation = "queryAll" if query.includes_deleted else "query"
    job = client.send("jobs/query", "POST", {"operation": operation, "query": str(query)})
    return f"jobs/query/{quote(job['id'], safe='')}"


def pages(client: SalesforceClient, job_path: str, columns: Sequence[str]) -> Generator[pl.DataFrame]:
    """Wait for the job, and then give its rows as text, page by page. The job is deleted at the end, or on close."""
    context = client.context
    job = None
    try:
        with log.step("wait for bulk job"):
            job = _wait_until_ended(client, job_path)
        if job["state"] != "JobComplete":
            raise context.error(f"a Bulk job ended as {job['state']}", _FIX_USE_REST, job.get("errorMessage"))
        expected = job.get("numberRecordsProcessed", 0)
        count = 0
        for page in _result_pages(client, job_path, columns):
            count += page.height
            yield page
        if count < expected:
            raise context.transient_error(f"a Bulk job gave {count:,} of its {expected:,} rows", _FIX_USE_REST)
    finally:
        _delete_job(client, job_path, is_running=job is None)


def _wait_until_ended(client: SalesforceClient, job_path: str) -> Any:
    """Poll the job, and return its final description."""
    started = monotonic()
    pause = INITIAL_POLL_SECONDS
    total_pause = 0.0
    job = client.send(job_path)
    while job["state"] not in _FINAL_STATES:
        if max(total_pause, monotonic() - started) > MAX_JOB_HOURS * 3600:
            fix = "Narrow source.filter or source.columns, or leave out source.order."
            raise client.context.error(f"a Bulk job did not finish in {MAX_JOB_HOURS} hours", fix)
        client.context.wait(pause)
        total_pause += pause
        pause = min(pause * 1.5, MAX_POLL_SECONDS)
        job = client.send(job_path)
    return job


def _result_pages(client: SalesforceClient, job_path: str, columns: Sequence[str]) -> Iterator[pl.DataFrame]:
    locator = None
    page_rows = FIRST_PAGE_ROWS
    visited: set[str] = set()
    while True:
        response = client.call(partial(_fetch_results, job_path, locator, page_rows))
        page = _parse_csv(response.content, columns)
        if page is None or response.headers.get("Sforce-NumberOfRecords") not in (None, str(page.height)):
            reason = "a page of a Bulk job is not the CSV that was requested"
            raise client.context.transient_error(reason, _FIX_USE_REST)
        yield page
        locator = response.headers.get("Sforce-Locator")
        if locator == "null":
            return
        if not locator or locator in visited:
            raise client.context.transient_error("a page of a Bulk job is not the last, but leads to no new one")
        visited.add(locator)
        if page.height:
            page_rows = max(1, min(MAX_PAGE_ROWS, TARGET_PAGE_BYTES * page.height // len(response.content)))


def _fetch_results(job_path: str, locator: str | None, page_rows: int, api: Salesforce) -> requests.Response:
    url = f"{api.base_url}{job_path}/results"
    headers = api.headers | {"Accept": "text/csv"}
    return call_salesforce(url, "GET", api.session, headers, params={"locator": locator, "maxRecords": page_rows})


def _delete_job(client: SalesforceClient, job_path: str, *, is_running: bool) -> None:
    """Abort and delete the job. If that fails, Salesforce drops it after seven days."""
    if is_running:
        with suppress(SourceError):
            client.send(job_path, "PATCH", {"state": "Aborted"})
    with suppress(SourceError):
        client.send(job_path, "DELETE")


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
