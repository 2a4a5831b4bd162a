"""A fast path: joins many small delimited files with one header, and parses them as one file.

That is right only if each file alone would give the same rows. So a file that may have a title, a second header row, a
heading, a total or a footnote is left to be read alone.
"""

import codecs
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Rejected
from dataset_platform.readers.cells import empty_to_null
from dataset_platform.readers.csv import reader
from dataset_platform.readers.csv.dialect import DELIMITERS, CsvDialect
from dataset_platform.readers.csv.fast_path import parse_plain_chunk
from dataset_platform.readers.csv.records import RecordSplitter
from dataset_platform.readers.file_group import FileGroup, are_most, as_texts, in_memory
from dataset_platform.readers.layout.body import PROFILE_ROWS, TEXT_SHAPES, WEAK, Body, SampleRow
from dataset_platform.readers.layout.inner_rows import chunk_frame, repeated_headers, tables_with_inner_rows
from dataset_platform.readers.layout.labels import names_columns
from dataset_platform.readers.layout.totals import suspect_tables
from dataset_platform.readers.parsed_file import KnownHeaders, ParsedFile, RawChunk, SampleMismatch
from dataset_platform.readers.text_file import is_utf8
from dataset_platform.readers.type_hints import NO_HINTS, LatestHints
from dataset_platform.schema.columns import LINE

_PLAIN_LAYOUT = {
    "header": True,
    "header_rows": 1,
    "skip_rows": 0,
    "skip_footer": 0,
    "skip_totals": False,
    "skip_headings": False,
}


def read_joined(
    name: str, contents: Sequence[bytes], settings: Format, known_headers: KnownHeaders
) -> FileGroup | None:
    """None if too few of the files are regular and have the first one's header."""
    first_file = reader.read(in_memory(name, contents[0]), settings, known_headers)
    if first_file.dialect.get("header line") != 1 or first_file.dialect["escape"]:
        return None
    if not any(len(chunk.lines) for chunk in list(first_file.chunks())) or first_file.notes:
        return None
    dialect = CsvDialect(first_file.dialect["delimiter"], settings.quote, "", settings.multiline)
    header, bodies = _bodies(contents, settings)
    if not _is_unambiguous_header(header.decode(), first_file.headers, dialect):
        return None
    texts = as_texts(bodies)
    is_regular = _is_regular(texts, dialect)
    if not are_most(is_regular):
        return None
    line_counts = texts.str.count_matches("\n", literal=True).cast(pl.Int64).set(~is_regular, 1)
    bodies = [body if regular else b"\n" for body, regular in zip(bodies, is_regular, strict=True)]
    plain = settings.model_copy(update={**_PLAIN_LAYOUT, "encoding": "utf-8", "delimiter": dialect.delimiter})
    joined = reader.read(in_memory(name, b"".join([header, *bodies])), plain, known_headers)
    if joined.headers != first_file.headers or joined.hinted_chunks is None:
        return None
    read_chunks = joined.hinted_chunks
    body, suspects = _examine_edges(bodies, line_counts, dialect, settings, len(joined.headers))
    splitter = RecordSplitter(dialect, len(joined.headers))
    last_lines = line_counts.cum_sum()
    row_counts = Counter[int]()
    lines_in_rows = Counter[int]()

    def chunks(hints: LatestHints) -> Iterator[RawChunk]:
        row_counts.clear()
        lines_in_rows.clear()
        unfinished = pl.DataFrame()  # the rows of a file that goes on in the next chunk
        for chunk in read_chunks(hints):
            chunk = _without_header_line(chunk)
            rows = chunk_frame(chunk)
            positions = last_lines.search_sorted(chunk.lines)
            _count_rows(rows, positions, row_counts, lines_in_rows)
            if lines := repeated_headers(chunk, joined.headers):
                suspects.update(last_lines.search_sorted(pl.Series(lines)))
            if unfinished.schema == rows.schema:
                rows = pl.concat([unfinished, rows])
                positions = last_lines.search_sorted(rows[LINE])
            elif unfinished.height:
                suspects.add(last_lines.search_sorted(unfinished[LINE][0]))
            suspects.update(suspect_tables(body, rows, positions), tables_with_inner_rows(body, rows, positions))
            is_cut = rows.height and rows[LINE][-1] < last_lines[positions[-1]]
            unfinished = rows.filter(positions == positions[-1]) if is_cut else pl.DataFrame()
            yield chunk

    @cache
    def members() -> list[ParsedFile | None]:
        def is_member(position: int, line_count: int) -> bool:
            if lines_in_rows[position] != line_count:  # it has an empty or a malformed line
                return False
            has_line_breaks = row_counts[position] < line_count
            may_hide_rows = has_line_breaks and not splitter.is_well_quoted(bodies[position].decode())
            if position not in suspects and not may_hide_rows:
                return True
            return _keeps_all_rows_alone(name, contents[position], row_counts[position], settings, known_headers)

        return [first_file if is_member(*file) else None for file in enumerate(line_counts)]

    parsed = replace(first_file, chunks=lambda: chunks(lambda: NO_HINTS), hinted_chunks=chunks)
    return FileGroup(parsed, last_lines.to_list(), members, header_lines=1)


