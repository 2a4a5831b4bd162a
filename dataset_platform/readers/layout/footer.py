"""Classifies the rows inside and below a table's body, while its chunks stream past.

Only the first and last rows are looked at closely. A file is read a second time only if they suggest totals.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise, takewhile

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.body import DOUBT, PROFILE_ROWS, SAMPLE_ROWS, STRONG, Body, SampleRow
from dataset_platform.readers.layout.header import TableLayout, reject_several_tables
from dataset_platform.readers.layout.totals import find_totals, has_hinted_row, starts_with_total
from dataset_platform.readers.parsed_file import RawChunk, ReadChunks
from dataset_platform.schema.columns import LINE

MAX_FOOTNOTES = 100


def data_chunks(read_chunks: ReadChunks, layout: TableLayout, settings: Format) -> Iterator[RawChunk]:
    """The chunks below the header, without totals or footnotes. A rejection may come after the last chunk."""
    body = layout.body
    skipped = layout.skipped_footer
    if (end_line := layout.end_line) and settings.skip_footer:  # it counts from the end of the table, not of the file
        skipped = [*deque(takewhile(lambda row: row.line != layout.end_line, layout.all_rows()), settings.skip_footer)]
        end_line = skipped[0].line

    def frames() -> Iterator[pl.DataFrame]:
        return (chunk_frame(_without(chunk, [], end_line).as_text()) for chunk in read_chunks())

    totals = find_totals(body, frames(), tries_all=_has_early_totals(body)) if settings.skip_totals else []
    rejects_totals = body.width > 1 and settings.skip_totals is None and settings.skip_footer != 0
    held: deque[RawChunk] = deque()  # the chunks that may hold the footer
    row_count = 0
    has_hint = False
    for chunk in _reject_inner_headers((_without(chunk, [], end_line) for chunk in read_chunks()), layout, settings):
        row_count += len(chunk.lines)
        has_hint = has_hint or (rejects_totals and row_count > SAMPLE_ROWS and has_hinted_row(body, chunk_frame(chunk)))
        held.append(chunk)
        while sum(len(later.lines) + len(later.malformed) for later in list(held)[1:]) > MAX_FOOTNOTES:
            yield _without(held.popleft(), totals)

    tail = pl.concat([_as_frame([], body.width), *(chunk_frame(chunk.as_text()) for chunk in held)]).tail(SAMPLE_ROWS)
    if rejects_totals:
        is_short = row_count == len(tail)
        tries_all = is_short or _has_early_totals(body)
        ends = () if tries_all else (_as_frame(body.sample, body.width), tail.reverse())
        if has_hint or tries_all or any(starts_with_total(body, rows) for rows in ends):
            totals = find_totals(body, [tail] if is_short else frames(), tries_all=tries_all)
    malformed = {row.line: row for chunk in held for row in chunk.malformed[-MAX_FOOTNOTES:]}
    texts = [(line, [cell or "" for cell in cells]) for *cells, line in tail.tail(MAX_FOOTNOTES + 2).iter_rows()]
    # A malformed row is a remark if it has one field. Any other gets a width that the body cannot have.
    texts += [(line, [row.text] * (1 if row.is_one_field else body.width + 1)) for line, row in malformed.items()]
    rows = [SampleRow(line, line + "".join(cells).count("\n"), cells) for line, cells in sorted(texts)]
    footnotes = _footer(rows, layout, settings, row_count, totals) if body.width > 1 else []
    if skipped and settings.verify_footer:
        row = skipped[0]
        if body.compare(row, count=row_count, is_apart=row.line in _after_gaps([*rows, row])).weight < STRONG:
            with_row = chain(frames(), [_as_frame([row], body.width)])
            if row.line not in find_totals(body, with_row, tries_all=False, min_weight=STRONG):
                raise skipped_data(row)
    yield from (_without(chunk, totals + footnotes) for chunk in held)


def skipped_data(row: SampleRow) -> Rejected:
    fix = "If it is data, lower or remove source.format.skip_footer. If not, set verify_footer: false."
    return Rejected(Finding("looks like data, but skip_footer would drop it", row.line, fix=fix))


def repeated_headers(chunk: RawChunk, headers: list[str]) -> list[int]:
    """The lines that repeat the header. A hinted column has only values that match its hint, so seldom its header."""
    if not all(not headers[position] or hint.matches(headers[position]) for position, hint in chunk.hints.items()):
        return []
    if 0 not in chunk.hints and headers[0] and not pl.Series(chunk.columns[0]).str.ends_with(headers[0]).any():
        return []
    repeats = (pl.nth(at).str.strip_prefix("\ufeff") == header for at, header in enumerate(headers) if header)
    return chunk_frame(chunk.as_text()).filter(repeats)[LINE].to_list()


def chunk_frame(chunk: RawChunk) -> pl.DataFrame:
    columns = {str(position): column for position, column in enumerate(chunk.columns)}
    return pl.DataFrame({**columns, LINE: chunk.lines.cast(pl.Int64)})


def _reject_inner_headers(chunks: Iterable[RawChunk], layout: TableLayout, settings: Format) -> Iterator[RawChunk]:
    """Pass the chunks on. All rows are searched for tables after a run of ragged rows, or labels and an empty line."""
    looks_for_headers = layout.body.width > 1 and settings.header is not False and settings.header_rows is None
    looks_for_tables = looks_for_headers and not settings.table
    values = [pl.nth(position) for position, shape in layout.body.shapes.items() if shape in ("number", "date")]
    for chunk in chunks:
        may_start_table = any(b - a == 1 for a, b in pairwise(row.line for row in chunk.malformed))
        if values and not chunk.hints and len(chunk.lines) and chunk.lines[-1] - chunk.lines[0] >= len(chunk.lines):
            has_labels = pl.concat_str(values, ignore_nulls=True).str.contains(r"^\pL") & pl.nth(1).is_not_null()
            may_start_table |= chunk_frame(chunk).select(has_labels.any()).item()
        if looks_for_tables and may_start_table:
            reject_several_tables(layout.all_rows(), layout.header_line or layout.data_line)
            looks_for_tables = False
        if looks_for_headers and (lines := repeated_headers(chunk, layout.headers)):
            fix = "Split the file there, or set source.format.header_rows: 1 if this is data."
            raise Rejected(Finding("repeats the header", lines[0], fix=fix))
        yield chunk


def _footer(rows: list[SampleRow], layout: TableLayout, settings: Format, count: int, totals: list[int]) -> list[int]:
    """Note or reject the totals and the footer among the last of `count` rows. Returns the lines of the footnotes."""
    body = layout.body if len(rows) <= PROFILE_ROWS else Body(rows[-PROFILE_ROWS:], layout.body.width)
    after_gaps = _after_gaps(rows)
    footer: list[SampleRow] = []  # of the last rows that differ from the body at all, those from the first in doubt
    for above, row in reversed(list(pairwise(rows))) if settings.skip_footer != 0 else ():
        count -= len(row.cells) == body.width
        is_apart = row.line in after_gaps or (above.line in totals and "hint" in row.shapes)
        _, odd, gaps, weight = body.compare(row, count=0 if above.holds_count(count - 1) else count, is_apart=is_apart)
        is_total = row.line in totals or (settings.skip_totals is False and "hint" in row.shapes)
        # In a table that has its types, a row with only words in the place of values is invalid.
        has_words = row.is_all_text and any(body.shapes.get(position) in ("number", "date") for position in odd)
        is_invalid = has_words and weight == STRONG * len(odd) and not layout.is_first_load
        is_in_doubt = weight >= DOUBT and not is_invalid and (is_apart or len(row.cells) <= body.width)
        if (settings.skip_totals is None) if is_total else is_in_doubt:
            footer = rows[rows.index(row) :]
        elif not (weight or (gaps and after_gaps) or row.is_remark or is_total):
            break
    setting = f"source.format.skip_footer: {(settings.skip_footer or 0) + len(footer)}"
    if totals and not settings.skip_totals:
        fix = "Set source.format.skip_totals: true to leave out all totals, or false if they are data."
        fix += f" Or set {setting}." if footer and footer[0].line <= totals[0] else ""
        cells = (cell for row in (*layout.body.sample, *rows) if row.line == totals[0] for cell in row.cells if cell)
        reason = "marks a totals row, by its label or by the sum of other rows"
        raise Rejected(Finding(reason, totals[0], value=next(cells, None), fix=fix, count=len(totals)))
    notes = [Finding("was taken for a total and skipped", totals[0], count=len(totals))] if totals else []
    footer = [row for row in footer if row.line not in totals]
    are_remarks = all(row.is_remark for row in footer)
    is_apart = bool(footer) and footer[0].line in after_gaps
    texts = [next(filter(None, row.cells), "") for row in footer]
    is_certain = is_apart and are_remarks and " " in "".join(texts) and body.compare(footer[0]).weight >= DOUBT
    if is_certain:
        notes.append(Finding("was taken for a footnote and skipped", footer[0].line, value=texts[0], count=len(footer)))
    elif any(len(row.cells) == body.width for row in footer) or (len(footer) > 1 and (are_remarks or is_apart)):
        fix = f"Set {setting} to skip the rows from here on, or 0 if they are data."  # other ragged rows are invalid
        raise Rejected(Finding("looks like a footer below the table", footer[0].line, value=texts[0], fix=fix))
    layout.notes.extend(note for note in notes if note not in layout.notes)  # an earlier pass may have noted it
    return [row.line for row in footer] if is_certain else []


def _has_early_totals(body: Body) -> bool:
    """Whether the table is short or has totals among its first rows, so that every row is worth trying."""
    head = _as_frame(body.sample, body.width)
    return len(head) < SAMPLE_ROWS / 2 or bool(find_totals(body, [head], tries_all=True))


def _after_gaps(rows: list[SampleRow]) -> set[int]:
    """The lines that follow an empty one, unless most do."""
    lines = {row.line for above, row in pairwise(rows) if row.is_apart_from(above)}
    return lines if len(lines) <= max(1, len(rows) / 2) else set()


def _as_frame(rows: list[SampleRow], width: int) -> pl.DataFrame:
    columns = [pl.Series([row.cells[position] or None for row in rows], dtype=pl.String) for position in range(width)]
    return chunk_frame(RawChunk(columns, pl.Series([row.line for row in rows])))


def _without(chunk: RawChunk, lines: list[int], end_line: int | None = None) -> RawChunk:
    """The chunk without these lines, and without those from `end_line` on."""
    if not lines and not end_line:
        return chunk
    chunk = chunk.as_text()
    end = end_line or 2**31
    is_kept = ~chunk.lines.is_in(lines) & (chunk.lines < end)
    columns = [pl.Series(column).filter(is_kept) for column in chunk.columns]
    native = {position: is_native.filter(is_kept) for position, is_native in chunk.native.items()}
    malformed = [row for row in chunk.malformed if row.line < end and row.line not in lines]
    return replace(chunk, columns=columns, lines=chunk.lines.filter(is_kept), native=native, malformed=malformed)
