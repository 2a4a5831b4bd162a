"""Accepts a change that another tool made to a table's rows. Loads are refused until it is accepted or undone."""

import json
from datetime import UTC, datetime

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.change import TableChange
from dataset_platform.loading.context import LoadContext
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.ledger.state import ExternalChange
from dataset_platform.store.pending_commit import PendingCommit


def accept_external_change() -> TableChange:
    """Keeps the table as the other tool left it. Rows that it added become a batch of their own."""

    def build(context: LoadContext) -> str:
        pending = context.pending
        change = pending.ledger_state.external_change
        if change is None:
            raise PlatformError(f"No other tool has changed the rows of {context.dataset.id}.")
        batch = pending.ledger_state.next_batch
        if row_count := _assign_external_rows(pending, batch):
            pending.add_batch(batch)
            pending.add_entry(_ledger_entry(context, change, batch, row_count))
        pending.resolve_external_change()
        context.add_note(
            "Derived datasets and sinks will start from scratch. A later reload brings the loaded rows back."
        )
        return f"accept the {change.operation} by another tool"

    return TableChange("accept", build, audit_action="accept")


def _assign_external_rows(pending: PendingCommit, batch: int) -> int:
    """Moves the rows that belong to no live batch into `batch`, and returns their number."""
    is_external = ~pl.col(BATCH).is_in(pending.ledger_state.live_batches()).fill_null(False)
    total = 0
    for part in pending.parts():
        if count := pending.scan(part).select(is_external.sum()).collect().item():
            rows = pending.scan(part).with_columns(pl.when(is_external).then(batch).otherwise(BATCH).alias(BATCH))
            pending.add_rows([rows.collect()])
            pending.remove_part(part)
            total += count
    return total


def _ledger_entry(context: LoadContext, change: ExternalChange, batch: int, row_count: int) -> LedgerEntry:
    """The entry of a batch that has no file, and so no hash and no original."""
    config = context.config
    return LedgerEntry(
        name=f"{change.operation} by another tool",
        sha256="",
        size=0,
        file_date=None,
        place=None,
        stamp=f"0:{int(change.at.timestamp() * 1e9)}",
        batch=batch,
        rows=row_count,
        mode=config.mode,
        config="",
        load_id=context.report.id,
        loaded_at=datetime.now(UTC),
        version=context.pending.base.next_version,
        displaced=[],
        options=json.dumps({"mode": None, "map": {}, "columns": {}, "proven": {}}),
        settings=config.read_settings_json,
    )
