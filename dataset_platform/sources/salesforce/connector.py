"""Discovers and pulls the objects of a Salesforce org."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from typing import Any

import polars as pl
import pyarrow as pa

from dataset_platform.config.connections import SalesforceConnection
from dataset_platform.config.pulls import SalesforceSource
from dataset_platform.errors import SourceError
from dataset_platform.readers.pulled import tombstone_header
from dataset_platform.sources.access import ConnectionContext
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.ask import ExtractOptions, Watermark
from dataset_platform.sources.pulls.outlet import RowWriter, SourceColumn
from dataset_platform.sources.salesforce.catalog import ObjectCatalog, ObjectField, SObject
from dataset_platform.sources.salesforce.cells import NUMBERS, outlet_field
from dataset_platform.sources.salesforce.org import SalesforceClient
from dataset_platform.sources.salesforce.reading import QueryRunner
from dataset_platform.sources.salesforce.removals import MODSTAMP, suspects
from dataset_platform.sources.salesforce.soql import ID, IS_DELETED, SoqlQuery, at_least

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
