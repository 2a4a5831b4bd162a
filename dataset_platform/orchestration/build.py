"""Builds a project's Dagster definitions. It reads the YAML and nothing else."""

import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import dagster as dg
from dagster import Definitions as Definitions  # for the signature of `build_definitions`

from dataset_platform import log
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.project import (
    ID_PATTERN,
    DatasetSpec,
    ProjectConfig,
    find_project_root,
    in_dependency_order,
)
from dataset_platform.orchestration.asset_specs import asset_spec, invalid_dataset_spec
from dataset_platform.orchestration.assets import dataset_asset
from dataset_platform.orchestration.checks import check_specs
from dataset_platform.orchestration.jobs import lifecycle_jobs
from dataset_platform.orchestration.masking_in_place import masking_definitions
from dataset_platform.orchestration.schedules import maintenance_schedule, refresh_schedules, timing_name
from dataset_platform.orchestration.sensors.alerts import alerts_sensor, needs_alerts_sensor
from dataset_platform.orchestration.sensors.downstream import inputs_sensor
from dataset_platform.orchestration.sensors.files import connection_sensor, dropzone_sensor
from dataset_platform.orchestration.sensors.freshness import freshness_sensor
from dataset_platform.orchestration.sensors.reports import reports_sensor
from dataset_platform.orchestration.sensors.takeover import takeover_sensor
from dataset_platform.orchestration.sinks import sink_definitions


def build(path: Path) -> dg.Definitions:
    """A dataset whose YAML is wrong becomes an asset that shows its mistakes, and takes no other down with it."""
    log.configure()
    root = find_project_root(path)
    project = ProjectConfig(root)
    projects = ProjectCache(root)  # for the sensors, which follow edits of the YAML
    datasets, invalid = project.datasets()
    if not project.ids:
        return masking_definitions(projects, project)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)
        specs = {dataset.id: asset_spec(dataset) for dataset in datasets}
        assets = {
            dataset.id: dataset_asset(project.root, specs[dataset.id], check_specs(dataset)) for dataset in datasets
        }
        for dataset_id, error in invalid.items():
            assets[dataset_id] = dataset_asset(project.root, invalid_dataset_spec(dataset_id, error))
    return dg.Definitions.merge(
        _load_definitions(projects, project, datasets, assets),
        sink_definitions(projects, datasets, specs),
        _lifecycle_definitions(projects, project, datasets),
        masking_definitions(projects, project),
    )


def _load_definitions(
    projects: ProjectCache, project: ProjectConfig, datasets: list[DatasetSpec], assets: dict[str, dg.AssetsDefinition]
) -> dg.Definitions:
    """The datasets' assets, with the jobs, schedules and sensors that load them.

    Datasets that start in the same way share a job. With a job for each, a large project loads three times slower.
    With one for all, the UI shows every schedule on every asset.
    """
    step_names = {asset.op.name for asset in assets.values()}
    jobs, schedules, sensors = [], [], []

    def add_job(name: str, ids: Iterable[str]) -> Any:
        while name in step_names:  # as with a dataset called `derived`: Dagster would refuse all the definitions
            name += "_job"
        selection = [assets[dataset_id] for dataset_id in ids]
        job = dg.define_asset_job(
            name, selection, description="Loads what is new.", executor_def=dg.in_process_executor
        )
        jobs.append(job)
        return job

    load_all = add_job("load_datasets", project.ids)
    sensors.append(takeover_sensor(projects, _usable_ids(project), load_all))
    if not datasets or project.platform.dropzones:  # without a valid dataset, platform.yaml itself may be wrong
        without_files = {dataset.id for dataset in datasets if not dataset.config.takes_files}
        ids = [dataset_id for dataset_id in _usable_ids(project) if dataset_id not in without_files]
        sensors.append(dropzone_sensor(projects, ids, load_all))

    ids_by_connection: dict[str, list[str]] = defaultdict(list)
    datasets_by_timing: dict[str, list[DatasetSpec]] = defaultdict(list)
    for dataset in datasets:
        if dataset.config.source.connection and dataset.config.watches_connection:
            ids_by_connection[dataset.config.source.connection].append(dataset.id)
        if dataset.config.schedule:
            datasets_by_timing[timing_name(dataset)].append(dataset)
    for connection, ids in ids_by_connection.items():
        sensors.append(connection_sensor(projects, project, connection, ids, add_job(f"load_from_{connection}", ids)))
    for timing, scheduled in datasets_by_timing.items():
        schedules += refresh_schedules(scheduled, add_job(f"load_{timing}", [dataset.id for dataset in scheduled]))

    derived_ids = [dataset.id for dataset in datasets if dataset.config.watches_inputs]
    if derived_ids:
        sensors.append(inputs_sensor(projects, derived_ids, add_job("load_derived", derived_ids)))
    return dg.Definitions(assets=list(assets.values()), jobs=jobs, schedules=schedules, sensors=sensors)


def _lifecycle_definitions(
    projects: ProjectCache, project: ProjectConfig, datasets: list[DatasetSpec]
) -> dg.Definitions:
    """What looks after the tables between loads: undo and backups, maintenance, freshness, reports and alerts."""
    ids = _usable_ids(project)
    # Dagster marks an asset as out of date if it hears of an input's load after the asset's own.
    inputs_first = list(dict.fromkeys([*(dataset.id for dataset in in_dependency_order(datasets)), *ids]))
    sensors = [reports_sensor(projects, inputs_first), freshness_sensor(projects, ids)]
    if needs_alerts_sensor(project):
        sensors.append(alerts_sensor(projects, ids))
    return dg.Definitions(
        jobs=lifecycle_jobs(project.root, ids) if ids else [],
        schedules=[maintenance_schedule(project.root, project.platform.timezone if datasets else "UTC")],
        sensors=sensors,
    )


def _usable_ids(project: ProjectConfig) -> list[str]:
    """The ids of all datasets, invalid ones included, but for files whose name is no id."""
    return [dataset_id for dataset_id in project.ids if ID_PATTERN.fullmatch(dataset_id)]
