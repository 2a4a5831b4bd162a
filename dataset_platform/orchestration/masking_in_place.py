"""Masking in place: a job to mask, a job to roll back, and an asset for each connection that shows their reports."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform import api
from dataset_platform.api.project_cache import ProjectCache
from dataset_platform.config.automations import overwritable_connections
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.errors import PlatformError, with_advice
from dataset_platform.masking_in_place.reports import MaskingReport, MaskingReportStore
from dataset_platform.orchestration.isolation import guarded_step, output_discarded
from dataset_platform.orchestration.jobs import single_step_job
from dataset_platform.orchestration.metadata import MASKING_GROUP, masking_event
from dataset_platform.orchestration.redacted_report import LAUNCHPAD_WORDING
from dataset_platform.orchestration.runs import caller_of, choice_field, environment_tags, project_of_step
from dataset_platform.orchestration.sensors.reports import masking_reports_sensor


def masking_definitions(projects: ProjectCache, project: ProjectConfig) -> dg.Definitions:
    """Empty unless a connection allows its tables to be overwritten."""
    try:
        platform = project.platform
    except InvalidConfig:
        return dg.Definitions()
    connections = overwritable_connections(platform)
    if not connections:
        return dg.Definitions()
    common_options = {
        "connection": choice_field("OverwrittenConnection", connections),
        "mode": dg.Field(dg.Enum("OverwriteMode", [dg.EnumValue("update"), dg.EnumValue("merge")]), is_required=False),
        "moved": dg.Field(bool, False),
    }
    mask_options = common_options | {
        "rule": choice_field("MaskingRule", list(platform.masking)),
        "tables": dg.Field([str], []),
        "backup": dg.Field(bool, True),
        "new": dg.Field(bool, False),
    }
    rollback_options = common_options | {"name": dg.Field(str), "keep_changes": dg.Field(bool, False)}
    root = project.root
    return dg.Definitions(
        assets=[_connection_spec(connection) for connection in connections],
        jobs=[
            _job(root, "mask", "Masks a database's tables in place, or resumes that.", mask_options, api.masking.mask),
            _job(root, "rollback", "Restores a database's original values from a backup.", rollback_options, _rollback),
        ],
        sensors=[masking_reports_sensor(projects, connections)],
    )


def _connection_spec(connection: str) -> dg.AssetSpec:
    return dg.AssetSpec(
        [MASKING_GROUP, connection],
        description="The tables of this connection that masking rules overwrite, and their restores.",
        group_name=MASKING_GROUP,
        tags={"sensitivity": "restricted"},
    )


def _rollback(project: ProjectConfig, caller: api.Caller, *, name: str, **options: Any) -> MaskingReport:
    return api.masking.rollback(project, caller, backup_name=name, **options)


def _job(
    root: Path, name: str, description: str, options: dict[str, Any], operation: Callable[..., MaskingReport]
) -> dg.JobDefinition:
    """A job that passes the launchpad's `options` to `operation`, by name."""

    @dg.op(name=f"dsp_database_{name}", config_schema=options, out={}, tags=environment_tags(root))
    @guarded_step
    def step(context: dg.OpExecutionContext) -> None:
        project = project_of_step(root, context)
        caller = replace(caller_of(context.run), confirm=context.log.info)  # logs the plan, and asks nobody
        try:
            with output_discarded(keep_logging=True):
                report = operation(project, caller, **context.op_config)
        except PlatformError as error:
            raise dg.Failure(with_advice(error.reason, error.advice, LAUNCHPAD_WORDING)) from None
        context.log_event(masking_event(report))
        MaskingReportStore(project, report.connection).mark_published(report.id)
        if report.errors:
            raise dg.Failure(" ".join(report.errors))

    return single_step_job(step, f"database_{name}", description)
