"""Reads, writes and purges the entries of a table's Delta transaction log.

deltalake reads tables and writes their checkpoints. But it cannot put a new schema, added files, removed files and the
ledger's pointer into one commit. A load needs all four to appear together, so entries are written here.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import dropwhile

from dataset_platform import log
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.storage.path import Scratch, StoragePath
from dataset_platform.store.delta.actions import PLACEHOLDER_PROPERTY, DeltaAction, DeltaOperation, commit_info_action
from dataset_platform.store.delta.claims import VersionClaim, list_claims

LOG_FOLDER = "_delta_log"
APP_ID = "dataset-platform"
"""Our Delta app transaction. Its version is the pointer to the ledger's state."""
LAST_CHECKPOINT = "_last_checkpoint"
CHECKPOINT_INTERVAL = 25
OBJECT_STORE_CHECKPOINT_INTERVAL = 5
"""There, each entry since the last checkpoint costs every reader a request."""
VERSION_DIGITS = 20
"""The name of every file in the log starts with its version, padded to this width."""
_ENTRY_NAME = re.compile(r"\d{20}\.json")
_VERSIONED_NAME = re.compile(r"\d{20}\.")
_PURGED_KEY = "dsp.purged"
_RENAME_KEY = "dsp.rename"
_KEPT_BY_PURGE = ("timestamp", "operation", "engineInfo", "userMetadata")


class CommitConflict(Exception):
    """Another writer came first. The change must start again from the table's latest version."""


@dataclass(frozen=True)
class TableRename:
    """An unfinished rename in an object store, as recorded in the logs of the old and the new table."""

    id: str
    old: str
    new: str
    reserved_version: int
    shift: int
    """What the copy adds to each version number, if the new folder has had a table before."""

    def error(self) -> PlatformError:
        """The refusal of any other change while the rename is unfinished."""
        advice = [Advice("command", "To finish that", f"run dsp rename {self.old} {self.new}")]
        return PlatformError(f"{self.old} is being renamed to {self.new}.", advice=advice)


# Writing


@contextmanager
def claim_version(folder: StoragePath, version: int, owner: str, deletes: Iterable[str] = ()) -> Iterator[VersionClaim]:
    """After a storage error or an interruption the claim stays, since a request may still be on its way."""
    claim = VersionClaim(folder, version, owner)
    claim.publish(deletes)
    try:
        yield claim
    except (CommitConflict, PlatformError):
        claim.release()
        raise
    claim.release()


def commit(
    claim: VersionClaim,
    operation: DeltaOperation,
    actions: list[DeltaAction],
    pointer: int | None = None,
    scratch: Scratch = None,
    *,
    rename: TableRename | None = None,
    ends_rename: bool = False,
) -> None:
    """Create the log entry for a published claim, or raise `CommitConflict`. `pointer` names the ledger's new state.

    An entry with a `rename` seals the table: only a commit with `ends_rename` can follow it.
    """
    folder = claim.table_folder
    version = claim.version
    if max(entry_versions(log_files_since(folder, version - 1)), default=-1) != version - 1:
        raise CommitConflict
    if not ends_rename and (unfinished := rename_at(folder, version - 1)):
        raise unfinished.error()
    try:
        entry_path(folder, version).create(_build_entry(operation, actions, pointer, claim.owner, rename), scratch)
    except FileExistsError:
        if committed_by(folder, version) != claim.owner:  # our own entry may have been purged since it was created
            raise CommitConflict from None
    log.debug("committed", table=folder.name, version=version, operation=operation.name)


def start_log(
    folder: StoragePath,
    operation: DeltaOperation,
    actions: list[DeltaAction],
    pointer: int | None,
    owner: str,
    scratch: Scratch = None,
) -> None:
    """Write version 0 in a new folder that no other writer knows."""
    entry_path(folder, 0).create(_build_entry(operation, actions, pointer, owner), scratch)


def _build_entry(
    operation: DeltaOperation,
    actions: list[DeltaAction],
    pointer: int | None,
    owner: str,
    rename: TableRename | None = None,
) -> bytes:
    """The readers below rely on the order: the commit information comes first, and the app transaction last."""
    entry = [commit_info_action(operation, owner), *actions]
    if rename:
        entry[0]["commitInfo"][_RENAME_KEY] = asdict(rename)
    if pointer is not None:
        entry.append({"txn": {"appId": APP_ID, "version": pointer}})
    return _to_json_lines(entry)


def _to_json_lines(entry: list[DeltaAction]) -> bytes:
    return "".join(json.dumps(action) + "\n" for action in entry).encode()


# Reading


def entry_path(folder: StoragePath, version: int) -> StoragePath:
    return folder / LOG_FOLDER / f"{version:020}.json"


def checkpoint_path(folder: StoragePath, version: int) -> StoragePath:
    return folder / LOG_FOLDER / f"{version:020}.checkpoint.parquet"


def checkpoint_interval(folder: StoragePath) -> int:
    return CHECKPOINT_INTERVAL if folder.local_path else OBJECT_STORE_CHECKPOINT_INTERVAL


def version_of(log_file: StoragePath) -> int:
    return int(log_file.name[:VERSION_DIGITS])


def entry_versions(log_files: Iterable[StoragePath]) -> list[int]:
    return [version_of(path) for path in log_files if _ENTRY_NAME.fullmatch(path.name)]


def log_files_since(folder: StoragePath, version: int) -> list[StoragePath]:
    """The entries and checkpoints of a version and of all later ones. Earlier ones may be among them."""
    paths = (folder / LOG_FOLDER).list_files(after=f"{version:020}" if version > 0 else None)
    return [path for path in paths if _VERSIONED_NAME.match(path.name)]


