"""A logical replication slot and the publication of the same name, at the server. Log positions (LSNs) are integers."""

import io
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from psycopg2 import errors

from dataset_platform.db.engine import Engine, open_for_writing
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import SourceError
from dataset_platform.sources.cdc.pgoutput import Key, KeyDecoder, KeysUnknown
from dataset_platform.sources.cdc.published_table import PublishedTable

MIN_SERVER_VERSION = 130_000
MAX_CHANGES = 200_000
"""With more changes of one table, a pull compares all rows. That bounds its memory, and is about as fast."""
MAX_KEY_BYTES = 64 * 2**20
MAX_MESSAGE_BYTES = 16 * 2**20
"""The server cuts longer messages short, so that a huge value is never held in memory."""
WRITER_WAIT_SECONDS = 1.0

_REQUIREMENTS_QUERY = """
    select current_setting('wal_level') = 'logical', quote_ident(current_user),
        rolsuper or rolreplication or exists (
            select from pg_roles r where r.rolname = 'rds_replication' and pg_has_role(r.oid, 'usage')),
        exists (select from pg_roles where rolname = 'rds_replication')
    from pg_roles where rolname = current_user
"""
_STATES_QUERY = """
    select slot_name, (confirmed_flush_lsn - '0/0')::bigint, coalesce(pg_current_wal_lsn() - restart_lsn, 0)::bigint,
        wal_status
    from pg_replication_slots where slot_name ~ '^dsp_[0-9a-f]{16}$' and database = current_database() order by 1
"""
_PUBLICATION_QUERY = """
    select oid, xmin::text, pubinsert and pubupdate and pubdelete and not pubviaroot
    from pg_publication where pubname = %s
"""
# Before PostgreSQL 15 there are no row filters and column lists.
_MEMBERS_QUERY = """
    select prrelid, format('%%I.%%I', nspname, relname), r.oid,
        coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') is not null
    from pg_publication_rel r join pg_publication p on p.oid = prpubid
        join pg_class c on c.oid = prrelid join pg_namespace n on n.oid = relnamespace
    where pubname = %s order by prrelid
"""
_WRITERS_QUERY = """
    with locks as materialized (select * from pg_locks)
    select distinct own.transactionid::text::bigint from locks on_table join locks own using (virtualtransaction)
    where on_table.relation = any(%s::oid[]) and on_table.mode = 'RowExclusiveLock'
        and on_table.database = (select oid from pg_database where datname = current_database())
        and own.locktype = 'transactionid' and own.mode = 'ExclusiveLock' and own.granted
"""
_OPEN_TRANSACTIONS_QUERY = """
    select transactionid::text::bigint from pg_locks where locktype = 'transactionid' and mode = 'ExclusiveLock'
"""
# A Begin message has the position of its transaction's commit. The others have their relation's oid in that place.
_CHANGES_QUERY = """
    copy (select commit_lsn, xid, encode(substring(data for {max_bytes}), 'hex') from (
            select xid, data, get_byte(data, 0) as kind, max(case when get_byte(data, 0) = ascii('B')
                then ('x' || encode(substring(data from 2 for 8), 'hex'))::bit(64)::bigint end)
                over (order by ordinality rows unbounded preceding) as commit_lsn
            from pg_logical_slot_peek_binary_changes(
                '{name}', '{end}', null, 'proto_version', '1', 'publication_names', '{name}') with ordinality
            where get_byte(data, 0) = ascii('B') or substring(data from 2 for 4) = any(array[{relations}]::bytea[])
        ) messages
        where kind = ascii('R') or (kind in (ascii('I'), ascii('U'), ascii('D')) and commit_lsn >= {start})
        limit {max_messages}) to stdout
"""


class SlotBroken(Exception):
    """The slot can no longer be read, since the server removed its log or its publication was dropped."""


@dataclass(frozen=True)
class SlotState:
    """What the server says about a slot."""

    confirmed_lsn: int | None
    """Changes that committed before it are gone. None while the slot is being created."""
    retained_bytes: int
    wal_status: str | None

    @property
    def is_lost(self) -> bool:
        return self.wal_status == "lost"


class _ChangeStream(io.RawIOBase):
    """Takes the lines of `_CHANGES_QUERY`, one in each call. It never raises, which would break off the COPY."""

    def __init__(self, key_columns: Sequence[str]) -> None:
        self.decoder = KeyDecoder(key_columns)
        self.commit_lsn_by_xid: dict[int, int] = {}
        self.is_complete = True
        self._count = 0

    def write(self, line: bytes) -> int:  # type: ignore[override]
        self._count += 1
        if self._count > MAX_CHANGES or self.decoder.key_bytes > MAX_KEY_BYTES:
            self.is_complete = False
        if self.is_complete:
            commit_lsn, xid, digits = line.split()
            message = bytes.fromhex(digits.decode())
            if message[:1] != b"R":
                self.commit_lsn_by_xid[int(xid)] = int(commit_lsn)
            try:
                self.decoder.decode(message)
            except KeysUnknown:
                self.is_complete = False
        return len(line)


