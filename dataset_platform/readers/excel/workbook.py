"""Reads a sheet's cells as text that loses nothing, so that type inference can handle mixed columns."""

import io
import zipfile
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from itertools import chain
from typing import Any

import polars as pl
from python_calamine import CalamineError, CalamineWorkbook, CellError, PasswordError, SheetTypeEnum, SheetVisibleEnum

from dataset_platform.config import fast_paths
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.byte_source import rejecting_parser_errors
from dataset_platform.readers.parsed_file import check_column_count

MAX_CELLS = 100_000_000
"""A sheet's used rows times its used columns."""
MAX_EMPTY_CELLS = 4_000_000
"""The library allocates every cell between a sheet's corners. So many empty ones take about 200 MB."""
NOT_A_WORKBOOK = Finding(
    "is not a workbook, or is damaged or protected by a password",
    fix="If it is text under a workbook's name, set source.format.type. If it is HTML, save it as a workbook.",
)
TOO_SPARSE = Finding(
    "has a sheet whose cells are too far apart",
    fix="Delete the stray cells far below or to the right of the table.",
)
_TOO_LARGE = Finding(f"has a sheet that spans more than {MAX_CELLS:,} cells, the limit", fix="Save it as CSV.")
_TIME_OR_EARLY_DATE = "^(?:[0-9]{2}:|1[0-8][0-9]{2}-|190[0-4]-)"
_HEADER_ROWS = 100
_NATIVE_TYPES = {int, float, bool, date, datetime}


@dataclass(frozen=True)
class Cells:
    """The cells of a sheet, or of some of its rows. Only the rows and columns that are used take memory."""

    rows: pl.Series
    """The rows' numbers, from 1."""
    texts: Mapping[int, pl.Series]
    """By column, from 0."""
    native: Mapping[int, pl.Series]
    """By column, which cells are numbers, dates or booleans."""

    def filter(self, is_kept: pl.Series) -> "Cells":
        if is_kept.all():
            return self
        return self._map(lambda values: values.filter(is_kept))

    def slice(self, offset: int, length: int | None = None) -> "Cells":
        return self._map(lambda values: values.slice(offset, length))

    def _map(self, function: Callable[[pl.Series], pl.Series]) -> "Cells":
        texts = {column: function(text) for column, text in self.texts.items()}
        native = {column: function(is_native) for column, is_native in self.native.items()}
        return Cells(function(self.rows), texts, native)


NO_CELLS = Cells(pl.Series(dtype=pl.Int64), {}, {})


@dataclass(frozen=True)
class UsedLines:
    """The rows, from 1, and the columns, from 0, that have cells. A sparse sheet is read without the others."""

    rows: list[int]
    columns: list[int]

    @classmethod
    def of(cls, rows: Iterable[int], columns: Iterable[int], file_size: int) -> "UsedLines":
        """Rejects cells that are too sparse even without the empty rows and columns."""
        used = cls(sorted(set(rows)), sorted(set(columns)))
        if len(used.rows) * len(used.columns) > MAX_EMPTY_CELLS + file_size:
            raise Rejected(TOO_SPARSE)
        return used

    def rows_before(self, row: int) -> int:
        return bisect_left(self.rows, row)

    def columns_before(self, column: int) -> int:
        return bisect_left(self.columns, column)

    def restore(self, cells: Cells) -> Cells:
        """Put cells that were moved together back in their places."""
        texts = {self.columns[column]: text for column, text in cells.texts.items()}
        native = {self.columns[column]: is_native for column, is_native in cells.native.items()}
        return Cells(pl.Series(self.rows, dtype=pl.Int64).gather(cells.rows - 1), texts, native)


