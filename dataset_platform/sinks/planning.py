"""Decides what a push sends, whether it empties the table first, and whether it may touch the table at all.

"What is sent" and "Diverged tables" in docs/sinks.md are the specification. Nothing here talks to a database.
"""

from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.schema.columns import VALID_FROM
from dataset_platform.schema.types import may_be_widened
from dataset_platform.sinks.bookkeeping import BOOKKEEPING_TABLE, ColumnMasks, SinkRecord, masks_differ
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.ledger.state import (
    expand_batch_ranges,
    has_removed_rows,
    missed_batches,
    rebuild_reason,
    removed_batches,
)
from dataset_platform.store.snapshot import Snapshot


class StaleSinkError(PlatformError):
    """A push would lose or mix rows, so the user must choose between the options `full` and `force`."""


@dataclass(frozen=True)
class TableBeforePush:
    """What a push finds in the database."""

    exists: bool
    rows: int = 0
    record: SinkRecord | None = None
    was_filled_by_unknown_sink: bool = False
    """Whether a sink has put rows into it, but there is no record of this dataset."""
    needs_reshaping: bool = False
    """Whether the key has changed, or columns that the sink created were removed or changed their type."""

    @property
    def is_ours(self) -> bool:
        """Whether this sink created it."""
        return bool(self.record and self.record.mark)


@dataclass(frozen=True)
class PushPlan:
    """What a push does."""

    batches: list[int]
    """The dataset's batches to send."""
    updates_rows: bool = False
    """Whether the rows are matched with the table's by key. Otherwise they are only inserted."""
    is_full_refresh: bool = False
    """Whether the table is emptied first."""
    has_diverged: bool = False
    resend_reason: str | None = None
    """Why batches are sent that the table already had."""
    deletes_excluded_keys: bool = False
    """Whether it deletes the rows of upserted keys that no longer meet the masking rule's conditions."""
    before_removals: Snapshot | None = None
    """The version that was last pushed, if the dataset has since removed keys that are to be deleted."""
    warnings: list[str] = field(default_factory=list)
    outdated_rows: str | None = None
    """The one among the warnings which says that the table keeps rows that the dataset took back."""


@dataclass(frozen=True)
class _Invalidation:
    """A change since the last push that makes rows in the table out of date."""

    reason: str
    is_severe: bool = True
    """False if batches were only rewritten or removed, which is routine for some load modes."""


_DROPPED = _Invalidation("the dataset was dropped since the last push")
_ERASED = _Invalidation("rows of the dataset were erased")
_SETTINGS_CHANGED = _Invalidation("its mode, columns, key or rule have changed")
_MASKS_CHANGED = _Invalidation("its rows are now masked differently")
_ROWS_REMOVED = _Invalidation("rows of the dataset were removed", is_severe=False)
_KEYS_KEPT = _Invalidation(_ROWS_REMOVED.reason, is_severe=False)
"""In someone else's table, where a key may be older than the sink, and a delete may cascade. No other row changes."""
_ROW_COUNT_CHANGED = "someone has added or deleted rows"
_WIDENED = "a type has widened"


def plan_push(
    target: SinkTarget, snapshot: Snapshot, table: TableBeforePush, masks: ColumnMasks, *, full: bool, force: bool
) -> PushPlan:
    """Raises if the push must not happen."""
    mode = target.mode
    record = table.record
    if not table.exists:
        if not mode.inserts_rows:
            raise PlatformError(f"There is no {target.display_name} to update. To create it, use mode merge.")
        return _full_refresh(snapshot)
    if not table.is_ours:
        _check_may_overwrite(target, full=full)
    if full:
        may_empty = not mode.updates_rows or (mode.upserts and table.is_ours)
        return _full_refresh(snapshot) if may_empty else _send_all_and_keep_rows(target, snapshot)
    if record is None:
        if mode.appends and table.was_filled_by_unknown_sink and not force:
            raise PlatformError(
                f"A sink has filled {target.display_name}, but {BOOKKEEPING_TABLE} does not say that it was this one, "
                "or with what.",
                advice=[Advice("force", "To append all rows anyway")],
            )
        return _full_refresh(snapshot) if mode.replaces else _send_all_and_keep_rows(target, snapshot)
    if table.rows == 0 and record.rows > 0 and mode.inserts_rows:
        return _full_refresh(snapshot, "someone has emptied the table")
    invalidation = _find_invalidation(target, snapshot, record, masks)
    before_removals = None
    if not invalidation and not mode.appends and has_removed_rows(record.position, snapshot.ledger.state):
        if not upserts_by_key(target, snapshot, _new_batches(snapshot, record)):
            invalidation = _ROWS_REMOVED
        elif not table.is_ours and not mode.replaces:
            invalidation = _KEYS_KEPT
        elif (before_removals := snapshot.as_consumed(record.position)) is None:
            invalidation = _ROWS_REMOVED
    if mode.replaces or not has_diverged(target, snapshot, table.rows, record):
        plan = _plan_for_mirror(target, snapshot, table, record, invalidation)
    else:
        if invalidation and not force:
            _refuse_if_stale(target, table, invalidation)
        plan = _plan_for_diverged_table(target, snapshot, table, record, invalidation)
    return plan if plan.is_full_refresh else replace(plan, before_removals=before_removals)


