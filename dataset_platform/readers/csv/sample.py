"""Reads the first rows of delimited text, and detects the delimiter and the escape character from them."""

import csv
import io
import re
import sys
from collections import Counter
from dataclasses import replace

from dataset_platform.config.models.source import Format
from dataset_platform.errors import Choice, Finding, Rejected
from dataset_platform.readers.csv.dialect import DELIMITERS, CsvDialect
from dataset_platform.readers.csv.records import Records, RecordSplitter, split_leniently
from dataset_platform.readers.layout.body import SAMPLE_ROWS, SampleRow
from dataset_platform.readers.text_file import LINE_END, SAMPLE_SIZE, count_lines, split_lines


def sniff_dialect(sample: str, settings: Format, delimiter: str | None) -> CsvDialect:
    """Detect the delimiter, unless it is given, and the escape character. Rejects a file that two delimiters fit."""
    if delimiter:
        return _dialect_with(delimiter, sample, settings)
    present = [candidate for candidate in DELIMITERS if candidate in sample and candidate != settings.quote]
    dialects = [_dialect_with(candidate, sample, settings) for candidate in present]
    rows = {dialect: _parse_sample(sample, dialect) for dialect in dialects}
    if len(dialects) > 1 and all(_share_of_even_rows(rows[dialect]) < 1 for dialect in dialects):
        # A stray quote may be the cause. Under a wrong delimiter every quote is stray, so only one dialect counts.
        recovered = {dialect: sample_rows(sample, dialect, 1) for dialect in dialects}
        likeliest = max(dialects, key=lambda dialect: _delimiters_in_even_rows(recovered[dialect]))
        rows[likeliest] = max(rows[likeliest], recovered[likeliest], key=_share_of_even_rows)
        dialects = [dialect for dialect in dialects if dialect == likeliest or not is_padded(sample, dialect)]  # prose
    shares = {dialect: _share_of_even_rows(rows[dialect]) for dialect in dialects}
    best_share = max(shares.values(), default=0)
    if not best_share:
        return _dialect_with(",", sample, settings)
    tied = [dialect for dialect in dialects if shares[dialect] == best_share]
    if len(tied) > 1:
        tied = [dialect for dialect in tied if _has_valid_quotes(sample, dialect)] or tied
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
    choices = [
        Choice(f'"{dialect.delimiter}" separates the columns', {"delimiter": dialect.delimiter}) for dialect in tied
    ]
    raise Rejected(Finding(f"both {names} split its rows evenly", fix="Set source.format.delimiter.", choices=choices))


def sample_rows(sample: str, dialect: CsvDialect, first_line: int, limit: int | None = SAMPLE_ROWS) -> list[SampleRow]:
    """The first rows that are not empty. A stray quote does not hide the rows after it."""
    rows = _parse_sample(sample, dialect, first_line, limit)
    multiline_rows = [row for row in rows if row.last_line > row.line]
    is_even = len({len(row.cells) for row in rows}) < 2
    if not multiline_rows and is_even:
        return rows
    # A quote that ends a bare cell may close a value, whose first line has a stray one.
    has_bare_quote = any(
        cell.endswith(dialect.quote) and cell.count(dialect.quote) % 2 for row in rows for cell in row.cells
    )
    is_valid = not dialect.quote or (not has_bare_quote and _has_valid_quotes(sample, dialect))
    if not multiline_rows and is_valid:
        return rows
    lines = split_lines(sample)[: rows[-1].last_line - first_line + 1]
    whole_lines = [line for line in lines[:SAMPLE_ROWS] if line.count(dialect.quote) % 2 == 0]
    counts = Counter([len(row.cells) for row in rows] + [len(split_leniently(line, dialect)) for line in whole_lines])
    width = max(counts, key=lambda width: (width > 1, counts[width], width))
    splitter = RecordSplitter(
        dialect, width, is_padded=is_padded(sample, dialect), is_mostly_multiline=is_mostly_multiline(rows, dialect)
    )
    spans = (lines[row.line - first_line : row.last_line - first_line + 1][:SAMPLE_ROWS] for row in multiline_rows)
    if is_valid and not any(map(splitter.find_swallowed_row, spans)):
        return rows
    text = "".join(f"{line}\n" for line in lines)
    return [row for records in splitter.split([text], first_line) for row in rows_of(records, dialect, limit)][:limit]


def is_padded(sample: str, dialect: CsvDialect) -> bool:
    """Whether a space follows nearly all delimiters. Prose in some values does not reach that share."""
    return sample.count(f"{dialect.delimiter} ") > 0.9 * sample.count(dialect.delimiter)


def is_mostly_multiline(rows: list[SampleRow], dialect: CsvDialect) -> bool:
    """Whether many rows end in a value with a line end and then a delimiter. Stray quotes do not pair up that often."""
    second_row = re.compile(rf"[\r\n].*{re.escape(dialect.delimiter)}\S")
    count = sum(bool(second_row.search(row.cells[-1])) for row in rows)
    return count > 1 and 3 * count >= len(rows)


def rows_of(records: Records, dialect: CsvDialect, limit: int | None = None) -> list[SampleRow]:
    """The rows that are not empty. One with a stray quote has the cells that it seems to have."""
    rows = _parse_rows(records.text, dialect, records.line, limit)
    for row in records.malformed:
        cells = split_leniently(re.sub(LINE_END, " ", row.text), dialect)
        rows.append(SampleRow(row.line, row.line + count_lines(row.text), cells))
    return sorted(rows, key=lambda row: row.line)


def _has_valid_quotes(sample: str, dialect: CsvDialect) -> bool:
    """Whether every quote that opens a field also closes it. A full sample may have been cut inside a field."""
    if not dialect.quote or dialect.quote not in sample:
        return True
    cut_record = f"(?:{dialect.open_record})?" if len(sample) >= SAMPLE_SIZE else ""
    return bool(re.fullmatch(f"(?:{dialect.record})*+{cut_record}", dialect.close_quotes_at_line_ends(sample)))


def _parse_sample(
    sample: str, dialect: CsvDialect, first_line: int = 1, limit: int | None = SAMPLE_ROWS
) -> list[SampleRow]:
    """The first rows, if no quote is stray."""
    return _parse_rows(dialect.keep_lone_escapes(dialect.close_quotes_at_line_ends(sample)), dialect, first_line, limit)


def _parse_rows(sample: str, dialect: CsvDialect, first_line: int, limit: int | None) -> list[SampleRow]:
    """Unlike Arrow, Python's parser gives rows of any width."""
    if csv.field_size_limit() < len(sample):  # the module has no limit per reader
        csv.field_size_limit(sys.maxsize)
    reader = csv.reader(
        io.StringIO(sample, newline=""),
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

    def rank(dialect: CsvDialect) -> tuple[bool, int, float]:
        is_valid = _has_valid_quotes(sample, dialect)
        valid_lines = 0 if is_valid else len(re.findall(f"(?m)^{replace(dialect, multiline=False).record}", sample))
        return is_valid, valid_lines, _share_of_even_rows(_parse_sample(sample, dialect))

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


def _delimiters_in_even_rows(rows: list[SampleRow]) -> int:
    width = _most_common_width(rows)
    return sum(width - 1 for row in rows if len(row.cells) == width)