class Workbook:
    """A workbook as the library reads it. Each format's subclass corrects what the library would misread."""

    def __init__(self, data: bytes, used: UsedLines | None = None) -> None:
        """`used` is given if the cells in `data` have been moved together."""
        self._used = used
        self._library = open_with_library(data)
        self.sheet_names = self._library.sheet_names
        if not self.sheet_names:  # the library reads a damaged list of sheets as an empty one
            raise Rejected(NOT_A_WORKBOOK)
        self.visible_sheet_names = [
            sheet.name
            for sheet in self._library.sheets_metadata
            if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible
        ]

    def read(self, name: str) -> Cells:
        """All cells of a sheet."""
        return self._read_rows(name)

    def sample(self, row_count: int) -> dict[str, Cells]:
        """The first rows of each visible sheet, unchecked."""
        return {name: self._read_rows(name, row_count) for name in self.visible_sheet_names}

    def _read_rows(self, name: str, row_count: int | None = None) -> Cells:
        cells = read_cells(self._library, name, row_count)
        return self._used.restore(cells) if self._used else cells


def open_with_library(data: bytes) -> CalamineWorkbook:
    with rejecting_parser_errors(explain_workbook_error):
        return CalamineWorkbook.from_filelike(io.BytesIO(data))


def zipped(members: Mapping[str, bytes]) -> bytes:
    """A new zip, not compressed. The library refuses some that others read, as when an entry has two times."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def explain_workbook_error(error: BaseException) -> Finding:
    """The finding for a library's failure to read a workbook."""
    if isinstance(error, PasswordError):
        return Finding("is protected by a password")
    if isinstance(error, CalamineError) and "limit" in str(error).lower():
        return TOO_SPARSE
    return NOT_A_WORKBOOK


