"""Classifies the rows above a table's body: titles, header rows, and the start of another table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, islice, takewhile

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.body import SAMPLE_ROWS, Body, SampleRow
from dataset_platform.readers.parsed_file import KnownHeaders

MAX_TITLE_ROWS = 50
_ABBREVIATION = re.compile(r"(?!(?:ID|ISO|CC|CCY|CUR|KEY|SKU|ST|UF)$)[A-Z]{2,3}")
"""A code of a country or the like, but not a usual name for a column of them."""
AllRows = Callable[[], Iterator[SampleRow]]
"""Reads every row that is not empty. It is slow, and only for files with several tables."""


@dataclass(frozen=True)
class TableLayout:
    """Where the table is in its file."""

    headers: list[str]
    header_line: int
    data_line: int
    """The first line after the header. Without a header it equals `header_line`."""
    end_line: int | None
    """The first line of the next table's title."""
    body: Body
    all_rows: AllRows
    notes: list[Finding]
    """What was skipped. Totals and footnotes are added once the file's end has been read."""
    skipped_footer: list[SampleRow] = field(default_factory=list)
    """The rows that `skip_footer` cuts off. The reader sets them before its chunks end."""

    @property
    def header_line_or_none(self) -> int | None:
        return self.header_line if self.header_line < self.data_line else None


def find_layout(rows: list[SampleRow], settings: Format, known_headers: KnownHeaders, all_rows: AllRows) -> TableLayout:
    """`rows` are the first rows that are not empty."""
    end_line = None
    if settings.table:
        rows, end_line = _choose_table(all_rows, settings.table)
    elif settings.header is not False and settings.header_rows is None:
        reject_several_tables(rows)
    looks_for_titles = settings.header is not False and (settings.skip_rows is None or settings.table)
    start = _find_header(rows, known_headers) if looks_for_titles else 0
    notes = [
        Finding("was taken for a title and skipped", row.line, value=max(row.cells, key=len)) for row in rows[:start]
    ]
    if start > 3:
        notes[2:] = [Finding(notes[2].reason, notes[2].line, value=notes[2].value, count=start - 2)]

    first, *below = rows[start:]
    width = len(first.cells)
    if settings.header is False or (settings.header is None and _is_headerless(first, below, known_headers)):
        if settings.header is None:
            notes.append(
                Finding("was taken for data, not for a header", first.line, fix="Or set source.format.header.")
            )
        return TableLayout(
            _numbered(width), first.line, first.line, end_line, Body(rows[start:], width), all_rows, notes
        )
    if settings.header_rows is None:
        _reject_more_header_rows(first, below, settings)
    data_start = start + (settings.header_rows or 1)
    header_rows = rows[start:data_start]
    headers = _joined(header_rows) if settings.join_headers else first.cells
    body = Body(rows[data_start:], len(headers))
    return TableLayout(headers, first.line, header_rows[-1].last_line + 1, end_line, body, all_rows, notes)


def reject_several_tables(rows: Iterable[SampleRow]) -> None:
    tables = _tables(rows)
    if len(tables) > 1:
        lines = ", ".join(str(block[start].line) for block, start in tables[:10])
        reason = f"starts the second of several tables, whose headers are in rows {lines}"
        block, start = tables[1]
        raise Rejected(Finding(reason, block[start].line, fix="Set source.format.table to the number of one, from 1."))


def _choose_table(all_rows: AllRows, number: int) -> tuple[list[SampleRow], int | None]:
    """The first rows of a table, and the line at which the next one starts."""
    first_lines = [0, *(block[0].line for block, _ in _tables(all_rows())[1:])]
    if number > len(first_lines):
        raise Rejected(Finding(f"has no table {number}, only {len(first_lines)}", fix="Change source.format.table."))
    end_line = first_lines[number] if number < len(first_lines) else None
    rows = takewhile(lambda row: row.line != end_line, all_rows())
    return list(islice((row for row in rows if row.line >= first_lines[number - 1]), SAMPLE_ROWS)), end_line


def _blocks(rows: Iterable[SampleRow]) -> Iterator[list[SampleRow]]:
    """The first rows of each part of a file. An empty line, a title or a row of labels ends a run of values."""
    block: list[SampleRow] = []
    above = None
    for row in rows:
        if (
            above
            and above.filled_count > 1
            and (row.is_apart_from(above) or (len(block) > 2 and _ends_run(above, row)))
        ):
            yield block
            block = []
        if len(block) < SAMPLE_ROWS:
            block.append(row)
        above = row
    if block:
        yield block


