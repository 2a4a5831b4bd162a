"""What a derived dataset has taken of its inputs. It is in the ledger's state, and commits with the rows.

How far a dataset has read a source that has a cursor. It is in the ledger's state, and commits with the rows.

One state of a table's ledger. Each is stored as an immutable JSON file.
"""

from __future__ import annotations

from collections.abc import Iterable
from datetime import datetime
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, ConfigDict

from dataset_platform.store.ledger.blocklist import Blocklist

BatchRanges = tuple[tuple[int, int], ...]
"""Batch numbers as inclusive ranges, in order."""


class ConsumerPosition(BaseModel):
    """An input's ledger, as the dataset last read it."""

    model_config = ConfigDict(frozen=True)

    content: int
    epoch: int
    last_batch: int
    taken: BatchRanges
    """Its batches that were live or had expired."""
    expired_before: int
    """How many of its rows had expired when the dataset was last built from scratch."""
    is_incremental: bool
    rows: int | None = None
    """How many rows it had, with those that had expired. Tells later whether any was updated. Optional."""


class DerivedState(BaseModel):
    model_config = ConfigDict(frozen=True)

    scope: str
    """A hash of the query, the combination or the code."""
    positions: dict[str, ConsumerPosition]
    """By the id of each input's Delta table, which outlives a renaming but not a drop."""
    has_own_past: bool
    """Whether the table has results of earlier runs over whole inputs, which no rebuild can bring back."""
    masked_by: tuple[str, ...] | None = None
    """The scopes of the masked datasets that its rows came through, itself included. Release 0.2.0 stored none."""


def to_batch_ranges(numbers: set[int]) -> BatchRanges:
    ordered = sorted(numbers)
    firsts, lasts = ([n for n in ordered if n + step not in numbers] for step in (-1, 1))
    return tuple(zip(firsts, lasts, strict=True))


def expand_batch_ranges(ranges: BatchRanges) -> list[int]:
    return [number for first, last in ranges for number in range(first, last + 1)]


CursorKind = Literal["number", "date", "time", "instant"]
"""A time has no offset; an instant has."""
OVERLAP_ROWS_SCHEMA: dict[str, Any] = {"point": pl.Float64, "hash": pl.UInt64, "count": pl.UInt32}


class CursorState(BaseModel):
    model_config = ConfigDict(frozen=True)

    scope: str
    """A hash of the settings that say which rows are pulled."""
    origin: str | None = None
    """A hash of the server and the database. Release 0.2.0 stored none."""
    request: str | None = None
    """A hash of the values of the variables in a REST request, if it has any."""
    cursor: str | None
    """As the YAML states it."""
    kind: CursorKind | None
    """None until the cursor has had a value."""
    start: int | None
    """Where the next pull starts: a number, or seconds since 1970."""
    greatest: float | None
    columns: tuple[str, ...]
    """Those that the hashes of the rows from `start` on cover."""
    pulled_at: datetime
    compared_at: datetime | None = None
    """When a pull last compared all records with the table, for a source that does so."""
    seen: int = 0
    """The pointer that names the file of those hashes."""


FORMAT_VERSION = 1


class UndoPoint(BaseModel):
    """The latest change that can be undone. The state of the version before it names the change before that."""

    version: int
    """The table's version before the change; -1 before the first."""
    at: datetime
    what: str
    shift: int = 0
    """The state's `version_shift` at the time."""


class ExternalChange(BaseModel):
    """A commit of another tool that changed rows."""

    version: int
    operation: str
    at: datetime
    undo: UndoPoint | None
    """None once our own commits have changed the rows as well."""


class ReplayState(BaseModel):
    """The latest reload, which loaded the batches up to a given one again."""

    load_id: str
    last_batch: int
    last_upsert: int
    """The last batch that it applied in upsert or history mode, or 0."""
    settings: str
    rows: dict[int, int]
    """What batches wrote this time, where it differs from their entries."""


