"""The type that each field gets, and its values as text that the load casts."""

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

BLANKS = {"Edm.Date": "0001-01-01", "Edm.DateTimeOffset": "0001-01-01T00:00:00Z"}
_BLANK = r"^0001-01-01(?:T00:00(?::00(?:\.0+)?)?(?:Z|[+-]00:00)?)?$"
_ESCAPE = re.compile(r"_x([0-9A-Fa-f]{4}|00(?:0[0-9A-Fa-f]|10)[0-9A-Fa-f]{4})_")
_TYPES = {
    **dict.fromkeys(["Edm.Byte", "Edm.SByte", "Edm.Int16", "Edm.Int32"], INTEGER),
    "Edm.Int64": LONG,
    "Edm.Single": DOUBLE,
    "Edm.Double": DOUBLE,
    "Edm.Boolean": BOOLEAN,
    "Edm.Date": DATE,
    "Edm.DateTimeOffset": TIMESTAMP_TZ,
}


def field_of(column: EntityField, variable_scale: int) -> SourceColumn:
    if column.type != "Edm.Decimal":
        return SourceColumn(column.name, logical_type=_TYPES.get(column.type))
    precision = column.precision or MAX_PRECISION
    if column.scale is not None and column.scale <= precision <= MAX_PRECISION:
        return SourceColumn(column.name, logical_type=decimal_type(precision, column.scale))
    return SourceColumn(column.name, logical_type=decimal_type(MAX_PRECISION, variable_scale), may_grow=True)


def values_of(column: EntityField, records: Sequence[dict[str, Any]]) -> pl.Series:
    """Raises KeyError if a record lacks the field."""
    text = pl.Series([json_as_text(record[column.name]) for record in records], dtype=pl.String)
    if column.type in BLANKS:
        return text.set(text.str.contains(_BLANK).fill_null(False), None)
    if column.type == ENUM:
        return text.replace({member: _unescaped(member) for member in text.drop_nulls().unique()})
    return text


def _unescaped(member: str) -> str:
    halves = _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), member)
    return halves.encode("utf-16", "surrogatepass").decode("utf-16")
