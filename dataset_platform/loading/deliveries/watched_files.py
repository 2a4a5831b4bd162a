"""Tells which files of a dropzone and a connection's folder are new to a dataset. It reads no file's content."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Rejected
from dataset_platform.sources.files.listing import FileListing, being_written
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile, date_in_name
from dataset_platform.store.ledger.fingerprints import config_fingerprint, digest
from dataset_platform.store.ledger.ledger import Ledger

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
        return _digest(config_fingerprint(self.config), *sorted(map(_version_of, self.listing.files)))

    def rejection_marks(self) -> dict[SourceFile, str]:
        """For each of the connection's files, the mark under which a rejection is stored.

        A file is not tried again until its mark changes. In a union, all marks change with any file.
        """
        scope = self.fingerprint() if self.is_union else config_fingerprint(self.config)
        return {file: _digest(scope, _version_of(file)) for file in self._connection_files}

    def unchanged_files(self, ledger: Ledger) -> dict[SourceFile, str]:
        """The connection's files that have not changed since a load processed them, each with its hash."""
        files = self._connection_files
        if not files:
            return {}
        entries = ledger.entries().filter(place=files[0].place).select("name", "stamp", "sha256").collect()
        hashes = {(name, stamp): sha256 for name, stamp, sha256 in entries.iter_rows()}
        return {file: hashes[file.name, file.stamp] for file in files if (file.name, file.stamp) in hashes}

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
            unchanged = self.unchanged_files(ledger) if self.config.files_source.after == "leave" else {}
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
                if (
                    entry.batch in live_or_expired
                    and (entry.file_date or datetime.min, entry.modified_ns) > ranks[latest][:2]
                ):
                    return set(ranks)
        return set(ranks) - {latest}


def _version_of(file: SourceFile) -> str:
    return f"{file.place}/{file.name}/{file.stamp}"


def _digest(*parts: str) -> str:
    return digest("\n".join(parts), 24)
