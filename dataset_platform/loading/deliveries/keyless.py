"""Keeps an incremental pull without a key from missing a row of a database, or from loading a changed one twice.

The source counts its rows behind the cursor, in a few segments of their age, and takes a checksum of their cursor
values. If a segment has grown, its rows are fetched and compared with the table. If only its checksum is new, as when a
deletion hides a missed row from the count, its cursor values are compared first. Once a day all rows are compared.
"""

import math
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.conform.mapping import map_headers
from dataset_platform.errors import Advice, PlatformError, Rejected
from dataset_platform.loading.conformed_rows import ConformedRows
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.cursor_floor import batches_read_otherwise, cursor_floor
from dataset_platform.loading.deliveries.fetching import Fetch
from dataset_platform.loading.deliveries.source_schema import (
    conform_leniently,
    invalid_positions,
    latest_pull_options,
    valid_positions,
)
from dataset_platform.loading.deliveries.verification import is_due
from dataset_platform.loading.file_loader import find_cursor_column
from dataset_platform.loading.row_matching import collect, is_among, row_hash
from dataset_platform.schema.columns import BATCH
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.increment import cursor_points
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

MAX_SEGMENTS = 16
MAX_ROWS_LISTED_AGAIN = 10_000
"""A pull that has listed more cursor values commits their checksum, even if it has no rows."""
_NO_POSITIONS = pl.Series(dtype=pl.UInt32)
_NULL_POINT = float("inf")
"""Rows without a cursor value come with every pull, as the newest do."""


