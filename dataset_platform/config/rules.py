"""Rules that tie several settings of a dataset together."""

import posixpath
from collections.abc import Mapping

from dataset_platform.config.derived_rules import validate_derived_source
from dataset_platform.config.history_rules import validate_history
from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.connections.databases import Connection, FileConnection
from dataset_platform.config.models.dataset import KEYED_MODES, UPDATING_MODES, DatasetConfig
from dataset_platform.config.models.derived import DerivedSource
from dataset_platform.config.models.fields import did_you_mean, sections_by_type, validate_json_path
from dataset_platform.config.models.source import FilesSource, Format
from dataset_platform.config.pull_rules import validate_pulled_source
from dataset_platform.schema.types import BINARY, STRING, parse_literal

NEEDS_KEY = "needs a key: state load.key, or mark exactly one column unique"


def validate_dataset(config: DatasetConfig, connections: Mapping[str, Connection]) -> Violations:
    source = config.source
    yield from _connection_rules(source.type, source.connection, connections)
    if isinstance(source, FilesSource):
        yield from validate_files_source(config, source)
    elif isinstance(source, DerivedSource):
        yield from validate_derived_source(config, source)
    else:
        yield from validate_pulled_source(config, source, connections.get(source.connection))
    yield from validate_format(source.format)
    yield from validate_load(config)
    yield from validate_history(config)
    yield from validate_columns(config)


def _connection_rules(source_type: str, name: str | None, connections: Mapping[str, Connection]) -> Violations:
    if name is None:
        return
    if name not in connections:
        yield ("source", "connection"), f'platform.yaml has no connection "{name}".{did_you_mean(name, connections)}'
        return
    kind = connections[name].type
    if source_type != (fitting := "files" if kind in sections_by_type(FileConnection) else kind):
        yield ("source", "connection"), f"{name} is a connection of type {kind}, so source.type must be {fitting}"


def validate_files_source(config: DatasetConfig, source: FilesSource) -> Violations:
    for key in ("path", "subfolders", "after") if source.connection is None else ():
        if getattr(source, key) != FilesSource.model_fields[key].default:
            yield ("source", key), "needs source.connection, a connection of platform.yaml that has files"
    if source.path.startswith("/") or ".." in source.path.split("/"):
        yield ("source", "path"), "must be a folder inside the connection"
    if "/" in source.pattern:
        yield ("source", "pattern"), "matches names only. The folder goes in source.path"
    if source.select == "all" and config.mode != "replace":
        yield ("source", "select"), '"all" needs load.mode: replace'
    if source.select != "new" and source.after != "leave":
        yield ("source", "after"), f"does not go with select: {source.select}, which goes by the files that are there"
    target = posixpath.normpath(posixpath.join(source.path, source.move_to))
    if source.after == "leave":
        return
    if target.startswith(("/", "../")) or target in ("..", posixpath.normpath(source.path)):
        yield ("source", "move_to"), "must be another folder inside the connection"


def validate_format(settings: Format) -> Violations:
    here = ("source", "format")
    if (settings.type == "fixed_width") != bool(settings.layout) and settings.type is not None:
        yield (*here, "layout" if settings.layout else "type"), "type: fixed_width and layout go together"
    if settings.path and settings.path.startswith("$"):
        try:
            validate_json_path(settings.path)
        except ValueError as error:
            yield (*here, "path"), str(error)
    elif settings.path and settings.type == "json":
        yield (*here, "path"), "a JSONPath starts with $, as in $.items[*]"
    signs = [sign for sign in (settings.delimiter, settings.quote, settings.escape) if sign]
    if len(set(signs)) < len(signs):
        yield here, "delimiter, quote and escape must differ. Doubled quotes need no setting"


def validate_load(config: DatasetConfig) -> Violations:
    load = config.load
    if config.mode in KEYED_MODES and not config.key:
        yield ("load", "mode"), f"{config.mode} {NEEDS_KEY}"
    if len(set(load.key)) < len(load.key):
        yield ("load", "key"), "names a column twice"
    if load.updated_at and config.mode not in UPDATING_MODES:
        yield ("load", "updated_at"), f"applies to mode upsert or history, and the mode is {config.mode}"
    if load.updated_at in config.key:
        yield ("load", "updated_at"), "cannot be part of the key"
    if load.supersede and config.mode != "append":
        yield ("load", "supersede"), f"applies to mode append, and the mode is {config.mode}"
    if load.supersede == "file_date" and not config.files_source.date_pattern:
        yield ("load", "supersede"), "file_date needs source.date_pattern"
    if config.mode == "upsert" and config.keep.batches:
        yield ("keep", "batches"), "would remove rows that are still current in upsert mode. Use keep.age"
    if config.mode == "upsert" and config.keep.age and not load.updated_at:
        yield ("keep", "age"), "needs load.updated_at in upsert mode"
    if config.keep.until_processed and config.mode != "append":
        yield ("keep", "until_processed"), f"applies to mode append, and the mode is {config.mode}"
    if load.extra_columns != "add" and not config.columns:
        yield ("load", "extra_columns"), f'"{load.extra_columns}" needs the wanted columns under "columns"'


def validate_columns(config: DatasetConfig) -> Violations:
    headers: dict[str, str] = {}
    for name, column in config.columns.items():
        if column.from_ and headers.setdefault(column.from_, name) != name:
            yield ("columns", name, "from"), f"this header already fills {headers[column.from_]}"
        if name in config.source.add_columns and (column.type or column.from_ or column.default):
            yield ("columns", name), "is filled by source.add_columns, so it takes no type, from or default"
        if column.prepare and name in config.source.add_columns:
            yield ("columns", name, "prepare"), "does not apply to a column that source.add_columns fills"
        if column.prepare and column.type and (column.type.is_nested or column.type == BINARY):
            yield ("columns", name, "prepare"), f"does not apply to {column.type.with_article}"
        if column.max_length and column.type not in (None, STRING):
            yield ("columns", name, "max_length"), f"applies to text, and the type is {column.type}"
        if column.type and column.type.is_nested and (column.unique or column.index or name in config.key):
            yield ("columns", name), f"{column.type.with_article} cannot be a key, unique or an index"
        if column.format == "padded" and not (column.type and column.type.is_number):
            yield ("columns", name, "format"), "padded needs a number as the column's type"
        elif column.format not in (None, "padded") and not (column.type and column.type.is_temporal):
            yield ("columns", name, "format"), "needs date, timestamp or timestamp_tz as the column's type"
        if column.default is None:
            continue
        if name in config.key and config.mode in KEYED_MODES:
            yield ("columns", name, "default"), "a key cannot have a default"
        if column.max_length and len(column.default) > column.max_length:
            yield ("columns", name, "default"), "is longer than max_length"
        try:
            parse_literal(column.default, column.type or STRING)
        except ValueError as error:
            yield ("columns", name, "default"), str(error)
