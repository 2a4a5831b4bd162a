"""Judges the rows that one file or pull writes, as they will be stored."""

from dataclasses import replace

import polars as pl

from dataset_platform.checks import rows as row_checks
from dataset_platform.checks.context import CannotEvaluate, CheckContext, check_result
from dataset_platform.checks.rows import refers_to_itself
from dataset_platform.checks.sql import columns_read
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.conform.row_errors import ErrorSample, InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.spool import Spool


class WrittenRowChecker:
    """Sees the rows on their way into the draft, while they still have their lines."""

    def __init__(self, subject: CheckContext, rows: Spool, is_sample: bool) -> None:
        self._subject, self._rows = subject, rows
        self._rules = [
            rule
            for rule in expand_checks(subject.dataset.config.checks)
            if row_checks.is_row_check(rule) and not (is_sample and refers_to_itself(rule, subject))
        ]
        types = {n: subject.columns[n].type for rule in self._rules for n in columns_read(rule, subject.columns)}
        dtypes = {name: dtype_of(each) if each else pl.Null() for name, each in types.items()}
        self._schema = pl.Schema(dtypes | {BATCH: pl.Int64(), LINE: pl.Int64()})

    def on_rows_written(self, rows: pl.DataFrame) -> None:
        if self._rules and rows.height:
            absent = [pl.lit(None, dtype).alias(name) for name, dtype in self._schema.items() if name not in rows]
            self._rows.add(rows.with_columns(absent).select(self._schema.names()))

    def evaluate(self, report: Report, file: str, unit: str | None) -> None:
        """Adds the results to the report. Raises Rejected if a check of severity error fails."""
        quarantines = self._subject.dataset.config.load.on_invalid == "quarantine"
        faults, results, obstacles = RowErrors(), [], []
        for rule in sorted(self._rules, key=lambda rule: rule.kind == "unique") if self._subject.columns else ():
            if quarantines and faults and rule.kind == "unique":
                break  # a row that is set aside must not make its twin a duplicate; the rest come by again
            try:
                count, finding = self._judge(rule, faults, quarantines)
                results.append(
                    check_result(rule, not count, count, replace(finding, unit=unit), file if count else "The load")
                )
            except CannotEvaluate as obstacle:
                results.append(check_result(rule, False, None, obstacle.finding(rule), file))
                obstacles += [obstacle.finding(rule)] * (rule.entry.severity == "error")
        if faults and quarantines and not obstacles:
            results = [result for result in results if not result.passed and result.severity == "error"]
        add_results(report, results)
        if obstacles:
            raise Rejected([*obstacles, *faults.findings()])
        if faults:
            raise InvalidRows(faults)

    def _judge(self, rule: CheckRule, faults: RowErrors, quarantines: bool) -> tuple[int, Finding]:
        subject, tally = self._subject, ErrorSample()
        column, reason = row_checks.describe_failure(rule, subject)
        written = self._rows.scan() if self._rows.count else pl.LazyFrame(schema=self._schema)
        for broken in row_checks.failing_rows(rule, subject, written):
            if broken.height:
                values = row_checks.failing_values(rule, broken, subject)
                tally.add(broken[LINE], values)
                if rule.entry.severity == "error":
                    faults.add_all(values, broken[LINE], column, reason)
                if not quarantines:
                    faults.drain()
        if not tally.count:
            return 0, Finding(f"every row that it wrote passes check {rule.name}")
        return tally.count, tally.findings(column, reason, most=1)[0]


def add_results(report: Report, results: list[CheckResult]) -> None:
    """A report has one result for each check: it tells of the first failure, and counts the rows of all files."""
    merged = {result.name: result for result in report.checks}
    for result in results:
        earlier = merged.get(result.name)
        if earlier is None or earlier.passed:
            merged[result.name] = result
        elif result.measured:
            merged[result.name] = earlier.model_copy(update={"measured": (earlier.measured or 0) + result.measured})
    report.checks = list(merged.values())
