"""One version of a table's ledger. Each is stored as an immutable JSON file.

A field's name, or its alias if it has one, is its stored key and must not change.

A *pointer* identifies a state and the commit that wrote it. A *batch* is the rows of one file or pull.
A *consumer* is a derived dataset or a sink. Its position tells whether it can catch up by reading only new batches.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict, Field

from dataset_platform.store.ledger.blocklist import Blocklist

FORMAT_VERSION = 1
BatchRanges = tuple[tuple[int, int], ...]
"""Batch numbers as inclusive ranges, in order."""
CursorKind = Literal["number", "date", "time", "instant"]
"""`time` is a timestamp without a zone, and `instant` one with a zone."""
OVERLAP_ROWS_SCHEMA: dict[str, Any] = {"point": pl.Float64, "hash": pl.UInt64, "count": pl.UInt32}
"""The cursor value, hash and count of each loaded row that the next pull will fetch again."""
_STORED_BY_ALIAS = ConfigDict(frozen=True, validate_by_name=True, serialize_by_alias=True)
_NEVER_REWOUND = frozenset(
    {"format", "pointer", "segments", "undo", "next_batch", "signal", "held_signals", "handled_triggers"}
    | {"erasures", "blocklist", "kept_from", "version_shift", "backups"}
)


class Checksums(BaseModel):
    """What a database computed for each range of its keys, at a time when the table equalled it."""

    model_config = ConfigDict(frozen=True)

    basis: str
    """Fingerprint of the settings, the source's columns and the blocklist, under which they hold."""
    columns: tuple[str, ...]
    """The source's columns that decide a row's range."""
    width: int
    """How many values of that one integer column a range spans. With 0, ranges are of a hash of the columns."""
    batch: int
    """Rows of this batch or a later one may be newer than the checksums."""
    digests: dict[int, str]
    """By range."""


class LogPosition(BaseModel):
    """How far a dataset has read PostgreSQL's change log."""

    model_config = ConfigDict(frozen=True)

    slot: str
    """The generation of the replication slot."""
    lsn: int
    """The table has the changes of every commit before it."""
    definition: str
    """Fingerprint of the source table's storage and columns, and of its place in the publication."""
    settings: str
    """Fingerprint of the dataset's settings. Other settings may make other rows of the same source."""
    open_writers: tuple[int, ...] = ()
    """Transactions that had written to the table when all its rows were read. The log may lack their changes."""


class CursorState(BaseModel):
    """How far a dataset has read an incremental source."""

    model_config = _STORED_BY_ALIAS

    scope: str
    """Fingerprint of the settings that select the pulled rows."""
    origin: str | None = None
    """Fingerprint of the server and the database. Older states have none."""
    request: str | None = None
    """Fingerprint of the variables' values in a REST request, if it has any."""
    cursor: str | None
    """The cursor column, as written in the YAML."""
    kind: CursorKind | None
    """None until the cursor has had a value."""
    start: int | None
    """Where the next pull starts: a number, or seconds since 1970."""
    greatest: float | None
    """The high-water mark: the greatest cursor value so far."""
    columns: tuple[str, ...]
    """The columns that the hashes of the overlap rows cover."""
    pulled_at: datetime
    compared_at: datetime | None = None
    """When a pull last compared all values with the table."""
    keys_compared_at: datetime | None = None
    key_checksums: Checksums | None = None
    """Of keys and cursor values. Both kinds are dropped when anything but a pull changes the rows."""
    value_checksums: Checksums | None = None
    row_counts: tuple[tuple[int | None, int], ...] = ()
    """Without a key: some earlier values of `start`, each with how many rows the source had from it up to `start`."""
    cursor_sums: tuple[tuple[int | None, int], ...] = ()
    """Without a key: some such values, each with the source's checksum of the cursor values before it."""
    batches: BatchRanges | None = None
    """In a mode that only inserts: those that the pulls have added. If the table lacks one, it does so on purpose."""
    erased_up_to: float | None = None
    """The greatest cursor value among which rows may have been erased without their keys being blocked."""
    follows_deletes: bool = False
    """False in a table that was filled before pulls removed rows. It is backed up before its first removal."""
    log: LogPosition | None = None
    """With `source.cdc`. It is dropped when anything but a pull changes the rows."""
    overlap_pointer: Annotated[int, Field(alias="seen")] = 0
    """The pointer that names the file of overlap rows, or 0 if there is none."""

    @property
    def last_value_comparison(self) -> datetime:
        """Until there has been one, the time of the pull stands in."""
        return self.compared_at or self.pulled_at

    @property
    def last_key_comparison(self) -> datetime:
        """A comparison of values covers the keys too."""
        return self.keys_compared_at or self.last_value_comparison


