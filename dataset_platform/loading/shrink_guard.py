"""Rejects a delivery that would take most of a table away, as a truncated file or a saved error reply would."""

from collections.abc import Sequence

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.errors import Advice, Finding, Rejected
from dataset_platform.loading.context import LoadContext
from dataset_platform.loading.delivery import LoadItem
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.sources.files.source_file import DROPZONE
from dataset_platform.text import short_list

MIN_ROWS = 100
"""A smaller table may lose any share of its rows."""
MAX_COLUMNS_NAMED = 5
_ALLOW_ALWAYS = "To allow it always, set load.allow_shrink: true."
_ALLOW_ONCE = "To allow it once"


class ShrinkGuard:
    """Compares the table before and after one delivery, so it does not matter in which way the rows left.

    Create it before the delivery changes the pending commit.
    """

    def __init__(self, context: LoadContext) -> None:
        pending = context.pending
        self._context = context
        self._row_count = pending.row_count
        self._columns = dict(pending.columns)
        self._batches = set(pending.ledger_state.live_batches())
        self._rows = pending.scan(*pending.parts())

    def check(self, items: Sequence[LoadItem], *, is_increment: bool = False) -> None:
        """Raise Rejected, with the kind `shrink`, if the loaded items removed over half of the rows or columns."""
        settings = self._context.config.load
        request = self._context.request
        is_empty = not is_increment and not any(item.report.rows.read for item in items)
        if settings.allow_shrink or not self._row_count or (is_empty and settings.allow_empty):
            return
        loss = ", and ".join(filter(None, [self._lost_rows(items), self._lost_columns(items)]))
        if not loss:
            return
        if not request.allow_shrink:
            raise Rejected(self._refusal(items, loss))
        request.confirm_shrink(f"This load will {loss}.")
        items[-1].add_note(Finding(f"was forced to {loss}", kind="shrink"))

    def _lost_rows(self, items: Sequence[LoadItem]) -> str | None:
        pending = self._context.pending
        before = self._row_count
        after = pending.row_count
        noun = "rows"
        if self._context.mode.keeps_history:
            closed = sum(item.report.rows.updated + item.report.rows.deleted for item in items)
            if 2 * closed <= MIN_ROWS:  # too few to matter, which saves counting
                return None
            before = _count_current_rows(self._rows)
            after = _count_current_rows(pending.scan(*pending.parts()))
            noun = "current rows"
        if before < MIN_ROWS or 2 * after >= before:
            return None
        return f"shrink the table from {before:,} {noun} to {after:,}"

    def _lost_columns(self, items: Sequence[LoadItem]) -> str | None:
        """Only a delivery that replaces all batches has to bring the table's columns."""
        if self._batches & set(self._context.pending.ledger_state.live_batches()):
            return None
        delivered = {name for item in items for name in item.report.columns}
        stored = [name for name in self._columns if name not in self._context.config.generated_columns]
        lost = self._columns_with_values([name for name in stored if name not in delivered])
        kept = delivered.intersection(stored)
        if len(lost) <= len(kept):
            return None
        names = short_list(lost, MAX_COLUMNS_NAMED)
        return f"replace the table without {len(lost):,} of its {len(lost) + len(kept):,} columns ({names})"

    def _columns_with_values(self, names: list[str]) -> list[str]:
        """A column that holds only nulls or its default has nothing to lose. The last delivery may have lacked it."""
        typed = [name for name in names if self._columns[name].type]
        if not typed:
            return []
        defaults = default_values(self._context.config, self._columns)
        has_value = {
            name: (pl.col(name) != defaults[name] if name in defaults else pl.col(name).is_not_null()).any()
            for name in typed
        }
        answers = self._rows.select(**has_value).collect(engine="streaming")
        return [name for name in typed if answers[name].item()]

    def _refusal(self, items: Sequence[LoadItem], loss: str) -> Finding:
        """The finding, with the way to force this very delivery."""
        request = self._context.request
        dataset_id = self._context.dataset.id
        reason = f"would {loss}"
        fix = _ALLOW_ALWAYS
        if items[0].is_tombstones:
            if self._context.mode.updates_rows:
                fix = f"To keep rows that the source no longer gives, set source.deletes: keep. {fix}"
        elif len(items) > 1:
            reason = f"with the {len(items) - 1:,} other files of its delivery, {reason}"
        if request.full:
            command = f"run dsp refresh {dataset_id} --full --force"
        elif request.files is not None:
            command = None
        elif items[-1].source.place != DROPZONE:
            command = f"run dsp refresh {dataset_id} --force"
        else:  # the file moves to rejected/, so repeating the call with force is not enough
            if all(item.source.place == DROPZONE for item in items):
                steps = f"load it from the dropzone's rejected/ folder with dsp load {dataset_id} FILE --force"
            else:
                steps = f"move it back from the dropzone's rejected/ folder and run dsp refresh {dataset_id} --force"
            return Finding(reason, fix=f"{_ALLOW_ONCE}, {steps}. {_ALLOW_ALWAYS}", kind="shrink")
        return Finding(reason, fix=fix, kind="shrink", advice=[Advice("force", _ALLOW_ONCE, command)])


def _count_current_rows(rows: pl.LazyFrame) -> int:
    return int(rows.select(IS_CURRENT.sum()).collect(engine="streaming").item())
