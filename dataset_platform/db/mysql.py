"""The engine for MySQL and MariaDB. Results are the server's own text or bytes, since PyMySQL's conversions guess."""

import hashlib
import ssl
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, NoReturn

import polars as pl
import pymysql
from pymysql.constants import CLIENT, CR
from pymysql.converters import encoders
from pymysql.cursors import SSCursor

from dataset_platform.db import pymysql_internals
from dataset_platform.db.catalog import ColumnDescription, ForeignKey, TableDescription, TableRef
from dataset_platform.db.engine import Capabilities, Row, WritableEngine
from dataset_platform.db.errors import ClassifiedError, ErrorKind
from dataset_platform.db.settings import refuse_unknown_options, ssl_context, tls_mode
from dataset_platform.db.values import FLOAT_DTYPES, refuse_values, to_scalars
from dataset_platform.schema.types import MAX_PRECISION, STRING, ColumnType

_URL_OPTIONS = ("ssl", "ssl_ca", "unix_socket")
_STRICT_SQL_MODE = "STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION,NO_AUTO_VALUE_ON_ZERO"
_MAX_KEY_CHARACTERS = 760
"""An index entry holds 3,072 bytes, and a character takes up to four."""
_MAX_INSERT_BYTES = 2**19
_ESCAPES = {"\\": "\\\\", "\t": "\\t", "\n": "\\n", "\r": "\\r", "\0": "\\0"}

_SQL_TYPES = {
    "integer": "int",
    "long": "bigint",
    "float": "float",
    "double": "double",
    "boolean": "tinyint(1)",
    "date": "date",
    "timestamp": "datetime(6)",
    "timestamp_tz": "datetime(6)",
}
_TYPE_SYNONYMS = {"int(11)": "int", "bigint(20)": "bigint"}
_DTYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "int", "year"], pl.Int32()),
    "bigint": pl.Int64(),
    "bit": pl.Decimal(20, 0),
    "float": pl.Float32(),
    "double": pl.Float64(),
    "date": pl.Date(),
    "datetime": pl.Datetime("us"),
    "timestamp": pl.Datetime("us", "UTC"),
}
_UNSIGNED_DTYPES: dict[str, pl.DataType] = {"int": pl.Int64(), "bigint": pl.Decimal(20, 0)}
_BINARY_TYPE_ENDINGS = ("binary", "blob", "vector", "geometry", "point", "linestring", "polygon", "collection")

_ERROR_CODES = {
    ErrorKind.UNREACHABLE: (1040, 1053, 1927, 2003, 2006, 2013),
    ErrorKind.LOCK_CONFLICT: (1205, 1213, 1412),  # 1412: the table was rebuilt after the snapshot was taken
    ErrorKind.TIMEOUT: (1969, 3024),
    ErrorKind.NO_TLS: (CR.CR_SSL_CONNECTION_ERROR,),
    ErrorKind.LOGIN_REFUSED: (1045, 1049, 1698),
    ErrorKind.PERMISSION_DENIED: (1044, 1142, 1143),
    ErrorKind.UNIQUE_VIOLATION: (1062, 1586),
    ErrorKind.NOT_NULL_VIOLATION: (1048,),
    ErrorKind.FOREIGN_KEY_VIOLATION: (1451, 1452),
    ErrorKind.CHECK_VIOLATION: (3819, 4025),
    ErrorKind.INVALID_VALUE: (1264, 1265, 1292, 1366, 1406),
}

