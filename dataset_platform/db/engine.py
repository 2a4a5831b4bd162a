"""The interface of an engine, what all engines share, and how to open the one for a connection.

`Engine` reads. `WritableEngine` also writes; PostgreSQL, MySQL and SQLite have one. To add a database, subclass one of
them in a new module, and list it in `_ENGINE_CLASSES`.
"""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.environments import Effect
from dataset_platform.config.models.sinks import WRITABLE_DIALECTS
from dataset_platform.db.catalog import ForeignKey, TableDescription, TableRef
from dataset_platform.db.errors import ClassifiedError
from dataset_platform.db.settings import DatabaseUrl, SqlContext, parse_database_url
from dataset_platform.errors import PlatformError, SourceError
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.text import quoted

MAX_BATCH_ROWS = 20_000
MAX_BATCH_BYTES = 16 * 2**20
_FIRST_BATCH_ROWS = 64
_BYTES_PER_PYTHON_VALUE = 50
_IDS_PER_DELETE = 10_000

_ENGINE_CLASSES = {
    "postgres": "postgres:PostgresEngine",
    "mysql": "mysql:MySqlEngine",
    "sqlite": "sqlite:SqliteEngine",
    "snowflake": "snowflake:SnowflakeEngine",
    "tsql": "sql_server:SqlServerEngine",
    "oracle": "oracle:OracleEngine",
}
"""By dialect. A module is imported on first use, since drivers are slow to import and some are optional."""
_EXTRAS = {"tsql": "sqlserver", "oracle": "oracle"}

Row = tuple[Any, ...]
ColumnBatch = list[tuple[Any, ...]]
"""Some rows of a result, as one tuple of values for each column."""


@dataclass(frozen=True)
class Capabilities:
    """How a database differs from the others. Callers test these, and never the name of a dialect."""

    max_name_bytes: int | None = None
    max_name_characters: int | None = None
    has_schemas: bool = True
    ignores_table_name_case: bool = False
    has_transactional_ddl: bool = True
    """If not, creating or altering a permanent table commits the transaction."""
    can_alter_columns: bool = False
    """Whether ALTER TABLE can drop and retype columns inside a transaction."""
    reports_collations: bool = True
    """Whether `describe` shows a collation that takes different strings for equal."""
    must_analyze_temporary_tables: bool = False
    insert_command: str = "insert"
    """The command that adds rows and never replaces one."""
    subquery_order_suffix: str = ""
    """What must follow ORDER BY in a subquery, or the database ignores or refuses the order."""


