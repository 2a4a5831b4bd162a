"""Describes new datasets from a database's own catalog: one for each table that names or patterns choose."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import polars as pl

from dataset_platform.authoring.from_data import first_free_id, scheduled_dataset, tag_from_preview
from dataset_platform.authoring.new_dataset import NewDataset, check_space_name, to_dataset_id
from dataset_platform.authoring.tagging import tag_new_dataset
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.project import ProjectConfig
from dataset_platform.conform.mapping import map_headers
from dataset_platform.connections.context import connection_context
from dataset_platform.db.catalog import TableRef, find_table
from dataset_platform.db.engine import Engine, open_for_reading
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.schema.names import column_name, loose_name
from dataset_platform.sources.cdc.published_table import describe_tables
from dataset_platform.sources.sql.catalog import CatalogColumn, CatalogTable, has_valid_key, read_catalog, read_sample
from dataset_platform.text import short_list

_CURSOR_NAME = re.compile(
    r"(row|sys|date|time)?(last)?(updated?|modified|changed)(at|on|date|time|datetime|timestamp|ts|dt)?(utc|ms)?"
    r"|write(date|time)|modificationdate|systemmodstamp"
)
"""Names, without separators, that say when the row itself last changed. `password_changed_at` is not among them."""
_ISO_TIMESTAMP = r"^\d{4}-\d\d-\d\d[ T]\d\d:\d\d"
_EPOCH_TIME = r"^\d{10,16}$"
_SKIP_NOTES = {
    "added": "Has a dataset already",
    "view": "Left out as a view, which --views adds",
    "partition": "Left out as a partition, whose rows come with its parent table",
    "unreadable": "Left out, since the connection's user may not read it",
    "internal": "Left out as the database's own",
}


@dataclass(frozen=True)
class TableChoice:
    """Which tables to add, and how."""

    names: Sequence[str]
    """Names, and patterns with * and ?."""
    excluded: Sequence[str] = ()
    with_views: bool = False
    with_cdc: bool = False


def datasets_from_database(
    project: ProjectConfig, connection: str, choice: TableChoice, space: str | None, progress: Callable[[str], None]
) -> tuple[list[NewDataset], list[str]]:
    """The new datasets, and notes on what the patterns left out. It uses one session."""
    if space is not None:
        check_space_name(space)
    context = connection_context(project, connection)

    def attempt() -> tuple[list[NewDataset], list[str]]:
        with open_for_reading(context) as engine:
            if choice.with_cdc and engine.dialect != "postgres":
                raise ConfigError(f"--cdc needs PostgreSQL, and {connection} is {engine.product_name}.")
            catalog = read_catalog(engine)
            tables, notes = _choose_tables(project, engine, catalog, choice)
            datasets: list[NewDataset] = []
            for table, dataset_id in zip(tables, _ids_for(tables, catalog, project, connection), strict=True):
                progress(f"Looking at {table.ref.display_name}: {len(datasets) + 1:,} of {len(tables):,}")
                source = {"type": "sql", "connection": connection, "table": table.ref.display_name}
                dataset = scheduled_dataset(dataset_id, space, {"source": source})
                _describe(dataset, project, engine, table, with_cdc=choice.with_cdc)
                datasets.append(dataset)
            return datasets, notes

    progress(f"Connecting to {connection}")
    with context.redacting_errors():
        return context.retry(attempt)


def dataset_ids_by_table(project: ProjectConfig, context: SqlContext, tables: list[TableRef]) -> dict[str, list[str]]:
    """The datasets that pull each table, by its display name. One with a mistake counts, if its source is readable."""
    by_exact_name = {name: table for table in tables for name in (table.full_name, table.display_name)}
    ids = defaultdict(list)
    for dataset_id, config in project.parsed_configs().items():
        source = config.source
        if isinstance(source, SqlSource) and source.connection == context.name:
            with suppress(PlatformError):  # its table is gone
                table = by_exact_name.get(source.table) or find_table(context, tables, source.table)
                ids[table.display_name].append(dataset_id)
    return ids


# Which tables, under which ids


def _choose_tables(
    project: ProjectConfig, engine: Engine, catalog: list[CatalogTable], choice: TableChoice
) -> tuple[list[CatalogTable], list[str]]:
    """A table that is named is always added. A pattern adds only those that are new and worth a dataset."""
    context = engine.context
    by_ref = {table.ref: table for table in catalog}
    refs = sorted(by_ref, key=lambda ref: (not ref.is_in_default_schema, ref.display_name))
    literal_names = {name for ref in refs for name in (ref.display_name, ref.full_name)}
    patterns = [name for name in choice.names if re.search(r"[*?]", name) and name not in literal_names]
    named = [find_table(context, refs, name) for name in choice.names if name not in patterns]
    matched = [ref for pattern in patterns for ref in _matching(engine, refs, pattern)]
    excluded = {ref for pattern in choice.excluded for ref in _matching(engine, refs, pattern)}

    if matched:  # a file with a mistake may be one of these tables' datasets
        project.reopened(needs_grants=False).validate()
    added = dataset_ids_by_table(project, context, refs)
    chosen = dict.fromkeys(named)
    skipped = defaultdict(list)
    for ref in dict.fromkeys(matched):
        if ref in chosen or ref in excluded:
            continue
        if ref.display_name in added:
            skipped["added"].append(ref.display_name)
        elif reason := by_ref[ref].skip_reason or ("view" if ref.kind != "table" and not choice.with_views else None):
            skipped[reason].append(ref.display_name)
        else:
            chosen[ref] = None
    notes = [f"{note}: {short_list(skipped[reason])}." for reason, note in _SKIP_NOTES.items() if reason in skipped]
    return [by_ref[ref] for ref in chosen], notes


def _matching(engine: Engine, refs: list[TableRef], pattern: str) -> list[TableRef]:
    """Ignoring case. A pattern without a dot matches in every schema, but not in MySQL's other databases."""
    regex = re.compile(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), re.IGNORECASE | re.DOTALL)
    if "." in pattern:
        matches = [ref for ref in refs if regex.fullmatch(ref.full_name) or regex.fullmatch(ref.display_name)]
    else:
        has_own_database = engine.dialect == "mysql" and engine.url.database
        matches = [ref for ref in refs if regex.fullmatch(ref.name)]
        matches = [ref for ref in matches if ref.is_in_default_schema or not has_own_database]
    if not matches:
        context = engine.context
        raise context.error(f'its user sees no table or view like "{pattern}"', f"See: dsp discover {context.name}")
    return matches


