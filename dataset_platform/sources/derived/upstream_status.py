"""Where a derived dataset stands against its inputs: whether it is behind, and whether going on is enough."""

from collections.abc import Mapping
from functools import cached_property

import polars as pl

from dataset_platform.config.models.derived import DerivedSource, PythonSource
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.sources.derived.fingerprint import source_fingerprint
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.store.ledger.consumers import consumer_position, missed_batches, rebuild_reason
from dataset_platform.store.ledger.state import ConsumerPosition, DerivedState, expand_batch_ranges
from dataset_platform.store.snapshot import Snapshot

SETTINGS = ""
"""Among the signals that a dataset has answered, the key of its own settings."""


def applied_masking(dataset: DatasetSpec, snapshot: Snapshot) -> tuple[str, ...]:
    """How the stored rows were masked, here or upstream. A masked input may have been built anew since."""
    if (built := snapshot.ledger.state.consumption) is None:
        return ()
    if built.masked_by is not None:
        return built.masked_by
    return _masked_by(dataset, built.scope, [Snapshot(each.table_folder) for each in dataset.inputs])


def _masked_by(dataset: DatasetSpec, scope: str, inputs: list[Snapshot]) -> tuple[str, ...]:
    own = [scope] if isinstance(dataset.config.source, MaskedSource) else []
    return tuple(sorted(set(own).union(*map(applied_masking, dataset.inputs, inputs))))


def _rows_ever(snapshot: Snapshot) -> int:
    return snapshot.row_count + snapshot.ledger.state.expired_rows


