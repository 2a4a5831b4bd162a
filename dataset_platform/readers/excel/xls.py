"""Finds in an xls file what the workbook library does not tell: negative dates, and codes shown with leading zeros.

xlrd gives each cell's raw value and format. It is many times slower, so it reads a sheet only if that may have either.
"""

import io
import re
import struct

import xlrd

from dataset_platform.errors import Rejected
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.excel.workbook import (
    MAX_EMPTY_CELLS,
    TOO_SPARSE,
    Cells,
    Workbook,
    check_negative_cells,
    explain_workbook_error,
    padded_width,
    with_leading_zeros,
)

_DIMENSIONS = re.compile(rb"(?s)\x00\x02\x0e\x00(..\x00\x00..[\x00\x01]\x00.\x00.[\x00\x01])\x00\x00")
"""The record with a sheet's first and last row and column."""
_FORMAT = re.compile(rb"(?s)\x1e\x04.\x00...\x00([\x00\x01])")
"""The start of a record with a number format. Its group tells whether the text is UTF-16."""
_TIME_OR_EARLY_DATE = "^(?:[0-9]{2}:|1[0-8][0-9]{2}-|190[0-4]-)"
"""What the library may make of a negative date, in either date system."""


class XlsWorkbook(Workbook):
    """An xls file."""

    def __init__(self, data: bytes) -> None:
        for dimensions in _DIMENSIONS.findall(data):
            first_row, end_row, first_column, end_column = struct.unpack("<IIHH", dimensions)
            if (end_row - first_row) * (end_column - first_column) > MAX_EMPTY_CELLS + 10 * len(data):
                raise Rejected(TOO_SPARSE)
        super().__init__(data)
        self._data = data

    def read(self, name: str) -> Cells:
        cells = super().read(name)
        may_have_negative_dates = any(text.str.contains(_TIME_OR_EARLY_DATE).any() for text in cells.texts.values())
        if not may_have_negative_dates and not self._has_padded_format():
            return cells
        with rejecting_parser_errors(explain_workbook_error):
            book = xlrd.open_workbook(
                file_contents=self._data,
                logfile=io.StringIO(),
                formatting_info=True,
                on_demand=True,
                ragged_rows=True,
                ignore_workbook_corruption=True,
            )
            sheet = book.sheet_by_index(self.sheet_names.index(name))
            widths = [padded_width(book.format_map[style.format_key].format_str or "") for style in book.xf_list]
        negative = []
        padded = []
        for row in range(sheet.nrows):
            for column, cell in enumerate(sheet.row(row)):
                if cell.ctype == xlrd.XL_CELL_DATE and cell.value < -1e-9:  # less is rounding noise
                    negative.append((row + 1, column))
                elif cell.ctype == xlrd.XL_CELL_NUMBER and widths[cell.xf_index]:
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
