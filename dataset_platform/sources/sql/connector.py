"""The connector for SQL databases: lists their tables, and builds and runs the query of a pull."""

from datetime import date
from importlib import import_module
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dataset_platform import log
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.table_query import parse_table_query, rewrite_table_query
from dataset_platform.db.catalog import TableRef, find_table
from dataset_platform.db.engine import Engine, open_for_reading
from dataset_platform.db.settings import SqlContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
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


def declare(context: SqlContext, name: str) -> tuple[str, dict[str, Any]]:
    """A name for a dataset that pulls this table, and its YAML."""
    with open_for_reading(context) as engine:
        table = find_table(context, engine.list_tables(), name)
    return table.name, {"source": {"type": "sql", "table": table.display_name}}


def pull(context: SqlContext, source: SqlSource, options: ExtractOptions, writer: RowWriter) -> None:
    """Write the source's rows: all of them, a sample, or those from the cursor's position on."""
    with open_for_reading(context) as engine:
        reader: SqlReader = import_module(f"{__package__}.{_READER_MODULES[engine.dialect]}")
        table = find_table(context, engine.list_tables(), source.table)
        select = source_select(source, table, type(engine))
        columns = reader.describe_result(engine, select)
        cursor = options.resolve_cursor([column.name for column in columns])
        writer.cursor_is_unique = cursor is not None and _is_primary_key(engine, source, table, cursor)
        if options.since and cursor:
            cursor_column = next(column for column in columns if column.name == cursor)
            select = select.where(
                _incremental_condition(
                    reader, cursor_column, options.since.value, include_nulls=options.include_null_cursors
                )
            )
        if options.sample_rows:
            select = select.limit(options.sample_rows)
        with log.step("fetch rows", table=table.display_name, columns=len(columns), incremental=bool(options.since)):
            reader.fetch(engine, select, columns, cursor, writer)


def source_select(source: SqlSource, table: TableRef, engine_class: type[Engine]) -> exp.Select:
    """`SELECT * FROM (…) AS q` around the source's own query, or around its whole table."""
    dialect = engine_class.dialect
    table_expression = exp.table_(table.name, table.schema or None, quoted=True)
    if not source.query:
        return exp.select("*").from_(exp.select("*").from_(table_expression).subquery(_SUBQUERY_ALIAS))
    query = _parse_query(source.query, table, dialect)
    # The user's own text is sent, since sqlglot might write the parsed query differently.
    query_sql = rewrite_table_query(source.query, query, table_expression.sql(dialect), dialect)
    if query.args.get("order") and not (query.args.get("limit") or query.args.get("offset")):
        query_sql += engine_class.capabilities.subquery_order_suffix
    alias = exp.TableAlias(this=exp.to_identifier(_SUBQUERY_ALIAS))
    return exp.select("*").from_(exp.Table(this=exp.Var(this=f"({query_sql})"), alias=alias))


def _parse_query(query: str, table: TableRef, dialect: str) -> exp.Select:
    try:
        return parse_table_query(query, table.full_name, dialect)
    except ValueError as error:
        raise ConfigError(f"source.query {error}.") from None


def _is_primary_key(engine: Engine, source: SqlSource, table: TableRef, column: str) -> bool:
    """Whether a result column is the table's whole primary key, and not an expression under the same name."""
    if source.query:
        aliases = _parse_query(source.query, table, engine.dialect).find_all(exp.Alias)
        if any(alias.alias.lower() == column.lower() for alias in aliases):
            return False
    return engine.primary_key(table) == [column]


def _incremental_condition(
    reader: SqlReader, column: ResultColumn, start: CursorValue, *, include_nulls: bool
) -> exp.Expr:
    """Selects at least the rows whose cursor is at or after `start`. The pull filters them exactly afterwards."""
    is_text = column.source.logical_type is None and column.source.arrow_type == pa.string()
    if not is_text:
        condition = reader.cursor_condition(column, start)
    elif isinstance(start, date):
        condition = column.reference >= earliest_iso_text(start)
    else:
        return exp.Literal.number(1).eq(1)  # text does not sort as numbers do, so all rows are needed
    if not include_nulls:
        return condition
    if is_text:
        return exp.or_(condition, column.reference.is_(exp.null()), column.reference.eq(""))
    return exp.or_(condition, column.reference.is_(exp.null()))
