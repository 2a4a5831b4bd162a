"""Keeps Dagster's automatic retry from repeating a rejection, or a load that committed before its worker died."""

import time

import dagster as dg

from dataset_platform.config.project import DatasetSpec
from dataset_platform.store.history import ReportStore

NO_RETRIES = {"dagster/max_retries": "0"}
_RETRY_TAG = "dagster/retry_number"


def forbid_retry(run: dg.DagsterRun, instance: dg.DagsterInstance) -> None:
    """Whatever dagster.yaml says. A retry would reject the same rows again, or find the file gone and end as green."""
    instance.add_run_tags(run.run_id, {"dagster/retry_on_asset_or_op_failure": "false"})


def earlier_attempt_committed(dataset: DatasetSpec, run: dg.DagsterRun, instance: dg.DagsterInstance) -> bool:
    """Whether an earlier attempt of this run changed the table. One that still seems to be alive is waited for."""
    attempts = set()
    attempt: dg.DagsterRun | None = run
    while attempt and _RETRY_TAG in attempt.tags and attempt.parent_run_id:
        attempts.add(attempt.parent_run_id)
        attempt = instance.get_run_by_id(attempt.parent_run_id)
    while attempts:
        recent = ReportStore(dataset.table_folder).reports(most=100)
        earlier = [report for report in recent if report.started_by.dagster_run in attempts and not report.sink]
        if all(report.status != "running" for report in earlier):
            return any(report.changed for report in earlier)
        time.sleep(2)
    return False
