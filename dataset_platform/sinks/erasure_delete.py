"""Deletes the rows of one queued erasure from a sink's table, in one database transaction. It sends no rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import polars as pl

from dataset_platform.db.engine import WritableEngine
from dataset_platform.db.values import parse_database_text
from dataset_platform.loading.blocklist.hashing import SaltedHasher
from dataset_platform.schema.types import parse_type
from dataset_platform.sinks.bookkeeping import BookkeepingTable, SinkRecord, inconsistent_columns, matching_record
from dataset_platform.sinks.erasure_queue import ErasureQueue, PendingErasure, integer_hashes
from dataset_platform.sinks.planning import has_diverged
from dataset_platform.sinks.table import SinkTable
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.ledger.state import expand_batch_ranges, to_batch_ranges
from dataset_platform.store.snapshot import Snapshot

_ROW_ID = "_dsp_row"


class ErasureCondition(NamedTuple):
    """The condition of an erasure that is still running. A later push has only the queued hashes."""

    columns: list[str]
    evaluate: Callable[[pl.DataFrame], pl.Series]
    """Takes those columns, and gives a boolean per row."""


@dataclass(frozen=True)
class SinkDeletion:
    """The outcome of applying one erasure to a sink's table."""

    owner: Literal["sink", "other", "none"]
    """Who created the table. `none` if there is no table that the sink has written to."""
    deleted: int = 0
    is_complete: bool = True
    """Whether every row that may be the person's was tested."""
    is_mirror: bool = False
    """Whether a push may empty the table and send everything again."""


def apply_erasure(
    engine: WritableEngine, target: SinkTarget, entry: PendingErasure, condition: ErasureCondition | None = None
) -> SinkDeletion:
    """Deletes the entry's rows, and then removes it from the queue, or marks it as applied if rows may be left."""
    queue = ErasureQueue(target.dataset.table_folder)
    table = SinkTable(engine, target)
    with engine.transaction():
        deletion = _delete_and_record(engine, target, table, entry, condition)
    if not entry.has_ended:  # it may still get more hashes
        return deletion
    if deletion.is_complete:
        queue.remove(entry)
    else:
        queue.mark_applied(entry)
    return deletion


def _delete_and_record(
    engine: WritableEngine,
    target: SinkTarget,
    table: SinkTable,
    entry: PendingErasure,
    condition: ErasureCondition | None,
) -> SinkDeletion:
    constraints = table.lock_and_describe()
    snapshot = Snapshot(target.dataset.table_folder)
    state = snapshot.ledger.state
    never_written = SinkDeletion("other" if table.was_created_by_a_sink else "none")
    bookkeeping = BookkeepingTable(engine, table.ref)
    if constraints is None or not bookkeeping.exists():
        return never_written
    record = matching_record(bookkeeping.records(target.dataset.id, snapshot.table_id), constraints)
    if record is None:
        return never_written

    is_mirror = target.mode.replaces or not has_diverged(target, snapshot, engine.count_rows(table.sql), record)
    if record.mark:  # the sink created the table
        hashes = ErasureQueue(target.dataset.table_folder).hashes(entry)
        deleter = _RowDeleter(engine, table, record, entry, hashes, condition)
        deleted = deleter.delete()
        deletion = SinkDeletion("sink", deleted, is_complete=deleter.is_complete, is_mirror=is_mirror)
    elif is_mirror and target.may_overwrite and not target.is_removed:  # every row is ours, and a push replaces them
        is_unchanged = entry.erasures_after == entry.erasures_before and record.position.content == state.content
        deletion = SinkDeletion("sink", is_complete=is_unchanged, is_mirror=is_mirror)
    else:
        deletion = SinkDeletion("other")

    erasure_count = state.erasures if entry.erasures_after is None else entry.erasures_after
    has_found_anybody = deletion.deleted or entry.rebuild or erasure_count != entry.erasures_before
    if has_found_anybody:
        bookkeeping.save(_record_after(record, entry, deletion.deleted, erasure_count), instead_of=[record])
    return deletion


def _record_after(record: SinkRecord, entry: PendingErasure, deleted: int, erasure_count: int) -> SinkRecord:
    """The sink's bookkeeping record once the rows are deleted."""
    changes: dict[str, object] = {"rows": record.rows - deleted, "last_erasure": entry.id}
    has_had_earlier_erasures = max(record.erasures, record.erased_through) >= entry.erasures_before
    if has_had_earlier_erasures:
        changes["erased_through"] = max(erasure_count, record.erased_through)
    rebuild = entry.rebuild
    if rebuild and record.mark and record.position.content == rebuild.content_before:
        sent = set(expand_batch_ranges(record.sent)) - set(expand_batch_ranges(rebuild.batches_before))
        sent |= set(expand_batch_ranges(rebuild.batches_after))
        changes["position"] = rebuild.position_after
        changes["sent"] = to_batch_ranges(sent)
    return record.model_copy(update=changes)


