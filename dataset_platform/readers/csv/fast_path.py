"""The fast path for plain delimited text: a regular expression validates a chunk, and Polars splits it.

Plain text has the right number of fields in each row, and valid quotes. The same expression checks the type hints, so
that hinted columns are cast while the chunk is split.
"""

import re
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from enum import IntEnum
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

MAX_FAST_PATH_COLUMNS = 1_000
_COLUMNS_PER_PATTERN = 400
"""An expression for more columns outgrows the cache of the regex engine. Wider rows are checked in several passes."""


class Leniency(IntEnum):
    """What plain text may hold. A higher level takes a little longer to read."""

    STRICT = 0
    LINE_BREAKS = 1
    PADDED_VALUES = 2
    """Line breaks, and spaces around values."""
    PADDED_QUOTES = 3
    """Spaces around values and around their quotes."""

    @property
    def allows_line_breaks(self) -> bool:
        """Beside padded quotes, only the general path can tell a line break in a value from a stray quote."""
        return self in (Leniency.LINE_BREAKS, Leniency.PADDED_VALUES)


@dataclass(frozen=True)
class _SplitChunk:
    """A chunk as a worker thread leaves it, before its line numbers are known."""

    data: bytes
    cells: pl.DataFrame
    hints: TypeHints
    leniency: Leniency
    lines_per_row: pl.Series | None
    """None if each row is one line."""

    @property
    def line_count(self) -> int:
        return self.cells.height if self.lines_per_row is None else int(self.lines_per_row.sum())


class PlainSplitter:
    """Splits the chunks of one file. It remembers the leniency that the file has needed so far."""

    def __init__(self, settings: Format, dialect: CsvDialect, width: int) -> None:
        self._settings = settings
        self._dialect = dialect
        self._width = width
        self._leniency = Leniency.STRICT
        can_trim = settings.trim and dialect.delimiter != " "
        self._max_leniency = Leniency.PADDED_QUOTES if can_trim else Leniency.LINE_BREAKS

    def read(
        self, byte_chunks: Iterator[bytes | None], first_line: int, hints: LatestHints
    ) -> Generator[RawChunk, None, int | None]:
        """Yield chunks as long as they are plain. Returns the first line left for the general path, if any."""
        line = first_line
        jobs = ((data, hints()) for data in byte_chunks)
        # The search for footnotes holds one chunk back, so the first hints arrive only after the second chunk.
        for chunk in prefetch_map(lambda job: self._split(*job), jobs, warm_up=2):
            if chunk is None:
                return line
            yield self._with_lines(chunk, line)
            line += chunk.line_count
        return None

    def parse(self, data: bytes, first_line: int, hints: TypeHints) -> RawChunk | None:
        """One chunk, or None if it is not plain."""
        chunk = self._split(data, hints)
        return self._with_lines(chunk, first_line) if chunk else None

    def _split(self, data: bytes | None, hints: TypeHints) -> _SplitChunk | None:
        if not data:
            return None
        levels = [level for level in Leniency if self._leniency <= level <= self._max_leniency]
        for tried_hints in (hints, NO_HINTS) if hints else (NO_HINTS,):
            for level in levels:
                if _is_plain(data, self._dialect, self._width, tried_hints, level):
                    self._leniency = level
                    if chunk := self._parse(data, tried_hints, level):
                        return chunk
                    break
        return None

    def _parse(self, data: bytes, hints: TypeHints, leniency: Leniency) -> _SplitChunk | None:
        """None if a hinted value cannot be cast, a row with hints may be empty, or a value may have swallowed rows."""
        try:
            cells = _scan(data, self._dialect, self._width, hints, leniency).collect()
        except pl.exceptions.PolarsError:
            return None
        lines_per_row = None
        if leniency >= Leniency.LINE_BREAKS and cells.height != text_file.count_line_feeds(data):
            texts = [column for column in cells if column.dtype == pl.String]
            line_breaks = [column.str.count_matches("\n", literal=True).fill_null(0) for column in texts]
            pairs = zip(texts, line_breaks, strict=True)
            if any(self._may_hold_rows(column.filter(count > 0)) for column, count in pairs if count.max()):
                return None
            lines_per_row = pl.DataFrame(line_breaks).sum_horizontal().cast(pl.Int64) + 1
        if leniency >= Leniency.PADDED_VALUES:
            cells = cells.with_columns(pl.col(pl.String).str.strip_chars())
        if hints:
            hinted = cells[:, list(hints)]
            has_full_column = 0 in hinted.null_count().row(0)
            if not has_full_column and not hinted.select(pl.any_horizontal(pl.all().is_not_null()).all()).item():
                return None
            cells = empty_to_null(cells, self._settings)
        return _SplitChunk(data, cells, hints, leniency, lines_per_row)

    def _may_hold_rows(self, values: pl.Series) -> bool:
        """Whether a value with line breaks has a row's worth of delimiters, not counting those of prose."""
        delimiter = _as_hex_escape(self._dialect.delimiter)
        in_prose = values.str.count_matches(rf"{delimiter}(?:\r?\n)? ")
        return (values.str.count_matches(delimiter) - in_prose > self._width - 2).any()

    def _with_lines(self, chunk: _SplitChunk, first_line: int) -> RawChunk:
        if chunk.lines_per_row is None:
            lines = pl.int_range(first_line, first_line + chunk.cells.height, eager=True).alias(LINE)
        else:
            lines = (chunk.lines_per_row.cum_sum() - chunk.lines_per_row + first_line).alias(LINE)
        if chunk.hints:
            reread = partial(self._reread, chunk.data, chunk.leniency, lines)
            return RawChunk(chunk.cells.get_columns(), lines, hints=chunk.hints, reread=reread)
        rows = empty_to_null(chunk.cells, self._settings).with_columns(lines)
        may_have_empty_rows = rows.to_series().null_count() > 0
        return RawChunk.from_frame(rows.filter(has_values(chunk.cells)) if may_have_empty_rows else rows)

    def _reread(self, data: bytes, leniency: Leniency, lines: pl.Series, is_selected: pl.Series | None) -> RawChunk:
        """The rows of a hinted chunk, which has no empty ones, as text."""
        if is_selected is not None and leniency == Leniency.STRICT:
            data = text_file.select_lines(data, is_selected)
            lines = lines.filter(is_selected)
        cells = _scan(data, self._dialect, self._width, NO_HINTS, leniency).collect()
        if leniency >= Leniency.PADDED_VALUES:
            cells = cells.with_columns(pl.all().str.strip_chars())
        return RawChunk.from_frame(empty_to_null(cells, self._settings).with_columns(lines))


