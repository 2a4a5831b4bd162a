"""Writes checkpoints of a Delta log."""

import json
import tempfile
from pathlib import Path

from deltalake import DeltaTable
from deltalake.exceptions import DeltaError

from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction, file_actions, metadata_action, protocol_action
from dataset_platform.store.durable import replace_file
from dataset_platform.store.snapshot import Snapshot


def write_checkpoint(snapshot: Snapshot) -> None:
    """One that arrives after its version was purged is taken back, since its statistics may hold erased values."""
    folder, version = snapshot.folder, snapshot.log_version
    if snapshot.delta is None:
        write_placeholder_checkpoint(folder, version)
    else:
        try:
            snapshot.delta.create_checkpoint()
        except DeltaError:  # with writeStatsAsStruct, deltalake cannot go on from a checkpoint of other column types
            assert snapshot.schema
            actions = [protocol_action(snapshot.delta), metadata_action(snapshot.delta, snapshot.schema)]
            actions += file_actions(snapshot.files, [], changes_data=False)
            _write_from_actions(folder, version, actions, snapshot.ledger.state.pointer)
    if delta_log.latest_version(folder) == version:
        return
    latest = Snapshot(folder)
    if version < latest.oldest_version():
        for path in (folder / delta_log.LOG_FOLDER).glob(f"{version:020}.checkpoint.*"):
            path.unlink(missing_ok=True)
        write_checkpoint(latest)  # _last_checkpoint names the one that was just deleted


def write_placeholder_checkpoint(folder: Path, version: int) -> None:
    """It hides all earlier files from readers."""
    actions = [action for action in delta_log.read_actions(folder, version) if "commitInfo" not in action]
    _write_from_actions(folder, version, actions, None)


def _write_from_actions(folder: Path, version: int, actions: list[DeltaAction], pointer: int | None) -> None:
    """Builds the checkpoint apart from the table's log, which may be damaged."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        delta_log.start_log(scratch, actions, pointer, "", scratch)
        DeltaTable(scratch).create_checkpoint()
        checkpoint = (scratch / delta_log.LOG_FOLDER / f"{0:020}.checkpoint.parquet").read_bytes()
    log = folder / delta_log.LOG_FOLDER
    summary = {"version": version, "size": len(actions) + (pointer is not None)}
    replace_file(log / f"{version:020}.checkpoint.parquet", checkpoint, log)
    replace_file(log / "_last_checkpoint", json.dumps(summary).encode(), log)
