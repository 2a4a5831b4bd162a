"""Which of a database's tables a masking rule overwrites.

The masking rules of platform.yaml, and the `source` section that applies one to a dataset.
"""

import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.environment import VARIABLE_REFERENCE, expand_variables
from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.derived import (
    DerivedInput,
    DerivedSource,
    RowSelection,
)
from dataset_platform.config.models.fields import ColumnName, ColumnNames, Locale, Scalar, one_or_many
from dataset_platform.config.sql import SqlExpression
from dataset_platform.errors import ConfigError
from dataset_platform.schema.names import column_name
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


OverwriteMode = Literal["update", "merge"]


class OverwriteSettings(Section):
    tables: Annotated[tuple[Scalar, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])] = ()
    """As `dsp discover` lists them. A job takes these unless it names others."""
    mode: OverwriteMode = "update"
    """Whether saved rows that were deleted meanwhile stay away, or come back at a restart and a rollback."""
    triggers: Literal["refuse", "fire"] = "refuse"
    """What to do about a table's triggers. A rollback does not take back what they did."""
    chunk_rows: int = Field(5000, ge=1, le=1_000_000)
    """How many rows are locked, saved and written at a time."""


MIN_KEY_LENGTH = 32
FakeKind = Literal[
    "name",
    "first_name",
    "last_name",
    "email",
    "phone",
    "address",
    "city",
    "postcode",
    "country",
    "company",
    "iban",
    "card_number",
    "ip_address",
    "url",
    "text",
]
FAKE_KINDS = typing.get_args(FakeKind)
_OPTIONS = {
    "hash": {"length"},
    "fake": {"kind", "length", "locale"},
    "redact": {"with_"},
    "partial": {"first", "last"},
    "date_shift": {"days", "by"},
}


class ColumnMask(Section):
    method: Literal["hash", "fake", "redact", "partial", "null", "date_shift", "keep"]
    """What becomes of the values. `email: hash` is short for `email: {method: hash}`."""
    length: int | None = Field(None, ge=1)
    """For hash, the characters of a hashed text: up to 64, by default 32. For fake, the most characters."""
    kind: FakeKind | None = None
    """For fake, what to make up. By default what the tag or the column is called."""
    locale: Locale | None = None
    """For fake, instead of the rule's."""
    with_: Scalar | None = Field(None, alias="with")
    """For redact, what every value becomes. By default three asterisks; a column that is not text needs one."""
    first: int = Field(0, ge=0, le=1000)
    """For partial, how many characters stay at the start."""
    last: int | None = Field(None, ge=0, le=1000)
    """For partial, how many stay at the end. By default 4, unless `first` is stated."""
    days: int = Field(30, ge=1, le=36_500)
    """For date_shift, the most days that a date moves, either way."""
    by: ColumnName | None = None
    """For date_shift, a column such as a person's id. All dates with the same value there move alike."""

    @model_validator(mode="after")
    def _has_only_its_own_options(self) -> Self:
        if odd := sorted(self.model_fields_set - {"method"} - _OPTIONS.get(self.method, set())):
            raise ValueError(f'{self.method} takes no "{odd[0].rstrip("_")}"')
        if self.method == "hash" and (self.length or 0) > 64:
            raise ValueError("the length of a hash is at most 64")
        return self


def _as_mask(value: object) -> object:
    """YAML reads the method `null` as no value."""
    mask = value if isinstance(value, dict) else {"method": value}
    return mask | {"method": "null"} if mask.get("method", "") is None else mask


def _reference(text: str) -> str:
    reference = VARIABLE_REFERENCE.fullmatch(text)
    if not reference or reference["default"] is not None:
        raise ValueError("is a secret: write ${NAME}, and set that in the environment or in the project's .env file")
    return text


def _rule_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]+", name):
        raise ValueError("a rule's name has only ASCII letters, digits and _")
    return name


def _tag(name: str) -> str:
    if not name or column_name(name) != name:
        raise ValueError(f'write the tag in lower snake_case, such as "{column_name(name) or "email"}"')
    return name


RuleName = Annotated[str, AfterValidator(_rule_name)]
_Mask = Annotated[ColumnMask, BeforeValidator(_as_mask, json_schema_input_type=ColumnMask | str | None)]


class MaskingRule(Section):
    key: Annotated[str, AfterValidator(_reference)]
    """The secret behind every hash, fake and shift, as ${NAME}: 32 random characters or more."""
    columns: dict[ColumnName, _Mask] = Field(default_factory=dict)
    """How to mask the columns of these names."""
    tags: dict[Annotated[str, AfterValidator(_tag)], _Mask] = Field(default_factory=dict)
    """How to mask other columns that have these tags. The first that fits counts; `personal` takes the other personal
    columns, and `unclassified` the text that [nobody has classified](#unclassified-text)."""
    locale: Locale = "en_US"
    """The language and country of fakes."""
    include: SqlExpression | None = None
    """Take only the rows for which this SQL condition is true, before masking."""
    exclude: SqlExpression | None = None
    """Leave out the rows for which this one is true."""
    limit: int | None = Field(None, ge=1)
    """Take at most this many of the remaining rows of each table."""
    include_columns: ColumnNames = ()
    """Take only these columns. By default all."""
    exclude_columns: ColumnNames = ()
    """Leave out these columns."""
    datasets: Annotated[tuple[str, ...], BeforeValidator(one_or_many, json_schema_input_type=str | list[str])] = ()
    """Datasets whose columns it may name, besides the one at hand and the inputs of its masked datasets."""
    overwrite: dict[str, OverwriteSettings] = Field(default_factory=dict)
    """The tables that `dsp mask` [masks in place](masking-in-place.md), by connection."""

    @model_validator(mode="after")
    def _says_what_to_fake(self) -> Self:
        for section, masks in (("columns", self.columns), ("tags", self.tags)):
            for name, mask in masks.items():
                if mask.method == "fake" and not mask.kind and name not in FAKE_KINDS:
                    raise ValueError(f"{section}.{name} needs a kind of fake, as in {{method: fake, kind: email}}")
        return self

    def secret(self, root: Path) -> bytes:
        key = expand_variables(self.key, root)
        if len(key.strip()) < MIN_KEY_LENGTH:
            advice = "Make one with: openssl rand -hex 32"
            raise ConfigError(
                f"{self.key} is too short for a masking key: it needs {MIN_KEY_LENGTH} characters. {advice}"
            )
        return key.encode(errors="surrogateescape")


class MaskedSource(DerivedSource):
    type: Literal["masked"]
    """The kind of source."""
    dataset: str
    """The id of the dataset to mask."""
    rule: str
    """The name of a rule under `masking` in platform.yaml."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        return {self.dataset.lower(): DerivedInput()}


def validate_masking(config: "DatasetConfig", rules: Mapping[str, MaskingRule]) -> Violations:
    for label, sink in config.sinks.items():
        if sink.rule is not None and sink.rule not in rules:
            advice = did_you_mean(sink.rule, rules)
            yield ("sinks", label, "rule"), f'platform.yaml has no masking rule "{sink.rule}".{advice}'
    if not isinstance(config.source, MaskedSource):
        return
    if (name := config.source.rule) not in rules:
        yield ("source", "rule"), f'platform.yaml has no masking rule "{name}".{did_you_mean(name, rules)}'
    if config.mode != "replace":
        yield (
            ("load", "mode"),
            "must be replace for a masked dataset, so that a changed rule and an erasure reach every row",
        )
