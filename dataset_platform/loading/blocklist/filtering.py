"""Finds the rows of a delivery that are on the dataset's blocklist.

Takes the blocked rows out of a file, before anything is stored or said of them.
"""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import TypeAdapter

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.file import ConformResult, ConformTarget, conform
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import cells_as_text
from dataset_platform.errors import Rejected
from dataset_platform.loading.blocklist.hashing import SaltedHasher, canonical_text
from dataset_platform.readers.internal_formats import RemainderTable, write_remainder_archive
from dataset_platform.readers.json.codec import text_series
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, JsonScalars, ParsedFile, RawChunk
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import parse_type
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.blocklist import BlockedColumn, Blocklist, BlocklistEntry
from dataset_platform.store.pending_commit import PendingCommit

MIN_WORD_LENGTH = 6
"""In a row that cannot be split into its columns, a shorter value does not identify a person by itself."""
_STEPS = TypeAdapter[PrepareSteps](PrepareSteps)


@dataclass(frozen=True)
class _Group:
    """The sorted hashes of all entries that have these columns."""

    columns: tuple[BlockedColumn, ...]
    ignores_case: bool
    hashes: pl.Series


class BlocklistMatcher:
    """Compares rows as they would be stored: prepared, typed, and with their defaults and added columns."""

    def __init__(self, blocklist: Blocklist, draft: PendingCommit, config: DatasetConfig) -> None:
        self._draft, self._config, self._hasher = draft, config, SaltedHasher(blocklist.salt)
        by_layout = defaultdict[str, list[BlocklistEntry]](list)
        for entry in blocklist.entries:
            by_layout[entry.model_dump_json(include={"columns", "ignores_case"})].append(entry)
        all_hashes = draft.base.ledger.blocked_hashes()
        self._groups = []
        for entries in by_layout.values():
            hashes = all_hashes.filter(pl.col("entry").is_in([entry.id for entry in entries]))["hash"]
            self._groups.append(_Group(entries[0].columns, entries[0].ignores_case, hashes.unique().sort()))

    def in_block(
        self,
        reading: ParsedFile,
        added: Mapping[str, pl.Expr],
        block: RawChunk,
        names: Sequence[str],
        rows: pl.DataFrame,
    ) -> pl.Series:
        """The lines of the blocked rows. `names` are the columns of the headers, and `rows` the block once typed."""
        filling = {name: value for name, value in self._defaults().items() if _can_fill(rows, name, value)}
        rows = rows.with_columns(fill_defaults(filling, rows.columns)).with_columns(**added)
        found = [rows[LINE].clear()]
        for group in self._groups:
            positions = [_position(column, names, reading.headers) for column in group.columns]
            for texts in self._spellings(group, positions, names, block, rows):
                found.append(rows[LINE].filter(self._is_blocked(group, texts)))
            if block.malformed:
                found += self._in_broken_rows(group, positions, block, reading)
        return pl.concat([lines.cast(pl.Int64) for lines in found])

    def in_removals(self, reading: ParsedFile, names: Sequence[str]) -> Iterator[pl.Series]:
        """The lines in which a pull reports that a blocked key has left its source."""
        key = reading.headers.index(reading.headers[-1].removeprefix(TOMBSTONE_PREFIX))
        groups = [group for group in self._groups if [column.path for column in group.columns] == [names[key]]]
        for block in reading.chunks() if groups else ():
            for group in groups:
                keys = _as_at_erasure(cells_as_text(block.columns[-1]), group.columns[0])
                yield block.lines.filter(self._is_blocked(group, [keys]))

    def _defaults(self) -> dict[str, pl.Expr]:
        known = {name: column for name, column in self._config.columns.items() if name in self._draft.columns}
        return default_values(self._config.model_copy(update={"columns": known}), self._draft.columns)

    def _spellings(
        self, group: _Group, positions: list[int | None], names: Sequence[str], block: RawChunk, rows: pl.DataFrame
    ) -> Iterator[list[pl.Series]]:
        """The values as they are read today, and as they were read at the erasure if a column has changed since."""
        today, earlier, has_changed = [], [], False
        for column, position in zip(group.columns, positions, strict=True):
            name = column.name if position is None else names[position]
            values = _field(rows, name, column.fields)
            text = None if values is None else canonical_text(self._in_zone_of(column, values))
            today.append(text)
            if position is not None and not column.fields and self._has_changed(column, name, values):
                text = _as_at_erasure(cells_as_text(block.as_text().columns[position]), column)
                has_changed = True
            earlier.append(text)
        for texts in [today, earlier] if has_changed else [today]:
            if len(present := [text for text in texts if text is not None]) == len(texts):
                yield present

    def _has_changed(self, column: BlockedColumn, name: str, values: pl.Series | None) -> bool:
        if values is None or values.dtype != dtype_of(parse_type(column.type)):
            return True
        return tuple(self._config.preparation.get(name, ())) != _STEPS.validate_python(list(column.prepare))

    def _in_zone_of(self, column: BlockedColumn, values: pl.Series) -> pl.Series:
        """A column of times may have gained or lost its time zone."""
        zone, had_zone = self._config.source.format.timezone, column.type == "timestamp_tz"
        if not isinstance(values.dtype, pl.Datetime) or bool(values.dtype.time_zone) == had_zone:
            return values
        if had_zone:
            return values.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return values.dt.convert_time_zone(zone).dt.replace_time_zone(None)

    def _in_broken_rows(
        self, group: _Group, positions: list[int | None], block: RawChunk, reading: ParsedFile
    ) -> Iterator[pl.Series]:
        """Such a row is blocked if it has the values in their places, or one long blocked text anywhere."""
        texts = text_series([row.text for row in block.malformed])
        broken = pl.DataFrame({LINE: [row.line for row in block.malformed], "text": texts})
        if (delimiter := reading.dialect.get("delimiter")) and None not in positions:
            fields = broken["text"].str.split(delimiter)
            cells = [
                fields.list.get(position or 0, null_on_oob=True).str.strip_chars(' "\r\n') for position in positions
            ]
            yield broken[LINE].filter(self._is_blocked(group, list(map(_as_at_erasure, cells, group.columns))))
        if len(group.columns) == 1 and group.columns[0].type == "string":
            words = broken.with_columns(pl.col("text").str.extract_all(r'[^,;|"\t\r\n]+')).explode("text")
            words = words.with_columns(pl.col("text").str.strip_chars())
            words = words.filter(pl.col("text").str.len_chars() >= MIN_WORD_LENGTH)
            yield words[LINE].filter(self._is_blocked(group, [_as_at_erasure(words["text"], group.columns[0])]))

    def _is_blocked(self, group: _Group, texts: Sequence[pl.Series]) -> pl.Series:
        """By binary search, since `is_in` would index the whole list again for each block."""
        hashes = self._hasher.hashes(texts, group.ignores_case).fill_null("")
        places = group.hashes.search_sorted(hashes).clip(upper_bound=len(group.hashes) - 1)
        return group.hashes.gather(places) == hashes


