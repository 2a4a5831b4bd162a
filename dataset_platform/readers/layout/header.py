"""Where the table stands among the first rows of a file: a title is passed over, a doubtful header is refused."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 30
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,9}[-/.]\d{2,4}(?:[T ].*)?")
_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'\s]*[-)]?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_NO_VALUE = {"", "null", "n/a", "na", "#n/a", "\\n", "nan", "-"}


@dataclass(frozen=True)
class SampleRow:
    line: int
    last_line: int
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class TableLayout:
    headers: list[str]
    header_line: int
    data_line: int
    """The first line after the header."""
    non_text_columns: set[int] = field(default_factory=set)
    """The columns that start with nothing but numbers or dates."""
    notes: list[Finding] = field(default_factory=list)

    @property
    def header_line_or_none(self) -> int | None:
        """The header's line, if there is a header."""
        return self.header_line if self.header_line < self.data_line else None


def cell_kind(cell: str) -> str:
    return "date" if _DATE.fullmatch(cell) else "number" if _NUMBER.fullmatch(cell) else "text"


def find_layout(rows: list[SampleRow], settings: Format) -> TableLayout:
    """`rows` are the first rows that are not empty."""
    if settings.header is False:
        shapes = _figure_shapes(rows[:-1], len(rows[0].cells))
        names = [f"column_{n + 1}" for n in range(len(rows[0].cells))]
        return TableLayout(names, rows[0].line, rows[0].line, set(shapes))
    start = 0 if settings.skip_rows is not None else _title_rows(rows)
    header, *body = rows[start:]
    last_header_row = rows[min(start + (settings.header_rows or 1), len(rows)) - 1]
    width = len(header.cells)
    if settings.header is None:
        _check_is_header(header, body)
    if settings.header_rows is None:
        _check_single_header(header, body, settings)
    notes = [
        Finding("was taken for a title and passed over", row.line, value=max(row.cells, key=len))
        for row in rows[:start]
    ]
    data = [row for row in body[:-1] if row.line > last_header_row.line and row.filled_count >= min(width, 2)]
    return TableLayout(
        header.cells, header.line, last_header_row.last_line + 1, set(_figure_shapes(data, width)), notes[:3]
    )


def starts_like_data(rows: Sequence[Sequence[str | None]]) -> bool:
    """Whether the first of these rows is sure to be no second header row: each of its words has another below it."""

    def is_word(cell: str | None) -> bool:
        return cell is not None and cell.lower() not in _NO_VALUE and cell_kind(cell) == "text"

    return all(any(map(is_word, below)) for cell, *below in zip(*rows, strict=True) if is_word(cell))


def _title_rows(rows: list[SampleRow]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width], width))
    if width == 1:
        return _title_rows_of_one_column(rows)
    fullest = max(row.filled_count for row in rows if len(row.cells) == width)

    def is_sparse(row: SampleRow) -> bool:
        from_the_left = all(row.cells[: row.filled_count]) or (row.filled_count == 1 and fullest > 2)
        return (
            from_the_left
            and row.filled_count < fullest
            and (len(row.cells) != width or row.filled_count <= max(1, fullest / 2))
        )

    start = next(n for n, row in enumerate(rows) if not is_sparse(row))
    if below_gap := _header_below_gap(rows, start, width, fullest):
        return below_gap
    header, *body = rows[start:]
    is_gappy = (
        bool(header.cells[0]) and header.filled_count <= fullest / 2 and bool(body) and body[0].filled_count == fullest
    )
    if is_gappy and _all_words(body[0]) and not _figure_shapes(body[1:], width):
        raise _title_or_header(header, body[0])
    if start == 0 or len(header.cells) != width:
        return 0
    all_words = _all_words(header)
    stands_apart = _follows_gap(rows, start)
    plain_titles = width > 2 and bool(body) and all(row.filled_count == 1 for row in rows[:start])
    is_phrase = bool(re.search(r"[\s\d]", "".join(rows[0].cells)))  # one word could be a header
    if _names_figures(header, body) and (all_words or stands_apart or plain_titles):
        return start
    if (stands_apart and (all_words or rows[0].filled_count == 1)) or (plain_titles and all_words and is_phrase):
        return start
    if rows[0].filled_count == 1 and all_words and (plain_titles or len(rows[0].cells) == width):
        raise _title_or_header(rows[0], header)
    return 0


