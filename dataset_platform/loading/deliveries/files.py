"""One attempt of a load of files."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import filterfalse

from dataset_platform.errors import Finding, PlatformError, Rejected
from dataset_platform.loading import small_files
from dataset_platform.loading.deliveries.loaded_files import LoadedFileIndex, LoadItem
from dataset_platform.loading.schema_evolution import migrate_types
from dataset_platform.loading.shrink_guard import ShrinkGuard
from dataset_platform.loading.write import ALLOW_EMPTY, FORCE, Attempt, Stopped, note
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile, date_in_name
from dataset_platform.store.reports.report import FileReport, RowCounts

_MERGING_MODES = ("upsert", "insert_new")


class FileAttempt(Attempt):
    def apply(self, files: Sequence[SourceFile]) -> None:
        items = self._in_order(files)
        full_guard = ShrinkGuard(self._intake) if self._request.full else None
        if self._request.full:
            self._draft.truncate()
            self._draft.reset_schema()
        self._precedent = LoadedFileIndex(self._draft, self._config, self._settings, items)
        if self._request.force and self._request.files is None and self._config.mode in _MERGING_MODES:
            items = self._in_loaded_order(items)
        is_one_delivery = self._config.mode == "replace" and (
            self._request.files is not None or self._config.files_source.select == "all"
        )
        fresh = items if is_one_delivery else list(filter(self._is_due, items))
        for item in filterfalse(set(fresh).__contains__, items):
            self._pass_over(item, "has not changed since it was already dealt with")
        if is_one_delivery and len(items) < len(self.items):
            self._abandon(fresh)
        elif is_one_delivery:
            self._replace(fresh)
        elif self._config.mode == "replace":
            self._replace_by_newest(fresh)
        else:
            self._add_all(fresh[:1])
            self._add_all(fresh[1:])
        if full_guard:
            self._check_full_refresh(full_guard)
        self._finish()
        self._check_dropzone_for_blocked_rows()

    def _check_dropzone_for_blocked_rows(self) -> None:
        """A file that was skipped or rejected unread is put away like the others, so it is searched too."""
        for item in self.items if self._draft.ledger_state.blocklist else ():
            if item.file.place != DROPZONE or item.file in self.moving:
                continue
            if item.report.status != "loaded" and not item.file.has_blocked_rows:
                self._intake.look_for_blocked_rows(item.file)
            item.report.has_blocked_rows = item.file.has_blocked_rows
            if item.file.has_blocked_rows and item.report.status in ("loaded", "skipped"):
                note(item, "is deleted instead of being kept in processed/, since it has rows of erased people")
            elif item.file.has_blocked_rows:
                note(item, "has rows of erased people", "Delete it from rejected/ once you have dealt with it.")

    def _is_due(self, item: LoadItem) -> bool:
        """Force takes a watched file again, except into a history that has it: its old rows would be new versions."""
        if not self._precedent.seen_before(item):
            return True
        return self._request.force and not (self._config.mode == "history" and self._precedent.loaded_earlier(item))

    def _check_full_refresh(self, guard: ShrinkGuard) -> None:
        """All of its files are one delivery."""
        loaded = [item for item in self.items if item.report.status == "loaded"]
        had_rows = self._draft.base.row_count > 0
        if loaded and not self._has_failed_file():
            with suppress(Stopped), self._blame(loaded[-1]):
                if had_rows:
                    self._check_not_empty(loaded)
                guard.check(loaded)
        if self._has_failed_file():
            raise PlatformError("A full refresh takes all of its files or none.")

    def _has_failed_file(self) -> bool:
        return any(item.report.status == "rejected" or item.file in self.moving for item in self.items)

    def _in_order(self, files: Sequence[SourceFile]) -> list[LoadItem]:
        """The files that can be opened and dated: by date, then as they were named or by modification time."""
        if self._request.files is None:
            files = sorted(files, key=lambda file: (file.modified_ns, file.name))
        for file in files:
            item = LoadItem(file, None, FileReport(name=file.name, size=file.size))
            try:
                with self._blame(item):
                    item = LoadItem(file, date_in_name(file.name, self._config.files_source.date_pattern), item.report)
                    item.report.sha256 = file.sha256
            except Stopped:
                pass
            self.items.append(item)
        self.items.sort(key=lambda item: item.date or datetime.min)
        self._report.files = [item.report for item in self.items]
        return [item for item in self.items if item.report.status == "pending"]

    def _in_loaded_order(self, items: list[LoadItem]) -> list[LoadItem]:
        """A file that was sent again has a newer modification time, but keeps its place. New files come last."""

        def place(item: LoadItem) -> tuple[datetime, datetime, int]:
            entry = self._precedent.arrival_of(item)
            if entry is None:
                return item.date or datetime.min, self._report.started_at, 0
            return item.date or datetime.min, entry.loaded_at, entry.batch or 0

        return sorted(items, key=place)

    def _add_all(self, items: list[LoadItem]) -> None:
        """Halving finds the few files that must go alone."""
        batches = range(self._draft.ledger_state.next_batch, self._draft.ledger_state.next_batch + len(items))
        if not small_files.may_go_together(self._intake, items):
            for item in items:
                self._add(item)
        elif self._precedent.are_all_new(items) and small_files.take_together(self._intake, items, batches):
            options = self._options(items[0])
            for item in items:
                self._new_batch()
                self._record(item, options=options)
        else:
            self._add_all(items[: len(items) // 2])
            self._add_all(items[len(items) // 2 :])

    def _take_all(self, items: list[LoadItem], batch: int) -> None:
        if not small_files.may_go_together(self._intake, items):
            for item in items:
                with self._blame(item):
                    self._intake.take(item, batch)
        elif not small_files.take_together(self._intake, items, [batch] * len(items)):
            self._take_all(items[: len(items) // 2], batch)
            self._take_all(items[len(items) // 2 :], batch)

    def _add(self, item: LoadItem) -> None:
        precedent, force, is_append = self._precedent, self._request.force, self._config.mode == "append"
        copies = precedent.copies(item) if is_append and not force else []
        if copies and not precedent.corrects(item):
            under = "" if copies[0].name == item.file.name else f" as {copies[0].name}"
            return self._pass_over(item, f"was already loaded{under}, in batch {copies[0].batch}", FORCE)
        if not is_append and not force and (latest := precedent.is_latest([item])):
            return self._pass_over(item, f"was already loaded, in the latest batch, {latest}", FORCE)
        if self._config.mode in _MERGING_MODES and not force and (batch := precedent.loaded_earlier(item)):
            return self._pass_over(
                item, f"was already loaded, in batch {batch}, and newer files have come since", FORCE
            )
        try:
            with self._draft.savepoint(), self._blame(item):
                self._check_in_order(item)
                superseded = precedent.superseded(item, force) if is_append else []
                removes_rows = (superseded or self._config.load.close_missing) and not self._request.full
                guard = ShrinkGuard(self._intake) if removes_rows else None
                migrate_types(self._draft, self._config)
                displaced = list(filter(self._draft.ledger_state.is_live, superseded))
                deleted = self._draft.remove_batches(superseded) if superseded else 0
                self._intake.take(item, self._new_batch())
                if deleted:
                    self._check_not_empty([item])
                if guard:
                    guard.check([item])
        except Stopped:
            return None
        item.report.rows.deleted += deleted
        if superseded:
            note(item, f"superseded batch {', '.join(map(str, superseded))}")
        elif is_append and (namesakes := precedent.namesakes(item)):
            fix = "If such a file corrects the earlier one, set load.supersede: file_name."
            note(item, f"has the name of batch {namesakes[-1].batch} but other content, and was added to it", fix)
            item.report.notes[-1].kind = "reused_name"
        return self._record(item, displaced)

    def _check_in_order(self, item: LoadItem) -> None:
        goes_by_order = self._config.mode == "upsert" and not self._config.load.updated_at and not self._request.force
        if goes_by_order and item.date and (newer := self._precedent.dated_after(item.date)):
            fix = "To let the newest version of each row win, state load.updated_at. " + FORCE
            raise Rejected(Finding(f"is older than {newer}, whose rows it would overwrite", fix=fix))

    def _replace_by_newest(self, items: list[LoadItem]) -> None:
        while items:
            newest = items.pop()
            self._replace([newest])
            if newest.report.status != "rejected" and newest.file not in self.moving:
                for item in items:
                    self._pass_over(item, f"was passed over for a newer file, {newest.file.name}")
                return

    def _replace(self, items: list[LoadItem]) -> None:
        if not items or self._is_outdated(items):
            return None
        distinct = {self._precedent.identity(item): item for item in reversed(items)}
        firsts = set(distinct.values())
        delivery = [item for item in items if item in firsts]
        replaced = self._draft.ledger_state.live_batches()
        guard = ShrinkGuard(self._intake)
        try:
            with self._draft.savepoint():
                deleted = self._draft.truncate()
                migrate_types(self._draft, self._config)
                batch = self._new_batch()
                self._take_all(delivery[:1], batch)
                self._take_all(delivery[1:], batch)
                with self._blame(delivery[-1]):
                    self._check_not_empty(delivery)
                    guard.check(delivery)
        except Stopped:
            return self._abandon(items)
        delivery[0].report.rows.deleted = deleted
        for item in items:
            if item in firsts:
                self._record(item, replaced if item is delivery[0] else [])
            else:
                self._pass_over(item, f"is a copy of {distinct[self._precedent.identity(item)].file.name}")
        return None

    def _is_outdated(self, items: list[LoadItem]) -> bool:
        if self._request.force:
            return False
        if latest := self._precedent.is_latest(items):
            reason = f"was already loaded, in the latest batch, {latest}"
        elif self._config.files_source.select != "all" and (newer := self._precedent.newer_than(items[-1])):
            reason = f"is older than {newer.name}, which has already been loaded"
        else:
            return False
        for item in items:
            self._pass_over(item, reason, FORCE)
        return True

    def _abandon(self, items: list[LoadItem]) -> None:
        for item in items:
            if item.report.status in ("pending", "loaded"):
                item.report.status, item.report.batch, item.report.notes = "not_loaded", None, []
                item.report.errors = []
                item.report.rows = RowCounts(read=item.report.rows.read)
                note(item, "was not loaded: a replace takes all of its files or none")

    def _check_not_empty(self, delivery: list[LoadItem]) -> None:
        if not self._config.load.allow_empty and not any(item.report.rows.read for item in delivery):
            raise Rejected(Finding("has no rows", fix=ALLOW_EMPTY))

    def _pass_over(self, item: LoadItem, reason: str, fix: str | None = None) -> None:
        item.report.status = "skipped"
        note(item, reason, fix)
        is_news_of_name = self._config.mode in _MERGING_MODES and self._precedent.had_other_bytes(item)
        if item.file.place is not None or is_news_of_name:
            self._record(item)

    def _record(self, item: LoadItem, displaced: Sequence[int] = (), options: str | None = None) -> None:
        super()._record(item, displaced, options)
        self._precedent.learn(self._draft.entries[-1])
