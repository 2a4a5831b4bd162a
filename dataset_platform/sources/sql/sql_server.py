"""SQL Server. It names the columns' types itself, and turns those that ODBC would round or garble into text."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import mssql_python
import pyarrow as pa
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.errors import SourceError
from dataset_platform.schema import types
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import TableRef, in_batches, selecting, tables_of

_OPTIONS = (
    *("Encrypt", "TrustServerCertificate", "HostnameInCertificate", "ServerCertificate", "Authentication"),
    *("Trusted_Connection", "ServerSPN", "ApplicationIntent", "MultiSubnetFailover", "IpAddressPreference"),
    *("KeepAlive", "KeepAliveInterval", "PacketSize"),
)
_TLS = {
    "verify": {"Encrypt": "yes", "TrustServerCertificate": "no"},
    "unverified": {"Encrypt": "yes", "TrustServerCertificate": "yes"},
    "none": {"Encrypt": "no", "TrustServerCertificate": "yes"},
}
_TABLES = """
    select schema_name(schema_id), name, case type when 'V' then N'view' else N'table' end,
        case when schema_id = schema_id() then 1 else 0 end
    from sys.objects where type in ('U', 'V') and is_ms_shipped = 0
"""
_NATIVE = {
    "bit": pa.bool_(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "float": pa.float64(),
    **dict.fromkeys(["tinyint", "smallint", "int"], pa.int32()),
    **dict.fromkeys(["binary", "varbinary"], pa.binary()),
    **dict.fromkeys(["nchar", "nvarchar"], pa.string()),
}
_ROWVERSION = "timestamp"
_TEXT = "CAST({0} AS NVARCHAR(MAX))"
_BASE_TYPE = "CAST(SQL_VARIANT_PROPERTY({0}, 'BaseType') AS SYSNAME)"
_VARIANT = (
    f"CASE WHEN {_BASE_TYPE} LIKE '%binary' THEN CONVERT(NVARCHAR(MAX), CAST({{0}} AS VARBINARY(8000)), 1)"
    f" WHEN {_BASE_TYPE} IN ('float', 'real') THEN CONVERT(NVARCHAR(40), CAST({{0}} AS FLOAT), 3)"
    f" WHEN {_BASE_TYPE} LIKE '%money' THEN CONVERT(NVARCHAR(40), CAST({{0}} AS MONEY), 2)"
    f" WHEN {_BASE_TYPE} LIKE '%date%' THEN CONVERT(NVARCHAR(40), {{0}}, 126) ELSE {_TEXT} END"
)
_AS_TEXT: dict[str, tuple[types.ColumnType | None, str]] = {
    "date": (types.DATE, "CONVERT(NVARCHAR(10), {0}, 23)"),
    **dict.fromkeys(["smalldatetime", "datetime", "datetime2"], (types.TIMESTAMP, "CONVERT(NVARCHAR(27), {0}, 126)")),
    "datetimeoffset": (
        types.TIMESTAMP_TZ,
        "CONVERT(NVARCHAR(27), CAST(SWITCHOFFSET({0}, '+00:00') AS DATETIME2(7)), 126) + N'Z'",
    ),
    "time": (None, "CAST({0} AS NVARCHAR(16))"),
    "uniqueidentifier": (None, "LOWER(CAST({0} AS NVARCHAR(36)))"),
    "sql_variant": (None, _VARIANT),
}
_LONGEST_NVARCHAR = 4000
_PASSING = {1205, 10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920}


@dataclass
class SqlServer:
    session: Any
    dialect = "tsql"

    def __post_init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._forms: dict[str, str] = {}

    def tables(self) -> list[TableRef]:
        return tables_of(self.session.execute(_TABLES).fetchall())

    def key_of(self, table: TableRef) -> list[str]:
        return []

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        """The driver's own description does not tell money from decimal, or a rowversion from bytes."""
        statement = exp.National(this=select.sql(self.dialect)).sql(self.dialect)
        fields = []
        for row in self.session.execute(f"EXEC sys.sp_describe_first_result_set {statement}").fetchall():
            self._kinds[row.name] = kind = (row.system_type_name or "").partition("(")[0]
            field, self._forms[row.name] = column_of(row.name, kind, row.max_length, row.precision, row.scale)
            fields.append(field)
        return fields

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        return column >= exp.var(cursor_literal(self._kinds[field.name], value))

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        outlet.start(fields, cursor)
        self.session.execute(statement_of(select, self._forms))
        for columns in in_batches(self.session):
            outlet.write(columns)


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[SqlServer]:
    settings = connection_string(access, address)
    mssql_python.pooling(enabled=False)  # a new try must not get the connection that failed
    connection = None
    try:
        # There are no read-only transactions, but this one is never committed.
        connection = mssql_python.connect(settings, autocommit=False, timeout=math.ceil(access.timeout))
        connection.timeout = access.connection.query_timeout_seconds
        yield SqlServer(connection.cursor())
    except (mssql_python.Error, RuntimeError) as error:
        if connection and not isinstance(error, mssql_python.Error):
            raise
        raise _explained(error, access, is_connected=connection is not None) from None
    finally:
        with suppress(mssql_python.Error):
            if connection:
                connection.close()


