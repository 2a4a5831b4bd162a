"""Maps OData types to column types, and a field's JSON values to text that the load can cast."""

import re
from collections.abc import Sequence
from typing import Any

import polars as pl

from dataset_platform.readers.json.codec import json_as_text
from dataset_platform.schema.types import (
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    LONG,
    MAX_PRECISION,
    TIMESTAMP_TZ,
    decimal_type,
)
from dataset_platform.sources.business_central.catalog import ENUM, EntityField
from dataset_platform.sources.pulls.row_writer import SourceColumn

BLANK_DATES = {"Edm.Date": "0001-01-01", "Edm.DateTimeOffset": "0001-01-01T00:00:00Z"}
"""For each temporal type, the value that Business Central uses instead of null."""
_BLANK_DATE_PATTERN = r"^0001-01-01(?:T00:00(?::00(?:\.0+)?)?(?:Z|[+-]00:00)?)?$"
_ENUM_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4}|00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4})_")
_COLUMN_TYPES = {
    "Edm.Byte": INTEGER,
    "Edm.SByte": INTEGER,
    "Edm.Int16": INTEGER,
    "Edm.Int32": INTEGER,
    "Edm.Int64": LONG,
    "Edm.Single": DOUBLE,
    "Edm.Double": DOUBLE,
    "Edm.Boolean": BOOLEAN,
    "Edm.Date": DATE,
    "Edm.DateTimeOffset": TIMESTAMP_TZ,
}


def source_column(field: EntityField, default_scale: int) -> SourceColumn:
    """The column for a field. `default_scale` is for decimals whose scale is variable. Unknown types stay text."""
    if field.type != "Edm.Decimal":
        return SourceColumn(field.name, logical_type=_COLUMN_TYPES.get(field.type))
    precision = field.precision or MAX_PRECISION
    if field.scale is not None and field.scale <= precision <= MAX_PRECISION:
        return SourceColumn(field.name, logical_type=decimal_type(precision, field.scale))
    return SourceColumn(field.name, logical_type=decimal_type(MAX_PRECISION, default_scale), may_grow=True)


def column_values(field: EntityField, records: Sequence[dict[str, Any]]) -> pl.Series:
    """The field's values as text, with blank dates as null and enums unescaped. KeyError if a record lacks it."""
    values = pl.Series([json_as_text(record[field.name]) for record in records], dtype=pl.String)
    if field.type in BLANK_DATES:
        is_blank = values.str.contains(_BLANK_DATE_PATTERN).fill_null(value=False)
        return values.set(is_blank, None)
    if field.type == ENUM:
        return values.replace({member: _unescape_enum(member) for member in values.drop_nulls().unique()})
    return values


def _unescape_enum(member: str) -> str:
    """In_x0020_Progress becomes "In Progress". Escaped surrogate pairs are joined into one character."""
    text = _ENUM_ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), member)
    return text.encode("utf-16", "surrogatepass").decode("utf-16")
