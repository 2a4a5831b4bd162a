"""What checks look at, and how they say that they cannot."""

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
from dataset_platform.store.reports.report import CheckResult, Message
from dataset_platform.text import did_you_mean


class CannotEvaluate(Exception):
    """The check fails, and no row is to blame. What an engine `said` may hold values."""

    def __init__(self, reason: str, fix: str | None = None, said: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.fix, self.said = reason.rstrip("."), fix, said

    def finding(self, rule: CheckRule) -> Finding:
        if self.said:
            return Finding(f"is why check {rule.name} cannot be judged: {self.reason}", value=self.said, fix=self.fix)
        return Finding(f"check {rule.name} cannot be judged: {self.reason}", fix=self.fix)


@dataclass(frozen=True)
class CheckContext:
    """A table as a load would leave it. For the stored table, the draft is untouched."""

    dataset: DatasetSpec
    pending: PendingCommit
    columns: Columns
    scratch: Path | None

    def column_type(self, rule: CheckRule, name: str) -> ColumnType | None:
        """None for a column that has had no value yet."""
        if name not in self.columns:
            fix = did_you_mean(name, self.columns).strip() or f"If files may lack it, declare columns.{name}."
            raise CannotEvaluate(f"the table has no column {name}", fix)
        column_type = self.columns[name].type
        if column_type and (reason := check_type_mismatch(rule, name, column_type)):
            raise CannotEvaluate(reason, f"Change the check, or declare columns.{name}.type.")
        return column_type

    @property
    def row_count(self) -> int:
        is_history = self.pending.ledger_state.history_at and self.pending.row_count
        return int(self.scan().select(pl.len()).collect().item()) if is_history else self.pending.row_count

    def scan(self, ranges: ValueRanges | None = None) -> pl.LazyFrame:
        return self.current_rows(self.pending.scan(*self.pending.parts(ranges)))

    def current_rows(self, rows: pl.LazyFrame) -> pl.LazyFrame:
        """With the columns that have no type, and are therefore not stored. Of a history, only what is current."""
        rows = (
            rows.filter(pl.col(VALID_TO).is_null())
            if self.pending.ledger_state.history_at and VALID_TO in self.columns
            else rows
        )
        return rows.with_columns(pl.lit(None).alias(name) for name, c in self.columns.items() if c.type is None)


def check_result(rule: CheckRule, passed: bool, measured: float | None, finding: Finding, place: str) -> CheckResult:
    message = Message.from_finding(finding, place)
    return CheckResult(name=rule.name, severity=rule.entry.severity, passed=passed, measured=measured, message=message)
