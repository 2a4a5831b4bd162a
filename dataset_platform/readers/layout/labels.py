"""The evidence that a row names the columns: how surprising its cells would be as values of them.

One weight serves for the first row, for further header rows, and for the header of another table.
"""

import math
import re
from functools import cache, lru_cache
from importlib import resources
from itertools import groupby

from dataset_platform.readers.layout.body import DOUBT, STRONG, WEAK, Body, Evidence, SampleRow

UNIT = re.compile(
    r"[(\[]?(?:[%‰$€£¥]|°[CF]?|[kMGcmµμn]?(?:[gmsl]|Hz|Wh?|Pa|mol)[²³23]?|[km][AVNJL]|h|hPa|min|bar|ppm|rpm|dB|lbs?|ft"
    r"|mph|pcs|[kKMGT]B|[kMT]?(?:EUR|USD|GBP|CHF|JPY|CAD|AUD|SEK|NOK|DKK|PLN))(?:/\w{1,3})?[)\]]?|\[[AVNKJL]\]"
)
"""Units of measure. Any other short word above numbers may stand in for a value, as `ND` and `(D)` do."""
_YEAR = re.compile(r"(?:19|20)\d\d")
_WORD = re.compile(r"[A-Z]?[a-z]+(?=[A-Z])|[^\s_./()\[\]:#*\d]+")
_VARIETIES = (0.015, 0.1, 0.5, 0.5, 1)
"""For each of `_traits`, the variety that is expected before any value was seen."""
_COST_PER_CELL = 1
"""Taken off each cell's weight, so that the small surprises of a wide row of data do not add up."""


def compare_header(body: Body, row: SampleRow) -> Evidence:
    """`matches` are the row's values, and `conflicts` its labels above columns of values."""
    matches, conflicts, gaps, _ = body.compare(row)
    if all(_YEAR.fullmatch(row.cells[at]) and not all(map(_YEAR.fullmatch, body.column(at))) for at in matches):
        conflicts += matches
        matches = []
    # A code is a value only if one below it has its pattern, unlike `LAD21CD` above `E06000001`.
    matches = [at for at in matches if row.shapes[at] != "code" or _form(row.cells[at]) in map(_form, body.column(at))]
    labels = [position for position in conflicts if position in body.shapes]
    weight: float = STRONG * len(labels)
    if 0 in gaps or (labels and row.shapes[0] == "empty"):
        weight += WEAK
    if not matches and len(labels) < 2:  # otherwise they decide
        weight += _text_weight(body, row, labels)
    return Evidence(matches, labels, gaps, weight)


def names_columns(body: Body, row: SampleRow, min_weight: float) -> bool:
    """Whether the row has no value, and is at least so surprising."""
    evidence = compare_header(body, row)
    return not evidence.matches and evidence.weight >= min_weight


def surprise(cell: str, column: list[str]) -> float:
    """In bits, how unlikely a column's next value is to differ from the others as this text does.

    The chance of something new grows with the variety so far (Witten-Bell smoothing). One value may be written in its
    own way, as `IBM` is among other firms, so that counts only up to STRONG.
    """
    bits = [0.0]
    for variety, trait, *others in zip(_VARIETIES, *(_traits(text[:100]) for text in (cell, *column)), strict=True):
        seen = set(others)
        if seen and trait not in seen:
            bits.append(min(math.log2((len(column) + variety) / (len(seen) - 1 + variety)), STRONG))
    if len(column) > 3 and column == sorted(set(column)) and cell > column[0]:
        bits.append(math.log2(math.factorial(len(column))))  # the chance that the others are in order by accident
    return min(max(bits), STRONG + 2)


def starts_with_usual_names(row: SampleRow) -> bool:
    """A cheap test for a header among rows of text. `inner_rows.py` has it as an expression."""
    return all(cell.lower() in usual_names() for cell in row.cells[:2])


@cache
def usual_names() -> dict[str, int]:
    """The words of `column_names.txt` with their weights. An ending is there with and without its hyphen."""
    text = resources.files(__package__).joinpath("column_names.txt").read_text("utf-8")
    words = re.sub("(?m)^#.*", "", text).split()
    return {name: WEAK + 1 if "?" in word else DOUBT for word in words for name in (word, word.strip("-?"))}


def _text_weight(body: Body, row: SampleRow, labels: list[int]) -> float:
    """What the way of writing says, cell by cell and across the row."""
    weight = 0.0
    others = [other.cells for other in body.rows if other.cells != row.cells]
    for position, cell in enumerate(row.cells[: body.width]):
        if not cell:
            continue
        cell = cell[:100]
        column = [cells[position][:100] for cells in others if cells[position]]
        as_name = _name_weight_above(cell, column)
        if position in labels:
            weight += as_name / 2
        elif cell in column:
            weight -= _COST_PER_CELL if as_name else STRONG
        else:
            is_label = row.shapes[position] not in ("empty", "prose") or cell.endswith("?") or len(column) > 20
            bits = surprise(cell, column) if column else 1
            weight += max(as_name, bits if is_label else 0) - (_COST_PER_CELL if body.width > 1 else 0)
    if len({"lower", "capitalized", "capitals"}.intersection(map(_style, filter(None, row.cells)))) > 1:
        weight -= 2  # a header's names are written alike
    return weight


def _name_weight_above(cell: str, column: list[str]) -> int:
    """A usual name says little above more of its kind, as in a data dictionary."""
    weight = name_weight(cell)
    words = [text for text in column if len(text) > 1]
    tolerated = max(len(column) / 8, 0 if weight == DOUBT else 1)
    return WEAK - 1 if weight and sum(name_weight(text) >= weight for text in words) > tolerated else weight


@lru_cache(maxsize=1024)
def name_weight(cell: str) -> int:
    """A usual name weighs in full, and one that starts or ends with a usual word about half."""
    names = usual_names()
    words = [word.lower() if len(word) > 1 else word for word in _WORD.findall(cell)] or [""]
    words = [word if word in names else re.sub("s$", "", re.sub("ies$", "y", word)) for word in words]
    if all(word in names for word in words):
        return names[words[-1]]
    has_usual_ending = any(f"-{words[-1][start:]}" in names for start in range(len(words[-1])))
    has_usual_word = any(len(word) > 1 and names.get(word) == DOUBT for word in (words[0], words[-1]))
    return WEAK + 1 if has_usual_ending or UNIT.fullmatch(cell) or (has_usual_word and len(words) < 5) else 0


@lru_cache(maxsize=1024)
def _traits(cell: str) -> tuple[object, ...]:
    """What a column's values may have in common."""
    return _style(cell), any(map(str.isdigit, cell)), " " in cell, len(cell), cell


def _style(cell: str) -> str:
    if re.fullmatch(r"\w+_\w+|[a-z]+[A-Z]\w+", cell):
        return "identifier"
    if cell.endswith(("?", ":")):
        return "prompt"
    if cell[0].isupper():
        return "capitals" if cell.isupper() else "capitalized"
    if cell[0].isalpha():
        return "lower" if cell[0].islower() else "caseless"
    return "other"


def _form(cell: str) -> str:
    """The runs of capitals, other letters and digits: `Aa0` for `Room 12`."""
    classes = ("0" if sign.isdigit() else "A" if sign.isupper() else "a" for sign in cell if sign.isalnum())
    return "".join(name for name, _ in groupby(classes))
