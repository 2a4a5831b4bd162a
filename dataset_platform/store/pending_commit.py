"""The next version of a table while it is being built, and the commit that makes it visible."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cached_property

import polars as pl
from deltalake.exceptions import DeltaError

from dataset_platform import log
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import PlatformError
from dataset_platform.schema.columns import BATCH, Columns
from dataset_platform.store.delta import delta_log
from dataset_platform.store.delta.actions import DeltaOperation, check_writable, file_actions, schema_actions
from dataset_platform.store.delta.checkpoints import write_checkpoint, write_next_checkpoint
from dataset_platform.store.delta.claims import WORK_FOLDER
from dataset_platform.store.delta.delta_log import TableRename
from dataset_platform.store.delta.schema import external_comments, has_small_integers
from dataset_platform.store.external_changes import find_external_change
from dataset_platform.store.ledger.blocklist import Blocklist
from dataset_platform.store.ledger.ledger import LedgerEntry, ledger_path
from dataset_platform.store.ledger.state import (
    CursorState,
    DerivedState,
    DriftState,
    LedgerState,
    ReplayState,
    UndoPoint,
    expand_batch_ranges,
)
from dataset_platform.store.originals import StagedOriginals
from dataset_platform.store.pending_rows import PendingRows, RowChanges
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace

TARGET_FILE_BYTES = 48 * 2**20
"""The size of a data file's rows in memory, before compression."""
_LEDGER_ONLY = DeltaOperation("UPDATE LEDGER")


