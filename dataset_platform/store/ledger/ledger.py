"""What a table has taken in: the entries and the files of the ledger. The table's own commit points to its state."""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl
from pydantic import BaseModel

from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.types import parse_type
from dataset_platform.store.delta.data_files import scan_parquet
from dataset_platform.store.durable import create_file, sync
from dataset_platform.store.ledger.blocklist import BLOCKED_HASHES_SCHEMA
from dataset_platform.store.ledger.state import FORMAT_VERSION, OVERLAP_ROWS_SCHEMA, CursorState, LedgerState

LEDGER_FOLDER = "_ledger"
_EXTENSIONS = ("json", "parquet", "seen", "blocked")
_FILE_NAME = re.compile(rf"[0-9a-f]{{16}}\.({'|'.join(_EXTENSIONS)})")
IS_PULL = pl.col("options").str.json_path_match("$.pull").is_not_null()


@dataclass(frozen=True)
class LedgerEntry:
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


class _Format(BaseModel):
    format: int


class Ledger:
    def __init__(self, table_folder: Path, pointer: int | None) -> None:
        self.folder = table_folder / LEDGER_FOLDER
        self.state = LedgerState() if pointer is None else self._read(pointer)

    def entries(self) -> pl.LazyFrame:
        """Oldest first."""
        if not self.state.segments:
            return pl.LazyFrame(schema=_ENTRY_SCHEMA)
        return self._scan(self.state.segments)

    def find_entries(self, condition: pl.Expr) -> list[LedgerEntry]:
        return [LedgerEntry(**row) for row in self.entries().filter(condition).collect().iter_rows(named=True)]

    def live_entries(self) -> pl.DataFrame:
        return self.entries().filter(pl.col("batch").is_in(self.state.live_batches())).collect()

    def last_upsert_batch(self) -> int:
        """The rows of the batches up to this one may be mixed."""
        replay, entries = self.state.replay, self.live_entries().filter(pl.col("mode").is_in(UPDATING_MODES))
        later = entries.filter(pl.col("batch") > (replay.last_batch if replay else 0)).select(pl.max("batch")).item()
        return later or (replay.last_upsert if replay and self.state.is_live(replay.last_upsert) else 0)

    def all_loaded_columns(self) -> Columns:
        """Those that any load has filled. An undo may have taken some from the table."""
        loads = map(json.loads, self.entries().select("options").unique(maintain_order=True).collect().to_series())
        return {
            name: Column(name, kind and parse_type(kind)) for load in loads for name, kind in load["columns"].items()
        }

    def overlap_rows(self, position: CursorState | None) -> pl.DataFrame:
        """The rows that the next pull from that position will bring again."""
        if position is None:
            return pl.DataFrame(schema=OVERLAP_ROWS_SCHEMA)
        return scan_parquet([self.path(position.seen, "seen")]).collect()

    def blocked_hashes(self) -> pl.DataFrame:
        if self.state.blocklist is None:
            return pl.DataFrame(schema=BLOCKED_HASHES_SCHEMA)
        return scan_parquet([self.path(self.state.blocklist.pointer, "blocked")]).collect()

    def write_blocked_hashes(self, hashes: pl.DataFrame, pointer: int) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        _write_frame(hashes, self.path(pointer, "blocked"))

    def next_pointer(self) -> int:
        return ((self.state.pointer >> 32) + 1) << 32 | secrets.randbits(32)

    def write(
        self, state: LedgerState, entries: Sequence[LedgerEntry], seen: pl.DataFrame | None, pointer: int, scratch: Path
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

    def files(self, state: LedgerState | None = None) -> list[Path]:
        """Those that make up this state, or another."""
        state = state or self.state
        seen = [self.path(state.position.seen, "seen")] if state.position else []
        blocked = [self.path(state.blocklist.pointer, "blocked")] if state.blocklist else []
        segments = [self.path(pointer, "parquet") for pointer, _ in state.segments]
        return [self.path(state.pointer, "json"), *segments, *seen, *blocked]

    def _scan(self, segments: Sequence[tuple[int, int]]) -> pl.LazyFrame:
        return scan_parquet([self.path(p, "parquet") for p, _ in segments])

    def _read(self, pointer: int) -> LedgerState:
        try:
            text = self.path(pointer, "json").read_bytes()
            if (found := _Format.model_validate_json(text).format) > FORMAT_VERSION:
                raise PlatformError(
                    f"The table has format {found}; this version reads up to {FORMAT_VERSION}. Upgrade it."
                )
            return LedgerState.model_validate_json(text)
        except (FileNotFoundError, ValueError):
            raise PlatformError(
                f"The table's ledger file {LEDGER_FOLDER}/{pointer:016x}.json is missing or damaged. "
                "Restore it: without it, files could load twice."
            ) from None


def ledger_files(table_folder: Path) -> list[Path]:
    """Those of all states. Stray files are left out."""
    return [path for path in (table_folder / LEDGER_FOLDER).glob("*") if _FILE_NAME.fullmatch(path.name)]


def _write_frame(rows: pl.DataFrame, path: Path) -> None:
    with path.open("xb") as file:
        rows.write_parquet(file)
    sync(path)
