"""Jobs that change tables without loading: undo, backup, rollback, deleting batches, and maintenance."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import dagster as dg

from dataset_platform import api
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.orchestration import metadata
from dataset_platform.orchestration.isolation import guarded_step, isolating, output_withheld
from dataset_platform.orchestration.redacted_report import use_launchpad_advice
from dataset_platform.orchestration.runs import NO_RETRIES, caller_of, choice_field, environment_tags, project_of_step
from dataset_platform.privacy.redaction import redacted_text
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore

MAINTENANCE_DESCRIPTION = "Finishes open erasures, applies retention, compacts tables and cleans up."


def lifecycle_jobs(root: Path, ids: list[str]) -> list[dg.JobDefinition]:
    """The jobs `dataset_undo`, `dataset_backup`, `dataset_rollback` and `dataset_delete_batches`."""
    dataset_field = choice_field("DatasetId", ids)

    def job(name: str, description: str, operation: Callable[..., Report], /, **options: Any) -> dg.JobDefinition:
        """`options` has the types of the launchpad's options, in the order in which `operation` takes them."""

        @dg.op(
            name=f"dsp_{name}", config_schema={"dataset": dataset_field, **options}, out={}, tags=environment_tags(root)
        )
        @guarded_step
        def step(context: dg.OpExecutionContext) -> None:
            dataset = project_of_step(root, context).dataset(context.op_config["dataset"])
            arguments = [context.op_config[option] for option in options]
            with output_withheld(dataset):
                report = operation(dataset, caller_of(context.run), *arguments)
            _publish(context, dataset, report)

        return single_step_job(step, f"dataset_{name}", description)

    return [
        job("undo", "Undoes a dataset's latest change.", api.changes.undo),
        job("backup", "Backs up a dataset's table under a name.", api.changes.create_backup, name=str),
        job("rollback", "Restores a dataset's table from a backup.", api.changes.rollback, name=str),
        job("delete_batches", "Deletes batches of a dataset.", api.changes.delete_batches, batches=[int]),
    ]


def maintenance_job(root: Path) -> dg.JobDefinition:
    """Maintains every table. One that fails does not keep the others from their turn."""

    @dg.op(name="dsp_maintain", out={}, tags=environment_tags(root))
    @guarded_step
    def step(context: dg.OpExecutionContext) -> None:
        project = project_of_step(root, context)
        errors: list[str] = []
        with isolating("The backups of masking in place", errors):
            api.maintenance.maintain_project(project)
        with isolating("The replication slots", errors):
            for line in api.maintenance.release_replication_slots(project):
                context.log.warning(line)
        for dataset_id in project.ids:
            with isolating(dataset_id, errors):
                dataset = project.dataset(dataset_id)
                with output_withheld(dataset):
                    reports = api.maintenance.maintain_tables([dataset], caller_of(context.run))
                for report in reports:
                    _publish(context, dataset, report)
        if errors:
            raise dg.Failure("\n".join(errors))

    return single_step_job(step, "maintain_datasets", MAINTENANCE_DESCRIPTION)


def single_step_job(step: dg.OpDefinition, name: str, description: str) -> dg.JobDefinition:
    """A job that is never retried: a second undo, for example, would undo another change."""
    graph = dg.GraphDefinition(name, node_defs=[step])
    return graph.to_job(description=description, executor_def=dg.in_process_executor, tags=NO_RETRIES)


def _publish(context: dg.OpExecutionContext, dataset: DatasetSpec, report: Report) -> None:
    """Put the report on the run's log and the asset's timeline, and raise its errors."""
    use_launchpad_advice(report)
    for note in report.all_notes():
        context.log.info(f"{dataset.id}: {redacted_text(dataset, note)}")
    if report.is_notable:
        context.log_event(metadata.asset_event(dataset, report))
    ReportStore(dataset.table_folder).mark_published(report.id)
    if report.errors:
        raise PlatformError(" ".join(redacted_text(dataset, error) for error in report.errors))