def _ends_run(above: SampleRow, row: SampleRow) -> bool:
    """Whether a row is a title, or has different labels where the row above has values."""
    if row.filled_count == 1:
        return True
    values = [position for position, kind in enumerate(above.kinds) if kind in ("number", "date")]
    labels = {cell for position, cell in enumerate(row.cells) if position in values and cell}
    is_other_table = (0 in values and len(labels) > 1) or (bool(labels) and len(row.cells) != len(above.cells))
    return is_other_table and set(row.kinds[: row.filled_count]) == {"text"}


def _tables(rows: Iterable[SampleRow]) -> list[tuple[list[SampleRow], int]]:
    """The blocks that start a table, each with the index of its header. Leading metadata is no table."""
    tables: list[tuple[list[SampleRow], int]] = []
    metadata_cells = 0
    for block in _blocks(rows):
        start = _count_sparse_rows(block)
        header, *below = block[start:]
        body = Body(below, len(header.cells))
        previous = tables[-1][0][tables[-1][1]] if tables else None
        follows_pairs = previous is not None and previous.filled_count == 2 and all(previous.cells[:2])
        has_other_width = (
            not previous or len(header.cells) != len(previous.cells) or (follows_pairs and header.filled_count > 2)
        )
        has_columns = header.filled_count > 2 or (not tables and _are_pairs_of_words(block[start:]))
        is_text_table = not body.kinds and has_other_width and len(body.rows) > 1 and has_columns
        is_header = body.has_labels(header) and any(map(body.holds, below[:5])) and len(set(header.cells) - {""}) > 1
        continues_table = bool(tables) and (header.kinds[0] == body.kinds.get(0) or body.recurring(header) > 0)
        if continues_table or not (is_header or is_text_table):
            continue
        if header.filled_count > metadata_cells > 0:
            tables.pop()
        # A single record, or pairs of names and assorted values, may only describe a wider table below.
        formats = {re.sub(r"^[^.,]*|\d", "0", row.cells[-1]) for row in below}
        has_pairs = header.filled_count == 2 and 0 not in body.kinds and (len(formats) > 1 or len(below) < 3)
        is_list = has_pairs and len(below) < MAX_TITLE_ROWS // 4
        if tables and is_list and header.cells[0].endswith(":"):
            continue
        metadata_cells = header.filled_count if not tables and (len(below) == 1 or is_list) else 0
        tables.append((block, start))
    return tables


def _are_pairs_of_words(rows: list[SampleRow]) -> bool:
    """Whether rows are a table of two text columns. Metadata is shorter, or has a colon, a number or a date."""
    return len(rows) > 3 and all(
        row.filled_count == 2 and row.kinds[:2] == ["text", "text"] and not re.search(r"[:\d]", "".join(row.cells))
        for row in rows[:4]
    )


