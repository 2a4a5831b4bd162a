"""Refuses a delivery that would take most of a table away, as a truncated file or a saved error reply would."""

from collections.abc import Sequence

import polars as pl

from dataset_platform.conform.constraints import default_values
from dataset_platform.errors import Finding, Rejected
from dataset_platform.loading.deliveries.loaded_files import LoadItem
from dataset_platform.loading.file_loader import FileLoader
from dataset_platform.loading.modes.scd2_versions import IS_CURRENT
from dataset_platform.sources.files.source_file import DROPZONE
from dataset_platform.store.reports.report import Message

MIN_ROWS = 100
"""A smaller table may lose any share of its rows."""
MAX_COLUMNS_NAMED = 5


class ShrinkRefused(Rejected):
    """The delivery is valid, but nobody has allowed it to shrink the table."""


class ShrinkGuard:
    """Compares the table before and after one delivery, so it does not matter in which way the rows left.

    Create it before the delivery changes the draft.
    """

    def __init__(self, intake: FileLoader) -> None:
        self._intake, self._draft, self._config = intake, intake.draft, intake.dataset.config
        self._row_count = self._draft.row_count
        self._columns = dict(self._draft.columns)
        self._batches = set(self._draft.ledger_state.live_batches())
        self._rows = self._draft.scan(*self._draft.parts())

    def check(self, delivery: Sequence[LoadItem], *, is_increment: bool = False) -> None:
        """Raises ShrinkRefused. An increment without rows is not empty: it may report deletes."""
        load, request = self._config.load, self._intake.request
        is_empty = not is_increment and not any(item.report.rows.read for item in delivery)
        if load.allow_shrink or not self._row_count or (is_empty and load.allow_empty):
            return
        losses = [loss for loss in (self._lost_rows(delivery), self._lost_columns(delivery)) if loss]
        if not losses:
            return
        last, loss = delivery[-1], ", and ".join(losses)
        if not request.allow_shrink:
            others = f"with the {len(delivery) - 1:,} other files of its delivery, " if len(delivery) > 1 else ""
            raise ShrinkRefused(Finding(f"{others}would {loss}", fix=self._advice(delivery)))
        request.confirm_shrink(f"This load will {loss}.")
        last.report.notes.append(Message.from_finding(Finding(f"was forced to {loss}"), last.file.name))

    def _lost_rows(self, delivery: Sequence[LoadItem]) -> str | None:
        before, after, noun = self._row_count, self._draft.row_count, "rows"
        if self._config.mode == "history":
            ended = sum(item.report.rows.updated + item.report.rows.deleted for item in delivery)
            if 2 * ended <= MIN_ROWS:  # too few to matter, which saves counting
                return None
            before = _current_rows(self._rows)
            after = _current_rows(self._draft.scan(*self._draft.parts()))
            noun = "current rows"
        if before < MIN_ROWS or 2 * after >= before:
            return None
        return f"shrink the table from {before:,} {noun} to {after:,}"

    def _lost_columns(self, delivery: Sequence[LoadItem]) -> str | None:
        """Only a delivery that replaces the table is held to its columns."""
        if self._batches & set(self._draft.ledger_state.live_batches()):
            return None
        delivered = {name for item in delivery for name in item.report.columns}
        stored = [name for name in self._columns if name not in self._config.generated_columns]
        lost = self._with_values([name for name in stored if name not in delivered])
        kept = delivered.intersection(stored)
        if len(lost) <= len(kept):
            return None
        names = ", ".join(lost[:MAX_COLUMNS_NAMED]) + (", …" if len(lost) > MAX_COLUMNS_NAMED else "")
        return f"replace the table without {len(lost):,} of its {len(lost) + len(kept):,} columns ({names})"

    def _with_values(self, names: list[str]) -> list[str]:
        """A column that holds only nulls or its default has nothing to lose. The last delivery may have lacked it."""
        typed = [name for name in names if self._columns[name].type]
        if not typed:
            return []
        filling = default_values(self._config, self._columns)
        has_value = {
            name: (pl.col(name) != filling[name] if name in filling else pl.col(name).is_not_null()).any()
            for name in typed
        }
        found = self._rows.select(**has_value).collect(engine="streaming")
        return [name for name in typed if found[name].item()]

    def _advice(self, delivery: Sequence[LoadItem]) -> str:
        dataset_id, file = self._intake.dataset.id, delivery[-1].file
        if self._intake.request.full:
            once = f"run dsp refresh {dataset_id} --full --force"
        elif self._intake.request.files is not None:
            once = "use --force"
        elif all(item.file.place == DROPZONE for item in delivery):
            once = f"load it from the dropzone's rejected/ folder with dsp load {dataset_id} FILE --force"
        elif file.place == DROPZONE:
            once = f"move it back from the dropzone's rejected/ folder and run dsp refresh {dataset_id} --force"
        else:
            once = f"run dsp refresh {dataset_id} --force"
        return f"If that is right, {once}. To allow it always, set load.allow_shrink: true."


def _current_rows(rows: pl.LazyFrame) -> int:
    return int(rows.select(IS_CURRENT.sum()).collect(engine="streaming").item())
