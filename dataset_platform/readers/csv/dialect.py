"""The dialect of delimited text: sniffs its delimiter and escape character, and validates its quotes.

Arrow's parser lets a stray quote silently swallow the rows up to the next quote. So it only gets text that has passed
`CsvDialect.split_records`.
"""

import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.header import SAMPLE_ROWS, SampleRow
from dataset_platform.readers.text_file import MAX_RECORD_LENGTH, SAMPLE_SIZE, count_lines

DELIMITERS = ("\t", ",", ";", "|")
"""Those that are detected, in order of preference."""


@dataclass(frozen=True)
class CsvDialect:
    """How a file separates and quotes its fields. An empty `quote` or `escape` means that there is none."""

    delimiter: str
    quote: str
    escape: str
    multiline: bool

    def split_records(self, chunks: Iterable[str], line: int) -> Iterator[tuple[int, str]]:
        """Regroup chunks of lines into chunks of whole records, each with its first line. Rejects a stray quote."""
        unfinished = ""
        for chunk in chunks:
            records, unfinished = self._cut_after_last_record(unfinished + self.close_quotes_at_line_ends(chunk))
            if records:
                yield line, self.keep_lone_escapes(records)
                line += count_lines(records)
            if len(unfinished) > MAX_RECORD_LENGTH:
                break
        if unfinished:
            raise Rejected(self._describe_stray_quote(unfinished, line))

    def has_valid_quotes(self, sample: str) -> bool:
        _, unfinished = self._cut_after_last_record(self.close_quotes_at_line_ends(sample))
        if not unfinished:
            return True
        _, closed = self._find_stray_quote(unfinished)
        return len(sample) >= SAMPLE_SIZE and closed is None  # the sample was cut inside a quoted field

    def close_quotes_at_line_ends(self, text: str) -> str:
        """Without `multiline`, a quote that is still open closes where its line ends."""
        if self.multiline or not self.quote or self.quote not in text:
            return text
        open_at_line_end = f"(?<![^\r\n]){self._leading_fields}{self._padding}{self._open_field}(?=[\r\n])"
        return re.sub(open_at_line_end, lambda match: match[0] + self.quote, text)

    def keep_lone_escapes(self, text: str) -> str:
        r"""Double each escape character that escapes nothing, so that the backslash of `C:\temp` survives parsing."""
        if not self.escape:
            return text
        escape = re.escape(self.escape)
        escapable = re.escape(self.delimiter + self.quote + self.escape)
        return re.sub(f"{escape}[{escapable}]?", lambda match: match[0] if match[0][1:] else match[0] * 2, text)

    def _cut_after_last_record(self, text: str) -> tuple[str, str]:
        """The valid records at the start of the text, without spaces around their quotes, and the rest."""
        if not self.quote or self.quote not in text or (not self.escape and self._well_quoted_text.fullmatch(text)):
            return text, ""
        end = _match_end(f"(?:{self._leading_fields}{self._field}[\r\n])*+", text)
        # Arrow takes a quote for text unless it is the very first character of its field.
        padded_field = f"{self._padding}({self._quoted_field}){self._padding}(.)|({self._bare_field}.)"
        return re.sub(padded_field, r"\1\2\3", text[:end], flags=re.DOTALL), text[end:]

    def _find_stray_quote(self, record: str) -> tuple[int, re.Match[str] | None]:
        """Where the quote opens that keeps a record from ending, and the quoted text if that quote closes at all."""
        start = _match_end(self._leading_fields + self._padding, record)
        return start, re.compile(self._quoted_field).match(record, start)

    def _describe_stray_quote(self, text: str, line: int) -> Finding:
        start, closed = self._find_stray_quote(text)
        line += count_lines(text[:start])
        fix = "If quotes are ordinary text here, set source.format.quote: ''; if a character escapes them, set escape."
        if closed is None:
            fix += " To end each row at its line end, set multiline: false."
            return Finding("a quote opens and never closes", line, fix=fix)
        lines_spanned = count_lines(closed[0])
        where = f"on line {line + lines_spanned}" if lines_spanned else "in the middle of its field"
        return Finding(f"a quote opens, and text follows the quote that closes it {where}", line, fix=fix)

    # Parts of regular expressions. Their repeats are possessive, so that they never backtrack.

    @cached_property
    def _well_quoted_text(self) -> re.Pattern[str]:
        """Text whose quotes are all valid and unpadded. It steps from quote to quote, which is fast."""
        quote = re.escape(self.quote)
        edge = re.escape(self.delimiter) + r"\r\n"
        return re.compile(f"(?:[^{quote}]++|(?<![^{edge}]){self._quoted_field}(?=[{edge}])|(?<=[^{edge} ]){quote})*+")

    @property
    def _leading_fields(self) -> str:
        """Any number of fields, each with its delimiter."""
        return f"(?:{self._field}{re.escape(self.delimiter)})*+"

    @property
    def _field(self) -> str:
        return f"(?:{self._padding}{self._quoted_field}{self._padding}|{self._bare_field})"

    @cached_property
    def _quoted_field(self) -> str:
        return self._open_field + re.escape(self.quote)

    @cached_property
    def _open_field(self) -> str:
        """A quoted field without its closing quote."""
        quote = re.escape(self.quote)
        escape = re.escape(self.escape)
        escaped = f"|{escape}[{quote}{escape}]?+" if escape else ""
        line_ends = "" if self.multiline else r"\r\n"
        return f"{quote}(?:[^{quote}{escape}{line_ends}]++|{quote}{quote}{escaped})*+"

    @cached_property
    def _bare_field(self) -> str:
        escape = re.escape(self.escape)
        delimiter = re.escape(self.delimiter)
        escaped = f"|{escape}[{delimiter}{escape}]?+" if escape else ""
        return f"(?!{self._padding}{re.escape(self.quote)})(?:[^{delimiter}{escape}\r\n]++{escaped})*+"

    @property
    def _padding(self) -> str:
        return "" if self.delimiter == " " else " *+"


