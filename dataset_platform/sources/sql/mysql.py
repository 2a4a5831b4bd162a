"""MySQL and MariaDB. Values are taken as the server writes them, since PyMySQL's own conversions guess."""

import ssl
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

import polars as pl
import pyarrow as pa
import pymysql
from pymysql.constants import CR, FLAG
from pymysql.constants import FIELD_TYPE as KIND
from pymysql.converters import encoders
from pymysql.cursors import SSCursor
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl, no_tls, tls_context, tls_mode, untrusted_certificate
from dataset_platform.errors import SourceError
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import FOR_READING, Advice, TableRef, in_batches, quoted_column

_BINARY_CHARSET = 63
_MOMENTS = {KIND.DATE: types.DATE, KIND.DATETIME: types.TIMESTAMP, KIND.TIMESTAMP: types.TIMESTAMP_TZ}
_SMALL = (KIND.TINY, KIND.SHORT, KIND.INT24, KIND.YEAR)
_TABLES = """
    select table_schema, table_name, if(table_type like '%VIEW', 'view', 'table'), table_schema <=> database()
    from information_schema.tables
    where table_schema not in ('information_schema', 'mysql', 'performance_schema', 'sys')
"""
_KEY = """
    select column_name from information_schema.statistics
    where table_schema = %s and table_name = %s and index_name = 'PRIMARY'
"""
_PASSING = {1040, 1053, 1205, 1213, 1927, 2003, 2006, 2013}
_CUT_VALUE = {1260, 1301}
"""Warnings that GROUP_CONCAT cut its result, or that a function gave null for one over max_allowed_packet."""
_OUT_OF_TIME = {1969, 3024}


@dataclass
class MySql:
    access: ConnectionContext[SqlConnection]
    session: Any
    dialect = "mysql"

    def __post_init__(self) -> None:
        self._bits: set[str] = set()

    def tables(self) -> list[TableRef]:
        self.session.execute(_TABLES)
        return [TableRef(schema, name, kind, at_home == "1") for schema, name, kind, at_home in self.session.fetchall()]

    def key_of(self, table: TableRef) -> list[str]:
        self.session.execute(_KEY, [table.schema, table.name])
        return [name for (name,) in self.session.fetchall()]

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        self.session.execute(select.limit(0).sql(self.dialect))
        described = self.session._result.fields  # `description` lacks the flags and the character set
        self.session.fetchall()
        self._bits = {column.name for column in described if column.type_code == KIND.BIT}
        return list(map(_field, described))

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        if isinstance(value, int):
            return column >= exp.Literal.number(value)
        is_zero = column < exp.Literal.string("0001-01-01")
        return exp.or_(column >= exp.Literal.string(str(value).removesuffix("+00:00")), is_zero)

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        outlet.start(fields, cursor)
        self.session.execute(select.select(*map(self._selected, fields), append=False).sql(self.dialect))
        for columns in in_batches(self.session):
            outlet.write([_values(*each, outlet) for each in zip(columns, fields, strict=True)])
        self.session.execute("show warnings")
        if any(int(code) in _CUT_VALUE for _, code, _ in self.session.fetchall()):
            fix = "Make the values of source.query shorter, or raise max_allowed_packet at the server."
            raise self.access.error("the database cut a value that was too long for it", fix)

    def _selected(self, field: SourceColumn) -> exp.Expr:
        """A FLOAT is written with six digits only, and a BIT as bytes."""
        column = quoted_column(field.name)
        if field.arrow_type == pa.float32():
            return exp.Add(this=column, expression=exp.Literal.number("0e0"))
        return column + 0 if field.name in self._bits else column


def connection_to(access: ConnectionContext[SqlConnection], address: DatabaseUrl, **settings: Any) -> Any:
    """In UTC, and with the connection's time limits."""
    options, limit = dict(address.options), access.connection.query_timeout_seconds
    options.pop("charset", None)
    socket = options.pop("unix_socket", None)
    settings |= {"unix_socket": socket} | _tls(access, "" if socket else address.host, options)
    if options:
        raise access.error(
            f"its url has the unknown option {next(iter(options))}", "There are ssl, ssl_ca and unix_socket."
        )
    connection: Any = pymysql.connect(
        host=address.host or None,
        port=address.port or 3306,
        user=address.user or None,
        password=address.password.encode(),
        database=address.database or None,
        charset="utf8mb4",
        connect_timeout=max(1, round(access.timeout)),
        read_timeout=access.timeout,
        **settings,
    )
    connection._read_timeout = limit + access.timeout
    is_mariadb = "MariaDB" in connection.get_server_info()
    timeout = f"max_statement_time = {limit}" if is_mariadb else f"max_execution_time = {limit * 1000}"
    connection.query(f"set time_zone = '+00:00', net_write_timeout = 3600, {timeout}")
    return connection


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[MySql]:
    try:
        with closing(connection_to(access, address, conv=encoders)) as connection:  # and no decoders
            session = SSCursor(connection)
            session.execute("set sql_mode = ''")  # the dialect that the query was checked in
            # GROUP_CONCAT would end after 1,024 bytes, and other warnings could crowd out the one that says so.
            session.execute(f"set group_concat_max_len = {2**30}, max_error_count = 65535")
            session.execute("start transaction read only")
            try:
                yield MySql(access, session)
            finally:
                if result := session._result:  # type: ignore[attr-defined]
                    result.unbuffered_active = False  # or the rest of the rows would be read first
    except pymysql.MySQLError as error:
        raise explained(error, access) from None


