"""Starts a derived dataset when an input has changed. It goes by the inputs' ledgers, so every route counts."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.runs import (
    DATASET_TAG,
    QUEUED_STATUSES,
    RUNNING_STATUSES,
    request_load,
    runs_with_status,
)
from dataset_platform.orchestration.sensors.files import RECHECK_SECONDS
from dataset_platform.orchestration.sensors.runner import (
    SensorState,
    fingerprint_of,
    memories_of,
    platform_sensor,
    tick_result,
)
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot

MAX_SQL_ATTEMPTS = 3
"""SQL fails the same way on the same rows, unless it only ran out of memory beside other runs."""


def inputs_sensor(root: Path, ids: list[str], job: Any) -> dg.SensorDefinition:
    @platform_sensor(root, "changed_inputs", "Runs each derived dataset whose inputs have changed.", job)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        now, errors = time.time(), ErrorCollector()
        memories = memories_of(context)
        busy = {
            run.tags.get(DATASET_TAG) for run in runs_with_status(context.instance, QUEUED_STATUSES + RUNNING_STATUSES)
        }
        datasets = _watching(project, ids, errors)
        requests, coming = [], {dataset.id for dataset in datasets} & busy
        for dataset in datasets:
            if coming & {dataset.id, *(each.id for each in dataset.inputs)}:  # it runs once, when all have followed
                coming.add(dataset.id)
                continue
            before = memories.get(dataset.id, SensorState())
            with errors.isolating(dataset.id):
                memory = memories[dataset.id] = _look(
                    dataset, external_asset_versions(dataset, context.instance), before, now
                )
                if memory is not before and memory.attempts:
                    requests.append(request_load(dataset.id, f"{dataset.id}:{memory.fingerprint}:{now:.0f}", "inputs"))
                    coming.add(dataset.id)
        return tick_result(memories, requests, errors, "No input has changed.")

    return sensor


def external_assets(dataset: DatasetSpec) -> Sequence[dg.AssetKey]:
    source = dataset.config.source
    return [dg.AssetKey(key.split("/")) for key in source.assets] if isinstance(source, PythonSource) else ()


def external_asset_versions(dataset: DatasetSpec, instance: dg.DagsterInstance) -> dict[str, str]:
    events = {key: instance.get_latest_materialization_event(key) for key in external_assets(dataset)}
    return {f"/{key.to_user_string()}": str(event.timestamp) for key, event in events.items() if event}


def _watching(project: ProjectConfig, ids: list[str], errors: ErrorCollector) -> list[DatasetSpec]:
    datasets = []
    for dataset_id in ids:
        with errors.isolating(dataset_id):
            datasets.append(project.dataset(dataset_id))
    return in_dependency_order(dataset for dataset in datasets if dataset.config.watches_inputs)


def _look(dataset: DatasetSpec, outside: dict[str, str], before: SensorState, now: float) -> SensorState:
    """Tables are opened only if a report tells of a change.

    What a run refused, it would refuse again until an input changes, or a dataset that its checks refer to.
    """
    from dataset_platform.sources.derived.fingerprint import source_fingerprint
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    targets = {entry.referenced_dataset.lower() for entry in dataset.config.checks if entry.references}
    ids = [*(each.id for each in dataset.inputs), *(each for each in dataset.project.ids if each.lower() in targets)]
    changes = [ReportStore(dataset.project.lake / each).latest_change_id() for each in ids]
    fingerprint = fingerprint_of(changes, outside, source_fingerprint(dataset), dataset.config.model_dump_json())
    is_same = fingerprint == before.fingerprint
    if is_same and now < before.quiet_until:
        return before
    standing = UpstreamStatus(dataset, Snapshot(dataset.table_folder))
    if not standing.is_due(outside):
        return SensorState(fingerprint, 0, now + RECHECK_SECONDS)
    latest = next((report for report in ReportStore(dataset.table_folder).reports() if report.action == "load"), None)
    if is_same and before.attempts and (standing.stale_message or (latest and latest.rejected_files)):
        return before
    if is_same and before.attempts >= MAX_SQL_ATTEMPTS and latest and _is_sql_error(dataset, latest):
        return before
    return before.tried(fingerprint, now)


def _is_sql_error(dataset: DatasetSpec, report: Report) -> bool:
    """A Python function is tried without limit: it may depend on a service, or on a module that is fixed meanwhile."""
    is_python = isinstance(dataset.config.source, PythonSource)
    return not is_python and any(error.kind == "source_error" for error in report.errors)
