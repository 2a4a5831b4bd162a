"""Gives an XML file's fields the names that the table has for them, by namespace and whatever their prefixes.

The reader names a field by the file's own prefix. Each column stores the namespaces of its fields, as `XmlField`s.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.readers.parsed_file import ParsedFile, RawChunk
from dataset_platform.readers.shapes import NestedShape
from dataset_platform.schema.columns import Column, Columns, FieldPath, XmlField
from dataset_platform.schema.names import loose_name, unique_name
from dataset_platform.schema.types import ColumnType
from dataset_platform.text import quoted

EarlierFiles = Callable[[], Iterable[ParsedFile | None]]
"""Opens the files that the table has loaded, oldest first. None stands for one whose original is not kept."""
_Renames = dict[str, tuple[str, "_Renames"]]
"""By a field's name in the file, its name in the table and the renames inside it. Only what changes is listed."""


class XmlNameMapper:
    """Maps the fields of one file to those of the table."""

    def __init__(
        self,
        columns: Columns,
        former_columns: Columns,
        header_mapping: Mapping[str, str],
        earlier_files: EarlierFiles | None,
    ) -> None:
        """The arguments are as in `ConformTarget`."""
        self.notes: list[Finding] = []
        self._columns = columns
        self._header_mapping = header_mapping
        self._earlier_files = None if earlier_files is None else iter(earlier_files())
        self._lacks_originals = False
        self._fields: dict[FieldPath, dict[str, XmlField]] = defaultdict(dict)
        """The table's fields whose namespace is known, by parent and name."""
        self._stored_names: dict[FieldPath, list[str]] = defaultdict(list)
        """All the table's fields, by parent."""
        for column in (*columns.values(), *former_columns.values()):
            self._learn(column.xml_fields)
        for column in columns.values():
            if column.header:
                for path in _type_paths((column.header,), column.stored_type):
                    self._stored_names[path[:-1]].append(path[-1])

    def rename(self, parsed_file: ParsedFile) -> ParsedFile:
        """The same file, with the table's names in its headers and nested values."""
        if not parsed_file.xml_fields and not self._fields:
            return parsed_file
        in_file: dict[FieldPath, list[XmlField]] = defaultdict(list)
        for field in _file_fields(parsed_file):
            in_file[field.path[:-1]].append(field)
        renames = self._match(in_file, (), ())
        return _renamed_file(parsed_file, renames) if renames else parsed_file

    def fields_of(self, column: Column, header: str) -> tuple[XmlField, ...]:
        """What the column is to store, once a header of the renamed file has filled it."""
        if not self._fields:
            return column.xml_fields
        fields = {field.path: field for field in column.xml_fields}
        pending = [self._fields[()].get(name) for name in (header, column.header or header)]
        while pending:
            if field := pending.pop():
                fields.setdefault(field.path, field)
                pending += reversed(self._fields.get(field.path, {}).values())
        return tuple(fields.values())

    def _learn(self, fields: Iterable[XmlField]) -> None:
        for field in fields:
            self._fields[field.path[:-1]].setdefault(field.path[-1], field)

    def _match(self, in_file: dict[FieldPath, list[XmlField]], file_parent: FieldPath, parent: FieldPath) -> _Renames:
        """Match the fields inside one element, which is at `file_parent` in the file and at `parent` in the table."""
        fields = in_file.get(file_parent, [])
        given = {} if parent else self._names_from_mapping(fields)
        unmatched = [field for field in fields if field.path[-1] not in given]
        if not self._is_mapped_by_hand(file_parent):
            self._recover_namespaces(unmatched, parent)
        names = self._choose_names(unmatched, parent, taken=set(given.values()))
        renames: _Renames = {}
        for field in fields:
            old_name = field.path[-1]
            path = (*parent, given.get(old_name) or names[old_name])
            self._learn([field._replace(path=path)])
            inner = self._match(in_file, field.path, path)
            new_name = names.get(old_name, old_name)
            if inner or new_name != old_name:
                renames[old_name] = (new_name, inner)
        return renames

    def _is_mapped_by_hand(self, file_path: FieldPath) -> bool:
        return bool(file_path) and loose_name(file_path[0]) in map(loose_name, self._header_mapping)

    def _names_from_mapping(self, fields: list[XmlField]) -> dict[str, str]:
        """A header that is mapped for this load keeps its name, and stands for the header of its column."""
        columns = {loose_name(header): self._columns.get(name) for header, name in self._header_mapping.items()}
        names = {}
        for field in fields:
            name = field.path[-1]
            if loose_name(name) in columns:
                column = columns[loose_name(name)]
                names[name] = column.header if column and column.header else name
        return names

    def _choose_names(self, fields: list[XmlField], parent: FieldPath, taken: set[str]) -> dict[str, str]:
        """By namespace first. Fields in their parent's namespace also match, so a schema's next version may follow."""
        names: dict[str, str] = {}
        known_by_local_name = defaultdict(list)
        for known in self._fields[parent].values():
            known_by_local_name[known.local_name].append(known)
        for is_same in (_has_same_name_and_namespace, _has_same_namespace, _both_inherit_namespace):
            for field in fields:
                for known in known_by_local_name[field.local_name]:
                    if field.path[-1] not in names and known.path[-1] not in taken and is_same(field, known):
                        names[field.path[-1]] = known.path[-1]
                        taken.add(known.path[-1])

        new_fields = [field for field in fields if field.path[-1] not in names]
        known_by_loose_name = {loose_name(name): known for name, known in self._fields[parent].items() if new_fields}
        reserved = {*taken, *self._fields[parent], *self._stored_names[parent], *(field.path[-1] for field in fields)}
        for field in new_fields:
            name = field.path[-1]
            other = known_by_loose_name.get(loose_name(name))
            is_other_namespace = other and not (
                _has_same_namespace(field, other) or _both_inherit_namespace(field, other)
            )
            if name in taken or is_other_namespace:
                name = unique_name(name, reserved)
                reserved.add(name)
                reason = f"has {quoted(field.path[-1])} in a new namespace, so it loads as {quoted(name)}"
                self.notes.append(Finding(reason))
            names[field.path[-1]] = name
        return names

    def _recover_namespaces(self, fields: list[XmlField], parent: FieldPath) -> None:
        """For a table that has not stored its namespaces, read them from its originals, as far as this file needs."""
        if self._earlier_files is None:
            return
        while unclear := self._unclear_names(fields, parent):
            try:
                earlier = next(self._earlier_files)
            except StopIteration:
                break
            if earlier is None:
                self._lacks_originals = True
            else:
                fields_then = _file_fields(earlier)
                self._learn(field for field in fields_then if field.path[-1] in self._stored_names[field.path[:-1]])
        if not self._lacks_originals:
            return
        for field, names in unclear.items():
            if field.inherits_namespace:
                continue
            unknown = "No original is kept that shows the namespace of the table's"
            if len(names) > 1 or sum(other.local_name == field.local_name for other in fields) > 1:
                reason = f"has {quoted(field.path[-1])}. {unknown} {' and '.join(map(quoted, names))}"
                fix = f"Map {quoted(field.path[0])} to its column once. Later files then go by namespace."
                raise Rejected(Finding(reason, fix=fix, advice=[Advice("map", "To map it")]))
            if names == [field.path[-1]]:
                self.notes.append(Finding(f"has {quoted(names[0])}, which was matched by its prefix. {unknown} field"))

    def _unclear_names(self, fields: list[XmlField], parent: FieldPath) -> dict[XmlField, list[str]]:
        """For each field that no stored namespace matches, the stored names without one that it may have had."""
        known = self._fields[parent]
        matched = {(field.namespace, field.local_name) for field in known.values()}
        names_by_local_name = defaultdict(list)
        for name in self._stored_names[parent]:
            if name not in known:
                names_by_local_name[name].append(name)
                names_by_local_name[name.partition("_")[2]].append(name)
        unclear = {}
        for field in fields:
            names = names_by_local_name[field.local_name]
            is_plain_match = field.inherits_namespace and names == [field.local_name]
            if names and field.namespace and not is_plain_match and (field.namespace, field.local_name) not in matched:
                unclear[field] = names
        return unclear


