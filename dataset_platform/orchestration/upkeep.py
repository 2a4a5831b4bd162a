"""Jobs to undo, back up, roll back and delete batches from the launchpad, and the daily maintenance."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.project import Declaration, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle import backups, going_back
from dataset_platform.lifecycle.change import Change, carry_out
from dataset_platform.loading.privacy import words
from dataset_platform.loading.request import Request
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.retries import NO_RETRIES
from dataset_platform.orchestration.runs import trigger_of
from dataset_platform.store.delta_log import versions
from dataset_platform.store.history import History


def upkeep_jobs(root: Path, ids: list[str]) -> list[dg.JobDefinition]:
    dataset = dg.Field(dg.Enum("DatasetId", [dg.EnumValue(dataset_id) for dataset_id in ids]))

    def job(name: str, description: str, options: dict[str, Any], change: Callable[..., Change]) -> dg.JobDefinition:
        @dg.op(name=f"dsp_{name}", config_schema={"dataset": dataset, **options})
        def step(context: dg.OpExecutionContext) -> None:
            try:
                chosen = ProjectConfig(root).dataset(context.op_config["dataset"])
                errors = _carry_out(context, chosen, change(*(context.op_config[option] for option in options)))
            except PlatformError as error:
                errors = [str(error)]
            if errors:
                raise dg.Failure(" ".join(errors))

        return _job_of(step, f"dataset_{name}", description)

    return [
        job("undo", "Takes back a dataset's latest change.", {}, going_back.undo),
        job("backup", "Copies a dataset's table under a name.", {"name": str}, backups.create_backup),
        job("rollback", "Makes a dataset's table what a backup holds.", {"name": str}, going_back.rollback),
        job("delete_batches", "Deletes batches of a dataset.", {"batches": [int]}, going_back.delete_batches),
    ]


def maintenance_schedule(root: Path, timezone: str) -> dg.ScheduleDefinition:
    @dg.op(name="dsp_maintain")
    def step(context: dg.OpExecutionContext) -> None:
        from dataset_platform.lifecycle import maintenance

        datasets, invalid = ProjectConfig(root).datasets()
        errors = [f"{dataset_id}: its YAML is wrong." for dataset_id in invalid]
        for dataset in datasets:
            if versions(dataset.table_folder):
                errors += [f"{dataset.id}: {error}" for error in _carry_out(context, dataset, maintenance.maintain())]
        if errors:
            raise dg.Failure(" ".join(errors))

    return dg.ScheduleDefinition(
        name="daily_maintenance",
        job=_job_of(step, "maintain_datasets", "Applies retention, compacts tables and cleans up."),
        cron_schedule="30 3 * * *",
        execution_timezone=timezone,
        default_status=dg.DefaultScheduleStatus.RUNNING,
    )


def _job_of(step: dg.OpDefinition, name: str, description: str) -> dg.JobDefinition:
    """It is never retried: a second undo would take back another change."""
    return dg.GraphDefinition(name, node_defs=[step]).to_job(
        description=description, executor_def=dg.in_process_executor, tags=NO_RETRIES
    )


def _carry_out(context: dg.OpExecutionContext, dataset: Declaration, change: Change) -> list[str]:
    report = carry_out(dataset, Request(trigger_of(context.run)), change)
    for note in report.all_notes():
        context.log.info(f"{dataset.id}: {words(dataset, note)}")
    if report.is_news:
        context.log_event(metadata.event_of(dataset, report))
    History(dataset.table_folder).mark_announced(report.id)
    return [words(dataset, error) for error in report.errors]
