"""Backups: physical copies of one version of a table, each a Delta table of its own with its ledger.

In a folder, a backup appears, moves and goes by one rename. An object store has no such step. There each backup has a
folder whose name is never used again, and it counts while the table's ledger names that folder. So every change of
the backups is a commit, and fails if a clean-up or an erasure came in between.
"""

import re
import secrets
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.storage.moving import copy_file, remove_folder
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import file_actions, schema_actions
from dataset_platform.store.durable import replace_file, sync
from dataset_platform.store.ledger import ledger
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import did_you_mean

BACKUPS_FOLDER = "_backups"
_FACTS = "_backup.json"
_UNIQUE_MARK = "~"


class BackupMetadata(BaseModel):
    created_at: datetime
    author: str
    version: int
    """The table's, when it was copied."""
    expires: datetime | Literal["never"] | None = None
    """By default after the dataset's keep.age."""

    def expiry(self, age: timedelta | None) -> datetime | None:
        if self.expires is None:
            return self.created_at + age if age else None
        return None if self.expires == "never" else self.expires


class Backup:
    def __init__(self, table_folder: Path, name: str, folder_name: str | None = None) -> None:
        self.name = name
        self.folder = table_folder / BACKUPS_FOLDER / (folder_name or name)

    @property
    def metadata(self) -> BackupMetadata:
        return BackupMetadata.model_validate_json((self.folder / _FACTS).read_bytes())

    def snapshot(self) -> Snapshot:
        """Raises if it has been deleted, which would otherwise read as an empty table."""
        copy = Snapshot(self.folder)
        if copy.delta is None:
            raise PlatformError(f"Backup {self.name} has been deleted.")
        return copy


def list_backups(table_folder: Path) -> list[Backup]:
    """Oldest first."""
    return backups_in_snapshot(Snapshot(table_folder)) if (table_folder / BACKUPS_FOLDER).is_dir() else []


def backups_in_snapshot(table: Snapshot) -> list[Backup]:
    """Oldest first."""
    found = [Backup(table.folder, name, folder) for name, folder in _folder_names(table).items()]
    return sorted(found, key=lambda backup: (backup.metadata.created_at, backup.name))


def get_backup(table: Snapshot, name: str) -> Backup:
    folders = _folder_names(table)
    if name not in folders:
        raise ConfigError(f'{table.folder.name} has no backup "{name}".{did_you_mean(name, list(folders))}')
    return Backup(table.folder, name, folders[name])


def validate_backup_name(table: Snapshot, name: str) -> None:
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise ConfigError(f'"{name}" is no name for a backup: that has up to 80 letters, digits, _, - and points.')
    if name.lower() in map(str.lower, _folder_names(table)):
        raise ConfigError(f'{table.folder.name} has a backup "{name}" already.')


def add_backup(draft: PendingCommit, source: Snapshot, name: str, facts: BackupMetadata) -> None:
    """A backup is whole or absent. In an object store it counts once the draft is committed."""
    workspace, parent = draft.workspace, draft.base.folder / BACKUPS_FOLDER
    if _needs_commit(draft.base):
        folder = parent / f"{name}{_UNIQUE_MARK}{secrets.token_hex(6)}"
        workspace.new_folders.append(folder)
        _copy(source, folder, facts, workspace)
        _register(draft, {name: folder.name})
        return
    copy = workspace.scratch / f"backup-{name}"
    _copy(source, copy, facts, workspace)
    parent.mkdir(exist_ok=True)
    copy.rename(parent / name)
    sync(parent)


def remove_backup(draft: PendingCommit, backup: Backup) -> None:
    """In an object store its files stay, for the caller to delete once the draft is committed."""
    if _needs_commit(draft.base):
        _register(draft, {}, without=backup.name)
    else:
        remove_folder(backup.folder.rename(draft.workspace.scratch / f"deleted-{backup.name}"))


def set_backup_name(draft: PendingCommit, backup: Backup, new_name: str) -> None:
    if _needs_commit(draft.base):
        _register(draft, {new_name: backup.folder.name}, without=backup.name)
    else:
        backup.folder.rename(backup.folder.with_name(new_name))


def set_backup_metadata(draft: PendingCommit, backup: Backup, facts: BackupMetadata) -> None:
    replace_file(backup.folder / _FACTS, facts.model_dump_json().encode(), draft.workspace.scratch)
    if _needs_commit(draft.base):
        draft.force_commit()  # a maintenance that has read the old expiry must lose its commit


def unregistered_folders(table: Snapshot) -> list[Path]:
    """Deleted backups, and those whose commit has not come."""
    if not _needs_commit(table):
        return []
    registered = set(_folder_names(table).values())
    return [path for path in (table.folder / BACKUPS_FOLDER).glob("*") if path.is_dir() and path.name not in registered]


def _needs_commit(table: Snapshot) -> bool:
    """A lake that was copied from an object store into a folder goes on as it was."""
    return isinstance(table.folder, ObjectPath) or table.ledger.state.backups is not None


def _folder_names(table: Snapshot) -> dict[str, str]:
    """By the name of the backup."""
    if table.ledger.state.backups is not None:
        return table.ledger.state.backups
    names = (path.parent.name for path in (table.folder / BACKUPS_FOLDER).glob(f"*/{_FACTS}"))
    return {name: name for name in names if _UNIQUE_MARK not in name}


def _register(draft: PendingCommit, added: dict[str, str], without: str | None = None) -> None:
    before = _folder_names(draft.base) if draft.ledger_state.backups is None else draft.ledger_state.backups
    after = {name: folder for name, folder in before.items() if name != without} | added
    draft.ledger_state = draft.ledger_state.model_copy(update={"backups": after})


def _copy(source: Snapshot, folder: Path, facts: BackupMetadata, workspace: Workspace) -> None:
    (folder / ledger.LEDGER_FOLDER).mkdir(parents=True)
    # The copy has a log of its own, and no backups.
    state_file, *ledger_files = source.ledger.files()
    state = source.ledger.state.model_copy(update={"kept_from": 0, "backups": None})
    replace_file(folder / ledger.LEDGER_FOLDER / state_file.name, state.model_dump_json().encode(), workspace.scratch)
    for path in [*(source.folder / file.name for file in source.files), *ledger_files]:
        target = folder.joinpath(*path.parts[len(source.folder.parts) :])
        target.parent.mkdir(parents=True, exist_ok=True)  # another tool may have written to a subfolder
        sync(copy_file(path, target))
    actions = schema_actions(None, source.columns, source.schema) + file_actions(source.files, [])
    delta_log.start_log(folder, actions, source.ledger.state.pointer, workspace.load_id, workspace.scratch)
    replace_file(folder / _FACTS, facts.model_dump_json().encode(), workspace.scratch)
    sync(folder)


def new_backup_metadata(snapshot: Snapshot, author: str) -> BackupMetadata:
    return BackupMetadata(created_at=datetime.now(UTC), author=author, version=snapshot.version)