def _ids_for(
    tables: list[CatalogTable], catalog: list[CatalogTable], project: ProjectConfig, connection: str
) -> list[str]:
    """A name that several schemas have gets its schema's, so that no id depends on the order of adding."""
    schemas_by_name = defaultdict(set)
    for table in catalog:
        schemas_by_name[to_dataset_id(table.ref.name)].add(table.ref.schema)
    used_ids = set(map(str.lower, project.ids))
    ids = []
    for table in tables:
        ref = table.ref
        names = [ref.name, ref.display_name, f"{connection}_{ref.display_name}"]
        if not to_dataset_id(ref.name):  # it has no Latin letter
            names = [f"{connection}_table_{zlib.crc32(ref.full_name.encode()):08x}"]
        elif len(schemas_by_name[to_dataset_id(ref.name)]) > 1:
            del names[0]
        ids.append(first_free_id(names, used_ids))
        used_ids.add(ids[-1])
    return ids


# One table's settings


def _describe(
    dataset: NewDataset, project: ProjectConfig, engine: Engine, table: CatalogTable, *, with_cdc: bool
) -> None:
    """Fills in the key, the cursor, descriptions and tags. Types are left to the source, so that they can follow it."""
    settings = dataset.settings
    if not table.ref.name.isascii():  # the id has lost letters
        settings["name"] = table.ref.name
    if table.comment:
        dataset.settings = settings = {"name": settings["name"], "description": table.comment} | settings
    config = dataset.config(project)
    headers = [column.name for column in table.columns]
    names = dict(zip(headers, map_headers(headers, config, {}, {}), strict=True))
    sample = read_sample(engine, table)

    if has_valid_key(engine, table, sample):
        settings["load"] = {"key": [names[header] for header in table.primary_key]}
        if with_cdc and _can_follow_log(dataset, engine, table):
            settings["source"]["cdc"] = True
        elif cursor := _evident_cursor(table, sample, has_loose_types=engine.dialect == "sqlite"):
            settings["source"]["cursor"] = cursor
    elif table.primary_key:
        dataset.notes.append("It gets no key, since its primary key may be null or repeat.")
    settings["columns"] = _declared_columns(table, names)
    if sample.width:
        tag_new_dataset(dataset, config, [_typed(sample, table).rename(names)])
    else:
        tag_from_preview(dataset, project)


def _can_follow_log(dataset: NewDataset, engine: Engine, table: CatalogTable) -> bool:
    """If not, a note says why."""
    described = describe_tables(engine, [table.ref]).get(table.ref)
    refusal = described.refusal(table.primary_key) if described else None
    if refusal:
        dataset.notes.append(f"It does not follow the log: {refusal[0]}.")
    return refusal is None


def _declared_columns(table: CatalogTable, names: dict[str, str]) -> dict[str, dict[str, Any]]:
    """Those with a comment, and those whose names are so alike that only `from` tells which is which."""
    counts = Counter(map(loose_name, names))
    columns: dict[str, dict[str, Any]] = defaultdict(dict)
    for column in table.columns:
        name = names[column.name]
        if counts[loose_name(column.name)] > 1 or column_name(column.name) != name:
            columns[name]["from"] = column.name
        if column.comment:
            columns[name]["description"] = column.comment
    return dict(columns)


def _evident_cursor(table: CatalogTable, sample: pl.DataFrame, *, has_loose_types: bool) -> str | None:
    """The one column that holds the time of a row's last change, if the database keeps it or its name says so."""

    def holds_times(column: CatalogColumn) -> bool:
        is_timestamp = column.dtype == pl.Datetime
        values = sample.get_column(column.name, default=pl.Series()).drop_nulls()
        if values.is_empty() or (is_timestamp and not has_loose_types):
            return is_timestamp
        if values.str.contains(_EPOCH_TIME).all():
            return column.dtype.is_integer()
        return has_loose_types and values.str.contains(_ISO_TIMESTAMP).all()

    columns = [column for column in table.columns if not column.key_position]
    candidates = [column for column in columns if column.is_auto_updated]
    if not candidates:
        candidates = [column for column in columns if _CURSOR_NAME.fullmatch(loose_name(column.name))]
    names = [column.name for column in candidates if holds_times(column)]
    return names[0] if len(names) == 1 else None


def _typed(sample: pl.DataFrame, table: CatalogTable) -> pl.DataFrame:
    """The sample with every column. For tags, only the values of text and integers matter."""
    columns = []
    for column in table.columns:
        if column.name in sample.columns and column.dtype in (pl.String, pl.Int64):
            columns.append(sample[column.name].cast(column.dtype, strict=False))
        else:
            columns.append(pl.Series(column.name, dtype=column.dtype).clear(sample.height))
    return pl.DataFrame(columns)
