"""PostgreSQL. A value is the text of its type's own output function, as in pg_dump."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import polars as pl
import psycopg2

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.masking_in_place.session import Column, Key, Reference, Shape, frame_of, quote, refusal
from dataset_platform.sources.sql import postgres
from dataset_platform.sources.sql.reader import TableRef

_SETTINGS = """
    set default_transaction_read_only = off; set extra_float_digits = 3; set bytea_output = hex; set array_nulls = on;
    set lc_monetary = 'C'; set xmloption = content; set row_security = off;
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'
"""
# A cast to varchar(5), or to a domain over it, would cut a value short. An assignment refuses it.
_COLUMNS = """
    with recursive typed as (
        select attnum, attname, atttypid as type, atttypmod as size, attnotnull as required, attgenerated
        from pg_attribute where attrelid = %s::regclass and attnum > 0 and not attisdropped
        union all
        select attnum, attname, typbasetype, typtypmod, required or typnotnull, attgenerated
        from typed join pg_type on oid = type where typtype = 'd')
    select attname, format_type(type, -1), size, not required, attgenerated <> ''
    from typed join pg_type on oid = type where typtype <> 'd' order by attnum
"""
_NAMES = """array(select attname::text from unnest({}) with ordinality k(number, place)
    join pg_attribute on attrelid = {} and attnum = number order by place)"""
_INDEXES = f"""
    select indisprimary, {_NAMES.format("(indkey::int2[])[0:indnkeyatts - 1]", "indrelid")}
    from pg_index where indrelid = %s::regclass and indisunique
"""
_TRIGGERS = """
    select tgname from pg_trigger where not tgisinternal and tgenabled in ('O', 'A') and tgtype & 20 > 0
        and (tgrelid = %(t)s::regclass or tgrelid in (select relid from pg_partition_tree(%(t)s::regclass)))
    union select rulename from pg_rewrite where ev_class = %(t)s::regclass and ev_type in ('2', '3')
"""
_OBSTACLE = """
    select case when relispartition then 'is a partition. Name the table that it is part of'
        when relkind = 'r' and exists (select from pg_inherits where inhparent = oid)
        then 'is inherited from, so its key does not cover all of its rows' end
    from pg_class where oid = %s::regclass
"""
_REFERENCES = f"""
    select cn.nspname, c.relname, {_NAMES.format("conkey", "conrelid")},
        pn.nspname, p.relname, {_NAMES.format("confkey", "confrelid")}, confupdtype = 'c'
    from pg_constraint join pg_class c on c.oid = conrelid join pg_namespace cn on cn.oid = c.relnamespace
        join pg_class p on p.oid = confrelid join pg_namespace pn on pn.oid = p.relnamespace
    where contype = 'f' and conparentid = 0
