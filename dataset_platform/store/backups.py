"""Backups: physical copies of one version of a table, each a Delta table of its own with its ledger."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from dataset_platform.config.fields import suggestion
from dataset_platform.errors import ConfigError
from dataset_platform.storage.moving import copy_file, move_folder, remove_folder
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store import delta_log, ledger
from dataset_platform.store.durable import replace_file, sync
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace

FOLDER = "_backups"
_FACTS = "_backup.json"


class Facts(BaseModel):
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
    def __init__(self, table_folder: Path, name: str) -> None:
        self.name, self.folder = name, table_folder / FOLDER / name

    @property
    def facts(self) -> Facts:
        return Facts.model_validate_json((self.folder / _FACTS).read_bytes())

    def set_facts(self, facts: Facts, workspace: Workspace) -> None:
        replace_file(self.folder / _FACTS, facts.model_dump_json().encode(), workspace.scratch)

    def delete(self, workspace: Workspace) -> None:
        is_local = not isinstance(self.folder, ObjectPath)
        remove_folder(
            self.folder.rename(workspace.scratch / f"deleted-{self.name}") if is_local else self.folder, _FACTS
        )

    def rename(self, new: "Backup") -> None:
        remove_partial(self.folder.parent.parent)
        move_folder(self.folder, new.folder, _FACTS)


def backups(table_folder: Path) -> list[Backup]:
    """Oldest first."""
    found = [Backup(table_folder, path.parent.name) for path in (table_folder / FOLDER).glob(f"*/{_FACTS}")]
    return sorted(found, key=lambda backup: (backup.facts.created_at, backup.name))


def existing_backup(table_folder: Path, name: str) -> Backup:
    names = [backup.name for backup in backups(table_folder)]
    if name not in names:
        raise ConfigError(f'{table_folder.name} has no backup "{name}".{suggestion(name, names)}')
    return Backup(table_folder, name)


def new_backup(table_folder: Path, name: str) -> Backup:
    if not re.fullmatch(r"\w[\w.-]{0,79}", name):
        raise ConfigError(f'"{name}" is no name for a backup: that has up to 80 letters, digits, _, - and points.')
    if name.lower() in (backup.name.lower() for backup in backups(table_folder)):
        raise ConfigError(f'{table_folder.name} has a backup "{name}" already.')
    return Backup(table_folder, name)


def back_up(snapshot: Snapshot, backup: Backup, facts: Facts, workspace: Workspace) -> None:
    """A backup is whole or absent."""
    remove_partial(backup.folder.parent.parent)
    copy = backup.folder if isinstance(backup.folder, ObjectPath) else workspace.scratch / f"backup-{backup.name}"
    (copy / ledger.FOLDER).mkdir(parents=True)
    for path in [*(snapshot.folder / file.name for file in snapshot.files), *snapshot.ledger.files()]:
        sync(copy_file(path, copy.joinpath(*path.parts[len(snapshot.folder.parts) :])))
    actions = delta_log.schema_actions(None, snapshot.columns) + delta_log.file_actions(snapshot.files, [])
    delta_log.commit(copy, 0, actions, snapshot.ledger.state.pointer, workspace.load_id, workspace.scratch)
    replace_file(copy / _FACTS, facts.model_dump_json().encode(), workspace.scratch)
    if copy != backup.folder:
        sync(copy)
        backup.folder.parent.mkdir(exist_ok=True)
        copy.rename(backup.folder)
        sync(backup.folder.parent)


def remove_partial(table_folder: Path) -> None:
    """In an object store, a crash can leave part of a backup. The caller must be the table's sole writer."""
    for folder in (table_folder / FOLDER).glob("*") if isinstance(table_folder, ObjectPath) else ():
        if not (folder / _FACTS).is_file():
            remove_folder(folder)


def facts_now(snapshot: Snapshot, author: str) -> Facts:
    return Facts(created_at=datetime.now(UTC), author=author, version=snapshot.version)
