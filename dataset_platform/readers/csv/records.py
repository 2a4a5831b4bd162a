"""Splits delimited text into records, and takes out those with a stray quote.

Arrow's parser lets a stray quote silently swallow the rows up to the next quote. So it only gets text that has passed
`RecordSplitter`. A quote is stray if it opens a field and does not close it, if its field holds what look like rows,
or if the rest of its value follows on the next lines.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import TypeVar

from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.csv.dialect import CsvDialect
from dataset_platform.readers.parsed_file import MalformedRow
from dataset_platform.readers.text_file import LINE_END, MAX_RECORD_LENGTH, count_lines, split_lines

MAX_DAMAGED_LINES = 100
"""How far to look for the end of a record that has both a stray quote and line ends in its values."""
_MAX_VALUE_REST = 10_000
"""How far into a chunk to look for the end of a value from the chunk before."""
_Chunk = TypeVar("_Chunk", str, bytes | None)
_LINE = re.compile(rf"([^\r\n]*+)(?:{LINE_END})")
_NUMBER_OR_DATE = re.compile(r"[-+]?\d[-\d.,:/T ]*")
_QUOTE_FIX = "If quotes are ordinary text here, set source.format.quote: ''; if a character escapes them, set escape."


@dataclass(frozen=True)
class Records:
    """Whole records with valid quotes, from `line` on. The lines of the `malformed` ones are blank in `text`."""

    line: int
    text: str
    malformed: list[MalformedRow]


@dataclass(frozen=True)
class RecordSplitter:
    """Splits the text of a table that has `width` columns."""

    dialect: CsvDialect
    width: int
    trusts_multiline: bool = False
    """Whether a quoted value may hold lines that look like rows."""
    is_padded: bool = False
    """Whether spaces follow the delimiters between fields."""
    is_mostly_multiline: bool = False
    """Whether many rows have a value with a line end and a delimiter, as a list of addresses has."""

    def split(self, chunks: Iterable[str], line: int) -> Iterator[Records]:
        """Regroup chunks of lines into chunks of whole records."""
        rest = ""
        for chunk in self.join_value_rests(chunks):
            text = rest + self.dialect.close_quotes_at_line_ends(chunk)
            records, rest = self._take_records(text, line, is_last=False)
            if records.text:
                yield records
                line += count_lines(records.text)
        if rest:
            yield self._take_records(rest, line, is_last=True)[0]

    def find_swallowed_row(self, lines: list[str]) -> int | None:
        """The index of the first line that looks like a row, below lines that have enough fields for one."""
        first_cells = self._cells(lines[0])
        field_count = len(first_cells)
        for index, line in enumerate(lines[1:], 1):
            if field_count >= self.width and self._is_like_row(line, first_cells):
                return index
            field_count += len(self._cells(line)) - 1
        return None

    def is_well_quoted(self, text: str) -> bool:
        """Whether no quote is in doubt, so that the text splits alike whatever else its file holds."""
        return not self.dialect.escape and self._well_quoted.fullmatch(text) is not None

    def join_value_rests(self, chunks: Iterable[_Chunk]) -> Iterator[_Chunk]:
        """If a chunk may start with the rest of a value, move that to the chunk before it, which has its row."""
        held: list[_Chunk] = []
        for chunk in chunks:
            moves = 0
            while held and held[0] and chunk and moves < MAX_DAMAGED_LINES and (end := self._value_rest_end(chunk)):
                held[0] += chunk[:end]
                chunk = chunk[end:]
                moves += 1
            if chunk or not moves:
                yield from held
                held = [chunk]
        yield from held

    def _value_rest_end(self, chunk: str | bytes) -> int:
        """Where the lines end that may be the rest of a value. 0 if the chunk does not start with such lines."""
        start = chunk[:_MAX_VALUE_REST]
        text = start.decode("latin-1") if isinstance(start, bytes) else start  # one character for each byte
        if len(start) < len(chunk):
            text = text.removesuffix("\r")  # it may be half of a CRLF
        return _match_end(self._value_rest, text, 0) if self.dialect.quote else 0

    def _take_records(self, text: str, first_line: int, *, is_last: bool) -> tuple[Records, str]:
        """The records at the start of the text, and the rest, which cannot be judged without the text after it."""
        dialect = self.dialect
        if not dialect.quote or dialect.quote not in text or self.is_well_quoted(text):
            return Records(first_line, dialect.keep_lone_escapes(text), []), ""
        parts = []
        malformed = []
        line = first_line
        taken = position = 0
        while (position := _match_end(self._regular_records, text, position)) < len(text):
            if not is_last and self._needs_more_text(text, position, first_line):
                break
            end, is_damaged = self._find_record_end(text, position)
            if is_damaged:
                line += count_lines(text[taken:position])
                malformed.append(self._describe(text, position, end, line))
                parts += [text[taken:position], re.sub(r"[^\r\n]+", " ", text[position:end])]
                line += count_lines(text[position:end])
                taken = end
            position = end
        valid_text = dialect.keep_lone_escapes(dialect.strip_padding("".join([*parts, text[taken:position]])))
        return Records(first_line, valid_text, malformed), text[position:]

    def _needs_more_text(self, text: str, start: int, first_line: int) -> bool:
        """Whether the record at `start` may go on beyond the text. Rejects one that is too long."""
        lines = (match[1] for match in islice(_LINE.finditer(text, start), MAX_DAMAGED_LINES))
        is_open = bool(self._open_record.fullmatch(text, start))
        if len(text) - start <= MAX_RECORD_LENGTH:
            return is_open or not self._lookahead.match(text, start)
        if is_open and not self.find_swallowed_row(list(lines)):
            line = first_line + count_lines(text[:start])
            raise Rejected(Finding("a quote opens and never closes", line, fix=_QUOTE_FIX))
        return False

    def _find_record_end(self, text: str, start: int) -> tuple[int, bool]:
        """Where a record that is not regular ends, and whether it has a stray quote."""
        record = self._record.match(text, start)
        if not record:
            return self._find_damage_end(text, start), True
        lines = split_lines(record[0])
        is_full = bool(self._full_record.match(text, start))
        index = None if self.trusts_multiline and is_full else self.find_swallowed_row(lines)
        if index and self._is_conclusive(lines):
            return next(islice(_LINE.finditer(text, start), index, None)).start(), True
        if self._value_rest.match(text, record.end()):
            end = self._find_damage_end(text, start, record.end())
            rest = split_lines(text[record.end() : end])
            is_own_row = is_full and sum(len(self._cells(line)) - 1 for line in rest) >= self.width - 1
            if rest and not is_own_row:
                return end, True
        if is_full:
            return record.end(), False
        # A ragged record is the parser's to report, unless a stray quote has moved its end.
        end = self._find_damage_end(text, start)
        if end > record.end() or (end < record.end() and record[0].count(self.dialect.quote) % 2):
            return end, True
        return record.end(), False

    def _is_conclusive(self, lines: list[str]) -> bool:
        """In two columns of text, any line with one delimiter looks like a row. So all of the lines must.

        Two lines are one value if many rows are like that, or if their first cells differ in kind or in quotes.
        """
        first_cells = self._cells(lines[0])
        if self.width > 2 or any(map(_NUMBER_OR_DATE.fullmatch, first_cells)):
            return True
        rows = [line for line in lines[1:] if line.strip()]
        if not all(self._is_like_row(line, first_cells) for line in rows):
            return False
        if lines[0].startswith(self.dialect.quote):  # the first field is seldom an address or a note
            return len(rows) > 1 or lines[0].count(self.dialect.quote) == 1
        is_alike = _marks(first_cells[0]) == _marks(self._cells(rows[0])[0])
        return len(rows) > 1 or (is_alike and not self.is_mostly_multiline)

    def _find_damage_end(self, text: str, start: int, min_end: int = 0) -> int:
        """A record with a stray quote ends with its line, unless the next lines are the rest of a quoted value.

        Those lines do not look like rows, and the last of them has a quote that no intact record starts with.
        `min_end` is the end of a record that seems whole. Its rest then ends with the quote that closes its value.
        """
        lines = islice(_LINE.finditer(text, start), MAX_DAMAGED_LINES if self.dialect.multiline else 1)
        first = next(lines)
        first_cells = self._cells(first[1])
        field_count = len(first_cells)
        end = first.end()
        for line in lines:
            has_quote = self.dialect.quote in line[1]
            may_end_first_cell = field_count == 1 and self.width > 1 and line[1].startswith(self.dialect.quote)
            is_intact = has_quote and not may_end_first_cell and self._intact_record.match(text, line.start())
            may_be_row = not has_quote or (field_count >= self.width and not self._closing_cell.match(line[1]))
            if line.start() >= min_end and (is_intact or (may_be_row and self._is_like_row(line[1], first_cells))):
                break
            field_count += len(self._cells(line[1])) - 1
            if has_quote:
                end = line.end()
            if 0 < min_end < end and text.count(self.dialect.quote, min_end, end) % 2:
                break
        return end

    def _cells(self, line: str) -> list[str]:
        """The cells of a line. A delimiter before a space is taken for punctuation, unless the text is padded."""
        if not self.is_padded:
            line = line.replace(f"{self.dialect.delimiter} ", " ")
        quote = self.dialect.quote
        return [cell.strip(quote) if cell.count(quote) % 2 else cell for cell in split_leniently(line, self.dialect)]

    def _is_like_row(self, line: str, first_cells: list[str]) -> bool:
        """Whether the line has the table's width, and starts and ends with the same kinds of cells as a first line."""
        cells = self._cells(line)
        if len(cells) != self.width:
            return False
        edges = (0, -1) if len(first_cells) == self.width else (0,)
        pairs = [(cells[edge], first_cells[edge]) for edge in edges if cells[edge] and first_cells[edge]]
        is_number = [(bool(_NUMBER_OR_DATE.fullmatch(a)), bool(_NUMBER_OR_DATE.fullmatch(b))) for a, b in pairs]
        return (True, True) in is_number or all(a == b for a, b in is_number)

    def _describe(self, text: str, start: int, end: int, line: int) -> MalformedRow:
        row = text[start:end].rstrip("\r\n")
        fix = _QUOTE_FIX
        record = self._record.match(text, start)
        if record and record.end() < end:
            reason = "a quote opens, and another closes it before the end of its value"
            fix = "Remove the stray quote, or double it."
        elif record:
            reason = "a quote opens or closes in the wrong place, so that its value would take in other lines"
            fix = "Remove the stray quote. If the lines are one value, set source.format.multiline: true."
        elif (quoted_end := _match_end(self._open_record, text, start)) == len(text):
            reason = "a quote opens and never closes"
            fix += " To end each row at its line end, set multiline: false."
        else:
            closing_line = line + count_lines(text[start:quoted_end])
            where = f"on line {closing_line}" if closing_line > line else "in the middle of its field"
            reason = f"a quote opens, and text follows the quote that closes it {where}"
        if lines_spanned := count_lines(row):
            reason += f" (the row ends on line {line + lines_spanned})"
        return MalformedRow(line, row, reason, fix)

    @cached_property
    def _well_quoted(self) -> re.Pattern[str]:
        """Text whose quotes all enclose harmless fields, unpadded. It steps from quote to quote, which is fast."""
        quote = re.escape(self.dialect.quote)
        edge = re.escape(self.dialect.delimiter) + r"\r\n"
        return re.compile(f"(?:[^{quote}]++|(?<![^{edge}]){self._harmless_field}(?=[{edge}]))*+")

    @property
    def _harmless_field(self) -> str:
        """A quoted field that cannot hide a row: it has no line end, or too few delimiters that no space follows."""
        dialect = self.dialect
        if self.width == 1:
            return dialect.quoted_field
        delimiter = re.escape(dialect.delimiter)
        text = dialect.quoted_text(without=dialect.delimiter)
        prose = f"{text}(?:{delimiter}(?:{LINE_END})? {text})*+"
        few_delimiters = f"{prose}(?:{delimiter}{prose}){{0,{self.width - 2}}}+"
        one_line = dialect.quoted_text(without="\r\n")
        quote = re.escape(dialect.quote)
        return f"{quote}(?:{few_delimiters}{quote}|{one_line}{quote})"

    @cached_property
    def _regular_records(self) -> re.Pattern[str]:
        """Lines without quotes, and whole records of the table's width whose quoted fields are harmless."""
        dialect = self.dialect
        one_line = dialect.open_field(without="\r\n") + re.escape(dialect.quote)
        field = f"(?:{dialect.bare_field}|(?:{self._harmless_field}|{dialect.padding}{one_line}){dialect.padding})"
        delimiter = re.escape(dialect.delimiter) + ("" if self.is_padded else "(?! )")
        next_row = f"(?:(?:{dialect.bare_field}|{one_line}){delimiter}){{{self.width - 1}}}"
        record = f"(?>{self._row_of(field)})(?>(?={next_row})|(?!{self._value_rest.pattern}))"
        return re.compile(rf"(?:[^{re.escape(dialect.quote)}\r\n]*+(?:{LINE_END})|{record})*+")

    @cached_property
    def _value_rest(self) -> re.Pattern[str]:
        """Lines whose first lone quote ends a field. They may belong to a value that a stray quote has closed early."""
        quote = re.escape(self.dialect.quote)
        edge = re.escape(self.dialect.delimiter) + r"\r\n"
        text = f"[^{quote}]*+(?:{quote}{quote}[^{quote}]*+){{0,{MAX_DAMAGED_LINES}}}+"
        return re.compile(rf"{text}{quote}(?=[{edge}])[^\r\n]*+(?:{LINE_END})")

    @cached_property
    def _record(self) -> re.Pattern[str]:
        return re.compile(self.dialect.record)

    @cached_property
    def _full_record(self) -> re.Pattern[str]:
        return re.compile(self._row_of(self.dialect.field))

    @cached_property
    def _intact_record(self) -> re.Pattern[str]:
        """A record of the table's width that has quotes only around fields."""
        dialect = self.dialect
        quoted = f"{dialect.padding}{dialect.quoted_field}{dialect.padding}"
        return re.compile(self._row_of(f"(?:{quoted}|{dialect.bare_text(without=dialect.quote)})"))

    @cached_property
    def _closing_cell(self) -> re.Pattern[str]:
        """A first cell that ends in a quote which it has not opened."""
        quote = re.escape(self.dialect.quote)
        delimiter = re.escape(self.dialect.delimiter)
        return re.compile(f"[^{quote}{delimiter}]++{quote}++{delimiter}")

    @cached_property
    def _open_record(self) -> re.Pattern[str]:
        return re.compile(self.dialect.open_record)

    @cached_property
    def _lookahead(self) -> re.Pattern[str]:
        return re.compile(rf"(?:[^\r\n]*+(?>{LINE_END})){{{MAX_DAMAGED_LINES}}}")

    def _row_of(self, field: str) -> str:
        return f"(?:{field}{re.escape(self.dialect.delimiter)}){{{self.width - 1}}}+{field}(?:{LINE_END})"


def split_leniently(line: str, dialect: CsvDialect) -> list[str]:
    """The cells of one line. A quote that does not enclose its field is ignored."""
    quote = dialect.quote
    cells = (cell.strip() for cell in _lenient_field(dialect).findall(line + dialect.delimiter))
    return [
        cell[1:-1] if cell.startswith(quote) and cell.endswith(quote) else cell.replace(quote, "") for cell in cells
    ]


@cache
def _lenient_field(dialect: CsvDialect) -> re.Pattern[str]:
    quoted = f"{dialect.padding}{dialect.quoted_field}{dialect.padding}"
    return re.compile(f"({quoted}|{dialect.bare_text()}){re.escape(dialect.delimiter)}")


def _marks(cell: str) -> tuple[bool, bool]:
    """Whether the cell has a digit, as a code has, and whether it has the sign of an email address."""
    return any(map(str.isdigit, cell)), "@" in cell


def _match_end(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
