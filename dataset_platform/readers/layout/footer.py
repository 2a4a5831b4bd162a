"""Classifies the rows inside and below a table's body, while its chunks stream past.

Only the first and last rows are looked at closely. A file is read a second time only if they suggest totals.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import pairwise, takewhile

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.body import IDENTIFIER_KINDS, TOTAL_WORD, Body, SampleRow
from dataset_platform.readers.layout.header import TableLayout, reject_several_tables
from dataset_platform.readers.layout.totals import TotalsFinder, chunk_frame, rows_as_frame
from dataset_platform.readers.parsed_file import RawChunk, ReadChunks
from dataset_platform.schema.columns import LINE

MAX_FOOTNOTES = 100
_SUMMARY_WORD = re.compile(
    rf"(?:{TOTAL_WORD.removeprefix('(?i)')}|^(?:average|mean|avg|moyenne|mittelwert|durchschnitt|median|trailer|eof|end))"
    r"(?: (?:g[eé]n[eé]rale?|geral|amount|rows|records|ht|ttc))?\W*(?:\d[\d.,]*\W*)?$",
    re.IGNORECASE,
)
"""A cell that says nothing more, unlike `Total Energies`."""
_COUNT_WORD = re.compile(r"(?i)\b(?:count|rows|records|lines|anzahl|lignes|trl)\b")
_TRAILER_TYPE = re.compile(r"[TZEF]|TR|TLR|FTR?|9+")


def data_chunks(read_chunks: ReadChunks, layout: TableLayout, settings: Format) -> Iterator[RawChunk]:
    """The chunks below the header, without totals or footnotes. A rejection may come after the last chunk."""
    if layout.end_line:
        read_chunks = partial(_chunks_before, read_chunks, _end_of_chosen_table(layout, layout.end_line, settings))
    table_footer = list(layout.skipped_footer) if layout.end_line else None
    finder = TotalsFinder(layout.body)
    totals = finder.find(_frames(read_chunks())) if settings.skip_totals else []
    has_columns = len(layout.headers) > 1
    rejects_totals = has_columns and settings.skip_totals is None and settings.skip_footer != 0
    looks_for_headers = has_columns and settings.header is not False and settings.header_rows is None
    looks_for_tables = looks_for_headers and not settings.table

    held: deque[RawChunk] = deque()  # the chunks that may hold the footer
    row_count = 0
    has_labelled_row = False
    for chunk in read_chunks():
        if looks_for_tables and _may_start_table(chunk, layout.body):
            reject_several_tables(layout.all_rows())
            looks_for_tables = False
        if looks_for_headers:
            _reject_repeated_header(chunk, layout.headers)
        has_labelled_row = has_labelled_row or (rejects_totals and finder.has_labelled_row(chunk_frame(chunk)))
        row_count += len(chunk.lines)
        held.append(chunk)
        while sum(len(later.lines) + len(later.malformed) for later in list(held)[1:]) > MAX_FOOTNOTES:
            yield _without_lines(held.popleft(), totals)

    footer = _Footer(list(held), layout, settings, row_count)
    if rejects_totals and row_count > 1 and (has_labelled_row or finder.may_find(footer.tail, row_count)):
        is_all_held = sum(len(chunk.lines) for chunk in held) == row_count
        if found := finder.find(_frames(held if is_all_held else read_chunks())):
            raise Rejected(footer.totals_finding(found))
    skipped = (table_footer or layout.skipped_footer)[:1]
    if skipped and settings.verify_footer and footer.is_data(skipped[0]):
        last_row = rows_as_frame(skipped, len(layout.headers))
        if not finder.is_sum(last_row, _frames(_without_lines(chunk, totals) for chunk in read_chunks())):
            raise skipped_data(skipped[0])
    if totals:
        _note(layout, Finding("was taken for a total and skipped", totals[0], count=len(totals)))
    footnotes = footer.footnote_lines(totals) if has_columns and settings.skip_footer != 0 else []
    yield from (_without_lines(chunk, totals + footnotes) for chunk in held)


def looks_like_body(row: SampleRow, body: Body, row_count: int) -> bool:
    """Whether nothing sets a row that follows `row_count` others apart from them."""
    if len(row.cells) != body.width or body.conflicts(row) or _states_count(row, body, row_count):
        return False
    if set(body.matches(row)).intersection(body.identifiers):
        return True
    is_labelled = any(re.search(TOTAL_WORD + r"|^\*|:$", cell) or _SUMMARY_WORD.match(cell) for cell in row.cells[:2])
    lacks_label = any(body.kinds.get(position) != "number" for position in body.gaps(row))
    return not (is_labelled or lacks_label or body.has_stray_date(row)) and row.filled_count > min(1, body.width - 1)


def skipped_data(row: SampleRow) -> Rejected:
    fix = "If it is data, lower or remove source.format.skip_footer. If not, set verify_footer: false."
    return Rejected(Finding("looks like data, but skip_footer would drop it", row.line, fix=fix))


def has_plain_edges(first_rows: list[SampleRow], last_row: SampleRow, row_count: int) -> bool:
    """Whether a table without empty lines surely has no second header row and no footer, unless it has totals."""
    first, *below = first_rows
    if not first.cells[0] or not last_row.cells[0]:
        return False
    kinds = last_row.kinds
    is_alike = all(row.kinds == kinds for row in first_rows) and kinds.count("empty") < len(kinds) - 1
    if is_alike and not IDENTIFIER_KINDS.isdisjoint(kinds) and not _holds_count(last_row, row_count - 1):
        return True  # the usual case, which is too frequent to build a `Body` for
    if min(first.filled_count, last_row.filled_count) < 2:
        return False
    kinds_by_column = zip(first.kinds, below[0].kinds, last_row.kinds, strict=True)
    if any(len({*kinds} - {"empty"}) > 1 or kinds[:2] == ("text", "empty") for kinds in kinds_by_column):
        return False
    return looks_like_body(last_row, Body(first_rows, len(first.cells)), row_count - 1)


class _Footer:
    """The last rows of a table, and the rules for those that differ from its body."""

    def __init__(self, chunks: list[RawChunk], layout: TableLayout, settings: Format, row_count: int) -> None:
        self._layout = layout
        self._settings = settings
        self._row_count = row_count
        self.tail = pl.concat([rows_as_frame([], len(layout.headers)), *_frames(chunks)]).tail(MAX_FOOTNOTES + 2)
        self._malformed = {row.line: row for chunk in chunks for row in chunk.malformed[-MAX_FOOTNOTES:]}
        texts = [(line, [cell or "" for cell in cells]) for *cells, line in self.tail.iter_rows()]
        texts += [(line, [row.text]) for line, row in self._malformed.items()]
        self._rows = [SampleRow(line, line + "".join(cells).count("\n"), cells) for line, cells in sorted(texts)]
        self._after_gap = {row.line for above, row in pairwise(self._rows) if row.is_apart_from(above)}
        self._is_double_spaced = len(self._after_gap) > max(1, len(self._rows) / 2)

    def totals_finding(self, totals: list[int]) -> Finding:
        fix = "Set source.format.skip_totals: true to leave out all totals, or false if they are data."
        footer = self._footer_rows(totals)
        if footer and footer[0].line <= totals[0]:
            fix += f" Or set skip_footer: {(self._settings.skip_footer or 0) + len(footer)}."
        cells = next((row.cells for row in (*self._layout.body.sample, *self._rows) if row.line == totals[0]), [])
        label = next((cell for cell in cells if re.search(TOTAL_WORD, cell)), None)
        reason = "marks a totals row, by an empty cell or" if label else "looks like a totals row,"
        return Finding(f"{reason} by the sum of other rows", totals[0], value=label, fix=fix, count=len(totals))

    def is_data(self, row: SampleRow) -> bool:
        """Whether the first row that `skip_footer` cuts off looks like the rows above it."""
        if self._rows and row.is_apart_from(self._rows[-1]) and not self._is_double_spaced:
            return False
        return looks_like_body(row, Body(self._rows[-30:], len(self._layout.headers)), self._row_count)

    def footnote_lines(self, totals: list[int]) -> list[int]:
        """The lines of single texts below an empty line, which are noted. Any other footer rejects the file."""
        footer = self._footer_rows(totals)
        while footer and footer[0].line in totals:
            footer = footer[1:]
        if not footer:
            return []
        first = footer[0]
        texts = [max(row.cells, key=len) for row in footer]
        malformed = [self._malformed[row.line] for row in footer if row.line in self._malformed]
        are_remarks = all(row.filled_count == 1 and row.is_all_text for row in footer) and " " in "".join(texts)
        are_remarks = are_remarks and all(row.is_one_field for row in malformed)
        is_unlike_data = malformed or 0 in self._layout.body.kinds or (_max_words(footer) > 3 and len(first.cells) > 2)
        if self._follows_gap(first) and are_remarks and is_unlike_data:
            note = Finding("was taken for a footnote and skipped", first.line, value=texts[0], count=len(footer))
            _note(self._layout, note)
            return [row.line for row in footer]
        if len(malformed) == len(footer) and (len(footer) == 1 or not (are_remarks or self._follows_gap(first))):
            return []  # they are invalid rows
        value = next(filter(None, first.cells), None)
        reason = "marks a totals row" if re.search(TOTAL_WORD, value or "") else "looks like a footer below the table"
        count = (self._settings.skip_footer or 0) + len(footer)
        fix = f"Set source.format.skip_footer: {count} to skip the rows from here on, or 0 if they are data."
        raise Rejected(Finding(reason, first.line, value=value, fix=fix))

    def _footer_rows(self, totals: list[int]) -> list[SampleRow]:
        """Of the last rows that differ from the body at all, those from the first that clearly does."""
        body = self._layout.body

        def differs(numbered: tuple[int, SampleRow]) -> bool:
            count, row = numbered
            is_sparse = not body.matches(row) and not all(row.cells)
            return row.line in totals or is_sparse or not looks_like_body(row, body, count)

        counts = range(self._row_count - 1, -MAX_FOOTNOTES, -1)
        odd = list(takewhile(differs, zip(counts, self._rows[:0:-1], strict=False)))[::-1]
        above = Body(self._rows[: len(self._rows) - len(odd)][-30:], body.width)
        rows = [row for _, row in odd]
        for index, (count, row) in enumerate(odd):
            if row.line in totals or _states_count(row, above, count) or self._stands_out(rows[index:], above):
                return rows[index:]
        return []

    def _stands_out(self, rows: list[SampleRow], above: Body) -> bool:
        """Whether the first of these last rows is clearly not like those above it."""
        row = rows[0]
        matches = above.matches(row)
        conflicts = above.conflicts(row)
        gaps = above.gaps(row)
        labels = [cell for cell, kind in zip(row.cells, row.kinds, strict=True) if kind == "text"]
        if set(matches).intersection(above.identifiers) and 0 not in conflicts:
            return False
        if labels and _SUMMARY_WORD.match(labels[0]) and self._settings.skip_totals is not False:
            # If a footer is being skipped already, the user cannot answer with 0. So a label alone is not enough then.
            return bool(gaps) or 0 in conflicts or (len(labels) == 1 and not self._settings.skip_footer)
        if above.has_stray_date(row) and not matches and (conflicts or self._follows_gap(row)):
            return len(above.rows) > 1
        if self._follows_gap(row):
            return bool(conflicts or gaps) and (not matches or 0 in conflicts)
        if 0 in conflicts and row.kinds[0] == "text":
            is_phrase = bool(re.search("[ :]", row.cells[0])) and not matches
            return row.filled_count == 1 or (len(above.rows) > 1 and (bool(gaps) or is_phrase))
        is_remark = all(later.filled_count == 1 for later in rows) and len(gaps) >= above.width - 1 and bool(labels)
        return is_remark and len(above.rows) > 1 and (":" in labels[0] or _max_words(rows) > 5)

    def _follows_gap(self, row: SampleRow) -> bool:
        return row.line in self._after_gap and not self._is_double_spaced


def _holds_count(row: SampleRow, count: int) -> bool:
    counts = {count, count + 1, count + 2} if count > 20 else {count}  # it may count the header and itself
    return count > 1 and any(cell.isdecimal() and len(cell) < 20 and int(cell) in counts for cell in row.cells[1:])


def _states_count(row: SampleRow, body: Body, count: int) -> bool:
    """Whether a row is a trailer record: it has another first cell than `count` rows above it, and their number."""
    if not _holds_count(row, count):
        return False
    first = row.cells[0]
    if _COUNT_WORD.search(first):
        return True
    conflicts = body.conflicts(row)
    is_incomplete = bool(body.gaps(row)) or any(position > 0 for position in conflicts)
    if count < 10 and not is_incomplete and not _TRAILER_TYPE.fullmatch(first):  # any quantity may equal a small count
        return False
    record_types = {other.cells[0] for other in body.rows if other.line <= row.line and other.cells != row.cells}
    is_all_nines = set(first) == {"9"} and (len(first) > 2 or is_incomplete)
    if 0 in conflicts or (is_all_nines and record_types.isdisjoint({first, first[:-1] + "8"})):
        return True
    return count > 2 and len(record_types) == 1 and first not in record_types and len(min(record_types)) < 4


def _max_words(rows: list[SampleRow]) -> int:
    return max(len(cell.split()) for row in rows for cell in row.cells)


def _may_start_table(chunk: RawChunk, body: Body) -> bool:
    """Whether a chunk has a run of rows of another width, or labels above numbers or dates soon after an empty line."""
    ragged = [row.line for row in chunk.malformed if not row.is_one_field]
    if any(line + 1 == next_line for line, next_line in pairwise(ragged)):
        return True
    typed = [pl.nth(position) for position, kind in body.kinds.items() if kind in ("number", "date")]
    if chunk.hints or not typed or len(chunk.lines) < 2 or chunk.lines[-1] - chunk.lines[0] < len(chunk.lines):
        return False
    is_near_gap = (pl.col(LINE).diff() > 1).cast(pl.Int8).rolling_max(6, min_samples=1) == 1
    has_labels = pl.all_horizontal(~cell.str.contains(r"^\W*\d").fill_null(False) for cell in typed)
    is_header = has_labels & pl.any_horizontal(cell.is_not_null() for cell in typed) & pl.nth(1).is_not_null()
    return bool(chunk_frame(chunk).select((is_near_gap & is_header).any()).item())


def may_repeat_header(chunk: RawChunk, headers: list[str]) -> bool:
    """A hinted column has only values that match its hint, so its header is seldom among them."""
    if not all(not headers[position] or hint.matches(headers[position]) for position, hint in chunk.hints.items()):
        return False
    return 0 in chunk.hints or not headers[0] or bool(pl.Series(chunk.columns[0]).str.ends_with(headers[0]).any())


def _reject_repeated_header(chunk: RawChunk, headers: list[str]) -> None:
    if not may_repeat_header(chunk, headers):
        return
    repeats = (pl.nth(at).str.strip_prefix("\ufeff") == header for at, header in enumerate(headers) if header)
    lines = chunk_frame(chunk.as_text()).filter(repeats)[LINE]
    if len(lines):
        fix = "Split the file there, or set source.format.header_rows: 1 if this is data."
        raise Rejected(Finding("repeats the header", lines[0], fix=fix))


def _note(layout: TableLayout, note: Finding) -> None:
    if note not in layout.notes:  # an earlier pass may have noted it
        layout.notes.append(note)


def _frames(chunks: Iterable[RawChunk]) -> Iterator[pl.DataFrame]:
    return (chunk_frame(chunk.as_text()) for chunk in chunks)


def _end_of_chosen_table(layout: TableLayout, next_table_line: int, settings: Format) -> int:
    """`skip_footer` counts from the end of the table, not of the file."""
    if not settings.skip_footer:
        return next_table_line
    rows = takewhile(lambda row: row.line < next_table_line, layout.all_rows())
    layout.skipped_footer[:] = deque(rows, maxlen=settings.skip_footer)
    return layout.skipped_footer[0].line


def _chunks_before(read_chunks: ReadChunks, end_line: int) -> Iterator[RawChunk]:
    for chunk in read_chunks():
        later = [
            *chunk.lines.filter(chunk.lines >= end_line),
            *(row.line for row in chunk.malformed if row.line >= end_line),
        ]
        yield _without_lines(chunk, later)
        if later:
            return


def _without_lines(chunk: RawChunk, lines: list[int]) -> RawChunk:
    if not lines:
        return chunk
    chunk = chunk.as_text()
    is_kept = ~chunk.lines.is_in(lines)
    dropped = set(lines)
    return replace(
        chunk,
        columns=[pl.Series(column).filter(is_kept) for column in chunk.columns],
        lines=chunk.lines.filter(is_kept),
        native={position: is_native.filter(is_kept) for position, is_native in chunk.native.items()},
        malformed=[row for row in chunk.malformed if row.line not in dropped],
    )