class ConsumerPosition(BaseModel):
    """A table's ledger at the time when a derived dataset or a sink last read it."""

    model_config = _STORED_BY_ALIAS

    content: int
    epoch: int
    last_batch: int
    batches: Annotated[BatchRanges, Field(alias="taken")]
    """The table's batches that were live or had expired."""
    expired_before: int
    """How many of the table's rows had expired when the consumer was last built from scratch."""
    is_incremental: bool
    rows: int | None = None
    """The table's row count, including expired rows. It later reveals whether any row was updated."""
    widened: int = 0


class DerivedState(BaseModel):
    """What a derived dataset has consumed of its inputs."""

    model_config = _STORED_BY_ALIAS

    scope: str
    """Fingerprint of the query, the combination or the code."""
    positions: dict[str, ConsumerPosition]
    """By the id of each input's Delta table, which survives a rename but not a drop."""
    has_diverged: Annotated[bool, Field(alias="has_own_past")]
    """Whether the table holds results of earlier full runs, which no rebuild can reproduce."""
    masked_by: tuple[str, ...] | None = None
    """The `scope` of each masked dataset that its rows came through, including itself. Older states have none."""
    masks: str | None = None
    """For a masked dataset, a fingerprint of each column's mask. Detected tags can change those under one rule."""
    cursor: str | None = None
    """With `source.keep_cursor`: the value that the function left, as JSON."""
    origin: str | None = None
    """Fingerprint of the server that the cursor is a position in."""
    normalized_scope: str | None = None
    """For a query, the `scope` that it has without its comments and layout. Older states have none."""


class UndoPoint(BaseModel):
    """The latest change that can be undone. The state of the version before it points to the change before that."""

    version: int
    """The table's version before the change; -1 before the first load."""
    at: datetime
    what: str
    """A description of the change, without values."""
    shift: int = 0
    """The state's `version_shift` at the time."""


class ExternalChange(BaseModel):
    """A commit by another tool that changed rows."""

    version: int
    operation: str
    at: datetime
    undo: UndoPoint | None
    """None once our own commits have changed rows on top of it."""


class ReplayState(BaseModel):
    """The latest `dsp reload`. For the batches up to `last_batch`, it overrides what their ledger entries say."""

    load_id: str
    last_batch: int
    last_upsert: int
    """The last batch that it applied in a mode that updates rows, or 0."""
    settings: str
    """JSON: the format and the declared columns with which it read the files."""
    rows: dict[int, int]
    """Row counts by batch, where they differ from the entries."""


class DriftState(BaseModel):
    """How the latest delivery differed from the table's columns, so that the next one reports only what is new."""

    model_config = ConfigDict(frozen=True)

    missing: tuple[str, ...] = ()
    """The columns that it lacked."""
    reported: tuple[str, ...] = ()
    """The columns whose absence is no news: those, and the ones that come and go."""
    ignored: tuple[str, ...] = ()
    """Digests of the names of its columns that were not loaded."""


class FormatAssumption(BaseModel):
    """How a column's ambiguous values, such as 1.234, were read in batches that did not prove it themselves."""

    model_config = _STORED_BY_ALIAS

    column: str
    convention: str
    batches: BatchRanges
    disproved_by: str | None = None
    """Id of the first later load that had a file with the other convention."""