def connection_string(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> str:
    if not address.host:
        raise access.error("its url has no host", "Write it as in mssql://user@host:1433/database.")
    server = f"tcp:{address.host}" + f",{address.port}" * bool(address.port)
    settings = {"Server": server, "Database": address.database, "UID": address.user, "PWD": address.password}
    settings |= _TLS["verify"] | {"ConnectRetryCount": "0"}
    known = {name.lower(): name for name in _OPTIONS}
    for name, value in address.options.items():
        if name.lower() in known:
            settings[known[name.lower()]] = value
        elif name.lower() != "driver":  # SQLAlchemy's URLs name one
            raise access.error(f"its url has the unknown option {name}", f"There are {', '.join(_OPTIONS)}.")
    if access.connection.ca_file:
        fix = f"Have this machine trust the authority, or add ServerCertificate=FILE to {access.setting_name('url')}."
        raise access.error("SQL Server's driver takes no ca_file", fix)
    if access.connection.tls:
        settings |= _TLS[access.connection.tls]
    access.add_secret(address.password.replace("}", "}}"))
    return ";".join(f"{name}={{{value.replace('}', '}}')}}}" for name, value in settings.items() if value)


def column_of(name: str, kind: str, size: int, precision: int, scale: int) -> tuple[SourceColumn, str]:
    """The field, and the SQL that selects it."""
    if kind in _NATIVE:
        return SourceColumn(name, _NATIVE[kind]), "{0}"
    if kind in ("decimal", "numeric", "money", "smallmoney"):
        return SourceColumn(name, pa.decimal128(precision, scale)), f"CAST({{0}} AS DECIMAL({precision}, {scale}))"
    if kind == _ROWVERSION:
        return SourceColumn(name, pa.int64()), "CAST({0} AS BIGINT)"
    if kind == "image":
        return SourceColumn(name, pa.binary()), "CAST({0} AS VARBINARY(MAX))"
    if kind in ("char", "varchar") and 0 < size <= _LONGEST_NVARCHAR:  # the server knows the column's code page
        return SourceColumn(name), f"CAST({{0}} AS NVARCHAR({size}))"
    means, form = _AS_TEXT.get(kind, (None, _TEXT))
    return SourceColumn(name, logical_type=means), form


def statement_of(select: exp.Select, forms: dict[str, str]) -> str:
    return selecting(select, forms.items(), "tsql").sql("tsql")


def cursor_literal(kind: str, value: Any) -> str:
    """Bare text would be read as the column's type: for a `datetime` by the login's language, and from 1753 only."""
    if kind == _ROWVERSION:
        return f"0x{max(value, 0):016X}"
    if isinstance(value, int):
        return str(value)
    target = ("DATETIMEOFFSET" if value.tzinfo else "DATETIME2") if isinstance(value, datetime) else "DATE"
    return f"CAST('{value.isoformat()}' AS {target})"


def _explained(error: Exception, access: ConnectionContext[SqlConnection], is_connected: bool) -> SourceError:
    state, code = getattr(error, "sqlstate", None) or "", getattr(error, "native_error", None)
    said, url = getattr(error, "ddbc_error", None) or str(error), access.setting_name("url")
    if "Failed to load the driver" in said:
        fix = "On Debian or Ubuntu, install libltdl7, libkrb5-3 and libgssapi-krb5-2."
        return access.error("its driver lacks a library of the system", fix, said)
    if is_connected and state == "HYT00":
        return access.error("the query ran out of time", f"Raise {access.setting_name('query_timeout_seconds')}.")
    if not is_connected and "certificate" in said.lower():
        fix = f"Have this machine trust its issuer, or add ServerCertificate=FILE to {url}."
        return access.error("the server's certificate is not trusted", fix, said)
    if not is_connected and (state == "28000" or code in (4060, 18456)):
        return access.error("the database refused the login", f"Check the user, password and database of {url}.", said)
    if not is_connected and "connection string attribute" in said:
        return access.error("the driver refused an option", f"Check {url}.", said)
    if state.startswith(("08", "HYT")) or code in _PASSING:
        return access.transient_error("the database cannot be reached, or hung up", f"Check {url}.", said)
    fix = "Grant its user SELECT on the table." if code in (229, 230) else "Check source.query."
    return access.error("the database refused", fix if is_connected else f"Check {url}.", said)
