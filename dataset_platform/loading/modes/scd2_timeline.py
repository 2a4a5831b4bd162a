"""Mode history: finds each incoming row's place among the stored versions of its key. It reads only keys and times."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.schema.columns import LINE, VALID_FROM, VALID_TO, Columns
from dataset_platform.schema.types import TIMESTAMP_TZ
from dataset_platform.store.pending_rows import TablePart

UTC_TIMESTAMP = pl.Datetime("us", "UTC")
TICK = timedelta(microseconds=1)
"""The shortest time that a version can be valid."""
BEGINNING = datetime(1900, 1, 1, tzinfo=UTC)
"""What a row without `updated_at` is valid from."""

START = "_start"
"""When the incoming row's version begins."""
END = "_end"
"""When it ends. Null for a current version."""
PART = "_part"
"""The number of the part of the table that holds the preceding stored version. Null if there is none."""
ROW = "_row"
"""The preceding version's position in that part."""
IS_STILL_VALID = "_is_still_valid"
"""Whether the preceding version is still valid at START."""
_KEY_ID = "_key"
"""Stands for a whole key: the first line that has it."""
_UPDATED_AT = "_updated"
_NEXT_START = "_next"


def to_utc(local: pl.Expr, config: DatasetConfig) -> pl.Expr:
    """A local date or time in UTC. A repeated hour counts as its first occurrence, and a skipped hour as the next."""
    zone = config.source.format.timezone
    local = local.cast(pl.Datetime("us"))
    candidates = (
        candidate.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for candidate in (local, local + timedelta(hours=1), local + timedelta(days=1))
    )
    return pl.coalesce(candidates).dt.convert_time_zone("UTC")


def incoming_start_times(batch: IncomingBatch, rows: pl.LazyFrame, as_of: datetime) -> pl.DataFrame:
    """The key, LINE and START of the incoming rows. Of the rows with one key and one time, only the last counts."""
    config = batch.config
    if not config.load.updated_at:
        start = pl.lit(as_of, UTC_TIMESTAMP)
    elif config.load.updated_at in rows.collect_schema():
        start = updated_at_in_utc(config, batch.pending.columns)
    else:
        start = pl.lit(BEGINNING, UTC_TIMESTAMP)
    times = rows.select(*config.key, LINE, start.alias(START)).collect()
    return times.with_columns(pl.min(LINE).over(config.key).alias(_KEY_ID)).unique([_KEY_ID, START], keep="last")


def place_rows(
    batch: IncomingBatch, times: pl.DataFrame, parts: Sequence[TablePart], as_of: datetime, *, is_snapshot: bool
) -> pl.DataFrame:
    """For each incoming LINE, its START and END, and the stored version that precedes it.

    That version is the last one that began at or before START. It is given by PART, ROW, VALID_FROM and
    IS_STILL_VALID. The result is ordered by key and time.
    """
    stored = _stored_versions(batch, times, parts)
    times = times.select(_KEY_ID, LINE, START).sort(_KEY_ID, START)
    times = _move_past_latest_version(batch, times, stored, as_of, is_snapshot=is_snapshot)
    placed = times.join_asof(
        stored.drop(_UPDATED_AT), left_on=START, right_on=VALID_FROM, by=_KEY_ID, check_sortedness=False
    )
    placed = placed.join_asof(
        stored.select(_KEY_ID, pl.col(VALID_FROM).alias(_NEXT_START)),
        left_on=START,
        right_on=_NEXT_START,
        by=_KEY_ID,
        strategy="forward",
        allow_exact_matches=False,
        check_sortedness=False,
    )
    is_still_valid = pl.col(ROW).is_not_null() & (pl.col(VALID_TO) > pl.col(START)).fill_null(True)
    next_incoming_start = pl.when(pl.col(_KEY_ID).shift(-1) == pl.col(_KEY_ID)).then(pl.col(START).shift(-1))
    end = pl.min_horizontal(next_incoming_start, _NEXT_START, pl.when(is_still_valid).then(VALID_TO))
    return placed.select(LINE, START, end.alias(END), PART, ROW, VALID_FROM, is_still_valid.alias(IS_STILL_VALID))


