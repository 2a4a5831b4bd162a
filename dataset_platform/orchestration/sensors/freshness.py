"""The timer that evaluates freshness checks."""

import hashlib
import json
import math
import time
from pathlib import Path

import dagster as dg

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.sensors.files import TICK_SECONDS
from dataset_platform.orchestration.sensors.runner import platform_sensor
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import ReportStore

TIMER_SECONDS = 60
MAX_WAIT_SECONDS = 3600


def freshness_sensor(root: Path, ids: list[str]) -> dg.SensorDefinition:
    description = "Judges the freshness checks as time passes, and files a report when a verdict changes."

    @platform_sensor(root, "freshness", description, interval_seconds=TIMER_SECONDS)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        from dataset_platform.lifecycle.table_checks import monitor_freshness

        started, errors, looked_at = time.time(), ErrorCollector(), 0
        known: dict[str, tuple[str, float | None]] = json.loads(context.cursor or "{}")
        turns = {dataset_id: turn for turn, dataset_id in enumerate(known)}
        for dataset_id in sorted(ids, key=lambda each: turns.get(each, -1)):
            if time.time() > started + TICK_SECONDS:  # those that have waited longest come first next time
                break
            memory = known.pop(dataset_id, None)
            with errors.isolating(dataset_id):
                dataset = project.dataset(dataset_id)
                if not any(entry.freshness for entry in dataset.config.checks):
                    continue
                stamp = _stamp(dataset)
                if memory is None or memory[0] != stamp or (memory[1] is not None and started >= memory[1]):
                    stale_at = monitor_freshness(dataset, Trigger(kind="sensor", name="freshness"))
                    memory = (stamp, _next_look(stale_at, started))
                    looked_at += 1
                known[dataset_id] = memory
        reason = "\n".join([f"Looked at {looked_at} tables.", *errors.lines])
        return dg.SensorResult(skip_reason=reason, cursor=json.dumps(known))

    return sensor


def _next_look(stale_at: float, now: float) -> float | None:
    """A time for the cursor. It nears `stale_at` in steps, since that time would give away a column's newest value."""
    if not math.isfinite(stale_at):
        return None
    wait = MAX_WAIT_SECONDS
    while wait >= TIMER_SECONDS and now + wait > stale_at:
        wait //= 2
    return now + wait


def _stamp(dataset: DatasetSpec) -> str:
    """Until it changes, or the time comes, the table need not be opened."""
    settings = f"{dataset.config.fingerprint} {dataset.timezone} {ReportStore(dataset.table_folder).change_token()}"
    return hashlib.sha256(settings.encode()).hexdigest()[:12]
