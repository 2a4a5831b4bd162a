"""What the ledger knows about the files of a load: whether each was loaded before, and which batches it supersedes."""

import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Literal

import polars as pl

from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.config.models.source import Format
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import FileItem
from dataset_platform.readers.byte_source import ByteSource
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile
from dataset_platform.store.ledger.ledger import DECRYPTED_SHA256, ContentDigest, FileOptions, LedgerEntry

MAX_GROWTH_CANDIDATES = 10
"""How many of the latest files of its name a file is compared with, to see whether it only grew."""

LARGE_FILE_BYTES = 4 * 2**20
"""A file of this size is looked up by its size first, so that a new one can load while it is still being hashed."""

_IndexedField = Literal["name", "content_sha256", "content_size", "file_date", "batch"]
_INDEXED_FIELDS: tuple[_IndexedField, ...] = ("name", "content_sha256", "content_size", "file_date", "batch")


def decrypted_digest(file: SourceFile, settings: Format) -> ContentDigest | None:
    """None unless the file is or has a PGP message that can be read. If it cannot, the file's load says why."""
    if settings.pgp is None:
        return None
    with suppress(Rejected):
        contents = file.contents(settings)
        if any(content.is_decrypted for content in contents):
            digests = [_digest_of(content) for content in contents]
            if len(digests) == 1:
                return digests[0]
            hashes = " ".join(sorted(digest.sha256 for digest in digests))
            return ContentDigest(hashlib.sha256(hashes.encode()).hexdigest(), sum(digest.size for digest in digests))
    return None


