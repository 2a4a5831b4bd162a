"""What an alert says. It quotes no value, and names of files and columns stand only in its body."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from urllib.parse import quote
from zoneinfo import ZoneInfo

from dataset_platform.alerts.reconcile import table_folder, valid_config
from dataset_platform.alerts.state import Incident
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore

DAGSTER_URL_VARIABLE = "DSP_DAGSTER_URL"
"""The variable by which `dsp dev` tells its address."""
MAX_CAUSES = 5
MAX_CAUSE_LENGTH = 700
MAX_TITLE_LENGTH = 140

_HEADLINES = {
    "load": ("a load failed", "loads work again"),
    "rejected": ("a file was rejected", "files load again"),
    "quarantine": ("rows were quarantined", "all rows load again"),
    "check": ("check {} failed", "check {} passes again"),
    "push": ("a push to {} failed", "pushes to {} work again"),
    "invalid_config": ("its YAML is wrong", "its YAML is valid again"),
    "unreadable": ("its stored data cannot be read", "its stored data can be read again"),
    "stale_dataset": ("it is stale", "it is no longer stale"),
    "stale_sink": ("sink {} is stale", "sink {} is no longer stale"),
    "stopped_schedule": ("schedule {} has stopped", "schedule {} no longer counts as stopped"),
    "stopped_sensor": ("sensor {} has stopped", "sensor {} no longer counts as stopped"),
    "unfinished_erasure": ("an erasure is not finished", "its erasures are finished"),
    "external_change": ("another tool changed its rows", "the change by another tool is resolved"),
}
"""By kind, the words for an incident's start and for its end."""
_DISMISSED = {
    "load": "the failed load was dismissed",
    "rejected": "a rejected file was dismissed",
    "quarantine": "quarantined rows were dismissed",
    "check": "the failure of check {} was dismissed",
}


@dataclass(frozen=True)
class Alert:
    status: Literal["failing", "recovered", "test"]
    title: str
    body: str
    dataset: str | None = None
    link: str | None = None
    incidents: list[dict[str, str | None]] = field(default_factory=list)


def sample_alert(project: ProjectConfig) -> Alert:
    body = f"`dsp alerts test` sent this from the project {project.root.name}. Nothing is wrong."
    return Alert("test", "Test alert", body, link=_dagster_url(project))


def headline(incident: Incident, *, is_over: bool = False) -> str:
    if is_over and incident.is_removed:
        words = "check {} was removed" if incident.kind == "check" else "sink {} was removed"
    elif is_over and incident.is_dismissed:
        words = _DISMISSED[incident.kind]
    else:
        start, end = _HEADLINES[incident.kind]
        words = end if is_over else start
    return _plain(words.format(incident.check))


def compose_alert(
    project: ProjectConfig, dataset_id: str | None, all_incidents: list[Incident], recipient: str
) -> Alert:
    """Tells of the incidents that are due for the recipient. `dataset_id` is None for those of the project itself."""
    config = valid_config(project, dataset_id)
    zone = ZoneInfo((config.timezone if config else None) or project.platform.timezone)
    due = (incident for incident in all_incidents if recipient in incident.due)
    incidents = sorted(due, key=lambda incident: incident.ended_at is not None)
    said: set[str] = set()
    paragraphs = [_paragraph(incident, zone, said) for incident in incidents]
    missing_data = [each for each in all_incidents if _leaves_data_out(each, recipient)]
    if reminders := [headline(each) for each in missing_data if recipient not in each.due]:
        paragraphs.append(f"Still open: {', '.join(reminders)}. See: dsp status {dataset_id}")

    # An incident that was over before the recipient heard of it is still news of a failure.
    bad_news = [each for each in incidents if not each.ended_at or recipient not in each.told]
    first = (bad_news or incidents)[0]
    load_id = first.report if bad_news else first.ended_by
    report = _report(ReportStore(table_folder(project, dataset_id)), load_id) if load_id else None
    run = report.started_by.dagster_run if report else None
    if report:
        origin = f"Report {report.id}, started by {_plain(str(report.started_by))}{f', run {run}' if run else ''}."
        paragraphs.append(f"{origin}\nDetails: dsp history {dataset_id}")
    name = dataset_id or f"Project {_plain(project.root.name)}"
    link = _dagster_url(project)
    if link and dataset_id:
        link += f"/runs/{quote(run)}" if run else f"/assets/{dataset_id}"
    return Alert(
        "recovered" if first.ended_at and not missing_data else "failing",
        _cut(_title(name, incidents, bad_news, may_recover=not missing_data), MAX_TITLE_LENGTH),
        "\n\n".join(paragraphs),
        dataset_id,
        link,
        [_facts(incident) for incident in incidents],
    )


def _leaves_data_out(incident: Incident, recipient: str) -> bool:
    """While such an incident is open, the dataset has not recovered, whatever else works again."""
    if incident.ended_at:
        return False
    return incident.kind == "rejected" or (incident.kind == "quarantine" and recipient in incident.told)


def _title(name: str, incidents: list[Incident], bad_news: list[Incident], *, may_recover: bool) -> str:
    headlines = ", ".join(dict.fromkeys(headline(each, is_over=not bad_news) for each in bad_news or incidents))
    is_recovery = may_recover and not any(each.is_dismissed for each in incidents)
    if bad_news and bad_news[0].ended_at:
        return f"{name}: {headlines} (since {'recovered' if is_recovery else 'closed'})"
    if is_recovery and not bad_news and not all(each.is_removed for each in incidents):
        return f"{name} recovered: {headlines}"
    return f"{name}: {headlines}"


def _paragraph(incident: Incident, zone: ZoneInfo, said: set[str]) -> str:
    """Adds its causes to `said`: a failed check also rejects its file, in the same words and with advice after them."""
    lines = [f"{_sentence(headline(incident))} at {_time(incident.since, zone)}."]
    causes = [cause for cause in incident.causes if not any(each.startswith(cause) for each in said)]
    said.update(causes)
    lines += [f"- {_cut(_plain(cause), MAX_CAUSE_LENGTH)}" for cause in causes[:MAX_CAUSES]]
    if len(causes) > MAX_CAUSES:
        lines.append("- and more: see dsp status")
    if incident.ended_at:
        when = f"{'by' if incident.is_removed or incident.is_dismissed else 'since'} {_time(incident.ended_at, zone)}"
        lines.insert(0, f"{_sentence(headline(incident, is_over=True))} {when}. Before:")
    elif incident.next_step:
        lines.append(f"Next: {_cut(_plain(incident.next_step), MAX_CAUSE_LENGTH)}")
    return "\n".join(lines)


def _facts(incident: Incident) -> dict[str, str | None]:
    facts = incident.model_dump(mode="json", include={"kind", "check", "since", "ended_at", "report"})
    return {"topic": incident.topic, **facts}


def _report(history: ReportStore, load_id: str) -> Report | None:
    with suppress(ValueError):
        return history.report(load_id)
    return None


def _dagster_url(project: ProjectConfig) -> str | None:
    with suppress(ConfigError):  # an alert without its link is better than none
        url = os.environ.get(DAGSTER_URL_VARIABLE) or expand_variables(
            project.platform.alerts.dagster_url or "", project.root
        )
        return url.rstrip("/") or None
    return None


def _plain(text: str) -> str:
    """One line, in which a mail reader finds no URL to make a link of."""
    line = " ".join("".join(sign if sign.isprintable() else " " for sign in text).split())
    return re.sub(r"(?i):(?=//)|(?<=\bwww)\.", r"[\g<0>]", line)


def _cut(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _time(moment: datetime, zone: ZoneInfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M %Z}"
