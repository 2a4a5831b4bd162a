"""A temporary copy of a table, to which a plan commits, so that the datasets downstream can read the result."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.delta_log import LOG_FOLDER
from dataset_platform.store.ledger.ledger import LEDGER_FOLDER
from dataset_platform.store.ledger.state import ConsumerPosition
from dataset_platform.store.snapshot import Snapshot


def copy_table(table: Snapshot, folder: Path, positions: Iterable[ConsumerPosition]) -> Snapshot:
    """Copy the log and the ledger. Data files are links, to the table's own or to downloads from an object store.

    The copy also has the versions that consumers at these `positions` need to find removed rows.
    """
    folder.mkdir()
    if table.version < 0:
        return Snapshot(StoragePath.local(folder))
    for name in (LOG_FOLDER, LEDGER_FOLDER):  # in this order, so that a running load's commit has its ledger
        (folder / name).mkdir()
        for path in (table.folder / name).list_files():
            with suppress(FileNotFoundError):  # a writer's temporary file
                (folder / name / path.name).write_bytes(path.read_bytes())
    copy = Snapshot(StoragePath.local(folder))
    versions = [copy, *filter(None, map(copy.as_consumed, positions))]
    for name in {file.name for version in versions for file in version.files}:
        link = folder / name
        link.parent.mkdir(parents=True, exist_ok=True)  # another tool may have written to a subfolder
        link.symlink_to((table.folder / name).local_copy(folder.parent))
    return copy
