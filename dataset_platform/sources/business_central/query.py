"""Turns a source's settings into OData query options. Every field name in them comes from $metadata."""

import re
from dataclasses import dataclass
from datetime import date

from dataset_platform.config.models.pulls import BusinessCentralSource
from dataset_platform.errors import Advice, SourceError
from dataset_platform.sources.business_central.catalog import Entity, EntityField
from dataset_platform.sources.business_central.types import BLANK_DATES
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name

_STRING_LITERAL = r"'[^']*'"
_CURSOR_TYPES = (*BLANK_DATES, "Edm.Int16", "Edm.Int32", "Edm.Int64", "Edm.Decimal")


@dataclass(frozen=True)
class EntityQuery:
    """What one pull requests from an entity."""

    fields: list[EntityField]
    cursor: str | None
    limit: int | None
    params: dict[str, str]
    """The OData query options, such as $select and $filter."""


def build_query(source: BusinessCentralSource, entity: Entity, options: ExtractOptions) -> EntityQuery:
    names = [_field_name(entity, name, "source.columns") for name in source.columns] or list(entity.fields)
    conditions = [_on_one_line(source.filter or "")]
    cursor = None
    if options.cursor is not None:
        cursor = _cursor_field(entity, options.cursor)
        names.append(cursor.name)
        conditions.append(_cursor_condition(cursor, options))
    names = list(dict.fromkeys(names))
    limit = min(filter(None, (source.limit, options.sample_rows)), default=None)
    params = {
        "$select": ",".join(names),
        "$filter": " and ".join(f"({condition})" for condition in conditions if condition),
        "$orderby": _order_by(source, entity, has_limit=limit is not None),
        "$top": str(limit or ""),
        **schema_version_params(source),
    }
    return EntityQuery(
        fields=[entity.fields[name] for name in names],
        cursor=cursor.name if cursor else None,
        limit=limit,
        params={name: value for name, value in params.items() if value},
    )


def schema_version_params(source: BusinessCentralSource) -> dict[str, str]:
    """The `in` operator needs schema version 2.1. $metadata needs it too, because the version decides the enums."""
    without_strings = re.sub(_STRING_LITERAL, "''", source.filter or "")
    uses_in = re.search(r"(?i)\sin\s*[(\[]", without_strings)
    return {"$schemaversion": "2.1"} if uses_in else {}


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
    value = options.since.value
    if isinstance(value, date) != (cursor.type in BLANK_DATES):
        reason = f"source.cursor: the type of {cursor.name} has changed."
        raise SourceError(reason, advice=[Advice("full", "To start over")])
    if not isinstance(value, date):
        return f"{cursor.name} ge {value}"

    day = value.isoformat()[:10]
    literal = day if cursor.type == "Edm.Date" else f"{day}T{value:%H:%M:%S}Z"
    condition = f"{cursor.name} ge {literal}"
    if options.include_null_cursors:
        condition += f" or {cursor.name} eq {BLANK_DATES[cursor.type]}"
    return condition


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
