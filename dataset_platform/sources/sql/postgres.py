"""Reads from PostgreSQL. The rows stream as Arrow, and types that ADBC would garble are selected as text."""

from datetime import datetime

import polars as pl
import pyarrow as pa

from dataset_platform.db.postgres import NEGATIVE_INFINITY, PostgresEngine
from dataset_platform.schema import types
from dataset_platform.schema.types import ColumnType
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn, as_series
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, select_sql

_ARROW_TYPES = {
    "bool": pa.bool_(),
    "int2": pa.int32(),
    "int4": pa.int32(),
    "int8": pa.int64(),
    "float4": pa.float32(),
    "float8": pa.float64(),
    "bytea": pa.binary(),
    "date": pa.date32(),
    "timestamp": pa.timestamp("us"),
    "timestamptz": pa.timestamp("us", "UTC"),
    "text": pa.string(),
    "varchar": pa.string(),
}
"""The types that ADBC reads exactly. It flattens nested arrays, is slow for numeric, and gives others as bytes."""
_ARRAY_PREFIX = "_"
_ELEMENT_TYPES = {
    "_bool": types.BOOLEAN,
    "_int2": types.INTEGER,
    "_int4": types.INTEGER,
    "_int8": types.LONG,
    "_float4": types.FLOAT,
    "_float8": types.DOUBLE,
    "_date": types.DATE,
    "_timestamp": types.TIMESTAMP,
    "_timestamptz": types.TIMESTAMP_TZ,
}
_AS_TEXT = "cast({0} as text)"
_TYPE_NAMES_QUERY = "select oid, typname, typcategory = 'A' from pg_type where oid = any(%s)"
_MAX_SMALL_ROWS = 2_000


def describe_result(engine: PostgresEngine, select: Select) -> list[ResultColumn]:
    """Asks psycopg2, since ADBC does not report types exactly."""
    fields = engine.lock_for_reading(select.limit(0).sql())
    type_rows = engine.query(_TYPE_NAMES_QUERY, [[field.type_code for field in fields]])
    type_names = {oid: name if is_array else name.lstrip(_ARRAY_PREFIX) for oid, name, is_array in type_rows}
    return [result_column(field.name, type_names[field.type_code], field.precision, field.scale) for field in fields]


def cursor_condition(name_sql: str, column: ResultColumn, start: CursorValue) -> str:
    return f"{name_sql} >= {start}" if isinstance(start, int) else f"{name_sql} >= '{start.isoformat()}'"


def fetch(
    engine: PostgresEngine, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter
) -> None:
    writer.start([column.source for column in columns], cursor)
    is_small = writer.expected_count is not None and writer.expected_count <= _MAX_SMALL_ROWS
    with engine.arrow_batches(select_sql(engine, select, columns), is_small=is_small) as batches:
        for batch in batches:
            pairs = zip(batch.columns, columns, strict=True)
            writer.write([_replace_infinity(values, column, writer) for values, column in pairs])


def _replace_infinity(values: pa.Array, column: ResultColumn, writer: RowWriter) -> pa.Array | pl.Series:
    if not pa.types.is_temporal(values.type):
        return values
    negative_infinity = NEGATIVE_INFINITY["date" if values.type == pa.date32() else "timestamp"]
    infinities = [negative_infinity - 1, negative_infinity]
    times = as_series(values)
    if not times.to_physical().is_in(infinities).any():
        return values
    writer.note(f"In {column.name}, infinity was read as the end of the year 9999, and -infinity as the year 1.")
    replacements = pl.Series([datetime.max, datetime.min]).cast(times.dtype).to_physical()
    return times.to_physical().replace(infinities, replacements).cast(times.dtype)


def result_column(name: str, type_name: str, precision: int | None, scale: int | None) -> ResultColumn:
    """Maps one of PostgreSQL's types to ours."""
    if type_name in _ARROW_TYPES:
        return ResultColumn(SourceColumn(name, _ARROW_TYPES[type_name]), type_name)
    source = SourceColumn(name)
    template = _AS_TEXT
    if type_name == "oid":
        source = SourceColumn(name, logical_type=types.LONG)
    elif type_name == "money":
        source = SourceColumn(name, logical_type=types.decimal_type(19, 2), may_grow=True)
        template = "cast(cast({0} as decimal) as text)"
    elif type_name == "numeric":
        if precision is not None and scale is not None and scale <= precision <= types.MAX_PRECISION:
            source = SourceColumn(name, logical_type=types.decimal_type(precision, scale))
        else:
            source = SourceColumn(name, logical_type=DEFAULT_DECIMAL, may_grow=True)
    elif type_name == "inet":
        template = "abbrev({0})"  # a cast would add /32
    elif type_name.startswith(_ARRAY_PREFIX):
        array_type = ColumnType("array", children=(_ELEMENT_TYPES.get(type_name, types.STRING),))
        source = SourceColumn(name, logical_type=array_type, may_grow=True)
        array = "{0}" if type_name in _ELEMENT_TYPES else "cast({0} as text[])"
        template = f"cast(to_json({array}) as text)"
    return ResultColumn(source, type_name, template)
