"""Writes checkpoints, which let readers open a table without replaying its whole log."""

import json
import tempfile
from contextlib import suppress
from pathlib import Path

import polars as pl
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
from dataset_platform.store.delta.log_segment import LogSegment, local_table
from dataset_platform.store.snapshot import Snapshot


def write_checkpoint(snapshot: Snapshot) -> None:
    """A checkpoint that arrives after its version was purged is deleted again: it may hold erased values."""
    folder = snapshot.folder
    version = snapshot.log_version
    if snapshot.delta is None:
        write_placeholder_checkpoint(folder, version)
    else:
        try:
            if snapshot.log_segment:
                _write_from_segment(folder, version, snapshot.log_segment)
            else:
                snapshot.delta.create_checkpoint()
        except DeltaError:  # with writeStatsAsStruct, deltalake cannot build on a checkpoint of other column types
            assert snapshot.schema
            actions = [protocol_action(snapshot.delta), metadata_action(snapshot.delta, snapshot.schema)]
            actions += file_actions(snapshot.files, changes_data=False)
            _write_from_actions(folder, version, actions, snapshot.ledger.state.pointer)
    _delete_if_purged(folder, version)


def write_next_checkpoint(base: Snapshot) -> None:
    """Checkpoint the version that has just been committed on `base`, without downloading its log again."""
    folder = base.folder
    version = base.next_version
    if base.log_segment:
        entry = delta_log.entry_path(folder, version)
        with suppress(DeltaError):
            _write_from_segment(folder, version, base.log_segment | {entry.name: entry.read_bytes()})
            _delete_if_purged(folder, version)
            return
    write_checkpoint(Snapshot(folder))


def _delete_if_purged(folder: StoragePath, version: int) -> None:
    if max(delta_log.entry_versions(delta_log.log_files_since(folder, version)), default=-1) == version:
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


def _write_from_segment(folder: StoragePath, version: int, segment: LogSegment) -> None:
    """A checkpoint that exists already is written again, so that `_last_checkpoint` names it."""
    with local_table(segment) as copy:
        path = delta_log.checkpoint_path(StoragePath.local(copy), version)
        if not path.is_file():
            DeltaTable(copy).create_checkpoint()
        checkpoint = path.read_bytes()
    _publish(folder, version, checkpoint)


def _write_from_actions(folder: StoragePath, version: int, actions: list[DeltaAction], pointer: int | None) -> None:
    """Build the checkpoint in a temporary table, since the real table's log may be damaged."""
    with tempfile.TemporaryDirectory() as name:
        temporary_table = StoragePath.local(Path(name))
        delta_log.start_log(temporary_table, DeltaOperation("CREATE TABLE"), actions, pointer, owner="")
        DeltaTable(name).create_checkpoint()
        checkpoint = delta_log.checkpoint_path(temporary_table, 0).read_bytes()
    _publish(folder, version, checkpoint)


def _publish(folder: StoragePath, version: int, checkpoint: bytes) -> None:
    summary = {"version": version, "size": pl.scan_parquet(checkpoint).select(pl.len()).collect().item()}
    delta_log.checkpoint_path(folder, version).write_atomically(checkpoint)
    (folder / delta_log.LOG_FOLDER / delta_log.LAST_CHECKPOINT).write_atomically(json.dumps(summary).encode())
