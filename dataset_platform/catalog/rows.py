"""A page of a table's rows for people to look at: filtered, sorted, and with every value as text."""

import operator
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

import polars as pl

from dataset_platform.catalog.numbered_table import ROW_NUMBER, NumberedTable, SortKey, reading
from dataset_platform.errors import ConfigError
from dataset_platform.schema.columns import Column
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import DATE, ColumnType, parse_literal
from dataset_platform.schema.value_text import as_text
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import quoted

MAX_CELL_LENGTH = 500
FilterOperator = Literal["contains", "is", "is_not", "at_least", "at_most", "empty", "not_empty"]
_COMPARISONS = {"is": operator.eq, "is_not": pl.Expr.ne_missing, "at_least": operator.ge, "at_most": operator.le}
_EXAMPLES = {
    "boolean": "true or false",
    "date": "a date such as 2025-01-31",
    "timestamp": "a time such as 2025-01-31 14:30",
    "timestamp_tz": "a time such as 2025-01-31 14:30",
    "integer": "a whole number such as 1200",
    "long": "a whole number such as 1200",
    "float": "a number such as 1200.5",
    "double": "a number such as 1200.5",
    "decimal": "a number such as 1200.5",
    "binary": "Base64",
}


@dataclass(frozen=True)
class RowFilter:
    """A condition on one column, with its value as a person typed it. Only `contains` ignores letter case."""

    column: str
    operator: FilterOperator
    value: str = ""


@dataclass(frozen=True)
class RowPage:
    """Some rows, each with one text or None for each of the columns."""

    columns: list[Column]
    rows: list[tuple[str | None, ...]]
    total: int
    """How many rows match the filters."""


def read_rows(
    snapshot: Snapshot,
    hidden: Collection[str],
    filters: Sequence[RowFilter],
    sort: str | None,
    *,
    descending: bool,
    skip: int,
    limit: int,
) -> RowPage:
    """The `hidden` columns are treated as if the table did not have them. Raises ConfigError for a wrong filter."""
    table = NumberedTable(snapshot, {name: column for name, column in snapshot.columns.items() if name not in hidden})
    conditions = [_condition(_column_named(row_filter.column, table), row_filter) for row_filter in filters]
    condition = pl.all_horizontal(conditions) if conditions else None
    sort_keys = [SortKey(_comparable(_column_named(sort, table))[0], descending)] if sort else []
    with reading(snapshot):
        total = table.count(condition)
        columns = list(table.columns.values())
        if skip >= total or not columns:
            return RowPage(columns, [], total)
        numbers = table.page_numbers(condition, sort_keys, skip=skip, limit=limit)
        texts = [display_text(column) for column in columns]
        rows = pl.concat(part.select(ROW_NUMBER, *texts) for part in table.rows_at(numbers, table.columns))
    in_order = numbers.to_frame().join(rows, on=ROW_NUMBER, maintain_order="left")
    return RowPage(columns, in_order.drop(ROW_NUMBER).rows(), total)


def display_text(column: Column) -> pl.Expr:
    """The column's values as text. A long one is cut, and ends in an ellipsis."""
    text = _as_text(column)
    is_long = text.str.len_chars() > MAX_CELL_LENGTH
    return pl.when(is_long).then(text.str.head(MAX_CELL_LENGTH) + "…").otherwise(text).alias(column.name)


def _as_text(column: Column) -> pl.Expr:
    text = as_text(pl.col(column.name), column.stored_type)
    return text.str.replace("T", " ", literal=True) if column.stored_type.is_temporal else text


def _column_named(name: str, table: NumberedTable) -> Column:
    if name not in table.columns:
        raise ConfigError(f"There is no column {quoted(name)} that you can sort or filter by.")
    return table.columns[name]


def _comparable(column: Column) -> tuple[pl.Expr, ColumnType]:
    """Nested values have no order of their own, so they compare by their text."""
    if column.stored_type.is_nested:
        return _as_text(column), ColumnType("string")
    return pl.col(column.name), column.stored_type


def _condition(column: Column, row_filter: RowFilter) -> pl.Expr:
    values, column_type = _comparable(column)
    if row_filter.operator in ("empty", "not_empty"):
        is_empty = values.fill_null("") == "" if column_type.kind == "string" else values.is_null()
        return is_empty if row_filter.operator == "empty" else ~is_empty
    if row_filter.operator == "contains":
        return _as_text(column).str.contains(f"(?i){pl.escape_regex(row_filter.value)}")
    text = row_filter.value if column_type.kind == "string" else row_filter.value.strip()
    if column_type.is_temporal and column_type != DATE and _is_date(text):  # it stands for the whole day
        values = values.dt.date()
        column_type = DATE
    try:
        value = parse_literal(text, column_type)
    except ValueError:
        expected = _EXAMPLES[column_type.kind]
        if column_type.kind == "decimal":
            expected += f", with at most {column_type.scale} decimals"
        raise ConfigError(f"{quoted(text)} does not fit {column.label}. Enter {expected}.") from None
    condition: pl.Expr = _COMPARISONS[row_filter.operator](values, pl.lit(value, dtype_of(column_type)))
    if column_type.kind in ("float", "double") and row_filter.operator == "at_least":  # Polars has NaN above all
        return condition & values.is_not_nan()
    return condition


def _is_date(text: str) -> bool:
    try:
        date.fromisoformat(text)
    except ValueError:
        return False
    return True
