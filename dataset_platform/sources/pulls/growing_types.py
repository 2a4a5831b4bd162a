"""Types that a source does not fully specify, such as a decimal without a scale. They grow to hold a whole pull.

Pass all values of a column, as text, through `normalize`. `type` then holds every one of them.
"""

from decimal import Decimal

import polars as pl

from dataset_platform.schema.types import MAX_PRECISION, STRING, ColumnType, decimal_type

DEFAULT_DECIMAL = decimal_type(MAX_PRECISION, 9)
"""For numbers whose source gives no scale. Two of these can still be multiplied."""
_WIDE_SCALE = 20
_PLAIN_NUMBER = r"^-?[0-9]*\.?[0-9]*$"
_NUMBER_WITH_EXPONENT = r"^-?[0-9]+\.?[0-9]*[eE][-+]?[0-9]{1,3}$"


class GrowingDecimal:
    """A decimal whose scale grows in a few large steps, so that later pulls rarely change it. If none fits, text."""

    def __init__(self, initial: ColumnType) -> None:
        self._initial = initial
        self._integer_digits = 0
        self._scale = 0

    @property
    def type(self) -> ColumnType:
        initial = self._initial
        if self._scale <= initial.scale and self._integer_digits <= initial.precision - initial.scale:
            return initial
        max_scale = MAX_PRECISION - self._integer_digits
        if self._scale > max_scale:
            return STRING
        steps = (initial.scale, DEFAULT_DECIMAL.scale, _WIDE_SCALE, self._scale)
        scale = next(step for step in steps if step >= self._scale)
        return decimal_type(MAX_PRECISION, min(scale, max_scale))

    def normalize(self, text: pl.Series) -> pl.Series:
        """Count the digits of the values, and return them without exponents and trailing zeros."""
        with_exponent = text.filter(text.str.contains(_NUMBER_WITH_EXPONENT)).unique()
        if len(with_exponent):
            text = text.replace(with_exponent, pl.Series([f"{Decimal(number):f}" for number in with_exponent]))
        text = text.str.replace(r"^(-?[0-9]*\.[0-9]*?)0*$", "${1}").str.replace(r"^(-?[0-9]+)\.$", "${1}")
        numbers = text.filter(text.str.contains(_PLAIN_NUMBER)).str.strip_chars_start("-0")
        parts = numbers.str.split_exact(".", 1).struct.unnest()
        integer_digits, scale = parts.select(pl.all().str.len_bytes().max().fill_null(0)).row(0)
        self._integer_digits = max(self._integer_digits, integer_digits)
        self._scale = max(self._scale, scale)
        return text


class GrowingArray:
    """An array with as many dimensions as its values have. If they differ in that, they stay JSON text."""

    def __init__(self, initial: ColumnType) -> None:
        self._element_type = initial.children[0]
        self._dimensions: set[int] = set()

    @property
    def type(self) -> ColumnType:
        if len(self._dimensions) > 1:
            return STRING
        array_type = self._element_type
        for _ in range(max(self._dimensions, default=1)):
            array_type = ColumnType("array", children=(array_type,))
        return array_type

    def normalize(self, text: pl.Series) -> pl.Series:
        """Count the dimensions of the values, and return them unchanged."""
        opening_brackets = text.filter(text != "[]").str.extract(r"^(\[+)")
        self._dimensions |= set(opening_brackets.str.len_bytes().drop_nulls().unique())
        return text
