"""Refuses a load after a change of `load.key` or `prepare` that would make equal keys look different.

Stored rows were prepared by the steps of their own load. If today's steps write a key differently, an incoming row
would not match its stored row.
"""

import json
from collections.abc import Iterator

import polars as pl
from pydantic import TypeAdapter

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.preparation import EmailStep, PhoneStep, PrepareStep, PrepareSteps
from dataset_platform.conform.prepare.steps import apply_steps
from dataset_platform.conform.row_errors import values_as_text
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.loading.context import LoadContext
from dataset_platform.schema.columns import BATCH, VALID_TO
from dataset_platform.store.ledger.ledger import IS_PULL, Ledger
from dataset_platform.store.ledger.state import LedgerState
from dataset_platform.store.pending_commit import PendingCommit


def check_prepared_keys(pending: PendingCommit, config: DatasetConfig) -> None:
    """Raise PlatformError if today's steps could write a stored key or unique value differently."""
    names = [name for name in compared_columns(config) if name in pending.columns and pending.columns[name].type]
    if not names:
        return
    for earlier, batches in stored_preparation_steps(pending.base.ledger, pending.ledger_state):
        for name in names:
            if not _values_still_match(pending, name, batches, earlier.get(name, ()), config.preparation.get(name, ())):
                raise PlatformError(
                    f"columns.{name}.prepare has changed since the stored rows were loaded, so the same {name} could "
                    "stand in the table twice. Put the steps back, or load everything in replace mode.",
                    advice=[Advice("reload", "To rebuild the table instead")],
                )


def check_key_is_stored(context: LoadContext) -> None:
    """Raise PlatformError if pulled rows lack a value of `load.key`, as when that has become a new column."""
    pending = context.pending
    if not context.mode.needs_key or not pending.row_count:
        return
    pulls = pending.base.ledger.live_entries().filter(IS_PULL)
    if pulls.is_empty() or pulls["config"][-1] == context.fingerprint:  # the latest pull had this key
        return
    rows = pending.scan(*pending.parts()).filter(pl.col(BATCH).is_in(pulls["batch"].implode()))
    if context.mode.keeps_history and VALID_TO in pending.columns:
        rows = rows.filter(pl.col(VALID_TO).is_null())
    for name in context.config.key:
        lacking = (
            rows.filter(pl.col(name).is_null()) if name in pending.columns and pending.columns[name].type else rows
        )
        if lacking.select(BATCH).head(1).collect(engine="streaming").height:
            raise PlatformError(
                f"load.key has {name}, and stored rows have no value in it, so they would be in the table twice. "
                "If the source renamed the key, keep the old load.key, and list both names in that column's `from`.",
                advice=[Advice("full", "To start over")],
            )


def compared_columns(config: DatasetConfig) -> list[str]:
    """The columns in which a load compares incoming values with stored ones: the key and the unique columns."""
    key = config.key if config.load_mode.needs_key else []
    return list(dict.fromkeys([*key, *config.unique_columns]))


def stored_reading_settings(ledger: Ledger, state: LedgerState) -> Iterator[tuple[str, pl.Series]]:
    """Each set of settings, as JSON, that live batches were last read with, and the numbers of those batches."""
    settings = pl.col("settings")
    if state.replay:
        is_replayed = pl.col("batch") <= state.replay.last_batch
        settings = pl.when(is_replayed).then(pl.lit(state.replay.settings)).otherwise(settings)
    entries = ledger.entries().filter(pl.col("batch").is_in(state.live_batches()))
    groups = entries.group_by(settings.alias("settings")).agg("batch").collect()
    return zip(groups["settings"], groups["batch"], strict=True)


def stored_preparation_steps(ledger: Ledger, state: LedgerState) -> Iterator[tuple[dict[str, PrepareSteps], pl.Series]]:
    """As `stored_reading_settings`, but only the preparation steps by column."""
    return ((preparation_steps_in(settings), batches) for settings, batches in stored_reading_settings(ledger, state))


def preparation_steps_in(reading_settings: str) -> dict[str, PrepareSteps]:
    """The steps by column, from the JSON in a ledger entry."""
    columns = json.loads(reading_settings).get("columns", {})
    steps = {name: column["prepare"] for name, column in columns.items() if "prepare" in column}
    return TypeAdapter(dict[str, PrepareSteps]).validate_python(steps) if steps else {}


def steps_added_since(reading_settings: str, name: str, steps: PrepareSteps) -> PrepareSteps:
    """The steps to apply to a value that was stored under these settings. A step that ran twice might change it."""
    earlier = preparation_steps_in(reading_settings).get(name, ())
    return tuple(step for step in steps if step not in earlier)


def only_adds_steps(earlier: PrepareSteps, steps: PrepareSteps) -> bool:
    """Whether `steps` has all the earlier steps, in their order."""
    remaining = map(_without_fallback, steps)  # `in` consumes the iterator up to each match
    return all(_without_fallback(step) in remaining for step in earlier)


def _values_still_match(
    pending: PendingCommit, name: str, batches: pl.Series, earlier: PrepareSteps, steps: PrepareSteps
) -> bool:
    """Steps that were only added do no harm if they leave every stored value of these batches as it is."""
    current = tuple(map(_without_fallback, steps))
    if tuple(map(_without_fallback, earlier)) == current:
        return True
    stored = pending.scan(*pending.parts()).filter(pl.col(BATCH).is_in(batches.implode())).select(name).drop_nulls()
    text = values_as_text(stored.collect().to_series())
    return text.is_empty() or (only_adds_steps(earlier, steps) and apply_steps(text, current).values.equals(text))


def _without_fallback(step: PrepareStep) -> PrepareStep:
    """What a step does with values that it cannot parse does not change how it writes the others."""
    if isinstance(step, PhoneStep):
        return PhoneStep(phone=step.phone)
    return "email" if isinstance(step, EmailStep) else step
