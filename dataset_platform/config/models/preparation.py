"""The `prepare` steps of a column, which clean its text before it is cast. `conform/prepare/` runs them."""

import re
import typing
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainSerializer, PlainValidator, model_validator

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.fields import Scalar, one_or_many
from dataset_platform.text import did_you_mean

SimpleStep = Literal["trim", "lowercase", "uppercase", "titlecase", "strip_accents", "email"]
"""The steps that are written as one word."""
OnInvalid = Literal["keep", "empty", "reject"]
_EXAMPLES = "{phone: FR}, {replace: a, with: b} or {regex: '\\s+', with: ' '}"


def _region(code: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS

    if code.upper() not in SUPPORTED_REGIONS:
        advice = ' Did you mean "GB"?' if code.upper() == "UK" else ""
        raise ValueError(f'"{code}" is not the two-letter code of a country, such as FR or US.{advice}')
    return code.upper()


def _regex_groups(pattern: str) -> set[str]:
    """The numbers and names of a pattern's groups, according to Polars, whose engine will run the pattern."""
    import polars as pl

    try:
        pl.Series([""]).str.contains(pattern)
        names = pl.Series([""]).str.extract_groups(pattern).struct.fields
    except pl.exceptions.PolarsError as error:
        detail = re.search(r"^error: (.*)", str(error), re.M)
        reason = detail[1] if detail else str(error).splitlines()[0]
        raise ValueError(f"is not a regular expression: {reason}") from None
    return {*names, *map(str, range(len(names) + 1))}


def _regex(pattern: str) -> str:
    _regex_groups(pattern)
    return pattern


def _only_true(value: bool) -> bool:
    if not value:
        raise ValueError("must be true. To do without the step, remove it")
    return value


class ReplaceStep(Section):
    """Replaces literal text."""

    replace: Scalar = Field(min_length=1)
    """The literal text to find. Every occurrence is replaced."""
    with_: Scalar = Field("", alias="with")
    """The literal replacement. By default empty."""


class RegexStep(Section):
    """Replaces the matches of a regular expression."""

    regex: Annotated[str, Field(min_length=1), AfterValidator(_regex)]
    """The regular expression to find. Every match is replaced."""
    with_: Scalar = Field("", alias="with")
    """The replacement, with `$1` or `${name}` for a group and `$$` for a dollar sign. By default empty."""

    @model_validator(mode="after")
    def _uses_only_existing_groups(self) -> Self:
        """Polars would silently replace an unknown group with nothing."""
        if backslash_group := re.search(r"\\([0-9])", self.with_):
            raise ValueError(f'in "with", a group is written ${backslash_group[1]}, not {backslash_group[0]}')
        for group in re.finditer(r"\$(?:\$|\{([^}]*)\}|(\w+))", self.with_, re.ASCII):
            if group[0] != "$$" and (group[1] or group[2]) not in _regex_groups(self.regex):
                advice = "Write $$ for a dollar sign, and ${1} before a letter, a digit or _"
                raise ValueError(f'"with" has {group[0]}, and the regex has no such group. {advice}')
        return self


class EmailStep(Section):
    """Normalizes email addresses."""

    email: Annotated[bool, AfterValidator(_only_true)]
    """Always true: it names the step."""
    invalid: OnInvalid = "keep"
    """Whether an invalid email address is kept, becomes null, or makes its row invalid."""


class PhoneStep(Section):
    """Normalizes phone numbers."""

    phone: Annotated[str, AfterValidator(_region)]
    """The country of numbers without a calling code, such as FR."""
    invalid: OnInvalid = "keep"
    """Whether an invalid phone number is kept, becomes null, or makes its row invalid."""


_StepSection = ReplaceStep | RegexStep | EmailStep | PhoneStep
PrepareStep = SimpleStep | _StepSection
_SECTION_BY_KEY: dict[str, type[_StepSection]] = {
    "replace": ReplaceStep,
    "regex": RegexStep,
    "email": EmailStep,
    "phone": PhoneStep,
}


def _parse_step(value: object) -> PrepareStep:
    """A step is one word, or a mapping with one key that names the step."""
    if isinstance(value, _StepSection):
        return value
    if isinstance(value, str) and value in typing.get_args(SimpleStep):
        return typing.cast(SimpleStep, str(value))
    if not isinstance(value, dict):
        raise _unknown_step(value if isinstance(value, str) else "")
    step_keys = [key for key in value if key in _SECTION_BY_KEY]
    if not step_keys:
        raise _unknown_step(next(iter(value), ""))
    if len(step_keys) > 1:
        raise ValueError(f"{' and '.join(step_keys)} are steps of their own: give each its place in the list")
    section = _SECTION_BY_KEY[step_keys[0]]
    if unknown := [key for key in value if key not in section.yaml_keys()]:
        raise ValueError(f'unknown key "{unknown[0]}". The keys of this step are {", ".join(section.yaml_keys())}.')
    if value.get("invalid", "keep") is None:  # YAML's null would select the default, which keeps the value
        raise ValueError('"invalid" must be keep, empty or reject. With empty, such values become null')
    return section.model_validate(value)


def _unknown_step(word: str) -> ValueError:
    simple_steps = typing.get_args(SimpleStep)
    known = [*simple_steps, *_SECTION_BY_KEY]
    advice = "" if word in known else did_you_mean(word, known)
    return ValueError(f"a step is one of {', '.join(simple_steps)}, or is written like {_EXAMPLES}.{advice}")


def _dump_step(step: PrepareStep) -> object:
    return step if isinstance(step, str) else step.model_dump(by_alias=True, exclude_defaults=True)


_Step = Annotated[
    PrepareStep, PlainValidator(_parse_step, json_schema_input_type=PrepareStep), PlainSerializer(_dump_step)
]
PrepareSteps = Annotated[
    tuple[_Step, ...], BeforeValidator(one_or_many, json_schema_input_type=SimpleStep | list[PrepareStep])
]


def contact_kind(step: PrepareStep) -> Literal["email", "phone"] | None:
    """The kind of contact detail that the step normalizes, if any."""
    if isinstance(step, PhoneStep):
        return "phone"
    return "email" if step == "email" or isinstance(step, EmailStep) else None


def holds_contacts(steps: PrepareSteps) -> bool:
    """Whether a column with these steps holds email addresses or phone numbers, and so is personal."""
    return any(map(contact_kind, steps))
