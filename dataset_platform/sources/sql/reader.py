"""What the reader for each database must do, and the parts that they share."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Protocol

import polars as pl
import pyarrow as pa
from sqlglot import exp

from dataset_platform.schema.dtypes import column_type_of
from dataset_platform.schema.types import STRING, UNKNOWN, ColumnType
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn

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
        return self.source.logical_type or column_type_of(pl.Series(pa.array([], self.source.arrow_type)).dtype)

    @property
    def reference(self) -> exp.Column:
        return exp.column(self.name, quoted=True)


class SqlReader(Protocol):
    """The functions of one database's module. `engine` is that database's, and `select` is `SELECT * FROM (…) AS q`."""

    def describe_result(self, engine: Any, select: exp.Select, /) -> list[ResultColumn]:
        """The columns that the query would give, without reading its rows."""

    def cursor_condition(self, column: ResultColumn, start: CursorValue, /) -> exp.Expr:
        """The condition that a column which is not text is at or after `start`. It may let earlier rows through."""

    def fetch(
        self, engine: Any, select: exp.Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter, /
    ) -> None:
        """Start the writer, and stream the query's rows into it."""


def select_sql(select: exp.Select, columns: Iterable[ResultColumn], dialect: str) -> str:
    """The query, with each column selected through its template and under its own name."""
    expressions = [
        exp.var(column.template.format(column.reference.sql(dialect))).as_(column.name, quoted=True)
        for column in columns
    ]
    return select.select(*expressions, append=False).sql(dialect)


def earliest_iso_text(start: date) -> exp.Literal:
    """A date that sorts before the ISO text of any time from `start` on, whatever its UTC offset."""
    return exp.Literal.string((start - timedelta(days=2)).isoformat()[:10])
