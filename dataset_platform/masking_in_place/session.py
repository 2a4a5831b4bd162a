"""What masking in place needs of a database, and which module has which.

Rows are frames of text, in a form from which that database rebuilds each value exactly.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, Protocol

import polars as pl

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import parse_database_url
from dataset_platform.errors import ConfigError, PlatformError, SourceError
from dataset_platform.sources.sql.reader import TableRef

Key = Sequence[str]
TableName = tuple[str, str]


@dataclass(frozen=True)
class Column:
    name: str
    kind: str
    """The database's own name for its type."""
    dtype: pl.DataType
    """What a mask or a condition sees. Types that Polars lacks are text."""
    is_nullable: bool
    is_generated: bool
    length: int | None = None


@dataclass(frozen=True)
class Reference:
    """A foreign key."""

    child: TableName
    columns: Sequence[str]
    parent: TableName
    parent_columns: Sequence[str]
    cascades: bool


@dataclass(frozen=True)
class Shape:
    table: TableRef
    columns: dict[str, Column]
    key: list[str]
    uniques: list[list[str]]
    triggers: list[str]
    """Those that an UPDATE or an INSERT fires."""
    obstacle: str | None = None
    """Why it cannot be masked at all."""
    self_updating: list[str] = field(default_factory=list)

    @property
    def name(self) -> TableName:
        return self.table.schema, self.table.name

    @property
    def stored(self) -> list[str]:
        return [name for name, column in self.columns.items() if not column.is_generated]


class Session(Protocol):
    """Rows that are read inside a transaction stay locked until it ends. No error holds a value."""

    dialect: str

    def tables(self) -> list[TableRef]: ...

    def shape(self, table: TableRef) -> Shape: ...

    def references(self) -> list[Reference]: ...

    def transaction(self, *, restoring: bool = False) -> AbstractContextManager[None]:
        """`restoring` admits whatever the table could hold before."""

    def rows_between(self, shape: Shape, after: Key | None, last: Key | None, most: int | None) -> pl.DataFrame:
        """In key order."""

    def rows_like(self, shape: Shape, values: pl.DataFrame) -> pl.DataFrame:
        """Those that equal a row of `values` in its columns."""

    def greatest(self, shape: Shape, column: str) -> pl.Series: ...

    def update(self, shape: Shape, rows: pl.DataFrame) -> None:
        """By key. Only the frame's other columns are written."""

    def insert(self, shape: Shape, rows: pl.DataFrame) -> None: ...


@contextmanager
def open_session(access: ConnectionContext[SqlConnection]) -> Iterator[Session]:
    dialect = parse_database_url(access).dialect
    if dialect not in ("postgres", "mysql", "sqlite"):
        raise ConfigError(f"Connection {access.name}: only PostgreSQL, MySQL, MariaDB and SQLite are masked in place.")
    with import_module(f"{__package__}.{dialect}").connect(access, parse_database_url(access)) as session:
        yield session


def frame_of(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), dict.fromkeys(names, pl.String), orient="row")


def quote(name: str, sign: str = '"') -> str:
    return sign + name.replace(sign, sign * 2) + sign


_REFUSALS = {
    "unique": "two rows would be equal in a unique column",
    "null": "a column that is NOT NULL would be null",
    "reference": "a foreign key would be broken",
    "check": "a value would break a constraint",
    "type": "a value does not fit its column's type or length",
    "rights": "its user lacks a right. It needs SELECT and UPDATE on all rows, and INSERT in merge mode",
    "locked": "another program keeps rows locked, or a statement ran out of time",
    "gone": "it hung up",
}


def refusal(access: ConnectionContext[SqlConnection], cause: str | None, code: object) -> PlatformError:
    """A database's own words quote rows, so only its code is passed on."""
    reason = _REFUSALS.get(cause or "", "see its log")
    return SourceError(f"Connection {access.name}: the database refused with error {code}: {reason}.")
