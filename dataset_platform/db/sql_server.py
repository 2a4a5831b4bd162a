"""The engine for SQL Server, which only reads."""

import math
from collections.abc import Sequence
from typing import Any

import mssql_python

from dataset_platform import log
from dataset_platform.db.engine import Capabilities, Engine
from dataset_platform.db.errors import ClassifiedError, ErrorKind
from dataset_platform.db.settings import DatabaseUrl, SqlContext, refuse_unknown_options

_URL_OPTIONS = (
    "Encrypt",
    "TrustServerCertificate",
    "HostnameInCertificate",
    "ServerCertificate",
    "Authentication",
    "Trusted_Connection",
    "ServerSPN",
    "ApplicationIntent",
    "MultiSubnetFailover",
    "IpAddressPreference",
    "KeepAlive",
    "KeepAliveInterval",
    "PacketSize",
)
_TLS_SETTINGS = {
    "verify": {"Encrypt": "yes", "TrustServerCertificate": "no"},
    "unverified": {"Encrypt": "yes", "TrustServerCertificate": "yes"},
    "none": {"Encrypt": "no", "TrustServerCertificate": "yes"},
}
_CONFLICT_CODES = (1205, 3961)
"""A deadlock, or a table that was altered after the snapshot was taken."""
_NO_SNAPSHOT_CODES = (3951, 3952, 3956, 3957, 7420, 41332)
"""A snapshot cannot read this: a database that allows none (yet), a linked server, or a memory-optimized table."""
_UNAVAILABLE_CODES = (10928, 10929, 40197, 40501, 40613, 49918, 49919, 49920)
_LOGIN_CODES = (4060, 18456)
_PERMISSION_CODES = (229, 230)


class SqlServerEngine(Engine):
    """A session with SQL Server. It has no read-only transactions, so the session never commits instead."""

    dialect = "tsql"
    product_name = "SQL Server"
    capabilities = Capabilities(subquery_order_suffix=" OFFSET 0 ROWS")
    driver_errors = (mssql_python.Error,)
    connect_errors = (RuntimeError,)
    tables_query = """
        select schema_name(schema_id), name,
            case type when 'V' then N'view' when 'SN' then N'synonym' else N'table' end,
            case when schema_id = schema_id() then 1 else 0 end
        from sys.objects
        where is_ms_shipped = 0 and (
            type in ('U', 'V')
            or type = 'SN'
            and coalesce(rtrim(cast(objectpropertyex(object_id, 'BaseType') as char(2))), 'U') in ('U', 'V')
        )
    """
    """A synonym of an object on another server has no base type."""
    min_active_rowversion: int | None = None
    """The lowest rowversion that a transaction may still commit. A row gets its rowversion when it is written."""

    def _open_connection(self) -> Any:
        settings = connection_string(self.context, self.url)
        mssql_python.pooling(enabled=False)  # a retry must not get the connection that failed
        connection = mssql_python.connect(settings, autocommit=False, timeout=math.ceil(self.context.timeout))
        connection.timeout = self.context.connection.query_timeout_seconds
        return connection

    def _configure_session(self) -> None:
        state = self.query("select snapshot_isolation_state from sys.databases where name = db_name()")
        self.has_snapshot = any(is_allowed == 1 for (is_allowed,) in state)
        if self.has_snapshot:
            self._set_isolation_level("snapshot")

    def _set_isolation_level(self, level: str) -> None:
        """A transaction that has read cannot become a snapshot. In a prepared statement, SET would not last."""
        self.connection.rollback()
        self.cursor.execute(f"set transaction isolation level {level}", use_prepare=False)

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Gives up the snapshot if the statement reads something that no snapshot covers."""
        try:
            return super().execute(sql, parameters)
        except mssql_python.Error as error:
            code = getattr(error, "native_error", None)
            if not self.has_snapshot or code not in _NO_SNAPSHOT_CODES:
                raise
        log.debug("no snapshot", code=code)
        self.has_snapshot = False
        self._set_isolation_level("read committed")
        return super().execute(sql, parameters)

    def read_min_active_rowversion(self) -> None:
        """Call it before reading any row. The snapshot starts afterwards, so it has every row with a lower one."""
        if self.min_active_rowversion is None:
            ((self.min_active_rowversion,),) = self.query("select cast(min_active_rowversion() as bigint)")
            self.connection.rollback()

    def classify_error(self, error: Exception) -> ClassifiedError:
        state = getattr(error, "sqlstate", None) or ""
        code = getattr(error, "native_error", None)
        message = getattr(error, "ddbc_error", None) or str(error)
        is_connecting = self.connection is None

        def classified(kind: ErrorKind, reason: str | None = None, fix: str | None = None) -> ClassifiedError:
            return ClassifiedError(kind, message, state, reason, fix)

        if "Failed to load the driver" in message:
            fix = "On Debian or Ubuntu, install libltdl7, libkrb5-3 and libgssapi-krb5-2."
            return classified(ErrorKind.OTHER, "its driver lacks a library of the system", fix)
        if not is_connecting and state == "HYT00":
            return classified(ErrorKind.TIMEOUT)
        if is_connecting and "certificate" in message.lower():
            return classified(ErrorKind.UNTRUSTED_CERTIFICATE, fix=_certificate_fix(self.context))
        if is_connecting and (state == "28000" or code in _LOGIN_CODES):
            return classified(ErrorKind.LOGIN_REFUSED)
        if is_connecting and "connection string attribute" in message:
            return classified(ErrorKind.OTHER, "the driver refused an option")
        if code in _CONFLICT_CODES:
            return classified(ErrorKind.LOCK_CONFLICT)
        if state.startswith(("08", "HYT")) or code in _UNAVAILABLE_CODES:
            return classified(ErrorKind.UNREACHABLE)
        return classified(ErrorKind.PERMISSION_DENIED if code in _PERMISSION_CODES else ErrorKind.OTHER)


def connection_string(context: SqlContext, url: DatabaseUrl) -> str:
    """The ODBC connection string. The certificate is verified unless an option or `tls` says otherwise."""
    if not url.host:
        raise context.error("its url has no host", "Write it as in mssql://user@host:1433/database.")
    spellings = {name.lower(): name for name in _URL_OPTIONS}
    options = {
        spellings.get(name.lower(), name): value
        for name, value in url.options.items()
        if name.lower() != "driver"  # SQLAlchemy's URLs name one
    }
    refuse_unknown_options(context, options, _URL_OPTIONS)
    if context.connection.ca_file:
        raise context.error("SQL Server's driver takes no ca_file", _certificate_fix(context))
    settings = {
        "Server": f"tcp:{url.host},{url.port}" if url.port else f"tcp:{url.host}",
        "Database": url.database,
        "UID": url.user,
        "PWD": url.password,
        **_TLS_SETTINGS["verify"],
        "ConnectRetryCount": "0",
        **options,
    }
    if context.connection.tls:
        settings |= _TLS_SETTINGS[context.connection.tls]
    context.add_secret(_escape(url.password))
    return ";".join(f"{name}={{{_escape(value)}}}" for name, value in settings.items() if value)


def _escape(value: str) -> str:
    """For a value between braces."""
    return value.replace("}", "}}")


def _certificate_fix(context: SqlContext) -> str:
    return f"Have this machine trust the authority, or add ServerCertificate=FILE to {context.setting_name('url')}."