_OF_TABLE = "table_schema = coalesce(%s, database()) and table_name = %s"
_TABLE_QUERY = f"""
    select table_type, transactions
    from information_schema.tables left join information_schema.engines using (engine) where {_OF_TABLE}
"""
_COLUMNS_QUERY = f"""
    select column_name, data_type, column_type, coalesce(numeric_precision, character_maximum_length), numeric_scale,
        is_nullable, lower(extra), character_set_name, collation_name
    from information_schema.columns where {_OF_TABLE} order by ordinal_position
"""
_UNIQUE_INDEXES_QUERY = f"""
    select index_name, column_name from information_schema.statistics
    where {_OF_TABLE} and non_unique = 0 and column_name is not null order by index_name, seq_in_index
"""
_CONSTRAINTS_QUERY = f"select constraint_name from information_schema.table_constraints where {_OF_TABLE}"
_TRIGGERS_QUERY = """
    select trigger_name from information_schema.triggers
    where event_object_schema = coalesce(%s, database()) and event_object_table = %s and event_manipulation <> 'DELETE'
    order by 1
"""
_FOREIGN_KEYS_QUERY = """
    select k.table_schema, k.table_name, k.constraint_name, column_name,
        k.referenced_table_schema, k.referenced_table_name, referenced_column_name, update_rule
    from information_schema.key_column_usage k left join information_schema.referential_constraints r
        on (r.constraint_schema, r.table_name, r.constraint_name) = (k.table_schema, k.table_name, k.constraint_name)
    where k.referenced_table_name is not null order by 1, 2, 3, ordinal_position
"""


