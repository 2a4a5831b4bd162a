"""One asset for each sink, downstream of its dataset. Materializing it pushes what is new."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform import api
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.project import DatasetSpec
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.isolation import guarded_step, output_withheld
from dataset_platform.orchestration.redacted_report import use_launchpad_advice
from dataset_platform.orchestration.runs import caller_of, environment_tags, project_of_step, push_step_name, sink_key
from dataset_platform.orchestration.sensors.downstream import sinks_sensor
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.sinks.target import SinkTarget
from dataset_platform.store.reports.report_store import ReportStore


class PushOptions(dg.Config):
    """The options of a push in Dagster's launchpad."""

    full: bool = False
    """Empty the sink's table and send everything again. Rows that the dataset no longer has are removed."""
    force: bool = False
    """Go on with a table that is stale."""


def sink_definitions(
    projects: ProjectCache, datasets: list[DatasetSpec], specs: dict[str, dg.AssetSpec]
) -> dg.Definitions:
    """The sinks' assets, their job and their sensor. `specs` has each dataset's asset spec, by id."""
    targets = [SinkTarget(dataset, name) for dataset in datasets for name in dataset.config.sinks]
    if not targets:
        return dg.Definitions()
    assets = [_sink_asset(target.dataset.project.root, target, specs[target.dataset.id]) for target in targets]
    job = dg.define_asset_job(
        "push_sinks", assets, description="Sends what is new.", executor_def=dg.in_process_executor
    )
    if not targets[0].dataset.project.environment.allows("sinks"):
        return dg.Definitions(assets=assets, jobs=[job])
    sensor = sinks_sensor(projects, [(target.dataset.id, target.name) for target in targets], job)
    return dg.Definitions(assets=assets, jobs=[job], sensors=[sensor])


def _sink_asset(root: Path, target: SinkTarget, upstream: dg.AssetSpec) -> dg.AssetsDefinition:
    dataset_id = target.dataset.id
    sink_name = target.name
    step_name = push_step_name(dataset_id, sink_name)
    spec = dg.AssetSpec(
        sink_key(dataset_id, sink_name),
        deps=[upstream.key],
        group_name=upstream.group_name,
        owners=upstream.owners,
        kinds={"sql"},
        tags={"mode": target.sink.mode},
        metadata={
            "connection": dg.MetadataValue.text(target.sink.connection),
            "table": dg.MetadataValue.text(target.table),
        },
    )

    @dg.multi_asset(name=step_name, specs=[spec], pool=f"dsp_{step_name}", op_tags=environment_tags(root))
    @guarded_step
    def asset(context: dg.AssetExecutionContext, config: PushOptions) -> Iterator[Any]:
        dataset = project_of_step(root, context).dataset(dataset_id)
        with output_withheld(dataset):
            report = api.sending.push(dataset, caller_of(context.run), sink_name, full=config.full, force=config.force)
        use_launchpad_advice(report)
        for note in report.notes:
            context.log.info(redacted_text(dataset, note))
        if report.ok:
            yield dg.MaterializeResult(asset_key=spec.key, metadata=metadata.push_metadata(dataset, report))
        ReportStore(dataset.table_folder).mark_published(report.id)
        if not report.ok:
            raise metadata.step_failure(dataset, report)

    return asset
