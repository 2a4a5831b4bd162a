"""The engine for PostgreSQL. psycopg2 runs statements and COPY, and ADBC streams large results as Arrow.

A session for reading is one transaction, so all of its statements see one snapshot. A statement that fails ends it.
"""

import hashlib
import io
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from datetime import date, datetime, timedelta
from pathlib import Path
from typing import Any

import adbc_driver_manager as adbc
import adbc_driver_postgresql
import polars as pl
import psycopg2
import pyarrow as pa
from psycopg2.extensions import make_dsn, new_type, register_type

from dataset_platform import log
from dataset_platform.connections.certificates import configured_ca_file, system_ca_file
from dataset_platform.db.catalog import ColumnDescription, ForeignKey, TableDescription, TableRef
from dataset_platform.db.engine import MAX_BATCH_BYTES, Capabilities, ColumnBatch, WritableEngine, column_batches
from dataset_platform.db.errors import ClassifiedError, ErrorKind
from dataset_platform.db.settings import DatabaseUrl, SqlContext, tls_mode
from dataset_platform.db.values import refuse_values, to_scalars
from dataset_platform.schema.types import MAX_PRECISION, STRING, ColumnType

_SESSION_SETTINGS = {
    "TimeZone": "UTC",
    "IntervalStyle": "iso_8601",
    "DateStyle": "ISO",
    "extra_float_digits": "3",
    "standard_conforming_strings": "on",  # `literal` leaves backslashes as they are
}
_READ_SETTINGS = {
    "idle_in_transaction_session_timeout": "0",  # one connection holds the snapshot while the other streams rows
    "synchronize_seqscans": "off",  # otherwise a scan starts where another stands, and the rows' order changes
}
_WRITE_SETTINGS = {"default_transaction_read_only": "off"}
_SNAPSHOT_MODE = "isolation level repeatable read, read only"
_STREAM_LOCK_TIMEOUT = "2s"
_SSL_MODES = {"verify": "verify-full", "unverified": "require", "none": "disable"}
_COPY_BUFFER_BYTES = 2**18

_SQL_TYPES = {
    "string": "text",
    "integer": "integer",
    "long": "bigint",
    "float": "real",
    "double": "double precision",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp without time zone",
    "timestamp_tz": "timestamp with time zone",
    "binary": "bytea",
}
_DTYPES: dict[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "smallint": pl.Int32(),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "real": pl.Float32(),
    "double precision": pl.Float64(),
    "bytea": pl.Binary(),
    "date": pl.Date(),
    "timestamp without time zone": pl.Datetime("us"),
    "timestamp with time zone": pl.Datetime("us", "UTC"),
}
_ARROW_TYPES_BY_OID = {
    16: pa.bool_(),
    17: pa.binary(),
    20: pa.int64(),
    21: pa.int16(),
    23: pa.int32(),
    700: pa.float32(),
    701: pa.float64(),
    1082: pa.date32(),
    1114: pa.timestamp("us"),
    1184: pa.timestamp("us", "UTC"),
}
"""What ADBC gives for the built-in types other than text."""
_EPOCH_DAYS = 10_957
"""From 1970-01-01 to 2000-01-01, which is PostgreSQL's epoch."""
_MICROSECONDS_PER_DAY = 86_400_000_000
_DAYS_IN_400_YEARS = 146_097
NEGATIVE_INFINITY = {"date": _EPOCH_DAYS - 2**31, "timestamp": _EPOCH_DAYS * _MICROSECONDS_PER_DAY - 2**63}
"""In `arrow_batches`; infinity is one less. Each is an end of the integer range, which overflows with the epoch."""
_TYPE_MODIFIER_OFFSET = 4
"""A column's type modifier is its length, or its precision and scale in 16 bits each, plus this."""

