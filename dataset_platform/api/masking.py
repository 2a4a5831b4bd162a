"""Masking a database in place, and the backups of its original values."""

from collections.abc import Sequence
from typing import Any

from dataset_platform.api.caller import Caller
from dataset_platform.config.models.masking import OverwriteMode
from dataset_platform.config.project import ProjectConfig
from dataset_platform.masking_in_place import run
from dataset_platform.masking_in_place.jobs import MaskingJobStore
from dataset_platform.masking_in_place.planning import MaskRequest
from dataset_platform.masking_in_place.reports import MaskingReport


def mask(
    project: ProjectConfig,
    caller: Caller,
    connection: str,
    rule: str,
    tables: Sequence[str] = (),
    *,
    mode: OverwriteMode | None = None,
    backup: bool = True,
    new: bool = False,
    moved: bool = False,
) -> MaskingReport:
    """Overwrite a database's tables with their masked values. An unfinished job is resumed, unless `new` is set."""
    project.environment.require("masking_in_place")
    request = MaskRequest(connection, rule, caller.started_by, tables, mode, backup=backup, is_new=new, has_moved=moved)
    return run.mask(project, request, caller.ask, caller.progress)


def rollback(
    project: ProjectConfig,
    caller: Caller,
    connection: str,
    backup_name: str,
    *,
    mode: OverwriteMode | None = None,
    keep_changes: bool = False,
    moved: bool = False,
) -> MaskingReport:
    """Write the original values of a backup back into the database."""
    project.environment.require("masking_in_place")

    def ask(question: str) -> None:
        has_option = caller.wording is None and not keep_changes
        caller.ask(f"{question} To keep changed values, add --keep-changes." if has_option else question)

    return run.roll_back(
        project,
        connection,
        backup_name,
        caller.started_by,
        ask,
        caller.progress,
        mode=mode,
        keeps_changes=keep_changes,
        has_moved=moved,
    )


def delete_backup(project: ProjectConfig, caller: Caller, connection: str, backup_name: str) -> MaskingReport:
    return run.delete_backup(project, connection, backup_name, caller.started_by, caller.ask)


def rename_backup(project: ProjectConfig, caller: Caller, connection: str, name: str, new_name: str) -> MaskingReport:
    return run.name_backup(project, connection, name, new_name, caller.started_by, caller.ask, as_copy=False)


def copy_backup(project: ProjectConfig, caller: Caller, connection: str, name: str, new_name: str) -> MaskingReport:
    return run.name_backup(project, connection, name, new_name, caller.started_by, caller.ask, as_copy=True)


def list_backups(project: ProjectConfig, connection: str) -> list[dict[str, Any]]:
    """A connection's backups, oldest first, with the fields of `dsp backup list --json`."""
    jobs = MaskingJobStore(project, connection)
    return [
        {
            "name": name,
            "created_at": job.created_at,
            "author": str(job.started_by),
            "state": job.state,
            "tables": [table.shown for table in job.targets],
            "rows": job.rows or None,
            "bytes": jobs.backup_bytes(job),
            "schema_version": job.schema_version,
            "sensitivity": "restricted",
        }
        for job in jobs.backups()
        for name in job.backup_names
    ]
