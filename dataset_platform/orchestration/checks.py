"""A dataset's asset checks. Each fails for as long as `dsp status` shows an open problem for it."""

from collections.abc import Collection, Iterator
from typing import Any

import dagster as dg

from dataset_platform.catalog.status.problem import Problem
from dataset_platform.config.models.checks import FILES_ACCEPTED, CheckRule, expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.orchestration.metadata import markdown_text
from dataset_platform.orchestration.redacted_report import MAX_FILES, file_errors, redacted_measurement
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.reports.report_store import ReportStore

Outcome = dict[str, Any]
"""The arguments that an AssetCheckResult, in a run, and an AssetCheckEvaluation, outside one, have in common."""

_LOAD_PROBLEMS = ("rejected_file", "failed_load", "unreadable", "external_change", "quarantined_rows")
"""The kinds that fail the check files_accepted, in the order in which it lists them."""


def check_specs(dataset: DatasetSpec) -> list[dg.AssetCheckSpec]:
    """They are not blocking: rows that fail with severity error are not in the table, so those downstream are safe."""
    return [
        dg.AssetCheckSpec(rule.name, asset=dataset.id, description=markdown_text(rule.description))
        for rule in expand_checks(dataset.config.checks)
    ]


def checks_in_run(
    dataset: DatasetSpec, report: Report | None, context: dg.AssetExecutionContext
) -> Iterator[dg.AssetCheckResult]:
    """Also those that the run did not evaluate: without a result, the UI would hide a failure as skipped."""
    selected = {key.name for key in context.selected_asset_check_keys}
    evaluated = {result.name for result in report.checks} if report else set()
    for name, outcome in _current_outcomes(dataset, _open_problems(dataset), report).items():
        if name in selected:
            yield dg.AssetCheckResult(**outcome)
        elif name in evaluated:  # it came into the YAML after the definitions were built
            context.instance.report_runless_asset_event(dg.AssetCheckEvaluation(**outcome))


def announce_results(dataset: DatasetSpec, report: Report, instance: dg.DagsterInstance) -> None:
    """Adds the results of a past load to the checks' histories. Call `update_checks` afterwards."""
    for result in report.checks:
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(**_result_outcome(dataset, result, report.id)))


def update_checks(dataset: DatasetSpec, instance: dg.DagsterInstance) -> bool:
    """Reports each check that Dagster shows otherwise than it is now.

    False if a problem is open that can end without changing `problems_stamp`, so that the caller must ask again.
    """
    problems = _open_problems(dataset)
    has_had_files = ReportStore(dataset.table_folder).latest_with_files() is not None
    for name, outcome in _current_outcomes(dataset, problems, None).items():
        record = instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(dg.AssetKey(dataset.id), name))
        shown = record.evaluation if record else None
        if not isinstance(shown, dg.AssetCheckEvaluation):
            is_outdated = has_had_files or not outcome["passed"]
        elif name == FILES_ACCEPTED:
            is_outdated = shown.description != outcome["description"]
        else:
            is_outdated = shown.passed != outcome["passed"]
        if is_outdated:
            instance.report_runless_asset_event(dg.AssetCheckEvaluation(**outcome))
    return not any(problem.kind in ("unreadable", "failed_load") for problem in problems)


def _open_problems(dataset: DatasetSpec) -> list[Problem]:
    from dataset_platform.catalog.status.finder import dataset_problems

    return dataset_problems(dataset)


