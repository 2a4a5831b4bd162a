"""Deletes the files that only old versions of a table need, and those that crashed writers left. It needs no lock.

A vacuum lists the files, commits a version, and only then deletes. A writer that had written one of the listed files
loses its commit to that version, and writes new files under new names. So a delete is harmless however late it arrives.
"""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import unquote

from dataset_platform import log
from dataset_platform.errors import PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.backups import backups_in_snapshot, unregistered_folders
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction, DeltaOperation
from dataset_platform.store.delta.checkpoints import write_checkpoint
from dataset_platform.store.delta.data_files import DATA_FILE_GLOB, scan_parquet
from dataset_platform.store.external_changes import find_external_change
from dataset_platform.store.ledger.ledger import Ledger, list_ledger_files
from dataset_platform.store.ledger.state import LedgerState, pointer_sequence
from dataset_platform.store.originals import unused_originals
from dataset_platform.store.pending_commit import commit_bookkeeping
from dataset_platform.store.quarantine import quarantine_files
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import LOAD_ID_PATTERN

MAX_ATTEMPTS = 20
_OUR_FILE_NAME = re.compile(rf"part-(?P<load_id>{LOAD_ID_PATTERN.pattern})-[0-9a-f]+\.parquet")
_IN_SUBFOLDER = re.compile(r"[0-9A-Za-z]+/[^/]+\.parquet")
"""Where other tools write under the table property `delta.randomizeFilePrefixes`."""

GarbageFinder = Callable[[Snapshot, list[LedgerState]], list[StoragePath]]
"""Names further files to delete, given the latest version and every state that undo or rollback can restore."""


def vacuum_to_latest(folder: StoragePath, *, only_live_quarantine: bool = False) -> None:
    """Keep only the latest version, even if someone is still reading an older one."""

    def find_garbage(latest: Snapshot, _states: list[LedgerState]) -> list[StoragePath]:
        if not only_live_quarantine:
            return []
        return quarantine_files_of_other_batches(folder, set(latest.ledger.state.live_batches()))

    vacuum_before(folder, None, find_garbage)


def vacuum_before(folder: StoragePath, cutoff: datetime | None, find_garbage: GarbageFinder) -> int:
    """Keep the versions since `cutoff` or, without one, only the latest. Returns the bytes freed."""
    for _ in range(MAX_ATTEMPTS):
        version = delta_log.latest_version(folder)
        try:
            with log.step("vacuum", table=folder.name):
                return _vacuum(folder, cutoff, find_garbage)
        except delta_log.CommitConflict:
            continue
        except FileNotFoundError:
            if delta_log.latest_version(folder) == version:  # otherwise another vacuum deleted what this one read
                raise
    raise PlatformError(f"Other writers changed the table during each of {MAX_ATTEMPTS} attempts to clean it up.")


def quarantine_files_of_other_batches(folder: StoragePath, batches: set[int]) -> list[StoragePath]:
    """Each quarantine file holds rows of one batch, so its first row decides."""
    return [
        path
        for path in _quarantine_load_ids(folder)
        if batches.isdisjoint(scan_parquet([path]).select("batch").head(1).collect()["batch"])
    ]


