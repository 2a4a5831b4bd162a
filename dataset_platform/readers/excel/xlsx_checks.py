"""Rejects the xlsx cells that the workbook library would silently misread, by scanning the sheet's XML.

A formula that was never calculated would read as empty or 0, and a negative date as a time of day.
"""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, time
from xml.etree import ElementTree

from python_calamine import CalamineSheet

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import iter_rejecting_parser_errors, rejecting_parser_errors
from dataset_platform.readers.excel.sheets import NOT_A_WORKBOOK, explain_workbook_error

_WORKBOOK_PATH = "xl/workbook.xml"
_RELATIONSHIPS_PATH = "xl/_rels/workbook.xml.rels"
_FORMULA_CELL = re.compile(
    rb"<(?:\w+:)?c ([^<>]*)>\s*<(?:\w+:)?f\b(?:[^<>]*/>|[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?"
)
"""Its groups are the cell's attributes and its saved result."""
_FORMULA_TAG = re.compile(rb"f(?<=[<:]f)[ >/]")  # a search that starts with a fixed byte is many times faster
_NEGATIVE_CELL = re.compile(rb'<c r="([A-Z]+)(\d{1,10})" s="\d+"(?: t="n")?>(?:<f[^<]*</f>|<f[^<]*/>)?<v>-')
"""A negative number with a style. Its groups are the column's letters and the row."""


def scan_cells(archive: zipfile.ZipFile, sheet_name: str) -> dict[int, list[bytes]]:
    """Reject uncalculated formulas, and return the column letters of the negative cells by row."""
    if not {_WORKBOOK_PATH, _RELATIONSHIPS_PATH} <= set(archive.namelist()):
        return {}
    workbook = _parse_member(archive, _WORKBOOK_PATH)
    first_formula = None
    are_all_results_zero = True
    negative_cells: dict[int, list[bytes]] = defaultdict(list)
    for xml in _sheet_xml(archive, workbook, sheet_name):
        if b"f" in xml and _FORMULA_TAG.search(xml):
            for attributes, result in _FORMULA_CELL.findall(xml):
                if not result and b't="str"' not in attributes and b't="inlineStr"' not in attributes:
                    raise Rejected(_uncalculated_formula(attributes))
                first_formula = first_formula or attributes
                are_all_results_zero = are_all_results_zero and result == b"0"
        if b"-" in xml and b"<v>-" in xml:
            for letters, row in _NEGATIVE_CELL.findall(xml):
                negative_cells[int(row)].append(letters)
    # Programs that cannot calculate write 0 for every formula, and ask Excel to calculate on opening.
    asks_to_calculate = any(calc.get("fullCalcOnLoad") in ("1", "true") for calc in workbook.iterfind(".//{*}calcPr"))
    if first_formula and are_all_results_zero and asks_to_calculate:
        raise Rejected(_uncalculated_formula(first_formula))
    return negative_cells


def check_negative_cells(sheet: CalamineSheet, negative_cells: dict[int, list[bytes]]) -> None:
    """Reject the sheet if the library reads one of the cells from `scan_cells` as a date or a time."""
    if not negative_cells or sheet.start is None:
        return
    _, first_used_column = sheet.start
    for row, values in enumerate(iter_rejecting_parser_errors(sheet.iter_rows(), explain_workbook_error), 1):
        for letters in negative_cells.get(row, ()):
            position = _column_index(letters) - first_used_column
            if not 0 <= position < len(values):  # the library did not find the cell where the XML has it
                raise Rejected(NOT_A_WORKBOOK)
            if isinstance(values[position], date | time):
                reason = f"cell {letters.decode()}{row} is a negative date or time, which a sheet cannot show"
                raise Rejected(Finding(reason, fix="Save it as text, or with a number format."))


def _column_index(letters: bytes) -> int:
    """0 for A, and 26 for AA."""
    number = 0
    for letter in letters:
        number = number * 26 + letter - ord("A") + 1
    return number - 1


def _sheet_xml(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet_name: str) -> Iterator[bytes]:
    """The sheet's XML, in chunks that end with a whole cell."""
    sheets = [element for element in workbook.iterfind(".//{*}sheet") if element.get("name") == sheet_name]
    ids = [value for element in sheets for key, value in element.items() if key.endswith("}id")]
    targets = [link.get("Target", "") for link in _parse_member(archive, _RELATIONSHIPS_PATH) if link.get("Id") in ids]
    paths = {target[1:] if target.startswith("/") else f"xl/{target}" for target in targets}
    for path in paths & set(archive.namelist()):
        rest = b""
        for data in _read_member(archive, path):
            cells, cell_end, rest = (rest + data).rpartition(b"c>")
            yield cells + cell_end


def _read_member(archive: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    with rejecting_parser_errors(explain_workbook_error), archive.open(path) as stream:
        while data := stream.read(2**20):
            yield data


def _parse_member(archive: zipfile.ZipFile, path: str) -> ElementTree.Element:
    with rejecting_parser_errors(explain_workbook_error):
        return ElementTree.fromstring(archive.read(path))


def _uncalculated_formula(attributes: bytes) -> Finding:
    cell = re.search(rb'\br="([A-Z]+\d+)"', attributes)
    formula = f"the formula in cell {cell[1].decode()}" if cell else "a formula"
    return Finding(f"{formula} was never calculated", fix="Open the workbook in a spreadsheet program and save it.")
