"""Listing a table's batches, and reading some of them."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.schema.columns import BATCH
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class Batch:
    number: int
    loaded_at: datetime
    mode: str
    rows: int
    """How many rows it wrote. Later upserts, erasure or expiry may have taken some."""
    files: list[str]
    origin: str
    """The dropzone, a connection and path, or `named`."""
    load_id: str


def list_batches(snapshot: Snapshot) -> list[Batch]:
    replay = snapshot.ledger.state.replay
    batches = (
        snapshot.ledger.live_entries()
        .group_by(number="batch", maintain_order=True)
        .agg(
            pl.first("loaded_at", "mode", "load_id"),
            pl.sum("rows"),
            files="name",
            origin=pl.first("place").fill_null("named").str.strip_suffix(":"),
        )
        .with_columns(
            rows=pl.col("number").replace_strict(replay.rows, default=pl.col("rows"))
            if replay and replay.rows
            else "rows"
        )
    )
    return [Batch(**batch) for batch in batches.sort("number").iter_rows(named=True)]


def scan_batches(
    folder: StoragePath, batches: Iterable[int] | None, latest: int | None, as_of: int | None, sample: int | None
) -> pl.LazyFrame:
    snapshot = Snapshot(folder) if as_of is None else _as_of(folder, as_of)
    rows = snapshot.scan() if as_of is None else snapshot.scan().filter(pl.col(BATCH) <= as_of)
    if batches is not None or latest is not None:
        wanted = batches if batches is None or isinstance(batches, range) else set(batches)
        live = [
            n for n in snapshot.ledger.state.live_batches() if (wanted is None or n in wanted) and n <= (as_of or n)
        ]
        rows = rows.filter(pl.col(BATCH).is_in(live if latest is None else live[max(0, len(live) - latest) :]))
    if sample is not None:
        positions = pl.int_range(count := rows.select(pl.len()).collect().item(), eager=True).sample(min(sample, count))
        rows = (
            rows.with_row_index("_row").filter(pl.col("_row").is_in(positions.cast(pl.UInt32).implode())).drop("_row")
        )
    return rows


def _as_of(folder: StoragePath, batch: int) -> Snapshot:
    """The version that the batch's load committed."""
    table = Snapshot(folder)
    ledger = table.ledger
    if not (entries := ledger.find_entries(pl.col("batch") == batch)):
        raise ConfigError(f"{folder.name} has never had a batch {batch}.")
    version = entries[0].version
    later = ledger.find_entries((pl.col("version") == version) & (pl.col("batch") > batch))
    if any(entry.mode in UPDATING_MODES or entry.displaced for entry in later):
        last = max(entry.batch or 0 for entry in later)
        raise PlatformError(f"Batch {batch} was committed together with batch {last}, which changed its rows.")
    if ledger.state.version_shift:  # a rename has given the versions other numbers
        load_id = entries[0].load_id
        version = next(
            (n for n in delta_log.available_versions(folder) if delta_log.committed_by(folder, n) == load_id), -1
        )
    if version < table.oldest_version():
        raise PlatformError(
            f"The table as of batch {batch} has been cleaned up. Old versions last for keep.undo, or until an erasure."
        )
    snapshot = Snapshot(folder, version)
    if not snapshot.ledger.state.is_live(batch):
        raise PlatformError(f"Batch {batch} left the table in the load that brought it.")
    return snapshot
