"""Turns Arrow data into Polars frames, for every format and query result that brings Arrow types."""

import polars as pl
import pyarrow as pa

from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.types import MAX_PRECISION


def to_polars(batch: pa.RecordBatch | pa.Table) -> pl.DataFrame:
    """The batch as a frame in the types of `polars_compatible_schema`. Each column is named by its position."""
    # PyArrow cannot decode a dictionary of string views, which is how Polars writes a categorical. So the first cast
    # converts the values of each dictionary, and the second decodes it.
    encoded = polars_compatible_schema(batch.schema, keeps_view_dictionaries=True)
    decoded = polars_compatible_schema(batch.schema)
    batch = batch.rename_columns(decoded.names)
    if batch.schema.types == decoded.types:  # the first cast would import PyArrow's compute functions
        return pl.DataFrame(batch)
    return pl.DataFrame(batch.cast(encoded).cast(decoded))


def polars_compatible_schema(schema: pa.Schema, *, keeps_view_dictionaries: bool = False) -> pa.Schema:
    """Types that hold the same values and that Polars accepts. Each column is named by its position.

    Rejects a type that has no such counterpart.
    """
    types = [
        _compatible_type(field.type, field.name, keeps_view_dictionaries=keeps_view_dictionaries) for field in schema
    ]
    return pa.schema([(str(position), arrow_type) for position, arrow_type in enumerate(types)])


def _compatible_type(arrow_type: pa.DataType, column: str, *, keeps_view_dictionaries: bool) -> pa.DataType:
    def convert(child: pa.DataType) -> pa.DataType:
        return _compatible_type(child, column, keeps_view_dictionaries=keeps_view_dictionaries)

    if pa.types.is_dictionary(arrow_type):
        holds_views = pa.types.is_string_view(arrow_type.value_type)
        value_type = pa.large_string() if holds_views else convert(arrow_type.value_type)
        if keeps_view_dictionaries and holds_views:
            return pa.dictionary(arrow_type.index_type, value_type)
        return value_type
    if pa.types.is_timestamp(arrow_type) and arrow_type.tz:
        return pa.timestamp(arrow_type.unit, "UTC")
    if pa.types.is_decimal(arrow_type):
        if arrow_type.precision > MAX_PRECISION:
            raise Rejected(Finding(f"has decimals of more than {MAX_PRECISION} digits, the limit", column=column))
        return pa.decimal128(arrow_type.precision, arrow_type.scale)
    if pa.types.is_union(arrow_type):
        raise Rejected(Finding("has a union type, which no table can store", column=column))
    if pa.types.is_map(arrow_type):
        return pa.map_(convert(arrow_type.key_type), convert(arrow_type.item_type))
    if pa.types.is_struct(arrow_type):
        return pa.struct([(field.name, convert(field.type)) for field in arrow_type])
    if pa.types.is_nested(arrow_type):
        return pa.large_list(convert(arrow_type.value_type))
    return arrow_type
