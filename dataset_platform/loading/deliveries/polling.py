"""One refresh's look at the watched folders: picks the files to load, and archives them after the commit."""

from collections.abc import Sequence
from contextlib import suppress

import polars as pl

from dataset_platform import log
from dataset_platform.errors import PlatformError, Rejected, SourceError, describe_error
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.watched_files import WatchedFiles, awaited_files
from dataset_platform.loading.delivery import FileItem
from dataset_platform.sources.files import dropzone
from dataset_platform.sources.files.listing import list_files
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile, date_in_name
from dataset_platform.sources.files.watched_folder import RemoteFile, WatchedFolder
from dataset_platform.store.originals import complete_originals
from dataset_platform.store.reports.rejected_files import read_rejected_files, write_rejected_files
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import short_list


class FolderPoll:
    """One listing of a dataset's dropzone and, if `folder` is given, of its connection's folder."""

    def __init__(self, context: LoadContext, folder: WatchedFolder | None) -> None:
        request = context.request
        listing = list_files(context.dataset, folder, dropzone=request.dropzone, complete=request.complete_files)
        self._context = context
        self._folder = folder
        self._settings = context.config.files_source
        self._table_folder = context.dataset.table_folder
        self._watched = WatchedFiles(context.config, listing)

    def new_files(self) -> list[SourceFile]:
        """The files to load now. The report gets a note on those that wait."""
        request = self._context.request
        ledger = self._context.pending.base.ledger
        watched = self._watched
        folder = self._folder
        files, waiting = watched.new_files(ledger, read_rejected_files(self._table_folder), force=request.force)
        if folder and watched.has_lost_all_files(ledger):
            raise PlatformError(
                "The table is the union of a folder that has none of its files left. Check the connection and "
                "source.pattern. To empty the table, put a file without rows there, and set load.allow_empty: true."
            )
        growing = folder.growing_files(files) if folder else []
        if growing:
            files = [] if watched.is_union else [file for file in files if file not in growing]
        awaited: list[str] = []
        if folder and watched.is_union and files and not request.full:
            awaited = awaited_files(watched, ledger, folder)
        if awaited:
            files = []
        if self._context.mode.needs_key:  # the order of the files decides the rows
            later = self._dated_after_any(files, [*waiting, *growing])
            files = [file for file in files if file not in later]
            waiting += later
        self._add_notes(waiting, growing, awaited)
        log.debug("watched files", listed=len(watched.listing.files), new=len(files), waiting=len(waiting + growing))
        if request.full and (waiting or growing or not files):
            raise PlatformError(
                "A full refresh needs all of the connection's files, and there is none or one is still being written."
            )
        if watched.is_union and not request.force and any(isinstance(file, RemoteFile) for file in files):
            self._use_originals_for_unchanged_files()
        return files

    def archive(self, items: Sequence[FileItem], report: Report) -> None:
        """Move or delete the processed files, and remember the rejected ones. Call it only after the commit.

        If this fails or is cut short, the next load finishes it.
        """
        context = self._context
        failed_statuses = {"rejected", "not_loaded"} if report.rejected_files else {"rejected"}
        items = [item for item in items if not item.is_deferred]
        done = [item.source for item in items if item.report.status in ("loaded", "skipped")]
        try:
            if report.rejected_files:  # if the process dies now, its report must still name the files that it moved
                context.workspace.save_running_report(report.to_bytes())
            is_read_only = self._watched.listing.is_read_only
            if context.request.connection or is_read_only:
                self._remember_rejections([item.source for item in items if item.report.status in failed_statuses])
            if is_read_only:
                return
            if context.blocklists:
                dropzone.finish_deletions(context.dataset.archive)
            for item in items:
                if item.source.place != DROPZONE:
                    continue
                if item.report.status in ("loaded", "skipped"):
                    dropzone.archive(item.source)
                elif item.report.status in failed_statuses:
                    dropzone.archive(item.source, report.model_copy(update={"files": [item.report]}).to_bytes())
            if self._folder and self._settings.after != "leave":
                self._move_or_delete(self._folder, [file for file in done if file.place != DROPZONE])
        except (OSError, SourceError) as error:
            report.notes.append(Message.plain(f"Files could not be archived: {describe_error(error)}"))
            if report.status == "success":
                report.status = "warning"

    def _dated_after_any(self, files: list[SourceFile], waiting: list[SourceFile]) -> list[SourceFile]:
        """The files whose date is later than that of a waiting file. They must wait too."""
        dates = {}
        for file in (*files, *waiting):
            with suppress(Rejected):
                dates[file] = date_in_name(file.name, self._settings.date_pattern)
        earliest = min(filter(None, map(dates.get, waiting)), default=None)
        if earliest is None:
            return []
        return [file for file in files if (dates.get(file) or earliest) > earliest]

    def _add_notes(self, waiting: list[SourceFile], growing: list[SourceFile], awaited: list[str]) -> None:
        context = self._context
        listing = self._watched.listing
        if self._folder and not listing.files and not waiting and context.pending.base.version < 0:
            context.add_note("The connection has no file that source.path and pattern match.")
        if waiting or growing:
            names = short_list(file.name for file in (*waiting, *growing))
            seconds = self._settings.settle_seconds
            context.add_note(f"Left for later, being written or changed in the last {seconds:g} s: {names}.")
        if awaited:
            reason = "Nothing is loaded yet, since these files are missing but may be on their way back"
            context.add_note(f"{reason}: {short_list(awaited)}.")
        if listing.unmatched:
            names = short_list(listing.unmatched)
            context.add_note(f"Left in the dropzone, since source.pattern does not match: {names}.")

    def _use_originals_for_unchanged_files(self) -> None:
        """A union reads all of its files again, but those with a kept original need not be downloaded."""
        originals = complete_originals(self._table_folder)
        for file, sha256 in self._watched.unchanged_files(self._context.pending.base.ledger).items():
            if original := originals.get(sha256):
                file.path = original.local_copy(self._context.workspace.scratch)

    def _remember_rejections(self, failed: list[SourceFile]) -> None:
        """Store the marks of the connection's rejected files, so that they are not tried again until they change."""
        marks = self._watched.rejection_marks()
        if self._watched.is_union and any(file.is_retryable for file in failed):
            failed = []
        new = {marks[file] for file in failed if file in marks and not file.is_retryable}
        earlier = read_rejected_files(self._table_folder)
        if not self._watched.listing.is_read_only:  # then dropzone files have marks too, and a load may list one place
            earlier &= set(marks.values())
        write_rejected_files(self._table_folder, new | earlier, self._context.workspace.scratch)

    def _move_or_delete(self, folder: WatchedFolder, files: list[SourceFile]) -> None:
        if not files:
            return
        is_loaded = pl.col("sha256").is_in([file.sha256 for file in files]) & pl.col("batch").is_not_null()
        loaded_hashes = {entry.sha256 for entry in Snapshot(self._table_folder).ledger.find_entries(is_loaded)}
        for file in files:
            folder.move_or_delete(file, was_loaded=file.sha256 in loaded_hashes)