class ReplicationSlot:
    """Get it from `locked_slot`. Its name has only letters, digits and _."""

    def __init__(self, engine: Engine, name: str) -> None:
        self.engine = engine
        self.name = name
        self._context = engine.context

    def missing_requirements(self) -> dict[str, str]:
        """What the server and the user lack for logical decoding, each with the statement that provides it."""
        is_logical, user, may_replicate, is_rds = self.engine.query(_REQUIREMENTS_QUERY)[0]
        missing = {}
        if not may_replicate:
            statement = f"GRANT rds_replication TO {user};" if is_rds else f"ALTER ROLE {user} REPLICATION;"
            missing["a user with the right to replicate"] = statement
        if not is_logical and is_rds:
            missing["wal_level logical"] = (
                "Then set rds.logical_replication to 1 in its parameter group, and restart it."
            )
        elif not is_logical:
            missing["wal_level logical"] = "ALTER SYSTEM SET wal_level = logical; Then restart the server."
        return missing

    def setup_error(self, missing: Mapping[str, str]) -> SourceError:
        fix = f"Have an administrator run: {' '.join(missing.values())}"
        return self._context.error(f"source.cdc needs {' and '.join(missing)}", fix)

    # The publication

    def has_publication(self) -> bool:
        return bool(self.engine.query(_PUBLICATION_QUERY, [self.name]))

    def publish(self, table: PublishedTable, all_tables: Callable[[], list[PublishedTable]]) -> str:
        """Make sure that the log has all changes of the table. Returns a text that changes if it ever did not.

        If something is missing, the error has the SQL for `all_tables` too, so that an administrator is asked once.
        """
        missing = self.missing_requirements()
        if not self._try_statements(self._publishing_statements([table]), commit=not missing):
            statements = " ".join(self._publishing_statements([*all_tables(), table]))
            missing = {"a publication of its tables": statements} | missing
        if missing:
            raise self.setup_error(missing)
        oids = {relation.oid for relation in table.to_publish}
        members = [member for oid, _, member, _ in self.engine.query(_MEMBERS_QUERY, [self.name]) if oid in oids]
        return f"{self.engine.query(_PUBLICATION_QUERY, [self.name])} {members}"

    def _publishing_statements(self, tables: Sequence[PublishedTable]) -> list[str]:
        publication = self.engine.query(_PUBLICATION_QUERY, [self.name])
        is_filtered = {oid: flag for oid, _, _, flag in self.engine.query(_MEMBERS_QUERY, [self.name])}
        names = {relation.oid: f"ONLY {relation.sql_name}" for table in tables for relation in table.to_publish}
        alter = f"ALTER PUBLICATION {self.name}"
        statements = []
        if not publication:
            statements.append(f"CREATE PUBLICATION {self.name};")
        elif not publication[0][2]:
            statements.append(f"{alter} SET (publish = 'insert, update, delete', publish_via_partition_root = false);")
        if filtered := [name for oid, name in names.items() if is_filtered.get(oid)]:
            statements.append(f"{alter} DROP TABLE {', '.join(filtered)};")
        if lacking := [name for oid, name in names.items() if is_filtered.get(oid, True)]:
            statements.append(f"{alter} ADD TABLE {', '.join(lacking)};")
        return statements

    def published(self) -> dict[int, str]:
        """The names of the publication's tables, by oid."""
        return {oid: sql_name for oid, sql_name, *_ in self.engine.query(_MEMBERS_QUERY, [self.name])}

    def unpublish(self, oids: Collection[int]) -> str | None:
        """Take tables out of the publication. If the user may not, returns the statement for an administrator."""
        tables = [f"ONLY {sql_name}" for oid, sql_name in self.published().items() if oid in oids]
        statement = f"ALTER PUBLICATION {self.name} DROP TABLE {', '.join(tables)};"
        return None if not tables or self._try_statements([statement]) else statement

    def drop_publication(self) -> str | None:
        """If the user may not, returns the statement for an administrator."""
        statement = f"DROP PUBLICATION IF EXISTS {self.name};"
        return None if self._try_statements([statement]) else statement

    def _try_statements(self, statements: Sequence[str], *, commit: bool = True) -> bool:
        """Run all of them or none. False if the user lacks a right."""
        try:
            if statements:
                self.engine.execute(f"begin; {' '.join(statements)} {'commit' if commit else 'rollback'}")
        except errors.InsufficientPrivilege:
            self.engine.execute("rollback")
            return False
        return True

    # The slot

    def state(self) -> SlotState | None:
        """None if there is no such slot."""
        return slot_states(self.engine).get(self.name)

    def create(self) -> bool:
        """The server waits for all open transactions that have written. False if they outlast the timeout."""
        timeout = f"set local statement_timeout = {round(self._context.timeout * 1000)}"
        try:
            self.engine.execute(f"{timeout}; select pg_create_logical_replication_slot('{self.name}', 'pgoutput')")
        except errors.QueryCanceled:
            return False
        except errors.ConfigurationLimitExceeded:
            slots = int(self.engine.query("show max_replication_slots")[0][0])
            fix = f"Have an administrator run: ALTER SYSTEM SET max_replication_slots = {slots + 1}; Then restart it."
            raise self._context.error("the server has no free replication slot", fix) from None
        return True

    def drop(self) -> None:
        if self.state():
            self.engine.execute("select pg_drop_replication_slot(%s)", [self.name])

    def advance(self, lsn: int) -> None:
        """Let the server remove the log before this position."""
        state = self.state()
        if state is None or state.is_lost or state.confirmed_lsn is None or lsn < state.confirmed_lsn:
            return
        # The server frees the log only up to a position that was confirmed before the call.
        for _ in range(2):
            self.engine.execute("select pg_replication_slot_advance(%s, %s)", [self.name, _lsn_text(lsn)])

    # Reading

    def end_of_log(self) -> int:
        """A position after every commit that is visible now."""
        if self.engine.query("select pg_current_wal_insert_lsn() > pg_current_wal_flush_lsn()")[0][0]:
            # An asynchronous commit is visible before it is flushed, and only then can it be decoded. This flushes it.
            with suppress(errors.InsufficientPrivilege):
                self.engine.execute("select pg_logical_emit_message(true, 'dataset-platform', '')")
        return int(self.engine.query("select pg_current_wal_flush_lsn() - '0/0'")[0][0])

    def changed_keys(
        self, table: PublishedTable, key_columns: Sequence[str], start: int, end: int
    ) -> tuple[set[Key], int]:
        """The keys that commits from `start` to `end` have changed, and where the next read must start.

        A commit is in the log before other sessions see it, and for long if it waits for a standby. Rows that are read
        now may lack its changes, so the next read starts at the first such commit. Raises KeysUnknown or SlotBroken.
        """
        stream = _ChangeStream(key_columns)
        sql = _CHANGES_QUERY.format(
            name=self.name,
            relations=", ".join(f"'\\x{relation.oid:08x}'" for relation in table.leaves),
            start=start,
            end=_lsn_text(end),
            max_bytes=MAX_MESSAGE_BYTES,
            max_messages=MAX_CHANGES + 1,
        )
        try:
            self.engine.cursor.copy_expert(sql, stream)
        except (errors.UndefinedObject, errors.ObjectNotInPrerequisiteState, errors.UndefinedFile):
            raise SlotBroken from None
        if not stream.is_complete:
            raise KeysUnknown
        invisible = self.still_open(stream.commit_lsn_by_xid)
        return stream.decoder.keys, min([end, *(stream.commit_lsn_by_xid[xid] for xid in invisible)])

    def open_writers(self, table: PublishedTable) -> list[int]:
        """The transactions that have written to the table, and do not end within a moment."""
        oids = [relation.oid for relation in table.relations]
        rows = self.engine.query(_WRITERS_QUERY, [oids])
        xids = sorted(xid for (xid,) in rows)
        deadline = time.monotonic() + WRITER_WAIT_SECONDS
        while xids and time.monotonic() < deadline:
            time.sleep(0.05)
            xids = self.still_open(xids)
        return xids

    def open_transactions(self) -> set[int]:
        """Those that have written, and that other sessions may not see yet. Each frees the lock on its id only then."""
        return {xid for (xid,) in self.engine.query(_OPEN_TRANSACTIONS_QUERY)}

    def still_open(self, xids: Collection[int]) -> list[int]:
        return sorted(self.open_transactions().intersection(xids))


