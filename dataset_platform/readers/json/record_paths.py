"""Where the records of a JSON document are."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.shapes import JsonNumber

_ENVELOPE_KEYS = {"data", "results", "records", "rows", "value", "features"}
_PATH_LEVELS = 6


def default_path(document: Any) -> str:
    """An object with a list of objects may be one record with its parts, or a wrapper around many records."""
    if not isinstance(document, dict):
        return "$[*]" if isinstance(document, list) else "$"
    lists = [key for key, value in document.items() if _is_table(value) or (value == [] and len(document) == 1)]
    lists = lists or [key for key in document.keys() & _ENVELOPE_KEYS if document[key] == []]
    if len(lists) == 1 and "error" not in lists[0].lower() and (len(document) == 1 or lists[0] in _ENVELOPE_KEYS):
        return f"${_step(lists[0])}[*]"
    if suggested_paths(document):
        raise Rejected(Finding("may be one record, or hold many", fix=path_advice(document, also='"$" for one record')))
    return "$"


def select_records(document: Any, path: str) -> list[Any] | None:
    """None if the path leads nowhere. One that leads to a list means its items."""
    if path == "$[*]" and isinstance(document, list):
        return document
    if isinstance(document, str):  # the library would parse it
        return [document] if path == "$" else None
    import jsonpath

    has_filter = "?" in path
    found: list[Any] = jsonpath.findall(
        path.removesuffix("[*]"), _swap_numbers(document) if has_filter else document, strict=True
    )
    found = _swap_numbers(found) if has_filter else found
    if path.endswith("[*]"):
        found = [list(match.values()) if isinstance(match, dict) else match for match in found]
    return [item for m in found if m is not None for item in (m if isinstance(m, list) else [m])] if found else None


class _Comparable(float):
    """A number that a filter can compare, and that remembers how it was written."""

    written: JsonNumber


def _swap_numbers(value: Any) -> Any:
    """Turns written numbers into comparable ones, and those back."""
    if type(value) is JsonNumber:
        number = _Comparable(value)
        number.written = value
        return number
    if isinstance(value, dict):
        return {key: _swap_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_swap_numbers, value))
    return value.written if isinstance(value, _Comparable) else value


def suggested_paths(document: Any) -> list[str]:
    return list(dict.fromkeys(_tables(document, "$", 0)))[:10]


def path_advice(document: Any, also: str | None = None) -> str:
    choices = [*(f'"{path}"' for path in suggested_paths(document)), *filter(None, [also])]
    return f"State source.format.path{': ' + ' or '.join(choices) if choices else ''}."


def _tables(value: Any, path: str, level: int) -> Iterator[str]:
    if level > _PATH_LEVELS:
        return
    if _is_table(value):
        yield f"{path}[*]"
        yield from _tables(value[0], f"{path}[*]", level + 1)
    elif isinstance(value, dict):
        items = list(value.values())
        if len(items) > 1 and all(isinstance(item, dict) and item and item.keys() == items[0].keys() for item in items):
            yield f"{path}[*]"
            return
        for key, item in value.items():
            yield from _tables(item, path + _step(key), level + 1)


def _is_table(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _step(key: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", key):
        return f".{key}"
    return "['" + json.dumps(key, ensure_ascii=False)[1:-1].replace('\\"', '"').replace("'", "\\'") + "']"
