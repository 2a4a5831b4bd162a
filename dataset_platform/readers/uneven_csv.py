"""Delimited text that may have ragged rows, padded values and line ends within quotes."""

import polars as pl
import pyarrow as pa
import pyarrow.csv

from dataset_platform.config.source import Format
from dataset_platform.readers import text
from dataset_platform.readers.cells import clean_cells, has_values
from dataset_platform.readers.quoting import CsvDialect
from dataset_platform.readers.reading import MalformedRow, RawChunk
from dataset_platform.schema.columns import LINE

_LINE_END = r"\r\n|\r|\n"


def parse_general(records: str, line: int, dialect: CsvDialect, width: int, settings: Format) -> RawChunk:
    odd: list[pyarrow.csv.InvalidRow] = []

    def set_aside(row: pyarrow.csv.InvalidRow) -> str:
        odd.append(row)
        return "skip"

    # The empty first line, which is record 1, keeps Arrow from taking the start of the text for a byte order mark.
    data = ("\n" + records).encode()
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=list(map(str, range(width))), block_size=len(data) + 1),
        pyarrow.csv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=dialect.quote or False,
            escape_char=dialect.escape or False,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=set_aside,
        ),
        pyarrow.csv.ConvertOptions(default_column_type=pa.string(), check_utf8=False),
    )
    cells = pl.DataFrame(table.slice(1))
    count = cells.height + len(odd)
    positions = pl.int_range(count, eager=True)
    odd_positions = [row.number - 2 for row in odd]
    even_positions = positions.filter(~positions.is_in(odd_positions)) if odd else positions
    lines = positions + line
    if count != text.count_lines(records):  # some values hold line ends
        breaks = pl.zeros(count, pl.Int64, eager=True)
        in_cells = cells.select(pl.sum_horizontal(pl.all().str.count_matches(_LINE_END))).to_series()
        breaks.scatter(even_positions, in_cells.cast(pl.Int64))
        breaks.scatter(odd_positions, [text.count_lines(row.text) for row in odd])
        lines += breaks.cum_sum() - breaks
    rows = clean_cells(cells, settings).with_columns(lines.gather(even_positions).alias(LINE)).filter(has_values(cells))
    last_line = rows[LINE][-1] if rows.height else 0
    broken = [
        _ragged(row, at, is_last=at > last_line)
        for row, at in zip(odd, lines.gather(odd_positions), strict=True)
        if row.text.strip(f" \t{dialect.delimiter}{dialect.quote}")
    ]
    return RawChunk.from_frame(rows, broken)


def _ragged(row: pyarrow.csv.InvalidRow, line: int, is_last: bool) -> MalformedRow:
    if row.actual_columns > row.expected_columns:
        fix = "Quote values that hold the delimiter, or state source.format.delimiter, escape or skip_rows."
    elif is_last:
        fix = "If the file was not cut short and this is a footer, state its lines in source.format.skip_footer."
    else:
        fix = "Mend the row or, if the table starts further down, state source.format.skip_rows."
    fields = f"{row.actual_columns} field{'s' * (row.actual_columns != 1)}"
    return MalformedRow(
        line, row.text, f"has {fields} where the header has {row.expected_columns}", fix, row.actual_columns == 1
    )
