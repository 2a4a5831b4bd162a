"""JSON text to values and back, with every number as it was written."""

import json
from collections import Counter
from typing import Any

import polars as pl

from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.text import quoted


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"has the key {quoted(key)} twice in one object")
    return value


JSON_DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=JsonNumber, strict=False
)


def encode_json(value: Any) -> str:
    if type(value) is dict:
        return "{" + ",".join(f"{encode_json(key)}:{encode_json(item)}" for key, item in value.items()) + "}"
    if type(value) is list:
        return "[" + ",".join(map(encode_json, value)) + "]"
    if type(value) is bool:
        return "true" if value else "false"
    return str(value) if type(value) is JsonNumber else json.dumps(value, ensure_ascii=False, default=str)


def json_as_text(value: Any) -> str | None:
    """Text as it is, and anything else as JSON."""
    return value if value is None or isinstance(value, str) else encode_json(value)


def text_series(texts: list[str | None]) -> pl.Series:
    """Half of an escaped character, a lone surrogate, is no text. It is kept as its escape."""
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:
        return pl.Series([text and text.encode(errors="backslashreplace").decode() for text in texts], dtype=pl.String)


def describe_json_error(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        words = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        return f"is not valid JSON: {words} at character {error.colno}"
    return str(error)
