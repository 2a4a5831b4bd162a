"""The sensor that sends the alerts of Dagster's runs and of killed loads, and retries those that were not sent."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

import dagster as dg
from cronsim import CronSim

from dataset_platform import api
from dataset_platform.alerts.state import PROJECT_LABEL, RECHECK_SECONDS
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.orchestration.sensors.failed_runs import failed_run_visitor, retry_status
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor, define_sensor
from dataset_platform.store import heartbeats
from dataset_platform.text import counted

RESTART_SECONDS = 60
"""After the daemon was down, the other sensors and the schedules get this long to tick before they count as stopped."""


def needs_alerts_sensor(project: ProjectConfig) -> bool:
    """A project whose platform.yaml is wrong may have a way to send, so it gets the sensor too."""
    try:
        return project.tracks_incidents
    except PlatformError:
        return True


def alerts_sensor(projects: ProjectCache, ids: list[str]) -> dg.SensorDefinition:
    paused_until = 0.0

    def visitors(tick: Tick) -> list[Visitor]:
        nonlocal paused_until
        if tick.previous_tick_at and tick.now - tick.previous_tick_at > heartbeats.GRACE.total_seconds():
            paused_until = tick.now + RESTART_SECONDS
        if tick.now < paused_until or not tick.project.tracks_incidents:
            return []
        return [failed_run_visitor(tick, sorted(set(ids) & set(tick.project.ids))), _alert_visitor(tick)]

    return define_sensor(
        projects,
        "alerts",
        "Tells subscribers of failures, of quality results, of schema changes and of recoveries.",
        visitors,
        idle_message=(
            "Alerts pause for a minute after Dagster starts again, and while platform.yaml has neither alerts.mail "
            "nor alerts.channels."
        ),
    )


def _missed_tick_shows_at(tick: Tick, dataset_id: str) -> float:
    """When alerts would notice that the dataset's schedule has stopped, which causes no activity."""
    try:
        dataset = tick.project.dataset(dataset_id)
    except PlatformError:
        return math.inf
    delay = heartbeats.GRACE.total_seconds() + RECHECK_SECONDS
    since = datetime.fromtimestamp(tick.now - delay, ZoneInfo(dataset.timezone))
    due_at = next(CronSim(dataset.config.schedule, since), None) if dataset.config.schedule else None
    return due_at.timestamp() + delay if due_at else math.inf


def _alert_visitor(tick: Tick) -> Visitor:
    """Sends the alerts of the project and of each dataset, even one that is invalid or newer than the definitions."""
    sender = api.automation.alert_sender(
        tick.project, deadline=tick.deadline, retry_status=lambda report: retry_status(report, tick.instance)
    )

    def visit(key: str, state: SensorState) -> SensorState:
        if key == PROJECT_LABEL:
            sender.send_if_due(None)
            return state
        activity = tick.activity(key)
        if state.is_idle(activity, tick.now):
            return state
        sender.send_if_due(key)
        if api.automation.has_waiting_alerts(tick.project, key):
            return SensorState()
        state = tick.up_to_date(key, "", activity)
        return state._replace(next_check_at=min(state.next_check_at, _missed_tick_shows_at(tick, key)))

    def finish() -> list[str]:
        return [f"Sent {counted(sender.sent, 'alert')}.", *sender.problems]

    return Visitor("alerts", [PROJECT_LABEL, *tick.project.ids], visit, finish)
