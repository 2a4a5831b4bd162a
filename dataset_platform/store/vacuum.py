"""Removes from the disk what only old versions of a table need. The caller must be the table's sole writer."""

from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

from dataset_platform.store import delta_log
from dataset_platform.store.backups import remove_partial
from dataset_platform.store.ledger import Ledger, State
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import workspaces


def version_at(folder: Path, moment: datetime) -> int:
    """The version that was the latest at that moment, or the oldest that the log still has."""
    versions = delta_log.versions(folder)
    times = ((version, delta_log.committed_at(folder, version)) for version in reversed(versions))
    return next((version for version, time in times if time < moment.timestamp()), versions[0])


def states_since(folder: Path, oldest: int) -> Iterator[State]:
    yield Snapshot(folder, oldest).ledger.state
    for version in delta_log.versions(folder):
        for action in delta_log.actions(folder, version) if version > oldest else ():
            if action.get("txn", {}).get("appId") == delta_log.APP_ID:
                yield Ledger(folder, action["txn"]["version"]).state


def forget_history(folder: Path) -> None:
    """Keep the latest version only, whoever is still reading an older one."""
    forget_before(folder, delta_log.versions(folder)[-1], datetime.now(UTC))


def forget_before(folder: Path, oldest: int, moment: datetime) -> int:
    """Keep the versions from `oldest` on, and return the bytes freed.

    Files that no version has are orphans of a crash. Those of a running load stay, and so do another tool's that
    were written after `moment`, since it may be about to commit them.
    """
    remove_partial(folder)
    start, versions = Snapshot(folder, oldest), delta_log.versions(folder)
    later = [action for version in versions if version > oldest for action in delta_log.actions(folder, version)]
    needed = {file.name for file in start.files} | {unquote(a["add"]["path"]) for a in later if "add" in a}
    earlier = [action for version in versions if version <= oldest for action in delta_log.actions(folder, version)]
    once_committed = {unquote(a[kind]["path"]) for a in earlier for kind in ("add", "remove") if kind in a}
    running = tuple(workspace.data_prefix for workspace in workspaces(folder) if not workspace.committed_report())
    doomed = [
        path
        for path in folder.glob("*.parquet")
        if path.name not in needed
        and not path.name.startswith(running)
        and (path.name in once_committed or path.stat().st_mtime < moment.timestamp())
    ]
    states = list(states_since(folder, oldest))
    kept = {path for state in states for path in start.ledger.files(state)}
    sequence = states[-1].pointer >> 32  # a higher one belongs to a writer that is about to commit
    doomed += [p for p in start.ledger.folder.glob("*") if p not in kept and int(p.stem, 16) >> 32 <= sequence]
    freed = _delete(doomed)
    if versions[0] < oldest:
        start.checkpoint()
    if versions[0] < oldest < versions[-1] or versions[-1] >= delta_log.CHECKPOINT_EVERY:
        Snapshot(folder).checkpoint()
    return freed + _delete(delta_log.files_before(folder, oldest))


def _delete(paths: list[Path]) -> int:
    size = sum(path.stat().st_size for path in paths)
    for path in paths:
        path.unlink()
    return size