class _RowDeleter:
    """Reads the table and compares in Polars, so that no erased value is sent to the database or gets into its logs.

    A row is certainly the person's if it satisfies the condition, or has a hashed key or value. A row that merely
    equals an erased row may be someone else's, so only as many of those are deleted as the person had.
    """

    def __init__(
        self,
        engine: WritableEngine,
        table: SinkTable,
        record: SinkRecord,
        entry: PendingErasure,
        hashes: pl.DataFrame,
        condition: ErasureCondition | None,
    ) -> None:
        self._engine = engine
        self._table = table
        self._record = record
        self._entry = entry
        self._hasher = SaltedHasher(entry.salt)
        all_types = {name: parse_type(text) for name, text in entry.types.items()}
        self._types = {name: column_type for name, column_type in all_types.items() if not column_type.is_nested}
        self._inconsistent_columns = inconsistent_columns(record, entry.scope, entry.masks, list(all_types))
        """Columns that some rows got under other settings or masks, so that their hashes do not match."""
        self._value_hashes = hashes.filter(pl.col("copies").is_null()).group_by("columns").agg("hash").rows()
        self._copies = self._copies_to_delete(hashes.filter(pl.col("copies").is_not_null()))
        self._condition = None
        if condition and all(name in self._types and not entry.masks.get(name) for name in condition.columns):
            self._condition = condition
        self._is_ambiguous = False

    @property
    def is_complete(self) -> bool:
        """After `delete`: whether the condition was tested on every row, or the hashes cover every batch sent."""
        condition_columns = self._condition.columns if self._condition else self._entry.condition_columns
        if condition_columns and self._inconsistent_columns.isdisjoint(condition_columns):
            return True
        if self._inconsistent_columns or self._is_ambiguous or self._record.table_id != self._entry.table_id:
            return False
        return set(expand_batch_ranges(self._record.sent)) <= set(expand_batch_ranges(self._entry.searched))

    def delete(self) -> int:
        """Returns the number of deleted rows."""
        engine = self._engine
        table = self._table
        stored_types = {name: column_type for name, column_type in self._types.items() if name in table.types}
        if not stored_types or not (self._condition or self._value_hashes or self._copies.height):
            return 0
        engine.lock_table(table.sql)
        texts = {name: engine.text_sql(engine.quote(name), column_type) for name, column_type in stored_types.items()}
        row_id_sql = engine.row_id_sql(list(texts.values()))
        blocks = engine.read_text(table.sql, {_ROW_ID: engine.text_sql(row_id_sql)} | texts)
        candidates = [self._candidates(block) for block in blocks]
        if not candidates:
            return 0
        counts = self._count_by_row_id(pl.concat(candidates))
        deleted = engine.delete_rows(table.sql, row_id_sql, counts.filter(pl.col("erased") == pl.col("total"))[_ROW_ID])
        # In MySQL equal rows share their id, and only some of them may be the person's.
        for row_id, limit, _ in counts.filter(pl.col("erased") > 0, pl.col("erased") < pl.col("total")).iter_rows():
            deleted += engine.execute(
                f"delete from {table.sql} where {row_id_sql} = {engine.literal(row_id)} limit {limit}"
            )
        return deleted

    def _count_by_row_id(self, candidates: pl.DataFrame) -> pl.DataFrame:
        """For each row id, how many rows are `erased`, out of the `total` that have this id."""
        rows = candidates.join(self._copies, on="hash", how="left").sort("is_certain", descending=True)
        is_among_copies = (pl.int_range(pl.len()).over("hash") < pl.col("copies")).fill_null(False)
        has_nested_columns = len(self._types) < len(self._entry.types)
        if has_nested_columns:  # rows that look equal may differ there, so it matters which of them are deleted
            is_ambiguous = ((pl.len().over("hash") > pl.col("copies")) & ~pl.col("is_certain")).fill_null(False)
            self._is_ambiguous = rows.select(is_ambiguous.any()).item()
            is_among_copies &= ~is_ambiguous
        rows = rows.with_columns(is_erased=pl.col("is_certain") | is_among_copies)
        return rows.group_by(_ROW_ID).agg(erased=pl.col("is_erased").sum(), total=pl.len())

    def _copies_to_delete(self, row_hashes: pl.DataFrame) -> pl.DataFrame:
        """For each hash of a whole row, how many `copies` of it the sink got from the person."""
        if self._record.last_erasure == self._entry.id:  # they are gone already, and any equal row is someone else's
            row_hashes = row_hashes.clear()
        elif not self._record.key:
            was_sent = pl.col("batch").is_in(expand_batch_ranges(self._record.sent)).fill_null(True)
            row_hashes = row_hashes.filter(was_sent)
        return row_hashes.group_by("hash").agg(pl.col("copies").sum())

    def _candidates(self, block: pl.DataFrame) -> pl.DataFrame:
        """The id, `is_certain` and `hash` of the rows that are certainly the person's, or equal an erased row."""
        nulls = pl.Series(dtype=pl.String).clear(block.height)
        rows = pl.DataFrame(
            {
                name: parse_database_text(block.get_column(name, default=nulls), column_type)
                for name, column_type in self._types.items()
            }
        )
        is_certain = pl.repeat(False, block.height, eager=True)
        if self._condition:
            is_certain |= self._condition.evaluate(rows.select(self._condition.columns)).fill_null(False)
        for names, hashes in self._value_hashes:
            is_certain |= integer_hashes(self._hasher, rows, names).is_in(hashes)
        candidates = block.select(_ROW_ID, is_certain=is_certain, hash=pl.lit(None, pl.Int64))
        if self._copies.height:
            candidates = candidates.with_columns(integer_hashes(self._hasher, rows, rows.columns))
        return candidates.filter(pl.col("is_certain") | pl.col("hash").is_in(self._copies["hash"].implode()))
