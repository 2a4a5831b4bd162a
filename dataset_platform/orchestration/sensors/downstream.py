"""Sensors that follow a change of a dataset downstream: to the datasets derived from it, and to its sinks.

They go by the dataset's reports and ledger, so a change counts whether Dagster, `dsp`, Python or an upload made it. A
table is opened only when a report tells of a change.
"""

from typing import Any

import dagster as dg

from dataset_platform import api
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec, in_dependency_order
from dataset_platform.orchestration.isolation import isolating
from dataset_platform.orchestration.runs import (
    SINK_TAG,
    active_tag_values,
    external_asset_versions,
    sink_key,
)
from dataset_platform.orchestration.sensors.runner import (
    RunNeeded,
    SensorState,
    Tick,
    Visitor,
    define_sensor,
    fingerprint_of,
)
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.sources.derived.fingerprint import source_fingerprint
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.snapshot import Snapshot, folder_to_read

MAX_SQL_ATTEMPTS = 3
"""SQL fails the same way on the same rows, unless it only ran out of memory beside other runs."""


def inputs_sensor(projects: ProjectCache, ids: list[str], job: Any) -> dg.SensorDefinition:
    return define_sensor(
        projects,
        "changed_inputs",
        "Runs each derived dataset whose inputs have changed.",
        lambda tick: [_derived_dataset_visitor(tick, ids)],
        job=job,
        idle_message="No input has changed.",
    )


def sinks_sensor(projects: ProjectCache, sinks: list[tuple[str, str]], job: Any) -> dg.SensorDefinition:
    """`sinks` has each sink's dataset id and name."""
    return define_sensor(
        projects,
        "sinks",
        "Pushes each sink whose dataset has changed.",
        lambda tick: [_sink_visitor(tick, sinks)],
        job=job,
        idle_message="No sink is behind its dataset.",
    )


def _derived_dataset_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Asks for a run of each derived dataset whose inputs have changed, upstream datasets first."""
    valid_datasets = []
    for dataset_id in ids:
        with isolating(dataset_id, tick.errors):
            valid_datasets.append(tick.project.dataset(dataset_id))
    watching = in_dependency_order(dataset for dataset in valid_datasets if dataset.config.watches_inputs)
    datasets = {dataset.id: dataset for dataset in watching}
    about_to_change = datasets.keys() & tick.busy_ids

    def visit(dataset_id: str, state: SensorState) -> SensorState | RunNeeded:
        dataset = datasets[dataset_id]
        if about_to_change & {dataset_id, *(upstream.id for upstream in dataset.inputs)}:
            about_to_change.add(dataset_id)  # it runs once, after all of its inputs have run
            return state
        outcome = _compare_with_inputs(tick, dataset, state)
        if isinstance(outcome, RunNeeded):
            about_to_change.add(dataset_id)
        return outcome

    return Visitor("derived", list(datasets), visit)


def _compare_with_inputs(tick: Tick, dataset: DatasetSpec, state: SensorState) -> SensorState | RunNeeded:
    external_versions = external_asset_versions(dataset, tick.instance)
    watched_ids = _watched_ids(dataset)
    # The modules that a function imports are not among the files that `activity` follows.
    code = source_fingerprint(dataset) if isinstance(dataset.config.source, PythonSource) else None
    activity = fingerprint_of(tick.activity(*watched_ids), external_versions, code)
    if state.is_idle(activity, tick.now):
        return state
    fingerprint = _inputs_fingerprint(dataset, watched_ids, external_versions)
    if state.is_current(fingerprint, tick.now):
        return state._replace(activity=activity)
    status = api.automation.upstream_status(dataset)
    if not status.is_due(external_versions):
        return tick.up_to_date(dataset.id, fingerprint, activity)
    has_been_tried = fingerprint == state.fingerprint and state.attempts > 0
    if has_been_tried and (status.stale_message or _would_fail_again(dataset, state.attempts)):
        return tick.up_to_date(dataset.id, fingerprint, activity)._replace(attempts=state.attempts)
    return RunNeeded.to_load(dataset, fingerprint, "inputs")


def _watched_ids(dataset: DatasetSpec) -> list[str]:
    """The dataset itself, since its table may be dropped, its inputs, and the datasets that its checks refer to."""
    referenced = {check.referenced_dataset.lower() for check in dataset.config.checks if check.references}
    ids = [dataset.id, *(upstream.id for upstream in dataset.inputs)]
    if referenced:
        ids += [dataset_id for dataset_id in dataset.project.ids if dataset_id.lower() in referenced]
    return ids


def _inputs_fingerprint(dataset: DatasetSpec, ids: list[str], external_versions: dict[str, str]) -> str:
    """Changes with the dataset's settings and with the rows of these datasets."""
    changes = [ReportStore(folder_to_read(dataset.project, dataset_id)).latest_change_id() for dataset_id in ids]
    return fingerprint_of(changes, external_versions, source_fingerprint(dataset), dataset.config.model_dump_json())


def _would_fail_again(dataset: DatasetSpec, attempts: int) -> bool:
    """Whether another run on the same inputs is pointless.

    A Python function is tried without limit: it may depend on a service, or on a module that is fixed meanwhile.
    """
    reports = ReportStore(dataset.table_folder).reports()
    latest_load = next((report for report in reports if report.action == "load"), None)
    if latest_load is None:
        return False
    if latest_load.rejected_files:
        return True
    if isinstance(dataset.config.source, PythonSource):
        return False
    return attempts >= MAX_SQL_ATTEMPTS and any(error.kind == "source_error" for error in latest_load.errors)


def _sink_visitor(tick: Tick, sinks: list[tuple[str, str]]) -> Visitor:
    """Asks for a push of each watching sink that is behind its dataset. A key is `dataset.sink`."""
    sinks_by_key = {f"{dataset_id}.{name}": (dataset_id, name) for dataset_id, name in sinks}
    busy_keys = active_tag_values(tick.instance, SINK_TAG)

    def visit(key: str, state: SensorState) -> SensorState | RunNeeded:
        if key in busy_keys:
            return state
        dataset_id, name = sinks_by_key[key]
        activity = tick.activity(dataset_id)
        if state.is_idle(activity, tick.now):
            return state
        target = SinkTarget(tick.project.dataset(dataset_id), name)
        table_folder = target.dataset.table_folder
        latest_change = ReportStore(table_folder).latest_change_id()
        fingerprint = fingerprint_of(latest_change, target.settings_fingerprint, target.sink.model_dump_json())
        if state.is_current(fingerprint, tick.now):
            return state._replace(activity=activity)
        if target.sink.watch and target.is_behind(Snapshot(table_folder)):
            return RunNeeded(fingerprint, sink_key(dataset_id, name), {SINK_TAG: key})
        return tick.up_to_date(key, fingerprint, activity)

    return Visitor("sinks", list(sinks_by_key), visit)
