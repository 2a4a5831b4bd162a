"""Backups: physical copies of one version of a table, each a Delta table of its own with its ledger.

In a local folder, one rename creates, renames or deletes a backup. An object store has no such step. There each backup
has a folder whose name is never reused, and it exists while it is *registered* in the table's ledger. Every change of
the backups is then a commit, and fails if a vacuum or an erasure came in between.
"""

import hashlib
import json
import re
import secrets
import shutil
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dataset_platform import log
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.storage.folder import sync_to_disk
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaOperation, file_actions, schema_actions
from dataset_platform.store.ledger.ledger import LEDGER_FOLDER
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import did_you_mean, short_list

BACKUPS_FOLDER = "_backups"
MAX_NAMES_LISTED = 20
_METADATA_FILE = "_backup.json"
_SUFFIX_SEPARATOR = "~"
"""Between a registered backup's name and the random suffix of its folder."""


class BackupMetadata(BaseModel):
    """The content of a backup's `_backup.json`."""

    created_at: datetime
    author: str
    version: int
    """The table version that was copied."""
    expires: datetime | Literal["never"] | None = None
    """None for the default: `keep.age` after its creation."""

    def expiry(self, default_age: timedelta | None) -> datetime | None:
        """When the backup expires, or None if it never does."""
        if self.expires is None:
            return self.created_at + default_age if default_age else None
        return None if self.expires == "never" else self.expires


class Backup:
    """A named backup of a table. Its metadata and its snapshot are read on each use."""

    def __init__(self, table_folder: StoragePath, name: str, folder_name: str) -> None:
        self.name = name
        self.folder = table_folder / BACKUPS_FOLDER / folder_name

    @property
    def metadata(self) -> BackupMetadata:
        return BackupMetadata.model_validate_json((self.folder / _METADATA_FILE).read_bytes())

    def snapshot(self) -> Snapshot:
        """Raises if the backup has been deleted, which would otherwise read as an empty table."""
        snapshot = Snapshot(self.folder)
        if snapshot.delta is None:
            raise PlatformError(f"Backup {self.name} has been deleted.")
        return snapshot


def list_backups(table_folder: StoragePath) -> list[Backup]:
    """Oldest first. The table is opened only if it has a folder of backups."""
    return backups_in_snapshot(Snapshot(table_folder)) if (table_folder / BACKUPS_FOLDER).is_dir() else []


def backups_in_snapshot(table: Snapshot) -> list[Backup]:
    """Oldest first."""
    backups = [Backup(table.folder, name, folder_name) for name, folder_name in _folder_names(table).items()]
    return sorted(backups, key=lambda backup: (backup.metadata.created_at, backup.name))


def get_backup(table: Snapshot, name: str) -> Backup:
    folder_names = _folder_names(table)
    if name not in folder_names:
        raise no_such_backup(name, sorted(folder_names), table.folder.name)
    return Backup(table.folder, name, folder_names[name])


def no_such_backup(name: str, existing: list[str], owner: str) -> ConfigError:
    listed = f"It has: {short_list(existing, MAX_NAMES_LISTED)}." if existing else "It has none."
    return ConfigError(f'{owner} has no backup "{name}".{did_you_mean(name, existing)} {listed}')


def validate_backup_name(table: Snapshot, name: str) -> None:
    """Raises unless the name is well formed and free."""
    require_free_name(name, _folder_names(table), table.folder.name)


def require_free_name(name: str, taken: Iterable[str], owner: str) -> None:
    """The rule for the name of any backup. `owner` is its dataset or connection."""
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise ConfigError(f'"{name}" is not a valid backup name. Use up to 80 letters, digits, _, - and dots.')
    if name.lower() in map(str.lower, taken):
        raise ConfigError(f'{owner} has a backup "{name}" already.')


def schema_version(types: Mapping[str, str]) -> str:
    """Seven hex digits, which are equal for equal columns and types in any order. Masking jobs store them."""
    return hashlib.sha256(json.dumps(types, sort_keys=True).encode()).hexdigest()[:7]


def new_backup_metadata(snapshot: Snapshot, author: str) -> BackupMetadata:
    return BackupMetadata(created_at=datetime.now(UTC), author=author, version=snapshot.version)


