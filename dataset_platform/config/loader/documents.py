"""YAML as plain data that remembers where each key stands.

Scalars stay text until a model types them, so `NO`, `01000` and `12:30` remain what was written.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dataset_platform.config.models.base import KeyPath, QuotedScalar

MAX_VALUES = 100_000
MAX_DEPTH = 20
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


@dataclass(frozen=True, order=True)
class ConfigMistake:
    file: str
    line: int
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}"


@dataclass
class YamlDocument:
    file: str
    data: dict[str, Any] = field(default_factory=dict)
    places: dict[KeyPath, tuple[str, int]] = field(default_factory=dict)
    mistakes: list[ConfigMistake] = field(default_factory=list)

    def mistake(self, path: KeyPath, message: str) -> ConfigMistake:
        """A mistake at `path`, or at the nearest key above it that was written."""
        written = next((path[:n] for n in range(len(path), 0, -1) if path[:n] in self.places), None)
        file, line = self.places[written] if written else (self.file, 1)
        keys = ".".join(key for key in path if isinstance(key, str))
        return ConfigMistake(file, line, f"{keys}: {message}" if keys else message)

    def with_defaults(self, parent: YamlDocument, section: str) -> YamlDocument:
        """This document laid over a section of `parent`. Mappings merge; lists and scalars replace."""
        inherited = {path[1:]: place for path, place in parent.places.items() if path[0] == section and path[1:]}
        data = _merged(_for_source(parent.data.get(section) or {}, self.data), self.data)
        return YamlDocument(self.file, data, inherited | self.places, self.mistakes)


def _for_source(defaults: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    """A source of another type than the default one inherits only the keys that all types have."""
    base, source = defaults.get("source"), own.get("source")
    if (
        not isinstance(base, dict)
        or not isinstance(source, dict)
        or source.get("type") in (None, base.get("type", "files"))
    ):
        return defaults
    return defaults | {"source": {key: value for key, value in base.items() if key in ("format", "add_columns")}}


def _merged(base: Any, own: Any) -> Any:
    if isinstance(base, dict) and isinstance(own, dict):
        return base | {key: _merged(base.get(key), value) for key, value in own.items()}
    return base if own is None and isinstance(base, dict) else own


def read_document(path: Path, shown_as: str, text: str | None = None) -> YamlDocument:
    """`text` stands in for a file that is not written yet."""
    document = YamlDocument(shown_as)
    try:
        root = yaml.compose(path.read_text("utf-8-sig") if text is None else text, _LOADER)
        if isinstance(root, yaml.MappingNode):
            document.data = _plain(root, (), document)
        elif root is not None and not _is_null(root):
            document.mistakes.append(ConfigMistake(shown_as, _line(root), 'expected settings such as "name: Orders"'))
    except yaml.MarkedYAMLError as error:
        never_closed = "end of stream" in str(error.problem) or "flow" in str(error.context)
        mark = error.context_mark if never_closed else error.problem_mark
        line = mark.line if mark else 0
        advice = ". Put text that has backslashes in single quotes" if "escape" in str(error) else ""
        words = " ".join(filter(None, [error.problem, error.context]))
        document.mistakes.append(ConfigMistake(shown_as, line + 1, f"not valid YAML: {words}{advice}"))
    except RecursionError:
        document.mistakes.append(ConfigMistake(shown_as, 1, "not valid YAML: an anchor contains itself"))
    except (UnicodeDecodeError, yaml.YAMLError):
        document.mistakes.append(ConfigMistake(shown_as, 1, "not UTF-8 text. Save the file as UTF-8"))
    except OSError as error:
        document.mistakes.append(ConfigMistake(shown_as, 1, f"cannot be read: {error.strerror}"))
    return document


def _line(node: yaml.Node) -> int:
    return int(node.start_mark.line) + 1


def _is_null(node: yaml.Node) -> bool:
    return isinstance(node, yaml.ScalarNode) and not node.style and node.value in ("", "~", "null")


def _plain(node: yaml.Node, path: KeyPath, document: YamlDocument) -> Any:
    if len(path) > MAX_DEPTH or len(document.places) > MAX_VALUES:
        limits = f"more than {MAX_DEPTH} levels or {MAX_VALUES:,} values"
        raise yaml.MarkedYAMLError(problem=limits, problem_mark=node.start_mark)
    if isinstance(node, yaml.ScalarNode):
        return QuotedScalar(node.value) if node.style else node.value
    if isinstance(node, yaml.SequenceNode):
        document.places |= {(*path, n): (document.file, _line(item)) for n, item in enumerate(node.value)}
        return [_plain(item, (*path, n), document) for n, item in enumerate(node.value)]
    written: set[str] = set()
    for key, _ in node.value:
        if not isinstance(key, yaml.ScalarNode):
            problem = "a key must be plain text. Put ${NAME} and {…} in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
        if key.value in written:
            document.mistakes.append(ConfigMistake(document.file, _line(key), f'"{key.value}" is given twice'))
        written.add(key.value)
    mapping: dict[str, Any] = {}
    for key, value in sorted(node.value, key=lambda pair: pair[0].value != "<<"):
        if key.value == "<<":
            for anchor in reversed(value.value) if isinstance(value, yaml.SequenceNode) else [value]:
                if not isinstance(anchor, yaml.MappingNode):
                    raise yaml.MarkedYAMLError(problem="<< needs another mapping", problem_mark=key.start_mark)
                mapping |= _plain(anchor, path, document)
        else:
            document.places[*path, key.value] = (document.file, _line(key))
            mapping[key.value] = None if _is_null(value) else _plain(value, (*path, key.value), document)
    return mapping
