"""The schedules: one for each dataset that has a `schedule`, and the daily maintenance."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.automations import MAINTENANCE_CRON, MAINTENANCE_SCHEDULE
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.orchestration.isolation import isolating
from dataset_platform.orchestration.jobs import MAINTENANCE_DESCRIPTION, maintenance_job
from dataset_platform.orchestration.runs import DATASET_TAG, PLACE_TAG, QUEUED_STATUSES, load_tags, runs_with_status
from dataset_platform.store import heartbeats

_CRON_SYMBOL_NAMES = {"*": "x", "/": "per", ",": "and", "-": "to", "+": "plus", "#": "nth"}


def timing_name(dataset: DatasetSpec) -> str:
    """A dataset's cron expression and time zone, in the characters that Dagster allows in a job's name."""
    timing = f"{dataset.config.schedule} {dataset.timezone.replace('/', '_')}"
    return re.sub(r"\W", lambda match: _CRON_SYMBOL_NAMES.get(match[0], "_"), timing)


def refresh_schedule(dataset: DatasetSpec, ids: list[str], job: Any) -> dg.ScheduleDefinition:
    """Refreshes `ids`: the dataset, and the children that run with it. It skips a tick while a refresh is queued."""
    dataset_id = dataset.id

    def evaluate(instance: dg.DagsterInstance) -> dg.RunRequest | dg.SkipReason:
        queued_runs = runs_with_status(instance, QUEUED_STATUSES)
        if any(run.tags.get(DATASET_TAG) == dataset_id and PLACE_TAG not in run.tags for run in queued_runs):
            return dg.SkipReason("An earlier refresh is still waiting for its turn.")
        return dg.RunRequest(tags=load_tags(dataset_id), asset_selection=[dg.AssetKey(name) for name in ids])

    return _define_schedule(
        dataset.project.root,
        f"refresh_{dataset_id}",
        f"Loads what is new for {dataset_id}.",
        evaluate,
        job=job,
        cron=dataset.config.schedule or "",
        timezone=dataset.timezone,
    )


def maintenance_schedule(root: Path, timezone: str) -> dg.ScheduleDefinition:
    return _define_schedule(
        root,
        MAINTENANCE_SCHEDULE,
        MAINTENANCE_DESCRIPTION,
        lambda _instance: dg.RunRequest(),
        job=maintenance_job(root),
        cron=MAINTENANCE_CRON,
        timezone=timezone,
    )


def _define_schedule(
    root: Path,
    name: str,
    description: str,
    evaluate: Callable[[dg.DagsterInstance], dg.RunRequest | dg.SkipReason],
    *,
    job: Any,
    cron: str,
    timezone: str,
) -> dg.ScheduleDefinition:
    """A schedule that is on by default and leaves a heartbeat. The run starts even if that cannot be written."""

    @dg.schedule(
        name=name,
        description=description,
        job=job,
        cron_schedule=cron,
        execution_timezone=timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        with isolating(name, errors=[]):
            heartbeats.record_schedule_tick(ProjectConfig(root).lake, name, cron, timezone, datetime.now(UTC))
        return evaluate(context.instance)

    return schedule
