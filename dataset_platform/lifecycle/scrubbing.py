"""Removes matching rows from the copies that a dataset keeps beside its table: files, quarantine and backups."""

import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import polars as pl

from dataset_platform.config.project import Declaration
from dataset_platform.lifecycle.change import Context
from dataset_platform.lifecycle.matching import Matcher
from dataset_platform.lifecycle.replay import kept_file
from dataset_platform.lifecycle.searching import Found, matching_faults, search_file
from dataset_platform.loading.prepared_keys import stored_steps
from dataset_platform.readers import remainder
from dataset_platform.readers.content import REMAINDER_MEMBER
from dataset_platform.schema.columns import BATCH
from dataset_platform.sources.files import LocalFile, SourceFile
from dataset_platform.storage.moving import move_file, remove_folder
from dataset_platform.store import rejects
from dataset_platform.store.backups import backups
from dataset_platform.store.draft import Draft
from dataset_platform.store.durable import sync
from dataset_platform.store.ledger import Entry
from dataset_platform.store.originals import REMAINDER, originals
from dataset_platform.store.parquet_files import scan_parquet
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.vacuum import forget_history
from dataset_platform.store.workspace import Workspace

TELLING_LENGTH = 6
"""A shorter value, such as DE, proves nothing about a file that is searched as text."""


@dataclass
class Scrubbing:
    """In a plan the steps only count. Each may be run again after a crash."""

    context: Context
    matcher: Matcher
    unreadable: list[str] = field(default_factory=list)
    """Files that could not be searched, and were left."""

    def keys_in_copies(self) -> Iterator[pl.DataFrame]:
        for sha256, path in originals(self._folder):
            yield from (keys for table in self._search_original(sha256, path) or () for keys in table.keys)
        for copy in (Snapshot(backup.folder) for backup in backups(self._folder)):
            for rows in copy.scan().collect_batches():
                yield self.matcher.keys_of(rows.filter(self.matcher.matches(rows, copy.columns)), copy.columns)

    def files(self) -> int:
        """An original gives way to its other rows. A matching file that the dropzone put away is deleted."""
        count, clean = 0, set()
        for sha256, path in originals(self._folder):
            tables = self._search_original(sha256, path)
            if sha256 not in self._entries:  # the orphan of a crashed load
                self._delete(path)
            elif tables is None:
                self.unreadable.append(f"the kept original of {self._entries[sha256][0].name}")
            elif any(table.is_hit for table in tables):
                self._keep_the_rest(path, tables)
                count += 1
            elif path.suffix != REMAINDER:
                clean.add(sha256)
        for path in put_away_files(self.context.dataset):
            file = LocalFile(path)
            if file.sha256 not in clean and self._holds_a_match(file):
                self._delete(path.with_name(f"{path.name}.report.json"))
                self._delete(path)
                count += 1
        return count

    def quarantine(self) -> int:
        count = 0
        for path in rejects.files(self._folder):
            faults = scan_parquet([path]).collect()
            found = matching_faults(self.matcher, faults)
            count += faults.filter(found).n_unique("line")
            if found.any() and not self.context.is_plan:
                rewritten = self.context.workspace.scratch / path.name
                rejects.write_rejects(faults.filter(~found).lazy(), rewritten)
                move_file(rewritten, path)
        return count

    def backups(self) -> int:
        count = 0
        for backup in backups(self._folder):
            copy = Snapshot(backup.folder)
            matches = self._matches_in(copy)
            if self.context.is_plan:
                count += sum(int(matches(rows).sum()) for rows in copy.scan().collect_batches())
                continue
            workspace = Workspace(backup.folder, self.context.report.id)
            remove_folder(workspace.folder.parent)  # of an erasure that was cut short
            workspace.make_scratch()
            draft = Draft(copy, self.context.dataset.config, workspace)
            if removed := draft.remove_rows(matches, copy.columns):
                draft.commit(b"", None)
            workspace.close()
            forget_history(backup.folder)
            count += removed
        return count

    def _matches_in(self, copy: Snapshot) -> Callable[[pl.DataFrame], pl.Series]:
        """A backup may be older than the steps that prepare a column today."""
        today = self.matcher.config.preparation
        lacking = [
            ({name: steps for name, steps in today.items() if steps != had.get(name)}, batches)
            for had, batches in stored_steps(copy.ledger, copy.ledger.state)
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
    def _folder(self) -> Path:
        return self.context.draft.base.folder

    @cached_property
    def _entries(self) -> dict[str, list[Entry]]:
        entries = defaultdict(list)
        for entry in self.context.draft.base.ledger.find(pl.col("batch").is_not_null()):
            entries[entry.sha256].append(entry)
        return dict(entries)

    def _search_original(self, sha256: str, path: Path) -> list[Found] | None:
        entries = self._entries.get(sha256)
        return (
            search_file(
                self.context, self.matcher, kept_file(path, entries[0], self.context.workspace.scratch), entries
            )
            if entries
            else None
        )

    def _keep_the_rest(self, path: Path, tables: list[Found]) -> None:
        if self.context.is_plan:
            return
        rest, part = self.context.workspace.scratch / "rest", self.context.workspace.scratch / "part"
        with zipfile.ZipFile(rest, "w") as archive:
            for number, table in enumerate(tables):
                remainder.write_remainder(table.reading, table.lines, table.proven, part)
                archive.write(part, f"{number:05}{REMAINDER_MEMBER}")
        part.unlink()
        sync(rest)
        move_file(rest, path.with_suffix(REMAINDER))
        if path.suffix != REMAINDER:
            path.unlink()

    def _holds_a_match(self, file: SourceFile) -> bool:
        entries = self._entries.get(file.sha256, [])
        tables = search_file(
            self.context, self.matcher, LocalFile(file.path, name=entries[0].name) if entries else file, entries
        )
        if any(table.is_hit for table in tables or ()) or (not entries and self._mentions(file.path)):
            return True
        if tables is None:
            self.unreadable.append(f"{file.path.parent.name}/{file.name}")
        return False

    def _mentions(self, path: Path) -> bool:
        """A rejected file may have the value under any header."""
        pattern = self.matcher.pattern(TELLING_LENGTH)
        with path.open(encoding=self.context.dataset.config.source.format.encoding, errors="replace") as file:
            pieces = iter(lambda: file.readlines(2**20), [])
            return bool(pattern) and any(pl.Series(lines).str.contains(pattern or "").any() for lines in pieces)

    def _delete(self, path: Path) -> None:
        if not self.context.is_plan:
            path.unlink(missing_ok=True)


def put_away_files(dataset: Declaration) -> list[Path]:
    paths = (path for folder in ("processed", "rejected") for path in sorted((dataset.dropzone / folder).glob("*")))
    return [path for path in paths if path.is_file() and not path.name.endswith(".report.json")]
