"""Chooses the API for each query, and gives its rows in one form."""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import polars as pl

from dataset_platform.sources.pulls.outlet import RowWriter
from dataset_platform.sources.salesforce import bulk, rest
from dataset_platform.sources.salesforce.catalog import ObjectField
from dataset_platform.sources.salesforce.cells import cells_of
from dataset_platform.sources.salesforce.org import RequestRefused, SalesforceClient
from dataset_platform.sources.salesforce.soql import SoqlQuery

MAX_REST_ROWS = 50_000


@dataclass(frozen=True)
class QueryRunner:
    org: SalesforceClient
    api: str
    outlet: RowWriter
    is_preview: bool

    def pages(self, query: SoqlQuery, fields: Sequence[ObjectField]) -> Generator[pl.DataFrame]:
        query = replace(query, columns=tuple(field.name for field in fields))
        job = self._job(query)
        with closing(job.pages() if job else rest.pages(self.org, query, self.outlet.cursor)) as pages:
            for page in pages:
                yield pl.DataFrame([cells_of(field, page[field.name]) for field in fields])

    def _job(self, query: SoqlQuery) -> bulk.BulkJob | None:
        if self.api == "rest" or (self.is_preview and rest.can_run(query)):
            return None
        try:
            return bulk.BulkJob(self.org, query) if self.api == "bulk" or self._is_large(query) else None
        except RequestRefused as refused:
            if self.api == "bulk" or not refused.blames_the_query or not rest.can_run(query):
                raise
            self.outlet.note(f"{query.sobject.name} was read through the REST API, as {refused.code} ruled out Bulk.")
            return None

    def _is_large(self, query: SoqlQuery) -> bool:
        if query.room < 100:
            return True
        if query.limit and query.limit <= MAX_REST_ROWS:
            return False
        try:
            return rest.count(self.org, query, MAX_REST_ROWS + 1) > MAX_REST_ROWS
        except RequestRefused as refused:  # some objects cannot be counted; a faulty query will be refused again
            if not refused.blames_the_query:
                raise
            return refused.code == "QUERY_TIMEOUT"
