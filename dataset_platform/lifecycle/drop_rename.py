"""Drops a dataset's stored data, or gives a dataset another id.

In a local lake, both rename the table's folder. An object store cannot do that atomically, so there they commit to the
Delta log instead (see `store/relocation.py`).
"""

import shutil
import uuid
from contextlib import suppress
from pathlib import Path

from dataset_platform.config.project import ID_PATTERN, DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.erasure.records import open_erasure_problems
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.activity import record_activity
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.backups import BACKUPS_FOLDER
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.relocation import drop_by_commit, rename_by_copy
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import REPORTS_FOLDER, ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import writer_lock

KEYS_FOLDER = "_keys"
"""In a table's folder. It has a file for each API key and share link that opens the table."""


def find_table_folder(project: ProjectConfig, dataset_id: str) -> StoragePath:
    """The folder of the dataset's stored data, even if its YAML file is gone."""
    for folder in project.lake.glob("*"):
        if folder.name.lower() == dataset_id.lower() and _is_table_folder(folder):
            return folder
    raise ConfigError(f'There is no stored data of a dataset "{dataset_id}".')


def _is_table_folder(folder: StoragePath) -> bool:
    if folder.name.startswith("_"):  # the API's keys, the audit trail and the like
        return False
    return any((folder / name).is_dir() for name in (WORK_FOLDER, REPORTS_FOLDER, KEYS_FOLDER))


def describe_drop(folder: StoragePath) -> str:
    """What a drop would delete, for the user to confirm. It also works on a damaged table."""
    size = sum(path.stat().size for path in folder.list_files())
    backup_count = sum(path.is_dir() for path in (folder / BACKUPS_FOLDER).glob("*"))
    summary = (
        f"This will delete the table {folder.name} with its history, kept originals and {backup_count:,} backups: "
        f"{size:,} bytes."
    )
    if (folder / KEYS_FOLDER).is_dir():
        summary += " Its API keys and share links will no longer open it."
    lines = [f"{summary} It cannot be undone."]
    with suppress(PlatformError):
        if Snapshot(folder).ledger.state.blocklist:
            lines.append("Its blocklist goes too, so later loads can bring erased people back.")
    if problems := open_erasure_problems(folder):
        lines.append("It also forgets these open erasures, without finishing them:")
        lines += problems
    return "\n".join(lines)


def drop_dataset(folder: StoragePath, trigger: Trigger) -> None:
    """Deletes the table with everything that is kept beside it. The YAML file and the dropzone stay."""
    with audit_scope(folder.parent, audit_event("drop", folder.name, trigger)), writer_lock(folder):
        local_folder = folder.local_path
        if local_folder is None:
            (folder / KEYS_FOLDER).remove_folder()  # first, so that after a crash no key opens the next table
            drop_by_commit(folder)
            record_activity(folder)
            return
        local_folder.rename(local_folder.with_name(f"_dropped-{uuid.uuid4().hex}"))
    finish_drops(folder.parent)


def finish_drops(lake: StoragePath) -> None:
    """Deletes the folders that drops have renamed, also those of drops that crashed."""
    for dropped in lake.glob("_dropped-*"):
        dropped.remove_folder()
        if dropped.is_dir() and dropped.local_path:
            shutil.rmtree(dropped.local_path)  # raises what kept it from going


def rename_dataset(project: ProjectConfig, old_id: str, new_id: str, trigger: Trigger) -> None:
    """Renames the table, the dropzone and the YAML file. After a crash, running it again finishes it.

    The YAML file is hidden meanwhile, so that no load starts halfway.
    """
    if not ID_PATTERN.fullmatch(new_id):
        raise ConfigError(f'"{new_id}" is no id: that has up to 63 ASCII letters, digits and _.')
    hidden_yaml = _hidden_yaml_of_crashed_rename(project, old_id)
    if hidden_yaml is None:
        dataset = project.dataset(old_id)
        _check_id_is_free(dataset, new_id)
        if project.production and delta_log.has_table(project.production.lake / dataset.id):
            raise ConfigError(f"Production has the table {dataset.id}, which would lose its YAML. Rename it there.")
        old_id = dataset.id
        hidden_yaml = dataset.file.rename(dataset.file.with_name(f".{old_id}.renaming"))

    old_folder = project.lake / old_id
    if old_folder.is_dir():
        try:
            with audit_scope(project.lake, audit_event("rename", [old_id, new_id], trigger)), writer_lock(old_folder):
                _move_table(old_folder, project.lake / new_id)
        except PlatformError:
            if _is_usable(old_folder):
                hidden_yaml.rename(hidden_yaml.with_name(f"{old_id}.yaml"))
            raise

    dropzones = project.root / "dropzones"
    may_move = project.environment.allows("source_files")
    if may_move and (dropzones / old_id).is_dir() and not (dropzones / new_id).exists():
        (dropzones / old_id).rename(dropzones / new_id)
    new_yaml = hidden_yaml.with_name(f"{new_id}.yaml")
    if hidden_yaml.exists() or not new_yaml.exists():  # otherwise a concurrent run has finished it
        hidden_yaml.rename(new_yaml)


def _hidden_yaml_of_crashed_rename(project: ProjectConfig, old_id: str) -> Path | None:
    if not ID_PATTERN.fullmatch(old_id):  # it must not act as a glob pattern
        return None
    return next((project.root / "datasets").rglob(f".{old_id}.renaming"), None)


def _check_id_is_free(dataset: DatasetSpec, new_id: str) -> None:
    """Ids are compared in any case, but a dataset may change the case of its own."""
    project = dataset.project
    taken = {*project.ids, *(path.name for path in (project.root / "dropzones").glob("*"))}
    for folder in project.lake.glob("*"):
        if folder.name.lower() == new_id.lower() and _is_in_use(folder):
            taken.add(folder.name)
    if new_id == dataset.id or new_id.lower() in {name.lower() for name in taken - {dataset.id}}:
        raise ConfigError(f"There is a dataset, table or dropzone {new_id} already.")


def _is_in_use(folder: StoragePath) -> bool:
    """In an object store, a folder may hold only the placeholder that a drop leaves."""
    return folder.local_path is not None or delta_log.has_table(folder) or (folder / REPORTS_FOLDER).is_dir()


def _is_usable(folder: StoragePath) -> bool:
    """Whether a failed rename has left the table usable under its old id."""
    return delta_log.has_table(folder) and not delta_log.rename_at(folder, delta_log.latest_version(folder))


def _move_table(old_folder: StoragePath, new_folder: StoragePath) -> None:
    if old_folder.local_path and new_folder.local_path:
        old_folder.local_path.rename(new_folder.local_path)
    else:
        ReportStore(old_folder).recover()  # the workspaces of dead loads do not move
        rename_by_copy(old_folder, new_folder)
