"""Reads from MySQL and MariaDB. Values arrive as the server's own text, which the load casts strictly."""

from typing import Any

import polars as pl
import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

from dataset_platform.db.mysql import MySqlEngine
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, select_sql

_BINARY_CHARSET = 63
_SMALL_INTEGERS = (FIELD_TYPE.TINY, FIELD_TYPE.SHORT, FIELD_TYPE.INT24, FIELD_TYPE.YEAR)
_TEMPORAL_TYPES = {
    FIELD_TYPE.DATE: types.DATE,
    FIELD_TYPE.DATETIME: types.TIMESTAMP,
    FIELD_TYPE.TIMESTAMP: types.TIMESTAMP_TZ,
}
_TEXT_DESPITE_BINARY_CHARSET = (FIELD_TYPE.TIME, FIELD_TYPE.JSON, FIELD_TYPE.NULL)
_VECTOR = 242
"""A type code that PyMySQL lacks. It would decode the bytes as text."""
_TEMPLATES = {
    _VECTOR: "CAST({0} AS BINARY)",
    FIELD_TYPE.FLOAT: "{0} + 0e0",  # unless it is made a double, it is written with only six digits
    FIELD_TYPE.BIT: "{0} + 0",  # a number instead of bytes
}
_MAX_KEPT_SCALE = 20
"""A decimal that is too wide for us starts with its own scale, if that is at most this."""
_TRUNCATION_WARNINGS = (1260, 1301)
"""GROUP_CONCAT truncated its result, or a function gave null for a result over max_allowed_packet."""


def describe_result(engine: MySqlEngine, select: Select) -> list[ResultColumn]:
    return [
        ResultColumn(_source_column(field), template=_TEMPLATES.get(field.type_code, "{0}"))
        for field in engine.result_fields(select.limit(0).sql())
    ]


def cursor_condition(name_sql: str, column: ResultColumn, start: CursorValue) -> str:
    if isinstance(start, int):
        return f"{name_sql} >= {start}"
    is_zero_date = f"{name_sql} < '0001-01-01'"
    return f"{name_sql} >= '{str(start).removesuffix('+00:00')}' OR {is_zero_date}"


def fetch(
    engine: MySqlEngine, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter
) -> None:
    """Refuses a result in which the server has silently truncated a value."""
    writer.start([column.source for column in columns], cursor)
    for batch in engine.fetch_batches(select_sql(engine, select, columns)):
        writer.write([_convert(values, column, writer) for values, column in zip(batch, columns, strict=True)])
    if any(int(code) in _TRUNCATION_WARNINGS for _, code, _ in engine.query("show warnings")):
        fix = "Make the values of source.query shorter, or raise max_allowed_packet at the server."
        raise engine.context.error("the database truncated a value that was too long for it", fix)


def _convert(values: tuple[Any, ...], column: ResultColumn, writer: RowWriter) -> pa.Array | pl.Series:
    """One column of a batch as text or bytes. Zero dates become null."""
    logical_type = column.source.logical_type
    if column.source.arrow_type == pa.binary():
        return pa.array(values, pa.binary())
    text = pa.array(values, pa.string())
    if logical_type is None or not logical_type.is_temporal:
        return text
    times = pl.Series(text)
    is_zero_date = times.str.starts_with("0000-00-00").fill_null(False)
    if is_zero_date.any():
        writer.note(f"Zero dates in {column.name} were read as null.")
        times = times.set(is_zero_date, None)
    return times + "Z" if logical_type == types.TIMESTAMP_TZ else times


def _source_column(field: Any) -> SourceColumn:
    """Maps one of MySQL's types to ours."""
    name = field.name
    type_code = field.type_code
    is_unsigned = bool(field.flags & FLAG.UNSIGNED)
    if type_code in _SMALL_INTEGERS or (type_code == FIELD_TYPE.LONG and not is_unsigned):
        return SourceColumn(name, pa.int32())
    if (type_code == FIELD_TYPE.LONGLONG and is_unsigned) or (type_code == FIELD_TYPE.BIT and field.length == 64):
        return SourceColumn(name, pa.decimal128(20, 0))
    if type_code in (FIELD_TYPE.LONG, FIELD_TYPE.LONGLONG, FIELD_TYPE.BIT):
        return SourceColumn(name, pa.int64())
    if type_code == FIELD_TYPE.FLOAT:
        return SourceColumn(name, pa.float32())
    if type_code == FIELD_TYPE.DOUBLE:
        return SourceColumn(name, pa.float64())
    if type_code in (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL):
        return _decimal_column(name, field.length, field.scale, is_unsigned=is_unsigned)
    if type_code in _TEMPORAL_TYPES:
        return SourceColumn(name, logical_type=_TEMPORAL_TYPES[type_code])
    if field.charsetnr == _BINARY_CHARSET and type_code not in _TEXT_DESPITE_BINARY_CHARSET:
        return SourceColumn(name, pa.binary())
    return SourceColumn(name, pa.string())


def _decimal_column(name: str, length: int, scale: int, *, is_unsigned: bool) -> SourceColumn:
    """The server reports a decimal's length in characters, which counts the point and the minus."""
    point_length = 1 if scale else 0
    minus_length = 0 if is_unsigned else 1
    precision = max(length - point_length - minus_length, scale, 1)
    if precision <= types.MAX_PRECISION:
        return SourceColumn(name, pa.decimal128(precision, scale))
    widest = types.decimal_type(types.MAX_PRECISION, scale) if scale <= _MAX_KEPT_SCALE else DEFAULT_DECIMAL
    return SourceColumn(name, logical_type=widest, may_grow=True)
