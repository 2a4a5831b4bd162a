"""What an engine reports from a database's catalog: tables, columns and keys."""

from dataclasses import dataclass

import polars as pl

from dataset_platform.db.settings import SqlContext
from dataset_platform.text import did_you_mean

QualifiedName = tuple[str, str]
"""A table's schema and name."""


@dataclass(frozen=True)
class TableRef:
    """Names a table or a view."""

    schema: str
    """Empty for the session's default schema."""
    name: str
    kind: str = "table"
    """`table`, `view` or `synonym`."""
    is_in_default_schema: bool = False
    """Whether the catalog says that the name alone finds it."""

    @property
    def qualified_name(self) -> QualifiedName:
        return self.schema, self.name

    @property
    def full_name(self) -> str:
        return f"{self.schema}.{self.name}" if self.schema else self.name

    @property
    def display_name(self) -> str:
        """The shortest name that finds it, as `dsp discover` lists it."""
        return self.name if self.is_in_default_schema else self.full_name


@dataclass(frozen=True)
class ColumnDescription:
    """A column of a table."""

    name: str
    declared_type: str
    """Its type with size and collation, spelled as `WritableEngine.sql_type` would spell the same type."""
    base_type: str
    """Its type without a size. For a PostgreSQL domain, the type under the domain."""
    dtype: pl.DataType
    """The Polars type for its values. String for a type that Polars lacks."""
    is_nullable: bool
    is_generated: bool
    max_length: int | None = None
    """In characters, for char and varchar."""
    charset: str | None = None
    """Only MySQL has one for each column."""
    is_auto_updated: bool = False
    """Whether it has MySQL's ON UPDATE CURRENT_TIMESTAMP."""


@dataclass(frozen=True)
class TableDescription:
    """A table's columns, keys, constraints and triggers."""

    ref: TableRef
    columns: dict[str, ColumnDescription]
    primary_key: list[str]
    unique_keys: list[list[str]]
    """The columns of each unique index other than the primary key."""
    constraint_names: frozenset[str]
    triggers: list[str]
    """The names of the triggers that an INSERT or an UPDATE fires."""
    is_transactional: bool = True
    is_partition: bool = False
    is_inherited_from: bool = False
    is_system_versioned: bool = False

    @property
    def declared_types(self) -> dict[str, str]:
        return {name: column.declared_type for name, column in self.columns.items()}

    @property
    def writable_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if not column.is_generated]


@dataclass(frozen=True)
class ForeignKey:
    """Columns of a child table that reference columns of a parent table."""

    child: QualifiedName
    child_columns: list[str]
    parent: QualifiedName
    parent_columns: list[str]
    cascades_updates: bool


def find_table(context: SqlContext, tables: list[TableRef], name: str) -> TableRef:
    """The table that a user's NAME or SCHEMA.NAME means: by its exact spelling, or else ignoring case.

    The name is looked up and never parsed, so it may have any character.
    """
    for normalize in (str, str.casefold):
        matches = [
            table for table in tables if normalize(name) in (normalize(table.display_name), normalize(table.full_name))
        ]
        if len(matches) == 1:
            return matches[0]
    in_other_schemas = [table.display_name for table in tables if table.name.casefold() == name.casefold()]
    if in_other_schemas:
        hint = f'Did you mean "{in_other_schemas[0]}"?'
    else:
        hint = did_you_mean(name, (table.display_name for table in tables)).strip()
    raise context.error(f'its user sees no table or view "{name}"', hint or f"See: dsp discover {context.name}")
