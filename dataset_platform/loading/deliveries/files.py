"""Turns the files of a load into deliveries: their order, which are skipped, and which batches they replace.

In a mode that replaces the table, the files are one delivery, or only the newest counts. In the other modes each file
is a delivery of its own, so a rejected file does not hold up the others.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from itertools import zip_longest

import polars as pl

from dataset_platform import log
from dataset_platform.errors import Advice, Finding, PlatformError, Rejected
from dataset_platform.loading import small_files
from dataset_platform.loading.deliveries.loaded_files import LARGE_FILE_BYTES, LoadedFileIndex, decrypted_digest
from dataset_platform.loading.delivery import Delivery, FileItem, ItemFailed, reporting_failure
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.shrink_guard import ShrinkGuard
from dataset_platform.loading.write import check_has_rows, record_item
from dataset_platform.sources.files.source_file import LocalFile, SourceFile, date_in_name
from dataset_platform.store.ledger.ledger import Correction, LedgerEntry
from dataset_platform.store.reports.report import FileReport, RowCounts

_FORCE = (Advice("force", "To load it all the same"),)


class FileDeliveries:
    """The deliveries of named or watched files, for one attempt of a load."""

    def __init__(self, loader: FileLoader, files: Sequence[SourceFile]) -> None:
        self._loader = loader
        self._context = loader.context
        self._config = loader.context.config
        self._mode = loader.context.mode
        self._request = loader.context.request
        self._files = files
        self._readable_items: list[FileItem] = []
        self.items: list[FileItem] = []

    def deliveries(self) -> Iterator[Delivery]:
        with log.step("hash files", files=len(self._files)):
            self._create_items()
        try:
            yield from self._deliveries_of_request()
        finally:
            for item in self._readable_items:
                if not item.is_deferred:
                    item.report.sha256 = item.source.sha256

    def _deliveries_of_request(self) -> Iterator[Delivery]:
        if not self._request.full:
            yield from self._deliveries_by_mode()
            return
        guard = ShrinkGuard(self._context)
        yield Delivery(clears_table=True, resets_schema=True)
        yield from self._deliveries_by_mode()
        self._check_full_refresh(guard)

    @cached_property
    def _index(self) -> LoadedFileIndex:
        return LoadedFileIndex(self._context, self._readable_items)

    def _create_items(self) -> None:
        """Hash and date each file. They load by date, and then as they were named or by modification time."""
        files = self._files
        reports = self._context.report.files
        if len(reports) != len(files) or any(report.sha256 or report.status != "pending" for report in reports):
            reports = [FileReport(name=file.name, size=file.size) for file in files]  # not those of an earlier attempt
        report_of = dict(zip(files, reports, strict=True))
        if self._request.files is None:
            files = sorted(files, key=lambda file: (file.modified_ns, file.name))
        room = small_files.MAX_GROUP_BYTES if len(files) >= small_files.MIN_FILES else 0
        for file, options in zip_longest(files, self._request.file_options):
            item = FileItem(file, report_of[file], options=options)
            with suppress(ItemFailed), reporting_failure(item):
                if item.correction:
                    self._prepare_correction(item, item.correction)
                else:
                    item.file_date = date_in_name(file.name, self._config.files_source.date_pattern)
                if len(files) == 1 and isinstance(file, LocalFile) and file.size >= LARGE_FILE_BYTES:
                    file.hash_in_background()  # it is needed before the load only if the ledger knows the file's size
                else:
                    if isinstance(file, LocalFile) and 0 < file.size <= min(room, small_files.MAX_FILE_BYTES):
                        file.hash_in_memory()  # so that the first group need not read it again
                        room -= file.size
                    item.report.sha256 = file.sha256
                item.decrypted = decrypted_digest(file, self._config.source.format)
            self.items.append(item)
        self.items.sort(key=lambda item: item.file_date or datetime.min)
        self._context.report.files = [item.report for item in self.items]
        self._readable_items = [item for item in self.items if item.report.status == "pending"]

    def _prepare_correction(self, item: FileItem, correction: Correction) -> None:
        """Raise Rejected if a row is closed already. The commit fails if another load closes one from here on."""
        from dataset_platform.loading.quarantine import are_open

        table = self._context.pending.base
        item.source.is_remainder = True
        if not self._context.is_sample and not are_open(self._config, table, correction):
            raise Rejected(Finding("has rows that are no longer in quarantine"))
        if self._mode.keeps_history:  # the versions start with the latest file, so that the next one is in order
            item.file_date = table.ledger.live_entries().select(pl.max("file_date")).item()

    def _deliveries_by_mode(self) -> Iterator[Delivery]:
        items = self._readable_items
        if items and items[0].correction:
            yield Delivery(items)
            return
        is_named = self._request.files is not None
        if self._mode.replaces and (is_named or self._config.files_source.select == "all"):
            if len(items) < len(self.items):
                self._report_not_loaded(items)
            else:
                yield from self._replace(items)
            return
        if self._request.force and not is_named and self._mode.has_one_row_per_key:
            items = sorted(items, key=self._position_in_earlier_loads)
        due = self._skip_unchanged(items)
        if self._mode.replaces:
            yield from self._replace_by_newest(due)
        else:
            yield from self._add_all(due)

    def _position_in_earlier_loads(self, item: FileItem) -> tuple[datetime, datetime, int]:
        """A file that was sent again has a newer modification time, but keeps its place. New files come last."""
        file_date = item.file_date or datetime.min
        entry = self._index.arrival_of(item)
        if entry is None:
            return file_date, self._context.report.started_at, 0
        return file_date, entry.loaded_at, entry.batch or 0

    def _skip_unchanged(self, items: Sequence[FileItem]) -> list[FileItem]:
        """Skip the watched files that an earlier load has processed, and return the others."""
        is_due = {item: self._is_due(item) for item in items}
        for item in items:
            if not is_due[item]:
                self._skip(item, Finding("has not changed since it was processed"))
        return [item for item in items if is_due[item]]

    def _is_due(self, item: FileItem) -> bool:
        """Force loads a processed file again, except into a history that has it: its rows would be new versions."""
        if not self._index.was_processed(item):
            return True
        return self._request.force and not (self._mode.keeps_history and self._index.earlier_batch(item))

    # Modes that add to the table

    def _add_all(self, items: Sequence[FileItem]) -> Iterator[Delivery]:
        """Consecutive files that only add rows are delivered together, so that they can be loaded as a group."""
        may_group = small_files.is_eligible(self._loader, items)
        run: list[FileItem] = []
        marks_in_run: set[object] = set()
        for item in items:
            marks = self._marks(item) if may_group else set()
            if may_group and marks_in_run.isdisjoint(marks) and self._only_adds(item):
                run.append(item)
                marks_in_run |= marks
                continue
            yield from self._add_run(run)
            run = []
            marks_in_run = set()
            yield from self._add(item)
        yield from self._add_run(run)

    def _marks(self, item: FileItem) -> set[object]:
        """A file that shares one of these with an earlier file may be skipped for it, or may supersede it."""
        marks: set[object] = {item.content_sha256}
        if self._mode.appends:
            marks.add(item.source.name)
        if self._config.load.supersede == "file_date":
            marks.add(item.file_date)
        return marks

    def _only_adds(self, item: FileItem) -> bool:
        """Whether the file has new content, comes in order, and supersedes nothing."""
        if self._index.has_content_of(item):
            return False
        if self._mode.appends and not self._config.load.supersede and not self._index.has_name_of(item):
            return True
        try:
            self._check_in_order(item)
            return not (self._mode.appends and self._index.superseded_batches(item, force=False))
        except (Rejected, OSError):
            return False

    def _add_run(self, items: Sequence[FileItem]) -> Iterator[Delivery]:
        if not items:
            return
        namesakes = [self._namesakes(item) for item in items]
        yield Delivery(items, batch_per_item=True)
        for item, entries in zip(items, namesakes, strict=True):
            if entries and item.report.status == "loaded":
                _note_reused_name(item, entries[-1])

    def _namesakes(self, item: FileItem) -> list[LedgerEntry]:
        return self._index.live_entries_with_same_name(item) if self._mode.appends else []

    def _add(self, item: FileItem) -> Iterator[Delivery]:
        request = self._request
        if not request.force and (reason := self._why_already_loaded(item)):
            self._skip(item, Finding(reason, advice=_FORCE))
            return
        try:
            with reporting_failure(item):
                self._check_in_order(item)
                superseded = self._index.superseded_batches(item, force=request.force) if self._mode.appends else []
                self._index.check_same_part(item, superseded)
        except ItemFailed:
            return
        namesakes = self._namesakes(item)
        removes_rows = bool(superseded or self._config.load.close_missing)
        delivery = Delivery([item], supersedes=superseded, guards_shrinking=removes_rows and not request.full)
        yield delivery
        if not delivery.was_applied:
            return
        if superseded:
            item.add_note(Finding(f"superseded batch {', '.join(map(str, superseded))}"))
        elif namesakes:
            _note_reused_name(item, namesakes[-1])

    def _why_already_loaded(self, item: FileItem) -> str | None:
        index = self._index
        if self._mode.appends:
            copies = index.copies(item)
            if not copies or index.is_correction(item):
                return None
            other_name = "" if copies[0].name == item.source.name else f" as {copies[0].name}"
            return f"was already loaded{other_name}, in batch {copies[0].batch}"
        if batch := index.latest_batch_if_same([item]):
            return f"was already loaded, in the latest batch, {batch}"
        if self._mode.has_one_row_per_key and (batch := index.earlier_batch(item)):
            return f"was already loaded, in batch {batch}, and newer files have come since"
        return None

    def _check_in_order(self, item: FileItem) -> None:
        """Without `updated_at`, the last file of an upsert wins, so an older file must not follow a newer one."""
        if not self._mode.overwrites_rows or self._config.load.updated_at or self._request.force:
            return
        if item.file_date and (newer := self._index.name_dated_after(item.file_date)):
            fix = "To let the newest version of each row win, set load.updated_at."
            raise Rejected(Finding(f"is older than {newer}, whose rows it would overwrite", fix=fix, advice=_FORCE))

    # Modes that replace the table

    def _replace_by_newest(self, items: Sequence[FileItem]) -> Iterator[Delivery]:
        """Try the files from the newest back, until one is not rejected. Those before it are skipped."""
        candidates = list(items)
        while candidates:
            newest = candidates.pop()
            yield from self._replace([newest])
            if newest.report.status != "rejected" and not newest.is_deferred:
                for item in candidates:
                    self._skip(item, Finding(f"was skipped for a newer file, {newest.source.name}"))
                return

    def _replace(self, items: Sequence[FileItem]) -> Iterator[Delivery]:
        if not items:
            return
        if not self._request.force and (reason := self._why_outdated(items)):
            for item in items:
                self._skip(item, Finding(reason, advice=_FORCE))
            return
        copied_items = self._copies_among(items)
        distinct = [item for item in items if item not in copied_items]
        delivery = Delivery(distinct, clears_table=True, requires_rows=True, guards_shrinking=True)
        yield delivery
        if not delivery.was_applied:
            self._report_not_loaded(items)
            return
        for copy, first in copied_items.items():
            self._skip(copy, Finding(f"is a copy of {first.source.name}"))

    def _copies_among(self, items: Sequence[FileItem]) -> dict[FileItem, FileItem]:
        """Each item that repeats an earlier one, with that earlier item."""
        if len(items) == 1:
            return {}
        first_by_identity: dict[tuple[str, ...], FileItem] = {}
        firsts = {item: first_by_identity.setdefault(self._index.identity(item), item) for item in items}
        return {item: first for item, first in firsts.items() if item is not first}

    def _why_outdated(self, items: Sequence[FileItem]) -> str | None:
        if batch := self._index.latest_batch_if_same(items):
            return f"was already loaded, in the latest batch, {batch}"
        if self._config.files_source.select != "all" and (newer := self._index.newer_entry(items[-1])):
            return f"is older than {newer.name}, which has already been loaded"
        return None

    def _report_not_loaded(self, items: Sequence[FileItem]) -> None:
        """Report the files that were fine, but belong to a replace that failed."""
        for item in items:
            report = item.report
            if report.status in ("pending", "loaded"):
                report.status = "not_loaded"
                report.batch = None
                report.rows = RowCounts(read=report.rows.read)
                report.errors = []
                report.notes = []
                item.add_note(Finding("was not loaded: a replace takes all of its files or none"))

    # All modes

    def _check_full_refresh(self, guard: ShrinkGuard) -> None:
        """The files of a full refresh must pass together what a single replace must pass."""
        loaded = [item for item in self.items if item.report.status == "loaded"]
        if loaded and not self._has_failed_file():
            with suppress(ItemFailed), reporting_failure(loaded[-1]):
                if self._context.pending.base.row_count:
                    check_has_rows(self._context, loaded)
                guard.check(loaded)
        if self._has_failed_file():
            raise PlatformError("A full refresh takes all of its files or none.")

    def _has_failed_file(self) -> bool:
        return any(item.report.status == "rejected" or item.is_deferred for item in self.items)

    def _skip(self, item: FileItem, finding: Finding) -> None:
        """The ledger records a skipped watched file, so that it is not new at the next refresh.

        It records a named file only if that changes which bytes the name last had.
        """
        item.report.status = "skipped"
        item.add_note(finding)
        is_watched = item.source.place is not None
        if is_watched or (self._mode.has_one_row_per_key and self._index.name_had_other_bytes(item)):
            record_item(self._context, item)


def _note_reused_name(item: FileItem, earlier: LedgerEntry) -> None:
    reason = f"has the name of batch {earlier.batch} but other content, and was added to it"
    fix = "If such a file corrects the earlier one, set load.supersede: file_name."
    item.add_note(Finding(reason, fix=fix, kind="reused_name"))
