"""Reads and writes the entries of a table's Delta log.

deltalake reads the log and writes its checkpoints, but it cannot put a new schema, added files, removed files
and the ledger's pointer into one commit. A load needs all four to appear together, so the entry is written here.

Deletes the old part of a Delta log, and takes the values out of the entries that must stay for a claim.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import dropwhile
from pathlib import Path

from dataset_platform.errors import PlatformError
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.delta.actions import DeltaAction, now_milliseconds
from dataset_platform.store.delta.claims import VersionClaim, list_claims
from dataset_platform.store.durable import Conflict as Conflict
from dataset_platform.store.durable import create_file, replace_file

APP_ID = "dataset-platform"
LOG_FOLDER = "_delta_log"
CHECKPOINT_INTERVAL = 25
PLACEHOLDER_PROPERTY = "dsp.placeholder"
_ENTRY_NAME = re.compile(r"\d{20}\.json")
PURGED = "dsp.purged"
_RENAME = "dsp.rename"


@dataclass(frozen=True)
class TableRename:
    """A rename in an object store, as the entries that seal the old table and reserve the new one record it."""

    id: str
    old: str
    new: str
    reserved_version: int
    shift: int
    """What the copy adds to each version number, if the new folder has had a table before."""

    @property
    def advice(self) -> str:
        return f"{self.old} is being renamed to {self.new}. To finish that, run: dsp rename {self.old} {self.new}"


@contextmanager
def claim_version(folder: Path, version: int, owner: str, deletes: Iterable[str] = ()) -> Iterator[VersionClaim]:
    """After a storage error or an interruption the claim stays, since a request may still be on its way."""
    claim = VersionClaim(folder, version, owner)
    claim.publish(deletes)
    try:
        yield claim
    except (Conflict, PlatformError):
        claim.release()
        raise
    claim.release()


def commit(
    claim: VersionClaim,
    actions: list[DeltaAction],
    pointer: int | None,
    scratch: Path,
    *,
    rename: TableRename | None = None,
    ends_rename: bool = False,
) -> None:
    """Create the entry of a published claim, or raise Conflict."""
    folder, version = claim.table_folder, claim.version
    if latest_version(folder) != version - 1:
        raise Conflict
    if not ends_rename and (unfinished := rename_at(folder, version - 1)):
        raise PlatformError(unfinished.advice)
    try:
        create_file(entry_path(folder, version), _entry_bytes(actions, pointer, claim.owner, rename), scratch)
    except FileExistsError:
        if committed_by(folder, version) != claim.owner:  # our own entry may have been purged since it landed
            raise Conflict from None


def start_log(folder: Path, actions: list[DeltaAction], pointer: int | None, owner: str, scratch: Path) -> None:
    """Write version 0 in a new folder that no other writer knows."""
    create_file(entry_path(folder, 0), _entry_bytes(actions, pointer, owner), scratch)


def committed_by(folder: Path, version: int) -> str | None:
    """The id of the load that wrote this version, if one did."""
    load_id: str | None = _first_commit_info(folder, version).get("userMetadata")
    return load_id


def rename_at(folder: Path, version: int) -> TableRename | None:
    """The rename that this version seals or reserves the table for. In a folder, a rename is one step."""
    if not isinstance(folder, ObjectPath) or version < 0:
        return None
    fields = _first_commit_info(folder, version).get(_RENAME)
    return TableRename(**fields) if fields else None


def latest_version(folder: Path) -> int:
    """-1 if there is no log."""
    return max(_entry_versions(folder), default=-1)


def available_versions(folder: Path) -> list[int]:
    """Those that the log still has, oldest first."""

    def is_purged(version: int) -> bool:
        return bool(_first_commit_info(folder, version).get(PURGED))

    return list(dropwhile(is_purged, sorted(_entry_versions(folder))))


def has_table(folder: Path) -> bool:
    """Without opening it, so a damaged table counts."""
    latest = latest_version(folder)
    if latest < 0:
        return False
    with suppress(ValueError, FileNotFoundError):
        metadata = [action["metaData"] for action in read_actions(folder, latest) if "metaData" in action]
        return not any(PLACEHOLDER_PROPERTY in each["configuration"] for each in metadata)
    return True


def read_actions(folder: Path, version: int) -> list[DeltaAction]:
    return [json.loads(line) for line in entry_path(folder, version).read_bytes().splitlines() if line.strip()]


def actions_unless_ours(folder: Path, version: int) -> list[DeltaAction] | None:
    """None for an entry that moved the ledger's pointer, which is its last action."""
    lines = [line for line in entry_path(folder, version).read_bytes().splitlines() if line.strip()]
    if lines and json.loads(lines[-1]).get("txn", {}).get("appId") == APP_ID:
        return None
    return [json.loads(line) for line in lines]


