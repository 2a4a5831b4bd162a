"""What an xlsx sheet's XML shows and the workbook library hides: cells that it would read as something else."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, time
from functools import reduce
from xml.etree import ElementTree

from python_calamine import CalamineSheet

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import iter_rejecting_parser_errors, rejecting_parser_errors
from dataset_platform.readers.excel.sheets import NOT_A_WORKBOOK, explain_workbook_error

_FORMULA = re.compile(rb"<(?:\w+:)?c ([^<>]*)>\s*<(?:\w+:)?f\b(?:[^<>]*/>|[^<]*</[\w:]+>)\s*(?:<(?:\w+:)?v>([^<]*))?")
_FORMULA_TAG = re.compile(rb"f(?<=[<:]f)[ >/]")  # a search that starts with a fixed byte is many times quicker
_NEGATIVE = re.compile(rb'<c r="([A-Z]+)(\d{1,10})" s="\d+"(?: t="n")?>(?:<f[^<]*</f>|<f[^<]*/>)?<v>-')


def scan_cells(archive: zipfile.ZipFile, sheet: str) -> dict[int, list[bytes]]:
    """Refuses a formula that was never calculated, which reads as empty or 0. Gives the negative cells by row."""
    if not {"xl/workbook.xml", "xl/_rels/workbook.xml.rels"} <= set(archive.namelist()):
        return {}
    workbook = _document(archive, "xl/workbook.xml")
    # Programs that cannot calculate write 0 for every formula, and ask Excel to do it on opening.
    all_zero = any(calc.get("fullCalcOnLoad") in ("1", "true") for calc in workbook.iterfind(".//{*}calcPr"))
    first = None
    negative: dict[int, list[bytes]] = defaultdict(list)
    for cells in _cells(archive, workbook, sheet):
        for attributes, value in _FORMULA.findall(cells) if b"f" in cells and _FORMULA_TAG.search(cells) else ():
            if not value and b't="str"' not in attributes and b't="inlineStr"' not in attributes:
                raise Rejected(_uncalculated(attributes))
            first, all_zero = first or attributes, all_zero and value == b"0"
        for letters, row in _NEGATIVE.findall(cells) if b"-" in cells and b"<v>-" in cells else ():
            negative[int(row)].append(letters)
    if first and all_zero:
        raise Rejected(_uncalculated(first))
    return negative


def check_negative_cells(sheet: CalamineSheet, negative: dict[int, list[bytes]]) -> None:
    """A negative date reads as a time of day."""
    for number, values in (
        enumerate(iter_rejecting_parser_errors(sheet.iter_rows(), explain_workbook_error), 1)
        if negative and sheet.start
        else ()
    ):
        for letters in negative.get(number, ()):
            column = reduce(lambda total, letter: total * 26 + letter - ord("@"), letters, 0)
            position = column - 1 - (sheet.start or (0, 0))[1]
            if not 0 <= position < len(values):  # the library did not find the cell where the XML has it
                raise Rejected(NOT_A_WORKBOOK)
            if isinstance(values[position], date | time):
                reason = f"cell {letters.decode()}{number} is a negative date or time, which a sheet cannot show"
                raise Rejected(Finding(reason, fix="Save it as text, or with a number format."))


def _cells(archive: zipfile.ZipFile, workbook: ElementTree.Element, sheet: str) -> Iterator[bytes]:
    """The sheet's XML, in pieces that end with a cell."""
    links = _document(archive, "xl/_rels/workbook.xml.rels")
    named = (element for element in workbook.iterfind(".//{*}sheet") if element.get("name") == sheet)
    ids = [value for element in named for key, value in element.items() if key.endswith("}id")]
    targets = [link.get("Target", "") for link in links if link.get("Id") in ids]
    paths = {target[1:] if target.startswith("/") else f"xl/{target}" for target in targets}
    for path in paths & set(archive.namelist()):
        rest = b""
        for chunk in _chunks(archive, path):
            cells, end, rest = (rest + chunk).rpartition(b"c>")
            yield cells + end


def _chunks(archive: zipfile.ZipFile, path: str) -> Iterator[bytes]:
    with rejecting_parser_errors(explain_workbook_error), archive.open(path) as stream:
        while chunk := stream.read(2**20):
            yield chunk


def _document(archive: zipfile.ZipFile, path: str) -> ElementTree.Element:
    with rejecting_parser_errors(explain_workbook_error):
        return ElementTree.fromstring(archive.read(path))


def _uncalculated(attributes: bytes) -> Finding:
    cell = re.search(rb'\br="([A-Z]+\d+)"', attributes)
    where = f"the formula in cell {cell[1].decode()}" if cell else "a formula"
    return Finding(f"{where} was never calculated", fix="Open the workbook in a spreadsheet program and save it.")