def _count_sparse_rows(rows: list[SampleRow]) -> int:
    """How many leading rows may be titles: they have another width than the table, or fill few cells on its left."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width] > 1, width == len(rows[-1].cells), widths[width]))
    most = max(row.filled_count for row in rows if len(row.cells) == width)

    def is_sparse(row: SampleRow) -> bool:
        filled = row.filled_count
        is_placed_like_title = all(row.cells[:filled]) or (filled == 1 and most > 2)
        return len(row.cells) != width or (is_placed_like_title and filled < most and filled <= max(1, most / 2))

    return len(list(takewhile(is_sparse, rows)))


def _find_header(rows: list[SampleRow], known_headers: KnownHeaders) -> int:
    """The header's index. Rejects the file if its first row may be either a title or the header."""
    if known_headers.count(rows[0].cells) == len(rows[0].cells) > 2:
        return 0
    candidates = [index for index, row in enumerate(rows[:MAX_TITLE_ROWS]) if index == 0 or row.is_all_text]
    known = max(candidates, key=lambda index: known_headers.count(rows[index].cells))
    if known_headers.count(rows[known].cells) > max(1, rows[known].filled_count / 2):
        body = Body(rows[known + 1 :], len(rows[known].cells))
        if not any(body.holds(row) and not body.gaps(row) for row in rows[:known]):
            return known

    after_gaps = [index for index in range(1, len(rows)) if rows[index].is_apart_from(rows[index - 1])]
    if all(len(row.cells) == 1 for row in rows):  # only an empty line sets a title apart
        start = next(iter(after_gaps), 0)
        return start if 0 < start < 10 and Body(rows[start + 1 :], 1).has_labels(rows[start]) else 0
    table_starts = (rows.index(block[start]) for block, start in _tables(rows))
    start = next(table_starts, _count_sparse_rows(rows))
    header, *below = rows[start:]
    body = Body(below, len(header.cells))
    if start == 0:
        is_above_fuller_row = bool(below and header.cells[0]) and header.filled_count <= below[0].filled_count / 2
        is_dated = header.kinds.count("date") == 1 and bool(below) and not body.recurring(below[0])
        is_like_title = is_above_fuller_row or is_dated or after_gaps == [1]
        if is_like_title and not body.kinds and len(below) > 1 and all(below[0].cells):
            raise _title_or_header(header, below[0])
        return 0

    titles = rows[:start]
    if not (header.is_all_text or body.has_labels(header)):
        return start if start in after_gaps and all(row.filled_count == 1 for row in titles) else 0
    is_as_full = any(len(row.cells) == len(header.cells) and row.filled_count >= header.filled_count for row in titles)
    if is_as_full or start > MAX_TITLE_ROWS or sum(row.filled_count > 2 for row in titles) > 3:
        raise _title_or_header(rows[0], header)
    is_phrase = bool(re.search(r"[\s\d]", "".join(rows[0].cells)))  # a single word could be a header
    are_one_cell = len(header.cells) > 2 and all(row.filled_count == 1 for row in titles)
    if body.has_labels(header) or start in after_gaps or (are_one_cell and is_phrase):
        return start
    if are_one_cell or len(rows[0].cells) == len(header.cells) or not below:
        raise _title_or_header(rows[0], header)
    return 0


def _title_or_header(first_row: SampleRow, other_header: SampleRow) -> Rejected:
    fix = f"Set source.format.skip_rows: {other_header.line - 1} for a title, or 0 for a header."
    if len(first_row.cells) == 1:
        fix += " If the file has one column, set a delimiter that it lacks."
    return Rejected(Finding("may be a title or the header", first_row.line, fix=fix))


def _is_headerless(first: SampleRow, below: list[SampleRow], known_headers: KnownHeaders) -> bool:
    """Whether the first row is certainly data. Rejects the file if it only looks like data."""
    width = len(first.cells)
    body = Body(below or [first], width)
    matches = [position for position in body.matches(first) if not _names_codes(first, body, position)]
    conflicts = body.conflicts(first)
    values = [position for position in matches if not first.cells[position].isdecimal()]
    is_text_like_body = not conflicts and not body.has_labels(first) and _has_texts_like(first, body)
    if not ((matches and body.holds(first)) or is_text_like_body or len(values) > len(conflicts)):
        return False
    if known_headers.count(_numbered(width)) == width:
        return True
    if known_headers.count(first.cells) > width / 2 or (not below and first.is_all_text):
        return False
    if below and len(matches) == width and _are_measurements(first, body):
        return True
    fix = "Set source.format.header: false if the file has none, or true if this is it."
    value = first.cells[matches[0] if matches else 0]
    raise Rejected(Finding("looks like data, not like a header", first.line, value=value, fix=fix))


def _names_codes(first: SampleRow, body: Body, position: int) -> bool:
    """Whether a cell lacks the pattern that all codes below it share, as `LAD21CD` above `E06000001` does."""
    codes = [first.cells[position], *body.column(position)]
    own, *others = (re.sub(r"\d+", "0", re.sub(r"[A-Za-z]", "A", code)) for code in codes)
    return first.kinds[position] == "code" and len(others) > 1 and len(set(others)) == 1 and own not in others


def _has_texts_like(first: SampleRow, body: Body) -> bool:
    """Whether a row's texts occur again below it, or are written like their columns and include a code like `FR`."""
    if body.recurring(first) > 1:
        return True
    columns = [(cell, body.column(position)) for position, cell in enumerate(first.cells)]
    if any(cell in column for cell, column in columns[1:]) and len(body.rows) > 1:
        return True
    if len(body.rows) < 3 or all(map(str.isupper, first.cells)):  # a header in capitals is no evidence
        return False
    if not all(_letter_case(cell) in map(_letter_case, column) for cell, column in columns):
        return False
    return any(
        _ABBREVIATION.fullmatch(cell) and all(other.isupper() and len(other) == len(cell) for other in column)
        for cell, column in columns
    )


