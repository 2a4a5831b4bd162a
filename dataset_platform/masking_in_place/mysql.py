"""MySQL and MariaDB. A value is the server's own text, or hex for bytes. Rows go in through a temporary table."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import polars as pl
import pymysql

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.db.settings import DatabaseUrl
from dataset_platform.errors import PlatformError
from dataset_platform.masking_in_place.session import Column, Key, Reference, Shape, frame_of, quote, refusal
from dataset_platform.sources.sql import mysql
from dataset_platform.sources.sql.reader import TableRef

_OF_TABLE = "where table_schema = %s and table_name = %s"
_COLUMNS = f"""
    select column_name, data_type, column_type, coalesce(numeric_precision, character_maximum_length), numeric_scale,
        is_nullable, lower(extra), character_set_name
    from information_schema.columns {_OF_TABLE} order by ordinal_position
"""
_INDEXES = f"""
    select index_name, column_name from information_schema.statistics {_OF_TABLE} and non_unique = 0
        and column_name is not null order by index_name, seq_in_index
"""
_TRIGGERS = """
    select trigger_name from information_schema.triggers
    where event_object_schema = %s and event_object_table = %s and event_manipulation <> 'DELETE' order by 1
"""
_ENGINE = f"""
    select table_type, transactions from information_schema.tables left join information_schema.engines using (engine)
    {_OF_TABLE}
"""
_REFERENCES = """
    select k.table_schema, k.table_name, k.referenced_table_schema, k.referenced_table_name, update_rule,
        k.constraint_name, column_name, referenced_column_name
    from information_schema.key_column_usage k left join information_schema.referential_constraints r
        on (r.constraint_schema, r.table_name, r.constraint_name) = (k.table_schema, k.table_name, k.constraint_name)
    where k.referenced_table_name is not null order by 1, 2, 6, ordinal_position
