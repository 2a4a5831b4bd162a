"""Reads and writes the files in a table's `_ledger/` folder. The table's Delta commit points to the current state.

Each file is named by the pointer of the commit that wrote it, and never changes:

- `.json`: a `LedgerState`.
- `.parquet`: a segment, with one `LedgerEntry` per row.
- `.seen`: the cursor's overlap rows.
- `.blocked`: the blocklist's hashes.
"""

from __future__ import annotations

import json
import re
import secrets
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Any
from zoneinfo import ZoneInfo

import polars as pl

from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Column, Columns
from dataset_platform.schema.types import parse_type
from dataset_platform.storage.path import Scratch, StoragePath
from dataset_platform.store.delta.data_files import scan_parquet
from dataset_platform.store.ledger.blocklist import BLOCKED_HASHES_SCHEMA
from dataset_platform.store.ledger.state import (
    FORMAT_VERSION,
    OVERLAP_ROWS_SCHEMA,
    CursorState,
    LedgerState,
    pointer_sequence,
)

LEDGER_FOLDER = "_ledger"
MIN_OBJECT_STORE_SEGMENT_ENTRIES = 500
"""There, each segment costs every load a request. So the next segment always absorbs a smaller one."""
IS_PULL = pl.col("options").str.json_path_match("$.pull").is_not_null()
"""`LedgerEntry.is_pull` as an expression over `Ledger.entries`."""
IS_CORRECTION = pl.col("options").str.contains('"corrects": {', literal=True)
"""Selects from `Ledger.entries` those that hold corrected rows."""
DECRYPTED_SHA256 = pl.col("options").str.json_path_match("$.decrypted.sha256")
"""The hash of `LedgerEntry.decrypted` as an expression over `Ledger.entries`."""
_EXTENSIONS = ("json", "parquet", "seen", "blocked")
_FILE_NAME = re.compile(rf"[0-9a-f]{{16}}\.({'|'.join(_EXTENSIONS)})")


@dataclass(frozen=True)
class ContentDigest:
    """Identifies what a PGP file holds, since each encryption of it gives other bytes. The field names are stored."""

    sha256: str
    size: int


@dataclass(frozen=True)
class Correction:
    """The quarantined rows that a batch takes the place of. The field names are stored."""

    batch: int
    file: str
    """As the quarantine names it: for an archive, with the member after a slash."""
    lines: list[int]


@dataclass(frozen=True)
class FileOptions:
    """How one file of a load is read, beyond what the YAML says. Its ledger entry keeps them for a reload."""

    format: Mapping[str, Any] = field(default_factory=dict)
    """Other values for keys of `source.format`."""
    mapped: Mapping[str, str] = field(default_factory=dict)
    """The header mapping, in place of the load's."""
    correction: Correction | None = None
    """Set if the file holds corrected rows, in the format of a remainder and with their first line numbers."""


@dataclass(frozen=True)
class LedgerEntry:
    """One file or pull that was loaded or skipped. The field names are the stored column names."""

    name: str
    sha256: str
    size: int
    file_date: datetime | None
    place: str | None
    """The watched folder that held the file, if any."""
    stamp: str
    """The file's size, modification time and change time. It identifies an unchanged file without hashing it."""
    batch: int | None
    """None if the file was skipped."""
    rows: int
    mode: str
    config: str
    """Fingerprint of the settings under which it was loaded."""
    load_id: str
    loaded_at: datetime
    version: int
    """The table version that recorded it."""
    displaced: list[int]
    """The batches that it replaced or superseded."""
    options: str
    """JSON: the `mode` and `map` given to its load, its `columns`, the formats inferred for them (`proven`), in
    replace mode the `origin` of its folder, the state's `xml_path`, a PGP file's `decrypted` digest, the
    `greatest` cursor point of a pull that only inserts, the file's own `format`, and the rows that it `corrects`."""
    settings: str
    """JSON: the format and the declared columns with which it was read."""

    @property
    def is_pull(self) -> bool:
        return "pull" in json.loads(self.options)

    @property
    def is_tombstones(self) -> bool:
        """Whether it is a pull of the key columns alone, which lists the rows to remove."""
        return "tombstones" in json.loads(self.options)

    @property
    def file_options(self) -> FileOptions:
        options = json.loads(self.options)
        corrects = options.get("corrects")
        return FileOptions(options.get("format", {}), options["map"], Correction(**corrects) if corrects else None)

    @property
    def quarantined_members(self) -> dict[str, str]:
        """By position in an archive, the quarantine's name of each file with invalid rows. A remainder has no names."""
        return dict(json.loads(self.options).get("members", {}))

    @property
    def xml_path(self) -> tuple[str, ...]:
        return tuple(json.loads(self.options).get("xml_path", ()))

    @property
    def decrypted(self) -> ContentDigest | None:
        digest = json.loads(self.options).get("decrypted") if '"decrypted"' in self.options else None
        return ContentDigest(**digest) if digest else None

    @property
    def content_sha256(self) -> str:
        return (self.decrypted or self).sha256

    @property
    def content_size(self) -> int:
        return (self.decrypted or self).size

    @property
    def modified_ns(self) -> int:
        return int(self.stamp.split(":")[1])

    def day(self, timezone: str) -> date:
        """The date in the file's name, or else that of its last modification."""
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


