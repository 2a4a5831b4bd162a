"""The `masking` rules of platform.yaml, and the `source` section that applies one to a dataset."""

import re
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from dataset_platform.config.environment import expand_variables, validate_secret_reference
from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.derived import DerivedInput, DerivedSource, RowSelection
from dataset_platform.config.models.fields import ONE_OR_MANY, ColumnName, ColumnNames, Locale, Scalar, matching
from dataset_platform.config.sql import SqlExpression
from dataset_platform.errors import ConfigError
from dataset_platform.schema.names import column_name
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

_VOLATILE_SQL = re.compile(
    r"\b(?:current_(?:date|time|timestamp)\b|localtime(?:stamp)?\b"
    r"|(?:now|today|age|ago|random|(?:get_)?current_\w+|transaction_timestamp)\s*\()",
    re.IGNORECASE,
)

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
OverwriteMode = Literal["update", "merge"]
RuleName = Annotated[str, matching(r"[A-Za-z0-9_]+", "a rule's name has only ASCII letters, digits and _")]
_OPTIONS_BY_METHOD = {
    "hash": {"length"},
    "fake": {"kind", "length", "locale"},
    "redact": {"with_"},
    "partial": {"first", "last"},
    "date_shift": {"days", "by"},
}


class ColumnMask(Section):
    """How the values of one column are masked."""

    method: Literal["hash", "fake", "redact", "partial", "null", "date_shift", "keep"]
    """The masking method. `email: hash` is short for `email: {method: hash}`."""
    length: int | None = Field(None, ge=1)
    """For hash, the length of hashed text: up to 64, by default 32. For fake, the maximum length."""
    kind: FakeKind | None = None
    """For fake, the kind of value to generate. By default the name of the tag or column."""
    locale: Locale | None = None
    """For fake, overrides the rule's locale."""
    with_: Scalar | None = Field(None, alias="with")
    """For redact, the replacement value. By default three asterisks; a column that is not text must set it."""
    first: int = Field(0, ge=0, le=1000)
    """For partial, how many characters to keep at the start."""
    last: int | None = Field(None, ge=0, le=1000)
    """For partial, how many characters to keep at the end. By default 4, unless `first` is set."""
    days: int = Field(30, ge=1, le=36_500)
    """For date_shift, the maximum shift in days, in either direction."""
    by: ColumnName | None = None
    """For date_shift, a column such as a person's id. Rows with the same value there get the same shift."""

    @model_validator(mode="after")
    def _has_only_its_own_options(self) -> Self:
        if foreign := sorted(self.model_fields_set - {"method"} - _OPTIONS_BY_METHOD.get(self.method, set())):
            raise ValueError(f'{self.method} takes no "{foreign[0].rstrip("_")}"')
        if self.method == "hash" and (self.length or 0) > 64:
            raise ValueError("the length of a hash is at most 64")
        return self


def _expand_mask_shorthand(value: object) -> object:
    """Lets a method's name stand for a mask. YAML reads the method `null` as no value, so that is turned back."""
    mask = value if isinstance(value, dict) else {"method": value}
    if "method" in mask and mask["method"] is None:
        return mask | {"method": "null"}
    return mask


def _tag(name: str) -> str:
    if not name or column_name(name) != name:
        raise ValueError(f'write the tag in lower snake_case, such as "{column_name(name) or "email"}"')
    return name


_Mask = Annotated[ColumnMask, BeforeValidator(_expand_mask_shorthand, json_schema_input_type=ColumnMask | str | None)]


class OverwriteSettings(Section):
    """The tables of one connection that a rule masks in place."""

    tables: Annotated[tuple[Scalar, ...], ONE_OR_MANY] = ()
    """The tables to mask unless a job names others, as `dsp discover` lists them."""
    mode: OverwriteMode = "update"
    """At a restart or rollback, whether backed-up rows that were deleted since stay deleted, or are inserted again."""
    triggers: Literal["refuse", "fire"] = "refuse"
    """What to do about a table with triggers. A rollback does not undo their effects."""
    chunk_rows: int = Field(5000, ge=1, le=1_000_000)
    """How many rows are locked, backed up and written at a time."""


