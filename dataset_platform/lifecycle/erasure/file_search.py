"""Searches a kept original, a dropzone file or the quarantine for the rows that an erasure matches.

A file is read as a load would read it, under each of the settings that the table's rows may have come from.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import DEFAULT_LATEST_YEAR, Format
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.file import ConformTarget
from dataset_platform.errors import ConfigError, PgpSetupError, Rejected
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.raw_text import rows_as_text
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import Loadable
from dataset_platform.loading.file_loader import added_column_values
from dataset_platform.loading.prepared_keys import steps_added_since
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.readers import formats
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.internal_formats import RemainderTable
from dataset_platform.readers.parsed_file import TOMBSTONE_PREFIX, ParsedFile, RawChunk
from dataset_platform.schema.columns import BATCH, LINE, Column
from dataset_platform.store.ledger.ledger import LedgerEntry

_JSON_STRING = r'"(?:[^"\\]|\\.)*"'
_KEY_AND_VALUE = rf"({_JSON_STRING}\s*:)\s*(?:{_JSON_STRING}|null)"


@dataclass
class FileMatches:
    """The matching rows in one table of a file."""

    parsed_file: ParsedFile
    settings: Format
    """Those that it was read with."""
    inferred_formats: dict[str, str]
    """By header, the number and date formats that the table has shown."""
    is_decrypted: bool
    """Whether it came out of a PGP message, so that its remainder must be encrypted."""
    lines: pl.Series = field(default_factory=lambda: pl.Series(LINE, [], pl.Int64))
    keys: list[pl.DataFrame] = field(default_factory=list)
    ignored_positions: list[int] = field(default_factory=list)
    """Of the columns that the file has and the table lacks, as with `extra_columns: ignore`."""
    lines_to_clear: pl.Series = field(default_factory=lambda: pl.Series(LINE, [], pl.Int64))
    """The rows that have the values in those columns. They may be other people's, so they lose only those cells."""
    has_match: bool = False
    """Whether the file has any, under any settings. It may be true although `lines` is empty."""

    def remainder(self) -> RemainderTable:
        """What is left of the table without the matches."""

        def chunks() -> Iterator[RawChunk]:
            return map(self._without_cleared_cells, self.parsed_file.chunks())

        cleared = replace(self.parsed_file, chunks=chunks, hinted_chunks=None, corrected_schema=lambda: None)
        return RemainderTable(cleared, self.lines, self.inferred_formats)

    def _without_cleared_cells(self, chunk: RawChunk) -> RawChunk:
        is_kept = ~chunk.lines.is_in(self.lines_to_clear.implode())
        if is_kept.all():
            return chunk
        columns = list(chunk.columns)
        for position in self.ignored_positions:
            cells = columns[position]
            if isinstance(cells, pl.Series):
                columns[position] = null_unless(cells, is_kept)
            else:
                columns[position] = [cell if keeps else None for cell, keeps in zip(cells, is_kept, strict=True)]
        return replace(chunk, columns=columns)


def search_file(
    context: LoadContext, matcher: RowMatcher, file: Loadable, entries: list[LedgerEntry]
) -> list[FileMatches] | None:
    """The matches in each table of the file, or None if no settings can read it.

    `entries` are those of the file's loads, if it was loaded. The tables are as the first settings that work read them.
    """
    result: list[FileMatches] | None = None
    entries = _with_leading_entry(context, entries)
    for config in candidate_configs(context, entries):
        try:
            try:
                tables = list(_search_tables(context, matcher, file, entries, config))
            except Rejected:
                tables = list(_search_tables(context, matcher, file, entries, _with_doubtful_rows(config)))
        except (Rejected, PgpSetupError):
            continue
        result = result or tables
        has_matching_rows = any(len(table.lines) > 0 for table in tables)
        for table, other in zip(result, tables, strict=False):
            table.has_match |= has_matching_rows
            if other is not table and other.parsed_file.headers == table.parsed_file.headers:
                table.lines = pl.concat([table.lines, other.lines])
                table.keys += other.keys
    return result


