"""Finds the rows of a delivery that are on the blocklist, and drops them before anything is stored or reported."""

import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import PrepareSteps
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.file import ConformTarget
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import cells_as_text
from dataset_platform.errors import Rejected
from dataset_platform.loading.blocklist.hashing import MIN_WORD_LENGTH, SaltedHasher, canonical_text
from dataset_platform.loading.conformed_rows import ConformedRows, has_tombstones
from dataset_platform.readers.internal_formats import RemainderTable, write_remainder_archive
from dataset_platform.readers.json.codec import text_series
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, JsonScalars, ParsedFile, RawChunk, RawColumn
from dataset_platform.schema.columns import LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.names import loose_name
from dataset_platform.schema.types import STRING, TIMESTAMP_TZ, parse_type
from dataset_platform.store.ledger.blocklist import BlockedColumn, Blocklist, BlocklistEntry
from dataset_platform.store.ledger.ledger import Ledger
from dataset_platform.store.pending_commit import PendingCommit

_STEPS = TypeAdapter[PrepareSteps](PrepareSteps)


@dataclass(frozen=True)
class _HashGroup:
    """The sorted hashes of all blocklist entries that have these columns."""

    columns: tuple[BlockedColumn, ...]
    ignores_case: bool
    hashes: pl.Series
    hasher: SaltedHasher


def _hash_groups(blocklist: Blocklist, ledger: Ledger) -> Iterator[_HashGroup]:
    hasher = SaltedHasher(blocklist.salt)
    entries_by_columns = defaultdict[str, list[BlocklistEntry]](list)
    for entry in blocklist.entries:
        entries_by_columns[entry.model_dump_json(include={"columns", "ignores_case"})].append(entry)
    all_hashes = ledger.blocked_hashes()
    for entries in entries_by_columns.values():
        hashes = all_hashes.filter(pl.col("entry").is_in([entry.id for entry in entries]))["hash"]
        yield _HashGroup(entries[0].columns, entries[0].ignores_case, hashes.unique().sort(), hasher)


