"""What the ledger says about a file: whether it was loaded before, and which batches it supersedes."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import date as Date
from datetime import datetime
from functools import cached_property
from zoneinfo import ZoneInfo

import polars as pl

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.settings_fingerprint import SettingsFingerprint
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import FileReport

GROWTH_CANDIDATES = 10
"""How many of the latest files of its name a file is compared with, to see whether it only grew."""


@dataclass(frozen=True, eq=False)
class LoadItem:
    """A file within one attempt of a load."""

    file: SourceFile
    date: datetime | None
    report: FileReport
    is_whole: bool = False
    """Whether it is a pull of all that the source has."""

    def day(self, timezone: str) -> Date:
        return (self.date or datetime.fromtimestamp(self.file.modified_ns / 1e9, ZoneInfo(timezone))).date()


class LoadedFileIndex:
    def __init__(
        self, draft: PendingCommit, config: DatasetConfig, settings: SettingsFingerprint, files: Sequence[LoadItem]
    ) -> None:
        """Reads the entries that can matter to `files`, in one query."""
        self._draft, self._config, self._settings = draft, config, settings
        self._by: dict[object, list[LedgerEntry]] = defaultdict(list)
        live = draft.ledger_state.live
        dates = pl.Series([item.date for item in files if item.date], dtype=pl.Datetime("us"))
        wanted = (
            pl.col("name").is_in([item.file.name for item in files])
            | pl.col("sha256").is_in([item.file.sha256 for item in files])
            | pl.col("file_date").is_in(dates.implode())
            | (pl.col("batch") == (live[-1][1] if live else 0))
            | ((pl.col("mode") == "replace") & (pl.col("batch") == (live[0][0] if live else 0)))
        )
        for entry in draft.base.ledger.find_entries(wanted) if files and draft.base.version >= 0 else ():
            self.learn(entry)

    def learn(self, entry: LedgerEntry) -> None:
        for key in (("name", entry.name), ("sha256", entry.sha256), ("date", entry.file_date), ("batch", entry.batch)):
            self._by[key].append(entry)

    def are_all_new(self, items: Sequence[LoadItem]) -> bool:
        """Whether no name and no content is known, or comes twice."""
        marks = {mark for item in items for mark in (("name", item.file.name), ("sha256", item.file.sha256))}
        return len(marks) == 2 * len(items) and not any(map(self._by.get, marks))

    def seen_before(self, item: LoadItem) -> bool:
        """Whether this very watched file was dealt with: it was only touched, or a crash left it in the dropzone."""
        file = item.file
        is_dropped = file.place == DROPZONE  # a connection may have been renamed or its path respelled
        sightings = [e for e in self._by["name", file.name] if e.place and (e.place == DROPZONE) == is_dropped]
        if file.place is None or not sightings:
            return False
        return sightings[-1].sha256 == file.sha256 and (not is_dropped or sightings[-1].stamp == file.stamp)

    def copies(self, item: LoadItem) -> list[LedgerEntry]:
        """Earlier loads of the same file, under any name unless the table records that."""
        return [e for e in self._by["sha256", item.file.sha256] if e.batch and self.identity(item) == self._identity(e)]

    def is_latest(self, delivery: Sequence[LoadItem]) -> int | None:
        """The number of the latest batch, if it was this same delivery under the same settings."""
        latest = self._latest()
        same_settings = all(map(self._settings.matches, latest))
        same_files = sorted(map(self._identity, latest)) == sorted(map(self.identity, delivery))
        return latest[0].batch if latest and same_settings and same_files else None

    def loaded_earlier(self, item: LoadItem) -> int | None:
        """The batch that loaded this name with these bytes, if later batches followed it.

        None if the name has had other bytes since. A batch that was undone or deleted does not count.
        """
        for entry in reversed(self._by["name", item.file.name]):
            if entry.batch is not None and not self._was_kept(entry):
                continue
            if entry.sha256 != item.file.sha256:
                return None
            if entry.batch is not None:
                return None if entry in self._latest() else entry.batch
        return None

    def arrival_of(self, item: LoadItem) -> LedgerEntry | None:
        """The entry that last loaded the name's present bytes or, if they were only ever skipped, first saw them."""
        arrival = None
        for entry in self._by["name", item.file.name]:
            if entry.sha256 != item.file.sha256:
                arrival = None
            elif entry.batch or arrival is None:
                arrival = entry
        return arrival

    def had_other_bytes(self, item: LoadItem) -> bool:
        """Whether the file's name last came with other bytes."""
        entries = self._by["name", item.file.name]
        return bool(entries) and entries[-1].sha256 != item.file.sha256

    def _was_kept(self, entry: LedgerEntry) -> bool:
        """Whether its batch is in the table, or left in the ordinary way: it expired, or a later one replaced it."""
        return bool(self._taken([entry])) or entry.batch in self._displaced

    @cached_property
    def _displaced(self) -> set[int]:
        """The batches that the table's own have replaced or superseded, directly or not."""
        entries = self._draft.base.ledger.entries().filter(pl.col("displaced").list.len() > 0)
        taken, displaced = self._draft.ledger_state.live_or_expired_batches(), set[int]()
        for batch, earlier in entries.select("batch", "displaced").collect().reverse().iter_rows():
            if batch in taken or batch in displaced:
                displaced.update(earlier)
        return displaced

    def newer_than(self, item: LoadItem) -> LedgerEntry | None:
        """A file in the table with a later date or, without dates, one that came to the same folder later."""
        file = item.file
        for row in (
            self._draft.base.ledger.live_entries()
            .sort("file_date", descending=True, nulls_last=True)
            .iter_rows(named=True)
        ):
            entry = LedgerEntry(**row)
            if item.date and entry.file_date:
                return entry if entry.file_date > item.date else None
            if file.place and entry.place == file.place and entry.name != file.name and file.is_older_than(entry.stamp):
                return entry
        return None

    def dated_after(self, date: datetime) -> str | None:
        """The name of a file in the table with a later date."""
        return self._newest[0] if self._newest and self._newest[1] > date else None

    @cached_property
    def _newest(self) -> tuple[str, datetime] | None:
        dated = self._draft.base.ledger.live_entries().filter(
            pl.col("batch").is_in(self._draft.ledger_state.live_batches())
        )
        return next(
            dated.drop_nulls("file_date").top_k(1, by="file_date").select("name", "file_date").iter_rows(), None
        )

    def namesakes(self, item: LoadItem) -> list[LedgerEntry]:
        return self._live(self._by["name", item.file.name])

    def corrects(self, item: LoadItem) -> bool:
        """Whether load.supersede gives the file the place of other bytes. It then loads even if it is known."""
        entries = self._by_rule(item)
        return bool(entries) and all(entry.sha256 != item.file.sha256 for entry in entries)

    def superseded(self, item: LoadItem, force: bool) -> list[int]:
        """The batches that an appended file takes the place of."""
        copies = self._live(self.copies(item))
        if not force and (twin := next((entry for entry in copies if entry.rows), None)):
            fix = "If both are meant to load, put file_name in source.add_columns."
            raise Rejected(Finding(f"would correct its batch with the very bytes of {twin.name}", fix=fix))
        entries = [*(copies if force else ()), *self._by_rule(item), *self._beginnings(item)]
        if entries:
            self._check_separable(entries)
        return sorted({entry.batch for entry in entries if entry.batch})

    def _by_rule(self, item: LoadItem) -> list[LedgerEntry]:
        rule = self._config.load.supersede
        return self._taken(
            self._by["name", item.file.name] if rule == "file_name" else self._by["date", item.date] if rule else []
        )

    def _beginnings(self, item: LoadItem) -> list[LedgerEntry]:
        """The batches of what this file was before it grew, even if that loaded under another name."""
        file, found = item.file, []
        for entry in self._by["name", file.name][-GROWTH_CANDIDATES:]:
            if (
                entry.size < file.size
                and (entry.rows or not entry.batch)
                and entry.sha256 == file.sha256_of_first(entry.size)
            ):
                same = pl.col("sha256") == entry.sha256
                found += (
                    [entry]
                    if entry.batch
                    else [*self._draft.base.ledger.find_entries(same), *self._by["sha256", entry.sha256]]
                )
        if "file_name" in self._config.source.add_columns:
            found = [entry for entry in found if entry.name == file.name]
        return [entry for entry in self._taken(found) if entry.rows]

    def _check_separable(self, entries: list[LedgerEntry]) -> None:
        last_upsert = self._draft.base.ledger.last_upsert_batch()
        for entry in entries:
            is_shared = entry.mode == "replace" and len(self._by["batch", entry.batch]) > 1
            if is_shared or (entry.batch or 0) <= last_upsert:
                reason = f"would supersede batch {entry.batch}, whose rows are mixed with those of other files"
                raise Rejected(Finding(reason, fix="Load all the files in replace mode instead."))

    def identity(self, item: LoadItem) -> tuple[str, ...]:
        return self._traits(item.file.sha256, item.file.name, item.date)

    def _identity(self, entry: LedgerEntry) -> tuple[str, ...]:
        return self._traits(entry.sha256, entry.name, entry.file_date)

    def _traits(self, sha256: str, name: str, date: datetime | None) -> tuple[str, ...]:
        recorded = self._config.source.add_columns
        is_dated = "file_date" in recorded or self._config.mode == "history"
        return sha256, name if "file_name" in recorded else "", str(date) if is_dated else ""

    def _latest(self) -> list[LedgerEntry]:
        live = self._draft.ledger_state.live
        return self._by["batch", live[-1][1]] if live else []

    def _taken(self, entries: Iterable[LedgerEntry]) -> list[LedgerEntry]:
        """An expired batch can still be superseded: its rows may live on in a derived dataset."""
        expired = self._draft.ledger_state.expired
        return [
            e
            for e in entries
            if self._draft.ledger_state.is_live(e.batch) or any(a <= (e.batch or 0) <= b for a, b in expired)
        ]

    def _live(self, entries: Iterable[LedgerEntry]) -> list[LedgerEntry]:
        return [entry for entry in entries if self._draft.ledger_state.is_live(entry.batch)]
