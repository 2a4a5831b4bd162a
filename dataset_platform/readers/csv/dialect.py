"""Cuts delimited text at record ends, and checks its quotes.

Arrow's parser lets a stray quote swallow the rows up to the next one, silently. It only gets text that passed here.

Finds the delimiter and the escape sign from the first rows of delimited text.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout.header import SAMPLE_ROWS, SampleRow
from dataset_platform.readers.text_file import MAX_RECORD_LENGTH, SAMPLE_SIZE, count_lines


@dataclass(frozen=True)
class CsvDialect:
    delimiter: str
    quote: str
    escape: str
    multiline: bool

    def split_records(self, pieces: Iterable[str], line: int) -> Iterator[tuple[int, str]]:
        """Runs of whole records, each with the number of its first line."""
        unfinished = ""
        for piece in pieces:
            text = unfinished + self.close_quotes_at_line_ends(piece)
            whole, unfinished = self._cut(text)
            if whole:
                yield line, self.keep_lone_escapes(whole)
                line += count_lines(whole)
            if len(unfinished) > MAX_RECORD_LENGTH:
                break
        if unfinished:
            raise Rejected(self._bad_quote(unfinished, line))

    def has_valid_quotes(self, sample: str) -> bool:
        """A long sample may end inside a quoted field."""
        unfinished = self._cut(self.close_quotes_at_line_ends(sample))[1]
        return not unfinished or (len(sample) >= SAMPLE_SIZE and self._last_quote(unfinished)[1] is None)

    def close_quotes_at_line_ends(self, text: str) -> str:
        """Without `multiline`, a quote that is still open closes where its line ends."""
        if self.multiline or not self.quote or self.quote not in text:
            return text
        before = f"(?<![^\r\n])(?:{self._field}{re.escape(self.delimiter)})*+{self._pad}"
        return re.sub(f"{before}{self._opened}(?=[\r\n])", lambda found: found[0] + self.quote, text)

    def _cut(self, text: str) -> tuple[str, str]:
        if not self.quote or self.quote not in text or (not self.escape and self._tidy.fullmatch(text)):
            return text, ""
        end = _end_of(f"(?:(?:{self._field}{re.escape(self.delimiter)})*+{self._field}[\r\n])*+", text)
        # Arrow takes a quote for text unless it is the very first character of its field.
        unpadded = re.sub(
            f"{self._pad}({self._quoted}){self._pad}(.)|({self._bare}.)", r"\1\2\3", text[:end], flags=re.S
        )
        return unpadded, text[end:]

    def keep_lone_escapes(self, text: str) -> str:
        r"""The backslash of `C:\temp` escapes nothing, and must survive."""
        if not self.escape:
            return text
        escape, special = re.escape(self.escape), re.escape(self.delimiter + self.quote + self.escape)
        return re.sub(f"{escape}[{special}]?", lambda found: found[0] if found[0][1:] else found[0] * 2, text)

    def _last_quote(self, record: str) -> tuple[int, re.Match[str] | None]:
        """Where the quote opens that keeps a record from ending, and the quoted text if it closes at all."""
        start = _end_of(f"(?:{self._field}{re.escape(self.delimiter)})*+{self._pad}", record)
        return start, re.compile(self._quoted).match(record, start)

    def _bad_quote(self, text: str, line: int) -> Finding:
        start, closed = self._last_quote(text)
        line += count_lines(text[:start])
        fix = "If quotes are ordinary text here, set source.format.quote: ''; if a sign escapes them, set escape."
        if closed is None:
            return Finding(
                "a quote opens and never closes",
                line,
                fix=f"{fix} To end each row at its line end, set multiline: false.",
            )
        where = f"on line {line + spanned}" if (spanned := count_lines(closed[0])) else "in the middle of its field"
        return Finding(f"a quote opens, and text follows the quote that closes it {where}", line, fix=fix)

    @cached_property
    def _tidy(self) -> re.Pattern[str]:
        """Text whose quotes are all in order and unpadded. It steps from quote to quote, which is fast."""
        quote, edge = re.escape(self.quote), re.escape(self.delimiter) + r"\r\n"
        return re.compile(f"(?:[^{quote}]++|(?<![^{edge}]){self._quoted}(?=[{edge}])|(?<=[^{edge} ]){quote})*+")

    @cached_property
    def _quoted(self) -> str:
        return self._opened + re.escape(self.quote)

    @cached_property
    def _opened(self) -> str:
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        escaped = f"|{escape}[{quote}{escape}]?+" if escape else ""
        line_ends = "" if self.multiline else r"\r\n"
        return f"{quote}(?:[^{quote}{escape}{line_ends}]++|{quote}{quote}{escaped})*+"

    @cached_property
    def _bare(self) -> str:
        quote, escape, delimiter = re.escape(self.quote), re.escape(self.escape), re.escape(self.delimiter)
        escaped = f"|{escape}[{delimiter}{escape}]?+" if escape else ""
        return f"(?!{self._pad}{quote})(?:[^{delimiter}{escape}\r\n]++{escaped})*+"

    @property
    def _field(self) -> str:
        return f"(?:{self._pad}{self._quoted}{self._pad}|{self._bare})"

    @property
    def _pad(self) -> str:
        return "" if self.delimiter == " " else " *+"


def _end_of(pattern: str, text: str) -> int:
    found = re.match(pattern, text)
    return found.end() if found else 0


DELIMITERS = ("\t", ",", ";", "|")
csv.field_size_limit(max(csv.field_size_limit(), 2 * MAX_RECORD_LENGTH))


def sample_rows(text: str, dialect: CsvDialect, first_line: int) -> list[SampleRow]:
    """The first rows that are not empty."""
    text = dialect.keep_lone_escapes(dialect.close_quotes_at_line_ends(text))
    reader = csv.reader(
        io.StringIO(text, newline=""),
        delimiter=dialect.delimiter,
        quotechar=dialect.quote or None,
        quoting=csv.QUOTE_MINIMAL if dialect.quote else csv.QUOTE_NONE,
        escapechar=dialect.escape or None,
        skipinitialspace=dialect.delimiter != " ",
    )
    rows, line = [], first_line
    for cells in reader:
        row = SampleRow(line, first_line + reader.line_num - 1, [cell.strip() for cell in cells])
        line = row.last_line + 1
        if row.filled_count:
            rows.append(row)
        if len(rows) == SAMPLE_ROWS:
            break
    return rows


def sniff_dialect(text: str, settings: Format, stated: str | None) -> CsvDialect:
    def dialect_with(delimiter: str) -> CsvDialect:
        plain = CsvDialect(delimiter, settings.quote, settings.escape or "", settings.multiline)
        if settings.escape is None and re.search(rf"\\[{re.escape(delimiter + settings.quote)}]", text):
            escaped = CsvDialect(delimiter, settings.quote, "\\", settings.multiline)
            return max((plain, escaped), key=lambda dialect: (dialect.has_valid_quotes(text), _fit(text, dialect)[0]))
        return plain

    if stated:
        return dialect_with(stated)
    dialects = [
        dialect_with(delimiter) for delimiter in DELIMITERS if delimiter in text and delimiter != settings.quote
    ]
    fits = {dialect: fit for dialect in dialects if (fit := _fit(text, dialect))[0]}
    if not fits:
        return dialect_with(",")
    best = max(share for share, _ in fits.values())
    rivals = [dialect for dialect, (share, _) in fits.items() if share == best]
    rivals = [dialect for dialect in rivals if dialect.has_valid_quotes(text)] or rivals
    if len(rivals) == 1 or rivals[0].delimiter == "\t" or best < 1:
        return rivals[0]
    # Commas that come with a space, or between digits, belong to the values.
    if rivals[0].delimiter == "," and not re.search(r"(?<!\d),(?! )|,(?![\d ])", text):
        return rivals[1]
    widest, second, *_ = sorted(rivals, key=lambda dialect: -fits[dialect][1])
    if fits[widest][1] > 2 * fits[second][1] - 1:
        return widest
    signs = " and ".join(f'"{dialect.delimiter}"' for dialect in rivals)
    raise Rejected(Finding(f"both {signs} split its rows evenly", fix="State source.format.delimiter."))


def _fit(text: str, dialect: CsvDialect) -> tuple[float, int]:
    """The share of rows that have the most usual number of fields, and that number."""
    rows = sample_rows(text, dialect, 1)
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    if not widths:
        return 0, 1
    width, count = max(widths.items(), key=lambda item: (item[1], item[0]))
    return count / len(rows), width
