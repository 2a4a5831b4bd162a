"""Rows inside and below a table that are not data: totals, closing remarks and repeated headers.

Remarks below a table, such as footnotes: lines with one cell, after the last row.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.header import TableLayout, cell_kind
from dataset_platform.readers.layout.totals import (
    IS_TOTAL,
    LABEL_COLUMNS,
    STARTS_WITH_TOTAL,
    TOTAL_LABEL,
    SubtotalDetector,
    approximate_number,
    chunk_frame,
    is_amount,
    label_columns,
)
from dataset_platform.readers.parsed_file import ChunkReader, RawChunk
from dataset_platform.schema.columns import LINE

_SUMMARY = r"(?i)(?:average|mean|avg|moyenne|mittelwert|durchschnitt|count|min|max|median)\W*$"


def data_chunks(blocks: ChunkReader, layout: TableLayout, settings: Format) -> Iterator[RawChunk]:
    """The blocks as they are, or a rejection."""
    is_table = len(layout.headers) > 1
    last: deque[RawChunk] = deque(maxlen=2)
    count, inner = 0, SubtotalDetector(layout)
    if settings.skip_footer is None and len(layout.headers) > 2:
        blocks = partial(_without_footnotes, blocks, layout)
    for whole in blocks():
        if not whole.hints or _may_have_marks(whole, layout):
            block = chunk_frame(whole.as_text())
            if is_table and settings.header is not False and settings.header_rows is None:
                _check_no_repeated_header(block, layout)
            if is_table and settings.skip_footer != 0:
                inner.look_at(block)
        inner.count(whole)
        if len(whole.lines):
            last.append(whole)
        count += len(whole.lines)
        yield whole
    if is_table and settings.skip_footer != 0 and count > 1:
        ending = [last[-1]] if len(last[-1].lines) > 1 else last
        tail = pl.concat(chunk_frame(block.as_text()) for block in ending).tail(2)
        _check_last_row(tail, count, blocks, layout, settings.skip_footer or 0)
    if finding := inner.finding(blocks):
        raise Rejected(finding)


def has_no_totals_or_header(block: RawChunk, headers: list[str]) -> bool:
    """Whether no row is labelled as a total, or could be the header again."""
    if 0 in block.hints and block.hints[0].matches(headers[0]):
        return False
    labels = {n: pl.Series(column) for n, column in enumerate(block.columns[:LABEL_COLUMNS]) if n not in block.hints}
    has_total = any(column.str.contains(TOTAL_LABEL).any() for column in labels.values())
    return not has_total and not (0 in labels and labels[0].str.ends_with(headers[0]).any())


def ends_like_data(row: Sequence[str | None]) -> bool:
    """Whether `only_data` is sure to pass this last row of a file that `has_no_marks`."""
    filled = list(filter(None, row))
    words = list(islice((cell for cell in filled if cell_kind(cell) == "text" and not is_amount(cell)), 2))
    if len(filled) < 2 or (words and re.match(STARTS_WITH_TOTAL, words[0])):
        return False
    return len(words) > 1 or (row[0] is not None and row[0] not in words)


def _may_have_marks(block: RawChunk, layout: TableLayout) -> bool:
    """A usual value is no label of a total, and seldom a header."""
    if all(not layout.headers[n] or way.matches(layout.headers[n]) for n, way in block.hints.items()):
        return True
    labels = label_columns([pl.Series(column) for column in block.columns])
    return any(column.str.contains(TOTAL_LABEL).any() for n, column in enumerate(labels) if n not in block.hints)


def _check_no_repeated_header(block: pl.DataFrame, layout: TableLayout) -> None:
    for position, header in enumerate(layout.headers):
        if header:
            block = block.filter(block.to_series(position).str.strip_prefix("\ufeff") == header)
        if block.is_empty():
            return
    fix = "Split the file there, or state source.format.header_rows: 1 if this is data."
    raise Rejected(Finding("repeats the header", block[LINE][0], fix=fix))


def _check_last_row(tail: pl.DataFrame, count: int, blocks: ChunkReader, layout: TableLayout, skipped: int) -> None:
    *above, line_above = tail.row(0)
    *cells, line = tail.row(1)
    filled = {n: cell.strip() for n, cell in enumerate(cells) if cell and cell.strip()}
    words = {n: cell for n, cell in filled.items() if cell_kind(cell) == "text" and not is_amount(cell)}
    label, has_gaps = next(iter(words.values()), ""), len(filled) < sum(map(bool, above))

    def refuse(reason: str, value: str, rows: int = 1) -> Rejected:
        fix = f"State source.format.skip_footer: {skipped + rows} to pass over it, or 0 if it is data."
        return Rejected(Finding(reason, line, value=value, fix=fix))

    # Where a footer is stated, 0 is no way out, so a label alone is not enough.
    if re.match(IS_TOTAL, label) and (has_gaps or (len(words) == 1 and not skipped)):
        raise refuse("marks a totals row", label)
    stands_apart = line > line_above + 1 + sum(cell.count("\n") for cell in above if cell)
    follows_total = bool(re.match(IS_TOTAL, above[0] or ""))
    if follows_total and re.match(_SUMMARY, label):
        raise refuse("follows a totals row", label, 2)
    if list(filled) == list(words) == [0] and (0 in layout.non_text_columns or stands_apart or follows_total):
        raise refuse("looks like a remark below the table", label, 1 + follows_total)
    # Any other row that stands out is a total if its figures add up.
    is_unlabelled_or_odd = len(words) <= 1 and (has_gaps or words.keys() & layout.non_text_columns)
    sums = [n for n, cell in filled.items() if is_amount(cell)]
    if (
        sums
        and count > 2
        and (re.match(STARTS_WITH_TOTAL, label) or (is_unlabelled_or_odd and (0 not in filled or 0 in words)))
    ):
        as_text = map(RawChunk.as_text, blocks())
        totals = pl.concat(
            chunk_frame(block).select(approximate_number(pl.nth(n)).sum() for n in sums) for block in as_text
        ).sum()
        last = tail.tail(1).select(approximate_number(pl.nth(n)) for n in sums).row(0)
        adds_up = [bool(own) and abs(total - 2 * own) < 0.005 for total, own in zip(totals.row(0), last, strict=True)]
        if all(adds_up) or (any(adds_up) and re.match(STARTS_WITH_TOTAL, label)):
            raise refuse("is the sum of the values above it", filled[sums[adds_up.index(True)]])


MAX_FOOTNOTES = 100


def _without_footnotes(blocks: ChunkReader, layout: TableLayout) -> Iterator[RawChunk]:
    """Like a title, remarks that an empty line sets apart are passed over, and noted in the layout."""
    held: RawChunk | None = None
    was_short = False
    for block in blocks():
        is_short = len(block.lines) <= MAX_FOOTNOTES
        if held and is_short and not held.native and not block.native:
            held, block = held.as_text(), block.as_text()
            if was_short and len(held.lines) > 2 * MAX_FOOTNOTES:  # very long rows, which would fill the memory
                passed, held = _split(held, len(held.lines) - MAX_FOOTNOTES - 2)
                yield passed
            columns = [
                pl.concat([pl.Series(a), pl.Series(b)]) for a, b in zip(held.columns, block.columns, strict=True)
            ]
            block = RawChunk(
                columns, pl.concat([held.lines, block.lines]), malformed=[*held.malformed, *block.malformed]
            )
        elif held:
            yield held
        held, was_short = block, is_short
    if held:
        yield _trimmed(held.as_text(), layout)


def _split(block: RawChunk, rows: int) -> tuple[RawChunk, RawChunk]:
    first, second = (
        [row for row in block.malformed if (row.line < block.lines[rows]) == early] for early in (True, False)
    )
    return (
        RawChunk([column[:rows] for column in block.columns], block.lines[:rows], malformed=first),
        RawChunk([column[rows:] for column in block.columns], block.lines[rows:], malformed=second),
    )


def _trimmed(block: RawChunk, layout: TableLayout) -> RawChunk:
    size = min(len(block.lines), MAX_FOOTNOTES + 2)
    rows = list(zip(block.lines.tail(size), *(pl.Series(column).tail(size) for column in block.columns), strict=True))
    remarks = []
    while rows and sum(map(bool, rows[-1][1:])) == 1:
        line, *cells = rows.pop()
        remarks.append((line, next(filter(None, cells))))
    if not rows:
        return block
    kept = len(block.lines) - len(remarks)
    below = [row for row in block.malformed if row.line > rows[-1][0]]
    remarks = sorted([*remarks, *((row.line, row.text) for row in below)])
    if (
        not remarks
        or not all(row.is_one_field for row in below)
        or any(cell_kind(text) != "text" for _, text in remarks)
    ):
        return block
    if not any(" " in text.strip() for _, text in remarks):  # one word is a row whose other cells are empty
        return block
    (line, text), is_spaced = remarks[0], len(rows) > 1 and _leaves_gap(rows[-2], rows[-1][0])
    stands_apart = _leaves_gap(rows[-1], line) and not is_spaced
    is_prose = bool(below) or 0 in layout.non_text_columns or any(len(text.split()) > 3 for _, text in remarks)
    if stands_apart and is_prose:
        note = Finding("was taken for a remark and passed over", line, value=text, count=len(remarks))
        layout.notes[:] = [*(other for other in layout.notes if other != note), note]
        broken = [row for row in block.malformed if row.line < line]
        native = {position: cells.head(kept) for position, cells in block.native.items()}
        return replace(
            block, columns=[c[:kept] for c in block.columns], lines=block.lines[:kept], native=native, malformed=broken
        )
    if stands_apart or (
        len(remarks) > 1 and (0 in layout.non_text_columns or any(len(t.split()) > 5 for _, t in remarks))
    ):
        fix = f"State source.format.skip_footer: {len(remarks)} to pass over them, or 0 if they are data."
        raise Rejected(Finding("looks like the first of the remarks below the table", line, value=text, fix=fix))
    return block


def _leaves_gap(row: tuple[int, ...], next_line: int) -> bool:
    line, *cells = row
    return next_line > line + 1 + sum(str(cell).count("\n") for cell in cells if cell)
