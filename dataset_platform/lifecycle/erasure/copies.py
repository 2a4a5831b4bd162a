"""Removes matching rows from the copies that a dataset keeps beside its table.

Those are the kept originals, the files in the dropzone, the quarantine and the backups. Erasure and retention use it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import polars as pl

from dataset_platform.config.models.source import Format
from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.erasure.file_search import FileMatches, matching_quarantined_lines, search_file
from dataset_platform.lifecycle.erasure.matcher import MatchedRows, RowMatcher
from dataset_platform.lifecycle.erasure.raw_text import parsed_file_cells, search_file_text
from dataset_platform.lifecycle.erasure.small_originals import Original, clean_originals
from dataset_platform.lifecycle.erasure.text_search import TextVerdict
from dataset_platform.lifecycle.replay import holds_remainder, original_of
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.prepared_keys import stored_preparation_steps
from dataset_platform.readers.byte_source import START_BYTES, encrypt_remainder, is_pgp_message
from dataset_platform.readers.internal_formats import write_remainder_archive
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX, report_path
from dataset_platform.sources.files.source_file import LocalFile, SourceFile
from dataset_platform.sources.pulls.pulled_rows import PulledRows
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.protocol import FileInfo
from dataset_platform.store.backups import Backup, backups_in_snapshot
from dataset_platform.store.delta.data_files import scan_parquet
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.originals import list_originals, replace_by_remainder, rewrite_listed_file
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.quarantine import quarantine_files, write_quarantine_file
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import vacuum_to_latest
from dataset_platform.store.workspace import Workspace

QUARANTINE_CHUNK_ROWS = 50_000
MAX_REMEMBERED_FILES = 3
"""So many matching originals stay open from the search until their remainders are written."""
MAX_REMEMBERED_BYTES = 64 * 2**20
"""Of the matching rows that are kept from one search for the next."""
_TOOL_FILES = {".DS_Store", ".gitignore", ".gitkeep", ".keep", "Thumbs.db", "desktop.ini"}
"""What operating systems and Git leave in a dropzone."""


@dataclass(frozen=True)
class OriginalSearch:
    """What the search of one kept original found."""

    verdict: TextVerdict
    is_delivery_clean: bool
    """Whether the file as it was delivered has no match, so that its copy in the dropzone needs no search."""
    tables: list[FileMatches] = field(default_factory=list)
    """What its remainder is made from. Without them, a file that holds the person is searched again."""
    keys: list[pl.DataFrame] = field(default_factory=list)
    matched: list[MatchedRows] = field(default_factory=list)
    """What the matcher's observer is to be told."""
    matched_bytes: float = 0


OriginalSearches = dict[tuple[StoragePath, FileInfo], OriginalSearch]
"""By the version of each file. They hold only for the same matcher, and while no other writer changes the table."""


