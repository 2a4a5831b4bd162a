"""Takes an erasure to the tables that a dataset's sinks created. What cannot be done now waits for the next push."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.connections.context import connection_context
from dataset_platform.db.engine import open_for_writing
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.sink_hashes import SinkRowHasher
from dataset_platform.loading.blocklist.hashing import salted_text_hash
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sinks.bookkeeping import column_masks
from dataset_platform.sinks.erasure_delete import SinkDeletion, apply_erasure
from dataset_platform.sinks.erasure_queue import (
    ErasureQueue,
    ErasureRebuild,
    PendingErasure,
    describe_unidentified_rows,
    describe_waiting_erasure,
)
from dataset_platform.sinks.planning import upserts_by_key
from dataset_platform.sinks.push import push
from dataset_platform.sinks.target import SinkTarget, is_foreign_table, pushed_targets, target_from_settings
from dataset_platform.store.ledger.consumers import consumer_position
from dataset_platform.store.ledger.state import LedgerState, expand_batch_ranges, to_batch_ranges
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted

SinkOutcome = Literal["erased", "open", "foreign", "unsearched"]
"""`open`: a table of ours may still hold the person. `foreign`: the sink did not create the table.
`unsearched`: the table could not be searched, and nothing in the lake says that it has the person."""


@dataclass(frozen=True)
class SinkErasureResult:
    state: SinkOutcome
    deleted: int
    message: str


@dataclass
class _Prepared:
    target: SinkTarget
    entry: PendingErasure
    hashes: pl.DataFrame
    before: LedgerState
    has_whole_batches: bool
    """Both are read beforehand, since the erasure deletes the files of that version."""
    stays_current: bool = False
    """Whether the table was up to date, and will be again once the erased rows are deleted."""
    has_new_rows: bool = False
    """Whether the rebuild added rows. They may stand for deleted ones, as a total does that has changed."""
    all_rows: pl.DataFrame | None = None
    """Of a dataset that will be built again, the hashes of all its rows."""


class SinkErasure:
    """One erasure in the sinks of one dataset: `prepare` before the dataset changes, and `finish` after it.

    `is_exact` says that the matcher finds every row of the person. Of a dataset that `is_rebuilt` without such a
    matcher, the sinks lose the rows that the rebuild removes.
    """

    def __init__(
        self, dataset: DatasetSpec, matcher: RowMatcher | None, is_exact: bool = True, is_rebuilt: bool = False
    ) -> None:
        self._dataset, self._is_rebuilt = dataset, is_rebuilt
        self._matcher = matcher if is_exact or not is_rebuilt else None
        self._queue = ErasureQueue(dataset.table_folder)
        self._prepared: list[_Prepared] = []

    def describe(self) -> list[str]:
        """For the confirmation. It asks no database."""
        return [
            _foreign_message(target)
            if is_foreign_table(target) or not target.has_connection
            else f"Matching rows are deleted from {target.display_name}, if sink {target.name} created it."
            for target in self._targets()
        ]

    def prepare(self) -> None:
        """Stores the hashes of the person's rows, as each sink has them."""
        snapshot = Snapshot(self._dataset.table_folder)
        self._prepared = [self._prepare(target, snapshot) for target in self._targets()]

    def finish(self, request: LoadRequest) -> list[SinkErasureResult]:
        """Deletes in the databases. A failure there comes back as an open result."""
        results = [self._finish(prepared, request) for prepared in self._prepared]
        return [*(result for result in results if result), *self._unsearched()]

    def _finish(self, prepared: _Prepared, request: LoadRequest) -> SinkErasureResult | None:
        target, entry, after = prepared.target, prepared.entry, Snapshot(self._dataset.table_folder)
        with suppress(PlatformError):  # the entry then covers no batch, and stays open
            self._compare(prepared, after)
        entry.erasures_after = after.ledger.state.erasures
        self._queue.save(entry, prepared.hashes)
        result = _erase_in(target, request, entry.id, self._matcher)
        was_pushed = any(each.display_name == target.display_name for each in self._pushed)
        waiting = [each.id for each in self._queue.entries(target) if not each.is_applied]
        if not was_pushed and entry.id in waiting:
            self._queue.remove(entry)
            reason = "its database cannot be reached. No push to it is on record"
            return SinkErasureResult("unsearched", 0, f"Not searched: {target.display_name}, since {reason}.")
        if result and result.state == "erased" and not target.is_removed:
            if prepared.stays_current and (entry.rebuild or after.ledger.state.live == prepared.before.live):
                target.mark_caught_up(after, target.folder)
            elif result.deleted and prepared.has_new_rows and target.sink.mode != "append" and target.is_behind(after):
                push(target, replace(request, full=False, force=False))
        return result

    def _unsearched(self) -> Iterator[SinkErasureResult]:
        """Tables that may keep rows which the dataset no longer has, and in which no row can be identified."""
        for target in self._pushed if not (self._matcher or self._is_rebuilt) else ():
            if target.sink.mode != "replace" or target.is_removed:
                yield SinkErasureResult(
                    "unsearched",
                    0,
                    f"Not searched: {target.display_name}, which lacks the condition's columns "
                    "and may keep earlier rows of "
                    f"{self._dataset.id}. To search it by its own columns: dsp erase {self._dataset.id} --where SQL",
                )

    def _targets(self) -> list[SinkTarget]:
        """Also the sinks without a push on record: the dataset may have filled their tables before a `dsp drop`."""
        if not (self._matcher or self._is_rebuilt):
            return []
        pushed = {target.display_name: target for target in self._pushed}
        declared = (SinkTarget(self._dataset, name) for name in self._dataset.config.sinks)
        return list((pushed | {target.display_name: target for target in declared}).values())

    @cached_property
    def _pushed(self) -> list[SinkTarget]:
        return pushed_targets(self._dataset)

    def _prepare(self, target: SinkTarget, snapshot: Snapshot) -> _Prepared:
        """It adds to the entry of an interrupted erasure, whose rows may have left the dataset already."""
        entry = next((each for each in self._queue.entries(target) if each.erasures_after is None), None)
        entry = entry or PendingErasure(
            sink=target.name, settings=target.settings, erasures_before=snapshot.ledger.state.erasures
        )
        entry.is_rebuilt = self._is_rebuilt
        is_whole = _has_whole_batches(target, snapshot, has_keys=False)
        prepared = _Prepared(target, entry, self._queue.hashes(entry), snapshot.ledger.state, is_whole)
        with suppress(PlatformError):  # its masking rule cannot be applied, so its rows cannot be identified
            self._hash(prepared, snapshot)
            prepared.stays_current = not target.is_behind(snapshot) and not _may_uncover_rows(target, snapshot)
        self._queue.save(entry, prepared.hashes)
        return prepared

    def _hash(self, prepared: _Prepared, snapshot: Snapshot) -> None:
        target, entry, matcher = prepared.target, prepared.entry, self._matcher
        hashes = SinkRowHasher(target, snapshot, entry.salt)
        entry.masks, entry.scope, entry.table_id = (
            column_masks(target, snapshot),
            target.settings_fingerprint,
            snapshot.table_id,
        )
        entry.types = {name: str(kind) for name, kind in hashes.types.items()}
        if self._is_rebuilt:
            prepared.all_rows = hashes.of_all_rows()
        if matcher is None:
            return
        rows, searched = hashes.of_matching_rows(matcher)
        keys = None if matcher.keys is None else hashes.of_values(matcher.keys)
        condition = hashes.of_condition(matcher)
        found = pl.concat([part for part in (prepared.hashes, rows, keys, condition) if part is not None])
        prepared.hashes = found.group_by("columns", "hash", "batch").max()
        if matcher.sql:
            entry.condition_hash = salted_text_hash(entry.salt, matcher.sql)
            entry.condition_columns = None if condition is None else matcher.condition.meta.root_names()
        if hashes.can_hash_rows and _has_whole_batches(target, snapshot, has_keys=keys is not None):
            entry.searched = to_batch_ranges(searched | set(expand_batch_ranges(entry.searched)))

    def _compare(self, prepared: _Prepared, after: Snapshot) -> None:
        """Finds the rows that a rebuild removed, and whether it left the sink anything to send."""
        if prepared.all_rows is None:
            return
        entry, before, state = prepared.entry, prepared.before, after.ledger.state
        hashes = SinkRowHasher(prepared.target, after, entry.salt)
        if not hashes.can_hash_rows or list(hashes.types) != list(entry.types):
            return
        gained = hashes.of_all_rows().with_columns(-pl.col("copies"))
        change = pl.concat([prepared.all_rows, gained]).group_by("hash").sum()
        prepared.has_new_rows = bool((change["copies"] < 0).any())
        prepared.stays_current &= not prepared.has_new_rows
        removed = change.filter(pl.col("copies") > 0)
        if self._matcher is None:
            prepared.hashes = pl.concat([prepared.hashes, hashes.of_counted_rows(removed)])
            is_first_attempt = before.erasures == entry.erasures_before
            if is_first_attempt and prepared.has_whole_batches:
                entry.searched = before.live
        are_all_deleted = removed["hash"].is_in(prepared.hashes["hash"].implode()).all()
        has_rows_to_append = prepared.target.sink.mode == "append" and prepared.has_new_rows
        if are_all_deleted and not has_rows_to_append and state.erasures > before.erasures:
            entry.rebuild = ErasureRebuild(
                content_before=before.content,
                batches_before=before.live,
                position_after=consumer_position(state, state.expired_rows),
                batches_after=state.live,
            )


