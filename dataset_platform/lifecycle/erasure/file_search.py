"""Searches a delivered file for matching rows, under each of the settings that the table's rows may have come from."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.source import DEFAULT_LATEST_YEAR, Format
from dataset_platform.conform.constraints import default_values, fill_defaults
from dataset_platform.conform.file import ConformResult, ConformTarget, conform
from dataset_platform.errors import Rejected
from dataset_platform.lifecycle.change import ChangeContext
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.loading.file_loader import added_column_values
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.readers import formats
from dataset_platform.readers.cells import null_unless
from dataset_platform.readers.parsed_file import ParsedFile
from dataset_platform.schema.columns import BATCH, LINE, Column
from dataset_platform.sources.files.source_file import SourceFile
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.spool import Spool


@dataclass
class FileMatches:
    """What matches in one table of a file."""

    reading: ParsedFile
    proven: dict[str, str]
    lines: pl.Series = field(default_factory=lambda: pl.Series(LINE, [], pl.Int64))
    keys: list[pl.DataFrame] = field(default_factory=list)
    has_match: bool = False


def search_file(
    context: ChangeContext, matcher: RowMatcher, file: SourceFile, entries: list[LedgerEntry]
) -> list[FileMatches] | None:
    """None if no settings can read the file. `entries` are those of its loads, if it was loaded."""
    first: list[FileMatches] | None = None
    for config in _settings(context, entries):
        try:
            tables = list(_search(context, matcher, file, entries, config))
        except Rejected:
            continue
        first = first or tables
        for table, other in zip(first, tables, strict=False):
            table.has_match |= any(each.has_match for each in tables)
            if other is not table and other.reading.headers == table.reading.headers:
                table.lines, table.keys = pl.concat([table.lines, other.lines]), [*table.keys, *other.keys]
    return first


def matching_quarantined_rows(matcher: RowMatcher, faults: pl.DataFrame) -> pl.Series:
    """Of quarantined rows. One that could not be split, or whose deciding value was invalid, is searched as text."""
    cells: list[dict[str, str]] = [
        json.loads(row or "{}") if column else {} for row, column in faults.select("row", "column").iter_rows()
    ]
    own = {name: Column(name) for row in cells for name in row}
    rows = pl.DataFrame({name: [row.get(name) for row in cells] for name in own}, dict.fromkeys(own, pl.String))
    batches = faults["batch"] if "batch" in faults.columns else faults["line"].clear(faults.height)
    found = matcher.matches_unprepared(pl.DataFrame([*rows, batches.alias(BATCH)]), own, matcher.preparations)
    is_unsure = faults["column"].is_null() | faults["column"].is_in(matcher.condition_columns)
    if matcher.scope:
        is_unsure &= ~batches.is_in(matcher.scope.later_batches).fill_null(False)
    found |= matcher.text_search.matching_rows(null_unless(faults["row"], is_unsure))
    return faults["line"].is_in(faults["line"].filter(found).implode())


def _settings(context: ChangeContext, entries: list[LedgerEntry]) -> list[DatasetConfig]:
    """Those of the latest reload, of the file's loads, and of today; taking every row and column."""
    replay = context.pending.base.ledger.state.replay
    texts = [replay.settings] if replay and any((entry.batch or 0) <= replay.last_batch for entry in entries) else []
    texts += [*(entry.settings for entry in reversed(entries)), context.dataset.config.read_settings_json]
    configs = [DatasetConfig.model_validate_json(text) for text in dict.fromkeys(texts)]
    free, load = {"nullable": True, "unique": False}, {"on_invalid": "quarantine"}
    load |= {"mode": "history"} if context.pending.base.ledger.state.history_at else {}  # no header fills valid_from
    return [
        config.model_copy(
            update={
                "columns": {name: column.model_copy(update=free) for name, column in config.columns.items()},
                "load": config.load.model_copy(update=load),
                "source": config.source.model_copy(update={"format": _with_latest_year(config.source.format)}),
            }
        )
        for config in configs
    ]


def _with_latest_year(settings: Format) -> Format:
    """A load refuses a two-digit year far ahead. A search reads it as the loads did that accepted it."""
    return settings.model_copy(update={"latest_year": settings.latest_year or DEFAULT_LATEST_YEAR})


def _search(
    context: ChangeContext, matcher: RowMatcher, file: SourceFile, entries: list[LedgerEntry], config: DatasetConfig
) -> Iterator[FileMatches]:
    dataset, scratch, settings = context.dataset, context.workspace.scratch, config.source.format
    mapped = json.loads(entries[0].options)["map"] if entries else {}
    proven = {
        **context.pending.base.ledger.state.proven,
        **(json.loads(entries[0].options)["proven"] if entries else {}),
    }
    target = ConformTarget(config, matcher.columns, proven, mapped)
    stamps = [
        added_column_values(dataset, entry.name, entry.day(dataset.timezone), entry.loaded_at)
        | {BATCH: pl.lit(entry.batch, pl.Int64)}
        for entry in entries
    ]
    for content in file.contents(settings):
        reading, result = formats.read_file(content, settings), ConformResult(Spool(scratch), Spool(scratch))
        conform(reading, target, result, lambda _: None)
        headers = dict(zip(result.column_names, reading.headers, strict=True))
        found = FileMatches(
            reading,
            {
                **reading.inferred_formats,
                **{headers[n]: way for n, way in result.inferred_formats.items() if n in headers},
            },
        )
        filling = default_values(config, evolved_columns(result.columns, {}, config))
        own = result.columns | {name: Column(name) for name in (*filling, *dataset.config.source.add_columns)}
        for block in result.rows.chunks():
            filled = block.with_columns(fill_defaults(filling, block.columns))
            for stamp in stamps or [{}]:
                rows = filled.with_columns(value.alias(name) for name, value in stamp.items())
                if (hits := rows.filter(matcher.matches(rows, own))).height:
                    found.lines = pl.concat([found.lines, hits[LINE]])
                    found.keys.append(matcher.keys_of(hits, own))
        for faults in result.quarantined.chunks():
            found.lines = pl.concat(
                [found.lines, faults["line"].filter(matching_quarantined_rows(matcher, faults)).alias(LINE)]
            )
        result.rows.clear()
        result.quarantined.clear()
        found.has_match = bool(len(found.lines))
        yield found
