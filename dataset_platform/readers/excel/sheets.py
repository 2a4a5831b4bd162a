"""Turns a sheet's cells into a `ParsedFile`: applies the settings that select cells, and finds the table."""

from collections.abc import Iterator
from itertools import islice

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.readers.cells import clean_cells, has_values
from dataset_platform.readers.excel.workbook import MAX_EMPTY_CELLS, NO_CELLS, Cells
from dataset_platform.readers.layout.body import SAMPLE_ROWS, SampleRow
from dataset_platform.readers.layout.footer import data_chunks
from dataset_platform.readers.layout.header import find_layout
from dataset_platform.readers.parsed_file import (
    EMPTY_FILE,
    MAX_COLUMNS,
    KnownHeaders,
    ParsedFile,
    RawChunk,
    check_column_count,
)

CHUNK_CELLS = 500_000


def read_sheet(sheet: Cells, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    selected, columns = _select(sheet, settings)
    row_count = max(0, len(selected.rows) - (settings.skip_footer or 0))
    cells = selected.slice(0, row_count)
    sample = list(islice(_sample_rows(cells, columns), SAMPLE_ROWS))
    if not sample:
        return EMPTY_FILE
    layout = find_layout(sample, settings, known_headers, lambda: _sample_rows(cells, columns))
    if settings.skip_footer:
        layout.skipped_footer[:] = _sample_rows(selected.slice(row_count), columns)

    def chunks() -> Iterator[RawChunk]:
        chunk_rows = CHUNK_CELLS // len(columns) + 1
        for offset in range(int((cells.rows < layout.data_line).sum()), row_count, chunk_rows):
            yield _as_chunk(cells.slice(offset, chunk_rows), columns, settings)

    return ParsedFile(
        layout.headers,
        lambda: data_chunks(chunks, layout, settings),
        value_kind="cells",
        unit="sheet column" if settings.transpose else "row",
        dialect={"header row": layout.header_line},
        notes=layout.notes,
    )


def without_blank_rows(cells: Cells) -> Cells:
    return cells.filter(has_values(_text_frame(cells, list(cells.texts)))) if cells.texts else NO_CELLS


def _select(sheet: Cells, settings: Format) -> tuple[Cells, list[int]]:
    """The filled rows after `skip_rows`, `skip_columns` and `transpose`, and the columns to read from them."""
    used_columns = [column for column in sheet.texts if column >= settings.skip_columns]
    skip_rows = settings.skip_rows or 0
    texts = {column: sheet.texts[column] for column in used_columns}
    native = {column: sheet.native[column] for column in used_columns}
    cells = Cells(sheet.rows, texts, native).filter(sheet.rows > skip_rows)
    if not used_columns or cells.rows.is_empty():
        return NO_CELLS, []
    first_column = max(min(sheet.texts), settings.skip_columns)
    if settings.transpose:
        cells = _transposed(cells)
        first_column = max(sheet.rows[0] - 1, skip_rows)
    cells = without_blank_rows(cells)
    # Empty columns count, because a column without a header is named by its position. A stray cell's gap does not.
    columns = range(first_column, max(cells.texts, default=0) + 1)
    if len(columns) > MAX_COLUMNS or (len(columns) - len(cells.texts)) * len(cells.rows) > MAX_EMPTY_CELLS:
        return cells, list(cells.texts)
    return cells, list(columns)


def _transposed(cells: Cells) -> Cells:
    check_column_count(len(cells.rows))
    columns = (cells.rows - 1).to_list()
    texts = _text_frame(cells, list(cells.texts)).transpose()
    native = pl.DataFrame({str(column): is_native for column, is_native in cells.native.items()}).transpose()
    rows = pl.Series(list(cells.texts), dtype=pl.Int64) + 1
    return Cells(rows, dict(zip(columns, texts, strict=True)), dict(zip(columns, native, strict=True)))


def _text_frame(cells: Cells, columns: list[int]) -> pl.DataFrame:
    empty = pl.Series(dtype=pl.String).clear(len(cells.rows))
    return pl.DataFrame({str(position): cells.texts.get(column, empty) for position, column in enumerate(columns)})


def _sample_rows(cells: Cells, columns: list[int]) -> Iterator[SampleRow]:
    for number, texts in zip(cells.rows, _text_frame(cells, columns).iter_rows(), strict=True):
        yield SampleRow(number, number, [(text or "").strip() for text in texts])


def _as_chunk(cells: Cells, columns: list[int], settings: Format) -> RawChunk:
    native = {
        position: cells.native[column].rechunk()
        for position, column in enumerate(columns)
        if column in cells.native and cells.native[column].any()
    }
    texts = clean_cells(_text_frame(cells, columns).rechunk(), settings)
    return RawChunk(texts.get_columns(), cells.rows.rechunk(), native)
