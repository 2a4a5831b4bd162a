"""The health of datasets: their open problems, dismissing those, and running their checks."""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime

import polars as pl

from dataset_platform.api.caller import Caller, finish, send_alerts
from dataset_platform.catalog.status import dismiss as dismissal
from dataset_platform.catalog.status import finder
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.catalog.status.report_summary import summarize_reports
from dataset_platform.checks.results import check_history
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.lifecycle import table_checks
from dataset_platform.sources.cdc.records import slot_records, subscribers_of
from dataset_platform.sources.cdc.retention import SlotStatus, slot_status
from dataset_platform.store.reports.report import Report
from dataset_platform.text import counted, did_you_mean

MAX_PROBLEMS_LISTED = 20


def project_problems(project: ProjectConfig, dataset_ids: Sequence[str] | None = None) -> list[Problem]:
    """The open problems of these datasets, or of the whole project. Invalid YAML is one of them."""
    return finder.project_problems(project, dataset_ids)


def replication_slots(project: ProjectConfig, dataset_ids: Sequence[str] | None = None) -> list[SlotStatus]:
    """How much WAL the slots of these datasets, or all slots, retain at their servers."""
    try:
        records = slot_records(project)
        if dataset_ids:
            wanted = {finder.canonical_id(project, name) for name in dataset_ids}
            records = [record for record in records if not wanted.isdisjoint(subscribers_of(project, record))]
        return [slot_status(project, record) for record in records]
    except (ConfigError, OSError):  # that is among the project's problems
        return []


def dataset_problems(dataset: DatasetSpec) -> list[Problem]:
    """The open problems of one dataset, under its YAML as it is now."""
    return finder.ProblemFinder(dataset.project).dataset_problems(dataset.id)


def last_successful_load(dataset: DatasetSpec) -> datetime | None:
    """When the last successful load ended, even if it found nothing new."""
    return summarize_reports(dataset.table_folder).last_successful_load


def dismiss(
    dataset: DatasetSpec,
    caller: Caller,
    files: Sequence[str] = (),
    *,
    rows: bool = False,
    failed_load: bool = False,
    misread: bool = False,
    checks: Sequence[str] = (),
    everything: bool = False,
) -> list[Problem]:
    """Close the selected problems, and return them. Only `everything` asks for confirmation."""
    problems = dismissal.select_problems(
        dataset, files, rows=rows, failed_load=failed_load, misread=misread, checks=checks, everything=everything
    )
    if everything and problems:
        is_any_loaded = any(problem.kind == "misread_batches" for problem in problems)
        effect = "The table stays as it is." if is_any_loaded else "Their data stays out of the table."
        caller.ask(f"This will dismiss:\n{list_titles(problems)}\n{effect}")
    dismissal.dismiss_problems(dataset, problems, caller.started_by)
    send_alerts(dataset, caller)
    return problems


def dismiss_stopped(project: ProjectConfig, caller: Caller, names: Sequence[str]) -> list[Problem]:
    """Close the problems of sensors and schedules that were stopped on purpose, and return them."""
    problems = dismissal.select_stopped(project, names)
    dismissal.dismiss_stopped(project, problems, caller.started_by)
    return problems


def check(dataset: DatasetSpec, caller: Caller, names: Collection[str] | None = None) -> Report:
    """Run all checks, or the named ones, on the stored table."""
    for name in names or ():
        _require_check(dataset, name)
    return finish(dataset, caller, table_checks.check_table(dataset, caller.request(), names))


def monitor_freshness(dataset: DatasetSpec, caller: Caller) -> float:
    """File a report if the result of a freshness check has changed. Returns the time at which the next one will."""
    return table_checks.monitor_freshness(dataset, caller.started_by)


def check_results(dataset: DatasetSpec, name: str | None = None) -> pl.DataFrame:
    """One row for each time that any check, or the named one, was evaluated. Oldest first."""
    results = check_history(dataset)
    if name is None:
        return results
    _require_check(dataset, name, former_names=results["name"])
    return results.filter(name=name)


def _require_check(dataset: DatasetSpec, name: str, former_names: Iterable[str] = ()) -> None:
    known_names = {*(rule.name for rule in expand_checks(dataset.config.checks)), *former_names}
    if name not in known_names:
        raise ConfigError(f'{dataset.id} has no check "{name}".{did_you_mean(name, known_names)}')


def title(problem: Problem) -> str:
    """A problem in a few words, such as "rejected file march.csv"."""
    if problem.kind == "quarantined_rows":
        return counted(problem.count, "quarantined row")
    kind = problem.kind.replace("_", " ")
    if problem.subject is None or problem.kind == "failed_load":
        return kind
    return f"{kind} {problem.subject}"


def list_titles(problems: Sequence[Problem]) -> str:
    """The titles of the first problems, one to an indented line."""
    lines = [f"  {title(problem)}" for problem in problems[:MAX_PROBLEMS_LISTED]]
    if len(problems) > MAX_PROBLEMS_LISTED:
        lines.append(f"  and {len(problems) - MAX_PROBLEMS_LISTED:,} more")
    return "\n".join(lines)
