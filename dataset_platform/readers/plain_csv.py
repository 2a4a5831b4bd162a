"""The quick way through delimited UTF-8 that needs no mending: a pattern vouches for a piece, and Polars splits it."""

import codecs
import re
from collections.abc import Generator
from functools import lru_cache

import polars as pl

from dataset_platform.config.source import Format
from dataset_platform.readers import text
from dataset_platform.readers.cells import emptied, has_values
from dataset_platform.readers.content import Content
from dataset_platform.readers.quoting import Dialect
from dataset_platform.readers.reading import Block
from dataset_platform.schema.columns import LINE

MOST_COLUMNS = 250
"""The pattern grows with the columns, and beyond this it is no longer quick."""


def plain_blocks(
    content: Content, settings: Format, dialect: Dialect, width: int, line: int
) -> Generator[Block, None, int | None]:
    """The blocks from a line on. Returns the line from which the rest is left to the general reader, if any is."""
    if settings.skip_footer or codecs.lookup(settings.encoding).name != "utf-8":
        return line
    with content.open() as stream:
        for _ in range(line - 1):
            skipped = stream.readline(text.PIECE)
            if not skipped.endswith(b"\n") or b"\r" in skipped[:-2]:
                return line
        while piece := stream.read(text.PIECE):
            rest = stream.readline(text.PIECE)
            piece = (piece.removeprefix(codecs.BOM_UTF8) if line == 1 else piece) + rest
            cells = plain_cells(piece if piece.endswith(b"\n") else piece + b"\n", dialect, width)
            if cells is None or len(rest) == text.PIECE:
                return line
            rows = emptied(cells, settings).with_columns(pl.int_range(line, line + cells.height).alias(LINE))
            yield Block.of(rows.filter(has_values(cells)) if rows.to_series().null_count() else rows)
            line += cells.height
    return None


def plain_cells(data: bytes, dialect: Dialect, width: int) -> pl.DataFrame | None:
    """One row per line, if each line has `width` fields with their quotes in order and no space around a value."""
    if dialect.escape or not (dialect.delimiter + dialect.quote).isascii() or not 1 < width <= MOST_COLUMNS:
        return None
    try:
        if not pl.Series([data]).cast(pl.String).str.contains(_pattern(dialect, width)).item():
            return None
    except pl.exceptions.ComputeError:  # it is not UTF-8
        return None
    # Polars would take some starts for a byte order mark, an empty line or compression. A line before them hides them.
    lead = b"" if re.match(rb'["0-9A-Za-w]', data) else dialect.delimiter.join("0" * width).encode() + b"\n"
    return pl.read_csv(
        lead + data,
        has_header=False,
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        schema=dict.fromkeys(map(str, range(width)), pl.String),
    ).slice(1 if lead else 0)


@lru_cache
def _pattern(dialect: Dialect, width: int) -> str:
    delimiter, quote = (rf"\x{ord(sign):02x}" if sign else "" for sign in (dialect.delimiter, dialect.quote))
    edge = rf"[^\x00\s{delimiter}{quote}]"
    field = rf"(?:{edge}(?:[^\x00\r\n{delimiter}{quote}]*{edge})?)?"
    if quote:
        edge = rf"(?:[^\x00\s{quote}]|{quote}{quote})"
        field = rf"(?:{field}|{quote}(?:{edge}(?:(?:[^\x00\r\n{quote}]|{quote}{quote})*{edge})?)?{quote})"
    return rf"\A(?:{field}(?:{delimiter}{field}){{{width - 1}}}\r?\n)*\z"
