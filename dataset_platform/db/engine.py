"""A session that writes to a database, and which module has which."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from typing import Any, ClassVar

import polars as pl

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.sinks import WRITABLE_DIALECTS
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import parse_database_url
from dataset_platform.errors import PlatformError
from dataset_platform.schema.types import STRING, ColumnType
from dataset_platform.sources.sql.reader import BATCH_BYTES, Advice, in_batches
from dataset_platform.text import quoted

FOR_WRITING = Advice("Grant its user the right to write the table, and to create tables and temporary ones.")
_IDS_PER_DELETE = 10_000


@dataclass(frozen=True)
class Stored:
    """A table as the database has it."""

    types: dict[str, str]
    """By column, spelled as `Writer.type_of` would."""
    constraints: frozenset[str]
    can_roll_back: bool = True


class WritableEngine(ABC):
    """`table` is SQL, as `Writer.table` gives it. All other names are plain text.

    The driver's errors become those of `access`, Transient if they may pass, where the session ends.
    """

    dialect: ClassVar[str]
    title: ClassVar[str]
    placeholder: ClassVar[str] = "%s"
    insert: ClassVar[str] = "insert"
    """The statement that adds rows and never replaces one."""
    ddl_commits: ClassVar[bool] = False
    """Whether creating or altering a table that is not temporary ends the transaction."""

    def __init__(self, access: ConnectionContext[SqlConnection], connection: Any) -> None:
        self.access, self.connection, self.cursor = access, connection, connection.cursor()

    def quote(self, name: str) -> str:
        """Refuses a name that the database would cut."""
        if "\0" in name or not self._fits(name):
            raise PlatformError(f"The name {quoted(name)} is too long for {self.title}, or has a NUL character.")
        sign = "`" if self.dialect == "mysql" else '"'
        return sign + name.replace(sign, sign * 2) + sign

    def quote_table(self, name: str, schema: str | None = None) -> str:
        return f"{self.quote(schema)}.{self.quote(name)}" if schema else self.quote(name)

    def quote_list(self, names: Iterable[str], alias: str = "") -> str:
        return ", ".join(f"{alias}{'.' * bool(alias)}{self.quote(name)}" for name in names)

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def execute(self, sql: str, values: Sequence[Any] = ()) -> int:
        """The number of rows that it met. Without `values`, a % in a name is safe."""
        self.cursor.execute(sql, values) if values else self.cursor.execute(sql)
        return int(self.cursor.rowcount)

    def query(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        self.execute(sql, values)
        return list(self.cursor.fetchall())

    def count_rows(self, table: str) -> int:
        return int(self.query(f"select count(*) from {table}")[0][0])

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._begin()
        try:
            yield
        except BaseException:
            with suppress(Exception):  # the session may be gone, and its transaction with it
                self.connection.rollback()
            raise
        self.connection.commit()

    def create_table(
        self, table: str, types: Mapping[str, str], constraints: Sequence[str] = (), *, temporary: bool = False
    ) -> None:
        """`types` are the database's own, as from `type_of`."""
        parts = [*(f"{self.quote(name)} {kind}" for name, kind in types.items()), *constraints]
        self.execute(f"create {'temporary ' * temporary}table {table} ({', '.join(parts)}){self._table_options()}")

    def bulk_load(self, table: str, frames: Iterable[pl.DataFrame]) -> int:
        """Adds the rows by the database's bulk path, to the columns that have the frames' names.

        Values are exact in columns of `type_of`. A narrower column may round them: see `differs`.
        """
        count = 0
        for frame in frames:
            size = max(1, int(frame.height * BATCH_BYTES / max(frame.estimated_size(), 1)))
            for part in frame.iter_slices(size):
                self._load(table, part)
            count += frame.height
        return count

    def update_from(self, table: str, other: str, key: Sequence[str], columns: Sequence[str]) -> int:
        """Sets the columns to those of the other table's row with the same key."""
        settings = ", ".join(f"{self.quote(name)} = s.{self.quote(name)}" for name in columns)
        return self.execute(f"update {table} as t set {settings} from {other} as s where {self.key_match_sql(key)}")

    def key_match_sql(self, key: Sequence[str]) -> str:
        """Of the rows `t` and `s`, by the collation of `t`."""
        return " and ".join(f"t.{self.quote(name)} = s.{self.quote(name)}" for name in key)

    def cast_sql(self, value: str, stored_type: str) -> str:
        """SQL for a value on its way into a column of another type."""
        return value

    def read_text(self, table: str, texts: Mapping[str, str]) -> Iterator[pl.DataFrame]:
        """All rows of the table, in bounded blocks. `texts` are SQL from `as_text`, by the name that each gets."""
        with closing(self._streaming_cursor()) as cursor:
            cursor.execute(f"select {', '.join(texts.values())} from {table}")
            for columns in in_batches(cursor):
                yield pl.DataFrame(dict(zip(texts, columns, strict=True)), schema=dict.fromkeys(texts, pl.String))

    def delete_rows(self, table: str, row_id: str, ids: pl.Series) -> int:
        """`ids` are values of `row_id`, as text."""
        deleted = 0
        for start in range(0, len(ids), _IDS_PER_DELETE):
            listed = ("'" + ids.slice(start, _IDS_PER_DELETE) + "'").str.join(", ").item()
            deleted += self.execute(f"delete from {table} where {row_id} in ({listed})")
        return deleted

    def lock_table(self, table: str) -> None:
        """Keeps each `row_id` valid until the transaction ends. Readers go on."""
        return

    @abstractmethod
    def row_id_sql(self, texts: Sequence[str]) -> str:
        """SQL that identifies a row. Rows may share it only if all `texts`, from `as_text`, are equal."""

    @abstractmethod
    def text_sql(self, value: str, column_type: ColumnType = STRING) -> str:
        """SQL for a value as exact text, which `cells.from_text` reads."""

    @abstractmethod
    def differs_sql(self, stored: str, exact: str, column_type: ColumnType) -> str:
        """The condition that a value in a column of any type is no longer the one in a column of `type_of`."""

    @abstractmethod
    def sql_type(self, column_type: ColumnType, key_columns: int = 0) -> str:
        """The type that holds every value. For a column of a key, say how many columns the key has."""

    @abstractmethod
    def describe(self, name: str, schema: str | None = None) -> Stored | None: ...

    @abstractmethod
    def advisory_lock(self, name: str) -> None:
        """First in a transaction: wait for the others that gave this name, and hold them up until it ends."""

    @abstractmethod
    def _load(self, table: str, frame: pl.DataFrame) -> None: ...

    def _streaming_cursor(self) -> Any:
        return self.connection.cursor()

    def _begin(self) -> None:
        return

    def _fits(self, name: str) -> bool:
        return True

    def _table_options(self) -> str:
        return ""


def open_for_writing(
    access: ConnectionContext[SqlConnection], *, may_create: bool = False
) -> AbstractContextManager[WritableEngine]:
    """`may_create` allows a new SQLite file. What no transaction has committed is lost at the end."""
    address = parse_database_url(access)
    if address.dialect not in WRITABLE_DIALECTS:
        raise access.error("only PostgreSQL, MySQL, MariaDB and SQLite can be written to")
    module = import_module(f"{__package__}.{address.dialect}")
    options = {"may_create": may_create} if address.dialect == "sqlite" else {}
    opened: AbstractContextManager[WritableEngine] = module.connect(access, address, **options)
    return opened
