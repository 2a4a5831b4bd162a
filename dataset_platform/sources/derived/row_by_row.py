"""Tries whether a Python function treats each row by itself, as `rows: new` needs unless its results are appended.

Code cannot be analysed as SQL can. But such a function gives the same rows for two deliveries together as for each of
them alone, so it is called on two overlapping samples of the new rows, and on both at once. A function may have
side effects, so that is done only if its code names a method that can work across rows.
"""

import re
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import polars as pl
from polars.exceptions import PanicException

SAMPLE_ROWS = 500
Function = Callable[..., pl.LazyFrame | pl.DataFrame]
_METHOD_ACROSS_ROWS = re.compile(
    r"\.(?:group_?by\w*|agg|over|pivot\w*|unique\w*|n_unique|drop_duplicates|is_(?:unique|duplicated|\w+_distinct)"
    r"|value_counts|head|tail|limit|slice|sample|top_k\w*|bottom_k\w*|gather\w*|first|last|len|count|sum|mean|median"
    r"|min|max|std|var|quantile|rank|shift|diff|cum\w+|rolling\w*|ewm\w*|interpolate\w*|\w+ward_fill|with_row_index"
    r"|implode|sql|execute)\("
)


def may_work_across_rows(root: Path) -> bool:
    """Whether the code that has been imported from the project's folder names such a method."""
    files = (Path(getattr(module, "__file__", None) or "/") for module in list(sys.modules.values()))
    own = (file for file in files if file.is_relative_to(root) and "site-packages" not in file.parts)
    return any(_METHOD_ACROSS_ROWS.search(file.read_text(errors="replace")) for file in own if file.is_file())


def works_across_rows(function: Function, frames: Mapping[str, pl.LazyFrame], incremental: Collection[str]) -> bool:
    """`incremental` names the frames that hold only new rows."""
    samples = {name: frames[name].head(SAMPLE_ROWS).collect() for name in incremental}
    first = {name: rows.head(rows.height // 2) for name, rows in samples.items()}
    first = {name: rows if rows.height else samples[name] for name, rows in first.items()}
    both = {name: pl.concat([first[name], samples[name]]) for name in samples}

    def result_of(deliveries: Mapping[str, pl.DataFrame]) -> pl.DataFrame:
        lazy = {name: rows.lazy() for name, rows in deliveries.items()}
        return function(**{**frames, **lazy}).lazy().collect()

    try:
        of_samples = result_of(samples)
        apart = pl.concat([result_of(first), of_samples], how="diagonal_relaxed")
        together = result_of(both)
        again = result_of(samples)
    except (Exception, PanicException):  # it may insist on unique rows, or on a whole delivery
        return False
    if of_samples.height != again.height:
        return False
    if apart.height != together.height:
        return True
    # A column such as the time of the run differs between any two calls, and proves nothing.
    steady = [name for name in of_samples.columns if _have_same_values(of_samples, again, name)]
    return not all(_have_same_values(apart, together, name) for name in steady)


def _have_same_values(first: pl.DataFrame, second: pl.DataFrame, name: str) -> bool:
    """In any order. Where the types depend on the data, nothing is held against the function."""
    if first.schema.get(name) != second.schema.get(name) or first[name].dtype.is_nested():
        return True
    return first[name].sort().equals(second[name].sort())
