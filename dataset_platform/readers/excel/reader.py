"""Opens an Excel or OpenDocument workbook, and chooses the sheet to read."""

import io
import zipfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import IO

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, rejecting_parser_errors
from dataset_platform.readers.excel.sheets import NOT_A_WORKBOOK, explain_workbook_error, read_sheet
from dataset_platform.readers.excel.xlsx_checks import check_negative_cells, scan_cells
from dataset_platform.readers.parsed_file import EMPTY_FILE, KnownHeaders, ParsedFile
from dataset_platform.text import quoted

MAX_WORKBOOK_BYTES = 2_000_000_000
"""Decompressed. A sheet is read into memory whole."""


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    with _open_workbook(source) as (workbook, stream), ThreadPoolExecutor(1) as executor:
        archive = _copy_as_zip(stream)
        # The XML of the likely sheet is scanned while the library parses it.
        if settings.sheet is None:
            likely_name = next(_visible_sheet_names(workbook), None)
        else:
            likely_name = _resolve_sheet_name(workbook, settings.sheet)
        scan = executor.submit(scan_cells, archive, likely_name) if archive and likely_name else None
        sheet, other_names = _choose_sheet(workbook, settings.sheet)
        if sheet is None:
            return EMPTY_FILE
        try:
            if archive:
                negative = scan.result() if scan and sheet.name == likely_name else scan_cells(archive, sheet.name)
                check_negative_cells(sheet, negative)
            parsed_file = read_sheet(sheet, settings, known_headers)
        except Rejected as rejection:
            raise Rejected(replace(finding, unit=finding.unit or "row") for finding in rejection.findings) from None
    notes = list(parsed_file.notes)
    if other_names:
        others = ", ".join(map(quoted, other_names))
        reason = f"only the sheet {quoted(sheet.name)} was read; there is also data in {others}"
        notes.append(Finding(reason, fix="To choose one, set source.format.sheet."))
    return replace(parsed_file, dialect={"sheet": sheet.name, **parsed_file.dialect}, notes=notes)


def sheets_with_data(source: ByteSource) -> list[str]:
    """The names of the visible sheets that are not empty."""
    with _open_workbook(source) as (workbook, _):
        return [sheet.name for sheet in _visible_sheets_with_data(workbook)]


@contextmanager
def _open_workbook(source: ByteSource) -> Iterator[tuple[CalamineWorkbook, IO[bytes]]]:
    with source.seekable() as stream:
        size = stream.seek(0, io.SEEK_END)
        with rejecting_parser_errors(explain_workbook_error):
            if zipfile.is_zipfile(stream):
                size = sum(entry.file_size for entry in zipfile.ZipFile(stream).infolist())
        source.check_expansion(size)
        if size > MAX_WORKBOOK_BYTES:
            raise Rejected(Finding(f"unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes", fix="Save it as CSV."))
        stream.seek(0)
        with rejecting_parser_errors(explain_workbook_error):
            workbook = CalamineWorkbook.from_filelike(stream)
        with workbook:
            if not workbook.sheet_names:  # the library reads a damaged list of sheets as an empty one
                raise Rejected(NOT_A_WORKBOOK)
            yield workbook, stream


def _copy_as_zip(stream: IO[bytes]) -> zipfile.ZipFile | None:
    """None for xls. It is a copy, so that two threads never share a position in the file."""
    if not zipfile.is_zipfile(stream):
        return None
    stream.seek(0)
    return zipfile.ZipFile(io.BytesIO(stream.read()))


def _choose_sheet(workbook: CalamineWorkbook, wanted: str | None) -> tuple[CalamineSheet | None, list[str]]:
    """The sheet to read and, if none was asked for, the names of the others that hold data."""
    if wanted is not None:
        name = _resolve_sheet_name(workbook, wanted)
        if name is None:
            fix = f"Set source.format.sheet to one of {', '.join(map(quoted, workbook.sheet_names))}."
            raise Rejected(Finding(f"has no sheet {quoted(wanted)}", fix=fix))
        return _load_sheet(workbook, name), []
    sheets = _visible_sheets_with_data(workbook)
    first = next(sheets, None)
    is_table_by_name = {sheet.name: _is_table(sheet) for sheet in sheets}
    if first and not _is_table(first) and any(is_table_by_name.values()):
        fix = f"Set source.format.sheet: {' or '.join(map(quoted, [*is_table_by_name, first.name]))}."
        raise Rejected(Finding(f"its first sheet, {quoted(first.name)}, may be only a cover", fix=fix))
    return first, list(is_table_by_name)


def _resolve_sheet_name(workbook: CalamineWorkbook, wanted: str) -> str | None:
    """Match exactly, then ignoring case and surrounding spaces, then as a number from 1."""
    names = workbook.sheet_names
    if wanted in names:
        return wanted
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    return None


def _visible_sheet_names(workbook: CalamineWorkbook) -> Iterator[str]:
    for metadata in workbook.sheets_metadata:
        if metadata.typ == SheetTypeEnum.WorkSheet and metadata.visible == SheetVisibleEnum.Visible:
            yield metadata.name


def _visible_sheets_with_data(workbook: CalamineWorkbook) -> Iterator[CalamineSheet]:
    sheets = (_load_sheet(workbook, name) for name in _visible_sheet_names(workbook))
    return (sheet for sheet in sheets if sheet.start is not None)


def _load_sheet(workbook: CalamineWorkbook, name: str) -> CalamineSheet:
    with rejecting_parser_errors(explain_workbook_error):
        return workbook.get_sheet_by_name(name, load_merged_cells=False)


def _is_table(sheet: CalamineSheet) -> bool:
    return sheet.height > 1 and sheet.width > 1
