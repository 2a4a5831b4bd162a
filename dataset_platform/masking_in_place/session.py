"""Locks, reads and updates a table's rows by key, for masking and for rollback. `dialects.py` has each database's SQL.

Rows are frames of *exact text*: for each value, text from which that database rebuilds the very same value, whatever
its type. Backups store this text. Only the columns that a mask or a condition reads are parsed into Polars types.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import polars as pl

from dataset_platform.db.catalog import ColumnDescription, ForeignKey, TableDescription, TableRef
from dataset_platform.db.engine import Row, WritableEngine
from dataset_platform.db.errors import ErrorKind
from dataset_platform.errors import PlatformError, SourceError

KeyValues = Sequence[str]
"""A row's primary key, as exact text."""

_ERROR_REASONS = {
    ErrorKind.UNIQUE_VIOLATION: "two rows would be equal in a unique column",
    ErrorKind.NOT_NULL_VIOLATION: "a column that is NOT NULL would be null",
    ErrorKind.FOREIGN_KEY_VIOLATION: "a foreign key would be broken",
    ErrorKind.CHECK_VIOLATION: "a value would break a constraint",
    ErrorKind.INVALID_VALUE: "a value does not fit its column's type or length",
    ErrorKind.UNDECODABLE_TEXT: "a table has text that is not UTF-8, so it cannot be restored",
    ErrorKind.PERMISSION_DENIED: "its user needs SELECT and UPDATE on all rows, and INSERT in merge mode",
    ErrorKind.LOCK_CONFLICT: "another program keeps rows locked",
    ErrorKind.TIMEOUT: "a statement ran out of time",
    ErrorKind.UNREACHABLE: "it hung up",
}
_BOOLEANS = {"t": True, "f": False, "1": True, "0": False, "true": True, "false": False}
_INFINITE_DATES = {"infinity": "9999-12-31", "-infinity": "0001-01-01"}
_TIMESTAMP_PARTS = (
    r"^(?<date>\d{4}-\d\d-\d\d)(?:[ T](?<minutes>\d\d:\d\d)(?<seconds>:\d\d)?(?<fraction>\.\d{1,6})?\d*"
    r"(?:Z|(?<offset_hours>[+-]\d\d):?(?<offset_minutes>\d\d)?)?)?$"
)
_DATE_LENGTH = len("2000-01-01")


