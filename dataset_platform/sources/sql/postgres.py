"""PostgreSQL. psycopg2 asks about tables and types, which ADBC does not tell exactly; ADBC streams the rows."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import adbc_driver_postgresql
import polars as pl
import psycopg2
import pyarrow as pa
from adbc_driver_postgresql import dbapi
from psycopg2.extensions import make_dsn
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.certificates import configured_ca_file, system_ca_file
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl, no_tls, tls_mode, untrusted_certificate
from dataset_platform.errors import SourceError
from dataset_platform.schema import types
from dataset_platform.schema.types import ColumnType
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import BATCH_BYTES, FOR_READING, Advice, TableRef, quoted_column

_NATIVE = {
    "bool": pa.bool_(),
    "int2": pa.int32(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    **dict.fromkeys(["text", "varchar"], pa.string()),
}
_ELEMENTS = {
    "_bool": types.BOOLEAN,
    "_int2": types.INTEGER,
    "_int4": types.INTEGER,
    "_int8": types.LONG,
    "_float4": types.FLOAT,
    "_float8": types.DOUBLE,
    "_date": types.DATE,
    "_timestamp": types.TIMESTAMP,
    "_timestamptz": types.TIMESTAMP_TZ,
}
_SETTINGS = {
    "TimeZone": "UTC",
    "IntervalStyle": "iso_8601",
    "default_transaction_read_only": "on",
    "DateStyle": "ISO",
    "standard_conforming_strings": "on",
}
_TABLES = """
    select n.nspname, c.relname, case when c.relkind in ('v', 'm') then 'view' else 'table' end,
        pg_table_is_visible(c.oid)
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
    where c.relkind in ('r', 'p', 'f', 'v', 'm') and n.nspname !~ '^(pg_|information_schema$)'
"""
_KEY = """
    select attname from pg_index join pg_attribute on attrelid = indrelid and attnum = any(indkey)
    where indisprimary and indrelid = format('%%I.%%I', %s, %s)::regclass
