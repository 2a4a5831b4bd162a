"""Turns a SQL condition of `=` and `IN` into the combinations of values that satisfy it.

Only such a condition can go on the blocklist, since the list holds hashes of values and not the condition itself.
"""

from collections.abc import Iterable, Mapping
from decimal import Decimal

import polars as pl
import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError, UnsupportedError

from dataset_platform.errors import ConfigError
from dataset_platform.loading.blocklist.hashing import canonical_text
from dataset_platform.schema.columns import Columns
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import ColumnType

MAX_COMBINATIONS = 1_000_000


def matching_combinations(where: str, types: Mapping[str, ColumnType]) -> list[pl.DataFrame] | None:
    """A row matches if it has the values of a row of one of the frames. None if the condition has other operators.

    The frames hold canonical text. Their columns are sorted, and a field of a struct is named by its path.
    """
    try:
        return _alternatives(sqlglot.parse_one(where), types)
    except (SqlglotError, pl.exceptions.PolarsError):
        return None


def types_by_path(columns: Columns) -> dict[str, ColumnType]:
    """The types of the columns and of the fields inside them, as in `address.city`."""
    types = {}
    to_visit = [(name, column.stored_type) for name, column in columns.items()]
    while to_visit:
        path, column_type = to_visit.pop()
        types[path] = column_type
        if column_type.kind == "struct":
            to_visit += [(f"{path}.{name}", child) for name, child in column_type.fields.items() if "." not in name]
    return types


def _alternatives(node: exp.Expr, types: Mapping[str, ColumnType]) -> list[pl.DataFrame]:
    """The condition in disjunctive normal form: each row of each frame is one way to satisfy it."""
    node = node.unnest()
    if isinstance(node, exp.Or):
        return _one_frame_per_column_set(frame for operand in node.flatten() for frame in _alternatives(operand, types))
    if isinstance(node, exp.And):
        result, *others = (_alternatives(operand, types) for operand in node.flatten())
        for other in others:
            result = _one_frame_per_column_set(_conjunction(left, right) for left in result for right in other)
        return result
    if isinstance(node, exp.EQ):
        left = node.left.unnest()
        right = node.right.unnest()
        column, constant = (left, right) if left.find(exp.Column) else (right, left)
        return [_allowed_values(column, [constant], types)]
    if isinstance(node, exp.In) and node.expressions:
        return [_allowed_values(node.this.unnest(), node.expressions, types)]
    raise UnsupportedError("neither = nor IN")


def _one_frame_per_column_set(frames: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
    by_columns: dict[tuple[str, ...], list[pl.DataFrame]] = {}
    for frame in frames:
        names = tuple(sorted(frame.columns))
        by_columns.setdefault(names, []).append(frame.select(names))
    return [pl.concat(group).unique() for group in by_columns.values()]


def _conjunction(left: pl.DataFrame, right: pl.DataFrame) -> pl.DataFrame:
    """The combinations that satisfy both frames."""
    if shared := [name for name in left.columns if name in right.columns]:
        return left.join(right, on=shared)
    if left.height * right.height > MAX_COMBINATIONS:
        raise ConfigError(f"The condition has over {MAX_COMBINATIONS:,} combinations of values. Split it up.")
    return left.join(right, how="cross")


def _allowed_values(column: exp.Expr, constants: list[exp.Expr], types: Mapping[str, ColumnType]) -> pl.DataFrame:
    """The constants that a column is compared with, as canonical text."""
    if not isinstance(column, exp.Column) or any(constant.find(exp.Column) for constant in constants):
        raise UnsupportedError("not a column and constants")
    path = ".".join(part.name for part in column.parts)
    column_type = types.get(path)
    if column_type is None or column_type.is_nested:
        raise UnsupportedError("not a scalar column")
    texts = pl.concat([canonical_text(_constant_value(constant, column_type)) for constant in constants])
    return texts.drop_nulls().unique().to_frame(path)


def _constant_value(node: exp.Expr, column_type: ColumnType) -> pl.Series:
    """A SQL constant in the column's type, except that an integer or a decimal keeps all of its digits."""
    if node.is_number:
        value = pl.Series([format(Decimal(node.to_py()), "f")])
    elif node.is_string:
        value = pl.Series([node.name])
    else:
        value = pl.select(pl.sql_expr(node.sql())).to_series()
    if value.dtype != pl.String:
        return value
    if column_type.is_temporal:
        return value.str.to_datetime(time_zone="UTC")
    if column_type.is_number and column_type.kind not in ("float", "double"):
        _, _, decimals = (value.item() or "").partition(".")
        return value.cast(pl.Decimal(38, min(len(decimals), 38)))
    if column_type.kind == "boolean":
        return value.str.to_lowercase()
    return value.cast(dtype_of(column_type))
