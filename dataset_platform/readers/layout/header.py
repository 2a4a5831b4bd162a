"""Header detection: finds the header among a file's first rows, skips a title, and rejects a header that is in doubt.

The main evidence is the kind of each cell. A header has text above columns of numbers or dates.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.parsed_file import KnownHeaders

SAMPLE_ROWS = 200
MAX_TITLE_ROWS = 30
_DATE = re.compile(r"\d{1,4}[-/.]\w{1,9}[-/.]\d{2,4}(?:[T ].*)?")
_NUMBER = re.compile(r"[-+−(]?[.,]?\d[\d.,'\s]*[-)]?")
_YEAR = re.compile(r"(?:19|20)\d\d")
_NULL_LIKE = {"", "null", "n/a", "na", "#n/a", "\\n", "nan", "-"}

CellKind = Literal["date", "number", "text"]


@dataclass(frozen=True)
class SampleRow:
    """One of a file's first rows, with its cells as trimmed text."""

    line: int
    last_line: int
    """Greater than `line` if a value holds a line end."""
    cells: list[str]

    @property
    def filled_count(self) -> int:
        return sum(map(bool, self.cells))


@dataclass(frozen=True)
class TableLayout:
    """Where the table starts in its file."""

    headers: list[str]
    header_line: int
    data_line: int
    """The first line after the header. Without a header it equals `header_line`."""
    non_text_columns: set[int] = field(default_factory=set)
    """The positions of the columns whose sampled cells are all numbers, or all dates."""
    notes: list[Finding] = field(default_factory=list)
    """What was skipped. Footnotes are added once the file's end has been read."""
    skipped_footer: list[SampleRow] = field(default_factory=list)
    """The rows that `skip_footer` cuts off. The reader sets them before its chunks end."""

    @property
    def header_line_or_none(self) -> int | None:
        return self.header_line if self.header_line < self.data_line else None


def cell_kind(cell: str) -> CellKind:
    """What a cell looks like in any locale. This is a rough test, not type inference."""
    if _DATE.fullmatch(cell):
        return "date"
    return "number" if _NUMBER.fullmatch(cell) else "text"


def find_layout(
    rows: list[SampleRow], settings: Format, known_headers: KnownHeaders, all_rows: Callable[[], Iterator[SampleRow]]
) -> TableLayout:
    """`rows` are the first rows that are not empty. The last of them may be a footer, so it is no evidence of kinds."""
    if settings.header is False:
        width = len(rows[0].cells)
        headers = [f"column_{number}" for number in range(1, width + 1)]
        return TableLayout(headers, rows[0].line, rows[0].line, set(_non_text_kinds(rows[:-1], width)))

    title_rows = _count_title_rows(rows) if settings.skip_rows is None else 0
    header, *body = rows[title_rows:]
    if settings.header is None:
        _reject_data_as_header(header, body)
    if settings.header_rows is None:
        _reject_second_header_row(header, body, settings)

    width = len(header.cells)
    last_header_row = rows[min(title_rows + (settings.header_rows or 1), len(rows)) - 1]
    data = [row for row in body[:-1] if row.line > last_header_row.line and row.filled_count >= min(width, 2)]
    notes = [
        Finding("was taken for a title and skipped", row.line, value=max(row.cells, key=len))
        for row in rows[: min(title_rows, 3)]
    ]
    return TableLayout(
        header.cells, header.line, last_header_row.last_line + 1, set(_non_text_kinds(data, width)), notes
    )


def starts_like_data(rows: Sequence[Sequence[str | None]]) -> bool:
    """Whether the first of these rows is surely not a second header row: each of its texts has more text below it."""

    def is_text(cell: str | None) -> bool:
        return cell is not None and cell.lower() not in _NULL_LIKE and cell_kind(cell) == "text"

    return all(any(map(is_text, below)) for cell, *below in zip(*rows, strict=True) if is_text(cell))


def _count_title_rows(rows: list[SampleRow]) -> int:
    """How many rows precede the header. Rejects the file if its first row may be either a title or the header."""
    row_counts = Counter(len(row.cells) for row in rows)
    width = max(row_counts, key=lambda width: (width > 1, row_counts[width], width))
    if width == 1:
        return _count_title_rows_of_one_column(rows)
    max_filled = max(row.filled_count for row in rows if len(row.cells) == width)
    start = next(index for index, row in enumerate(rows) if not _may_be_title(row, width, max_filled))
    if header_index := _find_header_below_gap(rows, start, width, max_filled):
        return header_index

    header, *body = rows[start:]
    is_half_empty = bool(header.cells[0]) and header.filled_count <= max_filled / 2
    is_above_full_text_row = bool(body) and body[0].filled_count == max_filled and _is_all_text(body[0])
    if is_half_empty and is_above_full_text_row and not _non_text_kinds(body[1:], width):
        raise _title_or_header(header, body[0])
    if start == 0 or len(header.cells) != width:
        return 0

    is_all_text = _is_all_text(header)
    follows_gap = _follows_gap(rows, start)
    starts_with_one_cell = rows[0].filled_count == 1
    titles_have_one_cell = width > 2 and bool(body) and all(row.filled_count == 1 for row in rows[:start])
    starts_with_phrase = bool(re.search(r"[\s\d]", "".join(rows[0].cells)))  # a single word could be a header
    if _heads_non_text_columns(header, body) and (is_all_text or follows_gap or titles_have_one_cell):
        return start
    if follows_gap and (is_all_text or starts_with_one_cell):
        return start
    if titles_have_one_cell and is_all_text and starts_with_phrase:
        return start
    if starts_with_one_cell and is_all_text and (titles_have_one_cell or len(rows[0].cells) == width):
        raise _title_or_header(rows[0], header)
    return 0


