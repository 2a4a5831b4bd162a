"""Classifies the rows above a table's body: titles, the header, and further header rows."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise, takewhile

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.layout.body import DOUBT, SAMPLE_ROWS, STRONG, Body, SampleRow
from dataset_platform.readers.layout.labels import UNIT, compare_header, names_columns, starts_with_usual_names
from dataset_platform.readers.layout.tables import (
    CHOOSE_TABLE,
    count_sparse_rows,
    find_tables,
    names_values,
    reject_several_tables,
)
from dataset_platform.readers.parsed_file import KnownHeaders

MAX_TITLE_ROWS = 50
AllRows = Callable[[], Iterator[SampleRow]]
"""Reads every row that is not empty. It is slow, and only for files with several tables."""


@dataclass(frozen=True)
class TableLayout:
    """Where the table is in its file."""

    headers: list[str]
    body: Body
    titles: list[SampleRow]
    header_rows: list[SampleRow]
    first_rows: list[SampleRow]
    """The sampled rows below the header, also those of another width."""
    end_line: int | None
    """The first line of the next table's title."""
    all_rows: AllRows
    is_first_load: bool
    notes: list[Finding]
    """What was skipped. Rows inside and below the table are added once the file's end has been read."""
    skipped_footer: list[SampleRow] = field(default_factory=list)
    """The rows that `skip_footer` cuts off. The reader sets them before its chunks end."""

    @property
    def header_line(self) -> int | None:
        return self.header_rows[0].line if self.header_rows else None

    @property
    def data_line(self) -> int:
        return self.header_rows[-1].last_line + 1 if self.header_rows else self.first_rows[0].line


def find_layout(rows: list[SampleRow], settings: Format, known_headers: KnownHeaders, all_rows: AllRows) -> TableLayout:
    """`rows` are the first rows that are not empty."""
    end_line = None
    if settings.table:
        rows, end_line = _chosen_table(all_rows, settings.table, settings)
    looks_for_titles = settings.header is not False and (settings.skip_rows is None or settings.table)
    start = _find_header(rows, known_headers, settings) if looks_for_titles else 0
    titles = rows[:start]
    notes = [Finding("was taken for a title and skipped", row.line, value=max(row.cells, key=len)) for row in titles]
    if start > 3:
        notes[2:] = [replace(notes[2], count=start - 2)]
    header_rows = rows[start : start + (settings.header_rows or 1)]
    below = rows[start + len(header_rows) :]
    first = header_rows[0]
    headers = _joined(header_rows) if settings.join_headers else first.cells
    body = Body(below, len(headers))
    numbered = [f"column_{number}" for number in range(1, body.width + 1)]
    has_header = settings.header is not False
    if has_header and settings.header_rows is None and not settings.table:
        reject_several_tables(rows, first, settings)
    if settings.header is None and not _is_header(first, body, known_headers):
        is_certain = known_headers.count(numbered) == body.width or _are_measurements(first, body)
        if not is_certain and settings.header_rows is None:
            _reject_more_header_rows(first, _more_header_rows(first, below, body, settings))  # they spoil the profile
        notes.append(_note_no_header(first, is_certain=is_certain))
        has_header = False
    if not has_header:
        headers = numbered
        header_rows = []
        below = rows[start:]
        body = Body(below, len(headers))
    elif settings.header_rows is None:
        more_rows = _more_header_rows(first, below, body, settings)
        if not _are_units(first, more_rows, body):
            _reject_more_header_rows(first, more_rows)
        for row in more_rows:
            choices = [Choice(f"Row {row.line} is data", {"header_rows": 1})]
            notes.append(Finding("was taken for units and skipped", row.line, value=row.text, choices=choices))
        header_rows += more_rows
        below = below[len(more_rows) :]
        body = Body(below, len(headers)) if more_rows else body
    is_first_load = known_headers.is_first_load
    return TableLayout(headers, body, titles, header_rows, below, end_line, all_rows, is_first_load, notes)


def _chosen_table(all_rows: AllRows, number: int, settings: Format) -> tuple[list[SampleRow], int | None]:
    """The first rows of one table, and the line at which the next one starts."""
    starts = [0, *(table.line for table in find_tables(all_rows(), settings)[1:])]
    if number > len(starts):
        choices = [Choice(f"Table {other}", {"table": other}) for other in range(1, len(starts) + 1)]
        raise Rejected(Finding(f"has no table {number}, only {len(starts)}", fix=CHOOSE_TABLE, choices=choices))
    end_line = starts[number] if number < len(starts) else None
    rows = takewhile(lambda row: row.line != end_line, all_rows())
    return list(islice((row for row in rows if row.line >= starts[number - 1]), SAMPLE_ROWS)), end_line


