"""What a table has taken in. Each state is an immutable file that the table's own commit points to."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from pydantic import BaseModel, ConfigDict

from dataset_platform.config.dataset import UPDATING_MODES
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.types import parse_type
from dataset_platform.store.blocklist import HASHES_SCHEMA, Blocklist
from dataset_platform.store.consumption import Consumption, Ranges, numbers_in, ranges_of
from dataset_platform.store.durable import create_file, sync
from dataset_platform.store.parquet_files import scan_parquet
from dataset_platform.store.position import SEEN_SCHEMA, Position

FORMAT = 1
FOLDER = "_ledger"
_EXTENSIONS = ("json", "parquet", "seen", "blocked")
_FILE_NAME = re.compile(rf"[0-9a-f]{{16}}\.({'|'.join(_EXTENSIONS)})")
IS_PULL = pl.col("options").str.json_path_match("$.pull").is_not_null()


@dataclass(frozen=True)
class Entry:
    """One file or pull that a load has dealt with."""

    name: str
    sha256: str
    size: int
    file_date: datetime | None
    place: str | None
    """The watched folder that held it, if any."""
    stamp: str
    batch: int | None
    """None if the file was passed over."""
    rows: int
    mode: str
    config: str
    load_id: str
    loaded_at: datetime
    version: int
    """The table's version that recorded it."""
    displaced: list[int]
    """The batches that it replaced or superseded."""
    options: str
    """JSON: the `mode` and `map` that its load was given, its `columns`, the conventions `proven` for them, and
    in replace mode the `origin` of its folder."""
    settings: str
    """JSON: the format and the declared columns that it was read with."""

    @property
    def is_pull(self) -> bool:
        return "pull" in json.loads(self.options)

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.split(":")[1])

    def day(self, timezone: str) -> date:
        """The date in its name, or else that of its last modification."""
        return (self.file_date or datetime.fromtimestamp(self.modified_ns / 1e9, ZoneInfo(timezone))).date()


_ENTRY_SCHEMA: dict[str, Any] = {
    "name": pl.String,
    "sha256": pl.String,
    "size": pl.Int64,
    "file_date": pl.Datetime("us"),
    "place": pl.String,
    "stamp": pl.String,
    "batch": pl.Int64,
    "rows": pl.Int64,
    "mode": pl.String,
    "config": pl.String,
    "load_id": pl.String,
    "loaded_at": pl.Datetime("us", "UTC"),
    "version": pl.Int64,
    "displaced": pl.List(pl.Int64),
    "options": pl.String,
    "settings": pl.String,
}


class Step(BaseModel):
    """The latest change that can be undone. The state of the version before it names the change before that."""

    version: int
    """The table's version before the change; -1 before the first."""
    at: datetime
    what: str
    shift: int = 0
    """The state's `version_shift` at the time."""


class OutsideChange(BaseModel):
    """A commit of another tool that changed rows."""

    version: int
    operation: str
    at: datetime
    undo: Step | None
    """None once our own commits have changed the rows as well."""


class Replay(BaseModel):
    """The latest reload, which read the batches up to one anew."""

    load_id: str
    last_batch: int
    last_upsert: int
    """The last batch that it applied in upsert or history mode, or 0."""
    settings: str
    rows: dict[int, int]
    """What batches wrote this time, where it differs from their entries."""