def has_diverged(target: SinkTarget, snapshot: Snapshot, table_rows: int, record: SinkRecord) -> bool:
    """Whether the table has rows that a full refresh would lose, although they are not wrong."""
    state = snapshot.ledger.state
    position = record.position
    has_rows_of_others = not record.mark or table_rows != record.rows or not target.mode.inserts_rows
    has_replaced_rows = target.dataset.config.load_mode.replaces and bool(removed_batches(position, state))
    has_old_versions = target.mode.appends and snapshot.ledger.last_updating_batch() > position.last_batch
    has_dropped_or_expired_rows = record.table_id != snapshot.table_id or state.expired_rows > position.expired_before
    return (
        record.has_own_past
        or has_rows_of_others
        or has_replaced_rows
        or has_old_versions
        or has_dropped_or_expired_rows
    )


def upserts_by_key(target: SinkTarget, snapshot: Snapshot, batches: list[int]) -> bool:
    """Whether these batches were all upserted by the sink's own key, so that they hold each key only once."""
    config = target.dataset.config
    if not config.load_mode.overwrites_rows or set(target.key) != set(config.key):
        return False
    mode_names = snapshot.ledger.live_entries().filter(pl.col("batch").is_in(batches))["mode"].unique()
    return all(name in LOAD_MODES and LOAD_MODES[name].overwrites_rows for name in mode_names)


def _updates_by_key(target: SinkTarget, snapshot: Snapshot, batches: list[int]) -> bool:
    """Whether the sink's key finds each row that these batches changed. A closed version moves to the closing batch."""
    if snapshot.ledger.state.history_at:
        return set(target.key) == {*target.dataset.config.key, VALID_FROM}
    return upserts_by_key(target, snapshot, batches)


def _new_batches(snapshot: Snapshot, record: SinkRecord) -> list[int]:
    return [batch for batch in snapshot.ledger.state.live_batches() if batch > record.position.last_batch]


def _full_refresh(snapshot: Snapshot, reason: str | None = None) -> PushPlan:
    return PushPlan(snapshot.ledger.state.live_batches(), is_full_refresh=True, resend_reason=reason)


def _send_all_and_keep_rows(target: SinkTarget, snapshot: Snapshot) -> PushPlan:
    return PushPlan(snapshot.ledger.state.live_batches(), updates_rows=target.mode.updates_rows, has_diverged=True)


def _find_invalidation(
    target: SinkTarget, snapshot: Snapshot, record: SinkRecord, masks: ColumnMasks
) -> _Invalidation | None:
    state = snapshot.ledger.state
    if masks_differ(record.masks, masks):
        return _MASKS_CHANGED
    masked_key_types = [snapshot.columns[name].stored_type for name in target.key if masks.get(name)]
    if state.widened != record.position.widened and any(map(may_be_widened, masked_key_types)):
        return _MASKS_CHANGED  # a mask depends on a value's text, and 7 has become 7.0
    if record.table_id != snapshot.table_id:
        return _DROPPED
    if max(record.erasures, record.erased_through) != state.erasures:  # an erasure has not reached the table
        return _ERASED
    if record.scope != target.settings_fingerprint:
        return _SETTINGS_CHANGED
    reason = rebuild_reason(record.position, state, target.dataset.id)
    return _Invalidation(reason, is_severe=False) if reason else None


def _plan_for_mirror(
    target: SinkTarget,
    snapshot: Snapshot,
    table: TableBeforePush,
    record: SinkRecord,
    invalidation: _Invalidation | None,
) -> PushPlan:
    """For a table that is to hold the dataset's rows and no others: the new batches, or else a full refresh."""
    if invalidation:
        return _full_refresh(snapshot, invalidation.reason)
    state = snapshot.ledger.state
    new_batches = _new_batches(snapshot, record)
    has_updates = snapshot.ledger.last_updating_batch() > record.position.last_batch
    may_filter_out_sent_rows = has_updates and target.has_condition
    if record.erasures != state.erasures:
        return _full_refresh(snapshot, _ERASED.reason)
    if state.expired_rows != record.position.expired_before:
        return _full_refresh(snapshot, "rows of the dataset have expired")
    if table.rows != record.rows:
        return _full_refresh(snapshot, _ROW_COUNT_CHANGED)
    if state.widened != record.position.widened:
        return _full_refresh(snapshot, _WIDENED)
    if table.needs_reshaping:
        return _full_refresh(snapshot, "columns were removed or changed their type")
    if new_batches and target.has_limit:
        return _full_refresh(snapshot, "its rule takes only some rows")
    if target.has_volatile_condition:
        return _full_refresh(snapshot, "its rule depends on the time or on chance")
    if has_updates and not _updates_by_key(target, snapshot, new_batches):
        return _full_refresh(snapshot, "rows have changed that its key cannot find")
    updates_rows = has_updates or target.mode.updates_rows
    return PushPlan(new_batches, updates_rows=updates_rows, deletes_excluded_keys=may_filter_out_sent_rows)


