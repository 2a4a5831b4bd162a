"""Discovers and pulls the entities of Business Central. Their names are [COMPANY/][PUBLISHER/GROUP/VERSION/]ENTITY."""

import re
from datetime import date
from typing import Any

from dataset_platform.config.models.connections.apis import BusinessCentralConnection
from dataset_platform.config.models.pulls import BusinessCentralSource
from dataset_platform.connections.context import ConnectionContext
from dataset_platform.errors import Advice, SourceError
from dataset_platform.sources.business_central.catalog import (
    COMPANIES,
    Company,
    Entity,
    EntityField,
    choose_company,
    find_companies,
    list_companies,
    list_entities,
)
from dataset_platform.sources.business_central.client import BusinessCentralClient
from dataset_platform.sources.business_central.lines import entity_pages
from dataset_platform.sources.business_central.types import BLANK_DATES, column_values, source_column
from dataset_platform.sources.connectors import DiscoveredObject
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.text import counted

STANDARD_API = "v2.0"
_CUSTOM_API = re.compile(r"(?:(?P<company>.+)/)?(?P<api>\w[\w.-]*/\w[\w.-]*/\w[\w.]*)")
_STRING_LITERAL = r"'[^']*'"
_FUNCTION_CALL = r"\b(?:contains|startswith|endswith|substring|indexof|tolower|toupper|trim|concat|length)\s*\("
_CURSOR_TYPES = (*BLANK_DATES, "Edm.Int16", "Edm.Int32", "Edm.Int64", "Edm.Decimal")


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
        schema_version = _schema_version_params(source)
        entity = _find_entity(list_entities(client, source.api, schema_version), source.entity)
        cursor = None if options.cursor is None else _cursor_field(entity, options.cursor)
        fields = _fields_to_pull(source, entity, cursor)
        fields = [field for field in fields if options.columns is None or field.name in options.columns]
        limit = min(filter(None, (source.limit, options.sample_rows)), default=None)
        query = {
            "$select": ",".join(field.name for field in fields),
            "$filter": _filter_condition(source, cursor, options),
            "$orderby": _order_by(source, entity, has_limit=limit is not None),
            "$top": str(limit or ""),
        }
        params = {name: value for name, value in query.items() if value} | schema_version
        writer.start([source_column(field, source.decimal_scale) for field in fields], cursor.name if cursor else None)
        for page in entity_pages(client, source, _entity_path(client, source, entity), params):
            records = page[: limit - writer.count] if limit else page
            try:
                columns = [column_values(field, records) for field in fields]
            except KeyError as error:
                fix = "If that persists, leave it out with source.columns."
                raise context.error(f"a record lacks {error.args[0]}, which was requested", fix) from None
            writer.write(columns)
            if writer.count == limit:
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


# The OData query. Every field name in it comes from $metadata.


def _fields_to_pull(source: BusinessCentralSource, entity: Entity, cursor: EntityField | None) -> list[EntityField]:
    """The fields of source.columns, or else all, and the cursor."""
    names = [_field_name(entity, name, "source.columns") for name in source.columns] or list(entity.fields)
    if cursor:
        names.append(cursor.name)
    return [entity.fields[name] for name in dict.fromkeys(names)]


def _filter_condition(source: BusinessCentralSource, cursor: EntityField | None, options: ExtractOptions) -> str:
    """The OData $filter, from source.filter and the watermark. It is empty if all rows are wanted."""
    conditions = [_on_one_line(source.filter or "")]
    if cursor:
        conditions.append(_cursor_condition(cursor, options))
        if options.until is not None:
            conditions.append(f"{cursor.name} le {_cursor_literal(cursor, options.until)}")
    return " and ".join(f"({condition})" for condition in conditions if condition)


def _schema_version_params(source: BusinessCentralSource) -> dict[str, str]:
    """`in` and nested functions need schema version 2.1. So does $metadata then, as the version decides the enums."""
    without_strings = re.sub(_STRING_LITERAL, "''", source.filter or "")
    uses_in = re.search(r"(?i)\sin\s*[(\[]", without_strings)
    nests_functions = re.search(rf"(?i){_FUNCTION_CALL}[^)]*{_FUNCTION_CALL}", without_strings)
    return {"$schemaversion": "2.1"} if uses_in or nests_functions else {}


def _field_name(entity: Entity, name: str, setting: str) -> str:
    """The entity's own spelling of a field that a setting names."""
    name = resolve_name(name, [*entity.fields, *entity.unsupported_fields], setting, "field")
    if name in entity.unsupported_fields:
        raise SourceError(f"{setting}: {name} is a stream or leads to another entity, so it cannot be pulled.")
    return name


def _cursor_field(entity: Entity, name: str) -> EntityField:
    cursor = entity.fields[_field_name(entity, name, "source.cursor")]
    if cursor.type not in _CURSOR_TYPES:
        raise SourceError(f"source.cursor: {cursor.name} has type {cursor.type}. Use a number, a date or a timestamp.")
    return cursor


def _cursor_condition(cursor: EntityField, options: ExtractOptions) -> str:
    """The condition for rows at or after the watermark. It is empty for a full pull."""
    if options.since is None:
        return ""
    condition = f"{cursor.name} ge {_cursor_literal(cursor, options.since.value)}"
    if options.include_null_cursors and cursor.type in BLANK_DATES:
        condition += f" or {cursor.name} eq {BLANK_DATES[cursor.type]}"
    return condition


def _cursor_literal(cursor: EntityField, value: int | date) -> str:
    if isinstance(value, date) != (cursor.type in BLANK_DATES):
        reason = f"source.cursor: the type of {cursor.name} has changed."
        raise SourceError(reason, advice=[Advice("full", "To start over")])
    if not isinstance(value, date):
        return str(value)
    day = value.isoformat()[:10]
    return day if cursor.type == "Edm.Date" else f"{day}T{value:%H:%M:%S}Z"


def _on_one_line(condition: str) -> str:
    """Collapse white space, except inside string literals."""
    return re.sub(rf"({_STRING_LITERAL})|\s+", lambda match: match[1] or " ", condition).strip()


def _order_by(source: BusinessCentralSource, entity: Entity, *, has_limit: bool) -> str:
    """With a limit, the entity's key breaks ties, so that each pull takes the same rows."""
    directions: dict[str, str] = {}
    for item in source.order:
        name, _, direction = item.partition(" ")
        directions.setdefault(_field_name(entity, name, "source.order"), direction.lower())
    if has_limit:
        for name in entity.key:
            directions.setdefault(name, "")
    return ",".join(f"{name} {direction}".strip() for name, direction in directions.items())
