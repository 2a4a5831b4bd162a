"""Ends runs whose process is gone, as after a reboot.

Dagster's default launcher cannot tell, so such a run would hold its dataset's pool and keep the sensors waiting.
"""

import time

import dagster as dg

from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.runs import DATASET_TAG, SINK_TAG, dataset_of_step, runs_with_status
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report_store import ReportStore

IDLE_TIMEOUT_SECONDS = 60


def end_dead_runs(instance: dg.DagsterInstance, ids: list[str], lake: StoragePath, errors: ErrorCollector) -> None:
    if has_lost := getattr(instance.run_launcher, "has_lost", None):  # run monitoring sees to those that have started
        for run in runs_with_status(instance, [dg.DagsterRunStatus.STARTING]):
            with errors.isolating(f"Run {run.run_id}"):
                if has_lost(run):
                    end_run(instance, run, "The run's worker died before the run started.")
        return
    for run in runs_with_status(instance, [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]):
        with errors.isolating(f"Run {run.run_id}"):
            if _is_dead(instance, run, ids, lake):
                end_run(instance, run, "The run's process is gone.")


def _is_dead(instance: dg.DagsterInstance, run: dg.DagsterRun, ids: list[str], lake: StoragePath) -> bool:
    events = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    if not events or time.time() - events[0].timestamp < IDLE_TIMEOUT_SECONDS:
        return False
    open_steps = [step.step_key for step in instance.get_run_step_stats(run.run_id) if step.end_time is None]
    owners = [dataset_of_step(step) or "" for step in open_steps]
    if not set(ids) >= set(owners):
        return False  # it is busy with someone else's asset
    tagged = run.tags.get(DATASET_TAG) or run.tags.get(SINK_TAG, "").partition(".")[0]
    datasets = owners or [name for name in ids if name == tagged]
    return bool(datasets) and not any(
        _shows_life(ReportStore(lake / dataset_id), run.run_id) for dataset_id in datasets
    )


def end_run(instance: dg.DagsterInstance, run: dg.DagsterRun, reason: str) -> None:
    instance.report_run_failed(run, reason)
    instance.event_log_storage.free_concurrency_slots_for_run(run.run_id)


def _shows_life(history: ReportStore, run_id: str) -> bool:
    """A load is running, which may be what the run waits for, or the run's own load has only just ended."""
    if history.is_running():
        return True
    own = next((report for report in history.reports(most=20) if report.started_by.dagster_run == run_id), None)
    return bool(own and own.finished_at and time.time() - own.finished_at.timestamp() < IDLE_TIMEOUT_SECONDS)
