"""Finds in an ods file what the workbook library does not tell: far cells, and codes shown with leading zeros."""

import io
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain, product

from lxml import etree

from dataset_platform.errors import Rejected
from dataset_platform.readers.byte_source import iter_rejecting_parser_errors, rejecting_parser_errors
from dataset_platform.readers.excel.number_formats import with_leading_zeros
from dataset_platform.readers.excel.workbook import (
    MAX_EMPTY_CELLS,
    TOO_SPARSE,
    Cells,
    UsedLines,
    Workbook,
    explain_workbook_error,
    zipped,
)

_OFFICE = "{urn:oasis:names:tc:opendocument:xmlns:office:1.0}"
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"
_MEMBERS = ("mimetype", "META-INF/manifest.xml", "content.xml")
_MANY_ROWS = re.compile(rb'number-rows-repeated="\d{3}')
_MANY_COLUMNS = re.compile(rb'number-columns-repeated="\d{3,}"(?![^<>]*/>\s*(?:</|<table:table-(?:column|row)))')
"""A long run of cells that does not end its row."""
_LEADING_ZERO = re.compile(rb"<text:p>[^\d<]*0[-() /]*\d[^<:]*<")
_DECIMALS = re.compile(r"[.,]\d+\D*$")
_TABLE_TAG = re.compile(
    rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])((?:[^>\"']|\"[^\"]*\"|'[^']*')*)>"
)
"""Its groups are the tag's name and its attributes."""
_UNUSED_ROW = re.compile(rb'(?s)<table:table-row table:number-rows-repeated="0"(?:[^>]*/>|.*?</table:table-row>)')
_REPEATS = re.compile(rb"""\stable:number-(?:rows|columns)-repeated\s*=\s*["'](\d+)["']""")


class OdsWorkbook(Workbook):
    """An OpenDocument spreadsheet. Its cells are visited one by one only if a search of the XML gives a reason."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        with rejecting_parser_errors(explain_workbook_error):
            members = {name: archive.read(name) for name in _MEMBERS}
        xml = members["content.xml"]
        self._padded: dict[str, list[tuple[int, int, str]]] = defaultdict(list)
        """By sheet, the argument of `with_leading_zeros`."""
        used = self._scan(xml) if _may_have_far_cells(xml) or _LEADING_ZERO.search(xml) else None
        if used:
            members["content.xml"] = _compact(xml, used)
        super().__init__(zipped(members), used)

    def read(self, name: str) -> Cells:
        return with_leading_zeros(super().read(name), self._padded[name])

    def _scan(self, xml: bytes) -> UsedLines | None:
        """Note the numbers that are shown with leading zeros. Returns the used lines if a sheet is sparse."""
        widths: dict[str, int] = defaultdict(int)
        row_runs = set()
        column_runs = set()
        is_sparse = False
        for sheet, rows, columns, cell in iter_rejecting_parser_errors(_filled_cells(xml), explain_workbook_error):
            if max(len(rows) * len(columns), rows.stop, columns.stop) > MAX_EMPTY_CELLS:
                raise Rejected(TOO_SPARSE)
            row_runs.add(rows)
            column_runs.add(columns)
            widths[sheet] = max(widths[sheet], columns.stop)
            is_sparse |= (rows.stop - 1) * widths[sheet] > MAX_EMPTY_CELLS + len(xml)
            shown = cell.findtext("{*}p") or ""
            digits = "" if _DECIMALS.search(shown) else re.sub(r"\D", "", shown)
            if re.fullmatch("0[0-9]+", digits) and (digits.lstrip("0") or "0") == cell.get(f"{_OFFICE}value"):
                self._padded[sheet] += product(rows, columns, ["0" * len(digits)])
        return UsedLines.of(chain(*row_runs), chain(*column_runs), len(xml)) if is_sparse else None


def _compact(xml: bytes, used: UsedLines) -> bytes:
    """Repeat each row and each cell only as often as it covers a used row or column."""
    row = 1
    column = 0

    def shortened(tag: re.Match[bytes]) -> bytes:
        nonlocal row, column
        repeats = _REPEATS.search(tag[2])
        count = int(repeats[1]) if repeats else 1
        if tag[1] == b"table":
            row = 1
            return tag[0]
        if tag[1] == b"table-row":
            attribute = b'rows-repeated="%d"' % (used.rows_before(row + count) - used.rows_before(row))
            row += count
            column = 0
        else:
            attribute = b'columns-repeated="%d"' % (used.columns_before(column + count) - used.columns_before(column))
            column += count
        return b"<table:%b table:number-%b%b>" % (tag[1], attribute, _REPEATS.sub(b"", tag[2]))

    return _UNUSED_ROW.sub(b"", _TABLE_TAG.sub(shortened, xml))  # the library would count such a row as one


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
