"""Mode history: adds, closes and joins the versions of keys.

Each data file that holds a changed version is rewritten on its own, so memory does not grow with the table.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from functools import partial
from typing import Literal

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.loading.modes.merge import (
    PART,
    STORED_ROW,
    check_new_rows_are_complete,
    comparable_rows,
    located_rows,
    parts_with_keys,
    replace_rows,
)
from dataset_platform.loading.modes.scd2_timeline import (
    END,
    IS_STILL_VALID,
    KEY_ID,
    START,
    TICK,
    UTC_TIMESTAMP,
    place_rows,
)
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.schema.columns import BATCH, LINE, VALID_FROM, VALID_TO
from dataset_platform.store.partitions import (
    Chunks,
    detached,
    filter_by_key,
    join_by_line,
    line_partitions,
    partition_by_key,
    partitioned,
    sorted_chunks,
)
from dataset_platform.store.pending_rows import TablePart
from dataset_platform.store.reports.report import RowCounts
from dataset_platform.store.spool import Spool

_PLACE = (KEY_ID, LINE, START, END, PART, STORED_ROW, IS_STILL_VALID)
_PARTNER = "_partner"
IS_CURRENT = pl.col(VALID_TO).is_null()


def add_versions(batch: IncomingBatch, as_of: datetime, *, is_snapshot: bool) -> RowCounts:
    """Add a version for each incoming row that changes its key, and close the version that it follows.

    New versions count as inserted. Those that were closed or corrected count as updated.
    """
    pending = batch.pending
    rows = comparable_rows(batch)
    defaults = default_values(batch.config, pending.columns)
    present = rows.collect_schema()
    parts = parts_with_keys(batch, rows)
    first_versions = line_partitions(batch.scratch)
    successors = line_partitions(batch.scratch)
    for placed in place_rows(batch, rows, parts, as_of, is_snapshot=is_snapshot):
        is_first = placed[PART].is_null()
        first_versions.add(placed.select(LINE, START, END).filter(is_first))
        successors.add(placed.filter(~is_first))
    errors = RowErrors()
    check_new_rows_are_complete(batch, first_versions, errors)
    if errors:
        raise InvalidRows(errors)

    rows = rows.with_columns(pl.col(name).fill_null(value) for name, value in defaults.items() if name in present)
    absent_defaults = [value.alias(name) for name, value in defaults.items() if name not in present]
    counts = RowCounts(inserted=first_versions.count, skipped=batch.rows.count - first_versions.count)

    def new_rows() -> Iterator[pl.DataFrame]:
        by_part = partitioned(join_by_line(rows, successors), pl.col(PART), batch.scratch)
        for number in by_part.numbers():
            yield from _with_successors(batch, parts[number], partial(by_part.chunks, number), counts)
        for chunk in join_by_line(rows, first_versions):
            yield _as_versions(batch, chunk.with_columns(absent_defaults))

    pending.add_rows(new_rows())
    return counts


def close_versions(batch: IncomingBatch, condition: pl.Expr, as_of: datetime) -> RowCounts:
    """End the current versions that meet the condition. One that began with a delivery of the same date is deleted."""
    pending = batch.pending
    positions = pl.arg_where((IS_CURRENT & condition).fill_null(False))
    found = ((part, pending.scan(part).select(positions).collect().to_series()) for part in pending.parts())
    return _set_valid_to(batch, found, _closing_time(batch, as_of))


def close_other_keys(batch: IncomingBatch, keys: Sequence[pl.LazyFrame], as_of: datetime) -> RowCounts:
    """As `close_versions`, for the keys that are in none of these frames."""
    stored_keys = batch.pending.scan().select(batch.config.key)
    schema = pl.concat([frame.clear() for frame in (stored_keys, *keys)], how="vertical_relaxed").collect_schema()
    all_keys = pl.concat([frame.cast(schema) for frame in (stored_keys, *keys)])
    return _set_valid_to(batch, _find_versions(batch, IS_CURRENT, all_keys, "anti"), _closing_time(batch, as_of))


def join_equal_versions(batch: IncomingBatch, as_of: datetime) -> RowCounts:
    """Where the batch has put back the values that were valid until `as_of`, reopen that version instead."""
    pending = batch.pending
    delivered_at = pl.lit(as_of, UTC_TIMESTAMP)
    begins = IS_CURRENT & (pl.col(VALID_FROM) == delivered_at) & (pl.col(BATCH) == batch.number)
    ends = pl.col(VALID_TO) == delivered_at
    keys = Spool(batch.scratch)

    def without_later_versions() -> Iterator[pl.DataFrame]:
        for part, positions in _find_versions(batch, begins, keys.scan(), "semi"):
            rows = pending.scan(part).collect()
            pending.remove_part(part)
            is_kept = pl.repeat(True, rows.height, eager=True).scatter(positions, False)
            yield detached(rows.filter(is_kept), rows.height)

    try:
        for chunk in _keys_with_equal_versions(batch, ends, begins):
            keys.add(chunk)
        if keys.count:
            pending.add_rows(without_later_versions())
            _set_valid_to(batch, _find_versions(batch, ends, keys.scan(), "semi"), pl.lit(None, UTC_TIMESTAMP))
        return RowCounts(deleted=keys.count)
    finally:
        keys.clear()


def _keys_with_equal_versions(batch: IncomingBatch, first: pl.Expr, second: pl.Expr) -> Iterator[pl.DataFrame]:
    """The keys whose versions that meet the two conditions have the same values."""
    pending = batch.pending
    config = batch.config
    key = config.key
    not_compared = {BATCH, *config.generated_columns} - {config.load.updated_at, *key}
    names = [name for name in pending.scan().collect_schema() if name not in not_compared]
    firsts, seconds = (partial(located_rows, pending, pending.parts(), names, each) for each in (first, second))
    for own, chunks in partition_by_key(firsts, seconds, key, batch.scratch):
        rows = pl.concat(own())
        for chunk in chunks():  # paired by position, because Polars cannot join map columns
            pairs = rows.select(key).with_row_index(STORED_ROW).join(chunk.select(key).with_row_index(_PARTNER), on=key)
            differs = _differs(rows[pairs[STORED_ROW]], chunk.select(names)[pairs[_PARTNER]])
            yield detached(pairs.select(key).filter(~differs), rows.height)


def _find_versions(
    batch: IncomingBatch, condition: pl.Expr, keys: pl.LazyFrame, how: Literal["semi", "anti"]
) -> Iterator[tuple[TablePart, pl.Series]]:
    """By part, the positions of the versions that meet the condition, and have one of the keys or none of them."""
    parts = batch.pending.parts()
    columns = [pl.col(name).cast(dtype) for name, dtype in keys.collect_schema().items()]
    versions = partial(located_rows, batch.pending, parts, columns, condition)
    found = filter_by_key(versions, keys.collect_batches, batch.config.key, how, batch.scratch)
    by_part = partitioned((chunk.select(PART, STORED_ROW) for chunk in found), pl.col(PART), batch.scratch)
    return ((parts[number], by_part.read(number)[STORED_ROW].sort()) for number in by_part.numbers())


def _closing_time(batch: IncomingBatch, as_of: datetime) -> pl.Expr:
    delivered_at = pl.lit(as_of, UTC_TIMESTAMP)
    began = pl.col(VALID_FROM)
    end = pl.max_horizontal(delivered_at, began + TICK)
    if batch.config.load.updated_at is None:
        return pl.when(began == delivered_at).then(began).otherwise(end)
    return end


def _with_successors(
    batch: IncomingBatch, part: TablePart, successors: Chunks, counts: RowCounts
) -> Iterator[pl.DataFrame]:
    """The part's rows if any version in it ends, and then the new versions that follow them. Adds to the counts."""
    stored = batch.pending.scan(part).collect()
    follows_row = pl.repeat(False, stored.height, eager=True)
    follows_change = follows_row.clone()
    ends = []
    versions = Spool(batch.scratch)
    try:
        for rows in sorted_chunks(successors, [KEY_ID, START], batch.scratch):
            old = stored[rows[STORED_ROW]]
            new = rows.drop(_PLACE)
            is_change = ~rows[IS_STILL_VALID] | ~_mark_first(rows[STORED_ROW], follows_row) | _differs(old, new)
            changes = old.with_columns(rows).filter(is_change)
            closing = changes.select(STORED_ROW, START, VALID_FROM).filter(
                changes[IS_STILL_VALID] & _mark_first(changes[STORED_ROW], follows_change)
            )
            corrected = int((closing[START] == closing[VALID_FROM]).sum())
            counts.inserted += changes.height - corrected
            counts.updated += closing.height
            counts.skipped -= changes.height
            ends.append(closing.select(STORED_ROW, pl.col(START).alias(VALID_TO)))
            versions.add(detached(_as_versions(batch, changes), max(rows.height, stored.height)))
            del rows, old, new, changes  # before the next are sorted, or the part is written
        if (closed := pl.concat(ends)).height:
            yield _with_ends(batch, part, stored, closed)  # a version with the same start corrects the stored one
        yield from versions.chunks()
    finally:
        versions.clear()