def _tls(access: ConnectionContext[SqlConnection], host: str, options: dict[str, str]) -> dict[str, Any]:
    """Takes its own options out of the URL's. PyMySQL would fall back to plain text, and accept any certificate."""
    authority, wanted = options.pop("ssl_ca", None), options.pop("ssl", "").lower()
    if wanted not in ("", "true", "1", "false", "0"):
        raise access.error("the option ssl of its url is neither true nor false", f"Use {access.setting_name('tls')}.")
    mode = tls_mode(access, [host], url_decides=bool(authority or wanted))
    if mode is None and (authority or wanted in ("true", "1")):
        mode = "verify"
    if mode == "verify" and authority and not access.connection.ca_file:
        return {"ssl": ssl.create_default_context(cafile=access.resolve_path(authority))}
    if mode is None:
        return {}
    return {"ssl_disabled": True} if mode == "none" else {"ssl": tls_context(access, mode)}


def explained(
    error: pymysql.MySQLError, access: ConnectionContext[SqlConnection], advice: Advice = FOR_READING
) -> SourceError:
    code, said, url = (
        error.args[0] if error.args else 0,
        error.args[-1] if error.args else "",
        access.setting_name("url"),
    )
    if code in _OUT_OF_TIME:
        return access.error("the query ran out of time", f"Raise {access.setting_name('query_timeout_seconds')}.")
    cause = getattr(error, "original_exception", None)
    if isinstance(cause, ssl.SSLCertVerificationError):
        return untrusted_certificate(access, cause.verify_message)
    is_refused_handshake = isinstance(cause, ssl.SSLError) and cause.errno == ssl.SSL_ERROR_SSL
    if code == CR.CR_SSL_CONNECTION_ERROR or is_refused_handshake:
        return no_tls(access, said)
    if code in _PASSING:
        return access.transient_error("the database cannot be reached, or hung up", f"Check {url}.", said)
    if code in (1044, 1045, 1049, 1698):
        return access.error("the database refused the login", f"Check the user, password and database of {url}.", said)
    fix = advice.if_denied if code in (1142, 1143) else advice.otherwise
    return access.error("the database refused", fix, said)


def _field(column: Any) -> SourceColumn:
    name, kind, is_unsigned = column.name, column.type_code, bool(column.flags & FLAG.UNSIGNED)
    if kind in _SMALL or (kind == KIND.LONG and not is_unsigned):
        return SourceColumn(name, pa.int32())
    if (kind == KIND.LONGLONG and is_unsigned) or (kind == KIND.BIT and column.length == 64):
        return SourceColumn(name, pa.decimal128(20, 0))
    if kind in (KIND.LONG, KIND.LONGLONG, KIND.BIT):
        return SourceColumn(name, pa.int64())
    if kind in (KIND.FLOAT, KIND.DOUBLE):
        return SourceColumn(name, pa.float32() if kind == KIND.FLOAT else pa.float64())
    if kind in (KIND.DECIMAL, KIND.NEWDECIMAL):
        precision = max(column.length - bool(column.scale) - (not is_unsigned), column.scale, 1)
        if precision <= types.MAX_PRECISION:
            return SourceColumn(name, pa.decimal128(precision, column.scale))
        fitting = types.decimal_type(types.MAX_PRECISION, column.scale) if column.scale <= 20 else DEFAULT_DECIMAL
        return SourceColumn(name, logical_type=fitting, may_grow=True)
    if kind in _MOMENTS:
        return SourceColumn(name, logical_type=_MOMENTS[kind])
    is_binary = column.charsetnr == _BINARY_CHARSET and kind not in (KIND.TIME, KIND.JSON, KIND.NULL)
    return SourceColumn(name, pa.binary() if is_binary else pa.string())


def _values(values: tuple[Any, ...], field: SourceColumn, outlet: RowWriter) -> pa.Array | pl.Series:
    if field.arrow_type == pa.binary():
        return pa.array(values, pa.binary())
    text = pa.array(values, pa.string())
    if not (field.logical_type and field.logical_type.is_temporal):
        return text
    moments = pl.Series(text)
    if (is_zero := moments.str.starts_with("0000-00-00")).any():
        outlet.note(f"Zero dates in {field.name} were read as null.")
        moments = moments.set(is_zero.fill_null(False), None)
    return moments + "Z" if field.logical_type == types.TIMESTAMP_TZ else moments