def add_backup(pending: PendingCommit, source: Snapshot, name: str, metadata: BackupMetadata) -> None:
    """A backup appears complete or not at all. A registered one appears with the commit."""
    workspace = pending.workspace
    if parent := _renamable_backups_folder(pending.base):
        staged = workspace.scratch / f"backup-{name}"
        _copy_table(source, StoragePath.local(staged), metadata, workspace)
        parent.mkdir(exist_ok=True)
        staged.rename(parent / name)
        sync_to_disk(parent)
    else:
        folder = pending.base.folder / BACKUPS_FOLDER / f"{name}{_SUFFIX_SEPARATOR}{secrets.token_hex(6)}"
        workspace.new_folders.append(folder)
        _copy_table(source, folder, metadata, workspace)
        _update_register(pending, add={name: folder.name})


def remove_backup(pending: PendingCommit, backup: Backup) -> None:
    """The files of a registered backup stay. The caller deletes them after the commit."""
    if parent := _renamable_backups_folder(pending.base):
        removed = (parent / backup.folder.name).rename(pending.workspace.scratch / f"deleted-{backup.name}")
        shutil.rmtree(removed, ignore_errors=True)
    else:
        _update_register(pending, remove=backup.name)


def set_backup_name(pending: PendingCommit, backup: Backup, new_name: str) -> None:
    if parent := _renamable_backups_folder(pending.base):
        (parent / backup.folder.name).rename(parent / new_name)
    else:
        _update_register(pending, add={new_name: backup.folder.name}, remove=backup.name)


def set_backup_metadata(pending: PendingCommit, backup: Backup, metadata: BackupMetadata) -> None:
    (backup.folder / _METADATA_FILE).write_atomically(metadata.model_dump_json().encode(), pending.workspace.scratch)
    if not _renamable_backups_folder(pending.base):
        pending.force_commit()  # a maintenance run that has read the old expiry must lose its commit


def unregistered_folders(table: Snapshot) -> list[StoragePath]:
    """The folders of deleted backups, and of backups that have not been committed."""
    if _renamable_backups_folder(table):
        return []
    registered = set(_folder_names(table).values())
    folders = (table.folder / BACKUPS_FOLDER).glob("*")
    return [folder for folder in folders if folder.is_dir() and folder.name not in registered]


def _renamable_backups_folder(table: Snapshot) -> Path | None:
    """The local folder in which backups change by renames, or None if they are registered in the ledger.

    A lake that was copied from an object store into a folder keeps its register.
    """
    return (table.folder / BACKUPS_FOLDER).local_path if table.ledger.state.backups is None else None


def _folder_names(table: Snapshot) -> dict[str, str]:
    """The name of each backup's folder, by the backup's name."""
    if table.ledger.state.backups is not None:
        return table.ledger.state.backups
    names = (path.parent.name for path in (table.folder / BACKUPS_FOLDER).glob(f"*/{_METADATA_FILE}"))
    return {name: name for name in names if _SUFFIX_SEPARATOR not in name}


def _update_register(pending: PendingCommit, *, add: dict[str, str] | None = None, remove: str | None = None) -> None:
    registered = pending.ledger_state.backups
    if registered is None:
        registered = _folder_names(pending.base)
    kept = {name: folder_name for name, folder_name in registered.items() if name != remove}
    pending.set_backup_folders(kept | (add or {}))


def _copy_table(source: Snapshot, folder: StoragePath, metadata: BackupMetadata, workspace: Workspace) -> None:
    """The copy has a new log that starts at version 0, and no backups of its own."""
    with log.step("copy table to backup", files=len(source.files)):
        (folder / LEDGER_FOLDER).mkdir()
        state_file, *ledger_files = source.ledger.files()
        state = source.ledger.state.model_copy(update={"kept_from": 0, "backups": None})
        (folder / LEDGER_FOLDER / state_file.name).write_atomically(state.model_dump_json().encode(), workspace.scratch)
        for path in [*(source.folder / file.name for file in source.files), *ledger_files]:
            target = folder / path.relative_to(source.folder)
            target.parent.mkdir()  # another tool may have written to a subfolder
            path.copy_to(target)
            target.sync()
        operation = DeltaOperation("CLONE", {"sourceVersion": str(source.version), "isShallow": "false"})
        actions = schema_actions(None, source.columns, source.schema) + file_actions(source.files)
        delta_log.start_log(folder, operation, actions, state.pointer, workspace.load_id, workspace.scratch)
        (folder / _METADATA_FILE).write_atomically(metadata.model_dump_json().encode(), workspace.scratch)
        folder.sync()