"""
_DTYPES: dict[str, pl.DataType] = {
    "boolean": pl.Boolean(),
    "smallint": pl.Int32(),
    "integer": pl.Int32(),
    "bigint": pl.Int64(),
    "real": pl.Float32(),
    "double precision": pl.Float64(),
    "bytea": pl.Binary(),
    "date": pl.Date(),
    "timestamp without time zone": pl.Datetime("us"),
    "timestamp with time zone": pl.Datetime("us", "UTC"),
}
_CAUSES = {
    **{"23505": "unique", "23502": "null", "23503": "reference", "42501": "rights", "23": "check", "22": "type"},
    **{"40": "locked", "55P03": "locked", "57014": "locked", "08": "gone", "57": "gone"},
}


@dataclass
class Postgres:
    access: ConnectionContext[SqlConnection]
    reader: postgres.Postgres
    dialect = "postgres"

    def tables(self) -> list[TableRef]:
        return self.reader.tables()

    def shape(self, table: TableRef) -> Shape:
        name = f"{quote(table.schema)}.{quote(table.name)}"
        columns = [_column(*row) for row in self._run(_COLUMNS, [name])]
        indexes = self._run(_INDEXES, [name])
        return Shape(
            table,
            {column.name: column for column in columns},
            next((names for is_key, names in indexes if is_key), []),
            [names for is_key, names in indexes if not is_key],
            sorted(trigger for (trigger,) in self._run(_TRIGGERS, {"t": name})),
            self._run(_OBSTACLE, [name])[0][0],
        )

    def references(self) -> list[Reference]:
        return [Reference(row[:2], row[2], row[3:5], *row[5:]) for row in self._run(_REFERENCES)]

    @contextmanager
    def transaction(self, *, restoring: bool = False) -> Iterator[None]:
        self._run("begin isolation level read committed; set constraints all deferred")
        try:
            yield
        except BaseException:
            with suppress(psycopg2.Error):
                self.reader.session.execute("rollback")
            raise
        self._run("commit")

    def rows_between(self, shape: Shape, after: Key | None, last: Key | None, most: int | None) -> pl.DataFrame:
        key, bound = _listed("t", shape.key), ", ".join(f"%s::{_kind(shape, name)}" for name in shape.key)
        tests = [f"({key}) {sign} ({bound})" for sign, end in ((">", after), ("<=", last)) if end]
        rest = f"where {' and '.join(tests) or 'true'} order by {key} limit %s"
        return self._select(shape, rest, [*(after or ()), *(last or ()), most])

    def rows_like(self, shape: Shape, values: pl.DataFrame) -> pl.DataFrame:
        rest = f"where ({_listed('t', values.columns)}) in ({_given(shape, values)}) order by {_listed('t', shape.key)}"
        return self._select(shape, rest, _arrays(values))

    def greatest(self, shape: Shape, column: str) -> pl.Series:
        return frame_of(self._run(f"select max({_name(column)})::text from {_table(shape)}"), [column])[column]

    def update(self, shape: Shape, rows: pl.DataFrame) -> None:
        changes = ", ".join(f"{_name(name)} = v.{_name(name)}" for name in rows.columns if name not in shape.key)
        match = f"({_listed('t', shape.key)}) = ({_listed('v', shape.key)})"
        self._run(f"update {_table(shape)} t set {changes} from ({_given(shape, rows)}) v where {match}", _arrays(rows))

    def insert(self, shape: Shape, rows: pl.DataFrame) -> None:
        into = f"{_table(shape)} ({', '.join(map(_name, rows.columns))})"
        self._run(f"insert into {into} overriding system value {_given(shape, rows)}", _arrays(rows))

    def _select(self, shape: Shape, rest: str, parameters: Sequence[Any]) -> pl.DataFrame:
        """IS NULL would also hold for a composite of nulls, and a cast to text would trim a bpchar."""
        texts = (f"case num_nulls(t.{name}) when 0 then concat(t.{name}) end" for name in map(_name, shape.columns))
        rows = self._run(f"select {', '.join(texts)} from {_table(shape)} t {rest} for no key update", parameters)
        return frame_of(rows, list(shape.columns))

    def _run(self, statement: str, parameters: Any = ()) -> list[Any]:
        cursor = self.reader.session
        try:
            cursor.execute(statement, parameters) if parameters else cursor.execute(statement % ())
            return list(cursor.fetchall()) if cursor.description else []
        except psycopg2.Error as error:
            code = error.pgcode or "08006"
            raise refusal(self.access, _CAUSES.get(code) or _CAUSES.get(code[:2]), code) from None


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[Postgres]:
    with postgres.connect(access, address) as reader:
        reader.session.execute(f"set lock_timeout = {max(1, round(access.timeout * 1000))}; {_SETTINGS}")
        yield Postgres(access, reader)


def _column(name: str, kind: str, size: int, is_nullable: bool, is_generated: bool) -> Column:
    precision, scale = divmod(size - 4, 2**16)
    is_decimal = kind == "numeric" and size > 0 and scale <= precision <= 38
    dtype = pl.Decimal(precision, scale) if is_decimal else _DTYPES.get(kind, pl.String())
    length = size - 4 if kind in ("bpchar", "character varying") and size > 0 else None
    return Column(name, kind, dtype, is_nullable, is_generated, length)


def _name(name: str) -> str:
    return quote(name).replace("%", "%%")


def _kind(shape: Shape, column: str) -> str:
    return shape.columns[column].kind.replace("%", "%%")


def _table(shape: Shape) -> str:
    return ".".join(map(_name, shape.name))


def _listed(alias: str, names: Sequence[str]) -> str:
    return ", ".join(f"{alias}.{_name(name)}" for name in names)


def _given(shape: Shape, rows: pl.DataFrame) -> str:
    typed = ", ".join(f"g.{_name(name)}::{_kind(shape, name)} as {_name(name)}" for name in rows.columns)
    arrays = ", ".join(["%s::text[]"] * rows.width)
    return f"select {typed} from unnest({arrays}) g({', '.join(map(_name, rows.columns))})"


def _arrays(rows: pl.DataFrame) -> list[str]:
    items = ('"' + each.str.replace_all(r'["\\]', r"\$0") + '"' for each in rows)
    return ["{" + each.fill_null("NULL").str.join(",").item() + "}" for each in items]