_STATEMENT_ERRORS = {
    "23505": ErrorKind.UNIQUE_VIOLATION,
    "23502": ErrorKind.NOT_NULL_VIOLATION,
    "23503": ErrorKind.FOREIGN_KEY_VIOLATION,
    "23": ErrorKind.CHECK_VIOLATION,
    "22": ErrorKind.INVALID_VALUE,
    "42501": ErrorKind.PERMISSION_DENIED,
    "40": ErrorKind.LOCK_CONFLICT,
    "55P03": ErrorKind.LOCK_CONFLICT,
}
"""By SQLSTATE, or by its first two characters."""
_CONNECTION_STATES = ("08", "53300", "57P")
_CERTIFICATE_PHRASES = ("certificate verify failed", "does not match host name", "root certificate file")
_LOGIN_PHRASES = ("authentication failed", "no password", "pg_hba.conf")

# pg_class is read from the snapshot, whereas pg_relation_filenode gives the current file.
_REWRITTEN_TABLES_QUERY = """
    select relation from pg_locks left join pg_class c on c.oid = relation
    where pid = pg_backend_pid() and locktype = 'relation'
        and (c.oid is null or relkind in ('r', 'm') and relfilenode not in (0, pg_relation_filenode(relation)))
"""
_TABLE_QUERY = """
    select oid, relispartition, relkind = 'r' and exists (select from pg_inherits where inhparent = oid),
        array(select conname::text from pg_constraint where conrelid = pg_class.oid)
    from pg_class where oid = to_regclass(%s)
"""
# The recursion follows each domain down to its base type.
_COLUMNS_QUERY = """
    with recursive typed as (
        select attnum, attname, attgenerated, atttypid as type, atttypmod as modifier, attnotnull as required,
            format_type(atttypid, atttypmod)
                || case when collisdeterministic is false then ' collate ' || quote_ident(collname) else '' end
                as declared
        from pg_attribute left join pg_collation c on c.oid = attcollation
        where attrelid = %s and attnum > 0 and not attisdropped
        union all
        select attnum, attname, attgenerated, typbasetype, typtypmod, required or typnotnull, declared
        from typed join pg_type on oid = type where typtype = 'd')
    select attname, declared, format_type(type, -1), modifier, not required, attgenerated <> ''
    from typed join pg_type on oid = type where typtype <> 'd' order by attnum
"""
_COLUMN_NAMES = """array(select attname::text from unnest({numbers}) with ordinality k(number, place)
    join pg_attribute on attrelid = {table} and attnum = number order by place)"""
_UNIQUE_INDEXES_QUERY = f"""
    select indisprimary, {_COLUMN_NAMES.format(numbers="(indkey::int2[])[0:indnkeyatts - 1]", table="indrelid")}
    from pg_index where indrelid = %s and indisunique
"""
_PRIMARY_KEY_QUERY = f"""
    select {_COLUMN_NAMES.format(numbers="conkey", table="conrelid")}
    from pg_constraint where conrelid = to_regclass(%s) and contype = 'p'
"""
# In tgtype, 4 is INSERT and 16 is UPDATE. A rewrite rule on one of them counts as a trigger.
_TRIGGERS_QUERY = """
    select tgname from pg_trigger where not tgisinternal and tgenabled in ('O', 'A') and tgtype & 20 > 0
        and (tgrelid = %s or tgrelid in (select relid from pg_partition_tree(%s::oid::regclass)))
    union select rulename from pg_rewrite where ev_class = %s and ev_type in ('2', '3')
"""
_FOREIGN_KEYS_QUERY = f"""
    select cn.nspname, c.relname, {_COLUMN_NAMES.format(numbers="conkey", table="conrelid")},
        pn.nspname, p.relname, {_COLUMN_NAMES.format(numbers="confkey", table="confrelid")}, confupdtype = 'c'
    from pg_constraint join pg_class c on c.oid = conrelid join pg_namespace cn on cn.oid = c.relnamespace
        join pg_class p on p.oid = confrelid join pg_namespace pn on pn.oid = p.relnamespace
    where contype = 'f' and conparentid = 0
"""


