"""Jobs to undo, back up, roll back and delete batches from the launchpad, and the daily maintenance."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform.config.automations import MAINTENANCE_CRON, MAINTENANCE_SCHEDULE
from dataset_platform.config.project import Declaration, ProjectConfig
from dataset_platform.errors import PlatformError
from dataset_platform.lifecycle import backups, going_back
from dataset_platform.lifecycle.change import Change, carry_out
from dataset_platform.loading.privacy import words
from dataset_platform.loading.request import Request
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.isolation import ErrorCollector, guarded_step, output_withheld
from dataset_platform.orchestration.retries import NO_RETRIES
from dataset_platform.orchestration.runs import choice_field, trigger_of
from dataset_platform.orchestration.ticks import platform_schedule
from dataset_platform.store.delta_log import versions
from dataset_platform.store.history import History
from dataset_platform.store.report import Report


def upkeep_jobs(root: Path, ids: list[str]) -> list[dg.JobDefinition]:
    dataset = choice_field("DatasetId", ids)

    def job(name: str, description: str, options: dict[str, Any], change: Callable[..., Change]) -> dg.JobDefinition:
        @dg.op(name=f"dsp_{name}", config_schema={"dataset": dataset, **options}, out={})
        @guarded_step
        def step(context: dg.OpExecutionContext) -> None:
            chosen = ProjectConfig(root).dataset(context.op_config["dataset"])
            asked = change(*(context.op_config[option] for option in options))
            _run(context, chosen, partial(carry_out, chosen, change=asked))

        return _job_of(step, f"dataset_{name}", description)

    return [
        job("undo", "Takes back a dataset's latest change.", {}, going_back.undo),
        job("backup", "Copies a dataset's table under a name.", {"name": str}, backups.create_backup),
        job("rollback", "Makes a dataset's table what a backup holds.", {"name": str}, going_back.rollback),
        job("delete_batches", "Deletes batches of a dataset.", {"batches": [int]}, going_back.delete_batches),
    ]


def maintenance_schedule(root: Path, timezone: str) -> dg.ScheduleDefinition:
    @dg.op(name="dsp_maintain", out={})
    @guarded_step
    def step(context: dg.OpExecutionContext) -> None:
        from dataset_platform.delivery import erasure
        from dataset_platform.delivery.overwriting.jobs import restrict_backups

        project, errors = ProjectConfig(root), ErrorCollector()
        with errors.isolating("The backups of masking in place"):
            restrict_backups(project)
        for dataset_id in project.ids:
            with errors.isolating(dataset_id):
                dataset = project.dataset(dataset_id)
                if versions(dataset.table_folder):
                    _run(context, dataset, partial(erasure.maintain, dataset))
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


def _run(context: dg.OpExecutionContext, dataset: Declaration, work: Callable[[Request], Report]) -> None:
    with output_withheld(dataset):
        report = work(Request(trigger_of(context.run)))
    for note in report.all_notes():
        context.log.info(f"{dataset.id}: {words(dataset, note)}")
    if report.is_news:
        context.log_event(metadata.event_of(dataset, report))
    History(dataset.table_folder).mark_announced(report.id)
    if report.errors:
        raise PlatformError(" ".join(words(dataset, error) for error in report.errors))