def _find_header(rows: list[SampleRow], known_headers: KnownHeaders, settings: Format) -> int:
    """The header's index. Rejects the file if its first row may be either a title or the header."""
    known = (row for row in rows[:MAX_TITLE_ROWS] if known_headers.count(row.cells) > max(1, row.filled_count / 2))
    known_header = next(known, None)
    header = known_header or next((table.header for table in find_tables(rows, settings)), None)
    header = header or rows[count_sparse_rows(rows)]
    if len(header.cells) == 1 and len(rows) > 2 and rows[1].is_apart_from(header):  # a title above one column
        header = rows[1] if names_columns(Body(rows[2:], 1), rows[1], STRONG) else header
    start = rows.index(header)
    if not start and not known_header and len(rows) > 2 and _may_be_wide_title(rows):
        raise _title_or_header(header, rows[1])
    if not (titles := rows[:start]):
        return 0
    body = Body(rows[start + 1 :], len(header.cells))
    are_remarks = all(row.filled_count == 1 for row in titles)
    is_apart = header.is_apart_from(titles[-1])
    if not (header.is_all_text or names_values(body, header)):
        return start if is_apart and are_remarks else 0
    full_rows = [row for row in titles if len(row.cells) == body.width and row.filled_count >= header.filled_count]
    is_phrase = are_remarks and body.width > 2 and re.search(r"[\s\d]", "".join(rows[0].cells))
    is_set_off = is_apart or is_phrase or names_values(body, header)
    is_short = start <= MAX_TITLE_ROWS and sum(row.filled_count > 2 for row in titles) <= 3
    is_known = known_header and not any(map(body.fits, full_rows))
    if is_known or (is_set_off and is_short and (not full_rows or body.width == 1)):
        return start
    raise _title_or_header(rows[0], header)


def _may_be_wide_title(rows: list[SampleRow]) -> bool:
    """Above only text, a row as wide as the table may be a title if it is half empty, set apart or dated."""
    first, second, third, *_ = rows
    is_sparse = bool(first.cells[0]) and first.filled_count <= second.filled_count / 2
    is_apart = second.is_apart_from(first) and not third.is_apart_from(second) and not starts_with_usual_names(first)
    is_odd = is_sparse or is_apart or first.shapes.count("date") == 1
    return is_odd and all(second.cells) and not Body(rows[1:], len(first.cells)).shapes


def _title_or_header(first: SampleRow, other_header: SampleRow) -> Rejected:
    fix = f"Set source.format.skip_rows: {other_header.line - 1} for a title, or 0 for a header."
    fix += " If the file has one column, set a delimiter that it lacks." if len(first.cells) == 1 else ""
    choices = [
        Choice(f"Row {other_header.line} has the column names", {"skip_rows": other_header.line - 1}),
        Choice(f"Row {first.line} has the column names", {"skip_rows": first.line - 1}),
    ]
    return Rejected(Finding("may be a title or the header", first.line, fix=fix, choices=choices))


def _is_header(first: SampleRow, body: Body, known_headers: KnownHeaders) -> bool:
    """A first row is the header only if it is known, or differs from the body."""
    known_count = known_headers.count(first.cells)
    if max(known_count, len(known_headers.former_headers.intersection(first.cells))) > body.width / 2:
        return True
    if not body.rows:
        return first.is_all_text
    values, labels, gaps, weight = compare_header(body, first)
    if labels:  # whole numbers may name columns too
        return len(labels) >= sum(not first.cells[position].isdecimal() for position in values)
    if _is_series(first.cells):  # numbers too, if they follow an index without a name
        return not values or 0 in gaps
    is_named = known_count > 0 or (starts_with_usual_names(first) and not body.recurs(first))
    return not values and (is_named or weight >= STRONG)


def _is_series(cells: list[str]) -> bool:
    """Whether the cells count up, as `a,b,c` and `Q1,Q2` do."""
    steps = [left[:-1] + chr(ord(left[-1]) + 1) == right for left, right in pairwise(cells[:9]) if left]
    return bool(steps) and all(steps)


