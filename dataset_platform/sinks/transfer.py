"""One attempt at a push: one transaction of the database, from the look at its table to the new record."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from dataset_platform.db.engine import WritableEngine
from dataset_platform.errors import PlatformError
from dataset_platform.sinks.bookkeeping import (
    BookkeepingTable,
    SinkRecord,
    column_masks,
    inconsistent_columns,
    matching_record,
    refuse_unmasking,
)
from dataset_platform.sinks.outgoing import OutgoingRows
from dataset_platform.sinks.planning import PushPlan, TableBeforePush, plan_push
from dataset_platform.sinks.table import SinkTable, SinkWriter
from dataset_platform.sinks.target import SinkState, SinkTarget
from dataset_platform.store.external_changes import raise_on_external_change
from dataset_platform.store.ledger.consumers import consumer_position
from dataset_platform.store.ledger.state import expand_batch_ranges, to_batch_ranges
from dataset_platform.store.reports.report import RowCounts
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class TransferResult:
    snapshot: Snapshot
    plan: PushPlan
    rows: RowCounts
    table_rows: int
    is_created: bool


class Transfer:
    def __init__(
        self, writer: WritableEngine, target: SinkTarget, state: SinkState, progress: Callable[[str], None]
    ) -> None:
        """`state` is told whose the table is, also if the push then fails."""
        self._writer, self._target, self._state, self._progress = writer, target, state, progress
        self._table = SinkTable(writer, target)

    def run(self, *, full: bool, force: bool) -> TransferResult:
        writer, table = self._writer, self._table
        with writer.transaction():
            book = BookkeepingTable(writer, table.name, table.schema)
        with writer.transaction():
            self._progress(f"Waiting for other writers of {self._target.table}")
            constraints = table.lock_and_describe()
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

    def _send(
        self, book: BookkeepingTable, constraints: frozenset[str] | None, full: bool, force: bool
    ) -> TransferResult:
        writer, target, table = self._writer, self._target, self._table
        snapshot = Snapshot(target.dataset.table_folder)  # only now, or a push that waited would send an older version
        raise_on_external_change(snapshot)
        outgoing, key = OutgoingRows(target, snapshot, self._progress), target.key
        types = {n: writer.sql_type(c.stored_type, len(key) * (n in key)) for n, c in outgoing.columns.items()}
        records = book.records(target.dataset.id, snapshot.table_id)
        found = self._found(constraints, records, types)
        self._state.is_ours = found.is_ours if found.exists else None
        masks = column_masks(target, snapshot)
        refuse_unmasking(target, found.record.masks if found.record else {}, masks)
        plan = plan_push(target, snapshot, found, masks, full=full, force=force)
        mark, made = self._shape(found, plan, types)

        rows, applying = RowCounts(), SinkWriter(writer, table, outgoing.columns, key)
        if plan.empties and found.rows:
            writer.execute(f"delete from {table.sql}")  # TRUNCATE would stop readers, or show them an empty table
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
        mixed = (
            inconsistent_columns(before, target.settings_fingerprint, masks, list(types))
            if before and keeps_rows
            else set()
        )
        record = SinkRecord(
            mark=mark,
            dataset=target.dataset.id,
            table_id=snapshot.table_id,
            scope=target.settings_fingerprint,
            position=consumer_position(state, state.expired_rows),
            erasures=state.erasures,
            sent=to_batch_ranges(
                {*state.live_batches(), *(expand_batch_ranges(before.sent) if before and goes_on else ())}
            ),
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
            book.delete(records)
        self._state.is_ours = bool(mark)
        return TransferResult(snapshot, plan, rows, record.rows, is_created=not found.exists)

    def _found(
        self, constraints: frozenset[str] | None, records: list[SinkRecord], types: dict[str, str]
    ) -> TableBeforePush:
        if constraints is None:
            return TableBeforePush(exists=False, rows=0, record=None, is_strange=False, is_misshapen=False)
        record, rows = matching_record(records, constraints), self._writer.count_rows(self._table.sql)
        is_marked = self._table.was_created_by_a_sink
        is_misshapen = bool(
            record and record.mark and (record.key != self._target.key or not record.types.items() <= types.items())
        )
        return TableBeforePush(True, rows, record, bool(rows and not record and (is_marked or records)), is_misshapen)

    def _shape(self, found: TableBeforePush, plan: PushPlan, types: dict[str, str]) -> tuple[str, dict[str, str]]:
        """Gives the table the columns that it needs. Returns its mark, and the columns that we have made."""
        target, table, record = self._target, self._table, found.record
        if not found.exists:
            return table.create(types), types
        if record and found.is_misshapen and plan.empties:
            return table.reshape(types, record), types
        missing = [name for name in types if not table.column_for(name)]
        if missing and not found.is_ours and target.sink.mode != "replace":
            raise PlatformError(
                f"The {target.display_name} has no column {missing[0]}. Add it there, or "
                f"choose {target.setting('columns')}."
            )
        return record.mark if record else "", (record.types if record else {}) | table.add_columns(types)