def matching_quarantined_lines(matcher: RowMatcher, records: pl.DataFrame) -> pl.Series:
    """The lines of the matching rows among quarantine records.

    A row that could not be split, or whose invalid value is one that the condition reads, is searched as text.
    """
    documents = null_unless(records["row"], records["column"].fill_null("") != "")
    batches = records["batch"] if "batch" in records.columns else records["line"].clear(records.height)

    def test(tester: RowMatcher, names: Iterable[str]) -> pl.Series:
        columns = {name: Column(name) for name in names}
        dtype = pl.Struct(dict.fromkeys(columns, pl.String))
        cells = documents.str.json_decode(dtype).struct.unnest().get_columns() if columns else []
        rows = pl.DataFrame([*cells, batches.alias(BATCH)])
        return tester.matches_unprepared(rows, columns, matcher.preparations)

    # Most chunks have no match, which the few cells that the matcher needs can show.
    needed = set(matcher.needed_columns) - {BATCH}
    matches = None
    if needed.issubset(_keys_in(documents.drop_nulls().head(1))):
        matches = test(replace(matcher, observer=None), needed)
    if matches is None or matches.any():
        matches = test(matcher, _keys_in(documents))
    needs_text_search = records["column"].is_null() | records["column"].is_in(matcher.condition_columns)
    if matcher.scope:
        needs_text_search &= ~batches.is_in(matcher.scope.later_batches).fill_null(False)
    matches |= matcher.text_search.matching_rows(null_unless(records["row"], needs_text_search))
    return records["line"].filter(matches).unique(maintain_order=True).alias(LINE)


def conform_target(
    context: LoadContext, matcher: RowMatcher, entries: list[LedgerEntry], config: DatasetConfig
) -> ConformTarget:
    """What a file is conformed to in a search: the formats and the header mapping of its loads, if it has any."""
    options = json.loads(entries[0].options) if entries else {"map": {}, "proven": {}}
    state = context.pending.base.ledger.state
    inferred_formats = {**state.inferred_formats, **options["proven"]}
    for entry in entries:
        inferred_formats |= state.assumed_formats(entry.batch or 0)
    xml_path = entries[0].xml_path if entries else state.xml_path
    return ConformTarget(
        config, matcher.columns, inferred_formats, options["map"], was_loaded=bool(entries), xml_path=xml_path
    )


def may_match(context: LoadContext, matcher: RowMatcher, config: DatasetConfig, chunk: pl.DataFrame) -> pl.Series:
    """Which of a file's valid rows may match as a load stores them. All may, unless their own cells decide that."""
    defaulted = {name for name, column in config.columns.items() if column.default is not None}
    as_stored = set(chunk.columns) - {*defaulted, *context.config.source.add_columns, BATCH}
    if as_stored.issuperset(matcher.needed_columns):
        with suppress(ConfigError):  # the chunk may be discarded yet, and is otherwise tested again
            return replace(matcher, observer=None).matches(chunk)
    return pl.repeat(True, chunk.height, eager=True)


def _keys_in(documents: pl.Series) -> list[str]:
    """The keys of flat JSON objects with text values, in order. Objects with the same keys are parsed only once."""
    outlines = documents.drop_nulls().str.replace_all(_KEY_AND_VALUE, "${1}0").unique(maintain_order=True)
    return list(dict.fromkeys(key for outline in outlines for key in json.loads(outline)))


def _with_leading_entry(context: LoadContext, entries: list[LedgerEntry]) -> list[LedgerEntry]:
    """A file that was loaded with different options is read with those of its latest batch in the table."""
    live = [entry for entry in entries if context.pending.base.ledger.state.is_live(entry.batch)]
    if not live or live[-1].file_options == entries[0].file_options:
        return entries
    return [live[-1], *(entry for entry in entries if entry is not live[-1])]


def candidate_configs(context: LoadContext, entries: list[LedgerEntry]) -> list[DatasetConfig]:
    """The reading settings of the latest reload, of the file's loads, and of today. All get today's PGP keys."""
    state = context.pending.base.ledger.state
    settings = []
    if state.replay and any((entry.batch or 0) <= state.replay.last_batch for entry in entries):
        settings.append(state.replay.settings)
    settings += [entry.settings for entry in reversed(entries)]
    settings.append(context.config.read_settings_json)
    pgp = context.config.source.format.without_signature_check().pgp
    configs = [DatasetConfig.model_validate_json(text).with_pgp(pgp) for text in dict.fromkeys(settings)]
    if entries and (own_format := entries[0].file_options.format):
        configs = [config.with_format(own_format) for config in configs]
    if tombstones := [entry for entry in entries if entry.is_tombstones]:
        configs = [_for_stored_keys(config, entry) for config in configs for entry in tombstones]
    return [_lenient(config, holds_history=state.history_at is not None) for config in configs]


def _for_stored_keys(config: DatasetConfig, tombstones: LedgerEntry) -> DatasetConfig:
    """Tombstones hold keys that are prepared already."""
    columns = {
        name: column.model_copy(update={"prepare": steps_added_since(tombstones.settings, name, column.prepare)})
        for name, column in config.columns.items()
    }
    return config.model_copy(update={"columns": columns})


