"""Decodes and encodes JSON, keeping every number exactly as it was written."""

import json
from collections import Counter
from typing import Any

import polars as pl

from dataset_platform.readers.shapes import JsonNumber
from dataset_platform.text import quoted


def _object_with_unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) < len(pairs):
        duplicate, _ = Counter(key for key, _ in pairs).most_common(1)[0]
        raise ValueError(f"has the key {quoted(duplicate)} twice in one object")
    return value


JSON_DECODER = json.JSONDecoder(
    object_pairs_hook=_object_with_unique_keys,
    parse_int=JsonNumber,
    parse_float=JsonNumber,
    parse_constant=JsonNumber,
    strict=False,
)


def encode_json(value: Any) -> str:
    """The inverse of JSON_DECODER, without spaces."""
    if type(value) is str:
        return json.encoder.encode_basestring(value)
    if type(value) is dict:
        return "{" + ",".join([f"{encode_json(key)}:{encode_json(item)}" for key, item in value.items()]) + "}"
    if type(value) is list:
        return "[" + ",".join(map(encode_json, value)) + "]"
    if type(value) is bool:
        return "true" if value else "false"
    if type(value) is JsonNumber:
        return str(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def json_as_text(value: Any) -> str | None:
    """Text and None as they are, and anything else as JSON."""
    return value if value is None or isinstance(value, str) else encode_json(value)


def text_series(texts: list[str | None]) -> pl.Series:
    """A series of decoded JSON text. A lone surrogate, which is not valid text, is kept as its escape."""
    try:
        return pl.Series(texts, dtype=pl.String)
    except UnicodeEncodeError:
        return pl.Series([text and text.encode(errors="backslashreplace").decode() for text in texts], dtype=pl.String)


def describe_json_error(error: ValueError) -> str:
    """The reason for a finding, from an error of JSON_DECODER."""
    if isinstance(error, json.JSONDecodeError):
        problem = error.msg.removesuffix(" at").removesuffix(" starting").lower()
        return f"is not valid JSON: {problem} at character {error.colno}"
    return str(error)
