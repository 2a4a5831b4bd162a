"""Accepts what another tool has done to a table's rows, so that loads go on."""

import json
from datetime import UTC, datetime

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.change import ChangeContext, TableChange
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.ledger.state import ExternalChange
from dataset_platform.store.reports.report import Message


def accept_external_change() -> TableChange:
    def build(context: ChangeContext) -> str:
        draft = context.draft
        change = draft.ledger_state.outside_change
        if change is None:
            raise PlatformError(f"No other tool has changed the rows of {context.dataset.id}.")
        _adopt_rows(context, change)
        draft.resolve_external_change()
        note = "Derived datasets and sinks will start from scratch. A later dsp reload brings the loaded rows back."
        context.report.notes.append(Message.plain(note))
        return f"accept the {change.operation} by another tool"

    return TableChange("accept", build, audit_action="accept")


def _adopt_rows(context: ChangeContext, change: ExternalChange) -> None:
    """Rows that belong to no batch become a batch of their own, which has no original."""
    draft, config = context.draft, context.dataset.config
    batch, count = draft.ledger_state.next_batch, 0
    is_foreign = ~pl.col(BATCH).is_in(draft.ledger_state.live_batches()).fill_null(False)
    for part in draft.parts():
        if found := draft.scan(part).select(is_foreign.sum()).collect().item():
            rows = draft.scan(part).with_columns(pl.when(is_foreign).then(batch).otherwise(BATCH).alias(BATCH))
            draft.add_rows([rows.collect()])
            draft.remove_part(part)
            count += found
    if not count:
        return
    draft.ledger_state = draft.ledger_state.with_batch(batch)
    entry = LedgerEntry(
        name=f"{change.operation} by another tool",
        sha256="",
        size=0,
        file_date=None,
        place=None,
        stamp=f"0:{int(change.at.timestamp() * 1e9)}",
        batch=batch,
        rows=count,
        mode=config.mode,
        config="",
        load_id=context.report.id,
        loaded_at=datetime.now(UTC),
        version=draft.base.next_version,
        displaced=[],
        options=json.dumps({"mode": None, "map": {}, "columns": {}, "proven": {}}),
        settings=config.read_settings_json,
    )
    draft.entries.append(entry)
