"""The SQL that sums up the rows of each key range at the source, and that selects rows by their range or their key.

A checksum is only ever compared with an earlier one of the same database, so each database may hash in its own way.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl
import pyarrow as pa

from dataset_platform import log
from dataset_platform.db.engine import Engine, Row
from dataset_platform.db.errors import ErrorKind
from dataset_platform.schema import types
from dataset_platform.sources.pulls.key_ranges import HASH_DIGITS, SEPARATOR, KeyRanges
from dataset_platform.sources.sql.reader import ResultColumn, Select
from dataset_platform.store.ledger.fingerprints import digest

_RANGE_COUNT = 4096
"""The most ranges that integer keys start with."""
_MIN_WIDTH = 256
_MAX_EVEN_ROWS = 20_000
_MAX_BOUNDS = 200
"""More runs of ranges are selected by their ids, without an index."""
_MAX_LIST_LENGTH = 1000
"""Oracle's limit for IN."""
_NUMBER = re.compile(r"-?[0-9]+(?:\.[0-9]+)?")
_NO_ROW = "1 = 0"
_PRIME = 2**31 - 1


def _postgres_row_hash(columns: Sequence[ResultColumn], engine: Engine) -> str:
    """The usual types of keys and cursors are hashed without the detour through text."""
    hashes: list[str] = []
    as_text = []
    for column in columns:
        name = engine.quote(column.name)
        seed = len(hashes) + 1
        if column.database_type in ("int2", "int4", "int8"):
            hashes.append(f"coalesce(hashint8extended({name}, {seed}), {seed})")
        elif column.database_type in ("timestamp", "timestamptz"):
            hashes.append(f"coalesce(timestamp_hash_extended(cast({name} as timestamp), {seed}), {seed})")
        elif column.database_type == "uuid":
            hashes.append(f"coalesce(uuid_hash_extended({name}, {seed}), {seed})")
        else:
            as_text.append(name)
    if as_text:
        hashes.append(f"""hashtextextended(cast(row({", ".join(as_text)}) as text) collate "C", 0)""")
    row_hash = hashes[0]
    for column_hash in hashes[1:]:  # a sum of the columns' own hashes would not show values that swap rows
        row_hash = f"hashint8extended({column_hash}, {row_hash})"
    return row_hash


def _mysql_row_hash(columns: Sequence[ResultColumn], engine: Engine) -> str:
    """Text and bytes are hashed one by one, since they may be long and in any character set."""

    def as_ascii(column: ResultColumn) -> str:
        value = column.value_sql(engine)
        is_string = column.is_text or column.source.arrow_type == pa.binary()
        return f"sha2(cast({value} as binary), 256)" if is_string else f"cast({value} as char)"

    values = ", ".join(f"ifnull({as_ascii(column)}, '')" for column in columns)
    return f"cast(conv(left(sha2(concat_ws(',', {values}), 256), 15), 16, 10) as unsigned)"


def _sql_server_row_hash(columns: Sequence[ResultColumn], engine: Engine) -> str:
    values = ", ".join(f"{column.value_sql(engine)} AS c{position}" for position, column in enumerate(columns))
    row_hash = f"HASHBYTES('SHA2_256', (SELECT {values} FOR JSON PATH))"
    return f"CAST(CAST(SUBSTRING({row_hash}, 1, 7) AS BIGINT) AS DECIMAL(38, 0))"


def _oracle_row_hash(columns: Sequence[ResultColumn], engine: Engine) -> str:
    values = " || ',' || ".join(f"RAWTOHEX(STANDARD_HASH({column.value_sql(engine)}, 'SHA1'))" for column in columns)
    return f"TO_NUMBER(SUBSTR(RAWTOHEX(STANDARD_HASH({values}, 'SHA1')), 1, 15), '{'X' * 15}')"


def _snowflake_row_hash(columns: Sequence[ResultColumn], engine: Engine) -> str:
    return f"HASH({', '.join(column.value_sql(engine) for column in columns)})"


def _sqlite_cursor_hash(columns: Sequence[ResultColumn], engine: Engine) -> str:
    """The square of a number, or of a time's milliseconds, modulo a prime."""
    name = engine.quote(columns[0].name)
    number = f"case typeof({name}) when 'text' then julianday({name}) * 86400000 else {name} end"
    scrambled = f"((cast({number} as integer) % {_PRIME}) * 48271 % {_PRIME})"
    return f"{scrambled} * {scrambled} % {_PRIME}"