def retry_sink_erasures(dataset: DatasetSpec, request: LoadRequest) -> list[SinkErasureResult]:
    """Tries again the erasures that wait for the dataset's sinks. No database is asked if none waits."""
    waiting = [entry for entry in ErasureQueue(dataset.table_folder).entries() if entry.erasures_after is not None]
    targets = {(entry.settings["connection"], entry.settings["table"]): entry for entry in waiting}
    results = [
        _erase_in(target_from_settings(dataset, entry.sink, entry.settings), request) for entry in targets.values()
    ]
    return [result for result in results if result]


def dismiss_sink_erasures(dataset: DatasetSpec) -> None:
    """Closes the erasures that wait for the dataset's sinks, on the user's word."""
    queue = ErasureQueue(dataset.table_folder)
    for entry in queue.entries():
        queue.remove(entry)


def _erase_in(
    target: SinkTarget, request: LoadRequest, current: str | None = None, matcher: RowMatcher | None = None
) -> SinkErasureResult | None:
    """Applies all erasures that wait for the table. The `matcher` belongs to the entry whose id is `current`."""
    queue = ErasureQueue(target.dataset.table_folder)
    if not target.has_connection:
        for entry in queue.entries(target):
            queue.remove(entry)
        return SinkErasureResult("foreign", 0, _foreign_message(target))
    request.progress(f"Erasing in {target.display_name}")
    try:
        deletions = _apply_all(target, current, matcher)
    except PlatformError as error:
        if is_foreign_table(target):
            return SinkErasureResult("foreign", 0, _foreign_message(target))
        message, fix = describe_waiting_erasure(target)
        return SinkErasureResult(
            "open", 0, f"{message} {error.reason if isinstance(error, SourceError) else error} {fix}"
        )
    if any(deletion.owner == "other" for deletion in deletions):
        return SinkErasureResult("foreign", 0, _foreign_message(target))
    deleted = sum(deletion.deleted for deletion in deletions)
    done = f"Deleted {counted(deleted, 'row')} from {target.display_name}."
    is_mirror = any(deletion.is_mirror for deletion in deletions)
    if queue.entries(target) and is_mirror and not target.is_removed:
        push(target, replace(request, full=False, force=False))
        done = f"Sent all rows of {target.dataset.id} to {target.display_name} again, in place of those that it had."
    if queue.entries(target):
        return SinkErasureResult("open", deleted, " ".join(describe_unidentified_rows(target)))
    return (
        None if all(deletion.owner == "none" for deletion in deletions) else SinkErasureResult("erased", deleted, done)
    )


