"""Dropping a dataset's data, and giving a dataset another id."""

import shutil
import uuid
from contextlib import suppress

from dataset_platform.config.project import ID_PATTERN, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.erasure.records import open_erasure_problems
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.backups import BACKUPS_FOLDER as BACKUPS
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.relocation import drop_by_commit, rename_by_copy
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import REPORTS_FOLDER as REPORTS
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import writer_lock

KEYS_FOLDER = "_keys"
"""In a table's folder, a file for each API key and share link that opens it."""


def find_table_folder(project: ProjectConfig, dataset_id: str) -> StoragePath:
    """It need not have a YAML file any more."""
    lake = project.lake
    folders = (path for path in lake.glob("*") if path.name.lower() == dataset_id.lower() and _is_ours(path))
    if (folder := next(folders, None)) is None:
        raise ConfigError(f'There is no stored data of a dataset "{dataset_id}".')
    return folder


def _is_ours(folder: StoragePath) -> bool:
    is_of_dataset = not folder.name.startswith("_")  # the keys and the audit trail are not
    return is_of_dataset and any((folder / name).is_dir() for name in (WORK_FOLDER, REPORTS, KEYS_FOLDER))


def describe_drop(folder: StoragePath) -> str:
    size = sum(path.stat().size for path in folder.list_files())
    backup_count = sum(path.is_dir() for path in (folder / BACKUPS).glob("*"))  # the table itself may be damaged
    kept = f"its history, kept originals and {backup_count:,} backups"
    keys = " Its API keys and share links will no longer open it." * (folder / KEYS_FOLDER).is_dir()
    lines = [f"This will delete the table {folder.name} with {kept}: {size:,} bytes.{keys} It cannot be undone."]
    with suppress(PlatformError):
        if Snapshot(folder).ledger.state.blocklist:
            lines.append("Its blocklist goes too, so later loads can bring erased people back.")
    if problems := open_erasure_problems(folder):
        lines += ["It also forgets these open erasures, without finishing them:", *(each.message for each in problems)]
    return "\n".join(lines)


def drop_dataset(folder: StoragePath, by: Trigger) -> None:
    with audit_scope(folder.parent, audit_event("drop", folder.name, by)), writer_lock(folder):
        if folder.local_path is None:
            (folder / KEYS_FOLDER).remove_folder()  # first, so that no key opens the next table if this is cut short
            drop_by_commit(folder)
            return
        folder.local_path.rename(folder.local_path.with_name(f"_dropped-{uuid.uuid4().hex}"))
    for dropped in folder.parent.glob("_dropped-*"):
        if dropped.local_path:
            shutil.rmtree(dropped.local_path)


def rename_dataset(project: ProjectConfig, old: str, new: str, by: Trigger) -> None:
    """The YAML is hidden first, so that no load starts half way. If this is cut short, running it again ends it."""
    hidden = next((project.root / "datasets").rglob(f".{old}.renaming"), None) if ID_PATTERN.fullmatch(old) else None
    lake, dropzones = project.lake, project.root / "dropzones"
    if not ID_PATTERN.fullmatch(new):
        raise ConfigError(f'"{new}" is no id: that has up to 63 ASCII letters, digits and _.')
    if hidden is None:
        dataset = project.dataset(old)
        tables = (path for path in lake.glob("*") if path.name.lower() == new.lower() and _is_in_use(path))
        taken = {*project.ids, *(path.name for path in tables), *(path.name for path in dropzones.glob("*"))} - {
            dataset.id
        }
        if new == dataset.id or new.lower() in map(str.lower, taken):
            raise ConfigError(f"There is a dataset, table or dropzone {new} already.")
        old, hidden = dataset.id, dataset.file.rename(dataset.file.with_name(f".{dataset.id}.renaming"))
    if (lake / old).is_dir():
        try:
            with audit_scope(lake, audit_event("rename", [old, new], by)), writer_lock(lake / old):
                _move_table(lake / old, lake / new)
        except PlatformError:
            if _is_untouched(lake / old):
                hidden.rename(hidden.with_name(f"{old}.yaml"))
            raise
    if (dropzones / old).is_dir() and not (dropzones / new).exists():
        (dropzones / old).rename(dropzones / new)
    renamed = hidden.with_name(f"{new}.yaml")
    if hidden.exists() or not renamed.exists():  # otherwise a second run has finished it
        hidden.rename(renamed)


def _is_untouched(folder: StoragePath) -> bool:
    """Whether a rename that failed has left the table usable under its old id."""
    return delta_log.has_table(folder) and not delta_log.rename_at(folder, delta_log.latest_version(folder))


def _is_in_use(folder: StoragePath) -> bool:
    """In an object store, a drop leaves a placeholder behind."""
    return folder.local_path is not None or delta_log.has_table(folder) or (folder / REPORTS).is_dir()


def _move_table(old: StoragePath, new: StoragePath) -> None:
    if old.local_path is None or new.local_path is None:
        ReportStore(old).recover()  # the workspaces of dead loads do not move
        rename_by_copy(old, new)
    else:
        old.local_path.rename(new.local_path)
