"""Discovers and pulls the entities of Business Central. Their names are [COMPANY/][PUBLISHER/GROUP/VERSION/]ENTITY."""

import re
from typing import Any

from dataset_platform.config.models.connections.apis import BusinessCentralConnection
from dataset_platform.config.models.pulls import BusinessCentralSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.sources.business_central.catalog import (
    COMPANIES,
    Company,
    Entity,
    choose_company,
    find_companies,
    list_companies,
    list_entities,
)
from dataset_platform.sources.business_central.client import BusinessCentralClient
from dataset_platform.sources.business_central.query import build_query, schema_version_params
from dataset_platform.sources.business_central.types import column_values, source_column
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.text import counted

STANDARD_API = "v2.0"
_CUSTOM_API = re.compile(r"(?:(?P<company>.+)/)?(?P<api>\w[\w.-]*/\w[\w.-]*/\w[\w.]*)")


def discover(context: ConnectionContext[BusinessCentralConnection], inside: str | None) -> list[DiscoveredObject]:
    """List an API's entities and, unless `inside` names a company, the companies."""
    with BusinessCentralClient(context) as client:
        companies = list_companies(client, STANDARD_API)
        named_company, api = _parse_prefix(client, companies, inside or "")
        entities = list_entities(client, api or STANDARD_API, {})

    objects = []
    if named_company is None:
        for company in companies:
            detail = f"{company.id} {company.display_name}".strip()
            objects.append(DiscoveredObject(_join_name(company.name, api), "company", detail))
    for name, entity in sorted(entities.items()):
        full_name = _join_name(named_company.name if named_company else None, api, name)
        objects.append(DiscoveredObject(full_name, "entity", counted(len(entity.fields), "field")))
    return objects


def declare(context: ConnectionContext[BusinessCentralConnection], name: str) -> tuple[str, dict[str, Any]]:
    """The dataset for an entity. It names even an only company, so that adding a second one does not break it."""
    prefix, _, entity_name = name.rpartition("/")
    with BusinessCentralClient(context) as client:
        companies = list_companies(client, STANDARD_API)
        named_company, api = _parse_prefix(client, companies, prefix)
        entity = _find_entity(list_entities(client, api or STANDARD_API, {}), entity_name)

    if entity.name == COMPANIES:
        company_name = None
    elif named_company:
        company_name = named_company.name
    elif context.connection.company:
        choose_company(client, companies, None)  # fails if the connection's company does not exist
        company_name = None
    elif len(companies) > 1:
        fix = f"Write COMPANY/{name}, or set {context.setting_name('company')}. See: dsp discover {context.name}"
        raise context.error("it has several companies", fix)
    else:
        company_name = choose_company(client, companies, None).name

    source = {"type": "business_central", "company": company_name, "api": api, "entity": entity.name}
    title = f"{named_company.name} {entity.name}" if named_company else entity.name
    return title, {"source": {key: value for key, value in source.items() if value}}


def pull(
    context: ConnectionContext[BusinessCentralConnection],
    source: BusinessCentralSource,
    options: ExtractOptions,
    writer: RowWriter,
) -> None:
    """Page through the entity, and write its fields as columns with the types from $metadata."""
    with BusinessCentralClient(context) as client:
        entity = _find_entity(list_entities(client, source.api, schema_version_params(source)), source.entity)
        query = build_query(source, entity, options)
        writer.start([source_column(field, source.decimal_scale) for field in query.fields], query.cursor)
        for page in client.pages(_entity_path(client, source, entity), query.params, source.page_size):
            records = page[: query.limit - writer.count] if query.limit else page
            try:
                columns = [column_values(field, records) for field in query.fields]
            except KeyError as error:
                fix = "If that persists, leave it out with source.columns."
                raise context.error(f"a record lacks {error.args[0]}, which was requested", fix) from None
            writer.write(columns)
            if writer.count == query.limit:
                break
        if client.page_size != source.page_size:
            writer.note(f"The server timed out, so pages shrank. Try source.page_size: {client.page_size}.")


def _parse_prefix(
    client: BusinessCentralClient, companies: list[Company], prefix: str
) -> tuple[Company | None, str | None]:
    """The company and the custom API in [COMPANY/][PUBLISHER/GROUP/VERSION].

    A company's name may have slashes too, as in A/S, so the whole prefix is first tried as a company.
    """
    custom_api = None if find_companies(companies, prefix) else _CUSTOM_API.fullmatch(prefix)
    company_name = custom_api["company"] if custom_api else prefix
    company = choose_company(client, companies, company_name) if company_name else None
    return company, custom_api["api"] if custom_api else None


def _find_entity(entities: dict[str, Entity], name: str) -> Entity:
    return entities[resolve_name(name, list(entities), "source.entity", "entity")]


def _entity_path(client: BusinessCentralClient, source: BusinessCentralSource, entity: Entity) -> str:
    if entity.name == COMPANIES:
        return f"{source.api}/{COMPANIES}"
    company = choose_company(client, list_companies(client, source.api), source.company)
    return f"{source.api}/{COMPANIES}({company.id})/{entity.name}"


def _join_name(*parts: str | None) -> str:
    return "/".join(part for part in parts if part)
