"""Discovers and pulls the objects of a Salesforce org.

An incremental pull writes the changed records, and then a tombstone for each record that was deleted or no longer
matches the filter.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl
import pyarrow as pa

from dataset_platform import log
from dataset_platform.config.models.connections.apis import SalesforceConnection
from dataset_platform.config.models.pulls import SalesforceSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError
from dataset_platform.readers.internal_formats import tombstone_header
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.salesforce import bulk_api, catalog, rest_api
from dataset_platform.sources.salesforce.catalog import ObjectField, SObject
from dataset_platform.sources.salesforce.client import RequestRefused, SalesforceClient
from dataset_platform.sources.salesforce.query import ID, IS_DELETED, SoqlQuery, at_least, soql_literal
from dataset_platform.sources.salesforce.types import NUMBER_TYPES, column_values, source_column

MODSTAMP = "SystemModstamp"
DEFAULT_CURSORS = (MODSTAMP, "LastModifiedDate", "CreatedDate")
RECYCLE_BIN_RETENTION = timedelta(days=14)
"""Salesforce keeps deleted records for about 15 days."""
MAX_CLOCK_SKEW = timedelta(hours=1)
MAX_REST_ROWS = 50_000
"""With `api: auto`, larger results go through Bulk."""
MIN_SPARE_URL_BYTES = 100
TOMBSTONES_PER_WRITE = 10_000


def discover(context: ConnectionContext[SalesforceConnection], inside: str | None) -> list[DiscoveredObject]:
    """List the org's objects, or the fields of the object `inside`."""
    with SalesforceClient(context) as client:
        if inside is None:
            return [
                DiscoveredObject(summary["name"], "custom object" if summary["custom"] else "object", summary["label"])
                for summary in catalog.queryable_objects(client)
            ]
        sobject = catalog.describe(client, catalog.object_name(client, inside, f"Connection {context.name}"))
    return [DiscoveredObject(field.name, f"{field.type} field", field.label) for field in sobject.fields.values()]


def declare(context: ConnectionContext[SalesforceConnection], name: str) -> tuple[str, dict[str, Any]]:
    """The dataset for an object."""
    with SalesforceClient(context) as client:
        name = catalog.object_name(client, name, f"Connection {context.name}")
    return name, {"source": {"type": "salesforce", "object": name}}


def pull(
    context: ConnectionContext[SalesforceConnection],
    source: SalesforceSource,
    options: ExtractOptions,
    writer: RowWriter,
) -> None:
    """Write the object's records, or those that changed since the watermark, and then any tombstones."""
    with SalesforceClient(context) as client:
        sobject = catalog.describe(client, source.object)
        cursor = _cursor_field(client, sobject, options.cursor) if source.is_incremental else None
        fields = _fields_to_pull(client, sobject, source, cursor, options)
        for field in fields:
            if field.type == "base64":
                writer.note(f"{field.name} holds the API path of each record's content, not the content itself.")

        columns = [source_column(field) for field in fields]
        has_tombstone_column = options.include_tombstones and cursor is not None
        if has_tombstone_column:
            columns.append(SourceColumn(tombstone_header(ID)))
        writer.start(columns, cursor.name if cursor else None)

        since = _usable_watermark(options, writer) if cursor else None
        reads_all_records = since is None and not options.sample_rows
        writer.is_full_snapshot = options.include_tombstones and source.is_incremental and reads_all_records

        runner = QueryRunner(client, source.api, writer, is_preview=bool(options.sample_rows))
        is_changed = None
        tombstones = pl.DataFrame(schema={ID: pl.String})
        if cursor and since:
            is_changed = at_least(cursor, since.value, include_nulls=options.include_null_cursors)
            if has_tombstone_column:
                tombstones = _tombstone_candidates(runner, source, sobject, cursor, since, is_changed)

        if cursor and options.until is not None:
            is_changed = " AND ".join(filter(None, [is_changed, f"{cursor.name} <= {soql_literal(options.until)}"]))

        returned_ids = [pl.DataFrame(schema={ID: pl.String})]
        query = _main_query(client, sobject, source, is_changed, options.sample_rows)
        with closing(runner.pages(query, fields)) as pages:
            for page in pages:
                no_tombstones = [pa.nulls(page.height, pa.string())] if has_tombstone_column else []
                writer.write([*page.get_columns(), *no_tombstones])
                if tombstones.height:
                    returned_ids.append(page.select(ID))

    tombstones = tombstones.join(pl.concat(returned_ids), on=ID, how="anti", maintain_order="left")
    _write_tombstones(tombstones, fields, writer)


