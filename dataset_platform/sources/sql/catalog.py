"""Reads the keys, columns and comments of all of a database's tables at once, and samples of their values."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

import polars as pl

from dataset_platform import log
from dataset_platform.db.catalog import QualifiedName, TableRef
from dataset_platform.db.engine import Engine, Row

SAMPLE_ROWS = 100
MAX_SAMPLE_CHARACTERS = 2_000

_POSTGRES_QUERY = """
    select n.nspname, c.relname, obj_description(c.oid, 'pg_class'),
        case when c.relispartition then 'partition'
            when not (has_schema_privilege(n.oid, 'usage') and has_table_privilege(c.oid, 'select')) then 'unreadable'
        end,
        a.attname, format_type(coalesce(nullif(t.typbasetype, 0), t.oid), null), col_description(c.oid, a.attnum),
        case when c.relkind = 'p' or not c.relhassubclass then array_position(k.conkey, a.attnum) end, 0
    from pg_class c join pg_namespace n on n.oid = c.relnamespace
        join pg_attribute a on a.attrelid = c.oid and a.attnum > 0 and not a.attisdropped
        join pg_type t on t.oid = a.atttypid
        left join pg_constraint k on k.conrelid = c.oid and k.contype = 'p'
    where c.relkind in ('r', 'p', 'f', 'v', 'm') and n.nspname !~ '^(pg_|information_schema$)'
    order by a.attnum
"""
"""A primary key does not hold across the tables that inherit from its table, so there it does not count."""
_MYSQL_QUERY = """
    select c.table_schema, c.table_name, if(t.table_type like '%VIEW', null, t.table_comment),
        if(c.privileges like '%select%', null, 'unreadable'),
        c.column_name, c.data_type, c.column_comment, k.seq_in_index, c.extra like '%on update%'
    from information_schema.columns c
        join information_schema.tables t on t.table_schema = c.table_schema and t.table_name = c.table_name
            and hex(t.table_name) = hex(c.table_name)
        left join information_schema.statistics k on k.index_name = 'PRIMARY'
            and k.table_schema = c.table_schema and k.table_name = c.table_name and k.column_name = c.column_name
            and hex(k.table_name) = hex(c.table_name)
    where c.table_schema not in ('information_schema', 'mysql', 'performance_schema', 'sys')
    order by c.ordinal_position
"""
"""MariaDB's catalog compares names ignoring case, although its tables may differ only in that."""
_SQLITE_QUERY = """
    select t.schema, t.name, null, case when t.type = 'shadow' then 'internal' end, c.name, c.type, null, c.pk, 0
    from pragma_table_list t left join pragma_table_xinfo(case when t.type in ('table', 'shadow') then t.name end) c
    where t.schema = 'main' order by c.cid
"""
"""Views and virtual tables are not looked into, since one that is broken or lacks its module would fail the query."""
_SQL_SERVER_QUERY = """
    select schema_name(o.schema_id), o.name, cast(tc.value as nvarchar(4000)), null,
        c.name, coalesce(type_name(c.system_type_id), N''), cast(cc.value as nvarchar(4000)), k.key_ordinal,
        case when type_name(c.system_type_id) = N'timestamp' then 1 else 0 end
    from sys.objects o join sys.columns c on c.object_id = o.object_id
        left join sys.indexes i on i.object_id = o.object_id and i.is_primary_key = 1 and i.is_disabled = 0
        left join sys.index_columns k
            on k.object_id = i.object_id and k.index_id = i.index_id and k.column_id = c.column_id
        left join sys.extended_properties tc
            on tc.class = 1 and tc.major_id = o.object_id and tc.minor_id = 0 and tc.name = N'MS_Description'
        left join sys.extended_properties cc
            on cc.class = 1 and cc.major_id = o.object_id and cc.minor_id = c.column_id and cc.name = N'MS_Description'
    where o.is_ms_shipped = 0 and o.type in ('U', 'V') order by c.column_id
"""
"""Its type `timestamp` is a rowversion, which grows with each change."""
_ORACLE_QUERY = """
    select c.owner, c.table_name, tc.comments, null,
        c.column_name, case c.data_type when 'DATE' then 'DATETIME' else c.data_type end, cc.comments, k.position, 0
    from all_tab_columns c join all_users u on u.username = c.owner
        left join all_tab_comments tc on tc.owner = c.owner and tc.table_name = c.table_name
        left join all_col_comments cc
            on cc.owner = c.owner and cc.table_name = c.table_name and cc.column_name = c.column_name
        left join all_constraints p
            on p.owner = c.owner and p.table_name = c.table_name and p.constraint_type = 'P' and p.status = 'ENABLED'
        left join all_cons_columns k
            on k.owner = p.owner and k.constraint_name = p.constraint_name and k.column_name = c.column_name
    where u.oracle_maintained = 'N' or c.owner = user order by c.column_id
"""
_SNOWFLAKE_QUERY = """
    select c.table_schema, c.table_name, t.comment, null, c.column_name, c.data_type, c.comment, 0, 0
    from information_schema.columns c
        join information_schema.tables t on t.table_schema = c.table_schema and t.table_name = c.table_name
    where c.table_schema <> 'INFORMATION_SCHEMA' order by c.ordinal_position
"""
"""Only SHOW tells its primary keys."""
_COLUMNS_QUERIES = {
    "postgres": _POSTGRES_QUERY,
    "mysql": _MYSQL_QUERY,
    "sqlite": _SQLITE_QUERY,
    "tsql": _SQL_SERVER_QUERY,
    "oracle": _ORACLE_QUERY,
    "snowflake": _SNOWFLAKE_QUERY,
}
"""By dialect. A row has a table's schema, name, comment and `skip_reason`, and then the fields of a `CatalogColumn`."""
_TEXT_TYPES = {"postgres": "text", "mysql": "char", "sqlite": "text"}
"""The dialects that `read_sample` supports, each with the type that casts any value to text."""

