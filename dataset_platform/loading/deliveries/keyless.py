"""Keeps an incremental pull without a key from missing a row of a database, or from loading a changed one twice.

Each pull counts the source's rows behind the cursor, in a few segments of their age. If a segment has grown, its rows
are fetched and compared with the table. Rows that were deleted meanwhile can hide that, so all are compared once a day.
"""

import json
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import polars as pl

from dataset_platform.config.models.pulls import SqlSource
from dataset_platform.conform.mapping import map_headers
from dataset_platform.errors import Advice, PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.source_schema import (
    conform_leniently,
    invalid_positions,
    latest_pull_options,
    valid_positions,
)
from dataset_platform.loading.deliveries.verification import is_due
from dataset_platform.loading.row_matching import collect, is_among, row_hash
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.increment import cursor_points
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.row_writer import RowWriter
from dataset_platform.store.ledger.ledger import IS_PULL
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

MAX_SEGMENTS = 16
_REMOVED_ROWS = pl.col("options").str.json_path_match("$.removed").cast(pl.Int64)
"""Of a ledger entry: the rows that a range of the cursor has replaced."""
_IS_PULL_OF_ROWS = IS_PULL & pl.col("options").str.json_path_match("$.schema_sync").is_null() & _REMOVED_ROWS.is_null()
_NO_POSITIONS = pl.Series(dtype=pl.UInt32)
_NULL_POINT = float("inf")
"""Rows without a cursor value come with every pull, as the newest do."""


