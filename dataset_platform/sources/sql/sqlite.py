"""Reads from SQLite. Any column can hold any value, so its values decide its type first, and its declaration second."""

import re
from collections.abc import Sequence
from datetime import date
from typing import Any

import pyarrow as pa

from dataset_platform.db.sqlite import SqliteEngine
from dataset_platform.schema import types
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, earliest_iso_text, select_sql

_PRECISION_AND_SCALE = re.compile(r"\(\s*(\d+)\s*(?:,\s*(\d+)\s*)?\)")
_BOOLEAN_TEXTS = {"0": "false", "1": "true"}
_INFINITY_TEXTS = {"inf": "Infinity", "-inf": "-Infinity"}


def describe_result(engine: SqliteEngine, select: Select) -> list[ResultColumn]:
    """Their names and declarations. `fetch` infers their types from the rows that it is about to read."""
    engine.query(select.limit(0).sql())
    names = [field[0] for field in engine.cursor.description]
    declared = _declared_types(engine, select.sql())
    return [ResultColumn(SourceColumn(name, logical_type=types.UNKNOWN), declared.get(name, "")) for name in names]


def cursor_condition(name_sql: str, column: ResultColumn, start: CursorValue) -> str:
    """Also selects values of the other storage class. All numbers sort before all text, even the empty string."""
    if isinstance(start, date):
        return f"{name_sql} >= {earliest_iso_text(start)} OR {name_sql} <= ''"
    return f"{name_sql} >= {start} OR {name_sql} >= ''"


def fetch(
    engine: SqliteEngine, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter
) -> None:
    """Runs the query twice in one transaction: once for the storage classes of its values, and once for its rows."""
    sql = select_sql(engine, select, columns)
    names = [column.name for column in columns]
    declared_types = _declared_types(engine, sql)
    typed_columns = [
        _infer_column(engine, name, declared_types.get(name, ""), storage_classes)
        for name, storage_classes in zip(names, _storage_classes(engine, sql, names), strict=True)
    ]
    writer.start(typed_columns, cursor)
    for batch in engine.fetch_batches(sql):
        writer.write([_convert(values, column) for values, column in zip(batch, typed_columns, strict=True)])


def _declared_types(engine: SqliteEngine, sql: str) -> dict[str, str]:
    """A view's column has the declared type of the column that it copies. A temporary view is not in the file."""
    engine.execute(f"create temp view dsp_query as {sql}")
    declared_types: dict[str, str] = dict(engine.query("select name, upper(type) from pragma_table_xinfo('dsp_query')"))
    engine.execute("drop view temp.dsp_query")
    return declared_types


def _storage_classes(engine: SqliteEngine, sql: str, names: list[str]) -> list[set[str]]:
    """For each column, which of integer, real, text and blob it holds."""
    aggregates = ", ".join(f"group_concat(distinct typeof({engine.quote(name)}))" for name in names)
    (row,) = engine.query(f"select {aggregates} from ({sql})")
    return [set((classes or "null").split(",")) - {"null"} for classes in row]


def _infer_column(engine: SqliteEngine, name: str, declared_type: str, storage_classes: set[str]) -> SourceColumn:
    if "blob" in storage_classes:
        if storage_classes - {"blob", "text"}:
            raise engine.context.error(f"column {name} has both bytes and numbers", "CAST it in source.query.")
        return SourceColumn(name, pa.binary())
    if re.search("DATE|TIMESTAMP", declared_type) and storage_classes <= {"text"}:
        return SourceColumn(name, logical_type=types.UNKNOWN)
    if "text" in storage_classes or (not storage_classes and re.search("CHAR|CLOB|TEXT", declared_type)):
        return SourceColumn(name)
    if declared_type.startswith("BOOL"):
        return SourceColumn(name, logical_type=types.BOOLEAN)
    if re.search("DEC|NUMERIC|NUMBER|MONEY", declared_type):
        return SourceColumn(name, logical_type=_decimal_type(declared_type), may_grow=True)
    if "real" in storage_classes or re.search("REAL|FLOA|DOUB", declared_type):
        return SourceColumn(name, logical_type=types.DOUBLE)
    if storage_classes or "INT" in declared_type:
        return SourceColumn(name, logical_type=types.LONG)
    return SourceColumn(name, logical_type=types.UNKNOWN)


def _convert(values: Sequence[Any], source: SourceColumn) -> Sequence[Any] | pa.Array:
    """Numbers become text, so that they also fit a column that other rows have made text."""
    if source.arrow_type != pa.string() or set(map(type, values)) <= {str, type(None)}:
        return values
    if source.logical_type == types.LONG:
        return pa.array(values, pa.int64()).cast(pa.string())
    texts = _BOOLEAN_TEXTS if source.logical_type == types.BOOLEAN else _INFINITY_TEXTS
    return [value if value is None or type(value) is str else texts.get(repr(value), repr(value)) for value in values]


def _decimal_type(declared_type: str) -> types.ColumnType:
    size = _PRECISION_AND_SCALE.search(declared_type)
    if size is None:
        return DEFAULT_DECIMAL
    precision = int(size[1])
    scale = int(size[2] or 0)
    if 0 < precision <= types.MAX_PRECISION and scale <= precision:
        return types.decimal_type(precision, scale)
    return DEFAULT_DECIMAL