def slot_states(engine: Engine) -> dict[str, SlotState]:
    """By name, the slots that any lake has in the session's database."""
    return {name: SlotState(*state) for name, *state in engine.query(_STATES_QUERY)}


@contextmanager
def locked_slot(context: SqlContext, name: str) -> Iterator[ReplicationSlot]:
    """Waits for the other sessions that use the slot, since it allows one at a time. The lock ends with the session."""
    with open_for_writing(context, "replication") as engine:
        if engine.dialect != "postgres" or engine.connection.server_version < MIN_SERVER_VERSION:
            raise context.error("source.cdc needs PostgreSQL 13 or later", "Use source.cursor instead.")
        if engine.query("select pg_is_in_recovery()")[0][0]:
            raise context.error("source.cdc needs the primary server, and this is a standby")
        engine.execute("set synchronous_commit = local")  # our own commits need not wait for a standby
        engine.execute("select pg_advisory_lock(hashtextextended(%s, 0))", [name])
        slot = ReplicationSlot(engine, name)
        try:
            yield slot
        except errors.ObjectInUse as error:
            raise context.transient_error(f"another program is reading the slot {name}", detail=error) from None
        except errors.InsufficientPrivilege:
            if missing := slot.missing_requirements():
                raise slot.setup_error(missing) from None
            raise


def _lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"
