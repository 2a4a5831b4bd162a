"""Takes the blocked rows out of a file, before anything is stored or said of them."""

import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.conform.file import Conformed, Target, conform
from dataset_platform.errors import Rejected
from dataset_platform.loading.blocklist.matching import BlockedRows
from dataset_platform.readers.reading import REMOVAL, Block, Reading, Scalars
from dataset_platform.readers.remainder import RemainderTable, write_remainder_archive
from dataset_platform.sources.files import SourceFile
from dataset_platform.store.blocklist import Blocklist
from dataset_platform.store.draft import Draft


class BlockedRowSkipper:
    """For one table of a file. What it has found stands even if the file is rejected."""

    def __init__(self, blocked: BlockedRows, file: SourceFile, original: Reading, added: Mapping[str, pl.Expr]) -> None:
        self._blocked, self._file, self._added = blocked, file, added
        self.original = original
        """The table as it came. That of a pull may end with a column of removals."""
        self.reading = original
        """After `conform`, its rows without the blocked ones."""
        self._lines = pl.Series(dtype=pl.Int64)
        self._names: list[str] = []

    def conform(self, reading: Reading, target: Target, result: Conformed, progress: Callable[[int], None]) -> None:
        """A table with blocked rows is read again without them, so that they cause no error, note or type."""
        self.reading, target = reading, replace(target, find_blocked=partial(self._find, result))
        while True:
            result.blocked_lines.clear()
            try:
                conform(self.reading, target, result, progress)
            except Rejected:
                if not result.blocked_lines:
                    raise
            self._names = result.names
            if not result.blocked_lines:
                return
            self._file.has_blocked_rows = True
            self._lines = pl.concat([self._lines, *result.blocked_lines]).unique()
            result.blocked = len(self._lines)
            whole = self.reading.certain()
            self.reading = _without(replace(whole, proven=_proven(whole, result)), self._lines)

    def remainder(self) -> RemainderTable:
        """What may be kept of the table as an original."""
        has_removals = self._file.is_pull and any(header.startswith(REMOVAL) for header in self.original.headers[-1:])
        removals = self._blocked.in_removals(self.original, self._names) if has_removals else ()
        without = pl.concat([self._lines, *(lines.cast(pl.Int64) for lines in removals)])
        return RemainderTable(self.original, without, self.reading.proven)

    def _find(self, result: Conformed, reading: Reading, block: Block, rows: pl.DataFrame) -> pl.Series:
        return self._blocked.in_block(reading, self._added, block, result.names, rows)


class BlocklistFilter:
    """What one attempt of a load needs to keep the rows of erased people out."""

    def __init__(self, blocklist: Blocklist, draft: Draft, config: DatasetConfig) -> None:
        self._blocked = BlockedRows(blocklist, draft, config)

    def skipper(self, file: SourceFile, reading: Reading, added: Mapping[str, pl.Expr]) -> BlockedRowSkipper:
        return BlockedRowSkipper(self._blocked, file, reading, added)

    def remainder(self, skippers: Sequence[BlockedRowSkipper], scratch: Path) -> Path | None:
        """Writes a file's other rows, to be kept in place of the file. None if the file may be kept whole."""
        tables = [skipper.remainder() for skipper in skippers]
        if not any(len(table.without) for table in tables):
            return None
        path = scratch / f"{uuid.uuid4().hex}.zip"
        write_remainder_archive(tables, path)
        return path


def _proven(reading: Reading, result: Conformed) -> dict[str, str]:
    """By header. A blocked row may be the only one that proves how the file writes its dates or numbers."""
    headers = dict(zip(result.names, reading.headers, strict=False))
    return {**reading.proven, **{headers[name]: way for name, way in result.proofs.items() if name in headers}}


def _without(reading: Reading, lines: pl.Series) -> Reading:
    def blocks() -> Iterator[Block]:
        for block in reading.blocks():
            stays = ~block.lines.cast(pl.Int64).is_in(lines.implode())
            broken_stays = ~pl.Series([row.line for row in block.broken], dtype=pl.Int64).is_in(lines.implode())
            yield Block(
                [_filtered(column, stays) for column in block.columns],
                block.lines.filter(stays),
                {position: is_native.filter(stays) for position, is_native in block.native.items()},
                list(compress(block.broken, broken_stays)),
            )

    return replace(reading, blocks=blocks, quick_blocks=None, corrected=lambda: None)


def _filtered(column: pl.Series | Scalars | list[Any], stays: pl.Series) -> pl.Series | Scalars | list[Any]:
    if isinstance(column, Scalars):
        return Scalars(column.text.filter(stays), column.native.filter(stays))
    return list(compress(column, stays)) if isinstance(column, list) else column.filter(stays)