def _bodies(contents: Sequence[bytes], settings: Format) -> tuple[bytes, list[bytes]]:
    """The first file's first line, and what follows that line in each file, in UTF-8 and with a last line end."""
    if not is_utf8(settings):
        contents = [data.decode(settings.encoding).encode() for data in contents]
    header = contents[0].removeprefix(codecs.BOM_UTF8).partition(b"\n")[0]
    bodies = []
    for data in contents:
        first_line, _, body = data.removeprefix(codecs.BOM_UTF8).partition(b"\n")
        if first_line.removesuffix(b"\r") != header.removesuffix(b"\r"):
            body = b""
        bodies.append(body + b"\n" if body and not body.endswith(b"\n") else body)
    return header + b"\n", bodies


def _is_regular(bodies: pl.Series, dialect: CsvDialect) -> pl.Series:
    """Which bodies split in one way only: each quote opens or closes a value, and there is no backslash."""
    delimiter = pl.escape_regex(dialect.delimiter)
    quote = pl.escape_regex(dialect.quote)
    field = rf"[^\x00\r\n\\{delimiter}{quote}]*"
    if quote:
        field = rf"(?:{field}|(?:{quote}(?:[^\x00\r\\{quote}]|\r\n)*{quote})+)"
    return bodies.str.contains(rf"\A(?:{field}(?:{delimiter}{field})*\r?\n)+\z").fill_null(False)


def _without_header_line(chunk: RawChunk) -> RawChunk:
    """The chunk with its lines counted from the first row. A malformed row's file is read alone."""
    reread = (lambda is_needed: _without_header_line(chunk.as_text(is_needed))) if chunk.reread else None
    return replace(chunk, lines=chunk.lines - 1, malformed=(), reread=reread)


def _count_rows(rows: pl.DataFrame, positions: pl.Series, row_counts: Counter[int], line_counts: Counter[int]) -> None:
    """Add each file's rows, and the lines that they take, to the counts."""
    runs = positions.rle().struct.unnest()
    counts = dict(zip(runs["value"].to_list(), runs["len"].to_list(), strict=True))
    row_counts.update(counts)
    line_counts.update(counts)
    lines = rows[LINE]
    has_gaps = len(lines) and lines[-1] - lines[0] >= len(lines)
    if not has_gaps:  # then only the last row can have line ends in its values
        rows = rows.tail(1)
        positions = positions.tail(1)
    if pl.String in rows.dtypes:
        line_ends = rows.select(pl.sum_horizontal(pl.col(pl.String).str.count_matches("\n", literal=True))).to_series()
        has_line_ends = line_ends > 0
        for position, count in zip(positions.filter(has_line_ends), line_ends.filter(has_line_ends), strict=True):
            line_counts[position] += count


def _is_unambiguous_header(line: str, headers: list[str], dialect: CsvDialect) -> bool:
    """Whether the line decides the delimiter, and is neither a title nor data, whatever follows it."""
    other_delimiters = re.escape("".join(DELIMITERS).replace(dialect.delimiter, ""))
    if re.search(f"[{other_delimiters}]", line) or parse_plain_chunk(line.encode(), dialect, len(headers)) is None:
        return False
    return set(SampleRow(0, 0, headers).shapes) <= TEXT_SHAPES