class MySqlEngine(WritableEngine):
    """A session with MySQL or MariaDB."""

    dialect = "mysql"
    product_name = "MySQL"
    capabilities = Capabilities(
        max_name_characters=64, has_transactional_ddl=False, subquery_order_suffix=f" LIMIT {2**63 - 1}"
    )
    driver_errors = (pymysql.MySQLError,)
    table_options = "engine = InnoDB"
    tables_query = """
        select table_schema, table_name, if(table_type like '%VIEW', 'view', 'table'), table_schema <=> database()
        from information_schema.tables
        where table_schema not in ('information_schema', 'mysql', 'performance_schema', 'sys')
    """

    def _open_connection(self) -> Any:
        context = self.context
        url = self.url
        tls_settings = self._tls_settings()
        refuse_unknown_options(context, url.options.keys() - {"charset"}, _URL_OPTIONS)
        conversions: dict[Any, Any] = encoders  # and no decoders
        connection = pymysql.connect(
            host=url.host or None,
            port=url.port or 3306,
            unix_socket=url.options.get("unix_socket"),
            user=url.user or None,
            password=url.password.encode(),
            database=url.database or None,
            charset="utf8mb4",
            connect_timeout=max(1, round(context.timeout)),
            read_timeout=context.timeout,
            autocommit=True,
            conv=conversions,
            client_flag=0 if self.is_read_only else CLIENT.LOCAL_FILES | CLIENT.FOUND_ROWS,
            **tls_settings,
        )
        pymysql_internals.set_read_timeout(connection, context.connection.query_timeout_seconds + context.timeout)
        return connection

    def _tls_settings(self) -> dict[str, Any]:
        """By default PyMySQL would fall back to plain text, and accept any certificate."""
        context = self.context
        url_ca_file = self.url.options.get("ssl_ca")
        ssl_option = self.url.options.get("ssl", "").lower()
        if ssl_option not in ("", "true", "1", "false", "0"):
            fix = f"Use {context.setting_name('tls')}."
            raise context.error("the option ssl of its url is neither true nor false", fix)
        host = "" if self.url.options.get("unix_socket") else self.url.host
        mode = tls_mode(context, [host], is_set_in_url=bool(url_ca_file or ssl_option))
        if mode is None and (url_ca_file or ssl_option in ("true", "1")):
            mode = "verify"
        if mode is None:
            return {}
        if mode == "none":
            return {"ssl_disabled": True}
        if mode == "verify" and url_ca_file and not context.connection.ca_file:
            return {"ssl": ssl.create_default_context(cafile=context.resolve_path(url_ca_file))}
        return {"ssl": ssl_context(context, mode)}

    def _new_cursor(self) -> Any:
        return SSCursor(self.connection)  # it streams; the default cursor holds a whole result in memory

    def _configure_session(self) -> None:
        """Both SQL modes leave out NO_BACKSLASH_ESCAPES and ANSI_QUOTES, as `literal` and `quote` expect."""
        seconds = self.context.connection.query_timeout_seconds
        time_limit = f"max_statement_time = {seconds}" if self._is_mariadb else f"max_execution_time = {seconds * 1000}"
        self.execute(f"set time_zone = '+00:00', net_write_timeout = 3600, {time_limit}")
        if self.is_read_only:
            self.execute("set sql_mode = ''")
            # By default GROUP_CONCAT ends after 1,024 bytes, and other warnings may crowd out the one that says so.
            self.execute(f"set group_concat_max_len = {2**30}")
            with suppress(pymysql.OperationalError):  # MySQL lets only an administrator raise it from 1,024
                self.execute("set max_error_count = 65535")
            # The snapshot is that of the first read. At another level, each statement would have its own.
            self.execute("set session transaction isolation level repeatable read")
            self.execute("start transaction read only")
        else:
            self.execute(f"set sql_mode = '{_STRICT_SQL_MODE}', sql_notes = 1, sql_safe_updates = 0")
            # After a wait for a lock, a transaction must see what was committed meanwhile.
            self.execute("set session transaction isolation level read committed")

    @property
    def _is_mariadb(self) -> bool:
        return "MariaDB" in self.connection.get_server_info()

    def _close(self) -> None:
        pymysql_internals.abandon_result(self.cursor)
        self.connection.close()

    def classify_error(self, error: Exception) -> ClassifiedError:
        code = error.args[0] if error.args and isinstance(error.args[0], int) else 0
        message = str(error.args[-1]) if error.args else ""
        cause = getattr(error, "original_exception", None)
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ClassifiedError(ErrorKind.UNTRUSTED_CERTIFICATE, cause.verify_message, str(code))
        if isinstance(cause, ssl.SSLError) and cause.errno == ssl.SSL_ERROR_SSL:  # the handshake was refused
            return ClassifiedError(ErrorKind.NO_TLS, message, str(code))
        kind = next((kind for kind, codes in _ERROR_CODES.items() if code in codes), ErrorKind.OTHER)
        if kind is ErrorKind.PERMISSION_DENIED and self.connection is None:  # the user may not use that database
            kind = ErrorKind.LOGIN_REFUSED
        return ClassifiedError(kind, message, str(code))

    def snapshot_table_sql(self, table: TableRef) -> str:
        """No snapshot covers a storage engine without transactions, such as MyISAM. A view may read one."""
        if [has_transactions for _, has_transactions in self._query_catalog(_TABLE_QUERY, table)] != ["YES"]:
            self.has_snapshot = False
        return super().snapshot_table_sql(table)

    def result_fields(self, sql: str) -> list[Any]:
        """PyMySQL's descriptors for the columns of a query, which should give no rows."""
        self.execute(sql)
        fields = pymysql_internals.result_fields(self.cursor)
        self.cursor.fetchall()
        return fields

    @contextmanager
    def transaction(self) -> Iterator[None]:
        try:
            with super().transaction():
                yield
        finally:
            with suppress(pymysql.MySQLError):
                self.rollback()  # in case an earlier one failed: turning autocommit on would commit
                self.execute("set autocommit = 1")
                self.execute("do release_all_locks()")

    def _begin(self) -> None:
        # DDL commits. After a plain BEGIN, each statement that follows DDL would then commit by itself.
        self.execute("set autocommit = 0")

    def advisory_lock(self, name: str) -> None:
        """A lock's name is global to the server, and has at most 64 characters."""
        ((database,),) = self.query("select database()")
        digest = hashlib.sha256(name.encode()).hexdigest()
        qualified = f"{database} {digest}" if database else digest
        lock_name = "dsp " + hashlib.md5(qualified.encode(), usedforsecurity=False).hexdigest()
        timeout = self.context.connection.query_timeout_seconds
        if self.query("select get_lock(%s, %s)", [lock_name, timeout]) != [("1",)]:
            raise self.context.error("another writer of the table did not finish in time")

    def has_table(self, table: TableRef) -> bool:
        return bool(self._query_catalog(_TABLE_QUERY, table))

    def describe(self, table: TableRef) -> TableDescription | None:
        columns = [_describe_column(row) for row in self._query_catalog(_COLUMNS_QUERY, table)]
        if not columns:
            return None
        table_type, has_transactions = self._query_catalog(_TABLE_QUERY, table)[0]
        indexes: dict[str, list[str]] = defaultdict(list)
        for index, column in self._query_catalog(_UNIQUE_INDEXES_QUERY, table):
            indexes[index].append(column)
        primary_key = indexes.pop("PRIMARY", [])
        return TableDescription(
            ref=table,
            columns={column.name: column for column in columns},
            primary_key=primary_key,
            unique_keys=list(indexes.values()),
            constraint_names=frozenset(name for (name,) in self._query_catalog(_CONSTRAINTS_QUERY, table)),
            triggers=[name for (name,) in self._query_catalog(_TRIGGERS_QUERY, table)],
            is_transactional=has_transactions == "YES",
            is_system_versioned=table_type == "SYSTEM VERSIONED",
        )

    def _query_catalog(self, sql: str, table: TableRef) -> list[Row]:
        return self.query(sql, [table.schema or None, table.name])

    def foreign_keys(self) -> list[ForeignKey]:
        keys: dict[tuple[str, str, str], ForeignKey] = {}
        rows = self.query(_FOREIGN_KEYS_QUERY)
        for schema, child, constraint, column, parent_schema, parent, parent_column, on_update in rows:
            empty = ForeignKey((schema, child), [], (parent_schema, parent), [], on_update == "CASCADE")
            key = keys.setdefault((schema, child, constraint), empty)
            key.child_columns.append(column)
            key.parent_columns.append(parent_column)
        return list(keys.values())

    def execute_strict(self, sql: str) -> int:
        row_count = self.execute(sql)
        if self.cursor.warning_count:
            self._raise_warnings()
        return row_count

    def _raise_warnings(self) -> NoReturn:
        """Even in strict mode, rounding is only a warning, and so is whatever LOAD DATA LOCAL truncates or skips."""
        warnings = "; ".join(message for _, _, message in self.query("show warnings limit 3"))
        raise self.context.error("the database would have changed or skipped values", None, warnings)

    def update_from(self, table_sql: str, source_sql: str, key: Sequence[str], columns: Sequence[str]) -> int:
        assignments = ", ".join(f"t.{self.quote(name)} = s.{self.quote(name)}" for name in columns)
        return self.execute_strict(
            f"update {table_sql} as t join {source_sql} as s on {self.key_match_sql(key)} set {assignments}"
        )

    @cached_property
    def _allows_load_data(self) -> bool:
        return self.query("select @@local_infile") == [("1",)]

    def _load_batch(self, table_sql: str, batch: pl.DataFrame) -> None:
        refuse_values(batch, FLOAT_DTYPES, _is_not_finite, "NaN or infinity, which MySQL cannot store")
        rows = to_scalars(batch, utc_suffix="").cast({pl.Boolean: pl.Int8, pl.Float32: pl.Float64})
        if self._allows_load_data:
            self._load_data(table_sql, rows)
        else:
            for insert in self.insert_statements(table_sql, pl.DataFrame([self.literals(column) for column in rows])):
                self.execute_strict(insert)

    def _load_data(self, table_sql: str, rows: pl.DataFrame) -> None:
        """Send the rows as tab-separated text. Bytes go as hex into a variable, which the statement decodes."""
        variables = {column.name: f"@v{number}" for number, column in enumerate(rows) if column.dtype == pl.Binary}
        fields = ", ".join(variables.get(name) or self.quote(name) for name in rows.columns)
        statement = f"load data local infile 'rows' into table {table_sql} character set utf8mb4 ({fields})"
        if variables:
            assignments = (f"{self.quote(name)} = unhex({variable})" for name, variable in variables.items())
            statement += f" set {', '.join(assignments)}"
        text = pl.DataFrame([_load_data_fields(column) for column in rows]).write_csv(
            include_header=False, separator="\t", quote_style="never", null_value="\\N"
        )
        loaded_rows, warning_count = pymysql_internals.load_data_from_memory(self.connection, statement, text.encode())
        if warning_count or loaded_rows != rows.height:
            self._raise_warnings()

    def literals(self, column: pl.Series) -> pl.Series:
        """`literal` for a whole column at once, since a call for each value would be too slow. Bytes are in hex."""
        if column.dtype == pl.Binary:
            literals = "x'" + column.bin.encode("hex") + "'"
        else:
            literals = "'" + column.cast(pl.String).str.replace_many(_ESCAPES | {"'": "''"}) + "'"
        return literals.fill_null("null").alias(column.name)

    def insert_statements(self, table_sql: str, literals: pl.DataFrame) -> Iterator[str]:
        """Multi-row INSERTs for a frame of SQL literals, each short enough for the server."""
        rows = literals.select(row="(" + pl.concat_str(pl.all(), separator=",") + ")")
        statement_number = pl.col("row").str.len_bytes().cum_sum() // _MAX_INSERT_BYTES
        statements = rows.group_by(statement=statement_number, maintain_order=True).agg(pl.col("row").str.join(","))
        for values in statements["row"]:
            yield f"insert into {table_sql} ({self.quote_list(literals.columns)}) values {values}"

    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        key_length = _MAX_KEY_CHARACTERS // max(key_columns, 1)
        if column_type.kind == "binary":
            return f"varbinary({key_length * 4})" if key_columns else "longblob"
        if column_type.kind == "string" or column_type.is_nested:
            text_type = f"varchar({key_length})" if key_columns else "longtext"
            # The usual collations take "a", "A" and "a " for one value.
            collation = "utf8mb4_nopad_bin" if self._is_mariadb else "utf8mb4_0900_bin"
            return f"{text_type} collate {collation}"
        return _SQL_TYPES.get(column_type.kind, str(column_type))

    def widen_column(self, table: TableRef, name: str, sql_type: str, value_sql: str) -> None:
        self.execute(f"alter table {self.quote_table(table)} modify column {self.quote(name)} {sql_type}")

    def text_sql(self, value_sql: str, column_type: ColumnType = STRING) -> str:
        if column_type.kind == "binary":
            return f"hex({value_sql})"
        if column_type.kind == "float":  # unless it is made a double, it is written with only six digits
            return f"cast({value_sql} + 0e0 as char)"
        return f"cast({value_sql} as char)"

    def differs_sql(self, stored_sql: str, exact_sql: str, column_type: ColumnType) -> str:
        if column_type.kind == "string":
            return f"not (cast(convert({stored_sql} using utf8mb4) as binary) <=> cast({exact_sql} as binary))"
        if column_type.is_nested:  # a JSON column has its own spacing
            return f"not (json_extract({stored_sql}, '$') <=> json_extract({exact_sql}, '$'))"
        if column_type.kind in ("long", "decimal"):  # beside a float, they would be compared as floats
            return f"not (cast({stored_sql} as decimal(65,{min(column_type.scale + 8, 30)})) <=> {exact_sql})"
        return f"not ({stored_sql} <=> {exact_sql})"

    def row_id_sql(self, columns_sql: Sequence[str]) -> str:
        """MySQL has no row id, so this is a digest of the row's values."""
        digests = ", ".join(f"coalesce(sha2({column_sql}, 256), '')" for column_sql in columns_sql)
        return f"sha2(concat_ws(',', {digests}), 256)"