class BlocklistMatcher:
    """Finds blocked rows. It sees rows as they would be stored: prepared, typed, with defaults and added columns."""

    def __init__(
        self, blocklists: Sequence[tuple[Blocklist, Ledger]], pending: PendingCommit, config: DatasetConfig
    ) -> None:
        self._pending = pending
        self._config = config
        self._groups = [group for blocklist, ledger in blocklists for group in _hash_groups(blocklist, ledger)]

    def blocked_lines(
        self,
        parsed: ParsedFile,
        chunk: RawChunk,
        typed_rows: pl.DataFrame,
        column_names: Sequence[str],
        added_values: Mapping[str, pl.Expr],
    ) -> pl.Series:
        """The lines of the blocked rows of one chunk. `column_names` has the column of each header."""
        defaults = {name: value for name, value in self._defaults().items() if _can_fill(typed_rows, name, value)}
        rows = typed_rows.with_columns(fill_defaults(defaults, typed_rows.columns)).with_columns(**added_values)
        matches = [rows[LINE].clear()]
        for group in self._groups:
            positions = [_position_in_file(column, column_names, parsed.headers) for column in group.columns]
            for texts in self._canonical_texts(group, positions, column_names, chunk, rows):
                matches.append(rows[LINE].filter(self._is_blocked(group, texts)))
            if chunk.malformed:
                matches += self._blocked_malformed_lines(group, positions, chunk, parsed)
        return pl.concat([lines.cast(pl.Int64) for lines in matches])

    def blocked_tombstone_lines(self, pull: ParsedFile, column_names: Sequence[str]) -> Iterator[pl.Series]:
        """The lines in which a pull reports that a blocked key was deleted from its source."""
        key = column_names[pull.headers.index(pull.headers[-1].removeprefix(TOMBSTONE_PREFIX))]
        groups = [group for group in self._groups if [column.path for column in group.columns] == [key]]
        if not groups:
            return
        for chunk in pull.chunks():
            for group in groups:
                keys = _text_as_at_erasure(cells_as_text(chunk.columns[-1]), group.columns[0])
                yield chunk.lines.filter(self._is_blocked(group, [keys])).cast(pl.Int64)

    def _defaults(self) -> dict[str, pl.Expr]:
        """The defaults of the columns that the table has already."""
        stored = {name: column for name, column in self._config.columns.items() if name in self._pending.columns}
        return default_values(self._config.model_copy(update={"columns": stored}), self._pending.columns)

    def _canonical_texts(
        self,
        group: _HashGroup,
        positions: list[int | None],
        column_names: Sequence[str],
        chunk: RawChunk,
        rows: pl.DataFrame,
    ) -> Iterator[list[pl.Series]]:
        """The group's columns as they are read today and, if one has changed since, as they were at the erasure."""
        today = []
        at_erasure = []
        has_changed = False
        for column, position in zip(group.columns, positions, strict=True):
            name = column.name if position is None else column_names[position]
            values = _values_at(rows, name, column.fields)
            text = None if values is None else canonical_text(self._in_time_zone_of(column, values))
            today.append(text)
            if position is not None and not column.fields and self._has_changed(column, name, values):
                text = _text_as_at_erasure(cells_as_text(chunk.as_text().columns[position]), column)
                has_changed = True
            at_erasure.append(text)
        variants = [today, at_erasure] if has_changed else [today]
        for texts in variants:
            present = [text for text in texts if text is not None]
            if len(present) == len(texts):
                yield present

    def _has_changed(self, column: BlockedColumn, name: str, values: pl.Series | None) -> bool:
        """Whether the column has another type or other preparation steps than at the erasure."""
        if values is None or values.dtype != dtype_of(parse_type(column.type)):
            return True
        return tuple(self._config.preparation.get(name, ())) != _STEPS.validate_python(list(column.prepare))

    def _in_time_zone_of(self, column: BlockedColumn, values: pl.Series) -> pl.Series:
        """A column of timestamps may have gained or lost its time zone since the erasure."""
        zone = self._config.source.format.timezone
        had_zone = column.type == str(TIMESTAMP_TZ)
        if not isinstance(values.dtype, pl.Datetime) or bool(values.dtype.time_zone) == had_zone:
            return values
        if had_zone:
            return values.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        return values.dt.convert_time_zone(zone).dt.replace_time_zone(None)

    def _blocked_malformed_lines(
        self, group: _HashGroup, positions: list[int | None], chunk: RawChunk, parsed: ParsedFile
    ) -> Iterator[pl.Series]:
        """A malformed row is blocked if it has the values in their places, or one long blocked text anywhere."""
        texts = text_series([row.text for row in chunk.malformed])
        malformed = pl.DataFrame({LINE: [row.line for row in chunk.malformed], "text": texts})
        delimiter = parsed.dialect.get("delimiter")
        known_positions = [position for position in positions if position is not None]
        if delimiter and len(known_positions) == len(positions):
            fields = malformed["text"].str.split(delimiter)
            cells = [
                fields.list.get(position, null_on_oob=True).str.strip_chars(' "\r\n') for position in known_positions
            ]
            yield malformed[LINE].filter(self._is_blocked(group, list(map(_text_as_at_erasure, cells, group.columns))))
        if len(group.columns) == 1 and group.columns[0].type == str(STRING):
            words = malformed.with_columns(pl.col("text").str.extract_all(r'[^,;|"\t\r\n]+')).explode("text")
            words = words.with_columns(pl.col("text").str.strip_chars())
            words = words.filter(pl.col("text").str.len_chars() >= MIN_WORD_LENGTH)
            yield words[LINE].filter(self._is_blocked(group, [_text_as_at_erasure(words["text"], group.columns[0])]))

    def _is_blocked(self, group: _HashGroup, texts: Sequence[pl.Series]) -> pl.Series:
        """By binary search, since `is_in` would index the whole list again for each chunk."""
        hashes = group.hasher.hashes(texts, ignores_case=group.ignores_case).fill_null("")
        places = group.hashes.search_sorted(hashes).clip(upper_bound=len(group.hashes) - 1)
        return group.hashes.gather(places) == hashes


