"""One attempt at a push: one transaction of the database, from the look at its table to the new record."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from dataset_platform.delivery.sinks.applying import Applying
from dataset_platform.delivery.sinks.bookkeeping import Bookkeeping, Record, record_of
from dataset_platform.delivery.sinks.databases.writer import Writer
from dataset_platform.delivery.sinks.masks import changed_columns, masks_of, refuse_unmasking
from dataset_platform.delivery.sinks.outgoing import Outgoing
from dataset_platform.delivery.sinks.planning import Found, Plan, plan_push
from dataset_platform.delivery.sinks.state import SinkState
from dataset_platform.delivery.sinks.table import SinkTable
from dataset_platform.delivery.sinks.target import Target
from dataset_platform.errors import PlatformError
from dataset_platform.store.consumption import numbers_in, ranges_of
from dataset_platform.store.following import position_at
from dataset_platform.store.outside_changes import refuse_outside_change
from dataset_platform.store.report import RowCounts
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class Outcome:
    snapshot: Snapshot
    plan: Plan
    rows: RowCounts
    table_rows: int
    is_created: bool


class Transfer:
    def __init__(self, writer: Writer, target: Target, state: SinkState, progress: Callable[[str], None]) -> None:
        """`state` is told whose the table is, also if the push then fails."""
        self._writer, self._target, self._state, self._progress = writer, target, state, progress
        self._table = SinkTable(writer, target)

    def run(self, *, full: bool, force: bool) -> Outcome:
        writer, table = self._writer, self._table
        with writer.transaction():
            book = Bookkeeping(writer, table.name, table.schema)
        with writer.transaction():
            self._progress(f"Waiting for other writers of {self._target.table}")
            constraints = table.open()
            try:
                outcome = self._send(book, constraints, full, force)
            except Exception:
                if table.is_waiting:
                    with suppress(Exception):  # else the next push does
                        writer.connection.rollback()
                        table.drop_leftovers()
                raise
            self._progress("Committing")
        return outcome

    def _send(self, book: Bookkeeping, constraints: frozenset[str] | None, full: bool, force: bool) -> Outcome:
        writer, target, table = self._writer, self._target, self._table
        snapshot = Snapshot(target.dataset.table_folder)  # only now, or a push that waited would send an older version
        refuse_outside_change(snapshot)
        outgoing, key = Outgoing(target, snapshot, self._progress), target.key
        types = {n: writer.type_of(c.stored_type, len(key) * (n in key)) for n, c in outgoing.columns.items()}
        records = book.records(target.dataset.id, snapshot.table_id)
        found = self._found(constraints, records, types)
        self._state.is_ours = found.is_ours if found.exists else None
        masks = masks_of(target, snapshot)
        refuse_unmasking(target, found.record.masks if found.record else {}, masks)
        plan = plan_push(target, snapshot, found, masks, full=full, force=force)
        mark, made = self._shape(found, plan, types)

        rows, applying = RowCounts(), Applying(writer, table, outgoing.columns, key)
        if plan.empties and found.rows:
            writer.run(f"delete from {table.sql}")  # TRUNCATE would stop readers, or show them an empty table
        withdrawn = 0
        if plan.withdraws:
            withdrawn = applying.delete_keys(outgoing.withdrawn_keys(plan.batches))
        if plan.batches:
            blocks = outgoing.blocks(plan.batches)
            is_plain = plan.how == "insert"
            rows = applying.insert(blocks) if is_plain else applying.merge(blocks, inserts=plan.how == "merge")
        rows.read, rows.deleted = outgoing.read, found.rows if plan.empties else withdrawn
        rows.skipped = max(rows.read - rows.inserted - rows.updated, 0)

        state, before = snapshot.ledger.state, found.record
        goes_on = before and not plan.empties and before.table_id == snapshot.table_id
        keeps_rows = before and not plan.empties
        mixed = changed_columns(before, target.scope, masks, list(types)) if before and keeps_rows else set()
        record = Record(
            mark=mark,
            dataset=target.dataset.id,
            table_id=snapshot.table_id,
            scope=target.scope,
            position=position_at(state, state.expired_rows),
            erasures=state.erasures,
            sent=ranges_of({*state.batches(), *(numbers_in(before.sent) if before and goes_on else ())}),
            rows=found.rows - rows.deleted + rows.inserted,
            types=made,
            key=before.key if before and not plan.empties else key,
            has_own_past=plan.has_own_past,
            pushed_at=datetime.now(UTC),
            masks=masks,
            mixed_columns=sorted(mixed),
            last_erasure=before.last_erasure if before else None,
        )
        book.save(record, instead_of=[] if table.is_waiting else records)
        if table.is_waiting:
            table.publish()
            book.forget(records)
        self._state.is_ours = bool(mark)
        return Outcome(snapshot, plan, rows, record.rows, is_created=not found.exists)

    def _found(self, constraints: frozenset[str] | None, records: list[Record], types: dict[str, str]) -> Found:
        if constraints is None:
            return Found(exists=False, rows=0, record=None, is_strange=False, is_misshapen=False)
        record, rows = record_of(records, constraints), self._writer.count(self._table.sql)
        is_marked = self._table.is_made_by_a_sink
        is_misshapen = bool(
            record and record.mark and (record.key != self._target.key or not record.types.items() <= types.items())
        )
        return Found(True, rows, record, bool(rows and not record and (is_marked or records)), is_misshapen)

    def _shape(self, found: Found, plan: Plan, types: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Gives the table the columns that it needs. Returns its mark, and the columns that we have made."""
        target, table, record = self._target, self._table, found.record
        if not found.exists:
            return table.create(types), types
        if record and found.is_misshapen and plan.empties:
            return table.reshape(types, record), types
        missing = [name for name in types if not table.column_for(name)]
        if missing and not found.is_ours and target.sink.mode != "replace":
            raise PlatformError(
                f"The {target.shown} has no column {missing[0]}. Add it there, or choose {target.setting('columns')}."
            )
        return record.mark if record else "", (record.types if record else {}) | table.add_columns(types)
