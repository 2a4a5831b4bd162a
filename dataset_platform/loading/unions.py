"""Whether the files that a union is about to lose have really been removed. A listing can lack a file that is there."""

import posixpath
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache

import polars as pl

from dataset_platform.errors import PlatformError, Rejected
from dataset_platform.loading.watched import Watched
from dataset_platform.sources.files import DROPZONE, is_unfinished
from dataset_platform.sources.folders.watched_folder import WatchedFolder
from dataset_platform.store.ledger import Entry, Ledger

ABANDONED_SECONDS = 3600


def awaited_files(watched: Watched, ledger: Ledger, folder: WatchedFolder) -> list[str]:
    """The table's files that are not listed, but may be about to come back. Raises unless the others are gone."""
    if not (missing := _missing(watched, ledger)):
        return []
    if folder.is_changing():
        return [entry.name for entry in missing]
    names_in = cache(lambda inside: frozenset(folder.names(inside)))
    temporary_in = cache(lambda inside: sorted(filter(is_unfinished, names_in(inside))))
    awaited = []
    for entry in missing:
        _check_came_from(folder, entry)
        inside, part = _first_absent_part(entry.name, names_in)
        for name in temporary_in(inside):
            if _stands_for(name, part) and (upload := folder.look(path := posixpath.join(inside, name))):
                if time.time() - upload.modified_ns / 1e9 > ABANDONED_SECONDS:
                    raise _doubt(entry.name, f"is missing, and {path} looks like an unfinished upload", "Finish it")
                awaited.append(entry.name)
                break
    return awaited


def _missing(watched: Watched, ledger: Ledger) -> list[Entry]:
    """The watched files that have rows in the table, and are listed neither by name nor as a copy."""
    files, known = watched.listing.files, watched.known(ledger)
    is_listed = pl.col("name").is_in([file.name for file in files])
    entries = ledger.live_entries().filter(pl.col("place").is_not_null(), pl.col("rows") > 0, ~is_listed)
    hashes, sizes = set(known.values()), set(entries["size"])
    for file in (file for file in files if file.size in sizes and file not in known):
        with suppress(OSError, Rejected):  # its load will say what is wrong with it
            hashes.add(file.sha256)
    return [Entry(**row) for row in entries.iter_rows(named=True) if row["sha256"] not in hashes]


def _check_came_from(folder: WatchedFolder, entry: Entry) -> None:
    """The platform itself may have moved or deleted a file that was not loaded as a part of this union."""
    if entry.place == DROPZONE:
        came = "came by the dropzone"
    elif entry.place != folder.place:
        came = "came from another connection or path"
    elif entry.mode != "replace":
        came = f"was loaded in mode {entry.mode}"
    else:
        return
    raise _doubt(entry.name, f"{came}, and is not among the folder's files", "Put it there")


def _first_absent_part(name: str, names_in: Callable[[str], frozenset[str]]) -> tuple[str, str]:
    """The last folder on the file's path that is there, and what it lacks."""
    inside = ""
    for part in name.split("/"):
        if inside and not names_in(inside):
            reason = f'is missing, and folder "{inside}" is empty, as a missing mount would be'
            raise _doubt(name, reason, "Mount or remove that folder")
        if part not in names_in(inside):
            return inside, part
        inside = posixpath.join(inside, part)
    reason = "is still there, but cannot be read, or source.pattern, exclude or subfolders now leaves it out"
    raise _doubt(name, reason, "Mend that")


def _stands_for(temporary: str, name: str) -> bool:
    """As a.csv.part, a.tmp, .a.csv.Xy12 and ~$a.csv do for a.csv. An editor's a.csv~ outlives its file."""
    bare = temporary.lstrip(".~$")
    is_namesake = f"{bare}.".startswith(f"{name}.") or posixpath.splitext(bare)[0] == posixpath.splitext(name)[0]
    return is_namesake and not temporary.endswith("~")


def _doubt(name: str, reason: str, fix: str) -> PlatformError:
    return PlatformError(f"{name} {reason}. {fix}, or take its rows out of the table with refresh --full.")