@dataclass(frozen=True)
class Ledger:
    """A table's ledger at one state, with access to the files that the state names."""

    table_folder: StoragePath
    state: LedgerState
    _downloads: dict[StoragePath, bytes] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The segments that were read from an object store, where each scan would take two requests for each."""

    @staticmethod
    def read(table_folder: StoragePath, pointer: int | None) -> Ledger:
        """Without a pointer, the empty ledger of a table that does not exist yet."""
        return Ledger(table_folder, LedgerState() if pointer is None else _read_state(table_folder, pointer))

    def entries(self) -> pl.LazyFrame:
        """Every `LedgerEntry` as a row, oldest first, including those whose batch has left the table."""
        if not self.state.segments:
            return pl.LazyFrame(schema=_ENTRY_SCHEMA)
        return self._scan_segments(self.state.segments)

    def find_entries(self, condition: pl.Expr) -> list[LedgerEntry]:
        return [LedgerEntry(**row) for row in self.entries().filter(condition).collect().iter_rows(named=True)]

    def live_entries(self) -> pl.DataFrame:
        return self.entries().filter(pl.col("batch").is_in(self.state.live_batches())).collect()

    def corrections(self) -> dict[int, Correction]:
        """By batch, the corrections that count. Those that were undone, deleted or replaced do not."""
        entries = self.find_entries(IS_CORRECTION)
        counted = self.state.live_or_expired_batches() if entries else set()
        return {
            entry.batch: correction
            for entry in entries
            if entry.batch in counted and (correction := entry.file_options.correction)
        }

    def with_corrections(self, batches: Collection[int]) -> list[int]:
        """These batches, and those in the table that correct their rows, or a correction's. They leave together."""
        found = set(batches)
        corrections = self.corrections() if found else {}
        for batch, correction in sorted(corrections.items()):
            if correction.batch in found and self.state.is_live(batch):
                found.add(batch)
        return sorted(found)

    def entry_of(self, correction: Correction) -> LedgerEntry:
        """The entry of the file whose rows are corrected."""
        entries = self.find_entries(pl.col("batch") == correction.batch)
        return next((entry for entry in entries if f"{correction.file}/".startswith(f"{entry.name}/")), entries[0])

    def batches_of_pulls(self) -> pl.Series:
        """The batch of each pull's entry, live or not. The other batches came from files."""
        return self.entries().filter(IS_PULL).select("batch").collect().to_series()

    def last_updating_batch(self) -> int:
        """The last live batch whose mode updates rows, or 0. The rows of the batches up to it may be mixed."""
        replay = self.state.replay
        is_after_replay = pl.col("batch") > (replay.last_batch if replay else 0)
        updating_modes = [mode.name for mode in LOAD_MODES.values() if mode.updates_rows]
        upserts = self.live_entries().filter(pl.col("mode").is_in(updating_modes), is_after_replay)
        if upserts.height:
            return int(upserts.select(pl.max("batch")).item())
        return replay.last_upsert if replay and self.state.is_live(replay.last_upsert) else 0

    def all_loaded_columns(self) -> Columns:
        """The columns that any load has filled, even if an undo has since removed them from the table."""
        columns: Columns = {}
        for options in self.entries().select("options").unique(maintain_order=True).collect().to_series():
            for name, type_name in json.loads(options)["columns"].items():
                columns[name] = Column(name, parse_type(type_name) if type_name else None)
        return columns

    def overlap_rows(self, cursor: CursorState | None) -> pl.DataFrame:
        """The hashes of the loaded rows that the next pull from that cursor will fetch again."""
        if cursor is None or not cursor.overlap_pointer:
            return pl.DataFrame(schema=OVERLAP_ROWS_SCHEMA)
        return scan_parquet([self._path(cursor.overlap_pointer, "seen")]).collect()

    def blocked_hashes(self) -> pl.DataFrame:
        if self.state.blocklist is None:
            return pl.DataFrame(schema=BLOCKED_HASHES_SCHEMA)
        return scan_parquet([self._path(self.state.blocklist.pointer, "blocked")]).collect()

    def files(self) -> list[StoragePath]:
        """The files that make up this state. The state's own JSON file comes first."""
        state = self.state
        paths = [self._path(state.pointer, "json")]
        paths += [self._path(pointer, "parquet") for pointer, _ in state.segments]
        if state.cursor and state.cursor.overlap_pointer:
            paths.append(self._path(state.cursor.overlap_pointer, "seen"))
        if state.blocklist:
            paths.append(self._path(state.blocklist.pointer, "blocked"))
        return paths

    def next_pointer(self) -> int:
        """The random part keeps the files of racing writers apart."""
        return (pointer_sequence(self.state.pointer) + 1) << 32 | secrets.randbits(32)

    def write_next(
        self,
        pointer: int,
        state: LedgerState,
        scratch: Scratch,
        *,
        new_entries: Sequence[LedgerEntry] = (),
        overlap_rows: pl.DataFrame | None = None,
        blocked_hashes: pl.DataFrame | None = None,
    ) -> None:
        """Write the files of the next state. They have no effect until a Delta commit points to them."""
        (self.table_folder / LEDGER_FOLDER).mkdir()
        if state.blocklist and blocked_hashes is not None:
            _write_frame(blocked_hashes, self._path(pointer, "blocked"))
        segments = self._write_segment(pointer, new_entries) if new_entries else self.state.segments
        if state.cursor and overlap_rows is not None:
            _write_frame(overlap_rows, self._path(pointer, "seen"))
            cursor = state.cursor.model_copy(update={"overlap_pointer": pointer})
            state = state.model_copy(update={"cursor": cursor})
        state = state.model_copy(update={"pointer": pointer, "segments": segments})
        self._path(pointer, "json").create(state.model_dump_json().encode(), scratch)

    def _write_segment(self, pointer: int, new_entries: Sequence[LedgerEntry]) -> tuple[tuple[int, int], ...]:
        """Returns the new list of segments.

        The new segment absorbs the latest ones that are less than twice its size, so n entries take log2(n) files.
        """
        kept = list(self.state.segments)
        count = len(new_entries)
        min_entries = 0 if self.table_folder.local_path else MIN_OBJECT_STORE_SEGMENT_ENTRIES
        while kept and kept[-1][1] < max(2 * count, min_entries):
            count += kept.pop()[1]
        rows = pl.DataFrame([vars(entry) for entry in new_entries], schema=_ENTRY_SCHEMA)
        if absorbed := self.state.segments[len(kept) :]:
            rows = pl.concat([self._scan_segments(absorbed).collect(), rows])
        _write_frame(rows, self._path(pointer, "parquet"))
        return (*kept, (pointer, count))

    def _scan_segments(self, segments: Sequence[tuple[int, int]]) -> pl.LazyFrame:
        paths = [self._path(pointer, "parquet") for pointer, _ in segments]
        if self.table_folder.local_path:
            return scan_parquet(paths)
        self._downloads.update({path: path.read_bytes() for path in paths if path not in self._downloads})
        return pl.scan_parquet([self._downloads[path] for path in paths])

    def _path(self, pointer: int, extension: str) -> StoragePath:
        return ledger_path(self.table_folder, pointer, extension)


