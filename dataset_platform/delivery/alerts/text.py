"""What an alert says. It quotes no value, and names of files and columns stand only in its body."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal
from urllib.parse import quote
from zoneinfo import ZoneInfo

from dataset_platform.config.environment import expand
from dataset_platform.config.project import Declaration, ProjectConfig
from dataset_platform.delivery.alerts.incidents import Incident
from dataset_platform.delivery.alerts.reading import table_folder
from dataset_platform.errors import ConfigError
from dataset_platform.store.history import History
from dataset_platform.store.report import Report

OWN_DAGSTER = "DSP_DAGSTER_URL"
"""The variable by which `dsp dev` tells its address."""
MOST_CAUSES = 5
LONGEST_CAUSE = 700
LONGEST_TITLE = 140

_TROUBLE = {"load": "a load failed", "rejected": "a file was rejected", "quarantine": "rows were quarantined"}
_RECOVERY = {"load": "loads work again", "rejected": "files load again", "quarantine": "all rows load again"}
_LEFT = {
    "rejected": "A rejected file stays out of the table until it is delivered again.",
    "quarantine": "To see the rows that are still set aside: dsp rejects {}",
}


@dataclass(frozen=True)
class Alert:
    status: Literal["failing", "recovered", "test"]
    title: str
    body: str
    dataset: str | None = None
    link: str | None = None
    incidents: list[dict[str, str | None]] = field(default_factory=list)


def trial_alert(project: ProjectConfig) -> Alert:
    body = f"`dsp alerts test` sent this from the project {project.root.name}. Nothing is wrong."
    return Alert("test", "Test alert", body, link=_dagster_url(project))


def headline(incident: Incident, *, is_over: bool = False) -> str:
    if is_over and incident.is_removed:
        return _plain(f"{'sink' if incident.kind == 'push' else 'check'} {incident.check} was removed")
    if incident.kind == "push":
        return f"pushes to {incident.check} work again" if is_over else f"a push to {incident.check} failed"
    if incident.kind == "check":
        return _plain(f"check {incident.check} {'passes again' if is_over else 'failed'}")
    return (_RECOVERY if is_over else _TROUBLE)[incident.kind]


def alert_about(
    project: ProjectConfig, dataset_id: str, dataset: Declaration | None, incidents: list[Incident], recipient: str
) -> Alert:
    history = History(table_folder(project, dataset_id))
    zone = ZoneInfo(dataset.timezone if dataset else project.platform.timezone)
    incidents = sorted(incidents, key=lambda incident: incident.ended_at is not None)
    paragraphs: list[str] = []
    said: set[str] = set()
    for incident in incidents:
        lines = [f"{_sentence(headline(incident))} at {_time(incident.since, zone)}."]
        if report := _report(history, incident.report):
            causes = [each.without_values for each in incident.causes(report)]
            # A failed check also rejects its file, in the same words and with advice after them.
            causes = [cause for cause in causes if not any(each.startswith(cause) for each in said)]
            said.update(causes)
            lines += [f"- {_cut(_plain(cause), LONGEST_CAUSE)}" for cause in causes[:MOST_CAUSES]]
            lines += [f"- and {len(causes) - MOST_CAUSES:,} more"] * (len(causes) > MOST_CAUSES)
        if incident.ended_at:
            when = f"{'by' if incident.is_removed else 'since'} {_time(incident.ended_at, zone)}"
            end = f"{_sentence(headline(incident, is_over=True))} {when}."
            lines = [f"{end} Before:", *lines, *filter(None, [_LEFT.get(incident.kind, "").format(dataset_id)])]
        paragraphs.append("\n".join(lines))

    # An incident that was over before the recipient heard of it is still news of a failure.
    bad_news = [each for each in incidents if not each.ended_at or recipient not in each.told]
    first = (bad_news or incidents)[0]
    subjects = dict.fromkeys(headline(each, is_over=not bad_news) for each in bad_news or incidents)
    is_recovery = not bad_news and not all(each.is_removed for each in incidents)
    title = f"{dataset_id}{' recovered' * is_recovery}: {', '.join(subjects)}"
    title += " (since recovered)" * bool(bad_news and first.ended_at)
    report = _report(history, first.report if bad_news else first.ended_by or "")
    run = report.started_by.dagster_run if report else None
    if report:
        origin = f"Report {report.id}, started by {_plain(str(report.started_by))}{f', run {run}' * bool(run)}."
        paragraphs.append(f"{origin}\nDetails: dsp history {dataset_id}")
    url = _dagster_url(project)
    return Alert(
        "recovered" if first.ended_at else "failing",
        _cut(title, LONGEST_TITLE),
        "\n\n".join(paragraphs),
        dataset_id,
        url and (f"{url}/runs/{quote(run)}" if run else f"{url}/assets/{dataset_id}"),
        [_facts(incident) for incident in incidents],
    )


def _facts(incident: Incident) -> dict[str, str | None]:
    facts = incident.model_dump(mode="json", include={"kind", "check", "since", "ended_at", "report"})
    return {"topic": incident.topic, **facts}


def _report(history: History, load_id: str) -> Report | None:
    with suppress(ValueError):
        return history.report(load_id)
    return None


def _dagster_url(project: ProjectConfig) -> str | None:
    with suppress(ConfigError):  # an alert without its link is better than none
        url = os.environ.get(OWN_DAGSTER) or expand(project.platform.alerts.dagster_url or "", project.root)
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
