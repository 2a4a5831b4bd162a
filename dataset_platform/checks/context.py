"""The table that a check is evaluated on, and the error for a check that cannot be evaluated."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from dataset_platform.config.models.checks import CheckRule, check_type_mismatch
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Finding
from dataset_platform.schema.columns import VALID_TO, Columns
from dataset_platform.schema.types import ColumnType
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.pending_rows import ValueRanges
from dataset_platform.text import did_you_mean


class CannotEvaluate(Exception):
    """The check fails although no row does, as when its column is missing.

    `detail` is DuckDB's own message. It may quote values, so it is kept apart from the `reason`.
    """

    def __init__(self, reason: str, fix: str | None = None, detail: str | None = None) -> None:
        super().__init__(reason)
        self.reason = reason.rstrip(".")
        self.fix = fix
        self.detail = detail

    def finding(self, rule: CheckRule) -> Finding:
        reason = f"check {rule.name} cannot be evaluated: {self.reason}"
        if self.detail:
            return Finding(f"is why {reason}", value=self.detail, fix=self.fix)
        return Finding(reason, fix=self.fix)


@dataclass(frozen=True)
class CheckContext:
    """A table as a pending commit would leave it. To check the stored table, pass a commit without changes."""

    dataset: DatasetSpec
    pending: PendingCommit
    columns: Columns
    scratch: Path | None
    """Where DuckDB may spill."""

    @property
    def row_count(self) -> int:
        """In an SCD type 2 table, only the current rows count."""
        if self._keeps_history and self.pending.row_count:
            return int(self.scan().select(pl.len()).collect().item())
        return self.pending.row_count

    def column_type(self, rule: CheckRule, name: str) -> ColumnType | None:
        """None for a column that has had no value yet. Raises `CannotEvaluate` if the column does not suit the rule."""
        if name not in self.columns:
            fix = did_you_mean(name, self.columns).strip() or f"If files may lack it, declare columns.{name}."
            raise CannotEvaluate(f"the table has no column {name}", fix)
        column_type = self.columns[name].type
        if column_type and (reason := check_type_mismatch(rule, name, column_type)):
            raise CannotEvaluate(reason, f"Change the check, or declare columns.{name}.type.")
        return column_type

    def scan(self, ranges: ValueRanges | None = None) -> pl.LazyFrame:
        """The current rows. Data files that have no values in the `ranges` are skipped."""
        return self.current_rows(self.pending.scan(*self.pending.parts(ranges)))

    def current_rows(self, stored_rows: pl.LazyFrame) -> pl.LazyFrame:
        """Drop the closed versions of an SCD type 2 table, and add the untyped columns, which are not stored."""
        if self._keeps_history and VALID_TO in self.columns:
            stored_rows = stored_rows.filter(pl.col(VALID_TO).is_null())
        untyped = [name for name, column in self.columns.items() if column.type is None]
        return stored_rows.with_columns(pl.lit(None).alias(name) for name in untyped)

    @property
    def _keeps_history(self) -> bool:
        return self.pending.ledger_state.history_at is not None