class CopyScrubber:
    """Each `scrub_` method returns its number of matches. In a dry run it only counts. All are safe to repeat."""

    def __init__(self, context: LoadContext, matcher: RowMatcher, searches: OriginalSearches | None = None) -> None:
        """An original that is in `searches` is not searched again. The others are added to it."""
        self.context = context
        self._searches = {} if searches is None else searches
        self.unreadable_files: list[str] = []
        """Files that were left in place, although a match in them could not be ruled out."""
        self._matcher = matcher
        self._table = context.pending.base
        self._clean_digests: set[str] = set()
        """The SHA-256 of each original that has no match, so that its copy in the dropzone needs no search."""

    def matching_keys(self) -> Iterator[pl.DataFrame]:
        """The keys of the matching rows in the kept originals and the backups."""
        for path, entries in self._originals():
            if entries:
                yield from self._searched(path, entries).keys
        for backup in backups_in_snapshot(self._table):
            snapshot = backup.snapshot()
            for rows in snapshot.scan().collect_batches():
                matching = rows.filter(self._matcher.matches(rows, snapshot.columns))
                yield self._matcher.keys_of(matching, snapshot.columns)

    def scrub_files(self) -> int:
        return self.scrub_originals() + self.scrub_archived_files()

    def scrub_originals(self) -> int:
        """Replaces each matching original by its remainder: the other rows that were read from it."""
        count = 0
        for path, entries in self._originals():
            if not entries:  # its load crashed or has yet to commit, and deleting the old versions deals with it
                if self._search_text(LocalFile(path.local_copy(self._scratch))) is TextVerdict.FOUND:
                    count += 1
            elif self._is_in_scope(entries) and self._scrub_original(path, entries):
                count += 1
        return count

    def _originals(self) -> list[Original]:
        """The kept originals. The small ones that have yet to be searched are first tried in groups."""
        stored = list_originals(self._table.folder)
        originals = [(path, self._entries_by_digest.get(sha256, [])) for sha256, path in stored]
        new = [(path, entries) for path, entries in originals if entries and _version_of(path) not in self._searches]
        for path in clean_originals(self.context, self._matcher, new):
            self._searches[_version_of(path)] = OriginalSearch(TextVerdict.ABSENT, is_delivery_clean=True)
        return originals

    def _scrub_original(self, path: StoragePath, entries: list[LedgerEntry]) -> bool:
        """Replaces the original by its remainder if it holds the person, and returns whether it did.

        One that cannot be searched stays as it is, and is added to `unreadable_files`.
        """
        search = self._searched(path, entries)
        if search.verdict is TextVerdict.FOUND and not search.tables and not self.context.is_dry_run:
            search = self._search_original(path, entries)
        if observer := self._matcher.observer:
            for matched in search.matched:
                observer(matched)

        if search.verdict is TextVerdict.FOUND and search.tables and not self.context.is_dry_run:
            self._replace_by_remainder(path, search.tables)
        elif search.verdict is TextVerdict.UNSEARCHABLE:
            in_lake = path.relative_to(self._table.folder.parent)
            name = f"the kept original of batch {entries[0].batch} ({in_lake} in the lake)"
            self.unreadable_files.append(name + _encryption_hint(path.local_copy(self._scratch)))
        elif search.is_delivery_clean:
            self._clean_digests.add(entries[0].sha256)
        return search.verdict is TextVerdict.FOUND

    def _searched(self, path: StoragePath, entries: list[LedgerEntry]) -> OriginalSearch:
        """The result of an earlier search of the original, or else of a new one."""
        version = _version_of(path)
        if version in self._searches:
            return self._searches[version]
        search = self._search_original(path, entries)
        if search.verdict is not TextVerdict.FOUND:
            self._searches[version] = search
            return search
        found = [other for other in self._searches.values() if other.verdict is TextVerdict.FOUND]
        if sum(other.matched_bytes for other in (*found, search)) <= MAX_REMEMBERED_BYTES:
            self._searches[version] = search if len(found) < MAX_REMEMBERED_FILES else replace(search, tables=[])
        return search

    def _search_original(self, path: StoragePath, entries: list[LedgerEntry]) -> OriginalSearch:
        matched: list[MatchedRows] = []
        file = original_of(path, entries[0], self._scratch)
        tables = search_file(self.context, replace(self._matcher, observer=matched.append), file, entries)
        is_remainder = holds_remainder(path, entries[0])
        if tables is None:  # it can have no remainder
            is_absent = self._search_text(file) is TextVerdict.ABSENT
            verdict = TextVerdict.ABSENT if is_absent else TextVerdict.UNSEARCHABLE
        elif any(table.has_match for table in tables):
            verdict = TextVerdict.FOUND
        elif is_remainder:  # it has no unread parts
            verdict = TextVerdict.ABSENT
        else:
            verdict = self._search_unread_parts(file, tables)
        tables = tables or []
        return OriginalSearch(
            verdict,
            is_delivery_clean=verdict is TextVerdict.ABSENT and bool(tables) and not is_remainder,
            tables=tables if verdict is TextVerdict.FOUND else [],
            keys=[keys for table in tables for keys in table.keys],
            matched=matched,
            matched_bytes=sum(part.rows.estimated_size() for part in matched),
        )

    def _replace_by_remainder(self, path: StoragePath, tables: list[FileMatches]) -> None:
        remainder = self._scratch / "remainder"
        write_remainder_archive((table.remainder() for table in tables), remainder)
        if any(table.is_decrypted for table in tables):
            encrypt_remainder(remainder, tables[0].settings)
        StoragePath.local(remainder).sync()
        replace_by_remainder(path, remainder)

    def scrub_archived_files(self) -> int:
        """Deletes each matching file in the dropzone's processed/ and rejected/ folders."""
        count = 0
        for path in archived_files(self.context.dataset):
            file = LocalFile(path)
            verdict = self.search_dropzone_file(file)
            if verdict is TextVerdict.UNSEARCHABLE:
                self.unreadable_files.append(f"{path.parent.name}/{file.name}{_encryption_hint(path)}")
            elif verdict is TextVerdict.FOUND:
                count += 1
                if not self.context.is_dry_run:
                    report_path(path).unlink(missing_ok=True)
                    path.unlink(missing_ok=True)
        return count

    def search_dropzone_file(self, file: SourceFile) -> TextVerdict:
        """FOUND if the file holds the person, ABSENT if it does not, and UNSEARCHABLE if that cannot be told."""
        entries = self._entries_by_digest.get(file.sha256, [])
        scope = self._matcher.scope
        is_in_scope = self._is_in_scope(entries) if entries else scope is None or scope.has_file(file.name, file.sha256)
        if file.sha256 in self._clean_digests or not is_in_scope:
            return TextVerdict.ABSENT
        as_delivered = LocalFile(file.path, name=entries[0].name) if entries else file
        tables = search_file(self.context, self._matcher, as_delivered, entries)
        if tables and any(table.has_match for table in tables):
            return TextVerdict.FOUND
        if tables and entries:
            return self._search_unread_parts(as_delivered, tables)
        verdict = self._search_text(as_delivered)  # a file that was never loaded may have the values under any header
        if verdict is TextVerdict.UNSURE:  # only the file's rows can decide
            return TextVerdict.UNSEARCHABLE if tables is None else TextVerdict.ABSENT
        return verdict

    def scrub_quarantine(self) -> int:
        count = 0
        for path in quarantine_files(self._table.folder):
            errors = scan_parquet([path])
            chunks = errors.select("batch", "line", "column", "row").collect_batches(chunk_size=QUARANTINE_CHUNK_ROWS)
            lines = {line for records in chunks for line in matching_quarantined_lines(self._matcher, records)}
            count += len(lines)
            if lines and not self.context.is_dry_run:
                rewritten = self._scratch / path.name
                write_quarantine_file(errors.filter(~pl.col("line").is_in(lines)), StoragePath.local(rewritten))
                rewrite_listed_file(path, rewritten)
        return count

    def scrub_backups(self) -> int:
        count = 0
        for backup in backups_in_snapshot(self._table):
            snapshot = backup.snapshot()
            if self.context.is_dry_run:
                matches = self._backup_row_test(snapshot)
                count += sum(int(matches(rows).sum()) for rows in snapshot.scan().collect_batches())
            else:
                count += self._remove_from_backup(backup, snapshot)
        return count

    def _remove_from_backup(self, backup: Backup, snapshot: Snapshot) -> int:
        """A backup is a Delta table of its own, so it gets a commit and loses its old versions."""
        matches = self._backup_row_test(snapshot)
        workspace = Workspace(backup.folder, self.context.report.id)
        workspace.make_scratch()
        try:
            pending = PendingCommit(snapshot, self.context.config, workspace)
            removed = pending.remove_rows(matches, snapshot.columns)
            if removed:
                pending.commit(b"", None)
        finally:
            workspace.close()
        vacuum_to_latest(backup.folder)
        return removed

    def _backup_row_test(self, snapshot: Snapshot) -> Callable[[pl.DataFrame], pl.Series]:
        """A backup's rows may be older than the current preparation steps, so they are also tested after those."""
        current = self._matcher.config.preparation
        missed_steps = []
        for earlier, batches in stored_preparation_steps(snapshot.ledger, snapshot.ledger.state):
            if new_steps := {name: steps for name, steps in current.items() if steps != earlier.get(name)}:
                missed_steps.append((new_steps, batches))

        def matches(rows: pl.DataFrame) -> pl.Series:
            is_match = self._matcher.matches(rows, snapshot.columns)
            for steps, batches in missed_steps:
                is_older = rows[BATCH].is_in(batches.implode())
                is_match |= is_older & self._matcher.matches_unprepared(rows, snapshot.columns, [steps])
            return is_match

        return matches

    @property
    def _scratch(self) -> Path:
        return self.context.workspace.scratch

    @cached_property
    def _entries_by_digest(self) -> dict[str, list[LedgerEntry]]:
        """The ledger's loaded files, by their SHA-256."""
        entries = defaultdict(list)
        for entry in self._table.ledger.find_entries(pl.col("batch").is_not_null()):
            entries[entry.sha256].append(entry)
        return dict(entries)

    def _is_in_scope(self, entries: list[LedgerEntry]) -> bool:
        scope = self._matcher.scope
        return scope is None or any(entry.batch not in scope.later_batches for entry in entries)

    def _search_unread_parts(self, file: SourceFile | PulledRows, tables: list[FileMatches]) -> TextVerdict:
        """FOUND if the values are in the file but not in the cells that its reader gives, as on another sheet."""
        verdict = self._search_text(file, tables[0].settings)
        if verdict is TextVerdict.UNSEARCHABLE:
            return verdict
        if verdict is TextVerdict.FOUND:
            read_cells = (cells for table in tables for cells in parsed_file_cells(table.parsed_file))
            if self._matcher.text_search.verdict(read_cells) is not TextVerdict.FOUND:
                return TextVerdict.FOUND
        return TextVerdict.ABSENT

    def _search_text(self, file: SourceFile | PulledRows, settings: Format | None = None) -> TextVerdict:
        settings = settings or self.context.config.source.format
        return search_file_text(self._matcher.text_search, file.path, file.name, settings)