def _mark_first(positions: pl.Series, is_seen: pl.Series) -> pl.Series:
    """Whether each position occurs for the first time, here or in earlier calls. Equal ones must be adjacent."""
    is_first = positions.ne_missing(positions.shift()) & ~is_seen.gather(positions)
    is_seen.scatter(positions.sort(), True)
    return is_first


def _as_versions(batch: IncomingBatch, placed: pl.DataFrame) -> pl.DataFrame:
    """The rows as they are stored, with their validity and stamps. This also runs the row checks."""
    validity = [placed[START].alias(VALID_FROM), placed[END].alias(VALID_TO)]
    versions = placed.drop(_PLACE, strict=False).with_columns(*validity, **batch.stamps)
    if batch.on_rows_written:
        batch.on_rows_written(versions.with_columns(placed[LINE]))
    return versions


def _set_valid_to(batch: IncomingBatch, found: Iterable[tuple[TablePart, pl.Series]], valid_to: pl.Expr) -> RowCounts:
    """Change the end of the versions at these positions, and move them to this batch."""
    counts = RowCounts()

    def changed_part(part: TablePart, positions: pl.Series) -> pl.DataFrame:
        stored = batch.pending.scan(part).collect()
        height = stored.height
        ends = stored.select(VALID_FROM)[positions].with_columns(positions.alias(STORED_ROW), valid_to.alias(VALID_TO))
        rows = _with_ends(batch, part, stored, ends.drop(VALID_FROM))
        counts.deleted += height - rows.height
        counts.updated += len(positions) - (height - rows.height)
        return rows

    batch.pending.add_rows(changed_part(part, positions) for part, positions in found if len(positions))
    return counts


def _with_ends(batch: IncomingBatch, part: TablePart, stored: pl.DataFrame, ends: pl.DataFrame) -> pl.DataFrame:
    """Take a part out of the table. Returns its rows with the VALID_TO of `ends`, which move to this batch."""
    batch.pending.remove_part(part)
    rows = replace_rows(stored, ends.with_columns(batch.stamps[BATCH].alias(BATCH)))
    has_duration = rows[VALID_TO].ne_missing(rows[VALID_FROM])  # otherwise it was never valid
    return rows if has_duration.all() else detached(rows.filter(has_duration), rows.height)


def _differs(old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    """For each pair of rows, whether they differ in any column of `new`."""
    return pl.select(pl.any_horizontal(old[name].ne_missing(new[name]) for name in new.columns)).to_series()
