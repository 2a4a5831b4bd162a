"""The delivery of `dsp refresh --from --to`: pulls a range of the cursor again, and loads what the table lacks.

The cursor's position stays. No row is taken for deleted, since one that the range lacks may only have moved out of it.
"""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import polars as pl
import pyarrow.parquet as pq

from dataset_platform import log
from dataset_platform.config.models.rest import RestSource
from dataset_platform.errors import Advice, ConfigError, PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.children import ChildVerifier
from dataset_platform.loading.deliveries.fetching import (
    Fetch,
    all_rows_options,
    pull_item,
    read_source,
    tombstone_items,
)
from dataset_platform.loading.deliveries.pulls import PullDeliveries
from dataset_platform.loading.deliveries.reconciliation import compare
from dataset_platform.loading.deliveries.source_schema import (
    conform_leniently,
    find_schema_change,
    invalid_positions,
    valid_positions,
)
from dataset_platform.loading.deliveries.verification import can_compare, has_stored_keys
from dataset_platform.loading.delivery import CursorUpdate, Delivery, LoadItem
from dataset_platform.loading.file_loader import find_cursor_column
from dataset_platform.loading.row_matching import collect, is_among, row_hash
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.sources.pulls import cursors
from dataset_platform.sources.pulls.increment import cursor_points, row_hashes
from dataset_platform.sources.pulls.options import ExtractOptions, Watermark
from dataset_platform.sources.pulls.parents import IS_NEW
from dataset_platform.sources.pulls.row_writer import CHUNK_ROWS, RowWriter
from dataset_platform.store.ledger.state import CursorState
from dataset_platform.store.quarantine import scan_quarantine
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.sources.sql.connector import SqlTable

_DAY_SECONDS = 86_400
_UNCLEAR = "The range differs from rows with cursor values {}. Without load.key, nothing tells which rows have changed."