class Engine(ABC):
    """One session with a database. Get it from `open_for_reading` or `open_for_writing`."""

    dialect: ClassVar[str]
    """The name that sqlglot has for this kind of database."""
    product_name: ClassVar[str]
    capabilities: ClassVar[Capabilities] = Capabilities()
    driver_errors: ClassVar[tuple[type[Exception], ...]]
    connect_errors: ClassVar[tuple[type[Exception], ...]] = ()
    """General exceptions that mean a database error only while the driver connects."""
    tables_query: ClassVar[str]
    """Gives each table's schema, name, kind and whether it is in the default schema (1 or 0)."""

    def __init__(self, context: SqlContext, url: DatabaseUrl, *, is_read_only: bool, may_create: bool = False) -> None:
        self.context = context
        self.url = url
        self.is_read_only = is_read_only
        self.may_create = may_create
        self.connection: Any = None
        self.cursor: Any = None
        self.has_snapshot = is_read_only
        """Whether all statements so far have read one snapshot. It may turn false with any statement."""

    @contextmanager
    def connect(self) -> Iterator[Self]:
        """Open the session, and close it at the end. A driver's error leaves this block as a SourceError."""
        try:
            with log.step("connect to database", dialect=self.dialect, read_only=self.is_read_only):
                self.connection = self._open_connection()
                self.cursor = self._new_cursor()
                self._configure_session()
            yield self
        except self.driver_errors as error:
            raise self._to_source_error(error) from None
        except self.connect_errors as error:
            if self.connection is not None:
                raise
            raise self._to_source_error(error) from None
        finally:
            if self.connection is not None:
                with suppress(*self.driver_errors):  # the server ends a session that cannot be closed
                    self._close()

    @abstractmethod
    def classify_error(self, error: Exception) -> ClassifiedError:
        """What one of the driver's exceptions means."""

    def quote(self, name: str) -> str:
        """A name as a quoted identifier. Refuses a name that the database would truncate."""
        limits = self.capabilities
        has_too_many_bytes = limits.max_name_bytes is not None and len(name.encode()) > limits.max_name_bytes
        has_too_many_characters = limits.max_name_characters is not None and len(name) > limits.max_name_characters
        if has_too_many_bytes or has_too_many_characters or "\0" in name:
            raise PlatformError(f"The name {quoted(name)} is too long for {self.product_name}, or has a NUL character.")
        return self.identifier_sql(name)

    def identifier_sql(self, name: str) -> str:
        """`quote` without its limits, for a name that the database gave. A query's column may have a longer one."""
        from sqlglot import exp  # slow to import

        return exp.to_identifier(name, quoted=True).sql(self.dialect)

    def quote_table(self, table: TableRef) -> str:
        if table.schema:
            return f"{self.quote(table.schema)}.{self.quote(table.name)}"
        return self.quote(table.name)

    def quote_list(self, names: Iterable[str], alias: str = "") -> str:
        """Quoted column names with commas between them, each after the table alias if there is one."""
        prefix = f"{alias}." if alias else ""
        return ", ".join(prefix + self.quote(name) for name in names)

    def literal(self, text: str) -> str:
        """Text as a string literal."""
        sql = self._literal_sql(text)
        if "\0" in sql:  # a driver would take it for the end of the statement
            raise PlatformError(f"{self.product_name} takes no text with a NUL character.")
        return sql

    def execute(self, sql: str, parameters: Sequence[Any] = ()) -> int:
        """Run a statement, and return how many rows it affected.

        With `parameters`, some drivers take each % for a placeholder. So a statement that has a name or a literal in it
        must use `literal` instead of parameters.
        """
        if parameters:
            self.cursor.execute(sql, parameters)
        else:
            self.cursor.execute(sql)
        return int(self.cursor.rowcount or 0)

    def query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        """All rows of a small result. MySQL gives numbers as text, so convert them with `int`."""
        self.execute(sql, parameters)
        return list(self.cursor.fetchall())

    def fetch_batches(self, sql: str) -> Iterator[ColumnBatch]:
        """Stream a large result in bounded memory. Read it to its end before the next statement."""
        self.execute(sql)
        return column_batches(self.cursor)

    def list_tables(self) -> list[TableRef]:
        """The tables and views that the user can see, without the system's own."""
        return [
            TableRef(schema, name, kind, is_in_default_schema=bool(int(is_default or 0)))
            for schema, name, kind, is_default in self.query(self.tables_query)
        ]

    def snapshot_table_sql(self, table: TableRef) -> str:
        """How a FROM clause names a table of `list_tables` to read it from the snapshot. It updates `has_snapshot`."""
        return self.quote_table(table)

    def primary_key(self, table: TableRef) -> list[str]:
        """The table's primary key, if the database enforces it and the engine can tell. Otherwise empty."""
        return []

    @abstractmethod
    def _open_connection(self) -> Any:
        """The driver's connection, logged in and encrypted as the settings say."""

    def _literal_sql(self, text: str) -> str:
        from sqlglot import exp

        return exp.Literal.string(text).sql(self.dialect)

    def _new_cursor(self) -> Any:
        return self.connection.cursor()

    def _configure_session(self) -> None:
        """Make the session independent of the server's defaults: its time zone, formats and time limit."""
        return

    def _close(self) -> None:
        self.connection.close()

    def _to_source_error(self, error: Exception) -> SourceError:
        classified = self.classify_error(error)
        log.debug("database error", kind=classified.kind.name, code=classified.code)
        is_connected = self.connection is not None
        return classified.to_source_error(self.context, is_connected=is_connected, is_read_only=self.is_read_only)


