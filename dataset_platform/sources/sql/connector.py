"""The connector for SQL databases: lists their tables, and builds and runs the query of a pull."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime, timedelta
from functools import cached_property, partial
from importlib import import_module

import polars as pl
from sqlglot import exp

from dataset_platform import log
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.table_query import parse_table_query, rewrite_table_query
from dataset_platform.db.catalog import TableRef, find_table
from dataset_platform.db.engine import Engine, open_for_reading
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.sources.sql import checksums
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, SqlReader, earliest_iso_text

_READER_MODULES = {
    "postgres": "postgres",
    "mysql": "mysql",
    "sqlite": "sqlite",
    "snowflake": "snowflake",
    "tsql": "sql_server",
    "oracle": "oracle",
}
"""By dialect. A module is imported on first use, like its driver."""
_SUBQUERY_ALIAS = "q"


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
            query = _parse_query(self._source.query, self._table, self._engine.dialect)
            aliases = {alias.alias.lower() for alias in query.find_all(exp.Alias)}
        return key if all(name in self.columns and name.lower() not in aliases for name in key) else []

    def sum_skipped(self, options: ExtractOptions, starts: Sequence[CursorValue | None]) -> list[tuple[int, int]]:
        """Divide the rows behind the options' cursor at these ascending starts, and sum up each segment.

        Returns the number of its rows, and a checksum of their cursor values.
        """
        assert options.since
        column = self.columns[options.resolve_cursor(list(self.columns)) or ""]
        condition = partial(_incremental_condition, self._reader, column, include_nulls=True)
        segment = exp.case()
        for number, start in reversed(list(enumerate(starts))):
            segment = segment.when("1 = 1" if start is None else condition(start), str(number))
        skipped = self._select.where(exp.not_(condition(options.since.value)))
        sums = checksums.sum_segments(self._engine, skipped, segment.sql(self._engine.dialect), column)
        return [sums.get(number, (0, 0)) for number in range(len(starts))]

    def pull(self, options: ExtractOptions, writer: RowWriter) -> None:
        """Write the rows that the options ask for."""
        engine = self._engine
        select = self._select
        columns = [column for column in self._described if options.columns is None or column.name in options.columns]
        cursor = options.resolve_cursor(list(self.columns))
        writer.cursor_is_unique = cursor is not None and self.primary_key == [cursor]
        conditions: list[exp.Expr] = []
        if options.since and cursor:
            start = options.since.value
            include_nulls = options.include_null_cursors
            conditions.append(
                _incremental_condition(self._reader, self.columns[cursor], start, include_nulls=include_nulls)
            )
        if options.keys is not None:
            conditions.append(exp.var(f"({checksums.key_condition(engine, options.keys, self.columns)})"))
        if options.ranges:
            conditions.append(exp.var(f"({checksums.range_condition(engine, options.ranges, self.columns)})"))
        if conditions:
            select = select.where(exp.or_(*conditions))
        if options.until is not None and cursor and engine.dialect != "sqlite":  # its values may have any type
            select = select.where(_upper_condition(self._reader, self.columns[cursor], options.until))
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
            empty_array = f"array({self._select.select(exp.var(name), append=False).limit(0).sql(engine.dialect)})"
            elements = ('"' + values.str.replace_all(r'["\\]', r"\${0}") + '"').fill_null("NULL").str.join(",").item()
            arrays.append(f"unnest(array_cat({empty_array}, {engine.literal('{' + elements + '}')})) as {name}")
        select = _select_all_from(f"select {', '.join(arrays)}")
        self._reader.fetch(engine, select, [self.columns[name] for name in keys.columns], None, writer)

    def checksums(
        self, key: Sequence[str], hashed: Sequence[str], known: KeyRanges | None
    ) -> tuple[KeyRanges, dict[int, str]] | None:
        """A digest of the `hashed` columns for each range. None if the database cannot compute them.

        The ranges are the `known` ones while those still suit the rows. Others are made from columns of `key`.
        """
        return checksums.take_checksums(self._engine, self._select, self.columns, key, hashed, known)


def source_select(source: SqlSource, table: TableRef, engine: Engine) -> exp.Select:
    """`SELECT * FROM (…) AS q` around the source's own query, or around its whole table."""
    dialect = engine.dialect
    table_sql = engine.snapshot_table_sql(table)
    if not source.query:
        return _select_all_from(f"SELECT * FROM {table_sql}")
    query = _parse_query(source.query, table, dialect)
    # The user's own text is sent, since sqlglot might write the parsed query differently.
    query_sql = rewrite_table_query(source.query, query, table_sql, dialect)
    if query.args.get("order") and not (query.args.get("limit") or query.args.get("offset")):
        query_sql += engine.capabilities.subquery_order_suffix
    return _select_all_from(query_sql)


def _select_all_from(query_sql: str) -> exp.Select:
    alias = exp.TableAlias(this=exp.to_identifier(_SUBQUERY_ALIAS))
    return exp.select("*").from_(exp.Table(this=exp.Var(this=f"({query_sql})"), alias=alias))


def _parse_query(query: str, table: TableRef, dialect: str) -> exp.Select:
    try:
        return parse_table_query(query, table.full_name, dialect)
    except ValueError as error:
        raise ConfigError(f"source.query {error}.") from None


def _upper_condition(reader: SqlReader, column: ResultColumn, end: CursorValue) -> exp.Expr:
    """Selects at least the rows whose cursor is at or before `end`."""
    if not column.is_text:
        step = timedelta(seconds=1) if isinstance(end, datetime) else timedelta(days=1)
        return exp.not_(reader.cursor_condition(column, end + 1 if isinstance(end, int) else end + step))
    if isinstance(end, date):  # whatever the text's UTC offset
        return column.reference < exp.Literal.string((end + timedelta(days=3)).isoformat()[:10])
    return exp.Literal.number(1).eq(1)


def _incremental_condition(
    reader: SqlReader, column: ResultColumn, start: CursorValue, *, include_nulls: bool
) -> exp.Expr:
    """Selects at least the rows whose cursor is at or after `start`. The pull filters them exactly afterwards."""
    if not column.is_text:
        condition = reader.cursor_condition(column, start)
    elif isinstance(start, date):
        condition = column.reference >= earliest_iso_text(start)
    else:
        return exp.Literal.number(1).eq(1)  # text does not sort as numbers do, so all rows are needed
    if not include_nulls:
        return condition
    if column.is_text:
        return exp.or_(condition, column.reference.is_(exp.null()), column.reference.eq(""))
    return exp.or_(condition, column.reference.is_(exp.null()))
