"""The rows of one page. Only the number of the row before it is carried from page to page, never a value."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from dataset_platform.server.odata.edm import ROW_NUMBER
from dataset_platform.server.odata.query import ODataQuery, SortKey
from dataset_platform.server.odata.table import NumberedTable, collect_streaming

PAGE_BYTES = 16 * 2**20
MAX_SKIP_PER_PASS = 500_000
_JSON, _RANK = "_json", "_rank"


@dataclass(frozen=True)
class EntityPage:
    json: bytes
    """The rows, with commas between them."""
    rows: int
    continues_after: int | None
    """The number of its last row, if more follow."""


def read_page(table: NumberedTable, query: ODataQuery, as_json: pl.Expr, after: int, size: int) -> EntityPage:
    numbers = pl.Series(ROW_NUMBER, [], pl.Int64)
    if size and query.skip < table.row_count:
        numbers = (_sorted_numbers if query.orders else _stored_numbers)(table, query, after, size + 1)
    rows = _written(table, numbers.head(size), as_json)
    last = rows[ROW_NUMBER][-1] if rows.height < len(numbers) else None
    return EntityPage(rows[_JSON].str.join(",").cast(pl.Binary).item(), rows.height, last)


def _stored_numbers(table: NumberedTable, query: ODataQuery, after: int, most: int) -> pl.Series:
    if query.condition is None:
        first = after + query.skip + 1
        return pl.int_range(first, min(first + most, table.row_count + 1), eager=True).alias(ROW_NUMBER)
    numbers, skip = pl.Series(ROW_NUMBER, [], pl.Int64), query.skip
    for stretch in table.row_ranges(after):
        matches = table.scan(stretch).filter(query.condition).select(ROW_NUMBER)
        found = collect_streaming(matches.head(skip + most - len(numbers))).to_series()
        numbers.append(found.slice(skip))
        skip = max(0, skip - len(found))
        if len(numbers) == most:
            break
    return numbers


def _sorted_numbers(table: NumberedTable, query: ODataQuery, after: int, most: int) -> pl.Series:
    """The row's number breaks ties, so the order is total."""
    orders, skip = [*query.orders, SortKey(pl.col(ROW_NUMBER), False)], query.skip
    while skip > MAX_SKIP_PER_PASS:
        passed = _least(table, query.condition, orders, after, MAX_SKIP_PER_PASS)
        if len(passed) < MAX_SKIP_PER_PASS:
            return passed.clear()
        after, skip = passed[-1], skip - MAX_SKIP_PER_PASS
    return _least(table, query.condition, orders, after, skip + most).slice(skip)


def _least(
    table: NumberedTable, condition: pl.Expr | None, orders: Sequence[SortKey], after: int, most: int
) -> pl.Series:
    values = {f"_{place}": order.value for place, order in enumerate(orders)}
    descending = [order.is_descending for order in orders]
    bounds = [pl.lit(True)]
    if after:
        start = table.scan(next(table.row_ranges(after - 1)), most=1).select(**values)
        bounds[0] = _follows(collect_streaming(start), descending)
    least: list[pl.DataFrame] = []
    for stretch in table.row_ranges():
        rows = table.scan(stretch) if condition is None else table.scan(stretch).filter(condition)
        if (found := collect_streaming(rows.select(**values).filter(*bounds))).height:
            both = pl.concat([*least, found]).lazy()
            least = [both.sort(list(values), descending=descending, nulls_last=descending).head(most).collect()]
            if least[0].height == most:
                bounds[1:] = [~_follows(least[0].tail(1), descending)]
    return least[0].to_series(-1).alias(ROW_NUMBER) if least else pl.Series(ROW_NUMBER, [], pl.Int64)


def _follows(row: pl.DataFrame, descending: Sequence[bool]) -> pl.Expr:
    """Whether a row sorts after this one. Null is the least value."""
    follows = pl.lit(False)
    for bound, is_descending in reversed(list(zip(row, descending, strict=True))):
        value, known = pl.col(bound.name), pl.lit(bound).first()
        if bound.has_nulls():
            beyond, tied = pl.lit(False) if is_descending else value.is_not_null(), value.is_null()
        else:
            beyond = (value < known if is_descending else value > known).fill_null(is_descending)
            tied = value.eq_missing(known)
        follows = beyond | (tied & follows)
    return follows


def _written(table: NumberedTable, numbers: pl.Series, as_json: pl.Expr) -> pl.DataFrame:
    """Those rows as JSON, in that order, as far as they fit a page. The first always does."""
    wanted = numbers.to_frame().with_row_index(_RANK)
    page = wanted.clear().with_columns(pl.lit("").alias(_JSON))
    sizes = pl.col(_JSON).str.len_bytes().cast(pl.Int64)
    columns = {*as_json.meta.root_names(), ROW_NUMBER} - {""}
    for stretch in table.row_ranges(wanted.select(pl.min(ROW_NUMBER) - 1).item() or 0):
        here = wanted.filter(pl.col(ROW_NUMBER).is_between(stretch.first, stretch.last))
        if here.is_empty():
            continue
        places = here[ROW_NUMBER] - stretch.first
        rows = collect_streaming(table.scan(stretch, most=places.sort()[-1] + 1).select(columns))[places]
        found = pl.concat([page, here.with_columns(rows.select(as_json.alias(_JSON)))]).sort(_RANK)
        page = found.filter(sizes.cum_sum() - sizes < PAGE_BYTES)
        if page.height < found.height:
            wanted = wanted.head(found[_RANK][page.height])
    return page