def _can_fill(rows: pl.DataFrame, name: str, default: pl.Expr) -> bool:
    return name not in rows.columns or rows[name].dtype == pl.select(default).dtypes[0]


def _position(column: BlockedColumn, names: Sequence[str], headers: Sequence[str]) -> int | None:
    """Among the file's columns. One that was renamed since the erasure is known by its header."""
    if column.name in names:
        return names.index(column.name)
    wanted = loose_name(column.header or column.name)
    return next((position for position, header in enumerate(headers) if loose_name(header) == wanted), None)


def _field(rows: pl.DataFrame, name: str, fields: Sequence[str]) -> pl.Series | None:
    values: pl.Series | None = rows.get_column(name, default=None)
    for field in fields:
        if values is None or not isinstance(values.dtype, pl.Struct) or field not in values.struct.fields:
            return None
        values = values.struct.field(field)
    return values


def _as_at_erasure(cells: pl.Series, column: BlockedColumn) -> pl.Series:
    """The canonical text of a file's cells, under the preparation that the column had."""
    text = apply_steps(cells, _STEPS.validate_python(list(column.prepare))).values
    if parse_type(column.type).is_number:
        return text.str.replace(r"^(-?[0-9]+\.[0-9]*?)0*$", "${1}").str.strip_suffix(".")
    return text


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
