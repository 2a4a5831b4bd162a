"""What to tell the user when a library cannot read a workbook.

A sheet's cells as text that loses nothing, so that a mixed column is judged like any other.
"""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import dropwhile, islice
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CellError, PasswordError

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding
from dataset_platform.readers.byte_source import iter_rejecting_parser_errors
from dataset_platform.readers.cells import clean_cells
from dataset_platform.readers.layout.footer import data_chunks
from dataset_platform.readers.layout.header import SAMPLE_ROWS, SampleRow, find_layout
from dataset_platform.readers.parsed_file import EMPTY_FILE, ParsedFile, RawChunk, check_column_count

NOT_A_WORKBOOK = Finding(
    "is not a workbook, or is damaged or protected by a password",
    fix="If it is text under a workbook's name, state source.format.type. If it is HTML, save it as a workbook.",
)


def explain_workbook_error(error: BaseException) -> Finding:
    if isinstance(error, PasswordError):
        return Finding("is protected by a password")
    if isinstance(error, CalamineError) and "limit" in str(error).lower():
        fix = "Delete the stray cells far below or to the right of the table."
        return Finding("has a sheet that spans more than 100,000,000 cells, the limit", fix=fix)
    return NOT_A_WORKBOOK


CHUNK_CELLS = 200_000
Cells = list[Any]


def _number(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)


def _duration(value: timedelta) -> str:
    """As a sheet shows it: 255:10:10."""
    hours, rest = divmod(abs(value), timedelta(hours=1))
    return f"{'-' * (value < timedelta())}{hours:02}{(datetime.min + rest).time().isoformat()[2:]}"


_TEXT_OF: dict[type, Callable[[Any], str | None]] = {
    type(None): lambda _: None,
    str: str,
    int: str,
    float: _number,
    bool: lambda value: "true" if value else "false",
    date: date.isoformat,
    datetime: lambda value: value.isoformat(" "),
    time: time.isoformat,
    timedelta: _duration,
    CellError: lambda error: error.value,
}
_NATIVE = {int, float, bool, date, datetime}


def read_sheet(sheet: CalamineSheet, settings: Format) -> ParsedFile:
    rows = _rows_of(sheet, settings)
    sample = [
        SampleRow(n, n, [(_TEXT_OF[type(c)](c) or "").strip() for c in cells])
        for n, cells in islice(rows(), SAMPLE_ROWS)
    ]
    if not sample:
        return EMPTY_FILE
    width = len(sample[0].cells)
    check_column_count(width)
    layout = find_layout(sample, settings)

    def blocks() -> Iterator[RawChunk]:
        data = dropwhile(lambda row: row[0] < layout.data_line, rows())
        while some := list(islice(data, CHUNK_CELLS // width + 1)):
            yield _block(some, settings)

    return ParsedFile(
        layout.headers,
        lambda: data_chunks(blocks, layout, settings),
        "cells",
        unit="sheet column" if settings.transpose else "row",
        dialect={"header row": layout.header_line_or_none},
        notes=layout.notes,
    )


def _rows_of(sheet: CalamineSheet, settings: Format) -> Callable[[], Iterator[tuple[int, Cells]]]:
    """The rows that are not empty and no footer, with their numbers in the sheet."""
    top, left = sheet.start or (0, 0)
    cut = max(0, settings.skip_columns - left)

    def grid() -> Iterator[tuple[int, Cells]]:
        # The library starts at the sheet's first row, but at the first column that is used.
        rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True) if sheet.start else ()
        numbered = enumerate(iter_rejecting_parser_errors(rows, explain_workbook_error), 1)
        kept: Iterator[tuple[int, Cells]] = islice(numbered, max(top, settings.skip_rows or 0), None)
        if cut:
            kept = ((n, cells[cut:]) for n, cells in kept)
        if settings.transpose:
            return enumerate(map(list, zip(*(cells for _, cells in kept), strict=True)), left + cut + 1)
        return kept

    def filled() -> Iterator[tuple[int, Cells]]:
        for row in grid():
            for cell in row[1]:
                if cell is not None and (type(cell) is not str or cell.strip()):
                    yield row
                    break

    count = max(0, sum(1 for _ in filled()) - settings.skip_footer) if settings.skip_footer else None
    return lambda: islice(filled(), count)


def _block(rows: list[tuple[int, Cells]], settings: Format) -> RawChunk:
    texts, native = {}, {}
    for position, cells in enumerate(zip(*[cells for _, cells in rows], strict=True)):
        kinds = set(map(type, cells)) - {type(None)}
        texts[str(position)] = text = _text(cells, kinds)
        if kinds & _NATIVE:
            native[position] = (
                text.is_not_null() if kinds <= _NATIVE else pl.Series([type(c) in _NATIVE for c in cells])
            )
    lines = pl.Series([number for number, _ in rows], dtype=pl.Int64)
    return RawChunk(clean_cells(pl.DataFrame(texts), settings).get_columns(), lines, native)


def _text(cells: Sequence[Any], kinds: set[type]) -> pl.Series:
    """What `_TEXT_OF` gives, for a whole column at once where its cells are of one kind."""
    if kinds <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if kinds == {bool}:
        return pl.Series(cells, dtype=pl.Boolean).cast(pl.String)
    if kinds == {float}:
        numbers = pl.Series(cells, dtype=pl.Float64)
        size = numbers.abs()
        if ((size < 2.0**53) & ((size >= 1e-4) | (size == 0))).all():  # beyond, Polars writes exponents otherwise
            is_whole, whole = numbers == numbers.floor(), numbers.cast(pl.Int64).cast(pl.String)
            return whole if is_whole.all() else whole.zip_with(is_whole, numbers.cast(pl.String))
    if kinds <= {date, datetime}:
        return pl.Series([cell and cell.isoformat() for cell in cells]).str.replace("T", " ", literal=True)
    return pl.Series([_TEXT_OF[type(cell)](cell) for cell in cells], dtype=pl.String)