def updated_at_in_utc(config: DatasetConfig, columns: Columns) -> pl.Expr:
    name = config.load.updated_at
    column_type = columns[name].type if name in columns else None
    if name is None or column_type is None:
        return pl.lit(BEGINNING, UTC_TIMESTAMP)
    if not column_type.is_temporal:
        reason = f"is {column_type.with_article}, and mode history needs a date or a time in load.updated_at"
        fix = f"Declare columns.{name}.type, with a format such as epoch_seconds, or leave load.updated_at out."
        raise Rejected(Finding(reason, column=name, fix=fix))
    values = pl.col(name) if column_type == TIMESTAMP_TZ else to_utc(pl.col(name), config)
    return values.fill_null(BEGINNING)


def _stored_versions(batch: IncomingBatch, times: pl.DataFrame, parts: Sequence[TablePart]) -> pl.DataFrame:
    """The times and positions of the incoming keys' stored versions, ordered by key and time.

    Of the versions that ended before a key's earliest incoming row, only the last is kept, which bounds the memory.
    """
    pending = batch.pending
    key = batch.config.key
    earliest_starts = times.group_by(_KEY_ID).agg(pl.first(*key), pl.min(START)).lazy()
    updated_at = updated_at_in_utc(batch.config, pending.columns).alias(_UPDATED_AT)
    ended_earlier = (pl.col(VALID_TO) < pl.col(START)).fill_null(False)
    is_last_that_ended = pl.col(VALID_FROM) == pl.col(VALID_FROM).filter(ended_earlier).max().over(_KEY_ID)

    def versions_in(rows: pl.LazyFrame, part_number: int) -> pl.DataFrame:
        versions = rows.select(*key, VALID_FROM, VALID_TO, updated_at).with_row_index(ROW)
        versions = versions.join(earliest_starts, on=key).drop(key)
        return versions.with_columns(pl.lit(part_number, pl.Int64).alias(PART)).collect()

    stored = versions_in(pending.scan(), 0)  # no rows, but the schema
    for number, part in enumerate(parts):
        stored = pl.concat([stored, versions_in(pending.scan(part), number)])
        if stored.select(ended_earlier.any()).item():
            stored = stored.filter(~ended_earlier | is_last_that_ended)
    current_keys = stored.filter(pl.col(VALID_TO).is_null())[_KEY_ID]
    is_repeated = current_keys.is_duplicated()
    if is_repeated.any():
        key = current_keys.filter(is_repeated)[0]
        advice = [Advice("reload", "To rebuild the history instead")]
        raise Rejected(Finding("its key has several current versions", key, fix="Change load.key back.", advice=advice))
    return stored.drop(START).sort(_KEY_ID, VALID_FROM)


def _move_past_latest_version(
    batch: IncomingBatch, times: pl.DataFrame, stored: pl.DataFrame, as_of: datetime, *, is_snapshot: bool
) -> pl.DataFrame:
    """Correct the START of a key's newest row where it is current, but lies before the key's latest stored change.

    That happens when a closed key comes back with its old `updated_at`. Its version then begins with the delivery.
    """
    start = pl.col(START)
    latest_began = pl.col(VALID_FROM)
    latest_ended = pl.col(VALID_TO)
    now = pl.max_horizontal(pl.lit(as_of, UTC_TIMESTAMP), latest_began, latest_ended)
    if batch.config.load.updated_at is None:
        corrected = now
    else:
        is_not_outdated = start >= pl.col(_UPDATED_AT)
        is_latest_delivery = as_of == batch.pending.ledger_state.history_at
        comes_back = (start < latest_ended) & (is_not_outdated | is_snapshot) & pl.lit(is_latest_delivery)
        changes_current_version = latest_ended.is_null() & (start > pl.col(_UPDATED_AT))
        corrected = (
            pl.when(~pl.col(_KEY_ID).is_last_distinct())
            .then(start)
            .when(comes_back)
            .then(now)
            .when(is_not_outdated & (start <= latest_began))
            .then(pl.when(changes_current_version).then(now).otherwise(latest_began))
            .otherwise(start)
        )
    latest = stored.filter(pl.col(_KEY_ID).is_last_distinct())
    times = times.join(latest, on=_KEY_ID, how="left", maintain_order="left")
    times = times.select(_KEY_ID, LINE, corrected.alias(START))
    differs_from_next = (pl.col(_KEY_ID) != pl.col(_KEY_ID).shift(-1)) | (start != start.shift(-1))
    return times.filter(differs_from_next.fill_null(True))
