"""Reads a dataset's changes from its connection's slot, and advances, drops and measures that slot."""

import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.connections.context import ConnectionContext, connection_context
from dataset_platform.db.catalog import find_table
from dataset_platform.db.engine import Engine, open_for_reading
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import ConfigError, SourceError
from dataset_platform.sources.cdc.pgoutput import KeysUnknown
from dataset_platform.sources.cdc.published_table import PublishedTable, describe_tables
from dataset_platform.sources.cdc.records import (
    SlotRecord,
    Subscriber,
    drop_slot_sql,
    original_of,
    read_subscriber,
    slot_record_of,
    subscribers_of,
)
from dataset_platform.sources.cdc.slot import ReplicationSlot, SlotBroken, SlotState, locked_slot, slot_states
from dataset_platform.store.ledger.fingerprints import config_fingerprint, digest
from dataset_platform.store.ledger.state import LogPosition
from dataset_platform.text import did_you_mean

MEASURE_TIMEOUT_SECONDS = 5


@dataclass(frozen=True)
class ChangedKeys:
    """What a pull must read, after the log was read, to reach a position."""

    position: LogPosition | None
    """None while there is no slot."""
    keys: pl.DataFrame | None = None
    """The changed keys as text, under the names of the source's result. None if any row may have changed."""
    reason: str = ""
    """Why any row may have changed."""
    note: str = ""
    """What else the user should know."""


def read_changes(
    dataset: DatasetSpec, previous: LogPosition | None, column_names: Callable[[list[str]], list[str]]
) -> ChangedKeys:
    """Set up whatever is missing at the server, and find what has changed since `previous`. It consumes nothing.

    `column_names` gives the dataset's name for each column of the source's result.
    """
    source = dataset.config.source
    assert isinstance(source, SqlSource)
    context = connection_context(dataset.project, source.connection)
    if not context.environment.allows("replication"):
        return ChangedKeys(None, reason=f"The environment {context.environment.name} uses no replication slot")

    def attempt() -> ChangedKeys:
        with _locked_slot_of(dataset.project, context) as (record, slot):
            had_slot = slot.state() is not None
            try:
                table, key = _table_to_follow(dataset, source, slot, column_names)
                try:
                    changes = _subscribe_and_read(dataset, record, slot, table, key, previous)
                except SlotBroken:
                    slot.drop()
                    changes = _subscribe_and_read(dataset, record, slot, table, key, previous)
            except SourceError:
                _keep_log_from(None, dataset, record, slot)
                raise
            # The pull may yet fail, and go on failing. That must not fill the server's disk.
            if changes.position:
                max_lag = context.connection.max_retained_wal_mb * 2**20
                if previous is None or changes.keys is None or changes.position.lsn - previous.lsn > max_lag:
                    _keep_log_from(changes.position.lsn, dataset, record, slot)
            if not had_slot and (original := original_of(dataset.project, record)):
                note = (
                    f"This lake is a copy of {original.lake}, so it has its own slot. If the original is no longer "
                    f"in use, run at the server: {drop_slot_sql(original.name)}"
                )
                return replace(changes, note=note)
            return changes

    with log.step("read change log"), context.redacting_errors():
        return context.retry(attempt)


def _table_to_follow(
    dataset: DatasetSpec, source: SqlSource, slot: ReplicationSlot, column_names: Callable[[list[str]], list[str]]
) -> tuple[PublishedTable, dict[str, str]]:
    """The table and its `_key_columns`. One that has lost its replica identity leaves the publication."""
    context = slot.engine.context
    ref = find_table(context, slot.engine.list_tables(), source.table)
    table = describe_tables(slot.engine, [ref]).get(ref)
    if table is None:
        raise context.transient_error(f"{ref.display_name} was dropped while it was read")
    if statement := slot.unpublish([relation.oid for relation in table.without_identity]):
        reason = f"{ref.display_name} is published without a usable replica identity, so its updates and deletes fail"
        raise context.error(reason, f"Give it a primary key at once, or have an administrator run: {statement}")
    key = _key_columns(source, table, dataset.config.key, column_names)
    if refusal := table.refusal(list(key.values())):
        raise context.error(*refusal)
    return table, key