"""
_SSL_MODES = {"verify": "verify-full", "unverified": "require", "none": "disable"}
_CERTIFICATE_ERRORS = ("certificate verify failed", "does not match host name", "root certificate file")
_EPOCH_DAYS = 10_957
_PASSING_STATES = ("08", "40", "53300", "57P")


@dataclass
class Postgres:
    access: ConnectionContext[SqlConnection]
    dsn: str
    session: Any
    dialect = "postgres"

    def __post_init__(self) -> None:
        self._kinds: dict[str, str] = {}

    def tables(self) -> list[TableRef]:
        self.session.execute(_TABLES)
        return [TableRef(*row) for row in self.session.fetchall()]

    def key_of(self, table: TableRef) -> list[str]:
        self.session.execute(_KEY, [table.schema, table.name])
        return [name for (name,) in self.session.fetchall()]

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        self.session.execute(select.limit(0).sql(self.dialect))
        described = list(self.session.description)
        query = "select oid, typname, typcategory = 'A' from pg_type where oid = any(%s)"
        self.session.execute(query, [[column.type_code for column in described]])
        kinds = {oid: name if is_array else name.lstrip("_") for oid, name, is_array in self.session.fetchall()}
        self._kinds = {column.name: kinds[column.type_code] for column in described}
        return [_field(column.name, kinds[column.type_code], column.precision, column.scale) for column in described]

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        return column >= (
            exp.Literal.number(value) if isinstance(value, int) else exp.Literal.string(value.isoformat())
        )

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        outlet.start(fields, cursor)
        select = select.select(*(_selected(field.name, self._kinds[field.name]) for field in fields), append=False)
        with dbapi.connect(self.dsn) as connection, connection.cursor() as rows:
            rows.execute(prelude(self.access))
            rows.fetchall()
            rows.execute("set transaction read only")
            hint = adbc_driver_postgresql.StatementOptions.BATCH_SIZE_HINT_BYTES.value
            rows.adbc_statement.set_options(**{hint: str(BATCH_BYTES // 2)})
            rows.execute(select.sql(self.dialect))
            for batch in _batches(rows.fetch_record_batch(), self.access):
                outlet.write([_finite(*each, outlet) for each in zip(batch.columns, fields, strict=True)])


def dsn_of(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> str:
    login = {"host": address.host, "port": address.port, "user": address.user, "password": address.password}
    patience = max(2, round(access.timeout))
    defaults = {"connect_timeout": patience, "keepalives_idle": patience, "application_name": "dataset-platform"}
    stated = {name: value for name, value in (login | {"dbname": address.database}).items() if value}
    return make_dsn(None, **defaults | stated | address.options | _tls(access, address) | {"client_encoding": "UTF8"})


def _tls(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> dict[str, str]:
    """libpq would fall back to plain text, and accept any certificate."""
    options = address.options
    mode = tls_mode(access, _hosts(address), url_decides="sslmode" in options)
    settings = {"sslmode": _SSL_MODES[mode]} if mode else {}
    if not (options | settings).get("sslmode", "").startswith("verify"):
        return settings
    is_named = options.get("sslrootcert") or os.environ.get("PGSSLROOTCERT") or _has_own_root_certificate()
    if ca_file := configured_ca_file(access):
        settings["sslrootcert"] = ca_file
    elif not is_named or options.get("sslrootcert") == "system":  # the drivers' own OpenSSL looks in other places
        settings["sslrootcert"] = system_ca_file()
    return settings


def _has_own_root_certificate() -> bool:
    try:
        return (Path.home() / ".postgresql" / "root.crt").is_file()
    except (RuntimeError, OSError):  # a container's user may have no home
        return False


def _hosts(address: DatabaseUrl) -> list[str]:
    """Those that libpq may connect to. It takes what the URL lacks from a service file and the environment."""
    options, variables = address.options, os.environ
    hosts = (options.get("host") or address.host or variables.get("PGHOST", "")).split(",")
    hosts += (options.get("hostaddr") or variables.get("PGHOSTADDR", "")).split(",")
    has_service = options.get("service") or variables.get("PGSERVICE")
    return [*hosts, "the host of a service"] if has_service and not (options.get("host") or address.host) else hosts


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[Postgres]:
    try:
        dsn = dsn_of(access, address)
        with closing(psycopg2.connect(dsn)) as connection:
            connection.autocommit = True
            with connection.cursor() as session:
                session.execute(prelude(access))
                yield Postgres(access, dsn, session)
    except (psycopg2.Error, dbapi.Error) as error:
        raise explained(error, access) from None


def prelude(access: ConnectionContext[SqlConnection], **others: str) -> str:
    settings = _SETTINGS | others | {"statement_timeout": f"{access.connection.query_timeout_seconds}s"}
    return "select " + ", ".join(f"set_config('{name}', '{value}', false)" for name, value in settings.items())


def _batches(reader: pa.RecordBatchReader, access: ConnectionContext[SqlConnection]) -> Iterator[pa.RecordBatch]:
    try:
        yield from reader
    except (OSError, pa.ArrowException) as error:
        raise explained(error, access) from None


def explained(error: Exception, access: ConnectionContext[SqlConnection], advice: Advice = FOR_READING) -> SourceError:
    state, words = getattr(error, "pgcode", None) or getattr(error, "sqlstate", None) or "", str(error)
    said = words.partition("\nLINE ")[0].partition("Query was:")[0]
    if "statement timeout" in words:
        return access.error("the query ran out of time", f"Raise {access.setting_name('query_timeout_seconds')}.")
    is_connecting = "connection to server" in words  # libpq has no codes for what goes wrong then
    if is_connecting and any(sign in words for sign in _CERTIFICATE_ERRORS):
        return untrusted_certificate(access, said)
    if is_connecting and "server does not support SSL" in words:
        return no_tls(access, said)
    if any(sign in words for sign in ("authentication failed", "no password", "pg_hba.conf")):
        return access.error(
            "the database refused the login", f"Check the user and password of {access.setting_name('url')}.", said
        )
    if "FATAL" in words and "does not exist" in words:
        return access.error("the server has no such database or user", f"Check {access.setting_name('url')}.", said)
    if state.startswith(_PASSING_STATES) or (not state and "connection" in words.replace("connection option", "")):
        return access.transient_error(
            "the database cannot be reached, or hung up", f"Check {access.setting_name('url')}.", said
        )
    fix = advice.if_denied if state == "42501" else advice.otherwise if state else None
    return access.error("the database refused", fix, said)


def _field(name: str, kind: str, precision: int | None, scale: int | None) -> SourceColumn:
    if kind in _NATIVE:
        return SourceColumn(name, _NATIVE[kind])
    if kind in ("oid", "money"):
        return SourceColumn(
            name, logical_type=types.LONG if kind == "oid" else types.decimal_type(19, 2), may_grow=kind == "money"
        )
    exact = None
    if precision is not None and scale is not None and scale <= precision <= types.MAX_PRECISION:
        exact = types.decimal_type(precision, scale)
    if kind == "numeric":
        return SourceColumn(name, logical_type=exact or DEFAULT_DECIMAL, may_grow=exact is None)
    if kind.startswith("_"):
        return SourceColumn(
            name, logical_type=ColumnType("array", children=(_ELEMENTS.get(kind, types.STRING),)), may_grow=True
        )
    return SourceColumn(name)


def _selected(name: str, kind: str) -> exp.Expr:
    """ADBC flattens arrays of several dimensions, spells numerics slowly, and gives other types in binary form."""
    column: exp.Expr = quoted_column(name)
    if kind in _NATIVE:
        return column
    if kind == "money":
        column = exp.cast(column, "decimal")
    elif kind == "inet":  # as text it would gain /32
        column = exp.Anonymous(this="abbrev", expressions=[column])
    elif kind.startswith("_"):
        column = exp.Anonymous(
            this="to_json",
            expressions=[column if kind in _ELEMENTS else exp.cast(column, "text[]", dialect="postgres")],
        )
    return exp.cast(column, "text").as_(name, quoted=True)


def _finite(values: pa.Array, field: SourceColumn, outlet: RowWriter) -> pa.Array | pl.Series:
    """ADBC adds PostgreSQL's epoch to the ends of the number range that stand for infinity, which wraps around."""
    if not pa.types.is_temporal(values.type):
        return values
    moments = pl.Series(values)
    bits, epoch = (31, _EPOCH_DAYS) if values.type == pa.date32() else (63, _EPOCH_DAYS * 86_400_000_000)
    infinities = [epoch - 2**bits - 1, epoch - 2**bits]
    if not moments.to_physical().is_in(infinities).any():
        return values
    outlet.note(f"In {field.name}, infinity was read as the end of the year 9999, and -infinity as the year 1.")
    ends = pl.Series([datetime.max, datetime.min]).cast(moments.dtype).to_physical()
    return moments.to_physical().replace(infinities, ends).cast(moments.dtype)