class LedgerState(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT_VERSION
    pointer: int = 0
    """`sequence << 32 | random`: the name of this state's file, and the table's app transaction."""
    undo: UndoPoint | None = None
    replay: ReplayState | None = None
    next_batch: int = 1
    content: int = 0
    """The pointer of the latest commit that changed rows or columns."""
    epoch: int = 0
    """That of the latest which changed rows other than by adding batches, or by removing whole ones."""
    signal: int = 0
    """That of the latest change, undo included, that should start the datasets which are built from this one."""
    erasures: int = 0
    """How often rows were erased. It tells a sink whether it has missed an erasure."""
    blocklist: Blocklist | None = None
    live: BatchRanges = ()
    """The batches in the table."""
    expired: BatchRanges = ()
    """Those that left by the dataset's `keep`. They were not wrong, so what was built from them stands."""
    expired_rows: int = 0
    proven: dict[str, tuple[str, ...]] = {}
    """Per column, the conventions for numbers and dates that earlier files proved."""
    position: CursorState | None = None
    consumption: DerivedState | None = None
    answered: dict[str, str] = {}
    """Of a derived dataset, the signals of its inputs at its latest run."""
    history_at: datetime | None = None
    """If the table was loaded in mode history, the latest time that a delivery spoke of."""
    segments: tuple[tuple[int, int], ...] = ()
    """The files that hold the entries, oldest first: each one's pointer and its number of entries."""
    kept_from: int = 0
    """The files of earlier versions may be deleted at any moment, so nothing may return to one."""
    version_shift: int = 0
    """What renames have added to the table's version numbers."""
    backups: dict[str, str] | None = None
    """The folder of each backup, by name. None while each backup is simply the folder of its name."""
    row_count: int | None = None
    """The table's rows. It reveals another tool's change whose log entry has been cleaned up."""
    outside_change: ExternalChange | None = None
    """One that was unresolved when this state was committed."""

    def version_before(self, step: UndoPoint) -> int:
        return -1 if step.version < 0 else step.version + self.version_shift - step.shift

    def is_live(self, batch: int | None) -> bool:
        return batch is not None and any(first <= batch <= last for first, last in self.live)

    @property
    def batch_count(self) -> int:
        return sum(last - first + 1 for first, last in self.live)

    def live_batches(self) -> list[int]:
        return expand_batch_ranges(self.live)

    def live_or_expired_batches(self) -> set[int]:
        return {*self.live_batches(), *expand_batch_ranges(self.expired)}

    def with_batch(self, batch: int) -> LedgerState:
        """It must be greater than all the live ones."""
        extends = self.is_live(batch - 1)
        live = (*self.live[:-1], (self.live[-1][0], batch)) if extends else (*self.live, (batch, batch))
        return self.model_copy(update={"next_batch": max(self.next_batch, batch + 1), "live": live})

    def rewound_to(self, other: LedgerState) -> LedgerState:
        """The next batch number, the files seen, the signals and the blocklist never go back."""
        lasting = {"format", "pointer", "undo", "next_batch", "signal", "erasures", "answered", "segments"}
        lasting |= {"blocklist", "kept_from", "version_shift", "backups"}
        return self.model_copy(update={name: value for name, value in other if name not in lasting})

    def without_batches(self, batches: Iterable[int]) -> LedgerState:
        leaving = set(batches)
        live, expired = (
            to_batch_ranges(set(expand_batch_ranges(ranges)) - leaving) for ranges in (self.live, self.expired)
        )
        return self.model_copy(update={"live": live, "expired": expired})

    def emptied(self) -> LedgerState:
        return self.model_copy(update={"live": (), "history_at": None})

    def after_erasure(self) -> LedgerState:
        return self.model_copy(update={"undo": None, "erasures": self.erasures + 1})

    def after_expiry(self, rows: int, batches: Iterable[int] = ()) -> LedgerState:
        expired = to_batch_ranges({*expand_batch_ranges(self.expired), *batches})
        return self.model_copy(update={"expired": expired, "expired_rows": self.expired_rows + rows})