@dataclass(frozen=True)
class ChecksumSql:
    """How one database computes checksums."""

    row_hash: Callable[[Sequence[ResultColumn], Engine], str]
    """An integer for a row's values, of a type that can be summed without overflow."""
    remainder: str = "MOD({0}, {1})"
    hash_range: str | None = None
    """The id of the range of the text {0}, by the SHA-256 of its UTF-8. None if the database cannot compute that."""
    as_text: str = "{0}"
    setup: tuple[str, ...] = ()
    """Statements to run before the checksums."""
    cleanup: tuple[str, ...] = ()
    """Statements to run after them, even if they failed."""


CHECKSUM_SQL = {
    "postgres": ChecksumSql(
        _postgres_row_hash,
        remainder="{0} % {1}",
        hash_range=f"('x' || encode(sha256(convert_to({{0}}, 'UTF8')), 'hex'))::bit({4 * HASH_DIGITS})::int",
        # The planner expects as many ranges as keys, and would sort all rows.
        setup=(
            "savepoint checksums",
            "set local enable_sort = off",
            "set local parallel_tuple_cost = 0",
            "set local jit = off",
        ),
        cleanup=("rollback to savepoint checksums",),
    ),
    "mysql": ChecksumSql(
        _mysql_row_hash,
        hash_range=f"cast(conv(left(sha2({{0}}, 256), {HASH_DIGITS}), 16, 10) as unsigned)",
        as_text="convert({0} using utf8mb4)",
    ),
    "snowflake": ChecksumSql(
        _snowflake_row_hash, hash_range=f"TO_NUMBER(LEFT(SHA2({{0}}, 256), {HASH_DIGITS}), '{'X' * HASH_DIGITS}')"
    ),
    "tsql": ChecksumSql(_sql_server_row_hash, remainder="{0} % {1}"),
    "oracle": ChecksumSql(_oracle_row_hash),
}
"""By dialect. SQLite has no hash function, and no network to spare."""
_SQLITE_CURSOR_SQL = ChecksumSql(_sqlite_cursor_hash)