class MaskingSession(ABC):
    """Reads and writes rows as exact text. Rows that are read inside a transaction stay locked until it ends."""

    def __init__(self, engine: WritableEngine) -> None:
        self.engine = engine

    @abstractmethod
    def configure(self) -> None:
        """Set what exact text and safe locking need, beyond the engine's own settings."""

    def list_tables(self) -> list[TableRef]:
        with self._hiding_values():
            return self.engine.list_tables()

    def describe(self, table: TableRef) -> TableDescription:
        with self._hiding_values():
            description = self.engine.describe(table)
        if description is None:
            raise PlatformError(f"The columns of {table.display_name} cannot be read.")
        return description

    def foreign_keys(self) -> list[ForeignKey]:
        with self._hiding_values():
            return self.engine.foreign_keys()

    def key_problem(self, table: TableDescription) -> str | None:
        """Why this database cannot page through the table by its primary key, as words that follow "it"."""
        return None

    @contextmanager
    def transaction(self, *, restoring: bool = False) -> Iterator[None]:
        """With `restoring`, the database accepts every value that the table could hold before, even an invalid one."""
        with self._hiding_values(), self.engine.transaction():
            self._prepare_transaction(restoring=restoring)
            yield

    @abstractmethod
    def _prepare_transaction(self, *, restoring: bool) -> None: ...

    @abstractmethod
    def rows_in_range(
        self,
        table: TableDescription,
        *,
        after: KeyValues | None = None,
        through: KeyValues | None = None,
        limit: int | None = None,
    ) -> pl.DataFrame:
        """The rows whose key is greater than `after` and at most `through`, in key order."""

    @abstractmethod
    def matching_rows(self, table: TableDescription, values: pl.DataFrame) -> pl.DataFrame:
        """The rows that equal some row of `values` in all of its columns."""

    @abstractmethod
    def max_value(self, table: TableDescription, column: str) -> pl.Series:
        """The column's greatest value, as a series of one."""

    @abstractmethod
    def update(self, table: TableDescription, rows: pl.DataFrame) -> None:
        """Find each row by its key, and write only the frame's other columns."""

    @abstractmethod
    def insert(self, table: TableDescription, rows: pl.DataFrame) -> None: ...

    def parse(self, text: pl.Series, column: ColumnDescription) -> pl.Series:
        """Exact text as values of the column's Polars type. Null where that type cannot hold a value."""
        if column.dtype == pl.Binary:
            return text.str.decode("hex", strict=False)
        if column.dtype == pl.Boolean:
            return text.replace_strict(_BOOLEANS, default=None, return_dtype=pl.Boolean)
        if column.dtype.is_temporal():
            return _parse_timestamps(text, column.dtype)
        return text.cast(column.dtype, strict=False)

    def to_exact_text(self, values: pl.Series) -> pl.Series:
        """The reverse of `parse`."""
        if values.dtype == pl.Binary:
            return values.bin.encode("hex")
        if values.dtype == pl.Boolean:
            return values.cast(pl.Int8).cast(pl.String)
        if values.dtype == pl.Datetime:
            return values.dt.to_string("%Y-%m-%d %H:%M:%S%.f")
        return values.cast(pl.String)

    def shift_dates(self, text: pl.Series, days: pl.Series) -> pl.Series:
        """Rewrite only the date at the start of the text, so that the time keeps all its digits and its offset."""
        day_numbers = text.str.head(_DATE_LENGTH).str.to_date("%Y-%m-%d", strict=False).cast(pl.Int32)
        return (day_numbers + days).cast(pl.Date).cast(pl.String) + text.str.slice(_DATE_LENGTH)

    def _execute(self, sql: str) -> None:
        with self._hiding_values():
            self.engine.execute(sql)

    def _query(self, sql: str, parameters: Sequence[Any] = ()) -> list[Row]:
        with self._hiding_values():
            return self.engine.query(sql, parameters)

    @contextmanager
    def _hiding_values(self) -> Iterator[None]:
        """A database's error messages quote rows, so only the error's kind and code are passed on."""
        try:
            yield
        except self.engine.driver_errors as error:
            classified = self.engine.classify_error(error)
            code = f" with error {classified.code}" if classified.code else ""
            reason = _ERROR_REASONS.get(classified.kind, "see its log")
            raise SourceError(f"Connection {self.engine.context.name}: the database refused{code}: {reason}.") from None


def text_frame(rows: Sequence[Sequence[Any]], names: Sequence[str]) -> pl.DataFrame:
    return pl.DataFrame(list(rows), dict.fromkeys(names, pl.String), orient="row")


