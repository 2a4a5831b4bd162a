"""Columns as a Delta schema, and back. Labels and descriptions live in each field's metadata."""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dataset_platform.schema import types
from dataset_platform.schema.columns import BATCH, Column, Columns
from dataset_platform.schema.types import ColumnType

_DELTA_NAMES = {"timestamp": "timestamp_ntz", "timestamp_tz": "timestamp", "unknown": "string"}
_SMALL_INTEGERS = ("byte", "short")
_OUR_NAMES = {"timestamp_ntz": "timestamp", "timestamp": "timestamp_tz"} | dict.fromkeys(_SMALL_INTEGERS, "integer")


def schema_string(columns: Columns, old_schema: str | None = None) -> str:
    """Fields keep the metadata that other tools gave them in `old_schema`, at any depth."""
    comments = foreign_comments(old_schema) if old_schema else {}
    fields = [
        _field(column.name, column.stored_type, _metadata(column, comments.get(column.name)))
        for column in columns.values()
    ]
    schema = {"type": "struct", "fields": [*fields, _field(BATCH, types.LONG, {})]}
    if old_schema:
        _keep_foreign_metadata(schema, json.loads(old_schema), is_top=True)
    return json.dumps(schema)


def foreign_comments(schema: str) -> dict[str, str]:
    """By column, the comments that did not come from the YAML."""
    metadata = {field["name"]: field["metadata"] for field in json.loads(schema)["fields"]}
    return {
        name: each["comment"]
        for name, each in metadata.items()
        if "comment" in each and each.get("dsp.comment") != _digest(each["comment"])
    }


def columns_from_schema(schema: str) -> Columns:
    return {
        field["name"]: Column(
            name=field["name"],
            type=None if field["metadata"].get("dsp.untyped") else _with_unknowns(field),
            header=field["metadata"].get("dsp.header"),
            declared_label=field["metadata"].get("dsp.label"),
            description=field["metadata"].get("comment"),
            tags=tuple(json.loads(field["metadata"].get("dsp.tags", "[]"))),
        )
        for field in json.loads(schema)["fields"]
        if field["name"] != BATCH
    }


def has_naive_timestamp(column_type: ColumnType) -> bool:
    return column_type == types.TIMESTAMP or any(map(has_naive_timestamp, column_type.children))


def has_small_integers(schema: str) -> bool:
    """Only other tools declare them. They are read as `integer`, and the next commit widens them to that."""

    def is_in(delta: Any) -> bool:
        if isinstance(delta, str):
            return delta in _SMALL_INTEGERS
        children = [field["type"] for field in delta.get("fields", ())]
        children += [delta[key] for key in ("elementType", "keyType", "valueType") if key in delta]
        return any(map(is_in, children))

    return is_in(json.loads(schema))


def _keep_foreign_metadata(new: Any, old: Any, is_top: bool = False) -> None:
    """Both are Delta types. A struct that has become an array of structs keeps the metadata of its fields."""
    if isinstance(new, str) or isinstance(old, str):
        return
    if new["type"] == "array":
        _keep_foreign_metadata(new["elementType"], old.get("elementType", old))
    elif new["type"] == old["type"] == "map":
        for part in ("keyType", "valueType"):
            _keep_foreign_metadata(new[part], old[part])
    elif new["type"] == old["type"] == "struct":
        old_fields = {field["name"]: field for field in old["fields"]}
        for field in new["fields"]:
            if old_field := old_fields.get(field["name"]):
                is_column = is_top and field["name"] != BATCH
                for key, value in old_field["metadata"].items():
                    if not key.startswith("dsp.") and not (is_column and key == "comment"):
                        field["metadata"][key] = value
                _keep_foreign_metadata(field["type"], old_field["type"])


def _digest(comment: str) -> str:
    return hashlib.sha256(str(comment).encode()).hexdigest()[:16]


def _metadata(column: Column, foreign_comment: str | None) -> dict[str, str]:
    description = column.description
    metadata = {
        "comment": description,
        "dsp.comment": _digest(description) if description and description != foreign_comment else None,
        "dsp.header": column.header,
        "dsp.label": column.declared_label,
        "dsp.tags": json.dumps(column.tags) if column.tags else None,
        "dsp.unknown": json.dumps(unknown) if (unknown := list(_unknown_places(column.stored_type))) else None,
        "dsp.untyped": None if column.type else "yes",
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _unknown_places(column_type: ColumnType, place: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """Each is a path of children's positions. Delta holds text there."""
    if column_type == types.UNKNOWN:
        yield place
    for position, child in enumerate(column_type.children):
        yield from _unknown_places(child, (*place, position))


def _with_unknowns(field: dict[str, Any]) -> ColumnType:
    places = json.loads(field["metadata"].get("dsp.unknown", "[]"))

    def marked(column_type: ColumnType, place: list[int]) -> ColumnType:
        children = tuple(marked(child, [*place, n]) for n, child in enumerate(column_type.children))
        return types.UNKNOWN if place in places else replace(column_type, children=children)

    return marked(_our_type(field["type"]), [])


def _field(name: str, column_type: ColumnType, metadata: dict[str, str]) -> dict[str, Any]:
    return {"name": name, "type": _delta_type(column_type), "nullable": True, "metadata": metadata}


def _delta_type(column_type: ColumnType) -> Any:
    children = [_delta_type(child) for child in column_type.children]
    match column_type.kind:
        case "array":
            return {"type": "array", "elementType": children[0], "containsNull": True}
        case "map":
            return {"type": "map", "keyType": children[0], "valueType": children[1], "valueContainsNull": True}
        case "struct":
            return {"type": "struct", "fields": [_field(*field, {}) for field in column_type.fields.items()]}
    return _DELTA_NAMES.get(column_type.kind, str(column_type))


def _our_type(delta: Any) -> ColumnType:
    if isinstance(delta, str):
        return types.parse_type(_OUR_NAMES.get(delta, delta))
    if delta["type"] == "struct":
        return types.struct_type([(field["name"], _our_type(field["type"])) for field in delta["fields"]])
    keys = ["elementType"] if delta["type"] == "array" else ["keyType", "valueType"]
    return ColumnType(delta["type"], children=tuple(_our_type(delta[key]) for key in keys))
