"""Ends the current versions of keys that have gone, and takes back what a second delivery of one date corrects."""

import polars as pl

from dataset_platform.loading.batch import IncomingBatch
from dataset_platform.loading.history.times import INSTANT, TICK
from dataset_platform.loading.history.versions import differs
from dataset_platform.schema.columns import BATCH, VALID_FROM, VALID_TO
from dataset_platform.store.report import RowCounts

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
