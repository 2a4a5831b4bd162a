"""Reads delimited text, streamed, with every value as text.

The dialect and the layout are detected from the start of the file. The rows take the fast path (`fast_path.py`) up to
the first irregular chunk. From there the text is checked for stray quotes first, and each chunk that is not plain takes
the general path, which handles ragged rows.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl

from dataset_platform import log
from dataset_platform.concurrency import prefetch_map
from dataset_platform.config import fast_paths
from dataset_platform.config.fast_paths import FastPath
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.cells import clean_cells, has_values
from dataset_platform.readers.csv.dialect import CsvDialect
from dataset_platform.readers.csv.fast_path import PlainSplitter
from dataset_platform.readers.csv.records import Records, RecordSplitter
from dataset_platform.readers.csv.sample import is_mostly_multiline, is_padded, rows_of, sample_rows, sniff_dialect
from dataset_platform.readers.csv.trailing_fields import RowWidth, even_out, find_row_width
from dataset_platform.readers.layout.body import SampleRow
from dataset_platform.readers.layout.footer import data_chunks
from dataset_platform.readers.layout.header import TableLayout, find_layout
from dataset_platform.readers.parsed_file import (
    EMPTY_FILE,
    MAX_COLUMNS,
    KnownHeaders,
    MalformedRow,
    ParsedFile,
    RawChunk,
)
from dataset_platform.readers.type_hints import NO_HINTS, LatestHints, TypeHints
from dataset_platform.schema.columns import LINE

if TYPE_CHECKING:
    from pyarrow.csv import InvalidRow

_SEP_LINE = re.compile(r'(?i)"?sep=([^\w\r\n])"?[,;\t ]*(?:\r\n|\r|\n)')
"""Excel's way to announce the delimiter, on a line above the header."""
_COLUMNS_PER_CHUNK_SIZE = 64
_MAX_CHUNK_FACTOR = 6
"""Wide rows come in larger chunks, since each column of a chunk has a fixed cost."""


def read(source: ByteSource, settings: Format, known_headers: KnownHeaders) -> ParsedFile:
    first_line = (settings.skip_rows or 0) + 1
    sample = _read_sample(source, settings, first_line)
    delimiter = settings.delimiter
    if sep_line := _SEP_LINE.match(sample):
        delimiter = delimiter or sep_line[1]
        sample = sample[sep_line.end() :]
        first_line += 1
    dialect = sniff_dialect(sample, settings, delimiter)
    rows = sample_rows(sample, dialect, first_line)
    if not rows:
        return EMPTY_FILE

    def all_rows(start: int = first_line) -> Iterator[SampleRow]:
        splitter = RecordSplitter(dialect, len(rows[-1].cells), trusts_multiline=True)
        for records in splitter.split(text_file.text_chunks(source, settings, start), start):
            yield from rows_of(records, dialect)

    layout = find_layout(even_out(rows), settings, known_headers, all_rows)
    if settings.table:
        first_line = layout.header_line or layout.data_line
        sample = _read_sample(source, settings, first_line)
        rows = sample_rows(sample, dialect, first_line)
    _check_header_quotes(sample, first_line, dialect, layout)
    width = find_row_width(rows, layout)
    splitter = RecordSplitter(
        dialect,
        width.total,
        trusts_multiline="multiline" in settings.model_fields_set,
        is_padded=is_padded(text_file.skip_lines(sample, layout.data_line - first_line), dialect),
        is_mostly_multiline=is_mostly_multiline(rows, dialect),
    )

    def chunks(hints: LatestHints) -> Iterator[RawChunk]:
        return data_chunks(lambda: _parse_body(source, settings, splitter, layout, width, hints), layout, settings)

    return ParsedFile(
        layout.headers[: width.used] + [""] * (width.total - width.used),
        lambda: chunks(lambda: NO_HINTS),
        decimal_point_implied=dialect.delimiter == "," and len(layout.headers) > 1,
        dialect={
            "encoding": settings.encoding,
            "delimiter": dialect.delimiter,
            "quote": dialect.quote,
            "escape": dialect.escape,
            "header line": layout.header_line,
        },
        notes=layout.notes,
        hinted_chunks=chunks,
    )


def parse_general(records: Records, dialect: CsvDialect, width: RowWidth, settings: Format) -> RawChunk:
    """The general path, which takes any text."""
    cells, ragged_rows = _split_fields(records.text, dialect, width.total)
    record_count = cells.height + len(ragged_rows)
    positions = pl.int_range(record_count, eager=True)
    ragged_positions = [row.number - 2 for row in ragged_rows]
    regular_positions = positions.filter(~positions.is_in(ragged_positions)) if ragged_rows else positions

    lines = positions + records.line
    if record_count != text_file.count_lines(records.text):  # some values hold line ends
        in_cells = cells.select(pl.sum_horizontal(pl.all().str.count_matches(text_file.LINE_END))).to_series()
        line_ends = pl.zeros(record_count, pl.Int64, eager=True)
        line_ends.scatter(regular_positions, in_cells.cast(pl.Int64))
        line_ends.scatter(ragged_positions, [text_file.count_lines(row.text) for row in ragged_rows])
        lines += line_ends.cum_sum() - line_ends

    cells = cells.with_columns(lines.gather(regular_positions).alias(LINE))
    ragged = dict(zip(lines.gather(ragged_positions), ragged_rows, strict=True))
    if fitted := list(_fit_ragged_rows(ragged, dialect, width)):
        cells = pl.concat([cells, *fitted], how="diagonal").sort(LINE)
    lines = cells.drop_in_place(LINE)
    cells = cells.with_columns(pl.col(cells.columns[width.used :]).str.strip_chars())  # whatever `trim` says

    rows = clean_cells(cells, settings).with_columns(lines).filter(has_values(cells))
    fitted_lines = {line for frame in fitted for line in frame[LINE]}
    last_line = rows[LINE][-1] if rows.height else 0
    malformed = [
        _malformed_row(row, line, is_last=line > last_line)
        for line, row in ragged.items()
        if line not in fitted_lines and row.text.strip(f" \t{dialect.delimiter}{dialect.quote}")
    ]
    return RawChunk.from_frame(rows, sorted([*malformed, *records.malformed], key=lambda row: row.line))