def _header_below_gap(rows: list[SampleRow], start: int, width: int, fullest: int) -> int:
    """Statements open with lines such as `Account,123`, as wide as the table, and then leave a line empty."""
    gaps = [n for n in range(1, len(rows)) if _follows_gap(rows, n)]
    below = [n for n in gaps if start < n <= MAX_TITLE_ROWS and len(rows[n].cells) == width and _all_words(rows[n])]
    for n in below:
        if rows[n].filled_count == fullest and _names_figures(rows[n], rows[n + 1 :]):
            if all(row.filled_count < fullest for row in rows[:n]):
                return n
            if not _names_figures(rows[start], rows[start + 1 : n]) or width == 2:
                raise _title_or_header(rows[0], rows[n])
    if gaps == below == [1] and len(rows) > 2 and not _figure_shapes(rows[2:], width):
        raise _title_or_header(rows[0], rows[1])
    return 0


def _title_or_header(first: SampleRow, other: SampleRow) -> Rejected:
    fix = f"State source.format.skip_rows: {other.line - 1} for a title, or 0 for a header."
    if len(first.cells) == 1:
        fix += " If the file has one column, state a delimiter that it lacks."
    return Rejected(Finding("may be a title or the header", first.line, fix=fix))


def _follows_gap(rows: list[SampleRow], position: int) -> bool:
    return rows[position].line > rows[position - 1].last_line + 1


def _all_words(row: SampleRow) -> bool:
    return all(cell_kind(cell) == "text" for cell in row.cells)


def _names_figures(header: SampleRow, body: list[SampleRow]) -> bool:
    shapes = _figure_shapes(body, len(header.cells))
    return bool(shapes) and all(cell_kind(header.cells[n]) != shapes[n] for n in shapes)


def _title_rows_of_one_column(rows: list[SampleRow]) -> int:
    """Only figures under a word that stands apart show where a single column starts."""
    for start, row in enumerate(rows[1:10], 1):
        if _follows_gap(rows, start):
            return start if cell_kind(row.cells[0]) == "text" and _figure_shapes(rows[start + 1 :], 1) else 0
    return 0


def _figure_shapes(rows: list[SampleRow], width: int) -> dict[int, str]:
    shapes = {}
    for n, cells in enumerate(zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)):
        values = (cell for cell in cells if cell.lower() not in _NO_VALUE)
        first = cell_kind(next(values, ""))
        if first != "text" and all(cell_kind(cell) == first for cell in values):
            shapes[n] = first
    return shapes


def _check_is_header(header: SampleRow, body: list[SampleRow]) -> None:
    """A header is data if it has figures above all the columns of such figures. Years above amounts are names."""
    if not body:
        shapes = {n: cell_kind(cell) for n, cell in enumerate(header.cells) if cell_kind(cell) != "text"}
    else:
        shapes = _figure_shapes(body, len(header.cells))
    cells = {n: header.cells[n] for n in shapes if header.cells[n].lower() not in _NO_VALUE}
    if not cells or any(cell_kind(cell) != shapes[n] for n, cell in cells.items()):
        return
    below = [row.cells[n] for row in body if len(row.cells) == len(header.cells) for n in cells if row.cells[n]]
    if all(map(_YEAR.fullmatch, cells.values())) and not all(map(_YEAR.fullmatch, below or [""])):
        return
    fix = "State source.format.header: false if the file has none, or true if this is it."
    raise Rejected(
        Finding("looks like data, not like a header", header.line, value=next(iter(cells.values())), fix=fix)
    )


def _check_single_header(header: SampleRow, body: list[SampleRow], settings: Format) -> None:
    """A second header row has words, and no figure, above the columns of figures."""
    if len(body) < 2 or len(body[0].cells) != len(header.cells):
        return
    second, *data = body
    cells = [second.cells[n] for n in _figure_shapes(data, len(header.cells))]
    words = [cell for cell in cells if cell.lower() not in _NO_VALUE and cell not in settings.null_values]
    if not words or any(cell_kind(word) != "text" for word in words):
        return
    has_gaps = not all(header.cells) or not all(second.cells)
    if len(words) > 1 or has_gaps or (len(data) > 2 and not re.search(r"\d", words[0])):
        fix = (
            "State source.format.header_rows: 2 to pass over it, or 1 if it is data. "
            f"If it is the real header, state skip_rows: {second.line - 1}."
        )
        raise Rejected(Finding("looks like part of a second header row", second.line, value=words[0], fix=fix))
