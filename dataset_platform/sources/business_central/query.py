"""A source's settings as OData query options. Every name in them comes from $metadata."""

import re
from dataclasses import dataclass
from datetime import date

from dataset_platform.config.models.pulls import BusinessCentralSource
from dataset_platform.errors import SourceError
from dataset_platform.sources.business_central.catalog import Entity, EntityField
from dataset_platform.sources.business_central.types import BLANKS
from dataset_platform.sources.pulls.options import ExtractOptions, resolve_name

_TEXT = r"'[^']*'"
_NUMBERS = ("Edm.Int16", "Edm.Int32", "Edm.Int64", "Edm.Decimal")


@dataclass(frozen=True)
class EntityQuery:
    columns: list[EntityField]
    cursor: str | None
    limit: int | None
    options: dict[str, str]


def schema_version(source: BusinessCentralSource) -> dict[str, str]:
    """It goes with $metadata too, since the version decides which fields are enums."""
    has_in = re.search(r"(?i)\sin\s*[(\[]", re.sub(_TEXT, "''", source.filter or ""))
    return {"$schemaversion": "2.1"} if has_in else {}


def query_for(source: BusinessCentralSource, entity: Entity, ask: ExtractOptions) -> EntityQuery:
    names = [_field(entity, name, "source.columns") for name in source.columns] or list(entity.properties)
    cursor = None if ask.cursor is None else _cursor(entity, ask.cursor)
    names = list(dict.fromkeys([*names, cursor.name] if cursor else names))
    limit = min(filter(None, (source.limit, ask.sample_rows)), default=None)
    conditions = [each for each in (_on_one_line(source.filter or ""), cursor and _since(cursor, ask)) if each]
    options = {
        "$select": ",".join(names),
        "$filter": " and ".join(f"({condition})" for condition in conditions),
        "$orderby": _order(source, entity, is_cut=limit is not None),
        "$top": str(limit or ""),
        **schema_version(source),
    }
    columns = [entity.properties[name] for name in names]
    return EntityQuery(columns, cursor.name if cursor else None, limit, {k: v for k, v in options.items() if v})


def _field(entity: Entity, wanted: str, setting: str) -> str:
    name = resolve_name(wanted, [*entity.properties, *entity.left_out], setting, "field")
    if name in entity.left_out:
        raise SourceError(f"{setting}: {name} is a stream or leads to another entity, so it cannot be pulled.")
    return name


def _cursor(entity: Entity, wanted: str) -> EntityField:
    cursor = entity.properties[_field(entity, wanted, "source.cursor")]
    if cursor.type not in (*BLANKS, *_NUMBERS):
        raise SourceError(f"source.cursor: {cursor.name} has type {cursor.type}. Use a number, a date or a timestamp.")
    return cursor


def _on_one_line(condition: str) -> str:
    return re.sub(rf"({_TEXT})|\s+", lambda found: found[1] or " ", condition).strip()


def _since(cursor: EntityField, ask: ExtractOptions) -> str | None:
    if ask.since is None:
        return None
    value = ask.since.value
    if isinstance(value, date) != (cursor.type in BLANKS):
        raise SourceError(f"source.cursor: the type of {cursor.name} has changed. Use refresh --full.")
    if not isinstance(value, date):
        return f"{cursor.name} ge {value}"
    day = value.isoformat()[:10]
    reached = f"{cursor.name} ge {day if cursor.type == 'Edm.Date' else f'{day}T{value:%H:%M:%S}Z'}"
    return f"{reached} or {cursor.name} eq {BLANKS[cursor.type]}" if ask.include_null_cursors else reached


def _order(source: BusinessCentralSource, entity: Entity, is_cut: bool) -> str:
    """Under a limit the key settles ties, so that each pull takes the same rows."""
    order: dict[str, str] = {}
    for name, _, direction in (each.partition(" ") for each in source.order):
        order.setdefault(_field(entity, name, "source.order"), direction.lower())
    for name in entity.key if is_cut else ():
        order.setdefault(name, "")
    return ",".join(f"{name} {direction}".strip() for name, direction in order.items())
