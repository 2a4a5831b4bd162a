"""Validates a YAML document against a model, and rewords pydantic's errors for the file's author."""

import re
import typing
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument
from dataset_platform.config.models.base import KeyPath, Section, sections_by_type
from dataset_platform.text import did_you_mean

SectionT = TypeVar("SectionT", bound=Section)

_MESSAGE_BY_ERROR_TYPE = {
    "missing": "is required",
    "model_type": "must be a section of keys and values",
    "dict_type": "must be a section of keys and values",
    "tuple_type": "must be a list, such as [a, b]",
    "string_type": "must be one value, not a list or a section",
    "string_too_short": "must not be empty",
    "bool_parsing": "must be true or false",
    "bool_type": "must be true or false",
    "int_parsing": "must be a whole number",
    "float_parsing": "must be a number",
    "string_pattern_mismatch": "is not written as the docs of this key show",
}


def validate_document(model: type[SectionT], document: YamlDocument) -> tuple[SectionT | None, list[ConfigMistake]]:
    """The model, or None if the document does not fit it; and all mistakes, including the document's syntax errors."""
    try:
        return model.model_validate(document.data), list(document.mistakes)
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    return None, document.mistakes + [document.mistake(_key_path(error), _message(model, error)) for error in errors]


def _key_path(error: ErrorDetails) -> KeyPath:
    path = tuple(key for key in error["loc"] if key != "[key]" and not _is_union_tag(key))
    if error["type"] == "union_tag_invalid" and isinstance(error["input"], dict):
        return (*path, "type")
    return path


def _is_union_tag(key: str | int) -> bool:
    """An error's location also names the member of a `ByType` union that pydantic tried, as in "<sql>"."""
    return re.fullmatch(r"<\w+>", str(key)) is not None


def _message(model: type[Section], error: ErrorDetails) -> str:
    value = error["input"]
    match error["type"]:
        case "extra_forbidden":
            *section_path, key = error["loc"]
            keys = _keys_at(model, section_path)
            return "unknown key." + (did_you_mean(str(key), keys) or f" The keys here are {', '.join(keys)}.")
        case "literal_error":
            choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            word = value if isinstance(value, str) else "…"
            return f'"{word}" is not one of {", ".join(choices)}.{did_you_mean(word, choices)}'
        case "union_tag_invalid" if not isinstance(value, dict):
            return _MESSAGE_BY_ERROR_TYPE["model_type"]
        case "union_tag_invalid":
            choices = re.findall(r"<(\w+)>", error["ctx"]["expected_tags"])
            type_name = value.get("type")
            start = f'"{type_name}" is not' if isinstance(type_name, str) else "must be"
            return f"{start} one of {', '.join(choices)}.{did_you_mean(str(type_name), choices)}"
        case "value_error":
            return str(error["ctx"]["error"])
    return _MESSAGE_BY_ERROR_TYPE.get(error["type"], error["msg"].replace("Input should", "must"))


def _keys_at(model: type[Section], path: list[str | int]) -> list[str]:
    """The valid keys of the section that an error's location leads to."""
    annotation: Any = model
    for key in path:
        if isinstance(key, int):  # a position in a list, which _unwrap has already stepped into
            continue
        if _is_union_tag(key):
            annotation = sections_by_type(annotation)[key.strip("<>")]
        elif typing.get_origin(annotation) is dict:
            annotation = _unwrap(typing.get_args(annotation)[1])
        else:
            annotation = _unwrap(annotation.yaml_keys()[key])
    return list(annotation.yaml_keys())


def _unwrap(annotation: Any) -> Any:
    """Strips `Annotated[…]`, `tuple[…]` and `| None` from a type."""
    arguments = typing.get_args(annotation)
    is_wrapped = typing.get_origin(annotation) in (typing.Annotated, tuple) or type(None) in arguments
    return _unwrap(arguments[0]) if is_wrapped else annotation
