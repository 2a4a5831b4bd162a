"""Streams a table's chunks, and classifies the rows below its body: totals, footers and footnotes.

Only the first and last rows are looked at closely. A file is read a second time only if they suggest totals.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain, pairwise, takewhile

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.layout.body import DOUBT, PROFILE_ROWS, SAMPLE_ROWS, STRONG, Body, SampleRow, after_gaps
from dataset_platform.readers.layout.header import TableLayout
from dataset_platform.readers.layout.inner_rows import InnerRows, chunk_frame
from dataset_platform.readers.layout.totals import Totals, find_totals, has_hinted_row, starts_with_total
from dataset_platform.readers.parsed_file import RawChunk, ReadChunks

MAX_FOOTNOTES = 100
_TOTALS_ARE_DATA = Choice("These rows are data", {"skip_totals": False})


def data_chunks(read_chunks: ReadChunks, layout: TableLayout, settings: Format) -> Iterator[RawChunk]:
    """The chunks below the header, with only the records. A rejection may come after the last chunk."""
    body = layout.body
    end_line = layout.end_line
    cut_off = layout.skipped_footer
    if end_line and settings.skip_footer:  # it counts from the end of the table, not of the file
        cut_off = [*deque(takewhile(lambda row: row.line != layout.end_line, layout.all_rows()), settings.skip_footer)]
        end_line = cut_off[0].line

    def frames() -> Iterator[pl.DataFrame]:
        return (chunk_frame(_without(chunk, [], end_line).as_text()) for chunk in read_chunks())

    # Totals that stand above the last rows can be left out only if they are known before the rows pass.
    looks_for_totals = body.width > 1 and settings.skip_totals is None and settings.skip_footer != 0
    is_long = len(body.sample) >= MAX_FOOTNOTES
    has_early_totals = (looks_for_totals or bool(settings.skip_totals)) and is_long and _has_totals(body)
    totals: Totals = {}
    if settings.skip_totals or has_early_totals:
        totals = find_totals(body, frames(), tries_all=has_early_totals or not is_long)
        looks_for_totals = False

    inner_rows = InnerRows(layout, settings)
    held: deque[tuple[RawChunk, list[int]]] = deque()  # the chunks that may hold the footer, with their lines to skip
    row_count = 0
    has_hint = False
    for chunk in (_without(chunk, [], end_line) for chunk in read_chunks()):
        row_count += len(chunk.lines)
        if looks_for_totals and not has_hint and row_count > SAMPLE_ROWS:
            has_hint = has_hinted_row(body, chunk_frame(chunk))
        held.append((chunk, inner_rows.lines_to_skip(chunk)))
        while sum(len(later.lines) + len(later.malformed) for later, _ in list(held)[1:]) > MAX_FOOTNOTES:
            passed, lines = held.popleft()
            yield _without(passed, [*lines, *totals])

    last_chunks = [chunk.as_text() for chunk, _ in held]
    tail = pl.concat([_as_frame([], body.width), *map(chunk_frame, last_chunks)]).tail(SAMPLE_ROWS)
    rows = _last_rows(tail, last_chunks, body.width)
    if looks_for_totals:
        totals = _late_totals(body, tail, row_count, frames, has_hint=has_hint)
        totals = {line: is_certain and line >= rows[0].line for line, is_certain in totals.items()}
    skipped = [line for _, lines in held for line in lines]
    record_count = row_count - len(inner_rows.page_headers) - len(inner_rows.headings)
    footer = _find_footer(rows, {*skipped}, layout, settings, record_count, totals) if body.width > 1 else []
    if not settings.skip_totals and not all(totals.values()):
        raise _totals_rejection([*body.sample, *rows], list(totals), footer, settings)
    footer = [row for row in footer if row.line not in totals]
    footnotes = _footnotes(footer, rows, body, settings, record_count - len(totals))
    records = [row.line for row in rows if row.filled_count > 1 and row not in footer]
    inner_rows.reject_headings(max(records, default=0))
    if cut_off and settings.verify_footer:
        _verify_footer(cut_off[0], rows, body, row_count, frames())
    _note_skipped(layout, "a total", list(totals), choices=[_TOTALS_ARE_DATA])
    keep_repeats = [] if settings.header_rows else [Choice("These rows are data", {"header_rows": 1})]
    _note_skipped(layout, "a page header", sorted(inner_rows.page_headers), choices=keep_repeats)
    _note_skipped(layout, "a heading", inner_rows.headings)
    _note_skipped(layout, "a footnote", footnotes, value=footer[0].text if footnotes else None)
    yield from (_without(chunk, [*lines, *totals, *footnotes]) for chunk, lines in held)


def skipped_data(row: SampleRow) -> Rejected:
    fix = "If it is data, lower or remove source.format.skip_footer. If not, set verify_footer: false."
    choices = [
        Choice(f"Row {row.line} is data, and there is no footer", {"skip_footer": 0}),
        Choice(f"The footer starts at row {row.line}", {"verify_footer": False}),
    ]
    return Rejected(Finding("looks like data, but skip_footer would drop it", row.line, fix=fix, choices=choices))


def _has_totals(body: Body) -> bool:
    """Whether there are totals among the first rows, so that every row is worth trying."""
    return bool(find_totals(body, [_as_frame(body.sample, body.width)], tries_all=True))


def _late_totals(
    body: Body, tail: pl.DataFrame, row_count: int, frames: Callable[[], Iterator[pl.DataFrame]], *, has_hint: bool
) -> Totals:
    """The totals of a short table, or of a long one that has a hint, or a row that stands out at one of its ends."""
    if row_count == len(tail):
        return find_totals(body, [tail], tries_all=True)
    ends = (_as_frame(body.sample, body.width), tail.reverse())
    if has_hint or row_count <= SAMPLE_ROWS or any(starts_with_total(body, rows) for rows in ends):
        return find_totals(body, frames(), tries_all=row_count <= SAMPLE_ROWS)
    return {}


def _last_rows(tail: pl.DataFrame, chunks: list[RawChunk], width: int) -> list[SampleRow]:
    """A malformed row is a remark if it has one field. Any other gets a width that the body cannot have."""
    texts = [(line, [cell or "" for cell in cells]) for *cells, line in tail.tail(MAX_FOOTNOTES + 2).iter_rows()]
    malformed = [row for chunk in chunks for row in chunk.malformed[-MAX_FOOTNOTES:]]
    texts += [(row.line, [row.text] * (1 if row.is_one_field else width + 1)) for row in malformed]
    rows = [SampleRow(line, line + "".join(cells).count("\n"), cells) for line, cells in sorted(texts)]
    return rows[-MAX_FOOTNOTES - 2 :]


def _find_footer(
    rows: list[SampleRow], skipped: set[int], layout: TableLayout, settings: Format, count: int, totals: Totals
) -> list[SampleRow]:
    """Of the last rows that differ from the body at all, those from the first that is in doubt."""
    if settings.skip_footer == 0:
        return []
    set_apart = after_gaps(rows)
    rows = [row for row in rows if row.line not in skipped]
    body = layout.body if len(rows) <= PROFILE_ROWS else Body(rows[-PROFILE_ROWS:], layout.body.width)
    footer: list[SampleRow] = []
    for above, row in reversed(list(pairwise(rows))):
        count -= len(row.cells) == body.width
        is_apart = row.line in set_apart or (above.line in totals and "hint" in row.shapes)
        _, odd, gaps, weight = body.compare(row, count=0 if above.holds_count(count - 1) else count, is_apart=is_apart)
        is_total = row.line in totals or (settings.skip_totals is False and "hint" in row.shapes)
        # In a table that has its types, a row with only words in the place of values is invalid.
        has_words = row.is_all_text and not set(odd).isdisjoint(body.value_positions)
        is_invalid = has_words and weight == STRONG * len(odd) and not layout.is_first_load
        is_in_doubt = weight >= DOUBT and not is_invalid and (is_apart or len(row.cells) <= body.width)
        if (settings.skip_totals is None) if is_total else is_in_doubt:
            footer = rows[rows.index(row) :]
        elif not (weight or (gaps and set_apart) or row.is_remark or is_total):
            break
    return footer


def _footnotes(footer: list[SampleRow], rows: list[SampleRow], body: Body, settings: Format, count: int) -> list[int]:
    """The footer's lines if it is certainly no data: words below an empty line, or a labelled count of the rows.

    Any other footer rejects the file, unless it is a ragged row, which is invalid.
    """
    if not footer:
        return []
    first = footer[0]
    is_apart = first.line in after_gaps(rows)
    are_remarks = all(row.is_remark for row in footer)
    _, conflicts, gaps, weight = body.compare(first)
    # An empty line and empty cells are not enough: a record that was added by hand has them too.
    is_odd = first.cells.index(first.text) in conflicts or (len(first.cells) != body.width and body.width > 2)
    are_words = are_remarks or (len(footer) == 1 and not re.search(r"\d", "".join(first.cells)))
    is_count = len(footer) == 1 and first.shapes[0] == "hint" and first.holds_count(count - 1)
    are_notes = is_apart and is_odd and weight >= DOUBT and are_words and any(" " in row.text for row in footer)
    if are_notes or (is_count and (count > 10 or gaps)):
        return [row.line for row in footer]
    if any(len(row.cells) == body.width for row in footer) or (len(footer) > 1 and (are_remarks or is_apart)):
        choice = _skip_footer(rows[rows.index(first) :], settings)
        lines = choice.settings["skip_footer"]
        fix = f"Set source.format.skip_footer: {lines} to skip the rows from here on, or 0 if they are data."
        choices = [choice, Choice("These rows are data", {"skip_footer": 0})]
        raise Rejected(
            Finding("looks like a footer below the table", first.line, value=first.text, fix=fix, choices=choices)
        )
    return []


def _totals_rejection(rows: list[SampleRow], totals: list[int], footer: list[SampleRow], settings: Format) -> Rejected:
    fix = "Set source.format.skip_totals: true to leave out all totals, or false if they are data."
    choices = [Choice("Leave out all totals", {"skip_totals": True}), _TOTALS_ARE_DATA]
    if footer and footer[0].line <= totals[0]:
        choices.append(_skip_footer(footer, settings))
        fix += f" Or set source.format.skip_footer: {choices[-1].settings['skip_footer']}."
    value = next((row.text for row in rows if row.line == totals[0]), None)
    reason = "marks a totals row, by its label or by the sum of other rows"
    return Rejected(Finding(reason, totals[0], value=value, fix=fix, count=len(totals), choices=choices))


def _skip_footer(footer: list[SampleRow], settings: Format) -> Choice:
    count = (settings.skip_footer or 0) + len(footer)
    return Choice(f"Leave out the rows from row {footer[0].line} on", {"skip_footer": count})


def _verify_footer(
    row: SampleRow, above: list[SampleRow], body: Body, count: int, frames: Iterable[pl.DataFrame]
) -> None:
    """Reject the file if the first row that `skip_footer` cuts off is like the body, and no total."""
    if body.compare(row, count=count, is_apart=row.line in after_gaps([*above, row])).weight < STRONG:
        with_row = chain(frames, [_as_frame([row], body.width)])
        if row.line not in find_totals(body, with_row, tries_all=False, min_weight=STRONG):
            raise skipped_data(row)


def _note_skipped(
    layout: TableLayout, kind: str, lines: list[int], value: str | None = None, choices: Iterable[Choice] = ()
) -> None:
    if lines:
        note = Finding(f"was taken for {kind} and skipped", lines[0], value=value, count=len(lines), choices=[*choices])
        if note not in layout.notes:  # an earlier pass may have noted it
            layout.notes.append(note)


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
    skipped = set(lines)
    malformed = [row for row in chunk.malformed if row.line < end and row.line not in skipped]
    return replace(chunk, columns=columns, lines=chunk.lines.filter(is_kept), native=native, malformed=malformed)