def _declared_tables(project: ProjectConfig, engine: Engine) -> list[PublishedTable]:
    """The tables that datasets follow through this connection, or will at their first refresh."""
    tables = engine.list_tables()
    by_exact_name = {name: table for table in tables for name in (table.full_name, table.display_name)}
    declared = []
    for config in project.parsed_configs().values():
        source = config.source
        if isinstance(source, SqlSource) and source.cdc and source.connection == engine.context.name:
            with suppress(SourceError):  # its table is gone
                declared.append(by_exact_name.get(source.table) or find_table(engine.context, tables, source.table))
    return [table for table in describe_tables(engine, declared).values() if table.may_be_published]


def _keep_log_from(lsn: int | None, dataset: DatasetSpec, record: SlotRecord, slot: ReplicationSlot) -> None:
    """Free the dataset's earlier log now. Unless this pull commits, the next one compares all rows."""
    if subscriber := read_subscriber(dataset.table_folder):
        subscriber.model_copy(update={"lsn": lsn}).save(dataset.table_folder)
        _advance(slot, subscribers_of(dataset.project, record).values())


def _advance(slot: ReplicationSlot, subscribers: Iterable[Subscriber]) -> None:
    needed = [subscriber.lsn for subscriber in subscribers if subscriber.lsn is not None]
    slot.advance(min(needed) if needed else slot.end_of_log())


@contextmanager
def _locked_slot_of(project: ProjectConfig, context: SqlContext) -> Iterator[tuple[SlotRecord, ReplicationSlot]]:
    """The record is read again under the lock, whose last holder may have dropped or created the slot."""
    while True:
        with locked_slot(context, slot_record_of(project, context.name).name) as slot:
            record = slot_record_of(project, context.name)
            if record.name == slot.name:
                record.update_location(project)
                yield record, slot
                return


def _subscribe_and_read(
    dataset: DatasetSpec,
    record: SlotRecord,
    slot: ReplicationSlot,
    table: PublishedTable,
    key: dict[str, str],
    previous: LogPosition | None,
) -> ChangedKeys:
    """The lake's records are written first, so that a kill leaves nothing at the server that they do not name."""
    state = slot.state()
    # A slot cannot decode the log from before its publication was created.
    is_usable = state is not None and not state.is_lost and bool(record.generation) and slot.has_publication()
    if not is_usable:
        slot.drop()
        record.generation = secrets.token_hex(8)
        record.save(dataset.project)
    start = slot.end_of_log()
    if previous and previous.slot == record.generation and state and (state.confirmed_lsn or 0) <= previous.lsn:
        start = min(start, previous.lsn)
    relations = [relation.oid for relation in table.to_publish]
    Subscriber(slot=slot.name, relations=relations, lsn=start).save(dataset.table_folder)
    publication = slot.publish(table, partial(_declared_tables, dataset.project, slot.engine))
    definition = digest(f"{table.fingerprint} {publication}")
    if not is_usable and not _create_slot(dataset.project, record, slot):
        return ChangedKeys(None, reason="The slot cannot be created until the server's long transactions have ended")

    end = slot.end_of_log()
    settings = config_fingerprint(dataset.config)
    position = LogPosition(slot=record.generation, lsn=end, definition=definition, settings=settings)
    reason = _why_log_is_incomplete(previous, position, state)
    if previous and not reason:
        try:
            keys, lsn = slot.changed_keys(table, list(key.values()), previous.lsn, end)
        except KeysUnknown:
            reason = "The log has too many changes, or lacks their keys"
        else:
            writers = tuple(slot.still_open(previous.open_writers))
            position = position.model_copy(update={"lsn": lsn, "open_writers": writers})
            if writers != previous.open_writers:
                return ChangedKeys(position, reason="A transaction has ended whose changes may not be in the log")
            rows = pl.DataFrame(list(keys), schema=dict.fromkeys(key, pl.String), orient="row")
            return ChangedKeys(position, rows.sort(pl.all()))
    return ChangedKeys(position.model_copy(update={"open_writers": tuple(slot.open_writers(table))}), reason=reason)


def _create_slot(project: ProjectConfig, record: SlotRecord, slot: ReplicationSlot) -> bool:
    """Only the first of many datasets waits for a long transaction."""
    open_xids = slot.open_transactions()
    if not open_xids.isdisjoint(record.blocking_xids):
        return False
    if slot.create():
        return True
    record.blocking_xids = slot.still_open(open_xids)
    record.save(project)
    return False


