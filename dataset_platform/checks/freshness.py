"""How old a table's data is: by its latest delivery, or by the newest value of a column."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from zoneinfo import ZoneInfo

import polars as pl

from dataset_platform.checks.context import CannotEvaluate, CheckContext, check_result
from dataset_platform.config.models.checks import CheckRule
from dataset_platform.config.models.fields import format_duration
from dataset_platform.errors import Finding
from dataset_platform.store.reports.report import CheckResult
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import counted


@dataclass(frozen=True)
class DataAge:
    rule: CheckRule
    since: float
    """In seconds since 1970."""
    of: str
    column: str | None = None
    """The column whose newest value gives the age."""

    @property
    def stale_at(self) -> float:
        return self.since + (self.rule.entry.freshness or timedelta()).total_seconds()

    def result(self) -> CheckResult:
        now = datetime.now(UTC).timestamp()
        seconds, passed = max(round(now - self.since), 0), now <= self.stale_at
        limit = format_duration(self.rule.entry.freshness or timedelta())
        verdict = f"{'within' if passed else 'more than'} the {limit} of check {self.rule.name}"
        finding = Finding(f"{self.of.format(_span(seconds))}, {verdict}")
        result = check_result(self.rule, passed, seconds, finding, "The table")
        if self.column:  # its age gives that value away
            result.message.column = self.column
            result.message.without_values = f"The table: the age of the newest value of {self.column} is {verdict}."
        return result


def data_age(rule: CheckRule, subject: CheckContext) -> DataAge:
    """While there is no data, the clock runs from the dataset's first report."""
    draft = subject.pending
    if not rule.columns:
        stored = draft.base.ledger.entries().drop_nulls("batch").select(pl.max("loaded_at")).collect().item()
        if latest := datetime.now(UTC) if any(entry.batch for entry in draft.entries) else stored:
            return DataAge(rule, latest.timestamp(), "its latest delivery came {} ago")
    elif subject.columns:
        name = rule.columns[0]
        if subject.column_type(rule, name) and (newest := _newest(subject, name)) is not None:
            return DataAge(rule, _seconds(newest, subject), f"the newest value of {name} is {{}} old", name)
        if draft.row_count:
            raise CannotEvaluate(f"{name} has no value in any row")
    first = ReportStore(subject.dataset.table_folder).first_report_at() or datetime.now(UTC)
    return DataAge(rule, first.timestamp(), "it has waited for data for {}")


def _newest(subject: CheckContext, name: str) -> date | None:
    """The rows written last give a floor, by which Parquet's statistics skip most of the others."""
    draft, parts = subject.pending, subject.pending.parts()
    last = [None] if None in parts else parts[-1:]
    floor: date | None = draft.scan(*last).select(pl.max(name)).collect().item()
    rows = subject.scan() if floor is None else subject.scan().filter(pl.col(name) > floor)
    return rows.select(pl.max(name)).collect(engine="streaming").item() or floor


def _seconds(value: date, subject: CheckContext) -> float:
    """A date lasts to the end of its day."""
    moment = value if isinstance(value, datetime) else datetime.combine(value, time.max)
    return moment.replace(tzinfo=moment.tzinfo or ZoneInfo(subject.dataset.timezone)).timestamp()


def _span(seconds: int) -> str:
    if seconds >= 3 * 86400:
        return counted(seconds // 86400, "day")
    return counted(seconds // 3600, "hour") if seconds >= 3600 else counted(seconds // 60, "minute")
