"""The writer of Excel workbooks with one sheet. A value that Excel would change is written as text instead.

XlsxWriter makes only the empty workbook, because its cells take a call each, round doubles to 16 digits and cut long
text. The rows are rendered as XML by Polars, and streamed into the sheet.
"""

import io
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from dataset_platform.errors import PlatformError
from dataset_platform.exports.extract import Extract, ValueLimit, check_limits
from dataset_platform.exports.formats import ZipMember, zip_stream
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import as_text, enclose, join_rows, spell_infinity

MAX_ROWS = 1_048_575
"""Below the header."""
MAX_COLUMNS = 16_384
MAX_CELL_LENGTH = 32_767
"""In UTF-16 code units."""
MAX_DIGITS = 15
"""Significant digits that Excel keeps."""
MAX_NUMBER = 9.99999999999999e307
MIN_DATE = datetime(1900, 3, 1)
"""Excel has no earlier year, and takes 1900 for a leap year."""

_EXCEL_EPOCH = datetime(1899, 12, 30)
_ILLEGAL_IN_XML = [chr(code) for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n\r"]
_SHEET_PATH = "xl/worksheets/sheet1.xml"
_HEADER_STYLE = "header"
_COLUMN_WIDTHS = {"timestamp": 23, "timestamp_tz": 28, "boolean": 8, "date": 12, "integer": 12}

_Styles = Mapping[str, int]
"""The index of each style in the workbook, by its number format."""


def write_xlsx(extract: Extract, settings: ExportSettings) -> Iterator[bytes]:
    """Raises at once if the extract does not fit a sheet."""
    headers = {name: column.label if settings.labels else name for name, column in extract.columns.items()}
    _check_fits_sheet(extract, headers)
    files, styles = _empty_workbook(extract, headers)
    dimension = f'<dimension ref="A1:{xl_col_to_name(len(headers) - 1)}{extract.row_count + 1}"/>'
    empty_sheet = re.sub(rb"<dimension [^>]*>", dimension.encode(), files.pop(_SHEET_PATH))
    before_rows, after_rows = empty_sheet.split(b"<sheetData/>")

    def sheet() -> Iterator[bytes]:
        yield before_rows + b"<sheetData>"
        yield from _sheet_rows(extract, headers, styles)
        yield b"</sheetData>" + after_rows

    # Some spreadsheet programs refuse ZIP64. Measuring the sheet first avoids it where possible.
    sheet_size = sum(map(len, sheet()))
    members = [ZipMember(name, [data], len(data)) for name, data in files.items()]
    return zip_stream([*members, ZipMember(_SHEET_PATH, sheet(), sheet_size)])


def _check_fits_sheet(extract: Extract, headers: Mapping[str, str]) -> None:
    _check_count(extract, "rows", extract.row_count, MAX_ROWS, fix="Choose fewer batches")
    _check_count(extract, "columns", len(headers), MAX_COLUMNS, fix="Choose fewer columns")
    too_long = f"is longer than the {MAX_CELL_LENGTH:,} characters of a cell"
    limits = {}
    for name, column in extract.columns.items():
        if len(headers[name].encode("utf-16-le")) // 2 > MAX_CELL_LENGTH:
            raise PlatformError(f"The label of column {name} {too_long}. Export without labels.")
        if column.stored_type.is_nested or column.stored_type.kind in ("string", "binary"):
            limits[name] = ValueLimit(partial(_is_too_long, column.stored_type), f"the value {too_long}")
    check_limits(limits, extract)


def _is_too_long(column_type: ColumnType, values: pl.Expr) -> pl.Expr:
    text = as_text(values, column_type)
    utf16_length = text.str.len_chars() + text.str.count_matches("[\U00010000-\U0010ffff]")
    return utf16_length > MAX_CELL_LENGTH


def _check_count(extract: Extract, noun: str, count: int, limit: int, *, fix: str) -> None:
    if count > limit:
        raise PlatformError(
            f"{extract.dataset_id} has {count:,} {noun} to export, and a sheet holds {limit:,}. "
            f"Nothing was exported. {fix}, or use another format."
        )


def _empty_workbook(extract: Extract, headers: Mapping[str, str]) -> tuple[dict[str, bytes], _Styles]:
    """The files inside a workbook without rows, and its styles."""
    file = io.BytesIO()
    with Workbook(file, {"in_memory": True}) as workbook:
        sheet = workbook.add_worksheet(re.sub(r"[^\w-]", "_", extract.dataset_id)[:31])
        sheet.freeze_panes(1, 0)
        formats = {_HEADER_STYLE: workbook.add_format({"bold": True})}
        for position, (name, column) in enumerate(extract.columns.items()):
            width = max(_COLUMN_WIDTHS.get(column.stored_type.kind, 20), min(len(headers[name]) + 2, 50))
            sheet.set_column(position, position, width)
            for code in _number_formats(column.stored_type):
                if code not in formats:
                    formats[code] = workbook.add_format({"num_format": code})
        # XlsxWriter saves only the formats whose index has been asked for.
        styles = {code: cell_format._get_xf_index() for code, cell_format in formats.items()}
    with zipfile.ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}, styles


