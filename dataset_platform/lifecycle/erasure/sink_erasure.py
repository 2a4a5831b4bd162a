"""Takes an erasure to the tables that a dataset's sinks created.

Before the dataset changes, the person's rows are hashed into each sink's queue (`sinks/erasure_queue.py`). Afterwards
the queue is applied (`sink_deletes.py`). If a database is down, the entry waits for the next push or maintenance.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.sink_deletes import (
    SinkErasureResult,
    apply_queued_erasures,
    foreign_table_result,
)
from dataset_platform.lifecycle.erasure.sink_hashes import SinkRowHasher
from dataset_platform.loading.blocklist.hashing import salted_text_hash
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sinks.bookkeeping import column_masks
from dataset_platform.sinks.erasure_queue import ErasureQueue, ErasureRebuild, PendingErasure
from dataset_platform.sinks.planning import upserts_by_key
from dataset_platform.sinks.push import push
from dataset_platform.sinks.target import SinkTarget, is_foreign_table, pushed_targets
from dataset_platform.store.ledger.state import LedgerState, consumer_position, expand_batch_ranges, to_batch_ranges
from dataset_platform.store.snapshot import Snapshot


@dataclass
class _PreparedSink:
    """What is read for one sink before the erasure deletes the files of that version."""

    target: SinkTarget
    entry: PendingErasure
    hashes: pl.DataFrame
    state_before: LedgerState
    has_whole_batches: bool
    stays_current: bool = False
    """Whether the sink was up to date, and will be again once the erased rows are deleted."""
    rows_before: pl.DataFrame | None = None
    """If the dataset will be rebuilt, the hashes of all its rows."""
    has_new_rows: bool = False
    """Whether the rebuild added rows. They may replace deleted ones, as a changed total does."""


class SinkErasure:
    """One erasure in the sinks of one dataset. Call `prepare` before the dataset changes, and `finish` afterwards.

    `is_exact` says that the matcher finds every row of the person. If the dataset `is_rebuilt` and has no such
    matcher, the sinks lose the rows that the rebuild removes.
    """

    def __init__(
        self, dataset: DatasetSpec, matcher: RowMatcher | None, *, is_exact: bool = True, is_rebuilt: bool = False
    ) -> None:
        self._dataset = dataset
        self._matcher = None if is_rebuilt and not is_exact else matcher
        self._is_rebuilt = is_rebuilt
        self._can_identify_rows = self._matcher is not None or is_rebuilt
        self._queue = ErasureQueue(dataset.table_folder)
        self._prepared: list[_PreparedSink] = []

    def describe(self) -> list[str]:
        """What will happen in each sink, for the user to confirm. It contacts no database."""
        lines = []
        for target in self._targets():
            if is_foreign_table(target) or not target.has_connection:
                lines.append(foreign_table_result(target).message)
            else:
                lines.append(f"Matching rows are deleted from {target.display_name}, if sink {target.name} created it.")
        return lines

    def prepare(self) -> None:
        """Queues the hashes of the person's rows, in the form in which each sink has them."""
        snapshot = Snapshot(self._dataset.table_folder)
        self._prepared = [self._prepare_sink(target, snapshot) for target in self._targets()]

    def finish(self, request: LoadRequest) -> list[SinkErasureResult]:
        """Deletes the rows in the databases. A failure there comes back as an open result."""
        if not self._can_identify_rows:
            return self._unsearched_results()
        results = [self._finish_sink(prepared, request) for prepared in self._prepared]
        return [result for result in results if result]

    def _targets(self) -> list[SinkTarget]:
        """Includes sinks without a push on record: the dataset may have filled their tables before a `dsp drop`."""
        if not self._can_identify_rows:
            return []
        if not self._dataset.project.environment.allows("sinks"):
            return self._pushed_targets
        declared = [SinkTarget(self._dataset, name) for name in self._dataset.config.sinks]
        return list({target.display_name: target for target in (*self._pushed_targets, *declared)}.values())

    @cached_property
    def _pushed_targets(self) -> list[SinkTarget]:
        return pushed_targets(self._dataset)

    def _prepare_sink(self, target: SinkTarget, snapshot: Snapshot) -> _PreparedSink:
        """Adds to the entry of an interrupted erasure if there is one. Its rows may have left the dataset already."""
        state = snapshot.ledger.state
        entry = next((entry for entry in self._queue.entries(target) if not entry.has_ended), None)
        if entry is None:
            entry = PendingErasure(sink=target.name, settings=target.settings, erasures_before=state.erasures)
        entry.is_rebuilt = self._is_rebuilt
        has_whole_batches = _has_whole_batches(target, snapshot, has_keys=False)
        prepared = _PreparedSink(target, entry, self._queue.hashes(entry), state, has_whole_batches)
        with suppress(PlatformError):  # its masking rule cannot be applied, so its rows cannot be identified
            self._hash_rows(prepared, snapshot)
            prepared.stays_current = not target.is_behind(snapshot) and not _may_uncover_rows(target, snapshot)
        self._queue.save(entry, prepared.hashes)
        return prepared

    def _hash_rows(self, prepared: _PreparedSink, snapshot: Snapshot) -> None:
        target = prepared.target
        entry = prepared.entry
        hasher = SinkRowHasher(target, snapshot, entry.salt)
        entry.masks = column_masks(target, snapshot)
        entry.scope = target.settings_fingerprint
        entry.table_id = snapshot.table_id
        entry.types = {name: str(column_type) for name, column_type in hasher.types.items()}
        if self._is_rebuilt:
            prepared.rows_before = hasher.count_all_rows()
        matcher = self._matcher
        if matcher is None:
            return
        row_hashes, searched_batches = hasher.hash_matching_rows(matcher)
        key_hashes = None if matcher.keys is None else hasher.hash_values(matcher.keys)
        condition_hashes = hasher.hash_condition(matcher.sql) if matcher.sql else None
        parts = [part for part in (prepared.hashes, row_hashes, key_hashes, condition_hashes) if part is not None]
        prepared.hashes = pl.concat(parts).group_by("columns", "hash", "batch").max()
        if matcher.sql:
            entry.condition_hash = salted_text_hash(entry.salt, matcher.sql)
            entry.condition_columns = None if condition_hashes is None else matcher.condition_columns
        if hasher.can_hash_rows and _has_whole_batches(target, snapshot, has_keys=key_hashes is not None):
            entry.searched = to_batch_ranges(searched_batches | set(expand_batch_ranges(entry.searched)))

    def _finish_sink(self, prepared: _PreparedSink, request: LoadRequest) -> SinkErasureResult | None:
        target = prepared.target
        entry = prepared.entry
        snapshot = Snapshot(self._dataset.table_folder)
        with suppress(PlatformError):  # the entry then covers no batch, and stays open
            self._compare_after_rebuild(prepared, snapshot)
        entry.erasures_after = snapshot.ledger.state.erasures
        self._queue.save(entry, prepared.hashes)
        result = apply_queued_erasures(target, request, entry.id, self._matcher)

        was_pushed = any(pushed.display_name == target.display_name for pushed in self._pushed_targets)
        is_waiting = any(queued.id == entry.id and not queued.is_applied for queued in self._queue.entries(target))
        if is_waiting and not was_pushed:
            self._queue.remove(entry)
            reason = "its database cannot be reached. No push to it is on record"
            return SinkErasureResult("unsearched", f"Not searched: {target.display_name}, since {reason}.")
        if result and result.state == "erased" and not target.is_removed:
            has_same_batches = snapshot.ledger.state.live == prepared.state_before.live
            if prepared.stays_current and (entry.rebuild or has_same_batches):
                target.mark_caught_up(snapshot, target.folder)
            elif result.deleted and prepared.has_new_rows and not target.mode.appends and target.is_behind(snapshot):
                push(target, replace(request, full=False, force=False))  # sends the rows that replace the deleted ones
        return result

    def _compare_after_rebuild(self, prepared: _PreparedSink, snapshot: Snapshot) -> None:
        """Finds the rows that a rebuild has removed, and whether it has left the sink anything to send."""
        if prepared.rows_before is None:
            return
        entry = prepared.entry
        before = prepared.state_before
        after = snapshot.ledger.state
        hasher = SinkRowHasher(prepared.target, snapshot, entry.salt)
        if not hasher.can_hash_rows or list(hasher.types) != list(entry.types):
            return
        rows_after = hasher.count_all_rows().with_columns(-pl.col("copies"))
        lost_copies = pl.concat([prepared.rows_before, rows_after]).group_by("hash").sum()
        removed_rows = lost_copies.filter(pl.col("copies") > 0)
        prepared.has_new_rows = bool((lost_copies["copies"] < 0).any())
        if prepared.has_new_rows:
            prepared.stays_current = False
        if self._matcher is None:
            prepared.hashes = pl.concat([prepared.hashes, hasher.as_queue_hashes(removed_rows)])
            is_first_attempt = before.erasures == entry.erasures_before
            if is_first_attempt and prepared.has_whole_batches:
                entry.searched = before.live
        will_delete_all = removed_rows["hash"].is_in(prepared.hashes["hash"].implode()).all()
        has_rows_to_append = prepared.target.mode.appends and prepared.has_new_rows
        if will_delete_all and not has_rows_to_append and after.erasures > before.erasures:
            entry.rebuild = ErasureRebuild(
                content_before=before.content,
                batches_before=before.live,
                position_after=consumer_position(after, after.expired_rows),
                batches_after=after.live,
            )

    def _unsearched_results(self) -> list[SinkErasureResult]:
        """For the tables that may keep rows which the dataset no longer has."""
        dataset_id = self._dataset.id
        return [
            SinkErasureResult(
                "unsearched",
                f"Not searched: {target.display_name}, which lacks the condition's columns and may keep earlier rows "
                f"of {dataset_id}. To search it by its own columns: dsp erase {dataset_id} --where SQL",
            )
            for target in self._pushed_targets
            if not target.mode.replaces or target.is_removed
        ]


def _may_uncover_rows(target: SinkTarget, snapshot: Snapshot) -> bool:
    """Whether other rows may take the place of erased ones: those past a rule's limit, or earlier ones of their key."""
    if target.has_limit:
        return True
    return target.mode.updates_rows and not upserts_by_key(target, snapshot, snapshot.ledger.state.live_batches())


def _has_whole_batches(target: SinkTarget, snapshot: Snapshot, *, has_keys: bool) -> bool:
    """Whether searching a batch in the lake finds every row that the sink got from that batch.

    After an upsert it may not. Single rows expire, or are overwritten while an appending sink keeps each version. The
    hashes of the keys make up for the latter.
    """
    if not snapshot.ledger.last_updating_batch():
        return True
    return not snapshot.ledger.state.expired_rows and (has_keys or not target.mode.appends)
