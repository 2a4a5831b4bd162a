"""What the sensors that start runs keep in their cursors.

What all sensors and schedules share: they are on by default, leave a heartbeat, and raise nothing to Dagster.
"""

import hashlib
import json
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.project import ProjectConfig
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.store import heartbeats

FIRST_RETRY_SECONDS = 30
LONGEST_RETRY_SECONDS = 1800


@dataclass(frozen=True)
class SensorState:
    """What a sensor remembers of a dataset from one tick to the next."""

    fingerprint: str = ""
    attempts: int = 0
    quiet_until: float = 0

    def tried(self, listing: str, now: float) -> "SensorState":
        """What a run leaves as it was is tried again ever more slowly."""
        attempts = self.attempts if listing == self.fingerprint else 0
        return SensorState(
            listing, attempts + 1, now + min(FIRST_RETRY_SECONDS * 2 ** min(attempts, 10), LONGEST_RETRY_SECONDS)
        )


def memories_of(context: dg.SensorEvaluationContext) -> dict[str, SensorState]:
    return {key: SensorState(*fields) for key, fields in json.loads(context.cursor or "{}").items()}


def tick_result(
    memories: dict[str, SensorState], requests: list[dg.RunRequest], errors: ErrorCollector, when_idle: str
) -> dg.SensorResult:
    return dg.SensorResult(
        run_requests=requests,
        skip_reason=None if requests else "\n".join(errors.lines) or when_idle,
        cursor=json.dumps({key: astuple(memory) for key, memory in memories.items()}),
    )


def fingerprint_of(*facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:24]


INTERVAL_SECONDS = 4
"""Just under the 5 s of the daemon's own loop, so that no turn is missed."""

Tick = Callable[[dg.SensorEvaluationContext, ProjectConfig], dg.SensorResult]


def platform_sensor(
    root: Path, name: str, description: str, job: Any = None, interval_seconds: int = INTERVAL_SECONDS
) -> Callable[[Tick], dg.SensorDefinition]:
    """A decorator. The function gets the project as its YAML is now, so that an edit needs no reload.

    A tick that fails as a whole leaves no heartbeat, so a sensor that keeps failing shows as stopped.
    """

    def define(tick: Tick) -> dg.SensorDefinition:
        renew_at = 0.0

        @dg.sensor(
            name=name,
            description=description,
            job=job,
            minimum_interval_seconds=interval_seconds,
            default_status=dg.DefaultSensorStatus.RUNNING,
        )
        def sensor(context: dg.SensorEvaluationContext) -> dg.SensorResult:
            nonlocal renew_at
            errors, result = ErrorCollector(), None
            with errors.isolating(name):
                project = ProjectConfig(root)
                result = tick(context, project)
                if time.time() >= renew_at:
                    renew_at = time.time() + heartbeats.HEARTBEAT_INTERVAL.total_seconds()
                    heartbeats.record_sensor_tick(project.lake, name, interval_seconds, datetime.now(UTC))
            return dg.SensorResult(skip_reason=errors.lines[0]) if result is None else result

        return sensor

    return define


def platform_schedule(
    root: Path, name: str, description: str, job: Any, cron: str, timezone: str
) -> Callable[[Callable[[dg.ScheduleEvaluationContext], dg.RunRequest | dg.SkipReason]], dg.ScheduleDefinition]:
    """A decorator. A heartbeat that cannot be written does not keep the run from starting."""

    def define(tick: Callable[[dg.ScheduleEvaluationContext], dg.RunRequest | dg.SkipReason]) -> dg.ScheduleDefinition:
        @dg.schedule(
            name=name,
            description=description,
            job=job,
            cron_schedule=cron,
            execution_timezone=timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
        )
        def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
            with ErrorCollector().isolating(name):
                heartbeats.record_schedule_tick(ProjectConfig(root).lake, name, cron, timezone, datetime.now(UTC))
            return tick(context)

        return schedule

    return define
