"""Quarantined rows. They count from the commit that records their batch."""

from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform.store.durable import sync
from dataset_platform.store.ledger import Ledger
from dataset_platform.store.parquet_files import scan_parquet

FOLDER = "_rejects"
SCHEMA: dict[str, Any] = {
    "batch": pl.Int64,
    "file": pl.String,
    "line": pl.Int64,
    "column": pl.String,
    "value": pl.String,
    "reason": pl.String,
    "row": pl.String,
    "load_id": pl.String,
}


def write_rejects(rows: pl.LazyFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        rows.select(list(SCHEMA)).cast(pl.Schema(SCHEMA)).sink_parquet(file)
    sync(path)
    sync(path.parent)


def scan_rejects(ledger: Ledger, *, only_live: bool) -> pl.LazyFrame:
    """Oldest first. A reload's take the place of those of the batches that it read anew."""
    entries = (ledger.live_entries() if only_live else ledger.entries().collect()).drop_nulls("batch")
    if replay := ledger.state.replay:
        is_replayed = (pl.col("batch") <= replay.last_batch) & pl.col("batch").is_in(ledger.state.batches())
        entries = entries.with_columns(load_id=pl.when(is_replayed).then(pl.lit(replay.load_id)).otherwise("load_id"))
    loads = set(entries["load_id"])
    paths = [path for path in files(ledger.folder.parent) if _load_of(path) in loads]
    if not paths:
        return pl.LazyFrame(schema=SCHEMA)
    rows = scan_parquet(paths)
    counted = rows.join(
        entries.lazy().select("batch", "load_id"), on=["batch", "load_id"], how="semi", maintain_order="left"
    )
    return counted.sort("batch", "file", "line", maintain_order=True)


def keep_only(table_folder: Path, batches: set[int]) -> None:
    """Each file holds rows of one batch."""
    for path in files(table_folder):
        if not batches & set(scan_parquet([path]).select("batch").head(1).collect()["batch"]):
            path.unlink()


def delete_loaded_before(table_folder: Path, moment: datetime) -> None:
    for path in files(table_folder):
        if _load_of(path) < f"{moment:%Y%m%d-%H%M%S}":
            path.unlink()


def files(table_folder: Path) -> list[Path]:
    return sorted((table_folder / FOLDER).glob("part-*"))


def _load_of(path: Path) -> str:
    return path.stem.removeprefix("part-").rpartition("-")[0]
