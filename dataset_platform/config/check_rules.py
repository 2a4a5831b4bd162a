"""What a check must be like to make sense: by itself, in its project, and for the type of its column."""

from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal, InvalidOperation

from dataset_platform.config.loader.documents import Violations
from dataset_platform.config.models.checks import COLUMN_KINDS, FILES_ACCEPTED, CheckConfig, CheckRule, expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.fields import did_you_mean
from dataset_platform.schema.types import STRING, ColumnType, parse_literal


def validate_checks(config: DatasetConfig, ids: Collection[str]) -> Violations:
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
