"""Plain ways to write values, which Polars reads exactly. A reader that knows a column's can cast it while parsing."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeVar

import polars as pl

FLOAT64_DIGITS = 15
"""So many survive in a double."""
_OFFSET = "(?:Z|[-+](?:0[0-9]|1[0-4])(?::?[0-5][0-9])?)"
Text = TypeVar("Text", pl.Series, pl.Expr)


@dataclass(frozen=True)
class TypeHint:
    dtype: pl.DataType
    pattern: str
    """Matches no empty text, no quote and no space at either end."""
    punctuation: str = ""
    """Those that a value may hold, beside letters and digits."""
    date_format: str | None = None
    """Of a date or a timestamp."""
    scale: int = 0

    @property
    def needs_cast(self) -> bool:
        """Whether a parser must be asked for text."""
        return self.date_format is not None or "," in self.punctuation or self.dtype.is_decimal()

    def matches_all(self, text: pl.Series) -> bool:
        return text.str.contains(f"^(?:{self.pattern})$").all()

    def matches(self, text: str) -> bool:
        return re.fullmatch(self.pattern, text) is not None

    def cast(self, text: Text) -> Text:
        """Of text that fits. A day that no calendar has raises a PolarsError."""
        if self.date_format:
            return text.str.strptime(self.dtype, self.date_format, cache=False)  # type: ignore[arg-type]
        if self.dtype == pl.Boolean:
            return text == "true"
        return (text.str.replace(",", ".", literal=True) if "," in self.punctuation else text).cast(self.dtype)


TypeHints = Mapping[int, TypeHint]
"""By position. It may change while a file is read."""
BOOLEAN_HINT = TypeHint(pl.Boolean(), "true|false")


def number_hint(dtype: pl.DataType, digits: int, scale: int = 0, sign: str = ".") -> TypeHint:
    """With at most so many digits before and after the decimal sign. Not -0, which parsers read in two ways."""
    whole, fraction = f"0|-?[1-9][0-9]{{0,{digits - 1}}}", f"[{sign}][0-9]{{1,{scale}}}"
    if not scale:
        return TypeHint(dtype, whole, "-")
    return TypeHint(dtype, f"(?:{whole})(?:{fraction})?|-0{fraction}", f"-{sign}", scale=scale)


def timestamp_hint(dtype: pl.DataType, layout: str) -> TypeHint:
    year = "[1-8][0-9]{3}" if "%#z" in layout else "[1-9][0-9]{3}"  # an offset must not lead out of the calendar
    codes = {"%Y": year, "%S": "[0-5][0-9]", "%.f": "(?:[.][0-9]{1,6})?", "%#z": _OFFSET, ".": "[.]"}
    pattern = re.sub(r"%[.#]?\w|\.", lambda code: codes.get(code[0], "[0-9]{2}"), layout)
    return TypeHint(dtype, pattern, re.sub(r"[%\w]", "", layout.replace("%#z", "+-")), layout)
