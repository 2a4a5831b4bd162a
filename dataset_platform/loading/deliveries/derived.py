"""The delivery of a derived dataset: decides between an increment and a rebuild, and computes the result.

What the run has read of its inputs is committed together with the rows that it made of them.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from importlib import import_module

import polars as pl

from dataset_platform import log
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.errors import Advice, PlatformError, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.deliveries.delete_propagation import (
    copied_key,
    keys_to_delete,
    updating_inputs,
    with_removed_rows,
)
from dataset_platform.loading.delivery import Delivery, LoadItem
from dataset_platform.sources.derived.inputs import InputTable
from dataset_platform.sources.derived.result import DerivedResult
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.sources.pulls.fingerprints import fingerprints_differ, origin_fingerprint
from dataset_platform.store.external_changes import raise_on_external_change

_COMPUTING_MODULES = {
    "query": "sources.derived.query",
    "combine": "sources.derived.combine.statement",
    "python": "sources.derived.python",
    "masked": "sources.derived.masked",
}
"""By `source.type`, the module whose function `compute` fills the result."""


class DerivedDeliveries:
    """Yields one delivery at most: the result of one run over the dataset's inputs."""

    def __init__(self, context: LoadContext, *, is_preview: bool = False) -> None:
        """A preview always runs and delivers, even if that would change nothing."""
        self._context = context
        self._is_preview = is_preview
        self._upstream = UpstreamStatus(context.dataset, context.pending.base)
        self._traced_inputs: list[tuple[InputTable, dict[str, str]]] = []
        source = context.config.source
        project = context.dataset.project
        self._keeps_cursor = isinstance(source, PythonSource) and source.keep_cursor
        self._cursor: str | None = None
        self._origin = None
        if self._keeps_cursor and source.connection:
            self._origin = origin_fingerprint(project.connection(source.connection), project.root)
        self.items: list[LoadItem] = []

    def will_clear_table(self) -> bool:
        """Whether the run rebuilds the table from scratch. It raises if the table is stale and cannot be rebuilt."""
        context = self._context
        request = context.request
        upstream = self._upstream
        if request.full:
            return not (context.mode.keeps_history and upstream.accumulates)
        if context.mode.replaces:
            return not request.only_if_due or upstream.is_due(request.outside)
        if upstream.stale_error and not request.force:
            raise upstream.stale_error
        if upstream.rebuild_reason and not upstream.rebuild_loss:
            context.add_note(f"It was rebuilt, since {upstream.rebuild_reason}.")
            return True
        return not context.pending.row_count and context.pending.ledger_state.derived is None

    def deliveries(self) -> Iterator[Delivery]:
        context = self._context
        context.report.files = []
        for table in self._upstream.inputs:
            raise_on_external_change(table.snapshot)
        if context.request.only_if_due:  # the sensor may be faster than the upload that chose what is to run
            context.pending.skipped_downstream = [*context.request.skipped_downstream, *self._upstream.held_back()]
        rebuilds = self.will_clear_table()
        if rebuilds or self._is_preview or self._is_worth_a_run():
            if self._keeps_cursor and not rebuilds and not context.request.full:
                self._cursor = self._cursor_to_resume()
            yield from self._run(rebuilds=rebuilds)
        else:
            log.debug("no input has changed")
        if not context.report.rejected_files:
            context.pending.record_handled_triggers(self._upstream.triggers(context.request.outside))

    def _cursor_to_resume(self) -> str | None:
        """The function's stored cursor. Starting without one is safe only if rows that come again have a key."""
        context = self._context
        last_run = context.pending.ledger_state.derived
        advice = [Advice("full", "To start over")]
        if last_run is None or last_run.cursor is None:
            reason = "The table was built without a cursor"
        elif fingerprints_differ(last_run.origin, self._origin) and not context.request.force:
            reason = "The connection leads to another server than the cursor is from"
            advice.append(Advice("force", "To go on from where it stands"))
        else:
            return last_run.cursor
        if context.pending.row_count:
            if not context.mode.needs_key:
                raise PlatformError(f"{reason}.", advice=advice)
            context.add_note(f"{reason}, so the function started from the beginning.")
        return None

    def _is_worth_a_run(self) -> bool:
        """A dataset that accumulates snapshots runs whenever it is asked to. So does a masked one, for new tags."""
        request = self._context.request
        if request.only_if_due:
            return self._upstream.is_due(request.outside)
        return self._upstream.accumulates or self._upstream.is_masked or self._upstream.has_new_input

    def _run(self, *, rebuilds: bool) -> Iterator[Delivery]:
        context = self._context
        upstream = self._upstream
        if not rebuilds:
            upstream.read_new_rows_only()
        result = self._compute(rebuilds=rebuilds)
        untraceable = None if rebuilds else self._trace_changed_rows(result)
        masks = result.masker.fingerprint if result.masker else None
        last_run = context.pending.ledger_state.derived
        reason = None
        if untraceable and not upstream.rebuild_loss:
            reason = _why_untraceable(untraceable)
        elif not rebuilds and masks and not (last_run and last_run.masks == masks):
            reason = "its columns or their masks have changed"
        if reason:
            context.add_note(f"It was rebuilt, since {reason}.")
            untraceable = None
            rebuilds = True
            upstream.read_all_rows()
            result = self._compute(rebuilds=rebuilds)
        if self._is_preview or not self._is_already_stored(result, rebuilds=rebuilds):
            yield from self._deliver(result, rebuilds=rebuilds)
            if context.report.rejected_files:
                return
        if untraceable:
            self._check_no_row_is_outdated(untraceable, result)
        state = upstream.consumption_after_run(rebuilds, masks)
        context.pending.set_derived_state(state.model_copy(update={"cursor": result.cursor, "origin": self._origin}))

    def _compute(self, *, rebuilds: bool) -> DerivedResult:
        context = self._context
        source = context.config.source
        scratch = context.workspace.scratch
        progress = context.request.progress
        inputs = self._upstream.inputs
        place = ", ".join(table.id for table in inputs)
        result = DerivedResult(source.type, place, scratch, lambda count: progress(f"Computing: {count:,} rows"))
        result.cursor = self._cursor
        progress("Computing")
        try:
            with log.step("compute", type=source.type, rebuilds=rebuilds):
                module = import_module(f"dataset_platform.{_COMPUTING_MODULES[source.type]}")
                module.compute(context.dataset, source, inputs, scratch, result)
        except Rejected as rejection:
            raise PlatformError(rejection.findings[0].describe(result.name, show_value=False)) from None
        has_untyped_inputs = any(column.type is None for table in inputs for column in table.columns.values())
        result.has_untyped_inputs = has_untyped_inputs and not context.mode.replaces
        for note in result.notes:
            context.add_note(note)
        for table in inputs:
            if table.after_batch and (missed := self._upstream.missed_batches(table)):
                context.add_note(f"{len(missed):,} of {table.id}'s batches expired before they were processed.")
        return result

    def _deliver(self, result: DerivedResult, *, rebuilds: bool) -> Iterator[Delivery]:
        """An empty result is valid. `allow_empty` and the shrink guard apply only to what a connection gave."""
        context = self._context
        is_snapshot = context.config.is_full_extract or (self._keeps_cursor and context.request.full)
        is_guarded = bool(context.config.source.connection and context.pending.row_count and is_snapshot)
        item = LoadItem.from_rows(result, is_snapshot=is_snapshot)
        self.items = [item]
        context.report.files = [item.report]
        if rebuilds:
            delivery = Delivery([item], clears_table=True, resets_schema=True)
        else:
            delivery = Delivery([item], deleted_keys=partial(keys_to_delete, context, self._traced_inputs, result))
        if is_guarded:
            delivery = replace(delivery, requires_rows=rebuilds, guards_shrinking=True)
        yield delivery
        if delivery.was_applied:  # after a reset of the schema, the table's former columns are no news
            former_columns = context.pending.base.columns
            item.report.extra_columns = [name for name in item.report.extra_columns if name not in former_columns]

    def _is_already_stored(self, result: DerivedResult, *, rebuilds: bool) -> bool:
        """Whether the latest batch was this very result, where it would be the whole table or be added again."""
        context = self._context
        pending = context.pending
        if self._keeps_cursor and not context.request.full:
            is_repeated = result.cursor == self._cursor and context.repeats_latest_batch(result.sha256)
            return result.is_empty or is_repeated
        if self._upstream.is_masked and not (rebuilds or self._upstream.has_new_input):
            return True  # it ran only to see its masks
        if context.request.force:
            return False
        if rebuilds:
            if pending.ledger_state.batch_count != 1:
                return False
            if sum(entry.rows for entry in context.latest_batch_entries()) != pending.row_count:
                return False
        elif not self._upstream.accumulates or "loaded_at" in context.config.source.add_columns:
            return False
        return context.repeats_latest_batch(result.sha256)

    def _trace_changed_rows(self, result: DerivedResult) -> InputTable | None:
        """Note how the stored rows of updated and removed input rows are found. Returns an input where they are not.

        A history keeps what an updated row gave before, so there only removals have to be traced.
        """
        context = self._context
        untraceable = None
        for table in updating_inputs(context.dataset, self._upstream.inputs):
            if copies := self._copied_key(table, result):
                self._traced_inputs.append((table, copies))
            elif (table.before_removals or context.mode.overwrites_rows) and self._upstream.count_updated_rows(table):
                untraceable = untraceable or table
        return untraceable

    def _copied_key(self, table: InputTable, result: DerivedResult) -> dict[str, str] | None:
        """Only its rows show whether a function copies the key. If it gave none, it is tried on the removed rows."""
        context = self._context
        source = context.config.source
        if isinstance(source, PythonSource) and table.before_removals and not result.rows.count:
            from dataset_platform.sources.derived.python import compute

            removed = with_removed_rows(table)
            inputs = [removed if other is table else other for other in self._upstream.inputs]
            scratch = context.workspace.scratch / "removed"
            scratch.mkdir(exist_ok=True)
            result = DerivedResult(source.type, table.id, scratch, lambda _count: None)
            compute(context.dataset, source, inputs, scratch, result)
            table = removed
        return copied_key(context.dataset, context.pending.columns, table, result)

    def _check_no_row_is_outdated(self, table: InputTable, result: DerivedResult) -> None:
        """Where a rebuild would lose rows, the run stands if each updated input row has overwritten a stored row."""
        overwritten = result.rows.count - sum(item.report.rows.inserted for item in self.items)
        has_one_row_per_input_row = result.rows.count <= table.scan().select(pl.len()).collect().item()
        if has_one_row_per_input_row and overwritten >= self._upstream.count_updated_rows(table):
            return
        reason = _why_untraceable(table)
        if not self._context.request.force:
            raise PlatformError(
                f"The table may keep outdated rows, since {reason}. "
                f"A rebuild would lose rows, since {self._upstream.rebuild_loss}.",
                advice=[Advice("full", "To rebuild it all the same"), Advice("force", "To keep them")],
            )
        self._context.add_note(f"It may keep outdated rows, since {reason}.")


def _why_untraceable(table: InputTable) -> str:
    return f"rows of {table.id} were updated or removed, and load.key does not hold a plain copy of their key"
