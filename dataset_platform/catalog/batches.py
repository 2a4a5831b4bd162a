"""Lists a table's batches, and reads the rows of selected batches or of an earlier version."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.schema.columns import BATCH
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class Batch:
    """One line of `dsp batches list`."""

    number: int
    loaded_at: datetime
    mode: str
    rows: int
    """How many rows it wrote. Later upserts, erasures or expiry may have removed some."""
    files: list[str]
    origin: str
    """The dropzone, a connection and path, or `named`."""
    load_id: str


def list_batches(snapshot: Snapshot) -> list[Batch]:
    """The batches that are in the table, oldest first."""
    batches = (
        snapshot.ledger.live_entries()
        .group_by(number="batch", maintain_order=True)
        .agg(
            pl.first("loaded_at", "mode", "load_id"),
            pl.sum("rows"),
            files="name",
            origin=pl.first("place").fill_null("named").str.strip_suffix(":"),
        )
    )
    replay = snapshot.ledger.state.replay
    if replay and replay.rows:  # a reload may have given a batch another row count
        batches = batches.with_columns(rows=pl.col("number").replace_strict(replay.rows, default=pl.col("rows")))
    return [Batch(**batch) for batch in batches.sort("number").iter_rows(named=True)]


def scan_batches(
    folder: StoragePath, batches: Iterable[int] | None, latest: int | None, as_of: int | None, sample: int | None
) -> pl.LazyFrame:
    """The table's rows, narrowed by each argument that is not None.

    `as_of` reads the table as it was after that batch. `batches` keeps those batches, `latest` the last so many of
    them, and `sample` so many random rows.
    """
    if as_of is None:
        snapshot = Snapshot(folder)
        rows = snapshot.scan()
    else:
        snapshot = snapshot_after_batch(folder, as_of)
        rows = snapshot.scan().filter(pl.col(BATCH) <= as_of)
    if batches is not None or latest is not None:
        numbers = snapshot.ledger.state.live_batches()
        if as_of is not None:
            numbers = [number for number in numbers if number <= as_of]
        if batches is not None:
            wanted = batches if isinstance(batches, range) else set(batches)  # a range may be huge
            numbers = [number for number in numbers if number in wanted]
        if latest is not None:
            numbers = numbers[max(0, len(numbers) - latest) :]
        rows = rows.filter(pl.col(BATCH).is_in(numbers))
    return rows if sample is None else _random_sample(rows, sample)


def _random_sample(rows: pl.LazyFrame, size: int) -> pl.LazyFrame:
    row_count = rows.select(pl.len()).collect().item()
    positions = pl.int_range(row_count, eager=True).sample(min(size, row_count)).cast(pl.UInt32)
    return rows.with_row_index("_row").filter(pl.col("_row").is_in(positions.implode())).drop("_row")


def snapshot_after_batch(folder: StoragePath, batch: int) -> Snapshot:
    """The version that the batch's load committed."""
    latest = Snapshot(folder)
    entries = latest.ledger.find_entries(pl.col("batch") == batch)
    if not entries:
        raise ConfigError(f"{folder.name} has never had a batch {batch}.")
    version = entries[0].version
    later_in_commit = latest.ledger.find_entries((pl.col("version") == version) & (pl.col("batch") > batch))
    if any(LOAD_MODES[entry.mode].updates_rows or entry.displaced for entry in later_in_commit):
        last_batch = max(entry.batch or 0 for entry in later_in_commit)
        raise PlatformError(f"Batch {batch} was committed together with batch {last_batch}, which changed its rows.")
    if latest.ledger.state.version_shift:  # a rename has given the versions other numbers
        version = _version_of_load(folder, entries[0].load_id)
    if version < latest.oldest_version():
        raise PlatformError(
            f"The table as of batch {batch} has been cleaned up. Old versions last for keep.undo, or until an erasure."
        )
    snapshot = Snapshot(folder, version)
    if not snapshot.ledger.state.is_live(batch):
        raise PlatformError(f"Batch {batch} left the table in the load that brought it.")
    return snapshot


def _version_of_load(folder: StoragePath, load_id: str) -> int:
    """-1 if its log entry is gone."""
    for version in delta_log.available_versions(folder):
        if delta_log.committed_by(folder, version) == load_id:
            return version
    return -1
