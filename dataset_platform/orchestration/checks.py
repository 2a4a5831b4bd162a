"""A dataset's asset checks. Each fails for as long as `dsp status` shows an open problem for it."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from dataset_platform import api
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.config.models.checks import FILES_ACCEPTED, expand_checks
from dataset_platform.config.project import DatasetSpec
from dataset_platform.orchestration.metadata import markdown_text
from dataset_platform.orchestration.redacted_report import MAX_FILES, file_errors, redacted_measurement
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.reports.report_store import ReportStore

_LOAD_PROBLEMS = (
    "rejected_file",
    "failed_load",
    "unreadable",
    "external_change",
    "misread_batches",
    "quarantined_rows",
)
"""The kinds of problem that fail the check files_accepted, in the order in which it lists them."""


def check_specs(dataset: DatasetSpec) -> list[dg.AssetCheckSpec]:
    """The checks do not block downstream assets: rows that fail with severity `error` never reach the table."""
    return [
        dg.AssetCheckSpec(rule.name, asset=dataset.id, description=markdown_text(rule.description))
        for rule in expand_checks(dataset.config.checks)
    ]


def checks_in_run(
    dataset: DatasetSpec, report: Report | None, context: dg.AssetExecutionContext
) -> Iterator[dg.AssetCheckResult]:
    """A result for each selected check, even one that the run did not evaluate, or the UI would show it as skipped."""
    selected = {key.name for key in context.selected_asset_check_keys}
    evaluated = {result.name for result in report.checks} if report else set()
    for status in _current_statuses(dataset, api.status.dataset_problems(dataset), report):
        if status.check_name in selected:
            yield dg.AssetCheckResult(
                asset_key=status.asset_key,
                check_name=status.check_name,
                passed=status.passed,
                severity=status.severity,
                description=status.description,
                metadata=status.metadata,
            )
        elif status.check_name in evaluated:  # it was added to the YAML after the definitions were built
            context.instance.report_runless_asset_event(status)


def publish_check_results(dataset: DatasetSpec, report: Report, instance: dg.DagsterInstance) -> None:
    """Add the results of a past load to the checks' histories. Call `sync_check_statuses` afterwards."""
    for result in report.checks:
        instance.report_runless_asset_event(_status_of_result(dataset, result, report.id, is_new=True))


def sync_check_statuses(dataset: DatasetSpec, instance: dg.DagsterInstance) -> bool:
    """Publish the status of each check for which Dagster shows another.

    Returns False if an open problem can end without a change of `problems_change_token`, so the caller must ask again.
    """
    problems = api.status.dataset_problems(dataset)
    has_had_files = ReportStore(dataset.table_folder).latest_with_files() is not None
    for status in _current_statuses(dataset, problems, None):
        record = instance.get_latest_asset_check_evaluation_record(status.asset_check_key)
        published = record.evaluation if record else None
        if not isinstance(published, dg.AssetCheckEvaluation):
            is_outdated = has_had_files or not status.passed
        elif status.check_name == FILES_ACCEPTED:
            is_outdated = published.description != status.description
        else:
            is_outdated = published.passed != status.passed
        if is_outdated:
            instance.report_runless_asset_event(status)
    return not any(problem.kind in ("unreadable", "failed_load") for problem in problems)


def _status(
    dataset: DatasetSpec, name: str, text: str, severity: str, *, passed: bool, metadata: dict[str, Any] | None = None
) -> dg.AssetCheckEvaluation:
    """What Dagster is to show for one asset check."""
    return dg.AssetCheckEvaluation(
        asset_key=dg.AssetKey(dataset.id),
        check_name=name,
        passed=passed,
        severity=dg.AssetCheckSeverity.ERROR if severity == "error" else dg.AssetCheckSeverity.WARN,
        description=markdown_text(text),
        metadata=metadata or {},
    )


def _current_statuses(
    dataset: DatasetSpec, problems: list[Problem], run_report: Report | None
) -> list[dg.AssetCheckEvaluation]:
    """A check that has never been evaluated has no status. `run_report` is the report of the run that asks."""
    rules = list(expand_checks(dataset.config.checks))
    failures = {problem.subject: problem for problem in problems if problem.kind == "failing_check"}
    new_results = {result.name: (run_report.id, result) for result in run_report.checks} if run_report else {}
    # What cannot be read may hide a failure, so in that case no check turns green just because it has no problem.
    is_readable = not any(problem.kind == "unreadable" for problem in problems)
    stored_results = ReportStore(dataset.table_folder).latest_checks() if rules and is_readable else {}
    results = stored_results | new_results

    statuses = [_files_accepted_status(dataset, problems)]
    for rule in rules:
        failure = failures.get(rule.name)
        report_id, result = results.get(rule.name, ("", None))
        is_new = rule.name in new_results
        severity = rule.entry.severity
        if failure and (result is None or result.passed):
            statuses.append(
                _status(dataset, rule.name, f"{failure.message} {failure.next_step}", severity, passed=False)
            )
        elif result and (is_new or failure or result.passed):
            statuses.append(_status_of_result(dataset, result, report_id, is_new=is_new))
        elif result:
            text = "Its latest failure was solved or dismissed."
            statuses.append(_status(dataset, rule.name, text, severity, passed=True))
    return statuses


def _files_accepted_status(dataset: DatasetSpec, all_problems: list[Problem]) -> dg.AssetCheckEvaluation:
    problems = [problem for kind in _LOAD_PROBLEMS for problem in all_problems if problem.kind == kind]
    lines = [f"{_problem_text(dataset, problem)} {problem.next_step}" for problem in problems[:MAX_FILES]]
    description = lines[0] if lines else "No rejected file, quarantined row or failed load is open."
    if len(problems) > 1:
        description = f"{len(problems):,} open problems. {description}"
    metadata: dict[str, Any] = {
        "rejected_files": sum(problem.kind == "rejected_file" for problem in problems),
        "rejected_rows": sum(problem.count for problem in problems if problem.kind == "quarantined_rows"),
    }
    if lines:
        metadata["errors"] = dg.MetadataValue.text("\n".join(lines))
    severity = "warn" if all(problem.kind == "quarantined_rows" for problem in problems) else "error"
    return _status(dataset, FILES_ACCEPTED, description, severity, passed=not problems, metadata=metadata)


def _problem_text(dataset: DatasetSpec, problem: Problem) -> str:
    """A rejection is worded as its run worded it: with the launchpad's advice, and with values if they may be shown."""
    is_rejection = problem.kind == "rejected_file" or (problem.kind == "failed_load" and problem.subject is None)
    report = ReportStore(dataset.table_folder).report(problem.report) if is_rejection and problem.report else None
    if report and not report.errors:
        for file in report.rejected_files:
            if problem.subject in (file.name, None) and file.errors:
                return file_errors(dataset, report, file)[0]
    return problem.message


def _status_of_result(
    dataset: DatasetSpec, result: CheckResult, report_id: str, *, is_new: bool
) -> dg.AssetCheckEvaluation:
    """Only a new result carries its measurement, so that Dagster plots each one once."""
    metadata: dict[str, Any] = {"load": dg.MetadataValue.text(report_id)}
    measurement = redacted_measurement(dataset, result)
    if measurement is not None and is_new:
        metadata["measured"] = dg.MetadataValue.float(float(measurement))
    text = redacted_text(dataset, result.message)
    return _status(dataset, result.name, text, result.severity, passed=result.passed, metadata=metadata)
