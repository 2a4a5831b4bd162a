"""The Entity Data Model (EDM): a dataset's columns with OData's names and types, and their $metadata document."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from lxml import etree

from dataset_platform.catalog.numbered_table import ROW_NUMBER
from dataset_platform.config.project import DatasetSpec
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.names import unique_name
from dataset_platform.schema.types import LONG, ColumnType, struct_type

MAX_NAME_LENGTH = 128
_SHORTENED_NAME_LENGTH = MAX_NAME_LENGTH - 8
"""Leaves room for a suffix that makes the name unique."""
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
"""The kinds of column that OData allows in an entity key."""
_FIRST_CHARACTER_CATEGORIES = {"Lu", "Ll", "Lt", "Lm", "Lo", "Nl"}
_LATER_CHARACTER_CATEGORIES = {*_FIRST_CHARACTER_CATEGORIES, "Nd", "Mn", "Mc", "Pc"}
"""The Unicode categories of the characters that OData allows in a name."""

NAMESPACE = "DatasetPlatform"
_EDMX = "http://docs.oasis-open.org/odata/ns/edmx"
_EDM = "http://docs.oasis-open.org/odata/ns/edm"
_CORE = "Org.OData.Core.V1"
_VOCABULARY = f"https://oasis-tcs.github.io/odata-vocabularies/vocabularies/{_CORE}.xml"
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


@dataclass(frozen=True)
class Property:
    """A column under its OData name."""

    name: str
    column: str
    type: ColumnType
    description: str | None = None


@dataclass(frozen=True)
class EntitySet:
    """A table as OData describes it."""

    name: str
    description: str | None
    properties: dict[str, Property]
    key: tuple[Property, ...]


def entity_set_name(dataset: DatasetSpec) -> str:
    return identifier(dataset.config.external_label or dataset.id)


def entity_set(set_name: str, description: str | None, columns: Columns, key: Sequence[str]) -> EntitySet:
    """The entity set of these columns. Without a `key`, the row number is added as the key."""
    by_column = {}
    for name, column in zip(identifiers(columns), columns.values(), strict=True):
        by_column[column.name] = Property(name, column.name, column.stored_type, column.description)
    if not key:
        key = [ROW_NUMBER]
        name = unique_name(ROW_NUMBER, {prop.name for prop in by_column.values()})
        by_column[ROW_NUMBER] = Property(name, ROW_NUMBER, LONG, "The row's place in this version of the table.")
    properties = {prop.name: prop for prop in by_column.values()}
    return EntitySet(set_name, description, properties, tuple(by_column[name] for name in key))


def identifier(text: str) -> str:
    """The text as a valid OData name."""
    name = "".join(char if unicodedata.category(char) in _LATER_CHARACTER_CATEGORIES else "_" for char in text)
    starts_well = name.startswith("_") or (name and unicodedata.category(name[0]) in _FIRST_CHARACTER_CATEGORIES)
    if not starts_well:
        name = f"_{name}"
    return name if len(name) <= MAX_NAME_LENGTH else name[:_SHORTENED_NAME_LENGTH]


def identifiers(texts: Iterable[str]) -> list[str]:
    """A different OData name for each text. A text that is a valid name keeps it."""
    candidates = {text: identifier(text) for text in texts}
    taken = {text for text, name in candidates.items() if name == text}
    names = []
    for text, name in candidates.items():
        if name != text:
            name = unique_name(name[:_SHORTENED_NAME_LENGTH] if name in taken else name, taken)
            taken.add(name)
        names.append(name)
    return names


def members(struct: ColumnType) -> dict[str, ColumnType]:
    """The types of a struct's fields, by their OData names."""
    return dict(zip(identifiers(struct.field_names), struct.children, strict=True))


def member_of(value: pl.Expr, struct: ColumnType, name: str) -> pl.Expr:
    """A struct's field, by its OData name. Polars would read a stored name such as * as a pattern."""
    return value.struct.rename_fields(identifiers(struct.field_names)).struct.field(name)


def is_collection(column_type: ColumnType) -> bool:
    return column_type.kind in ("array", "map")


def item_type(collection: ColumnType) -> ColumnType:
    """OData has neither maps nor collections of collections, so their items become structs."""
    if collection.kind == "map":
        return struct_type(list(zip(("key", "value"), collection.children, strict=True)))
    item = collection.children[0]
    return struct_type([("value", item)]) if is_collection(item) else item


def metadata_document(entities: EntitySet) -> bytes:
    """The entity set in CSDL, the XML that `$metadata` returns."""
    root = etree.Element(f"{{{_EDMX}}}Edmx", Version="4.0", nsmap={"edmx": _EDMX})
    reference = etree.SubElement(root, f"{{{_EDMX}}}Reference", Uri=_VOCABULARY)
    etree.SubElement(reference, f"{{{_EDMX}}}Include", Namespace=_CORE)
    services = etree.SubElement(root, f"{{{_EDMX}}}DataServices")
    schema = etree.SubElement(services, f"{{{_EDM}}}Schema", Namespace=NAMESPACE, nsmap={None: _EDM})

    entity = _add_element(schema, "EntityType", Name=entities.name)
    key = _add_element(entity, "Key")
    for prop in entities.key:
        _add_element(key, "PropertyRef", Name=prop.name)
    for prop in entities.properties.values():
        facets = _facets(schema, prop.name, prop.type)
        if prop in entities.key:
            facets["Nullable"] = "false"
        _add_description(_add_element(entity, "Property", Name=prop.name, **facets), prop.description)

    container = _add_element(schema, "EntityContainer", Name=_unused_name(schema, "Container"))
    set_element = _add_element(container, "EntitySet", Name=entities.name, EntityType=f"{NAMESPACE}.{entities.name}")
    _add_description(set_element, entities.description)
    return bytes(etree.tostring(root, xml_declaration=True, encoding="utf-8", pretty_print=True))


def _facets(schema: Any, name: str, column_type: ColumnType) -> dict[str, str]:
    """The XML attributes that give a property's type. A struct's complex type is added to the schema."""
    if is_collection(column_type):
        item = _facets(schema, name, item_type(column_type))
        return item | {"Type": f"Collection({item['Type']})", "Nullable": "true"}
    if column_type.kind == "struct":
        complex_type = _add_element(schema, "ComplexType", Name=_unused_name(schema, f"{name[:100]}_type"))
        for member, child in members(column_type).items():
            _add_element(complex_type, "Property", Name=member, **_facets(schema, member, child))
        return {"Type": f"{NAMESPACE}.{complex_type.get('Name')}"}
    facets = {"Type": PRIMITIVES[column_type.kind]}
    if column_type.kind == "decimal":
        facets |= {"Precision": str(column_type.precision), "Scale": str(column_type.scale)}
    elif facets["Type"] == "Edm.DateTimeOffset":
        facets["Precision"] = "6"
    return facets


def _unused_name(schema: Any, name: str) -> str:
    return unique_name(name, {child.get("Name") for child in schema})


def _add_description(element: Any, text: str | None) -> None:
    if text:
        _add_element(element, "Annotation", Term=f"{_CORE}.Description", String=_NOT_IN_XML.sub("\ufffd", text))


def _add_element(parent: Any, tag: str, **attributes: str) -> Any:
    return etree.SubElement(parent, f"{{{_EDM}}}{tag}", attributes)
