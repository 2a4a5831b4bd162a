"""Judges a whole table: a draft before its commit, or the stored one."""

from contextlib import suppress
from dataclasses import replace
from fractions import Fraction

from dataset_platform.checks import conditions
from dataset_platform.checks import rows as row_checks
from dataset_platform.checks.freshness import age_of
from dataset_platform.checks.subject import CannotJudge, Subject, result_of
from dataset_platform.checks.written import add_results
from dataset_platform.config.checks import Rule, rules_of
from dataset_platform.config.project import Declaration
from dataset_platform.errors import Finding, PlatformError, counted, shortened
from dataset_platform.store.draft import Draft
from dataset_platform.store.history import History
from dataset_platform.store.report import CheckResult, Report
from dataset_platform.store.workspace import Workspace

_TABLE = "The table"


def judge_draft(dataset: Declaration, draft: Draft, report: Report, workspace: Workspace) -> list[CheckResult]:
    """Adds the results of the checks on the table to the report, and returns those that stop the commit."""
    subject = Subject(dataset, draft, draft.columns, workspace.scratch)
    before = replace(subject, draft=Draft(draft.base, dataset.config, workspace), columns=draft.base.columns)
    stopping, rows_before = [], before.row_count
    for rule in rules_of(dataset.config.checks):
        is_judged = row_checks.is_about_rows(rule)
        if (result := _lacking(rule, subject) if is_judged else judge(rule, subject, rows_before)) is None:
            continue
        add_results(report, [result])
        is_error = not result.passed and result.severity == "error"
        if is_error and not (rule.kind == "freshness" and _does_no_harm(rule, subject, before)):
            stopping.append(result)
    if stopping:  # data that stays out makes the table no fresher
        fresh = {rule.name for rule in rules_of(dataset.config.checks) if rule.kind == "freshness"}
        report.checks = [result for result in report.checks if not (result.passed and result.name in fresh)]
    else:
        add_results(report, _still_failing(subject, report))
    return stopping


def judge_restored(dataset: Declaration, draft: Draft, workspace: Workspace) -> list[CheckResult]:
    """For an undo, a rollback or a deletion of batches, after which the last results no longer hold. It stops nothing.

    Freshness is evaluated whenever it is asked for, and `max_change` is about loads: only its failure ends here.
    """
    subject, results = Subject(dataset, draft, draft.columns, workspace.scratch), []
    failing = History(dataset.table_folder).failing_checks()
    for rule in rules_of(dataset.config.checks):
        if rule.kind == "row_count" or (draft.columns and rule.kind not in ("freshness", "max_change")):
            with suppress(PlatformError):  # another table that it refers to cannot be read
                results.append(judge(rule, subject, 0))
        elif rule.kind != "freshness" and rule.name in failing:
            finding = Finding(f"the load that failed check {rule.name} is no longer its latest change")
            results.append(result_of(rule, True, None, finding, _TABLE))
    return results


def _still_failing(subject: Subject, report: Report) -> list[CheckResult]:
    """That the written rows pass does not mend a check that failed last time: stored rows may fail it still."""
    passing = {result.name for result in report.checks if result.passed}
    with suppress(ValueError):  # if the list of latest results is damaged, all are judged
        passing &= History(subject.dataset.table_folder).failing_checks()
    rules = [rule for rule in rules_of(subject.dataset.config.checks) if rule.name in passing]
    results = (judge(rule, subject, 0) for rule in rules if row_checks.is_about_rows(rule))
    return [result for result in results if not result.passed]


def _does_no_harm(rule: Rule, subject: Subject, before: Subject) -> bool:
    """Old data is better than none, and a backlog has to load to catch up. Only going back in time is stopped."""
    try:
        age = age_of(rule, subject)
    except CannotJudge:
        return False
    try:
        return not rule.columns or not before.draft.row_count or age.since >= age_of(rule, before).since
    except CannotJudge:
        return True


def _lacking(rule: Rule, subject: Subject) -> CheckResult | None:
    """A reload lets early files lack a column that later ones brought. In the end it has to be there."""
    try:
        for name in rule.columns if subject.columns else ():
            subject.type_of(rule, name)
    except CannotJudge as obstacle:
        return result_of(rule, False, None, obstacle.finding(rule), _TABLE)
    return None


def judge(rule: Rule, subject: Subject, rows_before: int) -> CheckResult:
    try:
        if rule.kind == "freshness":
            return age_of(rule, subject).result()
        if rule.kind == "row_count":
            return _row_count(rule, subject.row_count)
        if rule.kind == "max_change":
            return _change(rule, rows_before, subject.row_count)
        return _every_row(rule, subject) if row_checks.is_about_rows(rule) else _condition(rule, subject)
    except CannotJudge as obstacle:
        return result_of(rule, False, None, obstacle.finding(rule), _TABLE)


def _row_count(rule: Rule, count: int) -> CheckResult:
    least, most = rule.entry.min_rows or 0, rule.entry.max_rows
    problem = f"fewer than the {least:,}" if count < least else None
    problem = f"more than the {most:,}" if most is not None and count > most else problem
    verdict = f"{problem} of" if problem else "which passes"
    return result_of(rule, not problem, count, Finding(f"{counted(count, 'row')}, {verdict} check {rule.name}"), _TABLE)


def _change(rule: Rule, before: int, after: int) -> CheckResult:
    if not before:
        return result_of(rule, True, None, Finding(f"it had no rows for check {rule.name} to compare with"), _TABLE)
    limit = str(rule.entry.max_change)
    is_share = limit.endswith("%")
    change = Fraction(100 * (after - before), before) if is_share else Fraction(after - before)
    passed = abs(change) <= Fraction(limit.rstrip(" %"))
    shown = f"{float(change):+,.1f}%" if is_share else f"{after - before:+,}"
    verdict = f"{'within' if passed else 'more than'} the {limit} of check {rule.name}"
    finding = Finding(f"from {before:,} to {counted(after, 'row')} is a change of {shown}, {verdict}")
    return result_of(rule, passed, float(change), finding, _TABLE)


def _condition(rule: Rule, subject: Subject) -> CheckResult:
    failures, aggregates = conditions.failures_in_table(rule, subject)
    verdict = f"does not hold{'' if aggregates else ' for ' + counted(failures, 'row')}, which fails"
    text = shortened(" ".join(str(rule.entry.sql).split()))
    finding = Finding(f"{text} {verdict if failures else 'holds, which passes'} check {rule.name}")
    return result_of(rule, not failures, failures, finding, _TABLE)


def _every_row(rule: Rule, subject: Subject) -> CheckResult:
    count, value = 0, None
    for broken in row_checks.breaking_rows(rule, subject):
        if broken.height and not count:
            value = row_checks.values_of(rule, broken.head(1), subject).item()
        count += broken.height
    if not count:
        return result_of(rule, True, 0, Finding(f"every row passes check {rule.name}"), _TABLE)
    column, reason = row_checks.blame(rule, subject)
    return result_of(rule, False, count, Finding(reason, column=column, value=value, count=count), _TABLE)
