"""The masking sessions of PostgreSQL, MySQL and SQLite.

Backups store each database's form of exact text, so those forms must not change. In the SQL, `t` is the table and `v`
the values that are sent.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.db.catalog import ColumnDescription, TableDescription
from dataset_platform.db.engine import open_for_writing
from dataset_platform.db.settings import SqlContext, parse_database_url
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.masking_in_place.session import KeyValues, MaskingSession, text_frame

if TYPE_CHECKING:  # so that only the driver in use is imported
    from dataset_platform.db.mysql import MySqlEngine
    from dataset_platform.db.sqlite import SqliteEngine


class PostgresSession(MaskingSession):
    """Exact text is the output of the type's own output function, as in pg_dump. Values are sent as arrays."""

    _BYTES_PREFIX = "\\x"

    def configure(self) -> None:
        self._execute(f"""
            set lock_timeout = {max(1, round(self.engine.context.timeout * 1000))};
            set bytea_output = hex; set array_nulls = on; set lc_monetary = 'C'; set xmloption = content;
            set row_security = off;
            select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'
        """)

    def _prepare_transaction(self, *, restoring: bool) -> None:
        self._execute("set constraints all deferred")

    def rows_in_range(
        self,
        table: TableDescription,
        *,
        after: KeyValues | None = None,
        through: KeyValues | None = None,
        limit: int | None = None,
    ) -> pl.DataFrame:
        key = self.engine.quote_list(table.primary_key, "t")
        conditions = ["true"]
        if after:
            conditions.append(f"({key}) > ({self._key_literals(table, after)})")
        if through:
            conditions.append(f"({key}) <= ({self._key_literals(table, through)})")
        return self._select(table, " and ".join(conditions), limit)

    def matching_rows(self, table: TableDescription, values: pl.DataFrame) -> pl.DataFrame:
        columns = self.engine.quote_list(values.columns, "t")
        return self._select(table, f"({columns}) in ({self._values_query(table, values)})")

    def max_value(self, table: TableDescription, column: str) -> pl.Series:
        rows = self._query(f"select max({self.engine.quote(column)})::text from {self.engine.quote_table(table.ref)}")
        return text_frame(rows, [column]).to_series()

    def update(self, table: TableDescription, rows: pl.DataFrame) -> None:
        engine = self.engine
        key = table.primary_key
        columns = [engine.quote(name) for name in rows.columns if name not in key]
        self._execute(
            f"update {engine.quote_table(table.ref)} t set {', '.join(f'{name} = v.{name}' for name in columns)} "
            f"from ({self._values_query(table, rows)}) v "
            f"where ({engine.quote_list(key, 't')}) = ({engine.quote_list(key, 'v')})"
        )

    def insert(self, table: TableDescription, rows: pl.DataFrame) -> None:
        self._execute(
            f"insert into {self.engine.quote_table(table.ref)} ({self.engine.quote_list(rows.columns)}) "
            f"overriding system value {self._values_query(table, rows)}"
        )

    def parse(self, text: pl.Series, column: ColumnDescription) -> pl.Series:
        if column.dtype == pl.Binary:
            text = text.str.strip_prefix(self._BYTES_PREFIX)
        elif column.base_type == "bpchar":
            text = text.str.strip_chars_end(" ")
        return super().parse(text, column)

    def to_exact_text(self, values: pl.Series) -> pl.Series:
        text = super().to_exact_text(values)
        return self._BYTES_PREFIX + text if values.dtype == pl.Binary else text

    def _select(self, table: TableDescription, condition: str, limit: int | None = None) -> pl.DataFrame:
        engine = self.engine
        # IS NULL would also hold for a composite of nulls, and a cast to text would trim a bpchar.
        texts = [
            f"case num_nulls(t.{name}) when 0 then concat(t.{name}) end" for name in map(engine.quote, table.columns)
        ]
        rows = self._query(
            f"select {', '.join(texts)} from {engine.quote_table(table.ref)} t where {condition} "
            f"order by {engine.quote_list(table.primary_key, 't')} limit {limit or 'all'} for no key update"
        )
        return text_frame(rows, list(table.columns))

    def _key_literals(self, table: TableDescription, key_values: KeyValues) -> str:
        return ", ".join(
            f"{self.engine.literal(value)}::{table.columns[name].base_type}"
            for name, value in zip(table.primary_key, key_values, strict=True)
        )

    def _values_query(self, table: TableDescription, rows: pl.DataFrame) -> str:
        """A SELECT that gives these rows in their columns' base types.

        A cast to varchar(5), or to a domain over it, would truncate a value. An assignment refuses it instead.
        """
        quote = self.engine.quote
        casts = ", ".join(f"u.{quote(name)}::{table.columns[name].base_type} as {quote(name)}" for name in rows.columns)
        arrays = ", ".join(self._array_literal(column) for column in rows)
        return f"select {casts} from unnest({arrays}) u({self.engine.quote_list(rows.columns)})"

    def _array_literal(self, text: pl.Series) -> str:
        elements = '"' + text.str.replace_all(r'["\\]', r"\$0") + '"'
        return self.engine.literal("{" + elements.fill_null("NULL").str.join(",").item() + "}") + "::text[]"


