"""Discovers and pulls the tables of a database."""

from datetime import date, timedelta
from typing import Any

import pyarrow as pa
from sqlglot import exp

from dataset_platform.config.connections import SqlConnection
from dataset_platform.config.fields import suggestion
from dataset_platform.config.pulls import SqlSource
from dataset_platform.config.table_query import as_written, parse_table_query
from dataset_platform.errors import ConfigError
from dataset_platform.sources.access import Access
from dataset_platform.sources.connectors import Offer
from dataset_platform.sources.pulls.ask import Ask, one_of
from dataset_platform.sources.pulls.outlet import Field, Outlet
from dataset_platform.sources.sql.database import Database, Table, open_database, quoted_column

_KEEPS_ORDER = {"mysql": f" LIMIT {2**63 - 1}", "tsql": " OFFSET 0 ROWS"}
"""Without this, they ignore or refuse the order of a subquery."""


def discover(access: Access[SqlConnection], inside: str | None) -> list[Offer]:
    with open_database(access) as database:
        tables = sorted(database.tables(), key=lambda table: (not table.is_at_home, table.shown))
    schema = inside and one_of(inside, [table.schema for table in tables], f"Connection {access.name}", "schema")
    return [Offer(table.shown, table.kind) for table in tables if schema in (None, table.schema)]


def declare(access: Access[SqlConnection], name: str) -> tuple[str, dict[str, Any]]:
    with open_database(access) as database:
        table = table_named(access, database.tables(), name)
    return table.name, {"source": {"type": "sql", "table": table.shown}}


def pull(access: Access[SqlConnection], source: SqlSource, ask: Ask, outlet: Outlet) -> None:
    with open_database(access) as database:
        table = table_named(access, database.tables(), source.table)
        select = exp.select("*").from_(_own_select(source, table, database.dialect))
        fields = database.columns(select)
        cursor = ask.cursor_among([field.name for field in fields])
        outlet.cursor_is_key = cursor is not None and _is_key(database, source, table, cursor)
        if ask.since and cursor:
            field = next(field for field in fields if field.name == cursor)
            select = select.where(_since(database, field, ask.since.value, ask.with_nulls))
        database.fetch(select.limit(ask.sample) if ask.sample else select, fields, cursor, outlet)


def table_named(access: Access[SqlConnection], tables: list[Table], name: str) -> Table:
    """Names are looked up, never parsed, so any name is safe."""
    for form in (str, str.casefold):
        found = [table for table in tables if form(name) in (form(table.shown), form(f"{table.schema}.{table.name}"))]
        if len(found) == 1:
            return found[0]
    elsewhere = [table.shown for table in tables if table.name.casefold() == name.casefold()]
    advice = f' Did you mean "{elsewhere[0]}"?' if elsewhere else suggestion(name, (table.shown for table in tables))
    raise access.error(f'its user sees no table or view "{name}"', advice.strip() or f"See: dsp discover {access.name}")


def _own_select(source: SqlSource, table: Table, dialect: str) -> exp.Expr:
    named = exp.table_(table.name, table.schema or None, quoted=True)
    if not source.query:
        return exp.select("*").from_(named).subquery("q")
    try:
        select = parse_table_query(source.query, f"{table.schema}.{table.name}", dialect)
    except ValueError as error:
        raise ConfigError(f"source.query {error}.") from None
    text = as_written(source.query, select, named.sql(dialect), dialect)
    if select.args.get("order") and not (select.args.get("limit") or select.args.get("offset")):
        text += _KEEPS_ORDER.get(dialect, "")
    return exp.Table(this=exp.Var(this=f"({text})"), alias=exp.TableAlias(this=exp.to_identifier("q")))


def _is_key(database: Database, source: SqlSource, table: Table, cursor: str) -> bool:
    aliases = (
        parse_table_query(source.query, f"{table.schema}.{table.name}", database.dialect).find_all(exp.Alias)
        if source.query
        else ()
    )
    return database.key_of(table) == [cursor] and cursor.lower() not in (each.alias.lower() for each in aliases)


def _since(database: Database, field: Field, value: int | date, with_nulls: bool) -> exp.Expr:
    column = quoted_column(field.name)
    is_text = field.means is None and field.arrow == pa.string()
    if not is_text:
        reached = database.at_least(column, field, value)
    elif isinstance(value, date):  # whatever follows the date in ISO text, an offset included, it is within two days
        reached = column >= exp.Literal.string((value - timedelta(days=2)).isoformat()[:10])
    else:
        return exp.Literal.number(1).eq(1)  # text does not sort as numbers do
    nulls = [column.is_(exp.null()), *([column.eq("")] if is_text else ())]
    return exp.or_(reached, *nulls) if with_nulls else reached
