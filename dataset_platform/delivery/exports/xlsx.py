"""A workbook of one sheet.

XlsxWriter makes it empty, and the rows are streamed into it: its own cells take a call each, round doubles to 16 digits
and cut long text.
"""

import io
import re
import zipfile
from collections.abc import Iterator, Mapping

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from dataset_platform.delivery.exports.archive import ZipMember, zip_stream
from dataset_platform.delivery.exports.limits import ValueLimit, check_limits
from dataset_platform.delivery.exports.settings import ExportSettings
from dataset_platform.delivery.exports.text import as_text, enclose, join_rows
from dataset_platform.delivery.exports.xlsx_cells import cell, number_formats, text_cell
from dataset_platform.delivery.extract import Extract
from dataset_platform.errors import PlatformError

MAX_ROWS = 1_048_575
"""Below the header."""
MAX_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767
_SHEET = "xl/worksheets/sheet1.xml"
_HEADER = "header"
_WIDTHS = {"timestamp": 23, "timestamp_tz": 28, "boolean": 8, "date": 12, "integer": 12}


def write_xlsx(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    headers = {name: column.label if settings.labels else name for name, column in extract.columns.items()}
    _refuse_what_does_not_fit(extract, headers)
    parts, styles = _empty_workbook(extract, headers)
    area = f'<dimension ref="A1:{xl_col_to_name(len(headers) - 1)}{extract.row_count + 1}"/>'
    before, after = re.sub(rb"<dimension [^>]*>", area.encode(), parts.pop(_SHEET)).split(b"<sheetData/>")

    def sheet() -> Iterator[bytes]:
        yield before + b"<sheetData>"
        yield from _rows(extract, headers, styles)
        yield b"</sheetData>" + after

    # Spreadsheet programs are wary of ZIP64, so the sheet is measured to do without it where possible.
    size = sum(map(len, sheet()))
    return zip_stream(
        [*(ZipMember(name, [data], len(data)) for name, data in parts.items()), ZipMember(_SHEET, sheet(), size)]
    )


def _refuse_what_does_not_fit(extract: Extract, headers: Mapping[str, str]) -> None:
    for count, most, what, option in (
        (extract.row_count, MAX_ROWS, "rows", "--batches"),
        (len(headers), MAX_COLUMNS, "columns", "--columns"),
    ):
        if count > most:
            raise PlatformError(
                f"{extract.dataset_id} has {count:,} {what} to export, and a sheet holds {most:,}. "
                f"Nothing was exported. Choose fewer with {option}, or use another format."
            )
    too_long = f"is longer than the {MAX_CELL_LENGTH:,} characters of a cell"
    limits = []
    for name, column in extract.columns.items():
        if len(headers[name].encode("utf-16-le")) // 2 > MAX_CELL_LENGTH:
            raise PlatformError(f"The label of column {name} {too_long}. Export without --labels.")
        if column.stored_type.is_nested or column.stored_type.kind in ("string", "binary"):
            text = as_text(pl.col(name), column.stored_type)
            utf16_length = text.str.len_chars() + text.str.count_matches("[\U00010000-\U0010ffff]")
            limits.append(ValueLimit(name, utf16_length > MAX_CELL_LENGTH, f"the value {too_long}"))
    check_limits(limits, extract)


def _empty_workbook(extract: Extract, headers: Mapping[str, str]) -> tuple[dict[str, bytes], dict[str, int]]:
    """Its files, and the number of each style."""
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as book:
        sheet = book.add_worksheet(re.sub(r"[^\w-]", "_", extract.dataset_id)[:31])
        sheet.freeze_panes(1, 0)
        formats = {_HEADER: book.add_format({"bold": True})}
        for position, (name, column) in enumerate(extract.columns.items()):
            width = max(_WIDTHS.get(column.stored_type.kind, 20), min(len(headers[name]) + 2, 50))
            sheet.set_column(position, position, width)
            for code in number_formats(column.stored_type):
                formats[code] = formats.get(code) or book.add_format({"num_format": code})
        styles = {code: each._get_xf_index() for code, each in formats.items()}  # asking is what gets a style saved
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}, styles


def _rows(extract: Extract, headers: Mapping[str, str], styles: Mapping[str, int]) -> Iterator[bytes]:
    header = pl.DataFrame({name: [text] for name, text in headers.items()})
    yield _xml(header.select(text_cell(pl.col(name), styles[_HEADER]).alias(name) for name in headers), 1)
    cells = [cell(pl.col(name), column.stored_type, styles).alias(name) for name, column in extract.columns.items()]
    first = 2
    for block in extract.blocks():
        yield _xml(block.select(cells), first)
        first += block.height


def _xml(cells: pl.DataFrame, first: int) -> bytes:
    """A null has no cell."""
    number = pl.col("_row")
    elements = (
        pl.concat_str(enclose(f'<c r="{xl_col_to_name(position)}', number, '"'), name)
        for position, name in enumerate(cells.columns)
    )
    row = pl.concat_str(enclose('<row r="', number, '">'), *elements, pl.lit("</row>"), ignore_nulls=True)
    return join_rows(cells.with_row_index("_row", first).with_columns(number.cast(pl.String)), row)