def ledger_path(table_folder: StoragePath, pointer: int, extension: str) -> StoragePath:
    return table_folder / LEDGER_FOLDER / f"{pointer:016x}.{extension}"


def possible_ledger_files(table_folder: StoragePath, pointer: int) -> list[StoragePath]:
    """Every file that the commit with this pointer may have written."""
    return [ledger_path(table_folder, pointer, extension) for extension in _EXTENSIONS]


def list_ledger_files(table_folder: StoragePath) -> list[StoragePath]:
    """The files of all states, without stray files."""
    return [path for path in (table_folder / LEDGER_FOLDER).glob("*") if _FILE_NAME.fullmatch(path.name)]


def _read_state(table_folder: StoragePath, pointer: int) -> LedgerState:
    path = ledger_path(table_folder, pointer, "json")
    try:
        text = path.read_bytes()
        version = json.loads(text)["format"]  # the one key that every format has
        if version > FORMAT_VERSION:
            raise PlatformError(
                f"The table has format {version}; this version reads up to {FORMAT_VERSION}. Upgrade it."
            )
        return LedgerState.model_validate_json(text)
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise PlatformError(
            f"The table's ledger file {LEDGER_FOLDER}/{path.name} is missing or damaged. "
            "Restore it: without it, files could load twice."
        ) from None


def _write_frame(rows: pl.DataFrame, path: StoragePath) -> None:
    with path.open_new() as file:
        rows.write_parquet(file)