class LedgerState(BaseModel):
    """Everything that must change in the same commit as a table's rows."""

    model_config = _STORED_BY_ALIAS

    format: int = FORMAT_VERSION
    pointer: int = 0
    """`sequence << 32 | random`. It names this state's file, and is the version of the table's app transaction."""
    undo: UndoPoint | None = None
    replay: ReplayState | None = None
    next_batch: int = 1
    content: int = 0
    """Pointer of the last commit that changed rows or column types."""
    epoch: int = 0
    """Pointer of the last commit that rewrote rows in place. Incremental consumers rebuild when it changes."""
    last_removing_batch: int = 0
    """The last batch that removed rows by their key. Incremental consumers delete those keys, and need no rebuild."""
    widened: int = 0
    """Pointer of the last commit that widened a type. Incremental consumers then rebuild, if that loses no rows."""
    signal: int = 0
    """Pointer of the last commit, including an undo, that should trigger downstream datasets and sinks."""
    held_signals: dict[str, int] = {}
    """The earlier `signal` that still applies to each derived dataset which the latest change was not to trigger."""
    erasures: int = 0
    """The number of erasures so far. It tells a sink whether it has missed one."""
    blocklist: Blocklist | None = None
    live: BatchRanges = ()
    """The batches that are in the table."""
    expired: BatchRanges = ()
    """The batches that retention removed. They were not wrong, so what was built from them stays valid."""
    expired_rows: int = 0
    inferred_formats: Annotated[dict[str, tuple[str, ...]], Field(alias="proven")] = {}
    """The number and date formats inferred from earlier files, by column."""
    assumptions: tuple[FormatAssumption, ...] = ()
    cursor: Annotated[CursorState | None, Field(alias="position")] = None
    derived: Annotated[DerivedState | None, Field(alias="consumption")] = None
    handled_triggers: Annotated[dict[str, str], Field(alias="answered")] = {}
    """For a derived dataset, each input's `signal` at its latest run."""
    drift: DriftState | None = None
    xml_path: tuple[str, ...] = ()
    """Where the records were found in the latest XML file, so that the next one is read in the same place."""
    history_at: datetime | None = None
    """For an SCD type 2 table, the latest effective time of any delivery."""
    segments: tuple[tuple[int, int], ...] = ()
    """The files that hold the ledger's entries, oldest first, as pairs of pointer and entry count."""
    kept_from: int = 0
    """The oldest version that undo may return to. A vacuum may delete the files of earlier ones at any time."""
    version_shift: int = 0
    """What renames have added to the table's version numbers."""
    backups: dict[str, str] | None = None
    """The folder of each backup, by name. None if each backup is simply the folder with its name."""
    row_count: int | None = None
    """The table's row count. It reveals an external change whose log entry has been cleaned up."""
    external_change: Annotated[ExternalChange | None, Field(alias="outside_change")] = None
    """The external change that was unresolved when this state was committed."""

    @property
    def batch_count(self) -> int:
        return sum(last - first + 1 for first, last in self.live)

    def is_live(self, batch: int | None) -> bool:
        return batch is not None and any(first <= batch <= last for first, last in self.live)

    def live_batches(self) -> list[int]:
        return expand_batch_ranges(self.live)

    def live_or_expired_batches(self) -> set[int]:
        return {*self.live_batches(), *expand_batch_ranges(self.expired)}

    def signal_for(self, dataset_id: str) -> int:
        return self.held_signals.get(dataset_id, self.signal)

    def version_before(self, point: UndoPoint) -> int:
        """The version to which an undo returns, after any renames since."""
        return -1 if point.version < 0 else point.version + self.version_shift - point.shift

    def with_batch(self, batch: int) -> LedgerState:
        """`batch` must be greater than all live batches."""
        live = _with_later_batch(self.live, batch)
        return self.model_copy(update={"next_batch": max(self.next_batch, batch + 1), "live": live})

    def with_assumption(self, column: str, convention: str, batch: int) -> LedgerState:
        assumptions = list(self.assumptions)
        for index, known in enumerate(assumptions):
            if (known.column, known.convention, known.disproved_by) == (column, convention, None):
                assumptions[index] = known.model_copy(update={"batches": _with_later_batch(known.batches, batch)})
                break
        else:
            assumptions.append(FormatAssumption(column=column, convention=convention, batches=((batch, batch),)))
        return self.model_copy(update={"assumptions": tuple(assumptions)})

    def with_disproof(self, convention_by_column: Mapping[str, str], load_id: str) -> LedgerState:
        assumptions = tuple(
            known.model_copy(update={"disproved_by": known.disproved_by or load_id})
            if convention_by_column.get(known.column) == known.convention
            else known
            for known in self.assumptions
        )
        return self.model_copy(update={"assumptions": assumptions})

    def assumed_formats(self, batch: int) -> dict[str, tuple[str, ...]]:
        """By column, how the batch's ambiguous values were read."""
        return {
            known.column: (known.convention,)
            for known in self.assumptions
            if any(first <= batch <= last for first, last in known.batches)
        }

    def without_batches(self, batches: Iterable[int]) -> LedgerState:
        removed = set(batches)
        live = to_batch_ranges(set(self.live_batches()) - removed)
        expired = to_batch_ranges(set(expand_batch_ranges(self.expired)) - removed)
        return self.model_copy(update={"live": live, "expired": expired})

    def after_erasure(self) -> LedgerState:
        return self.model_copy(update={"undo": None, "erasures": self.erasures + 1})

    def after_expiry(self, rows: int, batches: Iterable[int] = ()) -> LedgerState:
        expired = to_batch_ranges({*expand_batch_ranges(self.expired), *batches})
        return self.model_copy(update={"expired": expired, "expired_rows": self.expired_rows + rows})

    def rewound_to(self, earlier: LedgerState) -> LedgerState:
        """The state after an undo or a rollback.

        Batch numbers, loaded files, handled triggers and erasures are not rewound. So an undone file does not load
        again by itself, an undone run does not restart, and an erased person stays blocked.
        """
        return self.model_copy(update={name: value for name, value in earlier if name not in _NEVER_REWOUND})


