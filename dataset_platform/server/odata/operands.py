"""The operands of a $filter: its literals and properties, as typed Polars expressions."""

import base64
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl

from dataset_platform.schema import types
from dataset_platform.schema.types import ColumnType
from dataset_platform.server.odata import edm
from dataset_platform.server.odata.protocol import ODataRefusal
from dataset_platform.text import did_you_mean, quoted

NULL = ColumnType("null")
MAX_STEPS = 10_000
MAX_DEPTH = 50
_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?([eE][+-]?\d{1,3})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d", re.ASCII)
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(?::\d\d(?:\.\d{1,6}(\d{0,6}))?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)


@dataclass(frozen=True)
class Operand:
    """A part of a filter, with its type and a measure of its complexity."""

    value: pl.Expr
    type: ColumnType
    number: Decimal | None = None
    """The exact value of a numeric literal."""
    exceeds_microsecond: bool = False
    """Whether a timestamp literal had finer digits, and so lies between `value` and the next microsecond."""
    steps: int = 1
    """The size of the Polars expression."""
    depth: int = 0

    @property
    def is_float(self) -> bool:
        return self.type.kind in ("float", "double")

    @property
    def type_name(self) -> str:
        return edm.PRIMITIVES.get(self.type.kind, self.type.kind)


def derived_operand(value: pl.Expr, column_type: ColumnType, operands: Sequence[Operand], uses: int = 1) -> Operand:
    """The result of an operator or function. A filter that grows too complex is refused.

    `uses` is how often `value` repeats an operand. Nested, that grows much faster than the filter's text.
    """
    steps = 1 + uses * sum(operand.steps for operand in operands)
    depth = 1 + max(operand.depth for operand in operands)
    if steps > MAX_STEPS or depth > MAX_DEPTH:
        raise ODataRefusal("It is too complex.")
    return Operand(value, column_type, steps=steps, depth=depth)


def parse_literal(token: str) -> Operand | None:
    """None if the token is no literal, and so must be a property."""
    try:
        return _literal(token)
    except (ValueError, OverflowError):
        raise ODataRefusal(f"{quoted(token)} is not a valid value.") from None


def _literal(token: str) -> Operand | None:
    if token == "null":
        return Operand(pl.lit(None), NULL)
    if token in ("true", "false"):
        return Operand(pl.lit(token == "true"), types.BOOLEAN)
    if token in ("NaN", "INF", "-INF"):
        return Operand(pl.lit(float(token), pl.Float64), types.DOUBLE)
    if token.startswith("'"):
        return Operand(pl.lit(token[1:-1].replace("''", "'")), types.STRING)
    if token.startswith("binary'"):
        digits = token.removeprefix("binary'")[:-1].rstrip("=")
        padded = digits + "=" * (-len(digits) % 4)
        return Operand(pl.lit(base64.b64decode(padded, altchars=b"-_", validate=True)), types.BINARY)
    if _NUMBER.fullmatch(token):
        return _number_operand(Decimal(token), is_integer=token.lstrip("+-").isdigit())
    if _DATE.fullmatch(token):
        return Operand(pl.lit(date.fromisoformat(token)), types.DATE)
    if match := _TIMESTAMP.fullmatch(token):
        finer_digits, offset = match.groups()
        if not offset:
            raise ODataRefusal(f"{quoted(token)} needs Z or an offset. In a URL, a plus sign is %2B.")
        return timestamp_operand(datetime.fromisoformat(token), exceeds_microsecond=int(finer_digits or 0) > 0)
    return None


def timestamp_operand(time: datetime, *, exceeds_microsecond: bool = False) -> Operand:
    value = pl.lit(time.astimezone(UTC).replace(tzinfo=None), pl.Datetime("us"))
    return Operand(value, types.TIMESTAMP, exceeds_microsecond=exceeds_microsecond)


def _number_operand(number: Decimal, *, is_integer: bool) -> Operand:
    """An Int64 or a decimal, which are exact, or a double if the number has too many digits for those."""
    if is_integer and -(2**63) <= number < 2**63:
        return Operand(pl.lit(int(number), pl.Int64), types.LONG, number)
    whole, _, fraction = format(number, "f").partition(".")
    if len(whole.lstrip("-0")) + len(fraction) > types.MAX_PRECISION:
        return Operand(pl.lit(float(number), pl.Float64), types.DOUBLE, number)
    value = pl.lit(format(number, "f")).cast(pl.Decimal(types.MAX_PRECISION, len(fraction)))
    return Operand(value, types.decimal_type(types.MAX_PRECISION, len(fraction)), number)


def property_named(name: str, entities: edm.EntitySet) -> edm.Property:
    if name not in entities.properties:
        raise ODataRefusal(f"There is no property {quoted(name)}.{did_you_mean(name, entities.properties)}")
    return entities.properties[name]


def property_operand(path: str, entities: edm.EntitySet) -> Operand:
    """A property, or a field inside one, such as address/city."""
    first, *rest = path.removeprefix("$it/").split("/")
    prop = property_named(first, entities)
    value = pl.col(prop.column)
    column_type = prop.type
    for name in rest:
        fields = edm.members(column_type) if column_type.kind == "struct" else {}
        if name not in fields:
            raise ODataRefusal(f"There is no property {quoted(path)}.")
        value = edm.member_of(value, column_type, name)
        column_type = fields[name]
    if edm.is_collection(column_type):
        raise ODataRefusal(f"{quoted(path)} is a collection, which can only be selected.")
    if column_type == types.TIMESTAMP_TZ:
        return Operand(value.dt.replace_time_zone(None), types.TIMESTAMP)
    return Operand(value, types.STRING if column_type == types.UNKNOWN else column_type)