def _vacuum(folder: StoragePath, cutoff: datetime | None, find_garbage: GarbageFinder) -> int:
    # 1. Decide which versions to keep.
    stored_ledger_files = list_ledger_files(folder)  # before the snapshot, so that none belongs to a later table
    latest = Snapshot(folder)
    if latest.delta is None:
        raise PlatformError(f"{folder.name} was dropped or renamed meanwhile.")
    oldest_version = _version_at(latest, cutoff) if cutoff else latest.version
    oldest = latest if oldest_version == latest.version else Snapshot(folder, oldest_version)
    later_versions = range(oldest_version + 1, latest.next_version)
    later_actions = [action for version in later_versions for action in delta_log.read_actions(folder, version)]
    later_pointers = [pointer for pointer in map(delta_log.ledger_pointer, later_actions) if pointer is not None]
    kept_ledgers = [oldest.ledger, *(Ledger.read(folder, pointer) for pointer in later_pointers)]
    backup_ledgers = [Snapshot(backup.folder).ledger for backup in backups_in_snapshot(latest)]
    restorable_states = [ledger.state for ledger in kept_ledgers + backup_ledgers]

    # 2. List what those do not need.
    garbage = _unused_data_files(oldest, later_actions, cutoff or datetime.now(UTC))
    garbage += _orphan_quarantine_files(latest, restorable_states)
    garbage += unused_originals(latest.ledger)
    garbage += find_garbage(latest, restorable_states)
    backup_folders = unregistered_folders(latest)
    kept_ledger_files = {path for ledger in kept_ledgers for path in ledger.files()}
    old_ledger_files = [path for path in stored_ledger_files if path not in kept_ledger_files]

    # 3. Commit. Old log entries and old states alone need no commit, since no later version can come to depend on
    # them. But they may be the only trace of an external change, which the commit then records.
    latest_sequence = pointer_sequence(latest.ledger.state.pointer)
    has_uncommitted_state = any(pointer_sequence(int(path.stem, 16)) > latest_sequence for path in old_ledger_files)
    has_unrecorded_change = find_external_change(latest) != latest.ledger.state.external_change
    drops_all_history = bool(old_ledger_files) and cutoff is None
    if garbage or backup_folders or has_uncommitted_state or has_unrecorded_change or drops_all_history:
        commit_bookkeeping(latest, DeltaOperation("VACUUM START"), kept_from=oldest_version)

    # 4. Delete.
    freed_bytes = _delete_files([*dict.fromkeys(garbage), *old_ledger_files])
    for backup_folder in backup_folders:
        backup_folder.remove_folder()
    return freed_bytes + _checkpoint_and_purge_log(oldest, latest)


def _version_at(latest: Snapshot, cutoff: datetime) -> int:
    """The version that was the latest at that time, or else the oldest that is kept."""
    oldest_version = latest.oldest_version()
    for version in range(latest.version, oldest_version, -1):
        if delta_log.committed_at(latest.folder, version) < cutoff.timestamp():
            return version
    return oldest_version


def _checkpoint_and_purge_log(oldest: Snapshot, latest: Snapshot) -> int:
    folder = oldest.folder
    has_older_versions = bool(delta_log.log_files_before(folder, oldest.version))
    if has_older_versions:
        write_checkpoint(oldest)
    if (has_older_versions and oldest is not latest) or latest.version >= delta_log.checkpoint_interval(folder):
        write_checkpoint(Snapshot(folder))
    return delta_log.purge_log_before(folder, oldest.version) if has_older_versions else 0


def _unused_data_files(oldest: Snapshot, later_actions: list[DeltaAction], cutoff: datetime) -> list[StoragePath]:
    """Another tool's uncommitted files stay if they were written after `cutoff`: it may be about to commit them."""
    folder = oldest.folder
    needed = {file.name for file in oldest.files}
    needed |= {unquote(action["add"]["path"]) for action in later_actions if "add" in action}
    once_committed = set()
    for version in delta_log.available_versions(folder):
        if version <= oldest.version:
            for action in delta_log.read_actions(folder, version):
                once_committed |= {unquote(action[kind]["path"]) for kind in ("add", "remove") if kind in action}

    in_subfolders = [folder / name for name in once_committed - needed if _IN_SUBFOLDER.fullmatch(name)]
    unused = [path for path in in_subfolders if path.is_file()]
    for path in folder.glob(DATA_FILE_GLOB):
        if path.name in needed:
            continue
        is_known = path.name in once_committed or _OUR_FILE_NAME.fullmatch(path.name)
        if is_known or path.stat().modified_at < cutoff.timestamp():
            unused.append(path)
    return unused


def _orphan_quarantine_files(latest: Snapshot, restorable_states: list[LedgerState]) -> list[StoragePath]:
    """The quarantine files of loads that never committed, and of reloads that cannot be restored."""
    load_ids = _quarantine_load_ids(latest.folder)
    if not load_ids:
        return []
    committed = set(latest.ledger.entries().select("load_id").unique().collect().to_series())
    committed |= {state.replay.load_id for state in restorable_states if state.replay}
    return [path for path, load_id in load_ids.items() if load_id not in committed]


def _quarantine_load_ids(folder: StoragePath) -> dict[StoragePath, str]:
    """The id of the load that wrote each quarantine file."""
    matches = {path: _OUR_FILE_NAME.fullmatch(path.name) for path in quarantine_files(folder)}
    return {path: match["load_id"] for path, match in matches.items() if match}


def _delete_files(paths: list[StoragePath]) -> int:
    size = sum(path.stat().size for path in paths)
    for path in paths:
        path.unlink()
    return size
