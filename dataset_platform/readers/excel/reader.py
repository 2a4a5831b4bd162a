"""Excel and OpenDocument workbooks: opens one, and chooses its sheet."""

import io
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from python_calamine import CalamineSheet, CalamineWorkbook

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, rejecting_parser_errors
from dataset_platform.readers.excel.sheets import NOT_A_WORKBOOK, explain_workbook_error, read_sheet
from dataset_platform.readers.excel.xlsx_checks import check_negative_cells, scan_cells
from dataset_platform.readers.first_sheet import started_sheet, visible_sheets
from dataset_platform.readers.parsed_file import EMPTY_FILE, ParsedFile
from dataset_platform.text import quoted

MAX_WORKBOOK_BYTES = 2_000_000_000
"""Unpacked. A sheet is read into memory whole."""


def read(content: ByteSource, settings: Format) -> ParsedFile:
    with _opened(content) as (workbook, stream), ThreadPoolExecutor(1) as scanner:
        packed = _packed(stream)
        archive = zipfile.ZipFile(io.BytesIO(packed)) if packed else None
        # The likely sheet's XML is scanned while the library parses it.
        likely = (
            _named(workbook, settings.sheet) if settings.sheet is not None else next(visible_sheets(workbook), None)
        )
        scan = scanner.submit(scan_cells, archive, likely) if archive and likely else None
        sheet, others = _choose(workbook, settings.sheet, started_sheet(packed))
        if sheet is None:
            return EMPTY_FILE
        try:
            if archive:
                negative = scan.result() if scan and sheet.name == likely else scan_cells(archive, sheet.name)
                check_negative_cells(sheet, negative)
            reading = read_sheet(sheet, settings)
        except Rejected as rejection:
            raise Rejected(replace(finding, unit=finding.unit or "row") for finding in rejection.findings) from None
    notes = list(reading.notes)
    if others:
        reason = f"only the sheet {quoted(sheet.name)} was read; there is also data in {', '.join(map(quoted, others))}"
        notes.append(Finding(reason, fix="To choose one, state source.format.sheet."))
    return replace(reading, dialect={"sheet": sheet.name, **reading.dialect}, notes=notes)


def sheets_with_data(content: ByteSource) -> list[str]:
    with _opened(content) as (workbook, _):
        return [sheet.name for sheet in _visible_with_data(workbook)]


def _packed(stream: IO[bytes]) -> bytes:
    """A zip archive's own copy, so that two threads never share a position in the file."""
    if not zipfile.is_zipfile(stream):
        return b""
    stream.seek(0)
    return stream.read()


def _sheet(workbook: CalamineWorkbook, name: str, started: CalamineSheet | None) -> CalamineSheet:
    if started and started.name == name:
        return started
    with rejecting_parser_errors(explain_workbook_error):
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _choose(
    workbook: CalamineWorkbook, wanted: str | None, started: CalamineSheet | None
) -> tuple[CalamineSheet | None, list[str]]:
    """The sheet to read and, if none was asked for, the names of the others that hold data."""
    if wanted is None:
        sheets = _visible_with_data(workbook, started)
        first, others = next(sheets, None), {sheet.name: _is_table(sheet) for sheet in sheets}
        if first and not _is_table(first) and any(others.values()):
            fix = f"State source.format.sheet: {' or '.join(map(quoted, [*others, first.name]))}."
            raise Rejected(Finding(f"its first sheet, {quoted(first.name)}, may be only a cover", fix=fix))
        return first, list(others)
    if (name := _named(workbook, wanted)) is None:
        fix = f"Set source.format.sheet to one of {', '.join(map(quoted, workbook.sheet_names))}."
        raise Rejected(Finding(f"has no sheet {quoted(wanted)}", fix=fix))
    return _sheet(workbook, name, started), []


def _named(workbook: CalamineWorkbook, wanted: str) -> str | None:
    names = workbook.sheet_names
    matches = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
    if not matches and wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        matches = [names[int(wanted) - 1]]
    return wanted if wanted in names else next(iter(matches), None)


def _is_table(sheet: CalamineSheet) -> bool:
    return sheet.height > 1 and sheet.width > 1


def _visible_with_data(workbook: CalamineWorkbook, started: CalamineSheet | None = None) -> Iterator[CalamineSheet]:
    sheets = (_sheet(workbook, name, started) for name in visible_sheets(workbook))
    return (sheet for sheet in sheets if sheet.start is not None)


@contextmanager
def _opened(content: ByteSource) -> Iterator[tuple[CalamineWorkbook, IO[bytes]]]:
    with content.seekable() as stream:
        size = stream.seek(0, 2)
        with rejecting_parser_errors(explain_workbook_error):
            if zipfile.is_zipfile(stream):
                size = sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist())
        content.check_expansion(size)
        if size > MAX_WORKBOOK_BYTES:
            raise Rejected(Finding(f"unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes", fix="Save it as CSV."))
        stream.seek(0)
        with rejecting_parser_errors(explain_workbook_error):
            workbook = CalamineWorkbook.from_filelike(stream)
        with workbook:
            if not workbook.sheet_names:  # the library reads a damaged list of sheets as none
                raise Rejected(NOT_A_WORKBOOK)
            yield workbook, stream
