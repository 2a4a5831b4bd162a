"""Names the fields of structs. Spark refuses to write a table in which one has a space or one of `,;{}()=`.

A new field with such a key gets the name that a column would get. Its column stores the key, so that each key keeps
its field, whatever other keys a later file has.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from dataset_platform.schema.columns import Column, FieldPath
from dataset_platform.schema.names import column_name, unique_name
from dataset_platform.schema.types import UNKNOWN, ColumnType, struct_type

_ILLEGAL_CHARACTERS = frozenset(" ,;{}()\n\t=")


class FieldNamer:
    """Matches the keys in one file's column with the fields of the table's column. Paths start inside the column."""

    def __init__(self, stored: Column | None = None, former: Column | None = None) -> None:
        """`former` is the column before a reload or a rebuild. Its fields get their names again."""
        self._keys = dict(stored.field_keys) if stored else {}
        self._former_names: dict[tuple[FieldPath, str], str] = {}
        """By a field's parent and its key."""
        if former:
            former_keys = dict(former.field_keys)
            for path in _field_paths(former.stored_type):
                self._former_names[path[:-1], former_keys.get(path, path[-1])] = path[-1]

    def keys_of(self, column_type: ColumnType | None) -> tuple[tuple[FieldPath, str], ...]:
        """What a column of this type is to store as its `field_keys`."""
        if not self._keys or column_type is None:
            return ()
        return tuple((path, self._keys[path]) for path in _field_paths(column_type) if path in self._keys)

    def match(
        self, parent: FieldPath, fields: Collection[str], keys: Collection[str], *, is_declared: bool
    ) -> dict[str, str]:
        """By name, the key of each of a struct's fields, and of a new field for each other key."""
        matched = {name: self._keys.get((*parent, name), name) for name in fields}
        if is_declared:
            matched = _match_declared(matched, keys)
        known_keys = set(matched.values())
        new_keys = [key for key in keys if key not in known_keys]
        taken = {name.lower(): key for name, key in matched.items()}
        names = {}
        for key in sorted(new_keys, key=lambda key: ((parent, key) not in self._former_names, not _is_legal(key))):
            name = self._former_names.get((parent, key)) or (key if _is_legal(key) else column_name(key) or "field")
            holder = taken.get(name.lower())
            # Keys that differ only in case keep their names, and the converter refuses them.
            if holder is not None and (name != key or holder.lower() != key.lower()):
                name = unique_name(name.lower(), taken)
            taken[name.lower()] = key
            names[key] = name
        matched |= {names[key]: key for key in new_keys}
        for name, key in matched.items():
            if name == key:
                self._keys.pop((*parent, name), None)
            else:
                self._keys[*parent, name] = key
        return matched

    def renamed_type(
        self, source: ColumnType, target: ColumnType, path: FieldPath = (), *, is_declared: bool
    ) -> ColumnType:
        """The type of typed values, with the names that its fields have in the target type."""
        if not source.has_fields:
            return source
        if source.kind != "struct":
            inner = target.children if target.kind == source.kind else [target] * len(source.children)
            children = (
                self.renamed_type(child, inner_target, path, is_declared=is_declared)
                for child, inner_target in zip(source.children, inner, strict=True)
            )
            return replace(source, children=tuple(children))
        known = target.fields if target.kind == "struct" else {}
        matched = self.match(path, known, source.fields, is_declared=is_declared)
        names = {key: name for name, key in matched.items()}
        fields = []
        for key, child in source.fields.items():
            name = names[key]
            inner_type = self.renamed_type(child, known.get(name, UNKNOWN), (*path, name), is_declared=is_declared)
            fields.append((name, inner_type))
        return struct_type(fields)


def _is_legal(name: str) -> bool:
    return _ILLEGAL_CHARACTERS.isdisjoint(name)


def _match_declared(stored_keys: dict[str, str], keys: Collection[str]) -> dict[str, str]:
    """A declared field takes its stored key, or else the key of its own name, or else a key that would get its name."""
    matched = {name: name if stored_keys.get(key) == key else key for name, key in stored_keys.items()}
    claimed = {key for key in matched.values() if key in keys}
    taken = {name for name, key in matched.items() if key in claimed}
    for key in sorted(keys, key=lambda key: key not in matched):
        if key not in claimed:
            name = unique_name(key if key in matched or _is_legal(key) else column_name(key) or "field", taken)
            taken.add(name)
            if name in matched:
                matched[name] = key
    return matched


def _field_paths(column_type: ColumnType, parent: FieldPath = ()) -> Iterator[FieldPath]:
    """Arrays and maps add nothing to a path."""
    if column_type.kind == "struct":
        for name, child in column_type.fields.items():
            yield (*parent, name)
            yield from _field_paths(child, (*parent, name))
    else:
        for child in column_type.children:
            yield from _field_paths(child, parent)
