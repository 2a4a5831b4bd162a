"""An API's entities and their fields, as its $metadata describes them.

An environment's companies. A name is matched here and never sent, so any name is safe.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from lxml import etree

from dataset_platform.sources.business_central.client import BusinessCentralClient
from dataset_platform.text import quoted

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


COMPANIES = "companies"
_MOST_SHOWN = 20


@dataclass(frozen=True)
class Company:
    id: str
    name: str
    display_name: str


def companies_of(client: BusinessCentralClient, api: str) -> list[Company]:
    return [
        Company(str(record["id"]), str(record["name"]), str(record.get("displayName") or ""))
        for page in client.pages(f"{api}/{COMPANIES}", {})
        for record in page
    ]


def matching(companies: list[Company], wanted: str) -> list[Company]:
    """Names are unique, while a copy of a company often keeps its display name. So those count last."""
    for key in ("id", "name", "display_name"):
        for form in (str, str.casefold):
            if found := [company for company in companies if form(getattr(company, key)) == form(wanted)]:
                return found
    return []


def chosen_company(client: BusinessCentralClient, companies: list[Company], stated: str | None) -> Company:
    """The stated one, or the connection's, or the only one."""
    access = client.access
    if not companies:
        raise access.error("its application sees no company", "Check its permission sets in Business Central.")
    wanted = access.resolve_optional(access.connection.company) if stated is None else stated
    found = companies if wanted is None else matching(companies, wanted)
    if len(found) == 1:
        return found[0]
    names = [quoted(access.redact(company.name)) for company in found or companies]
    choices = ", ".join(names[:_MOST_SHOWN]) + ", …" * (len(names) > _MOST_SHOWN)
    if wanted is None:
        fix = f"State one of {choices} as source.company or {access.setting_name('company')}."
        raise access.error("it has several companies", fix)
    reason = "several companies have the display name" if found else "it has no company"
    raise access.error(f'{reason} "{wanted}"', f"Use one of {choices}.")
