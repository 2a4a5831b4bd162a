"""The freshness check: how old a table's data is, by its latest batch or by the newest value of a column."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.results import check_result
from dataset_platform.config.models.checks import CheckRule
from dataset_platform.config.models.fields import format_duration
from dataset_platform.errors import Finding
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import CheckResult
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted

_MINUTE = 60
_HOUR = 60 * _MINUTE
_DAY = 24 * _HOUR


@dataclass(frozen=True)
class DataAge:
    """The time from which a freshness check counts. It gives later results without reading the table."""

    rule: CheckRule
    since: float
    """In seconds since 1970."""
    template: str
    """The start of the result's message, with `{}` for the age."""
    column: str | None = None
    """The column whose newest value gives the age, if any."""

    @property
    def stale_at(self) -> float:
        return self.since + self._max_age.total_seconds()

    def result(self) -> CheckResult:
        """The result as of now."""
        now = datetime.now(UTC).timestamp()
        age_seconds = max(round(now - self.since), 0)
        passed = now <= self.stale_at
        comparison = "within" if passed else "more than"
        verdict = f"{comparison} the {format_duration(self._max_age)} of check {self.rule.name}"
        finding = Finding(f"{self.template.format(_format_age(age_seconds))}, {verdict}")
        result = check_result(self.rule, finding, passed=passed, measured=age_seconds)
        if self.column:  # the age reveals the column's newest value
            result.message.column = self.column
            result.message.without_values = f"The table: the age of the newest value of {self.column} is {verdict}."
        return result

    @property
    def _max_age(self) -> timedelta:
        return self.rule.entry.freshness or timedelta()


def data_age(rule: CheckRule, context: CheckContext) -> DataAge:
    """Until there is data, the age counts from the dataset's first report."""
    if not rule.columns:
        if loaded_at := _latest_batch_time(context.pending):
            return DataAge(rule, loaded_at.timestamp(), "its latest delivery came {} ago")
    elif context.columns:
        name = rule.columns[0]
        newest = _newest_value(context, name) if context.column_type(rule, name) else None
        if newest is not None:
            since = _epoch_seconds(newest, context.dataset.timezone)
            return DataAge(rule, since, f"the newest value of {name} is {{}} old", name)
        if context.pending.row_count:
            raise CannotEvaluate(f"{name} has no value in any row")
    first_report_at = ReportStore(context.dataset.table_folder).first_report_at() or datetime.now(UTC)
    return DataAge(rule, first_report_at.timestamp(), "it has waited for data for {}")


def _latest_batch_time(pending: PendingCommit) -> datetime | None:
    if any(entry.batch for entry in pending.entries):
        return datetime.now(UTC)
    loaded = pending.base.ledger.entries().drop_nulls("batch")
    loaded_at: datetime | None = loaded.select(pl.max("loaded_at")).collect().item()
    return loaded_at


def _newest_value(context: CheckContext, name: str) -> date | None:
    """The rows written last give a lower bound, with which Parquet's statistics skip most other rows."""
    parts = context.pending.parts()
    last_part = [None] if None in parts else parts[-1:]
    lower_bound: date | None = context.pending.scan(*last_part).select(pl.max(name)).collect().item()
    rows = context.scan() if lower_bound is None else context.scan().filter(pl.col(name) > lower_bound)
    return rows.select(pl.max(name)).collect(engine="streaming").item() or lower_bound


def _epoch_seconds(value: date, timezone: str) -> float:
    """A date counts as the end of its day."""
    timestamp = value if isinstance(value, datetime) else datetime.combine(value, time.max)
    return timestamp.replace(tzinfo=timestamp.tzinfo or ZoneInfo(timezone)).timestamp()


def _format_age(seconds: int) -> str:
    if seconds >= 3 * _DAY:
        return counted(seconds // _DAY, "day")
    if seconds >= _HOUR:
        return counted(seconds // _HOUR, "hour")
    return counted(seconds // _MINUTE, "minute")
