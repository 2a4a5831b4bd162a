"""One version of a table with numbered rows, and finding the rows of a page in any order, in bounded memory.

A row's number never changes within a version. So a next link or a stored profile can name a row without holding a
value of it. The site and OData both page through tables with this module.
"""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.data_files import ROW_GROUP_ROWS
from dataset_platform.store.snapshot import Snapshot, scan_files

ROW_NUMBER = "_row"
RANGE_ROWS = 1_048_576
MAX_SKIP_PER_PASS = 200_000
"""A top-k pass keeps the rows that it skips in memory. A sample finds a starting point for deeper pages."""
SAMPLE_ROWS = 100_000
SAMPLE_MARGIN = 4
"""In standard deviations, how far from a row's expected place in the sample its bounds are chosen."""


@dataclass(frozen=True)
class SortKey:
    """One value to sort by. Null is the least value."""

    value: pl.Expr
    is_descending: bool


@dataclass(frozen=True)
class RowRange:
    """Consecutive rows of one data file."""

    path: StoragePath
    file_rows: int
    offset: int
    """Of the range within its file."""
    first: int
    last: int
    """The numbers of its first and last row in the table."""

    def narrowed(self, first: int, last: int) -> "RowRange":
        return RowRange(self.path, self.file_rows, self.offset + first - self.first, first, last)


class NumberedTable:
    """A snapshot whose rows are numbered from 1. It is read one range of rows at a time, which bounds the memory."""

    def __init__(self, snapshot: Snapshot, columns: Columns) -> None:
        """Only `columns` can be read, sorted by or filtered."""
        self.snapshot = snapshot
        self.columns = columns
        # Sorted, because the log lists the files in another order once it has a checkpoint.
        self.files = sorted(snapshot.files, key=lambda file: (file.bounds.get(BATCH, (0, 0)), file.name))
        self.row_count = sum(file.rows for file in self.files)

    def row_ranges(self, after: int = 0) -> Iterator[RowRange]:
        """The ranges of the rows whose number is greater than `after`. Finding them opens no file."""
        rows_before = 0
        for file in self.files:
            for offset in range(max(0, after - rows_before), file.rows, RANGE_ROWS):
                end = min(offset + RANGE_ROWS, file.rows)
                path = self.snapshot.folder / file.name
                yield RowRange(path, file.rows, offset, first=rows_before + offset + 1, last=rows_before + end)
            rows_before += file.rows

    def scan(self, row_range: RowRange) -> pl.LazyFrame:
        """The rows of a range, with their numbers."""
        rows = scan_files([row_range.path], self.columns)
        length = row_range.last - row_range.first + 1
        if length < row_range.file_rows:
            rows = rows.slice(row_range.offset, length)
        untyped = [pl.lit(None, pl.String).alias(name) for name, column in self.columns.items() if not column.type]
        numbered = rows.with_row_index(ROW_NUMBER, row_range.first)
        return numbered.with_columns(pl.col(ROW_NUMBER).cast(pl.Int64), *untyped)

    def rows_at(self, numbers: pl.Series, names: Collection[str]) -> Iterator[pl.DataFrame]:
        """These rows with their numbers, in stored order, a range at a time. Only their row groups are decoded."""
        numbers = numbers.sort().alias(ROW_NUMBER)
        number = pl.col(ROW_NUMBER)
        for row_range in self.row_ranges(after=numbers[0] - 1) if len(numbers) else ():
            if row_range.first > numbers[-1]:
                return
            wanted = numbers.filter(numbers.is_between(row_range.first, row_range.last))
            if wanted.is_empty():
                continue
            row_group = (number - row_range.first + row_range.offset) // ROW_GROUP_ROWS
            spans = wanted.to_frame().group_by(group=row_group).agg(first=number.min(), last=number.max()).sort("first")
            scans = [self.scan(row_range.narrowed(first, last)) for _, first, last in spans.iter_rows()]
            rows = pl.concat(scan.select(*dict.fromkeys([ROW_NUMBER, *names])) for scan in scans)
            yield collect(rows.filter(number.is_in(wanted.implode())))

    def count(self, condition: pl.Expr | None) -> int:
        if condition is None:
            return self.row_count
        counts = (self.scan(row_range).filter(condition).select(pl.len()) for row_range in self.row_ranges())
        return sum(collect(count).item() for count in counts)

    def page_numbers(
        self, condition: pl.Expr | None, sort_keys: Sequence[SortKey], *, after: int = 0, skip: int = 0, limit: int
    ) -> pl.Series:
        """The numbers of up to `limit` matching rows, which follow row number `after` and `skip` more in this order."""
        if skip >= self.row_count:
            return _no_numbers()
        if sort_keys:
            return _SortedRows(self, condition, sort_keys).page_numbers(after, skip, limit)
        if condition is None:
            first = after + skip + 1
            return pl.int_range(first, min(first + limit, self.row_count + 1), eager=True).alias(ROW_NUMBER)
        numbers = _no_numbers()
        for row_range in self.row_ranges(after):
            matches = self.scan(row_range).filter(condition).select(ROW_NUMBER)
            matching_numbers = collect(matches.head(skip + limit - len(numbers))).to_series()
            numbers.append(matching_numbers.slice(skip))
            skip = max(0, skip - len(matching_numbers))
            if len(numbers) == limit:
                break
        return numbers


