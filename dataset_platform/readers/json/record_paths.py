"""Finds the records in a JSON document, by a JSONPath or by default, and suggests paths."""

import json
import re
from collections.abc import Iterator
from typing import Any

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.shapes import JsonNumber

_ENVELOPE_KEYS = {"data", "results", "records", "rows", "value", "features"}
"""Under these keys, APIs commonly put their records beside other fields."""
_MAX_SUGGESTION_DEPTH = 6
_MAX_SUGGESTIONS = 10


def default_path(document: Any) -> str:
    """The path of the records. Rejects an object that may be one record with its parts, or an envelope around many."""
    if not isinstance(document, dict):
        return "$[*]" if isinstance(document, list) else "$"
    has_one_key = len(document) == 1
    list_keys = [key for key, value in document.items() if _is_record_list(value) or (value == [] and has_one_key)]
    if not list_keys:
        list_keys = [key for key in document.keys() & _ENVELOPE_KEYS if document[key] == []]
    if len(list_keys) == 1:
        key = list_keys[0]
        if "error" not in key.lower() and (has_one_key or key in _ENVELOPE_KEYS):
            return f"${path_step(key)}[*]"
    if suggested_paths(document):
        fix = path_advice(document, also='"$" for one record')
        raise Rejected(Finding("may be one record, or hold many", fix=fix))
    return "$"


def select_records(document: Any, path: str) -> list[Any] | None:
    """The values at the path, or None if it leads nowhere. A path to a list selects the list's items."""
    if path == "$[*]" and isinstance(document, list):
        return document
    if isinstance(document, str):  # the library would parse it as JSON
        return [document] if path == "$" else None
    import jsonpath

    has_filter = "?" in path
    searched = _swap_numbers(document) if has_filter else document
    matches: list[Any] = jsonpath.findall(path.removesuffix("[*]"), searched, strict=True)
    if not matches:
        return None
    if has_filter:
        matches = _swap_numbers(matches)
    records: list[Any] = []
    for match in matches:
        if isinstance(match, list):
            records += match
        elif isinstance(match, dict) and path.endswith("[*]"):
            records += match.values()
        elif match is not None:
            records.append(match)
    return records


def suggested_paths(document: Any) -> list[str]:
    """The paths at which the document has something like a list of records."""
    return list(dict.fromkeys(_record_list_paths(document, "$", 0)))[:_MAX_SUGGESTIONS]


def partial_read_note(path: str) -> Finding:
    return Finding(f"only {path} was read", fix="To read something else, set source.format.path.")


def path_advice(document: Any, also: str | None = None) -> str:
    choices = [f'"{path}"' for path in suggested_paths(document)]
    if also:
        choices.append(also)
    return f"Set source.format.path: {' or '.join(choices)}." if choices else "Set source.format.path."


class _ComparableNumber(float):
    """A number that a JSONPath filter can compare, and that remembers how it was written."""

    written: JsonNumber


def _swap_numbers(value: Any) -> Any:
    """Turn each JsonNumber into a _ComparableNumber, and each of those back."""
    if type(value) is JsonNumber:
        number = _ComparableNumber(value)
        number.written = value
        return number
    if isinstance(value, dict):
        return {key: _swap_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_swap_numbers, value))
    return value.written if isinstance(value, _ComparableNumber) else value


def _record_list_paths(value: Any, path: str, depth: int) -> Iterator[str]:
    if depth > _MAX_SUGGESTION_DEPTH:
        return
    if _is_record_list(value):
        yield f"{path}[*]"
        yield from _record_list_paths(value[0], f"{path}[*]", depth + 1)
    elif isinstance(value, dict):
        items = list(value.values())
        if len(items) > 1 and all(isinstance(item, dict) and item and item.keys() == items[0].keys() for item in items):
            yield f"{path}[*]"  # records by their ids
            return
        for key, item in value.items():
            yield from _record_list_paths(item, path + path_step(key), depth + 1)


def _is_record_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def path_step(key: str) -> str:
    if re.fullmatch(r"[A-Za-z_]\w*", key):
        return f".{key}"
    escaped = json.dumps(key, ensure_ascii=False)[1:-1].replace('\\"', '"').replace("'", "\\'")
    return f"['{escaped}']"
