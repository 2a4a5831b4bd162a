"""Writes checkpoints of a Delta log."""

from dataset_platform.store import delta_log
from dataset_platform.store.placeholder import write_placeholder_checkpoint
from dataset_platform.store.snapshot import Snapshot


def write_checkpoint(snapshot: Snapshot) -> None:
    """One that arrives after its version was purged is taken back, since its statistics may hold erased values."""
    folder, version = snapshot.folder, snapshot.log_version
    if snapshot.delta is None:
        write_placeholder_checkpoint(folder, version)
    else:
        snapshot.delta.create_checkpoint()
    if delta_log.latest_version(folder) == version:
        return
    latest = Snapshot(folder)
    if version < latest.oldest_version():
        for path in (folder / delta_log.FOLDER).glob(f"{version:020}.checkpoint.*"):
            path.unlink(missing_ok=True)
        write_checkpoint(latest)  # _last_checkpoint names the one that was just deleted
