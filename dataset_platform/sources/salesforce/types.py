"""The column type of each field, and one spelling for each value, whichever API brought it."""

import polars as pl

from dataset_platform.schema.types import BOOLEAN, DATE, DOUBLE, LONG, MAX_PRECISION, TIMESTAMP_TZ, decimal_type
from dataset_platform.sources.pulls.growing_types import DEFAULT_DECIMAL, growing_type
from dataset_platform.sources.pulls.row_writer import SourceColumn
from dataset_platform.sources.salesforce.catalog import ObjectField

NUMBERS = ("int", "long", "double", "percent", "currency")
_MEANINGS = {
    "boolean": BOOLEAN,
    "int": LONG,
    "long": LONG,
    "double": DOUBLE,
    "percent": DOUBLE,
    "date": DATE,
    "datetime": TIMESTAMP_TZ,
}
_IN_UTC = r"^([0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2})(?:\.000|(\.[0-9]+))?(?:\+00:?00|Z)$"


def outlet_field(field: ObjectField) -> SourceColumn:
    if field.type != "currency":
        return SourceColumn(field.name, logical_type=_MEANINGS.get(field.type))
    is_stated = 0 < field.precision <= MAX_PRECISION and 0 <= field.scale <= field.precision
    means = decimal_type(field.precision, field.scale) if is_stated else DEFAULT_DECIMAL
    return SourceColumn(field.name, logical_type=means, may_grow=True)


def cells_of(field: ObjectField, text: pl.Series) -> pl.Series:
    text = text.replace("", None)
    if field.type in NUMBERS:
        return growing_type(DEFAULT_DECIMAL).normalize(text)
    if field.type in ("datetime", "anyType"):
        return text.str.replace(_IN_UTC, "${1}${2}Z")
    return text