def _describe_column(row: Row) -> ColumnDescription:
    name, base_type, full_type, size, scale, nullable, extra, charset, collation = row
    if base_type.endswith(_BINARY_TYPE_ENDINGS):
        dtype: pl.DataType = pl.Binary()
    elif base_type == "decimal" and int(size) <= MAX_PRECISION:
        dtype = pl.Decimal(int(size), int(scale))
    elif "unsigned" in full_type and base_type in _UNSIGNED_DTYPES:
        dtype = _UNSIGNED_DTYPES[base_type]
    else:
        dtype = _DTYPES.get(base_type, pl.String())
    return ColumnDescription(
        name=name,
        declared_type=f"{full_type} collate {collation}" if collation else _TYPE_SYNONYMS.get(full_type) or full_type,
        base_type=base_type,
        dtype=dtype,
        is_nullable=nullable == "YES",
        is_generated="virtual generated" in extra or "stored generated" in extra,
        max_length=int(size) if base_type in ("char", "varchar") else None,
        charset=charset,
        is_auto_updated="on update" in extra,
    )


def _is_not_finite(numbers: pl.Series) -> pl.Series:
    return ~numbers.is_finite()


def _load_data_fields(column: pl.Series) -> pl.Series:
    if column.dtype == pl.Binary:
        return column.bin.encode("hex")
    return column.str.replace_many(_ESCAPES) if column.dtype == pl.String else column
