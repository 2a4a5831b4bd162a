"""One run of a derived dataset. What it has read of its inputs commits with what it made of them."""

from importlib import import_module

import polars as pl

from dataset_platform.errors import PlatformError, Rejected
from dataset_platform.loading.deliveries.delete_propagation import copied_key, remove_leavers, updating_inputs
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.rows_attempt import RowsAttempt
from dataset_platform.loading.schema_evolution import migrate_types
from dataset_platform.loading.write import Stopped
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.store.external_changes import raise_on_external_change
from dataset_platform.store.reports.report import FileReport, Message

_MODULES = {
    "query": "sources.derived.query",
    "combine": "sources.derived.combine.statement",
    "python": "sources.derived.python",
    "masked": "privacy.masking.masker",
}


class DerivedAttempt(RowsAttempt):
    def __init__(self, intake: FileLoader) -> None:
        super().__init__(intake)
        self._standing = UpstreamStatus(intake.dataset, intake.draft.base)

    def apply(self, sample: int | None = None) -> None:
        standing, draft, self._report.files = self._standing, self._draft, []
        for each in standing.inputs:
            raise_on_external_change(each.snapshot)
        rebuilds = self.starts_over()
        if rebuilds or sample or self._is_worth_a_run():
            if not rebuilds:
                standing.read_new_rows_only()
            result = self._computed()
            updated = None if rebuilds else self._untraceable_updates(result)
            if updated and not standing.rebuild_loss:
                self._say(f"It was built anew, since {_why_untraceable(updated)}.")
                rebuilds = True
                standing.read_all_rows()
                result = self._computed()
            if not self._take(result, rebuilds, is_shown=bool(sample)):
                return
            if updated and not rebuilds:
                self._check_no_row_is_outdated(updated, result)
            draft.ledger_state = draft.ledger_state.model_copy(
                update={"consumption": standing.consumption_after_run(rebuilds)}
            )
        draft.ledger_state = draft.ledger_state.model_copy(
            update={"answered": draft.ledger_state.answered | standing.triggers(self._request.outside)}
        )
        self._finish()

    def starts_over(self) -> bool:
        standing, request = self._standing, self._request
        if request.full:
            return not (self._config.mode == "history" and standing.accumulates)
        if self._config.mode == "replace":
            return not request.only_if_due or standing.is_due(request.outside)
        if standing.stale_message and not request.force:
            raise PlatformError(standing.stale_message)
        if standing.rebuild_reason and not standing.rebuild_loss:
            self._say(f"It was built anew, since {standing.rebuild_reason}.")
            return True
        return not self._draft.row_count and self._draft.ledger_state.consumption is None

    def _untraceable_updates(self, result: DerivedResult) -> InputTable | None:
        """An input with updated rows, if the rows that their former versions gave cannot be found."""
        dataset, standing = self._intake.dataset, self._standing
        for each in updating_inputs(dataset, standing.inputs):
            if standing.count_updated_rows(each) and not copied_key(dataset, self._draft.columns, each, result):
                return each
        return None

    def _check_no_row_is_outdated(self, updated: InputTable, result: DerivedResult) -> None:
        """Where a rebuild would lose rows, the run stands if each updated row has overwritten a stored one."""
        overwritten = result.rows.count - sum(item.report.rows.inserted for item in self.items)
        is_one_per_row = result.rows.count <= updated.scan().select(pl.len()).collect().item()
        if is_one_per_row and overwritten >= self._standing.count_updated_rows(updated):
            return
        reason = _why_untraceable(updated)
        if not self._request.force:
            raise PlatformError(
                f"The table may keep outdated rows, since {reason}. A rebuild would lose rows, since "
                f"{self._standing.rebuild_loss}. Use refresh --full to rebuild it all the "
                "same, or --force to keep them."
            )
        self._say(f"It may keep outdated rows, since {reason}.")

    def _is_worth_a_run(self) -> bool:
        """A snapshot is taken whenever it is asked for. Anything else would only repeat itself."""
        standing, request = self._standing, self._request
        if request.only_if_due or not standing.accumulates:
            return standing.is_due(request.outside) if request.only_if_due else standing.has_new_input
        return True

    def _computed(self) -> DerivedResult:
        dataset, scratch, progress = self._intake.dataset, self._intake.workspace.scratch, self._request.progress
        source, inputs = dataset.config.source, self._standing.inputs
        origin = ", ".join(each.id for each in inputs)
        result = DerivedResult(source.type, origin, scratch, lambda count: progress(f"Computing: {count:,} rows"))
        progress("Computing")
        try:
            module = import_module(f"dataset_platform.{_MODULES[source.type]}")
            module.compute(dataset, source, inputs, scratch, result)
        except Rejected as rejection:
            raise PlatformError(rejection.findings[0].describe(result.name, show_value=False)) from None
        untyped = any(column.type is None for each in inputs for column in each.columns.values())
        result.has_untyped_inputs = untyped and self._config.mode != "replace"
        for note in result.notes:
            self._say(note)
        for each in (each for each in inputs if each.after_batch):
            if missed := self._standing.missed_batches(each):
                self._say(f"{len(missed):,} of {each.id}'s batches expired before they were processed.")
        return result

    def _take(self, result: DerivedResult, rebuilds: bool, is_shown: bool) -> bool:
        """False if it was rejected. An empty result is a result: no delivery has failed to come."""
        draft, item = (
            self._draft,
            LoadItem(
                result,
                None,
                FileReport(name=result.name, size=result.size, sha256=result.sha256),
                self._config.is_full_extract,
            ),
        )
        displaced = draft.ledger_state.live_batches() if rebuilds else []
        if not is_shown and self._is_known(result, rebuilds):
            return True
        self.items, self._report.files = [item], [item.report]
        try:
            with draft.savepoint(), self._blame(item):
                deleted = draft.truncate() if rebuilds else 0
                if rebuilds:
                    draft.reset_schema()
                migrate_types(draft, self._config)
                self._intake.take(item, self._new_batch())
                if not rebuilds:
                    deleted = remove_leavers(self._intake.dataset, draft, self._standing.inputs, result)
        except Stopped:
            return False
        item.report.rows.deleted += deleted
        item.report.extra_columns = [name for name in item.report.extra_columns if name not in draft.base.columns]
        self._record(item, displaced)
        return True

    def _is_known(self, result: DerivedResult, rebuilds: bool) -> bool:
        """Whether the latest batch was this very result, where it would be the whole table or be added again."""
        draft, request = self._draft, self._request
        is_snapshot = "loaded_at" in self._config.source.add_columns and not rebuilds
        if request.force or is_snapshot or not draft.ledger_state.live:
            return False
        if not (draft.ledger_state.batch_count == 1 if rebuilds else self._standing.accumulates):
            return False
        latest = draft.base.ledger.find_entries(pl.col("batch") == draft.ledger_state.live[-1][1])
        is_whole = not rebuilds or sum(entry.rows for entry in latest) == draft.row_count
        return is_whole and [(e.sha256, self._settings.matches(e)) for e in latest] == [(result.sha256, True)]

    def _say(self, text: str) -> None:
        self._report.notes.append(Message.plain(text))


def _why_untraceable(updated: InputTable) -> str:
    return f"rows of {updated.id} were updated, and load.key does not hold a plain copy of their key"
