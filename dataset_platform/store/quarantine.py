"""Quarantined rows: the invalid rows that a load kept out of the table, stored in `_rejects/` with their errors.

A quarantine file takes effect with the commit that records its load and batch in the ledger. A row is *closed* once it
is dismissed, or once a later batch corrects it or brings a valid row with its key.
"""

import io
import uuid
from datetime import datetime
from typing import Any

import polars as pl

from dataset_platform.storage.path import Scratch, StoragePath
from dataset_platform.store.delta.data_files import scan_parquet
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
"""One row per error, so a quarantined row can occur several times."""
QUARANTINE_ROW_KEY = ["batch", "file", "line"]
"""These columns identify a quarantined row, even after a reload."""
TYPED = "typed"
"""A further, optional column. It names the cells of `row` that had a type in their file, with commas between them."""
ALL_CONFORMED = "*"
"""In TYPED, marks a row that was quarantined after its values had been prepared and cast."""
_STORED_SCHEMA = pl.Schema({**QUARANTINE_SCHEMA, TYPED: pl.String})
_CLOSED_FOLDER = f"{QUARANTINE_FOLDER}/closed"
_CLOSED_BY_SCHEMA: dict[str, Any] = {"by_load": pl.String, "by_batch": pl.Int64, "by_file": pl.String}


def write_quarantine_file(rows: pl.LazyFrame, path: StoragePath) -> None:
    path.parent.mkdir()
    with path.open_new() as file:
        rows.select(pl.col(list(QUARANTINE_SCHEMA)), pl.col(f"^{TYPED}$")).cast(
            pl.Schema(QUARANTINE_SCHEMA)
        ).sink_parquet(file)
    path.parent.sync()


def quarantine_files(table_folder: StoragePath) -> list[StoragePath]:
    """All quarantine files, committed or not, oldest first."""
    return sorted((table_folder / QUARANTINE_FOLDER).glob("part-*"))


def scan_quarantine(ledger: Ledger, *, only_live: bool, with_typed: bool = False) -> pl.LazyFrame:
    """The committed errors, oldest first. A reload's errors replace those of the batches that it read again."""
    schema = _STORED_SCHEMA if with_typed else pl.Schema(QUARANTINE_SCHEMA)
    stored = quarantine_files(ledger.table_folder)
    if not stored:
        return pl.LazyFrame(schema=schema)
    entries = (ledger.live_entries() if only_live else ledger.entries().collect()).drop_nulls("batch")
    if replay := ledger.state.replay:
        is_replayed = (pl.col("batch") <= replay.last_batch) & pl.col("batch").is_in(ledger.state.live_batches())
        entries = entries.with_columns(load_id=pl.when(is_replayed).then(pl.lit(replay.load_id)).otherwise("load_id"))
    load_ids = set(entries["load_id"])
    paths = [path for path in stored if _load_id_of(path) in load_ids]
    if not paths:
        return pl.LazyFrame(schema=schema)
    records = scan_parquet(paths, schema=_STORED_SCHEMA, missing_columns="insert").select(schema.names())
    committed = records.join(
        entries.lazy().select("batch", "load_id"), on=["batch", "load_id"], how="semi", maintain_order="left"
    )
    return committed.sort(QUARANTINE_ROW_KEY, maintain_order=True)


def close_quarantined_rows(
    table_folder: StoragePath, rows: pl.DataFrame, scratch: Scratch, by: tuple[str, int, str] | None = None
) -> None:
    """`by` is the load, batch and file that brought valid rows with the same keys. Without it, they are dismissed."""
    closed_by = pl.DataFrame([by or (None, None, None)], _CLOSED_BY_SCHEMA, orient="row")
    data = io.BytesIO()
    rows.select(QUARANTINE_ROW_KEY).unique().join(closed_by, how="cross").write_parquet(data)
    (table_folder / _CLOSED_FOLDER / f"rows-{uuid.uuid4().hex}.parquet").create(data.getvalue(), scratch)


def without_closed_rows(errors: pl.LazyFrame, ledger: Ledger) -> pl.LazyFrame:
    """A load closes rows only from its commit on, and they reopen if it is undone."""
    if corrections := ledger.corrections():
        rows = pl.LazyFrame([vars(correction) for correction in corrections.values()])
        errors = errors.join(
            rows.rename({"lines": "line"}).explode("line"), on=QUARANTINE_ROW_KEY, how="anti", maintain_order="left"
        )
    paths = sorted((ledger.table_folder / _CLOSED_FOLDER).glob("rows-*.parquet"))
    if not paths:
        return errors
    closed = scan_parquet(paths)
    valid_entries = ledger.entries().filter(pl.col("batch").is_in(list(ledger.state.live_or_expired_batches())))
    valid_loads = valid_entries.select(by_load="load_id", by_batch="batch", by_file="name")
    corrected = closed.join(valid_loads, on=list(_CLOSED_BY_SCHEMA), how="semi")
    dismissed = closed.filter(pl.col("by_load").is_null())
    return errors.join(
        pl.concat([corrected, dismissed]), on=QUARANTINE_ROW_KEY, how="anti", nulls_equal=True, maintain_order="left"
    )


def delete_loaded_before(table_folder: StoragePath, cutoff: datetime) -> None:
    """Delete the quarantine files of the loads that started before `cutoff`."""
    for path in quarantine_files(table_folder):
        if _load_id_of(path) < f"{cutoff:%Y%m%d-%H%M%S}":
            path.unlink()


def _load_id_of(path: StoragePath) -> str:
    return path.stem.removeprefix("part-").rpartition("-")[0]
