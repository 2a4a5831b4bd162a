"""What an environment has: its companies, and each API's entities and fields as $metadata describes them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lxml import etree

from dataset_platform.sources.business_central.client import BusinessCentralClient
from dataset_platform.text import quoted

COMPANIES = "companies"
"""The entity that lists the companies. It is the only one that is not inside a company."""
ENUM = "enum"
MAX_COMPANIES_SHOWN = 20
_EDM = "{http://docs.oasis-open.org/odata/ns/edm}"


@dataclass(frozen=True)
class Company:
    """One company of the environment."""

    id: str
    name: str
    display_name: str


@dataclass(frozen=True)
class EntityField:
    """A field of an entity. OData calls it a property."""

    name: str
    type: str
    """An OData type such as Edm.Date or Collection(…), or ENUM."""
    precision: int | None
    scale: int | None
    """None if it is variable."""


@dataclass(frozen=True)
class Entity:
    """An entity set, such as customers."""

    name: str
    key: tuple[str, ...]
    fields: dict[str, EntityField]
    unsupported_fields: tuple[str, ...]
    """Streams and navigation properties, which cannot be pulled."""


def list_companies(client: BusinessCentralClient, api: str) -> list[Company]:
    return [
        Company(str(record["id"]), str(record["name"]), str(record.get("displayName") or ""))
        for page in client.pages(f"{api}/{COMPANIES}", {})
        for record in page
    ]


def find_companies(companies: list[Company], name: str) -> list[Company]:
    """Match by id, then name, then display name, which a copy of a company often shares. Exact case comes first.

    The name is matched here and never sent, so it needs no escaping.
    """
    for attribute in ("id", "name", "display_name"):
        for normalize in (str, str.casefold):
            matches = [company for company in companies if normalize(getattr(company, attribute)) == normalize(name)]
            if matches:
                return matches
    return []


def choose_company(client: BusinessCentralClient, companies: list[Company], name: str | None) -> Company:
    """The company of this name, or else the connection's, or else the only one. Fails rather than guess."""
    context = client.context
    if not companies:
        raise context.error("its application sees no company", "Check its permission sets in Business Central.")
    if name is None:
        name = context.resolve_optional(context.connection.company)
    matches = companies if name is None else find_companies(companies, name)
    if len(matches) == 1:
        return matches[0]

    candidates = matches or companies
    choices = ", ".join(quoted(context.redact(company.name)) for company in candidates[:MAX_COMPANIES_SHOWN])
    if len(candidates) > MAX_COMPANIES_SHOWN:
        choices += ", …"
    if name is None:
        fix = f"Set source.company or {context.setting_name('company')} to one of {choices}."
        raise context.error("it has several companies", fix)
    reason = "several companies have the display name" if matches else "it has no company"
    raise context.error(f'{reason} "{name}"', f"Use one of {choices}.")


def list_entities(client: BusinessCentralClient, api: str, params: Mapping[str, str]) -> dict[str, Entity]:
    """The API's entities by name."""
    context = client.context
    fix = f"Check {context.setting_name('base_url')}, and the name of the API."
    parser = etree.XMLParser(resolve_entities=False, no_network=True, load_dtd=False)
    try:
        root = etree.fromstring(client.metadata(api, params), parser)
    except etree.XMLSyntaxError as error:
        raise context.error("its $metadata is not valid XML", fix, error) from None
    if root.getroottree().docinfo.doctype or root.find(f".//{_EDM}Schema") is None:
        raise context.error("its $metadata is not a schema of OData 4", fix)

    types = _types_by_qualified_name(root)
    entities = [
        _parse_entity(element.get("Name"), types[element.get("EntityType")], types)
        for element in root.iter(f"{_EDM}EntitySet")
        if element.get("EntityType") in types
    ]
    return {entity.name: entity for entity in entities}


def _types_by_qualified_name(root: Any) -> dict[str, Any]:
    """The XML elements of entity and enum types, each under its schema's namespace and alias."""
    types = {}
    for schema in root.iter(f"{_EDM}Schema"):
        for prefix in filter(None, (schema.get("Namespace"), schema.get("Alias"))):
            for element in schema.iterchildren(f"{_EDM}EntityType", f"{_EDM}EnumType"):
                types[f"{prefix}.{element.get('Name')}"] = element
    return types


def _parse_entity(name: str, entity_type: Any, types: Mapping[str, Any]) -> Entity:
    hierarchy: list[Any] = []  # base types first
    current = entity_type
    while current is not None and current not in hierarchy:
        hierarchy.insert(0, current)
        current = types.get(current.get("BaseType"))

    def elements(path: str) -> list[Any]:
        return [child for element in hierarchy for child in element.iterfind(path)]

    fields = [_parse_field(element, types) for element in elements(f"{_EDM}Property")]
    streams = [field.name for field in fields if field.type == "Edm.Stream"]
    navigation_properties = [element.get("Name") for element in elements(f"{_EDM}NavigationProperty")]
    return Entity(
        name,
        key=tuple(element.get("Name") for element in elements(f"{_EDM}Key/{_EDM}PropertyRef")),
        fields={field.name: field for field in fields if field.name not in streams},
        unsupported_fields=(*streams, *navigation_properties),
    )


def _parse_field(element: Any, types: Mapping[str, Any]) -> EntityField:
    type_name = element.get("Type", "")
    is_enum = type_name in types and types[type_name].tag == f"{_EDM}EnumType"
    precision = element.get("Precision", "")
    scale = element.get("Scale", "")
    return EntityField(
        name=element.get("Name"),
        type=ENUM if is_enum else type_name,
        precision=int(precision) if precision.isdecimal() else None,
        scale=int(scale) if scale.isdecimal() else None,
    )
