"""Converts our columns to a Delta schema and back.

What Delta's types cannot express goes into each field's metadata:

- `comment`: the description. `dsp.comment` is its hash, if it came from the YAML and not from another tool.
- `dsp.header`, `dsp.label`, `dsp.tags`: the source's header, the declared label, and the tags.
- `dsp.xml_fields`: the XML namespace of the column and of each field inside it.
- `dsp.field_keys`: the source's key for each nested field that has another name.
- `dsp.untyped`: the column has had no value yet. `dsp.unknown` lists such positions inside a nested type.
"""

import hashlib
import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from dataset_platform.schema import types
from dataset_platform.schema.columns import BATCH, Column, Columns, parse_xml_fields
from dataset_platform.schema.types import ColumnType

_SMALL_INTEGERS = ("byte", "short")
_TO_DELTA_NAME = {"timestamp": "timestamp_ntz", "timestamp_tz": "timestamp", "unknown": "string"}
_FROM_DELTA_NAME = {"timestamp_ntz": "timestamp", "timestamp": "timestamp_tz", "byte": "integer", "short": "integer"}


def schema_string(columns: Columns, old_schema: str | None = None) -> str:
    """The Delta schema as JSON. Fields at any depth keep the metadata that other tools gave them in `old_schema`."""
    comments = external_comments(old_schema) if old_schema else {}
    fields = [
        _delta_field(column.name, column.stored_type, _field_metadata(column, comments.get(column.name)))
        for column in columns.values()
    ]
    schema = {"type": "struct", "fields": [*fields, _delta_field(BATCH, types.LONG, {})]}
    if old_schema:
        _copy_external_metadata(schema, json.loads(old_schema), is_top_level=True)
    return json.dumps(schema)


def columns_from_schema(schema: str) -> Columns:
    return {
        field["name"]: Column(
            name=field["name"],
            type=None if field["metadata"].get("dsp.untyped") else _field_type(field),
            header=field["metadata"].get("dsp.header"),
            declared_label=field["metadata"].get("dsp.label"),
            description=field["metadata"].get("comment"),
            tags=tuple(json.loads(field["metadata"].get("dsp.tags", "[]"))),
            xml_fields=parse_xml_fields(json.loads(field["metadata"].get("dsp.xml_fields", "[]"))),
            field_keys=tuple(
                (tuple(path), key) for path, key in json.loads(field["metadata"].get("dsp.field_keys", "[]"))
            ),
        )
        for field in json.loads(schema)["fields"]
        if field["name"] != BATCH
    }


def external_comments(schema: str) -> dict[str, str]:
    """The comments that did not come from the YAML, by column."""
    comments = {}
    for field in json.loads(schema)["fields"]:
        metadata = field["metadata"]
        if "comment" in metadata and metadata.get("dsp.comment") != _comment_hash(metadata["comment"]):
            comments[field["name"]] = metadata["comment"]
    return comments


def has_naive_timestamp(column_type: ColumnType) -> bool:
    return column_type == types.TIMESTAMP or any(map(has_naive_timestamp, column_type.children))


def has_small_integers(schema: str) -> bool:
    """Only other tools declare `byte` or `short`. We read them as `integer`, and the next commit widens them."""

    def contains_small_integer(delta_type: Any) -> bool:
        if isinstance(delta_type, str):
            return delta_type in _SMALL_INTEGERS
        children = [field["type"] for field in delta_type.get("fields", ())]
        children += [delta_type[key] for key in ("elementType", "keyType", "valueType") if key in delta_type]
        return any(map(contains_small_integer, children))

    return contains_small_integer(json.loads(schema))


