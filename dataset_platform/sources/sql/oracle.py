"""Oracle, through its driver's thin mode. Times come as text, since the driver drops zones and nanoseconds."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

import oracledb
import pyarrow as pa
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl, no_tls, tls_context, tls_mode, untrusted_certificate
from dataset_platform.errors import SourceError
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import TableRef, in_batches, selecting, tables_of

_OPTIONS = ("service_name", "sid", "protocol", "ssl_server_cert_dn", "wallet_location", "wallet_password")
_PRELUDE = (
    "alter session set time_zone = '+00:00'",
    "alter session set nls_calendar = 'GREGORIAN' nls_numeric_characters = '.,'",
    "set transaction read only",
)
_TABLES = """
    select o.owner, o.object_name, lower(o.object_type),
        case when o.owner = sys_context('userenv', 'current_schema') then 1 else 0 end
    from all_objects o join all_users u on u.username = o.owner
    where o.object_type in ('TABLE', 'VIEW') and o.secondary = 'N' and o.object_name not like 'BIN$%'
        and (u.oracle_maintained = 'N' or o.owner = user)
"""
_NATIVE = {
    "BOOLEAN": pa.bool_(),
    "BINARY_FLOAT": pa.float32(),
    "BINARY_DOUBLE": pa.float64(),
    **dict.fromkeys(["RAW", "LONG_RAW", "BLOB"], pa.binary()),
    **dict.fromkeys(["CHAR", "NCHAR", "VARCHAR", "NVARCHAR", "LONG", "CLOB", "NCLOB", "ROWID", "UROWID"], pa.string()),
}
_ISO = "SYYYY-MM-DD HH24:MI:SS"  # without the sign, a year BC would pass for one AD
_INSTANT = (types.TIMESTAMP_TZ, f"LTRIM(TO_CHAR(SYS_EXTRACT_UTC({{}}), '{_ISO}.FF9\"Z\"'))")
_AS_TEXT: dict[str, tuple[types.ColumnType | None, str]] = {
    "DATE": (types.TIMESTAMP, f"LTRIM(TO_CHAR({{}}, '{_ISO}'))"),
    "TIMESTAMP": (types.TIMESTAMP, f"LTRIM(TO_CHAR({{}}, '{_ISO}.FF9'))"),
    "TIMESTAMP_TZ": _INSTANT,
    "TIMESTAMP_LTZ": _INSTANT,
    **dict.fromkeys(["INTERVAL_DS", "INTERVAL_YM"], (None, "TO_CHAR({})")),
    "JSON": (None, "JSON_SERIALIZE({} RETURNING CLOB)"),
    "XMLTYPE": (None, "XMLSERIALIZE(CONTENT {} AS CLOB)"),
    "VECTOR": (None, "FROM_VECTOR({} RETURNING CLOB)"),
}
_WHOLE_LOBS = {
    oracledb.DB_TYPE_CLOB: oracledb.DB_TYPE_LONG,
    oracledb.DB_TYPE_NCLOB: oracledb.DB_TYPE_LONG_NVARCHAR,
    oracledb.DB_TYPE_BLOB: oracledb.DB_TYPE_LONG_RAW,
}
_FLOATING_SCALE = -127
_REFUSED_LOGINS = ("ORA-01017", "ORA-01045", "ORA-28000", "ORA-28001", "DPY-4001")
_PASSING = (
    *("DPY-4011", "DPY-6000", "DPY-6005", "ORA-00018", "ORA-00020", "ORA-01033", "ORA-01034", "ORA-01089"),
    *("ORA-01466", "ORA-01555", "ORA-03113", "ORA-03114", "ORA-03135"),
)


@dataclass
class Oracle:
    session: Any
    dialect = "oracle"

    def __post_init__(self) -> None:
        self._kinds: dict[str, str] = {}
        self._forms: dict[str, str] = {}

    def tables(self) -> list[TableRef]:
        return tables_of(self.session.execute(_TABLES).fetchall())

    def key_of(self, table: TableRef) -> list[str]:
        return []

    def columns(self, select: exp.Select) -> list[SourceColumn]:
        self.session.execute(select.where("1 = 0").sql(self.dialect))
        fields = []
        for each in self.session.description:
            self._kinds[each.name] = kind = "JSON" if each.is_oson else each.type_code.name.removeprefix("DB_TYPE_")
            field, self._forms[each.name] = column_of(each.name, kind, each.precision, each.scale)
            fields.append(field)
        return fields

    def at_least(self, column: exp.Column, field: SourceColumn, value: Any) -> exp.Expr:
        return column >= exp.var(cursor_literal(self._kinds[field.name], value))

    def fetch(self, select: exp.Select, fields: Sequence[SourceColumn], cursor: str | None, outlet: RowWriter) -> None:
        outlet.start(fields, cursor)
        kinds = [self._kinds[field.name] for field in fields]
        is_wide = any(kind.endswith(("LOB", "LONG", "LONG_RAW", "JSON", "XMLTYPE", "VECTOR")) for kind in kinds)
        with self.session.connection.cursor() as rows:
            rows.arraysize, rows.outputtypehandler = 32 if is_wide else 1000, _unconverted
            rows.execute(statement_of(select, self._forms))
            for columns in in_batches(rows):
                outlet.write([_digits(v) if kind == "NUMBER" else v for v, kind in zip(columns, kinds, strict=True)])


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[Oracle]:
    settings, connection = connection_settings(access, address), None
    try:
        connection = oracledb.connect(**settings)
        connection.call_timeout = access.connection.query_timeout_seconds * 1000
        session = connection.cursor()
        for statement in _PRELUDE:
            session.execute(statement)
        yield Oracle(session)
    except (oracledb.Error, OSError) as error:
        if connection and isinstance(error, OSError):  # the outlet's disk
            raise
        raise _explained(error, access, is_connected=connection is not None) from None
    finally:
        with suppress(oracledb.Error):
            if connection:
                connection.close()


def connection_settings(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> dict[str, Any]:
    options: dict[str, Any] = ({"service_name": address.database} if address.database else {}) | address.options
    if unknown := [name for name in options if name not in _OPTIONS]:
        raise access.error(f"its url has the unknown option {unknown[0]}", f"There are {', '.join(_OPTIONS)}.")
    if not (address.host and address.user and ("service_name" in options) != ("sid" in options)):
        fix = "Write it as in oracle://user@host:1521/service, or end it with ?sid=NAME in place of the service."
        raise access.error("its url needs a user, a host and a service", fix)
    if "wallet_location" in options:
        options["wallet_location"] = str(access.resolve_path(options["wallet_location"]))
    options |= _tls(access, address)
    login = {"host": address.host, "port": address.port or 1521, "user": address.user, "password": address.password}
    return login | options | {"tcp_connect_timeout": access.timeout, "retry_count": 0, "expire_time": 1}


def _tls(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> dict[str, Any]:
    mode = tls_mode(access, [address.host], url_decides="protocol" in address.options)
    if mode is None:
        return {}
    if mode == "none":
        return {"protocol": "tcp"}
    return {"protocol": "tcps", "ssl_context": tls_context(access, mode), "ssl_server_dn_match": mode == "verify"}


def column_of(name: str, kind: str, precision: int | None, scale: int | None) -> tuple[SourceColumn, str]:
    """The field, and the SQL that selects it."""
    if kind in _NATIVE:
        return SourceColumn(name, _NATIVE[kind]), "{}"
    if kind == "NUMBER":
        exact = _number_type(precision, scale or 0) if precision and scale != _FLOATING_SCALE else None
        return SourceColumn(name, logical_type=exact or DEFAULT_DECIMAL, may_grow=exact is None), "{}"
    if kind not in _AS_TEXT:
        raise SourceError(
            f"Column {name} has Oracle's type {kind}, which a table cannot hold. "
            "Leave it out, or turn it into text, in source.query."
        )
    means, form = _AS_TEXT[kind]
    return SourceColumn(name, logical_type=means), form


def statement_of(select: exp.Select, forms: dict[str, str]) -> str:
    select = selecting(select, forms.items(), "oracle")
    if limit := select.args.pop("limit", None):  # FETCH FIRST is refused beside a LONG
        select = select.where(exp.var("ROWNUM") <= limit.expression)
    return select.sql("oracle")


def cursor_literal(kind: str, value: Any) -> str:
    """In the column's own type, or its index would go unused."""
    if isinstance(value, int):
        return str(value)
    if not isinstance(value, datetime):
        return f"DATE '{value}'"
    if kind == "DATE":
        return f"TO_DATE('{value.replace(tzinfo=None)}', 'YYYY-MM-DD HH24:MI:SS')"
    return f"TIMESTAMP '{str(value).replace('+', ' +')}'"


