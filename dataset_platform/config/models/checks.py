"""A dataset's checks: the entries of its YAML, and the single named checks that they stand for."""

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
from dataset_platform.config.models.fields import ColumnNames, Duration, Scalar
from dataset_platform.config.sql import SqlExpression
from dataset_platform.schema.names import column_name
from dataset_platform.schema.types import STRING, ColumnType, parse_literal
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


FILES_ACCEPTED = "files_accepted"
"""The check that every dataset has."""
COLUMN_KINDS = ("not_null", "unique", "range", "values", "pattern", "references")
_KEYS = {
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


def _change(text: str) -> str:
    if not re.fullmatch(r"[0-9]{1,15}|[0-9]{1,9}(\.[0-9]+)? ?%", text):
        raise ValueError("must be a percentage such as 20%, or a whole number of rows")
    return text


def _name(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_]{1,100}", text):
        raise ValueError("must be up to 100 ASCII letters, digits and _, as in total_is_positive")
    return text


class CheckConfig(Section):
    column: ColumnNames = ()
    """The column to judge, or a list. `unique` takes a list together; the others take each column on its own."""
    not_null: bool = False
    """Every row has a value."""
    unique: bool = False
    """No two rows have the same values. Rows with a null in one of the columns do not count."""
    min: Scalar | None = None
    """The least value allowed: a number with a decimal point, or an ISO date or time."""
    max: Scalar | None = None
    """The greatest value allowed. A date allows all of that day."""
    values: tuple[Scalar, ...] | None = None
    """The values allowed."""
    pattern: Annotated[Scalar, AfterValidator(_pattern)] | None = None
    """A regular expression that the whole value matches."""
    references: Annotated[str, AfterValidator(_reference)] | None = None
    """DATASET.COLUMN, which holds every value of this column."""
    min_rows: int | None = Field(None, ge=0)
    """The fewest rows that the table may have."""
    max_rows: int | None = Field(None, ge=0)
    """The most rows that the table may have."""
    max_change: Annotated[Scalar, AfterValidator(_change)] | None = None
    """How far one load may raise or lower the row count: a percentage such as 20%, or a number of rows."""
    freshness: Duration | None = None
    """How old the latest delivery may be, such as 26h or 7d. With a column, how old its newest value may be."""
    sql: SqlExpression | None = None
    """A condition in DuckDB's SQL: on each row, or with aggregates on the table."""
    name: Annotated[Scalar, AfterValidator(_name)] | None = None
    """The name in reports, alerts and Dagster. By default the column and the key, as in amount_min."""
    severity: Literal["error", "warn"] = "error"
    """Whether a failure stops the load, or lets it through."""

    def keys_of_kind(self, kind: str) -> list[str]:
        """The keys of that kind which the entry has. Zero counts."""
        return [key for key in _KEYS[kind] if all(getattr(self, key) is not unset for unset in (None, False))]

    @property
    def referenced_dataset(self) -> str:
        """The id that `references` names, as it is written there. Empty without one."""
        return (self.references or "").partition(".")[0]

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in _KEYS if self.keys_of_kind(kind)]


@dataclass(frozen=True)
class CheckRule:
    """One check. An entry with several keys or columns makes several."""

    name: str
    kind: str
    columns: tuple[str, ...]
    entry: CheckConfig
    position: int
    """That of its entry in the YAML's list."""

    @property
    def description(self) -> str:
        """As its YAML has it."""
        settings = self.entry.model_dump(mode="json", include=set(self.entry.keys_of_kind(self.kind)))
        parts = ({"column": list(self.columns)} if self.columns else {}) | settings
        return "; ".join(
            key if value is True else f"{key}: {', '.join(value) if isinstance(value, list) else value}"
            for key, value in parts.items()
        )


def expand_checks(checks: Sequence[CheckConfig]) -> list[CheckRule]:
    """Names do not depend on the order or on thresholds, so that a check keeps its history when those change."""
    rules = [rule for position, entry in enumerate(checks) for rule in _expanded(entry, position)]
    strict = {rule.name for rule in rules if rule.entry.severity == "error"}
    return [
        replace(rule, name=f"{rule.name}_warn")
        if rule.entry.severity == "warn" and rule.name in strict and not rule.entry.name
        else rule
        for rule in rules
    ]


