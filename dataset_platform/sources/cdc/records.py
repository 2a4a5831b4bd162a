"""What the lake notes about replication slots: one record for each slot, and one in each table that uses a slot.

A table's record is in its folder, so it follows a rename and goes with a drop.
"""

import secrets
import socket
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from dataset_platform.config.project import ID_PATTERN, InvalidConfig, ProjectConfig
from dataset_platform.sources.pulls.fingerprints import origin_fingerprint
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.ledger.fingerprints import digest

SLOTS_FOLDER = "_slots"
SUBSCRIBER_FILE = "_slot/subscriber.json"

Record = TypeVar("Record", bound=BaseModel)


class SlotRecord(BaseModel):
    """The slot of one connection to one database."""

    name: str
    """Of the slot and of its publication. It is random, so that no other lake has it."""
    connection: str
    origin: str | None
    """Fingerprint of the server and the database."""
    file_name: str
    lake: str
    """Where the lake was when it last used the slot."""
    host: str
    inode: int | None
    """Of the records' folder. It tells a shared volume from a copy at the same path on another machine."""
    generation: str = ""
    """Changes whenever the slot is created. A position in an earlier slot is worthless."""
    blocking_xids: list[int] = []
    """The transactions that outlasted the last attempt to create the slot."""

    def path(self, project: ProjectConfig) -> StoragePath:
        return project.lake / SLOTS_FOLDER / self.file_name

    def save(self, project: ProjectConfig) -> None:
        self.path(project).parent.mkdir()
        self.path(project).write_atomically(self.model_dump_json().encode())

    def update_location(self, project: ProjectConfig) -> None:
        """The lake may have been moved, or mounted elsewhere."""
        location = _location(project)
        if location != (self.lake, self.host, self.inode):
            self.lake, self.host, self.inode = location
            self.save(project)

    def delete(self, project: ProjectConfig) -> None:
        """Unless a new slot has taken its place."""
        stored = _read(self.path(project), SlotRecord)
        if stored and stored.name == self.name:
            self.path(project).unlink()

    def how_to_drop(self, project: ProjectConfig) -> str:
        """For a slot that cannot be reached."""
        server = f"the server that connection {self.connection} led to"
        return f"At {server}, run: {drop_slot_sql(self.name)} Then delete {self.path(project)}"

    def is_reachable(self, project: ProjectConfig) -> bool:
        """Whether its connection still leads to its database, as far as that can be told."""
        connection = project.platform.connections.get(self.connection)
        return connection is not None and origin_fingerprint(connection, project.root) in (self.origin, None)


class Subscriber(BaseModel):
    """What one table needs of a slot."""

    slot: str
    relations: list[int]
    """The oids that must stay in the publication."""
    lsn: int | None
    """The slot must keep the log from here on. None if the table has no use for the log until its next pull."""

    def save(self, table_folder: StoragePath) -> None:
        path = table_folder / SUBSCRIBER_FILE
        path.parent.mkdir()
        path.write_atomically(self.model_dump_json().encode())


def drop_slot_sql(name: str) -> str:
    return f"SELECT pg_drop_replication_slot('{name}'); DROP PUBLICATION {name};"


def slot_records(project: ProjectConfig) -> list[SlotRecord]:
    """The lake's own slots, without those for which nothing was ever created."""
    return [record for record in _all_records(project) if record.generation and not _is_copied(record, project)]


def original_of(project: ProjectConfig, record: SlotRecord) -> SlotRecord | None:
    """If this lake is a copy, the record of the slot that the original has in the same database."""
    same = _records_of(project, record.connection, record.origin)
    return next((other for other in same if other.generation and _is_copied(other, project)), None)


def slot_record_of(project: ProjectConfig, connection: str) -> SlotRecord:
    """The connection's record, which is created if it has none. Racing callers get the same name."""
    origin = origin_fingerprint(project.connection(connection), project.root)
    for stored in _records_of(project, connection, origin):
        if not _is_copied(stored, project):
            return stored
    (project.lake / SLOTS_FOLDER).mkdir()
    lake, host, inode = _location(project)
    new = SlotRecord(
        name=f"dsp_{secrets.token_hex(8)}",
        connection=connection,
        origin=origin,
        file_name=f"{digest(f'{connection} {origin} {lake} {inode}')}.json",
        lake=lake,
        host=host,
        inode=inode,
    )
    path = new.path(project)

    def own_record(stored: bytes | None) -> bytes:
        with suppress(ValueError):
            if stored and not _is_copied(SlotRecord.model_validate_json(stored), project):
                return stored
        return new.model_dump_json().encode()

    while (record := _read(path, SlotRecord)) is None or _is_copied(record, project):
        path.update(own_record, None, path.with_suffix(".lock"))
    return record


def read_subscriber(table_folder: StoragePath) -> Subscriber | None:
    return _read(table_folder / SUBSCRIBER_FILE, Subscriber)


def subscribers_of(project: ProjectConfig, record: SlotRecord) -> dict[str, Subscriber]:
    """By dataset id, the tables that have used the slot, and whose YAML still asks for it."""
    subscribers = {}
    for folder in project.lake.glob("[!_.]*"):
        subscriber = read_subscriber(folder) if ID_PATTERN.fullmatch(folder.name) else None
        if subscriber and subscriber.slot == record.name and _is_declared(project, folder.name, record.connection):
            subscribers[folder.name] = subscriber
    return subscribers


def _is_declared(project: ProjectConfig, dataset_id: str, connection: str) -> bool:
    """A dataset keeps its place while its YAML has a mistake, and while it is being renamed."""
    if dataset_id not in project.ids:
        names = (f".{dataset_id}.renaming", f"{dataset_id}.yaml")  # the latter is newer than this process
        return any(any((project.root / "datasets").rglob(name)) for name in names)
    try:
        config = project.dataset(dataset_id).config
    except InvalidConfig:
        return True
    return config.follows_change_log and config.source.connection == connection


def _all_records(project: ProjectConfig) -> list[SlotRecord]:
    records = (_read(path, SlotRecord) for path in sorted((project.lake / SLOTS_FOLDER).glob("*.json")))
    return [record for record in records if record]


def _records_of(project: ProjectConfig, connection: str, origin: str | None) -> list[SlotRecord]:
    return [record for record in _all_records(project) if (record.connection, record.origin) == (connection, origin)]


def _location(project: ProjectConfig) -> tuple[str, str, int | None]:
    """As in `SlotRecord`. The URL of an object store means the same on every machine."""
    folder = (project.lake / SLOTS_FOLDER).local_path
    if folder is None:
        return str(project.lake), "", None
    return str(project.lake), socket.gethostname(), folder.stat().st_ino


def _is_copied(record: SlotRecord, project: ProjectConfig) -> bool:
    """Whether it came with a copy of another lake. A folder that was moved, or is mounted elsewhere, keeps its slot."""
    lake, host, inode = _location(project)
    if record.host != host and record.inode != inode:
        return True
    if record.lake == lake:
        return False
    if "://" in record.lake:
        return True
    own = record.path(project)
    other = Path(record.lake, SLOTS_FOLDER, own.name)
    try:
        is_same_file = own.local_path is not None and other.samefile(own.local_path)
        return not is_same_file and record.name in other.read_text()
    except OSError:
        return False


def _read(path: StoragePath, model: type[Record]) -> Record | None:
    try:
        return model.model_validate_json(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
