"""Reads from Snowflake, in the Arrow chunks that it stores a result in."""

from datetime import datetime
from typing import Any

import pyarrow as pa
from snowflake.connector.constants import FIELD_ID_TO_NAME

from dataset_platform.db.snowflake import SnowflakeEngine
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, select_sql

_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "REAL": pa.float64(),
    "BINARY": pa.binary(),
    "DATE": pa.date32(),
    **dict.fromkeys(["TEXT", "GEOGRAPHY", "GEOMETRY"], pa.string()),
}
_AS_TEXT = "TO_VARCHAR({0})"
_ISO_FORMAT = "'YYYY-MM-DD HH24:MI:SS.FF9'"
_AS_UTC_TEXT = f"TO_CHAR(CONVERT_TIMEZONE('UTC', {{0}}), {_ISO_FORMAT}) || 'Z'"
_TEXT_TEMPLATES: dict[str, tuple[types.ColumnType | None, str]] = {
    "TIMESTAMP_NTZ": (types.TIMESTAMP, f"TO_CHAR({{0}}, {_ISO_FORMAT})"),
    "TIMESTAMP_LTZ": (types.TIMESTAMP_TZ, _AS_UTC_TEXT),
    "TIMESTAMP_TZ": (types.TIMESTAMP_TZ, _AS_UTC_TEXT),
    "TIME": (None, "RTRIM(RTRIM(TO_CHAR({0}, 'HH24:MI:SS.FF9'), '0'), '.')"),
    "VECTOR": (None, "TO_JSON(CAST({0} AS ARRAY))"),
    **dict.fromkeys(["VARIANT", "OBJECT", "ARRAY", "MAP"], (None, "TO_JSON(CAST({0} AS VARIANT))")),
}
"""The types that are selected as text: the type that the text spells, and the SQL.

Timestamps are among them because the driver fails on nanoseconds in the year 9999, or silently drops them.
"""
_MAX_LONG_DIGITS = 18


def describe_result(engine: SnowflakeEngine, select: Select) -> list[ResultColumn]:
    return [_result_column(field) for field in engine.result_fields(select.sql())]


def cursor_condition(name_sql: str, column: ResultColumn, start: CursorValue) -> str:
    if isinstance(start, int):
        return f"{name_sql} >= {start}"
    sql_type = "DATE"
    if isinstance(start, datetime):
        sql_type = "TIMESTAMPTZ" if start.tzinfo else "TIMESTAMPNTZ"
    return f"{name_sql} >= CAST('{start.isoformat()}' AS {sql_type})"


def fetch(
    engine: SnowflakeEngine, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter
) -> None:
    """Checks that as many rows arrive as Snowflake announced."""
    writer.start([column.source for column in columns], cursor)
    expected_rows = engine.execute(select_sql(engine, select, columns))
    # The driver's fetch_arrow_batches fails when the width of integers changes between chunks.
    for chunk in engine.cursor.get_result_batches() or ():
        batch = chunk.to_arrow(engine.connection, number_to_decimal=True).columns
        writer.write([_widen_integers(values, column) for values, column in zip(batch, columns, strict=True)])
    if writer.count != expected_rows:
        raise engine.context.transient_error(f"Snowflake sent {writer.count:,} rows of {expected_rows:,}")


def _widen_integers(values: pa.ChunkedArray, column: ResultColumn) -> pa.ChunkedArray:
    """A chunk has the narrowest integer type that holds it. Arrow casts that only to a decimal that holds any."""
    if pa.types.is_integer(values.type) and pa.types.is_decimal(column.source.arrow_type):
        return values.cast(pa.decimal128(types.MAX_PRECISION, 0))
    return values


def _result_column(field: Any) -> ResultColumn:
    """Maps one of Snowflake's types to ours."""
    name = field.name
    type_name = FIELD_ID_TO_NAME.get(field.type_code, "")
    if type_name in _ARROW_TYPES:
        return ResultColumn(SourceColumn(name, _ARROW_TYPES[type_name]), type_name)
    if type_name == "FIXED" and field.scale is None:  # DECFLOAT
        return ResultColumn(SourceColumn(name, logical_type=DEFAULT_DECIMAL, may_grow=True), type_name, _AS_TEXT)
    if type_name == "FIXED":
        is_long = field.scale == 0 and field.precision <= _MAX_LONG_DIGITS
        arrow_type = pa.int64() if is_long else pa.decimal128(field.precision, field.scale)
        return ResultColumn(SourceColumn(name, arrow_type), type_name)
    logical_type, template = _TEXT_TEMPLATES.get(type_name, (None, _AS_TEXT))
    return ResultColumn(SourceColumn(name, logical_type=logical_type), type_name, template)