def _expanded(entry: CheckConfig, position: int) -> Iterator[CheckRule]:
    parts = [(kind, columns) for kind in entry.kinds for columns in _column_sets(entry, kind)]
    for kind, columns in parts:
        keys = entry.keys_of_kind(kind)
        words = [*columns, keys[0] if len(keys) == 1 else kind]
        if entry.name:
            words = [entry.name, *words] if len(parts) > 1 else [entry.name]
        elif kind == "sql":
            words.append(hashlib.sha256(" ".join(str(entry.sql).split()).encode()).hexdigest()[:8])
        name = re.sub(r"[^A-Za-z0-9_]", lambda found: f"u{ord(found[0]):04x}", "_".join(words))
        yield CheckRule(name, kind, columns, entry, position)


def _column_sets(entry: CheckConfig, kind: str) -> list[tuple[str, ...]]:
    if kind == "unique":
        return [entry.column]
    takes_column = kind in COLUMN_KINDS or kind == "freshness"
    return [(name,) for name in entry.column] if takes_column and entry.column else [()]


def validate_checks(config: "DatasetConfig", ids: Collection[str]) -> Violations:
    """`ids` are those of the project's datasets, in any case."""
    for position, entry in enumerate(config.checks):
        for path, reason in _entry_rules(entry, ids):
            yield ("checks", position, *path), reason
    taken = {FILES_ACCEPTED}
    for rule in expand_checks(config.checks):
        if rule.name in taken:
            yield ("checks", rule.position), f"another check is called {rule.name} too. Give this one its own name"
        taken.add(rule.name)
        for name in rule.columns:
            declared = config.columns.get(name)
            if declared and declared.type and (why := check_type_mismatch(rule, name, declared.type)):
                yield ("checks", rule.position), why


def _entry_rules(entry: CheckConfig, ids: Collection[str]) -> Violations:
    kinds = entry.kinds
    if not kinds:
        yield (), "has nothing to check. State a key such as not_null: true, min, min_rows, freshness or sql"
    elif entry.column and not {*COLUMN_KINDS, "freshness"} & {*kinds}:
        yield ("column",), f"does not go with {entry.keys_of_kind(kinds[0])[0]}"
    for kind in kinds:
        if kind in COLUMN_KINDS and not entry.column:
            yield (entry.keys_of_kind(kind)[0],), 'needs a "column"'
    if len(set(entry.column)) < len(entry.column):
        yield ("column",), "names a column twice"
    if entry.values == ():
        yield ("values",), "must list at least one value"
    bounds = {key: _bound(getattr(entry, key)) for key in entry.keys_of_kind("range")}
    for key in (key for key, bound in bounds.items() if bound is None):
        yield (key,), "must be a number such as 0.5, or a date or time such as 2025-01-31"
    with suppress(KeyError, TypeError):
        if bounds["min"] > bounds["max"]:  # type: ignore[operator]
            yield ("min",), "is greater than max"
    if entry.max_rows is not None and (entry.min_rows or 0) > entry.max_rows:
        yield ("min_rows",), "is greater than max_rows"
    if entry.references and (other := entry.referenced_dataset).lower() not in map(str.lower, ids):
        yield ("references",), f'there is no dataset "{other}".{did_you_mean(other, ids)}'


def _bound(text: str) -> Decimal | datetime | None:
    with suppress(InvalidOperation):
        return Decimal(text) if Decimal(text).is_finite() else None
    with suppress(ValueError):
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def check_type_mismatch(rule: CheckRule, name: str, column_type: ColumnType) -> str | None:
    """Why the check cannot judge a column of that type."""
    needs = {
        "range": (column_type.is_number or column_type.is_temporal, "a number, a date or a timestamp"),
        "pattern": (column_type == STRING or column_type.kind in ("integer", "long"), "text or a whole number"),
        "freshness": (column_type.is_temporal, "a date or a timestamp"),
        "not_null": (True, ""),
    }
    fits, wanted = needs.get(rule.kind, (not column_type.is_nested, "a type that is not nested"))
    keys = rule.entry.keys_of_kind(rule.kind)
    if not fits:
        return f"{name} is {column_type.with_article}, and {keys[0]} needs {wanted}"
    literals = [getattr(rule.entry, key) for key in keys] if rule.kind == "range" else []
    if rule.kind == "range" and column_type.is_number:  # 0.5 is a good bound for whole numbers too
        column_type = ColumnType("double")
    for text in rule.entry.values or () if rule.kind == "values" else literals:
        try:
            parse_literal(text, column_type)
        except ValueError as error:
            return (
                f'"{text}" is not a number, as {name} is'
                if literals and column_type.is_number
                else f"{error}, as {name} is"
            )
    return None
