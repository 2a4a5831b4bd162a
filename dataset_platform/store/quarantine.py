"""Quarantined rows, which count from the commit that records their batch, and the lists of those that were closed."""

import io
import uuid
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from dataset_platform.store.delta.data_files import scan_parquet
from dataset_platform.store.durable import create_file, sync
from dataset_platform.store.ledger.ledger import Ledger

QUARANTINE_FOLDER = "_rejects"
QUARANTINE_SCHEMA: dict[str, Any] = {
    "batch": pl.Int64,
    "file": pl.String,
    "line": pl.Int64,
    "column": pl.String,
    "value": pl.String,
    "reason": pl.String,
    "row": pl.String,
    "load_id": pl.String,
}
QUARANTINE_ROW_KEY = ["batch", "file", "line"]
"""These columns identify a quarantined row, also after a reload."""
_CLOSED = f"{QUARANTINE_FOLDER}/closed"
_CLOSER_SCHEMA: dict[str, Any] = {"by_load": pl.String, "by_batch": pl.Int64, "by_file": pl.String}


def write_quarantine_file(rows: pl.LazyFrame, path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with path.open("xb") as file:
        rows.select(list(QUARANTINE_SCHEMA)).cast(pl.Schema(QUARANTINE_SCHEMA)).sink_parquet(file)
    sync(path)
    sync(path.parent)


def scan_quarantine(ledger: Ledger, *, only_live: bool) -> pl.LazyFrame:
    """Oldest first. A reload's take the place of those of the batches that it read anew."""
    if not (stored := quarantine_files(ledger.folder.parent)):
        return pl.LazyFrame(schema=QUARANTINE_SCHEMA)
    entries = (ledger.live_entries() if only_live else ledger.entries().collect()).drop_nulls("batch")
    if replay := ledger.state.replay:
        is_replayed = (pl.col("batch") <= replay.last_batch) & pl.col("batch").is_in(ledger.state.live_batches())
        entries = entries.with_columns(load_id=pl.when(is_replayed).then(pl.lit(replay.load_id)).otherwise("load_id"))
    loads = set(entries["load_id"])
    paths = [path for path in stored if _load_of(path) in loads]
    if not paths:
        return pl.LazyFrame(schema=QUARANTINE_SCHEMA)
    rows = scan_parquet(paths)
    counted = rows.join(
        entries.lazy().select("batch", "load_id"), on=["batch", "load_id"], how="semi", maintain_order="left"
    )
    return counted.sort("batch", "file", "line", maintain_order=True)


def close_quarantined_rows(
    table_folder: Path, rows: pl.DataFrame, scratch: Path, by: tuple[str, int, str] | None = None
) -> None:
    """`by` is the load, batch and file that brought their keys. Without it, they were dismissed."""
    closer = pl.DataFrame([by or (None, None, None)], _CLOSER_SCHEMA, orient="row")
    data = io.BytesIO()
    rows.select(QUARANTINE_ROW_KEY).unique().join(closer, how="cross").write_parquet(data)
    create_file(table_folder / _CLOSED / f"rows-{uuid.uuid4().hex}.parquet", data.getvalue(), scratch)


def without_closed_rows(faults: pl.LazyFrame, ledger: Ledger) -> pl.LazyFrame:
    """What a load closed counts only once that load has committed, and until it is undone."""
    if not (paths := _closed_lists(ledger.folder.parent)):
        return faults
    closed = scan_parquet(paths)
    standing = ledger.entries().filter(pl.col("batch").is_in(list(ledger.state.live_or_expired_batches())))
    closers = standing.select(by_load="load_id", by_batch="batch", by_file="name")
    loaded = closed.join(closers, on=list(_CLOSER_SCHEMA), how="semi")
    dismissed = closed.filter(pl.col("by_load").is_null())
    return faults.join(
        pl.concat([loaded, dismissed]), on=QUARANTINE_ROW_KEY, how="anti", nulls_equal=True, maintain_order="left"
    )


def delete_loaded_before(table_folder: Path, moment: datetime) -> None:
    for path in quarantine_files(table_folder):
        if _load_of(path) < f"{moment:%Y%m%d-%H%M%S}":
            path.unlink()


def quarantine_files(table_folder: Path) -> list[Path]:
    return sorted((table_folder / QUARANTINE_FOLDER).glob("part-*"))


def _closed_lists(table_folder: Path) -> list[Path]:
    return sorted((table_folder / _CLOSED).glob("rows-*.parquet"))


def _load_of(path: Path) -> str:
    return path.stem.removeprefix("part-").rpartition("-")[0]
