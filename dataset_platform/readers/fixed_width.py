"""Reads fixed-width text, streamed. Positions count characters, not bytes."""

from collections.abc import Iterator

import polars as pl

from dataset_platform.config.models.source import FixedWidthField, Format
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.cells import clean_cells
from dataset_platform.readers.layout.body import SAMPLE_ROWS, STRONG, Body, SampleRow
from dataset_platform.readers.layout.footer import skipped_data
from dataset_platform.readers.parsed_file import KnownHeaders, MalformedRow, ParsedFile, RawChunk
from dataset_platform.schema.columns import LINE

_TEXT = pl.col("text")
_LINE_LENGTH_FIX = "Fix the line or the layout. If it is not data, set source.format.header, skip_rows or skip_footer."


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    fields = [field for field in settings.fields if not field.is_filler]
    header_rows = settings.header_rows or (1 if settings.header else 0)
    first_line = (settings.skip_rows or 0) + header_rows + 1
    width = settings.fields[-1].end
    sample = next(text_file.text_chunks(source, settings, first_line, text_file.SAMPLE_SIZE), "")
    has_wrong_length = _has_wrong_length(fields, width, text_file.split_lines(sample))

    def check_footer(line: int, text: str) -> None:
        """Reject the file if `skip_footer` cuts off a record that directly follows the others."""
        lines = text_file.split_lines(text)[:1]
        if not lines or pl.DataFrame({"text": lines}).select(has_wrong_length).item():
            return
        above = [_sample_row(fields, 0, row) for row in text_file.split_lines(sample)[-SAMPLE_ROWS:]]
        footer = _sample_row(fields, line, lines[0])
        follows_gap = bool(above) and not above[-1].filled_count
        body = Body([row for row in above if row.filled_count], len(fields))
        evidence = body.compare(footer, count=line - first_line, is_apart=follows_gap)
        if settings.verify_footer and evidence.weight < STRONG:
            raise skipped_data(footer)

    def chunks() -> Iterator[RawChunk]:
        next_line = first_line
        for text in text_file.text_chunks(source, settings, first_line, on_footer=check_footer):
            rows = pl.DataFrame({"text": text_file.split_lines(text)}, {"text": pl.String})
            rows = rows.with_columns(pl.int_range(next_line, next_line + rows.height).alias(LINE))
            next_line += rows.height
            rows = rows.filter(_TEXT.str.strip_chars(" \t\x1a\x0c") != "")
            malformed = [
                MalformedRow(line, row, f"has {len(row)} characters where the layout has {width}", _LINE_LENGTH_FIX)
                for row, line in rows.filter(has_wrong_length).iter_rows()
            ]
            rows = rows.filter(~has_wrong_length)
            cells = rows.select(_cell(field).alias(str(position)) for position, field in enumerate(fields))
            yield RawChunk.from_frame(clean_cells(cells, settings).with_columns(rows[LINE]), malformed)

    return ParsedFile(
        [field.header for field in fields],
        chunks,
        numeric_columns=frozenset(position for position, field in enumerate(fields) if field.kind == "NUMERIC"),
        dialect={"encoding": settings.encoding, "layout": settings.layout, "width": width},
    )


def _sample_row(fields: list[FixedWidthField], line: int, text: str) -> SampleRow:
    return SampleRow(line, line, [text[field.start - 1 : field.end].strip() for field in fields])


def _cell(field: FixedWidthField) -> pl.Expr:
    cell = _TEXT.str.slice(field.start - 1, field.end - field.start + 1)
    if field.kind == "DATE":  # such files write a missing date as zeros
        cell = cell.str.replace(r"^[0 ./-]+$", "")
    return cell if field.kind == "ALPHANUMERIC" else cell.str.strip_chars()


def _has_wrong_length(fields: list[FixedWidthField], width: int, sample_lines: list[str]) -> pl.Expr:
    conditions = [_TEXT.str.strip_chars_end().str.len_chars() > width]
    conditions += [_ends_inside_number(field) for field in fields if field.kind == "NUMERIC"]
    # Editors strip trailing spaces. If the file still has them, a short line has lost something.
    if any(line.endswith(" ") and line.strip() for line in sample_lines):
        conditions.append(_TEXT.str.len_chars() < fields[-1].end)
    return pl.any_horizontal(conditions)


def _ends_inside_number(field: FixedWidthField) -> pl.Expr:
    """A number that is padded on its left must reach the end of its field."""
    ends_inside = _TEXT.str.len_chars().is_between(field.start, field.end - 1)
    return ends_inside & _TEXT.str.slice(field.start - 1).str.contains(r"^(?: |0[0-9])")
