"""Classifies the rows above a table's body: titles, header rows, and the start of another table."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, islice, pairwise, takewhile

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.body import SAMPLE_ROWS, TEXT_SHAPES, Body, SampleRow
from dataset_platform.readers.parsed_file import KnownHeaders

MAX_TITLE_ROWS = 50
_HEADING = re.compile(
    r"(?i)(?:\w+[ _]){0,2}(?:\w*name|nom|nombre|nome|naam|\w*code|id|type?|descri\w+|label|title|status)(?:[ _]\w+)?"
    r"|key|value|word|field|item|product|price|category|country|city|state|region|currency|language|iso.{0,9}|units?"
    r"|land|ort|stadt|kreis|kürzel|bezeichnung|pays|ville|libellé|pa[ií]s|ciudad|c[oó]digo|[\[(].*[\])]|%|°[cf]|k[gm]"
)
"""Usual names of columns, and units. Nothing else tells `ISO,Name` from the `FRA,France` below it."""
_CHOOSE_TABLE = "Set source.format.table to the number of one, from 1."
AllRows = Callable[[], Iterator[SampleRow]]
"""Reads every row that is not empty. It is slow, and only for files with several tables."""


@dataclass(frozen=True)
class TableLayout:
    """Where the table is in its file."""

    end_line: int | None
    """The first line of the next table's title."""
    all_rows: AllRows
    is_first_load: bool
    notes: list[Finding]
    """What was skipped. Totals and footnotes are added once the file's end has been read."""
    headers: list[str]
    header_line: int | None
    data_line: int
    body: Body
    skipped_footer: list[SampleRow] = field(default_factory=list)
    """The rows that `skip_footer` cuts off. The reader sets them before its chunks end."""


def find_layout(rows: list[SampleRow], settings: Format, known_headers: KnownHeaders, all_rows: AllRows) -> TableLayout:
    """`rows` are the first rows that are not empty."""
    end_line = None
    if settings.table:
        starts = [0, *(line for line, _ in _tables(all_rows())[1:])]
        if settings.table > len(starts):
            raise Rejected(Finding(f"has no table {settings.table}, only {len(starts)}", fix=_CHOOSE_TABLE))
        end_line = starts[settings.table] if settings.table < len(starts) else None
        rows_above = takewhile(lambda row: row.line != end_line, all_rows())
        rows = list(islice((row for row in rows_above if row.line >= starts[settings.table - 1]), SAMPLE_ROWS))
    looks_for_titles = settings.header is not False and (settings.skip_rows is None or settings.table)
    start = _find_header(rows, known_headers) if looks_for_titles else 0
    titles = rows[:start]
    notes = [Finding("was taken for a title and skipped", row.line, value=max(row.cells, key=len)) for row in titles]
    if start > 3:
        notes[2:] = [replace(notes[2], count=start - 2)]
    data_start = start + (settings.header_rows or 1)
    first = rows[start]
    headers = _joined(rows[start:data_start]) if settings.join_headers else first.cells
    body = Body(rows[data_start:], len(headers))
    if settings.header is not False and settings.header_rows is None and not settings.table:
        reject_several_tables(rows, first.line)
    layout = partial(TableLayout, end_line, all_rows, known_headers.is_first_load, notes)
    numbered = [f"column_{number}" for number in range(1, body.width + 1)]
    if settings.header is None and _looks_like_data(first, body, known_headers):
        if known_headers.count(numbered) < body.width and not _are_measurements(first, body):
            fix = "Set source.format.header: false if the file has none, or true if this is it."
            raise Rejected(Finding("looks like data, not like a header", first.line, value=first.cells[0], fix=fix))
        notes.append(Finding("was taken for data, not for a header", first.line, fix="Or set source.format.header."))
    elif settings.header is not False:
        if settings.header_rows is None:
            _reject_more_header_rows(first, rows[data_start:], body, settings)
        return layout(headers, first.line, rows[:data_start][-1].last_line + 1, body)
    return layout(numbered, None, first.line, Body(rows[start:], body.width))


def reject_several_tables(rows: Iterable[SampleRow], header_line: int) -> None:
    lines = sorted({header_line, *(header.line for _, header in _tables(rows))})
    if len(lines) > 1:
        reason = f"starts the second of several tables, whose headers are in rows {', '.join(map(str, lines[:10]))}"
        raise Rejected(Finding(reason, lines[1], fix=_CHOOSE_TABLE))


def _blocks(rows: Iterable[SampleRow]) -> Iterator[list[SampleRow]]:
    """The first rows of each part of a file. A part ends at an empty line, or at a title or labels below values."""
    block: list[SampleRow] = []
    for above, row in pairwise(rows):
        block = block or [above]
        values = [position for position, shape in enumerate(above.shapes) if shape in ("number", "date")]
        is_named = len(values) > 1 and (0 in values or len(set(row.cells)) == len(row.cells))
        is_new = row.is_remark or len(row.cells) != len(above.cells) or is_named
        is_labels = is_new and values and len(block) > 2 and set(row.shapes[: row.filled_count]) <= TEXT_SHAPES
        if above.filled_count > 1 and (row.is_apart_from(above) or is_labels):
            yield block
            block = []
        if len(block) < SAMPLE_ROWS:
            block.append(row)
    yield block