class KeylessVerifier:
    """Runs the fetches of one pull into a table without a key, and holds what they showed."""

    def __init__(
        self,
        context: LoadContext,
        previous: CursorState | None,
        fetch: Fetch,
        table: "SqlTable",
        *,
        has_new_source: bool,
    ) -> None:
        """`has_new_source` says that --force carries the cursor over to a changed source, without its older rows."""
        source = context.config.source
        assert isinstance(source, SqlSource)
        self._context = context
        self._source = source
        self._previous = previous
        self._fetch = fetch
        self._table = table
        self._now = context.report.started_at
        self._start = previous.start if previous else None
        self._compared_at = previous.last_value_comparison if previous else self._now
        self._counted_at = previous.last_key_comparison if previous else self._now
        self._earlier_counts = dict(previous.row_counts) if previous else {}
        self._sums = dict(previous.cursor_sums) if previous else {}
        self._has_new_sums = False
        self._has_swapped_rows = False
        """Whether a segment that begins below the floor has as many rows as before, but other cursor values."""
        self._is_forced = context.request.force and not has_new_source
        if has_new_source or self._start is None:
            self._earlier_counts = {self._start: 0}
            self._sums = {}
        self._counts = dict(self._earlier_counts)
        """By the cursor point at which a segment begins, the source's rows from there up to this pull's start."""
        self._points = pl.Series(dtype=pl.Float64)
        """Of the rows that the cursor fetched."""
        self._primary_key = table.primary_key
        self.positions = _NO_POSITIONS
        """Of the rows behind the cursor that the table lacks, in the pull's file."""
        self.known_positions: pl.Series | None = None
        """Of the rows that came before, if the source's columns have changed so that their hashes cannot tell."""

    @property
    def needs_commit(self) -> bool:
        """Whether the `CursorState` is worth a commit of its own."""
        has_new_totals = self._counts != self._earlier_counts or self._has_new_sums
        return has_new_totals or self._now in (self._compared_at, self._counted_at)

    def pull(self, options: ExtractOptions) -> RowWriter:
        """Fetch the rows from the cursor on, and those that it missed. Raises PlatformError if they cannot be told."""
        pull = self._fetch(options)
        self._points = cursor_points(pull).drop_nulls()
        previous = self._previous
        if previous is None:
            return pull
        gains, starts = self._find_suspects(options) if options.since else ({}, [])
        if starts:
            pull = self._fetch(self._starting_at(options, min(starts)))
        has_new_columns = "schema_sync" in latest_pull_options(self._context) and not pull.cursor_is_unique
        if pull.count and (starts or has_new_columns):
            self._context.request.progress("Comparing the rows with the table")
            self._compare(pull, sum(gains.values()), searches=bool(starts), has_new_columns=has_new_columns)
        return pull

    def state_fields(self, next_start: int | None) -> dict[str, Any]:
        """What to store in the `CursorState`."""
        behind = self._count_before(next_start)
        passed = behind - self._count_before(self._start)
        counts = {point: count + passed for point, count in self._counts.items()}
        if counts and passed:
            counts.setdefault(self._start, behind)
        segments = list(counts.items())
        if len(segments) > MAX_SEGMENTS:  # join the two that are smallest for their age
            inner = range(1, len(segments) - 1)
            del segments[min(inner, key=lambda index: segments[index - 1][1] / (segments[index + 1][1] + 1))]
        return {
            "row_counts": tuple(segments),
            "cursor_sums": tuple(self._sums.items()),
            "compared_at": self._compared_at if segments else None,  # alone, it would stand for a comparison by key
            "keys_compared_at": self._counted_at,
        }

    def check_for_changed_rows(self, batch: int) -> None:
        """Once the pull is loaded, raise PlatformError if it repeats a primary key of the source."""
        context = self._context
        pending = context.pending
        if context.config.load.mode or context.request.mode or not self._primary_key or self._previous is None:
            return
        names = self._names()
        key = [names[header] for header in self._primary_key]
        if not all(name in pending.columns and pending.columns[name].type for name in key):
            return
        pulled = (
            pending.scan(*pending.parts({BATCH: (batch, batch)})).filter(pl.col(BATCH) == batch).select(key).collect()
        )
        pulls = pending.base.ledger.batches_of_pulls()
        earlier = pending.scan(*pending.parts()).filter(pl.col(BATCH).is_in(pulls.implode())).select(key)
        repeated = earlier.join(pulled.lazy(), on=key, how="semi").unique().collect(engine="streaming").height
        if repeated:
            raise PlatformError(
                f"{counted(repeated, 'row')} changed at the source, and would be in the table twice. To update rows, "
                f"set load.key: [{', '.join(key)}]. To keep a log of changes, set load.mode: append."
            )

    def _count_before(self, point: int | None) -> int:
        return 0 if point is None else int((self._points < float(point)).sum())

    def _names(self) -> dict[str, str]:
        """The column of each of the source's names."""
        context = self._context
        headers = list(self._table.columns)
        names = map_headers(headers, context.config, context.pending.columns, context.request.mapped)
        return dict(zip(headers, names, strict=True))

    def _stored_primary_key(self) -> list[str]:
        """The columns of the source's primary key, if every stored row has its values as a pull reads them today."""
        context = self._context
        pending = context.pending
        key = [self._names()[header] for header in self._primary_key or ()]
        for name in key:
            if name not in pending.columns or not pending.columns[name].type:
                return []
            if any(batches_read_otherwise(context, name)):
                return []
            if collect(pending.scan(*pending.parts()), pl.col(name).null_count()).item():
                return []
        return key

    @cached_property
    def _floor(self) -> float:
        return cursor_floor(self._context)

    def _starting_at(self, options: ExtractOptions, point: float) -> ExtractOptions:
        assert self._previous and self._previous.kind
        if point == -math.inf:
            return replace(options, since=None)
        value = cursors.value_at(math.floor(point), self._previous.kind)
        return replace(options, since=Watermark(value, self._previous.pulled_at))

    def _is_searched(self, points: pl.Series) -> pl.Series:
        """Whether each point is behind the cursor, in one of the segments."""
        oldest = _as_float(next(iter(self._counts), self._start))
        return points.is_between(oldest, _as_float(self._start), closed="left").fill_null(False)

    def _find_suspects(self, options: ExtractOptions) -> tuple[dict[int | None, int], list[float]]:
        """Returns by how many rows each segment has grown, and the points from which a row may have been missed."""
        gains: dict[int | None, int] = {}
        moved = None
        if is_due(self._source.key_interval, self._counted_at, self._now):
            gains, moved = self._sum_up(options)
        starts = list(map(_as_float, gains))
        end = _as_float(self._start)
        if self._counts and (self._is_forced or is_due(self._source.verify.values, self._compared_at, self._now)):
            if self._source.verify.values != "always":
                self._compared_at = self._now
            if self._floor < end:
                starts.append(max(_as_float(next(iter(self._counts))), self._floor))
        elif moved is not None and moved < min(starts, default=math.inf) and self._floor < end:
            moved = max(moved, self._floor)
            if self._lacks_cursor_values(self._starting_at(options, moved)):
                starts.append(moved)
        return gains, starts

    def _sum_up(self, options: ExtractOptions) -> tuple[dict[int | None, int], float | None]:
        """Returns by how many rows each segment has grown, and the first point from which the checksum is new."""
        assert self._previous and self._previous.kind
        kind = self._previous.kind
        segments = list(self._counts or [None])
        points = sorted({*segments, *self._sums, self._start}, key=_as_float)
        values = [None if point is None else cursors.value_at(point, kind) for point in points]
        counts, checksums = zip(*self._table.sum_skipped(options, values), strict=True)
        fetched = self._count_before(self._start)  # a database may let earlier rows through
        self._counts = {point: sum(counts[points.index(point) :]) + fetched for point in segments}
        if self._source.key_interval != "always":
            self._counted_at = self._now

        sums = dict(zip(points, accumulate(checksums, initial=0), strict=False))
        unchanged = [point for point in points if point == points[0] or self._sums.get(point) == sums[point]]
        moved = None if unchanged[-1] == self._start and not fetched else _as_float(unchanged[-1])
        self._has_new_sums = any(sums[point] != total for point, total in self._sums.items())
        drift = {point: sums[point] - total for point, total in self._sums.items()}
        self._sums = {point: sums[point] for point in (*segments, self._start)}
        if not self._earlier_counts:
            return {}, moved
        growth = [self._counts[point] - self._earlier_counts[point] for point in segments]
        gains = dict(zip(segments, (own - later for own, later in pairwise([*growth, 0])), strict=True))
        swapped = {
            point
            for point, end in pairwise(segments)
            if {point, end} <= drift.keys()
            and drift[point] != drift[end]
            and not gains[point]
            and _as_float(point) <= self._floor
            and self._floor > -math.inf
        }
        self._has_swapped_rows = bool(swapped)
        return {
            point: gain for point, gain in gains.items() if (gain > 0 or point in swapped) and point != self._start
        }, moved

    def _lacks_cursor_values(self, options: ExtractOptions) -> bool:
        """Whether the source has more rows with some cursor value than the table. Only those values are fetched."""
        context = self._context
        pending = context.pending
        listing = self._fetch(replace(options, columns=(options.resolve_cursor(list(self._table.columns)) or "",)))
        points = cursor_points(listing)
        listing.keep_rows((self._is_searched(points) & (points > self._floor)).arg_true())
        self._has_new_sums |= listing.count > MAX_ROWS_LISTED_AGAIN
        if not listing.count:
            return False
        try:
            rows = conform_leniently(context, listing, is_listing=True)
        except Rejected:  # only whole rows can tell
            return True
        with closing(rows):
            name = rows.file.column_names[0]
            if not rows.count or name not in pending.columns or not pending.columns[name].type:
                return False
            column = rows.file.columns[name]
            hashed = row_hash(context, {name: column})
            least = collect(rows.valid.scan(), pl.min(name))
            is_as_new = pl.col(name).cast(dtype_of(column.stored_type), strict=False) >= pl.lit(least).first()
            stored = pending.scan(*pending.parts()).filter(is_as_new)
            return not is_among(collect(rows.valid.scan(), hashed), collect(stored, hashed)).all()

    def _compare(self, pull: RowWriter, gain: int, *, searches: bool, has_new_columns: bool) -> None:
        """Set the positions. `gain` is how many rows the counts show to be missed."""
        try:
            rows = conform_leniently(self._context, pull)
        except Rejected:  # the load is rejected next, and tells why
            self.positions = pl.int_range(pull.count, dtype=pl.UInt32, eager=True)
            return
        points = cursor_points(pull).fill_null(_NULL_POINT)
        with closing(rows):
            invalid = invalid_positions(rows)
            key = self._stored_primary_key()
            matches = match_rows(self._context, pull, rows, key)
            is_new = self._has_new_values(rows, matches["may_be_missing"] | matches["is_changed"])
        if searches:
            is_searched = self._is_searched(points)
            lacking = (is_searched & matches["may_be_missing"]).arg_true()
            surplus = (is_searched & matches["is_surplus"]).arg_true()
            if len(lacking) < gain:
                invalid = invalid.filter(is_searched.gather(invalid))
                lacking = pl.concat([lacking, invalid]).sort()
                surplus = pl.concat([surplus, invalid])
            is_above_floor = points > self._floor
            self.positions = self._missed(lacking, surplus, is_above_floor, gain)
            if count := len(self.positions):
                pull.note(f"The comparison with the table found {counted(count, 'row')} that the cursor had missed.")
            is_changed = (is_searched & is_above_floor & is_new).scatter(self.positions, False)
            self._add_changed_rows(pull, is_changed.arg_true(), has_primary_key=bool(key))
        if has_new_columns:
            self._recognize_overlap(points, matches["is_stored"], points < _as_float(self._start))

    def _has_new_values(self, rows: ConformedRows, is_lacking: pl.Series) -> pl.Series:
        """Which of the lacking rows differ from the stored ones in more than the settings that they were read with."""
        context = self._context
        if not is_lacking.any():
            return is_lacking
        columns = rows.file.columns
        comparable = {name: columns[name] for name in columns if not any(batches_read_otherwise(context, name))}
        if len(comparable) == len(columns):
            return is_lacking
        hashed = row_hash(context, comparable)
        stored = collect(context.pending.scan(*context.pending.parts()), hashed)
        is_stored = is_among(collect(rows.valid.scan(), hashed), stored)
        return is_lacking.clone().scatter(valid_positions(rows).filter(is_stored), False)

    def _add_changed_rows(self, pull: RowWriter, positions: pl.Series, *, has_primary_key: bool) -> None:
        """Load or refuse the rows that the source has in place of stored ones with the same cursor value.

        With a primary key they have changed, so `check_for_changed_rows` decides. Without one they may also be missed.
        """
        context = self._context
        wants_only_inserts = pull.cursor_is_unique and (context.config.load.mode or context.request.mode)
        if positions.is_empty() or wants_only_inserts:
            return
        if not has_primary_key and not context.request.force:
            raise PlatformError(
                f"The source has {counted(len(positions), 'row')} that the table lacks, in place of others with the "
                "same cursor value. Without load.key, a changed row cannot be told from a missed one. To replace the "
                "stored rows, run a backfill.",
                advice=[Advice("full", "To start over"), Advice("force", "To add them as new rows")],
            )
        self.positions = pl.concat([self.positions, positions]).sort()

    def _missed(self, lacking: pl.Series, surplus: pl.Series, is_above_floor: pl.Series, gain: int) -> pl.Series:
        """Those of the `lacking` positions that were missed for certain. `surplus` has as many as there must be."""
        if len(lacking) == gain:
            return lacking
        missed = lacking.filter(is_above_floor.gather(lacking))
        if self._has_swapped_rows:
            gain = max(gain, 1)
        if len(missed) == is_above_floor.gather(surplus).sum() and len(missed) >= min(gain, len(lacking)):
            return missed
        if gain and not self._context.request.force:
            raise PlatformError(
                f"The cursor missed {counted(gain, 'row')}, which cannot be told from those that were changed or taken "
                "out of the table. With load.key they could be.",
                advice=[Advice("full", "To start over"), Advice("force", "To go on without them")],
            )
        return _NO_POSITIONS

    def _recognize_overlap(self, points: pl.Series, is_stored: pl.Series, is_behind: pl.Series) -> None:
        """As many rows of a cursor value are known as came before. The table tells which ones, where that matters."""
        overlap = self._context.pending.base.ledger.overlap_rows(self._previous)
        known = overlap.group_by(pl.col("point").fill_null(_NULL_POINT)).agg(known=pl.sum("count"))
        rows = pl.DataFrame({"point": points, "is_stored": is_stored}).with_row_index("position").filter(~is_behind)
        rows = rows.join(known, on="point", maintain_order="left")
        has_no_new = pl.len().over("point") <= pl.col("known")
        is_clear = has_no_new | (pl.sum("is_stored").over("point") == pl.col("known"))
        if rows.select(is_clear.all()).item():
            self.known_positions = rows.filter(has_no_new | pl.col("is_stored"))["position"]


