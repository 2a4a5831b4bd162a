"""A column of JSON or XML values. Nested ones are taken apart, and each leaf is judged like a column of text."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from dataset_platform.conform import nested
from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.text_column import NULL_WORDS, TextConverter
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import clean_cells
from dataset_platform.readers.json.codec import JSON_DECODER, json_as_text
from dataset_platform.readers.parsed_file import JsonScalars
from dataset_platform.readers.shapes import MIXED_SHAPE, NO_SHAPE, TEXT_FIELD, JsonNumber, NestedShape, merge_shapes
from dataset_platform.schema.types import STRING, UNKNOWN, ColumnType, struct_type

MAX_STORED_FIELDS = 2_000


class DocumentConverter:
    """Also takes a column of text whose type is nested, if its cells hold JSON."""

    def __init__(self, expected: ColumnSpec, shape: NestedShape) -> None:
        self._root = _Node(replace(expected, value_kind="xml" if expected.value_kind == "xml" else "json"), shape)

    @property
    def type(self) -> ColumnType | None:
        return None if self._root.type == UNKNOWN else self._root.type

    @property
    def needs_second_pass(self) -> bool:
        return any(leaf.needs_second_pass for leaf in self._root.leaves())

    @property
    def leaf(self) -> TextConverter | None:
        """What judges the values, if none of them is nested."""
        return next(self._root.leaves()) if self._root.is_leaf else None

    def convert(
        self, values: Any, lines: pl.Series, faults: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        try:
            converted = self._root.take(
                values if isinstance(values, list | JsonScalars) else list(map(_parsed, values)), lines, faults
            )
        except UnicodeEncodeError:
            reason = "has half of an escaped character (a lone surrogate), which is no text"
            raise Rejected(Finding(reason, column=self._root.expected.name)) from None
        return converted if self.type else None

    def freeze(self) -> None:
        for leaf in self._root.leaves():
            leaf.freeze()

    def inferred_formats(self) -> dict[str, str]:
        return {name: proof for leaf in self._root.leaves() for name, proof in leaf.inferred_formats().items()}

    def ambiguities(self, beside_commas: bool) -> list[Finding]:
        return [doubt for leaf in self._root.leaves() for doubt in leaf.ambiguities(beside_commas)]

    def notes(self) -> list[Finding]:
        return [note for leaf in self._root.leaves() for note in leaf.notes()]


class _Node:
    def __init__(self, expected: ColumnSpec, shape: NestedShape) -> None:
        known = None if expected.type == UNKNOWN else expected.type
        if known is None and shape == MIXED_SHAPE:
            known = STRING
        self.expected = expected = replace(expected, type=known)
        self._is_xml = expected.value_kind == "xml"
        self._takes_json = expected.declared or shape == MIXED_SHAPE or (known == STRING and not self._is_xml)
        self._is_hollow = shape.kind == "struct" and not shape.fields  # nothing but {}
        self.kind = known.kind if known else "leaf" if self._is_hollow else shape.kind
        self._leaf = TextConverter(expected)
        self._children: dict[str, _Node] = {}
        children = known.children if known else (STRING, UNKNOWN)
        if self.kind == "array":
            inner = shape.element if shape.kind == "array" else shape if self._is_xml else NO_SHAPE
            self._children[""] = _Node(replace(expected, type=children[-1]), inner)
        elif self.kind == "map":
            inner = merge_shapes(shape.fields.values(), xml=self._is_xml) if shape.kind != "array" else NO_SHAPE
            self._children["key"] = _Node(replace(expected, type=children[0], value_kind="json"), NO_SHAPE)
            self._children["value"] = _Node(replace(expected, type=children[1]), inner)
        elif self.kind == "struct":
            fields, found = known.fields if known else {}, shape.fields if shape.kind == "struct" else {}
            if not expected.declared and len(fields) < MAX_STORED_FIELDS:
                taken = {name.lower() for name in fields}
                fields |= {name: UNKNOWN for name in found if name.lower() not in taken}
            for name, child in fields.items():
                inside = replace(expected, name=f"{expected.name}.{name}", type=child)
                self._children[name] = _Node(inside, found.get(name, NO_SHAPE))

    @property
    def type(self) -> ColumnType:
        if self.kind == "struct":
            return struct_type([(name, child.type) for name, child in self._children.items()])
        if self._children:
            return ColumnType(self.kind, children=tuple(child.type for child in self._children.values()))
        return self._leaf.type or UNKNOWN

    @property
    def is_leaf(self) -> bool:
        return not self._children

    def leaves(self) -> Iterator[TextConverter]:
        return chain(*(child.leaves() for child in self._children.values())) if self._children else iter([self._leaf])

    def take(self, values: list[Any] | JsonScalars, lines: pl.Series, faults: RowErrors) -> pl.Series:
        if isinstance(values, JsonScalars):
            if not self._children:
                return self._take_text(values.text, values.native, lines, faults)
            values = list(values)
        if not self._children:
            return self._take_leaf(values, lines, faults)
        values = self._fitting([self._promoted(value) for value in values] if self._is_xml else values, lines, faults)
        if self.kind == "struct":
            fields = {
                name: child.take([value.get(name) if value else None for value in values], lines, faults)
                for name, child in self._children.items()
            }
            return nested.build_structs(fields, pl.Series([value is not None for value in values], dtype=pl.Boolean))
        lengths = pl.Series([None if value is None else len(value) for value in values], dtype=pl.Int64)
        inner_lines = lines.gather([row for row, value in enumerate(values) for _ in value or ()])
        items = list(chain.from_iterable(filter(None, values)))
        if self.kind == "array":
            return nested.build_arrays(self._children[""].take(items, inner_lines, faults), lengths)
        inner = [item for value in filter(None, values) for item in value.values()]
        keys = self._children["key"].take(items, inner_lines, faults)
        entries = self._children["value"].take(inner, inner_lines, faults)
        return self._maps(keys, entries, lengths, lines, faults)

    def _maps(
        self, keys: pl.Series, items: pl.Series, lengths: pl.Series, lines: pl.Series, faults: RowErrors
    ) -> pl.Series:
        distinct = nested.build_arrays(keys, lengths).list.drop_nulls().list.n_unique()
        faults.add(
            distinct < lengths, lines.clear(len(lines)), lines, self.expected.name, "has keys that are null or equal"
        )
        if keys.null_count():  # those rows are invalid, and a map cannot even hold them
            lengths = nested.build_arrays(keys, lengths).list.drop_nulls().list.len()
            keys, items = keys.drop_nulls(), items.filter(keys.is_not_null())
        return nested.build_maps(keys, items, lengths)

    def _promoted(self, value: Any) -> Any:
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        if self.kind == "array":
            return value if type(value) is list else [value]
        return {TEXT_FIELD: value} if isinstance(value, str) else value

    def _fitting(self, values: list[Any], lines: pl.Series, faults: RowErrors) -> list[Any]:
        """The values, with None for those that have another shape than this place."""
        wanted = list if self.kind == "array" else dict
        names = self._children.keys() if self.kind == "struct" else None
        odd = [
            row
            for row, value in enumerate(values)
            if value is not None and (type(value) is not wanted or (names is not None and not names >= set(value)))
        ]
        return self._without(odd, values, lines, faults)

    def _without(self, odd: list[int], values: list[Any], lines: pl.Series, faults: RowErrors) -> list[Any]:
        if not odd:
            return values
        text = pl.Series([json_as_text(values[row]) for row in odd], dtype=pl.String)
        reason = f"is not {(self.expected.type or self.type).with_article}"
        wrong = ~text.str.to_uppercase().is_in(NULL_WORDS)
        faults.add(wrong, text, lines.gather(odd), self.expected.name, reason, self.expected.fix)
        rows = set(odd)
        return [None if row in rows else value for row, value in enumerate(values)]

    def _take_leaf(self, values: list[Any], lines: pl.Series, faults: RowErrors) -> pl.Series:
        kinds = set(map(type, values))
        if self._is_hollow:
            values = [None if value == {} else value for value in values]
        if kinds & {list, dict} and not self._takes_json:
            odd = [row for row, value in enumerate(values) if type(value) in (list, dict)]
            values = self._without(odd, values, lines, faults)
        text = pl.Series(list(map(json_as_text, values)) if kinds & {list, dict, bool} else values, dtype=pl.String)
        return self._take_text(text, None if self._is_xml else unquoted(values), lines, faults)

    def _take_text(self, text: pl.Series, native: pl.Series | None, lines: pl.Series, faults: RowErrors) -> pl.Series:
        if self._is_xml:
            text = clean_cells(text.to_frame("text"), self.expected.settings).to_series()
        elif null_values := self.expected.settings.null_values:
            text = text.replace(list(null_values), None)
        converted = self._leaf.convert(text, lines, faults, native)
        return text if converted is None else converted


def unquoted(values: list[Any] | JsonScalars) -> pl.Series:
    if isinstance(values, JsonScalars):
        return values.native
    return pl.Series([type(value) in (JsonNumber, bool) for value in values], dtype=pl.Boolean)


def _parsed(text: str | None) -> Any:
    try:
        return JSON_DECODER.decode(text) if text else None
    except (ValueError, RecursionError):
        return text
