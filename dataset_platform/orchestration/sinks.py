"""One asset per sink, downstream of its dataset, and the sensor that pushes it when the dataset has changed."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.loading.request import LoadRequest
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.isolation import ErrorCollector, guarded_step, output_withheld
from dataset_platform.orchestration.runs import (
    QUEUED_STATUSES,
    RUNNING_STATUSES,
    SINK_TAG,
    push_step_name,
    runs_with_status,
    sink_key,
    trigger_of,
)
from dataset_platform.orchestration.sensors.files import RECHECK_SECONDS
from dataset_platform.orchestration.sensors.runner import (
    SensorState,
    fingerprint_of,
    memories_of,
    platform_sensor,
    tick_result,
)
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot


class PushOptions(dg.Config):
    """What the launchpad offers."""

    full: bool = False
    """Send everything again, into an emptied table. Rows that the dataset no longer has leave."""
    force: bool = False
    """Go on with a table that is stale."""


def sink_definitions(root: Path, datasets: list[tuple[DatasetSpec, dg.AssetSpec]]) -> tuple[list[Any], ...]:
    """Assets, jobs and sensors."""
    targets = [(SinkTarget(dataset, name), spec) for dataset, spec in datasets for name in dataset.config.sinks]
    if not targets:
        return [], [], []
    assets = [_asset(root, target, spec) for target, spec in targets]
    job = dg.define_asset_job(
        "push_sinks", assets, description="Sends what is new.", executor_def=dg.in_process_executor
    )
    return assets, [job], [_sensor(root, [(target.dataset.id, target.name) for target, _ in targets], job)]


def _asset(root: Path, target: SinkTarget, upstream: dg.AssetSpec) -> dg.AssetsDefinition:
    dataset_id, name, sink = target.dataset.id, target.name, target.sink
    spec = dg.AssetSpec(
        sink_key(dataset_id, name),
        deps=[upstream.key],
        group_name=upstream.group_name,
        owners=upstream.owners,
        kinds={"sql"},
        tags={"mode": sink.mode},
        metadata={"connection": dg.MetadataValue.text(sink.connection), "table": dg.MetadataValue.text(target.table)},
    )

    @dg.multi_asset(name=push_step_name(dataset_id, name), specs=[spec], pool=f"dsp_{push_step_name(dataset_id, name)}")
    @guarded_step
    def asset(context: dg.AssetExecutionContext, config: PushOptions) -> Iterator[Any]:
        from dataset_platform.sinks.push import push

        dataset = ProjectConfig(root).dataset(dataset_id)  # read again, so that an edit needs no reload
        with output_withheld(dataset):
            report = push(
                SinkTarget(dataset, name), LoadRequest(trigger_of(context.run), full=config.full, force=config.force)
            )
        for note in report.notes:
            context.log.info(redacted_text(dataset, note))
        if report.ok:
            yield dg.MaterializeResult(asset_key=spec.key, metadata=metadata.push_metadata(dataset, report))
        ReportStore(dataset.table_folder).mark_published(report.id)
        if not report.ok:
            raise metadata.step_failure(dataset, report)

    return asset


def _sensor(root: Path, sinks: list[tuple[str, str]], job: Any) -> dg.SensorDefinition:
    @platform_sensor(root, "sinks", "Pushes each sink whose dataset has changed.", job)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        now = time.time()
        memories = memories_of(context)
        busy = {
            run.tags.get(SINK_TAG) for run in runs_with_status(context.instance, QUEUED_STATUSES + RUNNING_STATUSES)
        }
        requests, errors = [], ErrorCollector()
        for dataset_id, name in sinks:
            if (label := f"{dataset_id}.{name}") in busy:
                continue
            before = memories.get(label, SensorState())
            with errors.isolating(label):
                memory = memories[label] = _look(SinkTarget(project.dataset(dataset_id), name), before, now)
                if memory is not before and memory.attempts:
                    run_key, key = f"{label}:{memory.fingerprint}:{now:.0f}", sink_key(dataset_id, name)
                    requests.append(dg.RunRequest(run_key, tags={SINK_TAG: label}, asset_selection=[key]))
        return tick_result(memories, requests, errors, "No sink is behind its dataset.")

    return sensor


def _look(target: SinkTarget, before: SensorState, now: float) -> SensorState:
    """The table is opened only if a report tells of a change."""
    folder = target.dataset.table_folder
    fingerprint = fingerprint_of(
        ReportStore(folder).latest_change_id(), target.settings_fingerprint, target.sink.model_dump_json()
    )
    if fingerprint == before.fingerprint and now < before.quiet_until:
        return before
    if target.sink.watch and target.is_behind(Snapshot(folder)):
        return before.tried(fingerprint, now)
    return SensorState(fingerprint, 0, now + RECHECK_SECONDS)
