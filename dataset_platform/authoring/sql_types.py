"""The column type that holds every value of a SQL type."""

from sqlglot import exp

from dataset_platform.schema import types
from dataset_platform.schema.types import ColumnType

_SIZED_TEXT = "CHAR NCHAR VARCHAR NVARCHAR BPCHAR"
_OTHER_TEXT = "TEXT TINYTEXT MEDIUMTEXT LONGTEXT UUID ENUM SET JSON JSONB XML INET TIME TIMETZ INTERVAL"
_BY_NAME = {
    name: column_type
    for column_type, names in {
        types.STRING: f"{_SIZED_TEXT} {_OTHER_TEXT}",
        types.INTEGER: "TINYINT UTINYINT SMALLINT USMALLINT MEDIUMINT UMEDIUMINT INT SERIAL SMALLSERIAL YEAR",
        types.LONG: "UINT BIGINT BIGSERIAL",
        types.decimal_type(20, 0): "UBIGINT",
        types.decimal_type(19, 4): "MONEY SMALLMONEY",
        types.DOUBLE: "FLOAT DOUBLE",  # FLOAT has 64 bits in some databases and 32 in others
        types.BOOLEAN: "BOOLEAN",
        types.DATE: "DATE",
        types.TIMESTAMP: "TIMESTAMP TIMESTAMPNTZ DATETIME DATETIME2 SMALLDATETIME",
        types.TIMESTAMP_TZ: "TIMESTAMPTZ TIMESTAMPLTZ",
        types.BINARY: "BINARY VARBINARY BLOB TINYBLOB MEDIUMBLOB LONGBLOB IMAGE ROWVERSION",
    }.items()
    for name in names.split()
}


def _map_sql_type(sql: exp.DataType, dialect: str) -> tuple[ColumnType | None, int | None]:
    """The type, if there is one, and for text its greatest length."""
    name = sql.this.name
    sizes = [int(size.name) for size in sql.expressions if size.name.isdecimal()]
    if name in ("DECIMAL", "UDECIMAL"):
        scale = sizes[1] if sizes[1:] else 0
        is_held = bool(sizes) and scale <= sizes[0] <= types.MAX_PRECISION
        return (types.decimal_type(sizes[0], scale) if is_held else None), None
    if (name == "BIT" and sizes in ([], [1])) or (name == "TINYINT" and sizes == [1]):
        return types.BOOLEAN, None
    if name == "DATE" and dialect == "oracle":
        return types.TIMESTAMP, None
    if name == "INT" and dialect in ("sqlite", "snowflake", "oracle"):
        return types.LONG, None
    if name == "ARRAY" and sql.expressions and (element := _map_sql_type(sql.expressions[0], dialect)[0]):
        return ColumnType("array", children=(element,)), None
    return _BY_NAME.get(name), (sizes[0] if sizes and name in _SIZED_TEXT.split() else None)
