"""Tries whether a Python function treats each row by itself, as `rows: new` needs unless its results are appended.

Code cannot be analysed as SQL can. But such a function gives the same rows for several deliveries together as for each
of them alone. So it is called on one half of a sample, twice on the other half, and on all three at once. A function
may have side effects, so that is done only if its code names a method that can work across rows.
"""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

import polars as pl
from polars.exceptions import PanicException

SAMPLE_ROWS = 500
Function = Callable[..., pl.LazyFrame | pl.DataFrame]
_METHOD_ACROSS_ROWS = re.compile(
    r"\.(?:group_?by\w*|agg|over|pivot\w*|unique\w*|n_unique|drop_duplicates|is_(?:unique|duplicated|\w+_distinct)"
    r"|value_counts|head|tail|limit|slice|sample|top_k\w*|bottom_k\w*|gather\w*|first|last|len|count|sum|mean|median"
    r"|min|max|std|var|quantile|rank|shift|diff|cum\w+|rolling\w*|ewm\w*|interpolate\w*|\w+ward_fill|with_row_index"
    r"|implode|sql|execute)\(|\.(?:height|shape)\b|\bstrategy ?="
)


def may_work_across_rows(files: Sequence[Path]) -> bool:
    """Whether the code names such a method."""
    return any(_METHOD_ACROSS_ROWS.search(file.read_text(errors="replace")) for file in files)


def works_across_rows(function: Function, frames: Mapping[str, pl.LazyFrame], incremental: Collection[str]) -> bool:
    """`incremental` names the frames that hold only new rows."""
    samples = {name: frames[name].head(SAMPLE_ROWS).collect() for name in incremental}
    first = {name: rows.head((rows.height + 1) // 2) for name, rows in samples.items()}
    second = {name: rows.tail((rows.height + 1) // 2) for name, rows in samples.items()}
    all_at_once = {name: pl.concat([first[name], second[name], second[name]]) for name in samples}

    def result_of(deliveries: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        lazy = {name: rows.lazy() for name, rows in deliveries.items()}
        return function(**{**frames, **lazy}).lazy().collect()

    try:
        of_second = result_of(second)
        again = result_of(second)
        apart = pl.concat([result_of(first), of_second, again], how="diagonal_relaxed")
        together = result_of(all_at_once)
    except (Exception, PanicException):  # it may insist on unique rows, or on a whole delivery
        return False
    if of_second.height != again.height:
        return False
    if apart.height != together.height:
        return True
    # A column such as the time of the run differs between any two calls, and proves nothing.
    steady = [name for name in of_second.columns if _have_same_values(of_second, again, name)]
    return not all(_have_same_values(apart, together, name) for name in steady)


def _have_same_values(first: pl.DataFrame, second: pl.DataFrame, name: str) -> bool:
    """In any order. Where the types depend on the data, nothing is held against the function."""
    if first.schema.get(name) != second.schema.get(name) or first[name].dtype.is_nested():
        return True
    return first[name].sort().equals(second[name].sort())
