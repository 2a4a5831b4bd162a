"""Drops and renames a table in an object store, where a folder cannot vanish or move in one step.

Each decision is a commit, so no lock is needed, and running the command again finishes an interrupted one. A rename:

1. seals the old table, which then accepts no more commits;
2. reserves the next version in the new folder's log;
3. copies everything, and unseals the copy;
4. drops the old table.
"""

import uuid
from contextlib import suppress

from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction, DeltaOperation, placeholder_actions
from dataset_platform.store.delta.checkpoints import write_checkpoint, write_placeholder_checkpoint
from dataset_platform.store.delta.claims import WORK_FOLDER, list_claims
from dataset_platform.store.delta.delta_log import LOG_FOLDER, VERSION_DIGITS, CommitConflict, TableRename
from dataset_platform.store.pending_commit import commit_bookkeeping
from dataset_platform.store.snapshot import Snapshot

MAX_ATTEMPTS = 20
_FOLDERS_WITH_FIXED_NAMES = ("_reports", "_keys")
"""Every table uses some of the same file names in these folders. They hold no rows."""
_DROP = DeltaOperation("DROP TABLE")
_RENAME = DeltaOperation("RENAME TABLE")


def drop_by_commit(folder: StoragePath) -> None:
    """Delete a table, leaving only a placeholder version in its log."""
    for _ in range(MAX_ATTEMPTS):
        latest_version = delta_log.latest_version(folder)
        rename = delta_log.rename_at(folder, latest_version)
        if rename and rename.new == folder.name and _is_sealed(folder.with_name(rename.old), rename):
            raise rename.error()
        with suppress(CommitConflict):
            _drop(folder, latest_version)
            return
    raise _too_many_conflicts(folder)


def rename_by_copy(old: StoragePath, new: StoragePath) -> None:
    """Move a table with its history and backups to another folder of the same storage."""
    for _ in range(MAX_ATTEMPTS):
        with suppress(CommitConflict):
            _rename(old, new)
            return
    raise _too_many_conflicts(old)


def _drop(folder: StoragePath, latest_version: int) -> None:
    """Raises `CommitConflict` unless that version is still the latest, so no listed file belongs to a later table."""
    files = [
        path for path in folder.list_files() if _top_folder(path, folder) != LOG_FOLDER and not _is_lock_or_claim(path)
    ]
    names = [path.relative_to(folder) for path in files if _top_folder(path, folder) not in _FOLDERS_WITH_FIXED_NAMES]
    with delta_log.claim_version(folder, latest_version + 1, f"drop-{uuid.uuid4().hex}", deletes=names) as claim:
        delta_log.commit(claim, _DROP, placeholder_actions(), ends_rename=True)
        write_placeholder_checkpoint(folder, claim.version)
        for path in files:
            path.unlink()
        delta_log.purge_log_before(folder, claim.version)


def _rename(old: StoragePath, new: StoragePath) -> None:
    source = Snapshot(old)
    if source.delta is None:
        _copy_all_but_log(old, new, only=_FOLDERS_WITH_FIXED_NAMES)
        _drop(old, source.log_version)
        return
    rename = delta_log.rename_at(old, source.version)
    if rename is None:
        _seal(source, new)
        raise CommitConflict  # the next attempt continues from the sealed version
    if (rename.old, rename.new) != (old.name, new.name):
        raise rename.error()
    if not _reserve(new, rename, source):
        _commit_rename_step(old, source.next_version, [], rename=None)
        raise _name_taken(new)
    if delta_log.latest_version(new) <= source.version + rename.shift:
        _copy_and_unseal(source, new, rename)
    _drop(old, source.version)


def _seal(source: Snapshot, new: StoragePath) -> None:
    target = Snapshot(new)
    if target.delta is not None:
        raise _name_taken(new)
    _raise_on_pending_deletes(source.folder, new)
    shift = max(0, target.next_version - delta_log.available_versions(source.folder)[0])
    rename = TableRename(uuid.uuid4().hex, source.folder.name, new.name, target.next_version, shift)
    _commit_rename_step(source.folder, source.next_version, [], rename)