def commit_info(entry: list[DeltaAction]) -> DeltaAction:
    return next((action["commitInfo"] for action in entry if "commitInfo" in action), {})


def committed_at(folder: Path, version: int) -> float:
    milliseconds = commit_info(read_actions(folder, version)).get("timestamp")
    return milliseconds / 1000 if milliseconds else entry_path(folder, version).stat().st_mtime


def _entry_bytes(
    actions: list[DeltaAction], pointer: int | None, owner: str, rename: TableRename | None = None
) -> bytes:
    information = {
        "timestamp": now_milliseconds(),
        "operation": "WRITE",
        "operationParameters": {},
        "userMetadata": owner,
    }
    if rename:
        information[_RENAME] = asdict(rename)
    transaction = [] if pointer is None else [{"txn": {"appId": APP_ID, "version": pointer}}]
    return as_json_lines([{"commitInfo": information}, *actions, *transaction])


def as_json_lines(entry: list[DeltaAction]) -> bytes:
    return "".join(json.dumps(action) + "\n" for action in entry).encode()


def _first_commit_info(folder: Path, version: int) -> DeltaAction:
    """Our own entries start with it. Empty if the entry is missing or damaged."""
    try:
        with entry_path(folder, version).open("rb") as entry:
            return commit_info([json.loads(entry.readline())])
    except (FileNotFoundError, ValueError):
        return {}


def _entry_versions(folder: Path) -> list[int]:
    log = folder / LOG_FOLDER
    try:
        names = [path.name for path in log.files()] if isinstance(log, ObjectPath) else os.listdir(log)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [int(name[:20]) for name in names if _ENTRY_NAME.fullmatch(name)]


def entry_path(folder: Path, version: int) -> Path:
    return folder / LOG_FOLDER / f"{version:020}.json"


def log_files_before(folder: Path, version: int) -> list[Path]:
    """Entries and checkpoints of earlier versions, oldest first."""
    paths = sorted((folder / LOG_FOLDER).glob("*"))
    return [path for path in paths if re.match(r"\d{20}\.", path.name) and int(path.name[:20]) < version]


def purge_log_before(folder: Path, version: int) -> int:
    """Delete the log before a version that has a checkpoint, and return the bytes freed.

    A claimed entry keeps its name, and loses its values. The claims must be listed after the entries.
    """
    paths = log_files_before(folder, version)
    claimed_entries = {entry_path(folder, claim.version) for claim in list_claims(folder)}
    freed = 0
    for path in paths:
        with suppress(FileNotFoundError):
            if path in claimed_entries:
                _strip_entry(path)
            else:
                freed += path.stat().st_size
                path.unlink()
    return freed


def _strip_entry(path: Path) -> None:
    """The file actions stay, so a reader that is replaying the log just now still gets the right files."""
    try:
        entry = [json.loads(line) for line in path.read_bytes().splitlines() if line.strip()]
    except ValueError:  # a damaged table can be dropped
        entry = []
    information = commit_info(entry)
    if information.get(PURGED):
        return
    kept = {name: information[name] for name in ("timestamp", "operation", "userMetadata") if name in information}
    stripped: list[DeltaAction] = [{"commitInfo": kept | {PURGED: True}}]
    for action in entry:
        for kind in ("add", "remove"):
            action.get(kind, {}).pop("stats", None)
        if "commitInfo" not in action:
            stripped.append(action)
    if isinstance(path, ObjectPath):
        with suppress(FileExistsError):  # another purge has stripped or deleted it
            path.put_if(as_json_lines(stripped), path.e_tag)
    else:
        replace_file(path, as_json_lines(stripped), path.parent)