def _note_no_header(first: SampleRow, *, is_certain: bool) -> Finding:
    """The note that the first row was taken for data. Rejects the file unless that is certain."""
    as_header = Choice(f"Row {first.line} has the column names", {"header": True})
    if is_certain:
        fix = "Or set source.format.header."
        return Finding("was taken for data, not for a header", first.line, fix=fix, choices=[as_header])
    fix = "Set source.format.header: false if the file has none, or true if this is it."
    choices = [Choice(f"Row {first.line} is data, and the columns have no names", {"header": False}), as_header]
    reason = "looks like data, not like a header"
    raise Rejected(Finding(reason, first.line, value=first.cells[0], fix=fix, choices=choices))


def _are_measurements(first: SampleRow, body: Body) -> bool:
    """Whether a row holds numbers like those below it. Numbers that name columns rise, and lie far from the values."""
    try:
        numbers, *below = ([float(cell.replace(",", ".")) for cell in row.cells] for row in (first, *body.rows[:9]))
    except ValueError:
        return False
    rises = numbers == sorted(set(numbers))
    if all(map(str.isdecimal, first.cells)) or not below:
        return not rises and body.width > 2 and bool(below)  # `1,5` may also be one number
    columns = zip(numbers, *below, strict=True)
    near = [abs(own - rest[0]) <= 6 * (max(rest) - min(rest) or abs(rest[0])) for own, *rest in columns]
    return not rises or 2 * sum(near) >= body.width


def _more_header_rows(header: SampleRow, below: list[SampleRow], body: Body, settings: Format) -> list[SampleRow]:
    """The rows of labels between the header and the first record."""
    if len(below) < (2 if body.width == 1 else 1) or (body.fits(below[0]) and compare_header(body, below[0]).matches):
        return []
    body = Body(below[1:], body.width)
    count = 0
    for row in takewhile(lambda row: len(row.cells) == body.width, below[:MAX_TITLE_ROWS]):
        cells = ["" if cell in settings.null_values else cell for cell in row.cells]
        values, labels, _, weight = compare_header(body, replace(row, cells=cells))
        completes_header = any(cell and not name for name, cell in zip(header.cells[1:], cells[1:], strict=False))
        if completes_header and (labels or not cells[0]):
            weight += STRONG
        is_heading = body.width > 1 and not any(cells[1:])
        # One row of text sets no pattern, so above it only usual names count.
        is_comparable = bool(labels) or completes_header or len(body.rows) > 1 or starts_with_usual_names(row)
        if not values and not is_heading and is_comparable and weight >= DOUBT:  # a word among numbers may be invalid
            count = below.index(row) + 1
        elif not labels:
            break
    return below[:count]


def _are_units(header: SampleRow, rows: list[SampleRow], body: Body) -> bool:
    """Whether the rows have only known units above numbers, and the header needs no more names."""
    cells = [(position, cell) for row in rows for position, cell in enumerate(row.cells) if cell]
    has_names = len(set(header.cells) - {""}) == body.width
    return has_names and all(body.shapes.get(position) == "number" and UNIT.fullmatch(cell) for position, cell in cells)


def _reject_more_header_rows(header: SampleRow, rows: list[SampleRow]) -> None:
    if not rows:
        return
    last = rows[-1]
    count = len(rows) + 1
    fix = (
        f"Set source.format.header_rows: {count} to skip such rows, with join_headers: true to add them to the names, "
        f"or header_rows: 1 if they are data. If the last is the real header, set skip_rows: {last.line - 1}. If the "
        f"table has none, set skip_rows: {last.last_line} and header: false."
    )
    span = f"Rows {header.line} to {last.line}"
    choices = [
        Choice(f"{span} are headers, and the first has the column names", {"header_rows": count}),
        Choice(f"{span} together make the column names", {"header_rows": count, "join_headers": True}),
        Choice(f"Row {last.line} has the column names", {"skip_rows": last.line - 1}),
        Choice(f"Row {rows[0].line} is data", {"header_rows": 1}),
        Choice(f"{span} are titles, and the columns have no names", {"skip_rows": last.last_line, "header": False}),
    ]
    value = max(rows[0].cells, key=len)
    raise Rejected(
        Finding("looks like part of a second header row", rows[0].line, value=value, fix=fix, choices=choices)
    )


def _joined(header_rows: list[SampleRow]) -> list[str]:
    """A label covers the empty cells to its right, as merged cells are saved, up to the next label of a row above."""
    names = []
    groups = [""] * len(header_rows)
    for position in range(max(len(row.cells) for row in header_rows)):
        cells = ["".join(row.cells[position : position + 1]) for row in header_rows]
        level = next((level for level, cell in enumerate(cells) if cell), 0) if cells[-1] else 0
        groups[level:] = cells[level:]
        names.append(" ".join(filter(None, groups)))
    return names
