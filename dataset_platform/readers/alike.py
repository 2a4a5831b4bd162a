"""Small delimited files under one header, read as if they were one. Only where each alone would give the same rows."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate

import polars as pl

from dataset_platform.config.source import Format
from dataset_platform.readers import delimited, formats
from dataset_platform.readers.cells import emptied, has_values
from dataset_platform.readers.content import Content
from dataset_platform.readers.footers import ends_like_data, has_no_marks
from dataset_platform.readers.layout import shape, starts_like_data
from dataset_platform.readers.plain_csv import plain_cells
from dataset_platform.readers.quoting import Dialect
from dataset_platform.readers.reading import Block, Reading
from dataset_platform.readers.sniffing import DELIMITERS
from dataset_platform.readers.text import is_utf8


def read_alike(contents: Sequence[Content], settings: Format) -> tuple[Reading, list[int]] | None:
    """With each file's number of rows. None, Rejected and UnicodeError all mean that they must be read one by one."""
    if settings.skip_rows or settings.skip_footer or settings.header_rows:
        return None
    if any(content.packing or formats.format_of(content, settings) != "csv" for content in contents):
        return None
    first = delimited.read(contents[0], settings)
    if first.dialect.get("header line") != 1 or first.notes:
        return None
    dialect = Dialect(first.dialect["delimiter"], settings.quote, first.dialect["escape"], settings.multiline)
    headers, bodies = zip(*(_split(content, settings) for content in contents), strict=True)
    data, counts = b"".join(bodies), [body.count(b"\n") for body in bodies]
    if len(set(headers)) > 1 or not all(counts) or b"\\" in data:
        return None
    if not _is_plain_header(headers[0].decode(), first.headers, dialect):
        return None
    cells = plain_cells(data, dialect, len(first.headers))
    if cells is None or not has_values(cells).all() or not has_no_marks(cells, first.headers):
        return None
    rows = emptied(cells, settings)
    if not all(_is_whole(contents[n], counts[n], settings) for n in _doubtful(rows, counts)):
        return None
    block = Block(rows.get_columns(), pl.int_range(rows.height, eager=True))
    return replace(first, blocks=lambda: iter([block]), quick_blocks=None), counts


def _split(content: Content, settings: Format) -> tuple[bytes, bytes]:
    with content.open() as stream:
        data = stream.read() if is_utf8(settings) else stream.read().decode(settings.encoding).encode()
    header, _, body = data.removeprefix(codecs.BOM_UTF8).partition(b"\n")
    return header + b"\n", body if not body or body.endswith(b"\n") else body + b"\n"


def _is_plain_header(line: str, names: list[str], dialect: Dialect) -> bool:
    """Such a line settles the delimiter, and is neither a title nor data, whatever follows it."""
    rivals = re.escape("".join(DELIMITERS).replace(dialect.delimiter, ""))
    is_one_row = not re.search(f"[{rivals}]", line) and plain_cells(line.encode(), dialect, len(names)) is not None
    return is_one_row and all(name and shape(name) == "text" for name in names)


def _doubtful(rows: pl.DataFrame, counts: list[int]) -> list[int]:
    """The files whose first or last row might be something else than data."""
    ends = list(accumulate(counts))
    picked = [
        row
        for end, count in zip(ends, counts, strict=True)
        for row in (end - count, min(end - count + 1, end - 1), min(end - count + 2, end - 1), end - 1)
    ]
    found = rows[picked].rows()
    return [
        n
        for n in range(len(counts))
        if not starts_like_data(found[4 * n : 4 * n + 3]) or not ends_like_data(found[4 * n + 3])
    ]


def _is_whole(content: Content, count: int, settings: Format) -> bool:
    reading = delimited.read(content, settings)
    return sum(len(block.lines) for block in reading.blocks()) == count and not reading.notes
