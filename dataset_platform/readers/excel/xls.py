"""Finds in an xls file what the workbook library does not tell: negative dates, and codes shown with leading zeros.

xlrd gives each cell's raw value and format. It is many times slower, so it reads a sheet only if that may have either.
It also reads a file with a stray far cell, since its memory follows the cells.
"""

import io
import re
import struct
from datetime import timedelta
from typing import Any

import polars as pl
import xlrd

from dataset_platform.errors import Finding
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.excel.number_formats import pads_with_zeros, with_leading_zeros
from dataset_platform.readers.excel.workbook import (
    MAX_EMPTY_CELLS,
    Cells,
    UsedLines,
    Workbook,
    check_negative_cells,
    column_text,
    explain_workbook_error,
    may_have_negative_dates,
)

_DIMENSIONS = re.compile(rb"(?s)\x00\x02\x0e\x00(..\x00\x00..[\x00\x01]\x00.\x00.[\x00\x01])\x00\x00")
"""The record with a sheet's first and last row and column."""
_FORMAT = re.compile(rb"(?s)\x1e\x04.\x00...\x00([\x00\x01])")
"""The start of a record with a number format. Its group tells whether the text is UTF-16."""
_DURATION = re.compile(r"(?i)\[(?:h+|m+|s+)\]")
_UNCHECKED = Finding(
    "is an unusual xls file, whose cells cannot be checked for leading zeros and negative dates",
    fix="Open it in a spreadsheet program, and save it as xlsx.",
)


class XlsWorkbook(Workbook):
    """An xls file."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._sparse_book = _open_if_sparse(data)
        if self._sparse_book is None:
            super().__init__(data)
        else:
            self.sheet_names = self._sparse_book.sheet_names()
            self.visible_sheet_names = [sheet.name for sheet in self._sparse_book.sheets() if not sheet.visibility]

    def read(self, name: str) -> Cells:
        cells = super().read(name)
        has_padded_format = self._has_padded_format()
        if not has_padded_format and not may_have_negative_dates(cells):
            return cells
        with rejecting_parser_errors(lambda _: _UNCHECKED):
            # xlrd is stricter about styles than spreadsheet programs are, so it reads them only if they matter.
            book = _open_with_xlrd(self._data, with_formats=has_padded_format)
            sheet = book.sheet_by_name(name)
            styles = book.xf_list if has_padded_format else []
            formats = [book.format_map[style.format_key].format_str or "" for style in styles]
        padding_formats = {style: code for style, code in enumerate(formats) if pads_with_zeros(code)}
        negative = []
        padded = []
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                if (
                    cell.ctype in (xlrd.XL_CELL_DATE, xlrd.XL_CELL_NUMBER) and cell.value < -1e-9
                ):  # less is rounding noise
                    negative.append((row + 1, column))
                elif cell.ctype == xlrd.XL_CELL_NUMBER and cell.xf_index in padding_formats:
                    padded.append((row + 1, column, padding_formats[cell.xf_index]))
        check_negative_cells(cells, negative)
        return with_leading_zeros(cells, padded)

    def _has_padded_format(self) -> bool:
        for record in _FORMAT.finditer(self._data):
            end = record.start() + 4 + record[0][2]
            number_format = self._data[record.end() : end].decode("utf-16-le" if record[1][0] else "latin-1", "replace")
            if pads_with_zeros(number_format):
                return True
        return False

    def _read_rows(self, name: str, row_count: int | None = None) -> Cells:
        if self._sparse_book is None:
            return super()._read_rows(name, row_count)
        book = self._sparse_book
        sheet = book.sheet_by_name(name)
        with rejecting_parser_errors(explain_workbook_error):
            values = {
                (row + 1, column): _cell_value(cell, book)
                for row in range(sheet.nrows)
                for column, cell in enumerate(sheet.row(row))
                if cell.value != ""
            }
        used = UsedLines.of((row for row, _ in values), (column for _, column in values), len(self._data))
        rows = used.rows[:row_count]
        columns = {column: column_text([values.get((row, column)) for row in rows]) for column in used.columns}
        texts = {column: text for column, (text, _) in columns.items()}
        native = {column: is_native for column, (_, is_native) in columns.items()}
        return Cells(pl.Series(rows, dtype=pl.Int64), texts, native)


def _open_if_sparse(data: bytes) -> xlrd.Book | None:
    """Open a file that has a stray far cell. The library would allocate the grid up to it."""
    max_area = MAX_EMPTY_CELLS + len(data)
    ranges = [struct.unpack("<IIHH", record) for record in _DIMENSIONS.findall(data)]
    if all((bottom - top) * (right - left) <= max_area for top, bottom, left, right in ranges):
        return None
    with rejecting_parser_errors(explain_workbook_error):  # the records also count cells that have only a style
        if all(sheet.nrows * sheet.ncols <= max_area for sheet in _open_with_xlrd(data, with_formats=False).sheets()):
            return None
        book = _open_with_xlrd(data, with_formats=True)
        book.sheets()  # loads them
    return book


def _cell_value(cell: xlrd.sheet.Cell, book: xlrd.Book) -> Any:
    """The value that the library would give."""
    if cell.ctype == xlrd.XL_CELL_BOOLEAN:
        return bool(cell.value)
    if cell.ctype == xlrd.XL_CELL_ERROR:
        return xlrd.error_text_from_code[cell.value]
    if cell.ctype == xlrd.XL_CELL_TEXT:
        return cell.value
    if _DURATION.search(book.format_map[book.xf_list[cell.xf_index].format_key].format_str or ""):
        return timedelta(milliseconds=round(cell.value * 86_400_000))
    if cell.ctype != xlrd.XL_CELL_DATE:
        return float(cell.value)
    timestamp = xlrd.xldate_as_datetime(cell.value, book.datemode)
    if cell.value < 1:
        return timestamp.time()
    return timestamp if cell.value % 1 else timestamp.date()


def _open_with_xlrd(data: bytes, *, with_formats: bool) -> xlrd.Book:
    return xlrd.open_workbook(
        file_contents=data,
        logfile=io.StringIO(),
        formatting_info=with_formats,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
    )
