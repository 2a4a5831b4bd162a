"""Converts a column of JSON or XML values.

A nested value is taken apart into its leaves. Each leaf goes through type inference like a column of text, and the
results are put together again.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

import polars as pl

from dataset_platform.conform.converter import ColumnSpec
from dataset_platform.conform.inference.cast_errors import NULL_WORDS
from dataset_platform.conform.inference.text_column import TextConverter
from dataset_platform.conform.nested import EMPTY_ARRAY, build_arrays, build_maps, build_structs
from dataset_platform.conform.row_errors import RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.cells import clean_cells
from dataset_platform.readers.json.codec import JSON_DECODER, json_as_text, text_series
from dataset_platform.readers.parsed_file import JsonContainers, JsonScalars
from dataset_platform.readers.shapes import (
    MIXED_SHAPE,
    NO_SHAPE,
    SCALAR_SHAPE,
    TEXT_FIELD,
    JsonNumber,
    NestedShape,
    merge_shapes,
)
from dataset_platform.schema.columns import FieldPath
from dataset_platform.schema.types import STRING, UNKNOWN, ColumnType, struct_type

MAX_STORED_FIELDS = 2_000
"""A stored struct with this many fields takes no new ones."""

_LONE_SURROGATE = "has half of an escaped character (a lone surrogate), which is not valid text"


class DocumentConverter:
    """The `ColumnConverter` for JSON and XML values, and for cells of JSON text in a column with a nested type."""

    def __init__(self, spec: ColumnSpec, shape: NestedShape) -> None:
        self._root = _Node(replace(spec, value_kind="xml" if spec.value_kind == "xml" else "json"), shape)

    @property
    def type(self) -> ColumnType | None:
        return None if self._root.type == UNKNOWN else self._root.type

    @property
    def needs_second_pass(self) -> bool:
        return any(leaf.needs_second_pass for leaf in self._root.leaves())

    @property
    def leaf(self) -> TextConverter | None:
        """The converter of the whole column, if the column is not nested."""
        return next(self._root.leaves()) if self._root.is_leaf else None

    def convert(
        self, values: Any, lines: pl.Series, row_errors: RowErrors, native: pl.Series | None = None
    ) -> pl.Series | None:
        if isinstance(values, JsonContainers):
            values = values if self._root.fits(values) else values.parse()
        elif not isinstance(values, list | JsonScalars):
            values = list(map(_parse_json_cell, values))
        try:
            converted = self._root.convert(values, lines, row_errors)
        except UnicodeEncodeError:
            raise Rejected(Finding(_LONE_SURROGATE, column=self._root.spec.name)) from None
        return converted if self.type else None

    def leaves(self) -> Iterator[TextConverter]:
        return self._root.leaves()

    def freeze(self) -> None:
        for leaf in self._root.leaves():
            leaf.freeze()

    def inferred_formats(self) -> dict[str, str]:
        formats: dict[str, str] = {}
        for leaf in self._root.leaves():
            formats |= leaf.inferred_formats()
        return formats

    def ambiguities(self) -> list[Finding]:
        return [ambiguity for leaf in self._root.leaves() for ambiguity in leaf.ambiguities()]

    def notes(self) -> list[Finding]:
        return [note for leaf in self._root.leaves() for note in leaf.notes()]


class _Node:
    """Converts one position in a column's tree of types: an array, a map, a struct or a leaf."""

    def __init__(self, spec: ColumnSpec, shape: NestedShape, path: FieldPath = ()) -> None:
        """The known type in `spec` decides the kind of node. Without one, the `shape` found in the file does."""
        spec = _widened(spec, shape) if spec.widens and not spec.keeps_nesting else spec
        known_type = None if spec.type == UNKNOWN else spec.type
        self._accepts_either_empty = spec.widens or known_type is None
        if known_type is None and shape == MIXED_SHAPE:
            known_type = STRING
        self.spec = replace(spec, type=known_type)
        self._is_xml = spec.value_kind == "xml"
        self._keeps_json_text = spec.declared or shape == MIXED_SHAPE or (known_type == STRING and not self._is_xml)
        self._has_only_empty_objects = shape.kind == "struct" and shape.is_empty
        self._kind: str = shape.kind
        if known_type:
            self._kind = known_type.kind
        elif self._has_only_empty_objects:
            self._kind = "leaf"
        self._leaf = TextConverter(self.spec)
        self._keys: dict[str, str] = {}
        """For a struct, the source's key for each field."""
        self._children = self._child_nodes(shape, path)

    def _child_nodes(self, shape: NestedShape, path: FieldPath) -> dict[str, "_Node"]:
        spec = self.spec
        if self._kind == "array":
            element_type = spec.type.children[0] if spec.type else UNKNOWN
            element_shape = NO_SHAPE
            if shape.kind == "array":
                element_shape = shape.element
            elif self._is_xml:  # an element that occurs once may be an array of one
                element_shape = shape
            return {"element": _Node(replace(spec, type=element_type), element_shape, path)}
        if self._kind == "map":
            key_type, value_type = spec.type.children if spec.type else (STRING, UNKNOWN)
            value_shape = NO_SHAPE if shape.kind == "array" else merge_shapes(shape.fields.values(), xml=self._is_xml)
            return {
                "key": _Node(replace(spec, type=key_type, value_kind="json"), NO_SHAPE),
                "value": _Node(replace(spec, type=value_type), value_shape, path),
            }
        if self._kind == "struct":
            field_types = spec.type.fields if spec.type else {}
            field_shapes = shape.fields if shape.kind == "struct" else {}
            if self._is_xml and spec.widens and shape == SCALAR_SHAPE:  # an element that has lost its attributes
                field_shapes = {TEXT_FIELD: shape}
            keys = spec.field_namer.match(path, field_types, field_shapes, is_declared=spec.declared)
            if not spec.declared and len(field_types) < MAX_STORED_FIELDS:
                known_names = {name.lower() for name in field_types}
                field_types |= {name: UNKNOWN for name in keys if name.lower() not in known_names}
            self._keys = {name: keys[name] for name in field_types}
            return {
                name: _Node(
                    replace(spec, name=f"{spec.name}.{name}", type=field_types[name]),
                    field_shapes.get(key, NO_SHAPE),
                    (*path, name),
                )
                for name, key in self._keys.items()
            }
        return {}

    @property
    def type(self) -> ColumnType:
        if self._kind == "struct":
            return struct_type([(name, child.type) for name, child in self._children.items()])
        if self._children:
            return ColumnType(self._kind, children=tuple(child.type for child in self._children.values()))
        return self._leaf.type or UNKNOWN

    @property
    def is_leaf(self) -> bool:
        return not self._children

    def leaves(self) -> Iterator[TextConverter]:
        if self.is_leaf:
            yield self._leaf
        for child in self._children.values():
            yield from child.leaves()

    def fits(self, values: JsonScalars | JsonContainers) -> bool:
        """Whether the values nest as this node expects, so that they can stay in Polars."""
        if isinstance(values, JsonScalars):
            return True
        if values.kind != self._kind or self.is_leaf:
            return False
        if self._kind == "array":
            return self._children["element"].fits(values.children[""])
        nodes = {key: self._children[name] for name, key in self._keys.items()}
        return all(key in nodes and nodes[key].fits(child) for key, child in values.children.items())

    def convert(
        self, values: list[Any] | JsonScalars | JsonContainers, lines: pl.Series, row_errors: RowErrors
    ) -> pl.Series:
        if isinstance(values, JsonContainers):
            return self._convert_containers(values, lines, row_errors)
        if isinstance(values, JsonScalars):
            if self.is_leaf:
                return self._convert_text(values.text, values.native, lines, row_errors)
            values = list(values)
        if self.is_leaf:
            return self._convert_leaves(values, lines, row_errors)
        if self._is_xml:
            values = [self._wrap_xml_value(value) for value in values]
        elif self._accepts_either_empty:
            values = self._with_own_empty_values(values)
        values = self._null_invalid_rows(self._rows_of_another_shape(values), values, lines, row_errors)
        if self._kind == "struct":
            return self._convert_structs(values, lines, row_errors)
        return self._convert_collections(values, lines, row_errors)

    def _convert_containers(self, values: JsonContainers, lines: pl.Series, row_errors: RowErrors) -> pl.Series:
        if self._kind == "array":
            has_elements = values.sizes > 0
            element_lines = lines.filter(has_elements).repeat_by(values.sizes.filter(has_elements)).explode()
            elements = self._children["element"].convert(values.children[""], element_lines, row_errors)
            return build_arrays(elements, values.sizes)
        fields = {
            name: self._children[name].convert(values.children.get(key) or [None] * len(lines), lines, row_errors)
            for name, key in self._keys.items()
        }
        return build_structs(fields, values.sizes)

    def _convert_structs(self, values: list[Any], lines: pl.Series, row_errors: RowErrors) -> pl.Series:
        fields = {
            name: self._children[name].convert(
                [value.get(key) if value else None for value in values], lines, row_errors
            )
            for name, key in self._keys.items()
        }
        return build_structs(fields, pl.Series([value is not None for value in values], dtype=pl.Boolean))

    def _convert_collections(self, values: list[Any], lines: pl.Series, row_errors: RowErrors) -> pl.Series:
        """For arrays and maps: convert the entries of all rows as one flat column."""
        lengths = pl.Series([None if value is None else len(value) for value in values], dtype=pl.Int64)
        entry_lines = lines.gather([row for row, value in enumerate(values) for _ in value or ()])
        collections = list(filter(None, values))
        entries = list(chain.from_iterable(collections))  # the elements of lists, or the keys of dicts
        if self._kind == "array":
            return build_arrays(self._children["element"].convert(entries, entry_lines, row_errors), lengths)

        raw_items = [item for collection in collections for item in collection.values()]
        keys = self._children["key"].convert(entries, entry_lines, row_errors)
        items = self._children["value"].convert(raw_items, entry_lines, row_errors)
        valid_keys = build_arrays(keys, lengths).list.drop_nulls()
        has_bad_keys = valid_keys.list.n_unique() < lengths
        row_errors.add(has_bad_keys, lines.clear(len(lines)), lines, self.spec.name, "has keys that are null or equal")
        if keys.null_count():  # those rows are invalid, and a map cannot hold a null key
            return build_maps(keys.drop_nulls(), items.filter(keys.is_not_null()), valid_keys.list.len())
        return build_maps(keys, items, lengths)

    def _wrap_xml_value(self, value: Any) -> Any:
        """XML writes an array of one element, and a struct that has only its text, like a plain value."""
        if value is None or (isinstance(value, str) and not value.strip()):
            return None
        if self._kind == "array":
            return value if type(value) is list else [value]
        return {TEXT_FIELD: value} if isinstance(value, str) else value

    def _with_own_empty_values(self, values: list[Any]) -> list[Any]:
        """`{}` in an array's place is an empty array, and `[]` in an object's place is null."""
        if self._kind == "array":
            return [[] if value == {} else value for value in values] if {} in values else values
        return [None if value == [] else value for value in values] if [] in values else values

    def _rows_of_another_shape(self, values: list[Any]) -> list[int]:
        container = list if self._kind == "array" else dict
        keys = set(self._keys.values()) if self._kind == "struct" and not self.spec.ignores_unknown_keys else None
        return [
            row
            for row, value in enumerate(values)
            if value is not None and (type(value) is not container or (keys is not None and not keys.issuperset(value)))
        ]

    def _null_invalid_rows(
        self, rows: list[int], values: list[Any], lines: pl.Series, row_errors: RowErrors
    ) -> list[Any]:
        """The values with None in these rows. Each gets an error, unless it is a word for null."""
        if not rows:
            return values
        text = text_series([json_as_text(values[row]) for row in rows])
        reason = f"is not {(self.spec.type or self.type).with_article}"
        is_invalid = ~text.str.to_uppercase().is_in(NULL_WORDS)
        row_errors.add(is_invalid, text, lines.gather(rows), self.spec.name, reason, self.spec.fix)
        nulled = set(rows)
        return [None if row in nulled else value for row, value in enumerate(values)]

    def _convert_leaves(self, values: list[Any], lines: pl.Series, row_errors: RowErrors) -> pl.Series:
        python_types = set(map(type, values))
        if self._has_only_empty_objects:
            values = [None if value == {} else value for value in values]
        if python_types & {list, dict} and not self._keeps_json_text:
            nested_rows = [row for row, value in enumerate(values) if type(value) in (list, dict)]
            values = self._null_invalid_rows(nested_rows, values, lines, row_errors)
        texts = list(map(json_as_text, values)) if python_types & {list, dict, bool} else values
        native = None if self._is_xml else is_unquoted(values)
        try:
            text = pl.Series(texts, dtype=pl.String)
        except UnicodeEncodeError:
            text = text_series(texts)
            is_invalid = pl.Series([escaped != value for escaped, value in zip(text, texts, strict=True)])
            row_errors.add(is_invalid, text, lines, self.spec.name, _LONE_SURROGATE)
            text = text.set(is_invalid, None)
        return self._convert_text(text, native, lines, row_errors)

    def _convert_text(
        self, text: pl.Series, native: pl.Series | None, lines: pl.Series, row_errors: RowErrors
    ) -> pl.Series:
        settings = self.spec.settings
        if self._is_xml:
            text = clean_cells(text.to_frame("text"), settings).to_series()
        elif settings.null_values:
            text = text.replace(list(settings.null_values), None)
        converted = self._leaf.convert(text, lines, row_errors, native)
        return text if converted is None else converted