class WritableEngine(Engine):
    """An engine that can also describe and change tables. Outside `transaction`, each statement commits by itself.

    A parameter that ends in `_sql` is SQL, as from `quote_table`. All other names are plain, and get quoted.
    """

    table_options: ClassVar[str] = ""
    """What follows the columns in CREATE TABLE."""

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit if the block ends normally, and otherwise roll back."""
        self._begin()
        try:
            yield
            self.execute("commit")
        except BaseException:
            with suppress(Exception):  # the session may be gone, and its transaction with it
                self.rollback()
            raise

    def rollback(self) -> None:
        self.execute("rollback")

    @abstractmethod
    def advisory_lock(self, name: str) -> None:
        """Wait for the other transactions that locked this name, and hold them up until this one ends."""

    def lock_table(self, table_sql: str) -> None:
        """Keep each row's `row_id_sql` valid until the transaction ends. Readers are not blocked."""
        return

    @abstractmethod
    def has_table(self, table: TableRef) -> bool: ...

    @abstractmethod
    def describe(self, table: TableRef) -> TableDescription | None:
        """None if there is no such table."""

    @abstractmethod
    def foreign_keys(self) -> list[ForeignKey]:
        """All foreign keys that the user can see, in every schema."""

    def primary_key(self, table: TableRef) -> list[str]:
        description = self.describe(table)
        return description.primary_key if description else []

    def count_rows(self, table_sql: str) -> int:
        return int(self.query(f"select count(*) from {table_sql}")[0][0])

    def read_text(self, table_sql: str, columns_sql: Mapping[str, str]) -> Iterator[pl.DataFrame]:
        """Stream all rows of a table as text. `columns_sql` has an expression from `text_sql` for each name."""
        schema = dict.fromkeys(columns_sql, pl.String)
        for batch in self.fetch_batches(f"select {', '.join(columns_sql.values())} from {table_sql}"):
            yield pl.DataFrame(dict(zip(columns_sql, batch, strict=True)), schema=schema)

    def execute_strict(self, sql: str) -> int:
        """Run an INSERT or UPDATE, and fail if the database only warns that it changed or skipped a value."""
        return self.execute(sql)

    def create_table(
        self, table_sql: str, types: Mapping[str, str], constraints: Sequence[str] = (), *, temporary: bool = False
    ) -> None:
        """`types` has each column's type in the database's own terms, as from `sql_type`."""
        columns = [f"{self.quote(name)} {sql_type}" for name, sql_type in types.items()]
        command = "create temporary table" if temporary else "create table"
        self.execute(f"{command} {table_sql} ({', '.join([*columns, *constraints])}) {self.table_options}")

    def bulk_load(self, table_sql: str, frames: Iterable[pl.DataFrame]) -> int:
        """Insert rows by the database's fastest means, matching columns by name. Returns how many.

        Values stay exact in columns of `sql_type`. A narrower column may round them, which `differs_sql` detects.
        """
        row_count = 0
        for frame in frames:
            batch_rows = max(1, int(frame.height * MAX_BATCH_BYTES / max(frame.estimated_size(), 1)))
            for batch in frame.iter_slices(batch_rows):
                self._load_batch(table_sql, batch)
            row_count += frame.height
        return row_count

    def update_from(self, table_sql: str, source_sql: str, key: Sequence[str], columns: Sequence[str]) -> int:
        """Set the columns from the source table's row with the same key. Returns how many rows matched."""
        assignments = ", ".join(f"{self.quote(name)} = s.{self.quote(name)}" for name in columns)
        return self.execute_strict(
            f"update {table_sql} as t set {assignments} from {source_sql} as s where {self.key_match_sql(key)}"
        )

    def delete_rows(self, table_sql: str, row_id_sql: str, row_ids: pl.Series) -> int:
        """Delete the rows with these values of `row_id_sql`, given as text. Returns how many."""
        deleted = 0
        for start in range(0, len(row_ids), _IDS_PER_DELETE):
            # A row id is a number, a tuple id or a digest, so it needs no escaping.
            id_list = ("'" + row_ids.slice(start, _IDS_PER_DELETE) + "'").str.join(", ").item()
            deleted += self.execute(f"delete from {table_sql} where {row_id_sql} in ({id_list})")
        return deleted

    @abstractmethod
    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        """The database's type that holds every value of ours. For a key column, pass how many columns the key has."""

    def widened_sql(self, value_sql: str, new: ColumnType) -> str:
        """A value on its way into a column of a wider type. Most databases convert it by themselves."""
        return value_sql

    @abstractmethod
    def widen_column(self, table: TableRef, name: str, sql_type: str, value_sql: str) -> None:
        """Retype a column that `create_table` or a sink made, and keep its rows. `value_sql` is from `widened_sql`."""

    def key_match_sql(self, key: Sequence[str]) -> str:
        """The condition that the rows `t` and `s` have the same key, by the collation of `t`."""
        return " and ".join(f"t.{self.quote(name)} = s.{self.quote(name)}" for name in key)

    def cast_sql(self, value_sql: str, declared_type: str) -> str:
        """A value on its way into a column of another type. Most databases convert it by themselves."""
        return value_sql

    @abstractmethod
    def text_sql(self, value_sql: str, column_type: ColumnType = STRING) -> str:
        """A value as exact text, which `values.parse_database_text` reads."""

    @abstractmethod
    def differs_sql(self, stored_sql: str, exact_sql: str, column_type: ColumnType) -> str:
        """The condition that a value in a column of any type differs from its copy in a column of `sql_type`."""

    @abstractmethod
    def row_id_sql(self, columns_sql: Sequence[str]) -> str:
        """An expression that identifies a row. Rows may share it only if all `columns_sql`, from `text_sql`, agree."""

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _load_batch(self, table_sql: str, batch: pl.DataFrame) -> None: ...


