"""Writes to MySQL and MariaDB: with LOAD DATA where the server allows it, else with INSERTs of many rows."""

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from typing import Any

import polars as pl
import pymysql
from pymysql.constants import CLIENT, COMMAND
from pymysql.cursors import SSCursor
from pymysql.protocol import OKPacketWrapper

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.engine import FOR_WRITING, Stored, WritableEngine
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.db.values import flat, refuse
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.sql.mysql import connection_to, explained

_TYPES = {
    "integer": "int",
    "long": "bigint",
    "float": "float",
    "double": "double",
    "boolean": "tinyint(1)",
    "date": "date",
    "timestamp": "datetime(6)",
    "timestamp_tz": "datetime(6)",
}
_SYNONYMS = {"int(11)": "int", "bigint(20)": "bigint"}
_KEY_CHARACTERS = 760
"""An index holds 3,072 bytes, and a character takes four."""
_MODES = "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO"
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"}
_PACKET_BYTES = 2**16
_AT = "table_schema = coalesce(%s, database()) and table_name = %s"


class MySqlEngine(WritableEngine):
    dialect, title, ddl_commits = "mysql", "MySQL", True

    def literal(self, text: str) -> str:
        return str(self.connection.escape(text))

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        count = super().execute(sql, values)
        if sql.startswith(("insert", "update")) and self.cursor.warning_count:
            self._refuse_warnings()
        return count

    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        length = _KEY_CHARACTERS // max(key_columns, 1)
        if column_type.kind == "binary":
            return f"varbinary({length * 4})" if key_columns else "longblob"
        if column_type.kind == "string" or column_type.is_nested:
            # The usual collations take "a", "A" and "a " for one value.
            exact = "utf8mb4_nopad_bin" if "MariaDB" in self.connection.get_server_info() else "utf8mb4_0900_bin"
            return f"{f'varchar({length})' if key_columns else 'longtext'} collate {exact}"
        return _TYPES.get(column_type.kind, str(column_type))

    def describe(self, name: str, schema: str | None = None) -> Stored | None:
        def ask(what: str, view: str, order: str = "1") -> list[tuple[Any, ...]]:
            return self.query(f"select {what} from information_schema.{view} where {_AT} order by {order}", at)

        at = [schema, name]
        columns = ask("column_name, column_type, collation_name", "columns", "ordinal_position")
        types = {n: f"{kind} collate {order}" if order else _SYNONYMS.get(kind, kind) for n, kind, order in columns}
        constraints = frozenset(name for (name,) in ask("constraint_name", "table_constraints"))
        safe = self.query("select engine from information_schema.engines where transactions = 'YES'")
        return Stored(types, constraints, ask("engine", "tables")[0] in safe) if types else None

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with super().transaction():
                yield
        finally:
            with suppress(pymysql.MySQLError):
                self.execute("do release_all_locks()")

    def advisory_lock(self, name: str) -> None:
        ((database,),) = self.query("select database()")
        place = " ".join(filter(None, [database, hashlib.sha256(name.encode()).hexdigest()]))
        lock = "dsp " + hashlib.md5(place.encode(), usedforsecurity=False).hexdigest()  # MySQL 9.6 has no md5()
        if self.query("select get_lock(%s, %s)", [lock, self.access.connection.query_timeout_seconds]) != [(1,)]:
            raise self.access.error("another writer of the table did not finish in time")

    def update_from(self, table: str, other: str, key: Sequence[str], columns: Sequence[str]) -> int:
        settings = ", ".join(f"t.{self.quote(name)} = s.{self.quote(name)}" for name in columns)
        return self.execute(f"update {table} as t join {other} as s on {self.key_match_sql(key)} set {settings}")

    def row_id_sql(self, texts: Sequence[str]) -> str:
        """MySQL has no id of a row, so this is a digest of its values."""
        digests = ", ".join(f"coalesce(sha2({text}, 256), '')" for text in texts)
        return f"sha2(concat_ws(',', {digests}), 256)"

    def text_sql(self, value: str, column_type: ColumnType = STRING) -> str:
        if column_type.kind == "binary":
            return f"hex({value})"
        if column_type.kind == "float":  # it would be written with six digits
            return f"cast({value} + 0e0 as char)"
        return f"cast({value} as char)"

    def differs_sql(self, stored: str, exact: str, column_type: ColumnType) -> str:
        if column_type.kind == "string":
            return f"not (cast(convert({stored} using utf8mb4) as binary) <=> cast({exact} as binary))"
        if column_type.is_nested:  # a JSON column has its own spacing
            return f"not (json_extract({stored}, '$') <=> json_extract({exact}, '$'))"
        if column_type.kind in ("long", "decimal"):  # beside a float, they would be compared as floats
            return f"not (cast({stored} as decimal(65,{min(column_type.scale + 8, 30)})) <=> {exact})"
        return f"not ({stored} <=> {exact})"

    @cached_property
    def _takes_files(self) -> bool:
        return self.query("select @@local_infile") == [(1,)]

    def _load(self, table: str, frame: pl.DataFrame) -> None:
        refuse(frame, (pl.Float32, pl.Float64), lambda n: ~n.is_finite(), "NaN or infinity, which MySQL cannot store")
        rows = flat(frame, "").cast({pl.Boolean: pl.Int8, pl.Float32: pl.Float64})
        if self._takes_files:
            return self._send_as_file(table, rows)
        cells = [
            ("x'" + c.bin.encode("hex") + "'" if c.dtype == pl.Binary else _literals(c)).fill_null("null").alias(c.name)
            for c in rows
        ]
        lines = pl.DataFrame(cells).select(line=pl.concat_str(pl.all(), separator=","))
        statements = lines.group_by(part=pl.col("line").str.len_bytes().cum_sum() // 2**19, maintain_order=True)
        for values in statements.agg(pl.col("line").str.join("),("))["line"]:
            self.execute(f"insert into {table} ({self.quote_list(rows.columns)}) values ({values})")
        return None

    def _send_as_file(self, table: str, rows: pl.DataFrame) -> None:
        """PyMySQL's own way would send any file of this machine that the server asks for."""
        binary = {name: f"@v{n}" for n, name in enumerate(rows.columns) if rows[name].dtype == pl.Binary}
        cells = [c.bin.encode("hex") if c.name in binary else _escaped(c) for c in rows]
        text = pl.DataFrame(cells).write_csv(
            include_header=False, separator="\t", quote_style="never", null_value="\\N"
        )
        fields = ", ".join(binary.get(name) or self.quote(name) for name in rows.columns)
        decoded = ", ".join(f"{self.quote(name)} = unhex({variable})" for name, variable in binary.items())
        statement = f"load data local infile 'rows' into table {table} character set utf8mb4 ({fields})"
        connection, data = self.connection, text.encode()
        try:
            connection._execute_command(COMMAND.COM_QUERY, statement + f" set {decoded}" * bool(binary))
            connection._read_packet()
            for start in range(0, len(data), _PACKET_BYTES):
                connection.write_packet(data[start : start + _PACKET_BYTES])
            connection.write_packet(b"")
            answer = OKPacketWrapper(connection._read_packet())
        except BaseException:
            connection._force_close()  # a rollback would be read as more rows
            raise
        if answer.warning_count or answer.affected_rows != rows.height:
            self._refuse_warnings()

    def _refuse_warnings(self) -> None:
        """Even in strict mode, LOAD DATA LOCAL only warns of what it cuts or skips, and any statement of rounding."""
        said = "; ".join(warning[2] for warning in self.connection.show_warnings()[:3])
        raise self.access.error("the database would have changed or skipped values", said=said)

    def _streaming_cursor(self) -> Any:
        return SSCursor(self.connection)

    def _fits(self, name: str) -> bool:
        return len(name) <= 64

    def _table_options(self) -> str:
        return " engine = InnoDB"


def _escaped(column: pl.Series) -> pl.Series:
    return column.str.replace_many(_ESCAPES) if column.dtype == pl.String else column


def _literals(column: pl.Series) -> pl.Series:
    return "'" + column.cast(pl.String).str.replace_many(_ESCAPES | {"'": "\\'"}) + "'"


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[WritableEngine]:
    try:
        connection = connection_to(access, address, client_flag=CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS)
        with closing(connection):
            writer = MySqlEngine(access, connection)
            writer.execute(f"set sql_mode = '{_MODES}', sql_notes = 1, sql_safe_updates = 0")
            writer.execute("set session transaction isolation level read committed")  # it must see the push before it
            yield writer
    except pymysql.MySQLError as error:
        raise explained(error, access, FOR_WRITING) from None
