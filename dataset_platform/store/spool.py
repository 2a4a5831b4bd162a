"""A file's conformed rows while they wait to be applied: in memory if they are few, else on disk."""

import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from dataset_platform.schema.columns import LINE

MAX_MEMORY_BYTES = 32 * 2**20


class Spool:
    def __init__(self, scratch: Path) -> None:
        self.count = 0
        self._folder = scratch / uuid.uuid4().hex
        self._blocks: list[pl.DataFrame] = []
        self._paths: list[Path] = []
        self._bytes = 0.0

    def add(self, block: pl.DataFrame) -> None:
        self.count += block.height
        self._blocks.append(block)
        self._bytes += block.estimated_size()
        while self._bytes > MAX_MEMORY_BYTES and self._blocks:
            self._folder.mkdir(exist_ok=True)
            self._paths.append(self._folder / f"{len(self._paths)}.arrow")
            with self._paths[-1].open("xb") as file:
                self._blocks.pop(0).write_ipc(file)

    def scan(self) -> pl.LazyFrame:
        if self._paths:
            return pl.scan_ipc(self._paths, glob=False, hive_partitioning=False)
        return pl.concat(self._blocks).lazy()

    def chunks(self) -> Iterator[pl.DataFrame]:
        yield from self._blocks
        for path in self._paths:
            with path.open("rb") as file:
                yield pl.read_ipc(file)

    def remove(self, lines: pl.Series) -> pl.DataFrame:
        """Take the rows of these lines out, and return them."""
        rest, removed = Spool(self._folder.parent), []
        for block in self.chunks():
            leaves = block[LINE].is_in(lines.implode())
            removed.append(block.filter(leaves))
            rest.add(block.filter(~leaves))
        self.clear()
        vars(self).update(vars(rest))
        return pl.concat(removed)

    def clear(self) -> None:
        if self._paths:
            shutil.rmtree(self._folder, ignore_errors=True)
        self.count, self._blocks, self._paths, self._bytes = 0, [], [], 0