class PostgresEngine(WritableEngine):
    """A session with PostgreSQL."""

    dialect = "postgres"
    product_name = "PostgreSQL"
    capabilities = Capabilities(max_name_bytes=63, can_alter_columns=True, must_analyze_temporary_tables=True)
    driver_errors = (psycopg2.Error, adbc.Error)
    tables_query = """
        select n.nspname, c.relname, case when c.relkind in ('v', 'm') then 'view' else 'table' end,
            pg_table_is_visible(c.oid)
        from pg_class c join pg_namespace n on n.oid = c.relnamespace
        where c.relkind in ('r', 'p', 'f', 'v', 'm') and n.nspname !~ '^(pg_|information_schema$)'
    """

    _snapshot_id: str | None = None
    """By which another connection joins the snapshot. None if the server does not export snapshots."""

    def _open_connection(self) -> Any:
        connection = psycopg2.connect(connection_string(self.context, self.url))
        connection.autocommit = True
        return connection

    def identifier_sql(self, name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    def _literal_sql(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def _configure_session(self) -> None:
        if self.is_read_only:
            self._take_snapshot()
        else:
            self.execute(self._settings_sql())

    def _take_snapshot(self) -> None:
        begin = f"begin {_SNAPSHOT_MODE}; {self._settings_sql()}"
        self.execute(begin)
        try:
            self._snapshot_id = self.query("select pg_export_snapshot()")[0][0]
        except (psycopg2.ProgrammingError, psycopg2.NotSupportedError):
            self.rollback()
            self.execute(begin)

    def lock_for_reading(self, empty_select: str) -> list[Any]:
        """Run a query without rows, which keeps its tables from being altered. Returns its DB-API description.

        Call it before reading rows. A table that ALTER TABLE or TRUNCATE rewrote after the snapshot was taken would
        look empty, so the snapshot is then taken again.
        """
        while True:
            self.execute(empty_select)
            fields = list(self.cursor.description)
            if not self._snapshot_id or not self.query(_REWRITTEN_TABLES_QUERY):
                return fields
            self.rollback()
            self._take_snapshot()

    def _settings_sql(self) -> str:
        """For reading, the settings end with the transaction, so a pooler's next client does not inherit them."""
        settings = _SESSION_SETTINGS | (_READ_SETTINGS if self.is_read_only else _WRITE_SETTINGS)
        settings["statement_timeout"] = f"{self.context.connection.query_timeout_seconds}s"
        calls = [f"set_config('{name}', '{value}', {self.is_read_only})" for name, value in settings.items()]
        return f"select {', '.join(calls)}"

    def classify_error(self, error: Exception) -> ClassifiedError:
        state = getattr(error, "pgcode", None) or getattr(error, "sqlstate", None) or ""
        text = str(error)
        message = text.partition("\nLINE ")[0].partition("Query was:")[0]
        if kind := _STATEMENT_ERRORS.get(state) or _STATEMENT_ERRORS.get(state[:2]):
            return ClassifiedError(kind, message, state)
        if "FATAL" in text and "does not exist" in text:
            return ClassifiedError(ErrorKind.LOGIN_REFUSED, message, state, "the server has no such database or user")
        return ClassifiedError(_session_error_kind(state, text), message, state)

    def fetch_batches(self, sql: str) -> Iterator[ColumnBatch]:
        # Only a named cursor leaves its rows on the server. In autocommit mode, psycopg2 wants it WITH HOLD.
        with closing(self.connection.cursor(name="dsp_rows", withhold=True)) as cursor:
            cursor.execute(sql)
            yield from column_batches(cursor)

    @contextmanager
    def arrow_batches(self, sql: str, *, is_small: bool = False) -> Iterator[Iterator[pa.RecordBatch]]:
        """Stream a result from the session's snapshot as Arrow. Cast all but `_ARROW_TYPES_BY_OID` to text.

        ADBC is much faster than `fetch_batches`, but needs a second connection. That one may be refused, reach another
        server behind a load balancer, or queue behind an ALTER TABLE that waits for the first. The first then reads.
        It also reads a result that `is_small`, which takes less time than connecting.
        """
        with ExitStack() as stack:
            batches = self._fetch_arrow(sql)
            try:
                if self._snapshot_id and not is_small:
                    batches = stack.enter_context(self._stream_arrow(sql))
            except adbc.Error as error:
                if self.classify_error(error).kind is ErrorKind.TIMEOUT:
                    raise
                log.debug("no second connection in the snapshot", code=error.sqlstate)
                self._snapshot_id = None  # another attempt might wait as long
            stack.callback(batches.close)
            yield batches

    @contextmanager
    def _stream_arrow(self, sql: str) -> Iterator[Generator[pa.RecordBatch]]:
        """Without ADBC's DB-API layer, which is slow to import."""
        with (
            adbc_driver_postgresql.connect(connection_string(self.context, self.url)) as database,
            adbc.AdbcConnection(database) as connection,
            adbc.AdbcStatement(connection) as statement,
        ):
            for setup in (
                f"begin {_SNAPSHOT_MODE}",
                f"set transaction snapshot '{self._snapshot_id}'",
                f"set local lock_timeout = '{_STREAM_LOCK_TIMEOUT}'",
                self._settings_sql(),
            ):
                statement.set_sql_query(setup)
                statement.execute_update()
            size_option = adbc_driver_postgresql.StatementOptions.BATCH_SIZE_HINT_BYTES.value
            statement.set_options(**{size_option: str(MAX_BATCH_BYTES // 2)})
            statement.set_sql_query(sql)
            stream, _ = statement.execute_query()
            with pa.RecordBatchReader.from_stream(stream) as reader:
                yield self._read_arrow(reader)

    def _read_arrow(self, reader: pa.RecordBatchReader) -> Generator[pa.RecordBatch]:
        """A failure in mid-stream is raised by Arrow, and not as one of the driver's errors."""
        try:
            yield from reader
        except (OSError, pa.ArrowException) as error:
            raise self._to_source_error(error) from None

    def _fetch_arrow(self, sql: str) -> Generator[pa.RecordBatch]:
        with closing(self.connection.cursor(name="dsp_rows", withhold=True)) as cursor:
            register_type(new_type((1082,), "days", _parse_date), cursor)
            register_type(new_type((1114, 1184), "microseconds", _parse_timestamp), cursor)
            cursor.execute(sql)
            for batch in column_batches(cursor):
                arrays = [
                    pa.array(values, _ARROW_TYPES_BY_OID.get(field.type_code, pa.string()))
                    for values, field in zip(batch, cursor.description, strict=True)
                ]
                yield pa.record_batch(arrays, [field.name for field in cursor.description])

    def _begin(self) -> None:
        self.execute("begin isolation level read committed")  # after a wait for a lock, it sees what was committed

    def advisory_lock(self, name: str) -> None:
        lock_id = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], signed=True)
        self.execute("select pg_advisory_xact_lock(%s)", [lock_id])

    def lock_table(self, table_sql: str) -> None:
        self.execute(f"lock table {table_sql} in share row exclusive mode")

    def primary_key(self, table: TableRef) -> list[str]:
        """Without `describe`, which needs PostgreSQL 12. A pull must also work on older servers."""
        rows = self.query(_PRIMARY_KEY_QUERY, [self.quote_table(table)])
        return rows[0][0] if rows else []

    def has_table(self, table: TableRef) -> bool:
        return bool(self.query(_TABLE_QUERY, [self.quote_table(table)]))

    def describe(self, table: TableRef) -> TableDescription | None:
        rows = self.query(_TABLE_QUERY, [self.quote_table(table)])
        if not rows:
            return None
        oid, is_partition, is_inherited_from, constraint_names = rows[0]
        columns = [_describe_column(*row) for row in self.query(_COLUMNS_QUERY, [oid])]
        indexes = self.query(_UNIQUE_INDEXES_QUERY, [oid])
        return TableDescription(
            ref=table,
            columns={column.name: column for column in columns},
            primary_key=next((names for is_primary, names in indexes if is_primary), []),
            unique_keys=[names for is_primary, names in indexes if not is_primary],
            constraint_names=frozenset(constraint_names),
            triggers=sorted(name for (name,) in self.query(_TRIGGERS_QUERY, [oid, oid, oid])),
            is_partition=is_partition,
            is_inherited_from=is_inherited_from,
        )

    def foreign_keys(self) -> list[ForeignKey]:
        rows = self.query(_FOREIGN_KEYS_QUERY)
        return [
            ForeignKey((child_schema, child), child_columns, (parent_schema, parent), parent_columns, cascades)
            for child_schema, child, child_columns, parent_schema, parent, parent_columns, cascades in rows
        ]

    def _load_batch(self, table_sql: str, batch: pl.DataFrame) -> None:
        refuse_values(batch, (pl.String,), _has_nul, "text with a NUL character, which PostgreSQL cannot store")
        rows = pl.DataFrame([_bytes_as_hex(column) for column in to_scalars(batch, utc_suffix="+00")])
        csv = io.BytesIO()
        rows.write_csv(csv, include_header=False, quote_style="non_numeric", null_value="")
        csv.seek(0)
        copy = f"copy {table_sql} ({self.quote_list(batch.columns)}) from stdin (format csv)"
        self.cursor.copy_expert(copy, csv, _COPY_BUFFER_BYTES)

    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        if column_type.kind == "decimal":
            return f"numeric({column_type.precision},{column_type.scale})"
        return "jsonb" if column_type.is_nested else _SQL_TYPES[column_type.kind]

    def widened_sql(self, value_sql: str, new: ColumnType) -> str:
        if new.is_nested:
            return f"to_jsonb({value_sql})"
        return f"cast(cast({value_sql} as text) as {self.sql_type(new)})"  # by way of text, a float keeps its digits

    def widen_column(self, table: TableRef, name: str, sql_type: str, value_sql: str) -> None:
        column = self.quote(name)
        self.execute(f"alter table {self.quote_table(table)} alter column {column} type {sql_type} using {value_sql}")

    def cast_sql(self, value_sql: str, declared_type: str) -> str:
        return f"cast({value_sql} as {declared_type.partition(' collate ')[0]})"

    def text_sql(self, value_sql: str, column_type: ColumnType = STRING) -> str:
        return f"encode({value_sql}, 'hex')" if column_type.kind == "binary" else f"cast({value_sql} as text)"

    def differs_sql(self, stored_sql: str, exact_sql: str, column_type: ColumnType) -> str:
        if column_type.kind == "string":
            return f'cast({stored_sql} as text) collate "C" is distinct from {exact_sql}'
        if column_type.kind in ("integer", "long", "decimal"):  # by way of text, a float shows all its digits
            return f"cast(cast({stored_sql} as text) as numeric) is distinct from {exact_sql}"
        return f"cast({stored_sql} as {self.sql_type(column_type)}) is distinct from {exact_sql}"

    def row_id_sql(self, columns_sql: Sequence[str]) -> str:
        return "ctid"


def connection_string(context: SqlContext, url: DatabaseUrl) -> str:
    """The settings for libpq, which both drivers use."""
    timeout = max(2, round(context.timeout))
    defaults = {"connect_timeout": timeout, "keepalives_idle": timeout, "application_name": "dataset-platform"}
    url_parts = {"host": url.host, "port": url.port, "user": url.user, "password": url.password, "dbname": url.database}
    login = {name: value for name, value in url_parts.items() if value}
    settings = defaults | login | url.options | _tls_settings(context, url) | {"client_encoding": "UTF8"}
    return make_dsn(None, **settings)


def _tls_settings(context: SqlContext, url: DatabaseUrl) -> dict[str, str]:
    """By default libpq would fall back to plain text, and accept any certificate."""
    mode = tls_mode(context, _possible_hosts(url), is_set_in_url="sslmode" in url.options)
    settings = {"sslmode": _SSL_MODES[mode]} if mode else {}
    if not (url.options | settings).get("sslmode", "").startswith("verify"):
        return settings
    ca_file = configured_ca_file(context)
    url_ca_file = url.options.get("sslrootcert")
    libpq_has_ca_file = url_ca_file or os.environ.get("PGSSLROOTCERT") or _has_root_certificate_at_home()
    if ca_file:
        settings["sslrootcert"] = ca_file
    elif not libpq_has_ca_file or url_ca_file == "system":  # the drivers' bundled OpenSSL looks in other places
        settings["sslrootcert"] = system_ca_file()
    return settings


def _has_root_certificate_at_home() -> bool:
    try:
        return (Path.home() / ".postgresql" / "root.crt").is_file()
    except (RuntimeError, OSError):  # a container's user may have no home
        return False


def _possible_hosts(url: DatabaseUrl) -> list[str]:
    """Every host that libpq may connect to. It takes what the URL lacks from a service file and the environment."""
    url_host = url.options.get("host") or url.host
    hosts = (url_host or os.environ.get("PGHOST", "")).split(",")
    hosts += (url.options.get("hostaddr") or os.environ.get("PGHOSTADDR", "")).split(",")
    if not url_host and (url.options.get("service") or os.environ.get("PGSERVICE")):
        hosts.append("the host of a service")  # it is unknown, so it counts as another machine
    return hosts


def _session_error_kind(state: str, text: str) -> ErrorKind:
    """libpq has no codes for what goes wrong while it connects, so this goes by its words."""
    is_connecting = "connection to server" in text
    if "statement timeout" in text:
        return ErrorKind.TIMEOUT
    if is_connecting and any(phrase in text for phrase in _CERTIFICATE_PHRASES):
        return ErrorKind.UNTRUSTED_CERTIFICATE
    if is_connecting and "server does not support SSL" in text:
        return ErrorKind.NO_TLS
    if any(phrase in text for phrase in _LOGIN_PHRASES):
        return ErrorKind.LOGIN_REFUSED
    if state.startswith(_CONNECTION_STATES) or (not state and "connection" in text.replace("connection option", "")):
        return ErrorKind.UNREACHABLE
    return ErrorKind.OTHER


def _describe_column(
    name: str, declared_type: str, base_type: str, modifier: int, is_nullable: bool, is_generated: bool
) -> ColumnDescription:
    dtype = _DTYPES.get(base_type, pl.String())
    max_length = None
    if modifier > 0 and base_type == "numeric":
        precision, scale = divmod(modifier - _TYPE_MODIFIER_OFFSET, 2**16)
        if scale <= precision <= MAX_PRECISION:
            dtype = pl.Decimal(precision, scale)
    elif modifier > 0 and base_type in ("bpchar", "character varying"):
        max_length = modifier - _TYPE_MODIFIER_OFFSET
    return ColumnDescription(name, declared_type, base_type, dtype, is_nullable, is_generated, max_length)


def _parse_date(text: Any, _cursor: object = None) -> int | None:
    """Days since 1970, as ADBC gives them. Python's own dates end at the years 1 and 9999."""
    if text is None:
        return None
    if text.endswith("infinity"):
        return NEGATIVE_INFINITY["date"] - int(text == "infinity")
    year, month, day = map(int, text.partition(" ")[0].split("-"))
    cycles, year = divmod(1 - year if text.endswith("BC") else year, 400)
    return (date(2000 + year, month, day) - date(1970, 1, 1)).days + (cycles - 5) * _DAYS_IN_400_YEARS


def _parse_timestamp(text: Any, _cursor: object) -> int | None:
    """Microseconds since 1970, as ADBC gives them. The session's time zone is UTC."""
    if text is None:
        return None
    if text.endswith("infinity"):
        return NEGATIVE_INFINITY["timestamp"] - int(text == "infinity")
    time_of_day = datetime.fromisoformat(f"0001-01-01 {text.split()[1].removesuffix('+00')}") - datetime.min
    microseconds = (_parse_date(text) or 0) * _MICROSECONDS_PER_DAY + time_of_day // timedelta(microseconds=1)
    return (microseconds + 2**63) % 2**64 - 2**63


def _has_nul(text: pl.Series) -> pl.Series:
    return text.str.contains("\0", literal=True)


def _bytes_as_hex(column: pl.Series) -> pl.Series:
    if column.dtype != pl.Binary:
        return column
    return ("\\x" + column.bin.encode("hex")).alias(column.name)
