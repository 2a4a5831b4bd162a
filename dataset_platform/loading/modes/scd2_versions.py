"""Adds a delivery's rows as versions, and ends those that they follow.

Each data file that holds such a version is rewritten on its own, so memory does not grow with the table.

Ends the current versions of keys that have gone, and takes back what a second delivery of one date corrects.
"""

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.conform.row_errors import InvalidRows, RowErrors
from dataset_platform.loading.modes.batch import BLOCK_ROWS, IncomingBatch
from dataset_platform.loading.modes.merge import check_complete, deciding_rows
from dataset_platform.loading.modes.scd2_timeline import (
    END,
    IN_FORCE,
    INSTANT,
    PART,
    ROW,
    START,
    TICK,
    delivered_times,
    places,
)
from dataset_platform.schema.columns import BATCH, LINE, VALID_FROM, VALID_TO
from dataset_platform.store.pending_rows import TablePart
from dataset_platform.store.reports.report import RowCounts


def add_versions(batch: IncomingBatch) -> RowCounts:
    """New versions count as inserted, and those that were ended or corrected as updated."""
    draft, key, read = batch.draft, batch.config.key, batch.rows.count
    rows = deciding_rows(batch)
    times = delivered_times(batch, rows)
    counts = RowCounts(read=read, skipped=read)
    if times.is_empty():
        return counts
    filling = default_values(batch.config, draft.columns)
    present = rows.collect_schema()
    rows = rows.with_columns(pl.col(name).fill_null(value) for name, value in filling.items() if name in present)
    parts = draft.parts({name: (times[name].min(), times[name].max()) for name in key})
    placed = places(batch, times, parts)
    first, faults = placed.filter(pl.col(PART).is_null()).sort(LINE), RowErrors()
    if first.height:
        check_complete(batch, first[LINE], faults)
    if faults:
        raise InvalidRows(faults)
    for number, part in enumerate(parts):
        if (own := placed.filter(pl.col(PART) == number)).height:
            counts += _follow(batch, part, own, rows)
    if first.height:
        lacking = [value.alias(name) for name, value in filling.items() if name not in present]
        blocks = rows.filter(pl.col(LINE).is_in(first[LINE].implode())).collect_batches(chunk_size=BLOCK_ROWS)
        draft.add_rows(
            _versions(batch, block.with_columns(lacking), first[first[LINE].search_sorted(block[LINE])])
            for block in blocks
        )
    return counts + RowCounts(inserted=first.height, skipped=-first.height)


def _follow(batch: IncomingBatch, part: TablePart, placed: pl.DataFrame, rows: pl.LazyFrame) -> RowCounts:
    """Apply the rows whose places are after versions of this part."""
    draft = batch.draft
    incoming = rows.filter(pl.col(LINE).is_in(placed[LINE].implode())).collect()
    # Rows are paired by position, because Polars cannot carry a map column through a join.
    new = incoming[incoming[LINE].search_sorted(placed[LINE])].drop(LINE)
    stored = draft.scan(part).collect()
    old = stored[placed[ROW]]
    changes = ~placed[IN_FORCE] | ~placed[ROW].is_first_distinct() | differs(old, new)
    if not changes.any():
        return RowCounts()
    placed = placed.filter(changes)
    versions = _versions(batch, old.with_columns(new).filter(changes), placed)

    ending = placed.filter(pl.col(IN_FORCE), pl.col(ROW).is_first_distinct())
    if ending.height:
        ends = pl.lit(stored[VALID_TO].clear(stored.height).scatter(ending[ROW], ending[START]))
        stored = stored.with_columns(
            pl.coalesce(ends, VALID_TO).alias(VALID_TO),
            pl.when(ends.is_null()).then(BATCH).otherwise(batch.stamps[BATCH]).alias(BATCH),
        )
        draft.remove_part(part)
        draft.add_rows(
            [stored.filter(pl.col(VALID_TO).ne_missing(pl.col(VALID_FROM)))]
        )  # a tie takes the other's place
    draft.add_rows([versions])
    corrected = int((ending[START] == ending[VALID_FROM]).sum())
    return RowCounts(inserted=placed.height - corrected, updated=ending.height, skipped=-placed.height)