def _why_log_is_incomplete(previous: LogPosition | None, now: LogPosition, state: SlotState | None) -> str:
    """Empty if the log has every change of the table since `previous`."""
    if previous is None:
        return "The table has no position in the log"
    if state is None or previous.slot != now.slot or previous.lsn > now.lsn:
        return "The replication slot was lost or dropped"
    if previous.lsn < (state.confirmed_lsn or 0):
        return "The server no longer keeps the log from the table's position"
    if previous.definition != now.definition:
        return "The source table was truncated, altered, replaced or published again"
    if previous.settings != now.settings:
        return "The dataset's settings have changed"
    return ""


def _selected_columns(source: SqlSource, table: PublishedTable) -> dict[str, str | None]:
    """For each column of the source's result, the table's column that it selects unchanged, if any."""
    all_columns: dict[str, str | None] = {name: name for name in table.columns}
    if not source.query:
        return all_columns
    from sqlglot import exp  # slow to import
    from sqlglot.optimizer.normalize_identifiers import normalize_identifiers

    from dataset_platform.config.table_query import parse_table_query

    try:
        select = parse_table_query(source.query, source.table, "postgres")
    except ValueError as error:
        raise ConfigError(f"source.query {error}.") from None
    selected: dict[str, str | None] = {}
    for projection in normalize_identifiers(select, dialect="postgres").selects:
        if projection.is_star:
            selected |= all_columns
        else:
            value = projection.unalias()
            selected[projection.output_name] = value.name if isinstance(value, exp.Column) else None
    return selected


def _key_columns(
    source: SqlSource, table: PublishedTable, names: Sequence[str], column_names: Callable[[list[str]], list[str]]
) -> dict[str, str]:
    """For each key column of the source's result, the table's column that it selects."""
    selected = _selected_columns(source, table)
    key: dict[str, str] = {}
    headers = dict(zip(column_names(list(selected)), selected, strict=True))
    for name in names:
        if name not in headers:
            raise SourceError(f'load.key: the source shows no column "{name}".{did_you_mean(name, headers)}')
        column = selected[headers[name]]
        if column is None or column in key.values():
            raise SourceError(f"With source.cdc, source.query must select the key {name} as the table has it.")
        key[headers[name]] = column
    return key


def release_slot(project: ProjectConfig, record: SlotRecord, dropped: Collection[int] = ()) -> str | None:
    """Advance the slot to what every dataset has committed, and unpublish the other tables. Drop it if none is left.

    `dropped` are the relations of a dataset that was just dropped. Returns what is left for an administrator to do.
    """
    if record.connection not in project.platform.connections:
        return record.how_to_drop(project)
    context = connection_context(project, record.connection)

    def attempt() -> str | None:
        with locked_slot(context, record.name) as slot:
            # If the URL has changed, it may still lead to the same server.
            if not record.is_reachable(project) and slot.state() is None:
                return record.how_to_drop(project)
            subscribers = subscribers_of(project, record).values()
            if subscribers:
                _advance(slot, subscribers)
                unused = slot.published().keys() - {oid for each in subscribers for oid in each.relations}
                if unused:  # an administrator may have added a table ahead of its first pull
                    declared = _declared_tables(project, slot.engine)
                    unused -= {relation.oid for table in declared for relation in table.to_publish} - set(dropped)
                statement = slot.unpublish(unused)
                return (
                    statement and f"The publication has tables that no dataset follows. Have its owner run: {statement}"
                )
            slot.drop()
            statement = slot.drop_publication()
            record.delete(project)
            return statement and f"The slot is dropped. To drop its publication, have its owner run: {statement}"

    with log.step("release change log"), context.redacting_errors():
        return context.retry(attempt)


def measure_slots(project: ProjectConfig, record: SlotRecord) -> dict[str, SlotState]:
    """The slots of all lakes in the record's database. It changes nothing, waits for no lock, and gives up soon."""
    limits = {"timeout_seconds": MEASURE_TIMEOUT_SECONDS, "query_timeout_seconds": MEASURE_TIMEOUT_SECONDS}
    connection = project.connection(record.connection).model_copy(update=limits)
    context: SqlContext = ConnectionContext(record.connection, connection, project.root, project.environment)  # type: ignore[arg-type]
    with context.redacting_errors(), open_for_reading(context) as engine:
        return slot_states(engine)
