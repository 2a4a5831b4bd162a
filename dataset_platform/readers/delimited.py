"""Delimited text, streamed, with every value as text."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dataset_platform.config.source import Format
from dataset_platform.readers import text
from dataset_platform.readers.content import ByteSource
from dataset_platform.readers.footers import data_chunks
from dataset_platform.readers.layout import find_layout
from dataset_platform.readers.plain_csv import read_plain_chunks
from dataset_platform.readers.reading import EMPTY_FILE, ParsedFile, RawChunk, check_column_count
from dataset_platform.readers.sniffing import sample_rows, sniff_dialect
from dataset_platform.readers.usual import TypeHints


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
    header_text = text.skip_lines(sample, layout.header_line - first_line)
    header_text = header_text.removesuffix(text.skip_lines(header_text, layout.data_line - layout.header_line))
    list(dialect.split_records([header_text], layout.header_line))  # refuses a header whose quotes are not in order

    def parsed(usual: TypeHints) -> Iterator[RawChunk]:
        width, pieces = len(layout.headers), text.utf8_chunks(content, settings, layout.data_line)
        if rest := (yield from read_plain_chunks(pieces, settings, dialect, width, layout.data_line, usual)):
            from dataset_platform.readers.uneven_csv import parse_general

            for line, records in dialect.split_records(text.text_chunks(content, settings, rest), rest):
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
    for piece in text.text_chunks(content, settings, first_line, text.SAMPLE_SIZE):
        sample += piece
        if len(sample) >= text.SAMPLE_SIZE and (sample.strip() or len(sample) > text.MAX_RECORD_LENGTH):
            break
    return sample