def _examine_edges(
    bodies: Sequence[bytes], line_counts: pl.Series, dialect: CsvDialect, settings: Format, width: int
) -> tuple[Body, set[int]]:
    """What the first two rows and the last row of the files have in common, and the files in which one stands out."""
    quote = dialect.quote.encode()
    no_row = dialect.delimiter.encode() * (width - 1) + b"\n"
    records = [record for body in bodies for record in _edge_records(body, quote)]
    cells = pl.read_csv(
        b"".join([b"0" + no_row, *(no_row if record.isspace() else record for record in records)]),
        has_header=False,
        skip_rows=1,  # a dummy, since Polars would take some starts for compression
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        schema=dict.fromkeys(map(str, range(width)), pl.String),
        truncate_ragged_lines=True,  # a file with a ragged row is read alone in any case
    )
    if cells.height != len(records):
        raise SampleMismatch
    cells = empty_to_null(cells.select(pl.all().str.strip_chars()), settings).fill_null("")
    body = Body(_as_rows(cells.head(3 * PROFILE_ROWS)), width)

    is_odd = cells.to_series() == ""
    for position, column in enumerate(cells):
        patterns = column.str.replace_many(list("123456789"), ["0"])
        is_odd |= patterns.is_in(_unusual_cells(body, position, patterns.unique().to_list()))
    suspects = set(is_odd.arg_true() // 3)

    last_rows = cells.gather_every(3, offset=2)
    is_near_count = ((pl.all().cast(pl.Int64, strict=False) - line_counts).abs() < 2).fill_null(False)
    candidates = last_rows.select(pl.any_horizontal(is_near_count)).to_series().arg_true()
    for position, row in zip(candidates, _as_rows(last_rows[candidates]), strict=True):
        if row.holds_count(line_counts[position] - 1) and not _is_dated_record(body, row):
            suspects.add(position)
    if not body.shapes:
        first_rows = _as_rows(cells.gather_every(3))
        suspects.update(position for position, row in enumerate(first_rows) if names_columns(body, row, WEAK))
    return body, suspects


def _as_rows(cells: pl.DataFrame) -> list[SampleRow]:
    return [SampleRow(0, 0, list(row)) for row in cells.iter_rows()]


def _unusual_cells(body: Body, position: int, cells: list[str]) -> list[str]:
    """Those of a column's cells that do not have its usual shape."""
    shapes = SampleRow(0, 0, cells).shapes
    examples = dict(zip(shapes, cells, strict=True))
    unusual = {shape for shape, cell in examples.items() if not body.fits(SampleRow(0, 0, [""] * position + [cell]))}
    return [cell for cell, shape in zip(cells, shapes, strict=True) if shape in unusual]


def _is_dated_record(body: Body, row: SampleRow) -> bool:
    """Whether a date, code or email shows that the row is data, and its first cell is no record type of a trailer."""
    has_id = any(row.cells[at] and body.shapes.get(at, "number") != "number" for at in body.identifiers)
    return has_id and len(row.cells[0]) > 2 and not re.fullmatch("9+", row.cells[0])


def _edge_records(body: bytes, quote: bytes) -> tuple[bytes, bytes, bytes]:
    """The first two records and the last one, which also stands in for a second that a short file lacks."""

    def is_cut(start: int, end: int) -> bool:
        return bool(quote) and body.count(quote, start, end) % 2 == 1

    def end_of_record(start: int) -> int:
        end = body.find(b"\n", start) + 1
        while is_cut(start, end):
            end = body.find(b"\n", end) + 1
        return end

    last_start = body.rfind(b"\n", 0, -1) + 1
    while is_cut(last_start, len(body)):
        last_start = body.rfind(b"\n", 0, last_start - 1) + 1
    last = body[last_start:]
    second_start = end_of_record(0)
    second = body[second_start : end_of_record(second_start)] if second_start < len(body) else last
    return body[:second_start], second, last


def _keeps_all_rows_alone(
    name: str, data: bytes, row_count: int, settings: Format, known_headers: KnownHeaders
) -> bool:
    try:
        parsed = reader.read(in_memory(name, data), settings, known_headers)
        chunks = list(parsed.chunks())
    except Rejected:
        return False
    has_findings = parsed.notes or any(chunk.malformed for chunk in chunks)
    return not has_findings and sum(len(chunk.lines) for chunk in chunks) == row_count