def _may_be_title(row: SampleRow, width: int, max_filled: int) -> bool:
    """A title fills few cells: those on the left, or a single one anywhere."""
    filled = row.filled_count
    is_placed_like_title = all(row.cells[:filled]) or (filled == 1 and max_filled > 2)
    is_sparse = filled < max_filled and (len(row.cells) != width or filled <= max(1, max_filled / 2))
    return is_placed_like_title and is_sparse


def _find_header_below_gap(rows: list[SampleRow], start: int, width: int, max_filled: int) -> int:
    """The index of a header below an empty line, or 0.

    Bank statements open with lines such as `Account,123`, as wide as the table, and then leave a line empty.
    """
    after_gaps = [index for index in range(1, len(rows)) if _follows_gap(rows, index)]
    candidates = [
        index
        for index in after_gaps
        if start < index <= MAX_TITLE_ROWS and len(rows[index].cells) == width and _is_all_text(rows[index])
    ]
    for index in candidates:
        if rows[index].filled_count == max_filled and _heads_non_text_columns(rows[index], rows[index + 1 :]):
            if all(row.filled_count < max_filled for row in rows[:index]):
                return index
            if not _heads_non_text_columns(rows[start], rows[start + 1 : index]) or width == 2:
                raise _title_or_header(rows[0], rows[index])
    if after_gaps == [1] and candidates == [1] and len(rows) > 2 and not _non_text_kinds(rows[2:], width):
        raise _title_or_header(rows[0], rows[1])
    return 0


def _count_title_rows_of_one_column(rows: list[SampleRow]) -> int:
    """In a single column, a header shows only as text after an empty line, with numbers or dates below it."""
    for index, row in enumerate(rows[1:10], 1):
        if _follows_gap(rows, index):
            is_header = cell_kind(row.cells[0]) == "text" and _non_text_kinds(rows[index + 1 :], 1)
            return index if is_header else 0
    return 0


def _title_or_header(first_row: SampleRow, other_header: SampleRow) -> Rejected:
    fix = f"Set source.format.skip_rows: {other_header.line - 1} for a title, or 0 for a header."
    if len(first_row.cells) == 1:
        fix += " If the file has one column, set a delimiter that it lacks."
    return Rejected(Finding("may be a title or the header", first_row.line, fix=fix))


def _reject_data_as_header(header: SampleRow, body: list[SampleRow]) -> None:
    """A first row is data if it has a number above every column of numbers, and a date above every column of dates."""
    kinds = _non_text_kinds(body or [header], len(header.cells))
    cells = {position: header.cells[position] for position in kinds if header.cells[position].lower() not in _NULL_LIKE}
    if not cells or any(cell_kind(cell) != kinds[position] for position, cell in cells.items()):
        return
    regular_rows = [row for row in body if len(row.cells) == len(header.cells)]
    below = [row.cells[position] for row in regular_rows for position in cells if row.cells[position]]
    are_years_below = bool(below) and all(map(_YEAR.fullmatch, below))
    if all(map(_YEAR.fullmatch, cells.values())) and not are_years_below:  # years above amounts are headers
        return
    fix = "Set source.format.header: false if the file has none, or true if this is it."
    first_cell = next(iter(cells.values()))
    raise Rejected(Finding("looks like data, not like a header", header.line, value=first_cell, fix=fix))


def _reject_second_header_row(header: SampleRow, body: list[SampleRow], settings: Format) -> None:
    """A second header row has only text above the columns of numbers or dates."""
    if len(body) < 2 or len(body[0].cells) != len(header.cells):
        return
    second_row, *data = body
    cells = [second_row.cells[position] for position in _non_text_kinds(data, len(header.cells))]
    labels = [cell for cell in cells if cell.lower() not in _NULL_LIKE and cell not in settings.null_values]
    if not labels or any(cell_kind(label) != "text" for label in labels):
        return
    has_empty_cells = not all(header.cells) or not all(second_row.cells)
    if len(labels) > 1 or has_empty_cells or (len(data) > 2 and not re.search(r"\d", labels[0])):
        fix = (
            "Set source.format.header_rows: 2 to skip it, or 1 if it is data. "
            f"If it is the real header, set skip_rows: {second_row.line - 1}."
        )
        raise Rejected(Finding("looks like part of a second header row", second_row.line, value=labels[0], fix=fix))


def _non_text_kinds(rows: list[SampleRow], width: int) -> dict[int, CellKind]:
    """By position, the kind of each column that has only numbers or only dates."""
    kinds: dict[int, CellKind] = {}
    columns = zip(*(row.cells for row in rows if len(row.cells) == width), strict=True)
    for position, cells in enumerate(columns):
        values = (cell for cell in cells if cell.lower() not in _NULL_LIKE)
        kind = cell_kind(next(values, ""))
        if kind != "text" and all(cell_kind(cell) == kind for cell in values):
            kinds[position] = kind
    return kinds


def _heads_non_text_columns(header: SampleRow, body: list[SampleRow]) -> bool:
    """Whether the body has columns of numbers or dates, and the header differs in kind from each of them."""
    kinds = _non_text_kinds(body, len(header.cells))
    return bool(kinds) and all(cell_kind(header.cells[position]) != kind for position, kind in kinds.items())


def _follows_gap(rows: list[SampleRow], index: int) -> bool:
    return rows[index].line > rows[index - 1].last_line + 1


def _is_all_text(row: SampleRow) -> bool:
    return all(cell_kind(cell) == "text" for cell in row.cells)
