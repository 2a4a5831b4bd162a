"""A project as Dagster definitions. Building them reads the YAML and nothing else."""

import warnings
from collections import defaultdict
from pathlib import Path
from typing import Any

import dagster as dg
from dagster import Definitions as Definitions

from dataset_platform.config.project import ID_PATTERN, DatasetSpec, ProjectConfig, find_project_root
from dataset_platform.orchestration.assets import asset_spec, dataset_asset, invalid_spec
from dataset_platform.orchestration.checks import check_specs
from dataset_platform.orchestration.jobs import lifecycle_jobs, maintenance_schedule
from dataset_platform.orchestration.masking_in_place import masking_definitions
from dataset_platform.orchestration.schedules import schedule_of, timing_name
from dataset_platform.orchestration.sensors.alerts import alerts_sensors
from dataset_platform.orchestration.sensors.files import connection_sensor, dropzone_sensor
from dataset_platform.orchestration.sensors.freshness import freshness_sensor
from dataset_platform.orchestration.sensors.inputs import inputs_sensor
from dataset_platform.orchestration.sensors.reports import reports_sensor
from dataset_platform.orchestration.sinks import sink_definitions


def build(path: Path) -> Definitions:
    project = ProjectConfig(find_project_root(path))
    root = project.root
    datasets, invalid = project.datasets()
    if not project.ids:
        return masking_definitions(project)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.BetaWarning)
        specs = [*map(asset_spec, datasets), *(invalid_spec(*item) for item in invalid.items())]
        checks = {dataset.id: check_specs(dataset) for dataset in datasets}
        assets = [dataset_asset(root, spec, checks.get(spec.key.path[-1], ())) for spec in specs]
    asset_of = dict(zip([*(dataset.id for dataset in datasets), *invalid], assets, strict=True))
    steps = {asset.op.name for asset in assets}

    # Datasets that start alike share a job: one for each makes a large project three times slower to load,
    # and with one for all, the UI would show every schedule on every asset.
    def job(name: str, ids: list[str]) -> Any:
        selection = [asset_of[dataset_id] for dataset_id in ids]
        while name in steps:  # as for a dataset called `derived`: Dagster would refuse all the definitions
            name += "_job"
        return dg.define_asset_job(
            name, selection, description="Loads what is new.", executor_def=dg.in_process_executor
        )

    watchers: dict[str, list[str]] = defaultdict(list)
    timings: dict[str, list[DatasetSpec]] = defaultdict(list)
    for dataset in datasets:
        if dataset.config.source.connection and dataset.config.watches_connection:
            watchers[dataset.config.source.connection].append(dataset.id)
        if dataset.config.schedule:
            timings[timing_name(dataset)].append(dataset)
    ids = list(filter(ID_PATTERN.fullmatch, project.ids))
    pulled = {dataset.id for dataset in datasets if not dataset.config.takes_files}
    has_dropzones = not datasets or project.platform.dropzones
    load_all = job("load_datasets", project.ids)
    watched = {name: job(f"load_from_{name}", group) for name, group in watchers.items()}
    timed = {name: job(f"load_at_{name}", [dataset.id for dataset in group]) for name, group in timings.items()}
    derived = [dataset.id for dataset in datasets if dataset.config.watches_inputs]
    following = [job("load_derived", derived)] if derived else []
    sinks, pushing, sink_sensors = sink_definitions(root, list(zip(datasets, specs, strict=False)))
    definitions = Definitions(
        assets=[*assets, *sinks],
        jobs=[
            load_all,
            *watched.values(),
            *timed.values(),
            *following,
            *pushing,
            *(lifecycle_jobs(root, ids) if ids else ()),
        ],
        schedules=[
            *(schedule_of(dataset, timed[name]) for name, group in timings.items() for dataset in group),
            maintenance_schedule(root, project.platform.timezone if datasets else "UTC"),
        ],
        sensors=[
            *([dropzone_sensor(root, [each for each in ids if each not in pulled], load_all)] if has_dropzones else ()),
            *(connection_sensor(project, name, group, watched[name]) for name, group in watchers.items()),
            *(inputs_sensor(root, derived, each) for each in following),
            *sink_sensors,
            reports_sensor(root, ids),
            freshness_sensor(root, ids),
            *alerts_sensors(project, ids),
        ],
    )
    return Definitions.merge(definitions, masking_definitions(project))
