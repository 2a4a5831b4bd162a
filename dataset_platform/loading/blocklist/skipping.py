"""Takes the blocked rows out of a file, before anything is stored or said of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import polars as pl

from dataset_platform.conform.file import Conformed, Target, conform
from dataset_platform.errors import Rejected
from dataset_platform.loading.blocklist.matching import BlockedRows
from dataset_platform.readers.reading import Block, Reading, Scalars
from dataset_platform.readers.remainder import RemainderTable


@dataclass
class BlockedRowSkipper:
    """For one table of a file. What it has found stands even if the file is rejected."""

    blocked: BlockedRows
    original: Reading
    """The file as it came. That of a pull includes its column of removals."""
    reading: Reading
    """Its rows, without the blocked ones once `conform` has found any."""
    added: Mapping[str, pl.Expr]

    def __post_init__(self) -> None:
        self.lines = pl.Series(dtype=pl.Int64)

    def conform(self, target: Target, result: Conformed, progress: Callable[[int], None]) -> None:
        """A file with blocked rows is read again without them, so that they cause no error, note or type."""
        while True:
            result.blocked.clear()
            try:
                conform(self.reading, replace(target, find_blocked=partial(self._find, result)), result, progress)
            except Rejected:
                if not result.blocked:
                    raise
            if not result.blocked:
                return
            self.lines = pl.concat([self.lines, *result.blocked]).unique()
            whole = self.reading.certain()
            self.reading = _without(replace(whole, proven=_proven(whole, result)), self.lines)

    def remainder(self, result: Conformed, has_removals: bool) -> RemainderTable:
        """What may be kept of the table as an original."""
        removals = self.blocked.in_removals(self.original, result.names) if has_removals else ()
        lines = pl.concat([self.lines, *(lines.cast(pl.Int64) for lines in removals)])
        return RemainderTable(self.original, lines, _proven(self.reading, result))

    def _find(self, result: Conformed, reading: Reading, block: Block, rows: pl.DataFrame) -> pl.Series:
        return self.blocked.in_block(reading, self.added, block, result.names, rows)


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
