"""Deletes erased rows from a sink's table, in one transaction of the database. It sends no rows."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from dataset_platform.db.engine import WritableEngine
from dataset_platform.db.values import parse_database_text
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.sink_hashes import row_hashes
from dataset_platform.loading.blocklist.hashing import SaltedHasher
from dataset_platform.schema.types import parse_type
from dataset_platform.sinks.bookkeeping import BookkeepingTable, SinkRecord, inconsistent_columns, matching_record
from dataset_platform.sinks.erasure_queue import ErasureQueue, PendingErasure
from dataset_platform.sinks.planning import has_diverged
from dataset_platform.sinks.table import SinkTable
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.ledger.state import expand_batch_ranges, to_batch_ranges
from dataset_platform.store.snapshot import Snapshot

_ID = "_dsp_row"


@dataclass(frozen=True)
class SinkDeletion:
    owner: Literal["sink", "other", "none"]
    """Who created the table. `none` if there is no table that the sink has written to."""
    deleted: int = 0
    is_complete: bool = True
    """Whether every row that may be the person's was tested."""
    is_mirror: bool = False
    """Whether a push may empty the table and send everything again."""


def apply_erasure(
    writer: WritableEngine, target: SinkTarget, entry: PendingErasure, matcher: RowMatcher | None = None
) -> SinkDeletion:
    """Then updates the queue. Only the erasure itself has the `matcher`; a later push goes by the stored hashes."""
    queue, table = ErasureQueue(target.dataset.table_folder), SinkTable(writer, target)
    with writer.transaction():
        result = _delete(writer, target, table, entry, matcher)
    if entry.erasures_after is None:  # the erasure has not ended, and may add to it
        return result
    if result.is_complete:
        queue.remove(entry)
    else:
        queue.mark_applied(entry)
    return result


def _delete(
    writer: WritableEngine, target: SinkTarget, table: SinkTable, entry: PendingErasure, matcher: RowMatcher | None
) -> SinkDeletion:
    constraints = table.lock_and_describe()
    snapshot = Snapshot(target.dataset.table_folder)
    state = snapshot.ledger.state
    not_written = SinkDeletion("other" if table.was_created_by_a_sink else "none")
    book = BookkeepingTable(writer, table.ref)
    if constraints is None or not book.exists():
        return not_written
    record = matching_record(book.records(target.dataset.id, snapshot.table_id), constraints)
    if record is None:
        return not_written
    is_mirror = target.sink.mode == "replace" or not has_diverged(
        target, snapshot, writer.count_rows(table.sql), record
    )
    if record.mark:
        search = _Search(writer, table, record, entry, ErasureQueue(target.dataset.table_folder).hashes(entry), matcher)
        deleted = search.delete()
        result = SinkDeletion("sink", deleted, search.is_complete, is_mirror)
    elif is_mirror and target.may_overwrite and not target.is_removed:  # every row is ours, and a push replaces them
        is_unchanged = entry.erasures_after == entry.erasures_before and record.position.content == state.content
        result = SinkDeletion("sink", 0, is_unchanged, is_mirror)
    else:
        result = SinkDeletion("other")
    erasures = state.erasures if entry.erasures_after is None else entry.erasures_after
    if result.deleted or entry.rebuild or erasures != entry.erasures_before:  # else it found nobody
        book.save(_after(record, entry, result.deleted, erasures), instead_of=[record])
    return result


def _after(record: SinkRecord, entry: PendingErasure, deleted: int, erasures: int) -> SinkRecord:
    after = record.model_copy(update={"rows": record.rows - deleted, "last_erasure": entry.id})
    if max(record.erasures, record.erased_through) >= entry.erasures_before:  # else an earlier one never reached it
        after = after.model_copy(update={"erased_through": max(erasures, record.erased_through)})
    rebuild = entry.rebuild
    if rebuild and record.mark and record.position.content == rebuild.content_before:
        sent = set(expand_batch_ranges(record.sent)) - set(expand_batch_ranges(rebuild.batches_before))
        sent |= set(expand_batch_ranges(rebuild.batches_after))
        after = after.model_copy(update={"position": rebuild.position_after, "sent": to_batch_ranges(sent)})
    return after