class UpstreamStatus:
    def __init__(self, dataset: DatasetSpec, own: Snapshot) -> None:
        assert isinstance(dataset.config.source, DerivedSource)
        self._dataset, self._source, self._own = dataset, dataset.config.source, own
        self.fingerprint = source_fingerprint(dataset)
        self._before = own.ledger.state.consumption
        self.inputs = [
            InputTable(each, Snapshot(each.table_folder), self._source.selections[each.id.lower()])
            for each in dataset.inputs
        ]
        self._incremental = [each for each in self.inputs if each.selection.rows == "new"]

    @property
    def has_all_inputs(self) -> bool:
        return all(each.snapshot.version >= 0 for each in self.inputs)

    @property
    def accumulates(self) -> bool:
        """Whether each run over whole inputs adds to what the earlier ones left."""
        return not self._incremental and self._dataset.config.mode != "replace"

    @property
    def has_changed_source(self) -> bool:
        """Whether the table was built by another query, combination, code or masking rule."""
        return self._before is not None and self._before.scope not in self._current_scopes

    @cached_property
    def _current_scopes(self) -> set[str]:
        if isinstance(self._source, PythonSource):
            return {self.fingerprint, source_fingerprint(self._dataset, with_imports=False)}
        return {self.fingerprint}

    @property
    def has_new_input(self) -> bool:
        """Of a dataset with incremental inputs, only those count: the others are looked up."""
        if self._before is None or self.has_changed_source or self.rebuild_reason:
            return True
        if self._incremental:
            return any(self._batches_since(each) for each in self._incremental)
        return any(
            not (at := self._position(each)) or at.content != each.snapshot.ledger.state.content for each in self.inputs
        )

    def triggers(self, outside: Mapping[str, str]) -> dict[str, str]:
        """What a run answers. Undo does not rewind the answer, or the run that was undone would start again."""
        own = {each.id: str(each.snapshot.ledger.state.signal) for each in self._incremental or self.inputs}
        return own | dict(outside) | {SETTINGS: self._settings_signal(self.fingerprint)}

    def _settings_signal(self, scope: str) -> str:
        return f"{scope} {self._dataset.config.fingerprint}"

    def is_due(self, outside: Mapping[str, str]) -> bool:
        """Whether it should run by itself. `outside` tells the latest materialization of other Dagster assets."""
        answered = self._own.ledger.state.answered
        unanswered = {name for name, signal in self.triggers(outside).items() if answered.get(name) != signal}
        if answered.get(SETTINGS) in {self._settings_signal(scope) for scope in self._current_scopes}:
            unanswered.discard(SETTINGS)
        if not self.has_all_inputs or (unanswered == {SETTINGS} and answered and self.accumulates):
            return False
        is_own_reason = unanswered & outside.keys() or (SETTINGS in unanswered and not self._incremental)
        return bool(is_own_reason or (unanswered and self.has_new_input))

    @cached_property
    def rebuild_reason(self) -> str | None:
        """Why the new rows of its incremental inputs are no longer enough."""
        if not self._incremental or (self._before is None and not self._own.row_count):
            return "its first run was undone" if self._emptied_input else None
        if self._before is None or self.has_changed_source:
            return "its source has changed"
        for each in self._incremental:
            position, state = self._position(each), each.snapshot.ledger.state
            if position is None:
                return f"{each.id} was dropped"
            if reason := rebuild_reason(position, state, each.id):
                return reason
            if each.dataset.config.keep.until_processed and (missed := self.missed_batches(each)):
                return f"batch {missed[0]} of {each.id} was deleted, and it does not have its rows"
        return None

    @cached_property
    def rebuild_loss(self) -> str | None:
        """What a rebuild would lose, if anything."""
        config, before = self._dataset.config, self._before
        if self._emptied_input:
            return f"{self._emptied_input} has deleted the batches that it processed"
        if config.mode == "replace" or not self._own.row_count:
            return None
        if before is None or before.has_own_past or self.accumulates:
            return "it has rows from earlier states of its source"
        tables = {each.snapshot.table_id for each in self.inputs}
        if any(position.is_incremental and table not in tables for table, position in before.positions.items()):
            return "it has rows from a table that it no longer reads"
        if config.mode == "history" and not config.load.updated_at:
            return "its versions are dated by its own runs"
        for each in self._incremental:
            position, ledger = self._position(each), each.snapshot.ledger
            if position and ledger.state.expired_rows > position.expired_before:
                return f"{each.id} no longer has all the rows that it has processed"
            if config.mode != "upsert" and ledger.last_upsert_batch():
                return f"{each.id} keeps only the latest version of each row"
        return None

    @property
    def stale_message(self) -> str | None:
        if not (self.has_all_inputs and self.rebuild_reason and self.rebuild_loss):
            return None
        ways = "Use refresh --full to rebuild it all the same, or --force to go on with what it has."
        return (
            f"{self._dataset.id} is stale: {self.rebuild_reason}. A rebuild would lose "
            f"rows, since {self.rebuild_loss}. {ways}"
        )

    def missed_batches(self, each: InputTable) -> list[int]:
        """Batches that expired before they were processed."""
        position = self._position(each)
        return missed_batches(position, each.snapshot.ledger.state) if position else []

    def read_new_rows_only(self) -> None:
        """Narrow the incremental inputs to their new rows."""
        for each in self._incremental:
            each.after_batch = position.last_batch if (position := self._position(each)) else 0

    def read_all_rows(self) -> None:
        """Takes `go_on` back."""
        self.inputs[:] = [InputTable(each.dataset, each.snapshot, each.selection) for each in self.inputs]

    def count_updated_rows(self, each: InputTable) -> int:
        """How many of an input's new rows took the place of rows that were processed. Ask after `go_on`."""
        position = self._position(each)
        if position is None or position.rows is None:
            return 0
        new_rows: int = each.scan().select(pl.len()).collect().item()
        return max(0, position.rows + new_rows - _rows_ever(each.snapshot))

    def consumption_after_run(self, is_rebuilt: bool) -> DerivedState:
        """As it will stand after a run."""
        positions = {}
        for each in self.inputs:
            state, before = each.snapshot.ledger.state, None if is_rebuilt else self._position(each)
            position = consumer_position(
                state,
                before.expired_before if before else state.expired_rows,
                is_incremental=each.selection.rows == "new",
            )
            positions[each.snapshot.table_id] = position.model_copy(update={"rows": _rows_ever(each.snapshot)})
        had_past = self._own.row_count > 0 and (self._before is None or self._before.has_own_past)
        is_forced = self.rebuild_reason is not None and self.rebuild_loss is not None
        has_own_past = self.accumulates or (not is_rebuilt and (had_past or is_forced))
        masks = _masked_by(self._dataset, self.fingerprint, [each.snapshot for each in self.inputs])
        return DerivedState(scope=self.fingerprint, positions=positions, has_own_past=has_own_past, masked_by=masks)

    def processed_batches(self, input_id: str) -> set[int]:
        """The input's batches whose rows this dataset has."""
        (each,) = (each for each in self.inputs if each.id == input_id)
        position = self._position(each)
        return set(expand_batch_ranges(position.taken)) if position and not self.rebuild_reason else set()

    @property
    def _emptied_input(self) -> str | None:
        if self._before is not None or not self._own.ledger.state.answered:
            return None
        staged = (each for each in self._incremental if each.dataset.config.keep.until_processed)
        return next((each.id for each in staged if each.snapshot.ledger.state.expired), None)

    def _position(self, each: InputTable) -> ConsumerPosition | None:
        return self._before.positions.get(each.snapshot.table_id) if self._before else None

    def _batches_since(self, each: InputTable) -> bool:
        position, state = self._position(each), each.snapshot.ledger.state
        return position is None or bool(state.live and state.live[-1][1] > position.last_batch)