def _number_type(precision: int, scale: int) -> types.ColumnType | None:
    """A scale may be negative, or greater than the precision."""
    digits = max(precision - min(scale, 0), scale)
    if scale <= 0 and digits <= 18:
        return types.LONG
    return types.decimal_type(digits, max(scale, 0)) if digits <= types.MAX_PRECISION else None


def _unconverted(cursor: Any, column: Any) -> Any:
    """Left alone, the driver makes floats of numbers, handles of LOBs, and dicts of text that is checked as JSON."""
    if column.type_code is oracledb.DB_TYPE_NUMBER:
        return cursor.var(Decimal, arraysize=cursor.arraysize)
    if column.type_code in _WHOLE_LOBS:
        return cursor.var(_WHOLE_LOBS[column.type_code], arraysize=cursor.arraysize)
    return cursor.var(column.type_code, column.internal_size, cursor.arraysize) if column.is_json else None


def _digits(numbers: Sequence[Decimal | None]) -> list[str | None]:
    return [None if number is None else f"{number:f}" for number in numbers]


def _explained(error: Exception, access: ConnectionContext[SqlConnection], is_connected: bool) -> SourceError:
    said, url = str(error).partition("\nHelp: ")[0], access.setting_name("url")

    def has(*codes: str) -> bool:
        return any(code in said for code in codes)

    if is_connected and has("DPY-4024", "ORA-03156"):
        return access.error("the query ran out of time", f"Raise {access.setting_name('query_timeout_seconds')}.")
    if has(*_REFUSED_LOGINS):
        return access.error("the database refused the login", f"Check the user and password of {url}.", said)
    if has("DPY-6001", "DPY-6003"):
        return access.error("the server has no such service", f"Check {url}.", said)
    if has("CERTIFICATE_VERIFY_FAILED", "DPY-6006"):
        return untrusted_certificate(access, said)
    if not is_connected and has("[SSL"):
        return no_tls(access, said)
    if has(*_PASSING) or isinstance(error, OSError):
        return access.transient_error(
            "the database cannot be reached, or hung up", f"Check {url} and {access.setting_name('tls')}.", said
        )
    fix = "Grant its user SELECT on the table." if has("ORA-00942", "ORA-01031") else "Check source.query."
    return access.error("the database refused", fix if is_connected else f"Check {url}.", said)
