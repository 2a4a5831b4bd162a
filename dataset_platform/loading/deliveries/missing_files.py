"""Checks that the files which a union is about to lose have really been removed from their folder.

With `select: all`, a file that leaves the folder takes its rows out of the table. But a listing can also lack a file
that is being replaced, that cannot be read, or whose mount is missing.
"""

import json
import posixpath
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

import polars as pl

from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import Advice, PlatformError, Rejected
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.sources.files.folder import UnreadablePath
from dataset_platform.sources.files.source_file import DROPZONE, is_temporary_name, printable_name
from dataset_platform.sources.files.watched_folder import WatchedFolder
from dataset_platform.store.ledger.ledger import Ledger, LedgerEntry

ABANDONED_SECONDS = 3600
"""An upload whose temporary file has not changed for so long counts as abandoned."""

_ListFolder = Callable[[str], tuple[dict[str, str], list[str]]]


def awaited_files(watched: WatchedFiles, ledger: Ledger, folder: WatchedFolder) -> list[str]:
    """The table's files that are not listed, but may be about to come back.

    Raises PlatformError if it is uncertain whether one of the others was removed on purpose.
    """
    listed = {(file.place, file.name) for file in watched.listing.files}
    to_remove = _entries_to_remove(watched, ledger)
    missing = [entry.name for entry in to_remove if (entry.place, entry.name) not in listed]
    if missing and folder.is_changing():
        return missing
    for entry in to_remove:
        _check_came_from(folder, entry, is_listed=(entry.place, entry.name) in listed)
    list_folder = cache(partial(_list_folder, folder))
    return [name for name in missing if _is_being_uploaded(name, folder, list_folder)]


def _entries_to_remove(watched: WatchedFiles, ledger: Ledger) -> list[LedgerEntry]:
    """The watched files whose rows are in the table but in no listed file, under the names that they last had."""
    unchanged = watched.unchanged_files(ledger)
    entries = ledger.live_entries().filter(pl.col("place").is_not_null(), pl.col("rows") > 0)
    entries = entries.filter(~pl.col("sha256").is_in(list(unchanged.values())))
    hashes = set(entries["sha256"])
    sizes = set(entries["size"])
    for file in watched.listing.files:
        if file.size in sizes and file not in unchanged:  # it may only have been renamed or touched
            with suppress(OSError, Rejected):  # its load will say what is wrong with it
                hashes.discard(file.sha256)
    if not hashes:
        return []
    watched_entries = ledger.find_entries(pl.col("sha256").is_in(list(hashes)) & pl.col("place").is_not_null())
    dropzone_first = sorted(watched_entries, key=lambda entry: entry.place != DROPZONE)
    last_load_by_hash = {entry.sha256: entry.load_id for entry in dropzone_first}
    return [entry for entry in watched_entries if entry.load_id == last_load_by_hash[entry.sha256]]


def _check_came_from(folder: WatchedFolder, entry: LedgerEntry, *, is_listed: bool) -> None:
    """The platform itself may have moved or deleted a file that was not loaded as a part of this union."""
    if not LOAD_MODES[entry.mode].replaces:
        origin = f"was loaded in mode {entry.mode}"
    elif entry.place == DROPZONE:
        if is_listed:
            return
        origin = "came by the dropzone"
    elif entry.place == folder.place and json.loads(entry.options).get("origin") in (None, folder.origin):
        return
    else:
        origin = "came from another connection or path"
    raise _uncertain_removal(entry.name, f"{origin}, and is not among the folder's files", "Put it there")


def _list_folder(folder: WatchedFolder, subfolder: str) -> tuple[dict[str, str], list[str]]:
    """The real names in a subfolder by the ledger's spelling of them, and the temporary ones in that spelling."""
    names = {printable_name(name): name for name in folder.names(subfolder)}
    return names, sorted(filter(is_temporary_name, names))


def _is_being_uploaded(path: str, folder: WatchedFolder, list_folder: _ListFolder) -> bool:
    """Whether a temporary file stands where the missing file was. Raises if the removal is uncertain."""
    subfolder, missing_name = _first_missing_part(path, list_folder)
    names, temporary_names = list_folder(subfolder)
    for temporary in temporary_names:
        if not _is_temporary_for(temporary, missing_name):
            continue
        changed_ns = folder.changed_ns(posixpath.join(subfolder, names[temporary]))
        if changed_ns is None:
            continue
        if abs(time.time() - changed_ns / 1e9) > ABANDONED_SECONDS:
            upload = posixpath.join(printable_name(subfolder), temporary)
            raise _uncertain_removal(path, f"is missing, and {upload} looks like an unfinished upload", "Finish it")
        return True
    if subfolder and len(temporary_names) == len(names):
        reason = f'is missing, and folder "{printable_name(subfolder)}" is empty, as a missing mount would be'
        raise _uncertain_removal(path, reason, "Mount or remove that folder")
    return False


def _first_missing_part(path: str, list_folder: _ListFolder) -> tuple[str, str]:
    """The last folder on the file's path that exists, and the name that it lacks."""
    subfolder = ""
    with suppress(UnreadablePath):
        for part in path.split("/"):
            names, _ = list_folder(subfolder)
            if part not in names:
                return subfolder, part
            subfolder = posixpath.join(subfolder, names[part])
    reason = "is still there, but cannot be read, or source.pattern, exclude or subfolders now leaves it out"
    raise _uncertain_removal(path, reason, "Fix that")


def _is_temporary_for(temporary: str, name: str) -> bool:
    """As a.csv.part, a.tmp, .a.csv.Xy12, .in.a.csv. and ~$a.csv are for a.csv. An editor's a.csv~ outlives its file."""
    whole = re.escape(name)
    stem = re.escape(posixpath.splitext(name)[0])
    pattern = rf"(?:[.~].*[.~$]|[.~$]*){whole}(?:\..*)?|[.~$]*{stem}\.[^.]*"
    return re.fullmatch(pattern, temporary, re.IGNORECASE) is not None and not temporary.endswith("~")


def _uncertain_removal(name: str, reason: str, fix: str) -> PlatformError:
    return PlatformError(f"{name} {reason}. {fix}.", advice=[Advice("full", "To take its rows out of the table")])
