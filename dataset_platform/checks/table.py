"""Evaluates checks on a whole table: as a pending commit would leave it, or as it is stored."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from dataset_platform import log
from dataset_platform.checks import sql
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.freshness import data_age
from dataset_platform.checks.results import add_results, check_result
from dataset_platform.checks.rows import describe_failure, failing_rows, failing_values, is_row_check
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import Finding, PlatformError
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted


def evaluate_check(rule: CheckRule, context: CheckContext, rows_before: int = 0) -> CheckResult:
    """Evaluate a check of any kind on all rows. `rows_before` is the row count that `max_change` compares with."""
    try:
        with log.step("check table", check=rule.name):
            if rule.kind == "freshness":
                return data_age(rule, context).result()
            if rule.kind == "row_count":
                return _evaluate_row_count(rule, context.row_count)
            if rule.kind == "max_change":
                return _evaluate_max_change(rule, rows_before, context.row_count)
            if is_row_check(rule):
                return _evaluate_on_every_row(rule, context)
            return _evaluate_table_condition(rule, context)
    except CannotEvaluate as error:
        return check_result(rule, error.finding(rule), passed=False)


def evaluate_before_commit(
    dataset: DatasetSpec, pending: PendingCommit, report: Report, workspace: Workspace
) -> list[CheckResult]:
    """Add the results of the table checks to a load's report, and return those that block its commit.

    The row checks have already run on each file. See `written_rows`.
    """
    rules = expand_checks(dataset.config.checks)
    after = CheckContext(dataset, pending, pending.columns, workspace.scratch)
    unchanged = PendingCommit(pending.base, dataset.config, workspace)
    before = replace(after, pending=unchanged, columns=unchanged.columns)
    rows_before = before.row_count
    blocking = []
    for rule in rules:
        result = _unusable_column(rule, after) if is_row_check(rule) else evaluate_check(rule, after, rows_before)
        if result is None:
            continue
        add_results(report, [result])
        if result.passed or result.severity != "error":
            continue
        if rule.kind != "freshness" or _makes_data_older(rule, before, after):
            blocking.append(result)
    if blocking:  # data that is not committed makes the table no fresher
        freshness_checks = {rule.name for rule in rules if rule.kind == "freshness"}
        report.checks = [result for result in report.checks if not (result.passed and result.name in freshness_checks)]
    else:
        add_results(report, _still_failing(rules, after, report))
    return blocking


def evaluate_after_restore(dataset: DatasetSpec, pending: PendingCommit, workspace: Workspace) -> list[CheckResult]:
    """New results for an undo, a rollback or a batch deletion, which make the last ones obsolete. None blocks it.

    Freshness is left out, as it is evaluated on demand. `max_change` applies only to loads, so its failure ends here.
    """
    context = CheckContext(dataset, pending, pending.columns, workspace.scratch)
    failing = ReportStore(dataset.table_folder).failing_checks()
    results = []
    for rule in expand_checks(dataset.config.checks):
        if rule.kind == "freshness":
            continue
        if rule.kind == "row_count" or (pending.columns and rule.kind != "max_change"):
            with suppress(PlatformError):  # a referenced table cannot be read
                results.append(evaluate_check(rule, context))
        elif rule.name in failing:
            finding = Finding(f"the load that failed check {rule.name} is no longer its latest change")
            results.append(check_result(rule, finding, passed=True))
    return results


def _still_failing(rules: list[CheckRule], context: CheckContext, report: Report) -> list[CheckResult]:
    """A row check that failed last time does not pass just because the new rows do: stored rows may still fail it."""
    to_recheck = {result.name for result in report.checks if result.passed}
    with suppress(ValueError):  # if the index of latest results is damaged, all are checked again
        to_recheck &= ReportStore(context.dataset.table_folder).failing_checks()
    results = (evaluate_check(rule, context) for rule in rules if rule.name in to_recheck and is_row_check(rule))
    return [result for result in results if not result.passed]


def _makes_data_older(rule: CheckRule, before: CheckContext, after: CheckContext) -> bool:
    """Whether a failed freshness check blocks the load. Stale data is better than none, and a backlog must load."""
    try:
        age = data_age(rule, after)
    except CannotEvaluate:
        return True
    if not rule.columns or not before.pending.row_count:
        return False
    try:
        return age.since < data_age(rule, before).since
    except CannotEvaluate:
        return False


def _unusable_column(rule: CheckRule, context: CheckContext) -> CheckResult | None:
    """A reload lets early files lack a column that later ones add. By the commit, it must exist and suit the check."""
    if not context.columns:
        return None
    try:
        for name in rule.columns:
            context.column_type(rule, name)
    except CannotEvaluate as error:
        return check_result(rule, error.finding(rule), passed=False)
    return None


def _evaluate_row_count(rule: CheckRule, count: int) -> CheckResult:
    min_rows = rule.entry.min_rows or 0
    max_rows = rule.entry.max_rows
    passed = False
    if max_rows is not None and count > max_rows:
        verdict = f"more than the {max_rows:,} of"
    elif count < min_rows:
        verdict = f"fewer than the {min_rows:,} of"
    else:
        verdict = "which passes"
        passed = True
    finding = Finding(f"{counted(count, 'row')}, {verdict} check {rule.name}")
    return check_result(rule, finding, passed=passed, measured=count)


def _evaluate_max_change(rule: CheckRule, before: int, after: int) -> CheckResult:
    if not before:
        return check_result(rule, Finding(f"it had no rows for check {rule.name} to compare with"), passed=True)
    limit = str(rule.entry.max_change)
    if limit.endswith("%"):
        change = Fraction(100 * (after - before), before)
        change_text = f"{float(change):+,.1f}%"
    else:
        change = Fraction(after - before)
        change_text = f"{after - before:+,}"
    passed = abs(change) <= Fraction(limit.rstrip(" %"))
    verdict = f"{'within' if passed else 'more than'} the {limit} of check {rule.name}"
    finding = Finding(f"from {before:,} to {counted(after, 'row')} is a change of {change_text}, {verdict}")
    return check_result(rule, finding, passed=passed, measured=float(change))


def _evaluate_table_condition(rule: CheckRule, context: CheckContext) -> CheckResult:
    failures, is_aggregate = sql.failures_in_table(rule, context)
    if not failures:
        verdict = "holds, which passes"
    elif is_aggregate:
        verdict = "does not hold, which fails"
    else:
        verdict = f"does not hold for {counted(failures, 'row')}, which fails"
    finding = Finding(f"{sql.condition_summary(rule)} {verdict} check {rule.name}")
    return check_result(rule, finding, passed=not failures, measured=failures)


def _evaluate_on_every_row(rule: CheckRule, context: CheckContext) -> CheckResult:
    count = 0
    first_value = None
    for chunk in failing_rows(rule, context):
        if chunk.height and not count:
            first_value = failing_values(rule, chunk.head(1), context).item()
        count += chunk.height
    if not count:
        return check_result(rule, Finding(f"every row passes check {rule.name}"), passed=True, measured=0)
    column, reason = describe_failure(rule, context)
    finding = Finding(reason, column=column, value=first_value, count=count)
    return check_result(rule, finding, passed=False, measured=count)
