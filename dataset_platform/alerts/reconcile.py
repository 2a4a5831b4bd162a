"""Opens and ends the incidents of a dataset, or of the project, so that they match its open problems."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from dataset_platform.alerts.inbox import INBOX_PREFIX, site_audience
from dataset_platform.alerts.state import (
    INITIAL_REPORT_COUNT,
    MAX_ALERT_AGE,
    SCHEMA_CHANGE,
    AlertState,
    AlertStore,
    Incident,
    IncidentKey,
    RetryStatus,
    alerts_enabled_at,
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
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore, read_dismissals

PROJECT_FOLDER = "_project"
REMINDER_INTERVAL = timedelta(days=1)
"""Further rejected files or quarantined rows in an open incident cause at most one message in this time."""
MAX_ENDED_INCIDENTS = 20


@dataclass
class _UnreadReports:
    """The reports that alerts have not processed yet."""

    reports: dict[str, Report] = field(default_factory=dict)
    """By id, in the order in which they ended. Old ones, and attempts that Dagster will retry, are left out."""
    problems: dict[IncidentKey, list[Problem]] = field(default_factory=dict)
    """The problems that these reports opened, even if a later report has closed them."""
    with_schema_changes: list[Report] = field(default_factory=list)
    """Even of an attempt that Dagster will retry, since the retry does not make its changes again."""
    postponed: list[str] = field(default_factory=list)
    """Ids of reports that wait until Dagster knows whether it will retry."""


def always_final(_: Report) -> RetryStatus:
    """Outside Dagster, no run is known to be retried."""
    return "final"


def table_folder(project: ProjectConfig, dataset_id: str | None) -> StoragePath:
    """A dataset's folder, even if its YAML is wrong. For None, the folder of the project's own incidents."""
    return project.lake / (dataset_id or PROJECT_FOLDER)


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
    retry_status: Callable[[Report], RetryStatus] = always_final,
) -> AlertState:
    """Update and save the incidents. The caller holds the lock. `dataset_id` is None for the project's problems."""
    folder = table_folder(project, dataset_id)
    config = valid_config(project, dataset_id)
    alert_store = AlertStore(folder)
    state = alert_store.read_state()
    saved_at = alert_store.unread_reports()
    oldest_to_alert = (
        alerts_enabled_at(project) if alert_store.is_new() else time.time() - MAX_ALERT_AGE.total_seconds()
    )
    recent = [
        report_id for report_id in saved_at if saved_at[report_id] > oldest_to_alert and report_id not in state.read
    ]
    unread = _read_reports(folder, config, recent, retry_status)
    problems = group_problems(finder.dataset_problems(dataset_id) if dataset_id else finder.project_level_problems())
    audience = _audience(project, dataset_id, config, state)

    _open_incidents(state, problems, unread, audience)
    _end_incidents(state, problems, unread, config, folder)
    state.incidents += [_schema_change_incident(report, audience) for report in unread.with_schema_changes]
    for incident in state.incidents:
        incident.due = {name for name in incident.due if incident.topic in audience.get(name, ())}

    done = sorted(saved_at.keys() - set(unread.postponed))
    read_earlier = [report_id for report_id in state.read[-INITIAL_REPORT_COUNT:] if report_id not in done]
    state.read = read_earlier + done
    prune_state(state)
    alert_store.mark_unread(unread.postponed)
    alert_store.save_state(state)
    alert_store.mark_read(done)
    return state


def prune_state(state: AlertState) -> None:
    """Drop the ended incidents and the failed sends that no recipient is waiting for."""
    oldest = datetime.now(UTC) - MAX_ALERT_AGE
    ended = [
        incident for incident in state.incidents if incident.ended_at and incident.ended_at > oldest and incident.due
    ]
    still_open = [incident for incident in state.incidents if not incident.ended_at]
    state.incidents = ended[-MAX_ENDED_INCIDENTS:] + still_open
    waiting = state.waiting_recipients()
    state.setbacks = {name: failure for name, failure in state.setbacks.items() if name in waiting}


