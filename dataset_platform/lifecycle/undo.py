"""Undo, rollback and the deletion of batches."""

from collections.abc import Sequence
from datetime import UTC, datetime

from dataset_platform.config.models.fields import format_duration
from dataset_platform.config.models.modes import UPDATING_MODES
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.change import ChangeContext, TableChange, short_list
from dataset_platform.store.backups import get_backup
from dataset_platform.store.external_changes import describe_external_change
from dataset_platform.store.snapshot import Snapshot


def undo() -> TableChange:
    def build(context: ChangeContext) -> str:
        draft, window = context.draft, context.dataset.config.keep.undo
        state, folder = draft.ledger_state, draft.base.folder
        step = state.outside_change.undo if state.outside_change else state.undo
        if step is None and state.outside_change:
            raise PlatformError(describe_external_change(state.outside_change, context.dataset.id))
        if step is None:
            raise PlatformError("There is nothing to undo.")
        change = f'"{step.what}" of {step.at:%Y-%m-%d %H:%M} UTC'
        if step.at < datetime.now(UTC) - window:
            raise PlatformError(
                f"The latest change, {change}, is older than the undo window of {format_duration(window)}."
            )
        version = state.version_before(step)
        target = Snapshot(folder, version) if version == -1 or version >= draft.base.oldest_version() else None
        if target is None or not all((folder / file.name).exists() for file in target.files):
            raise PlatformError(f"The table as it was before {change} has been cleaned up.")
        _check_masked_alike(context, target)
        draft.restore(target)
        draft.ledger_state = draft.ledger_state.model_copy(update={"undo": target.ledger.state.undo})
        return f"undo {change}"

    return TableChange("undo", build, is_undoable=False, audit_action="undo")


def rollback(name: str) -> TableChange:
    def build(context: ChangeContext) -> str:
        target = get_backup(context.draft.base, name).snapshot()
        _check_masked_alike(context, target)
        context.draft.restore(target)
        return f"roll back to backup {name}"

    return TableChange("rollback", build, audit_action="rollback", audit_details={"backup": name})


def delete_batches(numbers: Sequence[int]) -> TableChange:
    batches = sorted(set(numbers))

    def build(context: ChangeContext) -> str:
        _check_live(context, batches)
        if context.dataset.config.mode in UPDATING_MODES or batches[0] <= context.draft.base.ledger.last_upsert_batch():
            command = f"dsp reload {context.dataset.id} --without {' '.join(map(str, batches))}"
            cause = "New versions" if context.draft.ledger_state.history_at else "Upserts"
            raise PlatformError(f"{cause} have mixed these rows with those of other batches. Use: {command}")
        context.draft.remove_batches(batches)
        return f"delete batch {short_list(batches)}"

    if not batches:
        raise ConfigError("Name at least one batch.")
    return TableChange(
        "delete_batches", build, audit_action="delete_batches", audit_details={"batches": short_list(batches)}
    )


def _check_masked_alike(context: ChangeContext, target: Snapshot) -> None:
    """Keys, links and other spaces read the table on the strength of its present masking rule."""
    dataset = context.dataset
    if not dataset.config.is_derived or dataset.config.mode != "replace" or not target.row_count:
        return
    from dataset_platform.sources.derived.upstream_status import applied_masking

    if set(applied_masking(dataset, context.draft.base)) - set(applied_masking(dataset, target)):
        raise PlatformError(
            "That version was masked by other settings, and may show what is hidden now. "
            "To go back, restore those settings and run dsp refresh on the masked dataset."
        )


def _check_live(context: ChangeContext, batches: Sequence[int]) -> None:
    if absent := [batch for batch in batches if not context.draft.ledger_state.is_live(batch)]:
        raise ConfigError(f"{context.dataset.id} has no batch {short_list(absent)}.")
