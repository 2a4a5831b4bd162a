"""The engine for Snowflake, which only reads. The driver renews its token and retries single requests by itself."""

import math
import os
import re
from collections.abc import Sequence
from typing import Any

from snowflake import connector

from dataset_platform import log
from dataset_platform.connections.context import INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS
from dataset_platform.db.catalog import TableRef
from dataset_platform.db.engine import Engine
from dataset_platform.db.errors import ClassifiedError, ErrorKind
from dataset_platform.db.settings import refuse_unknown_options

_URL_OPTIONS = ("warehouse", "role", "host", "port", "protocol")
_SESSION_PARAMETERS = {
    "TIMEZONE": "UTC",
    "TIMESTAMP_INPUT_FORMAT": "AUTO",  # an account's own formats may misread a cursor
    "DATE_INPUT_FORMAT": "AUTO",
    "CLIENT_TELEMETRY_ENABLED": False,
    "CLIENT_RESULT_CHUNK_SIZE": 48,
    "QUOTED_IDENTIFIERS_IGNORE_CASE": False,
    "ROWS_PER_RESULTSET": 0,  # an account's own limit would silently truncate results
    "GEOGRAPHY_OUTPUT_FORMAT": "WKT",
    "GEOMETRY_OUTPUT_FORMAT": "EWKT",
    "QUERY_TAG": "dataset-platform",
}
_SESSION_ENDED_CODES = (390111, 390112, 390114)
_NO_WAREHOUSE_CODE = 606
_TIMEOUT_CODE = 630
_NO_DATABASE_CODE = 90105
_SIGNED_URL = re.compile(r"(https?://[^\s?]+)\?\S+")


