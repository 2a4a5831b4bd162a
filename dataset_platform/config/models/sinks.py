"""The `sinks` section of a dataset: the database tables that it is pushed to (reverse ETL)."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.databases import SqlConnection, dialect_of
from dataset_platform.config.models.fields import ColumnNames, Scalar, matching
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.schema.columns import VALID_FROM
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

WRITABLE_DIALECTS = ("postgres", "mysql", "sqlite")
SinkName = Annotated[
    str,
    matching(
        r"[A-Za-z0-9]+(?:_[A-Za-z0-9]+)*", "a sink's name has only ASCII letters and digits, with single _ between them"
    ),
]


SinkModeName = Literal["replace", "append", "merge", "update"]


@dataclass(frozen=True)
class SinkMode:
    """How a dataset's rows are combined with those in a sink's table. Code asks for a property, never for the name."""

    name: SinkModeName
    replaces: bool = False
    """The table mirrors the dataset, and is emptied whenever that is needed."""
    updates_rows: bool = False
    """A row overwrites the table's row with the same key, so the sink needs a key."""
    inserts_rows: bool = True
    """Rows are added to the table, and the table is created if it is missing."""

    @property
    def appends(self) -> bool:
        """Whether every row is added, and no row of the table is overwritten."""
        return not (self.replaces or self.updates_rows)

    @property
    def upserts(self) -> bool:
        """Whether known keys are updated and new ones inserted."""
        return self.updates_rows and self.inserts_rows


SINK_MODES: dict[str, SinkMode] = {
    mode.name: mode
    for mode in (
        SinkMode("replace", replaces=True),
        SinkMode("append"),
        SinkMode("merge", updates_rows=True),
        SinkMode("update", updates_rows=True, inserts_rows=False),
    )
}
"""The modes by name, as the YAML and reports store them."""


def _table_name(name: str) -> str:
    if not all(name.split(".", 1)) or name.rpartition(".")[2].lower().startswith("_dsp_"):
        raise ValueError("must be a name or schema.name, and names that start with _dsp_ are the platform's")
    return name


def _no_duplicates(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("names a column twice")
    return names


class SinkConfig(Section):
    """A database table that a dataset is pushed to."""

    connection: str
    """A connection of type sql: PostgreSQL, MySQL, MariaDB or SQLite."""
    table: Annotated[Scalar, AfterValidator(_table_name)] | None = None
    """The table's name, or schema.name, exactly as the database spells it. By default the dataset's id."""
    mode: SinkModeName = "replace"
    """How the dataset's rows are written to the table."""
    columns: Annotated[ColumnNames, AfterValidator(_no_duplicates)] = ()
    """The columns to push. By default all."""
    key: Annotated[ColumnNames, AfterValidator(_no_duplicates)] | None = None
    """The columns that identify a row, and the primary key of a new table. By default the dataset's key in modes merge
    and update, and in mode replace for an upserted dataset. `[]` means no key."""
    rule: str | None = None
    """The masking rule to apply to the rows."""
    watch: bool = True
    """Whether Dagster pushes after each change of the dataset."""


def sink_key(config: "DatasetConfig", sink: SinkConfig) -> list[str]:
    """The effective key of a sink's table."""
    if sink.key is not None:
        return list(sink.key)
    sink_mode = SINK_MODES[sink.mode]
    if sink_mode.updates_rows:
        return [*config.key, VALID_FROM] if config.load_mode.keeps_history else config.key
    pushes_key_unmasked = not sink.rule and set(config.key) <= set(sink.columns or config.key)
    if sink_mode.replaces and config.load_mode.overwrites_rows and pushes_key_unmasked:
        return config.key
    return []


def validate_sinks(dataset_id: str, config: "DatasetConfig", connections: Mapping[str, Connection]) -> Violations:
    """Each sink needs a writable database, a table of its own, and a key that suits its mode."""
    table_users: dict[tuple[str, str], str] = {}
    if isinstance(config.source, SqlSource):
        table_users[config.source.connection, config.source.table.lower()] = "the dataset's source"
    for name, sink in config.sinks.items():
        path = ("sinks", name)
        connection = connections.get(sink.connection)
        if connection is None:
            advice = did_you_mean(sink.connection, connections)
            yield (*path, "connection"), f'platform.yaml has no connection "{sink.connection}".{advice}'
        elif not _may_be_writable(connection):
            yield (*path, "connection"), f"{sink.connection} is not a PostgreSQL, MySQL, MariaDB or SQLite database"

        table = (sink.connection, (sink.table or dataset_id).lower())
        if table in table_users:
            yield (*path, "table"), f"is also the table of {table_users[table]}"
        table_users[table] = f"sink {name}"

        key = sink_key(config, sink)
        sink_mode = SINK_MODES[sink.mode]
        if sink_mode.updates_rows and not key:
            yield (*path, "mode"), f"{sink.mode} needs a key: set sinks.{name}.key"
        if sink_mode.appends and config.load_mode.keeps_history:
            yield (*path, "mode"), "append would repeat each version that a history closes. Use replace or merge"
        if sink.columns and (missing := [column for column in key if column not in sink.columns]):
            yield (*path, "columns"), f"must include {missing[0]}, which is in the key"


def _may_be_writable(connection: Connection) -> bool:
    """A ${NAME} can hide the dialect. The push then checks it."""
    return isinstance(connection, SqlConnection) and dialect_of(connection.url) in (*WRITABLE_DIALECTS, None)
