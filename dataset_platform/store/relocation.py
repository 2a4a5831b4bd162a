"""The empty version that stands for "no table" in an object store, after a drop or a rename.

The next table in the folder goes on from its version number. If the numbers started again, a paused process could
create or delete an entry of the new table.

Drops and renames a table in an object store, where a folder cannot vanish or move in one step.

Each decision is a commit, so no lock is needed, and running it again finishes one that was cut short. A rename:

1. seals the old table, which then takes no more commits;
2. reserves the next version of the new folder's log;
3. copies everything, and unseals the copy;
4. drops the old table.
"""

import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.storage.moving import copy_file
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaAction, schema_actions
from dataset_platform.store.delta.checkpoints import write_checkpoint, write_placeholder_checkpoint
from dataset_platform.store.delta.claims import WORK_FOLDER, list_claims
from dataset_platform.store.delta.delta_log import Conflict, TableRename, log_files_before, purge_log_before
from dataset_platform.store.pending_commit import commit_state
from dataset_platform.store.snapshot import Snapshot


def placeholder_actions() -> list[DeltaAction]:
    actions = schema_actions(None, {})
    actions[-1]["metaData"]["configuration"] |= {delta_log.PLACEHOLDER_PROPERTY: "true"}
    return actions


MAX_ATTEMPTS = 20
_SHARED_NAMES = ("_reports", "_keys")
"""Every table uses some of the same names in these folders. They hold no rows."""


def drop_by_commit(folder: ObjectPath) -> None:
    """Leaves only a placeholder version."""
    for _ in range(MAX_ATTEMPTS):
        latest = delta_log.latest_version(folder)
        rename = delta_log.rename_at(folder, latest)
        if rename and rename.new == folder.name and _is_sealed(folder.with_name(rename.old), rename):
            raise PlatformError(rename.advice)
        with suppress(Conflict):
            return _vacate(folder, latest)
    raise _busy(folder)


def rename_by_copy(old: ObjectPath, new: ObjectPath) -> None:
    for _ in range(MAX_ATTEMPTS):
        with suppress(Conflict):
            return _rename(old, new)
    raise _busy(old)


def _vacate(folder: ObjectPath, latest: int) -> None:
    """Raises Conflict unless `latest` is still the latest version, so none of the listed files is a later table's."""
    files = [path for path in folder.files() if _top(path, folder) != delta_log.LOG_FOLDER and not _guards(path)]
    names = [_name(path, folder) for path in files if _top(path, folder) not in _SHARED_NAMES]
    with delta_log.claim_version(folder, latest + 1, f"drop-{uuid.uuid4().hex}", names) as claim:
        delta_log.commit(claim, placeholder_actions(), None, folder, ends_rename=True)
        write_placeholder_checkpoint(folder, claim.version)
        for path in files:
            path.unlink()
        purge_log_before(folder, claim.version)


def _rename(old: ObjectPath, new: ObjectPath) -> None:
    source = Snapshot(old)
    if source.delta is None:
        _copy_beside_log(old, new, only=_SHARED_NAMES)
        _vacate(old, source.log_version)
        return
    rename = delta_log.rename_at(old, source.version)
    if rename is None:
        _seal(source, new)
        raise Conflict  # go on from the sealed version
    if (rename.old, rename.new) != (old.name, new.name):
        raise PlatformError(rename.advice)
    if not _reserve(new, rename, source):
        _commit(old, source.next_version, [], ends_rename=True)
        raise _taken(new)
    if delta_log.latest_version(new) <= source.version + rename.shift:
        _copy_and_unseal(source, old, new, rename)
    _vacate(old, source.version)


def _seal(source: Snapshot, new: ObjectPath) -> None:
    target = Snapshot(new)
    if target.delta is not None:
        raise _taken(new)
    _refuse_pending_deletes(source.folder, new)
    shift = max(0, target.next_version - delta_log.available_versions(source.folder)[0])
    rename = TableRename(uuid.uuid4().hex, source.folder.name, new.name, target.next_version, shift)
    _commit(source.folder, source.next_version, [], rename=rename)


def _refuse_pending_deletes(old: Path, new: ObjectPath) -> None:
    """Mostly when a table returns to its former id. A killed command cannot be told from a paused one."""
    for claim in list_claims(new):
        if (names := claim.pending_deletes()) and any(_name(path, old) in names for path in old.rglob("*")):
            raise ConfigError(
                f"A drop or rename of {new.name} has not ended, and could delete this table's files there. Choose "
                f"another id or, if that command was killed, delete {claim.path.as_uri()}"
            )


def _reserve(new: ObjectPath, rename: TableRename, source: Snapshot) -> bool:
    """False if another table got there first. The copy overwrites the reservation, but brings the seal before that."""
    with suppress(Conflict):
        _commit(new, rename.reserved_version, placeholder_actions(), rename=rename)
    versions = (rename.reserved_version, source.version + rename.shift)
    if any(delta_log.rename_at(new, version) == rename for version in versions):
        return True
    return Snapshot(new).table_id == source.table_id  # an earlier run has unsealed the copy, and its log was purged


def _copy_and_unseal(source: Snapshot, old: ObjectPath, new: ObjectPath, rename: TableRename) -> None:
    first = delta_log.available_versions(old)[0]
    try:
        _copy_beside_log(old, new)
        log = log_files_before(old, source.next_version)
        for path in sorted(log, reverse=True):  # newest first, so that the copy is sealed from the start
            if (version := int(path.name[:20])) >= first and path.name[20:].startswith((".json", ".checkpoint.")):
                copy_file(path, new / delta_log.LOG_FOLDER / f"{version + rename.shift:020}{path.name[20:]}")
    except FileNotFoundError:  # a clean-up from before the seal took a file, or another run has finished the rename
        raise Conflict from None
    if not _is_sealed(old, rename):
        raise Conflict
    state = source.ledger.state
    changes = {
        "version_shift": state.version_shift + rename.shift,
        "kept_from": max(state.kept_from, first) + rename.shift,
    }
    commit_state(Snapshot(new, source.version + rename.shift), changes, ends_rename=True)
    write_checkpoint(Snapshot(new))


def _copy_beside_log(old: ObjectPath, new: ObjectPath, only: tuple[str, ...] | None = None) -> None:
    for path in list(old.files()):
        top = _top(path, old)
        if top not in (delta_log.LOG_FOLDER, WORK_FOLDER) and (only is None or top in only) and not _guards(path):
            copy_file(path, new / _name(path, old))


def _commit(folder: Path, version: int, actions: list[DeltaAction], **options: Any) -> None:
    with delta_log.claim_version(folder, version, f"rename-{uuid.uuid4().hex}") as claim:
        delta_log.commit(claim, actions, None, folder, **options)


def _is_sealed(folder: Path, rename: TableRename) -> bool:
    return delta_log.rename_at(folder, delta_log.latest_version(folder)) == rename


def _guards(path: Path) -> bool:
    """Locks and claims belong to running processes, which remove them."""
    return path.suffix in (".lock", ".claim")


def _name(path: Path, folder: Path) -> str:
    return "/".join(path.parts[len(folder.parts) :])


def _top(path: Path, folder: Path) -> str:
    return path.parts[len(folder.parts)]


def _taken(new: Path) -> ConfigError:
    return ConfigError(f"There is a table {new.name} already.")


def _busy(folder: Path) -> PlatformError:
    return PlatformError(f"Other writers changed {folder.name} during each of {MAX_ATTEMPTS} attempts. Run it again.")
