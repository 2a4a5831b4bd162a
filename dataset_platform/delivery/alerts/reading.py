"""Reads a table's new reports into its incidents. The caller holds the lock."""

import time
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

from dataset_platform.config.checks import rules_of
from dataset_platform.config.project import PLATFORM_FILE, Declaration, ProjectConfig
from dataset_platform.delivery.alerts.incidents import follow, moment_of
from dataset_platform.delivery.alerts.state import FIRST_LOOK, AlertFiles, State
from dataset_platform.delivery.alerts.subscriptions import audience_of, obstacle, salvaged
from dataset_platform.store.history import History
from dataset_platform.store.report import Report

STALE = timedelta(days=3)
"""Nobody is told of a report, or of an incident's end, that is older."""
MOST_ENDED = 20

Fate = Literal["final", "will_retry", "unknown_yet"]
"""Whether the Dagster run of a report was the last attempt."""


def final(_: Report) -> Fate:
    return "final"


def table_folder(project: ProjectConfig, dataset_id: str) -> Path:
    """Also of a dataset whose YAML is wrong."""
    return project.lake / dataset_id


def switched_on_at(project: ProjectConfig) -> float:
    """For a first look: what was filed before the settings were written is history."""
    return max((project.root / PLATFORM_FILE).stat().st_mtime, time.time() - STALE.total_seconds())


def catch_up(
    project: ProjectConfig, dataset_id: str, dataset: Declaration | None, fate_of: Callable[[Report], Fate] = final
) -> State:
    """`dataset` is None if its YAML is wrong."""
    folder, settings = table_folder(project, dataset_id), project.platform.alerts
    files, history = AlertFiles(folder), History(folder)
    state, unread = files.state(), files.unread()
    if dataset:
        state.audience = audience_of(dataset.config, settings)
    known = audience_of(salvaged(project, dataset_id), settings) if state.audience is None else state.audience
    audience = {name: topics for name, topics in known.items() if not obstacle(name, settings)}
    horizon = switched_on_at(project) if files.is_new() else time.time() - STALE.total_seconds()
    reports: list[Report] = []
    for load_id in unread.keys() - set(state.read):
        with suppress(ValueError):  # one damaged report must not silence a dataset for good
            reports += filter(None, [history.report(load_id)])
    reports.sort(key=moment_of)
    later: list[str] = []
    for position, report in enumerate(reports):
        is_news = unread[report.id] > horizon
        fate = fate_of(report) if is_news else "final"
        if fate == "unknown_yet":
            later = [each.id for each in reports[position:]]
            break
        follow(state.incidents, report, audience if is_news else {}, will_retry=fate == "will_retry")
    if dataset:  # a check or a sink that has left the YAML will never pass
        names = {None, *(rule.name for rule in rules_of(dataset.config.checks))}
        for each in state.incidents:
            if not each.ended_at and each.check not in (dataset.config.sinks if each.kind == "push" else names):
                each.ended_at, each.is_removed, each.due = datetime.now(UTC), True, set(each.told)
    done = sorted(unread.keys() - set(later))
    state.read = [*[load_id for load_id in state.read[-FIRST_LOOK:] if load_id not in done], *done]
    for incident in state.incidents:
        incident.due = {name for name in incident.due if incident.topic in audience.get(name, ())}
    tidy(state)
    files.mark_unread(later)
    files.save(state)
    files.mark_read(done)
    return state


def tidy(state: State) -> None:
    """Forget what nobody is waiting for any more."""
    oldest = datetime.now(UTC) - STALE
    ended = [each for each in state.incidents if each.ended_at and each.ended_at > oldest and each.due]
    state.incidents = [*ended[-MOST_ENDED:], *(each for each in state.incidents if not each.ended_at)]
    waiting = state.waiting()
    state.setbacks = {name: setback for name, setback in state.setbacks.items() if name in waiting}
