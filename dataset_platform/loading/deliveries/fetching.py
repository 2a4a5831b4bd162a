"""Reads a database or an API into scratch files, and makes load items of them."""

import uuid
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import polars as pl

from dataset_platform.config.models.pulls import PulledSource, SqlSource
from dataset_platform.config.models.rest import RestSource
from dataset_platform.conform.mapping import map_headers
from dataset_platform.connections.context import connection_context
from dataset_platform.errors import PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.tombstones import write_tombstones
from dataset_platform.sources.connectors import connector_for
from dataset_platform.sources.pulls.checkpoint import LIFETIME, CheckpointLocation
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.parents import read_parents
from dataset_platform.sources.pulls.pulled_rows import PulledRows
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.ledger.state import CursorState

if TYPE_CHECKING:
    from dataset_platform.sources.cdc.capture import ChangedKeys
    from dataset_platform.sources.sql.connector import SqlTable

Fetch = Callable[[ExtractOptions], RowWriter]
Result = TypeVar("Result")


def pulled_source(context: LoadContext) -> PulledSource:
    source = context.config.source
    assert isinstance(source, PulledSource)
    return source


def all_rows_options(context: LoadContext) -> ExtractOptions:
    source = pulled_source(context)
    declared = context.config.columns.get(source.cursor or "")
    headers = declared.headers if declared else ()
    return ExtractOptions(
        cursor=headers[0] if len(headers) == 1 else source.cursor,
        include_null_cursors=source.null_cursor != "drop",
        include_tombstones=context.mode.updates_rows and source.removes_deleted_rows,
        parents=read_parents(context.dataset, source) if isinstance(source, RestSource) and source.parent else None,
        has_key=bool(context.config.key),
        checkpoint=None if context.is_dry_run else _checkpoint_location(context),
    )


def _checkpoint_location(context: LoadContext) -> CheckpointLocation:
    """A pull goes on only from one with the same options, into the same rows."""
    request = context.request
    state = context.pending.base.ledger.state
    scope = f"{request.full} {request.force} {state.content} {state.erasures}"
    return CheckpointLocation(context.dataset.table_folder, scope, min(LIFETIME, context.config.keep.age or LIFETIME))


def read_source(context: LoadContext, read: Callable[[Fetch, "SqlTable | None"], Result]) -> Result:
    """Call `read` with a function that fetches rows into a scratch file, and again after a transient error.

    All fetches from a database share one session, which `read` is also given.
    """
    source = pulled_source(context)
    connection = connection_context(context.dataset.project, source.connection)
    activity = f"Pulling {source.label}"

    def fetch(pull: Callable[[ExtractOptions, RowWriter], None], options: ExtractOptions) -> RowWriter:
        path = context.workspace.scratch / f"pull-{uuid.uuid4().hex}"
        with closing(RowWriter(path, lambda count: context.request.progress(f"{activity}: {count:,} rows"))) as writer:
            pull(options, writer)
        return writer

    def attempt() -> Result:
        if not isinstance(source, SqlSource):
            return read(partial(fetch, partial(connector_for(connection).pull, connection, source)), None)
        from dataset_platform.sources.sql.connector import open_table

        with open_table(connection, source) as table:
            return read(partial(fetch, table.pull), table)

    context.request.progress(activity)
    with connection.redacting_errors():
        return connection.retry(attempt)


def read_change_log(context: LoadContext, previous: CursorState | None) -> "ChangedKeys":
    """For `source.cdc`. Call it before `read_source`, so that the rows are at least as new as the position."""
    from dataset_platform.sources.cdc.capture import read_changes

    def column_names(headers: list[str]) -> list[str]:
        try:
            return map_headers(headers, context.config, context.pending.columns, context.request.mapped)
        except Rejected as rejection:
            label = pulled_source(context).label
            raise PlatformError(rejection.findings[0].describe(label, show_value=False)) from None

    context.request.progress("Reading the change log")
    changes = read_changes(context.dataset, previous.log if previous else None, column_names)
    if changes.reason and previous:
        context.add_note(f"{changes.reason}, so all rows were compared.")
    elif changes.reason and changes.position is None:
        context.add_note(f"{changes.reason}.")
    if changes.note:
        context.add_note(changes.note)
    return changes


def replaces_table(context: LoadContext, pull: RowWriter, previous: CursorState | None) -> bool:
    """A connector may give all rows instead of an increment. They replace the table, or else are compared with it.

    They are compared if there is a cursor to go on from, or if the table may have rows of files, which must stay.
    """
    if not pull.is_full_snapshot or previous is not None:
        return False
    base = context.pending.base
    return context.request.full or not base.row_count or base.ledger.live_entries().filter(~IS_PULL).is_empty()


def pull_item(context: LoadContext, path: Path, purpose: str | None = None) -> LoadItem:
    """The item of a pull file. It is named after the source, with any `purpose` in brackets."""
    source = pulled_source(context)
    name = f"{source.label} ({purpose})" if purpose else source.label
    return LoadItem.from_rows(PulledRows(path, name, f"{source.connection}:"))


def tombstone_items(context: LoadContext, keys: pl.DataFrame, purpose: str) -> list[LoadItem]:
    """The item that removes these stored keys, if there are any. Put it first, which frees their unique values."""
    if keys.is_empty():
        return []
    path = context.workspace.scratch / "tombstones"
    write_tombstones(keys, context.pending.columns, path)
    item = pull_item(context, path, purpose)
    item.is_tombstones = True
    return [item]
