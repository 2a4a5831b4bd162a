"""The steps that prepare a column's text."""

import re
import typing
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import Scalar, one_or_many
from dataset_platform.text import did_you_mean

SimpleStep = Literal["trim", "lowercase", "uppercase", "titlecase", "strip_accents", "email"]
OnInvalid = Literal["keep", "empty", "reject"]
_EXAMPLES = "{phone: FR}, {replace: a, with: b} or {regex: '\\s+', with: ' '}"


def _region(code: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    if code.upper() not in SUPPORTED_REGIONS:
        advice = ' Did you mean "GB"?' if code.upper() == "UK" else ""
        raise ValueError(f'"{code}" is not the two-letter code of a country, such as FR or US.{advice}')
    return code.upper()


def _groups(pattern: str) -> set[str]:
    """Their numbers and names. Polars is asked, since its engine is the one that will run the pattern."""
    import polars as pl

    try:
        pl.Series([""]).str.contains(pattern)
        names = pl.Series([""]).str.extract_groups(pattern).struct.fields
    except pl.exceptions.PolarsError as error:
        said = re.search(r"^error: (.*)", str(error), re.M)
        raise ValueError(f"is not a regular expression: {said[1] if said else str(error).splitlines()[0]}") from None
    return {*names, *map(str, range(len(names) + 1))}


def _regex(pattern: str) -> str:
    _groups(pattern)
    return pattern


def _true(value: bool) -> bool:
    if not value:
        raise ValueError("must be true. To do without the step, remove it")
    return value


class ReplaceStep(Section):
    replace: Scalar = Field(min_length=1)
    """The text to find, exactly as written. Every occurrence is replaced."""
    with_: Scalar = Field("", alias="with")
    """The text to put there, exactly as written. By default nothing."""


class RegexStep(Section):
    regex: Annotated[str, Field(min_length=1), AfterValidator(_regex)]
    """The regular expression to find. Every match is replaced."""
    with_: Scalar = Field("", alias="with")
    """The text to put there, with `$1` or `${name}` for a group and `$$` for a dollar sign. By default nothing."""

    @model_validator(mode="after")
    def _names_only_its_groups(self) -> Self:
        """The engine would put nothing in the place of an unknown group."""
        if found := re.search(r"\\([0-9])", self.with_):
            raise ValueError(f'in "with", a group is written ${found[1]}, not {found[0]}')
        for found in re.finditer(r"\$(?:\$|\{([^}]*)\}|(\w+))", self.with_, re.ASCII):
            if found[0] != "$$" and (found[1] or found[2]) not in _groups(self.regex):
                fix = "Write $$ for a dollar sign, and ${1} before a letter, a digit or _"
                raise ValueError(f'"with" has {found[0]}, and the regex has no such group. {fix}')
        return self


class EmailStep(Section):
    email: Annotated[bool, AfterValidator(_true)]
    """Always true: it names the step."""
    invalid: OnInvalid = "keep"
    """Whether a value that is no email address stays, becomes null, or makes its row invalid."""


class PhoneStep(Section):
    phone: Annotated[str, AfterValidator(_region)]
    """The country of numbers that have no calling code, such as FR."""
    invalid: OnInvalid = "keep"
    """Whether a value that is no phone number stays, becomes null, or makes its row invalid."""


PrepareStep = SimpleStep | ReplaceStep | RegexStep | EmailStep | PhoneStep
_SECTIONS: dict[str, type[ReplaceStep | RegexStep | EmailStep | PhoneStep]] = {
    "replace": ReplaceStep,
    "regex": RegexStep,
    "email": EmailStep,
    "phone": PhoneStep,
}


def _step(value: object) -> PrepareStep:
    words = typing.get_args(SimpleStep)
    if isinstance(value, ReplaceStep | RegexStep | EmailStep | PhoneStep):
        return value
    if isinstance(value, str) and value in words:
        return typing.cast(SimpleStep, str(value))
    kinds = [key for key in value if key in _SECTIONS] if isinstance(value, dict) else []
    if len(kinds) > 1:
        raise ValueError(f"{' and '.join(kinds)} are steps of their own: give each its place in the list")
    if not isinstance(value, dict) or not kinds:
        word = value if isinstance(value, str) else next(iter(value), "") if isinstance(value, dict) else ""
        advice = "" if word in (*words, *_SECTIONS) else did_you_mean(word, [*words, *_SECTIONS])
        raise ValueError(f"a step is one of {', '.join(words)}, or is written like {_EXAMPLES}.{advice}")
    section = _SECTIONS[kinds[0]]
    if unknown := [key for key in value if key not in section.yaml_keys()]:
        raise ValueError(f'unknown key "{unknown[0]}". The keys of this step are {", ".join(section.yaml_keys())}.')
    if value.get("invalid", "keep") is None:  # YAML's null would mean the default, which is the opposite
        raise ValueError('"invalid" must be keep, empty or reject. With empty, such values become null')
    return section.model_validate(value)


def _written(step: PrepareStep) -> object:
    return step if isinstance(step, str) else step.model_dump(by_alias=True, exclude_defaults=True)


PrepareSteps = Annotated[
    tuple[
        Annotated[PrepareStep, PlainValidator(_step, json_schema_input_type=PrepareStep), PlainSerializer(_written)],
        ...,
    ],
    BeforeValidator(one_or_many, json_schema_input_type=SimpleStep | list[PrepareStep]),
]


def contact_kind(step: PrepareStep) -> Literal["email", "phone"] | None:
    """What the step takes its values for, if it judges them."""
    if isinstance(step, PhoneStep):
        return "phone"
    return "email" if step == "email" or isinstance(step, EmailStep) else None


def holds_contacts(steps: PrepareSteps) -> bool:
    return any(map(contact_kind, steps))
