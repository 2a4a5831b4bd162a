"""Chooses the API for each query, and gives its rows in one form.

Finds the records that have left an incremental pull: deleted ones, and those that no longer pass its filter.

Discovers and pulls the objects of a Salesforce org.
"""

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl
import pyarrow as pa

from dataset_platform.config.models.connections.apis import SalesforceConnection
from dataset_platform.config.models.pulls import SalesforceSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import SourceError
from dataset_platform.readers.internal_formats import tombstone_header
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.salesforce import bulk_api, rest_api
from dataset_platform.sources.salesforce.catalog import ObjectCatalog, ObjectField, SObject
from dataset_platform.sources.salesforce.client import RequestRefused, SalesforceClient
from dataset_platform.sources.salesforce.query import ID, IS_DELETED, SoqlQuery, at_least, literal
from dataset_platform.sources.salesforce.types import NUMBERS, cells_of, outlet_field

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
        with closing(job.pages() if job else rest_api.pages(self.org, query, self.outlet.cursor)) as pages:
            for page in pages:
                yield pl.DataFrame([cells_of(field, page[field.name]) for field in fields])

    def _job(self, query: SoqlQuery) -> bulk_api.BulkJob | None:
        if self.api == "rest" or (self.is_preview and rest_api.can_run(query)):
            return None
        try:
            return bulk_api.BulkJob(self.org, query) if self.api == "bulk" or self._is_large(query) else None
        except RequestRefused as refused:
            if self.api == "bulk" or not refused.blames_the_query or not rest_api.can_run(query):
                raise
            self.outlet.note(f"{query.sobject.name} was read through the REST API, as {refused.code} ruled out Bulk.")
            return None

    def _is_large(self, query: SoqlQuery) -> bool:
        if query.room < 100:
            return True
        if query.limit and query.limit <= MAX_REST_ROWS:
            return False
        try:
            return rest_api.count(self.org, query, MAX_REST_ROWS + 1) > MAX_REST_ROWS
        except RequestRefused as refused:  # some objects cannot be counted; a faulty query will be refused again
            if not refused.blames_the_query:
                raise
            return refused.code == "QUERY_TIMEOUT"


MODSTAMP = "SystemModstamp"
_DELETED = f"{IS_DELETED} = true"
_CLOCKS_APART = timedelta(hours=1)


def suspects(
    reader: QueryRunner, sobject: SObject, cursor: ObjectField, since: Watermark, changed: str, is_filtered: bool
) -> pl.DataFrame:
    """Id and cursor of the records that have left, unless the main query returns them.

    They must be listed before it runs. Afterwards, a record made in between would be taken for gone.
    """
    key, has_bin = sobject.fields[ID], IS_DELETED in sobject.fields
    found = [pl.DataFrame(schema={ID: pl.String, cursor.name: pl.String})]
    if is_filtered or has_bin:
        conditions = (changed,) if is_filtered else (changed, _DELETED)
        found += reader.pages(SoqlQuery(sobject, (), conditions), [key, cursor])
    if has_bin and cursor.name != MODSTAMP:  # deleting a record need not move any other cursor
        stamp = sobject.fields.get(MODSTAMP)
        lately = (at_least(stamp, since.pulled_at - _CLOCKS_APART),) if stamp else ()
        within_reach = pl.lit(literal(since.value)).alias(cursor.name)
        pages = reader.pages(SoqlQuery(sobject, (), (_DELETED, *lately)), [key])
        found += (page.with_columns(within_reach) for page in pages)
    return pl.concat(found).unique(ID, keep="first", maintain_order=True)


DEFAULT_CURSORS = (MODSTAMP, "LastModifiedDate", "CreatedDate")
DELETIONS_KEPT = timedelta(days=14)
REMOVALS_PER_WRITE = 10_000


def discover(access: ConnectionContext[SalesforceConnection], inside: str | None) -> list[DiscoveredObject]:
    """Inside an object are its fields."""
    with SalesforceClient(access) as org:
        catalog = ObjectCatalog(org)
        if inside is None:
            return [
                DiscoveredObject(o["name"], "custom object" if o["custom"] else "object", o["label"])
                for o in catalog.objects()
            ]
        fields = catalog.describe(catalog.find(inside, f"Connection {access.name}")).fields
    return [DiscoveredObject(field.name, f"{field.type} field", field.label) for field in fields.values()]


