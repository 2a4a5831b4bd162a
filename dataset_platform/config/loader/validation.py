"""From a YAML document to a model, or to all of its mistakes in plain words."""

import re
import typing
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument
from dataset_platform.config.models.base import KeyPath, Section, sections_by_type
from dataset_platform.text import did_you_mean

S = TypeVar("S", bound=Section)

_PLAIN_WORDS = {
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


def validate_document(model: type[S], document: YamlDocument) -> tuple[S | None, list[ConfigMistake]]:
    try:
        return model.model_validate(document.data), document.mistakes
    except ValidationError as failure:
        errors = failure.errors(include_url=False)
    found = [document.mistake(_path(error), _message(model, error)) for error in errors]
    return None, document.mistakes + found


def _path(error: ErrorDetails) -> KeyPath:
    path = tuple(key for key in error["loc"] if key != "[key]" and not _is_tag(key))
    return (*path, "type") if error["type"] == "union_tag_invalid" and isinstance(error["input"], dict) else path


def _is_tag(key: str | int) -> bool:
    """Pydantic tells which member of a union it tried. See ByType."""
    return re.fullmatch(r"<\w+>", str(key)) is not None


def _message(model: type[Section], error: ErrorDetails) -> str:
    match error["type"]:
        case "extra_forbidden":
            *section, key = error["loc"]
            keys = _keys_at(model, section)
            return "unknown key." + (did_you_mean(str(key), keys) or f" The keys here are {', '.join(keys)}.")
        case "literal_error":
            choices = re.findall(r"'([^']*)'", error["ctx"]["expected"])
            word = error["input"] if isinstance(error["input"], str) else "…"
            return f'"{word}" is not one of {", ".join(choices)}.{did_you_mean(word, choices)}'
        case "union_tag_invalid" if not isinstance(error["input"], dict):
            return _PLAIN_WORDS["model_type"]
        case "union_tag_invalid":
            choices, word = re.findall(r"<(\w+)>", error["ctx"]["expected_tags"]), error["input"].get("type")
            start = f'"{word}" is not' if isinstance(word, str) else "must be"
            return f"{start} one of {', '.join(choices)}.{did_you_mean(str(word), choices)}"
        case "value_error":
            return str(error["ctx"]["error"])
    return _PLAIN_WORDS.get(error["type"], error["msg"].replace("Input should", "must"))


def _keys_at(annotation: Any, path: list[str | int]) -> list[str]:
    for key in path:
        if _is_tag(key):
            annotation = sections_by_type(annotation)[str(key)[1:-1]]
        elif not isinstance(key, int):  # a place in a list
            is_mapping = typing.get_origin(annotation) is dict
            annotation = _bare(typing.get_args(annotation)[1] if is_mapping else annotation.yaml_keys()[key])
    return list(annotation.yaml_keys())


def _bare(annotation: Any) -> Any:
    """Without what makes it optional, a list, or annotated."""
    arguments = typing.get_args(annotation)
    is_wrapped = typing.get_origin(annotation) in (typing.Annotated, tuple) or type(None) in arguments
    return _bare(arguments[0]) if is_wrapped else annotation
