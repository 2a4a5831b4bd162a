"""Compares a derived dataset with its inputs: whether a run is due, and whether it can be incremental.

Each run commits a `DerivedState` in the ledger, with the source's fingerprint and a position in each input. The ledger
also records the triggers that runs have handled. This module compares both with the inputs as they are now.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import polars as pl

from dataset_platform.config.models.derived import DerivedSource, PythonSource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Advice, PlatformError
from dataset_platform.sources.derived.fingerprint import normalized_fingerprint, source_fingerprint
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.store.ledger.fingerprints import config_fingerprint
from dataset_platform.store.ledger.state import (
    ConsumerPosition,
    DerivedState,
    consumer_position,
    expand_batch_ranges,
    has_removed_rows,
    missed_batches,
    rebuild_reason,
)
from dataset_platform.store.snapshot import Snapshot, table_to_read

SETTINGS_TRIGGER = ""
"""The stored key of the trigger "its own settings have changed". The other keys are dataset ids and asset keys."""


class UpstreamStatus:
    """One version of a derived dataset's table, against the latest version of each of its inputs."""

    def __init__(self, dataset: DatasetSpec, snapshot: Snapshot) -> None:
        source = dataset.config.source
        assert isinstance(source, DerivedSource)
        self._dataset = dataset
        self._mode = dataset.config.load_mode
        self._snapshot = snapshot
        self._last_run = snapshot.ledger.state.derived
        self.fingerprint = source_fingerprint(dataset)
        self.inputs = [
            InputTable(upstream, table_to_read(upstream), source.selections[upstream.id.lower()])
            for upstream in dataset.inputs
        ]
        self._incremental_inputs = [table for table in self.inputs if table.is_incremental]

    @property
    def has_all_inputs(self) -> bool:
        """Whether every input has a table."""
        return all(table.snapshot.version >= 0 for table in self.inputs)

    @property
    def accumulates(self) -> bool:
        """Whether each run reads whole inputs and adds to the earlier results, as a series of snapshots does."""
        return not self._incremental_inputs and not self._mode.replaces

    @property
    def is_masked(self) -> bool:
        """A masked dataset mirrors its input, even if it is incremental. It keeps no row that the input has lost."""
        return isinstance(self._dataset.config.source, MaskedSource)

    @property
    def has_changed_source(self) -> bool:
        """Whether the table was built by another query, combination, code or masking rule."""
        last_run = self._last_run
        if last_run is None or last_run.scope == self.fingerprint:
            return False
        if last_run.normalized_scope:
            return last_run.normalized_scope != normalized_fingerprint(self._dataset)
        return last_run.scope not in self._accepted_settings

    # Whether to run

    @property
    def has_new_input(self) -> bool:
        """Whether a run could change the table. If there are incremental inputs, the others are lookups and ignored."""
        if self._last_run is None or self.has_changed_source or self.rebuild_reason:
            return True
        if self._incremental_inputs:
            return any(self._has_new_batches(table) for table in self._incremental_inputs)
        return any(self._has_changed_content(table) for table in self.inputs)

    def triggers(self, assets: Mapping[str, str]) -> dict[str, str]:
        """The current value of each trigger, which a run records as handled.

        `assets` has the latest materialization of each Dagster asset that it depends on. Undo keeps the record of
        handled triggers, so an undone run does not restart.
        """
        watched_inputs = self._incremental_inputs or self.inputs
        triggers = {table.id: str(table.snapshot.ledger.state.signal_for(self._dataset.id)) for table in watched_inputs}
        return {**triggers, **assets, SETTINGS_TRIGGER: _settings_trigger(self.fingerprint, self._dataset)}

    def is_due(self, assets: Mapping[str, str]) -> bool:
        """Whether the sensor should run it. `assets` is as for `triggers`."""
        if not self.has_all_inputs:
            return False
        handled = self._snapshot.ledger.state.handled_triggers
        pending = {name for name, value in self.triggers(assets).items() if handled.get(name) != value}
        handled_settings = handled.get(SETTINGS_TRIGGER, "")
        fingerprint = handled_settings.partition(" ")[0]
        accepted = self._accepted_settings.get(fingerprint)
        if accepted and handled_settings == _settings_trigger(fingerprint, accepted):
            pending.discard(SETTINGS_TRIGGER)
        if not pending:
            return False
        if pending == {SETTINGS_TRIGGER} and handled and self.accumulates:  # an edit must not add a snapshot
            return False
        if pending & assets.keys():
            return True
        if SETTINGS_TRIGGER in pending and not self._incremental_inputs:
            return True
        return self.has_new_input

    def held_back(self) -> set[str]:
        """The datasets further downstream that none of the unhandled changes of the inputs was to trigger."""
        handled = self._snapshot.ledger.state.handled_triggers
        held_by_input = []
        for table in self._incremental_inputs or self.inputs:
            state = table.snapshot.ledger.state
            last_signal = int(handled.get(table.id, 0))
            if state.signal_for(self._dataset.id) != last_signal:
                held_by_input.append({name for name, signal in state.held_signals.items() if signal <= last_signal})
        return set.intersection(*held_by_input) if held_by_input else set()

    # Whether to rebuild

    @cached_property
    def rebuild_reason(self) -> str | None:
        """Why processing the new rows of the incremental inputs is not enough. None if it is."""
        if not self._incremental_inputs:
            return None
        if self._last_run is None and not self._snapshot.row_count:
            return "its first run was undone" if self._input_expired_before_undo else None
        if self._last_run is None or self.has_changed_source:
            return "its source has changed"
        for table in self._incremental_inputs:
            position = self._position_in(table)
            if position is None:
                return f"{table.id} is another table now" if self._has_switched_input else f"{table.id} was dropped"
            if reason := rebuild_reason(position, table.snapshot.ledger.state, table.id):
                return reason
            if self._must_follow_removals(table) and self._before_removals(table) is None:
                return f"rows of {table.id} were removed, and the version that had them is no longer kept"
            if table.dataset.config.keep.until_processed and (missed := self.missed_batches(table)):
                return f"batch {missed[0]} of {table.id} was deleted, and it does not have its rows"
            has_widened = position.widened != table.snapshot.ledger.state.widened
            if has_widened and not self.rebuild_loss:
                return f"a type of {table.id} has widened"
            if self.is_masked and position.expired_before != table.snapshot.ledger.state.expired_rows:
                return f"rows of {table.id} have expired"
        return None

    @cached_property
    def rebuild_loss(self) -> str | None:
        """Why a rebuild from the current inputs would lose rows. None if it would not."""
        last_run = self._last_run
        if self._has_switched_input:  # rows of production's table must not mix with those of the environment's own
            return None
        if self._input_expired_before_undo:
            return f"{self._input_expired_before_undo} has deleted the batches that it processed"
        if self._mode.replaces or self.is_masked or not self._snapshot.row_count:
            return None
        if last_run is None or last_run.has_diverged or self.accumulates:
            return "it has rows from earlier states of its source"
        table_ids = {table.snapshot.table_id for table in self.inputs}
        for table_id, stored_position in last_run.positions.items():
            if stored_position.is_incremental and table_id not in table_ids:
                return "it has rows from a table that it no longer reads"
        if self._mode.keeps_history and not self._dataset.config.load.updated_at:
            return "its versions are dated by its own runs"
        for table in self._incremental_inputs:
            position = self._position_in(table)
            ledger = table.snapshot.ledger
            if position and ledger.state.expired_rows > position.expired_before:
                return f"{table.id} no longer has all the rows that it has processed"
            if not self._mode.overwrites_rows and ledger.last_updating_batch():
                return f"{table.id} keeps only the latest version of each row"
        return None

    @property
    def stale_error(self) -> PlatformError | None:
        """The error of a stale dataset: one that needs a rebuild, and would lose rows by it. The user must choose."""
        if not (self.has_all_inputs and self.rebuild_reason and self.rebuild_loss):
            return None
        return PlatformError(
            f"{self._dataset.id} is stale: {self.rebuild_reason}. "
            f"A rebuild would lose rows, since {self.rebuild_loss}.",
            advice=[Advice("full", "To rebuild it anyway"), Advice("force", "To continue with the rows that it has")],
        )

    @property
    def stale_message(self) -> str | None:
        """The text of `stale_error`, for a status or a plan."""
        error = self.stale_error
        return str(error) if error else None

    # A run

    def read_new_rows_only(self) -> None:
        """Narrow the incremental inputs to the batches that have not been processed."""
        for table in self._incremental_inputs:
            position = self._position_in(table)
            table.after_batch = position.last_batch if position else 0
            table.before_removals = self._before_removals(table) if self._must_follow_removals(table) else None

    def read_all_rows(self) -> None:
        """Undo `read_new_rows_only`."""
        self.inputs[:] = [InputTable(table.dataset, table.snapshot, table.selection) for table in self.inputs]

    def count_updated_rows(self, table: InputTable) -> int:
        """How many processed rows of an input were since updated or removed. Call `read_new_rows_only` first."""
        position = self._position_in(table)
        if position is None or position.rows is None:
            return 0
        new_rows: int = table.scan().select(pl.len()).collect().item()
        return max(0, position.rows + new_rows - _rows_with_expired(table.snapshot))

    def missed_batches(self, table: InputTable) -> list[int]:
        """The input's batches that expired before they were processed."""
        position = self._position_in(table)
        return missed_batches(position, table.snapshot.ledger.state) if position else []

    def processed_batches(self, input_id: str) -> set[int]:
        """The input's batches whose rows this dataset has. Empty while it needs a rebuild."""
        (table,) = (table for table in self.inputs if table.id == input_id)
        position = self._position_in(table)
        if position is None or self.rebuild_reason:
            return set()
        return set(expand_batch_ranges(position.batches))

    def consumption_after_run(self, is_rebuilt: bool, masks: str | None) -> DerivedState:
        """The state to commit together with a run's result."""
        positions = {}
        for table in self.inputs:
            state = table.snapshot.ledger.state
            previous = None if is_rebuilt else self._position_in(table)
            expired_before = previous.expired_before if previous else state.expired_rows
            position = consumer_position(state, expired_before, is_incremental=table.is_incremental)
            positions[table.snapshot.table_id] = position.model_copy(
                update={"rows": _rows_with_expired(table.snapshot)}
            )

        # A table has diverged if it has rows that its current inputs cannot reproduce.
        had_diverged = self._snapshot.row_count > 0 and (self._last_run is None or self._last_run.has_diverged)
        is_forced = self.rebuild_reason is not None and self.rebuild_loss is not None
        has_diverged = self.accumulates or (not is_rebuilt and (had_diverged or is_forced))
        masking = _masking_fingerprints(self._dataset, self.fingerprint, [table.snapshot for table in self.inputs])
        return DerivedState(
            scope=self.fingerprint,
            positions=positions,
            has_diverged=has_diverged,
            masked_by=masking,
            masks=masks,
            normalized_scope=normalized_fingerprint(self._dataset),
        )

    @cached_property
    def _accepted_settings(self) -> dict[str, DatasetSpec]:
        """The stored fingerprints that count as current, each with the settings that it stands for.

        Older tables have one without a function's imports. A query may have been moved to or from a file.
        """
        dataset = self._dataset
        if isinstance(dataset.config.source, PythonSource):
            return {self.fingerprint: dataset, source_fingerprint(dataset, with_imports=False): dataset}
        equivalents = (replace(dataset, config=config) for config in dataset.config.equivalents())
        return {source_fingerprint(same): same for same in equivalents} | {self.fingerprint: dataset}

    @property
    def _has_switched_input(self) -> bool:
        """Whether, in a development environment, an incremental input is another table than the last run read."""
        if self._last_run is None or not self._dataset.project.environment.is_development:
            return False
        return any(self._position_in(table) is None for table in self._incremental_inputs)

    @property
    def _input_expired_before_undo(self) -> str | None:
        """If the first run was undone, an input that had already expired the batches which that run processed."""
        was_undone = self._last_run is None and self._snapshot.ledger.state.handled_triggers
        if not was_undone:
            return None
        for table in self._incremental_inputs:
            if table.dataset.config.keep.until_processed and table.snapshot.ledger.state.expired:
                return table.id
        return None

    def _must_follow_removals(self, table: InputTable) -> bool:
        """A mode that only inserts is a log: it keeps the rows of removed keys, as it keeps those of updated ones."""
        position = self._position_in(table)
        if position is None or self._mode.only_inserts:
            return False
        return has_removed_rows(position, table.snapshot.ledger.state)

    def _before_removals(self, table: InputTable) -> Snapshot | None:
        position = self._position_in(table)
        return table.snapshot.as_consumed(position) if position and table.dataset.config.key else None

    def _position_in(self, table: InputTable) -> ConsumerPosition | None:
        """How far the last run read the input. None if it did not read this table, which may be new after a drop."""
        return self._last_run.positions.get(table.snapshot.table_id) if self._last_run else None

    def _has_new_batches(self, table: InputTable) -> bool:
        position = self._position_in(table)
        live_ranges = table.snapshot.ledger.state.live
        return position is None or bool(live_ranges and live_ranges[-1][1] > position.last_batch)

    def _has_changed_content(self, table: InputTable) -> bool:
        position = self._position_in(table)
        return position is None or position.content != table.snapshot.ledger.state.content


