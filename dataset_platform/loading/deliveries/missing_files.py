"""Whether the files that a union is about to lose have really been removed. A listing can lack a file that is there."""

import json
import posixpath
import re
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import polars as pl

from dataset_platform.errors import PlatformError, Rejected
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.sources.files.folder import UnreadablePath
from dataset_platform.sources.files.source_file import DROPZONE, is_temporary_name, printable_name
from dataset_platform.sources.files.watched_folder import WatchedFolder
from dataset_platform.store.ledger.ledger import Ledger, LedgerEntry

ABANDONED_SECONDS = 3600


class _Names(NamedTuple):
    raw: dict[str, str]
    """Those in a folder, by how the ledger spells them."""
    temporary: list[str]


def awaited_files(watched: WatchedFiles, ledger: Ledger, folder: WatchedFolder) -> list[str]:
    """The table's files that are not listed, but may be about to come back. Raises unless the others are gone."""
    listed, leaving = {(file.place, file.name) for file in watched.listing.files}, _leaving(watched, ledger)
    missing = [entry.name for entry in leaving if (entry.place, entry.name) not in listed]
    if missing and folder.is_changing():
        return missing
    for entry in leaving:
        _check_came_from(folder, entry, is_listed=(entry.place, entry.name) in listed)
    names_in = cache(partial(_names_in, folder))
    return [name for name in missing if _is_awaited(name, folder, names_in)]


def _leaving(watched: WatchedFiles, ledger: Ledger) -> list[LedgerEntry]:
    """The watched files whose rows are in the table and in no listed file, under the names that they last had."""
    known = watched.known(ledger)
    entries = ledger.live_entries().filter(pl.col("place").is_not_null(), pl.col("rows") > 0)
    entries = entries.filter(~pl.col("sha256").is_in(list(known.values())))
    hashes, sizes = set(entries["sha256"]), set(entries["size"])
    for file in (file for file in watched.listing.files if file.size in sizes and file not in known):
        with suppress(OSError, Rejected):  # its load will say what is wrong with it
            hashes.discard(file.sha256)
    sightings = (
        ledger.find_entries(pl.col("sha256").is_in(list(hashes)) & pl.col("place").is_not_null()) if hashes else []
    )
    in_folder_last = sorted(sightings, key=lambda entry: entry.place != DROPZONE)
    last_load = {entry.sha256: entry.load_id for entry in in_folder_last}
    return [entry for entry in sightings if entry.load_id == last_load[entry.sha256]]


def _check_came_from(folder: WatchedFolder, entry: LedgerEntry, is_listed: bool) -> None:
    """The platform itself may have moved or deleted a file that was not loaded as a part of this union."""
    if entry.mode != "replace":
        came = f"was loaded in mode {entry.mode}"
    elif entry.place == DROPZONE:
        came = "" if is_listed else "came by the dropzone"
    else:
        is_own = entry.place == folder.place and json.loads(entry.options).get("origin") in (None, folder.origin)
        came = "" if is_own else "came from another connection or path"
    if came:
        raise _doubt(entry.name, f"{came}, and is not among the folder's files", "Put it there")


def _names_in(folder: WatchedFolder, inside: str) -> _Names:
    raw = {printable_name(name): name for name in folder.names(inside)}
    return _Names(raw, sorted(filter(is_temporary_name, raw)))


def _is_awaited(name: str, folder: WatchedFolder, names_in: Callable[[str], _Names]) -> bool:
    inside, part = _first_absent_part(name, names_in)
    names, temporaries = names_in(inside)
    for temporary in (each for each in temporaries if _stands_for(each, part)):
        if (changed_ns := folder.changed_ns(posixpath.join(inside, names[temporary]))) is not None:
            if abs(time.time() - changed_ns / 1e9) > ABANDONED_SECONDS:
                path = posixpath.join(printable_name(inside), temporary)
                raise _doubt(name, f"is missing, and {path} looks like an unfinished upload", "Finish it")
            return True
    if inside and len(temporaries) == len(names):
        reason = f'is missing, and folder "{printable_name(inside)}" is empty, as a missing mount would be'
        raise _doubt(name, reason, "Mount or remove that folder")
    return False


def _first_absent_part(name: str, names_in: Callable[[str], _Names]) -> tuple[str, str]:
    """The last folder on the file's path that is there, and what it lacks."""
    inside = ""
    with suppress(UnreadablePath):
        for part in name.split("/"):
            if part not in names_in(inside).raw:
                return inside, part
            inside = posixpath.join(inside, names_in(inside).raw[part])
    reason = "is still there, but cannot be read, or source.pattern, exclude or subfolders now leaves it out"
    raise _doubt(name, reason, "Mend that")


def _stands_for(temporary: str, name: str) -> bool:
    """As a.csv.part, a.tmp, .a.csv.Xy12, .in.a.csv. and ~$a.csv do for a.csv. An editor's a.csv~ outlives its file."""
    whole, stem = re.escape(name), re.escape(posixpath.splitext(name)[0])
    pattern = rf"(?:[.~].*[.~$]|[.~$]*){whole}(?:\..*)?|[.~$]*{stem}\.[^.]*"
    return re.fullmatch(pattern, temporary, re.IGNORECASE) is not None and not temporary.endswith("~")


def _doubt(name: str, reason: str, fix: str) -> PlatformError:
    return PlatformError(f"{name} {reason}. {fix}, or take its rows out of the table with refresh --full.")
