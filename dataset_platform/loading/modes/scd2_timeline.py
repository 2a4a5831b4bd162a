"""The instants that versions are valid from and to.

Finds each delivered row's place among the stored versions of its key. It reads only keys and times.
"""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.modes.batch import IncomingBatch
from dataset_platform.schema.columns import LINE, VALID_FROM, VALID_TO, Columns
from dataset_platform.schema.types import TIMESTAMP_TZ
from dataset_platform.store.pending_rows import TablePart

INSTANT = pl.Datetime("us", "UTC")
TICK = timedelta(microseconds=1)
BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)
"""What a row without updated_at is valid from."""


def instant(local: pl.Expr, config: DatasetConfig) -> pl.Expr:
    """An hour that the clocks repeat is the first. One that they skip is the hour after."""
    zone, local = config.source.format.timezone, local.cast(pl.Datetime("us"))
    readings = (
        each.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for each in (local, local + timedelta(hours=1), local + timedelta(days=1))
    )
    return pl.coalesce(readings).dt.convert_time_zone("UTC")


def updated_at(config: DatasetConfig, columns: Columns) -> pl.Expr:
    name = config.load.updated_at
    column_type = columns[name].type if name in columns else None
    if name is None or column_type is None:
        return pl.lit(BEGINNING, INSTANT)
    if not column_type.is_temporal:
        reason = f"is {column_type.with_article}, and mode history needs a date or a time in load.updated_at"
        fix = f"Declare columns.{name}.type, with a format such as epoch_seconds, or leave load.updated_at out."
        raise Rejected(Finding(reason, column=name, fix=fix))
    return (pl.col(name) if column_type == TIMESTAMP_TZ else instant(pl.col(name), config)).fill_null(BEGINNING)


PART, ROW, START, END, IN_FORCE = "_part", "_row", "_start", "_end", "_in_force"
_KEY, _UPDATED, _NEXT = "_key", "_updated", "_next"
"""_KEY is a number for each delivered key."""


def delivered_times(batch: IncomingBatch, rows: pl.LazyFrame) -> pl.DataFrame:
    """The key, line and time of the rows that count: of those with one key and one time, the last."""
    config, key = batch.config, batch.config.key
    start = updated_at(config, batch.draft.columns) if config.load.updated_at else pl.lit(batch.moment, INSTANT)
    if config.load.updated_at and config.load.updated_at not in rows.collect_schema():
        start = updated_at(config, {})
    times = rows.select(*key, LINE, start.alias(START)).collect()
    return times.with_columns(pl.min(LINE).over(key).alias(_KEY)).unique([_KEY, START], keep="last")


def places(batch: IncomingBatch, times: pl.DataFrame, parts: Sequence[TablePart]) -> pl.DataFrame:
    """Per line, in order of key and time: its START and END, and the stored version that began last before it or with
    it, by PART, ROW and VALID_FROM, with whether that is still IN_FORCE then."""
    stored = _stored(batch, times, parts)
    times = _after_the_latest(batch, times.select(_KEY, LINE, START).sort(_KEY, START), stored)
    before, after = stored.drop(_UPDATED), stored.select(_KEY, pl.col(VALID_FROM).alias(_NEXT))
    placed = times.join_asof(before, left_on=START, right_on=VALID_FROM, by=_KEY, check_sortedness=False).join_asof(
        after,
        left_on=START,
        right_on=_NEXT,
        by=_KEY,
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    in_force = pl.col(ROW).is_not_null() & (pl.col(VALID_TO) > pl.col(START)).fill_null(True)
    following = pl.when(pl.col(_KEY).shift(-1) == pl.col(_KEY)).then(pl.col(START).shift(-1))
    end = pl.min_horizontal(following, _NEXT, pl.when(in_force).then(VALID_TO))
    return placed.select(LINE, START, end.alias(END), PART, ROW, VALID_FROM, in_force.alias(IN_FORCE))


def _stored(batch: IncomingBatch, times: pl.DataFrame, parts: Sequence[TablePart]) -> pl.DataFrame:
    """Of the versions that had ended before a key's earliest delivered row, only the last is held."""
    draft, key = batch.draft, batch.config.key
    keys = times.group_by(_KEY).agg(pl.first(*key), pl.min(START)).lazy()
    is_over = (pl.col(VALID_TO) < pl.col(START)).fill_null(False)

    def of(number: int, rows: pl.LazyFrame) -> pl.DataFrame:
        own = rows.select(*key, VALID_FROM, VALID_TO, updated_at(batch.config, draft.columns).alias(_UPDATED))
        found = own.with_row_index(ROW).join(keys, on=key).drop(key)
        return found.with_columns(pl.lit(number, pl.Int64).alias(PART)).collect()

    stored = of(0, draft.scan())
    for number, part in enumerate(parts):
        stored = pl.concat([stored, of(number, draft.scan(part))])
        if stored.select(is_over.any()).item():
            stored = stored.filter(
                ~is_over | (pl.col(VALID_FROM) == pl.col(VALID_FROM).filter(is_over).max().over(_KEY))
            )
    current = stored.filter(pl.col(VALID_TO).is_null())[_KEY]
    if (repeated := current.is_duplicated()).any():
        fix = "Change load.key back, or build the history anew with dsp reload."
        raise Rejected(Finding("its key has several current versions", current.filter(repeated)[0], fix=fix))
    return stored.drop(START).sort(_KEY, VALID_FROM)


def _after_the_latest(batch: IncomingBatch, times: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """A key's newest row may be the current one although its updated_at lies before the key's latest change.

    That is so when a key comes back as it left. Its version then begins with the delivery.
    """
    start, began, ended, moment = pl.col(START), pl.col(VALID_FROM), pl.col(VALID_TO), pl.lit(batch.moment, INSTANT)
    now = pl.max_horizontal(moment, began, ended)
    if batch.config.load.updated_at is None:
        moved = now
    else:
        is_news, is_late = start >= pl.col(_UPDATED), batch.moment != batch.draft.ledger_state.history_at
        is_back = (start < ended) & (is_news | batch.is_whole) & pl.lit(not is_late)
        moved = (
            pl.when(~pl.col(_KEY).is_last_distinct())
            .then(start)
            .when(is_back)
            .then(now)
            .when(is_news & (start <= began))
            .then(pl.when(ended.is_null() & (start > pl.col(_UPDATED))).then(now).otherwise(began))
            .otherwise(start)
        )
    latest = stored.filter(pl.col(_KEY).is_last_distinct())
    times = times.join(latest, on=_KEY, how="left", maintain_order="left").select(_KEY, LINE, moved.alias(START))
    return times.filter(((pl.col(_KEY) != pl.col(_KEY).shift(-1)) | (start != start.shift(-1))).fill_null(True))
