"""Reads, writes and purges the entries of a table's Delta log.

deltalake reads the log and writes its checkpoints, but it cannot put a new schema, added files, removed files
and the ledger's pointer into one commit. A load needs all four to appear together, so the entry is written here.
"""

import json
import os
import re
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from itertools import dropwhile
from pathlib import Path
from typing import Any

from deltalake import DeltaTable

from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import Columns
from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.data_files import DataFile
from dataset_platform.store.delta_schema import has_naive_timestamp, schema_string
from dataset_platform.store.durable import Conflict as Conflict
from dataset_platform.store.durable import create_file, replace_file
from dataset_platform.store.log_claims import Claim, claims

APP_ID = "dataset-platform"
FOLDER = "_delta_log"
CHECKPOINT_EVERY = 25
PLACEHOLDER_PROPERTY = "dsp.placeholder"
_ENTRY_NAME = re.compile(r"\d{20}\.json")
_PURGED = "dsp.purged"
_RENAME = "dsp.rename"
Action = dict[str, Any]
_NAIVE_TIMESTAMPS = "timestampNtz"
_PLAIN_FEATURES = {_NAIVE_TIMESTAMPS, "appendOnly", "invariants"}
_PROPERTIES = {
    "delta.enableExpiredLogCleanup": "false",  # it would take old versions from a quiet table
    "delta.dataSkippingNumIndexedCols": "-1",  # readers would otherwise ignore statistics past column 32
}


@dataclass(frozen=True)
class Rename:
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


def check_writable(delta: DeltaTable) -> None:
    protocol, metadata = delta.protocol(), delta.metadata()
    features = set(protocol.writer_features or ()) - _PLAIN_FEATURES
    if protocol.min_writer_version not in (1, 2, 7):
        features.add(f"writer version {protocol.min_writer_version}")
    if metadata.partition_columns:
        features.add("partitions")
    if metadata.configuration.get("delta.appendOnly") == "true":
        features.add("appendOnly")
    if features:
        raise PlatformError(f"Another tool gave the table what loads do not support: {', '.join(sorted(features))}.")