class RangeDeliveries(PullDeliveries):
    """Yields one delivery at most: the rows of the range that the table lacks, or has with other values."""

    def deliveries(self) -> Iterator[Delivery]:
        context = self._context
        cursor = self._stored_cursor()
        low, high = self._bounds(cursor)
        pull = self._pull_range(cursor, low, high)
        context.report.notes += pull.notes
        in_range = pull.count

        tombstones: list[LoadItem] = []
        update = None
        if pull.count:
            context.request.progress("Comparing the rows with the table")
            with suppress(Rejected):  # the load is rejected next, and tells why
                if context.mode.needs_key:
                    update = self._narrow_by_key(pull, cursor)
                else:
                    tombstones, update = self._narrow_by_values(pull, cursor)
        context.add_note(f"The source has {counted(in_range, 'row')} in the range. The cursor's position stays.")
        if not pull.count:
            return
        self.items = [*tombstones, pull_item(context, pull.path)]
        context.report.files = [item.report for item in self.items]
        delivery = Delivery(self.items, cursor=update, guards_shrinking=True, is_increment=True)
        yield delivery
        if not delivery.was_applied:
            self.items = [item for item in self.items if item.report.status == "rejected"]
            context.report.files = [item.report for item in self.items]

    # What to pull

    def _stored_cursor(self) -> CursorState:
        """Rows of a range must be from the same source as the others, and must not come again with a first pull."""
        context = self._context
        cursor = context.pending.ledger_state.cursor
        if cursor is None or cursor.kind is None or not self._has_same_fingerprints(cursor):
            raise PlatformError("Its source has changed since the last pull. Refresh it without a range first.")
        if context.mode.needs_key and not can_compare(context.config):
            raise PlatformError("load.key has an added column, so rows that come again would be in the table twice.")
        return cursor

    def _bounds(self, cursor: CursorState) -> tuple[float, float]:
        """The points of the range's first and last value."""
        request = self._context.request
        source = self._source
        timezone = source.format.timezone
        low, high = cursors.range_points(request.cursor_from, request.cursor_to, cursor, timezone)
        if isinstance(source, RestSource) and self._context.config.removes_deleted_rows:
            starts = {"first_cursor": source.first_cursor, "window.start": source.window and source.window.start}
            for key, start in starts.items():
                if start and -math.inf < low < _first_point(start, cursor, timezone):
                    raise PlatformError(
                        f"The range may start before source.{key}, and verification takes such rows for deleted. "
                        "Lower that setting, or set source.deletes: keep."
                    )
        return low, high

    def _pull_range(self, cursor: CursorState, low: float, high: float) -> RowWriter:
        context = self._context
        options = self._range_options(cursor, low, high)

        def read(fetch: Fetch, table: "SqlTable | None") -> RowWriter:
            if table and find_schema_change(context, table, keeps_rows=True):
                raise PlatformError("The source's columns have changed. Refresh it without a range first.")
            if options.parents is None:
                return fetch(options)
            # A parent without stored rows must stay so, or the next pull would not call it from the start.
            parents = ChildVerifier(context, cursor, fetch).with_new_marked(options.parents)
            return fetch(replace(options, parents=parents.only(parents.rows.filter(~pl.col(IS_NEW)))))

        with log.step("pull a range"):
            pull = read_source(context, read)
        if pull.count:
            pull.keep_rows(cursor_points(pull).is_between(low, high).fill_null(False).arg_true())
        return pull

    def _range_options(self, cursor: CursorState, low: float, high: float) -> ExtractOptions:
        """They ask for a little more than the range, since an API may leave out the ends that it is given."""
        kind = cursor.kind
        assert kind
        least, greatest = (-(2**63), 2**63 - 1) if kind == "number" else cursors.SAFE_TIME_POINTS
        margin = {"number": 0, "date": _DAY_SECONDS}.get(kind, 1)
        since = None
        until = None
        if least < low < greatest:
            if kind == "number":  # it may be a date such as 20250101, so it goes back as any pull does
                look_back = self._source.look_back if isinstance(self._source, RestSource) else "0"
                start = cursors.next_start(low, kind, look_back, 0)
            else:
                start = math.ceil(low) - margin
            since = Watermark(cursors.value_at(start, kind), cursor.pulled_at)
        if least < high < greatest:
            rounding_error = 2 * math.ulp(high) if abs(high) > 2**52 else 0
            until = cursors.value_at(math.ceil(high + rounding_error) + margin, kind)
        options = replace(all_rows_options(self._context), since=since, until=until, is_range=True)
        checkpoint = options.checkpoint and replace(
            options.checkpoint, scope=f"{options.checkpoint.scope} {low} {high}"
        )
        return replace(options, checkpoint=checkpoint, include_null_cursors=False, include_tombstones=False)

    # What to load

    def _narrow_by_key(self, pull: RowWriter, cursor: CursorState) -> CursorUpdate:
        """Keep the rows that differ. Returns the state by which later pulls know all rows of the range.

        A history by `load.updated_at` gets all rows, since it also places those that are older than the current.
        """
        context = self._context
        all_rows = pl.int_range(pull.count, dtype=pl.UInt32, eager=True)
        overlap = context.pending.base.ledger.overlap_rows(cursor)
        overlap = _overlap_after(pull, cursor_points(pull), all_rows, cursor, overlap)
        if has_stored_keys(context) and not (context.mode.keeps_history and context.config.load.updated_at):
            pull.keep_rows(compare(context, pull, is_partial=True).positions)
        return CursorUpdate(cursor, overlap)

    def _narrow_by_values(self, pull: RowWriter, cursor: CursorState) -> tuple[list[LoadItem], CursorUpdate]:
        """Without a key, keep the rows that the table lacks. If one has changed, its cursor value's rows are replaced.

        Returns the item that removes those, and the state by which later pulls know the rows that are loaded now.
        """
        context = self._context
        pending = context.pending
        with closing(conform_leniently(context, pull)) as rows:
            invalid = invalid_positions(rows)
            positions = invalid.clear()
            added = invalid.clear()
            replaced = pl.DataFrame()
            if rows.count:
                valid = valid_positions(rows)
                is_lacking, is_replaced, replaced = _match_rows(context, pull, rows.valid.scan(), rows.file.columns)
                positions = valid.filter(is_lacking | is_replaced)
                added = valid.filter(is_lacking & ~is_replaced)
        if len(invalid) and collect(scan_quarantine(pending.base.ledger, only_live=True), pl.len()).item():
            context.add_note(f"Left out {counted(len(invalid), 'invalid row')}, which may be quarantined already.")
        else:
            positions = pl.concat([positions, invalid]).sort()

        points = cursor_points(pull)
        overlap = _overlap_after(pull, points, positions, cursor, pending.base.ledger.overlap_rows(cursor))
        behind = points.gather(added)
        behind = behind.filter(behind < float(cursor.start or 0))
        row_counts = tuple(
            (point, count + int((behind >= float("-inf" if point is None else point)).sum()))
            for point, count in cursor.row_counts
        )
        cursor_sums = () if len(behind) else cursor.cursor_sums  # they would not match the new counts
        state = cursor.model_copy(update={"row_counts": row_counts, "cursor_sums": cursor_sums})
        pull.keep_rows(positions)
        return tombstone_items(context, replaced, "replaced"), CursorUpdate(state, overlap)


