"""Accepts what another tool has done to a table's rows, so that loads go on."""

import json
from datetime import UTC, datetime

import polars as pl

from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle.change import Change, Context
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.ledger import Entry
from dataset_platform.store.ledger_state import OutsideChange
from dataset_platform.store.report import Message


def accept() -> Change:
    def build(context: Context) -> str:
        draft = context.draft
        change = draft.ledger.outside_change
        if change is None:
            raise PlatformError(f"No other tool has changed the rows of {context.dataset.id}.")
        _adopt_rows(context, change)
        draft.resolve_outside_change()
        note = "Derived datasets and sinks will start from scratch. A later dsp reload brings the loaded rows back."
        context.report.notes.append(Message.plain(note))
        return f"accept the {change.operation} by another tool"

    return Change("accept", build, act="accept")


def _adopt_rows(context: Context, change: OutsideChange) -> None:
    """Rows that belong to no batch become a batch of their own, which has no original."""
    draft, config = context.draft, context.dataset.config
    batch, count = draft.ledger.next_batch, 0
    is_foreign = ~pl.col(BATCH).is_in(draft.ledger.batches()).fill_null(False)
    for part in draft.parts():
        if found := draft.scan(part).select(is_foreign.sum()).collect().item():
            rows = draft.scan(part).with_columns(pl.when(is_foreign).then(batch).otherwise(BATCH).alias(BATCH))
            draft.put([rows.collect()])
            draft.remove(part)
            count += found
    if not count:
        return
    draft.ledger = draft.ledger.with_batch(batch)
    entry = Entry(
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
        settings=config.reading_settings,
    )
    draft.entries.append(entry)
