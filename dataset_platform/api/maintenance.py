"""Routine maintenance of tables, and renaming or dropping a dataset."""

from collections.abc import Iterable

from dataset_platform.api.caller import Caller, finish
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.lifecycle import drop_rename, maintenance
from dataset_platform.lifecycle.erasure import commands
from dataset_platform.masking_in_place.jobs import make_backups_private
from dataset_platform.sources.cdc.records import read_subscriber, slot_records
from dataset_platform.sources.cdc.retention import release_slots
from dataset_platform.sources.pulls.checkpoint import delete_checkpoints
from dataset_platform.store.delta.delta_log import has_table
from dataset_platform.store.reports.report import Report
from dataset_platform.store.staged_uploads import delete_uploads


def maintain(dataset: DatasetSpec, caller: Caller) -> Report:
    """Finish open erasures, apply retention, compact the table, and delete the versions that undo no longer needs."""
    return finish(dataset, caller, maintenance.maintain(dataset, caller.request()))


def maintain_tables(datasets: Iterable[DatasetSpec], caller: Caller) -> list[Report]:
    """Maintain those of the datasets that have a table."""
    return [maintain(dataset, caller) for dataset in datasets if has_table(dataset.table_folder)]


def maintain_project(project: ProjectConfig) -> None:
    """The maintenance that belongs to no dataset: private backups of masked databases, and no expired files."""
    delete_checkpoints(project.lake, only_expired=True)
    delete_uploads(project.lake, only_expired=True)
    make_backups_private(project)


def release_replication_slots(project: ProjectConfig) -> list[str]:
    """Advance every slot, and drop those that no dataset uses. Returns what could not be done."""
    return release_slots(project, slot_records(project))


def drop(project: ProjectConfig, caller: Caller, dataset_id: str) -> tuple[str, list[str]]:
    """Delete a dataset's table, history and backups, even if its YAML is gone. The last one of a slot takes that along.

    Returns its id as it was stored, and what is left to do at its source.
    """
    table_folder = drop_rename.find_table_folder(project, dataset_id)
    commands.refuse_drop_while_sinks_wait(table_folder)
    caller.ask(drop_rename.describe_drop(table_folder))
    subscriber = read_subscriber(table_folder)
    drop_rename.drop_dataset(table_folder, caller.started_by)
    slots = [record for record in slot_records(project) if subscriber and record.name == subscriber.slot]
    return table_folder.name, release_slots(project, slots, subscriber.relations if subscriber else ())


def rename(project: ProjectConfig, caller: Caller, dataset_id: str, new_id: str) -> None:
    """Move a dataset's YAML file, table and dropzone to another id. Other YAML files are not edited."""
    drop_rename.rename_dataset(project, dataset_id, new_id, caller.started_by)
