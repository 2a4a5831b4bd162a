"""Delimited text, streamed, with every value as text.

Delimited text that may have ragged rows, padded values and line ends within quotes.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.readers import text_file
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.readers.cells import clean_cells, has_values
from dataset_platform.readers.csv.dialect import CsvDialect, sample_rows, sniff_dialect
from dataset_platform.readers.csv.fast_path import read_plain_chunks
from dataset_platform.readers.layout.footer import data_chunks
from dataset_platform.readers.layout.header import find_layout
from dataset_platform.readers.parsed_file import EMPTY_FILE, MalformedRow, ParsedFile, RawChunk, check_column_count
from dataset_platform.readers.type_hints import TypeHints
from dataset_platform.schema.columns import LINE


def read(content: ByteSource, settings: Format) -> ParsedFile:
    first_line = (settings.skip_rows or 0) + 1
    sample = _sample(content, settings, first_line)
    delimiter = settings.delimiter
    if announced := re.match(r'(?i)"?sep=([^\w\r\n])"?[,;\t ]*(?:\r\n|\r|\n)', sample):
        delimiter, first_line, sample = delimiter or announced[1], first_line + 1, sample[announced.end() :]
    dialect = sniff_dialect(sample, settings, delimiter)
    rows = sample_rows(sample, dialect, first_line)
    if not rows:
        return EMPTY_FILE
    header, *body = rows
    if len(body) > 1 and all(len(row.cells) == len(header.cells) + 1 and not row.cells[-1] for row in body):
        rows[0] = replace(header, cells=[*header.cells, ""])  # each row, but not the header, ends with a delimiter
    layout = find_layout(rows, settings)
    check_column_count(len(layout.headers))
    header_text = text_file.skip_lines(sample, layout.header_line - first_line)
    header_text = header_text.removesuffix(text_file.skip_lines(header_text, layout.data_line - layout.header_line))
    list(dialect.split_records([header_text], layout.header_line))  # refuses a header whose quotes are not in order

    def parsed(usual: TypeHints) -> Iterator[RawChunk]:
        width, pieces = len(layout.headers), text_file.utf8_chunks(content, settings, layout.data_line)
        if rest := (yield from read_plain_chunks(pieces, settings, dialect, width, layout.data_line, usual)):
            for line, records in dialect.split_records(text_file.text_chunks(content, settings, rest), rest):
                yield parse_general(records, line, dialect, width, settings)

    signs = {"delimiter": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape}
    return ParsedFile(
        layout.headers,
        lambda: data_chunks(partial(parsed, {}), layout, settings),
        decimal_point_implied=dialect.delimiter == "," and len(layout.headers) > 1,
        dialect={"encoding": settings.encoding, **signs, "header line": layout.header_line_or_none},
        notes=layout.notes,
        hinted_chunks=lambda usual: data_chunks(partial(parsed, usual), layout, settings),
    )


def _sample(content: ByteSource, settings: Format, first_line: int) -> str:
    sample = ""
    for piece in text_file.text_chunks(content, settings, first_line, text_file.SAMPLE_SIZE):
        sample += piece
        if len(sample) >= text_file.SAMPLE_SIZE and (sample.strip() or len(sample) > text_file.MAX_RECORD_LENGTH):
            break
    return sample


_LINE_END = r"\r\n|\r|\n"


def parse_general(records: str, line: int, dialect: CsvDialect, width: int, settings: Format) -> RawChunk:
    import pyarrow as pa
    import pyarrow.csv

    odd: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    # The empty first line, which is record 1, keeps Arrow from taking the start of the text for a byte order mark.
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
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
    )
    cells = pl.DataFrame(table.slice(1))
    count = cells.height + len(odd)
    positions = pl.int_range(count, eager=True)
    odd_positions = [row.number - 2 for row in odd]
    even_positions = positions.filter(~positions.is_in(odd_positions)) if odd else positions
    lines = positions + line
    if count != text_file.count_lines(records):  # some values hold line ends
        breaks = pl.zeros(count, pl.Int64, eager=True)
        in_cells = cells.select(pl.sum_horizontal(pl.all().str.count_matches(_LINE_END))).to_series()
        breaks.scatter(even_positions, in_cells.cast(pl.Int64))
        breaks.scatter(odd_positions, [text_file.count_lines(row.text) for row in odd])
        lines += breaks.cum_sum() - breaks
    rows = clean_cells(cells, settings).with_columns(lines.gather(even_positions).alias(LINE)).filter(has_values(cells))
    last_line = rows[LINE][-1] if rows.height else 0
    broken = [
        _ragged(row, at, is_last=at > last_line)
        for row, at in zip(odd, lines.gather(odd_positions), strict=True)
        if row.text.strip(f" \t{dialect.delimiter}{dialect.quote}")
    ]
    return RawChunk.from_frame(rows, broken)


def _ragged(row: Any, line: int, is_last: bool) -> MalformedRow:
    if row.actual_columns > row.expected_columns:
        fix = "Quote values that hold the delimiter, or state source.format.delimiter, escape or skip_rows."
    elif is_last:
        fix = "If the file was not cut short and this is a footer, state its lines in source.format.skip_footer."
    else:
        fix = "Mend the row or, if the table starts further down, state source.format.skip_rows."
    fields = f"{row.actual_columns} field{'s' * (row.actual_columns != 1)}"
    return MalformedRow(
        line, row.text, f"has {fields} where the header has {row.expected_columns}", fix, row.actual_columns == 1
    )
