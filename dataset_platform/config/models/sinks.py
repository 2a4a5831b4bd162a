"""The `sinks` of a dataset: tables of other databases that it is sent to."""

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.databases import SqlConnection, dialect_of
from dataset_platform.config.models.fields import ColumnNames, Scalar
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.schema.columns import VALID_FROM
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


def _sink_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", name):
        raise ValueError("a sink's name has only ASCII letters and digits, with single _ between them")
    return name


def _table_name(name: str) -> str:
    if not all(name.split(".", 1)) or name.rpartition(".")[2].lower().startswith("_dsp_"):
        raise ValueError("must be a name or schema.name, and names that start with _dsp_ are the platform's")
    return name


def _chosen_once(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("names a column twice")
    return names


SinkName = Annotated[str, AfterValidator(_sink_name)]


class SinkConfig(Section):
    connection: str
    """A connection of type sql: PostgreSQL, MySQL, MariaDB or SQLite."""
    table: Annotated[Scalar, AfterValidator(_table_name)] | None = None
    """The table's name, or schema.name, exactly as the database spells it. By default the dataset's id."""
    mode: Literal["replace", "append", "merge", "update"] = "replace"
    """How the dataset's rows meet those in the table."""
    columns: Annotated[ColumnNames, AfterValidator(_chosen_once)] = ()
    """The columns to send. By default all."""
    key: Annotated[ColumnNames, AfterValidator(_chosen_once)] | None = None
    """The columns that identify a row, and the primary key of a new table. By default the dataset's key, for merge,
    update, and the replace of an upserted dataset. `[]` is none."""
    rule: str | None = None
    """The masking rule that the rows go through."""
    watch: bool = True
    """Whether Dagster pushes after each change of the dataset."""


WRITABLE_DIALECTS = ("postgres", "mysql", "sqlite")


def sink_key(config: "DatasetConfig", sink: SinkConfig) -> list[str]:
    if sink.key is not None:
        return list(sink.key)
    if sink.mode in ("merge", "update"):
        return [*config.key, VALID_FROM] if config.mode == "history" else config.key
    has_it = not sink.rule and set(config.key) <= set(sink.columns or config.key)
    return config.key if sink.mode == "replace" and config.mode == "upsert" and has_it else []


def validate_sinks(dataset_id: str, config: "DatasetConfig", connections: Mapping[str, Connection]) -> Violations:
    source = config.source
    taken = {(source.connection, source.table.lower()): "the dataset's source"} if isinstance(source, SqlSource) else {}
    for name, sink in config.sinks.items():
        at, connection, key = ("sinks", name), connections.get(sink.connection), sink_key(config, sink)
        if connection is None:
            advice = did_you_mean(sink.connection, connections)
            yield (*at, "connection"), f'platform.yaml has no connection "{sink.connection}".{advice}'
        elif not isinstance(connection, SqlConnection) or dialect_of(connection.url) not in (*WRITABLE_DIALECTS, None):
            yield (*at, "connection"), f"{sink.connection} is not a PostgreSQL, MySQL, MariaDB or SQLite database"
        if (place := (sink.connection, (sink.table or dataset_id).lower())) in taken:
            yield (*at, "table"), f"is also the table of {taken[place]}"
        taken[place] = f"sink {name}"
        if sink.mode in ("merge", "update") and not key:
            yield (*at, "mode"), f"{sink.mode} needs a key: state sinks.{name}.key"
        if sink.mode == "append" and config.mode == "history":
            yield (*at, "mode"), "append would repeat each version that a history closes. Use replace or merge"
        if sink.columns and (missing := [column for column in key if column not in sink.columns]):
            yield (*at, "columns"), f"must include {missing[0]}, which is in the key"
