"""Divides a file into its tables. A table starts at a row that names the columns of the rows below it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.layout.body import DOUBT, SAMPLE_ROWS, STRONG, TEXT_SHAPES, WEAK, Body, SampleRow
from dataset_platform.readers.layout.labels import compare_header, name_weight, names_columns, starts_with_usual_names
from dataset_platform.text import short_list

CHOOSE_TABLE = "Set source.format.table to the number of one, from 1."
PAGE_NUMBER = r"(?i)\b(?:page|seite|blatt|p[aá]gina|sid[ae]|sivu|strona)\W*\d+"


class TableStart(NamedTuple):
    """The top of one table."""

    titles: list[SampleRow]
    header: SampleRow

    @property
    def line(self) -> int:
        return (self.titles[0] if self.titles else self.header).line


def find_tables(rows: Iterable[SampleRow], settings: Format) -> list[TableStart]:
    """The tables of a file of several parts. Metadata before a table is none, nor is a table's next page."""
    tables: list[TableStart] = []
    top_rows: list[SampleRow] = []  # all rows above the first header
    metadata_width = 0
    records: list[SampleRow] = []  # of the part above
    for block in (block for block in _blocks(rows) if block and block != rows):
        title_count = count_sparse_rows(block)
        table = TableStart(block[:title_count], block[title_count])
        header, *below = block[title_count:]
        if tables and header.cells == tables[-1].header.cells:
            if not settings.skip_headings and not _texts(table.titles) <= _texts(top_rows):
                tables.append(table)
        elif _starts_table(header, below, tables[-1].header if tables else None, records):
            if header.filled_count > metadata_width > 0:
                tables.pop()
            metadata_width = header.filled_count if not tables and _may_be_metadata(header, below) else 0
            top_rows += [] if tables else table.titles
            tables.append(table)
        records = below or records
    return tables


def reject_several_tables(rows: Iterable[SampleRow], header: SampleRow, settings: Format) -> None:
    others = [table.header for table in find_tables(rows, settings) if table.header.line != header.line]
    if not others:
        return
    headers = sorted([header, *others], key=lambda row: row.line)[:10]
    choices = [
        Choice(f"The table at row {row.line}: {short_list(filter(None, row.cells), 3)}", {"table": number})
        for number, row in enumerate(headers, 1)
    ]
    fix = CHOOSE_TABLE
    if all(other.cells == header.cells for other in others):
        fix += " To load all as one, without their titles, set skip_headings: true."
        choices.append(Choice("All of them, without their titles", {"skip_headings": True}))
    else:
        fix += " If it is one table, set header_rows: 1."
        choices.append(Choice(f"It is one table, and row {headers[1].line} is data", {"header_rows": 1}))
    lines = ", ".join(str(row.line) for row in headers)
    reason = f"starts the second of several tables, whose headers are in rows {lines}"
    raise Rejected(Finding(reason, headers[1].line, fix=fix, choices=choices))


def count_sparse_rows(rows: list[SampleRow]) -> int:
    """How many leading rows may be titles: they have another width than the table, or fill few cells on its left."""
    widths = Counter(len(row.cells) for row in rows)
    width = max(widths, key=lambda width: (width > 1, widths[width] > 1, width == len(rows[-1].cells), widths[width]))
    most = max(row.filled_count for row in rows if len(row.cells) == width)
    for index, row in enumerate(rows):
        is_placed_like_title = all(row.cells[: row.filled_count]) or (row.filled_count == 1 and most > 2)
        if len(row.cells) == width and not (is_placed_like_title and row.filled_count <= most / 2):
            return index
    return len(rows)


def _blocks(rows: Iterable[SampleRow]) -> Iterator[list[SampleRow]]:
    """The first rows of each part of a file. A part ends at an empty line, or at a title or labels below records."""
    block: list[SampleRow] = []
    above = None
    has_full_row = False
    for row in rows:
        if above and has_full_row and (row.is_apart_from(above) or _interrupts(block, above, row)):
            yield block
            block = []
            has_full_row = False
        has_full_row = has_full_row or row.filled_count > 1
        if len(block) < SAMPLE_ROWS:
            block.append(row)
        above = row
    yield block


def _interrupts(block: list[SampleRow], above: SampleRow, row: SampleRow) -> bool:
    """Whether a row of only text cannot be the next record of the block."""
    if len(block) < 3 or any(cell[:1].isdigit() for cell in row.cells):
        return False
    values = [position for position, shape in enumerate(above.shapes) if shape in ("number", "date")]
    if not values:
        # In metadata, and in a data dictionary, other rows start with such names too.
        is_candidate = starts_with_usual_names(row) and not all(name_weight(other.text[:100]) for other in block[-2:])
        return is_candidate and names_columns(Body(block[1:], len(above.cells)), row, DOUBT)
    # Words in the place of values may be answers, such as `absent`.
    is_named = len(values) > 1 and (0 in values or any(name_weight(cell[:100]) == DOUBT for cell in row.cells))
    is_new = row.is_remark or len(row.cells) != len(above.cells) or is_named or starts_with_usual_names(row)
    return is_new and set(row.shapes[: row.filled_count]) <= TEXT_SHAPES


def _starts_table(
    header: SampleRow, below: list[SampleRow], last_header: SampleRow | None, above: list[SampleRow]
) -> bool:
    """Whether a part's first full row names its columns. Above only text, a new number of columns is enough."""
    body = Body(below, len(header.cells))
    if len(set(header.cells) - {""}) < 2 or header.cells[0].endswith(":") or not body.rows or body.recurs(header):
        return False
    if body.shapes or not header.is_all_text:
        return names_values(body, header)
    has_new_columns = not last_header or (header.filled_count != last_header.filled_count and all(header.cells[:3]))
    if has_new_columns and len(body.sample) > 1:
        return True
    bodies = (body, Body(above, body.width))
    min_weight = WEAK / 2 if len(body.sample) > 1 else STRONG
    return all(header.cells[:2]) and any(names_columns(other, header, min_weight) for other in bodies)


def names_values(body: Body, row: SampleRow) -> bool:
    """Whether the row has labels above columns of values, and no value itself."""
    evidence = compare_header(body, row)
    return bool(evidence.conflicts) and not evidence.matches


def _may_be_metadata(header: SampleRow, below: list[SampleRow]) -> bool:
    """A single record, or a few pairs of names and assorted values, may only describe a wider table below."""
    forms = {(*row.shapes[1:], *(bool(re.search(r"\d", cell)) for cell in row.cells)) for row in below}
    is_list = header.filled_count == 2 and 0 not in Body(below, len(header.cells)).shapes and len(forms) > 1
    return len(below) == 1 or (is_list and len(below) < 12)


def _texts(rows: list[SampleRow]) -> set[str]:
    return {re.sub(PAGE_NUMBER, "", cell) for row in rows for cell in row.cells} - {""}
