"""Reads a YAML file into plain data, and remembers the line of each key.

Scalars stay text until a model gives them a type, so `NO`, `01000` and `12:30` remain as they were written.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dataset_platform.config.models.base import KeyPath, QuotedScalar, Violations

# Anchors can make a small file expand without bounds.
MAX_VALUES = 100_000
MAX_DEPTH = 20
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_MERGE_KEY = "<<"
_KEYS_OF_EVERY_SOURCE = ("format", "add_columns")


@dataclass(frozen=True, order=True)
class ConfigMistake:
    """A validation error, with its file and line."""

    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


@dataclass
class YamlDocument:
    """The data of one YAML file, where each key was written, and the file's syntax errors."""

    file: str
    data: dict[str, Any] = field(default_factory=dict)
    locations: dict[KeyPath, tuple[str, int]] = field(default_factory=dict)
    """The file and line of each key. An inherited key is located in the file that it comes from."""
    mistakes: list[ConfigMistake] = field(default_factory=list)

    def mistake(self, path: KeyPath, message: str) -> ConfigMistake:
        """A mistake at the line of `path` or, if that key was not written, of its nearest parent."""
        written = path
        while written and written not in self.locations:
            written = written[:-1]
        file, line = self.locations[written] if written else (self.file, 1)
        keys = ".".join(key for key in path if isinstance(key, str))
        return ConfigMistake(file, line, f"{keys}: {message}" if keys else message)

    def locate(self, violations: Violations) -> list[ConfigMistake]:
        """Gives each violation of a rule its file and line."""
        return [self.mistake(path, message) for path, message in violations]

    def with_defaults(self, parent: YamlDocument, section: str) -> YamlDocument:
        """This document merged over a section of `parent`. Mappings are merged; lists and scalars are replaced."""
        defaults = _applicable_defaults(parent.data.get(section) or {}, self.data)
        inherited = {path[1:]: line for path, line in parent.locations.items() if path[0] == section and path[1:]}
        return YamlDocument(self.file, _deep_merge(defaults, self.data), inherited | self.locations, self.mistakes)

    def with_section(self, data: dict[str, Any], section: KeyPath) -> YamlDocument:
        """This file with other data. A key that `section` overrides is located there."""
        depth = len(section)
        moved = {path[depth:]: line for path, line in self.locations.items() if path[:depth] == section}
        return YamlDocument(self.file, data, self.locations | moved, self.mistakes)


def _applicable_defaults(defaults: dict[str, Any], data: dict[str, Any]) -> dict[str, Any]:
    """A source of another type than the default source inherits only the keys that every type has."""
    default_source = defaults.get("source")
    source = data.get("source")
    if not isinstance(default_source, dict) or not isinstance(source, dict):
        return defaults
    if source.get("type") in (None, default_source.get("type", "files")):
        return defaults
    return defaults | {"source": {key: value for key, value in default_source.items() if key in _KEYS_OF_EVERY_SOURCE}}


def _deep_merge(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _deep_merge(base.get(key), value) for key, value in override.items()}
    if isinstance(base, dict) and override is None:
        return base
    return override


def read_document(path: Path, display_name: str, text: str | None = None) -> YamlDocument:
    """Reads the file, or `text` in its place. An unreadable file gives an empty document with a mistake."""
    document = YamlDocument(display_name)

    def add_mistake(line: int, message: str) -> None:
        document.mistakes.append(ConfigMistake(display_name, line, message))

    try:
        root = yaml.compose(path.read_text("utf-8-sig") if text is None else text, _LOADER)
        if isinstance(root, yaml.MappingNode):
            document.data = _to_data(root, (), document)
        elif root is not None and not _is_null(root):
            add_mistake(_line_of(root), 'expected settings such as "name: Orders"')
    except yaml.MarkedYAMLError as error:
        add_mistake(*_describe_syntax_error(error))
    except RecursionError:
        add_mistake(1, "not valid YAML: an anchor contains itself")
    except (UnicodeDecodeError, yaml.YAMLError):
        add_mistake(1, "not UTF-8 text. Save the file as UTF-8")
    except OSError as error:
        add_mistake(1, f"cannot be read: {error.strerror}")
    return document


def _describe_syntax_error(error: yaml.MarkedYAMLError) -> tuple[int, str]:
    """The line and the message. A quote or bracket that is never closed is reported where it opens."""
    is_unclosed = "end of stream" in str(error.problem) or "flow" in str(error.context)
    mark = error.context_mark if is_unclosed else error.problem_mark
    reason = " ".join(filter(None, [error.problem, error.context]))
    advice = ". Put text that has backslashes in single quotes" if "escape" in str(error) else ""
    return mark.line + 1 if mark else 1, f"not valid YAML: {reason}{advice}"


def _line_of(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _to_data(node: yaml.Node, path: KeyPath, document: YamlDocument) -> Any:
    """Converts a node to dicts, lists and text, and records the locations in `document`."""
    if len(path) > MAX_DEPTH or len(document.locations) > MAX_VALUES:
        problem = f"more than {MAX_DEPTH} levels or {MAX_VALUES:,} values"
        raise yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
    if isinstance(node, yaml.ScalarNode):
        return QuotedScalar(node.value) if node.style else node.value
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            document.locations[*path, index] = (document.file, _line_of(item))
        return [_to_data(item, (*path, index), document) for index, item in enumerate(node.value)]

    _check_keys(node, document)
    mapping: dict[str, Any] = {}
    for key, value in node.value:  # merged keys come first, so that the mapping's own keys override them
        if key.value == _MERGE_KEY:
            anchors = reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]
            for anchor in anchors:
                if not isinstance(anchor, yaml.MappingNode):
                    raise yaml.MarkedYAMLError(problem="<< needs another mapping", problem_mark=key.start_mark)
                mapping |= _to_data(anchor, path, document)
    for key, value in node.value:
        if key.value != _MERGE_KEY:
            document.locations[*path, key.value] = (document.file, _line_of(key))
            mapping[key.value] = None if _is_null(value) else _to_data(value, (*path, key.value), document)
    return mapping


def _check_keys(mapping: yaml.Node, document: YamlDocument) -> None:
    seen: set[str] = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            problem = "a key must be plain text. Put ${NAME} and {…} in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        if key.value in seen:
            document.mistakes.append(ConfigMistake(document.file, _line_of(key), f'"{key.value}" is given twice'))
        seen.add(key.value)
