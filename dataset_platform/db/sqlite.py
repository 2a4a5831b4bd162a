"""Writes to SQLite. It has no decimals, so those are text."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal

import polars as pl

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.engine import Stored, WritableEngine
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.db.values import flat, refuse
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.sql.reader import BATCH_ROWS
from dataset_platform.sources.sql.sqlite import connection_to

_TYPES = {
    "integer": "int",  # as a key, an "integer" would turn null into a number
    "long": "bigint",
    "float": "real",
    "double": "real",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp",
    "timestamp_tz": "timestamp",
    "binary": "blob",
}


class SqliteEngine(WritableEngine):
    dialect, title, placeholder = "sqlite", "SQLite", "?"
    insert = "insert or abort"  # a table may say ON CONFLICT REPLACE

    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        return _TYPES.get(column_type.kind, "text")

    def describe(self, name: str, schema: str | None = None) -> Stored | None:
        found = self.query("select sql from sqlite_master where name = ? collate nocase and type != 'trigger'", [name])
        types = dict(self.query("select name, lower(type) from pragma_table_xinfo(?)", [name]))
        return Stored(types, frozenset(re.findall(r"(?i)constraint\W+(\w+)", found[0][0]))) if found else None

    def advisory_lock(self, name: str) -> None:
        """A transaction has the whole file to itself."""

    def row_id_sql(self, texts: Sequence[str]) -> str:
        return "_rowid_"

    def text_sql(self, value: str, column_type: ColumnType = STRING) -> str:
        if column_type.kind in ("float", "double"):  # SQLite's own text may round
            return f"dsp_float_text({value})"
        if column_type.kind == "binary":
            return f"case when {value} is not null then hex({value}) end"
        return f"cast({value} as text)"

    def differs_sql(self, stored: str, exact: str, column_type: ColumnType) -> str:
        if column_type.kind == "decimal":
            return f"not dsp_same_number({stored}, {exact})"
        if column_type.kind == "string":
            return f"cast({stored} as text) collate binary is not {exact}"
        return f"{stored} collate binary is not {exact}"

    def _begin(self) -> None:
        self.execute("begin immediate")

    def _load(self, table: str, frame: pl.DataFrame) -> None:
        refuse(frame, (pl.Float32, pl.Float64), pl.Series.is_nan, "NaN, which SQLite would store as null")
        statement = (
            f"{self.insert} into {table} ({self.quote_list(frame.columns)}) values ({','.join('?' * frame.width)})"
        )
        self.cursor.executemany(statement, flat(frame, "+00:00").iter_rows(buffer_size=BATCH_ROWS))


def _same_number(stored: object, exact: str | None) -> bool:
    return stored is exact if stored is None or exact is None else Decimal(str(stored)) == Decimal(exact)


def _float_text(stored: object) -> str | None:
    return None if stored is None else str(stored)


@contextmanager
def connect(
    access: ConnectionContext[SqlConnection], address: DatabaseUrl, *, may_create: bool
) -> Iterator[WritableEngine]:
    with connection_to(access, address, "rwc" if may_create else "rw") as connection:
        connection.create_function("dsp_same_number", 2, _same_number, deterministic=True)
        connection.create_function("dsp_float_text", 1, _float_text, deterministic=True)
        connection.execute("pragma secure_delete = on")  # or deleted values would stay in the file
        yield SqliteEngine(access, connection)
