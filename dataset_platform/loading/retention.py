"""Takes out of a draft what the dataset's `keep` no longer keeps."""

from datetime import UTC, datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import VALID_TO, Columns
from dataset_platform.schema.types import TIMESTAMP_TZ
from dataset_platform.store.pending_commit import PendingCommit


def apply_retention(draft: PendingCommit, config: DatasetConfig, now: datetime | None = None) -> int:
    """The number of rows that left."""
    keep, now = config.keep, now or datetime.now(UTC)
    is_history = draft.ledger_state.history_at is not None  # the YAML may have been switched, and the table not yet
    if is_history or config.mode in UPDATING_MODES:
        condition = None
        if keep.age and is_history:
            condition = pl.col(VALID_TO) < now - keep.age
        elif keep.age and config.mode == "upsert":
            condition = expiry_condition(config, draft.columns, now - keep.age)
        count = 0 if condition is None else draft.remove_rows(condition)
        draft.ledger_state = draft.ledger_state.after_expiry(count)
        return count
    if not keep.age and not keep.batches:
        return 0
    live = draft.ledger_state.live_batches()
    leaving = set(live[: -keep.batches]) if keep.batches else set()
    if keep.age:
        old = draft.base.ledger.entries().filter(pl.col("loaded_at") < now - keep.age, pl.col("batch").is_in(live))
        leaving |= set(old.select("batch").collect().to_series())
    return draft.expire_batches(sorted(leaving)) if leaving else 0


def expiry_condition(config: DatasetConfig, columns: Columns, cutoff: datetime) -> pl.Expr | None:
    """In upsert mode, where a row's age is that of its updated_at. A date lasts to the end of its day."""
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