def _lenient(config: DatasetConfig, *, holds_history: bool) -> DatasetConfig:
    """A config under which every row is read, valid or not."""
    columns = {
        name: column.model_copy(update={"nullable": True, "unique": False}) for name, column in config.columns.items()
    }
    load = config.load.model_copy(update={"on_invalid": "quarantine"})
    # A load refuses a two-digit year far ahead. A search reads it as the loads did that accepted it.
    settings = config.source.format
    settings = settings.model_copy(update={"latest_year": settings.latest_year or DEFAULT_LATEST_YEAR})
    source = config.source.model_copy(update={"format": settings})
    config = config.model_copy(update={"columns": columns, "load": load, "source": source})
    return config.with_mode("history") if holds_history else config  # there, no header fills valid_from


def _with_doubtful_rows(config: DatasetConfig) -> DatasetConfig:
    """Totals and headings that reject a file today are read as rows, as an earlier version may have loaded them."""
    unset = [key for key in ("skip_totals", "skip_headings") if getattr(config.source.format, key) is None]
    settings = config.source.format.model_copy(update=dict.fromkeys(unset, False))
    return config.model_copy(update={"source": config.source.model_copy(update={"format": settings})})


def _search_tables(
    context: LoadContext, matcher: RowMatcher, file: Loadable, entries: list[LedgerEntry], config: DatasetConfig
) -> Iterator[FileMatches]:
    target = conform_target(context, matcher, entries, config)
    for content in file.contents(config.source.format):
        parsed = formats.read_file(content, config.source.format, target.known_headers)
        with closing(ConformedRows(context.workspace.scratch)) as rows:
            rows.read(parsed, target, select=lambda chunk: chunk.filter(may_match(context, matcher, config, chunk)))
            matches = FileMatches(parsed, config.source.format, rows.formats_by_header(parsed), content.is_decrypted)
            for lines, keys in _matching_valid_rows(context, matcher, rows, entries, config):
                matches.lines = pl.concat([matches.lines, lines])
                matches.keys.append(keys)
            for records in rows.quarantined.chunks():
                matches.lines = pl.concat([matches.lines, matching_quarantined_lines(matcher, records)])
            matches.ignored_positions = _ignored_positions(context, parsed, rows)
        if matches.ignored_positions and matcher.clears_ignored_cells and not matcher.text_search.is_empty:
            for chunk in parsed.chunks():
                lines = _lines_with_values(matcher, chunk, matches.ignored_positions)
                matches.lines_to_clear = pl.concat([matches.lines_to_clear, lines])
        matches.has_match = len(matches.lines) > 0 or len(matches.lines_to_clear) > 0
        yield matches


def _ignored_positions(context: LoadContext, parsed: ParsedFile, rows: ConformedRows) -> list[int]:
    """The file's columns that are not loaded into the table. A pull's tombstones are no column: a reload needs them."""
    return [
        position
        for position, (header, name) in enumerate(zip(parsed.headers, rows.file.column_names, strict=False))
        if name not in context.pending.base.columns and not header.startswith(TOMBSTONE_PREFIX)
    ]


def _lines_with_values(matcher: RowMatcher, chunk: RawChunk, positions: list[int]) -> pl.Series:
    """The lines whose cells at these positions contain the condition's values."""
    texts = rows_as_text([chunk.columns[position] for position in positions])
    return chunk.lines.filter(matcher.text_search.proven_rows(texts)).cast(pl.Int64).alias(LINE)


def _matching_valid_rows(
    context: LoadContext, matcher: RowMatcher, rows: ConformedRows, entries: list[LedgerEntry], config: DatasetConfig
) -> Iterator[tuple[pl.Series, pl.DataFrame]]:
    """The lines and keys of the rows that match as any of the file's loads stored them, with defaults and stamps."""
    dataset = context.dataset
    stamps_by_load = [
        added_column_values(dataset, entry.name, entry.day(dataset.timezone), entry.loaded_at)
        | {BATCH: pl.lit(entry.batch, pl.Int64)}
        for entry in entries
    ]
    defaults = default_values(config, evolved_columns(rows.file.columns, {}, config))
    columns = rows.file.columns | {name: Column(name) for name in (*defaults, *dataset.config.source.add_columns)}
    if any(entry.is_tombstones for entry in entries):  # they were never stored, so only their keys can match
        stamps_by_load = []
        defaults = {}
        columns = rows.file.columns
    for chunk in rows.valid.chunks():
        if chunk.is_empty():
            continue
        filled = chunk.with_columns(fill_defaults(defaults, chunk.columns))
        for stamps in stamps_by_load or [{}]:
            stored = filled.with_columns(**stamps)
            matching = stored.filter(matcher.matches(stored, columns))
            if matching.height:
                yield matching[LINE], matcher.keys_of(matching, columns)
