"""What the keys of a section mean, from the docstrings under its fields. Read on demand, since reading is slow."""

from __future__ import annotations

import ast
import inspect
import operator
import textwrap
import typing
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, reduce
from itertools import pairwise
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    Tag,
    TypeAdapter,
    ValidationError,
    model_validator,
)
from pydantic_core import CoreSchema
from pydantic_core.core_schema import no_info_plain_validator_function


@cache
def key_descriptions(model: type[BaseModel]) -> dict[str, str]:
    """By YAML key."""
    found = {}
    for own in reversed([base for base in model.__mro__ if issubclass(base, BaseModel) and base is not BaseModel]):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(own))).body
        for pair in pairwise(ast.iter_child_nodes(definition)):
            match pair:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    found[name] = inspect.cleandoc(text)
    return {field.alias or name: found[name] for name, field in model.model_fields.items() if name in found}


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def yaml_keys(cls) -> dict[str, Any]:
        """The section's YAML keys, each with its annotation."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:

        found = handler(schema)
        for key, part in handler.resolve_ref_schema(found).get("properties", {}).items():
            part["description"] = key_descriptions(cls)[key]
        return found

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in cls.yaml_keys()}
        return {} if data is None else data


def sections_by_type(union: Any) -> dict[str, type[Section]]:
    return {typing.get_args(model.model_fields["type"].annotation)[0]: model for model in typing.get_args(union)}


@dataclass(frozen=True)
class ByType:
    """Marks a union of sections whose key `type` says which one is meant."""

    default: str | None = None

    def __get_pydantic_core_schema__(self, union: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        """A member is built when it is first used. The whole union is built only to word an error, or for editors."""
        members = {f"<{name}>": model for name, model in sections_by_type(union).items()}

        @cache
        def whole() -> TypeAdapter[Any]:
            tagged = reduce(operator.or_, (Annotated[model, Tag(tag)] for tag, model in members.items()))
            annotation: Any = Annotated[tagged, Discriminator(self._tag)]
            return TypeAdapter(annotation)

        def validate(value: object) -> object:
            if member := members.get(self._tag(value)):
                with suppress(ValidationError):
                    return member.model_validate(value)
            return whole().validate_python(value)

        described = {"pydantic_js_functions": [lambda _, describe: describe(whole().core_schema)]}
        return no_info_plain_validator_function(validate, metadata=described)

    def _tag(self, value: object) -> str:
        stated = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
        return f"<{stated or self.default}>"


KeyPath = tuple[str | int, ...]
Violations = Iterator[tuple[KeyPath, str]]
"""Rules that a document breaks: where, and why."""


class QuotedScalar(str):
    """A scalar that stood in quotes, and so is text even where a number could be."""

    __slots__ = ()
