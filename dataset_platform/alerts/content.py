"""What an alert says. It quotes no value, and names of files and columns stand only in its body."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any, Literal
from urllib.parse import quote
from zoneinfo import ZoneInfo

from dataset_platform.alerts.reconcile import table_folder, valid_config
from dataset_platform.alerts.state import SCHEMA_CHANGE, Incident
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.text import short_list

DAGSTER_URL_VARIABLE = "DSP_DAGSTER_URL"
"""The variable in which `dsp dev` sets its address."""
MAX_CAUSES = 5
MAX_CAUSE_LENGTH = 700
MAX_TITLE_LENGTH = 140
MAX_COLUMNS_NAMED = 20

_HEADLINES = {
    "load": ("a load failed", "loads work again"),
    "rejected": ("a file was rejected", "files load again"),
    "quarantine": ("rows were quarantined", "all rows load again"),
    "check": ("check {} failed", "check {} passes again"),
    "push": ("a push to {} failed", "pushes to {} work again"),
    "misread_batches": ("earlier batches may be misread", "no batch is in doubt any more"),
    "invalid_config": ("its YAML is wrong", "its YAML is valid again"),
    "unreadable": ("its stored data cannot be read", "its stored data can be read again"),
    "stale_dataset": ("it is stale", "it is no longer stale"),
    "stale_sink": ("sink {} is stale", "sink {} is no longer stale"),
    "stopped_schedule": ("schedule {} has stopped", "schedule {} no longer counts as stopped"),
    "stopped_sensor": ("sensor {} has stopped", "sensor {} no longer counts as stopped"),
    "unfinished_erasure": ("an erasure is not finished", "its erasures are finished"),
    "external_change": ("another tool changed its rows", "the change by another tool is resolved"),
    "retained_wal": ("a replication slot retains WAL at the source", "the source's WAL is freed again"),
    SCHEMA_CHANGE: ("its schema changed", "its schema changed"),
}
"""By kind, the words for an incident's start and for its end."""
_DISMISSED = {
    "load": "the failed load was dismissed",
    "rejected": "a rejected file was dismissed",
    "quarantine": "quarantined rows were dismissed",
    "misread_batches": "the batches in doubt were dismissed",
    "check": "the failure of check {} was dismissed",
}

AlertStatus = Literal["failing", "recovered", "changed", "test"]


@dataclass(frozen=True)
class Alert:
    """One message, before it is formatted for a channel. `incidents` goes only to webhooks."""

    status: AlertStatus
    title: str
    body: str
    dataset: str | None = None
    link: str | None = None
    incidents: list[dict[str, Any]] = field(default_factory=list)


def sample_alert(project: ProjectConfig) -> Alert:
    body = f"`dsp alerts test` sent this from the project {project.root.name}. Nothing is wrong."
    return Alert("test", "Test alert", body, link=dagster_url(project))


def headline(incident: Incident, *, is_over: bool = False) -> str:
    """A few words for the start of an incident, or for its end."""
    if is_over and incident.is_removed:
        words = "check {} was removed" if incident.kind == "check" else "sink {} was removed"
    elif is_over and incident.is_dismissed:
        words = _DISMISSED[incident.kind]
    else:
        start, end = _HEADLINES[incident.kind]
        words = end if is_over else start
    return _inert_line(words.format(incident.check))