class State(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT
    pointer: int = 0
    """`sequence << 32 | random`: the name of this state's file, and the table's app transaction."""
    undo: Step | None = None
    replay: Replay | None = None
    next_batch: int = 1
    content: int = 0
    """The pointer of the latest commit that changed rows or columns."""
    epoch: int = 0
    """That of the latest which changed rows other than by adding batches, or by removing whole ones."""
    signal: int = 0
    """That of the latest change, undo included, that should start the datasets which are built from this one."""
    erasures: int = 0
    """How often rows were erased. It tells sinks, which no erasure reaches."""
    blocklist: Blocklist | None = None
    live: Ranges = ()
    """The batches in the table."""
    expired: Ranges = ()
    """Those that left by the dataset's `keep`. They were not wrong, so what was built from them stands."""
    expired_rows: int = 0
    proven: dict[str, tuple[str, ...]] = {}
    """Per column, the conventions for numbers and dates that earlier files proved."""
    position: Position | None = None
    consumption: Consumption | None = None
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
    outside_change: OutsideChange | None = None
    """One that was unresolved when this state was committed."""

    def version_before(self, step: Step) -> int:
        return -1 if step.version < 0 else step.version + self.version_shift - step.shift

    def is_live(self, batch: int | None) -> bool:
        return batch is not None and any(first <= batch <= last for first, last in self.live)

    @property
    def batch_count(self) -> int:
        return sum(last - first + 1 for first, last in self.live)

    def batches(self) -> list[int]:
        return numbers_in(self.live)

    def taken(self) -> set[int]:
        return {*self.batches(), *numbers_in(self.expired)}

    def with_batch(self, batch: int) -> State:
        """It must be greater than all the live ones."""
        extends = self.is_live(batch - 1)
        live = (*self.live[:-1], (self.live[-1][0], batch)) if extends else (*self.live, (batch, batch))
        return self.model_copy(update={"next_batch": max(self.next_batch, batch + 1), "live": live})

    def rewound_to(self, other: State) -> State:
        """The next batch number, the files seen, the signals and the blocklist never go back."""
        lasting = {"format", "pointer", "undo", "next_batch", "signal", "erasures", "answered", "segments"}
        lasting |= {"blocklist", "kept_from", "version_shift", "backups"}
        return self.model_copy(update={name: value for name, value in other if name not in lasting})

    def without(self, batches: Iterable[int]) -> State:
        leaving = set(batches)
        live, expired = (ranges_of(set(numbers_in(ranges)) - leaving) for ranges in (self.live, self.expired))
        return self.model_copy(update={"live": live, "expired": expired})

    def emptied(self) -> State:
        return self.model_copy(update={"live": (), "history_at": None})

    def after_erasure(self) -> State:
        return self.model_copy(update={"undo": None, "erasures": self.erasures + 1})

    def after_expiry(self, rows: int, batches: Iterable[int] = ()) -> State:
        expired = ranges_of({*numbers_in(self.expired), *batches})
        return self.model_copy(update={"expired": expired, "expired_rows": self.expired_rows + rows})


class _Format(BaseModel):
    format: int


class Ledger:
    def __init__(self, table_folder: Path, pointer: int | None) -> None:
        self.folder = table_folder / FOLDER
        self.state = State() if pointer is None else self._read(pointer)

    def entries(self) -> pl.LazyFrame:
        """Oldest first."""
        if not self.state.segments:
            return pl.LazyFrame(schema=_ENTRY_SCHEMA)
        return self._scan(self.state.segments)

    def find(self, condition: pl.Expr) -> list[Entry]:
        return [Entry(**row) for row in self.entries().filter(condition).collect().iter_rows(named=True)]

    def live_entries(self) -> pl.DataFrame:
        return self.entries().filter(pl.col("batch").is_in(self.state.batches())).collect()

    def last_upsert(self) -> int:
        """The rows of the batches up to this one may be mixed."""
        replay, entries = self.state.replay, self.live_entries().filter(pl.col("mode").is_in(UPDATING_MODES))
        later = entries.filter(pl.col("batch") > (replay.last_batch if replay else 0)).select(pl.max("batch")).item()
        return later or (replay.last_upsert if replay and self.state.is_live(replay.last_upsert) else 0)

    def columns_ever(self) -> Columns:
        """Those that any load has filled. An undo may have taken some from the table."""
        loads = map(json.loads, self.entries().select("options").unique(maintain_order=True).collect().to_series())
        return {
            name: Column(name, kind and parse_type(kind)) for load in loads for name, kind in load["columns"].items()
        }

    def seen(self, position: Position | None) -> pl.DataFrame:
        """The rows that the next pull from that position will bring again."""
        if position is None:
            return pl.DataFrame(schema=SEEN_SCHEMA)
        return scan_parquet([self.path(position.seen, "seen")]).collect()

    def blocked_hashes(self) -> pl.DataFrame:
        if self.state.blocklist is None:
            return pl.DataFrame(schema=HASHES_SCHEMA)
        return scan_parquet([self.path(self.state.blocklist.pointer, "blocked")]).collect()

    def write_blocked_hashes(self, hashes: pl.DataFrame, pointer: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        _write_frame(hashes, self.path(pointer, "blocked"))

    def next_pointer(self) -> int:
        return ((self.state.pointer >> 32) + 1) << 32 | secrets.randbits(32)

    def write(
        self, state: State, entries: Sequence[Entry], seen: pl.DataFrame | None, pointer: int, scratch: Path
    ) -> None:
        """Write the next state. It counts for nothing until a commit points to it.

        New entries swallow the segments that are not much bigger, so n entries lie in at most log2(n) files.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        kept = list(self.state.segments)
        if entries:
            count = len(entries)
            while kept and kept[-1][1] < 2 * count:
                count += kept.pop()[1]
            rows = pl.DataFrame([vars(entry) for entry in entries], schema=_ENTRY_SCHEMA)
            if swallowed := self.state.segments[len(kept) :]:
                rows = pl.concat([self._scan(swallowed).collect(), rows])
            _write_frame(rows, self.path(pointer, "parquet"))
            kept.append((pointer, count))
        if state.position and seen is not None:
            _write_frame(seen, self.path(pointer, "seen"))
            state = state.model_copy(update={"position": state.position.model_copy(update={"seen": pointer})})
        state = state.model_copy(update={"pointer": pointer, "segments": tuple(kept)})
        create_file(self.path(pointer, "json"), state.model_dump_json().encode(), scratch)

    def path(self, pointer: int, extension: str) -> Path:
        return self.folder / f"{pointer:016x}.{extension}"

    def possible_files(self, pointer: int) -> list[Path]:
        """All that a commit with this pointer may have written."""
        return [self.path(pointer, extension) for extension in _EXTENSIONS]

    def files(self, state: State | None = None) -> list[Path]:
        """Those that make up this state, or another."""
        state = state or self.state
        seen = [self.path(state.position.seen, "seen")] if state.position else []
        blocked = [self.path(state.blocklist.pointer, "blocked")] if state.blocklist else []
        segments = [self.path(pointer, "parquet") for pointer, _ in state.segments]
        return [self.path(state.pointer, "json"), *segments, *seen, *blocked]

    def _scan(self, segments: Sequence[tuple[int, int]]) -> pl.LazyFrame:
        return scan_parquet([self.path(p, "parquet") for p, _ in segments])

    def _read(self, pointer: int) -> State:
        try:
            text = self.path(pointer, "json").read_bytes()
            if (found := _Format.model_validate_json(text).format) > FORMAT:
                raise PlatformError(f"The table has format {found}; this version reads up to {FORMAT}. Upgrade it.")
            return State.model_validate_json(text)
        except (FileNotFoundError, ValueError):
            raise PlatformError(
                f"The table's ledger file {FOLDER}/{pointer:016x}.json is missing or damaged. "
                "Restore it: without it, files could load twice."
            ) from None


def ledger_files(table_folder: Path) -> list[Path]:
    """Those of all states. Stray files are left out."""
    return [path for path in (table_folder / FOLDER).glob("*") if _FILE_NAME.fullmatch(path.name)]


def _write_frame(rows: pl.DataFrame, path: Path) -> None:
    with path.open("xb") as file:
        rows.write_parquet(file)
    sync(path)