class MaskingRule(Section):
    """A named recipe that subsets and masks rows, for masked datasets, sinks, exports and masking in place."""

    key: Annotated[str, AfterValidator(validate_secret_reference)]
    """The secret for every hash, fake and shift, as ${NAME}: at least 32 random characters."""
    columns: dict[ColumnName, _Mask] = Field(default_factory=dict)
    """Masks by column name."""
    tags: dict[Annotated[str, AfterValidator(_tag)], _Mask] = Field(default_factory=dict)
    """Masks by tag, for the other columns. The first match wins. `personal` matches the remaining personal columns,
    and `unclassified` matches [unclassified text](#unclassified-text)."""
    locale: Locale = "en_US"
    """The locale of fake values."""
    include: SqlExpression | None = None
    """Keep only the rows for which this SQL condition is true, before masking."""
    exclude: SqlExpression | None = None
    """Drop the rows for which this SQL condition is true."""
    limit: int | None = Field(None, ge=1)
    """Keep at most this many of the remaining rows of each table."""
    include_columns: ColumnNames = ()
    """Keep only these columns. By default all."""
    exclude_columns: ColumnNames = ()
    """Drop these columns."""
    datasets: Annotated[tuple[str, ...], ONE_OR_MANY] = ()
    """Datasets whose columns the rule may name, besides the one being masked and the inputs of its masked datasets."""
    overwrite: dict[str, OverwriteSettings] = Field(default_factory=dict)
    """The tables that `dsp mask` [masks in place](masking-in-place.md), by connection."""

    @model_validator(mode="after")
    def _fakes_have_a_kind(self) -> Self:
        for section, masks in (("columns", self.columns), ("tags", self.tags)):
            for name, mask in masks.items():
                if mask.method == "fake" and not mask.kind and name not in FAKE_KINDS:
                    raise ValueError(f"{section}.{name} needs a kind of fake, as in {{method: fake, kind: email}}")
        return self

    @property
    def has_volatile_condition(self) -> bool:
        """Whether it may choose other rows of the same data next time, as with `current_date`."""
        return bool(_VOLATILE_SQL.search(f"{self.include} {self.exclude}"))

    def secret(self, root: Path) -> bytes:
        """Reads the key from the environment or the project's .env file."""
        key = expand_variables(self.key, root)
        if len(key.strip()) < MIN_KEY_LENGTH:
            raise ConfigError(
                f"{self.key} is too short for a masking key: it needs {MIN_KEY_LENGTH} characters. "
                "Make one with: openssl rand -hex 32"
            )
        return key.encode(errors="surrogateescape")


class MaskedSource(DerivedSource):
    """A masked copy of another dataset."""

    connection: ClassVar[None] = None

    type: Literal["masked"]
    """The source type."""
    dataset: str
    """The id of the dataset to mask."""
    rule: str
    """The name of a rule under `masking` in platform.yaml."""
    rows: Literal["all", "new"] = "all"
    """`new` masks only the changed rows of an upserted dataset. It needs mode upsert, and that dataset's key."""

    @property
    def selections(self) -> dict[str, RowSelection]:
        return {self.dataset.lower(): DerivedInput(rows=self.rows)}


def validate_masking(config: "DatasetConfig", rules: Mapping[str, MaskingRule]) -> Violations:
    """The rules that a dataset names must exist, and a masked dataset must hold just what its input now gives."""
    for name, sink in config.sinks.items():
        if sink.rule is not None and sink.rule not in rules:
            yield ("sinks", name, "rule"), _unknown_rule(sink.rule, rules)
    if not isinstance(config.source, MaskedSource):
        return
    if config.source.rule not in rules:
        yield ("source", "rule"), _unknown_rule(config.source.rule, rules)
    elif config.source.is_incremental:
        rule = rules[config.source.rule]
        if rule.limit is not None or rule.has_volatile_condition:
            yield ("source", "rows"), "must be all, since the rule has a limit, or a condition on the time or on chance"
    if not (config.load_mode.overwrites_rows if config.source.is_incremental else config.load_mode.replaces):
        reason = "so that a changed rule and an erasure reach every row"
        yield ("load", "mode"), f"must be replace for a masked dataset, or upsert with source.rows: new, {reason}"


def _unknown_rule(name: str, rules: Mapping[str, MaskingRule]) -> str:
    return f'platform.yaml has no masking rule "{name}".{did_you_mean(name, rules)}'
