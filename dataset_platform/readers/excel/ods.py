"""Finds in an ods file what the workbook library does not tell: far cells, and codes shown with leading zeros."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

from lxml import etree

from dataset_platform.errors import Rejected
from dataset_platform.readers.byte_source import iter_rejecting_parser_errors, rejecting_parser_errors
from dataset_platform.readers.excel.workbook import (
    MAX_EMPTY_CELLS,
    TOO_SPARSE,
    Cells,
    Workbook,
    explain_workbook_error,
    with_leading_zeros,
    zipped,
)

_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MEMBERS = ("mimetype", "META-INF/manifest.xml", "content.xml")
_MANY_ROWS = re.compile(rb'number-rows-repeated="\d{3}')
_MANY_COLUMNS = re.compile(rb'number-columns-repeated="\d{3,}"(?![^<>]*/>\s*(?:</|<table:table-(?:column|row)))')
"""A long run of cells that does not end its row."""
_LEADING_ZERO = re.compile(rb"<text:p>\(?0[-() ]*\d[-\d() ]*<")


class OdsWorkbook(Workbook):
    """An OpenDocument spreadsheet. Its cells are visited one by one only if a search of the XML gives a reason."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        with rejecting_parser_errors(explain_workbook_error):
            members = {name: archive.read(name) for name in _MEMBERS}
        xml = members["content.xml"]
        self._padded: dict[str, list[tuple[int, int, int]]] = defaultdict(list)
        """By sheet, the argument of `with_leading_zeros`."""
        if _may_have_far_cells(xml) or _LEADING_ZERO.search(xml):
            self._scan(xml)
        super().__init__(zipped(members))

    def read(self, name: str) -> Cells:
        return with_leading_zeros(super().read(name), self._padded[name])

    def _scan(self, xml: bytes) -> None:
        """Reject a sheet that is too sparse, and note the numbers that are shown with leading zeros."""
        widths: dict[str, int] = defaultdict(int)
        for sheet, rows, columns, cell in iter_rejecting_parser_errors(_filled_cells(xml), explain_workbook_error):
            widths[sheet] = max(widths[sheet], columns.stop)
            if (rows.stop - 1) * widths[sheet] > MAX_EMPTY_CELLS + len(xml):
                raise Rejected(TOO_SPARSE)
            digits = re.sub("[-() ]", "", cell.findtext("{*}p") or "")
            if re.fullmatch("0[0-9]+", digits) and (digits.lstrip("0") or "0") == cell.get(f"{_OFFICE}value"):
                self._padded[sheet] += product(rows, columns, [len(digits)])


def _may_have_far_cells(xml: bytes) -> bool:
    """Whether a long run of rows or cells comes before a value. Such runs at the end are usual, and cost nothing."""
    for run in _MANY_ROWS.finditer(xml):
        if xml.find(b"value-type=", run.end(), xml.find(b"</table:table>", run.end())) >= 0:
            return True
    return _MANY_COLUMNS.search(xml) is not None


def _filled_cells(xml: bytes) -> Iterator[tuple[str, range, range, etree._Element]]:
    """Each cell that has a value, with its sheet's name and the rows and columns that it is repeated in."""
    next_rows: dict[str, int] = defaultdict(lambda: 1)
    for _, row in etree.iterparse(io.BytesIO(xml), tag=f"{_TABLE}table-row", resolve_entities=False):
        sheet = next(row.iterancestors(f"{_TABLE}table")).get(f"{_TABLE}name")
        rows = range(next_rows[sheet], next_rows[sheet] + int(row.get(f"{_TABLE}number-rows-repeated", 1)))
        next_rows[sheet] = rows.stop
        columns = range(0)
        for cell in row:
            columns = range(columns.stop, columns.stop + int(cell.get(f"{_TABLE}number-columns-repeated", 1)))
            if cell.get(f"{_OFFICE}value-type"):
                yield sheet, rows, columns, cell
        row.clear()
