"""Reads one version of a table, together with the ledger state that was committed with it."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate
from typing import Any
from urllib.parse import unquote

import polars as pl
from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.storage.object_store import redact_signatures
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import PLACEHOLDER_PROPERTY
from dataset_platform.store.delta.data_files import DataFile, polars_storage_arguments, scan_parquet
from dataset_platform.store.delta.log_segment import LogSegment, download_segment, local_table
from dataset_platform.store.delta.schema import columns_from_schema
from dataset_platform.store.ledger.ledger import Ledger
from dataset_platform.store.ledger.state import ConsumerPosition, LedgerState, rebuild_reason

SAMPLE_SLICES = 10
SAMPLE_SLICE_ROWS = 100


class Snapshot:
    """A read-only view of one version of a table, by default the latest.

    Before the first load there is no table: `version` is -1, `delta` is None, and there are no columns.
    """

    def __init__(self, folder: StoragePath, version: int | None = None) -> None:
        self.folder = folder
        self.log_segment: LogSegment | None = None
        """In an object store, the files of the log from which this version was read."""
        self.delta: DeltaTable | None = None
        """With a `log_segment` it has only the metadata and the list of files, and cannot read the storage."""
        pointer = None if version == -1 else self._open(version)
        self.log_version = -1 if self.delta is None else self.delta.version()
        """Differs from `version` only where a drop has left a placeholder."""
        if self.delta is not None and PLACEHOLDER_PROPERTY in self.delta.metadata().configuration:
            self.delta = None
        self.version = -1 if self.delta is None else self.log_version
        self.schema = None if self.delta is None else self.delta.schema().to_json()
        """The Delta schema, as JSON."""
        self.columns: Columns = {}
        if self.delta is not None and self.schema:
            if pointer is None:
                raise PlatformError(f"The storage holds a Delta table {folder.name} that was made by another tool.")
            self.columns = columns_from_schema(self.schema)
        self.ledger = Ledger.read(folder, None if self.delta is None else pointer)

    @property
    def next_version(self) -> int:
        return self.log_version + 1

    @property
    def table_id(self) -> str:
        """The Delta table's id, which survives a rename but not a drop."""
        return "" if self.delta is None else str(self.delta.metadata().id)

    @cached_property
    def row_count(self) -> int:
        return 0 if self.delta is None else self.delta.count() + sum(self._missing_row_counts.values())

    @cached_property
    def files(self) -> list[DataFile]:
        if self.delta is None:
            return []
        return [_data_file(action, self._missing_row_counts) for action in self._add_actions.iter_rows(named=True)]

    def scan(self) -> pl.LazyFrame:
        if self.delta is None:
            return scan_files([], self.columns)
        return pl.scan_delta(self._stored_table, **polars_storage_arguments(self.folder))

    def read_log_entry(self, version: int) -> bytes:
        path = delta_log.entry_path(self.folder, version)
        return (self.log_segment or {}).get(path.name) or path.read_bytes()

    def oldest_version(self) -> int:
        """The oldest version whose files no vacuum may be deleting. Ask the latest snapshot."""
        if self.delta is None:
            return self.log_version
        return max(delta_log.available_versions(self.folder)[0], self.ledger.state.kept_from)

    def as_consumed(self, position: ConsumerPosition) -> "Snapshot | None":
        """The version just before the first batch that a consumer has yet to read. None if it is no longer kept."""
        new_entries = self.ledger.live_entries().filter(pl.col("batch") > position.last_batch)
        if new_entries.is_empty():
            return None
        version = new_entries.select(pl.min("version")).item() - 1
        if not self.oldest_version() <= version < self.version:
            return None
        earlier = Snapshot(self.folder, version)
        state = earlier.ledger.state
        has_later_batch = any(last > position.last_batch for _, last in state.live)  # a rename may shift versions
        return None if has_later_batch or rebuild_reason(position, state, self.folder.name) else earlier

    def without_rows(self) -> "Snapshot":
        """For previewing a sample: an empty table with this one's columns, inferred formats and blocklist."""
        state = self.ledger.state
        empty = Snapshot(self.folder, -1)
        empty.columns = self.columns
        empty.ledger = Ledger(
            self.folder,
            LedgerState(inferred_formats=state.inferred_formats, xml_path=state.xml_path, blocklist=state.blocklist),
        )
        return empty

    def _open(self, version: int | None) -> int | None:
        """Sets `delta` and `log_segment`, and returns the ledger's pointer."""
        folder = self.folder
        if re.search(r"%[0-9A-Fa-f]{2}|\\", folder.key):
            raise PlatformError("deltalake cannot read from a path that has a backslash, or % before two hex digits.")
        log_files = delta_log.recent_log_files(folder) if version is None else delta_log.log_files_since(folder, 0)
        if not log_files:
            return None
        if not folder.local_path and (segment := download_segment(folder, log_files, version)):
            # If the copy does not do, deltalake finds the other files that it needs, or says what is wrong.
            with suppress(DeltaError, OSError), local_table(segment) as copy:
                self.delta = DeltaTable(copy)
                pointer = self.delta.transaction_version(delta_log.APP_ID)
                self.log_segment = segment
                return pointer
        self.delta = _open_delta_table(folder, version)
        return self.delta.transaction_version(delta_log.APP_ID)

    @cached_property
    def _stored_table(self) -> DeltaTable:
        assert self.delta is not None
        return _open_delta_table(self.folder, self.version) if self.log_segment else self.delta

    @cached_property
    def _add_actions(self) -> pl.DataFrame:
        assert self.delta is not None
        return pl.DataFrame(self.delta.get_add_actions())

    @cached_property
    def _missing_row_counts(self) -> dict[str, int]:
        """The row counts of the files that another tool added without statistics, by name."""
        names = map(unquote, self._add_actions.filter(pl.col("num_records").is_null())["path"])
        return {name: scan_parquet([self.folder / name]).select(pl.len()).collect().item() for name in names}


