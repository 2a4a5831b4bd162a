"""How schedules and sensors ask for a load, and how a run knows who asked.

Keeps Dagster's automatic retry from repeating a rejection, or a load that committed before its worker died.
"""

import re
import time
import zlib
from typing import Literal

import dagster as dg

from dataset_platform.config.project import DatasetSpec
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.reports.report_store import ReportStore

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


NO_RETRIES = {"dagster/max_retries": "0"}
_RETRY_TAG = "dagster/retry_number"


def forbid_retry(run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    """Whatever dagster.yaml says. A retry would reject the same rows again, or find the file gone and end as green."""
    instance.add_run_tags(run.run_id, {"dagster/retry_on_asset_or_op_failure": "false"})


def earlier_attempt_committed(dataset: DatasetSpec, run: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """Whether an earlier attempt of this run changed the table. One that still seems to be alive is waited for."""
    attempts = set()
    attempt: dg.DagsterRun | None = run
    while attempt and _RETRY_TAG in attempt.tags and attempt.parent_run_id:
        attempts.add(attempt.parent_run_id)
        attempt = instance.get_run_by_id(attempt.parent_run_id)
    while attempts:
        recent = ReportStore(dataset.table_folder).reports(most=100)
        earlier = [report for report in recent if report.started_by.dagster_run in attempts and not report.sink]
        if all(report.status != "running" for report in earlier):
            return any(report.changed for report in earlier)
        time.sleep(2)
    return False
