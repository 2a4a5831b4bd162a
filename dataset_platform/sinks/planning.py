"""When a sink may overwrite a table that it did not create, for a push and for `dsp plan`.

What a push must send, and whether it may empty the table first.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

import polars as pl

from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.sinks.bookkeeping import NAME, ColumnMasks, SinkRecord, masks_differ
from dataset_platform.sinks.target import SinkTarget, read_sink_state
from dataset_platform.store.ledger.consumers import missed_batches, rebuild_reason, removed_batches
from dataset_platform.store.ledger.state import expand_batch_ranges
from dataset_platform.store.snapshot import Snapshot

_ACTS = {
    "replace": "replace its rows",
    "merge": "overwrite its rows that have the dataset's keys",
    "update": "overwrite its rows that have the dataset's keys",
    "append": "empty it",
}


@dataclass(frozen=True)
class OverwriteNote:
    sink: str
    text: str
    is_refused: bool
    """Whether the next push is known to fail for want of `allow_overwrite`."""


def check_may_overwrite(target: SinkTarget, *, full: bool) -> None:
    """Refuses a push to a table that the sink did not create, unless it only appends or the connection allows it."""
    if target.may_overwrite or (target.sink.mode == "append" and not full):
        return
    raise PlatformError(
        f"This sink did not create {target.display_name}, so it does not {_ACTS[target.sink.mode]}. {_fix(target)}"
    )


def overwrite_notes(dataset: DatasetSpec, *, reads_storage: bool = True) -> list[OverwriteNote]:
    """What a plan says of the sinks that could overwrite somebody else's table. It asks no database."""
    targets = [SinkTarget(dataset, name) for name, sink in dataset.config.sinks.items() if sink.mode != "append"]
    notes = (_note(target, read_sink_state(target).is_ours if reads_storage else None) for target in targets)
    return [note for note in notes if note]


def _note(target: SinkTarget, is_ours: bool | None) -> OverwriteNote | None:
    if is_ours:
        return None
    name, act = target.name, _ACTS[target.sink.mode]
    is_foreign = is_ours is False or target.sink.mode == "update"  # an update creates no table
    if is_foreign:
        start = f"Sink {name} did not create {target.display_name}, so"
    else:
        start = f"If {target.display_name} exists and sink {name} did not create it,"
    if target.may_overwrite:
        return OverwriteNote(name, f"{start} a push will {act} without a backup, as {_setting(target)} allows.", False)
    return OverwriteNote(name, f"{start} a push is refused: it would {act}. {_fix(target)}", is_foreign)


def _setting(target: SinkTarget) -> str:
    return f"connections.{target.sink.connection}.allow_overwrite"


def _fix(target: SinkTarget) -> str:
    return f"Change {target.setting('table')}, or set {_setting(target)}: true."


_ERASED = "rows of the dataset were erased"
_RESCOPED = "its mode, columns, key or rule have changed"
_REMASKED = "its rows are now masked otherwise"
_DROPPED = "the dataset was dropped since the last push"


class StaleSinkError(PlatformError):
    """A push would lose or mix rows, so the user must choose between --full and --force."""


@dataclass(frozen=True)
class TableBeforePush:
    """The table, before the push."""

    exists: bool
    rows: int
    record: SinkRecord | None
    is_strange: bool
    """Whether a sink has filled it that left no record of this dataset."""
    is_misshapen: bool
    """Whether columns that we made have left or changed their type."""

    @property
    def is_ours(self) -> bool:
        return bool(self.record and self.record.mark)


@dataclass(frozen=True)
class PushPlan:
    batches: list[int]
    how: Literal["insert", "merge", "update"]
    empties: bool = False
    has_own_past: bool = False
    why: str | None = None
    """Why everything is sent again."""
    warnings: list[str] = field(default_factory=list)
    withdraws: bool = False
    """Whether it deletes the rows of upserted keys that the rule's conditions no longer take."""
    outdated_rows: str | None = None
    """The warning that the table keeps rows which the dataset took back."""


def plan_push(
    target: SinkTarget, snapshot: Snapshot, found: TableBeforePush, masks: ColumnMasks, *, full: bool, force: bool
) -> PushPlan:
    mode, record, state = target.sink.mode, found.record, snapshot.ledger.state
    everything = PushPlan(state.live_batches(), "insert" if mode in ("replace", "append") else mode)
    anew = PushPlan(state.live_batches(), "insert", empties=True)
    if not found.exists:
        if mode == "update":
            raise PlatformError(f"There is no {target.display_name} to update. To create it, use mode merge.")
        return anew
    if not found.is_ours:
        check_may_overwrite(target, full=full)
    if full:
        return anew if mode in ("replace", "append") or (found.is_ours and mode == "merge") else _kept(everything)
    if record is None:
        if mode == "append" and found.is_strange and not force:
            raise PlatformError(
                f"A sink has filled {target.display_name}, but {NAME} does not say that it was this one, or with what. "
                "Use --force to append all rows all the same."
            )
        return anew if mode == "replace" else _kept(everything)
    breach = _REMASKED if masks_differ(record.masks, masks) else _breach(target, snapshot, record)
    if not found.rows and record.rows and mode != "update":
        return replace(anew, why="someone has emptied the table")
    if mode == "replace" or not has_diverged(target, snapshot, found.rows, record):
        is_erased = record.erasures != state.erasures
        return _mirroring(target, snapshot, found, record, breach or (_ERASED if is_erased else None))
    return _keeping(target, snapshot, found, record, breach, force)


