"""The database transaction of a push: lock the table, plan, write the rows, and record the new position."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain

from dataset_platform import log
from dataset_platform.db.engine import WritableEngine
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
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
from dataset_platform.sinks.table import SinkTable, SinkWriter, exact_types
from dataset_platform.sinks.target import SinkState, SinkTarget
from dataset_platform.store.external_changes import raise_on_external_change
from dataset_platform.store.ledger.state import consumer_position, expand_batch_ranges, to_batch_ranges
from dataset_platform.store.reports.report import RowCounts
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class TransferResult:
    """What a committed transfer has done."""

    snapshot: Snapshot
    """The version of the dataset that was sent."""
    plan: PushPlan
    rows: RowCounts
    table_rows: int
    created_table: bool


class Transfer:
    """One attempt at a push. It sets `state.is_ours` as soon as it has seen the table, even if it then fails."""

    def __init__(
        self, engine: WritableEngine, target: SinkTarget, state: SinkState, progress: Callable[[str], None]
    ) -> None:
        self._engine = engine
        self._target = target
        self._state = state
        self._progress = progress
        self._table = SinkTable(engine, target)
        self._bookkeeping = BookkeepingTable(engine, self._table.ref)

    def run(self, *, full: bool, force: bool) -> TransferResult:
        with self._engine.transaction():
            self._bookkeeping.create_if_missing()
        with self._engine.transaction():
            self._progress(f"Waiting for other writers of {self._target.table}")
            with log.step("lock sink table"):
                constraint_names = self._table.lock_and_describe()
            try:
                result = self._send(constraint_names, full=full, force=force)
            except Exception:
                self._discard_unpublished_table()
                raise
            self._progress("Committing")
        return result

    def _send(self, constraint_names: frozenset[str] | None, *, full: bool, force: bool) -> TransferResult:
        target = self._target
        snapshot = Snapshot(target.dataset.table_folder)  # only now, or a push that waited would send an older version
        raise_on_external_change(snapshot)
        outgoing = OutgoingRows(target, snapshot, self._progress)
        types = exact_types(self._engine, outgoing.columns, target.key)
        records = self._bookkeeping.records(target.dataset.id, snapshot.table_id)
        before = self._inspect_table(constraint_names, records, types)
        self._state.is_ours = before.is_ours if before.exists else None

        masks = column_masks(target, snapshot)
        refuse_unmasking(target, before.record.masks if before.record else {}, masks)
        plan = plan_push(target, snapshot, before, masks, full=full, force=force)
        log.debug("plan push", batches=len(plan.batches), full_refresh=plan.is_full_refresh, diverged=plan.has_diverged)

        marker, created_types = self._prepare_columns(before, plan, outgoing.columns, types)
        state = snapshot.ledger.state
        if before.record and before.record.position.widened != state.widened and not plan.is_full_refresh:
            self._table.rescale_decimals(outgoing.columns, created_types)
        with log.step("write rows", by_key=plan.updates_rows):
            rows = self._write_rows(before, plan, outgoing)
        record = SinkRecord(
            mark=marker,
            dataset=target.dataset.id,
            table_id=snapshot.table_id,
            scope=target.settings_fingerprint,
            position=consumer_position(state, state.expired_rows),
            erasures=state.erasures,
            sent=to_batch_ranges(set(state.live_batches())),
            rows=before.rows - rows.deleted + rows.inserted,
            types=created_types,
            key=target.key,
            has_own_past=plan.has_diverged,
            pushed_at=datetime.now(UTC),
            masks=masks,
            last_erasure=before.record.last_erasure if before.record else None,
        )
        if before.record and not plan.is_full_refresh:
            record = _with_earlier_rows(record, before.record, list(types))
        self._save_record(record, records)
        self._state.is_ours = bool(marker)
        return TransferResult(snapshot, plan, rows, record.rows, created_table=not before.exists)

    def _inspect_table(
        self, constraint_names: frozenset[str] | None, records: list[SinkRecord], types: dict[str, str]
    ) -> TableBeforePush:
        if constraint_names is None:
            return TableBeforePush(exists=False)
        rows = self._engine.count_rows(self._table.sql)
        record = matching_record(records, constraint_names)
        if record is None:
            had_a_sink = self._table.was_created_by_a_sink or bool(records)
            return TableBeforePush(exists=True, rows=rows, was_filled_by_unknown_sink=rows > 0 and had_a_sink)
        has_same_shape = record.key == self._target.key and record.types.items() <= types.items()
        needs_reshaping = bool(record.mark) and not has_same_shape
        return TableBeforePush(exists=True, rows=rows, record=record, needs_reshaping=needs_reshaping)

    def _prepare_columns(
        self, before: TableBeforePush, plan: PushPlan, columns: Columns, types: dict[str, str]
    ) -> tuple[str, dict[str, str]]:
        """Create the table or evolve its schema. Returns its marker, and the types of the columns that are ours."""
        target = self._target
        table = self._table
        record = before.record
        if not before.exists:
            return table.create(types), types
        if record and before.needs_reshaping and plan.is_full_refresh:
            return table.reshape(types, record), types
        missing = [name for name in types if not table.column_for(name)]
        if missing and not before.is_ours and not target.mode.replaces:
            raise PlatformError(
                f"The {target.display_name} has no column {missing[0]}. "
                f"Add it there, or choose {target.setting('columns')}."
            )
        added = table.add_columns(types)
        return (record.mark, table.widen_columns(columns, record.types) | added) if record else ("", added)

    def _write_rows(self, before: TableBeforePush, plan: PushPlan, outgoing: OutgoingRows) -> RowCounts:
        writer = SinkWriter(self._engine, self._table, outgoing.columns, self._target.key)
        deleted = 0
        if plan.is_full_refresh and before.rows:
            self._engine.execute(f"delete from {self._table.sql}")  # TRUNCATE would block readers, or show them no rows
            deleted = before.rows
        if plan.deletes_excluded_keys or plan.before_removals:
            excluded = outgoing.excluded_keys(plan.batches) if plan.deletes_excluded_keys else ()
            removed = outgoing.removed_keys(plan.before_removals) if plan.before_removals else ()
            deleted = writer.delete_keys(chain(excluded, removed))
        if not plan.batches:
            rows = RowCounts()
        elif plan.updates_rows:
            rows = writer.update(outgoing.blocks(plan.batches), insert_new_keys=self._target.mode.inserts_rows)
        else:
            rows = writer.insert(outgoing.blocks(plan.batches))
        rows.read = outgoing.rows_read
        rows.deleted = deleted
        rows.skipped = max(rows.read - rows.inserted - rows.updated, 0)
        return rows

    def _save_record(self, record: SinkRecord, old_records: list[SinkRecord]) -> None:
        """Until a new table is swapped in, the old record stays too. So after a crash, either table has its record."""
        if not self._table.awaits_publishing:
            self._bookkeeping.save(record, instead_of=old_records)
            return
        self._bookkeeping.save(record, instead_of=[])
        self._table.publish()
        self._bookkeeping.delete(old_records)

    def _discard_unpublished_table(self) -> None:
        if self._table.awaits_publishing:
            with suppress(Exception):  # if this fails, the next push drops it
                self._engine.rollback()  # or the DROP would commit
                self._table.drop_leftovers()


def _with_earlier_rows(record: SinkRecord, earlier: SinkRecord, columns: list[str]) -> SinkRecord:
    """The record of a table that was not emptied, and so still has its earlier key and rows."""
    sent = set(expand_batch_ranges(record.sent))
    if earlier.table_id == record.table_id:
        sent.update(expand_batch_ranges(earlier.sent))
    mixed_columns = sorted(inconsistent_columns(earlier, record.scope, record.masks, columns))
    return record.model_copy(update={"sent": to_batch_ranges(sent), "key": earlier.key, "mixed_columns": mixed_columns})
