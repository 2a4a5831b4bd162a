"""Jobs to undo, back up, roll back and delete batches from the launchpad, and the daily maintenance."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.automations import MAINTENANCE_CRON, MAINTENANCE_SCHEDULE
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle import backups, undo
from dataset_platform.lifecycle.change import TableChange, apply_change
from dataset_platform.loading.request import LoadRequest
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.isolation import ErrorCollector, guarded_step, output_withheld
from dataset_platform.orchestration.runs import NO_RETRIES, choice_field, trigger_of
from dataset_platform.orchestration.sensors.runner import platform_schedule
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.store.delta.delta_log import available_versions
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore


def lifecycle_jobs(root: Path, ids: list[str]) -> list[dg.JobDefinition]:
    dataset = choice_field("DatasetId", ids)

    def job(
        name: str, description: str, options: dict[str, Any], change: Callable[..., TableChange]
    ) -> dg.JobDefinition:
        @dg.op(name=f"dsp_{name}", config_schema={"dataset": dataset, **options}, out={})
        @guarded_step
        def step(context: dg.OpExecutionContext) -> None:
            chosen = ProjectConfig(root).dataset(context.op_config["dataset"])
            asked = change(*(context.op_config[option] for option in options))
            _run(context, chosen, partial(apply_change, chosen, change=asked))

        return _job_of(step, f"dataset_{name}", description)

    return [
        job("undo", "Takes back a dataset's latest change.", {}, undo.undo),
        job("backup", "Copies a dataset's table under a name.", {"name": str}, backups.create_backup),
        job("rollback", "Makes a dataset's table what a backup holds.", {"name": str}, undo.rollback),
        job("delete_batches", "Deletes batches of a dataset.", {"batches": [int]}, undo.delete_batches),
    ]


def maintenance_schedule(root: Path, timezone: str) -> dg.ScheduleDefinition:
    @dg.op(name="dsp_maintain", out={})
    @guarded_step
    def step(context: dg.OpExecutionContext) -> None:
        from dataset_platform.lifecycle.erasure import commands
        from dataset_platform.masking_in_place.jobs import make_backups_private

        project, errors = ProjectConfig(root), ErrorCollector()
        with errors.isolating("The backups of masking in place"):
            make_backups_private(project)
        for dataset_id in project.ids:
            with errors.isolating(dataset_id):
                dataset = project.dataset(dataset_id)
                if available_versions(dataset.table_folder):
                    _run(context, dataset, partial(commands.maintain, dataset))
        if errors.lines:
            raise dg.Failure("\n".join(errors.lines))

    description = "Finishes open erasures, applies retention, compacts tables and cleans up."
    job = _job_of(step, "maintain_datasets", description)

    @platform_schedule(root, MAINTENANCE_SCHEDULE, description, job, MAINTENANCE_CRON, timezone)
    def schedule(_context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
        return dg.RunRequest()

    return schedule


def _job_of(step: dg.OpDefinition, name: str, description: str) -> dg.JobDefinition:
    """It is never retried: a second undo would take back another change."""
    return dg.GraphDefinition(name, node_defs=[step]).to_job(
        description=description, executor_def=dg.in_process_executor, tags=NO_RETRIES
    )


def _run(context: dg.OpExecutionContext, dataset: DatasetSpec, work: Callable[[LoadRequest], Report]) -> None:
    with output_withheld(dataset):
        report = work(LoadRequest(trigger_of(context.run)))
    for note in report.all_notes():
        context.log.info(f"{dataset.id}: {redacted_text(dataset, note)}")
    if report.is_notable:
        context.log_event(metadata.asset_event(dataset, report))
    ReportStore(dataset.table_folder).mark_published(report.id)
    if report.errors:
        raise PlatformError(" ".join(redacted_text(dataset, error) for error in report.errors))
