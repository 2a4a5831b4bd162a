"""The engine for Oracle, which only reads. It uses the driver's thin mode, so it needs no Oracle client."""

from typing import Any

import oracledb

from dataset_platform.db.engine import Engine
from dataset_platform.db.errors import ClassifiedError, ErrorKind
from dataset_platform.db.settings import DatabaseUrl, SqlContext, refuse_unknown_options, ssl_context, tls_mode

_URL_OPTIONS = ("service_name", "sid", "protocol", "ssl_server_cert_dn", "wallet_location", "wallet_password")
_TIMEOUT_CODES = ("DPY-4024", "ORA-03156")
_LOGIN_CODES = ("ORA-01017", "ORA-01045", "ORA-28000", "ORA-28001", "DPY-4001")
_NO_SERVICE_CODES = ("DPY-6001", "DPY-6003")
_CERTIFICATE_CODES = ("CERTIFICATE_VERIFY_FAILED", "DPY-6006")
_PERMISSION_CODES = ("ORA-00942", "ORA-01031")
_TRANSIENT_CODES = (
    *("DPY-4011", "DPY-6000", "DPY-6005", "ORA-03113", "ORA-03114", "ORA-03135"),  # no connection
    *("ORA-00018", "ORA-00020", "ORA-01033", "ORA-01034", "ORA-01089"),  # full, starting or stopping
    *("ORA-01466", "ORA-01555"),  # the transaction's snapshot is no longer usable
)


class OracleEngine(Engine):
    """A session with Oracle 12.1 or later."""

    dialect = "oracle"
    product_name = "Oracle"
    driver_errors = (oracledb.Error,)
    connect_errors = (OSError,)
    tables_query = """
        select o.owner, o.object_name, lower(o.object_type),
            case when o.owner = sys_context('userenv', 'current_schema') then 1 else 0 end
        from all_objects o join all_users u on u.username = o.owner
        where o.object_type in ('TABLE', 'VIEW') and o.secondary = 'N' and o.object_name not like 'BIN$%'
            and (u.oracle_maintained = 'N' or o.owner = user)
        union all
        select s.owner, s.synonym_name, 'synonym',
            case when s.owner = sys_context('userenv', 'current_schema') then 1
                when s.owner = 'PUBLIC' and s.synonym_name not in (
                    select object_name from all_objects where owner = sys_context('userenv', 'current_schema')
                ) then 1 else 0 end
        from all_synonyms s
        where s.db_link is not null or (s.table_owner, s.table_name) in (
            select o.owner, o.object_name from all_objects o join all_users u on u.username = o.owner
            where o.object_type in ('TABLE', 'VIEW', 'SYNONYM') and (u.oracle_maintained = 'N' or o.owner = user)
        )
    """

    def _open_connection(self) -> Any:
        return oracledb.connect(**connection_settings(self.context, self.url))

    def _configure_session(self) -> None:
        self.connection.call_timeout = self.context.connection.query_timeout_seconds * 1000
        self.execute("alter session set time_zone = '+00:00'")
        self.execute("alter session set nls_calendar = 'GREGORIAN' nls_numeric_characters = '.,'")
        self.execute("set transaction read only")

    def classify_error(self, error: Exception) -> ClassifiedError:
        """One error may wrap others, so this looks for the codes in its text."""
        message = str(error).partition("\nHelp: ")[0]
        is_connecting = self.connection is None

        def has_code(codes: tuple[str, ...]) -> bool:
            return any(code in message for code in codes)

        if not is_connecting and has_code(_TIMEOUT_CODES):
            return ClassifiedError(ErrorKind.TIMEOUT, message)
        if has_code(_LOGIN_CODES):
            return ClassifiedError(ErrorKind.LOGIN_REFUSED, message)
        if has_code(_NO_SERVICE_CODES):
            return ClassifiedError(ErrorKind.OTHER, message, reason="the server has no such service")
        if has_code(_CERTIFICATE_CODES):
            return ClassifiedError(ErrorKind.UNTRUSTED_CERTIFICATE, message)
        if is_connecting and "[SSL" in message:
            return ClassifiedError(ErrorKind.NO_TLS, message)
        if has_code(_TRANSIENT_CODES) or isinstance(error, OSError):
            fix = f"Check {self.context.setting_name('url')} and {self.context.setting_name('tls')}."
            return ClassifiedError(ErrorKind.UNREACHABLE, message, fix=fix)
        return ClassifiedError(ErrorKind.PERMISSION_DENIED if has_code(_PERMISSION_CODES) else ErrorKind.OTHER, message)


def connection_settings(context: SqlContext, url: DatabaseUrl) -> dict[str, Any]:
    """The arguments for `oracledb.connect`."""
    refuse_unknown_options(context, url.options, _URL_OPTIONS)
    options = dict(url.options)
    if url.database:
        options.setdefault("service_name", url.database)
    names_one_service = ("service_name" in options) != ("sid" in options)
    if not (url.host and url.user and names_one_service):
        fix = "Write it as in oracle://user@host:1521/service, or end it with ?sid=NAME in place of the service."
        raise context.error("its url needs a user, a host and a service", fix)
    if "wallet_location" in options:
        options["wallet_location"] = str(context.resolve_path(options["wallet_location"]))
    return {
        "host": url.host,
        "port": url.port or 1521,
        "user": url.user,
        "password": url.password,
        **options,
        **_tls_settings(context, url),
        "tcp_connect_timeout": context.timeout,
        "retry_count": 0,
        "expire_time": 1,  # minutes between keepalive probes
    }


def _tls_settings(context: SqlContext, url: DatabaseUrl) -> dict[str, Any]:
    mode = tls_mode(context, [url.host], is_set_in_url="protocol" in url.options)
    if mode is None:
        return {}
    if mode == "none":
        return {"protocol": "tcp"}
    return {"protocol": "tcps", "ssl_context": ssl_context(context, mode), "ssl_server_dn_match": mode == "verify"}