def _parse_timestamps(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Infinity and zero dates become the last and the first day, which a date shift leaves as they are."""
    finite = text.replace(_INFINITE_DATES).str.replace("^0000-00-00", "0001-01-01")
    parts = finite.str.extract_groups(_TIMESTAMP_PARTS).struct.unnest()
    complete = pl.concat_str(
        pl.col("date"),
        pl.lit(" "),
        pl.col("minutes").fill_null("00:00"),
        pl.col("seconds").fill_null(":00"),
        pl.col("fraction").fill_null(""),
        pl.col("offset_hours").fill_null("+00"),
        pl.col("offset_minutes").fill_null("00"),
    )
    timestamps = complete.str.to_datetime("%Y-%m-%d %H:%M:%S%.f%z", time_unit="us", time_zone="UTC", strict=False)
    return parts.select(timestamps.cast(dtype).alias(text.name)).to_series()


def current_rows(session: MaskingSession, table: TableDescription, rows: pl.DataFrame) -> pl.DataFrame:
    """For each of the rows, in their order, the table's row with the same key. A deleted row is all nulls."""
    if rows.is_empty():
        return rows
    key = table.primary_key
    stored = session.matching_rows(table, rows[key])
    positions = pl.DataFrame({"key": row_keys(stored, key)}).with_row_index("position")
    wanted = pl.DataFrame({"key": row_keys(rows, key)}).join(positions, on="key", how="left", maintain_order="left")
    return pl.DataFrame([column.gather(wanted["position"]) for column in stored])


def is_deleted(table: TableDescription, current: pl.DataFrame) -> pl.Series:
    """For a result of `current_rows`, which rows the table no longer has."""
    return current[table.primary_key[0]].is_null()


def row_keys(rows: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """One text for each row, which is equal only where all these columns are. Null if one of them is."""
    keys = pl.repeat("", rows.height, eager=True)
    for name in columns:
        keys += rows[name].str.len_bytes().cast(pl.String) + ":" + rows[name]
    return keys


def rows_differ(rows: pl.DataFrame, others: pl.DataFrame, columns: Iterable[str]) -> pl.Series:
    """Row by row, whether the two frames differ in any of the columns."""
    differs = pl.repeat(False, rows.height, eager=True)
    for name in columns:
        differs |= rows[name].ne_missing(others[name])
    return differs


def update_rows(
    session: MaskingSession, table: TableDescription, old: pl.DataFrame, new: pl.DataFrame, columns: Collection[str]
) -> pl.DataFrame:
    """Change the columns from `old` to `new`, even if rows swap the values of a unique column.

    Returns the rows as the database then has them, since it may round them or a trigger may change them.
    """
    is_changed = rows_differ(old, new, columns)
    if not is_changed.any():
        return old
    changed_old = old.filter(is_changed)
    changed_new = new.filter(is_changed)
    for unique_key in table.unique_keys:
        written = [name for name in unique_key if name in columns]
        if written:
            new_values = row_keys(changed_new, unique_key).drop_nulls()
            holds_a_new_value = row_keys(changed_old, unique_key).is_in(new_values.implode())
            in_the_way = changed_old.filter(holds_a_new_value & rows_differ(changed_old, changed_new, unique_key))
            _assign_temporary_values(session, table, in_the_way, changed_new[written[0]])
    session.update(table, changed_new[[*table.primary_key, *columns]])
    stored = current_rows(session, table, old)
    if is_deleted(table, stored).any():
        raise PlatformError(f"Writing to {table.ref.display_name} would change a primary key or delete a row.")
    return stored


def reinsert_deleted_rows(session: MaskingSession, table: TableDescription, originals: pl.DataFrame) -> int:
    """Insert those of the rows that the table no longer has. Returns how many."""
    deleted = originals.filter(is_deleted(table, current_rows(session, table, originals)))
    if deleted.height:
        session.insert(table, deleted[[name for name in table.writable_columns if name in deleted.columns]])
    return deleted.height


def _assign_temporary_values(
    session: MaskingSession, table: TableDescription, rows: pl.DataFrame, new_values: pl.Series
) -> None:
    """Free the rows' values in the unique column of `new_values`, since databases check uniqueness row by row.

    The rows get values that no row has or is about to get: above the maximum, or else random text.
    """
    if rows.is_empty():
        return
    column = table.columns[new_values.name]
    if column.dtype.is_numeric() or column.dtype.is_temporal():
        maximum = session.parse(pl.concat([session.max_value(table, column.name), new_values]), column).max()
        steps = pl.lit(pl.int_range(1, rows.height + 1, eager=True))
        offsets = pl.duration(days=steps) if column.dtype.is_temporal() else steps
        temporary = pl.select((pl.lit(maximum, column.dtype) + offsets).cast(column.dtype)).to_series()
    else:
        random_texts = [secrets.token_hex(16)[: column.max_length] for _ in range(rows.height)]
        temporary = pl.Series(random_texts).cast(column.dtype)
    session.update(table, rows[table.primary_key].with_columns(session.to_exact_text(temporary).alias(column.name)))