def _settings_trigger(fingerprint: str, dataset: DatasetSpec) -> str:
    return f"{fingerprint} {config_fingerprint(dataset.config)}"


def applied_masking(dataset: DatasetSpec, snapshot: Snapshot) -> tuple[str, ...]:
    """The fingerprints of the masked datasets that this version's rows have passed through, here or upstream.

    Older states do not store them. They are then taken from the inputs as they are now.
    """
    last_run = snapshot.ledger.state.derived
    if last_run is None:
        return ()
    if last_run.masked_by is not None:
        return last_run.masked_by
    input_snapshots = [table_to_read(upstream) for upstream in dataset.inputs]
    return _masking_fingerprints(dataset, last_run.scope, input_snapshots)


def _masking_fingerprints(dataset: DatasetSpec, fingerprint: str, input_snapshots: list[Snapshot]) -> tuple[str, ...]:
    fingerprints = {fingerprint} if isinstance(dataset.config.source, MaskedSource) else set()
    for upstream, snapshot in zip(dataset.inputs, input_snapshots, strict=True):
        fingerprints.update(applied_masking(upstream, snapshot))
    return tuple(sorted(fingerprints))


def _rows_with_expired(snapshot: Snapshot) -> int:
    return snapshot.row_count + snapshot.ledger.state.expired_rows
