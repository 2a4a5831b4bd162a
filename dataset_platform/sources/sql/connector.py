"""The connector for SQL databases: lists their tables, and builds and runs the query of a pull."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import cached_property, partial
from importlib import import_module
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.db.catalog import TableRef, find_table
from dataset_platform.db.engine import Engine, open_for_reading
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.sources.sql import checksums
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, SqlReader, earliest_iso_text

if TYPE_CHECKING:  # slow to import, and only a source with a query needs it
    from sqlglot import exp

_READER_MODULES = {
    "postgres": "postgres",
    "mysql": "mysql",
    "sqlite": "sqlite",
    "snowflake": "snowflake",
    "tsql": "sql_server",
    "oracle": "oracle",
}
"""By dialect. A module is imported on first use, like its driver."""
_EVERY_ROW = "1 = 1"


def discover(context: SqlContext, inside: str | None) -> list[DiscoveredObject]:
    """The tables and views, those of the default schema first. With `inside`, only those of that schema."""
    with open_for_reading(context) as engine:
        tables = engine.list_tables()
    if inside:
        schema = resolve_name(inside, [table.schema for table in tables], f"Connection {context.name}", "schema")
        tables = [table for table in tables if table.schema == schema]
    tables.sort(key=lambda table: (not table.is_in_default_schema, table.display_name))
    return [DiscoveredObject(table.display_name, table.kind) for table in tables]


@contextmanager
def open_table(context: SqlContext, source: SqlSource) -> Iterator["SqlTable"]:
    with open_for_reading(context) as engine:
        yield SqlTable(engine, source)


class SqlTable:
    """A source's table or query within one session, so that several fetches see one snapshot."""

    def __init__(self, engine: Engine, source: SqlSource) -> None:
        self._engine = engine
        self._source = source
        self._reader: SqlReader = import_module(f"{__package__}.{_READER_MODULES[engine.dialect]}")
        self._table = find_table(engine.context, engine.list_tables(), source.table)
        self._select = source_select(source, self._table, engine)
        self._described = self._reader.describe_result(engine, self._select)
        self.columns = {column.name: column for column in self._described}

    @property
    def has_snapshot(self) -> bool:
        return self._engine.has_snapshot

    @property
    def signature(self) -> str:
        """Changes with the name or the type of any column."""
        return " ".join(
            f"{column.name}:{column.database_type}:{column.source.arrow_type}:{column.source.logical_type}"
            for column in self._described
        )

    @cached_property
    def primary_key(self) -> list[str]:
        """The table's, if the result has all of its columns, and not expressions under the same names."""
        key = self._engine.primary_key(self._table)
        aliases = set()
        if self._source.query:
            from sqlglot import exp

            query = _parse_query(self._source.query, self._table, self._engine.dialect)
            aliases = {alias.alias.lower() for alias in query.find_all(exp.Alias)}
        return key if all(name in self.columns and name.lower() not in aliases for name in key) else []

    def sum_skipped(self, options: ExtractOptions, starts: Sequence[CursorValue | None]) -> list[tuple[int, int]]:
        """Divide the rows behind the options' cursor at these ascending starts, and sum up each segment.

        Returns the number of its rows, and a checksum of their cursor values.
        """
        assert options.since
        column = self.columns[options.resolve_cursor(list(self.columns)) or ""]
        condition = partial(self._incremental_condition, column, include_nulls=True)
        cases = [
            f"WHEN {_EVERY_ROW if start is None else condition(start)} THEN {number}"
            for number, start in reversed(list(enumerate(starts)))
        ]
        skipped = self._select.where(f"NOT ({condition(options.since.value)})")
        sums = checksums.sum_segments(self._engine, skipped, f"CASE {' '.join(cases)} END", column)
        return [sums.get(number, (0, 0)) for number in range(len(starts))]

    def pull(self, options: ExtractOptions, writer: RowWriter) -> None:
        """Write the rows that the options ask for."""
        engine = self._engine
        select = self._select
        columns = [column for column in self._described if options.columns is None or column.name in options.columns]
        cursor = options.resolve_cursor(list(self.columns))
        writer.cursor_is_unique = cursor is not None and self.primary_key == [cursor]
        conditions: list[str] = []
        if options.since and cursor:
            start = options.since.value
            include_nulls = options.include_null_cursors
            conditions.append(self._incremental_condition(self.columns[cursor], start, include_nulls=include_nulls))
        if options.keys is not None:
            conditions.append(checksums.key_condition(engine, options.keys, self.columns))
            if len(conditions) == 1 and not options.ranges:
                writer.expected_count = options.keys.height
        if options.ranges:
            conditions.append(checksums.range_condition(engine, options.ranges, self.columns))
        if conditions:
            select = select.where(" OR ".join(f"({condition})" for condition in conditions))
        if options.until is not None and cursor and engine.dialect != "sqlite":  # its values may have any type
            select = select.where(self._upper_condition(self.columns[cursor], options.until))
        if options.sample_rows:
            select = select.limit(options.sample_rows)
        with log.step("fetch rows", table=self._table.display_name, columns=len(columns), incremental=bool(conditions)):
            self._reader.fetch(engine, select, columns, cursor, writer)

    def write_typed(self, keys: pl.DataFrame, writer: RowWriter) -> None:
        """Write keys, given as PostgreSQL's text, just as a pull would bring them. The table need not have them."""
        engine = self._engine
        arrays = []
        for values in keys:
            name = engine.quote(values.name)
            empty_array = f"array({self._select.limit(0).sql(name)})"
            elements = ('"' + values.str.replace_all(r'["\\]', r"\${0}") + '"').fill_null("NULL").str.join(",").item()
            arrays.append(f"unnest(array_cat({empty_array}, {engine.literal('{' + elements + '}')})) as {name}")
        select = Select(f"select {', '.join(arrays)}", engine.dialect)
        writer.expected_count = keys.height
        self._reader.fetch(engine, select, [self.columns[name] for name in keys.columns], None, writer)

    def checksums(
        self, key: Sequence[str], hashed: Sequence[str], known: KeyRanges | None
    ) -> tuple[KeyRanges, dict[int, str]] | None:
        """A digest of the `hashed` columns for each range. None if the database cannot compute them.

        The ranges are the `known` ones while those still suit the rows. Others are made from columns of `key`.
        """
        return checksums.take_checksums(self._engine, self._select, self.columns, key, hashed, known)

    def _upper_condition(self, column: ResultColumn, end: CursorValue) -> str:
        """Selects at least the rows whose cursor is at or before `end`."""
        name = self._engine.identifier_sql(column.name)
        if not column.is_text:
            step = timedelta(seconds=1) if isinstance(end, datetime) else timedelta(days=1)
            return (
                f"NOT ({self._reader.cursor_condition(name, column, end + 1 if isinstance(end, int) else end + step)})"
            )
        if isinstance(end, date):  # whatever the text's UTC offset
            return f"{name} < '{(end + timedelta(days=3)).isoformat()[:10]}'"
        return _EVERY_ROW

    def _incremental_condition(self, column: ResultColumn, start: CursorValue, *, include_nulls: bool) -> str:
        """Selects at least the rows whose cursor is at or after `start`. The pull filters them exactly afterwards."""
        name = self._engine.identifier_sql(column.name)
        if not column.is_text:
            condition = self._reader.cursor_condition(name, column, start)
        elif isinstance(start, date):
            condition = f"{name} >= {earliest_iso_text(start)}"
        else:
            return _EVERY_ROW  # text does not sort as numbers do, so all rows are needed
        if not include_nulls:
            return condition
        return f"{condition} OR {name} IS NULL OR {name} = ''" if column.is_text else f"{condition} OR {name} IS NULL"


def source_select(source: SqlSource, table: TableRef, engine: Engine) -> Select:
    """`SELECT * FROM (…) AS q` around the source's own query, or around its whole table."""
    dialect = engine.dialect
    table_sql = engine.snapshot_table_sql(table)
    if not source.query:
        return Select(f"SELECT * FROM {table_sql}", dialect)
    from dataset_platform.config.table_query import rewrite_table_query

    query = _parse_query(source.query, table, dialect)
    # The user's own text is sent, since sqlglot might write the parsed query differently.
    query_sql = rewrite_table_query(source.query, query, table_sql, dialect)
    if query.args.get("order") and not (query.args.get("limit") or query.args.get("offset")):
        query_sql += engine.capabilities.subquery_order_suffix
    return Select(query_sql, dialect)


def _parse_query(query: str, table: TableRef, dialect: str) -> "exp.Select":
    from dataset_platform.config.table_query import parse_table_query

    try:
        return parse_table_query(query, table.full_name, dialect)
    except ValueError as error:
        raise ConfigError(f"source.query {error}.") from None
