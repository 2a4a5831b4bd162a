"""The engine for SQLite. A database is a file, with one schema and one writer at a time."""

import re
import sqlite3
import time
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

import polars as pl

from dataset_platform.db.catalog import ColumnDescription, ForeignKey, TableDescription, TableRef
from dataset_platform.db.engine import MAX_BATCH_ROWS, Capabilities, WritableEngine
from dataset_platform.db.errors import ClassifiedError, ErrorKind
from dataset_platform.db.values import FLOAT_DTYPES, refuse_values, to_scalars
from dataset_platform.schema.types import STRING, ColumnType

_SCHEMA = "main"
_STEPS_PER_TIME_CHECK = 100_000
_UTC_SUFFIX = "+00:00"

_SQL_TYPES = {
    "integer": "int",  # a key of type "integer" would turn null into a number
    "long": "bigint",
    "float": "real",
    "double": "real",
    "boolean": "boolean",
    "date": "date",
    "timestamp": "timestamp",
    "timestamp_tz": "timestamp",
    "binary": "blob",
}
"""All other types are text, also decimals, which SQLite would round."""
_DTYPES: dict[str, pl.DataType] = {
    "datetime|timestamp": pl.Datetime("us"),
    "date": pl.Date(),
    "^bool": pl.Boolean(),
    "int": pl.Int64(),
    "blob": pl.Binary(),
    "real|floa|doub|dec|numeric|number|money": pl.Float64(),
}
"""By the first pattern that occurs in a declared type, which may be any text."""

_ERROR_KINDS = {
    "SQLITE_BUSY": ErrorKind.LOCK_CONFLICT,
    "SQLITE_LOCKED": ErrorKind.LOCK_CONFLICT,
    "SQLITE_INTERRUPT": ErrorKind.TIMEOUT,
    "SQLITE_READONLY": ErrorKind.PERMISSION_DENIED,
    "SQLITE_CONSTRAINT_UNIQUE": ErrorKind.UNIQUE_VIOLATION,
    "SQLITE_CONSTRAINT_PRIMARYKEY": ErrorKind.UNIQUE_VIOLATION,
    "SQLITE_CONSTRAINT_NOTNULL": ErrorKind.NOT_NULL_VIOLATION,
    "SQLITE_CONSTRAINT_FOREIGNKEY": ErrorKind.FOREIGN_KEY_VIOLATION,
    "SQLITE_CONSTRAINT_DATATYPE": ErrorKind.INVALID_VALUE,
    "SQLITE_CONSTRAINT": ErrorKind.CHECK_VIOLATION,
}
"""By the first of these that an error's name starts with."""

_DEFINITION_QUERY = "select sql from sqlite_master where name = ? collate nocase and type != 'trigger'"
_ALL_DEFINITIONS_QUERY = """
    select sql from sqlite_master where tbl_name = ? collate nocase and sql is not null order by type != 'table'
"""
_COLUMNS_QUERY = 'select name, lower(type), "notnull", hidden from pragma_table_xinfo(?)'
_PRIMARY_KEY_QUERY = "select name from pragma_table_xinfo(?) where pk order by pk"
_UNIQUE_INDEXES_QUERY = """
    select l.name, i.name from pragma_index_list(?) l, pragma_index_info(l.name) i
    where "unique" and origin <> 'pk' and i.name is not null order by 1, seqno
"""
_TRIGGERS_QUERY = """
    select name, sql from sqlite_master where type = 'trigger' and tbl_name = ? collate nocase order by 1
"""
# A foreign key that names no parent columns references the parent's primary key.
_FOREIGN_KEYS_QUERY = """
    select child.name, id, "from", parent.name, c.name, on_update
    from sqlite_master child, pragma_foreign_key_list(child.name) f, sqlite_master parent,
        pragma_table_xinfo(parent.name) c
    where child.type = 'table' and parent.type = 'table' and parent.name = f."table" collate nocase
        and coalesce(c.name = "to" collate nocase, c.pk = seq + 1)
    order by 1, id, seq
"""
# The catalog has only the text of constraints and triggers. A comment could hide a trigger's event, so it counts too.
_CONSTRAINT_NAME = re.compile(r"(?i)constraint\W+(\w+)")
_INSERT_OR_UPDATE_TRIGGER = re.compile(r"(?i)\b(?:update\s+(?:on|of)|insert\s+on)\b|/\*|--")


