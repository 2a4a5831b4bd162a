"""Reads from Oracle. Times are selected as text, since the driver drops time zones and nanoseconds."""

from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any

import oracledb
import pyarrow as pa

from dataset_platform.db.engine import column_batches
from dataset_platform.db.oracle import OracleEngine
from dataset_platform.errors import SourceError
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, select_sql

_ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "BINARY_FLOAT": pa.float32(),
    "BINARY_DOUBLE": pa.float64(),
    **dict.fromkeys(["RAW", "LONG_RAW", "BLOB"], pa.binary()),
    **dict.fromkeys(["CHAR", "NCHAR", "VARCHAR", "NVARCHAR", "LONG", "CLOB", "NCLOB", "ROWID", "UROWID"], pa.string()),
}
_ISO_FORMAT = "SYYYY-MM-DD HH24:MI:SS"  # without the S for its minus, a year BC would pass for one AD
_AS_UTC_TEXT = f"LTRIM(TO_CHAR(SYS_EXTRACT_UTC({{0}}), '{_ISO_FORMAT}.FF9\"Z\"'))"
_TEXT_TEMPLATES: dict[str, tuple[types.ColumnType | None, str]] = {
    "DATE": (types.TIMESTAMP, f"LTRIM(TO_CHAR({{0}}, '{_ISO_FORMAT}'))"),
    "TIMESTAMP": (types.TIMESTAMP, f"LTRIM(TO_CHAR({{0}}, '{_ISO_FORMAT}.FF9'))"),
    "TIMESTAMP_TZ": (types.TIMESTAMP_TZ, _AS_UTC_TEXT),
    "TIMESTAMP_LTZ": (types.TIMESTAMP_TZ, _AS_UTC_TEXT),
    "INTERVAL_DS": (None, "TO_CHAR({0})"),
    "INTERVAL_YM": (None, "TO_CHAR({0})"),
    "JSON": (None, "JSON_SERIALIZE({0} RETURNING CLOB)"),
    "XMLTYPE": (None, "XMLSERIALIZE(CONTENT {0} AS CLOB)"),
    "VECTOR": (None, "FROM_VECTOR({0} RETURNING CLOB)"),
}
"""The types that are selected as text: the type that the text spells, and the SQL."""
_LOBS_AS_VALUES = {
    oracledb.DB_TYPE_CLOB: oracledb.DB_TYPE_LONG,
    oracledb.DB_TYPE_NCLOB: oracledb.DB_TYPE_LONG_NVARCHAR,
    oracledb.DB_TYPE_BLOB: oracledb.DB_TYPE_LONG_RAW,
}
_LARGE_TYPE_ENDINGS = ("LOB", "LONG", "LONG_RAW", "JSON", "XMLTYPE", "VECTOR")
_ROWS_PER_ROUND_TRIP = 1000
_LARGE_ROWS_PER_ROUND_TRIP = 32
_FLOATING_SCALE = -127
"""The scale that Oracle reports for a NUMBER without one."""
_MAX_LONG_DIGITS = 18


def describe_result(engine: OracleEngine, select: Select) -> list[ResultColumn]:
    engine.execute(select.where("1 = 0").sql())
    columns = []
    for field in engine.cursor.description:
        type_name = "JSON" if field.is_oson else field.type_code.name.removeprefix("DB_TYPE_")
        columns.append(result_column(field.name, type_name, field.precision, field.scale))
    return columns


def cursor_condition(name_sql: str, column: ResultColumn, start: CursorValue) -> str:
    return f"{name_sql} >= {cursor_literal(column.database_type, start)}"


def fetch(
    engine: OracleEngine, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter
) -> None:
    writer.start([column.source for column in columns], cursor)
    has_large_values = any(column.database_type.endswith(_LARGE_TYPE_ENDINGS) for column in columns)
    with engine.connection.cursor() as rows:
        rows.arraysize = _LARGE_ROWS_PER_ROUND_TRIP if has_large_values else _ROWS_PER_ROUND_TRIP
        rows.outputtypehandler = _fetch_unconverted
        rows.execute(select_sql(engine, select, columns))
        for batch in column_batches(rows):
            writer.write([_numbers_as_text(values, column) for values, column in zip(batch, columns, strict=True)])


def _numbers_as_text(values: Sequence[Any], column: ResultColumn) -> Sequence[Any]:
    if column.database_type != "NUMBER":
        return values
    return [None if number is None else f"{number:f}" for number in values]


def result_column(name: str, type_name: str, precision: int | None, scale: int | None) -> ResultColumn:
    """Maps one of Oracle's types to ours. Refuses a type that a table cannot hold."""
    if type_name in _ARROW_TYPES:
        return ResultColumn(SourceColumn(name, _ARROW_TYPES[type_name]), type_name)
    if type_name == "NUMBER":
        exact_type = _number_type(precision, scale or 0) if precision and scale != _FLOATING_SCALE else None
        source = SourceColumn(name, logical_type=exact_type or DEFAULT_DECIMAL, may_grow=exact_type is None)
        return ResultColumn(source, type_name)
    if type_name not in _TEXT_TEMPLATES:
        raise SourceError(
            f"Column {name} has Oracle's type {type_name}, which a table cannot hold. "
            "Leave it out, or turn it into text, in source.query."
        )
    logical_type, template = _TEXT_TEMPLATES[type_name]
    return ResultColumn(SourceColumn(name, logical_type=logical_type), type_name, template)


def cursor_literal(type_name: str, value: CursorValue) -> str:
    """A literal of the column's own type. With another, Oracle would not use the column's index."""
    if isinstance(value, int):
        return str(value)
    if not isinstance(value, datetime):
        return f"DATE '{value}'"
    if type_name == "DATE":
        return f"TO_DATE('{value.replace(tzinfo=None)}', 'YYYY-MM-DD HH24:MI:SS')"
    return f"TIMESTAMP '{str(value).replace('+', ' +')}'"


def _number_type(precision: int, scale: int) -> types.ColumnType | None:
    """None if no type holds every value. Oracle's scale may be negative, or greater than the precision."""
    digits = max(precision - min(scale, 0), scale)
    if scale <= 0 and digits <= _MAX_LONG_DIGITS:
        return types.LONG
    return types.decimal_type(digits, max(scale, 0)) if digits <= types.MAX_PRECISION else None


def _fetch_unconverted(cursor: Any, field: Any) -> Any:
    """By default the driver makes floats of numbers, handles of LOBs, and dicts of text that is checked as JSON."""
    if field.type_code is oracledb.DB_TYPE_NUMBER:
        return cursor.var(Decimal, arraysize=cursor.arraysize)
    if field.type_code in _LOBS_AS_VALUES:
        return cursor.var(_LOBS_AS_VALUES[field.type_code], arraysize=cursor.arraysize)
    if field.is_json:
        return cursor.var(field.type_code, field.internal_size, cursor.arraysize)
    return None
