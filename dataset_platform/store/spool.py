"""A temporary buffer of rows that spills to disk."""

import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from dataset_platform.schema.columns import LINE

MAX_MEMORY_BYTES = 32 * 2**20


class Spool:
    """Rows that wait to be applied or checked: in memory while they are few, else in Arrow files under `scratch`.

    Either all chunks are in memory, or all are on disk.
    """

    def __init__(self, scratch: Path) -> None:
        self.count = 0
        self._folder = scratch / uuid.uuid4().hex
        self._in_memory: list[pl.DataFrame] = []
        self._paths: list[Path] = []
        self._bytes = 0.0

    def add(self, chunk: pl.DataFrame) -> None:
        self.count += chunk.height
        self._in_memory.append(chunk)
        self._bytes += chunk.estimated_size()
        while self._bytes > MAX_MEMORY_BYTES and self._in_memory:
            self._folder.mkdir(exist_ok=True)
            path = self._folder / f"{len(self._paths)}.arrow"
            self._paths.append(path)
            with path.open("xb") as file:
                self._in_memory.pop(0).write_ipc(file)

    def scan(self) -> pl.LazyFrame:
        if self._paths:
            return pl.scan_ipc(self._paths, glob=False, hive_partitioning=False)
        return pl.concat(self._in_memory).lazy()

    def chunks(self) -> Iterator[pl.DataFrame]:
        yield from self._in_memory
        for path in self._paths:
            with path.open("rb") as file:
                yield pl.read_ipc(file)

    def remove(self, lines: pl.Series) -> pl.DataFrame:
        """Remove the rows with these line numbers, and return them."""
        remaining = Spool(self._folder.parent)
        removed = []
        for chunk in self.chunks():
            is_removed = chunk[LINE].is_in(lines.implode())
            removed.append(chunk.filter(is_removed))
            remaining.add(chunk.filter(~is_removed))
        self.clear()
        vars(self).update(vars(remaining))
        return pl.concat(removed)

    def clear(self) -> None:
        if self._paths:
            shutil.rmtree(self._folder, ignore_errors=True)
        self.count = 0
        self._in_memory = []
        self._paths = []
        self._bytes = 0
