"""The `sinks` of a dataset: tables of other databases that it is sent to."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator

from dataset_platform.config.models.fields import ColumnNames, Scalar, Section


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
