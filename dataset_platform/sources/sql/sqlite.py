"""SQLite. Any column can hold any value, so its type is settled by what the rows hold, then by its declaration."""

import re
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import TableRef, in_batches, quoted_column

_WORDS = {"inf": "Infinity", "-inf": "-Infinity"}


@dataclass
class Sqlite:
    access: ConnectionContext[SqlConnection]
    connection: sqlite3.Connection
    dialect = "sqlite"

    def tables(self) -> list[TableRef]:
        query = "select name, type from sqlite_master where type in ('table', 'view') and name not glob 'sqlite_*'"
        return [TableRef("main", name, kind, True) for name, kind in self.connection.execute(query)]

    def key_of(self, table: TableRef) -> list[str]:
        return [
            name for (name,) in self.connection.execute("select name from pragma_table_xinfo(?) where pk", [table.name])
        ]

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        described = self.connection.execute(select.limit(0).sql(self.dialect)).description
        return [SourceColumn(column[0], logical_type=types.UNKNOWN) for column in described]

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        """Numbers sort before all text. Whatever follows the date in ISO text, it is within two days."""
        if isinstance(value, date):
            day = exp.Literal.string((value - timedelta(days=2)).isoformat()[:10])
            return exp.or_(column >= day, column <= exp.Literal.string(""))
        return exp.or_(column >= exp.Literal.number(value), column >= exp.Literal.string(""))

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        names, statement = [field.name for field in fields], select.sql(self.dialect)
        # A view's columns have the declared types of those that they plainly copy. It is no part of the file.
        self.connection.execute(f"create temp view dsp_query as {statement}")
        declared = dict(self.connection.execute("select name, upper(type) from pragma_table_xinfo('dsp_query')"))
        probes = ", ".join(f"group_concat(distinct typeof({quoted_column(name).sql(self.dialect)}))" for name in names)
        held = self.connection.execute(f"select {probes} from ({statement})").fetchone()
        fields = [
            self._field(name, declared.get(name, ""), set((kinds or "null").split(",")) - {"null"})
            for name, kinds in zip(names, held, strict=True)
        ]
        outlet.start(fields, cursor)
        for columns in in_batches(self.connection.execute(statement)):
            outlet.write([_values(*each) for each in zip(columns, fields, strict=True)])

    def _field(self, name: str, declared: str, held: set[str]) -> SourceColumn:
        if "blob" in held:
            if held - {"blob", "text"}:
                raise self.access.error(f"column {name} has both bytes and numbers", "CAST it in source.query.")
            return SourceColumn(name, pa.binary())
        if re.search("DATE|TIMESTAMP", declared) and held <= {"text"}:
            return SourceColumn(name, logical_type=types.UNKNOWN)
        if "text" in held or (not held and re.search("CHAR|CLOB|TEXT", declared)):
            return SourceColumn(name)
        if declared.startswith("BOOL"):
            return SourceColumn(name, logical_type=types.BOOLEAN)
        if re.search("DEC|NUMERIC|NUMBER|MONEY", declared):
            size = re.search(r"\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)", declared)
            precision, scale = (int(size[1]), int(size[2] or 0)) if size else (0, 0)
            is_sized = 0 < precision <= types.MAX_PRECISION and scale <= precision
            return SourceColumn(
                name, logical_type=types.decimal_type(precision, scale) if is_sized else DEFAULT_DECIMAL, may_grow=True
            )
        if "real" in held or re.search("REAL|FLOA|DOUB", declared):
            return SourceColumn(name, logical_type=types.DOUBLE)
        return SourceColumn(name, logical_type=types.LONG if held or "INT" in declared else types.UNKNOWN)


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[Sqlite]:
    with connection_to(access, address, "ro") as connection:
        connection.execute("begin")  # the look at the values and their reading see the same rows
        yield Sqlite(access, connection)


@contextmanager
def connection_to(
    access: ConnectionContext[SqlConnection], address: DatabaseUrl, mode: str
) -> Iterator[sqlite3.Connection]:
    """`mode` is ro, rw, or rwc to create the file. Transactions are the caller's."""
    path = access.resolve_path(address.database)
    is_to_create = mode == "rwc" and path.parent.is_dir() and not path.exists()
    if not is_to_create and not path.is_file():  # in this order, since another push may create it meanwhile
        fix = f"In {access.setting_name('url')}, three slashes start from the project's folder, and four from the root."
        raise access.error(f"there is no file {address.database}", fix)
    deadline = time.monotonic() + access.connection.query_timeout_seconds
    try:
        uri = f"{path.as_uri()}?mode={mode}"
        with closing(sqlite3.connect(uri, access.timeout, isolation_level=None, uri=True)) as connection:
            connection.set_progress_handler(lambda: time.monotonic() > deadline, 100_000)
            yield connection
    except sqlite3.Error as error:
        name = getattr(error, "sqlite_errorname", "")
        if name.startswith(("SQLITE_BUSY", "SQLITE_LOCKED")):
            raise access.transient_error("another program keeps the database locked") from None
        if name == "SQLITE_INTERRUPT" and time.monotonic() > deadline:
            raise access.error(
                "the query ran out of time", f"Raise {access.setting_name('query_timeout_seconds')}."
            ) from None
        if name == "SQLITE_INTERRUPT":  # Ctrl-C arrived inside the progress handler
            raise KeyboardInterrupt from None
        raise access.error("the database refused", said=error) from None


def _values(values: Sequence[Any], field: SourceColumn) -> Sequence[Any] | pa.Array:
    if field.arrow_type != pa.string() or set(map(type, values)) <= {str, type(None)}:
        return values
    if field.logical_type == types.LONG:  # as text, they also go into a column that other rows have made text
        return pa.array(values, pa.int64()).cast(pa.string())
    words = {"0": "false", "1": "true"} if field.logical_type == types.BOOLEAN else _WORDS
    return [value if value is None or type(value) is str else words.get(repr(value), repr(value)) for value in values]