class MySqlSession(MaskingSession):
    """Exact text is the server's own text, or hex for bytes. Values are sent through a temporary table."""

    engine: "MySqlEngine"
    _LENIENT_SQL_MODE = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO"
    _VALUES_TABLE = "dsp_given_rows"

    def configure(self) -> None:
        self._execute(f"set innodb_lock_wait_timeout = {max(1, round(self.engine.context.timeout))}")
        # Back to the server's own level. The engine's takes no writes under statement-based replication, and a higher
        # one would lock the gaps between rows. The variable's name depends on the version.
        levels = self._query("show global variables where variable_name in ('transaction_isolation', 'tx_isolation')")
        _, level = levels[0]
        self._execute(f"set session transaction isolation level {level.replace('-', ' ')}")

    def key_problem(self, table: TableDescription) -> str | None:
        if any(table.columns[name].base_type in ("enum", "set") for name in table.primary_key):
            return "has an ENUM or SET in its key, which is sorted and compared in different orders"
        return None

    def _prepare_transaction(self, *, restoring: bool) -> None:
        sql_mode = self._LENIENT_SQL_MODE if restoring else f"{self._LENIENT_SQL_MODE},STRICT_ALL_TABLES"
        self._execute(f"set sql_mode = '{sql_mode}'")

    def rows_in_range(
        self,
        table: TableDescription,
        *,
        after: KeyValues | None = None,
        through: KeyValues | None = None,
        limit: int | None = None,
    ) -> pl.DataFrame:
        conditions = ["true"]
        if after:
            conditions.append(self._compare_key(table, after, operator=">", last_operator=">"))
        if through:
            conditions.append(self._compare_key(table, through, operator="<", last_operator="<="))
        return self._select(table, f"{self.engine.quote_table(table.ref)} t where {' and '.join(conditions)}", limit)

    def matching_rows(self, table: TableDescription, values: pl.DataFrame) -> pl.DataFrame:
        return self._select(table, self._join_with_values(table, values, values.columns)).unique(maintain_order=True)

    def max_value(self, table: TableDescription, column: str) -> pl.Series:
        rows = self._query(f"select max({self.engine.quote(column)}) from {self.engine.quote_table(table.ref)}")
        return text_frame(rows, [column]).to_series()

    def update(self, table: TableDescription, rows: pl.DataFrame) -> None:
        quote = self.engine.quote
        assignments = [f"t.{quote(name)} = v.{quote(name)}" for name in rows.columns if name not in table.primary_key]
        for name, column in table.columns.items():
            if column.is_auto_updated and name not in rows.columns:  # an assignment keeps it from changing
                assignments.append(f"t.{quote(name)} = t.{quote(name)}")
        self._execute(f"update {self._join_with_values(table, rows, table.primary_key)} set {', '.join(assignments)}")

    def insert(self, table: TableDescription, rows: pl.DataFrame) -> None:
        self._insert_into(self.engine.quote_table(table.ref), table, rows)

    def _select(self, table: TableDescription, from_sql: str, limit: int | None = None) -> pl.DataFrame:
        columns = table.columns.values()
        texts = ", ".join(map(self._exact_text_sql, columns))
        round_trips = " and ".join(self._round_trips_sql(column) for column in columns if column.charset) or "1"
        limit_sql = f"limit {limit}" if limit else ""
        rows = self._query(
            f"select {texts}, {round_trips} from {from_sql} "
            f"order by {self.engine.quote_list(table.primary_key, 't')} {limit_sql} for update"
        )
        frame = text_frame(rows, [*table.columns, ""])  # no column has an empty name
        if (frame.drop_in_place("") != "1").any():
            name = table.ref.display_name
            raise PlatformError(f"{name} has text that Unicode cannot hold, so it cannot be restored.")
        return frame

    def _exact_text_sql(self, column: ColumnDescription) -> str:
        value = f"t.{self.engine.quote(column.name)}"
        if column.dtype == pl.Binary:
            return f"lower(hex({value}))"
        if column.dtype.is_float():  # unless it is made a double, a FLOAT is written with only six digits
            return f"{value} + 0e0"
        return f"{value} + 0" if column.dtype.is_numeric() else value  # a BIT would be written as bytes

    def _round_trips_sql(self, column: ColumnDescription) -> str:
        """The condition that a text value has the same bytes after its way to Unicode and back."""
        value = f"t.{self.engine.quote(column.name)}"
        round_trip = f"convert(convert({value} using utf8mb4) using {column.charset})"
        return f"cast({round_trip} as binary) <=> cast({value} as binary)"

    def _compare_key(self, table: TableDescription, key_values: KeyValues, *, operator: str, last_operator: str) -> str:
        """Compares column by column, since MariaDB uses no index to compare whole rows."""
        condition = ""
        for name, value in reversed(list(zip(table.primary_key, key_values, strict=True))):
            column = f"t.{self.engine.quote(name)}"
            literal = self._literals(pl.Series([value]), table.columns[name]).item()
            if condition:
                condition = f"({column} {operator} {literal} or {column} = {literal} and {condition})"
            else:
                condition = f"{column} {last_operator} {literal}"
        return condition

    def _join_with_values(self, table: TableDescription, rows: pl.DataFrame, on: Sequence[str]) -> str:
        """Load the rows into a temporary table, and return the SQL that joins it with the table."""
        engine = self.engine
        table_sql = engine.quote_table(table.ref)
        values_sql = f"{engine.quote(table.ref.schema)}.{self._VALUES_TABLE}"
        columns = engine.quote_list(rows.columns, "t")
        self._execute(f"drop temporary table if exists {values_sql}")
        self._execute(f"create temporary table {values_sql} select {columns} from {table_sql} t limit 0")
        self._insert_into(values_sql, table, rows)
        match = " and ".join(f"t.{name} = v.{name}" for name in map(engine.quote, on))
        return f"{values_sql} v straight_join {table_sql} t on {match}"

    def _insert_into(self, target_sql: str, table: TableDescription, rows: pl.DataFrame) -> None:
        literals = pl.DataFrame([self._literals(text, table.columns[text.name]) for text in rows])
        for statement in self.engine.insert_statements(target_sql, literals):
            self._execute(statement)

    def _literals(self, text: pl.Series, column: ColumnDescription) -> pl.Series:
        if column.dtype == pl.Binary:
            return self.engine.literals(text.str.decode("hex", strict=False))
        quoted = self.engine.literals(text)
        if column.dtype.is_numeric() or column.base_type == "decimal":  # in quotes, it would be compared as a double
            return text.zip_with(text.str.contains(r"^-?[0-9.]+(e[-+]?[0-9]+)?$").fill_null(False), quoted)
        return quoted


