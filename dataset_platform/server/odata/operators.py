"""OData's operators and functions as Polars expressions.

Unlike in SQL, a comparison is never null, and null equals null. Unlike in Polars, NaN equals nothing and has no order.
"""

import operator
from collections.abc import Callable, Sequence

import polars as pl

from dataset_platform.schema import types
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.schema.types import BOOLEAN, LONG, STRING, ColumnType
from dataset_platform.server.odata.operands import NULL, Operand, derived_operand
from dataset_platform.server.odata.protocol import ODataRefusal
from dataset_platform.text import quoted


def as_condition(operand: Operand) -> pl.Expr:
    if operand.type not in (BOOLEAN, NULL):
        raise ODataRefusal(f"Expected a condition, not {operand.described}.")
    return operand.value.cast(pl.Boolean) if operand.type == NULL else operand.value


def connect(word: str, operands: Sequence[Operand]) -> Operand:
    """By `and` or by `or`, as a balanced tree, so that a long list is not a deep one."""
    if len(operands) == 1:
        return operands[0]
    halves = [connect(word, half) for half in (operands[: len(operands) // 2], operands[len(operands) // 2 :])]
    left, right = map(as_condition, halves)
    return derived_operand(left & right if word == "and" else left | right, BOOLEAN, halves)


def negate(operand: Operand) -> Operand:
    return derived_operand(~as_condition(operand), BOOLEAN, [operand])


def compare(word: str, left: Operand, right: Operand) -> Operand:
    if NULL in (left.type, right.type):
        other = right if left.type == NULL else left
        result = pl.lit(False) if word in ("gt", "lt") else other.value.is_null()
        return derived_operand(~result if word == "ne" else result, BOOLEAN, [other])
    a, b = _comparable(left, right)
    result = a.eq_missing(b) if word in ("eq", "ne") else getattr(operator, word)(a, b).fill_null(False)
    if word in ("ge", "le"):
        result |= a.is_null() & b.is_null()
    for each in (left, right):
        if each.is_float and each.number is None:
            result &= each.value.is_not_nan().fill_null(True)
    return derived_operand(~result if word == "ne" else result, BOOLEAN, [left, right], uses=3)


def _comparable(left: Operand, right: Operand) -> tuple[pl.Expr, pl.Expr]:
    if left.type.is_number and right.type.is_number and (left.is_float or right.is_float):
        return _as_floats(left, right)[:2]
    if left.type.is_temporal and right.type.is_temporal and (left.is_later or right.is_later):
        a, b = (each.value.cast(pl.Datetime("us")).dt.epoch("us") * 2 + int(each.is_later) for each in (left, right))
        return a, b
    if left.type.is_temporal and right.type.is_temporal and left.type != right.type:
        return left.value.cast(pl.Datetime("us")), right.value.cast(pl.Datetime("us"))
    if (left.type.is_number and right.type.is_number) or (left.type == right.type and not left.type.is_nested):
        return left.value, right.value
    raise ODataRefusal(f"{left.described} cannot be compared with {right.described}.")


def _as_floats(left: Operand, right: Operand) -> tuple[pl.Expr, pl.Expr, ColumnType]:
    """Beside a Single, 0.1 is the Single nearest to it."""
    common = types.DOUBLE if types.DOUBLE in (left.type, right.type) else types.FLOAT
    a, b = (each.value if each.number is None else pl.lit(float(each.number), pl.Float64) for each in (left, right))
    return a.cast(dtype_of(common)), b.cast(dtype_of(common)), common


def calculate(word: str, left: Operand, right: Operand) -> Operand:
    """Whole numbers and decimals stay exact. A result that does not fit its type fails the query."""
    if not (left.type.is_number and right.type.is_number):
        raise ODataRefusal(f"{word} takes numbers, not {left.described} and {right.described}.")
    if word != "mod" and (left.is_float or right.is_float):
        a, b, common = _as_floats(left, right)
        return derived_operand(getattr(operator, "truediv" if word == "div" else word)(a, b), common, [left, right])
    are_whole = {left.type, right.type} <= {types.INTEGER, LONG}
    if word in ("div", "mod") and not (are_whole and right.number):
        raise ODataRefusal(f"{word} is supported for a whole number, by a whole literal other than 0.")
    if are_whole:
        a, b = left.value.cast(pl.Int128), right.value.cast(pl.Int128)
        if word in ("div", "mod"):  # toward zero, where Polars rounds down
            size = a.abs() // b.abs() * b.sign() if word == "div" else a.abs() % b.abs()
            return derived_operand((size * a.sign()).cast(pl.Int64), LONG, [left, right], uses=2)
        return derived_operand(getattr(operator, word)(a, b).cast(pl.Int64), LONG, [left, right])
    scales = left.type.scale, right.type.scale
    if (scale := sum(scales) if word == "mul" else max(scales)) > types.MAX_PRECISION:
        raise ODataRefusal(f"The result of {word} has more than {types.MAX_PRECISION} decimals.")
    common = types.decimal_type(types.MAX_PRECISION, scale)
    a, b = left.value.cast(dtype_of(common)), right.value.cast(dtype_of(common))
    return derived_operand(getattr(operator, word)(a, b), common, [left, right])


def _index_of(text: pl.Expr, part: pl.Expr) -> pl.Expr:
    """Polars' `find` counts bytes."""
    before = text.str.split(part).list.first().str.len_chars().cast(pl.Int64)
    place = pl.when(part == "").then(0).otherwise(before)
    return pl.when(text.str.contains(part, literal=True)).then(place).when((text + part).is_not_null()).then(-1)


def _substring(text: pl.Expr, start: pl.Expr, length: pl.Expr | None = None) -> pl.Expr:
    return text.str.slice(start, length)


_TEXT, _WHOLE, _TIME = {"string"}, {"integer", "long"}, {"timestamp"}
_DAY, _NUMBER = {"date", *_TIME}, {*_WHOLE, "float", "double", "decimal"}
_FUNCTIONS: dict[str, tuple[list[set[str]], ColumnType | None, Callable[..., pl.Expr]]] = {
    "contains": ([_TEXT, _TEXT], BOOLEAN, lambda text, part: text.str.contains(part, literal=True)),
    "startswith": ([_TEXT, _TEXT], BOOLEAN, lambda text, part: text.str.starts_with(part)),
    "endswith": ([_TEXT, _TEXT], BOOLEAN, lambda text, part: text.str.ends_with(part)),
    "indexof": ([_TEXT, _TEXT], LONG, _index_of),
    "substring": ([_TEXT, _WHOLE, _WHOLE], STRING, _substring),
    "length": ([_TEXT], LONG, lambda text: text.str.len_chars()),
    "tolower": ([_TEXT], STRING, lambda text: text.str.to_lowercase()),
    "toupper": ([_TEXT], STRING, lambda text: text.str.to_uppercase()),
    "trim": ([_TEXT], STRING, lambda text: text.str.strip_chars()),
    "year": ([_DAY], LONG, lambda time: time.dt.year()),
    "month": ([_DAY], LONG, lambda time: time.dt.month()),
    "day": ([_DAY], LONG, lambda time: time.dt.day()),
    "hour": ([_TIME], LONG, lambda time: time.dt.hour()),
    "minute": ([_TIME], LONG, lambda time: time.dt.minute()),
    "second": ([_TIME], LONG, lambda time: time.dt.second()),
    "date": ([_DAY], types.DATE, lambda time: time),
    "round": ([_NUMBER], None, lambda number: number.round(mode="half_away_from_zero")),
    "floor": ([_NUMBER], None, lambda number: number.floor()),
    "ceiling": ([_NUMBER], None, lambda number: number.ceil()),
}


def check_function(name: str) -> None:
    if name not in _FUNCTIONS:
        raise ODataRefusal(f"The function {quoted(name)} is not supported. These are: {', '.join(_FUNCTIONS)}, now.")


def call_function(name: str, arguments: Sequence[Operand]) -> Operand:
    kinds, result, function = _FUNCTIONS[name]
    if name == "substring":
        kinds = kinds[: max(2, len(arguments))]
        if any(each.number is None or each.number < 0 for each in arguments[1:]):
            raise ODataRefusal("substring takes a start and a length that are literals of 0 or more.")
    given = [each.type.kind for each in arguments]
    if len(given) != len(kinds) or any(kind not in {*fit, "null"} for kind, fit in zip(given, kinds, strict=True)):
        raise ODataRefusal(f"{name} does not take ({', '.join(each.described for each in arguments)}).")
    if "null" in given:
        return Operand(pl.lit(None), NULL)
    result = result or arguments[0].type
    if result.kind == "decimal":  # rounding 9.9 takes one more digit
        result = types.decimal_type(types.MAX_PRECISION, result.scale)
        value = function(arguments[0].value.cast(dtype_of(result)))
    else:
        value = function(*(each.value for each in arguments))
    return derived_operand(value.cast(dtype_of(result)), result, arguments, uses=4 if name == "indexof" else 1)
