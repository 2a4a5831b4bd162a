"""The next version of a table, while a load builds it. Readers see none of it before the commit.

A commit that changes only the ledger's state, outside any load.
"""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

import polars as pl
from deltalake.exceptions import DeltaError

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import check_writable, file_actions, schema_actions
from dataset_platform.store.delta.checkpoints import write_checkpoint
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.delta.schema import foreign_comments, has_small_integers
from dataset_platform.store.external_changes import find_external_change
from dataset_platform.store.ledger.blocklist import Blocklist
from dataset_platform.store.ledger.ledger import LedgerEntry
from dataset_platform.store.ledger.state import CursorState, LedgerState, UndoPoint
from dataset_platform.store.originals import StagedOriginals
from dataset_platform.store.pending_rows import PendingRows, RowChanges
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace

TARGET_FILE_BYTES = 48 * 2**20
"""How many rows a data file holds, by their size in memory."""


class PendingCommit(PendingRows):
    def __init__(self, base: Snapshot, config: DatasetConfig, workspace: Workspace) -> None:
        if base.delta is not None:
            check_writable(base.delta)
        super().__init__(base, config, workspace, TARGET_FILE_BYTES)
        self.ledger_state: LedgerState = self._base_state
        self.entries: list[LedgerEntry] = []
        self.originals = StagedOriginals(workspace.scratch)
        self._pointer = base.ledger.next_pointer()
        self._seen: pl.DataFrame | None = None
        self._blocked_hashes: pl.DataFrame | None = None
        self._is_restored = False
        self._is_forced = False
        self.triggers_downstream = True
        """Whether the datasets that are built from this one should follow."""

    @property
    def changes_content(self) -> bool:
        """Whether there are other rows or batches, not just other files."""
        if self._base_state.outside_change and not self.ledger_state.outside_change:
            return True
        return (self.changes_rows and not self._only_compacted) or self.ledger_state.live != self.base.ledger.state.live

    @property
    def has_changes(self) -> bool:
        changes_ledger = bool(self.entries) or self.ledger_state != self._base_state
        return self._is_forced or changes_ledger or self.changes_rows or self.changes_columns

    @property
    def changes_columns(self) -> bool:
        return self._columns_to_store() != self.base.columns

    @cached_property
    def _base_state(self) -> LedgerState:
        """Every commit carries another tool's unresolved change along, so that none hides it."""
        state, change = self.base.ledger.state, find_external_change(self.base)
        return state.model_copy(update={"outside_change": change}) if change else state

    @cached_property
    def _foreign_comments(self) -> dict[str, str]:
        return foreign_comments(self.base.schema) if self.base.schema else {}

    def _columns_to_store(self) -> Columns:
        """Another tool's comment stays unless the YAML describes the column."""
        columns = dict(self.columns)
        for name, comment in self._foreign_comments.items():
            declared = self._config.columns.get(name)
            if name in columns and not (declared and declared.description):
                columns[name] = replace(columns[name], description=comment)
        return columns

    def force_commit(self) -> None:
        """Commit even if nothing changes, to prove that no other writer came in between."""
        self._is_forced = True

    def resolve_external_change(self) -> None:
        """Followers cannot tell by the batches what another tool has changed, so they start from scratch."""
        if self.ledger_state.outside_change:
            self.ledger_state = self.ledger_state.model_copy(update={"outside_change": None})
            self.start_epoch()

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If the block raises, the draft is as it was before."""
        rows = self._rows
        before = dict(self.columns), self.ledger_state, len(self.entries)
        self._rows = replace(rows, added=dict(rows.added), removed=dict(rows.removed), waiting=list(rows.waiting))
        try:
            yield
        except BaseException:
            self._rows = rows
            self.columns, self.ledger_state, kept = before
            del self.entries[kept:]
            raise

    def discard_changes(self) -> None:
        """Take back everything, so that there is nothing to commit."""
        self.columns, self.ledger_state, self.entries = dict(self.base.columns), self._base_state, []
        self._rows, self._seen = RowChanges(), None

    def truncate(self) -> int:
        count = self.row_count
        for part in self.parts():
            self.remove_part(part)
        self.ledger_state = self.ledger_state.emptied()
        self.resolve_external_change()
        return count

    def remove_batches(self, batches: Sequence[int]) -> int:
        count = self.remove_rows(pl.col(BATCH).is_in(batches), within={BATCH: (min(batches), max(batches))})
        self.ledger_state = self.ledger_state.without_batches(batches)
        return count

    def restore(self, other: Snapshot) -> None:
        """Take the rows, columns and batches of an earlier version or of a backup. Must be the draft's only step."""
        is_own = other.folder == self.base.folder
        shared = {file.name for file in self.base.files} & {file.name for file in other.files} if is_own else set()
        self._rows.removed = {file.name: file for file in self.base.files if file.name not in shared}
        for file in other.files:
            if file.name not in shared:
                name = file.name if is_own else self._new_name()
                self._rows.added[name], self._elsewhere[name] = replace(file, name=name), other.folder / file.name
        self.columns, self.ledger_state = dict(other.columns), self.ledger_state.rewound_to(other.ledger.state)
        self.ledger_state = self.ledger_state.model_copy(
            update={"outside_change": find_external_change(other) if is_own else None}
        )
        self._is_restored = True
        self._seen = other.ledger.overlap_rows(self.ledger_state.position)

    def reset_schema(self) -> None:
        """Of a table that has been emptied, so that its next rows decide anew."""
        self.columns, self.ledger_state = {}, self.ledger_state.model_copy(update={"proven": {}})

    def start_epoch(self) -> None:
        """Stored rows have changed or left under their own batch, where reading only later batches would miss it."""
        self.ledger_state = self.ledger_state.model_copy(update={"epoch": self._pointer})

    def expire_batches(self, batches: Sequence[int]) -> int:
        count = self.remove_batches(batches)
        self.ledger_state = self.ledger_state.after_expiry(count, batches)
        return count

    def set_cursor(self, position: CursorState | None, seen: pl.DataFrame | None) -> None:
        self.ledger_state, self._seen = self.ledger_state.model_copy(update={"position": position}), seen

    def set_blocklist(self, blocklist: Blocklist, hashes: pl.DataFrame) -> None:
        """Replace the whole list. One without entries is dropped."""
        stored = blocklist.model_copy(update={"pointer": self._pointer}) if blocklist.entries else None
        self.ledger_state, self._blocked_hashes = self.ledger_state.model_copy(update={"blocklist": stored}), hashes

    def commit(self, outcome: bytes, undoable_as: str | None) -> None:
        """Make rows, columns and ledger visible in one step, or raise Conflict.

        `outcome` is the load's report as it will stand if the commit succeeds, in case the process then dies.
        """
        base, workspace = self.base, self.workspace
        self.finish_files()
        version, pointer = base.next_version, self._pointer
        workspace.record_intent(version, pointer, outcome)
        self._mark_state(undoable_as)
        entries = self.entries
        if version != base.version + 1:  # the first version after a drop
            entries = [replace(entry, version=version) for entry in entries]
            self.ledger_state = self.ledger_state.model_copy(update={"kept_from": version, "backups": {}})
            write_checkpoint(base)  # the drop may have been cut short before it wrote its own
        self.originals.publish(base.folder, {entry.sha256 for entry in entries}, workspace.load_id, version)
        if self._blocked_hashes is not None and self.ledger_state.blocklist:
            base.ledger.write_blocked_hashes(self._blocked_hashes, pointer)
        base.ledger.write(self.ledger_state, entries, self._seen, pointer, workspace.scratch)
        actions = []
        if self._needs_schema:
            actions += schema_actions(base.delta, self._columns_to_store(), base.schema)
        actions += file_actions(self._rows.added.values(), self._rows.removed.values(), not self._only_compacted)
        workspace.commit(actions)
        if version and version % delta_log.CHECKPOINT_INTERVAL == 0:
            with suppress(DeltaError, OSError, PlatformError):  # it only saves time, and the next one makes up for it
                write_checkpoint(Snapshot(base.folder))

    @property
    def _needs_schema(self) -> bool:
        """Another tool that changed the rows may have replaced the schema by one without our batch column."""
        if not self.base.schema or self._base_state.outside_change:
            return True
        return self.changes_columns or has_small_integers(self.base.schema)

    def _mark_state(self, undoable_as: str | None) -> None:
        """Record how to undo this commit, and whether others should follow it."""
        state = self.ledger_state
        changes: dict[str, Any] = {"row_count": self.row_count}
        if undoable_as:
            now = datetime.now(UTC)
            changes["undo"] = UndoPoint(version=self.base.version, at=now, what=undoable_as, shift=state.version_shift)
        if self._alters_data and self.triggers_downstream:
            changes["signal"] = self._pointer
        if self._alters_data and not self._is_restored:
            changes["content"] = self._pointer
        changes_rows_too = (self._alters_data and not self._is_restored) or state.erasures != self._base_state.erasures
        if state.outside_change and changes_rows_too:
            changes["outside_change"] = state.outside_change.model_copy(update={"undo": None})
        self.ledger_state = state.model_copy(update=changes)

    @property
    def _alters_data(self) -> bool:
        types = [{name: column.type for name, column in each.items()} for each in (self.columns, self.base.columns)]
        has_other_rows = self.changes_rows and not self._only_compacted
        return has_other_rows or types[0] != types[1] or self.ledger_state.epoch != self.base.ledger.state.epoch


def commit_state(base: Snapshot, changes: dict[str, Any], *, ends_rename: bool = False) -> None:
    """Raises Conflict unless `base` is still the latest version."""
    pointer, scratch = base.ledger.next_pointer(), base.folder / WORK_FOLDER
    state = base.ledger.state.model_copy(update={"outside_change": find_external_change(base), **changes})
    try:
        with delta_log.claim_version(base.folder, base.next_version, f"state-{uuid.uuid4().hex}") as claim:
            base.ledger.write(state, [], None, pointer, scratch)
            delta_log.commit(claim, [], pointer, scratch, ends_rename=ends_rename)
    except delta_log.Conflict:
        base.ledger.path(pointer, "json").unlink(missing_ok=True)
        raise