def _kept(plan: PushPlan) -> PushPlan:
    return replace(plan, has_own_past=True)


def _breach(target: SinkTarget, snapshot: Snapshot, record: SinkRecord) -> str | None:
    state = snapshot.ledger.state
    if record.table_id != snapshot.table_id:
        return _DROPPED
    if max(record.erasures, record.erased_through) != state.erasures:
        return _ERASED
    if record.scope != target.settings_fingerprint:
        return _RESCOPED
    return rebuild_reason(record.position, state, target.dataset.id)


def has_diverged(target: SinkTarget, snapshot: Snapshot, rows: int, record: SinkRecord) -> bool:
    """Whether emptying the table would lose rows that were not wrong."""
    state, position = snapshot.ledger.state, record.position
    is_replaced = target.dataset.config.mode == "replace" and removed_batches(position, state)
    is_log = target.sink.mode == "append" and snapshot.ledger.last_upsert_batch() > position.last_batch
    is_shared = not record.mark or rows != record.rows or target.sink.mode == "update"
    has_lost = record.table_id != snapshot.table_id or state.expired_rows > position.expired_before
    return bool(record.has_own_past or is_replaced or is_log or is_shared or has_lost)


def _mirroring(
    target: SinkTarget, snapshot: Snapshot, found: TableBeforePush, record: SinkRecord, breach: str | None
) -> PushPlan:
    """For a table that has the dataset's rows and no others."""
    ledger, position = snapshot.ledger, record.position
    later = [batch for batch in ledger.state.live_batches() if batch > position.last_batch]
    updates = ledger.last_upsert_batch() > position.last_batch
    reasons = {
        "rows of the dataset have expired": ledger.state.expired_rows != position.expired_before,
        "someone has added or deleted rows": found.rows != record.rows,
        "columns have left or changed their type": found.is_misshapen,
        "its rule takes some rows only": later and target.depends_on_all_rows(updates=updates),
        "its rule goes by the time or by chance": target.is_volatile,
        "rows have changed that its key cannot find": updates and not upserts_by_key(target, snapshot, later),
    }
    if why := breach or next((reason for reason, applies in reasons.items() if applies), None):
        return PushPlan(ledger.state.live_batches(), "insert", empties=True, why=why)
    return PushPlan(later, "merge" if updates or target.sink.mode == "merge" else "insert")


def _keeping(
    target: SinkTarget, snapshot: Snapshot, found: TableBeforePush, record: SinkRecord, breach: str | None, force: bool
) -> PushPlan:
    """For a table that is never emptied."""
    mode, config, state = target.sink.mode, target.dataset.config, snapshot.ledger.state
    is_dropped = record.table_id != snapshot.table_id
    sent = set() if is_dropped else set(expand_batch_ranges(record.sent))
    unsent, warnings = [batch for batch in state.live_batches() if batch not in sent], []
    if not is_dropped and (missed := missed_batches(record.position, state)):
        warnings.append(f"Batch {missed[0]} expired before it was pushed, so the table lacks its rows.")
    is_grave = breach in (_DROPPED, _ERASED, _RESCOPED, _REMASKED)
    if mode == "merge" and breach == _REMASKED and not force:
        way = f"Use {target.push_command} --full to empty it first" if found.is_ours else "Empty it"
        raise StaleSinkError(
            f"Sink {target.name} is stale: {breach}, and its table would keep rows as they were sent before. "
            f"{way}, or use --force to go on with what it has."
        )
    if mode == "append" and breach and not force and (is_grave or config.mode not in ("replace", *UPDATING_MODES)):
        raise StaleSinkError(
            f"Sink {target.name} is stale: {breach}. Its table may have rows that sending everything again would "
            f"lose. Use {target.push_command} --full to do so all the same, or --force to go on with what it has."
        )
    outdated = None
    if breach and (is_grave or config.mode != "replace"):
        way = f", or use {target.push_command} --full" if found.is_ours and mode != "update" else ""
        outdated = f"The {target.display_name} keeps rows from before, although {breach}. Delete them there{way}."
        warnings.append(outdated)
    if mode == "append":
        return PushPlan(unsent, "insert", has_own_past=True, warnings=warnings, outdated_rows=outdated)
    why = breach or ("someone has added or deleted rows" if found.rows != record.rows else None)
    if not why and record.erasures != state.erasures:  # an erased row may have hidden another of its key
        why = _ERASED
    is_whole = why or (unsent and state.history_at)
    how: Literal["merge", "update"] = "update" if mode == "update" else "merge"
    batches = state.live_batches() if is_whole else unsent
    withdraws = bool(batches and found.is_ours and target.has_condition and upserts_by_key(target, snapshot, batches))
    return PushPlan(
        batches, how, has_own_past=True, why=why, warnings=warnings, withdraws=withdraws, outdated_rows=outdated
    )


def upserts_by_key(target: SinkTarget, snapshot: Snapshot, batches: list[int]) -> bool:
    """Whether these batches were all upserted by the sink's own key."""
    modes = snapshot.ledger.live_entries().filter(pl.col("batch").is_in(batches))["mode"]
    config = target.dataset.config
    return config.mode == "upsert" and set(target.key) == set(config.key) and set(modes) <= {"upsert"}