def parse_plain_chunk(data: bytes, dialect: CsvDialect, width: int) -> pl.DataFrame | None:
    """One row of text per line. None if the text is not strictly plain."""
    if not _is_plain(data, dialect, width, NO_HINTS, Leniency.STRICT):
        return None
    return _scan(data, dialect, width, NO_HINTS, Leniency.STRICT).collect()


def _scan(data: bytes, dialect: CsvDialect, width: int, hints: TypeHints, leniency: Leniency) -> pl.LazyFrame:
    """The cells of plain text, with the hinted columns cast. Text keeps its padding."""
    is_padded = leniency >= Leniency.PADDED_VALUES
    dtypes = {} if is_padded else _parser_dtypes(hints, dialect)
    if leniency >= Leniency.PADDED_QUOTES and dialect.quote:  # Polars takes a quote for text unless it is first
        quote = _as_hex_escape(dialect.quote)
        text = pl.Series([data]).cast(pl.String).str.replace_all(f" *((?:{quote}[^{quote}]*{quote})+) *", "$1")
        data = text.cast(pl.Binary).item()
    # Polars would take some starts for a byte order mark, an empty line or compression. A dummy line hides them.
    needs_dummy_line = not re.match(rb'["0-9A-Za-w]', data)
    if needs_dummy_line:
        data = dialect.delimiter.join("0" * width).encode() + b"\n" + data
    cells = pl.scan_csv(
        data,
        has_header=False,
        skip_rows=1 if needs_dummy_line else 0,
        separator=dialect.delimiter,
        quote_char=dialect.quote or None,
        decimal_comma=any("," in hints[position].punctuation for position in dtypes),
        schema={str(position): dtypes.get(position, pl.String()) for position in range(width)},
    )
    casts = []
    for position in hints.keys() - dtypes.keys():
        cell = pl.nth(position).str.strip_chars(" ") if is_padded else pl.nth(position)
        casts.append(hints[position].cast(pl.when(cell != "").then(cell)))
    return cells.with_columns(casts)


