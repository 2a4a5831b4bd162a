"""Snowflake, with a key pair. The connector renews the session's token and repeats single requests by itself."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import polars as pl
import pyarrow as pa
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS, ConnectionContext
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.errors import SourceError
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import TableRef, selecting, tables_of

os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"  # or each login probes the clouds' metadata addresses

from snowflake import connector
from snowflake.connector.constants import FIELD_ID_TO_NAME

_OPTIONS = ("warehouse", "role", "host", "port", "protocol")
_FORM = "Write it as in snowflake://USER@ACCOUNT/DATABASE/SCHEMA?warehouse=NAME."
_SESSION = {
    "TIMEZONE": "UTC",
    **dict.fromkeys(["TIMESTAMP_INPUT_FORMAT", "DATE_INPUT_FORMAT"], "AUTO"),  # an account's own may misread a cursor
    "CLIENT_TELEMETRY_ENABLED": False,
    "CLIENT_RESULT_CHUNK_SIZE": 48,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,  # an account's own limit would cut results short without a word
    "GEOGRAPHY_OUTPUT_FORMAT": "WKT",
    "GEOMETRY_OUTPUT_FORMAT": "EWKT",
    "QUERY_TAG": "dataset-platform",
}
_TABLES = """
    select table_schema, table_name, iff(table_type like '%VIEW', 'view', 'table'), table_schema = current_schema()
    from information_schema.tables where table_schema <> 'INFORMATION_SCHEMA'