def recent_log_files(folder: StoragePath) -> list[StoragePath]:
    """At least the entries and checkpoints since the last checkpoint. An object store lists only 1,000 per request."""
    if not folder.local_path:
        with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            version = int(json.loads((folder / LOG_FOLDER / LAST_CHECKPOINT).read_bytes())["version"])
            paths = log_files_since(folder, version)
            if entry_versions(paths):
                return paths
    return log_files_since(folder, 0)


def latest_version(folder: StoragePath) -> int:
    """-1 if there is no log."""
    return max(entry_versions(recent_log_files(folder)), default=-1)


def available_versions(folder: StoragePath) -> list[int]:
    """The versions that have not been purged, oldest first."""

    def is_purged(version: int) -> bool:
        return bool(_leading_commit_info(folder, version).get(_PURGED_KEY))

    return list(dropwhile(is_purged, sorted(entry_versions(log_files_since(folder, 0)))))


def has_table(folder: StoragePath) -> bool:
    """Whether the log holds a table and not just a placeholder. A damaged table counts, since it is not opened."""
    latest = latest_version(folder)
    if latest < 0:
        return False
    with suppress(ValueError, FileNotFoundError):
        for action in read_actions(folder, latest):
            if "metaData" in action and PLACEHOLDER_PROPERTY in action["metaData"]["configuration"]:
                return False
    return True


def read_actions(folder: StoragePath, version: int) -> list[DeltaAction]:
    return [json.loads(line) for line in _read_lines(folder, version)]


def external_actions(entry: bytes) -> list[DeltaAction] | None:
    """The actions of another tool's entry. None for one of ours, of which only the last line is parsed."""
    lines = _split_lines(entry)
    if lines and ledger_pointer(json.loads(lines[-1])) is not None:
        return None
    return [json.loads(line) for line in lines]


def ledger_pointer(action: DeltaAction) -> int | None:
    """The pointer that the action sets, if it is our app transaction."""
    transaction = action.get("txn", {})
    return int(transaction["version"]) if transaction.get("appId") == APP_ID else None


def commit_info(entry: list[DeltaAction]) -> DeltaAction:
    return next((action["commitInfo"] for action in entry if "commitInfo" in action), {})


def committed_at(folder: StoragePath, version: int) -> float:
    """In seconds since 1970."""
    milliseconds = commit_info(read_actions(folder, version)).get("timestamp")
    return milliseconds / 1000 if milliseconds else entry_path(folder, version).stat().modified_at


def committed_by(folder: StoragePath, version: int) -> str | None:
    """The id of the load that wrote this version, if one did."""
    load_id: str | None = _leading_commit_info(folder, version).get("userMetadata")
    return load_id


def rename_at(folder: StoragePath, version: int) -> TableRename | None:
    """The rename for which this version seals or reserves the table. A local folder is renamed in one step instead."""
    if folder.local_path or version < 0:
        return None
    fields = _leading_commit_info(folder, version).get(_RENAME_KEY)
    return TableRename(**fields) if fields else None


def _read_lines(folder: StoragePath, version: int) -> list[bytes]:
    return _split_lines(entry_path(folder, version).read_bytes())


def _split_lines(entry: bytes) -> list[bytes]:
    return [line for line in entry.splitlines() if line.strip()]


def _leading_commit_info(folder: StoragePath, version: int) -> DeltaAction:
    """The commit information of one of our entries. Empty if the entry is missing or damaged."""
    try:
        return commit_info([json.loads(line) for line in _read_lines(folder, version)[:1]])
    except (FileNotFoundError, ValueError):
        return {}


# Purging


def log_files_before(folder: StoragePath, version: int) -> list[StoragePath]:
    """The entries and checkpoints of earlier versions, oldest first."""
    paths = sorted((folder / LOG_FOLDER).glob("*"))
    return [path for path in paths if _VERSIONED_NAME.match(path.name) and version_of(path) < version]


def purge_log_before(folder: StoragePath, version: int) -> int:
    """Delete the log before a version that has a checkpoint. Returns the bytes freed.

    A claimed entry must keep its name, so it only loses its values. The claims must be listed after the entries.
    """
    paths = log_files_before(folder, version)
    claimed_versions = {entry_path(folder, claim.version): claim.version for claim in list_claims(folder)}
    freed_bytes = 0
    for path in paths:
        with suppress(FileNotFoundError):
            if path in claimed_versions:
                _redact_entry(folder, claimed_versions[path], path)
            else:
                freed_bytes += path.stat().size
                path.unlink()
    return freed_bytes


def _redact_entry(folder: StoragePath, version: int, listed_path: StoragePath) -> None:
    """Remove an entry's statistics. Its file actions stay, for a reader that is replaying the log just now."""
    try:
        entry = read_actions(folder, version)
    except ValueError:  # a damaged table can still be dropped
        entry = []
    old_info = commit_info(entry)
    if old_info.get(_PURGED_KEY):
        return
    new_info = {name: old_info[name] for name in _KEPT_BY_PURGE if name in old_info}
    redacted: list[DeltaAction] = [{"commitInfo": new_info | {_PURGED_KEY: True}}]
    for action in entry:
        for kind in ("add", "remove"):
            action.get(kind, {}).pop("stats", None)
        if "commitInfo" not in action:
            redacted.append(action)
    with suppress(FileExistsError):  # another purge has redacted or deleted it
        listed_path.write_if_unchanged(_to_json_lines(redacted))
