"""The data files that the next version of a table adds and removes. draft.py has its ledger and its commit."""

import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.storage.moving import copy_file
from dataset_platform.store import quarantine
from dataset_platform.store.delta.data_files import DataFile, scan_parquet, write_data_file
from dataset_platform.store.durable import sync
from dataset_platform.store.snapshot import Snapshot, scan_files
from dataset_platform.store.workspace import Workspace

ValueRanges = Mapping[str, tuple[Any, Any]]
TablePart = DataFile | None
"""A data file, or None for the rows that wait in memory to fill one."""


@dataclass
class RowChanges:
    added: dict[str, DataFile] = field(default_factory=dict)
    removed: dict[str, DataFile] = field(default_factory=dict)
    waiting: list[pl.DataFrame] = field(default_factory=list)
    waiting_bytes: float = 0
    rejects: tuple[str, ...] = ()


class PendingRows:
    def __init__(self, base: Snapshot, config: DatasetConfig, workspace: Workspace, file_bytes: int) -> None:
        self.base = base
        self.columns: Columns = dict(base.columns)
        self._config = config
        self.workspace = workspace
        self._folder = workspace.table_folder  # a preview's is not the table's
        self._rows = RowChanges()
        self._written: list[str] = []
        self._elsewhere: dict[str, Path] = {}
        """Added files that were not written here, with where they lie."""
        self._only_compacted = False
        self._file_bytes = file_bytes

    @property
    def changes_rows(self) -> bool:
        return bool(self._rows.added or self._rows.removed or self._rows.waiting)

    @property
    def row_count(self) -> int:
        rows = self._rows
        gained = sum(file.rows for file in rows.added.values()) + sum(frame.height for frame in rows.waiting)
        return self.base.row_count + gained - sum(file.rows for file in rows.removed.values())

    def parts(self, ranges: ValueRanges | None = None) -> list[TablePart]:
        """The parts that may hold values in all the ranges. Waiting rows come first, since `put` may write them."""
        stored = [file for file in self.base.files if file.name not in self._rows.removed]
        files = [
            file
            for file in (*stored, *self._rows.added.values())
            if all(file.may_contain(column, *bounds) for column, bounds in (ranges or {}).items())
        ]
        return [None, *files] if self._rows.waiting else [*files]

    def scan(self, *parts: TablePart, columns: Columns | None = None) -> pl.LazyFrame:
        paths = [self._path(part) for part in parts if part is not None]
        stored = scan_files(paths, columns or self.columns)
        if None not in parts:
            return stored
        self._rows.waiting = [pl.concat(self._rows.waiting, how="diagonal")]
        return pl.concat([stored, self._rows.waiting[0].lazy()], how="diagonal")

    def add_rows(self, frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            size = frame.estimated_size()
            if self._rows.waiting_bytes + size > self._file_bytes:
                self.flush_buffer()
            if frame.height:
                self._rows.waiting.append(frame)
                self._rows.waiting_bytes += size

    def write_file(self, rows: pl.DataFrame) -> DataFile:
        """The file is deleted again unless it is passed to `put_files`."""
        config = self._config
        if order := [name for name in config.index_columns if name in rows.columns]:
            rows = rows.sort(order, maintain_order=True)
        tracked = dict.fromkeys([BATCH, *config.key, *config.unique_columns, *config.index_columns])
        return write_data_file(rows, self._folder / self._new_name(), config.compression, tracked)

    def add_files(self, files: Sequence[DataFile]) -> None:
        self._rows.added |= {file.name: file for file in files}

    def quarantine_rows(self, invalid: pl.LazyFrame) -> None:
        name = self._new_name(f"{quarantine.QUARANTINE_FOLDER}/")
        quarantine.write_quarantine_file(invalid, self._folder / name)
        self._rows.rejects += (name,)

    def remove_part(self, part: TablePart) -> None:
        if part is None:
            self._rows.waiting, self._rows.waiting_bytes = [], 0
        elif self._rows.added.pop(part.name, None) is None:
            self._rows.removed[part.name] = part

    def clear_column(self, name: str) -> None:
        """Before a column takes its first type. Another tool's compaction may have written its nulls out as text."""
        others = {other: column for other, column in self.columns.items() if other != name}
        for part in self.parts():
            if part is not None and name in scan_parquet([self._path(part)]).collect_schema():
                self.remove_part(part)
                self.add_rows([self.scan(part, columns=others).collect()])

    def remove_rows(
        self,
        leaves: pl.Expr | Callable[[pl.DataFrame], pl.Series],
        reads: Iterable[str] = (),
        within: ValueRanges | None = None,
    ) -> int:
        """`reads` are the columns that a function needs."""
        names = leaves.meta.root_names() if isinstance(leaves, pl.Expr) else list(reads)
        count = 0
        for part in self.parts(within):
            rows = self.scan(part)
            deciding = rows.select(name for name in rows.collect_schema() if name in (*names, BATCH)).collect()
            leaving = (
                deciding.select(leaves.fill_null(False)).to_series()
                if isinstance(leaves, pl.Expr)
                else leaves(deciding)
            )
            if leaving.any():
                staying = rows.collect().filter(~leaving)
                self.remove_part(part)
                self.add_rows([staying])
                count += int(leaving.sum())
        return count

    def compact(self, files: Sequence[DataFile]) -> None:
        """Must be the draft's last step."""
        self._only_compacted = not self.changes_rows
        for file in sorted(files, key=lambda file: file.bounds.get(BATCH, (0, 0))):
            rows = self.scan(file).collect()
            self.remove_part(file)
            self.add_rows([rows])

    def flush_buffer(self) -> None:
        if not self._rows.waiting:
            return
        rows = pl.concat(self._rows.waiting, how="diagonal")
        rows = rows.select(*(name for name in self.columns if name in rows.columns), BATCH)
        file = self.write_file(rows)
        self._rows.added[file.name] = file
        self.remove_part(None)

    def finish_files(self) -> None:
        """Write what waits in memory or lies elsewhere, and delete the files that this draft wrote and then rewrote."""
        self.flush_buffer()
        while self._elsewhere:
            name, source = self._elsewhere.popitem()
            if source != self._folder / name:
                sync(copy_file(source, self._folder / name))
        for name in set(self._written) - {*self._rows.added, *self._rows.rejects}:
            (self._folder / name).unlink(missing_ok=True)
        sync(self._folder)

    def _path(self, file: DataFile) -> Path:
        folder = self._folder if file.name in self._rows.added else self.base.folder
        return self._elsewhere.get(file.name, folder / file.name)

    def _new_name(self, folder: str = "") -> str:
        """The names of a load sort as they were written, which lets an export keep the order of its rows."""
        ending = f"{len(self._written):06x}{uuid.uuid4().hex[:12]}"
        self._written.append(name := f"{folder}{self.workspace.data_prefix}{ending}.parquet")
        return name