def _apply_all(target: SinkTarget, current: str | None, matcher: RowMatcher | None) -> list[SinkDeletion]:
    queue, access = (
        ErasureQueue(target.dataset.table_folder),
        connection_context(target.dataset.project, target.sink.connection),
    )
    deletions: list[SinkDeletion] = []

    def apply() -> None:
        waiting = [each for each in queue.entries(target) if each.erasures_after is not None and not each.is_applied]
        if not waiting:
            return
        with open_for_writing(access) as writer:
            for entry in waiting:
                own_matcher = matcher if entry.id == current else None
                deletions.append(apply_erasure(writer, target, entry, own_matcher))
                if deletions[-1].is_complete:
                    _close_earlier(target, deletions[-1], own_matcher)

    with access.redacting_errors():
        access.retry(apply)
    return deletions


def _close_earlier(target: SinkTarget, deletion: SinkDeletion, matcher: RowMatcher | None) -> None:
    """Earlier erasures that stayed open are done if the table is gone, or if this one had the same condition."""
    queue = ErasureQueue(target.dataset.table_folder)
    for entry in queue.entries(target):
        is_repeated = matcher and matcher.sql and entry.condition_hash == salted_text_hash(entry.salt, matcher.sql)
        if entry.is_applied and (is_repeated or deletion.owner == "none"):
            queue.remove(entry)


def _may_uncover_rows(target: SinkTarget, snapshot: Snapshot) -> bool:
    """Whether other rows may take the place of erased ones: those past a rule's limit, or earlier ones of their key."""
    is_merged = target.sink.mode in ("merge", "update")
    return target.has_limit or (
        is_merged and not upserts_by_key(target, snapshot, snapshot.ledger.state.live_batches())
    )


def _has_whole_batches(target: SinkTarget, snapshot: Snapshot, *, has_keys: bool) -> bool:
    """An upsert keeps its batch while single rows expire, or give way to later versions that an append collects."""
    if not snapshot.ledger.last_upsert_batch():
        return True
    return not snapshot.ledger.state.expired_rows and (has_keys or target.sink.mode != "append")


def _foreign_message(target: SinkTarget) -> str:
    reason = "did not create it" if target.has_connection else "platform.yaml no longer has that connection"
    return (
        f"Not reached: {target.display_name}. Sink {target.name} of {target.dataset.id} wrote to it, but {reason}. "
        "Delete the matching rows there."
    )
