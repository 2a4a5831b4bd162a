"""Mode history: adds, closes and joins the versions of keys.

Each data file that holds a changed version is rewritten on its own, so memory does not grow with the table.
"""

from datetime import datetime

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.loading.modes.merge import check_new_rows_are_complete, comparable_rows, has_key_in
from dataset_platform.loading.modes.scd2_timeline import (
    END,
    IS_STILL_VALID,
    PART,
    ROW,
    START,
    TICK,
    UTC_TIMESTAMP,
    incoming_start_times,
    place_rows,
)
from dataset_platform.loading.modes.strategy import CHUNK_ROWS, IncomingBatch
from dataset_platform.schema.columns import BATCH, LINE, VALID_FROM, VALID_TO
from dataset_platform.store.pending_rows import TablePart
from dataset_platform.store.reports.report import RowCounts

IS_CURRENT = pl.col(VALID_TO).is_null()
_HAS_DURATION = pl.col(VALID_TO).ne_missing(pl.col(VALID_FROM))
"""A version that ends when it begins was never valid, and is deleted."""


def add_versions(batch: IncomingBatch, as_of: datetime, *, is_snapshot: bool) -> RowCounts:
    """Add a version for each incoming row that changes its key, and close the version that it follows.

    New versions count as inserted. Those that were closed or corrected count as updated.
    """
    pending = batch.pending
    rows = comparable_rows(batch)
    times = incoming_start_times(batch, rows, as_of)
    counts = RowCounts(skipped=batch.rows.count)
    if times.is_empty():
        return counts
    defaults = default_values(batch.config, pending.columns)
    present = rows.collect_schema()
    rows = rows.with_columns(pl.col(name).fill_null(value) for name, value in defaults.items() if name in present)
    parts = pending.parts({name: (times[name].min(), times[name].max()) for name in batch.config.key})
    placed = place_rows(batch, times, parts, as_of, is_snapshot=is_snapshot)

    first_versions = placed.filter(pl.col(PART).is_null()).sort(LINE)
    errors = RowErrors()
    if first_versions.height:
        check_new_rows_are_complete(batch, first_versions[LINE], errors)
    if errors:
        raise InvalidRows(errors)

    for number, part in enumerate(parts):
        successors = placed.filter(pl.col(PART) == number)
        if successors.height:
            counts += _add_successors(batch, part, successors, rows)
    if first_versions.height:
        absent_defaults = [value.alias(name) for name, value in defaults.items() if name not in present]
        first_rows = rows.filter(pl.col(LINE).is_in(first_versions[LINE].implode()))
        for chunk in first_rows.collect_batches(chunk_size=CHUNK_ROWS):
            places = first_versions[first_versions[LINE].search_sorted(chunk[LINE])]
            pending.add_rows([_as_versions(batch, chunk.with_columns(absent_defaults), places)])
    return counts + RowCounts(inserted=first_versions.height, skipped=-first_versions.height)


def close_versions(batch: IncomingBatch, condition: pl.Expr, as_of: datetime) -> RowCounts:
    """End the current versions that meet the condition. One that began with a delivery of the same date is deleted."""
    delivered_at = pl.lit(as_of, UTC_TIMESTAMP)
    began = pl.col(VALID_FROM)
    end = pl.max_horizontal(delivered_at, began + TICK)
    if batch.config.load.updated_at is None:
        end = pl.when(began == delivered_at).then(began).otherwise(end)
    return _set_valid_to(batch, IS_CURRENT & condition, end)