class KeylessVerifier:
    """Runs the fetches of one pull into a table without a key, and holds what they showed."""

    def __init__(
        self,
        context: LoadContext,
        previous: CursorState | None,
        fetch: Callable[[ExtractOptions], RowWriter],
        table: "SqlTable",
        *,
        is_forced_on: bool,
    ) -> None:
        """`is_forced_on` says that the user lets the cursor go on in another source, without the rows behind it."""
        source = context.config.source
        assert isinstance(source, SqlSource)
        self._context = context
        self._source = source
        self._previous = previous
        self._fetch = fetch
        self._table = table
        self._now = context.report.started_at
        self._start = previous.start if previous else None
        self._compared_at = (previous.compared_at or previous.pulled_at) if previous else self._now
        self._counted_at = (previous.keys_compared_at or self._compared_at) if previous else self._now
        self._earlier_counts = dict(previous.row_counts) if previous else {}
        if is_forced_on or self._start is None:
            self._earlier_counts = {self._start: 0}
        self._counts = dict(self._earlier_counts)
        """By the cursor point at which a segment begins, the source's rows from there up to this pull's start."""
        self._points = pl.Series(dtype=pl.Float64)
        """Of the rows that the cursor fetched."""
        self._batch_count = previous.batch_count if previous else 0
        if self._batch_count is None:  # this also counts undone pulls, which only makes the search more careful
            self._batch_count = context.pending.base.ledger.entries().filter(_IS_PULL_OF_ROWS).collect().height
        self._primary_key = table.primary_key
        self.positions = _NO_POSITIONS
        """Of the rows behind the cursor that the table lacks, in the pull's file."""
        self.known_positions: pl.Series | None = None
        """Of the rows that came before, if the source's columns have changed so that their hashes cannot tell."""

    @property
    def has_news(self) -> bool:
        """Whether the `CursorState` is worth a commit of its own."""
        return self._counts != self._earlier_counts or self._now in (self._compared_at, self._counted_at)

    def pull(self, options: ExtractOptions) -> RowWriter:
        """Fetch the rows from the cursor on, and those that it missed. Raises PlatformError if they cannot be told."""
        pull = self._fetch(options)
        self._points = cursor_points(pull).drop_nulls()
        previous = self._previous
        if previous is None:
            return pull
        gains = {}
        if options.since and is_due(self._source.key_interval, self._counted_at, self._now):
            gains = self._count(options)
        searches_all = bool(options.since and self._counts) and is_due(
            self._source.verify.values, self._compared_at, self._now
        )
        if searches_all and self._source.verify.values != "always":
            self._compared_at = self._now
        searches_all = searches_all and self._has_every_pulled_row(options)
        if gains or searches_all:
            first = next(iter(self._counts if searches_all else gains))
            assert previous.kind
            since = None if first is None else Watermark(cursors.value_at(first, previous.kind), previous.pulled_at)
            pull = self._fetch(replace(options, since=since))
        has_new_columns = "schema_sync" in latest_pull_options(self._context) and not pull.cursor_is_unique
        if pull.count and (gains or searches_all or has_new_columns):
            self._context.request.progress("Comparing the rows with the table")
            self._compare(
                pull, options, sum(gains.values()), searches_all=searches_all, has_new_columns=has_new_columns
            )
        return pull

    def state_fields(self, next_start: int | None, *, adds_batch: bool) -> dict[str, Any]:
        """What to store in the `CursorState`. `adds_batch` says whether the pull is delivered."""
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
            "batch_count": (self._batch_count or 0) + adds_batch,
            "compared_at": self._compared_at,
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
        pulls = pending.base.ledger.entries().filter(IS_PULL).select("batch").collect().to_series()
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

    def _count(self, options: ExtractOptions) -> dict[int | None, int]:
        """Count the source's rows. Returns by how many each segment has grown, if it has."""
        assert self._previous and self._previous.kind
        kind = self._previous.kind
        points = list(self._counts or [None])
        values = [None if point is None else cursors.value_at(point, kind) for point in points]
        fetched = self._count_before(self._start)  # a database may let earlier rows through
        skipped = self._table.count_skipped(options, values)
        self._counts = {point: count + fetched for point, count in zip(points, skipped, strict=True)}
        if self._source.key_interval != "always":
            self._counted_at = self._now
        if not self._earlier_counts:
            return {}
        growth = [self._counts[point] - self._earlier_counts[point] for point in points]
        gains = zip(points, (own - later for own, later in pairwise([*growth, 0])), strict=True)
        return {point: gain for point, gain in gains if gain > 0 and point != self._start}

    def _compare(
        self, pull: RowWriter, options: ExtractOptions, gain: int, *, searches_all: bool, has_new_columns: bool
    ) -> None:
        """Set the positions. `gain` is how many rows the counts show to be missed."""
        context = self._context
        pending = context.pending
        try:
            rows = conform_leniently(context, pull)
        except Rejected:  # the load is rejected next, and tells why
            self.positions = pl.int_range(pull.count, dtype=pl.UInt32, eager=True)
            return
        stored = pending.scan(*pending.parts())
        points = cursor_points(pull).fill_null(_NULL_POINT)
        is_behind = points < float("-inf" if self._start is None else self._start)
        is_stored = pl.repeat(False, pull.count, eager=True)
        with closing(rows):
            invalid = invalid_positions(rows)
            valid = _NO_POSITIONS
            lacking = _NO_POSITIONS
            expected = 0
            if rows.count:
                valid = valid_positions(rows)
                hashed = row_hash(context, rows.file.columns)
                is_stored.scatter(valid, is_among(collect(rows.valid.scan(), hashed), collect(stored, hashed)))
            if rows.count and (gain or searches_all):
                # A row that changed in place is not missing: the table has as many rows with its cursor value.
                name = self._names()[pull.cursor or ""]
                hashed = row_hash(context, {name: rows.file.columns[name]} if name in rows.file.columns else {})
                values = collect(rows.valid.scan(), hashed)
                oldest = next(iter(self._counts))
                is_searched = (is_behind & (points >= float("-inf" if oldest is None else oldest))).gather(valid)
                surplus = values.filter(is_searched & ~is_among(values, collect(stored, hashed)))
                expected = len(surplus)
                lacking = valid.filter(is_searched & ~is_stored.gather(valid) & values.is_in(surplus.implode()))
        if gain or searches_all:
            if len(lacking) < gain:
                invalid = invalid.filter(is_behind.gather(invalid))
                lacking = pl.concat([lacking, invalid])
                expected += len(invalid)
            is_certain = len(lacking) == expected and self._has_every_pulled_row(options)
            self._accept_missed(pull, lacking.sort(), gain, is_certain=is_certain or len(lacking) == gain)
        if has_new_columns:
            self._recognize_overlap(points, is_stored, is_behind)

    def _accept_missed(self, pull: RowWriter, positions: pl.Series, gain: int, *, is_certain: bool) -> None:
        if is_certain:
            self.positions = positions
            if len(positions):
                pull.note(
                    f"The comparison with the table found {counted(len(positions), 'row')} that the cursor had missed."
                )
        elif gain and not self._context.request.force:
            raise PlatformError(
                f"The cursor missed {counted(gain, 'row')}, which cannot be told from those that were changed or taken "
                "out of the table. With load.key they could be.",
                advice=[Advice("full", "To start over"), Advice("force", "To go on without them")],
            )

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

    def _has_every_pulled_row(self, options: ExtractOptions) -> bool:
        """Whether no row was erased, expired or deleted, and all cursor values were read as they are now."""
        entries = self._context.pending.base.ledger.live_entries()
        pulls = entries.filter(_IS_PULL_OF_ROWS)
        if pulls.height != self._batch_count:
            return False
        name = self._names()[options.resolve_cursor(list(self._table.columns)) or ""]

        def cursor_settings(settings_json: str) -> list[object]:
            settings = json.loads(settings_json)
            column = settings.get("columns", {}).get(name, {})
            return [settings.get("source", {}).get("format"), *map(column.get, ("type", "format", "locale", "prepare"))]

        current = cursor_settings(self._context.read_settings_json)
        if any(cursor_settings(settings) != current for settings in pulls["settings"].unique()):
            return False
        pending = self._context.pending
        is_pulled = pl.col(BATCH).is_in(pulls["batch"].implode())
        expected = pulls["rows"].sum() - entries.select(_REMOVED_ROWS.sum()).item()
        return bool(collect(pending.scan(*pending.parts()), is_pulled.sum()).item() == expected)