class SnowflakeEngine(Engine):
    """A session with Snowflake, logged in with a key pair."""

    dialect = "snowflake"
    product_name = "Snowflake"
    driver_errors = (connector.Error,)
    tables_query = """
        select table_schema, table_name, iff(table_type like '%VIEW', 'view', 'table'), table_schema = current_schema()
        from information_schema.tables where table_schema <> 'INFORMATION_SCHEMA'
    """
    _time_travel = ""
    """The clause after a table's name that reads it as of the session's first statement."""

    def _open_connection(self) -> Any:
        settings = self._address_settings() | self._timeout_settings() | self._login_settings()
        # Otherwise each login probes the clouds' metadata addresses. The Python driver has no argument for this.
        os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
        connection = connector.connect(**settings)
        connection.telemetry_enabled = False
        return connection

    def _close(self) -> None:
        self.connection.close(retry=False)

    def snapshot_table_sql(self, table: TableRef) -> str:
        """Even inside a transaction, each statement has its own snapshot. Time Travel gives them one."""
        if not self._time_travel:
            self._time_travel = f" AT(STATEMENT => {self.literal(self.cursor.sfqid)})"
        return super().snapshot_table_sql(table) + self._time_travel

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Gives up the snapshot if Snowflake refuses Time Travel, as for a table that keeps no history."""
        if self.has_snapshot and self._time_travel and self._time_travel in sql:
            try:
                return super().execute(sql, parameters)
            except connector.ProgrammingError as error:
                if self.classify_error(error).kind is not ErrorKind.OTHER:
                    raise
                log.debug("no snapshot", code=error.errno)
                self.has_snapshot = False
        return super().execute(sql.replace(self._time_travel, ""), parameters)

    def result_fields(self, sql: str) -> list[Any]:
        """The driver's descriptors for the columns of a query, which is not run."""
        return list(self.cursor.describe(sql.replace(self._time_travel, "")))

    def _address_settings(self) -> dict[str, Any]:
        context = self.context
        options = self.url.options
        refuse_unknown_options(context, options, _URL_OPTIONS)
        account = self.url.host.removesuffix(".snowflakecomputing.com")
        database, _, schema = self.url.database.partition("/")
        if not (self.url.user and database and re.fullmatch(r"[\w.-]+", account)):
            fix = "Write it as in snowflake://USER@ACCOUNT/DATABASE/SCHEMA?warehouse=NAME."
            raise context.error("its url lacks the user, the account or the database", fix)
        port = options.get("port", str(self.url.port or 443))
        if not (port.isdecimal() and 0 < int(port) < 2**16):
            raise context.error("the port in its url is not a number from 1 to 65535")
        if context.connection.ca_file or context.connection.tls not in ("verify", None):
            fix = f"Remove {context.setting_name('tls')} and ca_file."
            raise context.error("Snowflake's certificate is always verified", fix)
        protocol = options.get("protocol", "https")
        is_local = options.get("host") in ("127.0.0.1", "localhost")
        if protocol != "https" and not (protocol == "http" and is_local):
            raise context.error("its protocol must be https", "Only host=127.0.0.1 and host=localhost may use http.")
        return {
            "account": account,
            "database": database,
            "schema": schema.rstrip("/") or None,
            **options,
            "port": int(port),
            "protocol": protocol,
            "use_proxy_env": not is_local,
        }

    def _login_settings(self) -> dict[str, Any]:
        context = self.context
        if self.url.password or not (context.connection.private_key or context.connection.private_key_file):
            fix = f"Set {context.setting_name('private_key_file')} or private_key, and no password."
            raise context.error("the login to Snowflake needs a key pair", fix)
        private_key = context.private_key_pem().decode()
        return {"user": self.url.user, "authenticator": "SNOWFLAKE_JWT", "private_key": private_key}

    def _timeout_settings(self) -> dict[str, Any]:
        timeout = math.ceil(self.context.timeout)
        query_timeout = self.context.connection.query_timeout_seconds
        attempts = self.context.retries + 1
        return {
            "session_parameters": _SESSION_PARAMETERS | {"STATEMENT_TIMEOUT_IN_SECONDS": query_timeout},
            "query_timeout": query_timeout + timeout,
            "connect_timeout": timeout,
            "chunk_download_read_timeout": timeout,
            "logout_total_timeout_seconds": timeout,
            "login_timeout": timeout * attempts,
            "request_timeout": timeout * attempts,
            "retry_max_attempts": attempts,
            "retry_backoff_base_ms": round(INITIAL_BACKOFF_SECONDS * 1000),
            "retry_backoff_cap_ms": MAX_BACKOFF_SECONDS * 1000,
            "enable_server_session_keep_alive_auto_detection": False,
            "client_store_temporary_credential": False,
        }

    def classify_error(self, error: Exception) -> ClassifiedError:
        """Only an ended session gets a transient kind. For all else, the driver has used up the retries."""
        assert isinstance(error, connector.Error)
        message = _SIGNED_URL.sub(r"\1", str(error))
        state = error.sqlstate or ""
        url = self.context.setting_name("url")
        network_fix = (
            f"Check {url} and the network, or raise {self.context.setting_name('timeout_seconds')} or retries."
        )

        def classified(kind: ErrorKind, reason: str | None = None, fix: str | None = None) -> ClassifiedError:
            return ClassifiedError(kind, message, state, reason, fix)

        if error.errno in _SESSION_ENDED_CODES:
            return classified(ErrorKind.UNREACHABLE, "Snowflake ended the session")
        if error.errno == _TIMEOUT_CODE or (state == "HYT00" and "Failed to login" not in message):
            return classified(ErrorKind.TIMEOUT)
        if error.errno == _NO_WAREHOUSE_CODE:
            fix = f"In {url}, name one that its role may use: ?warehouse=NAME."
            return classified(ErrorKind.OTHER, "it has no warehouse", fix)
        if error.errno == _NO_DATABASE_CODE:
            fix = f"Check the database and the role in {url}."
            return classified(ErrorKind.OTHER, "its role sees no such database", fix)
        if state == "28000" or "Login error" in message:
            fix = f"Check the account, user and role in {url}, and that the user's RSA_PUBLIC_KEY matches the key."
            return classified(ErrorKind.LOGIN_REFUSED, "Snowflake refused the login", fix)
        if "certificate" in message.lower() and not state.startswith(("22", "42")):
            fix = f"Check the account and the host in {url}, and whether a proxy intercepts the connection."
            return classified(ErrorKind.UNTRUSTED_CERTIFICATE, "Snowflake's certificate cannot be verified", fix)
        if "fetch chunk" in message:
            return classified(ErrorKind.OTHER, "a part of Snowflake's result could not be fetched", network_fix)
        if state.startswith(("08", "HYT")) or isinstance(error, connector.OperationalError):
            return classified(ErrorKind.OTHER, "Snowflake cannot be reached", network_fix)
        if state == "42501":
            return classified(ErrorKind.PERMISSION_DENIED, "Snowflake refused", "Grant its role SELECT on the table.")
        return classified(ErrorKind.OTHER, "Snowflake refused")
