"""Writes to PostgreSQL, with COPY."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import polars as pl
import psycopg2

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.engine import FOR_WRITING, Stored, WritableEngine
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.db.values import flat, refuse
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.sql.postgres import dsn_of, explained, prelude

_TYPES = {
    "string": "text",
    "integer": "integer",
    "long": "bigint",
    "float": "real",
    "double": "double precision",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp without time zone",
    "timestamp_tz": "timestamp with time zone",
    "binary": "bytea",
}
_COLUMNS = """
    select attname, format_type(atttypid, atttypmod)
        || case when collisdeterministic is false then ' collate ' || attcollation::regcollation else '' end
    from pg_attribute left join pg_collation c on c.oid = attcollation
    where attrelid = to_regclass(%s) and attnum > 0 and not attisdropped order by attnum
"""


class PostgresEngine(WritableEngine):
    dialect, title = "postgres", "PostgreSQL"

    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        if column_type.kind == "decimal":
            return f"numeric({column_type.precision},{column_type.scale})"
        return "jsonb" if column_type.is_nested else _TYPES[column_type.kind]

    def describe(self, name: str, schema: str | None = None) -> Stored | None:
        table = [self.quote_table(name, schema)]
        constraints = self.query("select conname from pg_constraint where conrelid = to_regclass(%s)", table)
        types = dict(self.query(_COLUMNS, table))
        return Stored(types, frozenset(name for (name,) in constraints)) if types else None

    def advisory_lock(self, name: str) -> None:
        number = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        self.execute("select pg_advisory_xact_lock(%s)", [number])

    def lock_table(self, table: str) -> None:
        self.execute(f"lock table {table} in share row exclusive mode")

    def row_id_sql(self, texts: Sequence[str]) -> str:
        return "ctid"

    def text_sql(self, value: str, column_type: ColumnType = STRING) -> str:
        return f"encode({value}, 'hex')" if column_type.kind == "binary" else f"cast({value} as text)"

    def cast_sql(self, value: str, stored_type: str) -> str:
        return f"cast({value} as {stored_type.partition(' collate ')[0]})"

    def differs_sql(self, stored: str, exact: str, column_type: ColumnType) -> str:
        if column_type.kind == "string":
            return f'cast({stored} as text) collate "C" is distinct from {exact}'
        if column_type.kind in ("integer", "long", "decimal"):  # by way of text, a float shows all its digits
            return f"cast(cast({stored} as text) as numeric) is distinct from {exact}"
        return f"cast({stored} as {self.sql_type(column_type)}) is distinct from {exact}"

    def _load(self, table: str, frame: pl.DataFrame) -> None:
        what = "text with a NUL character, which PostgreSQL cannot store"
        refuse(frame, (pl.String,), lambda text: text.str.contains("\0", literal=True), what)
        text, rows = io.BytesIO(), flat(frame, "+00")
        rows = pl.DataFrame([("\\x" + c.bin.encode("hex")).alias(c.name) if c.dtype == pl.Binary else c for c in rows])
        rows.write_csv(text, include_header=False, quote_style="non_numeric", null_value="")
        text.seek(0)
        self.cursor.copy_expert(f"copy {table} ({self.quote_list(frame.columns)}) from stdin (format csv)", text, 2**18)

    def _streaming_cursor(self) -> Any:
        return self.connection.cursor(name="dsp_rows")

    def _fits(self, name: str) -> bool:
        return len(name.encode()) <= 63


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[WritableEngine]:
    try:
        with closing(psycopg2.connect(dsn_of(access, address))) as connection:
            connection.set_session(isolation_level="read committed")  # after its turn, it sees the one before
            writer = PostgresEngine(access, connection)
            with writer.transaction():
                writer.execute(prelude(access, default_transaction_read_only="off", extra_float_digits="3"))
            yield writer
    except psycopg2.Error as error:
        raise explained(error, access, FOR_WRITING) from None
