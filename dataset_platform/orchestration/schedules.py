"""A dataset's schedule."""

import re
from typing import Any

import dagster as dg

from dataset_platform.config.project import DatasetSpec
from dataset_platform.orchestration.runs import DATASET_TAG, PLACE_TAG, QUEUED_STATUSES, request_load, runs_with_status
from dataset_platform.orchestration.sensors.runner import platform_schedule


def timing_name(dataset: DatasetSpec) -> str:
    """The cron expression and time zone, spelled with what Dagster allows in a name."""
    words = {"*": "x", "/": "per", ",": "and", "-": "to", "+": "plus", "#": "nth"}
    timing = f"{dataset.config.schedule} {(dataset.timezone).replace('/', '_')}"
    return re.sub(r"\W", lambda sign: words.get(sign[0], "_"), timing)


def schedule_of(dataset: DatasetSpec, job: Any) -> dg.ScheduleDefinition:
    dataset_id = dataset.id
    name, description = f"refresh_{dataset_id}", f"Loads what is new for {dataset_id}."

    @platform_schedule(dataset.project.root, name, description, job, dataset.config.schedule or "", dataset.timezone)
    def schedule(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        waiting = runs_with_status(context.instance, QUEUED_STATUSES)
        if any(run.tags.get(DATASET_TAG) == dataset_id and PLACE_TAG not in run.tags for run in waiting):
            return dg.SkipReason("An earlier refresh is still waiting for its turn.")
        return request_load(dataset_id)

    return schedule
