"""Compares the files of a dropzone and a connection's folder with the ledger: which are new, and which are missing.

`WatchedFiles` reads no file's content, so sensors can afford it.
"""

import json
import posixpath
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import Advice, PlatformError, Rejected
from dataset_platform.sources.files.folder import UnreadablePath
from dataset_platform.sources.files.listing import FileListing, being_written
from dataset_platform.sources.files.source_file import (
    DROPZONE,
    SourceFile,
    date_in_name,
    is_temporary_name,
    printable_name,
)
from dataset_platform.sources.files.watched_folder import WatchedFolder
from dataset_platform.store.ledger.fingerprints import config_fingerprint, digest, settings_json
from dataset_platform.store.ledger.ledger import Ledger, LedgerEntry

ABANDONED_SECONDS = 3600
"""An upload whose temporary file has not changed for so long counts as abandoned."""

_ListFolder = Callable[[str], tuple[dict[str, str], list[str]]]
_FROM_CONNECTION = pl.col("place") != DROPZONE
"""Selects ledger entries. Those of named files have no place, so they do not match either."""


@dataclass
class WatchedFiles:
    """A listing of a dataset's watched files, to compare with its ledger. Loads and Dagster's sensors both use it."""

    config: DatasetConfig
    listing: FileListing

    @property
    def is_union(self) -> bool:
        """Whether the table is the union of all files in the folder, which each load reads again."""
        return self.config.load_mode.replaces and self.config.files_source.select == "all"

    def fingerprint(self) -> str:
        """Changes with the config and with any complete file."""
        return _digest(self._settings_fingerprint(), *sorted(map(_version_of, self.listing.files)))

    def rejection_marks(self) -> dict[SourceFile, str]:
        """For each of the connection's files, the mark under which a rejection is stored.

        A file is not tried again until its mark changes. In a union, all marks change with any file.
        """
        scope = self.fingerprint() if self.is_union else self._settings_fingerprint()
        return {file: _digest(scope, _version_of(file)) for file in self._staying_files}

    def _settings_fingerprint(self) -> str:
        """It covers the PGP settings too, since a new key may let a rejected file load."""
        pgp = self.config.source.format.pgp
        return config_fingerprint(self.config) + (settings_json(pgp, "source.format.pgp") if pgp else "")

    def unchanged_files(self, ledger: Ledger) -> dict[SourceFile, str]:
        """The connection's files that have not changed since a load processed them, each with its hash."""
        files = {(file.place, file.name, file.stamp): file for file in self._staying_files}
        if not files:
            return {}
        entries = ledger.entries().filter(pl.col("place").is_in({file.place for file in files.values()}))
        rows = entries.select("place", "name", "stamp", "sha256").collect().iter_rows()
        return {files[row[:3]]: row[3] for row in rows if row[:3] in files}

    def new_files(
        self, ledger: Ledger, rejected: set[str], *, force: bool = False
    ) -> tuple[list[SourceFile], list[SourceFile]]:
        """The files to process, and those that must wait because they are still being written.

        `rejected` are the stored rejection marks. A file that is to be moved or deleted after its load always counts as
        new, since that step is still to do.
        """
        files = self.listing.files
        if self.config.files_source.select == "latest":
            outdated = self._all_but_the_latest(None if force else ledger)
            files = [file for file in files if file not in outdated]
        if not force:
            are_left = self.listing.is_read_only or self.config.files_source.after == "leave"
            unchanged = self.unchanged_files(ledger) if are_left else {}
            if self.is_union and self._has_other_names_than_last_load(ledger):
                unchanged = {}
            marks = self.rejection_marks()
            files = [file for file in files if file not in unchanged and marks.get(file) not in rejected]
        if self.is_union and files:
            files = self.listing.files
        open_files = being_written(files)
        waiting = [*self.listing.unfinished, *open_files]
        if self.is_union and waiting:
            return [], waiting
        return [file for file in files if file not in open_files], waiting

    def has_lost_all_files(self, ledger: Ledger) -> bool:
        """Whether the table has rows of a union whose folder is now empty."""
        has_files = any(file.place != DROPZONE for file in (*self.listing.files, *self.listing.unfinished))
        if not self.is_union or has_files:
            return False
        return ledger.live_entries().filter(_FROM_CONNECTION, pl.col("rows") > 0).height > 0

    @property
    def _connection_files(self) -> list[SourceFile]:
        return [file for file in self.listing.files if file.place != DROPZONE]

    @property
    def _staying_files(self) -> list[SourceFile]:
        """The files that the next listing may show again, although a load has dealt with them."""
        return self.listing.files if self.listing.is_read_only else self._connection_files

    def _has_other_names_than_last_load(self, ledger: Ledger) -> bool:
        """An undo of that load does not change the answer."""
        last_load = ledger.entries().filter(_FROM_CONNECTION).filter(pl.col("load_id") == pl.col("load_id").last())
        return {file.name for file in self._connection_files} != set(last_load.select("name").collect().to_series())

    def _all_but_the_latest(self, ledger: Ledger | None) -> set[SourceFile]:
        """The connection's files that `select: latest` leaves out.

        That includes the latest one, if the ledger shows that a later file was loaded and has gone since. A file whose
        name has no date is not left out, so that its load rejects it.
        """
        ranks = {}
        for file in (*self.listing.files, *self.listing.unfinished):
            if file.place != DROPZONE:
                with suppress(Rejected):
                    file_date = date_in_name(file.name, self.config.files_source.date_pattern)
                    ranks[file] = (file_date or datetime.min, file.modified_ns, file.name)
        if not ranks:
            return set()
        latest = max(ranks, key=lambda file: ranks[file])
        if ledger:
            live_or_expired = ledger.state.live_or_expired_batches()
            for entry in ledger.find_entries((pl.col("place") == latest.place) & (pl.col("name") != latest.name)):
                is_later = (entry.file_date or datetime.min, entry.modified_ns) > ranks[latest][:2]
                if entry.batch in live_or_expired and is_later:
                    return set(ranks)
        return set(ranks) - {latest}


def _version_of(file: SourceFile) -> str:
    return f"{file.place}/{file.name}/{file.stamp}"


def _digest(*parts: str) -> str:
    return digest("\n".join(parts), 24)


# Missing files. With `select: all`, a file that leaves the folder takes its rows out of the table. But a listing can
# also lack a file that is being replaced, that cannot be read, or whose mount is missing.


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
