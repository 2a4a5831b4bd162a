"""One round of a dataset's watched folders: which files a load takes, and what becomes of them after its commit."""

from contextlib import suppress

import polars as pl

from dataset_platform.config.models.modes import KEYED_MODES
from dataset_platform.errors import PlatformError, Rejected, SourceError
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.deliveries.missing_files import awaited_files
from dataset_platform.loading.deliveries.watched_files import WatchedFiles
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.write import Attempt
from dataset_platform.sources.files import dropzone
from dataset_platform.sources.files.listing import list_files
from dataset_platform.sources.files.source_file import DROPZONE, SourceFile, date_in_name
from dataset_platform.sources.files.watched_folder import RemoteFile, WatchedFolder
from dataset_platform.store.originals import complete_originals
from dataset_platform.store.reports.rejected_files import read_rejected_files, write_rejected_files
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.snapshot import Snapshot


class FolderPoll:
    def __init__(self, intake: FileLoader, folder: WatchedFolder | None) -> None:
        self._intake, self._folder, self._table = intake, folder, intake.dataset.table_folder
        self._source = intake.dataset.config.files_source
        request = intake.request
        listing = list_files(intake.dataset, folder, dropzone=request.dropzone, complete=request.complete_files)
        self._watched = WatchedFiles(intake.dataset.config, listing)

    def new_files(self) -> list[SourceFile]:
        request, watched, ledger = self._intake.request, self._watched, self._intake.draft.base.ledger
        files, waiting = watched.new_files(ledger, read_rejected_files(self._table), force=request.force)
        if self._folder and watched.has_lost_all_files(ledger):
            raise PlatformError(
                "The table is the union of a folder that has none of its files left. Check the connection and "
                "source.pattern. To empty the table, put a file without rows there, and set load.allow_empty: true."
            )
        if growing := self._folder.growing_files(files) if self._folder else []:
            files = [] if watched.is_union else [file for file in files if file not in growing]
        awaited: list[str] = []
        if self._folder and watched.is_union and files and not request.full:
            awaited = awaited_files(watched, ledger, self._folder)
            files = [] if awaited else files
        if self._intake.dataset.config.mode in KEYED_MODES:  # there, the order of the dates decides the rows
            files, behind = self._up_to(files, [*waiting, *growing])
            waiting += behind
        if self._folder and not watched.listing.files and not waiting and self._intake.draft.base.version < 0:
            self._intake.report.notes.append(
                Message.plain("The connection has no file that source.path and pattern match.")
            )
        settle = f"{self._source.settle_seconds:g}"
        for names, reason in (
            (
                [f.name for f in (*waiting, *growing)],
                f"Left for later, being written or changed in the last {settle} s",
            ),
            (awaited, "Nothing is loaded yet, since these files are missing but may be on their way back"),
            (watched.listing.unmatched, "Left in the dropzone, since source.pattern does not match"),
        ):
            if names:
                note = f"{reason}: {', '.join(names[:10])}{', …' * (len(names) > 10)}."
                self._intake.report.notes.append(Message.plain(note))
        if request.full and (waiting or growing or not files):
            raise PlatformError(
                "A full refresh needs all of the connection's files, and there is none or one is still being written."
            )
        if watched.is_union and not request.force and any(isinstance(file, RemoteFile) for file in files):
            originals = complete_originals(self._table)
            for file, sha256 in watched.known(ledger).items():
                if kept := originals.get(sha256):  # it need not be downloaded again
                    file.path = kept.local_copy(self._intake.workspace.scratch)
        return files

    def _up_to(self, files: list[SourceFile], waiting: list[SourceFile]) -> tuple[list[SourceFile], list[SourceFile]]:
        """The files that are dated before all that wait, and the others."""
        dates = {}
        for file in (*files, *waiting):
            with suppress(Rejected):
                dates[file] = date_in_name(file.name, self._source.date_pattern)
        first = min(filter(None, map(dates.get, waiting)), default=None)
        behind = [file for file in files if first and (dates.get(file) or first) > first]
        return [file for file in files if file not in behind], behind

    def put_away(self, attempt: Attempt, report: Report) -> None:
        """After the commit only. If this fails or is cut short, the next load finishes it."""
        items = [item for item in attempt.items if item.file not in attempt.moving]
        refused = {"rejected", "not_loaded"} if report.rejected_files else {"rejected"}
        done = dict.fromkeys(item for item in items if item.report.status in ("loaded", "skipped"))
        try:
            if report.rejected_files:  # if the process dies now, its report must still name the files that it moved
                self._intake.workspace.save_running_report(report.to_bytes())
            if self._intake.request.connection:
                self._mark([item.file for item in items if item.report.status in refused])
            if self._intake.draft.ledger_state.blocklist:
                dropzone.finish_deletions(self._intake.dataset.dropzone)
            for item in items:
                if item.file.place == DROPZONE and item in done:
                    dropzone.archive(item.file)
                elif item.file.place == DROPZONE and item.report.status in refused:
                    dropzone.archive(item.file, report.model_copy(update={"files": [item.report]}).to_bytes())
            if self._folder and self._source.after != "leave":
                self._clear(self._folder, [item for item in done if item.file.place != DROPZONE])
        except (OSError, SourceError) as error:
            reason = error.reason if isinstance(error, SourceError) else f"{error.strerror}."
            report.notes.append(Message.plain(f"Files could not be put away: {reason}"))
            report.status = "warning" if report.status == "success" else report.status

    def _mark(self, refused: list[SourceFile]) -> None:
        marks, earlier = self._watched.rejection_marks(), read_rejected_files(self._table)
        if self._watched.is_union and any(file.is_retryable for file in refused):
            refused = []
        now = {marks[file] for file in refused if file in marks and not file.is_retryable}
        write_rejected_files(self._table, now | (earlier & set(marks.values())), self._intake.workspace.scratch)

    def _clear(self, folder: WatchedFolder, items: list[LoadItem]) -> None:
        loaded = pl.col("sha256").is_in([item.file.sha256 for item in items]) & pl.col("batch").is_not_null()
        hashes = {entry.sha256 for entry in Snapshot(self._table).ledger.find_entries(loaded)} if items else set()
        for item in items:
            folder.move_or_delete(item.file, was_loaded=item.file.sha256 in hashes)
