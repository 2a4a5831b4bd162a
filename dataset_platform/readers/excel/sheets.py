"""Reads a sheet's cells as text that loses nothing, so that type inference can handle mixed columns."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime, time, timedelta
from itertools import dropwhile, islice
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineSheet, CellError, PasswordError

from dataset_platform.config import fast_paths
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding
from dataset_platform.readers.byte_source import iter_rejecting_parser_errors
from dataset_platform.readers.cells import clean_cells
from dataset_platform.readers.layout.footer import data_chunks
from dataset_platform.readers.layout.header import SAMPLE_ROWS, SampleRow, find_layout
from dataset_platform.readers.parsed_file import EMPTY_FILE, KnownHeaders, ParsedFile, RawChunk

CHUNK_CELLS = 200_000
NOT_A_WORKBOOK = Finding(
    "is not a workbook, or is damaged or protected by a password",
    fix="If it is text under a workbook's name, set source.format.type. If it is HTML, save it as a workbook.",
)
_NATIVE_TYPES = {int, float, bool, date, datetime}

_NumberedRow = tuple[int, list[Any]]
"""A row's number in the sheet, and its cells."""


def read_sheet(sheet: CalamineSheet, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    row_count = None
    if settings.skip_footer:
        row_count = max(0, sum(1 for _ in _filled_rows(sheet, settings)) - settings.skip_footer)

    def rows() -> Iterator[_NumberedRow]:
        return islice(_filled_rows(sheet, settings), row_count)

    sample = list(map(_sample_row, islice(rows(), SAMPLE_ROWS)))
    if not sample:
        return EMPTY_FILE
    width = len(sample[0].cells)
    layout = find_layout(sample, settings, known_headers, lambda: map(_sample_row, rows()))
    if settings.skip_footer:
        layout.skipped_footer[:] = map(_sample_row, islice(_filled_rows(sheet, settings), row_count, None))

    def chunks() -> Iterator[RawChunk]:
        body = dropwhile(lambda row: row[0] < layout.data_line, rows())
        while chunk_rows := list(islice(body, CHUNK_CELLS // width + 1)):
            yield rows_as_chunk(chunk_rows, settings)

    return ParsedFile(
        layout.headers,
        lambda: data_chunks(chunks, layout, settings),
        value_kind="cells",
        unit="sheet column" if settings.transpose else "row",
        dialect={"header row": layout.header_line_or_none},
        notes=layout.notes,
    )


def rows_as_chunk(rows: list[_NumberedRow], settings: Format) -> RawChunk:
    texts = {}
    native = {}
    for position, cells in enumerate(zip(*[cells for _, cells in rows], strict=True)):
        cell_types = set(map(type, cells)) - {type(None)}
        text = _uniform_column_text(cells, cell_types) if fast_paths.are_enabled() else None
        if text is None:
            text = pl.Series([_TO_TEXT[type(cell)](cell) for cell in cells], dtype=pl.String)
        texts[str(position)] = text
        if cell_types - _NATIVE_TYPES and cell_types & _NATIVE_TYPES:
            native[position] = pl.Series([type(cell) in _NATIVE_TYPES for cell in cells])
        elif cell_types & _NATIVE_TYPES:
            native[position] = text.is_not_null()
    lines = pl.Series([number for number, _ in rows], dtype=pl.Int64)
    return RawChunk(clean_cells(pl.DataFrame(texts), settings).get_columns(), lines, native)


def cell_text(cell: Any) -> str | None:
    return _TO_TEXT[type(cell)](cell)


def explain_workbook_error(error: BaseException) -> Finding:
    """The finding for a library's failure to read a workbook."""
    if isinstance(error, PasswordError):
        return Finding("is protected by a password")
    if isinstance(error, CalamineError) and "limit" in str(error).lower():
        fix = "Delete the stray cells far below or to the right of the table."
        return Finding("has a sheet that spans more than 100,000,000 cells, the limit", fix=fix)
    return NOT_A_WORKBOOK


def _sample_row(row: _NumberedRow) -> SampleRow:
    number, cells = row
    return SampleRow(number, number, [(cell_text(cell) or "").strip() for cell in cells])


def _filled_rows(sheet: CalamineSheet, settings: Format) -> Iterator[_NumberedRow]:
    for row in _selected_rows(sheet, settings):
        for cell in row[1]:
            if cell is not None and (type(cell) is not str or cell.strip()):
                yield row
                break


def _selected_rows(sheet: CalamineSheet, settings: Format) -> Iterator[_NumberedRow]:
    """The rows after `skip_rows`, `skip_columns` and `transpose`."""
    if sheet.start is None:
        return iter(())
    # The library starts at the sheet's first row, but at the first column that is used.
    first_used_row, first_used_column = sheet.start
    columns_to_skip = max(0, settings.skip_columns - first_used_column)
    all_rows = sheet.iter_rows(preserve_errors=True, empty_as_none=True)
    rows: Iterator[_NumberedRow] = enumerate(iter_rejecting_parser_errors(all_rows, explain_workbook_error), 1)
    rows = islice(rows, max(first_used_row, settings.skip_rows or 0), None)
    if columns_to_skip:
        rows = ((number, cells[columns_to_skip:]) for number, cells in rows)
    if settings.transpose:
        columns = zip(*(cells for _, cells in rows), strict=True)
        return enumerate(map(list, columns), first_used_column + columns_to_skip + 1)
    return rows


def _uniform_column_text(cells: Sequence[Any], cell_types: set[type]) -> pl.Series | None:
    """A fast path: what `cell_text` gives, for a whole column of one type at once. None for any other column."""
    if cell_types <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if cell_types == {bool}:
        return pl.Series(cells, dtype=pl.Boolean).cast(pl.String)
    if cell_types <= {date, datetime}:
        return pl.Series([cell and cell.isoformat() for cell in cells]).str.replace("T", " ", literal=True)
    if cell_types != {float}:
        return None
    numbers = pl.Series(cells, dtype=pl.Float64)
    magnitude = numbers.abs()
    if not ((magnitude < 2.0**53) & ((magnitude >= 1e-4) | (magnitude == 0))).all():
        return None  # Polars and Python write exponents differently
    is_whole = numbers == numbers.floor()
    as_integers = numbers.cast(pl.Int64).cast(pl.String)
    return as_integers if is_whole.all() else as_integers.zip_with(is_whole, numbers.cast(pl.String))


def _number_text(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)


def _duration_text(value: timedelta) -> str:
    """As a sheet shows it: 255:10:10."""
    sign = "-" if value < timedelta() else ""
    hours, rest = divmod(abs(value), timedelta(hours=1))
    minutes_and_seconds = (datetime.min + rest).time().isoformat().removeprefix("00")
    return f"{sign}{hours:02}{minutes_and_seconds}"


_TO_TEXT: dict[type, Callable[[Any], str | None]] = {
    type(None): lambda _: None,
    str: str,
    int: str,
    float: _number_text,
    bool: lambda value: "true" if value else "false",
    date: date.isoformat,
    datetime: lambda value: value.isoformat(" "),
    time: time.isoformat,
    timedelta: _duration_text,
    CellError: lambda error: error.value,
}
