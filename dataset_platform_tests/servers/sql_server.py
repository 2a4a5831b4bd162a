"""A mock of SQL Server behind its driver's interface, as its documentation describes it. DuckDB runs the SQL."""

import re
from types import SimpleNamespace

import duckdb
import mssql_python
import sqlglot

_TYPE_NAMES = {"INTEGER": "int", "VARCHAR": "nvarchar(max)", "UBIGINT": "timestamp"}
"""A UBIGINT column stands for a rowversion."""
_ROW_HASH = re.compile(r"SUBSTRING\(HASHBYTES\('SHA2_256', \(SELECT (.*?) FOR JSON PATH\)\), 1, 7\)")


class FakeSqlServer:
    def __init__(self):
        self.allows_snapshots = False
        self.remote_names: set[str] = set()
        """The synonyms that lead to a linked server."""
        self.last_rowversion = 0
        self.uncommitted_rowversions: set[int] = set()
        self.after_statement = lambda sql: None
        self.duck = duckdb.connect(config={"threads": 1})
        self.duck.execute("""
            create schema dbo; create schema sys;
            create table sys.objects
                (schema_id int, name text, type text, is_ms_shipped int, base text);
            create macro schema_id() as 1; create macro db_name() as 'shop';
        """)

    def add_object(self, name: str, kind: str, definition: str | None = None, base_kind: str | None = None):
        """`kind` is as in sys.objects, and `definition` is DuckDB's SQL."""
        self.duck.execute("insert into sys.objects values (1, ?, ?, 0, ?)", [name, kind, base_kind])
        if definition:
            self.duck.execute(f"create {'table' if kind == 'U' else 'view'} dbo.{name} {definition}")

    def take_rowversions(self, count: int = 1) -> int:
        """The first of the next ones. There is one counter for all tables, and it moves on at each write."""
        self.last_rowversion += count
        return self.last_rowversion - count + 1

    def connect(self, *_, **__):
        return _Session(self)


class _Session:
    """Both the connection and its cursor."""

    def __init__(self, server: FakeSqlServer):
        self._server, self._duck = server, server.duck.cursor()
        self._level, self._has_read, self._rows = "read committed", False, []
        self.rowcount = -1

    def cursor(self):
        return self

    def close(self):
        self._duck.close()

    def rollback(self):
        if self._has_read and self._level == "snapshot":
            self._duck.rollback()
        self._has_read = False

    def execute(self, sql: str, use_prepare=True):
        if level := re.fullmatch("set transaction isolation level (.*)", sql):
            assert not self._has_read, "The transaction has begun at another level"
            self._level = self._level if use_prepare else level[1]
        elif described := re.fullmatch("EXEC sys.sp_describe_first_result_set (.*)", sql, re.S):
            result = self._duck.sql(self._for_duck(sqlglot.parse_one(described[1], "tsql").name))
            self._rows = [
                SimpleNamespace(name=name, system_type_name=_TYPE_NAMES[str(kind)], max_length=8, precision=0, scale=0)
                for name, kind in zip(result.columns, result.types, strict=True)
            ]
        else:
            self._read(sql)
        self._server.after_statement(sql)

    def _read(self, sql: str):
        if self._level == "snapshot":
            if not self._server.allows_snapshots:
                raise _error(3952, "Snapshot isolation is not allowed in this database.")
            if any(f"[{name}]" in sql for name in self._server.remote_names):
                raise _error(7420, 'Remote access is not supported for transaction isolation level "SNAPSHOT".')
            if not self._has_read:
                self._duck.execute("begin; from sys.objects")
        self._has_read = True
        self._rows = self._duck.execute(self._for_duck(sql)).fetchall()

    def _for_duck(self, sql: str) -> str:
        server = self._server
        lowest = min(server.uncommitted_rowversions, default=server.last_rowversion + 1)
        databases = f"(select 'shop' as name, {int(server.allows_snapshots)} as snapshot_isolation_state) as d"
        sql = sql.replace("min_active_rowversion()", str(lowest)).replace("sys.databases", databases)
        sql = sql.replace("schema_name(schema_id)", "'dbo'").replace("objectpropertyex(object_id, 'BaseType')", "base")
        sql = re.sub(r"\b0x[0-9A-F]{16}\b", lambda match: str(int(match[0], 16)), sql)
        sql = _ROW_HASH.sub(lambda match: "(hash({}) % 1000000007)".format(re.sub(r" AS c\d+", "", match[1])), sql)
        return sqlglot.transpile(sql, "tsql", "duckdb")[0]

    def fetchmany(self, count: int):
        rows, self._rows = self._rows[:count], self._rows[count:]
        return rows

    def fetchall(self):
        return self.fetchmany(len(self._rows))


def _error(code: int, message: str) -> Exception:
    error = mssql_python.ProgrammingError("Syntax error or access violation", message)
    error.native_error = code
    return error
