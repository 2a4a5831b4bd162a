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
    chosen_company,
    companies_of,
    entities_of,
    matching,
)
from dataset_platform.sources.business_central.client import BusinessCentralClient, open_client
from dataset_platform.sources.business_central.query import query_for, schema_version
from dataset_platform.sources.business_central.types import field_of, values_of
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.text import counted

STANDARD_API = "v2.0"
_CUSTOM_API = re.compile(r"(?:(?P<company>.+)/)?(?P<api>\w[\w.-]*/\w[\w.-]*/\w[\w.]*)")


def discover(access: ConnectionContext[BusinessCentralConnection], inside: str | None) -> list[DiscoveredObject]:
    with open_client(access) as client:
        companies = companies_of(client, STANDARD_API)
        company, api = _place(client, companies, inside or "")
        entities = entities_of(client, api or STANDARD_API, {})
    offers = [
        DiscoveredObject(_joined(each.name, api), "company", f"{each.id} {each.display_name}".strip())
        for each in ([] if company else companies)
    ]
    return offers + [
        DiscoveredObject(
            _joined(company.name if company else None, api, name), "entity", counted(len(entity.properties), "field")
        )
        for name, entity in sorted(entities.items())
    ]


def declare(access: ConnectionContext[BusinessCentralConnection], name: str) -> tuple[str, dict[str, Any]]:
    """Unless the connection has a company, the dataset states its own, so that a second one does not stop it."""
    place, _, wanted = name.rpartition("/")
    with open_client(access) as client:
        companies = companies_of(client, STANDARD_API)
        named, api = _place(client, companies, place)
        entity = _entity(entities_of(client, api or STANDARD_API, {}), wanted)
        if not (named or access.connection.company) and len(companies) > 1 and entity.name != COMPANIES:
            fix = f"Write COMPANY/{name}, or state {access.setting_name('company')}. See: dsp discover {access.name}"
            raise access.error("it has several companies", fix)
        company = None if entity.name == COMPANIES else named or chosen_company(client, companies, None)
    stated = company.name if company and (named or not access.connection.company) else None
    source = {"type": "business_central", "company": stated, "api": api, "entity": entity.name}
    title = f"{named.name} {entity.name}" if named else entity.name
    return title, {"source": {key: value for key, value in source.items() if value}}


def pull(
    access: ConnectionContext[BusinessCentralConnection],
    source: BusinessCentralSource,
    ask: ExtractOptions,
    outlet: RowWriter,
) -> None:
    with open_client(access) as client:
        entity = _entity(entities_of(client, source.api, schema_version(source)), source.entity)
        query = query_for(source, entity, ask)
        outlet.start([field_of(column, source.decimal_scale) for column in query.columns], query.cursor)
        for page in client.pages(_path(client, source, entity), query.options, source.page_size):
            records = page[: query.limit - outlet.count] if query.limit else page
            try:
                columns = [values_of(column, records) for column in query.columns]
            except KeyError as error:
                fix = "If that lasts, leave it out with source.columns."
                raise access.error(f"a record lacks {error.args[0]}, which was asked for", fix) from None
            outlet.write(columns)
            if outlet.count == query.limit:
                break
        if client.page_size != source.page_size:
            outlet.note(f"The server ran out of time, so pages shrank. Try source.page_size: {client.page_size}.")


def _place(client: BusinessCentralClient, companies: list[Company], place: str) -> tuple[Company | None, str | None]:
    """A company's name may have slashes too, as in A/S, so it is looked up first."""
    custom = None if matching(companies, place) else _CUSTOM_API.fullmatch(place)
    wanted, api = (custom["company"], custom["api"]) if custom else (place, None)
    return chosen_company(client, companies, wanted) if wanted else None, api


def _entity(entities: dict[str, Entity], wanted: str) -> Entity:
    return entities[resolve_name(wanted, list(entities), "source.entity", "entity")]


def _path(client: BusinessCentralClient, source: BusinessCentralSource, entity: Entity) -> str:
    if entity.name == COMPANIES:
        return f"{source.api}/{COMPANIES}"
    company = chosen_company(client, companies_of(client, source.api), source.company)
    return f"{source.api}/{COMPANIES}({company.id})/{entity.name}"


def _joined(*parts: str | None) -> str:
    return "/".join(filter(None, parts))