class SqliteSession(MaskingSession):
    """Any column can hold any value, so exact text starts with a letter for its storage class: i, r, t or b."""

    engine: "SqliteEngine"
    _MAX_PARAMETERS = 30_000

    def configure(self) -> None:
        self.engine.remove_time_limit()
        self._execute("pragma foreign_keys = on")
        self._execute("pragma synchronous = full")

    def key_problem(self, table: TableDescription) -> str | None:
        is_null = " or ".join(f"{self.engine.quote(name)} is null" for name in table.primary_key)
        if self._query(f"select 1 from {self.engine.quote_table(table.ref)} where {is_null} limit 1"):
            return "has a null in its primary key"
        return None

    def _prepare_transaction(self, *, restoring: bool) -> None:
        self._execute("pragma defer_foreign_keys = on")

    def rows_in_range(
        self,
        table: TableDescription,
        *,
        after: KeyValues | None = None,
        through: KeyValues | None = None,
        limit: int | None = None,
    ) -> pl.DataFrame:
        key = self.engine.quote_list(table.primary_key)
        conditions = ["1"]
        parameters: list[str] = []
        for operator, key_values in ((">", after), ("<=", through)):
            if key_values:
                conditions.append(f"({key}) {operator} {_placeholders(len(key_values))}")
                parameters += key_values
        return self._select(table, f"{' and '.join(conditions)} order by {key} limit {limit or -1}", parameters)

    def matching_rows(self, table: TableDescription, values: pl.DataFrame) -> pl.DataFrame:
        frames = [text_frame([], list(table.columns))]
        for part in values.iter_slices(self._MAX_PARAMETERS // values.width):
            value_rows = ", ".join([_placeholders(part.width)] * part.height)
            condition = f"({self.engine.quote_list(part.columns)}) in (select * from (values {value_rows}))"
            frames.append(self._select(table, condition, (text for row in part.iter_rows() for text in row)))
        return pl.concat(frames).unique(maintain_order=True)

    def max_value(self, table: TableDescription, column: str) -> pl.Series:
        ((value,),) = self._query(f"select max({self.engine.quote(column)}) from {self.engine.quote_table(table.ref)}")
        return pl.Series(column, [_sqlite_text(value)], pl.String)

    def update(self, table: TableDescription, rows: pl.DataFrame) -> None:
        equalities = {name: f"{self.engine.quote(name)} = ?{number}" for number, name in enumerate(rows.columns, 1)}
        match = " and ".join(equalities[name] for name in table.primary_key)
        assignments = ", ".join(sql for name, sql in equalities.items() if name not in table.primary_key)
        # OR ABORT overrides a constraint's ON CONFLICT REPLACE, which would delete the other row.
        statement = f"update or abort {self.engine.quote_table(table.ref)} set {assignments} where {match}"
        self._execute_for_each_row(statement, rows)

    def insert(self, table: TableDescription, rows: pl.DataFrame) -> None:
        self._execute_for_each_row(self.engine.insert_statement(self.engine.quote_table(table.ref), rows.columns), rows)

    def parse(self, text: pl.Series, column: ColumnDescription) -> pl.Series:
        content = text.str.slice(1)
        values = super().parse(content, column)
        if column.dtype == pl.Binary:  # only a blob is in hex
            return values.zip_with(text.str.starts_with("b"), content.cast(pl.Binary))
        return values

    def to_exact_text(self, values: pl.Series) -> pl.Series:
        letter = "t"
        if values.dtype == pl.Binary:
            letter = "b"
        elif values.dtype.is_integer() or values.dtype == pl.Boolean:
            letter = "i"
        elif values.dtype.is_float():
            letter = "r"
        return letter + super().to_exact_text(values)

    def shift_dates(self, text: pl.Series, days: pl.Series) -> pl.Series:
        return text.str.head(1) + super().shift_dates(text.str.slice(1), days)

    def _select(self, table: TableDescription, where_sql: str, parameters: Iterable[str | None]) -> pl.DataFrame:
        engine = self.engine
        statement = f"select {engine.quote_list(table.columns)} from {engine.quote_table(table.ref)} where {where_sql}"
        rows = self._query(statement, list(map(_sqlite_value, parameters)))
        return text_frame([tuple(map(_sqlite_text, row)) for row in rows], list(table.columns))

    def _execute_for_each_row(self, statement: str, rows: pl.DataFrame) -> None:
        with self._hiding_values():
            self.engine.cursor.executemany(statement, (tuple(map(_sqlite_value, row)) for row in rows.iter_rows()))


_STORAGE_CLASS_LETTERS = {int: "i", float: "r", str: "t", bytes: "b"}
_STORAGE_CLASS_PARSERS: dict[str, Callable[[str], Any]] = {"i": int, "r": float, "t": str, "b": bytes.fromhex}


def _sqlite_text(value: Any) -> str | None:
    if value is None:
        return None
    return _STORAGE_CLASS_LETTERS[type(value)] + (value.hex() if type(value) is bytes else str(value))


def _sqlite_value(text: str | None) -> Any:
    return None if text is None else _STORAGE_CLASS_PARSERS[text[0]](text[1:])


def _placeholders(count: int) -> str:
    return f"({', '.join('?' for _ in range(count))})"


_SESSION_CLASSES: dict[str, type[MaskingSession]] = {
    "postgres": PostgresSession,
    "mysql": MySqlSession,
    "sqlite": SqliteSession,
}


@contextmanager
def open_session(context: SqlContext) -> Iterator[MaskingSession]:
    session_class = _SESSION_CLASSES.get(parse_database_url(context).dialect)
    if session_class is None:
        raise ConfigError(f"Connection {context.name}: only PostgreSQL, MySQL, MariaDB and SQLite are masked in place.")
    with open_for_writing(context, "masking_in_place") as engine:
        session = session_class(engine)
        session.configure()
        yield session
