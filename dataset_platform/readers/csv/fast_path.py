"""The fast path for plain delimited text: one regular expression validates a chunk, and Polars splits it.

Plain text has one row per line, the right number of fields in each, valid quotes, and no space around a value. The same
expression checks the type hints, so that hinted columns are cast while the chunk is split.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from functools import partial

import polars as pl

from dataset_platform.concurrency import prefetch_map
from dataset_platform.config.models.source import Format
from dataset_platform.readers import text_file
from dataset_platform.readers.cells import empty_to_null, has_values
from dataset_platform.readers.csv.dialect import CsvDialect
from dataset_platform.readers.parsed_file import RawChunk
from dataset_platform.readers.type_hints import NO_HINTS, LatestHints, TypeHint, TypeHints
from dataset_platform.schema.columns import LINE

MAX_FAST_PATH_COLUMNS = 250
"""The expression grows with the columns, and beyond this it is no longer fast."""


@dataclass(frozen=True)
class _SplitChunk:
    """A chunk as a worker thread leaves it, before its line numbers are known."""

    data: bytes
    cells: pl.DataFrame
    hints: TypeHints


def read_plain_chunks(
    byte_chunks: Iterator[bytes | None],
    settings: Format,
    dialect: CsvDialect,
    width: int,
    first_line: int,
    hints: LatestHints,
) -> Generator[RawChunk, None, int | None]:
    """Yield chunks as long as they are plain. Returns the first line left for the general path, if any."""

    def split(job: tuple[bytes | None, TypeHints]) -> _SplitChunk | None:
        data, chunk_hints = job
        if not data:
            return None
        cells = _parse_with_hints(data, dialect, width, chunk_hints) if chunk_hints else None
        if cells is not None:
            return _SplitChunk(data, empty_to_null(cells, settings), chunk_hints)
        cells = parse_plain_chunk(data, dialect, width)
        return None if cells is None else _SplitChunk(data, cells, NO_HINTS)

    def text_chunk(cells: pl.DataFrame, lines: pl.Series) -> RawChunk:
        rows = empty_to_null(cells, settings).with_columns(lines)
        may_have_empty_rows = rows.to_series().null_count() > 0
        return RawChunk.from_frame(rows.filter(has_values(cells)) if may_have_empty_rows else rows)

    def reread(data: bytes, lines: pl.Series) -> RawChunk:
        return text_chunk(_scan(data, dialect, width, NO_HINTS).collect(), lines)

    line = first_line
    jobs = ((data, hints()) for data in byte_chunks)
    # The search for footnotes holds one chunk back, so the first hints arrive only after the second chunk.
    for chunk in prefetch_map(split, jobs, warm_up=2):
        if chunk is None:
            return line
        lines = pl.int_range(line, line + chunk.cells.height, eager=True).alias(LINE)
        if chunk.hints:
            columns = chunk.cells.get_columns()
            yield RawChunk(columns, lines, hints=chunk.hints, reread=partial(reread, chunk.data, lines))
        else:
            yield text_chunk(chunk.cells, lines)
        line += chunk.cells.height
    return None


def parse_plain_chunk(data: bytes, dialect: CsvDialect, width: int) -> pl.DataFrame | None:
    """One row of text per line. None if the text is not plain."""
    if not _is_plain(data, dialect, width, NO_HINTS):
        return None
    return _scan(data, dialect, width, NO_HINTS).collect()


def _parse_with_hints(data: bytes, dialect: CsvDialect, width: int, hints: TypeHints) -> pl.DataFrame | None:
    """The same with the hinted columns cast. None also if a value does not match its hint, or a row may be empty."""
    if not _is_plain(data, dialect, width, hints):
        return None
    cast_by_parser = _parser_dtypes(hints, dialect)
    casts = [
        hint.cast(pl.when(pl.nth(position) != "").then(pl.nth(position)))
        for position, hint in hints.items()
        if position not in cast_by_parser
    ]
    try:
        cells = _scan(data, dialect, width, hints).with_columns(casts).collect()
    except pl.exceptions.PolarsError:
        return None
    hinted = cells[:, list(hints)]
    has_full_column = 0 in hinted.null_count().row(0)
    if has_full_column or hinted.select(pl.any_horizontal(pl.all().is_not_null()).all()).item():
        return cells
    return None


def _scan(data: bytes, dialect: CsvDialect, width: int, hints: TypeHints) -> pl.LazyFrame:
    dtypes = _parser_dtypes(hints, dialect)
    # Polars would take some starts for a byte order mark, an empty line or compression. A dummy line hides them.
    needs_dummy_line = not re.match(rb'["0-9A-Za-w]', data)
    if needs_dummy_line:
        data = dialect.delimiter.join("0" * width).encode() + b"\n" + data
    return pl.scan_csv(
        data,
        has_header=False,
        skip_rows=1 if needs_dummy_line else 0,
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        decimal_comma=any("," in hints[position].punctuation for position in dtypes),
        schema={str(position): dtypes.get(position, pl.String()) for position in range(width)},
    )


def _parser_dtypes(hints: TypeHints, dialect: CsvDialect) -> dict[int, pl.DataType]:
    """The columns that Polars can cast while it splits. It takes one decimal separator for all of them."""
    has_decimal_points = any(hint.dtype == pl.Float64 and "." in hint.punctuation for hint in hints.values())
    parses_decimal_commas = dialect.delimiter != "," and not has_decimal_points
    return {
        position: hint.dtype
        for position, hint in hints.items()
        if not hint.needs_cast or (parses_decimal_commas and hint.dtype == pl.Float64)
    }


def _is_plain(data: bytes, dialect: CsvDialect, width: int, hints: TypeHints) -> bool:
    if dialect.escape or not (dialect.delimiter + dialect.quote).isascii() or not 1 < width <= MAX_FAST_PATH_COLUMNS:
        return False
    text_field = _text_field_pattern(dialect)
    fields = [
        _hinted_field_pattern(hints[position], dialect) if position in hints else text_field
        for position in range(width)
    ]
    row = _as_hex_escape(dialect.delimiter).join(fields)
    return text_file.all_lines_match(data, rf"{row}\r?\n")


def _text_field_pattern(dialect: CsvDialect) -> str:
    delimiter = _as_hex_escape(dialect.delimiter)
    quote = _as_hex_escape(dialect.quote)
    bare = _unpadded(edge=rf"[^\x00\s{delimiter}{quote}]", inner=rf"[^\x00\r\n{delimiter}{quote}]")
    if not quote:
        return bare
    quoted = _unpadded(edge=rf"(?:[^\x00\s{quote}]|{quote}{quote})", inner=rf"(?:[^\x00\r\n{quote}]|{quote}{quote})")
    return f"(?:{bare}|{quote}{quoted}{quote})"


def _unpadded(*, edge: str, inner: str) -> str:
    """A pattern for text, perhaps empty, whose first and last characters match `edge`."""
    return f"(?:{edge}(?:{inner}*{edge})?)?"


def _hinted_field_pattern(hint: TypeHint, dialect: CsvDialect) -> str:
    if dialect.quote and dialect.quote in hint.punctuation:
        return ""
    value = f"(?:{hint.pattern})?"
    alternatives = []
    if dialect.delimiter not in hint.punctuation:
        alternatives.append(value)
    if dialect.quote:
        quote = _as_hex_escape(dialect.quote)
        alternatives.append(f"{quote}{value}{quote}")
    return f"(?:{'|'.join(alternatives)})?"


def _as_hex_escape(character: str) -> str:
    """Safe both inside and outside a character class."""
    return rf"\x{ord(character):02x}" if character else ""
