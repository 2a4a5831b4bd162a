"""A bounded sample of a table: a few runs of rows, spread evenly from its first row to its last."""

from bisect import bisect_left, bisect_right
from itertools import accumulate

import polars as pl

from dataset_platform.store.snapshot import Snapshot, scan_files

SAMPLE_SLICES = 10
SAMPLE_SLICE_ROWS = 100


def sample_rows(snapshot: Snapshot) -> pl.DataFrame:
    """Only the files that hold those rows are opened. A column that has no type yet is of nulls."""
    files = sorted(snapshot.files, key=lambda file: file.name)
    starts = [0, *accumulate(file.rows for file in files)]
    total = starts[-1]
    runs = [(0, total)]
    if total > SAMPLE_SLICES * SAMPLE_SLICE_ROWS:
        runs = [
            ((total - SAMPLE_SLICE_ROWS) * n // (SAMPLE_SLICES - 1), SAMPLE_SLICE_ROWS) for n in range(SAMPLE_SLICES)
        ]
    parts = []
    for start, length in runs:
        first, end = bisect_right(starts, start) - 1, bisect_left(starts, start + length)
        paths = [snapshot.folder / file.name for file in files[first:end]]
        parts.append(scan_files(paths, snapshot.columns).slice(start - starts[first], length).collect())
    rows = pl.concat(parts)
    untyped = (pl.lit(None).alias(name) for name in snapshot.columns if name not in rows.columns)
    return rows.with_columns(untyped).select(list(snapshot.columns))
