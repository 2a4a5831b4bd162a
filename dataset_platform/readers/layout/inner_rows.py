"""Classifies the rows of text inside a table's body: page headers, section headings, and another table's header.

Polars picks the few rows of a chunk that may be one. They are then compared with the body like any other row.
"""

import re
from functools import cache
from itertools import pairwise

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.layout.body import SAMPLE_ROWS, STRONG, WEAK, Body, SampleRow, after_gaps
from dataset_platform.readers.layout.header import TableLayout
from dataset_platform.readers.layout.labels import names_columns, surprise, usual_names
from dataset_platform.readers.layout.tables import PAGE_NUMBER, reject_several_tables
from dataset_platform.readers.parsed_file import RawChunk
from dataset_platform.schema.columns import LINE


class InnerRows:
    """One pass over a table's chunks."""

    def __init__(self, layout: TableLayout, settings: Format) -> None:
        self._layout = layout
        self._settings = settings
        self._looks_for_pages = bool(layout.header_rows) and layout.body.width > 1 and settings.header_rows != 1
        self._looks_for_tables = self._looks_for_pages and settings.header_rows is None and not settings.table
        self._last_line = layout.data_line - 1
        self._lone_texts: list[SampleRow] = []
        self._short_lines: set[int] = set()
        self.page_headers: list[int] = []
        self.headings: list[int] = []

    def lines_to_skip(self, chunk: RawChunk) -> list[int]:
        """The lines of the next chunk that are left out. Rejects the file if another table starts there."""
        layout = self._layout
        pages = []
        if self._looks_for_pages:
            pages = [line for row in layout.header_rows for line in repeated_headers(chunk, row.cells)]
            pages += [line for row in layout.titles for line in _repeated_titles(chunk, row, layout.body.width)]
        if self._looks_for_tables and self._may_start_table(chunk, pages):
            reject_several_tables(layout.all_rows(), layout.header_rows[0], self._settings)
            self._looks_for_tables = False
        self._last_line = chunk.lines[-1] if len(chunk.lines) else self._last_line
        self.page_headers += pages
        if self._settings.skip_headings is False or len(self._lone_texts) >= SAMPLE_ROWS:
            return pages
        texts = _lone_texts(chunk, layout.body).filter(~pl.col(LINE).is_in(pages))
        if self._settings.skip_headings:
            self.headings += texts[LINE].to_list()
            return pages + texts[LINE].to_list()
        self._short_lines.update(row.line for row in chunk.malformed[:SAMPLE_ROWS] if row.is_one_field)
        for *cells, line in texts.head(SAMPLE_ROWS - len(self._lone_texts)).iter_rows():
            self._lone_texts.append(SampleRow(line, line, [cell or "" for cell in cells]))
        return pages

    def reject_headings(self, last_record: int) -> None:
        """Reject the rows above that line that have only a text, and another sign against them."""
        rows = [row for row in self._lone_texts if row.line < last_record]
        if not rows:
            return
        lines = {row.line for row in self._lone_texts}
        body = Body([row for row in self._layout.first_rows if row.line not in lines], self._layout.body.width)
        start_sections = len(rows) > 1 and self._divides_table(body)
        set_apart = after_gaps(self._layout.first_rows)
        for row in (row for row in rows if not _is_serial_id(body, row)):
            is_odd = row.line not in self._short_lines and _is_odd(body, row)  # alone, a short row is invalid
            has_sign = start_sections or row.line in set_apart or is_odd
            # Where records have such gaps too, only the place at the top adds to an odd text.
            is_odd_at_top = is_odd and len(rows) > 1 and row.line == self._layout.first_rows[0].line
            if (is_odd_at_top or (has_sign and body.compare(row).gaps)) and not body.recurs(row):
                fix = "Set source.format.skip_headings: true to leave out all such rows, or false if they are data."
                choices = [
                    Choice("Leave out the headings", {"skip_headings": True}),
                    Choice("These rows are data", {"skip_headings": False}),
                ]
                reason = "looks like a heading inside the table"
                raise Rejected(Finding(reason, row.line, value=row.text, fix=fix, count=len(rows), choices=choices))

    def _divides_table(self, body: Body) -> bool:
        """Whether the lone texts start at the top, each above some records, and are not sorted in among them."""
        rows = self._lone_texts
        first_rows = self._layout.first_rows
        min_distance = 2 if body.width > 2 else 3  # with two columns, one missing value makes such a row
        are_spread = all(below.line - above.line >= min_distance for above, below in pairwise(rows))
        texts = [row.text for row in first_rows]
        are_sorted_in = len(texts) > 4 and texts == sorted(texts)
        is_at_top = rows[0].line == first_rows[0].line
        return is_at_top and are_spread and not are_sorted_in and not any(map(body.recurs, rows))

    def _may_start_table(self, chunk: RawChunk, pages: list[int]) -> bool:
        """Whether all rows are worth searching for tables: after a run of ragged rows, or a row of labels."""
        body = self._layout.body
        if pages or any(below.line - above.line == 1 for above, below in pairwise(chunk.malformed)):
            return True
        has_gap = len(chunk.lines) > 0 and chunk.lines[-1] - self._last_line > len(chunk.lines)
        follows_gap = pl.col(LINE) - pl.col(LINE).shift(fill_value=self._last_line) > 1
        rows = _label_rows(body, chunk_frame(chunk), follows_gap if has_gap else None).head(SAMPLE_ROWS).iter_rows()
        return any(names_columns(body, SampleRow(0, 0, [cell or "" for cell in row[:-1]]), WEAK) for row in rows)


def chunk_frame(chunk: RawChunk) -> pl.DataFrame:
    columns = {str(position): column for position, column in enumerate(chunk.columns)}
    return pl.DataFrame({**columns, LINE: chunk.lines.cast(pl.Int64)})


