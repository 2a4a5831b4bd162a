"""The $metadata document."""

import re
from typing import Any

from lxml import etree

from dataset_platform.schema.names import unique_name
from dataset_platform.schema.types import ColumnType
from dataset_platform.server.odata import edm

NAMESPACE = "DatasetPlatform"
_EDMX = "http://docs.oasis-open.org/odata/ns/edmx"
_EDM = "http://docs.oasis-open.org/odata/ns/edm"
_CORE = "Org.OData.Core.V1"
_VOCABULARY = f"https://oasis-tcs.github.io/odata-vocabularies/vocabularies/{_CORE}.xml"
_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def metadata_document(entities: edm.EntitySet) -> bytes:
    root = etree.Element(f"{{{_EDMX}}}Edmx", Version="4.0", nsmap={"edmx": _EDMX})
    reference = etree.SubElement(root, f"{{{_EDMX}}}Reference", Uri=_VOCABULARY)
    etree.SubElement(reference, f"{{{_EDMX}}}Include", Namespace=_CORE)
    services = etree.SubElement(root, f"{{{_EDMX}}}DataServices")
    schema = etree.SubElement(services, f"{{{_EDM}}}Schema", Namespace=NAMESPACE, nsmap={None: _EDM})

    entity = _add(schema, "EntityType", Name=entities.name)
    key = _add(entity, "Key")
    for each in entities.key:
        _add(key, "PropertyRef", Name=each.name)
    for each in entities.properties.values():
        facets = _facets(schema, each.name, each.type) | ({"Nullable": "false"} if each in entities.key else {})
        _describe(_add(entity, "Property", Name=each.name, **facets), each.description)

    container = _add(schema, "EntityContainer", Name=_unused(schema, "Container"))
    entity_set = _add(container, "EntitySet", Name=entities.name, EntityType=f"{NAMESPACE}.{entities.name}")
    _describe(entity_set, entities.description)
    return bytes(etree.tostring(root, xml_declaration=True, encoding="utf-8", pretty_print=True))


def _facets(schema: Any, name: str, column_type: ColumnType) -> dict[str, str]:
    """Adds the complex types that they refer to."""
    if edm.is_collection(column_type):
        item = _facets(schema, name, edm.item_type(column_type))
        return item | {"Type": f"Collection({item['Type']})", "Nullable": "true"}
    if column_type.kind == "struct":
        complex_type = _add(schema, "ComplexType", Name=_unused(schema, f"{name[:100]}_type"))
        for member, child in edm.members(column_type).items():
            _add(complex_type, "Property", Name=member, **_facets(schema, member, child))
        return {"Type": f"{NAMESPACE}.{complex_type.get('Name')}"}
    facets = {"Type": edm.PRIMITIVES[column_type.kind]}
    if column_type.kind == "decimal":
        return facets | {"Precision": str(column_type.precision), "Scale": str(column_type.scale)}
    return facets | ({"Precision": "6"} if facets["Type"] == "Edm.DateTimeOffset" else {})


def _unused(schema: Any, name: str) -> str:
    return unique_name(name, {child.get("Name") for child in schema})


def _describe(element: Any, text: str | None) -> None:
    if text:
        _add(element, "Annotation", Term=f"{_CORE}.Description", String=_NOT_IN_XML.sub("\ufffd", text))


def _add(parent: Any, tag: str, **attributes: str) -> Any:
    return etree.SubElement(parent, f"{{{_EDM}}}{tag}", attributes)