def _letter_case(cell: str) -> tuple[bool, bool]:
    return cell.isupper(), cell[:1].isupper()


def _are_measurements(first: SampleRow, body: Body) -> bool:
    """Whether a row holds numbers like those below it. Numbers that name columns rise, or lie far from the values."""
    try:
        numbers = [float(cell.replace(",", ".")) for cell in first.cells]
        columns = [[float(cell.replace(",", ".")) for cell in body.column(place)] for place in range(body.width)]
    except ValueError:
        return False
    far_count = 0
    for number, column in zip(numbers, columns, strict=True):
        reach = 5 * ((max(column) - min(column)) or abs(column[0]))
        far_count += not min(column) - reach <= number <= max(column) + reach
    rises = numbers == sorted(set(numbers))
    if all(map(str.isdecimal, first.cells)) and (rises or body.width < 3):  # `1,5` may also be one number
        return False
    return not rises or 2 * far_count <= body.width


def _reject_more_header_rows(header: SampleRow, below: list[SampleRow], settings: Format) -> None:
    """Reject rows of labels between the header and the first row of the body."""
    body = Body(below, len(header.cells))
    above_body = list(takewhile(lambda row: not body.holds(row), below[:MAX_TITLE_ROWS]))
    if len(above_body) == len(below[:MAX_TITLE_ROWS]):
        above_body = above_body[:1]
    for count, row in reversed(list(enumerate(above_body, 1))):
        if len(row.cells) == body.width and _is_header_row(row, header, Body(below[count:], body.width), settings):
            fix = (
                f"Set source.format.header_rows: {count + 1} to skip such rows, with join_headers: true to add them to "
                f"the names, or header_rows: 1 if they are data. If the last is the real header, set skip_rows: "
                f"{row.line - 1}. If the table has none, set skip_rows: {row.last_line} and header: false."
            )
            value = max(below[0].cells, key=len)
            raise Rejected(Finding("looks like part of a second header row", below[0].line, value=value, fix=fix))


def _is_header_row(row: SampleRow, header: SampleRow, body: Body, settings: Format) -> bool:
    row = SampleRow(row.line, row.last_line, ["" if cell in settings.null_values else cell for cell in row.cells])
    has_empty_cells = not all(header.cells) or not all(row.cells)
    values = [place for place in body.uniform if body.kinds[place] in ("number", "date")]
    if values and body.has_labels(row):
        labels = [row.cells[place] for place in values if row.kinds[place] != "empty"]
        is_word_above_many = len(body.rows) > 2 and not any(map(str.isdigit, "".join(labels)))
        return bool(labels) and (len(labels) > 1 or has_empty_cells or is_word_above_many)
    # Above text, it lacks the first cell, and its labels repeat or complete the header but never occur as values.
    if 0 not in body.gaps(row) or len(body.rows) < 2 or body.matches(row) or body.recurring(row):
        return False
    labels = list(filter(None, row.cells))
    columns = [body.column(place) for place, cell in enumerate(row.cells) if cell]
    has_categories = 0 in body.kinds and all(len(set(column)) < len(column) for column in columns)
    return not all(header.cells) or len(set(labels)) < len(labels) or has_categories


def _joined(header_rows: list[SampleRow]) -> list[str]:
    """A label covers the empty cells to its right, as merged cells are saved, up to the next label of a row above."""
    width = max(len(row.cells) for row in header_rows)
    *groups, last = ([*row.cells, *[""] * (width - len(row.cells))] for row in header_rows)
    parts: list[list[str]] = [[] for _ in range(width)]
    is_group_start = [not cell for cell in last]
    for cells in groups:
        is_group_start = [is_start or bool(cell) for is_start, cell in zip(is_group_start, cells, strict=True)]
        sources = accumulate((position if is_group_start[position] else 0 for position in range(width)), max)
        for names, source in zip(parts, sources, strict=True):
            names.append(cells[source])
    return [" ".join(filter(None, [*names, cell])) for names, cell in zip(parts, last, strict=True)]


def _numbered(width: int) -> list[str]:
    return [f"column_{number}" for number in range(1, width + 1)]
