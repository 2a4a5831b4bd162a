"""The quick way through delimited text that needs no mending: a pattern vouches for a piece, and Polars splits it."""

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
from dataset_platform.readers.type_hints import TypeHint, TypeHints
from dataset_platform.schema.columns import LINE

MAX_FAST_PATH_COLUMNS = 250
"""The pattern grows with the columns, and beyond this it is no longer quick."""


@dataclass(frozen=True)
class _Piece:
    data: bytes
    cells: pl.DataFrame
    usual: TypeHints


def read_plain_chunks(
    pieces: Iterator[bytes | None], settings: Format, dialect: CsvDialect, width: int, line: int, usual: TypeHints
) -> Generator[RawChunk, None, int | None]:
    """The pieces start at `line`. Returns the line from which the rest is left to the general reader, if any is."""

    def parse(data: bytes | None) -> _Piece | None:
        if data and (asked := dict(usual)) and (cells := _usual_cells(data, dialect, width, asked)) is not None:
            return _Piece(data, empty_to_null(cells, settings), asked)
        return (
            _Piece(data, cells, {}) if data and (cells := parse_plain_chunk(data, dialect, width)) is not None else None
        )

    def as_text(cells: pl.DataFrame, lines: pl.Series) -> RawChunk:
        rows = empty_to_null(cells, settings).with_columns(lines)
        return RawChunk.from_frame(rows.filter(has_values(cells)) if rows.to_series().null_count() else rows)

    def reread(data: bytes, lines: pl.Series) -> RawChunk:
        return as_text(_scan(data, dialect, width, {}).collect(), lines)

    for piece in prefetch_map(parse, pieces, first=2):  # a caller may look one block ahead
        if piece is None:
            return line
        lines = pl.int_range(line, line + piece.cells.height, eager=True).alias(LINE)
        if piece.usual:
            yield RawChunk(
                piece.cells.get_columns(), lines, hints=piece.usual, reread=partial(reread, piece.data, lines)
            )
        else:
            yield as_text(piece.cells, lines)
        line += piece.cells.height
    return None


def parse_plain_chunk(data: bytes, dialect: CsvDialect, width: int) -> pl.DataFrame | None:
    """One row per line, if each line has `width` fields with their quotes in order and no space around a value."""
    return _scan(data, dialect, width, {}).collect() if _is_plain(data, dialect, width, {}) else None


def _usual_cells(data: bytes, dialect: CsvDialect, width: int, usual: TypeHints) -> pl.DataFrame | None:
    """The same with some columns cast, if all their values are usual and no line is without one."""
    if not _is_plain(data, dialect, width, usual):
        return None
    parsed = _parsed_types(usual, dialect)
    casts = [way.cast(pl.when(pl.nth(n) != "").then(pl.nth(n))) for n, way in usual.items() if n not in parsed]
    try:
        cells = _scan(data, dialect, width, usual).with_columns(casts).collect()
    except pl.exceptions.PolarsError:
        return None
    cast = cells[:, list(usual)]
    is_filled = 0 in cast.null_count().row(0) or cast.select(pl.any_horizontal(pl.all().is_not_null()).all()).item()
    return cells if is_filled else None


def _is_plain(data: bytes, dialect: CsvDialect, width: int, usual: TypeHints) -> bool:
    if dialect.escape or not (dialect.delimiter + dialect.quote).isascii() or not 1 < width <= MAX_FAST_PATH_COLUMNS:
        return False
    delimiter, field = _sign(dialect.delimiter), _field(dialect)
    row = delimiter.join(_usual_field(usual[n], dialect) if n in usual else field for n in range(width))
    return text_file.matches_pattern(data, rf"\A(?:{row}\r?\n)*\z")


def _scan(data: bytes, dialect: CsvDialect, width: int, usual: TypeHints) -> pl.LazyFrame:
    parsed = _parsed_types(usual, dialect)
    # Polars would take some starts for a byte order mark, an empty line or compression. A line before them hides them.
    has_lead = not re.match(rb'["0-9A-Za-w]', data)
    return pl.scan_csv(
        dialect.delimiter.join("0" * width).encode() + b"\n" + data if has_lead else data,
        has_header=False,
        skip_rows=int(has_lead),
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        decimal_comma=any("," in usual[n].punctuation for n in parsed),
        schema={str(n): parsed.get(n, pl.String()) for n in range(width)},
    )


def _parsed_types(usual: TypeHints, dialect: CsvDialect) -> dict[int, pl.DataType]:
    """Of the columns that Polars can cast while it splits. It takes one decimal sign for all of them."""
    doubles = {n: way for n, way in usual.items() if way.dtype == pl.Float64}
    has_commas = dialect.delimiter != "," and not any("." in way.punctuation for way in doubles.values())
    return {n: way.dtype for n, way in usual.items() if not way.needs_cast or (has_commas and n in doubles)}


def _field(dialect: CsvDialect) -> str:
    delimiter, quote = _sign(dialect.delimiter), _sign(dialect.quote)
    edge = rf"[^\x00\s{delimiter}{quote}]"
    field = rf"(?:{edge}(?:[^\x00\r\n{delimiter}{quote}]*{edge})?)?"
    if not quote:
        return field
    edge = rf"(?:[^\x00\s{quote}]|{quote}{quote})"
    return rf"(?:{field}|{quote}(?:{edge}(?:(?:[^\x00\r\n{quote}]|{quote}{quote})*{edge})?)?{quote})"


def _usual_field(usual: TypeHint, dialect: CsvDialect) -> str:
    if set(dialect.quote) & set(usual.punctuation):
        return ""
    quote, value = _sign(dialect.quote), f"(?:{usual.pattern})?"
    ways = [value] * (dialect.delimiter not in usual.punctuation) + [f"{quote}{value}{quote}"] * bool(quote)
    return f"(?:{'|'.join(ways)})?"


def _sign(sign: str) -> str:
    return rf"\x{ord(sign):02x}" if sign else ""