def schema_actions(delta: DeltaTable | None, columns: Columns, old_schema: str | None = None) -> list[Action]:
    """The table's properties stay, and so does what other tools have put in the metadata of `old_schema`."""
    actions: list[Action] = []
    if any(has_naive_timestamp(column.stored_type) for column in columns.values()):
        if delta is None or _NAIVE_TIMESTAMPS not in (delta.protocol().reader_features or ()):
            features = {"readerFeatures": [_NAIVE_TIMESTAMPS], "writerFeatures": sorted(_PLAIN_FEATURES)}
            actions.append({"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}})
    elif delta is None:
        actions.append({"protocol": {"minReaderVersion": 1, "minWriterVersion": 2}})
    old = None if delta is None else delta.metadata()
    metadata: Action = {
        "id": old.id if old else str(uuid.uuid4()),
        "name": old.name if old else None,
        "description": old.description if old else None,
        "format": {"provider": "parquet", "options": {}},
        "schemaString": schema_string(columns, old_schema),
        "partitionColumns": [],
        "createdTime": old.created_time if old else _now(),
        "configuration": old.configuration if old else dict(_PROPERTIES),
    }
    return [*actions, {"metaData": metadata}]


def file_actions(added: Iterable[DataFile], removed: Iterable[DataFile], changes_data: bool = True) -> list[Action]:
    def located(file: DataFile) -> Action:
        return {"path": file.name, "size": file.size, "partitionValues": {}, "dataChange": changes_data}

    return [
        *({"remove": {**located(file), "deletionTimestamp": _now(), "extendedFileMetadata": True}} for file in removed),
        *({"add": {**located(file), "modificationTime": _now(), "stats": file.statistics()}} for file in added),
    ]


@contextmanager
def claimed(folder: Path, version: int, owner: str, deletes: Iterable[str] = ()) -> Iterator[Claim]:
    """After a storage error or an interruption the claim stays, since a request may still be on its way."""
    claim = Claim(folder, version, owner)
    claim.publish(deletes)
    try:
        yield claim
    except (Conflict, PlatformError):
        claim.release()
        raise
    claim.release()


def commit(
    claim: Claim,
    actions: list[Action],
    pointer: int | None,
    scratch: Path,
    *,
    rename: Rename | None = None,
    ends_rename: bool = False,
) -> None:
    """Create the entry of a published claim, or raise Conflict."""
    folder, version = claim.table_folder, claim.version
    if latest_version(folder) != version - 1:
        raise Conflict
    if not ends_rename and (unfinished := rename_at(folder, version - 1)):
        raise PlatformError(unfinished.advice)
    try:
        create_file(_entry(folder, version), _entry_bytes(actions, pointer, claim.owner, rename), scratch)
    except FileExistsError:
        if committed_by(folder, version) != claim.owner:  # our own entry may have been purged since it landed
            raise Conflict from None


def start_log(folder: Path, actions: list[Action], pointer: int | None, owner: str, scratch: Path) -> None:
    """Write version 0 in a new folder that no other writer knows."""
    create_file(_entry(folder, 0), _entry_bytes(actions, pointer, owner), scratch)


def committed_by(folder: Path, version: int) -> str | None:
    """The id of the load that wrote this version, if one did."""
    load_id: str | None = _first_commit_info(folder, version).get("userMetadata")
    return load_id


def rename_at(folder: Path, version: int) -> Rename | None:
    """The rename that this version seals or reserves the table for. In a folder, a rename is one step."""
    if not isinstance(folder, ObjectPath) or version < 0:
        return None
    fields = _first_commit_info(folder, version).get(_RENAME)
    return Rename(**fields) if fields else None


def latest_version(folder: Path) -> int:
    """-1 if there is no log."""
    return max(_entry_versions(folder), default=-1)


def versions(folder: Path) -> list[int]:
    """Those that the log still has, oldest first."""

    def is_purged(version: int) -> bool:
        return bool(_first_commit_info(folder, version).get(_PURGED))

    return list(dropwhile(is_purged, sorted(_entry_versions(folder))))


def has_table(folder: Path) -> bool:
    """Without opening it, so a damaged table counts."""
    latest = latest_version(folder)
    if latest < 0:
        return False
    with suppress(ValueError, FileNotFoundError):
        metadata = [action["metaData"] for action in actions(folder, latest) if "metaData" in action]
        return not any(PLACEHOLDER_PROPERTY in each["configuration"] for each in metadata)
    return True


def actions(folder: Path, version: int) -> list[Action]:
    return [json.loads(line) for line in _entry(folder, version).read_bytes().splitlines() if line.strip()]


def actions_unless_ours(folder: Path, version: int) -> list[Action] | None:
    """None for an entry that moved the ledger's pointer, which is its last action."""
    lines = [line for line in _entry(folder, version).read_bytes().splitlines() if line.strip()]
    if lines and json.loads(lines[-1]).get("txn", {}).get("appId") == APP_ID:
        return None
    return [json.loads(line) for line in lines]


def commit_info(entry: list[Action]) -> Action:
    return next((action["commitInfo"] for action in entry if "commitInfo" in action), {})


def committed_at(folder: Path, version: int) -> float:
    milliseconds = commit_info(actions(folder, version)).get("timestamp")
    return milliseconds / 1000 if milliseconds else _entry(folder, version).stat().st_mtime


def files_before(folder: Path, version: int) -> list[Path]:
    """Entries and checkpoints of earlier versions, oldest first."""
    paths = sorted((folder / FOLDER).glob("*"))
    return [path for path in paths if re.match(r"\d{20}\.", path.name) and int(path.name[:20]) < version]


def purge_before(folder: Path, version: int) -> int:
    """Delete the log before a version that has a checkpoint, and return the bytes freed.

    A claimed entry keeps its name, and loses its values. The claims must be listed after the entries.
    """
    paths = files_before(folder, version)
    claimed_entries = {_entry(folder, claim.version) for claim in claims(folder)}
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
    if information.get(_PURGED):
        return
    kept = {name: information[name] for name in ("timestamp", "operation", "userMetadata") if name in information}
    stripped: list[Action] = [{"commitInfo": kept | {_PURGED: True}}]
    for action in entry:
        for kind in ("add", "remove"):
            action.get(kind, {}).pop("stats", None)
        if "commitInfo" not in action:
            stripped.append(action)
    if isinstance(path, ObjectPath):
        with suppress(FileExistsError):  # another purge has stripped or deleted it
            path.put_if(_as_lines(stripped), path.e_tag)
    else:
        replace_file(path, _as_lines(stripped), path.parent)


def _entry_bytes(actions: list[Action], pointer: int | None, owner: str, rename: Rename | None = None) -> bytes:
    information = {"timestamp": _now(), "operation": "WRITE", "operationParameters": {}, "userMetadata": owner}
    if rename:
        information[_RENAME] = asdict(rename)
    transaction = [] if pointer is None else [{"txn": {"appId": APP_ID, "version": pointer}}]
    return _as_lines([{"commitInfo": information}, *actions, *transaction])


def _as_lines(entry: list[Action]) -> bytes:
    return "".join(json.dumps(action) + "\n" for action in entry).encode()


def _first_commit_info(folder: Path, version: int) -> Action:
    """Our own entries start with it. Empty if the entry is missing or damaged."""
    try:
        with _entry(folder, version).open("rb") as entry:
            return commit_info([json.loads(entry.readline())])
    except (FileNotFoundError, ValueError):
        return {}


def _entry_versions(folder: Path) -> list[int]:
    log = folder / FOLDER
    try:
        names = [path.name for path in log.files()] if isinstance(log, ObjectPath) else os.listdir(log)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [int(name[:20]) for name in names if _ENTRY_NAME.fullmatch(name)]


def _entry(folder: Path, version: int) -> Path:
    return folder / FOLDER / f"{version:020}.json"


def _now() -> int:
    return time.time_ns() // 1_000_000
