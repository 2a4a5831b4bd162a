"""The sensor that keeps one dataset of a shared run from holding up or failing the others."""

from datetime import UTC, datetime
from typing import Any

import dagster as dg

from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.orchestration.runs import PLACE_TAG, SCHEDULED_TAG, load_step_name
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor, define_sensor
from dataset_platform.orchestration.shared_runs import (
    SHARED_TAG,
    TAKES_OVER_TAG,
    datasets_of,
    first_attempt_id,
    free_run_slots,
    last_run_ids,
    shared_run_requests,
    taken_over_from,
)

SLOW_STEP_SECONDS = 5
"""A step that has taken so long is worth the start of another run."""
SLOW_RUN_SECONDS = 30
"""Many steps that are each a little faster add up. Such a run is split only while run slots are free."""
MAX_FAILURE_AGE_SECONDS = 3600


def takeover_sensor(projects: ProjectCache, ids: list[str], job: Any) -> dg.SensorDefinition:
    return define_sensor(
        projects,
        "shared_runs",
        "Moves datasets to new runs when another dataset in their run is slow or has crashed.",
        lambda tick: [_takeover_visitor(tick, set(ids))],
        job=job,
        idle_message="No dataset is held up by another.",
    )


def _takeover_visitor(tick: Tick, ids: set[str]) -> Visitor:
    since = datetime.fromtimestamp(tick.now - MAX_FAILURE_AGE_SECONDS, UTC)
    shared = {SHARED_TAG: "true"}
    filters = (
        dg.RunsFilter(statuses=[dg.DagsterRunStatus.STARTED], tags=shared),
        dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE], tags=shared, updated_after=since),
    )
    records = {
        f"Run {record.dagster_run.run_id}": record
        for runs in filters
        for record in tick.instance.get_run_records(runs)
        if not record.dagster_run.run_config  # a person has added options, which another run would not have
    }

    def visit(key: str, state: SensorState) -> SensorState:
        if state.fingerprint:
            return state
        record = records[key]
        run = record.dagster_run
        held_up = _left_by_failure(tick, run) if run.is_failure else _waiting_too_long(tick, record)
        if held_up := held_up & ids:  # the others are those of another code location
            tags = {name: run.tags[name] for name in (PLACE_TAG, SCHEDULED_TAG) if name in run.tags}
            tags[TAKES_OVER_TAG] = first_attempt_id(run)
            # What is slow in one dataset is often slow in its neighbours. Halving keeps them from moving many times.
            is_worth_two_runs = TAKES_OVER_TAG in run.tags or _free_slots(tick) > 1
            min_runs = 2 if is_worth_two_runs and not run.is_failure else 1
            run_key = f"{run.run_id}:{run.status.value}"
            requests = shared_run_requests(tick.instance, sorted(held_up), tags, run_key, min_runs=min_runs)
            tick.run_requests.extend(requests)
            return state
        return SensorState("handled") if run.is_failure else state

    return Visitor("shared_runs", list(records), visit)


def _waiting_too_long(tick: Tick, record: dg.RunRecord) -> set[str]:
    """The datasets whose steps have not started, if the run is slow."""
    run = record.dagster_run
    steps = tick.instance.get_run_step_stats(run.run_id)
    has_slow_step = any(
        step.start_time and not step.end_time and tick.now - step.start_time > SLOW_STEP_SECONDS for step in steps
    )
    started = {step.step_key for step in steps if step.start_time}
    is_slow_run = tick.now - (record.start_time or tick.now) > SLOW_RUN_SECONDS
    if not started or not (has_slow_step or (is_slow_run and _free_slots(tick) > 1)):
        return set()
    return {name for name in datasets_of(run, tick.instance) if load_step_name(name) not in started}


def _free_slots(tick: Tick) -> int:
    return free_run_slots(tick.instance) - len(tick.run_requests)


def _left_by_failure(tick: Tick, run: dg.DagsterRun) -> set[str]:
    """The datasets that a failed run did not reach, and those that only look failed.

    Dagster shows an asset as failed if its latest run failed and did not materialize it, even if it had nothing new.
    That also goes for a dataset that was taken over before Dagster retried the run.
    A run that failed before any step is a failure of all its datasets: another would fail in the same way.
    """
    steps = [step for step in tick.instance.get_run_step_stats(run.run_id) if step.start_time]
    if not steps:
        return set()
    succeeded = {step.step_key for step in steps if step.status and step.status.value == "SUCCESS"}
    settled = {step.step_key for step in steps if step.step_key not in succeeded or step.materialization_events}
    if len(succeeded) == len(steps):  # no dataset is to blame, so only leaving these out makes sure of progress
        settled = succeeded
    last_runs = last_run_ids(taken_over_from(run, tick.instance), tick.instance)
    ids = datasets_of(run, tick.instance) | {name for name, run_id in last_runs.items() if run_id == run.run_id}
    return {name for name in ids if load_step_name(name) not in settled}