@dataclass(frozen=True)
class QueryRunner:
    """Runs each query through REST or Bulk, as source.api and the query's size decide."""

    client: SalesforceClient
    api: str
    writer: RowWriter
    is_preview: bool

    def pages(self, query: SoqlQuery, fields: Sequence[ObjectField]) -> Generator[pl.DataFrame]:
        """Select the fields, and give them as normalized text."""
        query = replace(query, columns=tuple(field.name for field in fields))
        job_path = self._start_bulk_job(query)
        log.debug("salesforce query", object=query.sobject.name, fields=len(fields), api="bulk" if job_path else "rest")
        pages = bulk_api.pages(self.client, job_path, query.columns) if job_path else self._rest_pages(query)
        with closing(pages):
            for page in pages:
                yield pl.DataFrame([column_values(field, page[field.name]) for field in fields])

    def _rest_pages(self, query: SoqlQuery) -> Generator[pl.DataFrame]:
        """With `api: auto`, a query that times out before its first page goes through Bulk, which allows it longer."""
        pages = rest_api.pages(self.client, query, self.writer.cursor)
        try:
            first_page = next(pages)
        except RequestRefused as refusal:
            if refusal.code != "QUERY_TIMEOUT" or self.api != "auto":
                raise
            yield from bulk_api.pages(self.client, bulk_api.start_job(self.client, query), query.columns)
        else:
            yield first_page
            yield from pages

    def _start_bulk_job(self, query: SoqlQuery) -> str | None:
        """Start the query as a Bulk job, and return the job's path. None if it is to run through REST."""
        if self.api == "rest" or (self.is_preview and rest_api.can_run(query)):
            return None
        if self.api == "bulk":
            return bulk_api.start_job(self.client, query)
        if not self._is_large(query):
            return None
        try:
            return bulk_api.start_job(self.client, query)
        except RequestRefused as refusal:
            if not refusal.is_query_error or not rest_api.can_run(query):
                raise
            self.writer.note(f"{query.sobject.name} was read through the REST API, as {refusal.code} ruled out Bulk.")
            return None

    def _is_large(self, query: SoqlQuery) -> bool:
        if query.spare_url_bytes < MIN_SPARE_URL_BYTES:
            return True
        if query.limit and query.limit <= MAX_REST_ROWS:
            return False
        try:
            return rest_api.count_rows(self.client, query, MAX_REST_ROWS + 1) > MAX_REST_ROWS
        except RequestRefused as refusal:  # some objects cannot be counted; a faulty query will be refused again
            if not refusal.is_query_error:
                raise
            return refusal.code == "QUERY_TIMEOUT"


def _cursor_field(client: SalesforceClient, sobject: SObject, name: str | None) -> ObjectField | None:
    """The field that source.cursor names, or else the first default cursor that the object can be filtered by."""
    if name is None:
        return next((sobject.fields[default] for default in DEFAULT_CURSORS if sobject.can_filter_by(default)), None)
    cursor = catalog.find_field(client, sobject, name, "source.cursor")
    if cursor.type not in ("datetime", "date", *NUMBER_TYPES):
        fix = "It must be a date, a time or a number."
        raise SourceError(f"source.cursor: {cursor.name} has type {cursor.type}. {fix}")
    if not cursor.is_filterable:
        raise SourceError(f"source.cursor: Salesforce cannot filter by {cursor.name}. Name another field, or none.")
    return cursor


