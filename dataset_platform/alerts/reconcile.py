"""Brings the incidents of a dataset, or of the project, in line with its open problems. The caller holds the lock."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Literal

from dataset_platform.alerts.state import (
    INITIAL_REPORT_COUNT,
    AlertState,
    AlertStore,
    Incident,
    IncidentKey,
    group_problems,
)
from dataset_platform.alerts.subscriptions import (
    Audience,
    audience_of,
    recipients_from_invalid_yaml,
    unreachable_reason,
)
from dataset_platform.catalog.status.detectors import summary_problems
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.catalog.status.report_summary import ReportSummary, ended_at
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import PLATFORM_FILE, InvalidConfig, ProjectConfig
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore, read_dismissals

PROJECT_FOLDER = "_project"
MAX_ALERT_AGE = timedelta(days=3)
"""Nobody is told of a report, or of an incident's end, that is older."""
REMINDER_INTERVAL = timedelta(days=1)
"""More rejected files or quarantined rows in an open incident are told once this has passed since the last message."""
MAX_ENDED_INCIDENTS = 20

RetryStatus = Literal["final", "will_retry", "unknown_yet"]
"""Whether the Dagster run of a report was the last attempt."""


@dataclass
class _UnreadReports:
    """What the reports that alerts have not read yet have to tell."""

    reports: dict[str, Report] = field(default_factory=dict)
    """By id, in the order in which they ended. Old ones, and attempts that Dagster will retry, are left out."""
    problems: dict[IncidentKey, list[Problem]] = field(default_factory=dict)
    """Those that these reports opened, even if a later one has closed them."""
    postponed: list[str] = field(default_factory=list)
    """Ids of reports that wait until Dagster knows whether it will retry."""


def always_final(_: Report) -> RetryStatus:
    return "final"


def table_folder(project: ProjectConfig, dataset_id: str | None) -> StoragePath:
    """Also of a dataset whose YAML is wrong. For None, the folder of the project's own incidents."""
    return project.lake / (dataset_id or PROJECT_FOLDER)


def alerts_enabled_at(project: ProjectConfig) -> float:
    """For a first look: what was filed before the settings were written is history."""
    return max((project.root / PLATFORM_FILE).stat().st_mtime, time.time() - MAX_ALERT_AGE.total_seconds())


def valid_config(project: ProjectConfig, dataset_id: str | None) -> DatasetConfig | None:
    """None if the YAML is wrong. The project's own alerts go by its defaults."""
    try:
        return project.dataset(dataset_id).config if dataset_id else project.platform.defaults
    except InvalidConfig:
        return None


def reconcile_incidents(
    project: ProjectConfig,
    dataset_id: str | None,
    finder: ProblemFinder,
    fate_of: Callable[[Report], RetryStatus] = always_final,
) -> AlertState:
    """`dataset_id` is None for the problems that belong to no dataset."""
    folder, config = table_folder(project, dataset_id), valid_config(project, dataset_id)
    files = AlertStore(folder)
    state, unread = files.state(), files.unread()
    horizon = alerts_enabled_at(project) if files.is_new() else time.time() - MAX_ALERT_AGE.total_seconds()
    recent = [load_id for load_id, filed_at in unread.items() if filed_at > horizon and load_id not in state.read]
    news = _read_news(folder, config, recent, fate_of)
    problems = group_problems(finder.dataset_problems(dataset_id) if dataset_id else finder.project_level_problems())
    audience = _audience(project, dataset_id, config, state)

    _open_incidents(state, problems, news, audience)
    _end_incidents(state, problems, news, config, folder)
    for incident in state.incidents:
        incident.due = {name for name in incident.due if incident.topic in audience.get(name, ())}

    done = sorted(unread.keys() - set(news.postponed))
    state.read = [*[load_id for load_id in state.read[-INITIAL_REPORT_COUNT:] if load_id not in done], *done]
    prune_state(state)
    files.mark_unread(news.postponed)
    files.save(state)
    files.mark_read(done)
    return state