"""
_BYTES = ("binary", "blob", "geometry", "point", "linestring", "polygon", "collection")
_DTYPES: dict[str, pl.DataType] = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "int", "year"], pl.Int32()),
    **dict.fromkeys(["bigint", "int unsigned"], pl.Int64()),
    **dict.fromkeys(["bigint unsigned", "bit"], pl.Decimal(20, 0)),
    **{"float": pl.Float32(), "double": pl.Float64(), "date": pl.Date()},
    **{"datetime": pl.Datetime("us"), "timestamp": pl.Datetime("us", "UTC")},
}
_CAUSES = {
    **{1062: "unique", 1586: "unique", 1048: "null", 1451: "reference", 1452: "reference", 4025: "check"},
    **dict.fromkeys([1264, 1265, 1292, 1366, 1406], "type"),
    **dict.fromkeys([1044, 1142, 1143], "rights"),
    **dict.fromkeys([1205, 1213, 1969, 3024], "locked"),
    **{3819: "check", 2006: "gone", 2013: "gone"},
}
_LENIENT = "ALLOW_INVALID_DATES,NO_AUTO_VALUE_ON_ZERO"
_STATEMENT_BYTES = 2**20


@dataclass
class MySql:
    access: ConnectionContext[SqlConnection]
    reader: mysql.MySql
    _survivals: dict[TableRef, str] = field(default_factory=dict)
    dialect = "mysql"

    def tables(self) -> list[TableRef]:
        return self.reader.tables()

    def shape(self, table: TableRef) -> Shape:
        name = [table.schema, table.name]
        described = self._run(_COLUMNS, name)
        columns = {row[0]: _column(*row[:7]) for row in described}
        indexes = {i: [row[1] for row in rows] for i, rows in groupby(self._run(_INDEXES, name), lambda row: row[0])}
        key, (kind, has_transactions), obstacle = indexes.pop("PRIMARY", []), self._run(_ENGINE, name)[0], None
        if has_transactions != "YES":
            obstacle = "has an engine without transactions"
        elif kind == "SYSTEM VERSIONED":
            obstacle = "is system-versioned, so its history would keep the originals"
        elif any(columns[each].kind in ("enum", "set") for each in key):
            obstacle = "has an ENUM or SET in its key, which is sorted and compared in different orders"
        self._survivals[table] = " and ".join(_survives(row[0], row[7]) for row in described if row[7]) or "1"
        triggers = [trigger for (trigger,) in self._run(_TRIGGERS, name)]
        self_updating = [row[0] for row in described if "on update" in row[6]]
        return Shape(table, columns, key, list(indexes.values()), triggers, obstacle, self_updating)

    def references(self) -> list[Reference]:
        groups = ((same, list(rows)) for same, rows in groupby(self._run(_REFERENCES), lambda row: row[:6]))
        return [
            Reference(same[:2], [row[6] for row in rows], same[2:4], [row[7] for row in rows], same[4] == "CASCADE")
            for same, rows in groups
        ]

    @contextmanager
    def transaction(self, *, restoring: bool = False) -> Iterator[None]:
        self._run(f"set sql_mode = '{_LENIENT}{'' if restoring else ',STRICT_ALL_TABLES'}'")
        self._run("start transaction read write")
        try:
            yield
        except BaseException:
            with suppress(pymysql.MySQLError):
                self.reader.session.execute("rollback")
            raise
        self._run("commit")

    def rows_between(self, shape: Shape, after: Key | None, last: Key | None, most: int | None) -> pl.DataFrame:
        tests = [_beyond(shape, end, *signs) for end, signs in ((after, (">", ">")), (last, ("<", "<="))) if end]
        rest = f"{_table(shape)} t where {' and '.join(tests) or 'true'} order by {_listed(shape.key)}"
        return self._select(shape, rest + f" limit {most}" * bool(most))

    def rows_like(self, shape: Shape, values: pl.DataFrame) -> pl.DataFrame:
        rows = self._select(shape, f"{self._joined(shape, values, values.columns)} order by {_listed(shape.key)}")
        return rows.unique(maintain_order=True)

    def greatest(self, shape: Shape, column: str) -> pl.Series:
        return frame_of(self._run(f"select max({_name(column)}) from {_table(shape)}"), [column])[column]

    def update(self, shape: Shape, rows: pl.DataFrame) -> None:
        changes = [f"t.{_name(name)} = v.{_name(name)}" for name in rows.columns if name not in shape.key]
        changes += [f"t.{_name(name)} = t.{_name(name)}" for name in shape.self_updating if name not in rows.columns]
        self._run(f"update {self._joined(shape, rows, shape.key)} set {', '.join(changes)}")

    def insert(self, shape: Shape, rows: pl.DataFrame) -> None:
        self._insert(_table(shape), shape, rows)

    def _joined(self, shape: Shape, rows: pl.DataFrame, on: Sequence[str]) -> str:
        given = f"{_name(shape.table.schema)}.dsp_given_rows"
        self._run(f"drop temporary table if exists {given}")
        self._run(f"create temporary table {given} select {_listed(rows.columns)} from {_table(shape)} t limit 0")
        self._insert(given, shape, rows)
        match = " and ".join(f"t.{name} = v.{name}" for name in map(_name, on))
        return f"{given} v straight_join {_table(shape)} t on {match}"

    def _insert(self, table: str, shape: Shape, rows: pl.DataFrame) -> None:
        literals = pl.DataFrame([_literals(each, shape.columns[each.name]) for each in rows])
        tuples = literals.select(row="(" + pl.concat_str(pl.all(), separator=",") + ")")
        packets = tuples.group_by(
            packet=pl.col("row").str.len_bytes().cum_sum() // _STATEMENT_BYTES, maintain_order=True
        )
        for values in packets.agg(pl.col("row").str.join(","))["row"]:
            self._run(f"insert into {table} ({', '.join(map(_name, rows.columns))}) values {values}")

    def _select(self, shape: Shape, rest: str) -> pl.DataFrame:
        texts = ", ".join(map(_text, shape.columns.values()))
        rows = self._run(f"select {texts}, {self._survivals[shape.table]} from {rest} for update")
        frame = frame_of(rows, [*shape.columns, ""])
        if (frame.drop_in_place("") != "1").any():
            raise PlatformError(
                f"{shape.table.display_name} has text that Unicode cannot hold, so it cannot be restored."
            )
        return frame

    def _run(self, statement: str, parameters: Sequence[str] | None = None) -> list[Any]:
        try:
            self.reader.session.execute(statement, parameters)
            return list(self.reader.session.fetchall())
        except pymysql.MySQLError as error:
            code = error.args[0] if error.args and isinstance(error.args[0], int) else 2013
            raise refusal(self.access, _CAUSES.get(code), code) from None


@contextmanager
def connect(access: ConnectionContext[SqlConnection], address: DatabaseUrl) -> Iterator[MySql]:
    with mysql.connect(access, address) as reader:
        reader.session.execute("rollback")
        reader.session.execute(f"set autocommit = 1, innodb_lock_wait_timeout = {max(1, round(access.timeout))}")
        yield MySql(access, reader)


def _column(name: str, kind: str, full: str, precision: str, scale: str, nullable: str, extra: str) -> Column:
    dtype = _DTYPES.get(f"{kind} unsigned" if "unsigned" in full else kind) or _DTYPES.get(kind) or pl.String()
    if kind == "decimal" and int(precision) <= 38:
        dtype = pl.Decimal(int(precision), int(scale))
    length = int(precision) if kind in ("char", "varchar") else None
    is_generated = "virtual generated" in extra or "stored generated" in extra
    return Column(name, kind, pl.Binary() if kind.endswith(_BYTES) else dtype, nullable == "YES", is_generated, length)


def _text(column: Column) -> str:
    """A FLOAT is written with six digits only, and a BIT as bytes."""
    name = f"t.{_name(column.name)}"
    if column.dtype == pl.Binary:
        return f"lower(hex({name}))"
    return f"{name} + 0e0" if column.dtype.is_float() else f"{name} + 0" if column.dtype.is_numeric() else name


def _survives(column: str, charset: str) -> str:
    name = f"t.{_name(column)}"
    return f"cast(convert(convert({name} using utf8mb4) using {charset}) as binary) <=> cast({name} as binary)"


def _literals(values: pl.Series, column: Column) -> pl.Series:
    """A number in quotes would be compared as a double."""
    if column.dtype == pl.Binary:
        literals = "x'" + values.str.extract(r"^([0-9a-f]*)$") + "'"
    else:
        literals = "'" + values.str.replace_many(["\\", "'", "\0"], ["\\\\", "''", "\\0"]) + "'"
        if column.dtype.is_numeric() or column.kind == "decimal":
            literals = values.zip_with(values.str.contains(r"^-?[0-9.]+(e[-+]?[0-9]+)?$"), literals)
    return literals.fill_null("null").alias(values.name)


def _beyond(shape: Shape, end: Key, sign: str, last_sign: str) -> str:
    """Spelt out, since MariaDB uses no index to compare rows."""
    test = ""
    for name, value in reversed(list(zip(shape.key, end, strict=True))):
        column, literal = f"t.{_name(name)}", _literals(pl.Series([value]), shape.columns[name]).item()
        test = (
            f"({column} {sign} {literal} or {column} = {literal} and {test})"
            if test
            else (f"{column} {last_sign} {literal}")
        )
    return test


def _name(name: str) -> str:
    return quote(name, "`")


def _table(shape: Shape) -> str:
    return ".".join(map(_name, shape.name))


def _listed(names: Sequence[str]) -> str:
    return ", ".join(f"t.{_name(name)}" for name in names)