class LoadedFileIndex:
    """The ledger entries that can matter to some files, read in one query. It includes those that the load adds."""

    def __init__(self, context: LoadContext, items: Sequence[FileItem]) -> None:
        self._context = context
        self._pending = context.pending
        self._ledger = context.pending.base.ledger
        self._index: dict[tuple[_IndexedField, object], list[LedgerEntry]] = defaultdict(list)
        self._pending_entries_indexed = 0
        if items and self._pending.base.version >= 0:
            self._add(self._ledger.find_entries(self._relevant_to(items)))

    # Has the file been seen before?

    def identity(self, item: FileItem) -> tuple[str, ...]:
        """Files with the same identity would load the same rows."""
        return self._identity(item.content_sha256, item.source.name, item.file_date)

    def has_content_of(self, item: FileItem) -> bool:
        """Whether a file with this content has been loaded or skipped, under any name."""
        return bool(self._find("content_sha256", item.content_sha256))

    def has_name_of(self, item: FileItem) -> bool:
        return bool(self._with_same_name(item))

    def was_processed(self, item: FileItem) -> bool:
        """Whether a load has processed this very watched file: it was only touched, or a crash left it in place."""
        file = item.source
        if file.place is None:
            return False
        in_dropzone = file.place == DROPZONE  # any other place counts as one, since a connection may be renamed
        entries = [
            entry for entry in self._with_same_name(item) if entry.place and (entry.place == DROPZONE) == in_dropzone
        ]
        if not entries or not _has_bytes_of(entries[-1], item):
            return False
        return not in_dropzone or entries[-1].stamp == file.stamp

    def copies(self, item: FileItem) -> list[LedgerEntry]:
        """The earlier loads of files with the same identity."""
        if not self._find("content_size", item.content_size):
            return []
        entries = self._find("content_sha256", item.content_sha256)
        return [entry for entry in entries if entry.batch and self._entry_identity(entry) == self.identity(item)]

    def latest_batch_if_same(self, items: Sequence[FileItem]) -> int | None:
        """The number of the latest batch, if it had exactly these files under the same settings."""
        latest = self._latest_batch()
        if sorted(entry.content_size for entry in latest) != sorted(item.content_size for item in items):
            return None
        has_same_settings = all(self._context.has_settings_of(entry) for entry in latest)
        options = [item.options or FileOptions(mapped=self._context.request.mapped) for item in items]
        has_same_settings &= all(entry.file_options in options for entry in latest)
        has_same_files = sorted(map(self._entry_identity, latest)) == sorted(map(self.identity, items))
        return latest[0].batch if latest and has_same_settings and has_same_files else None

    def earlier_batch(self, item: FileItem) -> int | None:
        """The batch that loaded this name with these bytes, if later batches followed it.

        None if the name has had other bytes since. A batch that was undone or deleted does not count.
        """
        for entry in reversed(self._with_same_name(item)):
            if entry.batch is not None and not self._still_counts(entry):
                continue
            if not _has_bytes_of(entry, item):
                return None
            if entry.batch is not None:
                return None if entry in self._latest_batch() else entry.batch
        return None

    def arrival_of(self, item: FileItem) -> LedgerEntry | None:
        """The entry that last loaded the name's present bytes or, if they were only ever skipped, first saw them."""
        arrival = None
        for entry in self._with_same_name(item):
            if not _has_bytes_of(entry, item):
                arrival = None
            elif entry.batch or arrival is None:
                arrival = entry
        return arrival

    def name_had_other_bytes(self, item: FileItem) -> bool:
        """Whether the file's name last came with other content."""
        entries = self._with_same_name(item)
        return bool(entries) and not _has_bytes_of(entries[-1], item)

    def live_entries_with_same_name(self, item: FileItem) -> list[LedgerEntry]:
        return self._live(self._with_same_name(item))

    def check_same_part(self, item: FileItem, superseded: Sequence[int]) -> None:
        """Raise Rejected if the table would hold two sheets or tables of one file, of which an erasure keeps one."""
        wanted = item.options.format if item.options else {}
        for entry in self._live(self._find("content_size", item.content_size)):
            loaded = entry.file_options.format
            is_other_part = any(loaded.get(key) != wanted.get(key) for key in ("sheet", "table"))
            if is_other_part and entry.batch not in superseded and _has_bytes_of(entry, item):
                reason = f"was loaded in batch {entry.batch}, with another choice of sheet or table"
                raise Rejected(Finding(reason, fix="Undo that load, or save this one as a file of its own."))

    # Is it older than what the table has?

    def newer_entry(self, item: FileItem) -> LedgerEntry | None:
        """A file in the table with a later date or, without dates, one that came to the same folder later."""
        file = item.source
        newest_first = self._ledger.live_entries().sort("file_date", descending=True, nulls_last=True)
        for row in newest_first.iter_rows(named=True):
            entry = LedgerEntry(**row)
            if item.file_date and entry.file_date:
                return entry if entry.file_date > item.file_date else None
            if file.place and entry.place == file.place and entry.name != file.name and file.is_older_than(entry.stamp):
                return entry
        return None

    def name_dated_after(self, file_date: datetime) -> str | None:
        """The name of a file in the table that has a later date."""
        if self._newest_file is None:
            return None
        name, newest_date = self._newest_file
        return name if newest_date > file_date else None

    # Which batches does an appended file take the place of?

    def is_correction(self, item: FileItem) -> bool:
        """Whether `load.supersede` gives the file the place of other bytes. It then loads even if it is known."""
        entries = self._superseded_by_setting(item)
        return bool(entries) and all(not _has_bytes_of(entry, item) for entry in entries)

    def superseded_batches(self, item: FileItem, *, force: bool) -> list[int]:
        """Those that `load.supersede` names, those of the file before it grew, and with `force` those of its copies.

        The corrections of their quarantined rows go with them. Raises Rejected if they cannot be replaced safely.
        """
        live_copies = self._live(self.copies(item))
        copies_with_rows = [entry for entry in live_copies if entry.rows]
        if copies_with_rows and not force:
            reason = f"would correct its batch with the very bytes of {copies_with_rows[0].name}"
            raise Rejected(Finding(reason, fix="If both are meant to load, put file_name in source.add_columns."))
        entries = [*self._superseded_by_setting(item), *self._before_it_grew(item)]
        if force:
            entries = live_copies + entries
        if entries:
            self._check_separable(entries)
        return self._ledger.with_corrections({entry.batch for entry in entries if entry.batch})

    def _superseded_by_setting(self, item: FileItem) -> list[LedgerEntry]:
        setting = self._context.config.load.supersede
        if setting is None:
            return []
        entries = self._with_same_name(item) if setting == "file_name" else self._find("file_date", item.file_date)
        return self._live_or_expired(entries)

    def _before_it_grew(self, item: FileItem) -> list[LedgerEntry]:
        """The loads of files that this one starts with, even if those bytes were loaded under another name."""
        file = item.source
        prefixes = []
        contents = None
        for entry in self._with_same_name(item)[-MAX_GROWTH_CANDIDATES:]:
            size = entry.content_size
            if size >= item.content_size or (entry.batch and not entry.rows):
                continue
            if item.decrypted:
                contents = contents or file.contents(self._context.config.source.format)
            sha256 = _digest_of(contents[0], size).sha256 if contents else file.sha256_of_first(size)
            if sha256 != entry.content_sha256:
                continue
            if entry.batch:
                prefixes.append(entry)
            else:  # it was skipped as a copy of another file
                prefixes += self._ledger.find_entries(pl.coalesce(DECRYPTED_SHA256, "sha256") == sha256)
                prefixes += self._find("content_sha256", sha256)
        if "file_name" in self._context.config.source.add_columns:
            prefixes = [entry for entry in prefixes if entry.name == file.name]
        return [entry for entry in self._live_or_expired(prefixes) if entry.rows]

    def _check_separable(self, entries: list[LedgerEntry]) -> None:
        """A batch can be superseded only if it holds the rows of one file, and no later batch has updated them."""
        last_updating_batch = self._ledger.last_updating_batch()
        for entry in entries:
            has_several_files = LOAD_MODES[entry.mode].replaces and len(self._find("batch", entry.batch)) > 1
            if has_several_files or (entry.batch or 0) <= last_updating_batch:
                reason = f"would supersede batch {entry.batch}, whose rows are mixed with those of other files"
                raise Rejected(Finding(reason, fix="Load all the files in replace mode instead."))

    # The index itself

    def _relevant_to(self, items: Sequence[FileItem]) -> pl.Expr:
        """Entries that may share a name, the bytes or a date with an item, the latest batch, and the latest replace."""
        live = self._pending.ledger_state.live
        first_batch = live[0][0] if live else 0
        latest_batch = live[-1][1] if live else 0
        dates = pl.Series([item.file_date for item in items if item.file_date], dtype=pl.Datetime("us"))
        replacing_modes = [mode.name for mode in LOAD_MODES.values() if mode.replaces]
        large_sizes = [item.source.size for item in items if item.source.size >= LARGE_FILE_BYTES]
        small_hashes = [item.source.sha256 for item in items if item.source.size < LARGE_FILE_BYTES]
        is_relevant = (
            pl.col("name").is_in([item.source.name for item in items])
            | pl.col("sha256").is_in(pl.Series(small_hashes, dtype=pl.String).implode())
            | pl.col("size").is_in(pl.Series(large_sizes, dtype=pl.Int64).implode())
            | pl.col("file_date").is_in(dates.implode())
            | (pl.col("batch") == latest_batch)
            | (pl.col("mode").is_in(replacing_modes) & (pl.col("batch") == first_batch))
        )
        if self._context.config.source.format.pgp is None:
            return is_relevant
        return is_relevant | pl.coalesce(DECRYPTED_SHA256, "sha256").is_in([item.content_sha256 for item in items])

    def _add(self, entries: Iterable[LedgerEntry]) -> None:
        for entry in entries:
            for field in _INDEXED_FIELDS:
                self._index[field, getattr(entry, field)].append(entry)

    def _find(self, field: _IndexedField, value: object) -> list[LedgerEntry]:
        """The entries with this value, oldest first."""
        entries = self._pending.entries
        if len(entries) != self._pending_entries_indexed:
            self._add(entries[self._pending_entries_indexed :])
            self._pending_entries_indexed = len(entries)
        return self._index.get((field, value), [])

    def _with_same_name(self, item: FileItem) -> list[LedgerEntry]:
        return self._find("name", item.source.name)

    def _latest_batch(self) -> list[LedgerEntry]:
        live = self._pending.ledger_state.live
        return self._find("batch", live[-1][1]) if live else []

    def _entry_identity(self, entry: LedgerEntry) -> tuple[str, ...]:
        return self._identity(entry.content_sha256, entry.name, entry.file_date)

    def _identity(self, sha256: str, name: str, file_date: datetime | None) -> tuple[str, ...]:
        """The name and the date count only if they end up in the table."""
        added_columns = self._context.config.source.add_columns
        stores_date = "file_date" in added_columns or self._context.mode.keeps_history
        return sha256, name if "file_name" in added_columns else "", str(file_date) if stores_date else ""

    def _live(self, entries: Iterable[LedgerEntry]) -> list[LedgerEntry]:
        return [entry for entry in entries if self._pending.ledger_state.is_live(entry.batch)]

    def _live_or_expired(self, entries: Iterable[LedgerEntry]) -> list[LedgerEntry]:
        """An expired batch can still be superseded: its rows may live on in a derived dataset."""
        state = self._pending.ledger_state
        return [
            entry
            for entry in entries
            if state.is_live(entry.batch) or any(first <= (entry.batch or 0) <= last for first, last in state.expired)
        ]

    def _still_counts(self, entry: LedgerEntry) -> bool:
        """Whether its batch is in the table, or left in the ordinary way: it expired, or a later one replaced it."""
        return bool(self._live_or_expired([entry])) or entry.batch in self._displaced_batches

    @cached_property
    def _displaced_batches(self) -> set[int]:
        """The batches that the table's batches have replaced or superseded, directly or not."""
        entries = self._ledger.entries().filter(pl.col("displaced").list.len() > 0)
        live_or_expired = self._pending.ledger_state.live_or_expired_batches()
        displaced: set[int] = set()
        for batch, earlier_batches in entries.select("batch", "displaced").collect().reverse().iter_rows():
            if batch in live_or_expired or batch in displaced:
                displaced.update(earlier_batches)
        return displaced

    @cached_property
    def _newest_file(self) -> tuple[str, datetime] | None:
        """The name and date of the file with the latest date, among those that earlier loads left in the table."""
        entries = self._ledger.live_entries().filter(pl.col("batch").is_in(self._pending.ledger_state.live_batches()))
        newest = entries.drop_nulls("file_date").top_k(1, by="file_date")
        return next(newest.select("name", "file_date").iter_rows(), None)


def _has_bytes_of(entry: LedgerEntry, item: FileItem) -> bool:
    """PGP files are compared by their content, and by their own bytes too, since their key may be gone."""
    if entry.content_size == item.content_size and entry.content_sha256 == item.content_sha256:
        return True
    return entry.size == item.source.size and entry.sha256 == item.source.sha256


def _digest_of(content: ByteSource, max_bytes: int = sys.maxsize) -> ContentDigest:
    digest = hashlib.sha256()
    size = 0
    with content.open() as stream:
        while chunk := stream.read(min(2**20, max_bytes - size)):
            digest.update(chunk)
            size += len(chunk)
    return ContentDigest(digest.hexdigest(), size)