def prune_state(state: AlertState) -> None:
    """Forget what nobody is waiting for any more."""
    oldest = datetime.now(UTC) - MAX_ALERT_AGE
    ended = [each for each in state.incidents if each.ended_at and each.ended_at > oldest and each.due]
    state.incidents = [*ended[-MAX_ENDED_INCIDENTS:], *(each for each in state.incidents if not each.ended_at)]
    waiting = state.waiting()
    state.setbacks = {name: setback for name, setback in state.setbacks.items() if name in waiting}


def _audience(
    project: ProjectConfig, dataset_id: str | None, config: DatasetConfig | None, state: AlertState
) -> Audience:
    """Those who can be reached. While the YAML is wrong, those who subscribed last, or whom it still names."""
    settings = project.platform.alerts
    if config:
        state.audience = audience_of(config, settings)
    known = (
        audience_of(recipients_from_invalid_yaml(project, dataset_id or ""), settings)
        if state.audience is None
        else state.audience
    )
    return {name: topics for name, topics in known.items() if not unreachable_reason(name, settings)}


def _read_news(
    folder: StoragePath, config: DatasetConfig | None, ids: list[str], fate_of: Callable[[Report], RetryStatus]
) -> _UnreadReports:
    history, news = ReportStore(folder), _UnreadReports()
    reports: list[Report] = []
    for load_id in ids:
        with suppress(ValueError):  # a damaged report is a problem of its own
            reports += filter(None, [history.report(load_id)])
    reports.sort(key=ended_at)
    for position, report in enumerate(reports):
        fate = fate_of(report)
        if fate == "unknown_yet":
            news.postponed = [each.id for each in reports[position:]]
            break
        summary = ReportSummary()
        summary.add(report)
        problems = summary_problems(folder.name, config, summary)
        if fate == "will_retry":  # a rejected file is put away, so the retry does not meet it
            problems = (problem for problem in problems if problem.kind == "rejected_file")
        else:
            news.reports[report.id] = report
        news.problems |= group_problems(problems)
    return news


def _open_incidents(
    state: AlertState, current: dict[IncidentKey, list[Problem]], news: _UnreadReports, audience: Audience
) -> None:
    """A problem that a report shows is told when that report is new. Any other is told when it is first seen."""
    now = datetime.now(UTC)
    open_incidents = {each.key: each for each in state.incidents if not each.ended_at}
    for key, problems in (news.problems | current).items():
        incident = open_incidents.get(key)
        if incident is None:
            incident = Incident(kind=key[0], check=key[1], since=min(problem.since or now for problem in problems))
            state.incidents.append(incident)
        incident.describe(problems)
        if key in news.problems or any(each.report is None or each.report in news.reports for each in problems):
            subscribers = {name for name, topics in audience.items() if incident.topic in topics}
            last_told = incident.told_at or incident.since
            is_reminder = incident.kind in ("rejected", "quarantine") and now - last_told > REMINDER_INTERVAL
            incident.due |= subscribers if is_reminder else subscribers - incident.told


def _end_incidents(
    state: AlertState,
    current: dict[IncidentKey, list[Problem]],
    news: _UnreadReports,
    config: DatasetConfig | None,
    folder: StoragePath,
) -> None:
    """While the YAML or the storage cannot be read, a problem that is not found may still be there."""
    is_blind = config is None or ("unreadable", None) in current
    last_report = next(reversed(news.reports.values()), None)
    for incident in state.incidents:
        if incident.ended_at or incident.key in current:
            continue
        if is_blind and incident.kind not in ("invalid_config", "unreadable"):
            continue
        incident.ended_at = ended_at(last_report) if last_report else datetime.now(UTC)
        incident.ended_by = last_report.id if last_report else None
        incident.is_removed = config is not None and _has_left_yaml(incident, config)
        incident.is_dismissed = not read_dismissals(folder).isdisjoint(incident.dismissal_keys)
        incident.due |= incident.told


def _has_left_yaml(incident: Incident, config: DatasetConfig) -> bool:
    if incident.kind == "check":
        return all(rule.name != incident.check for rule in expand_checks(config.checks))
    return incident.kind in ("push", "stale_sink") and incident.check not in config.sinks
