"""Applies the dataset's retention policy (`keep`) to a pending commit."""

from datetime import UTC, datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import VALID_TO, Columns
from dataset_platform.schema.types import TIMESTAMP_TZ
from dataset_platform.store.pending_commit import PendingCommit


def apply_retention(pending: PendingCommit, config: DatasetConfig, now: datetime | None = None) -> int:
    """Remove what has expired, and return the number of rows.

    Whole batches expire, unless the mode mixes their rows. Single rows then expire by their own time.
    """
    cutoff = (now or datetime.now(UTC)) - config.keep.age if config.keep.age else None
    holds_history = pending.ledger_state.history_at is not None  # the YAML's mode may have changed before the table
    if not holds_history and not config.load_mode.updates_rows:
        return _expire_batches(pending, config.keep.batches, cutoff)
    condition = None
    if cutoff and holds_history:
        condition = pl.col(VALID_TO) < cutoff
    elif cutoff and config.load_mode.overwrites_rows:
        condition = expiry_condition(config, pending.columns, cutoff)
    count = 0 if condition is None else pending.remove_rows(condition)
    pending.record_expired_rows(count)
    return count


def expiry_condition(config: DatasetConfig, columns: Columns, cutoff: datetime) -> pl.Expr | None:
    """Selects the rows whose `load.updated_at` lies before the cutoff. A date lasts to the end of its day."""
    name = config.load.updated_at or ""
    column_type = columns[name].type if name in columns else None
    if column_type is None:
        return None
    if not column_type.is_temporal:
        raise PlatformError(f"keep.age goes by load.updated_at, and {name} is {column_type.with_article}, not a time.")
    if column_type == TIMESTAMP_TZ:
        return pl.col(name) < cutoff
    local = pl.lit(cutoff).dt.convert_time_zone(config.source.format.timezone).dt.replace_time_zone(None)
    return pl.col(name) < (local.dt.date() if column_type.kind == "date" else local)


def _expire_batches(pending: PendingCommit, max_batches: int | None, cutoff: datetime | None) -> int:
    if not max_batches and not cutoff:
        return 0
    live = pending.ledger_state.live_batches()
    expired = set(live[:-max_batches]) if max_batches else set()
    if cutoff:
        old = pending.base.ledger.entries().filter(pl.col("loaded_at") < cutoff, pl.col("batch").is_in(live))
        expired |= set(old.select("batch").collect().to_series())
    return pending.expire_batches(sorted(expired)) if expired else 0
