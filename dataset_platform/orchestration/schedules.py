"""The schedules: one for each dataset that has a `schedule`, and the daily maintenance."""

import re
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg
from cronsim import CronSim

from dataset_platform.config.automations import MAINTENANCE_CRON, MAINTENANCE_SCHEDULE
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.orchestration.isolation import isolating
from dataset_platform.orchestration.jobs import MAINTENANCE_DESCRIPTION, maintenance_job
from dataset_platform.orchestration.runs import DATASET_TAG, PLACE_TAG, QUEUED_STATUSES, SCHEDULED_TAG, runs_with_status
from dataset_platform.orchestration.shared_runs import (
    busy_datasets,
    datasets_of,
    last_run_ids,
    may_share_run,
    shared_run_requests,
)
from dataset_platform.store import heartbeats

_Outcome = list[dg.RunRequest] | dg.SkipReason


def timing_name(dataset: DatasetSpec) -> str:
    """A dataset's schedule in words, for a job's name, as in at_06_00_every_day_Europe_Paris."""
    words = CronSim(dataset.config.schedule or "", datetime.now(UTC)).explain()
    zone = dataset.timezone.replace("+", "_plus_")
    return re.sub(r"\W+", "_", f"{words[0].lower()}{words[1:]} {zone}")


def refresh_schedules(datasets: list[DatasetSpec], job: Any) -> list[dg.ScheduleDefinition]:
    """A schedule for each of a job's datasets, but for the children that run with their parent."""
    ids_by_leader: dict[str, list[str]] = defaultdict(list)
    for dataset in datasets:
        ids_by_leader[dataset.scheduled_with.id].append(dataset.id)
    scheduled_ids = {dataset.id for dataset in datasets}
    sharing_by_cron: dict[str | None, list[str]] = defaultdict(list)
    schedules = []
    for dataset in datasets:
        ids = ids_by_leader.get(dataset.id)
        if not ids:
            continue
        # Dagster would skip a dataset whose input, in the same run, has failed or has nothing new.
        is_independent = len(ids) == 1 and scheduled_ids.isdisjoint(upstream.id for upstream in dataset.inputs)
        if is_independent and may_share_run(dataset):
            sharing = sharing_by_cron[dataset.config.schedule]
            sharing.append(dataset.id)  # the list is complete before any tick
        else:
            sharing = [dataset.id]
        schedule = _define_schedule(
            dataset.project.root,
            f"refresh_{dataset.id}",
            f"Loads what is new for {dataset.id}.",
            partial(_request_refresh, dataset.id, ids, sharing),
            job=job,
            cron=dataset.config.schedule or "",
            timezone=dataset.timezone,
        )
        schedules.append(schedule)
    return schedules


def _request_refresh(
    dataset_id: str, ids: list[str], sharing: list[str], context: dg.ScheduleEvaluationContext
) -> _Outcome:
    """One tick of a dataset's schedule. `ids` are the dataset and its children.

    Of the schedules of `sharing` that tick, the first requests the runs for all.
    """
    instance = context.instance
    due = _ticking(sharing, dataset_id, context)
    if due[0] != dataset_id:
        return dg.SkipReason(f"It is refreshed in the runs of refresh_{due[0]}, which is due at the same time.")
    queued_runs = [run for run in runs_with_status(instance, QUEUED_STATUSES) if PLACE_TAG not in run.tags]
    queued = {name for run in queued_runs for name in datasets_of(run, instance)}
    due = [name for name in due if name not in queued]
    if not due:
        return dg.SkipReason("An earlier refresh is still waiting for its turn.")
    if len(ids) > 1:
        return [dg.RunRequest(tags={DATASET_TAG: dataset_id}, asset_selection=[dg.AssetKey(name) for name in ids])]
    troubled = busy_datasets(instance) | _last_failed(due, instance) if len(due) > 1 else set()
    groups = [[name for name in due if name not in troubled], *([name] for name in due if name in troubled)]
    tags = {SCHEDULED_TAG: "true"}
    return [request for group in groups for request in shared_run_requests(instance, group, tags, "refresh")]


def _ticking(ids: list[str], own_id: str, context: dg.ScheduleEvaluationContext) -> list[str]:
    """The datasets whose schedules tick for this time: not those that are stopped, or were started or added since.

    One whose schedule ticks all the same is on its own.
    """
    if len(ids) == 1:
        return ids
    due_at = context.scheduled_execution_time.timestamp()
    silent = {
        state.instigator_name
        for state in context.instance.all_instigator_state()
        if not state.is_running or (getattr(state.instigator_data, "start_timestamp", None) or 0) > due_at
    }
    ticking = [name for name in ids if f"refresh_{name}" not in silent]
    return ticking if own_id in ticking else [own_id]


def _last_failed(ids: list[str], instance: dg.DagsterInstance) -> set[str]:
    """The datasets that Dagster shows as failed. They would make a shared run fail again."""
    last_runs = last_run_ids(ids, instance)
    if not last_runs:
        return set()
    failures = dg.RunsFilter(run_ids=list(set(last_runs.values())), statuses=[dg.DagsterRunStatus.FAILURE])
    failed_run_ids = set(instance.get_run_ids(failures))
    return {name for name, run_id in last_runs.items() if run_id in failed_run_ids}


def maintenance_schedule(root: Path, timezone: str) -> dg.ScheduleDefinition:
    return _define_schedule(
        root,
        MAINTENANCE_SCHEDULE,
        MAINTENANCE_DESCRIPTION,
        lambda _context: [dg.RunRequest()],
        job=maintenance_job(root),
        cron=MAINTENANCE_CRON,
        timezone=timezone,
    )


def _define_schedule(
    root: Path,
    name: str,
    description: str,
    evaluate: Callable[[dg.ScheduleEvaluationContext], _Outcome],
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
    def schedule(context: dg.ScheduleEvaluationContext) -> _Outcome:
        with isolating(name, errors=[]):
            heartbeats.record_schedule_tick(ProjectConfig(root).lake, name, cron, timezone, datetime.now(UTC))
        return evaluate(context)

    return schedule
