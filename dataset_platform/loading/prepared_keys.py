"""Stored rows were prepared by the steps of their day. Keys that today's steps spell otherwise would not meet them."""

import json
from collections.abc import Iterator

import polars as pl
from pydantic import TypeAdapter

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.config.models.preparation import EmailStep, PhoneStep, PrepareStep, PrepareSteps
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH
from dataset_platform.store.ledger.ledger import Ledger
from dataset_platform.store.ledger.state import LedgerState
from dataset_platform.store.pending_commit import PendingCommit


def check_prepared_keys(draft: PendingCommit, config: DatasetConfig) -> None:
    names = [name for name in compared_columns(config) if name in draft.columns and draft.columns[name].type]
    for earlier, batches in stored_preparation_steps(draft.base.ledger, draft.ledger_state) if names else ():
        for name in names:
            if not _still_meet(draft, name, batches, earlier.get(name, ()), config.preparation.get(name, ())):
                raise PlatformError(
                    f"columns.{name}.prepare has changed since the stored rows were loaded, so the same {name} could "
                    "stand in the table twice. Rebuild the table with dsp reload, or load everything in replace "
                    "mode, or put the steps back."
                )


def compared_columns(config: DatasetConfig) -> list[str]:
    return list(dict.fromkeys([*(config.key if config.mode in KEYED_MODES else ()), *config.unique_columns]))


def stored_preparation_steps(ledger: Ledger, state: LedgerState) -> Iterator[tuple[dict[str, PrepareSteps], pl.Series]]:
    """The steps by column that live batches were last read with, and those batches."""
    return ((preparation_steps_in(settings), batches) for settings, batches in stored_reading_settings(ledger, state))


def stored_reading_settings(ledger: Ledger, state: LedgerState) -> Iterator[tuple[str, pl.Series]]:
    """The same for all reading settings, as JSON."""
    settings = pl.col("settings")
    if state.replay:
        is_replayed = pl.col("batch") <= state.replay.last_batch
        settings = pl.when(is_replayed).then(pl.lit(state.replay.settings)).otherwise(settings)
    entries = ledger.entries().filter(pl.col("batch").is_in(state.live_batches()))
    groups = entries.group_by(settings.alias("settings")).agg("batch").collect()
    return zip(groups["settings"], groups["batch"], strict=True)


def preparation_steps_in(reading_settings: str) -> dict[str, PrepareSteps]:
    columns = json.loads(reading_settings).get("columns", {})
    written = {name: column["prepare"] for name, column in columns.items() if "prepare" in column}
    return TypeAdapter(dict[str, PrepareSteps]).validate_python(written) if written else {}


def _still_meet(
    draft: PendingCommit, name: str, batches: pl.Series, earlier: PrepareSteps, steps: PrepareSteps
) -> bool:
    """Steps that were only added do no harm if they leave every stored value as it is."""
    old, new = list(map(_spelling, earlier)), list(map(_spelling, steps))
    if old == new:
        return True
    stored = draft.scan(*draft.parts()).filter(pl.col(BATCH).is_in(batches.implode())).select(name).drop_nulls()
    text = values_as_text(stored.collect().to_series())
    return text.is_empty() or (only_adds_steps(earlier, steps) and apply_steps(text, tuple(new)).values.equals(text))


def only_adds_steps(earlier: PrepareSteps, steps: PrepareSteps) -> bool:
    remaining = map(_spelling, steps)
    return all(_spelling(step) in remaining for step in earlier)


def _spelling(step: PrepareStep) -> PrepareStep:
    """What becomes of odd values does not change how the others are spelled."""
    if isinstance(step, PhoneStep):
        return PhoneStep(phone=step.phone)
    return "email" if isinstance(step, EmailStep) else step
