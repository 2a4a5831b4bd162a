"""Gives each record the values of its wrappers: their attributes, and their children that are not records."""

from typing import Any

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.parsed_file import KnownHeaders
from dataset_platform.readers.xml.elements import SCHEMA_ATTRIBUTES, Element, FieldNames, element_value, split_tag
from dataset_platform.readers.xml.record_paths import ElementPath, is_shared_value
from dataset_platform.schema.names import unique_name


class SharedValues:
    """Collects a wrapper's values while it is open. `time` in `Cube` becomes the field `Cube.time`."""

    def __init__(self, record_path: ElementPath, known_headers: KnownHeaders, names: FieldNames) -> None:
        self.loaded: set[ElementPath] = set()
        """The attributes and elements whose values some record has received."""
        self._record_path = record_path
        self._known_headers = known_headers
        self._names = names
        self._values: dict[str, tuple[ElementPath, Any]] = {}
        """By field name, for the wrappers that are open."""
        self._waiting: list[dict[str, Any]] = []
        """The records that have not been yielded, and so can still receive a value that follows them."""
        self._record_count = 0
        self._first_records: dict[ElementPath, int] = {}
        """By wrapper, the number of records before it."""
        self._prefixes: dict[ElementPath, str] = {}
        """By wrapper. Of two with one name, the outer one gets a number."""
        for depth in range(len(record_path) - 1, 0, -1):
            taken = {prefix.removesuffix(".") for prefix in self._prefixes.values()}
            self._prefixes[record_path[:depth]] = f"{unique_name(record_path[depth - 1], taken)}."

    def takes(self, path: ElementPath) -> bool:
        """Whether an attribute or element at this path is one of the values."""
        if path[:-1] not in self._prefixes or path == self._record_path[: len(path)]:
            return False
        return is_shared_value(path, self._record_path) or self._is_known(path)

    def open_wrapper(self, path: ElementPath, element: Element) -> None:
        self._values = {name: entry for name, entry in self._values.items() if len(entry[0]) <= len(path)}
        self._first_records[path] = self._record_count
        for key, text in element.attrib.items():
            attribute = (*path, split_tag(key)[1])
            # Versions up to 0.3 skipped the root's attributes, so a dataset that lacks their columns gains none.
            is_wanted = len(path) > 1 or not self._known_headers.loose_names or self._is_known(attribute)
            if is_wanted and key not in SCHEMA_ATTRIBUTES and self.takes(attribute):
                self._add(self._names.attribute(element, key, self._prefixes[path]), attribute, text)

    def add_element(self, path: ElementPath, element: Element) -> None:
        prefix = self._prefixes[path[:-1]]
        name, inner_names = self._names.by_tag.get(prefix + element.tag) or self._names.add_child(element, prefix)
        value = element_value(element, inner_names)
        if value is not None and not (isinstance(value, str) and value.isspace()):
            self._add(name, path, value)

    def add_record(self, record: dict[str, Any]) -> None:
        self._record_count += 1
        self._waiting.append(record)
        for name, (path, value) in self._values.items():
            record[name] = value
            self.loaded.add(path)

    def release_records(self) -> None:
        self._waiting = []

    def _is_known(self, path: ElementPath) -> bool:
        return self._known_headers.count([self._prefixes[path[:-1]] + path[-1]]) > 0

    def _add(self, name: str, path: ElementPath, value: Any) -> None:
        if name in self._values:
            earlier = self._values[name][1]
            value = [*earlier, value] if isinstance(earlier, list) else [earlier, value]
        self._values[name] = (path, value)
        count = self._record_count - self._first_records[path[:-1]]
        if count > len(self._waiting):
            fix = f"Move it above the records or, to skip it, set source.format.path: /{'/'.join(self._record_path)}."
            raise Rejected(Finding(f'has "{path[-1]}" after too many records to add it to them', fix=fix))
        for record in self._waiting[len(self._waiting) - count :]:
            record[name] = value
            self.loaded.add(path)