def compose_alert(
    project: ProjectConfig, dataset_id: str | None, all_incidents: list[Incident], recipient: str
) -> Alert:
    """The message about the incidents that are due for a recipient. `dataset_id` is None for the project's own."""
    zone = _time_zone(project, dataset_id)
    due = [incident for incident in all_incidents if recipient in incident.due]
    due.sort(key=lambda incident: (incident.kind == SCHEMA_CHANGE, incident.ended_at is not None))
    incidents = [incident for incident in due if incident.kind != SCHEMA_CHANGE]
    schema_changes = due[len(incidents) :]
    quoted_causes: set[str] = set()
    paragraphs = [_paragraph(incident, zone, quoted_causes) for incident in incidents]
    paragraphs += [_schema_paragraph(incident, zone) for incident in schema_changes]
    missing_data = [incident for incident in all_incidents if _leaves_data_out(incident, recipient)]
    if reminders := [headline(incident) for incident in missing_data if recipient not in incident.due]:
        paragraphs.append(f"Still open: {', '.join(reminders)}. See: dsp status {dataset_id}")

    # An incident that was over before the recipient heard of it still counts as a failure.
    failures = [incident for incident in incidents if not incident.ended_at or recipient not in incident.told]
    first = (failures or due)[0]
    load_id = first.ended_by if incidents and not failures else first.report
    report = _readable_report(ReportStore(table_folder(project, dataset_id)), load_id) if load_id else None
    run = report.started_by.dagster_run if report else None
    if report:
        origin = f"Report {report.id}, started by {_inert_line(str(report.started_by))}"
        if run:
            origin += f", run {run}"
        paragraphs.append(f"{origin}.\nDetails: dsp history {dataset_id}")
    name = dataset_id or f"Project {_inert_line(project.root.name)}"
    link = dagster_url(project)
    if link and dataset_id:
        link += f"/runs/{quote(run)}" if run else f"/assets/{dataset_id}"
    status: AlertStatus = "changed"
    title = f"{name}: {headline(first)}"
    if incidents:
        status = "recovered" if first.ended_at and not missing_data else "failing"
        title = _title(name, incidents, failures, may_recover=not missing_data)
        if schema_changes:
            title += f", {headline(schema_changes[0])}"
    return Alert(
        status,
        _truncated(title, MAX_TITLE_LENGTH),
        "\n\n".join(paragraphs),
        dataset_id,
        link,
        [_webhook_fields(incident) for incident in due],
    )


def compose_site_alert(project: ProjectConfig, dataset_id: str, all_incidents: list[Incident], recipient: str) -> Alert:
    """The same for somebody who subscribed on the site. It leaves causes and commands to the page that it links to."""
    alert = compose_alert(project, dataset_id, all_incidents, recipient)
    zone = _time_zone(project, dataset_id)
    lines = []
    for incident in all_incidents:
        if recipient not in incident.due:
            if _leaves_data_out(incident, recipient):
                lines.append(f"Still open: {headline(incident)}.")
            continue
        line = f"{_capitalized(headline(incident))} at {_local_time(incident.since, zone)}."
        if incident.ended_at and incident.kind != SCHEMA_CHANGE:
            line += f" {_capitalized(headline(incident, is_over=True))} as of {_local_time(incident.ended_at, zone)}."
        lines.append(line)
    title, body = (text.replace("YAML", "definition") for text in (alert.title, "\n".join(lines)))
    return replace(alert, title=title, body=body, link=site_link(project, f"/catalog/{dataset_id}"))


def inbox_notice(project: ProjectConfig) -> Alert:
    """In place of an email to somebody who may have left the group that entitled them. It tells nothing."""
    body = "Log in to the data catalog to read it."
    return Alert("changed", "There is a new message in your inbox", body, link=site_link(project, "/inbox"))


def site_link(project: ProjectConfig, path: str) -> str | None:
    """None unless the site's public address is set."""
    url = _base_url(project, project.platform.api.public_url or os.environ.get("DSP_PUBLIC_URL"))
    return url and url + path


def _time_zone(project: ProjectConfig, dataset_id: str | None) -> ZoneInfo:
    config = valid_config(project, dataset_id)
    return ZoneInfo((config.timezone if config else None) or project.platform.timezone)


def _leaves_data_out(incident: Incident, recipient: str) -> bool:
    """While such an incident is open, the dataset has not recovered, whatever else works again."""
    if incident.ended_at:
        return False
    return incident.kind == "rejected" or (incident.kind == "quarantine" and recipient in incident.told)


