"""Types that a source leaves open, such as a decimal without a scale. They are settled over the whole pull."""

from decimal import Decimal
from typing import Protocol

import polars as pl

from dataset_platform.schema.types import MAX_PRECISION, STRING, ColumnType, decimal_type

DEFAULT_DECIMAL = decimal_type(MAX_PRECISION, 9)
"""For numbers whose source states no scale. Two of these can still be multiplied."""
_ROOMY_SCALE = 20
_NUMBER = r"^-?[0-9]*\.?[0-9]*$"


class GrowingType(Protocol):
    @property
    def type(self) -> ColumnType: ...

    def normalize(self, text: pl.Series) -> pl.Series:
        """The same values, each in one spelling."""


def growing_type(start: ColumnType) -> GrowingType:
    return _Decimals(start) if start.kind == "decimal" else _Arrays(start)


class _Decimals:
    def __init__(self, start: ColumnType) -> None:
        self._start, self._digits, self._scale = start, 0, 0

    @property
    def type(self) -> ColumnType:
        start, room = self._start, MAX_PRECISION - self._digits
        if self._scale <= start.scale and self._digits <= start.precision - start.scale:
            return start
        if self._scale > room:
            return STRING
        roomy = next(
            scale for scale in (start.scale, DEFAULT_DECIMAL.scale, _ROOMY_SCALE, self._scale) if scale >= self._scale
        )
        return decimal_type(MAX_PRECISION, min(roomy, room))

    def normalize(self, text: pl.Series) -> pl.Series:
        if len(powers := text.filter(text.str.contains(r"^-?[0-9]+\.?[0-9]*[eE][-+]?[0-9]{1,3}$")).unique()):
            text = text.replace(powers, pl.Series([f"{Decimal(power):f}" for power in powers]))
        text = text.str.replace(r"^(-?[0-9]*\.[0-9]*?)0*$", "${1}").str.replace(r"^(-?[0-9]+)\.$", "${1}")
        numbers = text.filter(text.str.contains(_NUMBER)).str.strip_chars_start("-0")
        parts = numbers.str.split_exact(".", 1).struct.unnest().select(pl.all().str.len_bytes().max().fill_null(0))
        self._digits, self._scale = map(max, zip((self._digits, self._scale), parts.row(0), strict=True))
        return text


class _Arrays:
    """Arrays of one number of dimensions keep it. A mixture stays JSON text."""

    def __init__(self, start: ColumnType) -> None:
        self._element, self._depths = start.children[0], set[int]()

    @property
    def type(self) -> ColumnType:
        nested = self._element
        for _ in range(max(self._depths, default=1)):
            nested = ColumnType("array", children=(nested,))
        return nested if len(self._depths) < 2 else STRING

    def normalize(self, text: pl.Series) -> pl.Series:
        self._depths |= set(text.filter(text != "[]").str.extract(r"^(\[+)").str.len_bytes().drop_nulls().unique())
        return text