def open_for_reading(context: SqlContext) -> AbstractContextManager[Engine]:
    """A session that cannot write and whose statements all read one snapshot, as far as the database offers either."""
    url = parse_database_url(context)
    return _engine_class(context, url)(context, url, is_read_only=True).connect()


def open_for_writing(
    context: SqlContext, effect: Effect, *, may_create: bool = False
) -> AbstractContextManager[WritableEngine]:
    """A session that may write. With `may_create`, a missing SQLite file is created.

    `effect` says what it is for. An environment that does not allow that gets no session.
    """
    context.environment.require(effect)
    url = parse_database_url(context)
    if url.dialect not in WRITABLE_DIALECTS:
        raise context.error("only PostgreSQL, MySQL, MariaDB and SQLite can be written to")
    engine = _engine_class(context, url)(context, url, is_read_only=False, may_create=may_create)
    assert isinstance(engine, WritableEngine)
    return engine.connect()


def _engine_class(context: SqlContext, url: DatabaseUrl) -> type[Engine]:
    try:
        engine_class: type[Engine] = pkgutil.resolve_name(f"{__package__}.{_ENGINE_CLASSES[url.dialect]}")
    except ImportError as error:
        extra = _EXTRAS.get(url.dialect)
        fix = f'Install dataset-platform with its extra "{extra}".' if extra else None
        raise context.error("its driver is not installed", fix, error) from None
    return engine_class


def column_batches(cursor: Any) -> Iterator[ColumnBatch]:
    """A DB-API cursor's rows, in batches that start small and grow as far as the size of the rows allows."""
    batch_rows = _FIRST_BATCH_ROWS
    while rows := cursor.fetchmany(batch_rows):
        yield list(zip(*rows, strict=True))
        batch_rows = max(1, min(batch_rows * 4, MAX_BATCH_ROWS, MAX_BATCH_BYTES // _bytes_per_row(rows)))


def _bytes_per_row(rows: Sequence[Row]) -> int:
    """An estimate from a sample of the rows."""
    sample = rows[:: max(1, len(rows) // _FIRST_BATCH_ROWS)]
    values = [value for row in sample for value in row]
    text_bytes = sum(len(value) for value in values if isinstance(value, str | bytes))
    return (text_bytes + len(values) * _BYTES_PER_PYTHON_VALUE) // len(sample)
