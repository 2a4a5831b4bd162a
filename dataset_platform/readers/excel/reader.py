"""Opens an Excel or OpenDocument workbook, and chooses the sheet to read."""

import io
import re
import zipfile
from dataclasses import dataclass, replace

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.byte_source import ByteSource, rejecting_parser_errors
from dataset_platform.readers.excel.sheets import read_sheet, without_blank_rows
from dataset_platform.readers.excel.workbook import Cells, Workbook, explain_workbook_error
from dataset_platform.readers.excel.xlsx import XlsxWorkbook
from dataset_platform.readers.parsed_file import EMPTY_FILE, KnownHeaders, ParsedFile
from dataset_platform.text import quoted

MAX_WORKBOOK_BYTES = 2_000_000_000
"""Decompressed. A sheet is read into memory whole."""
_SAMPLE_ROWS = 200
"""The rows by which a sheet is judged."""
_MAX_LABELLED_ROWS = 12
"""A longer list under a cover's name may be data."""
_COVER_NAME = re.compile(
    r"(?i)[\W\d_]*(cover( ?(sheet|page))?|(table of )?contents?|toc|index|read ?me|about|info(rmation)?|intro(duction)?"
    r"|instructions?|notes?|meta ?data|title( page)?|disclaimer|deckblatt|titel(blatt|seite)?|inhalt(sverzeichnis)?"
    r"|hinweise|sommaire|lisez.?moi|page de garde|portada|[ií]ndice|l[eé]eme|copertina|capa|inhoud|voorblad"
    r"|toelichting|(?P<overview>overview|übersicht)|目次|表紙|目录|封面)[\W\d_]*"
)


@dataclass(frozen=True)
class _SheetSample:
    """The start of a sheet that has data."""

    name: str
    rows: list[list[str]]
    """The text of the cells that are not empty."""
    typed_rows: int
    """The most numbers, dates and booleans in one column."""

    @property
    def table_rows(self) -> int:
        return sum(len(row) > 1 for row in self.rows)

    @property
    def is_table(self) -> bool:
        return self.table_rows > 1

    @property
    def cell_count(self) -> int:
        return sum(map(len, self.rows))

    @property
    def is_like_notes(self) -> bool:
        """Whether it is lines of text with at most a few labelled values."""
        return self.table_rows <= _MAX_LABELLED_ROWS and sum(len(row) > 2 for row in self.rows) < 2

    @property
    def is_prose(self) -> bool:
        """Whether it is a few lines, sentences, or assorted values with their labels, and so has no columns."""
        if not self.is_table:
            return len(self.rows) < 3 or any(row[0].count(" ") > 3 for row in self.rows)
        has_colons = all(row[0].endswith(":") for row in self.rows if len(row) > 1)
        return self.is_like_notes and (has_colons or (self.typed_rows > 0 and not self.has_records))

    @property
    def has_records(self) -> bool:
        """Whether a column is mostly numbers or dates, as no column of notes or of labelled settings is."""
        return self.typed_rows >= max(1, 0.8 * (self.table_rows - 1))


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    workbook = _open_workbook(source)
    other_names = []
    if settings.sheet is not None:
        name = _resolve_sheet_name(workbook, settings.sheet)
    elif len(workbook.visible_sheet_names) == 1:
        name = workbook.visible_sheet_names[0]
    elif samples := _sample_sheets(workbook):
        name = _choose_sheet(samples, known_headers).name
        other_names = [sample.name for sample in samples if sample.name != name]
    else:
        return EMPTY_FILE
    try:
        parsed_file = read_sheet(workbook.read(name), settings, known_headers)
    except Rejected as rejection:
        raise Rejected(replace(finding, unit=finding.unit or "row") for finding in rejection.findings) from None
    notes = list(parsed_file.notes)
    if other_names:
        others = ", ".join(map(quoted, other_names))
        reason = f"only the sheet {quoted(name)} was read; there is also data in {others}"
        notes.append(
            Finding(reason, fix="To choose one, set source.format.sheet.", choices=_sheet_choices(other_names))
        )
    return replace(parsed_file, dialect={"sheet": name, **parsed_file.dialect}, notes=notes)


def sheets_with_data(source: ByteSource) -> list[str]:
    """The names of the visible sheets that are not empty."""
    return [sample.name for sample in _sample_sheets(_open_workbook(source))]


def _open_workbook(source: ByteSource) -> Workbook:
    with source.seekable() as stream:
        _check_size(source, stream.seek(0, io.SEEK_END))
        stream.seek(0)
        data = stream.read()
    if not data.startswith(b"PK"):
        from dataset_platform.readers.excel.xls import XlsWorkbook  # it imports xlrd

        return XlsWorkbook(data)
    with rejecting_parser_errors(explain_workbook_error):
        archive = zipfile.ZipFile(io.BytesIO(data))
    _check_size(source, sum(entry.file_size for entry in archive.infolist()))
    if "content.xml" in archive.namelist():
        from dataset_platform.readers.excel.ods import OdsWorkbook  # it imports lxml

        return OdsWorkbook(archive)
    if "xl/workbook.bin" in archive.namelist():
        from dataset_platform.readers.excel.xlsb import open_xlsb

        return open_xlsb(archive)
    return XlsxWorkbook(archive)


