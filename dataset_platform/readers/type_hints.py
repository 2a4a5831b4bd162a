"""Type hints, a fast path: patterns for plainly written values that Polars casts exactly.

Type inference derives a hint from a column's first values. Values that match it cannot change the column's type or
format, so they need no inference. The fast paths for CSV and JSON Lines check the hint together with the syntax, and
cast the column while they parse it.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TypeVar

import polars as pl

FLOAT64_DIGITS = 15
"""Significant digits that a float64 keeps exactly."""
_UTC_OFFSET = "(?:Z|[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"
_Text = TypeVar("_Text", pl.Series, pl.Expr)


@dataclass(frozen=True)
class TypeHint:
    """One way to write values, and the type that they are cast to."""

    dtype: pl.DataType
    pattern: str
    """A regular expression that matches no empty text, no quote and no space at either end."""
    punctuation: str = ""
    """The characters that a value may hold besides letters and digits."""
    date_format: str | None = None
    """For a date or a timestamp, as in strftime."""
    scale: int = 0
    """For a number, the most digits after the decimal separator."""

    @property
    def needs_cast(self) -> bool:
        """Whether Polars' file parsers cannot produce the type themselves, and must be asked for text."""
        return self.date_format is not None or "," in self.punctuation or self.dtype.is_decimal()

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text) is not None

    def matches_each(self, text: pl.Series) -> pl.Series:
        return text.str.contains(f"^(?:{self.pattern})$")

    def cast(self, text: _Text) -> _Text:
        """Cast text that matches. An impossible date, such as 30 February, raises a PolarsError."""
        if self.date_format:
            return text.str.strptime(self.dtype, self.date_format, cache=False)  # type: ignore[arg-type]
        if self.dtype == pl.Boolean:
            return text == "true"
        if "," in self.punctuation:
            text = text.str.replace(",", ".", literal=True)
        return text.cast(self.dtype)


TypeHints = Mapping[int, TypeHint]
"""By column position. Never changed in place."""
LatestHints = Callable[[], TypeHints]
"""Gives a reader the hints that type inference has derived so far."""
NO_HINTS: TypeHints = MappingProxyType({})
BOOLEAN_HINT = TypeHint(pl.Boolean(), "true|false")


def number_hint(dtype: pl.DataType, whole_digits: int, scale: int = 0, separator: str = ".") -> TypeHint:
    """For numbers with up to so many digits before and after the separator, except -0, on which parsers disagree."""
    whole = f"0|-?[1-9][0-9]{{0,{whole_digits - 1}}}"
    if not scale:
        return TypeHint(dtype, whole, punctuation="-")
    fraction = f"[{separator}][0-9]{{1,{scale}}}"
    return TypeHint(dtype, f"(?:{whole})(?:{fraction})?|-0{fraction}", punctuation=f"-{separator}", scale=scale)


def timestamp_hint(dtype: pl.DataType, date_format: str) -> TypeHint:
    has_offset = "%#z" in date_format
    patterns = {
        "%Y": "[1-8][0-9]{3}" if has_offset else "[1-9][0-9]{3}",  # an offset must not lead past the year 9999
        "%S": "[0-5][0-9]",
        "%.f": "(?:[.][0-9]{1,6})?",
        "%#z": _UTC_OFFSET,
        ".": "[.]",
    }
    pattern = re.sub(r"%[.#]?\w|\.", lambda code: patterns.get(code[0], "[0-9]{2}"), date_format)
    punctuation = re.sub(r"[%\w]", "", date_format.replace("%#z", "+-"))
    return TypeHint(dtype, pattern, punctuation, date_format)
