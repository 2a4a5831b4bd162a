"""Closes problems that will not be fixed, and records who did it. No data is changed."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from dataset_platform.catalog.status.finder import ProblemFinder, dataset_problems
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.catalog.status.report_summary import summarize_reports
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.loading.quarantine import open_quarantined_rows
from dataset_platform.store import quarantine
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.heartbeats import clear_heartbeat
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import REPORTS_FOLDER, dismissal_key, write_dismissal
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import did_you_mean


def select_problems(
    dataset: DatasetSpec,
    files: Sequence[str],
    *,
    rows: bool,
    failed_load: bool,
    misread: bool,
    checks: Sequence[str],
    everything: bool,
) -> list[Problem]:
    """The open problems that the arguments name. A check that only kept the selected data out is included."""
    if not (files or rows or failed_load or misread or checks or everything):
        raise ConfigError(
            "Name what to dismiss: rejected files, quarantined rows, the failed load, misread batches, a check, or all."
        )
    problems = dataset_problems(dataset)
    rejected_names = [problem.subject or "" for problem in problems if problem.kind == "rejected_file"]
    for name in files:
        if name not in rejected_names:
            hint = did_you_mean(name, rejected_names) or f" See: dsp status {dataset.id}"
            raise ConfigError(f'{dataset.id} has no open rejected file "{name}".{hint}')
    open_checks = _dismissible_checks(dataset, problems)
    for name in checks:
        if all(check.subject != name for check in open_checks):
            raise ConfigError(
                f'No check "{name}" of {dataset.id} has only kept data out. One that the stored table fails cannot be '
                "dismissed: fix the data, or change the check."
            )

    def is_selected(problem: Problem) -> bool:
        if problem.kind == "rejected_file":
            return everything or problem.subject in files
        if problem.kind == "quarantined_rows":
            return everything or rows
        if problem.kind == "misread_batches":
            return everything or misread
        return problem.kind == "failed_load" and (everything or failed_load)

    selected = [problem for problem in problems if is_selected(problem)]
    reports = {problem.report for problem in selected if problem.kind != "misread_batches"}
    return selected + [
        check for check in open_checks if everything or check.subject in checks or check.report in reports
    ]


def dismiss_problems(dataset: DatasetSpec, problems: Sequence[Problem], trigger: Trigger) -> None:
    """Dismisses exactly what the problems showed. A file or a row that fails later is a new problem."""
    if not problems:
        return
    counts = Counter[str]()
    for problem in problems:
        counts[problem.kind] += problem.count
    with audit_scope(dataset.project.lake, audit_event("dismiss", dataset.id, trigger, **counts)) as event:
        event.details["reports"] = list(dict.fromkeys(problem.report for problem in problems))
        for problem in problems:
            assert problem.report is not None
            if problem.kind == "quarantined_rows":
                _dismiss_rows(dataset, problem.report)
            write_dismissal(dataset.table_folder, dismissal_key(problem.kind, problem.subject, problem.report))


def select_stopped(project: ProjectConfig, names: Sequence[str]) -> list[Problem]:
    """The stopped schedules and sensors of these names. `all` stands for every one."""
    stopped = {
        problem.subject: problem
        for problem in ProblemFinder(project).stopped_automations
        if problem.kind != "unreadable"
    }
    if "all" in names:
        return list(stopped.values())
    for name in names:
        if name not in stopped:
            raise ConfigError(f'No schedule or sensor "{name}" has stopped. See: dsp status')
    return [stopped[name] for name in dict.fromkeys(names)]


def dismiss_stopped(project: ProjectConfig, problems: Sequence[Problem], trigger: Trigger) -> None:
    """Forgets their heartbeats. Each is monitored again once it has run again."""
    for problem in problems:
        datasets = [problem.dataset] if problem.dataset else []
        with audit_scope(project.lake, audit_event("dismiss", datasets, trigger, stopped=problem.subject)):
            clear_heartbeat(project.lake, problem.subject or "")


def _dismissible_checks(dataset: DatasetSpec, problems: list[Problem]) -> list[Problem]:
    """A check that the stored table fails cannot be dismissed. `max_change` is about one load, so it can."""
    failures = summarize_reports(dataset.table_folder).failed_checks
    dismissible = {name for name, failure in failures.items() if failure.kept_out and not failure.fails_in_table}
    dismissible |= {rule.name for rule in expand_checks(dataset.config.checks) if rule.kind == "max_change"}
    return [
        problem
        for problem in problems
        if problem.kind == "failing_check" and problem.report and problem.subject in dismissible
    ]


def _dismiss_rows(dataset: DatasetSpec, last_load_id: str) -> None:
    """Closes the rows that were quarantined up to that load."""
    open_rows = open_quarantined_rows(dataset.config, Snapshot(dataset.table_folder))
    dismissed_rows = open_rows.filter(pl.col("load_id") <= last_load_id).select(quarantine.QUARANTINE_ROW_KEY)
    rows = dismissed_rows.collect(engine="streaming")
    quarantine.close_quarantined_rows(dataset.table_folder, rows, dataset.table_folder / REPORTS_FOLDER)