def _number_formats(column_type: ColumnType) -> list[str]:
    """Excel's format codes for the type. A timestamp has a second one, for fractions of a second."""
    match column_type.kind:
        case "integer" | "long" | "decimal":
            return [f"0.{'0' * column_type.scale}".rstrip(".")] if column_type.scale <= 30 else []
        case "date":
            return ["yyyy-mm-dd"]
        case "timestamp" | "timestamp_tz":
            zone = '" UTC"' if column_type.kind == "timestamp_tz" else ""
            return [f"yyyy-mm-dd hh:mm:ss{zone}", f"yyyy-mm-dd hh:mm:ss.000{zone}"]
    return []


def _sheet_rows(extract: Extract, headers: Mapping[str, str], styles: _Styles) -> Iterator[bytes]:
    header_row = pl.DataFrame({name: [text] for name, text in headers.items()})
    header_cells = [_text_cell(pl.col(name), styles[_HEADER_STYLE]).alias(name) for name in headers]
    yield _rows_xml(header_row.select(header_cells), first_row=1)
    cells = [_cell(pl.col(name), column.stored_type, styles).alias(name) for name, column in extract.columns.items()]
    first_row = 2
    for block in extract.blocks():
        yield _rows_xml(block.select(cells), first_row)
        first_row += block.height


def _rows_xml(cells: pl.DataFrame, first_row: int) -> bytes:
    """Puts its address in front of each cell, and the cells into rows. A null has no cell."""
    row_number = pl.col("_row")
    elements = [
        pl.concat_str(enclose(f'<c r="{xl_col_to_name(position)}', row_number, '"'), name)
        for position, name in enumerate(cells.columns)
    ]
    row = pl.concat_str(enclose('<row r="', row_number, '">'), *elements, pl.lit("</row>"), ignore_nulls=True)
    return join_rows(cells.with_row_index("_row", first_row).with_columns(row_number.cast(pl.String)), row)


def _cell(values: pl.Expr, column_type: ColumnType, styles: _Styles) -> pl.Expr:
    """The XML of each value's cell, from after its address to its end."""
    text = as_text(values, column_type)
    own_styles = [styles[code] for code in _number_formats(column_type)] or [0]
    style = own_styles[0]
    if column_type.kind == "boolean":
        return enclose(' t="b"><v>', values.cast(pl.Int8).cast(pl.String), "</v></c>")
    if column_type.kind in ("float", "double"):
        fits = (values == 0) | values.cast(pl.Float64).abs().is_between(sys.float_info.min, MAX_NUMBER)
        return pl.when(fits).then(_number_cell(text, style)).otherwise(_string_cell(spell_infinity(text)))
    if column_type.is_number:
        digits = text.str.strip_chars_end("0") if column_type.scale else text
        digit_count = digits.str.replace(".", "", literal=True).str.strip_chars_start("-0").str.len_bytes()
        return pl.when(digit_count <= MAX_DIGITS).then(_number_cell(text, style)).otherwise(_string_cell(text))
    if column_type.is_temporal:
        timestamp = values.cast(pl.Datetime("us")).dt.replace_time_zone(None)
        days = ((timestamp - _EXCEL_EPOCH).dt.total_milliseconds() / 86_400_000).cast(pl.String)
        is_whole_second = timestamp.dt.microsecond() == 0
        number = pl.when(is_whole_second).then(_number_cell(days, style)).otherwise(_number_cell(days, own_styles[-1]))
        fits = (timestamp >= MIN_DATE) & (timestamp.dt.microsecond() % 1000 == 0)
        return pl.when(fits).then(number).otherwise(_string_cell(text))
    return _text_cell(text)


def _text_cell(text: pl.Expr, style: int = 0) -> pl.Expr:
    """A string cell of any text. Characters that XML forbids get Excel's escape, as in _x0001_."""
    text = text.str.replace_many(["&", "<", ">", "\r"], ["&amp;", "&lt;", "&gt;", "&#13;"])
    # Text that looks like such an escape needs its first underscore escaped. "<" no longer occurs, so it marks those
    # underscores. It takes two passes, since two lookalikes may share an underscore.
    lookalike = rf"_(x[0-9A-Fa-f]{{4}}[_<{''.join(_ILLEGAL_IN_XML)}])"
    text = text.str.replace_all(lookalike, "<${1}").str.replace_all(lookalike, "<${1}")
    escapes = {"<": "_x005F_"} | {character: f"_x{ord(character):04X}_" for character in _ILLEGAL_IN_XML}
    return _string_cell(text.str.replace_many(escapes), style)


def _number_cell(digits: pl.Expr, style: int) -> pl.Expr:
    return enclose(f' s="{style}"><v>', digits, "</v></c>")


def _string_cell(escaped_text: pl.Expr, style: int = 0) -> pl.Expr:
    style_attribute = f' s="{style}"' if style else ""
    return enclose(f'{style_attribute} t="inlineStr"><is><t xml:space="preserve">', escaped_text, "</t></is></c>")
