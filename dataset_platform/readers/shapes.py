"""How the values of a JSON or XML column nest. It infers arrays, structs and maps, but not their leaves' types."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Literal

from dataset_platform.errors import Finding, Rejected

MAX_STRUCT_FIELDS = 200
"""An object with more keys than this, over the whole file, has data for keys: it is a map."""
MAX_TYPED_DEPTH = 16
"""What nests deeper is kept as JSON text."""
MAX_DEPTH = 200
TOO_DEEP = Finding(f"nests more than {MAX_DEPTH} levels deep, the limit")
TEXT_FIELD = "text"
"""The field for an XML element's own text, if the element also has attributes or children."""


class JsonNumber(str):
    """A JSON number, exactly as it was written."""

    __slots__ = ()


@dataclass(frozen=True)
class NestedShape:
    """The nesting that some values have in common. It is `nothing` if all are null, and `mixed` if they have none."""

    kind: Literal["nothing", "scalar", "array", "struct", "map", "mixed"]
    fields: dict[str, NestedShape] = field(default_factory=dict)
    """An array or a map has one field, named ""."""
    is_empty: bool = False
    """Whether the values are all `[]` or all `{}`. Some writers use either for both."""

    @property
    def element(self) -> NestedShape:
        return self.fields[""]


NO_SHAPE = NestedShape("nothing")
SCALAR_SHAPE = NestedShape("scalar")
MIXED_SHAPE = NestedShape("mixed")


def shape_of(values: list[Any], *, xml: bool, depth: int = 1) -> NestedShape:
    python_types = set(map(type, values)) - {type(None)}
    if depth > MAX_TYPED_DEPTH and python_types & {list, dict}:
        _check_depth(values, depth)
        return MIXED_SHAPE
    shapes = []
    if python_types - {list, dict} and not (xml and _has_only_blank_text(values)):
        shapes.append(SCALAR_SHAPE)
    if list in python_types:
        elements = list(chain.from_iterable(value for value in values if type(value) is list))
        shapes.append(NestedShape("array", {"": shape_of(elements, xml=xml, depth=depth + 1)}, not elements))
    if dict in python_types:
        items_by_key: dict[str, list[Any]] = {}
        for key, item in chain.from_iterable(value.items() for value in values if type(value) is dict):
            items_by_key.setdefault(key, []).append(item)
        if len(items_by_key) > MAX_STRUCT_FIELDS:
            all_items = list(chain.from_iterable(items_by_key.values()))
            shapes.append(NestedShape("map", {"": shape_of(all_items, xml=xml, depth=depth + 1)}))
        else:
            fields = {key: shape_of(items, xml=xml, depth=depth + 1) for key, items in items_by_key.items()}
            shapes.append(_struct_or_map(fields, xml=xml))
    return merge_shapes(shapes, xml=xml)


def merge_shapes(shapes: Iterable[NestedShape], *, xml: bool) -> NestedShape:
    """The shape that covers them all.

    In XML, a single element is an array of one, and plain text is a struct without attributes.
    """
    merged = NO_SHAPE
    for shape in shapes:
        merged = _merge_pair(merged, shape, xml=xml)
    return merged


def _merge_pair(first: NestedShape, second: NestedShape, *, xml: bool) -> NestedShape:
    kinds = {first.kind, second.kind}
    if first == second or "nothing" in kinds:
        return second if first.kind == "nothing" else first
    if first.is_empty != second.is_empty and "scalar" not in kinds:
        return second if first.is_empty else first
    if first.is_empty and second.is_empty:
        return first if first.kind == "array" else second
    if "mixed" in kinds:
        return MIXED_SHAPE
    if kinds == {"array"} or (xml and "array" in kinds):
        elements = [shape.element if shape.kind == "array" else shape for shape in (first, second)]
        return NestedShape("array", {"": merge_shapes(elements, xml=xml)})
    if xml and "scalar" in kinds:
        only_text = NestedShape("struct", {TEXT_FIELD: SCALAR_SHAPE})
        return merge_shapes([only_text if shape == SCALAR_SHAPE else shape for shape in (first, second)], xml=xml)
    if kinds == {"struct"}:
        fields = {
            key: _merge_pair(first.fields.get(key, NO_SHAPE), second.fields.get(key, NO_SHAPE), xml=xml)
            for key in first.fields | second.fields
        }
        return _struct_or_map(fields, xml=xml)
    if kinds <= {"struct", "map"}:
        return NestedShape("map", {"": merge_shapes([*first.fields.values(), *second.fields.values()], xml=xml)})
    return MIXED_SHAPE


def _struct_or_map(fields: dict[str, NestedShape], *, xml: bool) -> NestedShape:
    """A struct's fields need names, which must differ in more than case."""
    if len(fields) > MAX_STRUCT_FIELDS or "" in fields or len({key.lower() for key in fields}) < len(fields):
        return NestedShape("map", {"": merge_shapes(fields.values(), xml=xml)})
    return NestedShape("struct", fields, is_empty=not fields)


def _has_only_blank_text(values: list[Any]) -> bool:
    """An XML element with only white space may be an empty struct as well as an empty text."""
    return not any(type(value) is str and value.strip() for value in values)


def _check_depth(values: list[Any], depth: int) -> None:
    """Go down level by level, since recursion could overflow the stack."""
    while True:
        containers = (
            value.values() if type(value) is dict else value for value in values if type(value) in (list, dict)
        )
        values = list(chain.from_iterable(containers))
        if not values:
            return
        depth += 1
        if depth > MAX_DEPTH:
            raise Rejected(TOO_DEEP)
