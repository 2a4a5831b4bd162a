"""The shapes of cells, and the profile of a table's body that every other row is compared with."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

SAMPLE_ROWS = 200
TOTAL_WORD = (
    r"(?i)^\W*(?:(?:grand|overall|sub|sous)[ -]?)?(?:tota(?:l[seit]?|ux|al)|summ?[ae]?|somme|(?:ins)?gesamt\w*"
    r"|zwischensumme|razem|итого|всего|合計|合计|总计)\b|\s(?:sub)?total$"
)
"""A hint that a row is a total. It needs other evidence too, since a customer may be called Total."""
IDENTIFIER_KINDS = frozenset({"date", "code", "email"})
_SHAPES = re.compile(
    r"(?P<empty>|null|n/a|na|#n/a|\\n|nan|none|[-–—?:…]|\.{1,3}|[<>]\s?\d[\d.,]*)"
    r"|(?P<date>\d{1,4}[-/.]\w{1,9}[-/.](?:\d\d|\d{4})(?:[T ].*)?|\d{4}-\d\d|\d\d?:\d\d[\d:.]*"
    r"|\d\d?\.? [^\W\d]{3,9}\.? \d{4}|[a-z]{3,9} \d\d?, \d{4})"
    r"|(?P<number>[-+−(]?[$€£¥]?\s?-?[.,]?\d[\d.,'\s]*(?:e[-+]\d+)?[$€£¥%]?[-)]?)"
    r"|(?P<email>[^@\s]+@[^@\s]+\.\w+)|(?P<url>https?://\S+)|(?P<boolean>true|false)"
    r"|(?P<code>(?=\D*\d\D*\d)[a-z\d][-a-z\d/]+)",
    re.IGNORECASE,
)
"""`empty` includes what stands in for a value, such as `..` or `<0.5`. It is neither a value nor a label."""
_YEAR = re.compile(r"(?:19|20)\d\d")
_PROFILE_ROWS = 60
_MAX_CACHED_LENGTH = 100
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")


def cell_kind(cell: str) -> str:
    """A cell's shape in any locale: `text`, or a group of `_SHAPES`. This is a rough test, not type inference."""
    match = _SHAPES.fullmatch(cell)
    return str(match.lastgroup) if match else "text"


@lru_cache(maxsize=1024)
def _pattern_kind(pattern: bytes) -> str:
    """The shape of a cell whose digits are all zeros. A column has few such patterns."""
    return cell_kind(pattern.decode())


@dataclass(frozen=True)
class SampleRow:
    """A row near the start or the end of a file, with its cells as trimmed text."""

    line: int
    last_line: int
    """Greater than `line` if a value holds a line end."""
    cells: list[str]

    @cached_property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))

    @cached_property
    def kinds(self) -> list[str]:
        return [
            cell_kind(cell)
            if len(cell) > _MAX_CACHED_LENGTH
            else _pattern_kind(cell.encode().translate(_DIGITS_TO_ZERO))
            for cell in self.cells
        ]

    @property
    def is_all_text(self) -> bool:
        return {"number", "date", "email"}.isdisjoint(self.kinds)

    def is_apart_from(self, above: "SampleRow") -> bool:
        """Whether an empty line separates the two."""
        return self.line > above.last_line + 1


class Body:
    """What the rows of a table have in common. A few of `rows` may be totals or remarks."""

    def __init__(self, rows: Sequence[SampleRow], width: int) -> None:
        self.width = width
        self.sample = [row for row in rows if len(row.cells) == width]
        self.rows = self.sample[:_PROFILE_ROWS]
        self.kinds: dict[int, str] = {}
        """By position, the shape of most of a column's values, unless that is text."""
        self.uniform: set[int] = set()
        """The columns of `kinds` that have no other shape between the first and last cell of their own."""
        self.fill_rates = [1.0] * width
        for position, column in enumerate(zip(*(row.kinds for row in self.rows), strict=True)):
            kinds = [kind for kind in column if kind != "empty"]
            self.fill_rates[position] = sum(bool(row.cells[position]) for row in self.rows) / len(column)
            for kind, count in Counter(kind for kind in kinds if kind != "text").most_common(1):
                first = kinds.index(kind)
                is_uniform = set(kinds[first : first + count]) == {kind}
                if 2 * count >= len(kinds) or (is_uniform and count > 3):
                    self.kinds[position] = kind
                    if is_uniform:
                        self.uniform.add(position)

    def column(self, position: int) -> list[str]:
        """The cells that have the column's shape."""
        kind = self.kinds.get(position, "text")
        return [row.cells[position] for row in self.rows if row.kinds[position] == kind]

    def matches(self, row: SampleRow) -> list[int]:
        """Where the row has its column's shape."""
        return [position for position, kind in enumerate(row.kinds) if kind == self.kinds.get(position)]

    def conflicts(self, row: SampleRow) -> list[int]:
        """Where the row has another shape than a uniform column."""
        kinds = enumerate(row.kinds)
        return [place for place, kind in kinds if place in self.uniform and kind not in ("empty", self.kinds[place])]

    def has_stray_date(self, row: SampleRow) -> bool:
        """Whether the row has a date in a column that has no other, as in `Printed on,2025-01-31`."""
        others = [other for other in self.rows if other.cells != row.cells]
        dates = [position for position, kind in enumerate(row.kinds[: self.width]) if kind == "date"]
        columns = ({other.kinds[position] for other in others} - {"empty"} for position in dates)
        return any(kinds and "date" not in kinds for kinds in columns)

    def gaps(self, row: SampleRow) -> list[int]:
        """Where the row lacks a cell that all rows of the body have."""
        cells = [*row.cells, *[""] * self.width]
        return [position for position, rate in enumerate(self.fill_rates) if rate == 1 and not cells[position]]

    def has_labels(self, row: SampleRow) -> bool:
        """Whether the row names columns of another shape, and holds no value. Years name columns of amounts."""
        matches = self.matches(row)
        years = [position for position in matches if _YEAR.fullmatch(row.cells[position])]
        if years and years == matches:
            return not all(_YEAR.fullmatch(cell) for position in years for cell in self.column(position))
        named = [position for position, kind in self.kinds.items() if kind != "code" and position < len(row.cells)]
        has_value = any(position in named for position in matches)
        return not has_value and any(row.kinds[position] != "empty" for position in named)

    def holds(self, row: SampleRow) -> bool:
        """Whether the row's shapes show it to be one of the body."""
        return bool(self.matches(row)) and not self.conflicts(row) and not self.has_labels(row)

    def recurring(self, row: SampleRow) -> int:
        """How often the row's texts occur again in their columns."""
        texts = [position for position, kind in enumerate(row.kinds[: self.width]) if kind == "text"]
        others = [other for other in self.rows if other.cells != row.cells]
        return sum(other.cells[position] == row.cells[position] for other in others for position in texts)

    @cached_property
    def identifiers(self) -> list[int]:
        """The columns of dates and ids. Whole numbers count in the first column, if serial or of one length."""
        positions = [position for position, kind in self.kinds.items() if kind in IDENTIFIER_KINDS]
        if self.kinds.get(0) == "number" and all(map(str.isdecimal, ids := self.column(0))):
            rising = sorted(ids, key=float)
            is_serial = ids in (rising, rising[::-1]) and float(rising[-1]) - float(rising[0]) < 2 * len(ids)
            if is_serial or len(rising[0]) == len(rising[-1]) > 2:
                return [0, *positions]
        return positions