def sniff_dialect(sample: str, settings: Format, delimiter: str | None) -> CsvDialect:
    """Detect the delimiter, unless it is given, and the escape character. Rejects a file that two delimiters fit."""
    if delimiter:
        return _dialect_with(delimiter, sample, settings)
    present = [candidate for candidate in DELIMITERS if candidate in sample and candidate != settings.quote]
    dialects = [_dialect_with(candidate, sample, settings) for candidate in present]
    rows = {dialect: sample_rows(sample, dialect, 1) for dialect in dialects}
    shares = {dialect: _share_of_even_rows(rows[dialect]) for dialect in dialects}
    best_share = max(shares.values(), default=0)
    if not best_share:
        return _dialect_with(",", sample, settings)
    tied = [dialect for dialect in dialects if shares[dialect] == best_share]
    tied = [dialect for dialect in tied if dialect.has_valid_quotes(sample)] or tied
    if len(tied) == 1 or tied[0].delimiter == "\t" or best_share < 1:
        return tied[0]
    # Commas that come with a space, or between digits, belong to the values.
    if tied[0].delimiter == "," and not re.search(r"(?<!\d),(?! )|,(?![\d ])", sample):
        return tied[1]
    widths = {dialect: _most_common_width(rows[dialect]) for dialect in tied}
    widest, runner_up, *_ = sorted(tied, key=lambda dialect: -widths[dialect])
    if widths[widest] >= 2 * widths[runner_up]:
        return widest
    names = " and ".join(f'"{dialect.delimiter}"' for dialect in tied)
    raise Rejected(Finding(f"both {names} split its rows evenly", fix="Set source.format.delimiter."))


def sample_rows(sample: str, dialect: CsvDialect, first_line: int, limit: int | None = SAMPLE_ROWS) -> list[SampleRow]:
    """The first rows that are not empty. Unlike Arrow, Python's parser gives rows of any width."""
    if csv.field_size_limit() < len(sample):  # the module has no limit per reader
        csv.field_size_limit(sys.maxsize)
    reader = csv.reader(
        io.StringIO(dialect.keep_lone_escapes(dialect.close_quotes_at_line_ends(sample)), newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=dialect.delimiter != " ",
    )
    rows = []
    line = first_line
    for cells in reader:
        row = SampleRow(line, first_line + reader.line_num - 1, [cell.strip() for cell in cells])
        line = row.last_line + 1
        if row.filled_count:
            rows.append(row)
        if len(rows) == limit:
            break
    return rows


def _dialect_with(delimiter: str, sample: str, settings: Format) -> CsvDialect:
    """A backslash is the escape character only if the sample parses better that way."""
    as_set = CsvDialect(delimiter, settings.quote, settings.escape or "", settings.multiline)
    if settings.escape is not None or not re.search(rf"\\[{re.escape(delimiter + settings.quote)}]", sample):
        return as_set
    escaped = CsvDialect(delimiter, settings.quote, "\\", settings.multiline)

    def rank(dialect: CsvDialect) -> tuple[bool, float]:
        return dialect.has_valid_quotes(sample), _share_of_even_rows(sample_rows(sample, dialect, 1))

    return max((as_set, escaped), key=rank)


def _most_common_width(rows: list[SampleRow]) -> int:
    """The most common number of fields among the rows that have several. It is 1 if none has."""
    row_counts = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(row_counts, key=lambda width: (row_counts[width], width), default=1)


def _share_of_even_rows(rows: list[SampleRow]) -> float:
    """The share of the rows that have the most common width. It is 0 if no row has a second field."""
    width = _most_common_width(rows)
    if width == 1:
        return 0
    return sum(len(row.cells) == width for row in rows) / len(rows)


def _match_end(pattern: str, text: str) -> int:
    match = re.match(pattern, text)
    return match.end() if match else 0
