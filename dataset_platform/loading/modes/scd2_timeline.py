"""Mode history: finds each incoming row's place among the stored versions of its key. It reads only keys and times."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime, timedelta

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.loading.modes.merge import PART, STORED_ROW, join_keys, located_rows
from dataset_platform.loading.modes.strategy import IncomingBatch
from dataset_platform.schema.columns import LINE, VALID_FROM, VALID_TO, Columns
from dataset_platform.schema.types import TIMESTAMP_TZ
from dataset_platform.store.partitions import has_repeats, partition_by_key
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
IS_STILL_VALID = "_is_still_valid"
"""Whether the preceding version is still valid at START."""
KEY_ID = "_key"
"""Stands for a whole key: the first line that has it."""
_UPDATED_AT = "_updated"
_IS_LAST_OF_KEY = pl.col(KEY_ID).ne_missing(pl.col(KEY_ID).shift(-1))
_DIFFERS_FROM_NEXT = _IS_LAST_OF_KEY | pl.col(START).ne_missing(pl.col(START).shift(-1))
_NEXT_INCOMING_START = pl.when(~_IS_LAST_OF_KEY).then(pl.col(START).shift(-1))


def to_utc(local: pl.Expr, config: DatasetConfig) -> pl.Expr:
    """A local date or time in UTC. A repeated hour counts as its first occurrence, and a skipped hour as the next."""
    zone = config.source.format.timezone
    local = local.cast(pl.Datetime("us"))
    candidates = (
        candidate.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
        for candidate in (local, local + timedelta(hours=1), local + timedelta(days=1))
    )
    return pl.coalesce(candidates).dt.convert_time_zone("UTC")


def place_rows(
    batch: IncomingBatch, rows: pl.LazyFrame, parts: Sequence[TablePart], as_of: datetime, *, is_snapshot: bool
) -> Iterator[pl.DataFrame]:
    """For each incoming LINE, its KEY_ID, START and END, and the stored version that precedes it.

    That version is the last one that began at or before START. It is given by PART, STORED_ROW and IS_STILL_VALID.
    PART is null if there is none. Of the rows with one key and one time, only the last counts.
    """
    config = batch.config
    key = config.key
    if not config.load.updated_at:
        start = pl.lit(as_of, UTC_TIMESTAMP)
    elif config.load.updated_at in rows.collect_schema():
        start = updated_at_in_utc(config, batch.pending.columns)
    else:
        start = pl.lit(BEGINNING, UTC_TIMESTAMP)
    incoming = rows.select(*key, LINE, start.alias(START))

    def versions() -> Iterator[pl.DataFrame]:
        updated_at = updated_at_in_utc(config, batch.pending.columns).alias(_UPDATED_AT)
        return located_rows(batch.pending, parts, [*key, VALID_FROM, VALID_TO, updated_at])

    for own, chunks in partition_by_key(incoming.collect_batches, versions, key, batch.scratch):
        times = pl.concat(own())
        if not has_repeats(times, key):
            times = earliest = times.with_columns(pl.col(LINE).alias(KEY_ID))
        else:
            times = times.with_columns(pl.min(LINE).over(key).alias(KEY_ID)).sort(KEY_ID, START, LINE)
            times = times.filter(_DIFFERS_FROM_NEXT)
            earliest = times.filter(pl.col(KEY_ID).ne_missing(pl.col(KEY_ID).shift()))
        stored = _stored_versions(key, earliest.drop(LINE), chunks())
        times = times.select(KEY_ID, LINE, START)
        if stored.is_empty():
            yield times.with_columns(_NEXT_INCOMING_START.alias(END), pl.lit(None, pl.UInt32).alias(PART))
        else:
            yield _place_among_versions(batch, times, stored, as_of, is_snapshot=is_snapshot)


def _place_among_versions(
    batch: IncomingBatch, times: pl.DataFrame, stored: pl.DataFrame, as_of: datetime, *, is_snapshot: bool
) -> pl.DataFrame:
    """Both `times` and `stored` are ordered by key and time."""
    times = _move_past_latest_version(batch, times, stored, as_of, is_snapshot=is_snapshot)

    # In one line of versions and incoming rows, the count of versions before a row leads to its neighbours.
    line = pl.concat([stored.select(KEY_ID, pl.col(VALID_FROM).alias(START)), times.select(KEY_ID, START)])
    is_version = line.select(pl.arg_sort_by(KEY_ID, START, maintain_order=True)).to_series() < stored.height
    following = is_version.cum_sum().filter(~is_version).cast(pl.Int64)

    def version_at(positions: pl.Series, *names: str) -> pl.DataFrame:
        """Null where that is no version of the row's key."""
        is_own = positions.is_between(0, stored.height - 1)
        is_own &= stored[KEY_ID].gather(positions.clip(0, stored.height - 1)) == times[KEY_ID]
        return stored.select(pl.col(names).gather(pl.when(is_own).then(positions)))

    placed = times.hstack(version_at(following - 1, PART, STORED_ROW, VALID_TO)).hstack(
        version_at(following, VALID_FROM)
    )
    is_still_valid = pl.col(STORED_ROW).is_not_null() & (pl.col(VALID_TO) > pl.col(START)).fill_null(True)
    end = pl.min_horizontal(_NEXT_INCOMING_START, VALID_FROM, pl.when(is_still_valid).then(VALID_TO))
    return placed.select(KEY_ID, LINE, START, end.alias(END), PART, STORED_ROW, is_still_valid.alias(IS_STILL_VALID))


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


def _stored_versions(key: Sequence[str], earliest: pl.DataFrame, chunks: Iterable[pl.DataFrame]) -> pl.DataFrame:
    """The times and positions of the incoming keys' stored versions, ordered by key and time.

    Of the versions that ended before a key's `earliest` incoming row, only the last is kept, which bounds the memory.
    """
    ended_earlier = (pl.col(VALID_TO) < pl.col(START)).fill_null(False)
    next_ended_earlier = ~_IS_LAST_OF_KEY & ended_earlier.shift(-1, fill_value=False)
    stored = pl.DataFrame()
    for chunk in chunks:
        versions = join_keys(chunk, earliest, key).drop(key)
        stored = pl.concat([stored, versions]) if stored.height else versions
        if stored.select(ended_earlier.any()).item():
            stored = stored.sort(KEY_ID, VALID_FROM).filter(~(ended_earlier & next_ended_earlier))
    if stored.is_empty():
        return stored
    stored = stored.drop(START).sort(KEY_ID, VALID_FROM)
    current_keys = stored[KEY_ID].filter(stored[VALID_TO].is_null())
    repeated = current_keys.filter(current_keys == current_keys.shift())
    if len(repeated):
        advice = [Advice("reload", "To rebuild the history instead")]
        reason = "its key has several current versions"
        raise Rejected(Finding(reason, repeated[0], fix="Change load.key back.", advice=advice))
    return stored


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
            pl.when(~_IS_LAST_OF_KEY)
            .then(start)
            .when(comes_back)
            .then(now)
            .when(is_not_outdated & (start <= latest_began))
            .then(pl.when(changes_current_version).then(now).otherwise(latest_began))
            .otherwise(start)
        )
    latest = stored.select(KEY_ID, VALID_FROM, VALID_TO, _UPDATED_AT).filter(_IS_LAST_OF_KEY)
    times = times.join(latest, on=KEY_ID, how="left", maintain_order="left")
    return times.select(KEY_ID, LINE, corrected.alias(START)).filter(_DIFFERS_FROM_NEXT)
