"""The kinds of value that make up a web request."""

import json
import re
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, WithJsonSchema

from dataset_platform.config.documents import QuotedScalar
from dataset_platform.config.fields import Scalar


def _url(text: str) -> str:
    if not re.match(r"(?i)https?://[^\s/?#]|\$\{", text):
        raise ValueError("must start with https:// or http://")
    if re.match(r"[^/]*//[^/?#]*@", text):
        raise ValueError("cannot hold a login. That has its own keys")
    return text


def validate_json_path(text: str) -> str:
    import jsonpath

    try:
        jsonpath.compile(text, strict=True)
    except jsonpath.JSONPathError as error:
        raise ValueError(f"is not a JSONPath: {error.args[0]}. Odd names go in brackets, as in $['a-b']") from None
    return text


def _header_name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("is no name for a header")
    return name


def _listed(value: object) -> object:
    return [value] if isinstance(value, str) else value or []


def _json_value(value: Any) -> Any:
    """Numbers, true, false and null have their JSON type unless they stand in quotes."""
    if isinstance(value, dict):
        return {key: _json_value(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_json_value, value))
    if isinstance(value, str) and not isinstance(value, QuotedScalar):
        with suppress(ValueError):
            typed = json.loads(value)
            if json.dumps(typed, allow_nan=False) == value:
                return typed
    return str(value) if isinstance(value, str) else value


Url = Annotated[str, AfterValidator(_url)]
JsonPath = Annotated[str, AfterValidator(validate_json_path)]
_VALUES = WithJsonSchema({"type": ["string", "number", "boolean", "array", "null"]})
Parameters = dict[str, Annotated[tuple[str, ...], BeforeValidator(_listed), _VALUES]]
Headers = dict[Annotated[str, AfterValidator(_header_name)], Scalar | None]
JsonBody = Annotated[dict[str, Any], AfterValidator(_json_value)]
