"""Columns as OData sees them: its names, and its types."""

import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import unique_name
from dataset_platform.schema.types import LONG, ColumnType, struct_type

ROW_NUMBER = "_row"
"""A row's place in one version of the table, from 1. It is the key of a table that has no other."""
MAX_NAME_LENGTH = 128
PRIMITIVES = {
    "string": "Edm.String",
    "unknown": "Edm.String",
    "integer": "Edm.Int32",
    "long": "Edm.Int64",
    "float": "Edm.Single",
    "double": "Edm.Double",
    "decimal": "Edm.Decimal",
    "boolean": "Edm.Boolean",
    "date": "Edm.Date",
    "timestamp": "Edm.DateTimeOffset",
    "timestamp_tz": "Edm.DateTimeOffset",
    "binary": "Edm.Binary",
}
KEY_KINDS = PRIMITIVES.keys() - {"float", "double", "binary", "unknown"}
_FIRST = {"Lu", "Ll", "Lt", "Lm", "Lo", "Nl"}
_LATER = {*_FIRST, "Nd", "Mn", "Mc", "Pc"}


@dataclass(frozen=True)
class Property:
    name: str
    column: str
    type: ColumnType
    description: str | None = None


@dataclass(frozen=True)
class EntitySet:
    name: str
    description: str | None
    properties: dict[str, Property]
    key: tuple[Property, ...]


def entity_set(set_name: str, description: str | None, columns: Columns, key: Iterable[str]) -> EntitySet:
    named = zip(identifiers(columns), columns.values(), strict=True)
    by_column = {c.name: Property(name, c.name, c.stored_type, c.description) for name, c in named}
    if not (key := list(key)):
        key = [ROW_NUMBER]
        name = unique_name(ROW_NUMBER, {each.name for each in by_column.values()})
        by_column[ROW_NUMBER] = Property(name, ROW_NUMBER, LONG, "The row's place in this version of the table.")
    properties = {each.name: each for each in by_column.values()}
    return EntitySet(set_name, description, properties, tuple(by_column[name] for name in key))


def identifier(text: str) -> str:
    name = "".join(c if unicodedata.category(c) in _LATER else "_" for c in text)
    if not name or not (name[0] == "_" or unicodedata.category(name[0]) in _FIRST):
        name = f"_{name}"
    return name if len(name) <= MAX_NAME_LENGTH else name[: MAX_NAME_LENGTH - 8]


def identifiers(texts: Iterable[str]) -> list[str]:
    """A different one for each. A text that is one already stays as it is."""
    wanted = {text: identifier(text) for text in texts}
    taken = {text for text, name in wanted.items() if name == text}
    names = []
    for text, name in wanted.items():
        if name != text:
            name = unique_name(name if name not in taken else name[: MAX_NAME_LENGTH - 8], taken)
            taken.add(name)
        names.append(name)
    return names


def members(struct: ColumnType) -> dict[str, ColumnType]:
    return dict(zip(identifiers(struct.field_names), struct.children, strict=True))


def member_of(value: pl.Expr, struct: ColumnType, name: str) -> pl.Expr:
    """By its OData name. Polars would read a stored name such as * as a pattern."""
    return value.struct.rename_fields(identifiers(struct.field_names)).struct.field(name)


def is_collection(column_type: ColumnType) -> bool:
    return column_type.kind in ("array", "map")


def item_type(collection: ColumnType) -> ColumnType:
    """OData has neither maps nor collections of collections, so their items become structs."""
    if collection.kind == "map":
        return struct_type(list(zip(("key", "value"), collection.children, strict=True)))
    item = collection.children[0]
    return struct_type([("value", item)]) if is_collection(item) else item
