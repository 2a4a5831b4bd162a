"""Evaluates the row checks on the rows that one file or pull writes, after defaults and merging."""

from dataclasses import replace

import polars as pl

from dataset_platform import log
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.results import add_results, check_result
from dataset_platform.checks.rows import describe_failure, failing_rows, failing_values, is_row_check, refers_to_itself
from dataset_platform.checks.sql import columns_read
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.conform.row_errors import ErrorSample, InvalidRows, RowErrors
from dataset_platform.errors import Finding, Rejected
from dataset_platform.schema.columns import BATCH, LINE
from dataset_platform.schema.dtypes import dtype_of
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.spool import Spool


class WrittenRowChecker:
    """Collects the rows that a load mode writes, while they still have their line numbers, and then checks them."""

    def __init__(self, context: CheckContext, spool: Spool, is_sample: bool) -> None:
        """A sample may lack the rows that it refers to, so its references to its own table are not checked."""
        self._context = context
        self._spool = spool
        self._quarantines = context.dataset.config.load.on_invalid == "quarantine"
        rules = [
            rule
            for rule in expand_checks(context.dataset.config.checks)
            if is_row_check(rule) and not (is_sample and refers_to_itself(rule, context))
        ]
        self._rules = sorted(rules, key=lambda rule: rule.kind == "unique")
        columns = [context.columns[name] for rule in rules for name in columns_read(rule, context.columns)]
        dtypes = {column.name: dtype_of(column.type) if column.type else pl.Null() for column in columns}
        self._schema = pl.Schema(dtypes | {BATCH: pl.Int64(), LINE: pl.Int64()})

    def on_rows_written(self, rows: pl.DataFrame) -> None:
        """Keep the columns that the checks read."""
        if self._rules and rows.height:
            missing = [pl.lit(None, dtype).alias(name) for name, dtype in self._schema.items() if name not in rows]
            self._spool.add(rows.with_columns(missing).select(self._schema.names()))

    def evaluate(self, report: Report, file: str, unit: str | None) -> None:
        """Add the results to the report. `unit` is what the file's line numbers count, as in `Finding.unit`.

        For checks of severity `error`, raises `InvalidRows` if rows fail, and `Rejected` if one cannot be evaluated.
        With quarantine, the caller then writes the file again without those rows, and checks that attempt as well.
        """
        if not self._context.columns:
            return
        row_errors = RowErrors()
        results = []
        evaluation_errors = []
        for rule in self._rules:
            if self._quarantines and row_errors and rule.kind == "unique":
                break  # a row that will be quarantined must not make another one a duplicate
            try:
                with log.step("check rows", check=rule.name):
                    results.append(self._evaluate_rule(rule, row_errors, file, unit))
            except CannotEvaluate as error:
                results.append(check_result(rule, error.finding(rule), passed=False, subject=file))
                if rule.entry.severity == "error":
                    evaluation_errors.append(error.finding(rule))
        if row_errors and self._quarantines and not evaluation_errors:  # the next attempt gives the other results
            results = [result for result in results if not result.passed and result.severity == "error"]
        add_results(report, results)
        if evaluation_errors:
            raise Rejected([*evaluation_errors, *row_errors.findings()])
        if row_errors:
            raise InvalidRows(row_errors)

    def _evaluate_rule(self, rule: CheckRule, row_errors: RowErrors, file: str, unit: str | None) -> CheckResult:
        """The failing rows of an `error` check are added to `row_errors`."""
        column, reason = describe_failure(rule, self._context)
        written = self._spool.scan() if self._spool.count else pl.LazyFrame(schema=self._schema)
        failures = ErrorSample()
        for chunk in failing_rows(rule, self._context, written):
            if chunk.is_empty():
                continue
            values = failing_values(rule, chunk, self._context)
            failures.add(chunk[LINE], values)
            if rule.entry.severity == "error":
                row_errors.add_all(values, chunk[LINE], column, reason)
            if not self._quarantines:
                row_errors.drain()  # the file will be rejected, so only the counts and examples are needed
        return row_check_result(rule, failures, (column, reason), file, unit)


def row_check_result(
    rule: CheckRule, failures: ErrorSample, description: tuple[str | None, str], file: str, unit: str | None
) -> CheckResult:
    """The result for the rows of one file. `description` is that of `describe_failure`."""
    if not failures.count:
        finding = Finding(f"every row that it wrote passes check {rule.name}")
        return check_result(rule, finding, passed=True, measured=0, subject="The load")
    finding = replace(failures.findings(*description, limit=1)[0], unit=unit)
    return check_result(rule, finding, passed=False, measured=failures.count, subject=file)
