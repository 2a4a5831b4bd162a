"""Deletes what only old versions of a table need, and what crashed writers have left. It needs no lock.

It lists the files, commits a version, and only then deletes. A writer that had written one of the listed files loses
its commit to that version, and writes new files under new names. So a delete is harmless however late it arrives.
"""

import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from urllib.parse import unquote

from dataset_platform.errors import PlatformError
from dataset_platform.storage.moving import remove_folder
from dataset_platform.store import quarantine
from dataset_platform.store.backups import backups_in_snapshot, unregistered_folders
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction
from dataset_platform.store.delta.checkpoints import write_checkpoint
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB, scan_parquet
from dataset_platform.store.delta.delta_log import log_files_before, purge_log_before
from dataset_platform.store.external_changes import find_external_change
from dataset_platform.store.ledger.ledger import Ledger, ledger_files
from dataset_platform.store.ledger.state import LedgerState
from dataset_platform.store.originals import unused_originals
from dataset_platform.store.pending_commit import commit_state
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import LOAD_ID_PATTERN

MAX_ATTEMPTS = 20
_OUR_FILE = re.compile(rf"part-({LOAD_ID_PATTERN.pattern})-[0-9a-f]+\.parquet")
_IN_SUBFOLDER = re.compile(r"[0-9A-Za-z]+/[^/]+\.parquet")
"""Where other tools write under the table property `delta.randomizeFilePrefixes`."""

Unwanted = Callable[[Snapshot, list[LedgerState]], list[Path]]
"""Names further files to delete, given the latest version and every state that the table can return to."""


def _version_at(latest: Snapshot, moment: datetime) -> int:
    """The version that was the latest at that moment, or the oldest that is kept."""
    oldest = latest.oldest_version()
    for version in range(latest.version, oldest, -1):
        if delta_log.committed_at(latest.folder, version) < moment.timestamp():
            return version
    return oldest


def vacuum_to_latest(folder: Path, *, only_live_quarantine: bool = False) -> None:
    """Keep the latest version only, whoever is still reading an older one."""

    def unwanted(latest: Snapshot, _states: list[LedgerState]) -> list[Path]:
        return (
            quarantine_files_of_other_batches(folder, set(latest.ledger.state.live_batches()))
            if only_live_quarantine
            else []
        )

    vacuum_before(folder, None, unwanted)


def vacuum_before(folder: Path, moment: datetime | None, unwanted: Unwanted) -> int:
    """Keep the versions since that moment, or without one only the latest. Returns the bytes freed."""
    for _ in range(MAX_ATTEMPTS):
        version = delta_log.latest_version(folder)
        try:
            return _purge(folder, moment, unwanted)
        except delta_log.Conflict:
            continue
        except FileNotFoundError:
            if delta_log.latest_version(folder) == version:  # otherwise another clean-up took what this one was reading
                raise
    raise PlatformError(f"Other writers changed the table during each of {MAX_ATTEMPTS} attempts to clean it up.")


def quarantine_files_of_other_batches(folder: Path, batches: set[int]) -> list[Path]:
    """The quarantine files of other batches. Each file holds rows of one batch."""
    return [
        path
        for path in _quarantine_load_ids(folder)
        if not batches & set(scan_parquet([path]).select("batch").head(1).collect()["batch"])
    ]


def _purge(folder: Path, moment: datetime | None, unwanted: Unwanted) -> int:
    stored_ledger_files = ledger_files(folder)  # before the snapshot, so that none is of a later table
    latest = Snapshot(folder)
    if latest.delta is None:
        raise PlatformError(f"{folder.name} was dropped or renamed meanwhile.")
    oldest = _version_at(latest, moment) if moment else latest.version
    start = latest if oldest == latest.version else Snapshot(folder, oldest)
    later = [
        action
        for version in range(oldest + 1, latest.next_version)
        for action in delta_log.read_actions(folder, version)
    ]
    states = [start.ledger.state, *_states_in(folder, later)]
    reachable = [*states, *(Snapshot(backup.folder).ledger.state for backup in backups_in_snapshot(latest))]

    garbage = _unused_data_files(start, later, moment or datetime.now(UTC))
    garbage += _orphan_quarantine(latest, reachable) + unused_originals(latest.ledger) + unwanted(latest, reachable)
    backup_folders = unregistered_folders(latest)
    kept = {path for state in states for path in latest.ledger.files(state)}
    history = [path for path in stored_ledger_files if path not in kept]
    has_uncommitted_state = any(int(path.stem, 16) >> 32 > latest.ledger.state.pointer >> 32 for path in history)

    # Old log entries and old states alone need no commit: no later version can come to depend on them.
    # But they may be the only trace of another tool's change, which the commit then records.
    has_unrecorded_change = find_external_change(latest) != latest.ledger.state.outside_change
    if garbage or backup_folders or has_uncommitted_state or has_unrecorded_change or (history and moment is None):
        commit_state(latest, {"kept_from": oldest})
    freed = _delete([*dict.fromkeys(garbage), *history])
    for backup_folder in backup_folders:
        remove_folder(backup_folder)
    return freed + _purge_log(start, latest)


def _purge_log(start: Snapshot, latest: Snapshot) -> int:
    has_older_versions = bool(log_files_before(start.folder, start.version))
    if has_older_versions:
        write_checkpoint(start)
    if (has_older_versions and start is not latest) or latest.version >= delta_log.CHECKPOINT_INTERVAL:
        write_checkpoint(Snapshot(start.folder))
    return purge_log_before(start.folder, start.version) if has_older_versions else 0


def _states_in(folder: Path, actions: list[DeltaAction]) -> Iterator[LedgerState]:
    for action in actions:
        if action.get("txn", {}).get("appId") == delta_log.APP_ID:
            yield Ledger(folder, action["txn"]["version"]).state


def _unused_data_files(start: Snapshot, later: list[DeltaAction], moment: datetime) -> list[Path]:
    """Another tool's uncommitted files stay if they were written after `moment`: it may be about to commit them."""
    folder = start.folder
    needed = {file.name for file in start.files} | {unquote(each["add"]["path"]) for each in later if "add" in each}
    once_committed = set()
    for version in delta_log.available_versions(folder):
        for action in delta_log.read_actions(folder, version) if version <= start.version else ():
            once_committed |= {unquote(action[kind]["path"]) for kind in ("add", "remove") if kind in action}
    in_subfolders = [folder / name for name in once_committed - needed if _IN_SUBFOLDER.fullmatch(name)]
    return [path for path in in_subfolders if path.is_file()] + [
        path
        for path in folder.glob(DATA_FILE_GLOB)
        if path.name not in needed
        and (path.name in once_committed or _OUR_FILE.fullmatch(path.name) or path.stat().st_mtime < moment.timestamp())
    ]


def _orphan_quarantine(latest: Snapshot, states: list[LedgerState]) -> list[Path]:
    """The quarantine files of loads that never committed, and of reloads that cannot come back."""
    if not (files := _quarantine_load_ids(latest.folder)):
        return []
    loads = set(latest.ledger.entries().select("load_id").unique().collect().to_series())
    loads |= {state.replay.load_id for state in states if state.replay}
    return [path for path, load_id in files.items() if load_id not in loads]


def _quarantine_load_ids(folder: Path) -> dict[Path, str]:
    """Each with the id of its load."""
    return {path: match[1] for path in quarantine.quarantine_files(folder) if (match := _OUR_FILE.fullmatch(path.name))}


def _delete(paths: list[Path]) -> int:
    size = sum(path.stat().st_size for path in paths)
    for path in paths:
        path.unlink(missing_ok=True)
    return size
