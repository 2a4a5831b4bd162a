"""Fixed-width text, streamed. Positions count characters."""

from collections.abc import Iterator

import polars as pl

from dataset_platform.config.models.source import FixedWidthField, Format
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.cells import clean_cells
from dataset_platform.readers.parsed_file import MalformedRow, ParsedFile, RawChunk, check_column_count
from dataset_platform.schema.columns import LINE

_TEXT = pl.col("text")
_LINE_LENGTH_FIX = (
    "Mend the line or the layout, or state source.format.header, skip_rows or skip_footer if it is no data."
)


def read(content: ByteSource, settings: Format) -> ParsedFile:
    fields = [field for field in settings.fields if not field.is_filler]
    check_column_count(len(fields))
    first_line = (settings.skip_rows or 0) + (settings.header_rows or bool(settings.header)) + 1
    width = settings.fields[-1].end
    sample = text_file.split_lines(
        next(text_file.text_chunks(content, settings, first_line, text_file.SAMPLE_SIZE), "")
    )
    # Editors strip the spaces at the end of lines. Where they are still there, a short line has lost something.
    is_padded = any(line.endswith(" ") and line.strip() for line in sample)
    too_short = _TEXT.str.len_chars() < (fields[-1].end if is_padded else 0)
    too_short |= pl.any_horizontal([False, *(_ends_inside(field) for field in fields if field.kind == "NUMERIC")])
    too_long = _TEXT.str.strip_chars_end().str.len_chars() > width

    def blocks() -> Iterator[RawChunk]:
        line = first_line
        for piece in text_file.text_chunks(content, settings, first_line):
            rows = pl.DataFrame({"text": text_file.split_lines(piece)}, {"text": pl.String})
            rows = rows.with_columns(pl.int_range(line, line + rows.height).alias(LINE))
            line += rows.height
            rows = rows.filter(_TEXT.str.strip_chars(" \t\x1a\x0c") != "")
            broken = [
                MalformedRow(at, row, f"has {len(row)} characters where the layout has {width}", _LINE_LENGTH_FIX)
                for row, at in rows.filter(too_short | too_long).iter_rows()
            ]
            rows = rows.filter(~(too_short | too_long))
            cells = rows.select(_cell(field).alias(str(n)) for n, field in enumerate(fields))
            yield RawChunk.from_frame(clean_cells(cells, settings).with_columns(rows[LINE]), broken)

    return ParsedFile(
        [field.header for field in fields],
        blocks,
        numeric_columns=frozenset(n for n, field in enumerate(fields) if field.kind == "NUMERIC"),
        dialect={"encoding": settings.encoding, "layout": settings.layout, "width": width},
    )


def _cell(field: FixedWidthField) -> pl.Expr:
    cell = _TEXT.str.slice(field.start - 1, field.end - field.start + 1)
    if field.kind == "DATE":  # a date of zeros is how such files say that there is none
        cell = cell.str.replace(r"^[0 ./-]+$", "")
    return cell if field.kind == "ALPHANUMERIC" else cell.str.strip_chars()


def _ends_inside(field: FixedWidthField) -> pl.Expr:
    """A number that is padded on its left must reach the end of its field."""
    is_cut = _TEXT.str.len_chars().is_between(field.start, field.end - 1)
    return is_cut & _TEXT.str.slice(field.start - 1).str.contains(r"^(?: |0[0-9])")