def take_checksums(
    engine: Engine,
    select: Select,
    columns: dict[str, ResultColumn],
    key: Sequence[str],
    hashed: Sequence[str],
    known: KeyRanges | None,
) -> tuple[KeyRanges, dict[int, str]] | None:
    """See `SqlTable.checksums`. A database that is too old for the SQL, or refuses a column's type, gives none."""
    dialect = CHECKSUM_SQL.get(engine.dialect)
    if dialect is None:
        return None
    row_hash = dialect.row_hash([columns[name] for name in hashed], engine)

    def sums(ranges: KeyRanges) -> list[Row]:
        return _sums(engine, select, _range_id_sql(engine, ranges, columns), row_hash)

    def new_ranges() -> KeyRanges:
        if not key or not columns[key[0]].is_integer:
            return by_hash
        value = columns[key[0]].value_sql(engine)
        first, last = (int(bound or 0) for bound in engine.query(select.sql(f"MIN({value}), MAX({value})"))[0])
        return KeyRanges((key[0],), max(_MIN_WIDTH, 2 ** ((last - first) // _RANGE_COUNT).bit_length()))

    by_hash = KeyRanges(tuple(key) if dialect.hash_range else (), 0)
    with _unless_refused(engine, dialect):
        ranges = known or new_ranges()
        rows = sums(ranges)
        if known and len(rows) > 2 * _RANGE_COUNT:
            ranges = new_ranges()
            rows = sums(ranges)
        if ranges.width and by_hash.columns and _is_uneven([int(count) for _, count, _ in rows]):
            ranges = by_hash
            rows = sums(ranges)
        return ranges, {int(range_id): digest(f"{count} {total}", 12) for range_id, count, total in rows}
    return None


def sum_segments(engine: Engine, select: Select, segment: str, cursor: ResultColumn) -> dict[int, tuple[int, int]]:
    """By the value of the SQL `segment`: the count of rows, and a checksum of the cursor, or 0 if that is refused."""
    dialect = CHECKSUM_SQL.get(engine.dialect, _SQLITE_CURSOR_SQL)
    rows = None
    with _unless_refused(engine, dialect):
        rows = _sums(engine, select, segment, dialect.row_hash([cursor], engine))
    if rows is None:
        rows = _sums(engine, select, segment, "0")
    return {int(number): (int(count), int(total or 0)) for number, count, total in rows}


def _sums(engine: Engine, select: Select, range_id: str, row_hash: str) -> list[Row]:
    """The id, the number of rows and the sum of their hashes, for each range."""
    hashed_rows = select.sql(f"{range_id} AS range_id, {row_hash} AS row_hash")
    result = engine.query(f"SELECT range_id, COUNT(*), SUM(row_hash) FROM ({hashed_rows}) h GROUP BY range_id")
    return [row for row in result if row[0] is not None]


@contextmanager
def _unless_refused(engine: Engine, dialect: ChecksumSql) -> Iterator[None]:
    """Prepare the session for checksums. If the database refuses their SQL, the block ends without an error."""
    for statement in dialect.setup:
        engine.execute(statement)
    try:
        yield
    except engine.driver_errors as error:
        classified = engine.classify_error(error)
        if classified.kind in (ErrorKind.UNREACHABLE, ErrorKind.TIMEOUT, ErrorKind.LOCK_CONFLICT):
            raise
        log.debug("no checksums", code=classified.code)
    for statement in dialect.cleanup:
        engine.execute(statement)


def _is_uneven(row_counts: Sequence[int]) -> bool:
    """Whether one range has a large share of the rows, as when the key starts with a tenant or has an outlier."""
    return max(row_counts, default=0) > max(_MAX_EVEN_ROWS, sum(row_counts) / 20)


def range_condition(engine: Engine, ranges: KeyRanges, columns: dict[str, ResultColumn]) -> str:
    bounds = ranges.bounds() if ranges.width else []
    if bounds and len(bounds) <= _MAX_BOUNDS:
        key = columns[ranges.columns[0]].value_sql(engine)
        return " OR ".join(f"{key} BETWEEN {first} AND {last}" for first, last in bounds)
    return _is_in(_range_id_sql(engine, ranges, columns), [str(range_id) for range_id in ranges.ids])


def key_condition(engine: Engine, keys: pl.DataFrame, columns: dict[str, ResultColumn]) -> str:
    """Selects at least the rows with these keys. It lists each column's values alone, which any index can serve."""
    conditions = []
    for values in keys:
        literals = _literals(engine, columns[values.name], values.drop_nulls().unique())
        if literals is not None:
            name = engine.quote(values.name)
            or_null = f" OR {name} IS NULL" if values.has_nulls() else ""
            conditions.append(f"({_is_in(name, literals)}{or_null})")
    return " AND ".join(conditions) or "1 = 1"


def _range_id_sql(engine: Engine, ranges: KeyRanges, columns: dict[str, ResultColumn]) -> str:
    dialect = CHECKSUM_SQL[engine.dialect]
    values = [columns[name].value_sql(engine) for name in ranges.columns]
    if ranges.width:
        return f"{values[0]} - {dialect.remainder.format(values[0], ranges.width)}"
    if not values or dialect.hash_range is None:
        return "0"
    texts = [
        f"{value} + 0" if columns[name].is_integer else dialect.as_text.format(value)  # + 0 drops MySQL's ZEROFILL
        for name, value in zip(ranges.columns, values, strict=True)
    ]
    return dialect.hash_range.format(f"CONCAT_WS('{SEPARATOR}', {', '.join(texts)})")


def _literals(engine: Engine, column: ResultColumn, values: pl.Series) -> list[str] | None:
    """None if the database might not take the values' text for values of the column."""
    logical_type = column.source.logical_type
    if values.dtype == pl.Binary or values.dtype.is_float() or (logical_type and logical_type.is_nested):
        return None
    texts = values.cast(pl.String).to_list()
    numbers = [text for text in texts if _NUMBER.fullmatch(text)]
    if any("\0" in text for text in texts):
        return None
    if engine.dialect == "postgres":  # it reads a string literal as the column's type
        return list(map(engine.literal, texts))
    if logical_type == types.UNKNOWN:  # a column of SQLite may hold both
        return [*numbers, *map(engine.literal, texts)]
    if column.is_integer or values.dtype.is_numeric() or (logical_type and logical_type.is_number):
        return numbers
    if column.is_text:
        prefix = "N" if column.database_type in ("nchar", "nvarchar") else ""
        return [prefix + engine.literal(text) for text in texts]
    return None


def _is_in(value_sql: str, literals: Sequence[str]) -> str:
    groups = [literals[start : start + _MAX_LIST_LENGTH] for start in range(0, len(literals), _MAX_LIST_LENGTH)]
    lists = [f"{value_sql} IN ({', '.join(group)})" for group in groups]
    return " OR ".join(lists) or _NO_ROW
