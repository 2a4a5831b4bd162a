"""The profile of a table's body, and the evidence that a row is not part of it."""

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import NamedTuple

SAMPLE_ROWS = 200
PROFILE_ROWS = 60
TEXT_SHAPES = frozenset({"text", "prose", "hint"})
WEAK, STRONG, DOUBT = 4, 6, 10
"""Weights of evidence. A row is in doubt from DOUBT on, so neither an empty cell nor an odd value is enough alone."""
_TOTAL = r"\W*(?i:(?:grand |sub-?|sous-)?tota(?:l[seit]?|ux|al)|summ?[ae]?|somme|\w*gesamt\w*|итого|合計|合计)\b\W*"
HINT = (
    rf"{_TOTAL}.{{0,30}}|\*.{{0,30}}|©.*|END|EOF|TRL|(?i:.{{1,30}} (?:(?:sub)?total|ergebnis)|alle?(?: \w+)?"
    r"|average|mean|trailer|end of \w+|(?:\w+ ){0,2}(?:count|rows|records|anzahl):?)"
)
"""Labels of totals and trailers. They need other evidence too, since a customer may be called Total."""
_SHAPES = re.compile(
    r"(?i)(?P<empty>|null|#?n[/.]?[ad]\.?|\\n|nan|none|unknown|missing|tb[acd]|[-–—?:….]{1,3}|[<>]\s?[\w.,]+)"
    r"|(?P<date>\d{1,4}[-/.]\w{1,9}[-/.](?:\d\d|\d{4})(?:[T ].*\d.*)?|\d{4}(?:-\d|[ -]?q)\d|\d+:\d\d[\d:.]*"
    r"|\d\d?\.? [^\W\d]{3,9}\.? \d{4}|[a-z]{3,9} \d\d?, \d{4})"
    r"|(?P<number>[-+−(]?[$€£¥]?\s?-?[.,]?\d[\d.,'’\s]*(?:e[-+]\d+)?[$€£¥%]?[-)*]?"
    r"|-?[^\W\d]{1,3}(?:\$|\$?\s)-?[\d.,'’\s]+[.,]\d\d|-?[\d.,'’\s]+[.,]\d\d\s[^\W\d]{1,3})"  # with a currency's code
    rf"|(?P<email>[^@\s]+@[^@\s]+\.\w+)|(?P<url>https?://\S+)|(?P<boolean>true|false)|(?P<hint>(?-i:{HINT}))"
    r"|(?P<code>(?=\D*\d\D*\d)[a-z\d][-\w/]+)|(?P<prose>[\w ]+:(?: .*)?|(?:\S+ ){3}.+)"
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


@lru_cache(maxsize=1024)
def _shape(pattern: bytes) -> str:
    """`text`, or the group of `_SHAPES` for a cell whose digits are zeros. What stands in for a value is `empty`."""
    match = _SHAPES.fullmatch(pattern.decode())
    return str(match.lastgroup) if match else "text"


@dataclass(frozen=True)
class SampleRow:
    """A row near the start or the end of a file, with its cells as trimmed text."""

    line: int
    last_line: int
    cells: list[str]

    @cached_property
    def shapes(self) -> list[str]:
        """A star marks a total only at the row's start. Elsewhere it is a wildcard, or hides a value."""
        first = self.text
        cells = (cell if cell == first else cell.lstrip("* ") for cell in self.cells)
        return [_shape(cell[:100].encode().translate(_DIGITS_TO_ZERO)) for cell in cells]

    @property
    def filled_count(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def text(self) -> str:
        """The first cell that is not empty."""
        return next(filter(None, self.cells), "")

    @property
    def is_all_text(self) -> bool:
        return {"number", "date", "email"}.isdisjoint(self.shapes)

    @property
    def is_remark(self) -> bool:
        return self.filled_count == 1 and self.is_all_text

    def is_apart_from(self, above: "SampleRow") -> bool:
        """Whether an empty line separates the two."""
        return self.line > above.last_line + 1

    def holds_count(self, count: int) -> bool:
        """Whether one of the first cells after its label has that number. In a wide row, some cell may by chance."""
        cells = list(filter(None, self.cells[1:]))[:4]
        counts = {count, count + 1, count + 2} if count > 20 else {count}  # it may count the header and itself
        return count > 1 and not {cell.lstrip("0") for cell in cells}.isdisjoint(map(str, counts))


def after_gaps(rows: list[SampleRow]) -> set[int]:
    """The lines that follow an empty one, unless most do."""
    lines = {row.line for above, row in pairwise(rows) if row.is_apart_from(above)}
    return lines if len(lines) <= max(1, len(rows) / 2) else set()


class Evidence(NamedTuple):
    """The columns in which a row has the body's shape, has another, or lacks a cell, and what all signs weigh."""

    matches: list[int]
    conflicts: list[int]
    gaps: list[int]
    weight: float


class Body:
    """What the rows of a table have in common. Some of `rows` may be header rows, totals or a footer."""

    def __init__(self, rows: list[SampleRow], width: int) -> None:
        self.width = width
        self.sample = rows = [row for row in rows if len(row.cells) == width]
        last_rows = range(max(2, len(rows) - 10), len(rows))
        end = next((index for index in last_rows if rows[index].is_apart_from(rows[index - 1])), len(rows))
        rows = rows[: min(end, PROFILE_ROWS)]
        rows = [row for row in rows if width < 3 or not row.is_remark] or rows
        self.shapes: dict[int, str] = {}
        """By position, the shape of most of a column's cells or of its last ones, unless that is text."""
        self._usual = [{"empty", "text", "code", "prose" if position else "text"} for position in range(width)]
        for position, column in enumerate(zip(*(row.shapes for row in rows), strict=True)):
            values = [shape for shape in column if shape not in ("empty", "hint")]
            for shape, count in Counter(shape for shape in values if shape not in TEXT_SHAPES).most_common(1):
                if 2 * count >= len(values) or values[-4:] == [shape] * 4:
                    self.shapes[position] = shape
                    self._usual[position] = {"empty", shape}
        self.value_positions = [position for position, shape in self.shapes.items() if shape in ("number", "date")]
        fitting = [index for index, row in enumerate(rows) if self.fits(row)] or [0, len(rows)]
        self.rows = [row for row in rows[fitting[0] : fitting[-1] + 1] if "hint" not in row.shapes] or rows
        """From the first to the last row that fits."""
        self._seen = [usual | {row.shapes[at] for row in self.rows} for at, usual in enumerate(self._usual)]
        cells = [row.cells for row in (*self.rows, *self.sample[PROFILE_ROWS:end])]
        self.empty_rates = [column.count("") / len(cells) for column in zip(*cells, strict=True)] or [1.0] * width
        self._max_gap_rate = 1 / min(max(len(cells), 3), 10)  # the row in question may be among them
        self.identifiers = set(filter(self._identifies_rows, {0, *self.shapes}))

    def _identifies_rows(self, position: int) -> bool:
        """Dates, codes and emails do, but not times. Whole numbers must be serial, or first and of one length."""
        ids = self.column(position)
        if position not in self.shapes:  # one prefix, as in `A1` and `A2`
            return len({cell.rstrip("0123456789") for cell in ids}) == 1 and len(set(ids)) > 2
        if self.shapes[position] != "number" or not ids or not all(map(str.isdecimal, ids)):
            return self.shapes[position] in ("date", "code", "email") and not any(":" in cell[:4] for cell in ids[:1])
        numbers = list(map(float, ids))
        is_sorted = sorted(numbers) in (numbers, numbers[::-1])
        digits = len(ids[0]) if len(set(map(len, ids))) == 1 else 0
        if is_sorted and max(numbers) - min(numbers) < 2 * len(ids):
            return position == 0 or (digits > 3 and len(set(ids)) == len(ids) > 2)
        return position == 0 and digits > (2 if is_sorted else 4) and 2 * max(numbers) != sum(numbers)

    def fits(self, row: SampleRow) -> bool:
        """Whether each cell is empty or has its column's usual shape."""
        return all(map(set.__contains__, self._usual, row.shapes))

    def column(self, position: int) -> list[str]:
        """The values that have the column's usual shape."""
        shapes = {self.shapes[position]} if position in self.shapes else {"text", "prose", "code"}
        return [row.cells[position] for row in self.rows if row.shapes[position] in shapes]

    def recurs(self, row: SampleRow) -> bool:
        """Whether one of the row's texts occurs again in its column."""
        texts = [position for position, shape in enumerate(row.shapes[: self.width]) if shape in ("text", "prose")]
        return any(other.cells[at] == row.cells[at] for other in self.rows if other.cells != row.cells for at in texts)

    def compare(self, row: SampleRow, *, count: int = 0, is_apart: bool = False) -> Evidence:
        """`count` is the number of rows above one that may be a trailer. A date or id cancels most other signs."""
        shapes = list(enumerate(row.shapes[: self.width]))
        matches = [position for position, shape in shapes if shape == self.shapes.get(position)]
        odd = [position for position, shape in shapes if shape not in self._seen[position]]
        tolerated = ("hint", "prose") if matches else ("hint",)  # in a column of text
        conflicts = [position for position in odd if position in self.shapes or row.shapes[position] not in tolerated]
        gaps = [at for at, _ in shapes if not row.cells[at] and self.empty_rates[at] <= self._max_gap_rate]
        is_trailer = row.holds_count(count) and self._has_other_record_type(row)
        is_ragged = len(row.cells) != self.width
        if set(matches) & self.identifiers and not (0 in conflicts or is_trailer or is_ragged or (is_apart and gaps)):
            return Evidence(matches, conflicts, gaps, 0)
        has_hint = is_trailer or "hint" in row.shapes
        weight = STRONG * len(conflicts) + (STRONG if has_hint else 0) + (STRONG if is_apart else 0)
        weight += DOUBT if is_ragged else 0
        if gaps or (not matches and any(row.shapes[position] == "date" for position in conflicts)):
            weight += STRONG if row.is_remark and len(gaps) > 1 else WEAK
        elif count and matches == list(range(1, self.width)) and re.fullmatch(_TOTAL, row.cells[0]):
            weight += WEAK  # nothing but the word names the row
        if row.holds_count(count):
            weight += STRONG if has_hint or count > 9 else WEAK - 1  # any quantity may equal a small count
        return Evidence(matches, conflicts, gaps, weight)

    def _has_other_record_type(self, row: SampleRow) -> bool:
        """Whether the first cell is a `999` that follows no `998`, or a `T` below only `D`s or the like."""
        first = row.cells[0]
        others = {other.cells[0] for other in self.rows if other.cells != row.cells}
        if re.fullmatch("99+", first):
            return others.isdisjoint({first, first[:-1] + "8"})
        is_one_type = len(others) == 1 and re.fullmatch(r"[A-Z\d]{1,2}", min(others)) is not None
        return is_one_type and len(self.rows) > 2 and first not in others
