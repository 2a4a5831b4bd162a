"""Delimited text, streamed, with every value as text."""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from dataset_platform.config.source import Format
from dataset_platform.readers import text
from dataset_platform.readers.content import Content
from dataset_platform.readers.footers import only_data
from dataset_platform.readers.layout import find_layout
from dataset_platform.readers.plain_csv import plain_blocks
from dataset_platform.readers.reading import NOTHING, Block, Reading, check_width
from dataset_platform.readers.sniffing import sample_rows, sniff
from dataset_platform.readers.usual import UsualColumns


def read(content: Content, settings: Format) -> Reading:
    first_line = (settings.skip_rows or 0) + 1
    sample = _sample(content, settings, first_line)
    delimiter = settings.delimiter
    if announced := re.match(r'(?i)"?sep=([^\w\r\n])"?[,;\t ]*(?:\r\n|\r|\n)', sample):
        delimiter, first_line, sample = delimiter or announced[1], first_line + 1, sample[announced.end() :]
    dialect = sniff(sample, settings, delimiter)
    rows = sample_rows(sample, dialect, first_line)
    if not rows:
        return NOTHING
    header, *body = rows
    if len(body) > 1 and all(len(row.cells) == len(header.cells) + 1 and not row.cells[-1] for row in body):
        rows[0] = replace(header, cells=[*header.cells, ""])  # each row, but not the header, ends with a delimiter
    layout = find_layout(rows, settings)
    check_width(len(layout.headers))
    header_text = text.after_lines(sample, layout.header_line - first_line)
    header_text = header_text.removesuffix(text.after_lines(header_text, layout.data_line - layout.header_line))
    list(dialect.records([header_text], layout.header_line))  # refuses a header whose quotes are not in order

    def parsed(usual: UsualColumns) -> Iterator[Block]:
        width, pieces = len(layout.headers), text.raw_pieces(content, settings, layout.data_line)
        if rest := (yield from plain_blocks(pieces, settings, dialect, width, layout.data_line, usual)):
            from dataset_platform.readers.uneven_csv import parse

            for line, records in dialect.records(text.body(content, settings, rest), rest):
                yield parse(records, line, dialect, width, settings)

    signs = {"delimiter": dialect.delimiter, "quote": dialect.quote, "escape": dialect.escape}
    return Reading(
        layout.headers,
        lambda: only_data(partial(parsed, {}), layout, settings),
        decimal_point_implied=dialect.delimiter == "," and len(layout.headers) > 1,
        dialect={"encoding": settings.encoding, **signs, "header line": layout.named_by},
        notes=layout.notes,
        quick_blocks=lambda usual: only_data(partial(parsed, usual), layout, settings),
    )


def _sample(content: Content, settings: Format, first_line: int) -> str:
    sample = ""
    for piece in text.body(content, settings, first_line, text.SAMPLE):
        sample += piece
        if len(sample) >= text.SAMPLE and (sample.strip() or len(sample) > text.LONGEST_RECORD):
            break
    return sample
