"""Fetches the rows that a listing of the source's keys has shown the cursor to have missed."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from dataset_platform.loading.deliveries.fetching import Fetch
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.key_ranges import KeyRanges
from dataset_platform.sources.pulls.options import ExtractOptions
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.text import counted

MAX_KEYS_IN_QUERY = 10_000
"""If more rows were missed, their ranges are fetched whole."""


def with_missed_rows(
    fetch: Fetch,
    pull: RowWriter,
    options: ExtractOptions,
    listed: pl.DataFrame,
    ranges: KeyRanges | None,
    *,
    key: list[str],
    is_database: bool,
) -> tuple[RowWriter, pl.Series]:
    """A pull that also has the `listed` rows, which are in these ranges, and their positions in its file."""
    positions, missed = _find_rows(pull, listed, key)
    if missed.is_empty():
        return pull, positions

    def attempts(cursor: str | None) -> Iterator[ExtractOptions]:
        """The cheapest first."""
        if is_database and missed.height <= MAX_KEYS_IN_QUERY:
            yield replace(options, keys=missed.select(key))
        elif not is_database and options.since and cursor:
            points, kind = cursors.to_points(missed[cursor], is_lenient=True)
            if kind and not points.null_count():
                since = replace(options.since, value=cursors.value_at(int(points.floor().sort()[0]), kind))
                yield replace(options, since=min(since, options.since, key=lambda mark: mark.value))
        yield replace(options, since=options.since if ranges else None, ranges=ranges)

    for attempt in attempts(pull.cursor):
        pull = fetch(attempt)
        positions, absent = _find_rows(pull, listed, key)
        if absent.is_empty():
            break
    else:  # without a snapshot, a row may have changed since it was listed
        positions = _find_rows(pull, listed.select(key), key)[0]
    pull.note(f"The comparison of keys found {counted(missed.height, 'row')} that the cursor had missed.")
    return pull, positions


def _find_rows(pull: RowWriter, wanted: pl.DataFrame, key: list[str]) -> tuple[pl.Series, pl.DataFrame]:
    """Where the pull's file has the listed rows, and which of them it lacks.

    They are matched by key and cursor, since a key may have several rows. SQLite's types may differ between fetches.
    """
    names = [name for name in wanted.columns if name in key or name == pull.cursor]
    identity = pl.struct(pl.col(name).cast(pl.String) if wanted[name].dtype != pl.Binary else name for name in names)
    identities = wanted.select(identity.hash()).to_series()
    pulled = pl.scan_parquet(pull.path, glob=False).select(identity.hash()).collect(engine="streaming").to_series()
    is_wanted = pulled.is_in(identities.implode())
    return is_wanted.arg_true(), wanted.filter(~identities.is_in(pulled.filter(is_wanted).implode()))