"""
_NATIVE = {
    "BOOLEAN": pa.bool_(),
    "REAL": pa.float64(),
    "BINARY": pa.binary(),
    "DATE": pa.date32(),
    **dict.fromkeys(["TEXT", "GEOGRAPHY", "GEOMETRY"], pa.string()),
}
_ISO = "'YYYY-MM-DD HH24:MI:SS.FF9'"
_INSTANT = (types.TIMESTAMP_TZ, f"TO_CHAR(CONVERT_TIMEZONE('UTC', {{}}), {_ISO}) || 'Z'")
# The connector either fails on nanoseconds in the year 9999, or cuts them unseen. So timestamps come as text.
_AS_TEXT: dict[str, tuple[types.ColumnType | None, str]] = {
    "TIMESTAMP_NTZ": (types.TIMESTAMP, f"TO_CHAR({{}}, {_ISO})"),
    "TIMESTAMP_LTZ": _INSTANT,
    "TIMESTAMP_TZ": _INSTANT,
    "TIME": (None, "RTRIM(RTRIM(TO_CHAR({}, 'HH24:MI:SS.FF9'), '0'), '.')"),
    "VECTOR": (None, "TO_JSON(CAST({} AS ARRAY))"),
    **dict.fromkeys(["VARIANT", "OBJECT", "ARRAY", "MAP"], (None, "TO_JSON(CAST({} AS VARIANT))")),
}
_SESSION_ENDED = (390111, 390112, 390114)
_NO_WAREHOUSE, _OUT_OF_TIME, _NO_DATABASE = 606, 630, 90105


@dataclass
class Snowflake:
    access: ConnectionContext[SqlConnection]
    session: Any
    dialect = "snowflake"

    def __post_init__(self) -> None:
        self._forms: list[tuple[str, str]] = []

    def tables(self) -> list[TableRef]:
        return tables_of(self.session.execute(_TABLES).fetchall())

    def key_of(self, table: TableRef) -> list[str]:
        return []

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        columns = list(map(_column, self.session.describe(select.sql(self.dialect))))
        self._forms = [(field.name, form) for field, form in columns]
        return [field for field, _ in columns]

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        if isinstance(value, int):
            return column >= exp.Literal.number(value)
        kind = ("timestamptz" if value.tzinfo else "timestampntz") if isinstance(value, datetime) else "date"
        return column >= exp.cast(exp.Literal.string(value.isoformat()), kind)

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        outlet.start(fields, cursor)
        self.session.execute(selecting(select, self._forms, self.dialect).sql(self.dialect))
        # fetch_arrow_batches fails when the width of integers changes between chunks.
        for chunk in self.session.get_result_batches() or ():
            batch = chunk.to_arrow(self.session.connection, number_to_decimal=True)
            outlet.write([_widened(*each) for each in zip(batch.columns, fields, strict=True)])
        if outlet.count != self.session.rowcount:
            raise self.access.transient_error(f"Snowflake sent {outlet.count:,} rows of {self.session.rowcount:,}")


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[Snowflake]:
    settings = _place(access, address) | _limits(access) | _login(access, address)
    try:
        connection = connector.connect(**settings)
        try:
            connection.telemetry_enabled = False
            with connection.cursor() as session:
                yield Snowflake(access, session)
        finally:
            with suppress(connector.Error):  # a session that cannot be ended expires
                connection.close(retry=False)
    except connector.Error as error:
        raise _explained(error, access) from None


def _place(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> dict[str, Any]:
    options, (database, _, schema) = address.options, address.database.partition("/")
    account = address.host.removesuffix(".snowflakecomputing.com")
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise access.error(f"its url has the unknown option {unknown[0]}", f"There are {', '.join(_OPTIONS)}.")
    if not (address.user and database and re.fullmatch(r"[\w.-]+", account)):
        raise access.error("its url lacks the user, the account or the database", _FORM)
    port, protocol = options.get("port", str(address.port or 443)), options.get("protocol", "https")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise access.error("the port in its url is not a number from 1 to 65535")
    if access.connection.ca_file or access.connection.tls not in ("verify", None):
        raise access.error(
            "Snowflake's certificate is always verified", f"Remove {access.setting_name('tls')} and ca_file."
        )
    is_local = options.get("host") in ("127.0.0.1", "localhost")
    if protocol != "https" and not (protocol == "http" and is_local):
        raise access.error("its protocol must be https", "Only host=127.0.0.1 and host=localhost may use http.")
    place = {"account": account, "database": database, "schema": schema.rstrip("/") or None}
    return place | options | {"port": int(port), "protocol": protocol, "use_proxy_env": not is_local}


def _login(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> dict[str, Any]:
    if address.password or not (access.connection.private_key or access.connection.private_key_file):
        fix = f"State {access.setting_name('private_key_file')} or private_key, and no password."
        raise access.error("Snowflake is logged in to with a key pair", fix)
    return {"user": address.user, "authenticator": "SNOWFLAKE_JWT", "private_key": access.private_key_pem().decode()}


def _limits(access: ConnectionContext[SqlConnection]) -> dict[str, Any]:
    patience, attempts = math.ceil(access.timeout), access.retries + 1
    limit = access.connection.query_timeout_seconds
    return {
        "session_parameters": _SESSION | {"STATEMENT_TIMEOUT_IN_SECONDS": limit},
        "query_timeout": limit + patience,
        **dict.fromkeys(["connect_timeout", "chunk_download_read_timeout", "logout_total_timeout_seconds"], patience),
        **dict.fromkeys(["login_timeout", "request_timeout"], patience * attempts),
        "retry_max_attempts": attempts,
        "retry_backoff_base_ms": round(INITIAL_BACKOFF_SECONDS * 1000),
        "retry_backoff_cap_ms": MAX_BACKOFF_SECONDS * 1000,
        "enable_server_session_keep_alive_auto_detection": False,
        "client_store_temporary_credential": False,
    }


def _explained(error: connector.Error, access: ConnectionContext[SqlConnection]) -> SourceError:
    """Only an ended session is Transient: the connector has used up the retries on everything else."""
    said = re.sub(r"(https?://[^\s?]+)\?\S+", r"\1", str(error))  # a chunk's URL is signed
    state, url = error.sqlstate or "", access.setting_name("url")
    check = f"Check {url} and the network, or raise {access.setting_name('timeout_seconds')} or retries."
    if error.errno in _SESSION_ENDED:
        return access.transient_error("Snowflake ended the session", said=said)
    if error.errno == _OUT_OF_TIME or (state == "HYT00" and "Failed to login" not in said):
        return access.error("the query ran out of time", f"Raise {access.setting_name('query_timeout_seconds')}.", said)
    if error.errno == _NO_WAREHOUSE:
        return access.error("it has no warehouse", f"In {url}, name one that its role may use: ?warehouse=NAME.", said)
    if error.errno == _NO_DATABASE:
        return access.error("its role sees no such database", f"Check the database and the role in {url}.", said)
    if state == "28000" or "Login error" in said:
        fix = f"Check the account, user and role in {url}, and that the user's RSA_PUBLIC_KEY goes with the key."
        return access.error("Snowflake refused the login", fix, said)
    if "certificate" in said.lower() and not state.startswith(("22", "42")):
        fix = f"Check the account and the host in {url}, and whether a proxy intercepts the connection."
        return access.error("Snowflake's certificate cannot be verified", fix, said)
    if "fetch chunk" in said:
        return access.error("a part of Snowflake's result could not be fetched", check, said)
    if state.startswith(("08", "HYT")) or isinstance(error, connector.OperationalError):
        return access.error("Snowflake cannot be reached", check, said)
    fix = "Grant its role SELECT on the table." if state == "42501" else "Check source.query."
    return access.error("Snowflake refused", fix if state else None, said)


def _column(described: Any) -> tuple[SourceColumn, str]:
    """The field, and the SQL that selects it."""
    name, kind = described.name, FIELD_ID_TO_NAME.get(described.type_code, "")
    if kind in _NATIVE:
        return SourceColumn(name, _NATIVE[kind]), "{}"
    if kind == "FIXED" and described.scale is None:  # DECFLOAT
        return SourceColumn(name, logical_type=DEFAULT_DECIMAL, may_grow=True), "TO_VARCHAR({})"
    if kind == "FIXED":
        is_long = described.scale == 0 and described.precision <= 18
        return SourceColumn(name, pa.int64() if is_long else pa.decimal128(described.precision, described.scale)), "{}"
    means, form = _AS_TEXT.get(kind, (None, "TO_VARCHAR({})"))
    return SourceColumn(name, logical_type=means), form


def _widened(values: pa.ChunkedArray, field: SourceColumn) -> pa.ChunkedArray | pl.Series:
    """Each batch has the narrowest integers that hold it. Arrow casts those only to a decimal that holds any."""
    is_narrow = pa.types.is_integer(values.type) and pa.types.is_decimal(field.arrow_type)
    return values.cast(pa.decimal128(types.MAX_PRECISION, 0)) if is_narrow else values
