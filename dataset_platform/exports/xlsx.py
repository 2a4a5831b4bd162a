"""Values as the XML of a sheet's cells. One that Excel would change becomes text instead.

A workbook of one sheet.

XlsxWriter makes it empty, and the rows are streamed into it: its own cells take a call each, round doubles to 16 digits
and cut long text.
"""

import io
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping
from datetime import datetime

import polars as pl
from xlsxwriter import Workbook
from xlsxwriter.utility import xl_col_to_name

from dataset_platform.errors import PlatformError
from dataset_platform.exports.extract import Extract, ValueLimit, check_limits
from dataset_platform.exports.settings import ExportSettings
from dataset_platform.exports.streams import ZipMember, zip_stream
from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import as_text, enclose, join_rows, spell_infinity

DIGITS = 15
GREATEST = 9.99999999999999e307
FIRST_DAY = datetime(1900, 3, 1)
"""Excel has no earlier year, and takes 1900 for a leap year."""
_DAY_ZERO = datetime(1899, 12, 30)
_NOT_IN_XML = [chr(code) for code in (*range(32), 0xFFFE, 0xFFFF) if chr(code) not in "\t\n\r"]


def number_formats(column_type: ColumnType) -> list[str]:
    """A timestamp has a second one, for fractions of a second."""
    match column_type.kind:
        case "integer" | "long" | "decimal":
            return [f"0.{'0' * column_type.scale}".rstrip(".")] if column_type.scale <= 30 else []
        case "date":
            return ["yyyy-mm-dd"]
        case "timestamp" | "timestamp_tz":
            zone = '" UTC"' if column_type.kind == "timestamp_tz" else ""
            return [f"yyyy-mm-dd hh:mm:ss{zone}", f"yyyy-mm-dd hh:mm:ss.000{zone}"]
    return []


def cell(values: pl.Expr, column_type: ColumnType, styles: Mapping[str, int]) -> pl.Expr:
    """What follows the cell's address in its element."""
    text = as_text(values, column_type)
    style, *finer = [styles[each] for each in number_formats(column_type)] or [0]
    if column_type.kind == "boolean":
        return enclose(' t="b"><v>', values.cast(pl.Int8).cast(pl.String), "</v></c>")
    if column_type.kind in ("float", "double"):
        fits = (values == 0) | values.cast(pl.Float64).abs().is_between(sys.float_info.min, GREATEST)
        return pl.when(fits).then(_number(text, style)).otherwise(_string(spell_infinity(text)))
    if column_type.is_number:
        digits = text.str.strip_chars_end("0") if column_type.scale else text
        count = digits.str.replace(".", "", literal=True).str.strip_chars_start("-0").str.len_bytes()
        return pl.when(count <= DIGITS).then(_number(text, style)).otherwise(_string(text))
    if column_type.is_temporal:
        moment = values.cast(pl.Datetime("us")).dt.replace_time_zone(None)
        days = ((moment - _DAY_ZERO).dt.total_milliseconds() / 86_400_000).cast(pl.String)
        number = pl.when(moment.dt.microsecond() == 0).then(_number(days, style))
        fits = (moment >= FIRST_DAY) & (moment.dt.microsecond() % 1000 == 0)
        return (
            pl.when(fits).then(number.otherwise(_number(days, finer[0] if finer else style))).otherwise(_string(text))
        )
    return text_cell(text)


def text_cell(text: pl.Expr, style: int = 0) -> pl.Expr:
    text = text.str.replace_many(["&", "<", ">", "\r"], ["&amp;", "&lt;", "&gt;", "&#13;"])
    # Text that looks like the escape _x0001_ has its underscore escaped. Twice, since two may share one.
    lookalike = rf"_(x[0-9A-Fa-f]{{4}}[_<{''.join(_NOT_IN_XML)}])"
    text = text.str.replace_all(lookalike, "<${1}").str.replace_all(lookalike, "<${1}")
    escapes = {"<": "_x005F_"} | {character: f"_x{ord(character):04X}_" for character in _NOT_IN_XML}
    return _string(text.str.replace_many(escapes), style)


def _number(digits: pl.Expr, style: int) -> pl.Expr:
    return enclose(f' s="{style}"><v>', digits, "</v></c>")


def _string(text: pl.Expr, style: int = 0) -> pl.Expr:
    styled = f' s="{style}"' if style else ""
    return enclose(f'{styled} t="inlineStr"><is><t xml:space="preserve">', text, "</t></is></c>")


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
