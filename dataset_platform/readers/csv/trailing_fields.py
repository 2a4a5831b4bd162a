"""Blank fields at the end of a row. Many programs end the header, some rows or all rows with a delimiter.

Such fields are no columns. But a delimiter inside an unquoted value also leaves an extra field, which is blank if the
row's last cell is. So a row of another width loads only if its cells cannot have shifted.
"""

from collections import Counter
from dataclasses import dataclass, replace

import polars as pl

from dataset_platform.readers.layout.body import SampleRow
from dataset_platform.readers.layout.header import TableLayout


@dataclass(frozen=True)
class RowWidth:
    """How many fields the rows of a table have."""

    total: int
    """In most rows."""
    used: int
    """Without the last columns that have neither a name nor a sampled value."""
    is_last_cell_optional: bool = True
    """Whether some rows leave the last used column empty."""

    def fits(self, cells: pl.DataFrame) -> pl.Series:
        """Which of these rows, whose width is not `total`, have their cells in the right columns."""
        is_blank = [pl.col(name).str.strip_chars() == "" for name in cells.columns]
        if cells.width < self.total:  # if it ends in a delimiter as the others do, it lacks a field
            may_have_shifted = is_blank[self.used - 1]
        else:
            splits_prose = pl.any_horizontal(pl.col(cells.columns[: self.used]).str.starts_with(" "))
            may_have_shifted = splits_prose | self.is_last_cell_optional
        return cells.select(pl.all_horizontal(~may_have_shifted, *is_blank[self.used :])).to_series()


def even_out(rows: list[SampleRow]) -> list[SampleRow]:
    """Give the table's width to the rows that differ from it only by blank fields at their end."""
    filled_cells = Counter[int]()
    for row in rows:
        filled_cells[len(row.cells)] += row.filled_count
    row_counts = Counter(len(row.cells) for row in reversed(rows))  # in a tie, the body outweighs the header
    main_width = max(filled_cells, key=filled_cells.__getitem__)
    used = max(_used_width(row.cells) for row in rows if len(row.cells) <= main_width)
    widths = {len(row.cells) for row in rows if _used_width(row.cells) <= used <= len(row.cells)}
    width = max((width for width in row_counts if width in widths), key=row_counts.__getitem__)
    return [
        replace(row, cells=row.cells[:used] + [""] * (width - used))
        if len(row.cells) != width and _used_width(row.cells) <= used <= len(row.cells)
        else row
        for row in rows
    ]


def find_row_width(rows: list[SampleRow], layout: TableLayout) -> RowWidth:
    """`rows` are the sampled rows as the file has them."""
    total = len(layout.headers)
    end_line = layout.end_line or rows[-1].line + 1
    body = [row.cells for row in rows if layout.data_line <= row.line < end_line]
    regular = [cells for cells in body if len(cells) == total]
    named = _used_width(layout.headers) if layout.header_line else 0
    used = max([named, *map(_used_width, regular)]) or total
    return RowWidth(total, used, is_last_cell_optional=not all(cells[used - 1] for cells in regular))


def _used_width(cells: list[str]) -> int:
    return next((width for width in range(len(cells), 0, -1) if cells[width - 1]), 0)