def _audience(
    project: ProjectConfig, dataset_id: str | None, config: DatasetConfig | None, state: AlertState
) -> Audience:
    """The subscribers who can be reached. While the YAML is wrong, the last valid ones, or those it still names."""
    settings = project.platform.alerts
    if config:
        state.audience = audience_of(config, settings)
    known = (
        audience_of(recipients_from_invalid_yaml(project, dataset_id or ""), settings)
        if state.audience is None
        else state.audience
    )
    audience = dict(known)
    if dataset_id:
        for name, topics in site_audience(project, dataset_id).items():
            audience[name] = [*audience.get(name, ()), *topics]
    return {
        name: topics
        for name, topics in audience.items()
        if name.startswith(INBOX_PREFIX) or (project.sends_alerts and not unreachable_reason(name, settings))
    }


def _read_reports(
    folder: StoragePath, config: DatasetConfig | None, ids: list[str], retry_status: Callable[[Report], RetryStatus]
) -> _UnreadReports:
    store = ReportStore(folder)
    unread = _UnreadReports()
    reports: list[Report] = []
    for report_id in ids:
        with suppress(ValueError):  # a damaged report is a problem of its own
            if report := store.report(report_id):
                reports.append(report)
    reports.sort(key=ended_at)
    for position, report in enumerate(reports):
        status = retry_status(report)
        if status == "unknown_yet":
            unread.postponed = [later.id for later in reports[position:]]
            break
        if any(file.schema_changes for file in report.files):
            unread.with_schema_changes.append(report)
        summary = ReportSummary()
        summary.add(report)
        problems = summary_problems(folder.name, config, summary)
        if status == "will_retry":  # a rejected file has been moved away, so the retry does not see it
            problems = (problem for problem in problems if problem.kind == "rejected_file")
        else:
            unread.reports[report.id] = report
        unread.problems |= group_problems(problems)
    return unread


def _open_incidents(
    state: AlertState, current: dict[IncidentKey, list[Problem]], unread: _UnreadReports, audience: Audience
) -> None:
    """A problem from a report causes an alert if that report is new. Any other does when it is first seen."""
    now = datetime.now(UTC)
    open_incidents = {incident.key: incident for incident in state.incidents if not incident.ended_at}
    for key, problems in (unread.problems | current).items():
        incident = open_incidents.get(key)
        if incident is None:
            incident = Incident(kind=key[0], check=key[1], since=min(problem.since or now for problem in problems))
            state.incidents.append(incident)
        incident.update_causes(problems)
        if key in unread.problems or any(
            problem.report is None or problem.report in unread.reports for problem in problems
        ):
            subscribers = {name for name, topics in audience.items() if incident.topic in topics}
            last_notified_at = incident.told_at or incident.since
            is_reminder = incident.kind in ("rejected", "quarantine") and now - last_notified_at > REMINDER_INTERVAL
            incident.due |= subscribers if is_reminder else subscribers - incident.told


def _schema_change_incident(report: Report, audience: Audience) -> Incident:
    files = [file for file in report.files if file.schema_changes]
    incident = Incident(
        kind=SCHEMA_CHANGE,
        since=ended_at(report),
        ended_at=ended_at(report),
        report=report.id,
        causes=[file.name for file in files],
        changes=[change for file in files for change in file.schema_changes],
    )
    incident.due = {name for name, topics in audience.items() if incident.topic in topics}
    return incident


def _end_incidents(
    state: AlertState,
    current: dict[IncidentKey, list[Problem]],
    unread: _UnreadReports,
    config: DatasetConfig | None,
    folder: StoragePath,
) -> None:
    """While the YAML or the storage cannot be read, a problem that is not found may still be there."""
    may_miss_problems = config is None or ("unreadable", None) in current
    last_report = next(reversed(unread.reports.values()), None)
    for incident in state.incidents:
        if incident.ended_at or incident.key in current:
            continue
        if may_miss_problems and incident.kind not in ("invalid_config", "unreadable"):
            continue
        incident.ended_at = ended_at(last_report) if last_report else datetime.now(UTC)
        incident.ended_by = last_report.id if last_report else None
        incident.is_removed = config is not None and _was_removed_from_yaml(incident, config)
        incident.is_dismissed = not read_dismissals(folder).isdisjoint(incident.dismissal_keys)
        incident.due |= incident.told


def _was_removed_from_yaml(incident: Incident, config: DatasetConfig) -> bool:
    if incident.kind == "check":
        return all(rule.name != incident.check for rule in expand_checks(config.checks))
    return incident.kind in ("push", "stale_sink") and incident.check not in config.sinks
