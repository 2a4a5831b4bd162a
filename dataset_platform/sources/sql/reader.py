"""What the reader for each database must do, and the parts that they share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Any, Protocol

import pyarrow as pa

from dataset_platform.db.engine import Engine
from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.types import STRING, UNKNOWN, ColumnType
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn, as_series

CursorValue = int | date
"""A datetime is a date too."""


@dataclass(frozen=True)
class ResultColumn:
    """A column of a query's result, and how to fetch it."""

    source: SourceColumn
    """How it is written to the pull."""
    database_type: str = ""
    template: str = "{0}"
    """The SQL that selects it without loss, with {0} for its quoted name."""

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def is_text(self) -> bool:
        return self.source.logical_type is None and self.source.arrow_type == pa.string()

    @property
    def is_integer(self) -> bool:
        if self.source.logical_type:
            return self.source.logical_type.is_integer
        arrow_type = self.source.arrow_type
        return bool(pa.types.is_integer(arrow_type) or (pa.types.is_decimal(arrow_type) and arrow_type.scale == 0))

    @property
    def declared_type(self) -> ColumnType | None:
        """The type that the database declares, as ours. None if only the values can tell."""
        if self.source.logical_type == UNKNOWN:
            return STRING if re.search("CHAR|CLOB|TEXT", self.database_type) else None
        return self.source.logical_type or column_type_of(as_series(pa.array([], self.source.arrow_type)).dtype)

    def value_sql(self, engine: Engine) -> str:
        return self.template.format(engine.identifier_sql(self.name))


@dataclass(frozen=True)
class Select:
    """`SELECT … FROM (inner_sql) AS q`, with a pull's conditions."""

    inner_sql: str
    dialect: str
    conditions: tuple[str, ...] = ()
    max_rows: int | None = None

    def where(self, condition: str) -> "Select":
        return replace(self, conditions=(*self.conditions, condition))

    def limit(self, rows: int) -> "Select":
        return replace(self, max_rows=rows)

    def sql(self, columns_sql: str = "*") -> str:
        conditions = [f"({condition})" for condition in self.conditions]
        top = ""
        limit = ""
        if self.max_rows is not None:
            if self.dialect == "oracle":  # it refuses FETCH FIRST in a query that has a LONG column
                conditions.append(f"ROWNUM <= {self.max_rows}")
            elif self.dialect == "tsql":
                top = f"TOP {self.max_rows} "
            else:
                limit = f" LIMIT {self.max_rows}"
        alias = "q" if self.dialect == "oracle" else "AS q"
        where = f" WHERE {' AND '.join(conditions)}" if conditions else ""
        return f"SELECT {top}{columns_sql} FROM ({self.inner_sql}) {alias}{where}{limit}"


class SqlReader(Protocol):
    """The functions of one database's module. `engine` is that database's."""

    def describe_result(self, engine: Any, select: Select, /) -> list[ResultColumn]:
        """The columns that the query would give, without reading its rows."""

    def cursor_condition(self, name_sql: str, column: ResultColumn, start: CursorValue, /) -> str:
        """The condition that a column which is not text is at or after `start`. It may let earlier rows through."""

    def fetch(
        self, engine: Any, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter, /
    ) -> None:
        """Start the writer, and stream the query's rows into it."""


def select_sql(engine: Engine, select: Select, columns: Iterable[ResultColumn]) -> str:
    """The query, with each column selected through its template and under its own name."""
    values = (f"{column.value_sql(engine)} AS {engine.identifier_sql(column.name)}" for column in columns)
    return select.sql(", ".join(values))


def earliest_iso_text(start: date) -> str:
    """The literal of a date that sorts before the ISO text of any time from `start` on, whatever its UTC offset."""
    return f"'{(start - timedelta(days=2)).isoformat()[:10]}'"
