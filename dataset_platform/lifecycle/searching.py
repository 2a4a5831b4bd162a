"""Searches a delivered file for matching rows, under each of the settings that the table's rows may have come from."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

import polars as pl

from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.config.source import DEFAULT_LATEST_YEAR, Format
from dataset_platform.conform.constraints import defaults, with_defaults
from dataset_platform.conform.file import Conformed, Target, conform
from dataset_platform.conform.spool import Spool
from dataset_platform.errors import Rejected
from dataset_platform.lifecycle.change import Context
from dataset_platform.lifecycle.matching import Matcher
from dataset_platform.loading.columns import merged_columns
from dataset_platform.loading.intake import added_columns
from dataset_platform.readers import formats
from dataset_platform.readers.cells import where
from dataset_platform.readers.reading import Reading
from dataset_platform.schema.columns import BATCH, LINE, Column
from dataset_platform.sources.files import SourceFile
from dataset_platform.store.ledger import Entry


@dataclass
class Found:
    """What matches in one table of a file."""

    reading: Reading
    proven: dict[str, str]
    lines: pl.Series = field(default_factory=lambda: pl.Series(LINE, [], pl.Int64))
    keys: list[pl.DataFrame] = field(default_factory=list)
    is_hit: bool = False


def search_file(context: Context, matcher: Matcher, file: SourceFile, entries: list[Entry]) -> list[Found] | None:
    """None if no settings can read the file. `entries` are those of its loads, if it was loaded."""
    first: list[Found] | None = None
    for config in _settings(context, entries):
        try:
            tables = list(_search(context, matcher, file, entries, config))
        except Rejected:
            continue
        first = first or tables
        for table, other in zip(first, tables, strict=False):
            table.is_hit |= any(each.is_hit for each in tables)
            if other is not table and other.reading.headers == table.reading.headers:
                table.lines, table.keys = pl.concat([table.lines, other.lines]), [*table.keys, *other.keys]
    return first


def matching_faults(matcher: Matcher, faults: pl.DataFrame) -> pl.Series:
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
    found |= matcher.text.in_rows(where(faults["row"], is_unsure))
    return faults["line"].is_in(faults["line"].filter(found).implode())


def _settings(context: Context, entries: list[Entry]) -> list[DatasetConfig]:
    """Those of the latest reload, of the file's loads, and of today; taking every row and column."""
    replay = context.draft.base.ledger.state.replay
    texts = [replay.settings] if replay and any((entry.batch or 0) <= replay.last_batch for entry in entries) else []
    texts += [*(entry.settings for entry in reversed(entries)), context.dataset.config.reading_settings]
    configs = [DatasetConfig.model_validate_json(text) for text in dict.fromkeys(texts)]
    free, load = {"nullable": True, "unique": False}, {"on_invalid": "quarantine"}
    load |= {"mode": "history"} if context.draft.base.ledger.state.history_at else {}  # no header fills valid_from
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
    context: Context, matcher: Matcher, file: SourceFile, entries: list[Entry], config: DatasetConfig
) -> Iterator[Found]:
    dataset, scratch, settings = context.dataset, context.workspace.scratch, config.source.format
    mapped = json.loads(entries[0].options)["map"] if entries else {}
    proven = {**context.draft.base.ledger.state.proven, **(json.loads(entries[0].options)["proven"] if entries else {})}
    target = Target(config, matcher.columns, proven, mapped)
    stamps = [
        added_columns(dataset, entry.name, entry.day(dataset.timezone), entry.loaded_at)
        | {BATCH: pl.lit(entry.batch, pl.Int64)}
        for entry in entries
    ]
    for content in file.contents(settings):
        reading, result = formats.read(content, settings), Conformed(Spool(scratch), Spool(scratch))
        conform(reading, target, result, lambda _: None)
        headers = dict(zip(result.names, reading.headers, strict=True))
        found = Found(
            reading, {**reading.proven, **{headers[n]: way for n, way in result.proofs.items() if n in headers}}
        )
        filling = defaults(config, merged_columns(result.filled, {}, config))
        own = result.filled | {name: Column(name) for name in (*filling, *dataset.config.source.add_columns)}
        for block in result.rows.blocks():
            filled = block.with_columns(with_defaults(filling, block.columns))
            for stamp in stamps or [{}]:
                rows = filled.with_columns(value.alias(name) for name, value in stamp.items())
                if (hits := rows.filter(matcher.matches(rows, own))).height:
                    found.lines = pl.concat([found.lines, hits[LINE]])
                    found.keys.append(matcher.keys_of(hits, own))
        for faults in result.quarantined.blocks():
            found.lines = pl.concat([found.lines, faults["line"].filter(matching_faults(matcher, faults)).alias(LINE)])
        result.rows.clear()
        result.quarantined.clear()
        found.is_hit = bool(len(found.lines))
        yield found
