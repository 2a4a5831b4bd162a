"""Starts a derived dataset when an input has changed. It goes by the inputs' ledgers, so every route counts."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.derived import PythonSource
from dataset_platform.config.project import Declaration, ProjectConfig, in_order
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.memory import Memory, fingerprint_of, memories_of, tick_result
from dataset_platform.orchestration.runs import DATASET_TAG, WAITING, WORKING, request_load, runs_in
from dataset_platform.orchestration.sensors import RECHECK_SECONDS
from dataset_platform.orchestration.ticks import platform_sensor
from dataset_platform.store.history import History
from dataset_platform.store.report import Report
from dataset_platform.store.snapshot import Snapshot

MAX_SQL_ATTEMPTS = 3
"""SQL fails the same way on the same rows, unless it only ran out of memory beside other runs."""


def inputs_sensor(root: Path, ids: list[str], job: Any) -> dg.SensorDefinition:
    @platform_sensor(root, "changed_inputs", "Runs each derived dataset whose inputs have changed.", job)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        now, errors = time.time(), ErrorCollector()
        memories = memories_of(context)
        busy = {run.tags.get(DATASET_TAG) for run in runs_in(context.instance, WAITING + WORKING)}
        datasets = _watching(project, ids, errors)
        requests, coming = [], {dataset.id for dataset in datasets} & busy
        for dataset in datasets:
            if coming & {dataset.id, *(each.id for each in dataset.inputs)}:  # it runs once, when all have followed
                coming.add(dataset.id)
                continue
            before = memories.get(dataset.id, Memory())
            with errors.isolating(dataset.id):
                memory = memories[dataset.id] = _look(dataset, outside_of(dataset, context.instance), before, now)
                if memory is not before and memory.attempts:
                    requests.append(request_load(dataset.id, f"{dataset.id}:{memory.listing}:{now:.0f}", "inputs"))
                    coming.add(dataset.id)
        return tick_result(memories, requests, errors, "No input has changed.")

    return sensor


def other_assets(dataset: Declaration) -> Sequence[dg.AssetKey]:
    source = dataset.config.source
    return [dg.AssetKey(key.split("/")) for key in source.assets] if isinstance(source, PythonSource) else ()


def outside_of(dataset: Declaration, instance: dg.DagsterInstance) -> dict[str, str]:
    events = {key: instance.get_latest_materialization_event(key) for key in other_assets(dataset)}
    return {f"/{key.to_user_string()}": str(event.timestamp) for key, event in events.items() if event}


def _watching(project: ProjectConfig, ids: list[str], errors: ErrorCollector) -> list[Declaration]:
    datasets = []
    for dataset_id in ids:
        with errors.isolating(dataset_id):
            datasets.append(project.dataset(dataset_id))
    return in_order(dataset for dataset in datasets if dataset.config.watches_inputs)


def _look(dataset: Declaration, outside: dict[str, str], before: Memory, now: float) -> Memory:
    """Tables are opened only if a report tells of a change.

    What a run refused, it would refuse again until an input changes, or a dataset that its checks refer to.
    """
    from dataset_platform.sources.derived.fingerprint import scope_of
    from dataset_platform.sources.derived.standing import Standing

    targets = {entry.referred_dataset.lower() for entry in dataset.config.checks if entry.references}
    ids = [*(each.id for each in dataset.inputs), *(each for each in dataset.project.ids if each.lower() in targets)]
    changes = [History(dataset.project.lake / each).latest_change_id() for each in ids]
    fingerprint = fingerprint_of(changes, outside, scope_of(dataset), dataset.config.model_dump_json())
    is_same = fingerprint == before.listing
    if is_same and now < before.quiet_until:
        return before
    standing = Standing(dataset, Snapshot(dataset.table_folder))
    if not standing.is_due(outside):
        return Memory(fingerprint, 0, now + RECHECK_SECONDS)
    latest = next((report for report in History(dataset.table_folder).reports() if report.action == "load"), None)
    if is_same and before.attempts and (standing.staleness or (latest and latest.rejected_files)):
        return before
    if is_same and before.attempts >= MAX_SQL_ATTEMPTS and latest and _is_sql_error(dataset, latest):
        return before
    return before.tried(fingerprint, now)


def _is_sql_error(dataset: Declaration, report: Report) -> bool:
    """A Python function is tried without limit: it may depend on a service, or on a module that is fixed meanwhile."""
    is_python = isinstance(dataset.config.source, PythonSource)
    return not is_python and any(error.kind == "source_error" for error in report.errors)