def differs(old: pl.DataFrame, new: pl.DataFrame) -> pl.Series:
    """Row by row, in the columns of `new`."""
    return pl.select(pl.any_horizontal(old[name].ne_missing(new[name]) for name in new.columns)).to_series()


def _versions(batch: IncomingBatch, rows: pl.DataFrame, placed: pl.DataFrame) -> pl.DataFrame:
    versions = rows.with_columns(
        placed[START].alias(VALID_FROM), placed[END].alias(VALID_TO), placed[LINE], **batch.stamps
    )
    if batch.on_rows_written:
        batch.on_rows_written(versions)
    return versions.drop(LINE)


IS_CURRENT = pl.col(VALID_TO).is_null()


def close(batch: IncomingBatch, gone: pl.Expr) -> RowCounts:
    """A version that began with a delivery of the same date was never valid, and leaves."""
    moment, began = pl.lit(batch.moment, INSTANT), pl.col(VALID_FROM)
    is_dated_by_row = batch.config.load.updated_at is not None
    end = pl.when((began == moment) & (not is_dated_by_row)).then(began)
    ended, void = _set_end(batch, IS_CURRENT & gone, end.otherwise(pl.max_horizontal(moment, began + TICK)))
    return RowCounts(updated=ended - void, deleted=void)


def join_equal_versions(batch: IncomingBatch) -> RowCounts:
    """Where the batch has put back what was valid until its date, the earlier version goes on."""
    draft, key, moment = batch.draft, batch.config.key, pl.lit(batch.moment, INSTANT)
    begins = IS_CURRENT & (pl.col(VALID_FROM) == moment) & (pl.col(BATCH) == batch.number)
    ends = pl.col(VALID_TO) == moment
    table = draft.scan(*draft.parts())
    keys = table.filter(ends).select(key).join(table.filter(begins).select(key), on=key).collect()
    if keys.is_empty():
        return RowCounts()
    stamps = {BATCH, *batch.config.generated_columns} - {batch.config.load.updated_at, *key}
    old, new = (table.filter(side, among(keys)).drop(stamps).collect() for side in (ends, begins))
    old, new = (side[side.select(pl.arg_sort_by(key)).to_series()] for side in (old, new))
    is_same = among(new.select(key).filter(~differs(old, new)))
    removed = draft.remove_rows(begins & is_same)
    if removed:
        draft.start_epoch()
    _set_end(batch, ends & is_same, pl.lit(None, INSTANT))
    return RowCounts(deleted=removed)


def among(keys: pl.DataFrame) -> pl.Expr:
    if keys.width == 1:
        return pl.col(keys.columns[0]).is_in(keys.to_series().implode())
    return pl.struct(keys.columns).is_in(keys.to_struct().implode())


def _set_end(batch: IncomingBatch, chosen: pl.Expr, end: pl.Expr) -> tuple[int, int]:
    """How many rows were chosen, and how many of them left because they end as they begin."""
    draft, count, void = batch.draft, 0, 0
    for part in draft.parts():
        is_chosen = draft.scan(part).select(chosen.fill_null(False)).collect().to_series()
        if not is_chosen.any():
            continue
        rows = draft.scan(part).collect()
        rows = rows.with_columns(
            pl.when(is_chosen).then(value).otherwise(name).alias(name)
            for name, value in ((VALID_TO, end), (BATCH, batch.stamps[BATCH]))
        ).filter(pl.col(VALID_TO).ne_missing(pl.col(VALID_FROM)))
        draft.remove_part(part)
        draft.add_rows([rows])
        count, void = count + int(is_chosen.sum()), void + len(is_chosen) - rows.height
    if void:
        draft.start_epoch()
    return count, void
