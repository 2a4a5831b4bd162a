"""The `checks` section of a dataset: data quality checks, and their expansion into single named rules."""

import hashlib
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation
from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import AfterValidator, Field

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import ColumnNames, Duration, Scalar, matching
from dataset_platform.config.sql import SqlExpression
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import DOUBLE, INTEGER, LONG, STRING, ColumnType, parse_literal
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

FILES_ACCEPTED = "files_accepted"
"""The name of the built-in check that every dataset has."""
COLUMN_KINDS = ("not_null", "unique", "range", "values", "pattern", "references")
"""The kinds of check that need a `column`."""
_KEYS_BY_KIND = {
    "not_null": ("not_null",),
    "unique": ("unique",),
    "range": ("min", "max"),
    "values": ("values",),
    "pattern": ("pattern",),
    "references": ("references",),
    "row_count": ("min_rows", "max_rows"),
    "max_change": ("max_change",),
    "freshness": ("freshness",),
    "sql": ("sql",),
}


def full_match_pattern(pattern: str) -> str:
    """Anchors a Polars regular expression, so that it matches only a whole value."""
    return rf"\A(?:{pattern})\z"


def _pattern(text: str) -> str:
    import polars as pl

    try:
        for pattern in (text, full_match_pattern(text)):
            pl.Series([""]).str.contains(pattern)
    except pl.exceptions.PolarsError:
        raise ValueError("is not a regular expression, or uses look-around or a back-reference") from None
    return text


def _reference(text: str) -> str:
    dataset, _, column = text.partition(".")
    if not dataset or not column or column_name(column) != column:
        raise ValueError("must be a dataset and its column, as in customers.customer_id")
    return text


_RowCountChange = Annotated[
    Scalar,
    matching(r"[0-9]{1,15}|[0-9]{1,9}(\.[0-9]+)? ?%", "must be a percentage such as 20%, or a whole number of rows"),
]
_CheckName = Annotated[
    Scalar, matching(r"[A-Za-z0-9_]{1,100}", "must be up to 100 ASCII letters, digits and _, as in total_is_positive")
]


class CheckConfig(Section):
    """One entry of a dataset's `checks`. It may hold several checks, on several columns."""

    column: ColumnNames = ()
    """The column to check, or a list. `unique` treats a list as one composite key; the others check each column."""
    not_null: bool = False
    """Every row has a value."""
    unique: bool = False
    """No two rows have the same values. Rows with a null in one of the columns are ignored."""
    min: Scalar | None = None
    """The lowest value allowed: a number with a decimal point, or an ISO date or time."""
    max: Scalar | None = None
    """The highest value allowed. A date allows all of that day."""
    values: tuple[Scalar, ...] | None = None
    """The accepted values."""
    pattern: Annotated[Scalar, AfterValidator(_pattern)] | None = None
    """A regular expression that the whole value must match."""
    references: Annotated[str, AfterValidator(_reference)] | None = None
    """A foreign key: the DATASET.COLUMN that must contain every value of this column."""
    min_rows: int | None = Field(None, ge=0)
    """The table's minimum row count."""
    max_rows: int | None = Field(None, ge=0)
    """The table's maximum row count."""
    max_change: _RowCountChange | None = None
    """How much one load may change the row count: a percentage such as 20%, or a number of rows."""
    freshness: Duration | None = None
    """The maximum age of the latest delivery, such as 26h or 7d. With a column, the maximum age of its newest value."""
    sql: SqlExpression | None = None
    """A DuckDB SQL condition on each row or, with aggregates, on the table."""
    name: _CheckName | None = None
    """The name in reports, alerts and Dagster. By default the column and the key, as in amount_min."""
    severity: Literal["error", "warn"] = "error"
    """Whether a failure stops the load or only warns."""

    def keys_of_kind(self, kind: str) -> list[str]:
        """The keys that the entry sets for one kind of check. A value of zero counts as set."""
        values = {key: getattr(self, key) for key in _KEYS_BY_KIND[kind]}
        return [key for key, value in values.items() if value is not None and value is not False]

    @property
    def kinds(self) -> list[str]:
        """The kinds of check that the entry holds."""
        return [kind for kind in _KEYS_BY_KIND if self.keys_of_kind(kind)]

    @property
    def referenced_dataset(self) -> str:
        """The dataset id in `references`, as written. Empty without one."""
        return (self.references or "").partition(".")[0]


@dataclass(frozen=True)
class CheckRule:
    """A single named check: one kind, on one set of columns. An entry of the YAML expands to one or more of these."""

    name: str
    kind: str
    columns: tuple[str, ...]
    entry: CheckConfig
    position: int
    """The index of its entry in the YAML's list."""

    @property
    def description(self) -> str:
        """The rule's settings on one line, such as "column: amount; min: 0"."""
        parts = [f"column: {', '.join(self.columns)}"] if self.columns else []
        settings = self.entry.model_dump(mode="json", include=set(self.entry.keys_of_kind(self.kind)))
        for key, value in settings.items():
            if value is True:
                parts.append(key)
            else:
                parts.append(f"{key}: {', '.join(value) if isinstance(value, list) else value}")
        return "; ".join(parts)


def expand_checks(checks: Sequence[CheckConfig]) -> list[CheckRule]:
    """Expands the entries into named rules.

    A name depends on neither the order nor the thresholds, so a check keeps its history when those change. A warning
    that would have the name of an error gets the suffix `_warn`.
    """
    rules = [rule for position, entry in enumerate(checks) for rule in _expand_entry(entry, position)]
    error_names = {rule.name for rule in rules if rule.entry.severity == "error"}
    for index, rule in enumerate(rules):
        if rule.entry.severity == "warn" and rule.name in error_names and not rule.entry.name:
            rules[index] = replace(rule, name=f"{rule.name}_warn")
    return rules