def _current_outcomes(dataset: DatasetSpec, problems: Collection[Problem], report: Report | None) -> dict[str, Outcome]:
    """By name. A check that has never been evaluated has none. `report` is that of the run that asks."""
    outcomes = {FILES_ACCEPTED: _files_outcome(dataset, problems)}
    failing = {problem.subject: problem for problem in problems if problem.kind == "failing_check"}
    own_results = {result.name: (report.id, result) for result in report.checks} if report else {}
    rules = list(expand_checks(dataset.config.checks))
    # What cannot be read may hide a failure, so no check turns green for lack of a problem then.
    is_readable = not any(problem.kind == "unreadable" for problem in problems)
    latest = ReportStore(dataset.table_folder).latest_checks() if rules and is_readable else {}
    for rule in rules:
        problem = failing.get(rule.name)
        load_id, result = own_results.get(rule.name) or latest.get(rule.name) or ("", None)
        is_new = rule.name in own_results
        if problem and (result is None or result.passed):
            outcomes[rule.name] = _rule_outcome(dataset, rule, False, f"{problem.message} {problem.next_step}")
        elif result and (is_new or problem or result.passed):
            outcomes[rule.name] = _result_outcome(dataset, result, load_id, is_repeated=not is_new)
        elif result:
            outcomes[rule.name] = _rule_outcome(dataset, rule, True, "Its latest failure was solved or dismissed.")
    return outcomes


def _files_outcome(dataset: DatasetSpec, problems: Collection[Problem]) -> Outcome:
    relevant = [problem for kind in _LOAD_PROBLEMS for problem in problems if problem.kind == kind]
    is_warning = all(problem.kind == "quarantined_rows" for problem in relevant)
    lines = [f"{_message_of(dataset, problem)} {problem.next_step}" for problem in relevant[:MAX_FILES]]
    description = lines[0] if lines else "No rejected file, quarantined row or failed load is open."
    if len(relevant) > 1:
        description = f"{len(relevant):,} open problems. {description}"
    metadata: dict[str, Any] = {
        "rejected_files": sum(problem.kind == "rejected_file" for problem in relevant),
        "rejected_rows": sum(problem.count for problem in relevant if problem.kind == "quarantined_rows"),
    }
    if lines:
        metadata["errors"] = dg.MetadataValue.text("\n".join(lines))
    return {
        "asset_key": dg.AssetKey(dataset.id),
        "check_name": FILES_ACCEPTED,
        "passed": not relevant,
        "severity": dg.AssetCheckSeverity.WARN if is_warning else dg.AssetCheckSeverity.ERROR,
        "description": markdown_text(description),
        "metadata": metadata,
    }


def _message_of(dataset: DatasetSpec, problem: Problem) -> str:
    """A rejection is worded as its run worded it: with the launchpad's advice, and with values if they are shown."""
    is_rejection = problem.kind == "rejected_file" or (problem.kind == "failed_load" and problem.subject is None)
    report = ReportStore(dataset.table_folder).report(problem.report) if is_rejection and problem.report else None
    if report and not report.errors:
        for file in report.rejected_files:
            if problem.subject in (file.name, None) and file.errors:
                return file_errors(dataset, report, file)[0]
    return problem.message


def _result_outcome(dataset: DatasetSpec, result: CheckResult, load_id: str, is_repeated: bool = False) -> Outcome:
    """A result that is only repeated has no figure, so that a plot has each one once."""
    metadata: dict[str, Any] = {"load": dg.MetadataValue.text(load_id)}
    measured = redacted_measurement(dataset, result)
    if measured is not None and not is_repeated:
        metadata["measured"] = dg.MetadataValue.float(float(measured))
    message = redacted_text(dataset, result.message)
    return _outcome(dataset, result.name, result.severity, result.passed, message) | {"metadata": metadata}


def _rule_outcome(dataset: DatasetSpec, rule: CheckRule, passed: bool, message: str) -> Outcome:
    return _outcome(dataset, rule.name, rule.entry.severity, passed, message)


def _outcome(dataset: DatasetSpec, name: str, severity: str, passed: bool, message: str) -> Outcome:
    return {
        "asset_key": dg.AssetKey(dataset.id),
        "check_name": name,
        "passed": passed,
        "severity": dg.AssetCheckSeverity.ERROR if severity == "error" else dg.AssetCheckSeverity.WARN,
        "description": markdown_text(message),
    }
