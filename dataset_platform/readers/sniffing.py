"""Finds the delimiter and the escape sign from the first rows of delimited text."""

import csv
import io
import re
from collections import Counter

from dataset_platform.config.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.readers.layout import SAMPLE_ROWS, SampleRow
from dataset_platform.readers.quoting import CsvDialect
from dataset_platform.readers.text import MAX_RECORD_LENGTH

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