def _refuse_if_stale(target: SinkTarget, table: TableBeforePush, invalidation: _Invalidation) -> None:
    """For a diverged table. Refuses where continuing would mix rows, and a full refresh would lose some."""
    full = Advice("full", "To empty it and send everything", command=f"run {target.push_command} --full")
    force = Advice("force", "To continue with the rows that it has")
    headline = f"Sink {target.name} is stale: {invalidation.reason}"
    if target.mode.upserts and invalidation is _MASKS_CHANGED:
        reason = f"{headline}, and its table would keep rows as they were sent before."
        if table.is_ours:
            raise StaleSinkError(reason, advice=[full, force])
        raise StaleSinkError(f"{reason} Empty it first.", advice=[force])
    if target.mode.appends and (invalidation.is_severe or target.dataset.config.load_mode.only_inserts):
        reason = f"{headline}. Its table may have rows that a full refresh would lose."
        raise StaleSinkError(reason, advice=[full, force])


def _plan_for_diverged_table(
    target: SinkTarget,
    snapshot: Snapshot,
    table: TableBeforePush,
    record: SinkRecord,
    invalidation: _Invalidation | None,
) -> PushPlan:
    """For a table that must not be emptied: the batches that it lacks, or all of them again by key."""
    state = snapshot.ledger.state
    sent_batches: set[int] = set()
    warnings = []
    if record.table_id == snapshot.table_id:  # after a drop, the same numbers mean other batches
        sent_batches = set(expand_batch_ranges(record.sent))
        if missed := missed_batches(record.position, state):
            warnings.append(f"Batch {missed[0]} expired before it was pushed, so the table lacks its rows.")
    batches = [batch for batch in state.live_batches() if batch not in sent_batches]
    outdated_rows = _outdated_rows_warning(target, table, invalidation)
    if outdated_rows:
        warnings.append(outdated_rows)
    if target.mode.appends:
        return PushPlan(batches, has_diverged=True, warnings=warnings, outdated_rows=outdated_rows)

    resend_reason = None
    if invalidation and invalidation is not _KEYS_KEPT:
        resend_reason = invalidation.reason
    elif table.rows != record.rows:
        resend_reason = _ROW_COUNT_CHANGED
    elif record.erasures != state.erasures:  # an erased row may have hidden another row of its key
        resend_reason = _ERASED.reason
    elif state.widened != record.position.widened:  # nested values may have a new shape
        resend_reason = _WIDENED
    if resend_reason or (batches and state.history_at and not _updates_by_key(target, snapshot, batches)):
        batches = state.live_batches()
    may_exclude_keys = bool(batches) and table.is_ours and target.has_condition
    return PushPlan(
        batches,
        updates_rows=True,
        has_diverged=True,
        resend_reason=resend_reason,
        deletes_excluded_keys=may_exclude_keys and upserts_by_key(target, snapshot, batches),
        warnings=warnings,
        outdated_rows=outdated_rows,
    )


def _outdated_rows_warning(
    target: SinkTarget, table: TableBeforePush, invalidation: _Invalidation | None
) -> str | None:
    if invalidation is None or (not invalidation.is_severe and target.dataset.config.load_mode.replaces):
        return None
    fix = "Delete them there"
    if table.is_ours and target.mode.inserts_rows:
        fix += f", or run {target.push_command} --full"
    elif target.mode.upserts:
        fix += f". If it is to hold only the dataset's rows, set {target.setting('mode')}: replace"
    return f"The {target.display_name} keeps rows from before, although {invalidation.reason}. {fix}."


def _check_may_overwrite(target: SinkTarget, *, full: bool) -> None:
    """For a table that the sink did not create. Only appending to it needs no `allow_overwrite`."""
    if target.may_overwrite or (target.mode.appends and not full):
        return
    raise PlatformError(
        f"This sink did not create {target.display_name}, so it does not {overwriting_action(target)}. "
        f"{overwrite_fix(target)}"
    )


def overwriting_action(target: SinkTarget) -> str:
    if target.mode.updates_rows:
        return "overwrite its rows that have the dataset's keys"
    return "replace its rows" if target.mode.replaces else "empty it"


def overwrite_setting(target: SinkTarget) -> str:
    return f"connections.{target.sink.connection}.allow_overwrite"


def overwrite_fix(target: SinkTarget) -> str:
    return f"Change {target.setting('table')}, or set {overwrite_setting(target)}: true."
