"""Remarks below a table, such as footnotes: lines with one cell, after the last row."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout import TableLayout, cell_kind
from dataset_platform.readers.reading import ChunkReader, RawChunk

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
