"""Rules that tie a sink to its dataset and its connection."""

from collections.abc import Mapping

from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.connections.databases import Connection, SqlConnection, dialect_of
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.fields import did_you_mean
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.models.sinks import SinkConfig
from dataset_platform.schema.columns import VALID_FROM

WRITABLE_DIALECTS = ("postgres", "mysql", "sqlite")


def sink_key(config: DatasetConfig, sink: SinkConfig) -> list[str]:
    if sink.key is not None:
        return list(sink.key)
    if sink.mode in ("merge", "update"):
        return [*config.key, VALID_FROM] if config.mode == "history" else config.key
    has_it = not sink.rule and set(config.key) <= set(sink.columns or config.key)
    return config.key if sink.mode == "replace" and config.mode == "upsert" and has_it else []


def validate_sinks(dataset_id: str, config: DatasetConfig, connections: Mapping[str, Connection]) -> Violations:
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