def match_rows(context: LoadContext, pull: RowWriter, rows: ConformedRows, key: Sequence[str] = ()) -> pl.DataFrame:
    """Four flags for each row of the pull's file, which are false for an invalid or blocked row.

    It `is_stored` if the table has an equal row. As many are `is_surplus` as the table lacks rows with their cursor
    value. If it lacks any, those with that value that are not stored `may_be_missing`. Any other `is_changed`.
    The columns of `key`, the source's primary key, count as part of the cursor value.
    """
    flag_names = ("is_stored", "is_surplus", "may_be_missing", "is_changed")
    flags = {name: pl.repeat(False, pull.count, eager=True) for name in flag_names}
    if rows.count:
        columns = rows.file.columns
        stored = context.pending.scan(*context.pending.parts())
        valid = valid_positions(rows)
        whole_row = row_hash(context, columns)
        is_stored = is_among(collect(rows.valid.scan(), whole_row), collect(stored, whole_row))
        names = dict(zip(pull.column_names, rows.file.column_names, strict=False))
        name = (
            find_cursor_column(context.config, columns) if pull.metadata.are_records else names.get(pull.cursor or "")
        )
        cursor_value = row_hash(context, {each: columns[each] for each in (name, *key) if each and each in columns})
        values = collect(rows.valid.scan(), cursor_value)
        is_surplus = ~is_among(values, collect(stored, cursor_value))
        flags["is_stored"].scatter(valid, is_stored)
        flags["is_surplus"].scatter(valid, is_surplus)
        has_surplus = values.is_in(values.filter(is_surplus).implode())
        flags["may_be_missing"].scatter(valid, ~is_stored & has_surplus)
        flags["is_changed"].scatter(valid, ~is_stored & ~has_surplus)
    return pl.DataFrame(flags)


def _as_float(point: int | None) -> float:
    """None stands for the source's first row."""
    return -math.inf if point is None else float(point)
