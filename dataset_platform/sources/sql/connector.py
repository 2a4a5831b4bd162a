"""Discovers and pulls the tables of a database."""

from datetime import date, timedelta
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.config.table_query import parse_table_query, rewrite_table_query
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import ConfigError
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import SqlReader, TableRef, open_database, quoted_column
from dataset_platform.text import did_you_mean

_KEEPS_ORDER = {"mysql": f" LIMIT {2**63 - 1}", "tsql": " OFFSET 0 ROWS"}
"""Without this, they ignore or refuse the order of a subquery."""


def discover(access: ConnectionContext[SqlConnection], inside: str | None) -> list[DiscoveredObject]:
    with open_database(access) as database:
        tables = sorted(database.tables(), key=lambda table: (not table.is_in_default_schema, table.display_name))
    schema = inside and resolve_name(inside, [table.schema for table in tables], f"Connection {access.name}", "schema")
    return [DiscoveredObject(table.display_name, table.kind) for table in tables if schema in (None, table.schema)]


def declare(access: ConnectionContext[SqlConnection], name: str) -> tuple[str, dict[str, Any]]:
    with open_database(access) as database:
        table = find_table(access, database.tables(), name)
    return table.name, {"source": {"type": "sql", "table": table.display_name}}


def pull(access: ConnectionContext[SqlConnection], source: SqlSource, ask: ExtractOptions, outlet: RowWriter) -> None:
    with open_database(access) as database:
        table = find_table(access, database.tables(), source.table)
        select = exp.select("*").from_(_own_select(source, table, database.dialect))
        fields = database.columns(select)
        cursor = ask.resolve_cursor([field.name for field in fields])
        outlet.cursor_is_unique = cursor is not None and _is_key(database, source, table, cursor)
        if ask.since and cursor:
            field = next(field for field in fields if field.name == cursor)
            select = select.where(_since(database, field, ask.since.value, ask.include_null_cursors))
        database.fetch(select.limit(ask.sample_rows) if ask.sample_rows else select, fields, cursor, outlet)


def find_table(access: ConnectionContext[SqlConnection], tables: list[TableRef], name: str) -> TableRef:
    """Names are looked up, never parsed, so any name is safe."""
    for form in (str, str.casefold):
        found = [
            table for table in tables if form(name) in (form(table.display_name), form(f"{table.schema}.{table.name}"))
        ]
        if len(found) == 1:
            return found[0]
    elsewhere = [table.display_name for table in tables if table.name.casefold() == name.casefold()]
    advice = (
        f' Did you mean "{elsewhere[0]}"?'
        if elsewhere
        else did_you_mean(name, (table.display_name for table in tables))
    )
    raise access.error(f'its user sees no table or view "{name}"', advice.strip() or f"See: dsp discover {access.name}")


def _own_select(source: SqlSource, table: TableRef, dialect: str) -> exp.Expr:
    named = exp.table_(table.name, table.schema or None, quoted=True)
    if not source.query:
        return exp.select("*").from_(named).subquery("q")
    try:
        select = parse_table_query(source.query, f"{table.schema}.{table.name}", dialect)
    except ValueError as error:
        raise ConfigError(f"source.query {error}.") from None
    text = rewrite_table_query(source.query, select, named.sql(dialect), dialect)
    if select.args.get("order") and not (select.args.get("limit") or select.args.get("offset")):
        text += _KEEPS_ORDER.get(dialect, "")
    return exp.Table(this=exp.Var(this=f"({text})"), alias=exp.TableAlias(this=exp.to_identifier("q")))


def _is_key(database: SqlReader, source: SqlSource, table: TableRef, cursor: str) -> bool:
    aliases = (
        parse_table_query(source.query, f"{table.schema}.{table.name}", database.dialect).find_all(exp.Alias)
        if source.query
        else ()
    )
    return database.key_of(table) == [cursor] and cursor.lower() not in (each.alias.lower() for each in aliases)


def _since(database: SqlReader, field: SourceColumn, value: int | date, with_nulls: bool) -> exp.Expr:
    column = quoted_column(field.name)
    is_text = field.logical_type is None and field.arrow_type == pa.string()
    if not is_text:
        reached = database.at_least(column, field, value)
    elif isinstance(value, date):  # whatever follows the date in ISO text, an offset included, it is within two days
        reached = column >= exp.Literal.string((value - timedelta(days=2)).isoformat()[:10])
    else:
        return exp.Literal.number(1).eq(1)  # text does not sort as numbers do
    nulls = [column.is_(exp.null()), *([column.eq("")] if is_text else ())]
    return exp.or_(reached, *nulls) if with_nulls else reached
