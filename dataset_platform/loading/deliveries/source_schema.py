"""Notices that a database's columns have changed since the last pull, and fetches the schema sync for them."""

import json
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform.conform.mapping import known_columns, map_headers
from dataset_platform.errors import Rejected
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.fetching import Fetch, all_rows_options, pull_item
from dataset_platform.loading.delivery import LoadItem, SourceSchemaChange
from dataset_platform.loading.file_loader import FileLoader, without_required_columns
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.loading.modes.schema_sync import unchanged_columns
from dataset_platform.loading.row_matching import collect, is_among, row_hash
from dataset_platform.loading.schema_evolution import widens_exactly
from dataset_platform.schema import types
from dataset_platform.schema.columns import LINE, Columns
from dataset_platform.schema.types import MAX_PRECISION, ColumnType, parse_type
from dataset_platform.sources.pulls.pulled_rows import PulledRows
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.ledger import IS_PULL

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

_INEXACT_WIDENINGS = {
    (types.FLOAT, types.DOUBLE),
    (types.DATE, types.TIMESTAMP_TZ),
    (types.TIMESTAMP, types.TIMESTAMP_TZ),
}


def find_schema_change(context: LoadContext, table: "SqlTable", *, keeps_rows: bool) -> SourceSchemaChange | None:
    """How the source's columns differ from the table's. Unless the pull `keeps_rows`, only their types matter."""
    config = context.config
    stored = context.pending.columns
    if not stored:
        return None
    try:
        names = map_headers(list(table.columns), config, stored, context.request.mapped)
    except Rejected:  # the load tells why
        return None
    known = known_columns(config, stored)
    former = latest_pull_options(context).get("columns", ()) if keeps_rows and context.pending.row_count else ()
    new_types = {}
    filled = []
    for name, (header, source_column) in zip(names, table.columns.items(), strict=True):
        column = stored.get(name)
        if former and name not in former and (name in known or config.load.extra_columns != "ignore"):
            filled.append((column and column.header) or header)
        is_fixed = (name in config.columns and config.columns[name].type) or name in config.preparation
        if not (column and column.header and column.type) or is_fixed or not config.load.widen:
            continue
        if wider := _wider_type(column.type, source_column.declared_type):
            new_types[column.header] = str(wider)
            if former and not widens_exactly(column.type, wider):
                filled.append(column.header)
    dropped = [stored[name].header or name for name in former if name in stored and name not in names]
    return SourceSchemaChange(new_types, filled, dropped) if new_types or filled or dropped else None


def fetch_schema_sync(context: LoadContext, fetch: Fetch, table: "SqlTable", *, keeps_rows: bool) -> LoadItem | None:
    """The item that brings the stored rows in line with the source's columns, if those have changed."""
    change = find_schema_change(context, table, keeps_rows=keeps_rows)
    if change is None:
        return None
    item = pull_item(context, _fetch_stored_rows(context, change, fetch).path, "changed columns")
    item.schema_change = change
    return item


def _fetch_stored_rows(context: LoadContext, change: SourceSchemaChange, fetch: Fetch) -> RowWriter:
    """The source's rows that the table has, or none if no stored value changes.

    So a row that was erased or has expired does not return, not even in the kept original.
    """
    mode = context.mode
    options = all_rows_options(context)
    if not change.filled and not (change.dropped and mode.updates_rows):
        pull = fetch(replace(options, sample_rows=1))
        pull.keep_rows(pl.Series(dtype=pl.UInt32))
        return pull
    pull = fetch(options)
    pending = context.pending
    retyped = {
        name: replace(column, type=parse_type(change.types[column.header]))
        for name, column in pending.columns.items()
        if column.header and column.header in change.types
    }
    try:
        rows = conform_leniently(context, pull, retyped)
    except Rejected:  # the load is rejected next, and tells why
        return pull
    with closing(rows):
        columns = rows.file.columns
        stored = pending.scan(*pending.parts())
        positions = invalid_positions(rows)
        if rows.count:
            if mode.updates_rows:
                hashed = row_hash(context, {name: columns[name] for name in context.config.key if name in columns})
                keys = collect(stored.filter(IS_CURRENT) if mode.keeps_history else stored, hashed)
                is_stored = is_among(collect(rows.valid.scan(), hashed), keys, shares_partners=True)
            else:
                hashed = row_hash(context, unchanged_columns(columns, change))
                is_stored = is_among(collect(rows.valid.scan(), hashed), collect(stored, hashed))
            positions.append(valid_positions(rows).filter(is_stored))
    if len(positions) < pull.count:
        pull.keep_rows(positions.sort())
    return pull


def conform_leniently(
    context: LoadContext, pull: RowWriter, retyped: Columns | None = None, *, is_listing: bool = False
) -> ConformedRows:
    """The pull's rows as they would be stored, with the invalid ones set apart. Raises Rejected.

    `is_listing` says that the pull lacks some of the source's columns.
    """
    config = without_required_columns(context.config) if is_listing else context.config
    load = config.load.model_copy(update={"on_invalid": "quarantine"})
    dataset = replace(context.dataset, config=config.model_copy(update={"load": load}))
    dry_run = LoadContext.dry_run(dataset, context.request, context.pending.base, context.workspace)
    dry_run.pending.columns.update(context.pending.columns | (retyped or {}))
    return FileLoader(dry_run).conform(LoadItem.from_rows(PulledRows(pull.path, pull.path.name, None)))


def valid_positions(rows: ConformedRows) -> pl.Series:
    """Where the pull's file has the valid rows. There must be some."""
    return collect(rows.valid.scan(), (pl.col(LINE) - 1).cast(pl.UInt32))


def invalid_positions(rows: ConformedRows) -> pl.Series:
    """Where the pull's file has the invalid rows."""
    if not rows.quarantined.count:
        return pl.Series(dtype=pl.UInt32)
    return (collect(rows.quarantined.scan(), pl.col("line")).unique() - 1).cast(pl.UInt32)


def latest_pull_options(context: LoadContext) -> dict[str, list[str]]:
    """`LedgerEntry.options` of the latest pull that brought the source's columns. Empty if there is none."""
    pending = context.pending
    if pending.entries:  # a schema sync
        texts = [pending.entries[-1].options]
    else:
        is_current = pl.col("batch").is_in(pending.ledger_state.live_or_expired_batches())
        has_columns = pl.col("options").str.json_path_match("$.tombstones").is_null()
        pulls = pending.base.ledger.entries().filter(is_current, IS_PULL, has_columns)
        texts = pulls.select("options").tail(1).collect().to_series().to_list()
    return json.loads(texts[0]) if texts else {}


def _wider_type(stored: ColumnType, source: ColumnType | None) -> ColumnType | None:
    """The type that follows the source's, if that holds more. Other types widen only when a value needs it."""
    if source is None or source == stored or stored == types.BINARY:
        return None
    if source == types.STRING or (stored == types.BOOLEAN and source.is_number):
        return source
    if widens_exactly(stored, source) or (stored, source) in _INEXACT_WIDENINGS:
        return source
    if stored.kind == "decimal" and source.kind == "decimal" and source.scale > stored.scale:
        precision = stored.precision - stored.scale + source.scale  # it gave up whole digits for decimals
        return types.decimal_type(precision, source.scale) if precision <= MAX_PRECISION else None
    return None
