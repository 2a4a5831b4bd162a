"""Takes changes back: undo of the latest change, rollback to a backup, and deletion of batches."""

from collections.abc import Sequence
from datetime import UTC, datetime

from dataset_platform.config.models.fields import format_duration
from dataset_platform.errors import Advice, ConfigError, PlatformError
from dataset_platform.lifecycle.change import TableChange
from dataset_platform.loading.context import LoadContext
from dataset_platform.store.backups import get_backup
from dataset_platform.store.external_changes import external_change_error
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import short_list


def undo() -> TableChange:
    """Restores the table as it was before its latest change. Each further undo goes back one more change."""

    def build(context: LoadContext) -> str:
        state = context.pending.ledger_state
        undo_point = state.external_change.undo if state.external_change else state.undo
        if undo_point is None and state.external_change:
            raise external_change_error(state.external_change, context.dataset.id)
        if undo_point is None:
            raise PlatformError("There is nothing to undo.")
        change = f'"{undo_point.what}" of {undo_point.at:%Y-%m-%d %H:%M} UTC'
        window = context.config.keep.undo
        if undo_point.at < datetime.now(UTC) - window:
            raise PlatformError(
                f"The latest change, {change}, is older than the undo window of {format_duration(window)}."
            )
        target = _intact_version(context.pending.base, state.version_before(undo_point))
        if target is None:
            raise PlatformError(f"The table as it was before {change} has been cleaned up.")
        _check_masking_is_kept(context, target)
        context.pending.undo_to(target)
        return f"undo {change}"

    return TableChange("undo", build, is_undoable=False, reruns_checks=True, audit_action="undo")


def rollback(name: str) -> TableChange:
    """Restores the table from the named backup."""

    def build(context: LoadContext) -> str:
        target = get_backup(context.pending.base, name).snapshot()
        _check_masking_is_kept(context, target)
        context.pending.restore(target)
        return f"roll back to backup {name}"

    return TableChange("rollback", build, reruns_checks=True, audit_action="rollback", audit_details={"backup": name})


def delete_batches(numbers: Sequence[int]) -> TableChange:
    """Deletes the rows of these batches. Where batches have updated each other's rows, that takes a reload instead."""
    batches = sorted(set(numbers))
    if not batches:
        raise ConfigError("Name at least one batch.")

    def build(context: LoadContext) -> str:
        dataset = context.dataset
        pending = context.pending
        if missing := [batch for batch in batches if not pending.ledger_state.is_live(batch)]:
            raise ConfigError(f"{dataset.id} has no batch {short_list(missing)}.")
        if dataset.config.load_mode.updates_rows or batches[0] <= pending.base.ledger.last_updating_batch():
            command = f"run dsp reload {dataset.id} --without {' '.join(map(str, batches))}"
            cause = "New versions" if pending.ledger_state.history_at else "Upserts"
            raise PlatformError(
                f"{cause} have mixed these rows with those of other batches.",
                advice=[Advice("reload_without", "To rebuild the table without them", command)],
            )
        pending.remove_batches(pending.base.ledger.with_corrections(batches))
        return f"delete batch {short_list(batches)}"

    return TableChange(
        "delete_batches",
        build,
        reruns_checks=True,
        audit_action="delete_batches",
        audit_details={"batches": short_list(batches)},
    )


def _intact_version(latest: Snapshot, version: int) -> Snapshot | None:
    """The table at `version`, or None if maintenance has deleted its files. Version -1 is before the first load."""
    if version != -1 and version < latest.oldest_version():
        return None
    snapshot = Snapshot(latest.folder, version)
    return snapshot if all((latest.folder / file.name).exists() for file in snapshot.files) else None


def _check_masking_is_kept(context: LoadContext, target: Snapshot) -> None:
    """Refuses to restore a less masked version. API keys, links and other spaces rely on the current masking."""
    dataset = context.dataset
    if not (dataset.config.is_derived and dataset.config.load_mode.replaces and target.row_count):
        return
    from dataset_platform.sources.derived.upstream_status import applied_masking

    if set(applied_masking(dataset, context.pending.base)) - set(applied_masking(dataset, target)):
        raise PlatformError(
            "That version was masked by other settings, and may show what is hidden now. "
            "To go back, restore those settings and refresh the masked dataset."
        )