def _check_size(source: ByteSource, size: int) -> None:
    source.check_expansion(size)
    if size > MAX_WORKBOOK_BYTES:
        raise Rejected(Finding(f"unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes", fix="Save it as CSV."))


def _resolve_sheet_name(workbook: Workbook, wanted: str) -> str:
    """Match exactly, then ignoring case and surrounding spaces, then as a number from 1."""
    names = workbook.sheet_names
    if wanted in names:
        return wanted
    for name in names:
        if name.strip().casefold() == wanted.strip().casefold():
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    fix = f"Set source.format.sheet to one of {', '.join(map(quoted, names))}."
    raise Rejected(Finding(f"has no sheet {quoted(wanted)}", fix=fix, choices=_sheet_choices(names)))


def _sample_sheets(workbook: Workbook) -> list[_SheetSample]:
    samples = [_as_sample(name, without_blank_rows(cells)) for name, cells in workbook.sample(_SAMPLE_ROWS).items()]
    return [sample for sample in samples if sample.rows]


def _as_sample(name: str, cells: Cells) -> _SheetSample:
    rows = [[text.strip() for text in row if text and text.strip()] for row in zip(*cells.texts.values(), strict=True)]
    return _SheetSample(name, rows, max((int(is_native.sum()) for is_native in cells.native.values()), default=0))


def _choose_sheet(sheets: list[_SheetSample], known_headers: KnownHeaders) -> _SheetSample:
    """The first sheet, unless the dataset's headers are in another one, or the first is only a cover."""
    first = sheets[0]
    if len(sheets) == 1:
        return first
    counts = {sheet.name: max(map(known_headers.count, sheet.rows)) for sheet in sheets}
    most = max(counts.values())
    matches = [sheet for sheet in sheets if 2 * counts[sheet.name] > most]  # some columns may have changed
    if first in matches and (most > 1 or not known_headers.is_first_load):
        return first
    if most > 1:
        tables = matches
        is_certain = True
    else:
        tables = [sheet for sheet in sheets[1:] if sheet.is_table and not _is_cover(sheet, sheets)]
        is_cover = _is_cover(first, sheets)
        if not tables or not (is_cover or _may_be_cover(first, tables)):
            return first
        is_smaller = not first.is_table or first.cell_count < tables[0].cell_count
        listed = _count_listed_sheets(first, sheets)
        is_only_contents = first.table_rows <= listed + 1
        name = _COVER_NAME.fullmatch(first.name)
        is_named_notes = first.is_like_notes and name is not None
        is_certain = is_cover and is_smaller and not first.has_records and (is_only_contents or is_named_notes)
        if 2 * first.cell_count < tables[0].cell_count and (first.is_prose or (name and name["overview"])):
            is_certain = True
    if is_certain and len(tables) == 1:
        return tables[0]
    fix = f"Set source.format.sheet: {' or '.join(quoted(sheet.name) for sheet in [*tables, first])}."
    choices = _sheet_choices([sheet.name for sheet in [*tables, first]])
    raise Rejected(Finding(f"its first sheet, {quoted(first.name)}, may be only a cover", fix=fix, choices=choices))


def _sheet_choices(names: list[str]) -> list[Choice]:
    return [Choice(f"Read the sheet {quoted(name)}", {"sheet": name}) for name in names]


def _is_cover(sheet: _SheetSample, sheets: list[_SheetSample]) -> bool:
    """Whether the sheet has the name of a cover or of notes, or is a table of contents."""
    if len(sheet.rows) > _SAMPLE_ROWS // 2:
        return False
    if _COVER_NAME.fullmatch(sheet.name):
        return True
    listed = _count_listed_sheets(sheet, sheets)
    return 2 * listed >= len(sheets) and sheet.table_rows <= 2 * listed + 2


def _count_listed_sheets(sheet: _SheetSample, sheets: list[_SheetSample]) -> int:
    """How many other sheets it names once, below its first row. A table's header or values may name one too."""
    texts = [text.casefold() for row in sheet.rows[1:] for text in row]
    other_names = [other.name.strip().casefold() for other in sheets if other is not sheet]
    return sum(texts.count(name) == 1 for name in other_names if not name.isdecimal())


def _may_be_cover(sheet: _SheetSample, tables: list[_SheetSample]) -> bool:
    """Whether the sheet is no table, or is small and either lists labelled values or mentions a larger table."""
    if not sheet.is_table:
        return True
    larger = [table for table in tables if table.cell_count > 1.5 * sheet.cell_count]
    if larger and max(map(len, sheet.rows)) == 2 and not sheet.has_records:
        return True
    text = "\n".join(cell for row in sheet.rows[1:] for cell in row)
    names = [re.escape(table.name.strip()) for table in larger if not table.name.isdecimal()]
    is_short = sheet.table_rows <= 2 * len(tables) + 4
    return is_short and any(re.search(rf"(?i)(?<!\w){name}(?!\w)", text) for name in names)