def consumer_position(state: LedgerState, expired_before: int, *, is_incremental: bool = True) -> ConsumerPosition:
    """The position of a consumer that has read everything up to this state."""
    return ConsumerPosition(
        content=state.content,
        epoch=state.epoch,
        widened=state.widened,
        last_batch=state.next_batch - 1,
        batches=to_batch_ranges(state.live_or_expired_batches()),
        expired_before=expired_before,
        is_incremental=is_incremental,
    )


def removed_batches(position: ConsumerPosition, state: LedgerState) -> set[int]:
    """The consumed batches that have since been undone, replaced or deleted."""
    return set(expand_batch_ranges(position.batches)) - state.live_or_expired_batches()


def has_removed_rows(position: ConsumerPosition, state: LedgerState) -> bool:
    """Whether a batch after the position has removed rows by their key."""
    return state.last_removing_batch > position.last_batch


def missed_batches(position: ConsumerPosition, state: LedgerState) -> list[int]:
    """The batches that expired before they were consumed."""
    return [batch for batch in expand_batch_ranges(state.expired) if batch > position.last_batch]


def rebuild_reason(position: ConsumerPosition, state: LedgerState, dataset_id: str) -> str | None:
    """Why the consumer must rebuild, or None if the batches after its position are enough."""
    if removed := removed_batches(position, state):
        return f"batch {min(removed)} of {dataset_id}, which it has processed, was undone, replaced or deleted"
    earlier_batches = {batch for batch in state.live_or_expired_batches() if batch <= position.last_batch}
    if restored := earlier_batches - set(expand_batch_ranges(position.batches)):
        return f"batch {min(restored)} of {dataset_id} has come back"
    if state.epoch != position.epoch:
        return f"rows of {dataset_id} that it has processed were rewritten or removed"
    return None


def pointer_sequence(pointer: int) -> int:
    """The part of a pointer that counts commits."""
    return pointer >> 32


def _with_later_batch(ranges: BatchRanges, batch: int) -> BatchRanges:
    if ranges and ranges[-1][1] >= batch - 1:
        return (*ranges[:-1], (ranges[-1][0], batch))
    return (*ranges, (batch, batch))


def to_batch_ranges(batches: set[int]) -> BatchRanges:
    ordered = sorted(batches)
    firsts = [batch for batch in ordered if batch - 1 not in batches]
    lasts = [batch for batch in ordered if batch + 1 not in batches]
    return tuple(zip(firsts, lasts, strict=True))


def expand_batch_ranges(ranges: BatchRanges) -> list[int]:
    return [batch for first, last in ranges for batch in range(first, last + 1)]