def _parser_dtypes(hints: TypeHints, dialect: CsvDialect) -> dict[int, pl.DataType]:
    """The columns that Polars can cast while it splits. It takes one decimal separator for all of them."""
    has_decimal_points = any(hint.dtype == pl.Float64 and "." in hint.punctuation for hint in hints.values())
    parses_decimal_commas = dialect.delimiter != "," and not has_decimal_points
    return {
        position: hint.dtype
        for position, hint in hints.items()
        if not hint.needs_cast or (parses_decimal_commas and hint.dtype == pl.Float64)
    }


def _is_plain(data: bytes, dialect: CsvDialect, width: int, hints: TypeHints, leniency: Leniency) -> bool:
    if dialect.escape or not (dialect.delimiter + dialect.quote).isascii() or not 1 < width <= MAX_FAST_PATH_COLUMNS:
        return False
    delimiter = _as_hex_escape(dialect.delimiter)
    text_field = _text_field_pattern(dialect, leniency)
    fields = [
        _hinted_field_pattern(hints[position], dialect, leniency) if position in hints else text_field
        for position in range(width)
    ]
    any_field = _text_field_pattern(dialect, max(leniency, Leniency.PADDED_VALUES))
    for start in range(0, width, _COLUMNS_PER_PATTERN):
        checked = delimiter.join(fields[start : start + _COLUMNS_PER_PATTERN])
        before = f"(?:{any_field}{delimiter}){{{start}}}" if start else ""
        after = f"(?:{delimiter}{any_field})+" if start + _COLUMNS_PER_PATTERN < width else ""
        row = rf"{before}{checked}{after}\r?\n"
        if not text_file.all_lines_match(data, row, spans_lines=leniency >= Leniency.LINE_BREAKS):
            return False
    return True


def _text_field_pattern(dialect: CsvDialect, leniency: Leniency) -> str:
    delimiter = _as_hex_escape(dialect.delimiter)
    quote = _as_hex_escape(dialect.quote)
    bare = _text_pattern(rf"[^\x00\r\n{delimiter}{quote}]", rf"[^\x00\s{delimiter}{quote}]", leniency)
    if not quote:
        return bare
    line_break = r"|\r?\n" if leniency.allows_line_breaks and dialect.multiline else ""
    inner = rf"(?:[^\x00\r\n{quote}]|{quote}{quote}{line_break})"
    quoted = _text_pattern(inner, rf"(?:[^\x00\s{quote}]|{quote}{quote})", leniency)
    return f"(?:{bare}|{_in_quotes(quoted, dialect, leniency)})"


def _text_pattern(inner: str, edge: str, leniency: Leniency) -> str:
    """A pattern for text, perhaps empty. Unless it may be padded, its first and last characters match `edge`."""
    return f"{inner}*" if leniency >= Leniency.PADDED_VALUES else f"(?:{edge}(?:{inner}*{edge})?)?"


def _hinted_field_pattern(hint: TypeHint, dialect: CsvDialect, leniency: Leniency) -> str:
    if dialect.quote and dialect.quote in hint.punctuation:
        return ""
    value = f" *(?:(?:{hint.pattern}) *)?" if leniency >= Leniency.PADDED_VALUES else f"(?:{hint.pattern})?"
    alternatives = []
    if dialect.delimiter not in hint.punctuation:
        alternatives.append(value)
    if dialect.quote:
        alternatives.append(_in_quotes(value, dialect, leniency))
    return f"(?:{'|'.join(alternatives)})?"


def _in_quotes(pattern: str, dialect: CsvDialect, leniency: Leniency) -> str:
    quote = _as_hex_escape(dialect.quote)
    padding = " *" if leniency >= Leniency.PADDED_QUOTES else ""
    return f"{padding}{quote}{pattern}{quote}{padding}"


def _as_hex_escape(character: str) -> str:
    """Safe both inside and outside a character class."""
    return rf"\x{ord(character):02x}" if character else ""
