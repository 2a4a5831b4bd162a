"""Turns Arrow data into Polars frames, for every format and query result that brings Arrow types."""

import pyarrow as pa

from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.types import MAX_PRECISION


def polars_compatible_schema(schema: pa.Schema) -> pa.Schema:
    """Types that hold the same values and that Polars accepts. Each column is named by its position."""
    return pa.schema(
        [(str(position), _compatible_type(field.type, field.name)) for position, field in enumerate(schema)]
    )


def _compatible_type(arrow_type: pa.DataType, column: str) -> pa.DataType:
    if pa.types.is_dictionary(arrow_type):
        return _compatible_type(arrow_type.value_type, column)
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        return pa.timestamp(arrow_type.unit, "UTC")
    if pa.types.is_decimal(arrow_type):
        if arrow_type.precision > MAX_PRECISION:
            raise Rejected(Finding(f"has decimals of more than {MAX_PRECISION} digits, the limit", column=column))
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    if pa.types.is_map(arrow_type):
        return pa.map_(_compatible_type(arrow_type.key_type, column), _compatible_type(arrow_type.item_type, column))
    if pa.types.is_struct(arrow_type):
        return pa.struct([(field.name, _compatible_type(field.type, column)) for field in arrow_type])
    if pa.types.is_nested(arrow_type):
        return pa.large_list(_compatible_type(arrow_type.value_type, column))
    return arrow_type
