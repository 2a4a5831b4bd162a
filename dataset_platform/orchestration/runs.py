"""How schedules and sensors ask for a load, and how a run knows who asked."""

import re
import zlib
from typing import Literal

import dagster as dg

from dataset_platform.store.report import Trigger

DATASET_TAG = "dsp/dataset"
SINK_TAG = "dsp/sink"
PLACE_TAG = "dsp/place"
Place = Literal["dropzone", "connection", "inputs"]

QUEUED_STATUSES = [dg.DagsterRunStatus.QUEUED, dg.DagsterRunStatus.NOT_STARTED]
RUNNING_STATUSES = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


def request_load(dataset_id: str, run_key: str | None = None, place: Place | None = None) -> dg.RunRequest:
    """`place` keeps a dropped file from also pulling a connection that is meant to be read on a schedule."""
    tags = {DATASET_TAG: dataset_id} | ({PLACE_TAG: place} if place else {})
    return dg.RunRequest(run_key, tags=tags, asset_selection=[dg.AssetKey(dataset_id)])


def choice_field(name: str, choices: list[str]) -> dg.Field:
    """An option of the launchpad. Dagster caches a process's config types by name, so the name follows the choices."""
    checksum = zlib.crc32(repr(choices).encode())
    return dg.Field(dg.Enum(f"{name}_{checksum:08x}", list(map(dg.EnumValue, choices))))


def load_step_name(dataset_id: str) -> str:
    return f"load_{dataset_id}"


def push_step_name(dataset_id: str, sink: str) -> str:
    return f"push_{dataset_id}__{sink}"


def dataset_of_step(step: str) -> str | None:
    """Of a load or a push."""
    found = re.fullmatch(r"load_(\w+)|push_(\w+)__\w+", step)
    return found and (found[1] or found[2])


def sink_key(dataset_id: str, sink: str) -> dg.AssetKey:
    return dg.AssetKey(["sinks", dataset_id, sink])


def runs_with_status(instance: dg.DagsterInstance, statuses: list[dg.DagsterRunStatus]) -> list[dg.DagsterRun]:
    return list(instance.get_runs(dg.RunsFilter(statuses=statuses)))


def trigger_of(run: dg.DagsterRun) -> Trigger:
    """Whoever launches a run can give it any tag."""
    if name := run.tags.get("user"):  # a run that someone starts again keeps the tags of its sensor or schedule
        return Trigger(kind="dagster", name=f"{name} (unverified)", dagster_run=run.run_id)
    if name := run.tags.get("dagster/sensor_name"):
        return Trigger(kind="sensor", name=name, dagster_run=run.run_id)
    if name := run.tags.get("dagster/schedule_name"):
        return Trigger(kind="schedule", name=name, dagster_run=run.run_id)
    return Trigger(kind="dagster", name="launch", dagster_run=run.run_id)