def _expand_entry(entry: CheckConfig, position: int) -> Iterator[CheckRule]:
    targets = [(kind, columns) for kind in entry.kinds for columns in _column_sets(entry, kind)]
    for kind, columns in targets:
        keys = entry.keys_of_kind(kind)
        words = [*columns, keys[0] if len(keys) == 1 else kind]
        if entry.name:
            words = [entry.name, *words] if len(targets) > 1 else [entry.name]
        elif kind == "sql":
            words.append(hashlib.sha256(" ".join(str(entry.sql).split()).encode()).hexdigest()[:8])
        ascii_name = re.sub(r"[^A-Za-z0-9_]", lambda match: f"u{ord(match[0]):04x}", "_".join(words))
        yield CheckRule(ascii_name, kind, columns, entry, position)


def _column_sets(entry: CheckConfig, kind: str) -> list[tuple[str, ...]]:
    """The columns of each rule that this kind of check expands to."""
    if kind == "unique":
        return [entry.column]
    if _takes_column(kind) and entry.column:
        return [(name,) for name in entry.column]
    return [()]


def _takes_column(kind: str) -> bool:
    return kind in COLUMN_KINDS or kind == "freshness"


def validate_checks(config: "DatasetConfig", dataset_ids: Collection[str]) -> Violations:
    """Each entry must be consistent, have a unique name, and fit the declared types of its columns."""
    for position, entry in enumerate(config.checks):
        for path, message in _validate_entry(entry, dataset_ids):
            yield ("checks", position, *path), message
    used_names = {FILES_ACCEPTED}
    for rule in expand_checks(config.checks):
        if rule.name in used_names:
            yield ("checks", rule.position), f"another check is called {rule.name} too. Give this one its own name"
        used_names.add(rule.name)
        for name in rule.columns:
            declared = config.columns.get(name)
            if declared and declared.type and (mismatch := check_type_mismatch(rule, name, declared.type)):
                yield ("checks", rule.position), mismatch


def _validate_entry(entry: CheckConfig, dataset_ids: Collection[str]) -> Violations:
    kinds = entry.kinds
    if not kinds:
        yield (), "has nothing to check. Set a key such as not_null: true, min, min_rows, freshness or sql"
    elif entry.column and not any(map(_takes_column, kinds)):
        yield ("column",), f"does not go with {entry.keys_of_kind(kinds[0])[0]}"
    for kind in kinds:
        if kind in COLUMN_KINDS and not entry.column:
            yield (entry.keys_of_kind(kind)[0],), 'needs a "column"'
    if len(set(entry.column)) < len(entry.column):
        yield ("column",), "names a column twice"
    if entry.values == ():
        yield ("values",), "must list at least one value"
    bounds = {key: _parse_bound(getattr(entry, key)) for key in entry.keys_of_kind("range")}
    for key, bound in bounds.items():
        if bound is None:
            yield (key,), "must be a number such as 0.5, or a date or time such as 2025-01-31"
    match bounds.get("min"), bounds.get("max"):
        case Decimal() as low, Decimal() as high if low > high:
            yield ("min",), "is greater than max"
        case datetime() as start, datetime() as end if start > end:
            yield ("min",), "is greater than max"
    if entry.max_rows is not None and (entry.min_rows or 0) > entry.max_rows:
        yield ("min_rows",), "is greater than max_rows"
    referenced = entry.referenced_dataset
    if referenced and referenced.lower() not in map(str.lower, dataset_ids):
        yield ("references",), f'there is no dataset "{referenced}".{did_you_mean(referenced, dataset_ids)}'


def _parse_bound(text: str) -> Decimal | datetime | None:
    with suppress(InvalidOperation):
        return Decimal(text) if Decimal(text).is_finite() else None
    with suppress(ValueError):
        timestamp = datetime.fromisoformat(text)
        return timestamp if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
    return None


def check_type_mismatch(rule: CheckRule, column: str, column_type: ColumnType) -> str | None:
    """Why the rule cannot be evaluated on a column of this type, or None if it can."""
    keys = rule.entry.keys_of_kind(rule.kind)
    if needed := _needed_type(rule.kind, column_type):
        return f"{column} is {column_type.with_article}, and {keys[0]} needs {needed}"
    literals: Sequence[str] = ()
    if rule.kind == "range":
        literals = [getattr(rule.entry, key) for key in keys]
    elif rule.kind == "values":
        literals = rule.entry.values or ()
    is_numeric_range = rule.kind == "range" and column_type.is_number  # 0.5 is a valid bound for integers too
    for text in literals:
        try:
            parse_literal(text, DOUBLE if is_numeric_range else column_type)
        except ValueError as error:
            reason = f'"{text}" is not a number' if is_numeric_range else str(error)
            return f"{reason}, as {column} is"
    return None


def _needed_type(kind: str, column_type: ColumnType) -> str | None:
    """Describes the types that this kind of check needs, or returns None if `column_type` is one of them."""
    match kind:
        case "not_null":
            return None
        case "range":
            return None if column_type.is_number or column_type.is_temporal else "a number, a date or a timestamp"
        case "pattern":
            return None if column_type in (STRING, INTEGER, LONG) else "text or a whole number"
        case "freshness":
            return None if column_type.is_temporal else "a date or a timestamp"
    return "a type that is not nested" if column_type.is_nested else None
