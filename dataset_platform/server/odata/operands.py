"""The typed values of a $filter: literals and properties."""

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
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d(?::\d\d(?:\.\d{1,6}(\d{0,6}))?)?(Z|[+-]\d\d:\d\d)?", re.ASCII)


@dataclass(frozen=True)
class Operand:
    value: pl.Expr
    type: ColumnType
    number: Decimal | None = None
    """Of a numeric literal, as it was written."""
    is_later: bool = False
    """Of a time literal, whether it lies between its value and the next microsecond."""
    steps: int = 1
    depth: int = 0

    @property
    def is_float(self) -> bool:
        return self.type.kind in ("float", "double")

    @property
    def described(self) -> str:
        return edm.PRIMITIVES.get(self.type.kind, self.type.kind)


def derived_operand(value: pl.Expr, column_type: ColumnType, operands: Sequence[Operand], uses: int = 1) -> Operand:
    """`uses` is how often `value` repeats an operand. Nested, that grows much faster than the filter's text."""
    steps, depth = 1 + uses * sum(each.steps for each in operands), 1 + max(each.depth for each in operands)
    if steps > MAX_STEPS or depth > MAX_DEPTH:
        raise ODataRefusal("It is too complex.")
    return Operand(value, column_type, steps=steps, depth=depth)


def parse_literal(word: str) -> Operand | None:
    try:
        return _literal(word)
    except (ValueError, OverflowError):
        raise ODataRefusal(f"{quoted(word)} is not a valid value.") from None


def _literal(word: str) -> Operand | None:
    if word == "null":
        return Operand(pl.lit(None), NULL)
    if word in ("true", "false"):
        return Operand(pl.lit(word == "true"), types.BOOLEAN)
    if word in ("NaN", "INF", "-INF"):
        return Operand(pl.lit(float(word), pl.Float64), types.DOUBLE)
    if word.startswith("'"):
        return Operand(pl.lit(word[1:-1].replace("''", "'")), types.STRING)
    if word.startswith("binary'"):
        digits = word[7:-1].rstrip("=")
        return Operand(pl.lit(base64.b64decode(digits + "=" * (-len(digits) % 4), b"-_", True)), types.BINARY)
    if _NUMBER.fullmatch(word):
        return _number(Decimal(word), is_whole=word.lstrip("+-").isdigit())
    if _DATE.fullmatch(word):
        return Operand(pl.lit(date.fromisoformat(word)), types.DATE)
    if found := _TIME.fullmatch(word):
        if not found[2]:
            raise ODataRefusal(f"{quoted(word)} needs Z or an offset. In a URL, a plus sign is %2B.")
        return timestamp_operand(datetime.fromisoformat(word), is_later=bool(int(found[1] or 0)))
    return None


def timestamp_operand(time: datetime, is_later: bool = False) -> Operand:
    value = pl.lit(time.astimezone(UTC).replace(tzinfo=None), pl.Datetime("us"))
    return Operand(value, types.TIMESTAMP, is_later=is_later)


def _number(number: Decimal, is_whole: bool) -> Operand:
    if is_whole and -(2**63) <= number < 2**63:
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
    found = property_named(first, entities)
    value, column_type = pl.col(found.column), found.type
    for name in rest:
        fields = edm.members(column_type) if column_type.kind == "struct" else {}
        if name not in fields:
            raise ODataRefusal(f"There is no property {quoted(path)}.")
        value, column_type = edm.member_of(value, column_type, name), fields[name]
    if edm.is_collection(column_type):
        raise ODataRefusal(f"{quoted(path)} is a collection, which can only be selected.")
    if column_type == types.TIMESTAMP_TZ:
        return Operand(value.dt.replace_time_zone(None), types.TIMESTAMP)
    return Operand(value, types.STRING if column_type == types.UNKNOWN else column_type)