def repeated_headers(chunk: RawChunk, headers: list[str]) -> list[int]:
    """The lines that repeat the header. A hinted column has only values that match its hint, so seldom its header."""
    if len(headers) != len(chunk.columns):
        return []
    if not all(not headers[position] or hint.matches(headers[position]) for position, hint in chunk.hints.items()):
        return []
    if 0 not in chunk.hints and headers[0] and not pl.Series(chunk.columns[0]).str.ends_with(headers[0]).any():
        return []
    cells = (pl.nth(position).str.strip_prefix("\ufeff").fill_null("") for position in range(len(headers)))
    repeats = (cell == header for cell, header in zip(cells, headers, strict=True))
    return chunk_frame(chunk.as_text()).filter(repeats)[LINE].to_list()


def tables_with_inner_rows(body: Body, rows: pl.DataFrame, tables: pl.Series) -> list[int]:
    """Of whole tables in one frame, numbered by `tables`, those with a row that may be a heading or a header."""
    if body.width < 2:
        return []
    lines = pl.concat([_label_rows(body, rows)[LINE], _lone_text_rows(body, rows)[LINE]])
    return tables.filter(rows[LINE].is_in(lines.implode())).to_list() if len(lines) else []


def _is_serial_id(body: Body, row: SampleRow) -> bool:
    """Whether a row's only text differs from all others of its column just by its number, as `A7` from `A8`."""
    prefixes = {text.rstrip("0123456789") for text in body.column(row.cells.index(row.text))}
    return row.text[-1].isdigit() and prefixes == {row.text.rstrip("0123456789")}


def _is_odd(body: Body, row: SampleRow) -> bool:
    """Whether a row's only text is unlike its column. A few texts do not tell, but a few numbers or dates do."""
    position = row.cells.index(row.text)
    column = body.column(position)
    if len(column) < 5 and position not in body.value_positions:
        return False
    if position in body.shapes:
        return position in body.compare(row).conflicts
    return surprise(row.text, column) >= STRONG


def _label_rows(body: Body, rows: pl.DataFrame, is_candidate: pl.Expr | None = None) -> pl.DataFrame:
    """The rows that may be a header: with words in place of all values or, among only text, with usual names."""
    if any(dtype != pl.String for dtype in rows.dtypes[: body.width]):  # a type hint holds for every row
        return rows.clear()
    if body.value_positions:
        for position in body.value_positions[:4]:
            has_word = rows.to_series(position).str.contains(r"^\pL")
            if not has_word.any():
                return rows.clear()
            rows = rows.filter(has_word)
        return rows
    named = rows.filter(rows.to_series(0).is_in(_name_spellings()))
    named = named.filter(pl.nth(1).is_in(_name_spellings())) if named.height else named
    if is_candidate is None:
        return named
    is_one_line = ~pl.any_horizontal(pl.exclude(LINE).str.contains("\n", literal=True)).fill_null(False)
    return rows.filter(pl.col(LINE).is_in(named[LINE].implode()) | (is_candidate & is_one_line.shift(fill_value=True)))


@cache
def _name_spellings() -> pl.Series:
    """The usual names in each letter case, as one list. A lookup is much cheaper than changing a column's case."""
    return pl.Series([[case(name) for name in usual_names() for case in (str.lower, str.title, str.upper)]])


def _lone_text_rows(body: Body, rows: pl.DataFrame) -> pl.DataFrame:
    """The rows whose only cell is a text, in the first column or, in a wider table, in the second."""
    columns = rows.get_columns()[: body.width]
    if body.width < 2 or sum(not column.has_nulls() for column in columns) > 1:
        return rows.clear()
    positions = [at for at in range(1 if body.width == 2 else 2) if columns[at].dtype == pl.String]
    is_lone = pl.sum_horizontal(pl.exclude(LINE).is_not_null()) == 1
    has_word = [pl.nth(position).str.contains(r"^[^@]*\pL[^@]*$") for position in positions]
    return rows.filter(is_lone).filter(pl.any_horizontal(False, *has_word))


def _lone_texts(chunk: RawChunk, body: Body) -> pl.DataFrame:
    """`_lone_text_rows` as text, with the rows that are malformed because they have only that field."""
    rows = _lone_text_rows(body, chunk_frame(chunk)).cast(pl.String).cast({LINE: pl.Int64})
    short = [(row.text.strip('" '), row.line) for row in chunk.malformed if row.is_one_field]
    if not short:
        return rows
    short_rows = pl.DataFrame(short, ["0", LINE], orient="row").filter(pl.first().str.contains(r"\pL"))
    return pl.concat([rows, short_rows], how="diagonal").sort(LINE)


def _repeated_titles(chunk: RawChunk, title: SampleRow, width: int) -> list[int]:
    """The lines that repeat a title but for its page number. One that fills the table's width may be a record."""
    texts = [re.sub(PAGE_NUMBER, "", cell) for cell in title.cells if cell]
    pattern = re.compile(r"\W*".join(["", *map(re.escape, texts), ""]))
    lines = [row.line for row in chunk.malformed if pattern.fullmatch(re.sub(PAGE_NUMBER, "", row.text))]
    rows = chunk_frame(chunk)
    if len(texts) >= width or sum(column.has_nulls() for column in rows) < width - len(texts):
        return lines
    rows = rows.filter(pl.sum_horizontal(pl.exclude(LINE).is_not_null()) == len(texts))
    text = pl.concat_str(pl.exclude(LINE), separator="\n", ignore_nulls=True).str.replace_all(PAGE_NUMBER, "")
    return lines + rows.filter(text == "\n".join(texts))[LINE].to_list()
