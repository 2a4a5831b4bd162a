"""Finds the rows that a table has lost by key since an earlier version, for derived datasets and sinks.

The two versions are compared, so no deleted key is stored anywhere for an erasure to find.
"""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.loading.retention import expiry_condition
from dataset_platform.store.snapshot import Snapshot, scan_files


def removed_rows(
    config: DatasetConfig, earlier: Snapshot, latest: Snapshot, columns: Sequence[str]
) -> Iterator[pl.DataFrame]:
    """Stream these columns of the earlier rows whose key the latest version lacks, in the latest version's types.

    Only the data files that differ are read. Expired rows do not count, since consumers keep them.
    """
    schema = scan_files([], latest.columns).collect_schema()
    key_hash = pl.struct(config.key).hash()
    earlier_names = {file.name for file in earlier.files}
    latest_names = {file.name for file in latest.files}
    new_files = scan_files([latest.folder / name for name in latest_names - earlier_names], latest.columns)
    kept_hashes = new_files.select(key_hash).collect(engine="streaming").to_series().sort()  # 8 bytes for any key

    is_expired = None
    if config.keep.age and earlier.ledger.state.expired_rows != latest.ledger.state.expired_rows:
        is_expired = expiry_condition(config, latest.columns, datetime.now(UTC) - config.keep.age)
    for name in sorted(earlier_names - latest_names):
        rows = _in_types(scan_files([earlier.folder / name], earlier.columns), schema)
        hashes = rows.select(key_hash).collect().to_series()
        is_removed = kept_hashes.search_sorted(hashes, "left") == kept_hashes.search_sorted(hashes, "right")
        if not is_removed.any():
            continue
        rows = rows.filter(pl.lit(is_removed))
        if is_expired is not None:
            rows = rows.remove(is_expired)
        yield rows.select(column for column in columns if column in schema).collect()


def _in_types(rows: pl.LazyFrame, schema: pl.Schema) -> pl.LazyFrame:
    """A type may have widened since, and a column may be new."""
    present = rows.collect_schema()
    return rows.with_columns(
        (pl.col(name) if name in present else pl.lit(None)).cast(dtype, strict=False).alias(name)
        for name, dtype in schema.items()
    )
