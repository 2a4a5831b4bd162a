"""Dagster runs: the names and tags that mark ours, and who started one."""

import re
import zlib
from pathlib import Path
from typing import Literal

import dagster as dg

from dataset_platform import api
from dataset_platform.api.environments import follow_erasures
from dataset_platform.config.loader.environments import chosen_environment
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.store.reports.report import Trigger

ENVIRONMENT_TAG = "dsp/environment"
DATASET_TAG = "dsp/dataset"
SINK_TAG = "dsp/sink"
SCHEDULED_TAG = "dsp/scheduled"
"""Marks a run in which each dataset is refreshed for its own schedule, whichever schedule or sensor launched it."""
PLACE_TAG = "dsp/place"
Place = Literal["dropzone", "connection", "inputs"]
"""Where a sensor saw something new. It keeps a dropped file from also pulling a connection that has a schedule."""

MAX_SETTLE_WAIT_SECONDS = 5
"""A run for a dropzone may start so long before its files have settled."""

NO_RETRIES = {"dagster/max_retries": "0"}
RETRY_NUMBER_TAG = "dagster/retry_number"

QUEUED_STATUSES = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED]
RUNNING_STATUSES = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def load_step_name(dataset_id: str) -> str:
    return f"load_{dataset_id}"


def push_step_name(dataset_id: str, sink: str) -> str:
    return f"push_{dataset_id}__{sink}"


def dataset_of_step(step_name: str) -> str | None:
    """The id of the dataset that a step loads or pushes, or None for any other step."""
    match = re.fullmatch(r"load_(\w+)|push_(\w+)__\w+", step_name)
    return (match[1] or match[2]) if match else None


def sink_key(dataset_id: str, sink: str) -> dg.AssetKey:
    return dg.AssetKey(["sinks", dataset_id, sink])


def external_assets(dataset: DatasetSpec) -> list[dg.AssetKey]:
    """The assets other than datasets that a Python dataset depends on."""
    source = dataset.config.source
    return [dg.AssetKey(key.split("/")) for key in source.assets] if isinstance(source, PythonSource) else []


def external_asset_versions(dataset: DatasetSpec, instance: dg.DagsterInstance) -> dict[str, str]:
    """The time of each external asset's latest materialization, under the name by which the ledger knows it."""
    events = {key: instance.get_latest_materialization_event(key) for key in external_assets(dataset)}
    return {f"/{key.to_user_string()}": str(event.timestamp) for key, event in events.items() if event}


def choice_field(name: str, choices: list[str]) -> dg.Field:
    """A launchpad option with fixed choices. Dagster caches config types by name, so the name follows the choices."""
    checksum = zlib.crc32("\n".join(choices).encode())
    return dg.Field(dg.Enum(f"{name}_{checksum:08x}", [dg.EnumValue(choice) for choice in choices]))


def runs_with_status(instance: dg.DagsterInstance, statuses: list[dg.DagsterRunStatus]) -> list[dg.DagsterRun]:
    return list(instance.get_runs(dg.RunsFilter(statuses=statuses)))


def active_tag_values(instance: dg.DagsterInstance, tag: str) -> set[str]:
    """The values of a tag among the runs that are queued or running."""
    return {run.tags[tag] for run in runs_with_status(instance, QUEUED_STATUSES + RUNNING_STATUSES) if tag in run.tags}


def fail_run(instance: dg.DagsterInstance, run: dg.DagsterRun, reason: str) -> None:
    """Mark a run whose process is gone as failed, and free its dataset's pool."""
    instance.report_run_failed(run, reason)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def trigger_of(run: dg.DagsterRun, dataset_id: str | None = None) -> Trigger:
    """Who started a run. A user's name is marked as unverified, because whoever launches a run can set any tag."""
    if name := run.tags.get("user"):  # first, since a run that someone starts again keeps its sensor's tags
        return Trigger(kind="dagster", name=f"{name} (unverified)", dagster_run=run.run_id)
    if dataset_id and SCHEDULED_TAG in run.tags:
        return Trigger(kind="schedule", name=f"refresh_{dataset_id}", dagster_run=run.run_id)
    if name := run.tags.get("dagster/sensor_name"):
        return Trigger(kind="sensor", name=name, dagster_run=run.run_id)
    if name := run.tags.get("dagster/schedule_name"):
        return Trigger(kind="schedule", name=name, dagster_run=run.run_id)
    return Trigger(kind="dagster", name="launch", dagster_run=run.run_id)


def caller_of(run: dg.DagsterRun) -> api.Caller:
    return api.Caller(trigger_of(run))


def forbid_retry(run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    """Overrides dagster.yaml. A retry would reject the same rows again, or find the file gone and end as green."""
    instance.add_run_tags(run.run_id, {"dagster/retry_on_asset_or_op_failure": "false"})


def environment_tags(root: Path) -> dict[str, str]:
    """The tags of an op, for `project_of_step`."""
    return {ENVIRONMENT_TAG: chosen_environment(root)}


def project_of_step(root: Path, context: dg.OpExecutionContext | dg.AssetExecutionContext) -> ProjectConfig:
    """The project as its YAML is now, so that an edit needs no reload, in the environment that launched the run.

    The run's plan was made by the code location. A worker on another machine may have another DSP_ENV, or none.
    """
    plan_id = context.run.execution_plan_snapshot_id
    plan = context.instance.get_execution_plan_snapshot(plan_id) if plan_id else None
    names = [(step.tags or {}).get(ENVIRONMENT_TAG) for step in (plan.steps if plan else ())]
    return follow_erasures(ProjectConfig(root, next(filter(None, names), None)))
