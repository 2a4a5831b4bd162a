"""A table's profile: the nulls, distinct values, range and distribution of each column.

It is computed once for each version of the rows, one column at a time, and stored beside the reports. The stored form
has only counts and row numbers. Values are read from the table when the profile is shown, so a value that was erased,
masked or dropped cannot survive in it.
"""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import pairwise
from typing import Any

import polars as pl
from pydantic import BaseModel

from dataset_platform import log
from dataset_platform.catalog.numbered_table import ROW_NUMBER, NumberedTable, collect, reading
from dataset_platform.catalog.rows import display_text
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Column
from dataset_platform.schema.types import ColumnType
from dataset_platform.schema.value_text import as_text
from dataset_platform.store.delta.delta_log import has_table
from dataset_platform.store.reports.report_store import REPORTS_FOLDER
from dataset_platform.store.snapshot import Snapshot, scan_files

PROFILE_FILE = f"{REPORTS_FOLDER}/profile"
MAX_EXACT_DISTINCT = 1_000_000
"""About so many distinct values are counted exactly. More are estimated, since counting them takes memory for each."""
TOP_VALUES = 5
BINS = 20
SAMPLE_ROWS = 100_000
_VALUE = "_value"


class ValueCount(BaseModel):
    """One of a column's most frequent values, as text."""

    value: str
    count: int


class Bin(BaseModel):
    """One bar of a histogram: the values from `start` up to the next bin's."""

    start: str
    count: int


class ColumnProfile(BaseModel):
    """The statistics of one column. Values are text, cut after 500 characters."""

    name: str
    type: str | None
    nulls: int
    distinct: int
    """Without null."""
    is_distinct_exact: bool
    minimum: str | None
    maximum: str | None
    """NaN and infinity are left out of the range and the histogram. Nested and binary values have neither."""
    top_values: list[ValueCount]
    """The most frequent first. A value that occurs once is listed only if the list then has all values."""
    histogram: list[Bin]
    """For numbers, dates and times: bins of equal width."""


class Profile(BaseModel):
    """The statistics of one version of a table."""

    version: int
    rows: int
    columns: list[ColumnProfile]


class _ColumnCounts(BaseModel):
    """A column's profile as it is stored. The number of a row stands for each value."""

    nulls: int = 0
    distinct: int = 0
    is_distinct_exact: bool = True
    range_rows: list[int] = []
    """A row with the minimum and one with the maximum."""
    top_rows: list[tuple[int, int]] = []
    """Pairs of a row and the count of its value."""
    bins: list[int] = []


class _StoredProfile(BaseModel):
    """The counts of the data files that the fingerprint names."""

    fingerprint: str
    columns: dict[str, _ColumnCounts]


def profile_table(snapshot: Snapshot, progress: Callable[[str], None]) -> Profile:
    """Uses the stored counts if they are of these rows. Otherwise it computes them, and stores them if it may write."""
    table = NumberedTable(snapshot, snapshot.columns)
    path = snapshot.folder / PROFILE_FILE
    stored = None
    with suppress(OSError, ValueError):
        stored = _StoredProfile.model_validate_json(path.read_bytes())
    if stored is None or stored.fingerprint != rows_fingerprint(snapshot):
        stored = _StoredProfile(fingerprint=rows_fingerprint(snapshot), columns={})
        for name, column in snapshot.columns.items():
            progress(f"Profiling {name}")
            with log.step("profile column", column=name), reading(snapshot):
                stored.columns[name] = _count(table, column)
        with suppress(OSError, PlatformError):
            if has_table(snapshot.folder):  # a dropped table's folder must not come back
                path.write_atomically(stored.model_dump_json().encode())
    with reading(snapshot):
        columns = [_with_values(table, column, stored.columns[name]) for name, column in snapshot.columns.items()]
    return Profile(version=snapshot.version, rows=table.row_count, columns=columns)


def rows_fingerprint(snapshot: Snapshot) -> str:
    """Changes with the table's rows and types, but not with a version that only cleans up or describes a column."""
    types = {name: str(column.type) for name, column in snapshot.columns.items()}
    return hashlib.sha256(json.dumps([types, sorted(file.name for file in snapshot.files)]).encode()).hexdigest()


def _count(table: NumberedTable, column: Column) -> _ColumnCounts:
    """Each query streams over the one column."""
    if column.type is None or not table.row_count:
        return _ColumnCounts(nulls=table.row_count)
    rows = scan_files([table.snapshot.folder / file.name for file in table.files], table.columns)
    value = as_text(pl.col(column.name), column.type) if column.type.is_nested else pl.col(column.name)
    rows = rows.select(value.alias(_VALUE)).with_row_index(ROW_NUMBER, 1).drop_nulls(_VALUE)
    value = pl.col(_VALUE)
    totals = [pl.len(), value.hash().approx_n_unique().alias("distinct")]
    in_range = pl.when(value.is_finite()).then(value) if column.type.kind in ("float", "double") else value
    if _has_range(column.type):
        totals += [in_range.min().alias("minimum"), in_range.max().alias("maximum")]
    found = collect(rows.select(totals))
    counts = _ColumnCounts(nulls=table.row_count - found["len"].item())
    _count_frequencies(rows, counts, found["len"].item(), found["distinct"].item())
    if _has_range(column.type) and not found["minimum"].has_nulls():
        bounds = [found["minimum"], found["maximum"]]
        numbers = (pl.when(value == pl.lit(bound).first()).then(ROW_NUMBER).min().alias(bound.name) for bound in bounds)
        counts.range_rows = list(collect(rows.select(numbers)).row(0))
        if edges := _bin_edges(pl.concat([bound.alias(_VALUE) for bound in bounds]), column.type):
            counts.bins = _count_bins(rows.select(_on_axis(in_range, column.type)).drop_nulls(), edges)
    return counts


