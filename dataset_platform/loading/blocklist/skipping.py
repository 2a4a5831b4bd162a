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
from dataset_platform.conform.file import ConformResult, ConformTarget, conform
from dataset_platform.errors import Rejected
from dataset_platform.loading.blocklist.matching import BlocklistMatcher
from dataset_platform.readers.reading import TOMBSTONE_PREFIX, JsonScalars, ParsedFile, RawChunk
from dataset_platform.readers.remainder import RemainderTable, write_remainder_archive
from dataset_platform.sources.files import SourceFile
from dataset_platform.store.blocklist import Blocklist
from dataset_platform.store.draft import PendingCommit


class BlockedRowSkipper:
    """For one table of a file. What it has found stands even if the file is rejected."""

    def __init__(
        self, blocked: BlocklistMatcher, file: SourceFile, original: ParsedFile, added: Mapping[str, pl.Expr]
    ) -> None:
        self._blocked, self._file, self._added = blocked, file, added
        self.original = original
        """The table as it came. That of a pull may end with a column of removals."""
        self.reading = original
        """After `conform`, its rows without the blocked ones."""
        self._lines = pl.Series(dtype=pl.Int64)
        self._names: list[str] = []

    def conform(
        self, reading: ParsedFile, target: ConformTarget, result: ConformResult, progress: Callable[[int], None]
    ) -> None:
        """A table with blocked rows is read again without them, so that they cause no error, note or type."""
        self.reading, target = reading, replace(target, find_blocked=partial(self._find, result))
        while True:
            result.blocked_lines.clear()
            try:
                conform(self.reading, target, result, progress)
            except Rejected:
                if not result.blocked_lines:
                    raise
            self._names = result.column_names
            if not result.blocked_lines:
                return
            self._file.has_blocked_rows = True
            self._lines = pl.concat([self._lines, *result.blocked_lines]).unique()
            result.blocked = len(self._lines)
            whole = self.reading.with_full_schema()
            self.reading = _without(replace(whole, inferred_formats=_proven(whole, result)), self._lines)

    def remainder(self) -> RemainderTable:
        """What may be kept of the table as an original."""
        has_removals = self._file.is_pull and any(
            header.startswith(TOMBSTONE_PREFIX) for header in self.original.headers[-1:]
        )
        removals = self._blocked.in_removals(self.original, self._names) if has_removals else ()
        without = pl.concat([self._lines, *(lines.cast(pl.Int64) for lines in removals)])
        return RemainderTable(self.original, without, self.reading.inferred_formats)

    def _find(self, result: ConformResult, reading: ParsedFile, block: RawChunk, rows: pl.DataFrame) -> pl.Series:
        return self._blocked.in_block(reading, self._added, block, result.column_names, rows)


class BlocklistFilter:
    """What one attempt of a load needs to keep the rows of erased people out."""

    def __init__(self, blocklist: Blocklist, draft: PendingCommit, config: DatasetConfig) -> None:
        self._blocked = BlocklistMatcher(blocklist, draft, config)

    def skipper(self, file: SourceFile, reading: ParsedFile, added: Mapping[str, pl.Expr]) -> BlockedRowSkipper:
        return BlockedRowSkipper(self._blocked, file, reading, added)

    def remainder(self, skippers: Sequence[BlockedRowSkipper], scratch: Path) -> Path | None:
        """Writes a file's other rows, to be kept in place of the file. None if the file may be kept whole."""
        tables = [skipper.remainder() for skipper in skippers]
        if not any(len(table.excluded_lines) for table in tables):
            return None
        path = scratch / f"{uuid.uuid4().hex}.zip"
        write_remainder_archive(tables, path)
        return path


def _proven(reading: ParsedFile, result: ConformResult) -> dict[str, str]:
    """By header. A blocked row may be the only one that proves how the file writes its dates or numbers."""
    headers = dict(zip(result.column_names, reading.headers, strict=False))
    return {
        **reading.inferred_formats,
        **{headers[name]: way for name, way in result.inferred_formats.items() if name in headers},
    }


def _without(reading: ParsedFile, lines: pl.Series) -> ParsedFile:
    def blocks() -> Iterator[RawChunk]:
        for block in reading.chunks():
            stays = ~block.lines.cast(pl.Int64).is_in(lines.implode())
            broken_stays = ~pl.Series([row.line for row in block.malformed], dtype=pl.Int64).is_in(lines.implode())
            yield RawChunk(
                [_filtered(column, stays) for column in block.columns],
                block.lines.filter(stays),
                {position: is_native.filter(stays) for position, is_native in block.native.items()},
                list(compress(block.malformed, broken_stays)),
            )

    return replace(reading, chunks=blocks, hinted_chunks=None, corrected_schema=lambda: None)


def _filtered(column: pl.Series | JsonScalars | list[Any], stays: pl.Series) -> pl.Series | JsonScalars | list[Any]:
    if isinstance(column, JsonScalars):
        return JsonScalars(column.text.filter(stays), column.native.filter(stays))
    return list(compress(column, stays)) if isinstance(column, list) else column.filter(stays)