def _version_of(path: StoragePath) -> tuple[StoragePath, FileInfo]:
    """Another erasure may rewrite a remainder under the same name."""
    return path, path.stat()


def _encryption_hint(path: Path) -> str:
    """What to add to the name of a file that could not be searched."""
    with path.open("rb") as stream:
        is_encrypted = is_pgp_message(stream.read(START_BYTES))
    return ", a PGP file that needs its key and passphrase in source.format.pgp" if is_encrypted else ""


def archived_files(dataset: DatasetSpec) -> list[Path]:
    """The delivered files in the dropzone's processed/ and rejected/ folders."""
    paths = [*sorted((dataset.archive / "processed").glob("*")), *sorted((dataset.archive / "rejected").glob("*"))]
    return [path for path in paths if path.is_file() and not path.name.endswith(REPORT_SUFFIX)]


def waiting_files(dataset: DatasetSpec) -> list[Path]:
    """All other delivered files in the dropzone, whether or not a load would take them."""
    archived = set(archived_files(dataset))
    paths = []
    for path in sorted(dataset.archive.rglob("*")):
        is_report = path.parent.name == "rejected" and path.name.endswith(REPORT_SUFFIX)
        if path.is_file() and path not in archived and path.name not in _TOOL_FILES and not is_report:
            paths.append(path)
    return paths