def _has_same_name_and_namespace(field: XmlField, known: XmlField) -> bool:
    return field.path[-1] == known.path[-1] and field.namespace == known.namespace


def _has_same_namespace(field: XmlField, known: XmlField) -> bool:
    return field.namespace == known.namespace


def _both_inherit_namespace(field: XmlField, known: XmlField) -> bool:
    return field.inherits_namespace and known.inherits_namespace


def _file_fields(parsed_file: ParsedFile) -> Iterator[XmlField]:
    """The columns and struct fields of the file, with or without a namespace."""
    by_path = {field.path: field for field in parsed_file.xml_fields}
    for header, shape in zip(parsed_file.headers, parsed_file.shapes, strict=True):
        for path in _shape_paths((header,), shape):
            yield by_path.get(path) or XmlField(path, "", path[-1], inherits_namespace=True)


def _shape_paths(path: FieldPath, shape: NestedShape) -> Iterator[FieldPath]:
    yield path
    shape = shape.element if shape.kind == "array" else shape
    if shape.kind == "struct":
        for name, child in shape.fields.items():
            yield from _shape_paths((*path, name), child)


def _type_paths(path: FieldPath, column_type: ColumnType) -> Iterator[FieldPath]:
    yield path
    column_type = column_type.children[0] if column_type.kind == "array" else column_type
    if column_type.kind == "struct":
        for name, child in column_type.fields.items():
            yield from _type_paths((*path, name), child)


def _renamed_file(parsed_file: ParsedFile, renames: _Renames) -> ParsedFile:
    by_position = [renames.get(header, (header, {})) for header in parsed_file.headers]

    def chunks() -> Iterator[RawChunk]:
        for chunk in parsed_file.chunks():
            columns = [
                _renamed_value(values, inner) for values, (_, inner) in zip(chunk.columns, by_position, strict=True)
            ]
            yield replace(chunk, columns=columns)

    shapes = [_renamed_shape(shape, inner) for shape, (_, inner) in zip(parsed_file.shapes, by_position, strict=True)]
    new_headers = {header: name for header, (name, _) in renames.items()}
    return replace(
        parsed_file,
        headers=[name for name, _ in by_position],
        shapes=shapes,
        inferred_formats={new_headers.get(key, key): value for key, value in parsed_file.inferred_formats.items()},
        chunks=chunks,
        hinted_chunks=None,
    )


def _renamed_shape(shape: NestedShape, renames: _Renames) -> NestedShape:
    if shape.kind == "array":
        return NestedShape("array", {"": _renamed_shape(shape.element, renames)})
    fields = {}
    for key, child in shape.fields.items():
        name, inner = renames.get(key, (key, {}))
        fields[name] = _renamed_shape(child, inner)
    return NestedShape(shape.kind, fields)


def _renamed_value(value: Any, renames: _Renames) -> Any:
    if not renames or not isinstance(value, list | dict):
        return value
    if isinstance(value, list):
        return [_renamed_value(element, renames) for element in value]
    fields = {}
    for key, item in value.items():
        name, inner = renames.get(key, (key, {}))
        fields[name] = _renamed_value(item, inner)
    return fields
