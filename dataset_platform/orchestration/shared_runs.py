"""Runs that load several datasets, one after another, since starting a run costs far more than a small load.

A step that fails does not stop the others. If one is slow, or kills the process, the sensor `shared_runs` starts new
runs that *take over* the datasets behind it. The old run may reach one of them meanwhile, so the new one first looks at
`earlier_attempts`, as a retry does.
"""

import math
import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, timedelta
from itertools import takewhile

import dagster as dg

from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.orchestration.runs import (
    DATASET_TAG,
    QUEUED_STATUSES,
    RETRY_NUMBER_TAG,
    RUNNING_STATUSES,
    load_step_name,
    runs_with_status,
)
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore

SHARED_TAG = "dsp/shared"
TAKES_OVER_TAG = "dsp/takes_over"
"""The id of the run whose datasets this one loads instead."""
DATASETS_PER_RUN = 8
"""About so many small loads take as long as the start of a run."""
MAX_DATASETS_PER_RUN = 50
MAX_CLOCK_SKEW = timedelta(minutes=10)


def may_share_run(dataset: DatasetSpec) -> bool:
    """A Python function can change its process in any way, so it gets its own."""
    return not isinstance(dataset.config.source, PythonSource)


def shared_run_requests(
    instance: dg.DagsterInstance, ids: Sequence[str], tags: Mapping[str, str], run_key: str, *, min_runs: int = 1
) -> list[dg.RunRequest]:
    """Spreads the datasets over as many runs as pay off and can work at once. None may be an input of another."""
    count = max(min_runs, math.ceil(len(ids) / DATASETS_PER_RUN))
    if count > 1:
        count = max(min(count, _parallel_runs(instance)), math.ceil(len(ids) / MAX_DATASETS_PER_RUN))
    groups = [ids[start::count] for start in range(min(count, len(ids)))]
    return [
        dg.RunRequest(
            f"{run_key}:{group[0]}",
            tags={**tags, SHARED_TAG: "true"} if len(group) > 1 else {**tags, DATASET_TAG: group[0]},
            asset_selection=[dg.AssetKey(dataset_id) for dataset_id in group],
        )
        for group in groups
    ]


def _parallel_runs(instance: dg.DagsterInstance) -> int:
    """How many runs can work at once. The default launcher has only this machine's cores."""
    if isinstance(instance.run_launcher, dg.DefaultRunLauncher):
        return min(_run_slots(instance), max(2, os.cpu_count() or 1))
    return _run_slots(instance)


def _run_slots(instance: dg.DagsterInstance) -> int:
    queue = instance.get_concurrency_config().run_queue_config
    return queue.max_concurrent_runs if queue and queue.max_concurrent_runs > 0 else sys.maxsize


def free_run_slots(instance: dg.DagsterInstance) -> int:
    """How many more runs could start now. It is negative while runs wait for a slot."""
    return _run_slots(instance) - instance.get_runs_count(dg.RunsFilter(statuses=QUEUED_STATUSES + RUNNING_STATUSES))


def datasets_of(run: dg.DagsterRun, instance: dg.DagsterInstance) -> set[str]:
    """The datasets that a sensor's or a schedule's run was started for, unless another run has taken them over."""
    if SHARED_TAG not in run.tags:
        return {run.tags[DATASET_TAG]} if DATASET_TAG in run.tags else set()
    ids = _selected_ids(run) - taken_over_from(run, instance)
    steps = run.step_keys_to_execute  # a retry leaves out those that succeeded
    return {dataset_id for dataset_id in ids if not steps or load_step_name(dataset_id) in steps}


def taken_over_from(run: dg.DagsterRun, instance: dg.DagsterInstance) -> set[str]:
    """The datasets that other runs load instead of this one."""
    if SHARED_TAG not in run.tags:
        return set()
    successors = instance.get_runs(dg.RunsFilter(tags={TAKES_OVER_TAG: first_attempt_id(run)}))
    return {dataset_id for successor in successors for dataset_id in _selected_ids(successor)}


def first_attempt_id(run: dg.DagsterRun) -> str:
    """Dagster's automatic retries count as the same run. One that a person starts again does not."""
    return (run.root_run_id if RETRY_NUMBER_TAG in run.tags else None) or run.run_id


def earlier_attempts(table_folder: StoragePath, run: dg.DagsterRun, instance: dg.DagsterInstance) -> list[Report]:
    """A table's loads by the runs that this one retries or has taken over from, newest first."""
    records: list[dg.RunRecord] = []
    attempt = run
    while earlier_id := _earlier_run_id(attempt):
        record = instance.get_run_record_by_id(earlier_id)
        if record is None:
            break
        records.append(record)
        if not attempt.parent_run_id:  # it may have taken over from a retry of that run
            records += instance.get_run_records(dg.RunsFilter(tags={"dagster/root_run_id": earlier_id}))
        attempt = record.dagster_run
    if not records:
        return []
    run_ids = {record.dagster_run.run_id for record in records}
    since = min(record.create_timestamp for record in records)
    since = since.replace(tzinfo=since.tzinfo or UTC) - MAX_CLOCK_SKEW
    recent = takewhile(lambda report: report.started_at >= since, ReportStore(table_folder).reports())
    return [report for report in recent if report.started_by.dagster_run in run_ids and not report.sink]


def standing_rejection(attempts: Sequence[Report]) -> Report | None:
    """The attempt that failed by rejecting all it got. Another would reject it again, or find its files gone."""
    return next((report for report in attempts if report.status == "failure" and report.rejected_files), None)


def _earlier_run_id(run: dg.DagsterRun) -> str | None:
    """A run that a person starts again keeps its tags, but is meant to load again."""
    if run.parent_run_id:
        return run.parent_run_id if RETRY_NUMBER_TAG in run.tags else None
    return run.tags.get(TAKES_OVER_TAG)


def last_run_ids(ids: Iterable[str], instance: dg.DagsterInstance) -> dict[str, str]:
    """Each dataset's latest run, unless that has materialized it. If the run fails, the asset shows as failed."""
    keys = [dg.AssetKey(name) for name in ids]
    entries = [record.asset_entry for record in instance.get_asset_records(keys)] if keys else []
    return {
        entry.asset_key.path[-1]: entry.last_run_id
        for entry in entries
        if entry.last_run_id
        and not (entry.last_materialization and entry.last_materialization.run_id == entry.last_run_id)
    }


def busy_datasets(instance: dg.DagsterInstance) -> set[str]:
    """The datasets that a queued or running run has yet to load. One whose step in a shared run has ended is free."""
    busy: set[str] = set()
    for run in runs_with_status(instance, QUEUED_STATUSES + RUNNING_STATUSES):
        steps = instance.get_run_step_stats(run.run_id) if SHARED_TAG in run.tags else []
        ended = {step.step_key for step in steps if step.end_time}
        busy.update(name for name in datasets_of(run, instance) if load_step_name(name) not in ended)
    return busy


def _selected_ids(run: dg.DagsterRun) -> set[str]:
    return {key.path[-1] for key in run.asset_selection or ()}