def _fields_to_pull(
    client: SalesforceClient,
    sobject: SObject,
    source: SalesforceSource,
    cursor: ObjectField | None,
    options: ExtractOptions,
) -> list[ObjectField]:
    """The fields of source.columns, with Id and the cursor where the pull needs them."""
    fields = {field.name: field for field in catalog.selected_fields(client, sobject, source.columns)}
    if ID not in fields and (source.is_incremental or options.include_tombstones):
        fields = {ID: catalog.find_field(client, sobject, ID, "source.object"), **fields}
    if cursor:
        fields.setdefault(cursor.name, cursor)
    return list(fields.values())


def _usable_watermark(options: ExtractOptions, writer: RowWriter) -> Watermark | None:
    """The watermark, unless it is so old that deletions since then may have left the recycle bin."""
    since = options.since
    if since and options.include_tombstones and datetime.now(UTC) - since.pulled_at > RECYCLE_BIN_RETENTION:
        writer.note(
            f"The cursor last moved over {RECYCLE_BIN_RETENTION.days} days ago, and Salesforce forgets deletions by "
            "then, so all records were pulled."
        )
        return None
    return since


def _user_filter(source: SalesforceSource) -> str | None:
    condition = (source.filter or "").strip()
    return f"({condition})" if condition else None


def _main_query(
    client: SalesforceClient,
    sobject: SObject,
    source: SalesforceSource,
    is_changed: str | None,
    sample_rows: int | None,
) -> SoqlQuery:
    """The query for the records to load, without its columns."""
    is_live = f"{IS_DELETED} = false" if sobject.can_filter_by(IS_DELETED) else None
    order = []
    for item in source.order:
        name, *direction = item.split()
        order.append(" ".join([catalog.find_field(client, sobject, name, "source.order").name, *direction]))
    return SoqlQuery(
        sobject,
        conditions=tuple(condition for condition in (is_live, is_changed, _user_filter(source)) if condition),
        order=tuple(order),
        limit=min(filter(None, (source.limit, sample_rows)), default=None),
    )


def _tombstone_candidates(
    runner: QueryRunner,
    source: SalesforceSource,
    sobject: SObject,
    cursor: ObjectField,
    since: Watermark,
    is_changed: str,
) -> pl.DataFrame:
    """The Id and cursor of each record that needs a tombstone unless the main query returns it.

    They must be listed before the main query runs. Otherwise a record created in between would count as deleted.
    """
    id_field = sobject.fields[ID]
    is_deleted = f"{IS_DELETED} = true"
    has_recycle_bin = sobject.can_filter_by(IS_DELETED)
    pages = [pl.DataFrame(schema={ID: pl.String, cursor.name: pl.String})]
    if _user_filter(source):  # any changed record may have stopped matching the filter
        pages += runner.pages(SoqlQuery(sobject, conditions=(is_changed,)), [id_field, cursor])
    elif has_recycle_bin:
        pages += runner.pages(SoqlQuery(sobject, conditions=(is_changed, is_deleted)), [id_field, cursor])

    if has_recycle_bin and cursor.name != MODSTAMP:  # a deletion need not move any other cursor
        conditions = [is_deleted]
        if sobject.can_filter_by(MODSTAMP):
            conditions.append(at_least(sobject.fields[MODSTAMP], since.pulled_at - MAX_CLOCK_SKEW))
        # These get the watermark as their cursor value, or the load would drop them as old.
        watermark = pl.lit(soql_literal(since.value)).alias(cursor.name)
        for page in runner.pages(SoqlQuery(sobject, conditions=tuple(conditions)), [id_field]):
            pages.append(page.with_columns(watermark))
    return pl.concat(pages).unique(ID, keep="first", maintain_order=True)


def _write_tombstones(tombstones: pl.DataFrame, fields: list[ObjectField], writer: RowWriter) -> None:
    """A tombstone is a row of nulls but for its cursor, with the record's Id in the tombstone column."""
    for rows in tombstones.iter_slices(TOMBSTONES_PER_WRITE):
        nulls = pa.nulls(rows.height, pa.string())
        values = [rows[field.name] if field.name == writer.cursor else nulls for field in fields]
        writer.write([*values, rows[ID]])
