"""Sends the alerts of Dagster's runs and of killed loads, and tries again those that could not be sent."""

import time
from pathlib import Path

import dagster as dg

from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.sensors.failed_runs import report_failed_runs, retry_status
from dataset_platform.orchestration.sensors.runner import platform_sensor
from dataset_platform.store import heartbeats
from dataset_platform.text import counted

TICK_SECONDS = 20
"""With the longest that one message may take, it keeps a tick inside Dagster's limit of 60 s."""
RESTART_SECONDS = 60
"""After the daemon was down, the other sensors and the schedules get this long to tick before they count as stopped."""


def alerts_sensors(project: ProjectConfig, ids: list[str]) -> list[dg.SensorDefinition]:
    """None for a project that has no way to send. One whose platform.yaml is wrong may have."""
    try:
        return [_sensor(project.root, ids)] if project.platform.alerts.can_send else []
    except PlatformError:
        return [_sensor(project.root, ids)]


def _sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    resume_at = 0.0

    @platform_sensor(root, "alerts", "Tells subscribers of failures, of quality results and of recoveries.")
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        from dataset_platform.alerts.sending import AlertSender

        nonlocal resume_at
        now, last_tick_at = time.time(), context.last_tick_completion_time
        if last_tick_at and now - last_tick_at > heartbeats.GRACE.total_seconds():
            resume_at = now + RESTART_SECONDS
        if now < resume_at:
            return dg.SensorResult(skip_reason="Dagster has just started again. Alerts resume within a minute.")
        instance, deadline, errors = context.instance, time.monotonic() + TICK_SECONDS, ErrorCollector()
        if not project.platform.alerts.can_send:
            return dg.SensorResult(skip_reason="platform.yaml has neither alerts.mail nor alerts.channels.")
        present = sorted(set(ids) & set(project.ids))
        cursor = report_failed_runs(project, present, instance, context.cursor, errors)
        mailing = AlertSender(project, 0, deadline, lambda report: retry_status(report, instance))
        for dataset_id in (None, *project.ids):  # also those that are broken, or newer than the definitions
            with errors.isolating(dataset_id or "The project"):
                mailing.send_if_due(dataset_id)
        lines = [f"Sent {counted(mailing.sent, 'alert')}.", *errors.lines, *mailing.problems]
        return dg.SensorResult(skip_reason="\n".join(lines), cursor=cursor)

    return sensor
