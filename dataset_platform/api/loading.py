"""A load with what follows it, as Dagster, `dsp` and Python run it."""

from contextlib import suppress

from dataset_platform.alerts.after_load import alert_after
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import PlatformError
from dataset_platform.loading.request import LoadRequest
from dataset_platform.loading.run import load
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore


def load_and_follow_up(dataset: DatasetSpec, request: LoadRequest) -> Report:
    report = load(dataset, request)
    if dataset.inputs:
        from dataset_platform.lifecycle.processed_batches import expire_processed_inputs

        expire_processed_inputs(dataset, request)
    with suppress(OSError, PlatformError):  # the checkpoint is only a cache
        if ReportStore(dataset.table_folder).is_problem_cache_due():
            from dataset_platform.catalog.status.report_summary import write_summary_checkpoint

            write_summary_checkpoint(dataset.table_folder)
    if not request.started_by.dagster_run:  # its sensor knows whether the run will be retried
        alert_after(dataset)
    return report
