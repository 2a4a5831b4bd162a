"""The quick way through delimited text that needs no mending: one pattern vouches for a piece, and Polars splits it."""

from functools import lru_cache

import polars as pl

from dataset_platform.readers.quoting import Dialect

MOST_COLUMNS = 250
"""The pattern grows with the columns, and beyond this it is no longer quick."""


def plain_cells(piece: str, dialect: Dialect, width: int) -> pl.DataFrame | None:
    """One row per line, if each line has `width` fields with their quotes in order and no space around a value."""
    signs = dialect.delimiter + dialect.quote
    if dialect.escape or not signs.isascii() or not 1 < width <= MOST_COLUMNS:
        return None
    names = list(map(str, range(width)))
    # The header keeps Polars from taking the start of the text for a byte order mark, or for compression.
    data = (dialect.delimiter.join("0" * width) + "\n" + piece).encode()
    if not pl.Series([data]).cast(pl.String).str.contains(_pattern(dialect, width)).item():
        return None
    return pl.read_csv(
        data,
        has_header=False,
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        schema=dict.fromkeys(names, pl.String),
    ).slice(1)


@lru_cache
def _pattern(dialect: Dialect, width: int) -> str:
    delimiter, quote = (rf"\x{ord(sign):02x}" if sign else "" for sign in (dialect.delimiter, dialect.quote))
    edge = rf"[^\s{delimiter}{quote}]"
    field = rf"(?:{edge}(?:[^\r\n{delimiter}{quote}]*{edge})?)?"
    if quote:
        edge = rf"(?:[^\s{quote}]|{quote}{quote})"
        field = rf"(?:{field}|{quote}(?:{edge}(?:(?:[^\r\n{quote}]|{quote}{quote})*{edge})?)?{quote})"
    return rf"\A(?:{field}(?:{delimiter}{field}){{{width - 1}}}\r?\n)*\z"
