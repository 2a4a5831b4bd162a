"""Sends the alerts of Dagster's runs and of killed loads, and tries again those that could not be sent."""

import time
from pathlib import Path

import dagster as dg

from dataset_platform.config.project import ProjectConfig
from dataset_platform.delivery.alerts.state import AlertFiles
from dataset_platform.errors import PlatformError, counted
from dataset_platform.orchestration.failed_runs import fate_of, report_failed_runs
from dataset_platform.orchestration.sensors import INTERVAL_SECONDS

TICK_SECONDS = 20
"""With the longest that one message may take, it keeps a tick inside Dagster's limit of 60 s."""


def alerts_sensors(project: ProjectConfig, ids: list[str]) -> list[dg.SensorDefinition]:
    """None for a project that has no way to send. One whose platform.yaml is wrong may have."""
    try:
        return [_sensor(project.root, ids)] if project.platform.alerts.can_send else []
    except PlatformError:
        return [_sensor(project.root, ids)]


def _sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    @dg.sensor(
        name="alerts",
        description="Tells subscribers of failures, of quality results and of recoveries.",
        minimum_interval_seconds=INTERVAL_SECONDS,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
        from dataset_platform.delivery.alerts.sending import Mailing

        project, instance, deadline = ProjectConfig(root), context.instance, time.monotonic() + TICK_SECONDS
        try:
            lake = project.lake
        except PlatformError as error:
            return dg.SensorResult(skip_reason=str(error))
        if not project.platform.alerts.can_send:
            return dg.SensorResult(skip_reason="platform.yaml has neither alerts.mail nor alerts.channels.")
        present = sorted(set(ids) & set(project.ids))
        cursor, problems = report_failed_runs(project, present, instance, context.cursor)
        mailing = Mailing(project, 0, deadline, lambda report: fate_of(report, instance))
        for dataset_id in present:
            try:
                files = AlertFiles(lake / dataset_id)
                if time.monotonic() < deadline and (
                    files.has_work() or files.may_be_outdated(project.edited_at(dataset_id))
                ):
                    mailing.send(dataset_id)
            except Exception as error:  # its words may hold values, and the other datasets must have their turn
                reason = error.strerror if isinstance(error, OSError) else type(error).__name__
                problems.append(f"{dataset_id}: its alerts failed: {reason}.")
        lines = [f"Sent {counted(mailing.sent, 'alert')}.", *problems, *mailing.problems]
        return dg.SensorResult(skip_reason="\n".join(lines), cursor=cursor)

    return sensor