def _tables(rows: Iterable[SampleRow]) -> list[tuple[int, SampleRow]]:
    """The first line and the header of each table in a file of several parts. Metadata before a table is none."""
    tables: list[tuple[int, SampleRow]] = []
    metadata_width = 0
    for block in (block for block in _blocks(rows) if block and block != rows):
        header, *below = block[_count_sparse_rows(block) :]
        body = Body(below, len(header.cells))
        has_new_columns = not tables or (header.filled_count != tables[-1][1].filled_count and all(header.cells[:3]))
        is_text_table = not body.shapes and len(body.sample) > 1 and has_new_columns and header.is_all_text
        has_names = len(set(header.cells) - {""}) > 1 and not header.cells[0].endswith(":") and not body.recurs(header)
        if has_names and (is_text_table or body.is_named_by(header)):
            if header.filled_count > metadata_width > 0:
                tables.pop()
            # A single record, or a few pairs of names and assorted values, may only describe a wider table below.
            forms = {(*row.shapes[1:], *(bool(re.search(r"\d", cell)) for cell in row.cells)) for row in below}
            is_list = header.filled_count == 2 and 0 not in body.shapes and len(below) < 12 and len(forms) > 1
            metadata_width = header.filled_count if not tables and (len(below) == 1 or is_list) else 0
            tables.append((block[0].line, header))
    return tables


def _count_sparse_rows(rows: list[SampleRow]) -> int:
    """How many leading rows may be titles: they have another width than the table, or fill few cells on its left."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width] > 1, width == len(rows[-1].cells), widths[width]))
    most = max(row.filled_count for row in rows if len(row.cells) == width)
    for index, row in enumerate(rows):
        is_placed_like_title = all(row.cells[: row.filled_count]) or (row.filled_count == 1 and most > 2)
        if len(row.cells) == width and not (is_placed_like_title and row.filled_count <= most / 2):
            return index
    return len(rows)


def _find_header(rows: list[SampleRow], known_headers: KnownHeaders) -> int:
    """The header's index. Rejects the file if its first row may be either a title or the header."""
    known = (row for row in rows[:MAX_TITLE_ROWS] if known_headers.count(row.cells) > max(1, row.filled_count / 2))
    known_header = next(known, None)
    header = known_header or next((row for _, row in _tables(rows)), rows[_count_sparse_rows(rows)])
    if len(header.cells) == 1 and len(rows) > 2 and rows[1].is_apart_from(header):  # a title above one column
        header = rows[1] if Body(rows[2:], 1).is_named_by(rows[1]) else header
    start = rows.index(header)
    if not start and not known_header and len(rows) > 2 and _may_be_wide_title(rows):
        raise _title_or_header(header, rows[1])
    if not (titles := rows[:start]):
        return 0
    body = Body(rows[start + 1 :], len(header.cells))
    are_remarks = all(row.filled_count == 1 for row in titles)
    is_apart = header.is_apart_from(titles[-1])
    if not (header.is_all_text or body.is_named_by(header)):
        return start if is_apart and are_remarks else 0
    full_rows = [row for row in titles if len(row.cells) == body.width and row.filled_count >= header.filled_count]
    is_phrase = are_remarks and body.width > 2 and re.search(r"[\s\d]", "".join(rows[0].cells))
    is_set_off = is_apart or is_phrase or body.is_named_by(header)
    is_short = start <= MAX_TITLE_ROWS and sum(row.filled_count > 2 for row in titles) <= 3
    is_known = known_header and not any(map(body.fits, full_rows))
    if is_known or (is_set_off and is_short and (not full_rows or body.width == 1)):
        return start
    raise _title_or_header(rows[0], header)


def _may_be_wide_title(rows: list[SampleRow]) -> bool:
    """Above only text, a row as wide as the table may be a title if it is half empty, set apart or dated."""
    first, second, third, *_ = rows
    is_sparse = bool(first.cells[0]) and first.filled_count <= second.filled_count / 2
    is_apart = second.is_apart_from(first) and not third.is_apart_from(second)
    is_odd = is_sparse or is_apart or first.shapes.count("date") == 1
    return is_odd and all(second.cells) and not Body(rows[1:], len(first.cells)).shapes


def _title_or_header(first: SampleRow, other_header: SampleRow) -> Rejected:
    fix = f"Set source.format.skip_rows: {other_header.line - 1} for a title, or 0 for a header."
    fix += " If the file has one column, set a delimiter that it lacks." if len(first.cells) == 1 else ""
    return Rejected(Finding("may be a title or the header", first.line, fix=fix))


