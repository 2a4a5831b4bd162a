"""Masking in place: jobs to mask and to roll back, and an asset for each connection that shows what befell it."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.automations import overwritable_connections
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.masking_in_place.jobs import MaskingJobStore
from dataset_platform.masking_in_place.reports import MaskingReport, MaskingReportStore
from dataset_platform.orchestration.isolation import ErrorCollector, guarded_step, output_discarded
from dataset_platform.orchestration.metadata import markdown_text
from dataset_platform.orchestration.runs import NO_RETRIES, choice_field, trigger_of
from dataset_platform.orchestration.sensors.runner import platform_sensor
from dataset_platform.store.reports.report import Trigger

GROUP = "masked_in_place"


def masking_definitions(project: ProjectConfig) -> dg.Definitions:
    try:
        platform = project.platform
    except InvalidConfig:
        return dg.Definitions()
    names = overwritable_connections(platform)
    if not names:
        return dg.Definitions()
    shared = {
        "connection": choice_field("OverwrittenConnection", names),
        "mode": dg.Field(dg.Enum("OverwriteMode", list(map(dg.EnumValue, ("update", "merge")))), is_required=False),
        "moved": dg.Field(bool, False),
    }
    to_mask = {"rule": choice_field("MaskingRule", list(platform.masking)), "tables": dg.Field([str], [])}
    to_mask |= {"backup": dg.Field(bool, True), "new": dg.Field(bool, False)}
    to_roll_back = {"name": dg.Field(str), "keep_changes": dg.Field(bool, False)}
    root, about = project.root, "The tables of this connection that masking rules overwrite, and their restores."
    return dg.Definitions(
        assets=[
            dg.AssetSpec([GROUP, name], description=about, group_name=GROUP, tags={"sensitivity": "restricted"})
            for name in names
        ],
        jobs=[
            _job(root, "mask", "Masks a database's tables in place, or goes on with that.", shared | to_mask, _mask),
            _job(root, "rollback", "Restores a database's originals from a backup.", shared | to_roll_back, _roll_back),
        ],
        sensors=[_sensor(root, names)],
    )


def _mask(project: ProjectConfig, asked: dict[str, Any], by: Trigger, log: Callable[[str], None]) -> MaskingReport:
    from dataset_platform.masking_in_place import planning, run

    options: list[Any] = [asked.get(name) for name in ("tables", "mode", "backup", "new", "moved")]
    return run.mask(project, planning.MaskRequest(asked["connection"], asked["rule"], by, *options), log)


def _roll_back(project: ProjectConfig, asked: dict[str, Any], by: Trigger, log: Callable[[str], None]) -> MaskingReport:
    from dataset_platform.masking_in_place import rollback, run

    options: list[Any] = [asked.get(name) for name in ("mode", "keep_changes", "moved")]
    return run.roll_back(project, rollback.RollbackRequest(asked["connection"], asked["name"], by, *options), log)


def _job(
    root: Path, name: str, about: str, schema: dict[str, Any], work: Callable[..., MaskingReport]
) -> dg.JobDefinition:
    @dg.op(name=f"dsp_database_{name}", config_schema=schema, out={})
    @guarded_step
    def step(context: dg.OpExecutionContext) -> None:
        project = ProjectConfig(root)
        with output_discarded(keep_logging=True):  # its progress is logged
            run = work(project, context.op_config, trigger_of(context.run), context.log.info)
        context.log_event(_event_of(run))
        MaskingReportStore(MaskingJobStore(project, run.connection)).mark_announced(run)
        if run.errors:
            raise dg.Failure(" ".join(run.errors))

    graph = dg.GraphDefinition(f"database_{name}", node_defs=[step])
    return graph.to_job(description=about, executor_def=dg.in_process_executor, tags=NO_RETRIES)


def _sensor(root: Path, connections: list[str]) -> dg.SensorDefinition:
    description = "Shows the maskings in place and the restores that were made outside this Dagster."

    @platform_sensor(root, "outside_overwrites", description)
    def sensor(context: dg.SensorEvaluationContext, project: ProjectConfig) -> dg.SensorResult:
        shown, errors = 0, ErrorCollector()
        for name in connections:
            with errors.isolating(name):
                runs = MaskingReportStore(MaskingJobStore(project, name))
                for run in runs.unannounced():
                    own = context.instance.get_run_by_id(run.started_by.dagster_run or "")
                    if own and not own.is_finished and run.finished_at:
                        break
                    context.instance.report_runless_asset_event(_event_of(run))
                    runs.mark_announced(run)
                    shown += 1
        return dg.SensorResult(skip_reason="\n".join([f"Showed {shown} runs.", *errors.lines]))

    return sensor


def _event_of(run: MaskingReport) -> dg.AssetMaterialization | dg.AssetObservation:
    texts = {"action": run.action, "status": run.status, "started_by": str(run.started_by), "backup": run.backup}
    facts: dict[str, Any] = {name: dg.MetadataValue.text(text) for name, text in texts.items() if text}
    facts |= {f"rows_{name}": count for name, count in run.rows}
    facts["report"] = dg.MetadataValue.json(run.model_dump(mode="json"))
    has_written = run.action != "delete_backup" and run.status in ("success", "warning")
    event = dg.AssetMaterialization if has_written else dg.AssetObservation
    return event([GROUP, run.connection], markdown_text(run.summary), facts)
