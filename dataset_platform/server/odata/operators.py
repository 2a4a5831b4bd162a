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
        raise ODataRefusal(f"Expected a condition, not {operand.type_name}.")
    return operand.value.cast(pl.Boolean) if operand.type == NULL else operand.value


def connect(keyword: str, operands: Sequence[Operand]) -> Operand:
    """Join conditions by `and` or by `or`, as a balanced tree, so that a long list is not a deep one."""
    if len(operands) == 1:
        return operands[0]
    middle = len(operands) // 2
    halves = [connect(keyword, operands[:middle]), connect(keyword, operands[middle:])]
    left, right = map(as_condition, halves)
    return derived_operand(left & right if keyword == "and" else left | right, BOOLEAN, halves)


def negate(operand: Operand) -> Operand:
    return derived_operand(~as_condition(operand), BOOLEAN, [operand])


def compare(keyword: str, left: Operand, right: Operand) -> Operand:
    """Apply `eq`, `ne`, `gt`, `ge`, `lt` or `le`."""
    if NULL in (left.type, right.type):
        other = right if left.type == NULL else left
        result = pl.lit(False) if keyword in ("gt", "lt") else other.value.is_null()
        return derived_operand(~result if keyword == "ne" else result, BOOLEAN, [other])
    first, second = _comparable(left, right)
    if keyword in ("eq", "ne"):
        result = first.eq_missing(second)
    else:
        result = getattr(operator, keyword)(first, second).fill_null(False)
    if keyword in ("ge", "le"):
        result |= first.is_null() & second.is_null()
    for operand in (left, right):
        if operand.is_float and operand.number is None:
            result &= operand.value.is_not_nan().fill_null(True)
    return derived_operand(~result if keyword == "ne" else result, BOOLEAN, [left, right], uses=3)


def _comparable(left: Operand, right: Operand) -> tuple[pl.Expr, pl.Expr]:
    """The values of both operands, in a common type."""
    if left.type.is_number and right.type.is_number and (left.is_float or right.is_float):
        return _as_floats(left, right)[:2]
    if left.type.is_temporal and right.type.is_temporal and (left.exceeds_microsecond or right.exceeds_microsecond):
        return _half_microseconds(left), _half_microseconds(right)
    if left.type.is_temporal and right.type.is_temporal and left.type != right.type:
        return left.value.cast(pl.Datetime("us")), right.value.cast(pl.Datetime("us"))
    if (left.type.is_number and right.type.is_number) or (left.type == right.type and not left.type.is_nested):
        return left.value, right.value
    raise ODataRefusal(f"{left.type_name} cannot be compared with {right.type_name}.")


def _half_microseconds(timestamp: Operand) -> pl.Expr:
    """A scale on which a literal with finer digits lies between two stored timestamps."""
    return timestamp.value.cast(pl.Datetime("us")).dt.epoch("us") * 2 + int(timestamp.exceeds_microsecond)


def _as_floats(left: Operand, right: Operand) -> tuple[pl.Expr, pl.Expr, ColumnType]:
    """Both values as floats, and their type. Beside a Single, the literal 0.1 is the Single nearest to it."""
    common = types.DOUBLE if types.DOUBLE in (left.type, right.type) else types.FLOAT

    def as_float(operand: Operand) -> pl.Expr:
        value = operand.value if operand.number is None else pl.lit(float(operand.number), pl.Float64)
        return value.cast(dtype_of(common))

    return as_float(left), as_float(right), common


def calculate(keyword: str, left: Operand, right: Operand) -> Operand:
    """Apply `add`, `sub`, `mul`, `div` or `mod`. Integers and decimals stay exact, and an overflow fails the query."""
    if not (left.type.is_number and right.type.is_number):
        raise ODataRefusal(f"{keyword} takes numbers, not {left.type_name} and {right.type_name}.")
    if keyword != "mod" and (left.is_float or right.is_float):
        first, second, common = _as_floats(left, right)
        apply = operator.truediv if keyword == "div" else getattr(operator, keyword)
        return derived_operand(apply(first, second), common, [left, right])
    are_integers = {left.type, right.type} <= {types.INTEGER, LONG}
    if keyword in ("div", "mod") and not (are_integers and right.number):
        raise ODataRefusal(f"{keyword} is supported for a whole number, by a whole literal other than 0.")
    if are_integers:
        first = left.value.cast(pl.Int128)
        second = right.value.cast(pl.Int128)
        if keyword in ("div", "mod"):  # toward zero, where Polars rounds down
            magnitude = first.abs() // second.abs() * second.sign() if keyword == "div" else first.abs() % second.abs()
            return derived_operand((magnitude * first.sign()).cast(pl.Int64), LONG, [left, right], uses=2)
        return derived_operand(getattr(operator, keyword)(first, second).cast(pl.Int64), LONG, [left, right])
    scales = left.type.scale, right.type.scale
    scale = sum(scales) if keyword == "mul" else max(scales)
    if scale > types.MAX_PRECISION:
        raise ODataRefusal(f"The result of {keyword} has more than {types.MAX_PRECISION} decimals.")
    common = types.decimal_type(types.MAX_PRECISION, scale)
    first = left.value.cast(dtype_of(common))
    second = right.value.cast(dtype_of(common))
    return derived_operand(getattr(operator, keyword)(first, second), common, [left, right])