def join_equal_versions(batch: IncomingBatch, as_of: datetime) -> RowCounts:
    """Where the batch has put back the values that were valid until `as_of`, reopen that version instead."""
    pending = batch.pending
    config = batch.config
    key = config.key
    delivered_at = pl.lit(as_of, UTC_TIMESTAMP)
    begins = IS_CURRENT & (pl.col(VALID_FROM) == delivered_at) & (pl.col(BATCH) == batch.number)
    ends = pl.col(VALID_TO) == delivered_at
    table = pending.scan(*pending.parts())
    keys = table.filter(ends).select(key).join(table.filter(begins).select(key), on=key).collect()
    if keys.is_empty():
        return RowCounts()
    not_compared = {BATCH, *config.generated_columns} - {config.load.updated_at, *key}

    def in_key_order(condition: pl.Expr) -> pl.DataFrame:
        versions = table.filter(condition, has_key_in(keys)).drop(not_compared).collect()
        return versions[versions.select(pl.arg_sort_by(key)).to_series()]

    earlier = in_key_order(ends)
    later = in_key_order(begins)
    is_unchanged = has_key_in(later.select(key).filter(~_differs(earlier, later)))
    deleted = pending.remove_rows(begins & is_unchanged)
    _set_valid_to(batch, ends & is_unchanged, pl.lit(None, UTC_TIMESTAMP))
    return RowCounts(deleted=deleted)


def _add_successors(batch: IncomingBatch, part: TablePart, placed: pl.DataFrame, rows: pl.LazyFrame) -> RowCounts:
    """Apply the incoming rows that follow a version in this part of the table."""
    pending = batch.pending
    incoming = rows.filter(pl.col(LINE).is_in(placed[LINE].implode())).collect()
    # Rows are paired by position, because Polars cannot join map columns.
    new = incoming[incoming[LINE].search_sorted(placed[LINE])].drop(LINE)
    stored = pending.scan(part).collect()
    old = stored[placed[ROW]]
    is_change = ~placed[IS_STILL_VALID] | ~placed[ROW].is_first_distinct() | _differs(old, new)
    if not is_change.any():
        return RowCounts()
    placed = placed.filter(is_change)
    versions = _as_versions(batch, old.with_columns(new).filter(is_change), placed)

    closing = placed.filter(pl.col(IS_STILL_VALID), pl.col(ROW).is_first_distinct())
    if closing.height:
        ends = pl.lit(stored[VALID_TO].clear(stored.height).scatter(closing[ROW], closing[START]))
        stored = stored.with_columns(
            pl.coalesce(ends, VALID_TO).alias(VALID_TO),
            pl.when(ends.is_null()).then(BATCH).otherwise(batch.stamps[BATCH]).alias(BATCH),
        )
        pending.remove_part(part)
        pending.add_rows([stored.filter(_HAS_DURATION)])  # a version with the same start corrects the stored one
    pending.add_rows([versions])
    corrected = int((closing[START] == closing[VALID_FROM]).sum())
    return RowCounts(inserted=placed.height - corrected, updated=closing.height, skipped=-placed.height)


def _as_versions(batch: IncomingBatch, rows: pl.DataFrame, placed: pl.DataFrame) -> pl.DataFrame:
    """The rows as they are stored, with their validity and stamps. This also runs the row checks."""
    versions = rows.with_columns(
        placed[START].alias(VALID_FROM), placed[END].alias(VALID_TO), placed[LINE], **batch.stamps
    )
    if batch.on_rows_written:
        batch.on_rows_written(versions)
    return versions.drop(LINE)


def _set_valid_to(batch: IncomingBatch, condition: pl.Expr, valid_to: pl.Expr) -> RowCounts:
    """Change the end of the versions that meet the condition, and move them to this batch."""
    pending = batch.pending
    counts = RowCounts()
    for part in pending.parts():
        is_changed = pending.scan(part).select(condition.fill_null(False)).collect().to_series()
        if not is_changed.any():
            continue
        rows = pending.scan(part).collect()
        rows = rows.with_columns(
            pl.when(is_changed).then(valid_to).otherwise(VALID_TO).alias(VALID_TO),
            pl.when(is_changed).then(batch.stamps[BATCH]).otherwise(BATCH).alias(BATCH),
        ).filter(_HAS_DURATION)
        pending.remove_part(part)
        pending.add_rows([rows])
        deleted = len(is_changed) - rows.height
        counts += RowCounts(updated=int(is_changed.sum()) - deleted, deleted=deleted)
    return counts


def _differs(old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    """For each pair of rows, whether they differ in any column of `new`."""
    return pl.select(pl.any_horizontal(old[name].ne_missing(new[name]) for name in new.columns)).to_series()