def _title(name: str, incidents: list[Incident], failures: list[Incident], *, may_recover: bool) -> str:
    """The subject line. It names the failures if there are any, and otherwise what has ended."""
    headlines = ", ".join(dict.fromkeys(headline(incident, is_over=not failures) for incident in failures or incidents))
    is_recovery = may_recover and not any(incident.is_dismissed for incident in incidents)
    if failures and failures[0].ended_at:
        return f"{name}: {headlines} (since {'recovered' if is_recovery else 'closed'})"
    if is_recovery and not failures and not all(incident.is_removed for incident in incidents):
        return f"{name} recovered: {headlines}"
    return f"{name}: {headlines}"


def _paragraph(incident: Incident, zone: ZoneInfo, quoted_causes: set[str]) -> str:
    """The text about one incident. It skips causes that are quoted already, as when a check rejects a file."""
    lines = [f"{_capitalized(headline(incident))} at {_local_time(incident.since, zone)}."]
    causes = [cause for cause in incident.causes if not any(earlier.startswith(cause) for earlier in quoted_causes)]
    quoted_causes.update(causes)
    lines += [f"- {_truncated(_inert_line(cause), MAX_CAUSE_LENGTH)}" for cause in causes[:MAX_CAUSES]]
    if len(causes) > MAX_CAUSES:
        lines.append("- and more: see dsp status")
    if incident.ended_at:
        preposition = "by" if incident.is_removed or incident.is_dismissed else "since"
        when = f"{preposition} {_local_time(incident.ended_at, zone)}"
        lines.insert(0, f"{_capitalized(headline(incident, is_over=True))} {when}. Before:")
    elif incident.next_step:
        lines.append(f"Next: {_truncated(_inert_line(incident.next_step), MAX_CAUSE_LENGTH)}")
    return "\n".join(lines)


def _schema_paragraph(incident: Incident, zone: ZoneInfo) -> str:
    """The text about one load's changes of the schema, with a line for each kind."""
    origin = _inert_line(short_list(incident.causes, MAX_CAUSES))
    lines = [f"{_capitalized(headline(incident))} at {_local_time(incident.since, zone)}, with {origin}."]
    for kind in ("new", "missing", "widened"):
        if columns := [str(change) for change in incident.changes if change.kind == kind]:
            line = f"- {_capitalized(kind)} columns: {short_list(columns, MAX_COLUMNS_NAMED)}"
            lines.append(_truncated(_inert_line(line), MAX_CAUSE_LENGTH))
    return "\n".join(lines)


def _webhook_fields(incident: Incident) -> dict[str, Any]:
    names = {"kind", "check", "since", "ended_at", "report"}
    if incident.changes:
        names.add("changes")
    return {"topic": incident.topic, **incident.model_dump(mode="json", include=names)}


def _readable_report(store: ReportStore, load_id: str) -> Report | None:
    with suppress(ValueError):
        return store.report(load_id)
    return None


def dagster_url(project: ProjectConfig) -> str | None:
    return _base_url(project, os.environ.get(DAGSTER_URL_VARIABLE) or project.platform.alerts.dagster_url)


def _base_url(project: ProjectConfig, setting: str | None) -> str | None:
    with suppress(ConfigError):  # an alert without its link is better than none
        return expand_variables(setting or "", project.root).rstrip("/") or None
    return None


def _inert_line(text: str) -> str:
    """One line, in which a mail reader finds no URL to make a link of."""
    line = " ".join("".join(character if character.isprintable() else " " for character in text).split())
    return re.sub(r"(?i):(?=//)|(?<=\bwww)\.", r"[\g<0>]", line)


def _truncated(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _capitalized(text: str) -> str:
    return text[0].upper() + text[1:]


def _local_time(timestamp: datetime, zone: ZoneInfo) -> str:
    return f"{timestamp.astimezone(zone):%Y-%m-%d %H:%M %Z}"