class BlockedRowFilter:
    """Reads one table of an item without its blocked rows. What it has found stands even if the item is rejected."""

    def __init__(self, matcher: BlocklistMatcher, original: ParsedFile, added_values: Mapping[str, pl.Expr]) -> None:
        """`original` is the table as it came. That of a pull still has its tombstones."""
        self._matcher = matcher
        self._original = original
        self._added_values = added_values
        self._blocked_lines = pl.Series(dtype=pl.Int64)
        self._column_names: list[str] = []
        self.filtered = original
        """After `read`, the table without its blocked rows."""

    @property
    def has_blocked_rows(self) -> bool:
        return len(self._blocked_lines) > 0

    def read(
        self,
        parsed: ParsedFile,
        target: ConformTarget,
        rows: ConformedRows,
        progress: Callable[[int], None] | None = None,
    ) -> None:
        """As `ConformedRows.read`. If there are blocked rows, it reads the table again without them.

        That way they cause no error or note, and have no say in a column's type.
        """

        def find_blocked(table: ParsedFile, chunk: RawChunk, typed_rows: pl.DataFrame) -> pl.Series:
            return self._matcher.blocked_lines(table, chunk, typed_rows, rows.file.column_names, self._added_values)

        target = replace(target, find_blocked=find_blocked)
        self.filtered = parsed
        while True:
            try:
                rows.read(self.filtered, target, progress)
            except Rejected:
                if not rows.blocked_lines:
                    raise
            self._column_names = rows.file.column_names
            if not rows.blocked_lines:
                return
            self._blocked_lines = pl.concat([self._blocked_lines, *rows.blocked_lines]).unique()
            rows.blocked_count = len(self._blocked_lines)
            # A blocked row may be the only one that shows how the file writes its dates or numbers.
            table = self.filtered.with_full_schema()
            table = replace(table, inferred_formats=rows.formats_by_header(table))
            self.filtered = _without_lines(table, self._blocked_lines)

    def remainder(self, *, is_pull: bool) -> RemainderTable:
        """What may be kept of the table as an original."""
        excluded = [self._blocked_lines]
        if is_pull and has_tombstones(self._original):
            excluded += self._matcher.blocked_tombstone_lines(self._original, self._column_names)
        return RemainderTable(self._original, pl.concat(excluded), self.filtered.inferred_formats)


def write_unblocked_rows(filters: Sequence[BlockedRowFilter], scratch: Path, *, is_pull: bool) -> Path | None:
    """Write an item's other rows, to be kept in place of its original. None if the original may be kept whole."""
    tables = [row_filter.remainder(is_pull=is_pull) for row_filter in filters]
    if not any(len(table.excluded_lines) for table in tables):
        return None
    path = scratch / f"{uuid.uuid4().hex}.zip"
    write_remainder_archive(tables, path)
    return path


def _can_fill(rows: pl.DataFrame, name: str, default: pl.Expr) -> bool:
    return name not in rows.columns or rows[name].dtype == pl.select(default).dtypes[0]


def _position_in_file(column: BlockedColumn, column_names: Sequence[str], headers: Sequence[str]) -> int | None:
    """A column that was renamed since the erasure is found by its header."""
    if column.name in column_names:
        return column_names.index(column.name)
    wanted = set(map(loose_name, (column.header or column.name, *column.other_headers)))
    return next((position for position, header in enumerate(headers) if loose_name(header) in wanted), None)


def _values_at(rows: pl.DataFrame, name: str, fields: Sequence[str]) -> pl.Series | None:
    """A column, or a field inside it. None if the rows lack it."""
    values: pl.Series | None = rows.get_column(name, default=None)
    for field in fields:
        if values is None or not isinstance(values.dtype, pl.Struct) or field not in values.struct.fields:
            return None
        values = values.struct.field(field)
    return values


def _text_as_at_erasure(cells: pl.Series, column: BlockedColumn) -> pl.Series:
    """The canonical text of a file's cells, under the preparation steps that the column had at the erasure."""
    text = apply_steps(cells, _STEPS.validate_python(list(column.prepare))).values
    if parse_type(column.type).is_number:
        return text.str.replace(r"^(-?[0-9]+\.[0-9]*?)0*$", "${1}").str.strip_suffix(".")
    return text


def _without_lines(parsed: ParsedFile, lines: pl.Series) -> ParsedFile:
    def chunks() -> Iterator[RawChunk]:
        for chunk in parsed.chunks():
            is_kept = ~chunk.lines.cast(pl.Int64).is_in(lines.implode())
            malformed_lines = pl.Series([row.line for row in chunk.malformed], dtype=pl.Int64)
            yield RawChunk(
                [_filter_column(column, is_kept) for column in chunk.columns],
                chunk.lines.filter(is_kept),
                {position: is_native.filter(is_kept) for position, is_native in chunk.native.items()},
                list(compress(chunk.malformed, ~malformed_lines.is_in(lines.implode()))),
            )

    return replace(parsed, chunks=chunks, hinted_chunks=None, corrected_schema=lambda: None)


def _filter_column(column: RawColumn, is_kept: pl.Series) -> RawColumn:
    if isinstance(column, JsonScalars):
        return JsonScalars(column.text.filter(is_kept), column.native.filter(is_kept))
    return column.filter(is_kept) if isinstance(column, pl.Series) else list(compress(column, is_kept))
