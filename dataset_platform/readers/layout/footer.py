"""Finds the rows inside and below a table that are not data, while its chunks stream past.

Footnotes after an empty line are skipped. Any other footnote, a totals row or a repeated header rejects the file.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.header import TableLayout, cell_kind
from dataset_platform.readers.layout.totals import (
    IS_TOTAL,
    LABEL_COLUMNS,
    STARTS_WITH_TOTAL,
    SUM_TOLERANCE,
    TOTAL_LABEL,
    SubtotalDetector,
    approximate_number,
    chunk_frame,
    is_amount,
    label_columns,
)
from dataset_platform.readers.parsed_file import RawChunk, ReadChunks
from dataset_platform.schema.columns import LINE

MAX_FOOTNOTES = 100
_SUMMARY_LABEL = r"(?i)(?:average|mean|avg|moyenne|mittelwert|durchschnitt|count|min|max|median)\W*$"


def data_chunks(read_chunks: ReadChunks, layout: TableLayout, settings: Format) -> Iterator[RawChunk]:
    """The chunks below the header, without footnotes. A rejection may come as late as after the last chunk."""
    width = len(layout.headers)
    looks_for_headers = width > 1 and settings.header is not False and settings.header_rows is None
    looks_for_totals = width > 1 and settings.skip_footer != 0
    if settings.skip_footer is None and width > 2:
        read_chunks = partial(_without_footnotes, read_chunks, layout)
    subtotals = SubtotalDetector(layout)
    last_chunks: deque[RawChunk] = deque(maxlen=2)
    row_count = 0
    for chunk in read_chunks():
        if not chunk.hints or _may_have_totals_or_header(chunk, layout):
            rows = chunk_frame(chunk.as_text())
            if looks_for_headers:
                _reject_repeated_header(rows, layout)
            if looks_for_totals:
                subtotals.collect_labelled_rows(rows)
        subtotals.count_nulls(chunk)
        if len(chunk.lines):
            last_chunks.append(chunk)
        row_count += len(chunk.lines)
        yield chunk
    if looks_for_totals and row_count > 1:
        ending = [last_chunks[-1]] if len(last_chunks[-1].lines) > 1 else last_chunks
        last_rows = pl.concat(chunk_frame(chunk.as_text()) for chunk in ending).tail(2)
        _reject_footer_row(last_rows, row_count, read_chunks, layout, settings.skip_footer or 0)
    if finding := subtotals.finding(read_chunks):
        raise Rejected(finding)


def has_no_totals_or_header(chunk: RawChunk, headers: list[str]) -> bool:
    """Whether surely no row is labelled as a total or repeats the header."""
    if 0 in chunk.hints and chunk.hints[0].matches(headers[0]):
        return False
    text_columns = {
        position: pl.Series(column)
        for position, column in enumerate(chunk.columns[:LABEL_COLUMNS])
        if position not in chunk.hints
    }
    if any(column.str.contains(TOTAL_LABEL).any() for column in text_columns.values()):
        return False
    return 0 not in text_columns or not text_columns[0].str.ends_with(headers[0]).any()


def ends_like_data(row: Sequence[str | None]) -> bool:
    """Whether `data_chunks` surely accepts this last row, in a file that `has_no_totals_or_header`."""
    filled = list(filter(None, row))
    labels = list(islice(filter(_is_label, filled), 2))
    if len(filled) < 2 or (labels and re.match(STARTS_WITH_TOTAL, labels[0])):
        return False
    return len(labels) > 1 or (row[0] is not None and row[0] not in labels)


def _is_label(cell: str) -> bool:
    return cell_kind(cell) == "text" and not is_amount(cell)


def _may_have_totals_or_header(chunk: RawChunk, layout: TableLayout) -> bool:
    """For a chunk with hinted columns, whose values are never a label, and seldom look like their header."""
    headers = layout.headers
    if all(not headers[position] or hint.matches(headers[position]) for position, hint in chunk.hints.items()):
        return True
    columns = label_columns([pl.Series(column) for column in chunk.columns])
    return any(
        column.str.contains(TOTAL_LABEL).any() for position, column in enumerate(columns) if position not in chunk.hints
    )


def _reject_repeated_header(rows: pl.DataFrame, layout: TableLayout) -> None:
    for position, header in enumerate(layout.headers):
        if header:
            rows = rows.filter(rows.to_series(position).str.strip_prefix("\ufeff") == header)
        if rows.is_empty():
            return
    fix = "Split the file there, or set source.format.header_rows: 1 if this is data."
    raise Rejected(Finding("repeats the header", rows[LINE][0], fix=fix))


def _reject_footer_row(
    last_rows: pl.DataFrame, row_count: int, read_chunks: ReadChunks, layout: TableLayout, skip_footer: int
) -> None:
    """Reject the file if the second of its last two rows is a total or a footnote."""
    *cells_above, line_above = last_rows.row(0)
    *cells, line = last_rows.row(1)
    filled = {position: cell.strip() for position, cell in enumerate(cells) if cell and cell.strip()}
    labels = {position: cell for position, cell in filled.items() if _is_label(cell)}
    label = next(iter(labels.values()), "")
    has_fewer_cells = len(filled) < sum(map(bool, cells_above))

    def rejection(reason: str, value: str, footer_rows: int = 1) -> Rejected:
        fix = f"Set source.format.skip_footer: {skip_footer + footer_rows} to skip it, or 0 if it is data."
        return Rejected(Finding(reason, line, value=value, fix=fix))

    # If a footer is being skipped already, the user cannot answer with 0. So a label alone is not enough then.
    if re.match(IS_TOTAL, label) and (has_fewer_cells or (len(labels) == 1 and not skip_footer)):
        raise rejection("marks a totals row", label)
    follows_total = bool(re.match(IS_TOTAL, cells_above[0] or ""))
    if follows_total and re.match(_SUMMARY_LABEL, label):
        raise rejection("follows a totals row", label, footer_rows=2)
    has_only_first_label = list(filled) == [0] and 0 in labels
    follows_gap = _has_gap_after((line_above, *cells_above), line)
    if has_only_first_label and (0 in layout.non_text_columns or follows_gap or follows_total):
        raise rejection("looks like a footnote below the table", label, footer_rows=2 if follows_total else 1)

    # Any other row that stands out is a total if its amounts add up.
    starts_with_total = bool(re.match(STARTS_WITH_TOTAL, label))
    is_irregular = has_fewer_cells or not layout.non_text_columns.isdisjoint(labels)
    stands_out = is_irregular and len(labels) <= 1 and (0 not in filled or 0 in labels)
    amounts = [position for position, cell in filled.items() if is_amount(cell)]
    if amounts and row_count > 2 and (starts_with_total or stands_out):
        is_sum = _is_sum_of_rows_above(last_rows.tail(1), amounts, read_chunks)
        if all(is_sum) or (any(is_sum) and starts_with_total):
            raise rejection("is the sum of the values above it", filled[amounts[is_sum.index(True)]])


def _is_sum_of_rows_above(last_row: pl.DataFrame, positions: list[int], read_chunks: ReadChunks) -> list[bool]:
    """For each of these columns. It takes another pass over the file."""
    numbers = [approximate_number(pl.nth(position)) for position in positions]
    chunk_sums = (chunk_frame(chunk.as_text()).select(number.sum() for number in numbers) for chunk in read_chunks())
    sums_with_last_row = pl.concat(chunk_sums).sum().row(0)
    return [
        bool(last) and abs(total - 2 * last) < SUM_TOLERANCE
        for total, last in zip(sums_with_last_row, last_row.select(numbers).row(0), strict=True)
    ]


def _without_footnotes(read_chunks: ReadChunks, layout: TableLayout) -> Iterator[RawChunk]:
    """Hold one chunk back, since only the last can have footnotes. A short chunk joins it, as they may span both."""
    held: RawChunk | None = None
    was_short = False
    for chunk in read_chunks():
        is_short = len(chunk.lines) <= MAX_FOOTNOTES
        if held and is_short and not held.native and not chunk.native:
            held = held.as_text()
            if was_short and len(held.lines) > 2 * MAX_FOOTNOTES:  # very long rows, which would fill the memory
                released, held = _split_chunk(held, len(held.lines) - MAX_FOOTNOTES - 2)
                yield released
            chunk = _join_chunks(held, chunk.as_text())
        elif held:
            yield held
        held = chunk
        was_short = is_short
    if held:
        yield _drop_footnotes(held.as_text(), layout)


def _split_chunk(chunk: RawChunk, row_count: int) -> tuple[RawChunk, RawChunk]:
    boundary = chunk.lines[row_count]
    head = RawChunk(
        [column[:row_count] for column in chunk.columns],
        chunk.lines[:row_count],
        malformed=[row for row in chunk.malformed if row.line < boundary],
    )
    tail = RawChunk(
        [column[row_count:] for column in chunk.columns],
        chunk.lines[row_count:],
        malformed=[row for row in chunk.malformed if row.line >= boundary],
    )
    return head, tail


def _join_chunks(first: RawChunk, second: RawChunk) -> RawChunk:
    columns = [
        pl.concat([pl.Series(head), pl.Series(tail)]) for head, tail in zip(first.columns, second.columns, strict=True)
    ]
    return RawChunk(columns, pl.concat([first.lines, second.lines]), malformed=[*first.malformed, *second.malformed])


def _drop_footnotes(chunk: RawChunk, layout: TableLayout) -> RawChunk:
    """Footnotes are the final lines that hold one text each. They are noted in the layout."""
    tail_size = min(len(chunk.lines), MAX_FOOTNOTES + 2)
    tail_columns = [pl.Series(column).tail(tail_size) for column in chunk.columns]
    rows = list(zip(chunk.lines.tail(tail_size), *tail_columns, strict=True))
    footnotes = []
    while rows and sum(map(bool, rows[-1][1:])) == 1:
        line, *cells = rows.pop()
        footnotes.append((line, next(filter(None, cells))))
    if not rows:
        return chunk
    data_row_count = len(chunk.lines) - len(footnotes)
    last_data_line = rows[-1][0]
    malformed_below = [row for row in chunk.malformed if row.line > last_data_line]
    footnotes = sorted([*footnotes, *((row.line, row.text) for row in malformed_below)])
    texts = [text for _, text in footnotes]
    if not all(row.is_one_field for row in malformed_below) or any(cell_kind(text) != "text" for text in texts):
        return chunk
    if not any(" " in text.strip() for text in texts):  # a single word is a row whose other cells are empty
        return chunk

    first_line, first_text = footnotes[0]
    is_double_spaced = len(rows) > 1 and _has_gap_after(rows[-2], last_data_line)
    follows_gap = _has_gap_after(rows[-1], first_line) and not is_double_spaced
    is_under_non_text = 0 in layout.non_text_columns
    max_words = max(len(text.split()) for text in texts)
    if follows_gap and (malformed_below or is_under_non_text or max_words > 3):
        note = Finding("was taken for a footnote and skipped", first_line, value=first_text, count=len(footnotes))
        if note not in layout.notes:  # an earlier pass may have noted it
            layout.notes.append(note)
        return replace(
            chunk,
            columns=[column[:data_row_count] for column in chunk.columns],
            lines=chunk.lines[:data_row_count],
            native={position: is_native.head(data_row_count) for position, is_native in chunk.native.items()},
            malformed=[row for row in chunk.malformed if row.line < first_line],
        )
    if follows_gap or (len(footnotes) > 1 and (is_under_non_text or max_words > 5)):
        reason = "looks like the first of the footnotes below the table"
        fix = f"Set source.format.skip_footer: {len(footnotes)} to skip them, or 0 if they are data."
        raise Rejected(Finding(reason, first_line, value=first_text, fix=fix))
    return chunk


def _has_gap_after(row: tuple[Any, ...], next_line: int) -> bool:
    """Whether an empty line separates the next line from a row, given as its line number and its cells."""
    line: int = row[0]
    line_ends_in_cells = sum(str(cell).count("\n") for cell in row[1:] if cell)
    return next_line > line + line_ends_in_cells + 1
