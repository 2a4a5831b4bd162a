"""Changes of a table other than loads: undo, reload, rollback, deleting batches, and backups."""

from collections.abc import Sequence

from dataset_platform.api.caller import Caller, finish
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle import backups, external_changes, replay
from dataset_platform.lifecycle import undo as undoing
from dataset_platform.lifecycle.backups import BackupSummary, Expiry
from dataset_platform.lifecycle.change import TableChange, apply_change, plan_change
from dataset_platform.store.reports.report import Report


def undo(dataset: DatasetSpec, caller: Caller) -> Report:
    return run_change(dataset, caller, undoing.undo())


def rollback(dataset: DatasetSpec, caller: Caller, backup_name: str) -> Report:
    return run_change(dataset, caller, undoing.rollback(backup_name))


def delete_batches(dataset: DatasetSpec, caller: Caller, batches: Sequence[int]) -> Report:
    return run_change(dataset, caller, undoing.delete_batches(batches))


def reload(dataset: DatasetSpec, caller: Caller, without: Sequence[int] = ()) -> Report:
    """Rebuild the table from the kept originals, under the current settings, leaving out some batches."""
    return run_change(dataset, caller, replay.reload(without), is_costly=True)


def accept(dataset: DatasetSpec, caller: Caller) -> Report:
    """Accept another tool's change of the rows, so that loads continue."""
    return run_change(dataset, caller, external_changes.accept_external_change())


def list_backups(dataset: DatasetSpec) -> list[BackupSummary]:
    return backups.list_backups(dataset)


def create_backup(dataset: DatasetSpec, caller: Caller, name: str, expires: Expiry = None) -> Report:
    return run_change(dataset, caller, backups.create_backup(name, expires))


def copy_backup(dataset: DatasetSpec, caller: Caller, name: str, new_name: str) -> Report:
    return run_change(dataset, caller, backups.copy_backup(name, new_name))


def rename_backup(dataset: DatasetSpec, caller: Caller, name: str, new_name: str) -> Report:
    return run_change(dataset, caller, backups.rename_backup(name, new_name))


def set_backup_expiry(dataset: DatasetSpec, caller: Caller, name: str, expires: Expiry) -> Report:
    return run_change(dataset, caller, backups.set_backup_expiry(name, expires))


def delete_backup(dataset: DatasetSpec, caller: Caller, name: str) -> Report:
    return run_change(dataset, caller, backups.delete_backup(name))


def run_change(dataset: DatasetSpec, caller: Caller, change: TableChange, *, is_costly: bool = False) -> Report:
    """Plan a change, ask for confirmation, and apply it. A confirmed change fails if the table has changed meanwhile.

    The plan of a costly change is as much work as the change, so it is made only if somebody will read it.
    """
    confirmed_plan = None
    if caller.confirm:
        confirmed_plan = plan_change(dataset, caller.request(), change)
        caller.ask(confirmed_plan.text)
    elif caller.dry_run_first and not is_costly:
        plan_change(dataset, caller.request(), change)
    return finish(dataset, caller, apply_change(dataset, caller.request(), change, confirmed_plan))
