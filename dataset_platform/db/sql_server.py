"""The engine for SQL Server, which only reads."""

import math
from typing import Any

import mssql_python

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
_DEADLOCK_CODE = 1205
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
        select schema_name(schema_id), name, case type when 'V' then N'view' else N'table' end,
            case when schema_id = schema_id() then 1 else 0 end
        from sys.objects where type in ('U', 'V') and is_ms_shipped = 0
    """

    def _open_connection(self) -> Any:
        settings = connection_string(self.context, self.url)
        mssql_python.pooling(enabled=False)  # a retry must not get the connection that failed
        connection = mssql_python.connect(settings, autocommit=False, timeout=math.ceil(self.context.timeout))
        connection.timeout = self.context.connection.query_timeout_seconds
        return connection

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
        if code == _DEADLOCK_CODE:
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