def _looks_like_data(first: SampleRow, body: Body, known_headers: KnownHeaders) -> bool:
    """Whether the first row has values like those below it, or texts that recur or are written like theirs."""
    known_count = known_headers.count(first.cells)
    if known_count > body.width / 2 or not body.rows:
        return known_count <= body.width / 2 and not first.is_all_text
    matches, conflicts, gaps, _ = body.compare_header(first)
    cells = first.cells
    # A code counts only if one below it has its pattern, unlike `LAD21CD` above `E06000001`.
    values = [at for at in matches if first.shapes[at] != "code" or _form(cells[at]) in map(_form, body.column(at))]
    if any(first.shapes[position] != "prose" or position in body.shapes for position in conflicts):
        return sum(not cells[position].isdecimal() for position in values) > len(conflicts)
    headings = [_HEADING.fullmatch(cell) for cell in cells]
    if values or (body.recurs(first) and not all(headings)):
        return True
    is_renamed = not known_count and not known_headers.is_first_load
    is_unlike_header = is_renamed or (not any(headings) and _is_unlike_header(first, body))
    return body.width > 1 and not gaps and is_unlike_header and _is_written_like(first, body)


def _is_written_like(row: SampleRow, body: Body) -> bool:
    """Whether each text starts like one in its column."""
    texts = [(cell, body.column(at)) for at, cell in enumerate(row.cells) if cell and at not in body.shapes]
    return all(_form(cell[:2]) in (_form(text[:2]) for text in column) for cell, column in texts)


def _is_unlike_header(first: SampleRow, body: Body) -> bool:
    """Whether texts share their columns' mixed case, codes or spaces and lengths, and do not break their order."""
    columns = [(cell, body.column(position) or [""]) for position, cell in enumerate(first.cells) if cell]
    breaks_order = any(len(texts) > 5 and texts == sorted(set(texts)) and cell > texts[0] for cell, texts in columns)
    forms = {_form(cell[:2]) for cell, _ in columns}
    has_abbreviation = any(cell.isupper() and {len(cell)} == set(map(len, texts)) for cell, texts in columns)
    has_code = any(cell[0].isdigit() for cell, _ in columns) or (has_abbreviation and forms != {"A"})
    has_spaces = any(all(" " in text for text in (cell, *texts)) for cell, texts in columns)
    has_lengths = all(min(map(len, texts)) <= len(cell) <= max(map(len, texts)) for cell, texts in columns)
    return not breaks_order and ({"a", "Aa"} <= forms or has_code or (has_spaces and has_lengths))


def _form(cell: str) -> str:
    """The runs of capitals, other letters and digits: `Aa0` for `Room 12`."""
    classes = ("0" if sign.isdigit() else "A" if sign.isupper() else "a" for sign in cell if sign.isalnum())
    return "".join(name for name, _ in groupby(classes))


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


def _reject_more_header_rows(header: SampleRow, below: list[SampleRow], body: Body, settings: Format) -> None:
    """Reject rows of labels between the header and the first row of the body."""
    if not below or (body.compare_header(below[0]).matches and body.fits(below[0])):
        return
    body = Body(below[1:], body.width)
    last = None
    for row in takewhile(lambda row: len(row.cells) == body.width and not body.recurs(row), below[:MAX_TITLE_ROWS]):
        cells = ["" if cell in settings.null_values else cell for cell in row.cells]
        matches, conflicts, gaps, _ = body.compare_header(replace(row, cells=cells))
        if matches and not conflicts:
            break
        labels = [row.shapes[position] for position in conflicts if body.shapes.get(position) in ("number", "date")]
        # A lone word among numbers is a value, unless the rest of its row is unlike the body too.
        is_unlike = any(map(_HEADING.fullmatch, cells)) or not _is_written_like(row, body)
        is_clear = len(labels) > 1 or is_unlike or row.shapes[0] == "empty" or not all(header.cells[1:])
        # Above text it lacks the first cell, and completes the header, repeats a label or has no id.
        lacks_id = 0 in body.shapes and (is_unlike or len(body.rows) > 1)
        is_subheading = not all(header.cells) or len(set(row.cells)) <= row.filled_count or lacks_id
        if not matches and (is_clear if labels else row is below[0] and 0 in gaps and is_subheading):
            last = row
    if last:
        fix = (
            f"Set source.format.header_rows: {below.index(last) + 2} to skip such rows, with join_headers: true to add "
            "them to the names, or header_rows: 1 if they are data. If the last is the real header, set skip_rows: "
            f"{last.line - 1}. If the table has none, set skip_rows: {last.last_line} and header: false."
        )
        value = max(below[0].cells, key=len)
        raise Rejected(Finding("looks like part of a second header row", below[0].line, value=value, fix=fix))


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