class SqliteEngine(WritableEngine):
    """A session with a SQLite file. `query_timeout_seconds` limits the whole session."""

    dialect = "sqlite"
    product_name = "SQLite"
    capabilities = Capabilities(
        has_schemas=False,
        ignores_table_name_case=True,
        reports_collations=False,
        insert_command="insert or abort",  # overrides a table's ON CONFLICT REPLACE
    )
    driver_errors = (sqlite3.Error,)
    tables_query = f"""
        select '{_SCHEMA}', name, type, 1 from sqlite_master
        where type in ('table', 'view') and name not glob 'sqlite_*'
    """

    def _open_connection(self) -> sqlite3.Connection:
        path = self.context.resolve_path(self.url.database)
        is_to_be_created = self.may_create and path.parent.is_dir() and not path.exists()
        if not is_to_be_created and not path.is_file():  # in this order, since another push may create it meanwhile
            url_setting = self.context.setting_name("url")
            fix = f"In {url_setting}, three slashes start from the project's folder, and four from the root."
            raise self.context.error(f"there is no file {self.url.database}", fix)
        mode = "ro" if self.is_read_only else "rw"
        if self.may_create:
            mode = "rwc"
        return sqlite3.connect(f"{path.as_uri()}?mode={mode}", self.context.timeout, isolation_level=None, uri=True)

    def _configure_session(self) -> None:
        self._deadline = time.monotonic() + self.context.connection.query_timeout_seconds
        self.connection.set_progress_handler(self._is_out_of_time, _STEPS_PER_TIME_CHECK)
        if self.is_read_only:
            self.execute("begin")  # so that all queries see the same rows
        else:
            self.connection.create_function("dsp_same_number", 2, _is_same_number, deterministic=True)
            self.connection.create_function("dsp_float_text", 1, _float_text, deterministic=True)
            self.connection.create_function("dsp_decimal_text", 2, _decimal_text, deterministic=True)
            self.execute("pragma secure_delete = on")  # or deleted values would stay in the file

    def _is_out_of_time(self) -> bool:
        return time.monotonic() > self._deadline

    def remove_time_limit(self) -> None:
        """For a job of many transactions, which may take longer than any one query."""
        self.connection.set_progress_handler(None, 0)

    def _close(self) -> None:
        self.cursor.close()  # a result that was read in part would keep the file locked
        self.connection.close()

    def classify_error(self, error: Exception) -> ClassifiedError:
        name = getattr(error, "sqlite_errorname", None)
        if name is None:  # Python's sqlite3 module raised it
            is_decoding = isinstance(error, sqlite3.OperationalError)
            return ClassifiedError(ErrorKind.UNDECODABLE_TEXT if is_decoding else ErrorKind.OTHER, str(error))
        kind = next((kind for prefix, kind in _ERROR_KINDS.items() if name.startswith(prefix)), ErrorKind.OTHER)
        if kind is ErrorKind.TIMEOUT and not self._is_out_of_time():  # Ctrl-C arrived inside the progress handler
            raise KeyboardInterrupt from None
        if kind is ErrorKind.PERMISSION_DENIED:
            return ClassifiedError(kind, str(error), name, fix="Check the permissions of the file and its folder.")
        return ClassifiedError(kind, str(error), name)

    def _begin(self) -> None:
        self.execute("begin immediate")

    def advisory_lock(self, name: str) -> None:
        """A transaction already has the whole file to itself."""

    def has_table(self, table: TableRef) -> bool:
        return bool(self.query(_DEFINITION_QUERY, [table.name]))

    def describe(self, table: TableRef) -> TableDescription | None:
        definitions = self.query(_DEFINITION_QUERY, [table.name])
        if not definitions:
            return None
        columns = [_describe_column(*row) for row in self.query(_COLUMNS_QUERY, [table.name])]
        indexes: dict[str, list[str]] = defaultdict(list)
        for index, column in self.query(_UNIQUE_INDEXES_QUERY, [table.name]):
            indexes[index].append(column)
        triggers = self.query(_TRIGGERS_QUERY, [table.name])
        return TableDescription(
            ref=table,
            columns={column.name: column for column in columns},
            primary_key=[name for (name,) in self.query(_PRIMARY_KEY_QUERY, [table.name])],
            unique_keys=list(indexes.values()),
            constraint_names=frozenset(_CONSTRAINT_NAME.findall(definitions[0][0])),
            triggers=[name for name, sql in triggers if _INSERT_OR_UPDATE_TRIGGER.search(sql)],
        )

    def foreign_keys(self) -> list[ForeignKey]:
        keys: dict[tuple[str, int], ForeignKey] = {}
        for child, number, column, parent, parent_column, on_update in self.query(_FOREIGN_KEYS_QUERY):
            empty = ForeignKey((_SCHEMA, child), [], (_SCHEMA, parent), [], on_update == "CASCADE")
            key = keys.setdefault((child, number), empty)
            key.child_columns.append(column)
            key.parent_columns.append(parent_column)
        return list(keys.values())

    def insert_statement(self, table_sql: str, columns: Sequence[str]) -> str:
        """An INSERT of one row, with a placeholder for each column."""
        placeholders = ", ".join("?" for _ in columns)
        command = self.capabilities.insert_command
        return f"{command} into {table_sql} ({self.quote_list(columns)}) values ({placeholders})"

    def _load_batch(self, table_sql: str, batch: pl.DataFrame) -> None:
        refuse_values(batch, FLOAT_DTYPES, pl.Series.is_nan, "NaN, which SQLite would store as null")
        rows = to_scalars(batch, utc_suffix=_UTC_SUFFIX).iter_rows(buffer_size=MAX_BATCH_ROWS)
        self.cursor.executemany(self.insert_statement(table_sql, batch.columns), rows)

    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        return _SQL_TYPES.get(column_type.kind, "text")

    def widened_sql(self, value_sql: str, new: ColumnType) -> str:
        """Timestamps and decimals are text. It must be that of `to_scalars`, or keys would no longer match."""
        if new.is_temporal:
            offset = _UTC_SUFFIX if new.kind == "timestamp_tz" else ""
            return f"{value_sql} || ' 00:00:00{offset}'"
        return f"dsp_decimal_text({value_sql}, {new.scale})" if new.kind == "decimal" else value_sql

    def widen_column(self, table: TableRef, name: str, sql_type: str, value_sql: str) -> None:
        """SQLite cannot retype a column, so the table is created again, with its indexes and triggers."""
        table_sql = self.quote_table(table)
        column = self.quote(name)
        definition, *dependents = (sql for (sql,) in self.query(_ALL_DEFINITIONS_QUERY, [table.name]))
        definition = re.sub(
            rf"([(,]\s*{re.escape(column)}) \w+", lambda match: f"{match[1]} {sql_type}", definition, count=1
        )
        names = [other for other, _, _, is_hidden in self.query(_COLUMNS_QUERY, [table.name]) if not is_hidden]
        values = ", ".join(value_sql if other == name else self.quote(other) for other in names)
        self.execute(f"create temporary table _dsp_widening as select {values} from {table_sql}")
        self.execute(f"drop table {table_sql}")
        self.execute(definition)
        self.execute(f"insert into {table_sql} ({self.quote_list(names)}) select * from _dsp_widening")
        self.execute("drop table _dsp_widening")
        for statement in dependents:
            self.execute(statement)

    def text_sql(self, value_sql: str, column_type: ColumnType = STRING) -> str:
        if column_type.kind in ("float", "double"):  # SQLite's own text may round
            return f"dsp_float_text({value_sql})"
        if column_type.kind == "binary":
            return f"case when {value_sql} is not null then hex({value_sql}) end"
        return f"cast({value_sql} as text)"

    def differs_sql(self, stored_sql: str, exact_sql: str, column_type: ColumnType) -> str:
        if column_type.kind == "decimal":
            return f"not dsp_same_number({stored_sql}, {exact_sql})"
        if column_type.kind == "string":
            return f"cast({stored_sql} as text) collate binary is not {exact_sql}"
        return f"{stored_sql} collate binary is not {exact_sql}"

    def row_id_sql(self, columns_sql: Sequence[str]) -> str:
        return "_rowid_"


def _describe_column(name: str, declared_type: str, is_required: int, is_hidden: int) -> ColumnDescription:
    dtype = next((dtype for pattern, dtype in _DTYPES.items() if re.search(pattern, declared_type)), pl.String())
    base_type = declared_type.partition("(")[0].strip()
    return ColumnDescription(
        name, declared_type, base_type, dtype, is_nullable=not is_required, is_generated=bool(is_hidden)
    )


def _is_same_number(stored: object, exact: str | None) -> bool:
    if stored is None or exact is None:
        return stored is exact
    return Decimal(str(stored)) == Decimal(exact)


def _decimal_text(stored: object, scale: int) -> str | None:
    """The number with at least this many decimals."""
    if stored is None:
        return None
    whole, _, fraction = f"{Decimal(str(stored)):f}".partition(".")
    return f"{whole}.{fraction.rstrip('0').ljust(scale, '0')}".removesuffix(".")


def _float_text(stored: object) -> str | None:
    return None if stored is None else str(stored)
