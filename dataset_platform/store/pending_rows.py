"""The row changes of a pending commit: which data files it adds and removes. Rows are changed by copy-on-write."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import polars as pl

from dataset_platform.concurrency import run_in_background
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.data_files import DataFile, scan_parquet, write_data_file
from dataset_platform.store.partitions import memory_size
from dataset_platform.store.quarantine import QUARANTINE_FOLDER, write_quarantine_file
from dataset_platform.store.snapshot import Snapshot, scan_files
from dataset_platform.store.workspace import Workspace

ValueRanges = Mapping[str, tuple[Any, Any]]
"""An inclusive minimum and maximum for each of some columns."""
TablePart = DataFile | None
"""A data file, or None for the buffer of rows that have not been written yet."""
MAX_WRITES = 2
"""How many data files are written at a time. One is encoded while the other is flushed or uploaded."""
FULL_SHARE = 0.8
"""Rows that fill this share of a data file by themselves are written without waiting for more."""


def value_ranges(rows: pl.LazyFrame) -> ValueRanges:
    """For skipping the parts of a table that have none of these values."""
    names = [name for name, dtype in rows.collect_schema().items() if not dtype.is_nested()]
    minimums = [pl.col(name).min().alias(f"min {name}") for name in names]
    maximums = [pl.col(name).max().alias(f"max {name}") for name in names]
    bounds = rows.select(*minimums, *maximums).collect(engine="streaming")
    ranges = {name: (bounds[f"min {name}"].item(), bounds[f"max {name}"].item()) for name in names}
    return {name: limits for name, limits in ranges.items() if limits[0] is not None}


@dataclass
class RowChanges:
    """The difference to the base version. A savepoint is a copy of it."""

    added: dict[str, DataFile] = field(default_factory=dict)
    removed: dict[str, DataFile] = field(default_factory=dict)
    buffer: list[pl.DataFrame] = field(default_factory=list)
    buffer_bytes: float = 0
    quarantine_files: tuple[str, ...] = ()
    hidden: dict[str, pl.Series] | None = None
    """Within `deferring_removals`: by data file, the positions of the rows that are removed but still in it."""

    def copy(self) -> "RowChanges":
        hidden = None if self.hidden is None else dict(self.hidden)
        return replace(
            self, added=dict(self.added), removed=dict(self.removed), buffer=list(self.buffer), hidden=hidden
        )


class PendingRows:
    """The half of `PendingCommit` that reads and changes rows. Its reads see its own uncommitted changes."""

    def __init__(self, base: Snapshot, config: DatasetConfig, workspace: Workspace, target_file_bytes: int) -> None:
        self.base = base
        """The version on which the commit builds."""
        self.columns: Columns = dict(base.columns)
        self.workspace = workspace
        self._config = config
        self._output_folder = workspace.table_folder  # in a dry run, a temporary folder
        self._target_file_bytes = target_file_bytes
        self._changes = RowChanges()
        self._new_names: list[str] = []
        """Every file name handed out, even if a savepoint or a rewrite has since dropped the file."""
        self._restored_from: dict[str, StoragePath] = {}
        """The current location of each added file that comes from an earlier version or a backup."""
        self._is_only_compaction = False

    @property
    def changes_rows(self) -> bool:
        return bool(self._changes.added or self._changes.removed or self._changes.buffer or self._changes.hidden)

    @property
    def row_count(self) -> int:
        added = sum(file.rows for file in self._changes.added.values())
        buffered = sum(frame.height for frame in self._changes.buffer)
        removed = sum(file.rows for file in self._changes.removed.values())
        removed += sum(map(len, (self._changes.hidden or {}).values()))
        return self.base.row_count + added + buffered - removed

    def parts(self, ranges: ValueRanges | None = None) -> list[TablePart]:
        """The parts that may have values in all the ranges. The buffer comes first, since `add_rows` may flush it."""
        unchanged = [file for file in self.base.files if file.name not in self._changes.removed]
        files = [
            file
            for file in (*unchanged, *self._changes.added.values())
            if all(file.may_contain(column, *bounds) for column, bounds in (ranges or {}).items())
        ]
        return [None, *files] if self._changes.buffer else [*files]

    def scan(self, *parts: TablePart, columns: Columns | None = None) -> pl.LazyFrame:
        columns = columns or self.columns
        hidden = self._changes.hidden or {}
        files = [part for part in parts if part is not None]
        written = scan_files([self._path(file) for file in files if file.name not in hidden], columns)
        for file in files:
            if file.name in hidden:
                is_kept = ~pl.int_range(pl.len(), dtype=pl.UInt32).is_in(hidden[file.name].implode())
                written = pl.concat([written, scan_files([self._path(file)], columns).filter(is_kept)])
        if None not in parts:
            return written
        buffered = pl.concat(self._changes.buffer, how="diagonal")
        self._changes.buffer = [buffered]
        return pl.concat([written, buffered.lazy()], how="diagonal")

    def add_rows(self, frames: Iterable[pl.DataFrame]) -> None:
        """Buffer the rows, and write a data file whenever the buffer is full.

        Files are written while `frames` computes the next rows. So it may read and remove the parts that were listed
        before, the buffer first, but it must not list them again.
        """
        writes: list[Future[DataFile]] = []

        def write_buffer() -> None:
            if len(writes) >= MAX_WRITES:
                writes[-MAX_WRITES].result()
            if self._changes.buffer:
                writes.append(self.write_file(self._take_buffer()))

        try:
            for frame in frames:
                size = memory_size(frame)
                if self._changes.buffer_bytes + size > self._target_file_bytes:
                    write_buffer()
                if frame.height:
                    self._changes.buffer.append(frame)
                    self._changes.buffer_bytes += size
                if FULL_SHARE * self._target_file_bytes < size:
                    write_buffer()
                del frame  # or it stays in memory while the next is computed
        finally:
            wait(writes)
        self.add_files([write.result() for write in writes])

    def write_file(self, rows: pl.DataFrame) -> Future[DataFile]:
        """Start to write a data file, and wait for it in any case. It is deleted unless it is passed to `add_files`."""
        config = self._config
        path = self._output_folder / self._new_name()
        order = [name for name in config.index_columns if name in rows.columns]
        statistics_columns = dict.fromkeys([BATCH, *config.key, *config.unique_columns, *config.index_columns])

        def write() -> DataFile:
            is_in_order = len(order) == 1 and not rows[order[0]].dtype.is_nested() and rows[order[0]].is_sorted()
            ordered = rows.sort(order, maintain_order=True) if order and not is_in_order else rows
            return write_data_file(ordered, path, config.compression, statistics_columns)

        return run_in_background(write)

    def add_files(self, files: Sequence[DataFile]) -> None:
        self._changes.added |= {file.name: file for file in files}

    def quarantine_rows(self, invalid: pl.LazyFrame) -> None:
        name = self._new_name(f"{QUARANTINE_FOLDER}/")
        write_quarantine_file(invalid, self._output_folder / name)
        self._changes.quarantine_files += (name,)

    def remove_part(self, part: TablePart) -> None:
        if part and self._changes.hidden:
            self._changes.hidden.pop(part.name, None)
        if part is None:
            self._changes.buffer = []
            self._changes.buffer_bytes = 0
        elif part.name in self._changes.added:
            del self._changes.added[part.name]
        else:
            self._changes.removed[part.name] = part

    def remove_rows(
        self,
        condition: pl.Expr | Callable[[pl.DataFrame], pl.Series],
        reads: Iterable[str] = (),
        within: ValueRanges | None = None,
    ) -> int:
        """Rewrite the parts that have matching rows without them, and return how many rows matched.

        `reads` names the columns that a `condition` function needs. Parts outside the ranges `within` are skipped.
        """
        needed = {BATCH, *(condition.meta.root_names() if isinstance(condition, pl.Expr) else reads)}
        count = 0
        for part in self.parts(within):
            rows = self.scan(part)
            inputs = rows.select(name for name in rows.collect_schema() if name in needed).collect()
            if isinstance(condition, pl.Expr):
                matches = inputs.select(condition.fill_null(False)).to_series()
            else:
                matches = condition(inputs)
            if not matches.any():
                continue
            count += int(matches.sum())
            hidden = self._changes.hidden
            if part and hidden is not None and part.name not in hidden:
                hidden[part.name] = matches.arg_true()
            else:
                self._replace_part(part, rows.collect().filter(~matches))
        return count

    @contextmanager
    def deferring_removals(self) -> Iterator[None]:
        """Within the block, `remove_rows` only hides rows. So a file that is also updated is rewritten only once.

        If the block raises, a savepoint around it must roll it back.
        """
        self._changes.hidden = {}
        yield
        for part in self.parts():
            if part and part.name in self._changes.hidden:
                self._replace_part(part, self.scan(part).collect())
        self._changes.hidden = None

    def _replace_part(self, part: TablePart, rows: pl.DataFrame) -> None:
        self.remove_part(part)
        self.add_rows([rows])

    def clear_column(self, name: str) -> None:
        """Drop an untyped column from the data files before it gets its first type.

        We never write such a column, but another tool's compaction may have written its nulls as text.
        """
        other_columns = {other: column for other, column in self.columns.items() if other != name}
        for part in self.parts():
            if part is not None and name in scan_parquet([self._path(part)]).collect_schema():
                self.remove_part(part)
                self.add_rows([self.scan(part, columns=other_columns).collect()])

    def compact(self, files: Sequence[DataFile]) -> None:
        """Merge small files, in the order of their batches. This must be the last change before the commit."""
        self._is_only_compaction = not self.changes_rows
        for file in sorted(files, key=lambda file: file.bounds.get(BATCH, (0, 0))):
            rows = self.scan(file).collect()
            self.remove_part(file)
            self.add_rows([rows])

    def flush_buffer(self) -> None:
        if not self._changes.buffer:
            return
        write = self.write_file(self._take_buffer())
        try:
            self.add_files([write.result()])
        finally:
            wait([write])

    def _take_buffer(self) -> pl.DataFrame:
        rows = pl.concat(self._changes.buffer, how="diagonal")
        self.remove_part(None)
        return pl.DataFrame([rows[name] for name in (*self.columns, BATCH) if name in rows.columns])

    def finish_files(self) -> None:
        """Put every added file durably in place, and delete the files that were written but are no longer needed."""
        self.flush_buffer()
        while self._restored_from:
            name, source = self._restored_from.popitem()
            target = self._output_folder / name
            if source != target:
                source.copy_to(target)
                target.sync()
        for name in set(self._new_names) - {*self._changes.added, *self._changes.quarantine_files}:
            (self._output_folder / name).unlink()
        self._output_folder.sync()

    def _restore_files(self, other: Snapshot) -> None:
        """Take the data files of an earlier version as they are, or those of a backup as copies under new names."""
        is_same_table = other.folder == self.base.folder
        unchanged: set[str] = set()
        if is_same_table:
            unchanged = {file.name for file in self.base.files} & {file.name for file in other.files}
        self._changes.removed = {file.name: file for file in self.base.files if file.name not in unchanged}
        for file in other.files:
            if file.name not in unchanged:
                name = file.name if is_same_table else self._new_name()
                self._changes.added[name] = replace(file, name=name)
                self._restored_from[name] = other.folder / file.name

    def _path(self, file: DataFile) -> StoragePath:
        folder = self._output_folder if file.name in self._changes.added else self.base.folder
        return self._restored_from.get(file.name, folder / file.name)

    def _new_name(self, prefix: str = "") -> str:
        """One load's names sort in the order of writing, which lets an export keep the order of the rows."""
        sequence = f"{len(self._new_names):06x}"
        name = f"{prefix}{self.workspace.data_prefix}{sequence}{uuid.uuid4().hex[:12]}.parquet"
        self._new_names.append(name)
        return name