def _index_of(text: pl.Expr, part: pl.Expr) -> pl.Expr:
    """The position in characters, or -1. Polars' own `find` counts bytes."""
    before = text.str.split(part).list.first().str.len_chars().cast(pl.Int64)
    place = pl.when(part == "").then(0).otherwise(before)
    return pl.when(text.str.contains(part, literal=True)).then(place).when((text + part).is_not_null()).then(-1)


def _substring(text: pl.Expr, start: pl.Expr, length: pl.Expr | None = None) -> pl.Expr:
    return text.str.slice(start, length)


_TEXT = {"string"}
_INTEGER = {"integer", "long"}
_NUMBER = {*_INTEGER, "float", "double", "decimal"}
_TIMESTAMP = {"timestamp"}
_DATE_OR_TIMESTAMP = {"date", "timestamp"}
_FUNCTIONS: dict[str, tuple[list[set[str]], ColumnType | None, Callable[..., pl.Expr]]] = {
    "contains": ([_TEXT, _TEXT], BOOLEAN, lambda text, part: text.str.contains(part, literal=True)),
    "startswith": ([_TEXT, _TEXT], BOOLEAN, lambda text, part: text.str.starts_with(part)),
    "endswith": ([_TEXT, _TEXT], BOOLEAN, lambda text, part: text.str.ends_with(part)),
    "indexof": ([_TEXT, _TEXT], LONG, _index_of),
    "substring": ([_TEXT, _INTEGER, _INTEGER], STRING, _substring),
    "length": ([_TEXT], LONG, lambda text: text.str.len_chars()),
    "tolower": ([_TEXT], STRING, lambda text: text.str.to_lowercase()),
    "toupper": ([_TEXT], STRING, lambda text: text.str.to_uppercase()),
    "trim": ([_TEXT], STRING, lambda text: text.str.strip_chars()),
    "year": ([_DATE_OR_TIMESTAMP], LONG, lambda time: time.dt.year()),
    "month": ([_DATE_OR_TIMESTAMP], LONG, lambda time: time.dt.month()),
    "day": ([_DATE_OR_TIMESTAMP], LONG, lambda time: time.dt.day()),
    "hour": ([_TIMESTAMP], LONG, lambda time: time.dt.hour()),
    "minute": ([_TIMESTAMP], LONG, lambda time: time.dt.minute()),
    "second": ([_TIMESTAMP], LONG, lambda time: time.dt.second()),
    "date": ([_DATE_OR_TIMESTAMP], types.DATE, lambda time: time),
    "round": ([_NUMBER], None, lambda number: number.round(mode="half_away_from_zero")),
    "floor": ([_NUMBER], None, lambda number: number.floor()),
    "ceiling": ([_NUMBER], None, lambda number: number.ceil()),
}
"""By name: the kinds that each argument may have, the result's type (None for the argument's), and the function."""


def check_function(name: str) -> None:
    if name not in _FUNCTIONS:
        raise ODataRefusal(f"The function {quoted(name)} is not supported. These are: {', '.join(_FUNCTIONS)}, now.")


def call_function(name: str, arguments: Sequence[Operand]) -> Operand:
    allowed_kinds, result_type, function = _FUNCTIONS[name]
    if name == "substring":
        allowed_kinds = allowed_kinds[: max(2, len(arguments))]  # its length is optional
        if any(argument.number is None or argument.number < 0 for argument in arguments[1:]):
            raise ODataRefusal("substring takes a start and a length that are literals of 0 or more.")
    kinds = [argument.type.kind for argument in arguments]
    fits = len(kinds) == len(allowed_kinds) and all(
        kind == "null" or kind in allowed for kind, allowed in zip(kinds, allowed_kinds, strict=True)
    )
    if not fits:
        raise ODataRefusal(f"{name} does not take ({', '.join(argument.type_name for argument in arguments)}).")
    if "null" in kinds:
        return Operand(pl.lit(None), NULL)
    result_type = result_type or arguments[0].type
    if result_type.kind == "decimal":  # rounding 9.9 takes one more digit
        result_type = types.decimal_type(types.MAX_PRECISION, result_type.scale)
        value = function(arguments[0].value.cast(dtype_of(result_type)))
    else:
        value = function(*(argument.value for argument in arguments))
    uses = 4 if name == "indexof" else 1
    return derived_operand(value.cast(dtype_of(result_type)), result_type, arguments, uses=uses)
