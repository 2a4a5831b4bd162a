"""Deletes the old part of a Delta log, and takes the values out of the entries that must stay for a claim."""

import json
import re
from contextlib import suppress
from pathlib import Path

from dataset_platform.storage.object_path import ObjectPath
from dataset_platform.store.delta_actions import DeltaAction
from dataset_platform.store.delta_log import LOG_FOLDER, PURGED, as_json_lines, commit_info, entry_path
from dataset_platform.store.durable import replace_file
from dataset_platform.store.log_claims import list_claims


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