def _first_point(start: str, cursor: CursorState, timezone: str) -> float:
    """Where a REST source's full pull starts. If that is not written as a cursor value, any range may be before it."""
    with suppress(ConfigError):
        return cursors.range_points(start, None, cursor, timezone)[0]
    return math.inf


def _match_rows(
    context: LoadContext, pull: RowWriter, pulled: pl.LazyFrame, columns: Columns
) -> tuple[pl.Series, pl.Series, pl.DataFrame]:
    """For each pulled row, whether the table lacks it and whether its cursor value is replaced; and those values.

    A cursor value is replaced if the source and the table each have a row with it that the other lacks.
    """
    pending = context.pending
    name = _cursor_column(context, pull, columns)
    new_columns = [
        new for new in columns if columns[new].type and not (new in pending.columns and pending.columns[new].type)
    ]
    has_new_value = pl.any_horizontal(pl.lit(False), *(pl.col(new).is_not_null() for new in new_columns))
    whole_row = row_hash(context, columns)
    cursor_value = row_hash(context, {name: columns[name]})
    values = collect(pulled, cursor_value)
    hashes = collect(pulled, pl.when(has_new_value).then(0).otherwise(whole_row).cast(pl.UInt64))
    is_lacking = ~is_among(hashes, collect(pending.scan(*pending.parts()), whole_row))
    lacking = values.filter(is_lacking)
    stored = (
        pending.scan(*pending.parts())
        .filter(cursor_value.is_in(lacking.unique().implode()))
        .select(BATCH, name, _value=cursor_value, _hash=whole_row)
        .collect(engine="streaming")
    )
    outdated = stored.filter(~is_among(stored["_hash"], hashes))
    replaced_values = outdated["_value"].unique().implode()

    pulls = pending.base.ledger.batches_of_pulls()
    if stored.filter(pl.col("_value").is_in(replaced_values), ~pl.col(BATCH).is_in(pulls.implode())).height:
        raise PlatformError(_UNCLEAR.format("that a file brought"))
    if outdated.height and getattr(context.config.source, "null_cursor", None) == "newest":
        raise PlatformError(_UNCLEAR.format("that source.null_cursor may have filled in"))
    if (lost := int((~is_among(outdated["_value"], lacking)).sum())) and not context.request.force:
        raise PlatformError(
            f"Rows in the range have changed. Replacing them would also remove {counted(lost, 'row')} that the source "
            "no longer has, since without load.key the two cannot be told apart.",
            advice=[Advice("force", "To replace them all the same")],
        )
    return is_lacking, values.is_in(replaced_values), outdated.select(name).unique()


def _cursor_column(context: LoadContext, pull: RowWriter, columns: Columns) -> str:
    """The column that has the cursor's values as the source gives them."""
    header = ".".join(pull.metadata.cursor_keys) or pull.cursor
    stored = context.pending.columns
    name = next((name for name in stored if stored[name].header == header), find_cursor_column(context.config, stored))
    if name is None or name not in columns or name in context.config.preparation:
        raise PlatformError(
            "No column of the table has the cursor's own values, so a row that has changed "
            "would be in the table twice. Set load.key."
        )
    return name


def _overlap_after(
    pull: RowWriter, points: pl.Series, loaded: pl.Series, cursor: CursorState, overlap: pl.DataFrame
) -> pl.DataFrame:
    """The rows that the next pull must skip, now that the table has all of the source's at the `loaded` points."""
    touched = points.gather(loaded)
    touched = touched.filter(touched >= float(cursor.start or 0)).unique().implode()
    is_touched = points.is_in(touched)
    parts = [overlap.filter(~pl.col("point").is_in(touched).fill_null(False))]
    offset = 0
    with pq.ParquetFile(pull.path, pre_buffer=False) as file:
        for chunk in file.iter_batches(CHUNK_ROWS) if is_touched.any() else ():
            is_wanted = is_touched.slice(offset, chunk.num_rows)
            rows = pl.DataFrame(chunk).filter(is_wanted)
            decimals = pull.text_columns_of("decimal")
            hashes = row_hashes(rows, cursor.columns, decimals, are_records=pull.metadata.are_records)
            known = pl.DataFrame({"point": points.slice(offset, chunk.num_rows).filter(is_wanted), "hash": hashes})
            parts.append(known.with_columns(count=pl.lit(1, pl.UInt32)))
            offset += chunk.num_rows
    return pl.concat(parts).group_by("point", "hash").agg(pl.sum("count"))
