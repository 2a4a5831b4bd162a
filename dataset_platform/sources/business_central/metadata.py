"""An API's entities and their fields, as its $metadata describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lxml import etree

from dataset_platform.sources.business_central.client import BusinessCentralClient

ENUM = "enum"
_EDM = "{http://docs.oasis-open.org/odata/ns/edm}"


@dataclass(frozen=True)
class EntityField:
    name: str
    type: str
    """As in Edm.Date or Collection(…), or ENUM."""
    precision: int | None
    scale: int | None
    """None if it is variable."""


@dataclass(frozen=True)
class Entity:
    name: str
    key: tuple[str, ...]
    properties: dict[str, EntityField]
    left_out: tuple[str, ...]
    """Streams and navigation properties."""


def entities_of(client: BusinessCentralClient, api: str, options: Mapping[str, str]) -> dict[str, Entity]:
    access = client.access
    fix = f"Check {access.setting_name('base_url')}, and the name of the API."
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
    try:
        root = etree.fromstring(client.metadata(api, options), parser)
    except etree.XMLSyntaxError as error:
        raise access.error("its $metadata is not valid XML", fix, error) from None
    if root.getroottree().docinfo.doctype or root.find(f".//{_EDM}Schema") is None:
        raise access.error("its $metadata is not a schema of OData 4", fix)
    types = {
        f"{prefix}.{element.get('Name')}": element
        for schema in root.iter(f"{_EDM}Schema")
        for prefix in filter(None, (schema.get("Namespace"), schema.get("Alias")))
        for element in schema.iterchildren(f"{_EDM}EntityType", f"{_EDM}EnumType")
    }
    return {
        each.get("Name"): _entity(each.get("Name"), types[each.get("EntityType")], types)
        for each in root.iter(f"{_EDM}EntitySet")
        if each.get("EntityType") in types
    }


def _entity(name: str, own_type: Any, types: Mapping[str, Any]) -> Entity:
    lineage = [own_type]
    while (base := types.get(lineage[0].get("BaseType"))) is not None and base not in lineage:
        lineage.insert(0, base)

    def children(path: str) -> list[Any]:
        return [child for element in lineage for child in element.iterfind(path)]

    properties = [_property(element, types) for element in children(f"{_EDM}Property")]
    streams = [each.name for each in properties if each.type == "Edm.Stream"]
    return Entity(
        name,
        key=tuple(each.get("Name") for each in children(f"{_EDM}Key/{_EDM}PropertyRef")),
        properties={each.name: each for each in properties if each.name not in streams},
        left_out=(*streams, *(each.get("Name") for each in children(f"{_EDM}NavigationProperty"))),
    )


def _property(element: Any, types: Mapping[str, Any]) -> EntityField:
    kind = element.get("Type", "")
    is_enum = kind in types and types[kind].tag == f"{_EDM}EnumType"
    precision, scale = (element.get(facet, "") for facet in ("Precision", "Scale"))
    return EntityField(
        element.get("Name"),
        ENUM if is_enum else kind,
        int(precision) if precision.isdecimal() else None,
        int(scale) if scale.isdecimal() else None,
    )