def _copy_external_metadata(new: Any, old: Any, *, is_top_level: bool = False) -> None:
    """Both are Delta types. A struct that has become an array of structs keeps the metadata of its fields."""
    if isinstance(new, str) or isinstance(old, str):
        return
    if new["type"] == "array":
        _copy_external_metadata(new["elementType"], old.get("elementType", old))
    elif new["type"] == "map" and old["type"] == "map":
        for part in ("keyType", "valueType"):
            _copy_external_metadata(new[part], old[part])
    elif new["type"] == "struct" and old["type"] == "struct":
        old_fields = {field["name"]: field for field in old["fields"]}
        for field in new["fields"]:
            if old_field := old_fields.get(field["name"]):
                is_column = is_top_level and field["name"] != BATCH
                for key, value in old_field["metadata"].items():
                    is_ours = key.startswith("dsp.") or (is_column and key == "comment")
                    if not is_ours:
                        field["metadata"][key] = value
                _copy_external_metadata(field["type"], old_field["type"])


def _comment_hash(comment: str) -> str:
    return hashlib.sha256(str(comment).encode()).hexdigest()[:16]


def _field_metadata(column: Column, external_comment: str | None) -> dict[str, str]:
    description = column.description
    unknown_positions = list(_unknown_positions(column.stored_type))
    metadata = {
        "comment": description,
        "dsp.comment": _comment_hash(description) if description and description != external_comment else None,
        "dsp.field_keys": json.dumps(column.field_keys) if column.field_keys else None,
        "dsp.header": column.header,
        "dsp.label": column.declared_label,
        "dsp.tags": json.dumps(column.tags) if column.tags else None,
        "dsp.unknown": json.dumps(unknown_positions) if unknown_positions else None,
        "dsp.untyped": None if column.type else "yes",
        "dsp.xml_fields": json.dumps(column.xml_fields) if column.xml_fields else None,
    }
    return {key: value for key, value in metadata.items() if value is not None}


def _unknown_positions(column_type: ColumnType, position: tuple[int, ...] = ()) -> Iterator[tuple[int, ...]]:
    """The paths of child indexes at which a nested type is still unknown. The Delta schema says `string` there."""
    if column_type == types.UNKNOWN:
        yield position
    for index, child in enumerate(column_type.children):
        yield from _unknown_positions(child, (*position, index))


def _field_type(field: dict[str, Any]) -> ColumnType:
    unknown_positions = json.loads(field["metadata"].get("dsp.unknown", "[]"))

    def with_unknowns(column_type: ColumnType, position: list[int]) -> ColumnType:
        if position in unknown_positions:
            return types.UNKNOWN
        children = (with_unknowns(child, [*position, index]) for index, child in enumerate(column_type.children))
        return replace(column_type, children=tuple(children))

    return with_unknowns(_from_delta_type(field["type"]), [])


def _delta_field(name: str, column_type: ColumnType, metadata: dict[str, str]) -> dict[str, Any]:
    return {"name": name, "type": _to_delta_type(column_type), "nullable": True, "metadata": metadata}


def _to_delta_type(column_type: ColumnType) -> Any:
    children = [_to_delta_type(child) for child in column_type.children]
    match column_type.kind:
        case "array":
            return {"type": "array", "elementType": children[0], "containsNull": True}
        case "map":
            return {"type": "map", "keyType": children[0], "valueType": children[1], "valueContainsNull": True}
        case "struct":
            fields = [_delta_field(name, field_type, {}) for name, field_type in column_type.fields.items()]
            return {"type": "struct", "fields": fields}
    return _TO_DELTA_NAME.get(column_type.kind, str(column_type))


def _from_delta_type(delta_type: Any) -> ColumnType:
    if isinstance(delta_type, str):
        return types.parse_type(_FROM_DELTA_NAME.get(delta_type, delta_type))
    if delta_type["type"] == "struct":
        return types.struct_type([(field["name"], _from_delta_type(field["type"])) for field in delta_type["fields"]])
    keys = ["elementType"] if delta_type["type"] == "array" else ["keyType", "valueType"]
    return ColumnType(delta_type["type"], children=tuple(_from_delta_type(delta_type[key]) for key in keys))