def read_cells(library: CalamineWorkbook, name: str, row_count: int | None = None) -> Cells:
    """The cells that the library finds in a sheet, or in its first rows."""
    with rejecting_parser_errors(explain_workbook_error):
        sheet = library.get_sheet_by_name(name, load_merged_cells=False)
        if sheet.start is None:
            return NO_CELLS
        # One flat list: lists of rows that stay alive make Python's garbage collector visit every cell.
        values = list(chain.from_iterable(sheet.to_python(nrows=row_count, preserve_errors=True, empty_as_none=True)))
    first_row, first_column = sheet.start
    texts = {}
    native = {}
    for position in range(sheet.width):
        text, is_native = column_text(values[position :: sheet.width])
        if text.count():
            texts[first_column + position] = text
            native[first_column + position] = is_native
    rows = pl.int_range(len(values) // sheet.width, eager=True) + first_row + 1
    return Cells(rows, texts, native)


def concat(blocks: Sequence[Cells]) -> Cells:
    """Join the blocks of one sheet."""
    columns = sorted({column for block in blocks for column in block.texts})
    check_column_count(len(columns))
    if not columns:
        return NO_CELLS
    rows = pl.concat(block.rows for block in blocks)
    if len(rows) * len(columns) > MAX_CELLS:
        raise Rejected(_TOO_LARGE)
    frames = [
        pl.DataFrame(
            {"row": block.rows}
            | {f"text {column}": text for column, text in block.texts.items()}
            | {f"native {column}": is_native for column, is_native in block.native.items()}
        )
        for block in blocks
    ]
    frame = pl.concat(frames, how="diagonal")
    if not (rows.diff() > 0).all():  # some programs write rows out of order, or a row in parts
        frame = frame.group_by("row").agg(pl.col("^text .*$").drop_nulls().last(), pl.col("^native .*$").any())
        frame = frame.sort("row")
    texts = {column: frame[f"text {column}"] for column in columns}
    native = {column: frame[f"native {column}"].fill_null(False) for column in columns}
    return Cells(frame["row"], texts, native)


def may_have_negative_dates(cells: Cells) -> bool:
    """Whether a cell looks like what the library makes of a negative date, in either date system."""
    return any(text.str.contains(_TIME_OR_EARLY_DATE).any() for text in cells.texts.values())


def check_negative_cells(cells: Cells, negative: Iterable[tuple[int, int]]) -> None:
    """Reject the sheet if the library has read a negative number, given by row and column, as a date or a time."""
    frame = pl.DataFrame(list(negative), dict.fromkeys(["row", "column"], pl.Int64), orient="row")
    for (column,), group in frame.group_by("column", maintain_order=True):
        if column not in cells.texts:  # the library did not find the cell where the file has it
            raise Rejected(NOT_A_WORKBOOK)
        is_misread = cells.rows.is_in(group["row"].implode()) & cells.texts[column].str.contains("^[0-9]+[-:]")
        if is_misread.any():
            cell = f"{column_letters(column)}{cells.rows.filter(is_misread)[0]}"
            reason = f"cell {cell} is a negative date or time, which a sheet cannot show"
            raise Rejected(Finding(reason, fix="Save it as text, or with a number format."))


def column_letters(column: int) -> str:
    """A for 0, and AA for 26."""
    rest, last = divmod(column, 26)
    return (column_letters(rest - 1) if rest else "") + chr(ord("A") + last)


def column_text(values: Sequence[Any]) -> tuple[pl.Series, pl.Series]:
    """A column's text, and which of its cells are native."""
    cell_types = set(map(type, values)) - {type(None)}
    if len(cell_types) > 1 and len(values) > 4 * _HEADER_ROWS:  # a header must not keep the rest off the fast path
        body_types = set(map(type, values[_HEADER_ROWS:])) - {type(None)}
        if body_types != cell_types:
            texts, native = zip(column_text(values[:_HEADER_ROWS]), column_text(values[_HEADER_ROWS:]), strict=True)
            return pl.concat(texts), pl.concat(native)
    text = _uniform_column_text(values, cell_types) if fast_paths.are_enabled() else None
    if text is None:
        text = pl.Series([_TO_TEXT[type(cell)](cell) for cell in values], dtype=pl.String)
    if cell_types <= _NATIVE_TYPES:
        return text, text.is_not_null()
    if cell_types.isdisjoint(_NATIVE_TYPES):
        return text, pl.repeat(False, len(text), eager=True)
    return text, pl.Series([type(cell) in _NATIVE_TYPES for cell in values])


def cell_text(cell: Any) -> str | None:
    return _TO_TEXT[type(cell)](cell)


def _uniform_column_text(cells: Sequence[Any], cell_types: set[type]) -> pl.Series | None:
    """A fast path: what `cell_text` gives, for a whole column of one type at once. None for any other column."""
    if cell_types <= {str}:
        return pl.Series(cells, dtype=pl.String)
    if cell_types == {bool}:
        return pl.Series(cells, dtype=pl.Boolean).cast(pl.String)
    if cell_types <= {date, datetime}:
        return pl.Series([cell and cell.isoformat() for cell in cells]).str.replace("T", " ", literal=True)
    if cell_types != {float}:
        return None
    numbers = pl.Series(cells, dtype=pl.Float64)
    magnitude = numbers.abs()
    if not ((magnitude < 2.0**53) & ((magnitude >= 1e-4) | (magnitude == 0))).all():
        return None  # Polars and Python write exponents differently
    is_whole = numbers == numbers.floor()
    as_integers = numbers.cast(pl.Int64).cast(pl.String)
    return as_integers if is_whole.all() else as_integers.zip_with(is_whole, numbers.cast(pl.String))


def _number_text(value: float) -> str:
    return str(int(value)) if value.is_integer() and abs(value) < 2**53 else repr(value)


def _duration_text(value: timedelta) -> str:
    """As a sheet shows it: 255:10:10."""
    sign = "-" if value < timedelta() else ""
    hours, rest = divmod(abs(value), timedelta(hours=1))
    minutes_and_seconds = (datetime.min + rest).time().isoformat().removeprefix("00")
    return f"{sign}{hours:02}{minutes_and_seconds}"


_TO_TEXT: dict[type, Callable[[Any], str | None]] = {
    type(None): lambda _: None,
    str: str,
    int: str,
    float: _number_text,
    bool: lambda value: "true" if value else "false",
    date: date.isoformat,
    datetime: lambda value: value.isoformat(" "),
    time: time.isoformat,
    timedelta: _duration_text,
    CellError: lambda error: error.value,
}
