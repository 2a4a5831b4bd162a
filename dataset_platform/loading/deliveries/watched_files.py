"""Which watched files are new to a dataset."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Rejected
from dataset_platform.sources.files.listing import FileListing, being_written
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile, date_in_name
from dataset_platform.store.ledger.ledger import Ledger

_IN_FOLDER = pl.col("place") != DROPZONE


@dataclass
class WatchedFiles:
    config: DatasetConfig
    listing: FileListing

    @property
    def is_union(self) -> bool:
        return self.config.mode == "replace" and self.config.files_source.select == "all"

    def fingerprint(self) -> str:
        """Changes with the config and with any complete file."""
        return _digest(self.config.fingerprint, *sorted(f"{f.place}/{f.name}/{f.stamp}" for f in self.listing.files))

    def rejection_marks(self) -> dict[SourceFile, str]:
        """A file that was rejected under its mark is not tried again. A union stands or falls as a whole."""
        context = self.fingerprint() if self.is_union else self.config.fingerprint
        return {f: _digest(context, f"{f.place}/{f.name}/{f.stamp}") for f in self.listing.files if f.place != DROPZONE}

    def known(self, ledger: Ledger) -> dict[SourceFile, str]:
        """The connection's files that have not changed since they were dealt with, each with its hash."""
        if not (files := [file for file in self.listing.files if file.place != DROPZONE]):
            return {}
        seen = ledger.entries().filter(place=files[0].place).select("name", "stamp", "sha256").collect()
        hashes = {(name, stamp): sha256 for name, stamp, sha256 in seen.iter_rows()}
        return {file: hashes[file.name, file.stamp] for file in files if (file.name, file.stamp) in hashes}

    def new_files(
        self, ledger: Ledger, rejected: set[str], *, force: bool = False
    ) -> tuple[list[SourceFile], list[SourceFile]]:
        """The files to deal with, and those that have to wait because they are still being written.

        A file that is to be put away always counts: even one that was loaded is not done with.
        """
        files = self.listing.files
        if self.config.files_source.select == "latest":
            passed_over = self._not_the_latest(None if force else ledger)
            files = [file for file in files if file not in passed_over]
        if not force:
            known, marks = (
                self.known(ledger) if self.config.files_source.after == "leave" else {},
                self.rejection_marks(),
            )
            if self.is_union and self._is_another_union(ledger):
                known = {}
            files = [file for file in files if file not in known and marks.get(file) not in rejected]
        if self.is_union and files:
            files = self.listing.files
        held = being_written(files)
        waiting = [*self.listing.unfinished, *held]
        return [] if self.is_union and waiting else [file for file in files if file not in held], waiting

    def has_lost_all_files(self, ledger: Ledger) -> bool:
        """Whether the table has rows of a union, of whose folder nothing is left."""
        if not self.is_union or any(f.place != DROPZONE for f in (*self.listing.files, *self.listing.unfinished)):
            return False
        return ledger.live_entries().filter(_IN_FOLDER, pl.col("rows") > 0).height > 0

    def _is_another_union(self, ledger: Ledger) -> bool:
        """Whether the folder has other files than its last load dealt with. An undo of that load changes nothing."""
        last = ledger.entries().filter(_IN_FOLDER).filter(pl.col("load_id") == pl.col("load_id").last())
        names = {file.name for file in self.listing.files if file.place != DROPZONE}
        return names != set(last.select("name").collect().to_series())

    def _not_the_latest(self, ledger: Ledger | None) -> set[SourceFile]:
        """A file that only became the latest because a later one went away is not. One without a date is rejected."""
        ranks = {}
        for file in (*self.listing.files, *self.listing.unfinished):
            with suppress(Rejected):
                if file.place != DROPZONE:
                    date = date_in_name(file.name, self.config.files_source.date_pattern)
                    ranks[file] = (date or datetime.min, file.modified_ns, file.name)
        if not ranks:
            return set()
        latest = max(ranks, key=ranks.__getitem__)
        others = (
            ledger.find_entries((pl.col("place") == latest.place) & (pl.col("name") != latest.name)) if ledger else []
        )
        standing = ledger.state.live_or_expired_batches() if ledger else set()
        is_outdone = any(
            e.batch in standing and (e.file_date or datetime.min, e.modified_ns) > ranks[latest][:2] for e in others
        )
        return set(ranks) - (set() if is_outdone else {latest})


def _digest(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:24]
