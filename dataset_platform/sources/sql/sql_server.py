"""Reads from SQL Server. Types that ODBC would round or garble are selected as text."""

from datetime import datetime

import pyarrow as pa

from dataset_platform.db.sql_server import SqlServerEngine
from dataset_platform.schema import types
from dataset_platform.sources.pulls.row_writer import RowWriter, SourceColumn
from dataset_platform.sources.sql.reader import CursorValue, ResultColumn, Select, select_sql

_ARROW_TYPES = {
    "bit": pa.bool_(),
    "bigint": pa.int64(),
    "real": pa.float32(),
    "float": pa.float64(),
    **dict.fromkeys(["tinyint", "smallint", "int"], pa.int32()),
    **dict.fromkeys(["binary", "varbinary"], pa.binary()),
    **dict.fromkeys(["nchar", "nvarchar"], pa.string()),
}
_ROWVERSION = "timestamp"
"""What the catalog calls a rowversion."""
_MAX_NVARCHAR_LENGTH = 4000
_AS_TEXT = "CAST({0} AS NVARCHAR(MAX))"
_VARIANT_TYPE = "CAST(SQL_VARIANT_PROPERTY({0}, 'BaseType') AS SYSNAME)"
_VARIANT_AS_TEXT = (
    f"CASE WHEN {_VARIANT_TYPE} LIKE '%binary' THEN CONVERT(NVARCHAR(MAX), CAST({{0}} AS VARBINARY(8000)), 1)"
    f" WHEN {_VARIANT_TYPE} IN ('float', 'real') THEN CONVERT(NVARCHAR(40), CAST({{0}} AS FLOAT), 3)"
    f" WHEN {_VARIANT_TYPE} LIKE '%money' THEN CONVERT(NVARCHAR(40), CAST({{0}} AS MONEY), 2)"
    f" WHEN {_VARIANT_TYPE} LIKE '%date%' THEN CONVERT(NVARCHAR(40), {{0}}, 126) ELSE {_AS_TEXT} END"
)
_TEXT_TEMPLATES: dict[str, tuple[types.ColumnType | None, str]] = {
    "date": (types.DATE, "CONVERT(NVARCHAR(10), {0}, 23)"),
    **dict.fromkeys(["smalldatetime", "datetime", "datetime2"], (types.TIMESTAMP, "CONVERT(NVARCHAR(27), {0}, 126)")),
    "datetimeoffset": (
        types.TIMESTAMP_TZ,
        "CONVERT(NVARCHAR(27), CAST(SWITCHOFFSET({0}, '+00:00') AS DATETIME2(7)), 126) + N'Z'",
    ),
    "time": (None, "CAST({0} AS NVARCHAR(16))"),
    "uniqueidentifier": (None, "LOWER(CAST({0} AS NVARCHAR(36)))"),
    "sql_variant": (None, _VARIANT_AS_TEXT),
}
"""The types that are selected as text: the type that the text spells, and the SQL. Styles 23 and 126 are ISO 8601."""


def describe_result(engine: SqlServerEngine, select: Select) -> list[ResultColumn]:
    """Asks the server, since the driver cannot tell money from decimal, or a rowversion from bytes."""
    query_literal = "N" + engine.literal(select.sql())
    engine.execute(f"EXEC sys.sp_describe_first_result_set {query_literal}")
    columns = []
    for field in engine.cursor.fetchall():
        type_name = (field.system_type_name or "").partition("(")[0]
        columns.append(result_column(field.name, type_name, field.max_length, field.precision, field.scale))
    if any(column.database_type == _ROWVERSION for column in columns):
        engine.read_min_active_rowversion()
    return columns


def cursor_condition(name_sql: str, column: ResultColumn, start: CursorValue) -> str:
    return f"{name_sql} >= {cursor_literal(column.database_type, start)}"


def fetch(
    engine: SqlServerEngine, select: Select, columns: list[ResultColumn], cursor: str | None, writer: RowWriter
) -> None:
    writer.start([column.source for column in columns], cursor)
    if any(column.name == cursor and column.database_type == _ROWVERSION for column in columns):
        writer.max_next_start = engine.min_active_rowversion
    for batch in engine.fetch_batches(select_sql(engine, select, columns)):
        writer.write(batch)


def result_column(name: str, type_name: str, length: int, precision: int, scale: int) -> ResultColumn:
    """Maps one of SQL Server's types to ours."""
    if type_name in _ARROW_TYPES:
        return ResultColumn(SourceColumn(name, _ARROW_TYPES[type_name]), type_name)
    if type_name in ("decimal", "numeric", "money", "smallmoney"):
        template = f"CAST({{0}} AS DECIMAL({precision}, {scale}))"
        return ResultColumn(SourceColumn(name, pa.decimal128(precision, scale)), type_name, template)
    if type_name == _ROWVERSION:
        return ResultColumn(SourceColumn(name, pa.int64()), type_name, "CAST({0} AS BIGINT)")
    if type_name == "image":
        return ResultColumn(SourceColumn(name, pa.binary()), type_name, "CAST({0} AS VARBINARY(MAX))")
    if type_name in ("char", "varchar") and 0 < length <= _MAX_NVARCHAR_LENGTH:  # only the server knows the code page
        return ResultColumn(SourceColumn(name), type_name, f"CAST({{0}} AS NVARCHAR({length}))")
    logical_type, template = _TEXT_TEMPLATES.get(type_name, (None, _AS_TEXT))
    return ResultColumn(SourceColumn(name, logical_type=logical_type), type_name, template)


def cursor_literal(type_name: str, value: CursorValue) -> str:
    """Bare text would be read as the column's type: for `datetime` by the login's language, and from 1753 only."""
    if isinstance(value, int):
        return f"0x{max(value, 0):016X}" if type_name == _ROWVERSION else str(value)
    sql_type = "DATE"
    if isinstance(value, datetime):
        sql_type = "DATETIMEOFFSET" if value.tzinfo else "DATETIME2"
    return f"CAST('{value.isoformat()}' AS {sql_type})"