def _raise_on_pending_deletes(old: StoragePath, new: StoragePath) -> None:
    """This matters when a table returns to its former id. A killed command cannot be told from a paused one."""
    for claim in list_claims(new):
        names = claim.pending_deletes()
        if names and any(path.relative_to(old) in names for path in old.list_files()):
            raise ConfigError(
                f"A drop or rename of {new.name} has not ended, and could delete this table's files there. Choose "
                f"another id or, if that command was killed, delete {claim.path.as_uri()}"
            )


def _reserve(new: StoragePath, rename: TableRename, source: Snapshot) -> bool:
    """False if another table got there first. The copy overwrites the reservation, but brings the seal before that."""
    with suppress(CommitConflict):
        _commit_rename_step(new, rename.reserved_version, placeholder_actions(), rename)
    versions = (rename.reserved_version, source.version + rename.shift)
    if any(delta_log.rename_at(new, version) == rename for version in versions):
        return True
    return Snapshot(new).table_id == source.table_id  # an earlier run has unsealed the copy, and its log was purged


def _copy_and_unseal(source: Snapshot, new: StoragePath, rename: TableRename) -> None:
    old = source.folder
    first_version = delta_log.available_versions(old)[0]
    try:
        _copy_all_but_log(old, new)
        # Newest first, so that the copy is sealed from the start.
        for path in reversed(delta_log.log_files_before(old, source.next_version)):
            version = int(path.name[:VERSION_DIGITS])
            ending = path.name[VERSION_DIGITS:]
            if version >= first_version and ending.startswith((".json", ".checkpoint.")):
                path.copy_to(new / LOG_FOLDER / f"{version + rename.shift:020}{ending}")
    except FileNotFoundError:  # a vacuum from before the seal deleted a file, or another run has finished the rename
        raise CommitConflict from None
    if not _is_sealed(old, rename):
        raise CommitConflict
    kept_from = max(source.ledger.state.kept_from, first_version) + rename.shift
    commit_bookkeeping(Snapshot(new, source.version + rename.shift), _RENAME, kept_from=kept_from, rename=rename)
    write_checkpoint(Snapshot(new))


def _copy_all_but_log(old: StoragePath, new: StoragePath, only: tuple[str, ...] | None = None) -> None:
    for path in list(old.list_files()):
        top_folder = _top_folder(path, old)
        is_wanted = top_folder not in (LOG_FOLDER, WORK_FOLDER) and (only is None or top_folder in only)
        if is_wanted and not _is_lock_or_claim(path):
            path.copy_to(new / path.relative_to(old))


def _commit_rename_step(
    folder: StoragePath, version: int, actions: list[DeltaAction], rename: TableRename | None
) -> None:
    """Seal or reserve the table for `rename` or, without one, unseal it."""
    with delta_log.claim_version(folder, version, f"rename-{uuid.uuid4().hex}") as claim:
        delta_log.commit(claim, _RENAME, actions, rename=rename, ends_rename=rename is None)


def _is_sealed(folder: StoragePath, rename: TableRename) -> bool:
    return delta_log.rename_at(folder, delta_log.latest_version(folder)) == rename


def _is_lock_or_claim(path: StoragePath) -> bool:
    """These belong to running processes, which remove them."""
    return path.suffix in (".lock", ".claim")


def _top_folder(path: StoragePath, table_folder: StoragePath) -> str:
    return path.relative_to(table_folder).partition("/")[0]


def _name_taken(new: StoragePath) -> ConfigError:
    return ConfigError(f"There is a table {new.name} already.")


def _too_many_conflicts(folder: StoragePath) -> PlatformError:
    return PlatformError(f"Other writers changed {folder.name} during each of {MAX_ATTEMPTS} attempts. Run it again.")