def _widened(spec: ColumnSpec, shape: NestedShape) -> ColumnSpec:
    """The spec with the nesting that the file's values need at this position, if the stored values fit into it."""
    stored = spec.type
    if stored is None or stored == UNKNOWN:
        return spec
    if spec.value_kind != "xml":
        is_object = shape.kind in ("struct", "map") and not shape.is_empty
        if stored == EMPTY_ARRAY and is_object and not any(map(len, spec.stored_values(spec.name))):
            return replace(spec, type=None)
        return spec
    if shape.kind == "array" and stored.kind != "array":
        return replace(spec, type=ColumnType("array", children=(stored,)))
    if shape.kind == "struct" and not stored.is_nested:  # the text moves to a field, and takes its evidence along
        formats = {f"{spec.name}.{TEXT_FIELD}": spec.inferred_formats.get(spec.name, ()), **spec.inferred_formats}
        return replace(spec, type=struct_type([(TEXT_FIELD, stored)]), inferred_formats=formats)
    return spec


def is_unquoted(values: list[Any] | JsonScalars | JsonContainers) -> pl.Series:
    """Which JSON values are numbers or booleans."""
    if isinstance(values, JsonScalars):
        return values.native
    return pl.Series([type(value) in (JsonNumber, bool) for value in values], dtype=pl.Boolean)


def _parse_json_cell(text: str | None) -> Any:
    """Text that is not JSON stays text, and fails later as a value of the wrong shape."""
    try:
        return JSON_DECODER.decode(text) if text else None
    except (ValueError, RecursionError):
        return text
