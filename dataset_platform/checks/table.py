"""Judges a whole table: a draft before its commit, or the stored one."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from dataset_platform.checks import rows as row_checks
from dataset_platform.checks import sql
from dataset_platform.checks.context import CannotEvaluate, CheckContext, check_result
from dataset_platform.checks.freshness import data_age
from dataset_platform.checks.written_rows import add_results
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Finding, PlatformError
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted, shortened

_TABLE = "The table"


def evaluate_before_commit(
    dataset: DatasetSpec, draft: PendingCommit, report: Report, workspace: Workspace
) -> list[CheckResult]:
    """Adds the results of the checks on the table to the report, and returns those that stop the commit."""
    subject = CheckContext(dataset, draft, draft.columns, workspace.scratch)
    before = replace(subject, pending=PendingCommit(draft.base, dataset.config, workspace), columns=draft.base.columns)
    stopping, rows_before = [], before.row_count
    for rule in expand_checks(dataset.config.checks):
        is_judged = row_checks.is_row_check(rule)
        if (result := _lacking(rule, subject) if is_judged else evaluate_check(rule, subject, rows_before)) is None:
            continue
        add_results(report, [result])
        is_error = not result.passed and result.severity == "error"
        if is_error and not (rule.kind == "freshness" and _does_no_harm(rule, subject, before)):
            stopping.append(result)
    if stopping:  # data that stays out makes the table no fresher
        fresh = {rule.name for rule in expand_checks(dataset.config.checks) if rule.kind == "freshness"}
        report.checks = [result for result in report.checks if not (result.passed and result.name in fresh)]
    else:
        add_results(report, _still_failing(subject, report))
    return stopping


def evaluate_after_restore(dataset: DatasetSpec, draft: PendingCommit, workspace: Workspace) -> list[CheckResult]:
    """For an undo, a rollback or a deletion of batches, after which the last results no longer hold. It stops nothing.

    Freshness is evaluated whenever it is asked for, and `max_change` is about loads: only its failure ends here.
    """
    subject, results = CheckContext(dataset, draft, draft.columns, workspace.scratch), []
    failing = ReportStore(dataset.table_folder).failing_checks()
    for rule in expand_checks(dataset.config.checks):
        if rule.kind == "row_count" or (draft.columns and rule.kind not in ("freshness", "max_change")):
            with suppress(PlatformError):  # another table that it refers to cannot be read
                results.append(evaluate_check(rule, subject, 0))
        elif rule.kind != "freshness" and rule.name in failing:
            finding = Finding(f"the load that failed check {rule.name} is no longer its latest change")
            results.append(check_result(rule, True, None, finding, _TABLE))
    return results


def _still_failing(subject: CheckContext, report: Report) -> list[CheckResult]:
    """That the written rows pass does not mend a check that failed last time: stored rows may fail it still."""
    passing = {result.name for result in report.checks if result.passed}
    with suppress(ValueError):  # if the list of latest results is damaged, all are judged
        passing &= ReportStore(subject.dataset.table_folder).failing_checks()
    rules = [rule for rule in expand_checks(subject.dataset.config.checks) if rule.name in passing]
    results = (evaluate_check(rule, subject, 0) for rule in rules if row_checks.is_row_check(rule))
    return [result for result in results if not result.passed]


def _does_no_harm(rule: CheckRule, subject: CheckContext, before: CheckContext) -> bool:
    """Old data is better than none, and a backlog has to load to catch up. Only going back in time is stopped."""
    try:
        age = data_age(rule, subject)
    except CannotEvaluate:
        return False
    try:
        return not rule.columns or not before.pending.row_count or age.since >= data_age(rule, before).since
    except CannotEvaluate:
        return True


def _lacking(rule: CheckRule, subject: CheckContext) -> CheckResult | None:
    """A reload lets early files lack a column that later ones brought. In the end it has to be there."""
    try:
        for name in rule.columns if subject.columns else ():
            subject.column_type(rule, name)
    except CannotEvaluate as obstacle:
        return check_result(rule, False, None, obstacle.finding(rule), _TABLE)
    return None


def evaluate_check(rule: CheckRule, subject: CheckContext, rows_before: int) -> CheckResult:
    try:
        if rule.kind == "freshness":
            return data_age(rule, subject).result()
        if rule.kind == "row_count":
            return _row_count(rule, subject.row_count)
        if rule.kind == "max_change":
            return _change(rule, rows_before, subject.row_count)
        return _every_row(rule, subject) if row_checks.is_row_check(rule) else _condition(rule, subject)
    except CannotEvaluate as obstacle:
        return check_result(rule, False, None, obstacle.finding(rule), _TABLE)


def _row_count(rule: CheckRule, count: int) -> CheckResult:
    least, most = rule.entry.min_rows or 0, rule.entry.max_rows
    problem = f"fewer than the {least:,}" if count < least else None
    problem = f"more than the {most:,}" if most is not None and count > most else problem
    verdict = f"{problem} of" if problem else "which passes"
    return check_result(
        rule, not problem, count, Finding(f"{counted(count, 'row')}, {verdict} check {rule.name}"), _TABLE
    )


def _change(rule: CheckRule, before: int, after: int) -> CheckResult:
    if not before:
        return check_result(rule, True, None, Finding(f"it had no rows for check {rule.name} to compare with"), _TABLE)
    limit = str(rule.entry.max_change)
    is_share = limit.endswith("%")
    change = Fraction(100 * (after - before), before) if is_share else Fraction(after - before)
    passed = abs(change) <= Fraction(limit.rstrip(" %"))
    shown = f"{float(change):+,.1f}%" if is_share else f"{after - before:+,}"
    verdict = f"{'within' if passed else 'more than'} the {limit} of check {rule.name}"
    finding = Finding(f"from {before:,} to {counted(after, 'row')} is a change of {shown}, {verdict}")
    return check_result(rule, passed, float(change), finding, _TABLE)


def _condition(rule: CheckRule, subject: CheckContext) -> CheckResult:
    failures, aggregates = sql.failures_in_table(rule, subject)
    verdict = f"does not hold{'' if aggregates else ' for ' + counted(failures, 'row')}, which fails"
    text = shortened(" ".join(str(rule.entry.sql).split()))
    finding = Finding(f"{text} {verdict if failures else 'holds, which passes'} check {rule.name}")
    return check_result(rule, not failures, failures, finding, _TABLE)


def _every_row(rule: CheckRule, subject: CheckContext) -> CheckResult:
    count, value = 0, None
    for broken in row_checks.failing_rows(rule, subject):
        if broken.height and not count:
            value = row_checks.failing_values(rule, broken.head(1), subject).item()
        count += broken.height
    if not count:
        return check_result(rule, True, 0, Finding(f"every row passes check {rule.name}"), _TABLE)
    column, reason = row_checks.describe_failure(rule, subject)
    return check_result(rule, False, count, Finding(reason, column=column, value=value, count=count), _TABLE)
