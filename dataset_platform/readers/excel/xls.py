"""Finds in an xls file what the workbook library does not tell: negative dates, and codes shown with leading zeros.

xlrd gives each cell's raw value and format. It is many times slower, so it reads a sheet only if that may have either.
"""

import io
import re
import struct

import xlrd

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.excel.workbook import (
    MAX_EMPTY_CELLS,
    TOO_SPARSE,
    Cells,
    Workbook,
    check_negative_cells,
    explain_workbook_error,
    may_have_negative_dates,
    padded_width,
    with_leading_zeros,
)

_DIMENSIONS = re.compile(rb"(?s)\x00\x02\x0e\x00(..\x00\x00..[\x00\x01]\x00.\x00.[\x00\x01])\x00\x00")
"""The record with a sheet's first and last row and column."""
_FORMAT = re.compile(rb"(?s)\x1e\x04.\x00...\x00([\x00\x01])")
"""The start of a record with a number format. Its group tells whether the text is UTF-16."""
_UNCHECKED = Finding(
    "is an unusual xls file, whose cells cannot be checked for leading zeros and negative dates",
    fix="Open it in a spreadsheet program, and save it as xlsx.",
)


class XlsWorkbook(Workbook):
    """An xls file."""

    def __init__(self, data: bytes) -> None:
        _check_density(data)
        super().__init__(data)
        self._data = data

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
        widths = dict(enumerate(map(padded_width, formats)))
        negative = []
        padded = []
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                if (
                    cell.ctype in (xlrd.XL_CELL_DATE, xlrd.XL_CELL_NUMBER) and cell.value < -1e-9
                ):  # less is rounding noise
                    negative.append((row + 1, column))
                elif cell.ctype == xlrd.XL_CELL_NUMBER and widths.get(cell.xf_index):
                    padded.append((row + 1, column, widths[cell.xf_index]))
        check_negative_cells(cells, negative)
        return with_leading_zeros(cells, padded)

    def _has_padded_format(self) -> bool:
        for record in _FORMAT.finditer(self._data):
            end = record.start() + 4 + record[0][2]
            number_format = self._data[record.end() : end].decode("utf-16-le" if record[1][0] else "latin-1", "replace")
            if padded_width(number_format):
                return True
        return False


def _check_density(data: bytes) -> None:
    """Reject a file with a stray far cell, before the library allocates a grid for each of its sheets."""
    max_area = MAX_EMPTY_CELLS + len(data)
    ranges = [struct.unpack("<IIHH", record) for record in _DIMENSIONS.findall(data)]
    if all((bottom - top) * (right - left) <= max_area for top, bottom, left, right in ranges):
        return
    with rejecting_parser_errors(explain_workbook_error):  # the records also count cells that have only a style
        sheets = _open_with_xlrd(data, with_formats=False).sheets()
    if any(sheet.nrows * sheet.ncols > max_area for sheet in sheets):
        raise Rejected(TOO_SPARSE)


def _open_with_xlrd(data: bytes, *, with_formats: bool) -> xlrd.Book:
    return xlrd.open_workbook(
        file_contents=data,
        logfile=io.StringIO(),
        formatting_info=with_formats,
        on_demand=True,
        ragged_rows=True,
        ignore_workbook_corruption=True,
    )
