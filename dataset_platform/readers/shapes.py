"""How the values of JSON and XML documents nest, judged over a whole file."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import reduce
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
"""Where an XML element's own text goes if the element has attributes too."""


class JsonNumber(str):
    """A number exactly as the file wrote it, not in quotes."""

    __slots__ = ()


@dataclass(frozen=True)
class NestedShape:
    kind: Literal["nothing", "scalar", "array", "struct", "map", "mixed"]
    fields: dict[str, NestedShape] = field(default_factory=dict)
    """An array or a map has one field, named ""."""

    @property
    def element(self) -> NestedShape:
        return self.fields[""]


NO_SHAPE, SCALAR_SHAPE, MIXED_SHAPE = NestedShape("nothing"), NestedShape("scalar"), NestedShape("mixed")


def shape_of(values: list[Any], *, xml: bool, level: int = 1) -> NestedShape:
    """In XML, an element that occurs once is a short array, and text is an element without attributes."""
    kinds = set(map(type, values)) - {type(None)}
    shapes = [SCALAR_SHAPE] if kinds - {list, dict} else []
    if level > MAX_TYPED_DEPTH and kinds & {list, dict}:
        _check_depth(values, level)
        return MIXED_SHAPE
    if list in kinds:
        elements = list(chain.from_iterable(value for value in values if type(value) is list))
        shapes.append(NestedShape("array", {"": shape_of(elements, xml=xml, level=level + 1)}))
    if dict in kinds:
        by_key: dict[str, list[Any]] = {}
        for key, item in chain.from_iterable(value.items() for value in values if type(value) is dict):
            by_key.setdefault(key, []).append(item)
        if len(by_key) > MAX_STRUCT_FIELDS:
            shapes.append(NestedShape("map", {"": shape_of([*chain(*by_key.values())], xml=xml, level=level + 1)}))
        else:
            shapes.append(
                _object({key: shape_of(items, xml=xml, level=level + 1) for key, items in by_key.items()}, xml)
            )
    return merge_shapes(shapes, xml=xml)


def merge_shapes(shapes: Iterable[NestedShape], *, xml: bool) -> NestedShape:
    return reduce(lambda a, b: _merge(a, b, xml), shapes, NO_SHAPE)


def _merge(a: NestedShape, b: NestedShape, xml: bool) -> NestedShape:
    kinds = {a.kind, b.kind}
    if a == b or "nothing" in kinds:
        return b if a.kind == "nothing" else a
    if "mixed" in kinds:
        return MIXED_SHAPE
    if kinds == {"array"} or (xml and "array" in kinds):
        return NestedShape(
            "array", {"": merge_shapes((s.element if s.kind == "array" else s for s in (a, b)), xml=xml)}
        )
    if xml and "scalar" in kinds:
        a, b = (
            NestedShape("struct", {TEXT_FIELD: SCALAR_SHAPE}) if shape == SCALAR_SHAPE else shape for shape in (a, b)
        )
        kinds = {a.kind, b.kind}
    if kinds == {"struct"}:
        keys = a.fields | b.fields
        return _object({k: _merge(a.fields.get(k, NO_SHAPE), b.fields.get(k, NO_SHAPE), xml) for k in keys}, xml)
    if kinds <= {"struct", "map"}:
        return NestedShape("map", {"": merge_shapes([*a.fields.values(), *b.fields.values()], xml=xml)})
    return MIXED_SHAPE


def _object(fields: dict[str, NestedShape], xml: bool) -> NestedShape:
    """A struct's fields need names, which must differ in more than case."""
    if len(fields) > MAX_STRUCT_FIELDS or "" in fields or len({key.lower() for key in fields}) < len(fields):
        return NestedShape("map", {"": merge_shapes(fields.values(), xml=xml)})
    return NestedShape("struct", fields)


def _check_depth(values: list[Any], level: int) -> None:
    while values := [
        item for v in values if type(v) in (list, dict) for item in (v.values() if type(v) is dict else v)
    ]:
        level += 1
        if level > MAX_DEPTH:
            raise Rejected(TOO_DEEP)