def _count_frequencies(rows: pl.LazyFrame, counts: _ColumnCounts, values: int, estimate: int) -> None:
    """Values are told apart by their 64-bit hashes. `estimate` is rough, and only says whether they are too many.

    If they are, a share of the hashes is counted, and those that repeat in a sample of the rows.
    """
    hashes = rows.select(ROW_NUMBER, hash=pl.col(_VALUE).hash())
    share = max(1, math.ceil(estimate / MAX_EXACT_DISTINCT))
    is_in_share = pl.col("hash") % share == 0
    if share > 1:
        sample = hashes.filter(pl.col(ROW_NUMBER).hash() % math.ceil(values / SAMPLE_ROWS) == 0)
        repeated = sample.group_by("hash").len().filter(pl.col("len") > 1)
        candidates = collect(repeated.sort("len", "hash", descending=True).head(TOP_VALUES * 20))["hash"]
        hashes = hashes.filter(is_in_share | pl.col("hash").is_in(candidates.implode()))
    frequencies = collect(hashes.group_by("hash").agg(pl.min(ROW_NUMBER), pl.len()))
    counts.is_distinct_exact = share == 1
    counts.distinct = frequencies.filter(is_in_share).height * share
    if share > 1:  # further digits would be noise
        counts.distinct = min(values, int(float(f"{counts.distinct:.3g}")))
    frequencies = frequencies.drop("hash")
    if counts.distinct > TOP_VALUES:
        frequencies = frequencies.filter(pl.col("len") > 1)
    counts.top_rows = frequencies.sort("len", ROW_NUMBER, descending=[True, False]).head(TOP_VALUES).rows()


def _count_bins(positions: pl.LazyFrame, edges: list[Any]) -> list[int]:
    at_least = collect(positions.select((pl.first() >= edge).sum().alias(str(n)) for n, edge in enumerate(edges)))
    return [count - next_count for count, next_count in pairwise([*at_least.row(0), 0])]


def _has_range(column_type: ColumnType) -> bool:
    return column_type.is_number or column_type.is_temporal or column_type.kind == "string"


def _on_axis(values: pl.Expr, column_type: ColumnType) -> pl.Expr:
    """The values as plain numbers: whole days for dates, and microseconds for times."""
    return values.to_physical() if column_type.is_integer or column_type.is_temporal else values.cast(pl.Float64)


def _bin_edges(bounds: pl.Series, column_type: ColumnType) -> list[Any]:
    """Where each bin starts on the axis, given the minimum and the maximum. Empty if there is no histogram."""
    if not (column_type.is_number or column_type.is_temporal):
        return []
    low, high = bounds.to_frame().select(_on_axis(pl.first(), column_type)).to_series()
    if low == high:
        return []
    if isinstance(low, int):  # whole widths, or some bins would span more values than others
        return list(range(low, high + 1, (high - low) // BINS + 1))
    width = high / BINS - low / BINS  # the difference itself may overflow
    return sorted({low, *(low * (1 - n / BINS) + high * (n / BINS) for n in range(BINS) if width)} - {high})


def _with_values(table: NumberedTable, column: Column, counts: _ColumnCounts) -> ColumnProfile:
    numbers = pl.Series([*counts.range_rows, *(row for row, _ in counts.top_rows)], dtype=pl.Int64).unique()
    parts = list(table.rows_at(numbers, [column.name]))
    texts: dict[int, str] = {}
    starts: list[str] = []
    if parts:
        rows = pl.concat(parts)
        texts = dict(rows.select(ROW_NUMBER, display_text(column)).rows())
        if counts.bins:
            bounds = rows.filter(pl.col(ROW_NUMBER).is_in(counts.range_rows))[column.name].sort()
            starts = list(_edge_texts(_bin_edges(bounds, column.stored_type), column.stored_type))
    minimum, maximum = [texts[row] for row in counts.range_rows] or (None, None)
    return ColumnProfile(
        **counts.model_dump(include={"nulls", "distinct", "is_distinct_exact"}),
        name=column.name,
        type=str(column.type) if column.type else None,
        minimum=minimum,
        maximum=maximum,
        top_values=[ValueCount(value=texts[row], count=count) for row, count in counts.top_rows],
        histogram=[Bin(start=start, count=count) for start, count in zip(starts, counts.bins, strict=True)],
    )


def _edge_texts(edges: list[Any], column_type: ColumnType) -> Iterator[str]:
    if column_type.kind == "date":
        return iter(pl.Series(edges, dtype=pl.Int32).cast(pl.Date).cast(pl.String))
    if column_type.is_temporal:
        return iter(pl.Series(edges, dtype=pl.Int64).cast(pl.Datetime("us")).dt.to_string("%Y-%m-%d %H:%M:%S"))
    return (str(edge) if isinstance(edge, int) else f"{edge:.12g}" for edge in edges)
