"""Sensors that follow a change of a dataset downstream: to the datasets derived from it, and to its sinks.

They go by the dataset's reports and ledger, so a change counts whether Dagster, `dsp`, Python or an upload made it. A
table is opened only when a report tells of a change.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform import api
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import DatasetSpec, in_dependency_order
from dataset_platform.orchestration.runs import (
    DATASET_TAG,
    SINK_TAG,
    active_tag_values,
    external_asset_versions,
    load_tags,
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
from dataset_platform.store.snapshot import Snapshot

MAX_SQL_ATTEMPTS = 3
"""SQL fails the same way on the same rows, unless it only ran out of memory beside other runs."""


def inputs_sensor(root: Path, ids: list[str], job: Any) -> dg.SensorDefinition:
    return define_sensor(
        root,
        "changed_inputs",
        "Runs each derived dataset whose inputs have changed.",
        lambda tick: [_DerivedDatasets(tick, ids)],
        job=job,
        idle_message="No input has changed.",
    )


def sinks_sensor(root: Path, sinks: list[tuple[str, str]], job: Any) -> dg.SensorDefinition:
    """`sinks` has each sink's dataset id and name."""
    return define_sensor(
        root,
        "sinks",
        "Pushes each sink whose dataset has changed.",
        lambda tick: [_Sinks(tick, sinks)],
        job=job,
        idle_message="No sink is behind its dataset.",
    )


class _DerivedDatasets(Visitor):
    """Asks for a run of each derived dataset whose inputs have changed, upstream datasets first."""

    name = "derived"

    def __init__(self, tick: Tick, ids: list[str]) -> None:
        self._tick = tick
        datasets = []
        for dataset_id in ids:
            with tick.errors.isolating(dataset_id):
                datasets.append(tick.project.dataset(dataset_id))
        watching = in_dependency_order(dataset for dataset in datasets if dataset.config.watches_inputs)
        self._datasets = {dataset.id: dataset for dataset in watching}
        self._about_to_change = self._datasets.keys() & active_tag_values(tick.instance, DATASET_TAG)

    def keys(self) -> Iterable[str]:
        return self._datasets

    def visit(self, key: str, state: SensorState) -> SensorState | RunNeeded:
        dataset = self._datasets[key]
        if self._about_to_change & {key, *(upstream.id for upstream in dataset.inputs)}:
            self._about_to_change.add(key)  # it runs once, after all of its inputs have run
            return state
        external_versions = external_asset_versions(dataset, self._tick.instance)
        fingerprint = _inputs_fingerprint(dataset, external_versions)
        if state.is_current(fingerprint, self._tick.now):
            return state
        status = api.automation.upstream_status(dataset)
        if not status.is_due(external_versions):
            return self._tick.up_to_date(fingerprint)
        has_been_tried = fingerprint == state.fingerprint and state.attempts > 0
        if has_been_tried and (status.stale_message or _would_fail_again(dataset, state.attempts)):
            return state
        self._about_to_change.add(key)
        return RunNeeded(fingerprint, dg.AssetKey(key), load_tags(key, "inputs"))


def _inputs_fingerprint(dataset: DatasetSpec, external_versions: dict[str, str]) -> str:
    """Changes with the dataset's settings, its inputs, and the datasets that its checks refer to."""
    project = dataset.project
    referenced = {check.referenced_dataset.lower() for check in dataset.config.checks if check.references}
    ids = [upstream.id for upstream in dataset.inputs]
    ids += [dataset_id for dataset_id in project.ids if dataset_id.lower() in referenced]
    changes = [ReportStore(project.lake / dataset_id).latest_change_id() for dataset_id in ids]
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


class _Sinks(Visitor):
    """Asks for a push of each watching sink that is behind its dataset. A key is `dataset.sink`."""

    name = "sinks"

    def __init__(self, tick: Tick, sinks: list[tuple[str, str]]) -> None:
        self._tick = tick
        self._sinks = {f"{dataset_id}.{name}": (dataset_id, name) for dataset_id, name in sinks}
        self._busy_keys = active_tag_values(tick.instance, SINK_TAG)

    def keys(self) -> Iterable[str]:
        return self._sinks

    def visit(self, key: str, state: SensorState) -> SensorState | RunNeeded:
        if key in self._busy_keys:
            return state
        dataset_id, name = self._sinks[key]
        target = SinkTarget(self._tick.project.dataset(dataset_id), name)
        table_folder = target.dataset.table_folder
        latest_change = ReportStore(table_folder).latest_change_id()
        fingerprint = fingerprint_of(latest_change, target.settings_fingerprint, target.sink.model_dump_json())
        if state.is_current(fingerprint, self._tick.now):
            return state
        if target.sink.watch and target.is_behind(Snapshot(table_folder)):
            return RunNeeded(fingerprint, sink_key(dataset_id, name), {SINK_TAG: key})
        return self._tick.up_to_date(fingerprint)
