"""Converts between column types and Polars dtypes."""

import polars as pl
from polars.datatypes import DataTypeClass

from dataset_platform.schema import types
from dataset_platform.schema.types import ColumnType

_DTYPE_BY_COLUMN_TYPE: dict[ColumnType, pl.DataType] = {
    types.STRING: pl.String(),
    types.INTEGER: pl.Int32(),
    types.LONG: pl.Int64(),
    types.FLOAT: pl.Float32(),
    types.DOUBLE: pl.Float64(),
    types.BOOLEAN: pl.Boolean(),
    types.DATE: pl.Date(),
    types.TIMESTAMP: pl.Datetime("us"),
    types.TIMESTAMP_TZ: pl.Datetime("us", "UTC"),
    types.BINARY: pl.Binary(),
}
_COLUMN_TYPE_BY_DTYPE: dict[object, ColumnType] = {
    **{type(dtype): column_type for column_type, dtype in _DTYPE_BY_COLUMN_TYPE.items()},
    **dict.fromkeys([pl.Int8, pl.Int16, pl.UInt8, pl.UInt16], types.INTEGER),
    **dict.fromkeys([pl.Categorical, pl.Enum, pl.Time, pl.Duration], types.STRING),
    pl.Null: types.UNKNOWN,
    pl.UInt32: types.LONG,
    pl.UInt64: types.decimal_type(20, 0),
    pl.Float16: types.FLOAT,
}


def dtype_of(column_type: ColumnType) -> pl.DataType:
    """The Polars dtype in which values of this column type are held."""
    match column_type.kind:
        case "decimal":
            return pl.Decimal(column_type.precision, column_type.scale)
        case "array":
            return pl.List(dtype_of(column_type.children[0]))
        case "map":
            return pl.Map(*map(dtype_of, column_type.children))
        case "struct":
            return pl.Struct({name: dtype_of(child) for name, child in column_type.fields.items()})
        case "unknown":
            return pl.String()
    return _DTYPE_BY_COLUMN_TYPE[column_type]


def column_type_of(dtype: pl.DataType | DataTypeClass) -> ColumnType:
    """The column type that stores values of `dtype`. Raises ValueError if there is none."""
    match dtype:
        case pl.Decimal():
            return types.decimal_type(dtype.precision or types.MAX_PRECISION, dtype.scale)
        case pl.Datetime():
            return types.TIMESTAMP_TZ if dtype.time_zone else types.TIMESTAMP
        case pl.Map():
            return ColumnType("map", children=(column_type_of(dtype.key), column_type_of(dtype.value)))
        case pl.List() | pl.Array():
            return ColumnType("array", children=(column_type_of(dtype.inner),))
        case pl.Struct():
            return types.struct_type([(field.name, column_type_of(field.dtype)) for field in dtype.fields])
    if dtype.base_type() not in _COLUMN_TYPE_BY_DTYPE:
        raise ValueError(f"no column type holds {dtype}")
    return _COLUMN_TYPE_BY_DTYPE[dtype.base_type()]