def table_to_read(dataset: DatasetSpec) -> Snapshot:
    """The latest version of the table that a reader of the dataset gets. See `folder_to_read`."""
    return Snapshot(folder_to_read(dataset.project, dataset.id))


def folder_to_read(project: ProjectConfig, dataset_id: str) -> StoragePath:
    """The environment's own table. Where a development environment has none, production's, which is read-only."""
    if dataset_id in project.planned_tables:
        return project.planned_tables[dataset_id]
    own = project.lake / dataset_id
    if project.production is None:
        return own
    if Snapshot(own).columns:
        from dataset_platform.store.erasure_log import read_erasure_log

        if read_erasure_log(project.production.lake).outdates(own):
            raise PlatformError(f"Production has just erased someone whom {dataset_id} may hold. Try again.")
        return own
    inherited = project.production.lake / dataset_id
    return inherited if delta_log.has_table(inherited) else own


def scan_files(paths: Sequence[StoragePath], columns: Columns) -> pl.LazyFrame:
    """Scan data files under the table's schema. Columns that have no type yet have no values, and are left out."""
    schema = {name: dtype_of(column.type) for name, column in columns.items() if column.type} | {BATCH: pl.Int64()}
    if not paths:
        return pl.LazyFrame(schema=schema)
    casts = pl.ScanCastOptions(integer_cast="upcast")  # another tool may have written 8 or 16 bits
    return scan_parquet(paths, schema=schema, missing_columns="insert", extra_columns="ignore", cast_options=casts)


def sample_rows(snapshot: Snapshot) -> pl.DataFrame:
    """A few slices of rows, spread evenly from the table's first row to its last. Only their files are opened."""
    files = sorted(snapshot.files, key=lambda file: file.name)
    offsets = [0, *accumulate(file.rows for file in files)]
    frames = []
    for start, length in _sample_slices(row_count=offsets[-1]):
        first_file = bisect_right(offsets, start) - 1
        end_file = bisect_left(offsets, start + length)
        paths = [snapshot.folder / file.name for file in files[first_file:end_file]]
        frames.append(scan_files(paths, snapshot.columns).slice(start - offsets[first_file], length).collect())
    rows = pl.concat(frames)
    untyped = (pl.lit(None).alias(name) for name in snapshot.columns if name not in rows.columns)
    return rows.with_columns(untyped).select(list(snapshot.columns))


def _sample_slices(row_count: int) -> list[tuple[int, int]]:
    """Pairs of start and length."""
    if row_count <= SAMPLE_SLICES * SAMPLE_SLICE_ROWS:
        return [(0, row_count)]
    last_start = row_count - SAMPLE_SLICE_ROWS
    return [(last_start * index // (SAMPLE_SLICES - 1), SAMPLE_SLICE_ROWS) for index in range(SAMPLE_SLICES)]


def _open_delta_table(folder: StoragePath, version: int | None) -> DeltaTable:
    try:
        return DeltaTable(folder.as_uri(), version, folder.storage.deltalake_options())
    except (DeltaError, OSError) as error:
        reason = redact_signatures(str(error)).replace(str(folder), folder.name)
        reason = re.split('["{]', reason)[0].strip()  # it may quote an entry, whose statistics hold values
        raise PlatformError(f"The Delta log of {folder.name} cannot be read: {reason}") from None


def _data_file(add_action: dict[str, Any], missing_row_counts: dict[str, int]) -> DataFile:
    name = unquote(add_action["path"])
    minimums = add_action.get("min") or {}
    maximums = add_action.get("max") or {}
    null_counts = add_action.get("null_count") or {}
    return DataFile(
        name=name,
        size=add_action["size_bytes"],
        rows=missing_row_counts.get(name, add_action["num_records"]),
        bounds={
            column: (minimum, maximums[column])
            for column, minimum in minimums.items()
            if minimum is not None and maximums.get(column) is not None and not isinstance(minimum, dict)
        },
        nulls={column: count for column, count in null_counts.items() if isinstance(count, int)},
    )