def _read_sample(source: ByteSource, settings: Format, first_line: int) -> str:
    sample = ""
    for text in text_file.text_chunks(source, settings, first_line, text_file.SAMPLE_SIZE):
        sample += text
        if len(sample) >= text_file.SAMPLE_SIZE and (sample.strip() or len(sample) > text_file.MAX_RECORD_LENGTH):
            break
    return sample


def _check_header_quotes(sample: str, first_line: int, dialect: CsvDialect, layout: TableLayout) -> None:
    if layout.header_line is None:
        return
    text_from_header = text_file.skip_lines(sample, layout.header_line - first_line)
    body = text_file.skip_lines(text_from_header, layout.data_line - layout.header_line)
    splitter = RecordSplitter(dialect, len(layout.headers), trusts_multiline=True)
    for records in splitter.split([text_from_header.removesuffix(body)], layout.header_line):
        if records.malformed:
            raise Rejected([Finding(row.reason, row.line, fix=row.fix) for row in records.malformed])


def _parse_body(
    source: ByteSource,
    settings: Format,
    splitter: RecordSplitter,
    layout: TableLayout,
    width: RowWidth,
    hints: LatestHints,
) -> Iterator[RawChunk]:
    dialect = splitter.dialect

    def keep_footer(line: int, text: str) -> None:
        layout.skipped_footer[:] = sample_rows(text, replace(dialect, multiline=False), line, limit=None)

    chunk_size = text_file.CHUNK_SIZE * min(1 + width.total // _COLUMNS_PER_CHUNK_SIZE, _MAX_CHUNK_FACTOR)
    next_line: int | None = layout.data_line
    plain = None
    if fast_paths.is_allowed(FastPath.PLAIN_CSV, settings):
        plain = PlainSplitter(settings, dialect, width.total)
        byte_chunks = text_file.utf8_chunks(source, settings, layout.data_line, chunk_size, keep_footer)
        next_line = yield from plain.read(splitter.join_value_rests(byte_chunks), layout.data_line, hints)
        log.debug("fast path", name=FastPath.PLAIN_CSV.value, taken_until_line=next_line or "end")

    def parse(job: tuple[Records, TypeHints]) -> RawChunk:
        records, chunk_hints = job
        chunk = None
        if plain and not records.malformed:
            chunk = plain.parse(records.text.encode(errors="surrogatepass"), records.line, chunk_hints)
        return chunk or parse_general(records, dialect, width, settings)

    if next_line is not None:
        texts = text_file.text_chunks(source, settings, next_line, chunk_size, keep_footer)
        yield from prefetch_map(parse, ((records, hints()) for records in splitter.split(texts, next_line)))


def _split_fields(records: str, dialect: CsvDialect, width: int) -> tuple[pl.DataFrame, list["InvalidRow"]]:
    """The rows that have `width` fields, and the others. Arrow numbers the first record 2."""
    import pyarrow as pa  # slow to import, and the fast path does without it
    import pyarrow.csv

    ragged_rows: list[InvalidRow] = []

    def collect_ragged(row: "InvalidRow") -> str:
        ragged_rows.append(row)
        return "skip"

    # The empty first line keeps Arrow from taking the start of the text for a byte order mark.
    data = ("\n" + records).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=list(map(str, range(width))), block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=collect_ragged,
        ),
        pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
    )
    return pl.DataFrame(table.slice(1)), ragged_rows


def _fit_ragged_rows(ragged: dict[int, "InvalidRow"], dialect: CsvDialect, width: RowWidth) -> Iterator[pl.DataFrame]:
    """Of the ragged rows, by line, those that differ from the others only by blank fields at their end."""
    texts_by_width: dict[int, dict[int, str]] = defaultdict(dict)
    for line, row in ragged.items():
        if row.actual_columns >= width.used:
            texts_by_width[row.actual_columns][line] = row.text + "\n"
    for field_count, texts in texts_by_width.items():
        if field_count <= MAX_COLUMNS:
            cells, _ = _split_fields("".join(texts.values()), dialect, field_count)
            yield cells[:, : width.used].with_columns(pl.Series(LINE, list(texts))).filter(width.fits(cells))


def _malformed_row(row: "InvalidRow", line: int, *, is_last: bool) -> MalformedRow:
    if row.actual_columns > row.expected_columns:
        fix = "Quote values that hold the delimiter, or set source.format.delimiter, escape or skip_rows."
    elif is_last:
        fix = "If the file was not cut short and this is a footer, set source.format.skip_footer to its lines."
    else:
        fix = "Fix the row or, if the table starts further down, set source.format.skip_rows."
    is_one_field = row.actual_columns == 1
    fields = "1 field" if is_one_field else f"{row.actual_columns} fields"
    return MalformedRow(line, row.text, f"has {fields} where the header has {row.expected_columns}", fix, is_one_field)