class _SortedRows:
    """The matching rows in a total order, in which the row number breaks ties. They are never all sorted.

    A deep page is found as in Floyd and Rivest's selection: a sorted sample gives a row shortly before the page and one
    shortly after it, a count gives the first one's exact rank, and only the rows between them are sorted. A bound is a
    frame of one row's sort values, or None.
    """

    def __init__(self, table: NumberedTable, condition: pl.Expr | None, sort_keys: Sequence[SortKey]) -> None:
        self._table = table
        self._condition = pl.lit(True) if condition is None else condition
        self._values = {f"_{position}": sort_key.value for position, sort_key in enumerate(sort_keys)}
        self._values[ROW_NUMBER] = pl.col(ROW_NUMBER)
        self._descending = [*(sort_key.is_descending for sort_key in sort_keys), False]

    def page_numbers(self, after: int, skip: int, limit: int) -> pl.Series:
        lower = None
        upper = None
        if after:
            row_range = next(self._table.row_ranges(after - 1)).narrowed(after, after)
            lower = collect(self._table.scan(row_range).select(**self._values))
        population = self._table.row_count
        while skip > MAX_SKIP_PER_PASS:
            stride = math.ceil(population / SAMPLE_ROWS)
            is_sampled = pl.col(ROW_NUMBER).hash(skip) % stride == 0
            sample = self._sorted(
                pl.concat(_copied(collect(rows.filter(is_sampled))) for rows in self._between(lower, upper))
            )
            margin = SAMPLE_MARGIN * math.sqrt((skip + limit) / stride)
            before = min(int(skip / stride - margin), sample.height) - 1
            beyond = int((skip + limit) / stride + margin) + 1
            pivot = sample.slice(before, 1) if before >= 0 else None
            passed = 0 if pivot is None else self._count(lower, pivot)
            if not 0 < passed <= skip:  # the sample was of no use, so take one exact step
                step = self._top(lower, None, MAX_SKIP_PER_PASS)
                if step.height < MAX_SKIP_PER_PASS:
                    return _no_numbers()
                pivot = step.tail(1)
                passed = step.height
            lower = pivot
            skip -= passed
            upper = sample.slice(beyond, 1) if beyond < sample.height else upper
            population = max(1, (min(beyond, sample.height) - before) * stride)
        top = self._top(lower, upper, skip + limit)
        if upper is not None and top.height < skip + limit:  # the estimate was too low
            top = self._top(lower, None, skip + limit)
        return top[ROW_NUMBER].slice(skip)

    def _between(self, lower: pl.DataFrame | None, upper: pl.DataFrame | None) -> Iterator[pl.LazyFrame]:
        """For each range, the sort values of the rows after `lower`, up to and including `upper`."""
        for row_range in self._table.row_ranges():
            rows = self._table.scan(row_range).filter(self._condition).select(**self._values)
            if lower is not None:
                rows = rows.filter(self._sorts_after(lower))
            yield rows if upper is None else rows.filter(~self._sorts_after(upper))

    def _count(self, lower: pl.DataFrame | None, upper: pl.DataFrame) -> int:
        return sum(collect(rows.select(pl.len())).item() for rows in self._between(lower, upper))

    def _top(self, lower: pl.DataFrame | None, upper: pl.DataFrame | None, limit: int) -> pl.DataFrame:
        """The first `limit` rows between the bounds, in one pass."""
        parts: list[pl.DataFrame] = []
        may_be_in_top = pl.lit(True)
        for rows in self._between(lower, upper):
            parts.append(_copied(self._sorted(collect(rows.filter(may_be_in_top)), limit)))
            if sum(map(len, parts)) >= limit:
                parts = [_copied(self._sorted(pl.concat(parts), limit))]
                may_be_in_top = ~self._sorts_after(parts[0].tail(1))
        return self._sorted(pl.concat(parts))

    def _sorted(self, rows: pl.DataFrame, limit: int | None = None) -> pl.DataFrame:
        ordered = rows.lazy().sort(list(self._values), descending=self._descending, nulls_last=self._descending)
        return (ordered if limit is None else ordered.head(limit)).collect()

    def _sorts_after(self, row: pl.DataFrame) -> pl.Expr:
        """The condition that a row sorts after this one."""
        sorts_after = pl.lit(False)
        for bound, is_descending in reversed(list(zip(row, self._descending, strict=True))):
            value = pl.col(bound.name)
            if bound.has_nulls():
                is_beyond = pl.lit(False) if is_descending else value.is_not_null()
                is_tied = value.is_null()
            else:
                bound_value = pl.lit(bound).first()
                is_beyond = (value < bound_value if is_descending else value > bound_value).fill_null(is_descending)
                is_tied = value.eq_missing(bound_value)
            sorts_after = is_beyond | (is_tied & sorts_after)
        return sorts_after


def collect(rows: pl.LazyFrame) -> pl.DataFrame:
    return rows.collect(engine="streaming")


def _copied(rows: pl.DataFrame) -> pl.DataFrame:
    """A few texts taken from many keep the memory of all of them in use. A copy has only its own."""
    return rows.with_columns(
        pl.concat_str(name, pl.lit("")) for name, dtype in rows.schema.items() if dtype == pl.String
    )


@contextmanager
def reading(snapshot: Snapshot) -> Iterator[None]:
    """Turns a failure to read the data files into our own error, since Polars' words may quote values."""
    try:
        yield
    except (pl.exceptions.PolarsError, FileNotFoundError) as error:
        name = snapshot.folder.name
        reason = f"The rows of {name} cannot be read ({type(error).__name__}). Try again, or see: dsp status {name}"
        raise PlatformError(reason) from None


def _no_numbers() -> pl.Series:
    return pl.Series(ROW_NUMBER, [], pl.Int64)
