"""Removes matching rows from the copies that a dataset keeps beside its table: files, quarantine and backups."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from dataset_platform.config.project import DatasetSpec
from dataset_platform.lifecycle.change import ChangeContext
from dataset_platform.lifecycle.erasure.file_search import FileMatches, matching_quarantined_rows, search_file
from dataset_platform.lifecycle.erasure.matcher import RowMatcher
from dataset_platform.lifecycle.erasure.raw_text import cells_of_reading, verdict_on_file
from dataset_platform.lifecycle.erasure.text_search import TextVerdict
from dataset_platform.lifecycle.replay import original_of
from dataset_platform.loading.prepared_keys import stored_preparation_steps
from dataset_platform.readers.internal_formats import RemainderTable, write_remainder_archive
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.files.dropzone import REPORT_SUFFIX, report_path
from dataset_platform.sources.files.source_file import LocalFile, SourceFile
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import quarantine as rejects
from dataset_platform.store.backups import backups_in_snapshot
from dataset_platform.store.delta.data_files import scan_parquet
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.originals import REMAINDER_SUFFIX, list_originals, replace_by_remainder, rewrite_listed_file
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import vacuum_to_latest
from dataset_platform.store.workspace import Workspace


@dataclass
class CopyScrubber:
    """In a plan the steps only count. Each may be run again after a crash."""

    context: ChangeContext
    matcher: RowMatcher
    unreadable: list[str] = field(default_factory=list)
    """Files that could not be searched well enough to rule a match out, and were left."""
    _clean: set[str] = field(default_factory=set)
    """The hashes of the originals that have no match."""

    def keys_in_copies(self) -> Iterator[pl.DataFrame]:
        for sha256, path in list_originals(self._folder):
            yield from (keys for table in self._search_original(sha256, path) or () for keys in table.keys)
        for copy in (backup.snapshot() for backup in backups_in_snapshot(self.context.draft.base)):
            for rows in copy.scan().collect_batches():
                yield self.matcher.keys_of(rows.filter(self.matcher.matches(rows, copy.columns)), copy.columns)

    def files(self) -> int:
        return self.originals() + self.dropzone_files()

    def originals(self) -> int:
        """One that matches gives way to the other rows that were read from it."""
        count = 0
        for sha256, path in list_originals(self._folder):
            if sha256 not in self._entries:  # of a load that crashed, or that has yet to commit; the purge decides
                count += self._verdict(path.local_copy(self.context.workspace.scratch)) is TextVerdict.FOUND
                continue
            entries = self._entries[sha256]
            if not self._is_in_scope(entries):
                continue
            file = original_of(path, entries[0], self.context.workspace.scratch)
            tables = search_file(self.context, self.matcher, file, entries)
            is_whole = path.suffix != REMAINDER_SUFFIX
            if tables is None:
                if self._verdict(file.path) is not TextVerdict.ABSENT:
                    in_lake = path.relative_to(self._folder.parent)
                    self.unreadable.append(f"the kept original of batch {entries[0].batch} ({in_lake} in the lake)")
            elif any(table.has_match for table in tables) or (is_whole and self._is_in_unread_part(file, tables)):
                self._keep_the_rest(path, tables)
                count += 1
            elif is_whole:
                self._clean.add(sha256)
        return count

    def dropzone_files(self) -> int:
        """A matching file in processed/ or rejected/ is deleted."""
        count = 0
        for path in archived_files(self.context.dataset):
            file = LocalFile(path)
            verdict = self.verdict_on(file)
            if verdict is TextVerdict.FOUND:
                self._delete(report_path(path))
                self._delete(path)
                count += 1
            elif verdict is TextVerdict.UNSURE:
                self.unreadable.append(f"{path.parent.name}/{file.name}")
        return count

    def verdict_on(self, file: SourceFile) -> TextVerdict:
        """Of a file in the dropzone. One that was never loaded may have the values under any header."""
        entries, scope = self._entries.get(file.sha256, []), self.matcher.scope
        if file.sha256 in self._clean or (entries and not self._is_in_scope(entries)):
            return TextVerdict.ABSENT
        if scope and not entries and not scope.has_file(file.name, file.sha256):
            return TextVerdict.ABSENT
        named = LocalFile(file.path, name=entries[0].name) if entries else file
        tables = search_file(self.context, self.matcher, named, entries)
        if tables is None:
            return self._verdict(file.path)
        if any(table.has_match for table in tables):
            return TextVerdict.FOUND
        is_found = self._is_in_unread_part(file, tables) if entries else self._verdict(file.path) is TextVerdict.FOUND
        return TextVerdict.FOUND if is_found else TextVerdict.ABSENT

    def quarantine(self) -> int:
        count = 0
        for path in rejects.quarantine_files(self._folder):
            faults = scan_parquet([path]).collect()
            found = matching_quarantined_rows(self.matcher, faults)
            count += faults.filter(found).n_unique("line")
            if found.any() and not self.context.is_dry_run:
                rewritten = self.context.workspace.scratch / path.name
                rejects.write_quarantine_file(faults.filter(~found).lazy(), StoragePath.local(rewritten))
                rewrite_listed_file(path, rewritten)
        return count

    def backups(self) -> int:
        count = 0
        for backup in backups_in_snapshot(self.context.draft.base):
            copy = backup.snapshot()
            matches = self._matches_in(copy)
            if self.context.is_dry_run:
                count += sum(int(matches(rows).sum()) for rows in copy.scan().collect_batches())
                continue
            workspace = Workspace(backup.folder, self.context.report.id)
            workspace.make_scratch()
            try:
                draft = PendingCommit(copy, self.context.dataset.config, workspace)
                if removed := draft.remove_rows(matches, copy.columns):
                    draft.commit(b"", None)
            finally:
                workspace.close()
            vacuum_to_latest(backup.folder)
            count += removed
        return count

    def _matches_in(self, copy: Snapshot) -> Callable[[pl.DataFrame], pl.Series]:
        """A backup may be older than the steps that prepare a column today."""
        today = self.matcher.config.preparation
        lacking = [
            ({name: steps for name, steps in today.items() if steps != had.get(name)}, batches)
            for had, batches in stored_preparation_steps(copy.ledger, copy.ledger.state)
        ]

        def matches(rows: pl.DataFrame) -> pl.Series:
            found = self.matcher.matches(rows, copy.columns)
            for steps, batches in lacking:
                if steps:
                    is_older = rows[BATCH].is_in(batches.implode())
                    found |= is_older & self.matcher.matches_unprepared(rows, copy.columns, [steps])
            return found

        return matches

    @property
    def _folder(self) -> StoragePath:
        return self.context.draft.base.folder

    @cached_property
    def _entries(self) -> dict[str, list[LedgerEntry]]:
        entries = defaultdict(list)
        for entry in self.context.draft.base.ledger.find_entries(pl.col("batch").is_not_null()):
            entries[entry.sha256].append(entry)
        return dict(entries)

    def _search_original(self, sha256: str, path: StoragePath) -> list[FileMatches] | None:
        entries = self._entries.get(sha256)
        return (
            search_file(
                self.context, self.matcher, original_of(path, entries[0], self.context.workspace.scratch), entries
            )
            if entries
            else None
        )

    def _keep_the_rest(self, path: StoragePath, tables: list[FileMatches]) -> None:
        if self.context.is_dry_run:
            return
        rest = self.context.workspace.scratch / "rest"
        write_remainder_archive((RemainderTable(table.reading, table.lines, table.proven) for table in tables), rest)
        StoragePath.local(rest).sync()
        replace_by_remainder(path, rest)

    def _is_in_scope(self, entries: list[LedgerEntry]) -> bool:
        scope = self.matcher.scope
        return scope is None or any(entry.batch not in scope.later_batches for entry in entries)

    def _is_in_unread_part(self, file: SourceFile, tables: list[FileMatches]) -> bool:
        """Whether the values are in the file, but not among the cells that a load reads: on another sheet, say."""
        if self._verdict(file.path) is not TextVerdict.FOUND:
            return False
        cells = (cells for table in tables for cells in cells_of_reading(table.reading))
        return self.matcher.text_search.verdict(cells) is not TextVerdict.FOUND

    def _verdict(self, path: Path) -> TextVerdict:
        return verdict_on_file(self.matcher.text_search, path, self.context.dataset.config.source.format)

    def _delete(self, path: Path) -> None:
        if not self.context.is_dry_run:
            path.unlink(missing_ok=True)


def archived_files(dataset: DatasetSpec) -> list[Path]:
    paths = (path for folder in ("processed", "rejected") for path in sorted((dataset.dropzone / folder).glob("*")))
    return [path for path in paths if path.is_file() and not path.name.endswith(REPORT_SUFFIX)]
