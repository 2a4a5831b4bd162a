"""Keeps the leading zeros that a sheet shows, as in the format `00000`, `"0"0000` or `[<1000]0000;0`."""

import operator
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache

import polars as pl

from dataset_platform.readers.excel.workbook import Cells

_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|General|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[([<>=]+) *(-?[0-9]+(?:\.[0-9]+)?)\]")
_OPERATORS = {
    **{"<": operator.lt, "<=": operator.le, "=": operator.eq},
    **{">": operator.gt, ">=": operator.ge, "<>": operator.ne},
}
_NOT_FOR_CODES = re.compile("[.,%/@abdeghmnsy]", re.IGNORECASE)
"""The parts of formats for fractions, amounts, text and dates."""


def pads_with_zeros(number_format: str) -> bool:
    return _shown_digits(number_format) is not None


def with_leading_zeros(cells: Cells, formats: Iterable[tuple[int, int, str]]) -> Cells:
    """Pad whole numbers with zeros. `formats` has the row, the column and the format of each cell that may need it."""
    texts = dict(cells.texts)
    schema = {"row": pl.Int64, "column": pl.Int64, "format": pl.String}
    frame = pl.DataFrame(list(formats), schema, orient="row").unique(["row", "column"])
    for (column, number_format), group in frame.group_by("column", "format"):
        shown_digits = _shown_digits(number_format)
        if column in texts and shown_digits is not None:
            text = texts[column]
            is_whole = cells.native[column] & text.str.contains("^[0-9]+$").fill_null(False)
            shown = text.to_frame("digits").select(shown_digits).to_series()
            texts[column] = shown.zip_with(is_whole & cells.rows.is_in(group["row"].implode()), text)
    return replace(cells, texts=texts)


@lru_cache(maxsize=1024)
def _shown_digits(number_format: str) -> pl.Expr | None:
    """How the format pads the whole numbers in the column `digits`. None if it pads none."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(number_format):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    sections = [tokens for tokens in sections[:3] if "@" not in tokens]
    paddings = list(map(_padding, sections))
    if not any(prefix or width > 1 for prefix, width in paddings):
        return None
    digits = pl.col("digits")
    number = digits.cast(pl.Float64, strict=False)
    # Without a condition, three sections are for positive numbers, negative numbers and zero.
    defaults = [number > 0, number < 0, pl.lit(True)] if len(sections) == 3 else [pl.lit(True)] * len(sections)
    choices = []
    for tokens, (prefix, width), default in zip(sections, paddings, defaults, strict=True):
        condition = next(filter(None, map(_CONDITION.fullmatch, tokens)), None)
        applies = _OPERATORS.get(condition[1], operator.eq)(number, float(condition[2])) if condition else default
        choices.append(pl.when(applies).then(pl.lit(prefix) + digits.str.zfill(width)))
    return pl.coalesce(*choices, digits)


def _padding(tokens: list[str]) -> tuple[str, int]:
    """The zeros that a section puts before the number as text, and the digits to which it pads the number.

    Other text is left out, so the number's value stays the same.
    """
    tokens = ["#" if token.lower() == "general" else token for token in tokens if token[0] not in "[_*"]
    places = "".join(token for token in tokens if token in ("0", "#", "?"))
    if not places or any(map(_NOT_FOR_CODES.fullmatch, tokens)):
        return "", 0
    prefix = re.sub("[^0-9.,]", "", "".join(tokens[: tokens.index(places[0])])).lstrip(".,")
    return "" if prefix.strip("0") else prefix, len(places.lstrip("#?"))