class PendingCommit(PendingRows):
    """Uncommitted changes to a table's schema, rows and ledger. Readers see none of them before `commit`.

    The methods for rows are inherited from `PendingRows`. The methods here are the only way to change the ledger.
    """

    def __init__(self, base: Snapshot, config: DatasetConfig, workspace: Workspace) -> None:
        if base.delta is not None:
            check_writable(base.delta)
        super().__init__(base, config, workspace, TARGET_FILE_BYTES)
        self.originals = StagedOriginals(workspace.scratch)
        self.triggers_downstream = True
        """Whether a change of data should start the datasets and sinks that are built from this one."""
        self.skipped_downstream: Sequence[str] = ()
        """The datasets that it should not start even so."""
        self.needs_backup = False
        """Whether a load must back the table up before it commits, whatever the settings say."""
        # Every commit carries an unresolved external change forward, so that none hides it.
        self._base_state = base.ledger.state.model_copy(update={"external_change": find_external_change(base)})
        self._state = self._base_state
        self._entries: list[LedgerEntry] = []
        self._pointer = base.ledger.next_pointer()
        self._overlap_rows: pl.DataFrame | None = None
        self._blocked_hashes: pl.DataFrame | None = None
        self._is_truncated = False
        self._is_restored = False
        self._is_forced = False

    # What would be committed

    @property
    def ledger_state(self) -> LedgerState:
        """The ledger's state with the changes so far."""
        return self._state

    @property
    def entries(self) -> Sequence[LedgerEntry]:
        """The entries that this commit adds to the ledger."""
        return self._entries

    @property
    def changes_content(self) -> bool:
        """Whether the rows or batches change. Compaction does not count."""
        if self._base_state.external_change and not self._state.external_change:
            return True
        return self._changes_row_values or self._state.live != self._base_state.live

    @property
    def changes_columns(self) -> bool:
        return self._columns_to_store() != self.base.columns

    @property
    def has_changes(self) -> bool:
        changes_ledger = bool(self._entries) or self._state != self._base_state
        return self._is_forced or changes_ledger or self.changes_rows or self.changes_columns

    # Changes to the ledger

    def add_batch(self, batch: int) -> None:
        """Mark a batch as live. Its number must be greater than those of all live batches."""
        self._state = self._state.with_batch(batch)

    def add_batches(self, first: int, last: int) -> None:
        """As `add_batch`, for consecutive numbers."""
        self.add_batch(first)
        *earlier, (start, _) = self._state.live
        self._update_state(live=(*earlier, (start, last)), next_batch=max(self._state.next_batch, last + 1))

    def add_entry(self, entry: LedgerEntry) -> None:
        """Record a file or pull as loaded or skipped."""
        self._entries.append(entry)

    def record_inferred_formats(self, formats: Mapping[str, tuple[str, ...]]) -> None:
        """Remember number and date formats by column. They resolve ambiguous values in later files."""
        self._update_state(inferred_formats={**self._state.inferred_formats, **formats})

    def record_assumptions(self, batch: int, convention_by_column: Mapping[str, str]) -> None:
        """Remember how a batch's ambiguous values were read, in case a later file disproves it."""
        for column, convention in convention_by_column.items():
            self._state = self._state.with_assumption(column, convention, batch)

    def disprove_assumptions(self, convention_by_column: Mapping[str, str], load_id: str) -> list[str]:
        """Mark the earlier batches that were read by these conventions. Returns the columns that are newly in doubt."""
        before = self._state
        self._state = before.with_disproof(convention_by_column, load_id)
        return [
            new.column
            for old, new in zip(before.assumptions, self._state.assumptions, strict=True)
            if new != old and any(map(before.is_live, expand_batch_ranges(new.batches)))
        ]

    def advance_history_time(self, effective_at: datetime) -> None:
        """Record the effective time of an SCD type 2 delivery. The recorded time never decreases."""
        self._update_state(history_at=max(effective_at, self._state.history_at or effective_at))

    def set_cursor(self, cursor: CursorState | None, overlap_rows: pl.DataFrame | None) -> None:
        self._update_state(cursor=cursor)
        self._overlap_rows = overlap_rows

    def set_derived_state(self, derived_state: DerivedState) -> None:
        self._update_state(derived=derived_state)

    def set_drift_state(self, drift: DriftState) -> None:
        self._update_state(drift=drift)

    def set_xml_path(self, path: tuple[str, ...]) -> None:
        self._update_state(xml_path=path)

    def record_handled_triggers(self, signals: Mapping[str, str]) -> None:
        """Remember which change of each input this run of a derived dataset has handled."""
        self._update_state(handled_triggers={**self._state.handled_triggers, **signals})

    def set_replay(self, replay: ReplayState) -> None:
        self._update_state(replay=replay)

    def record_expired_rows(self, count: int) -> None:
        """Count rows that retention has removed one by one. For whole batches use `expire_batches`."""
        self._state = self._state.after_expiry(count)

    def record_erasure(self) -> None:
        """Count an erasure. Nothing before it can be undone."""
        self._state = self._state.after_erasure()

    def set_blocklist(self, blocklist: Blocklist, hashes: pl.DataFrame) -> None:
        """Replace the whole blocklist. One without entries is dropped."""
        self._update_state(
            blocklist=blocklist.model_copy(update={"pointer": self._pointer}) if blocklist.entries else None
        )
        self._blocked_hashes = hashes

    def set_backup_folders(self, folders: Mapping[str, str]) -> None:
        """Replace the list of backups. `folders` maps each backup's name to that of its folder."""
        self._update_state(backups=dict(folders))

    def start_epoch(self) -> None:
        """Make incremental consumers rebuild. Call it after changing or deleting rows of a batch that stays live."""
        self._update_state(epoch=self._pointer)

    def record_removal(self, batch: int) -> None:
        """Tell incremental consumers that a batch has removed rows by their key, from a table with one row per key."""
        self._update_state(last_removing_batch=batch)

    def record_widening(self) -> None:
        """Tell incremental consumers that stored values have a wider type. What they made of them is still valid."""
        self._update_state(widened=self._pointer)

    def resolve_external_change(self) -> None:
        """Consumers cannot tell from the batches what the other tool changed, so they rebuild."""
        if self._state.external_change:
            self._update_state(external_change=None)
            self.start_epoch()

    # Changes to rows and ledger together

    def truncate(self) -> int:
        """Remove all rows and batches, and return the number of rows."""
        count = self.row_count
        for part in self.parts():
            self.remove_part(part)
        self._update_state(live=(), history_at=None)
        self._is_truncated = True
        self.resolve_external_change()
        return count

    def reset_schema(self) -> None:
        """After `truncate`, forget the columns and their inferred formats, so that the next rows define them."""
        self.columns = {}
        self._update_state(inferred_formats={}, assumptions=(), xml_path=())

    def remove_batches(self, batches: Sequence[int]) -> int:
        """Returns the number of rows removed."""
        count = self.remove_rows(pl.col(BATCH).is_in(batches), within={BATCH: (min(batches), max(batches))})
        self._state = self._state.without_batches(batches)
        return count

    def expire_batches(self, batches: Sequence[int]) -> int:
        """Remove batches for retention. Unlike `remove_batches`, this makes no consumer rebuild."""
        count = self.remove_batches(batches)
        self._state = self._state.after_expiry(count, batches)
        return count

    def restore(self, other: Snapshot) -> None:
        """Take the rows, columns and batches of an earlier version or a backup. This must be the only change."""
        self._restore_files(other)
        self.columns = dict(other.columns)
        self._state = self._state.rewound_to(other.ledger.state)
        self._update_state(external_change=find_external_change(other) if other.folder == self.base.folder else None)
        self._overlap_rows = other.ledger.overlap_rows(self._state.cursor)
        self._is_restored = True

    def undo_to(self, earlier: Snapshot) -> None:
        """Restore an earlier version with its undo point, so that the next undo goes further back."""
        self.restore(earlier)
        self._update_state(undo=earlier.ledger.state.undo)

    # Transaction control

    @contextmanager
    def savepoint(self) -> Iterator[None]:
        """If the block raises, its changes are rolled back and the earlier ones stay."""
        changes = self._changes
        columns = dict(self.columns)
        state = self._state
        entry_count = len(self._entries)
        was_truncated = self._is_truncated
        self._changes = changes.copy()
        try:
            yield
        except BaseException:
            self._changes = changes
            self.columns = columns
            self._state = state
            del self._entries[entry_count:]
            self._is_truncated = was_truncated
            raise

    def discard_changes(self) -> None:
        """Roll back everything, so that there is nothing to commit."""
        self._changes = RowChanges()
        self.columns = dict(self.base.columns)
        self._state = self._base_state
        self._entries = []
        self._overlap_rows = None
        self._is_truncated = False

    def force_commit(self) -> None:
        """Commit even if nothing changes, to prove that no other writer came in between."""
        self._is_forced = True

    def commit(self, report: bytes, undoable_as: str | None) -> None:
        """Make schema, rows and ledger visible in one step, or raise `CommitConflict`.

        `report` is the run's report as it will be if the commit succeeds, in case the process then dies.
        `undoable_as` describes the change for `dsp undo`, or is None if it is no undo point.
        """
        base = self.base
        workspace = self.workspace
        version = base.next_version
        with log.step("commit", table=base.folder.name, version=version):
            self.finish_files()
            workspace.record_intent(version, self._pointer, report)
            self._finalize_state(undoable_as)
            entries = self._entries
            if version != base.version + 1:  # the first version after a drop
                entries = [replace(entry, version=version) for entry in entries]
                self._update_state(kept_from=version, backups={})
                write_checkpoint(base)  # the drop may have been interrupted before it wrote its own
            self.originals.publish(base.folder, {entry.sha256 for entry in entries}, workspace.load_id, version)
            base.ledger.write_next(
                self._pointer,
                self._state,
                workspace.scratch,
                new_entries=entries,
                overlap_rows=self._overlap_rows,
                blocked_hashes=self._blocked_hashes,
            )
            actions = schema_actions(base.delta, self._columns_to_store(), base.schema) if self._writes_schema else []
            actions += file_actions(
                self._changes.added.values(), self._changes.removed.values(), changes_data=not self._is_only_compaction
            )
            workspace.commit(self._operation(), actions)
        if version and version % delta_log.checkpoint_interval(base.folder) == 0:
            # A checkpoint only saves time, and the next one makes up for a failure.
            with suppress(DeltaError, OSError, PlatformError), log.step("checkpoint"):
                write_next_checkpoint(base)

    def _update_state(self, **fields: object) -> None:
        assert fields.keys() <= LedgerState.model_fields.keys()
        self._state = self._state.model_copy(update=fields)

    def _finalize_state(self, undoable_as: str | None) -> None:
        """Record how to undo this commit, and whether consumers should follow it."""
        state = self._state
        changes_data = self._changes_row_values or self._changes_types or state.epoch != self._base_state.epoch
        has_new_data = changes_data and not self._is_restored
        self._update_state(row_count=self.row_count)
        if undoable_as:
            now = datetime.now(UTC)
            point = UndoPoint(version=self.base.version, at=now, what=undoable_as, shift=state.version_shift)
            self._update_state(undo=point)
        if changes_data and self.triggers_downstream:
            held = {dataset_id: state.signal_for(dataset_id) for dataset_id in self.skipped_downstream}
            self._update_state(signal=self._pointer, held_signals=held)
        if has_new_data:
            self._update_state(content=self._pointer)
        if has_new_data and state.cursor and state.cursor is self._base_state.cursor:  # the change is no pull
            outdated = dict.fromkeys(("key_checksums", "value_checksums", "log"))
            self._update_state(cursor=state.cursor.model_copy(update=outdated))
        if state.external_change and (has_new_data or state.erasures != self._base_state.erasures):
            # Undoing the external change would now also undo this commit.
            self._update_state(external_change=state.external_change.model_copy(update={"undo": None}))

    def _operation(self) -> DeltaOperation:
        """The name of this commit in Delta's history. If it does several things, the main one."""
        loaded = [entry for entry in self._entries if entry.batch is not None]
        if self._is_restored:
            return DeltaOperation("RESTORE")
        if self._is_truncated:
            return DeltaOperation("WRITE", {"mode": "Overwrite"})
        if any(LOAD_MODES[entry.mode].needs_key for entry in loaded):
            return DeltaOperation("MERGE")
        if superseded := sorted({batch for entry in loaded for batch in entry.displaced}):
            predicate = f"{BATCH} IN ({', '.join(map(str, superseded))})"
            return DeltaOperation("WRITE", {"mode": "Overwrite", "predicate": predicate})
        if loaded:
            return DeltaOperation("WRITE", {"mode": "Append"})
        if self.row_count < self.base.row_count:
            return DeltaOperation("DELETE")
        if self.base.delta is None:
            return DeltaOperation("CREATE TABLE")
        if self.changes_columns:
            return DeltaOperation("CHANGE COLUMN")
        if self.changes_rows:
            return DeltaOperation("OPTIMIZE" if self._is_only_compaction else "UPDATE")
        return _LEDGER_ONLY

    @property
    def _changes_row_values(self) -> bool:
        return self.changes_rows and not self._is_only_compaction

    @property
    def _changes_types(self) -> bool:
        new_types = {name: column.type for name, column in self.columns.items()}
        return new_types != {name: column.type for name, column in self.base.columns.items()}

    @property
    def _writes_schema(self) -> bool:
        """Another tool that changed the rows may also have replaced the schema by one without our batch column."""
        if not self.base.schema or self._base_state.external_change:
            return True
        return self.changes_columns or has_small_integers(self.base.schema)

    @cached_property
    def _external_comments(self) -> dict[str, str]:
        return external_comments(self.base.schema) if self.base.schema else {}

    def _columns_to_store(self) -> Columns:
        """Another tool's column comment stays unless the YAML describes the column."""
        columns = dict(self.columns)
        for name, comment in self._external_comments.items():
            declared = self._config.columns.get(name)
            if name in columns and not (declared and declared.description):
                columns[name] = replace(columns[name], description=comment)
        return columns


def commit_barrier(base: Snapshot) -> None:
    """Commit a version that changes nothing. Raises `CommitConflict` if another writer has committed since `base`."""
    commit_bookkeeping(base, _LEDGER_ONLY)


def commit_bookkeeping(
    base: Snapshot, operation: DeltaOperation, *, kept_from: int | None = None, rename: TableRename | None = None
) -> None:
    """Commit a change of the ledger alone, outside any workspace, for a vacuum or to end a `rename`."""
    state = base.ledger.state
    pointer = base.ledger.next_pointer()
    scratch = base.folder / WORK_FOLDER
    changes = {
        "external_change": find_external_change(base),
        "kept_from": state.kept_from if kept_from is None else kept_from,
        "version_shift": state.version_shift + (rename.shift if rename else 0),
    }
    try:
        with delta_log.claim_version(base.folder, base.next_version, f"state-{uuid.uuid4().hex}") as claim:
            base.ledger.write_next(pointer, state.model_copy(update=changes), scratch)
            delta_log.commit(claim, operation, [], pointer, scratch, ends_rename=rename is not None)
    except delta_log.CommitConflict:
        ledger_path(base.folder, pointer, "json").unlink()
        raise
