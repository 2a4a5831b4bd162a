"""Maps Salesforce's types to column types, and normalizes values so that REST and Bulk give the same text."""

import polars as pl

from dataset_platform.schema.types import BOOLEAN, DATE, DOUBLE, LONG, MAX_PRECISION, TIMESTAMP_TZ, decimal_type
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL, GrowingDecimal
from dataset_platform.sources.pulls.row_writer import SourceColumn
from dataset_platform.sources.salesforce.catalog import ObjectField

NUMBER_TYPES = ("int", "long", "double", "percent", "currency")
_COLUMN_TYPES = {
    "boolean": BOOLEAN,
    "int": LONG,
    "long": LONG,
    "double": DOUBLE,
    "percent": DOUBLE,
    "date": DATE,
    "datetime": TIMESTAMP_TZ,
}
_UTC_TIMESTAMP = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.000|(\.[0-9]+))?(?:\+00:?00|Z)$"


def source_column(field: ObjectField) -> SourceColumn:
    """The column for a field. A currency may hold more digits than it declares. Unknown types stay text."""
    if field.type != "currency":
        return SourceColumn(field.name, logical_type=_COLUMN_TYPES.get(field.type))
    has_valid_precision = 0 < field.precision <= MAX_PRECISION and 0 <= field.scale <= field.precision
    logical_type = decimal_type(field.precision, field.scale) if has_valid_precision else DEFAULT_DECIMAL
    return SourceColumn(field.name, logical_type=logical_type, may_grow=True)


def column_values(field: ObjectField, values: pl.Series) -> pl.Series:
    """The field's text with "" as null, and with one format for numbers and for timestamps."""
    values = values.replace("", None)
    if field.type in NUMBER_TYPES:
        return GrowingDecimal(DEFAULT_DECIMAL).normalize(values)
    if field.type in ("datetime", "anyType"):
        return values.str.replace(_UTC_TIMESTAMP, "${1}${2}Z")
    return values
