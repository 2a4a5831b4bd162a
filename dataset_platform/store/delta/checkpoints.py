"""Writes checkpoints, which let readers open a table without replaying its whole log."""

import json
import tempfile
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import (
    DeltaAction,
    DeltaOperation,
    file_actions,
    metadata_action,
    protocol_action,
)
from dataset_platform.store.snapshot import Snapshot


def write_checkpoint(snapshot: Snapshot) -> None:
    """A checkpoint that arrives after its version was purged is deleted again: it may hold erased values."""
    folder = snapshot.folder
    version = snapshot.log_version
    if snapshot.delta is None:
        write_placeholder_checkpoint(folder, version)
    else:
        try:
            snapshot.delta.create_checkpoint()
        except DeltaError:  # with writeStatsAsStruct, deltalake cannot build on a checkpoint of other column types
            assert snapshot.schema
            actions = [protocol_action(snapshot.delta), metadata_action(snapshot.delta, snapshot.schema)]
            actions += file_actions(snapshot.files, changes_data=False)
            _write_from_actions(folder, version, actions, snapshot.ledger.state.pointer)
    if delta_log.latest_version(folder) == version:
        return
    latest = Snapshot(folder)
    if version < latest.oldest_version():
        for path in (folder / delta_log.LOG_FOLDER).glob(f"{version:020}.checkpoint.*"):
            path.unlink()
        write_checkpoint(latest)  # _last_checkpoint names the one that was just deleted


def write_placeholder_checkpoint(folder: StoragePath, version: int) -> None:
    """Checkpoint the empty version that a drop leaves, which hides all earlier files from readers."""
    actions = [action for action in delta_log.read_actions(folder, version) if "commitInfo" not in action]
    _write_from_actions(folder, version, actions, pointer=None)


def _write_from_actions(folder: StoragePath, version: int, actions: list[DeltaAction], pointer: int | None) -> None:
    """Build the checkpoint in a temporary table, since the real table's log may be damaged."""
    with tempfile.TemporaryDirectory() as name:
        temporary_table = StoragePath.local(Path(name))
        delta_log.start_log(temporary_table, DeltaOperation("CREATE TABLE"), actions, pointer, owner="")
        DeltaTable(name).create_checkpoint()
        checkpoint = _checkpoint_path(temporary_table, 0).read_bytes()
    action_count = len(actions) if pointer is None else len(actions) + 1
    summary = {"version": version, "size": action_count}
    _checkpoint_path(folder, version).write_atomically(checkpoint)
    (folder / delta_log.LOG_FOLDER / "_last_checkpoint").write_atomically(json.dumps(summary).encode())


def _checkpoint_path(folder: StoragePath, version: int) -> StoragePath:
    return folder / delta_log.LOG_FOLDER / f"{version:020}.checkpoint.parquet"