_DTYPE_PATTERNS: dict[str, pl.DataType] = {
    r".*\[\]": pl.String(),
    r"(timestamp|(small)?datetime).*": pl.Datetime("us"),
    r"date": pl.Date(),
    r"(tiny|small|medium|big)?int(eger|[248])?( unsigned)?": pl.Int64(),
    r"(numeric|number|decimal|real|double|float|money).*": pl.Float64(),
    r"bool(ean)?|bit": pl.Boolean(),
    r"bytea|\w*(blob|binary).*|geo\w+|point|vector": pl.Binary(),
}


class CatalogColumn(NamedTuple):
    """A column as the database's catalog describes it."""

    name: str
    type_name: str
    comment: str | None
    key_position: int
    """Its place in the primary key from 1 on, or 0."""
    is_auto_updated: bool
    """Whether the database itself sets it at each change of the row."""

    @property
    def dtype(self) -> pl.DataType:
        """Its type roughly, which is enough to suggest tags and a cursor."""
        name = self.type_name.lower()
        return next((dtype for pattern, dtype in _DTYPE_PATTERNS.items() if re.fullmatch(pattern, name)), pl.String())


@dataclass(frozen=True)
class CatalogTable:
    """A table or view."""

    ref: TableRef
    comment: str | None = None
    skip_reason: str | None = None
    """Why a pattern should leave it out: `partition`, `unreadable` or `internal`."""
    columns: list[CatalogColumn] = field(default_factory=list)

    @property
    def primary_key(self) -> list[str]:
        key_columns = [column for column in self.columns if column.key_position]
        return [column.name for column in sorted(key_columns, key=lambda column: column.key_position)]


def read_catalog(engine: Engine) -> list[CatalogTable]:
    """Every table and view that `dsp discover` lists, in a few queries."""
    rows_by_table: dict[QualifiedName, list[Row]] = defaultdict(list)
    rows = engine.query(_COLUMNS_QUERIES[engine.dialect])
    if engine.dialect == "snowflake":
        positions = {key[2:5]: key[5] for key in engine.query("show primary keys in database")}
        rows = [(*row[:7], positions.get((row[0], row[1], row[4])), row[8]) for row in rows]
    for row in rows:
        rows_by_table[row[0], row[1]].append(row[2:])
    return [_table(ref, rows_by_table[ref.qualified_name]) for ref in engine.list_tables()]


def has_valid_key(engine: Engine, table: CatalogTable, sample: pl.DataFrame) -> bool:
    """Whether it has a primary key that its rows obey. SQLite's may be null, and Snowflake enforces none."""
    if not table.primary_key:
        return False
    if engine.dialect != "snowflake":
        return not any(sample.get_column(name, default=pl.Series()).has_nulls() for name in table.primary_key)
    key = [engine.quote(name) for name in table.primary_key]
    is_invalid = " or ".join(["count(*) > 1", *(f"{name} is null" for name in key)])
    groups = f"select 1 from {engine.quote_table(table.ref)} group by {', '.join(key)}"
    try:
        return not engine.query(f"{groups} having {is_invalid} limit 1")
    except engine.driver_errors as error:
        log.stack(error)
        return False


def _table(ref: TableRef, rows: list[Row]) -> CatalogTable:
    if not rows:
        return CatalogTable(ref)
    columns = {
        name: CatalogColumn(name, type_name, comment or None, int(key_position or 0), bool(int(is_auto_updated)))
        for _, _, name, type_name, comment, key_position, is_auto_updated in rows
        if name is not None
    }
    comment, skip_reason, *_ = rows[0]
    return CatalogTable(ref, comment or None, skip_reason, list(columns.values()))


def read_sample(engine: Engine, table: CatalogTable) -> pl.DataFrame:
    """The first rows as text, with long values cut off and without binary columns. No columns if that fails."""
    names = [column.name for column in table.columns if column.dtype != pl.Binary]
    text_type = _TEXT_TYPES.get(engine.dialect)
    if not names or not text_type:
        return pl.DataFrame()
    values = [f"substr(cast({engine.quote(name)} as {text_type}), 1, {MAX_SAMPLE_CHARACTERS})" for name in names]
    if engine.dialect == "postgres":
        engine.execute("savepoint sample")
    try:
        rows = engine.query(f"select {', '.join(values)} from {engine.quote_table(table.ref)} limit {SAMPLE_ROWS}")
    except engine.driver_errors as error:
        log.stack(error)
        return pl.DataFrame()
    finally:
        if engine.dialect == "postgres":  # this frees the table's locks, and lets the session go on after an error
            engine.execute("rollback to savepoint sample; release savepoint sample")
    return pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String), orient="row")
