"""JSON text to values and back, with every number as it was written."""

import json
from collections import Counter
from typing import Any

import polars as pl

from dataset_platform.errors import quoted
from dataset_platform.readers.shapes import Native


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        ((key, _),) = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"has the key {quoted(key)} twice in one object")
    return value


DECODER = json.JSONDecoder(
    object_pairs_hook=_object, parse_int=Native, parse_float=Native, parse_constant=Native, strict=False
)


def encoded(value: Any) -> str:
    if type(value) is dict:
        return "{" + ",".join(f"{encoded(key)}:{encoded(item)}" for key, item in value.items()) + "}"
    if type(value) is list:
        return "[" + ",".join(map(encoded, value)) + "]"
    if type(value) is bool:
        return "true" if value else "false"
    return str(value) if type(value) is Native else json.dumps(value, ensure_ascii=False, default=str)


def as_text(value: Any) -> str | None:
    """Text as it is, and anything else as JSON."""
    return value if value is None or isinstance(value, str) else encoded(value)


def text_series(texts: list[str | None]) -> pl.Series:
    """Half of an escaped character, a lone surrogate, is no text. It is kept as its escape."""
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:
        return pl.Series([text and text.encode(errors="backslashreplace").decode() for text in texts], dtype=pl.String)


def why_invalid(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        words = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        return f"is not valid JSON: {words} at character {error.colno}"
    return str(error)
