"""The base class of all YAML sections, and the types that their rules share."""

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

KeyPath = tuple[str | int, ...]
"""The keys and list positions that lead to a value in a YAML file, such as ("checks", 0, "min")."""
Violations = Iterator[tuple[KeyPath, str]]
"""What a `validate_*` function yields: the key that breaks a rule, and a message that reads on from that key."""


class QuotedScalar(str):
    """A YAML scalar that was written in quotes. It stays text where a number would be allowed too."""

    __slots__ = ()


class Section(BaseModel):
    """A mapping in a YAML file. It is frozen, refuses unknown keys, and gives an empty key its default."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)

    @classmethod
    def yaml_keys(cls) -> dict[str, Any]:
        """The section's YAML keys, each with its type annotation."""
        return {field.alias or name: field.annotation for name, field in cls.model_fields.items()}

    @classmethod
    def __get_pydantic_json_schema__(cls, schema: CoreSchema, handler: GetJsonSchemaHandler) -> dict[str, Any]:
        json_schema = handler(schema)
        for key, key_schema in handler.resolve_ref_schema(json_schema).get("properties", {}).items():
            key_schema["description"] = key_descriptions(cls)[key]
        return json_schema

    @model_validator(mode="before")
    @classmethod
    def _blank_means_default(cls, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if value is not None or key not in cls.yaml_keys()}
        return {} if data is None else data


@cache
def key_descriptions(model: type[BaseModel]) -> dict[str, str]:
    """The docstring below each field, by YAML key.

    Pydantic's `use_attribute_docstrings` would parse the source of every model on import. Only the JSON Schema and the
    manual need the descriptions, so they are parsed on demand.
    """
    by_field = {}
    classes = [base for base in model.__mro__ if issubclass(base, BaseModel) and base is not BaseModel]
    for model_class in reversed(classes):
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model_class))).body
        for statements in pairwise(ast.iter_child_nodes(definition)):
            match statements:
                case ast.AnnAssign(target=ast.Name(id=name)), ast.Expr(value=ast.Constant(value=str(text))):
                    by_field[name] = inspect.cleandoc(text)
    return {field.alias or name: by_field[name] for name, field in model.model_fields.items() if name in by_field}


def sections_by_type(union: Any) -> dict[str, type[Section]]:
    """The members of a union of sections, by the value of their `type` key."""
    return {typing.get_args(model.model_fields["type"].annotation)[0]: model for model in typing.get_args(union)}


@dataclass(frozen=True)
class ByType:
    """Annotates a union of sections that is discriminated by the key `type`.

    Pydantic's own discriminated union builds the validators of all members at once. This one builds only the member
    in use, and the whole union only for an error message or the JSON Schema.
    """

    default: str | None = None
    """The type of a section that has no `type` key."""

    def __get_pydantic_core_schema__(self, union: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        members = {f"<{name}>": model for name, model in sections_by_type(union).items()}

        @cache
        def whole_union() -> TypeAdapter[Any]:
            tagged = reduce(operator.or_, (Annotated[model, Tag(tag)] for tag, model in members.items()))
            annotation: Any = Annotated[tagged, Discriminator(self._tag)]
            return TypeAdapter(annotation)

        def validate(value: object) -> object:
            if member := members.get(self._tag(value)):
                with suppress(ValidationError):
                    return member.model_validate(value)
            return whole_union().validate_python(value)

        metadata = {"pydantic_js_functions": [lambda _, describe: describe(whole_union().core_schema)]}
        return no_info_plain_validator_function(validate, metadata=metadata)

    def _tag(self, value: object) -> str:
        """The angle brackets tell a tag from a YAML key in the location of an error."""
        type_name = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
        return f"<{type_name or self.default}>"