class _Search:
    """Reads the table and compares in Polars, so that no erased value is sent to the database or gets into its logs."""

    def __init__(
        self,
        writer: WritableEngine,
        table: SinkTable,
        record: SinkRecord,
        entry: PendingErasure,
        hashes: pl.DataFrame,
        matcher: RowMatcher | None,
    ) -> None:
        self._writer, self._table, self._record, self._entry = writer, table, record, entry
        self._hasher = SaltedHasher(entry.salt)
        types = {name: parse_type(text) for name, text in entry.types.items()}
        self._types = {name: kind for name, kind in types.items() if not kind.is_nested}
        self._changed = inconsistent_columns(record, entry.scope, entry.masks, list(types))
        self._by_value = hashes.filter(pl.col("copies").is_null()).group_by("columns").agg("hash").rows()
        self._copies = self._copies_to_delete(hashes.filter(pl.col("copies").is_not_null()))
        self._tested = list(dict.fromkeys(matcher.condition.meta.root_names())) if matcher else []
        is_testable = all(name in self._types and not entry.masks.get(name) for name in self._tested)
        self._matcher = matcher if is_testable else None
        self._is_ambiguous = False

    @property
    def is_complete(self) -> bool:
        entry, record = self._entry, self._record
        condition = self._tested if self._matcher else entry.condition_columns
        if condition and not self._changed & set(condition):
            return True
        if self._changed or self._is_ambiguous or record.table_id != entry.table_id:
            return False
        return set(expand_batch_ranges(record.sent)) <= set(expand_batch_ranges(entry.searched))

    def delete(self) -> int:
        writer, table = self._writer, self._table
        stored = {name: kind for name, kind in self._types.items() if name in table.types}
        if not stored or not (self._matcher or self._by_value or self._copies.height):
            return 0
        writer.lock_table(table.sql)
        texts = {name: writer.text_sql(writer.quote(name), kind) for name, kind in stored.items()}
        row_id = writer.row_id_sql(list(texts.values()))
        blocks = writer.read_text(table.sql, {_ID: writer.text_sql(row_id)} | texts)
        found = [self._candidates(block) for block in blocks]
        if not found:
            return 0
        rows = pl.concat(found).join(self._copies, on="hash", how="left").sort("is_certain", descending=True)
        is_among_copies = (pl.int_range(pl.len()).over("hash") < pl.col("copies")).fill_null(False)
        if len(self._types) < len(self._entry.types):  # rows that look equal may differ in a nested column
            has_more = ((pl.len().over("hash") > pl.col("copies")) & ~pl.col("is_certain")).fill_null(False)
            self._is_ambiguous = rows.select(has_more.any()).item()
            is_among_copies &= ~has_more
        goes = pl.col("is_certain") | is_among_copies
        counts = rows.with_columns(goes=goes).group_by(_ID).agg(going=pl.col("goes").sum(), total=pl.len())
        whole = counts.filter(pl.col("going") == pl.col("total"))[_ID]
        deleted = writer.delete_rows(table.sql, row_id, whole)
        partial = counts.filter(pl.col("going").is_between(1, pl.col("total"), closed="left"))
        for identifier, going, _ in partial.iter_rows():  # only in MySQL, where equal rows share their id
            deleted += writer.execute(
                f"delete from {table.sql} where {row_id} = {writer.literal(identifier)} limit {going}"
            )
        return deleted

    def _copies_to_delete(self, counted: pl.DataFrame) -> pl.DataFrame:
        if self._record.last_erasure == self._entry.id:  # they are gone, and any equal row is somebody else's
            counted = counted.clear()
        elif not self._record.key:
            counted = counted.filter(pl.col("batch").is_in(expand_batch_ranges(self._record.sent)).fill_null(True))
        return counted.group_by("hash").agg(pl.col("copies").sum())

    def _candidates(self, block: pl.DataFrame) -> pl.DataFrame:
        """The rows that have an erased key or meet the condition, which is certain, or that equal an erased row."""
        missing = pl.Series(dtype=pl.String).clear(block.height)
        rows = pl.DataFrame(
            {
                name: parse_database_text(block.get_column(name, default=missing), kind)
                for name, kind in self._types.items()
            }
        )
        is_certain = pl.repeat(False, block.height, eager=True)
        if self._matcher:
            is_certain |= self._matcher.evaluate(rows.select(self._tested)).fill_null(False)
        for names, hashes in self._by_value:
            is_certain |= row_hashes(self._hasher, rows, names).is_in(hashes)
        found = block.select(_ID, is_certain=is_certain, hash=pl.lit(None, pl.Int64))
        if self._copies.height:
            found = found.with_columns(row_hashes(self._hasher, rows, rows.columns))
        return found.filter(pl.col("is_certain") | pl.col("hash").is_in(self._copies["hash"].implode()))