def declare(access: ConnectionContext[SalesforceConnection], name: str) -> tuple[str, dict[str, Any]]:
    with SalesforceClient(access) as org:
        name = ObjectCatalog(org).find(name, f"Connection {access.name}")
    return name, {"source": {"type": "salesforce", "object": name}}


def pull(
    access: ConnectionContext[SalesforceConnection], source: SalesforceSource, ask: ExtractOptions, outlet: RowWriter
) -> None:
    with SalesforceClient(access) as org:
        catalog = ObjectCatalog(org)
        sobject = catalog.describe(source.object)
        cursor = _cursor(catalog, sobject, ask.cursor) if source.is_incremental else None
        fields = _fields(catalog, sobject, source, cursor, needs_id=source.is_incremental or ask.include_tombstones)
        for field in fields:
            if field.type == "base64":
                outlet.note(f"{field.name} holds the API path of each record's content, not the content itself.")
        marker = [SourceColumn(tombstone_header(ID))] if ask.include_tombstones and cursor else []
        outlet.start([*map(outlet_field, fields), *marker], cursor.name if cursor else None)
        since = _since(ask, outlet) if cursor else None
        outlet.is_full_snapshot = ask.include_tombstones and source.is_incremental and not since and not ask.sample_rows

        reader = QueryRunner(org, source.api, outlet, is_preview=bool(ask.sample_rows))
        changed, gone = None, None
        if cursor and since:
            changed = at_least(cursor, since.value, ask.include_null_cursors)
            if marker:
                gone = suspects(reader, sobject, cursor, since, changed, is_filtered=bool(_filter(source)))
        returned = [pl.DataFrame(schema={ID: pl.String})]
        with closing(reader.pages(_query(catalog, sobject, source, changed, ask.sample_rows), fields)) as pages:
            for page in pages:
                outlet.write([*page.get_columns(), *(pa.nulls(page.height, pa.string()) for _ in marker)])
                if gone is not None and gone.height:
                    returned.append(page.select(ID))
    if gone is not None:
        _write_removals(gone.join(pl.concat(returned), on=ID, how="anti", maintain_order="left"), fields, outlet)


def _cursor(catalog: ObjectCatalog, sobject: SObject, stated: str | None) -> ObjectField | None:
    if stated is None:
        return next((sobject.fields[name] for name in DEFAULT_CURSORS if name in sobject.fields), None)
    cursor = catalog.field(sobject, stated, "source.cursor")
    if cursor.type not in ("datetime", "date", *NUMBERS):
        raise SourceError(
            f"source.cursor: {cursor.name} has type {cursor.type}. It must be a date, a time or a number."
        )
    return cursor


def _fields(
    catalog: ObjectCatalog, sobject: SObject, source: SalesforceSource, cursor: ObjectField | None, needs_id: bool
) -> list[ObjectField]:
    chosen = {field.name: field for field in catalog.columns(sobject, source.columns)}
    if needs_id and ID not in chosen:
        chosen = {ID: catalog.field(sobject, ID, "source.object"), **chosen}
    if cursor:
        chosen.setdefault(cursor.name, cursor)
    return list(chosen.values())


def _since(ask: ExtractOptions, outlet: RowWriter) -> Watermark | None:
    if ask.since and ask.include_tombstones and datetime.now(UTC) - ask.since.pulled_at > DELETIONS_KEPT:
        outlet.note(
            f"The cursor last moved over {DELETIONS_KEPT.days} days ago, and Salesforce forgets deletions by then, "
            "so all records were pulled."
        )
        return None
    return ask.since


def _filter(source: SalesforceSource) -> str | None:
    return f"({condition})" if (condition := (source.filter or "").strip()) else None


def _query(
    catalog: ObjectCatalog, sobject: SObject, source: SalesforceSource, changed: str | None, sample: int | None
) -> SoqlQuery:
    exists = f"{IS_DELETED} = false" if IS_DELETED in sobject.fields else None
    order = tuple(
        " ".join([catalog.field(sobject, name, "source.order").name, *direction])
        for name, *direction in map(str.split, source.order)
    )
    limit = min(filter(None, (source.limit, sample)), default=None)
    return SoqlQuery(sobject, (), tuple(filter(None, (exists, changed, _filter(source)))), order, limit)


def _write_removals(gone: pl.DataFrame, fields: list[ObjectField], outlet: RowWriter) -> None:
    for rows in gone.iter_slices(REMOVALS_PER_WRITE):
        nulls = pa.nulls(rows.height, pa.string())
        outlet.write([*(rows[field.name] if field.name == outlet.cursor else nulls for field in fields), rows[ID]])
