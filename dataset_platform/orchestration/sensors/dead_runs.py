"""Ends runs whose process is gone, as after a reboot.

Dagster's default launcher cannot tell, so such a run would hold its dataset's pool and keep the sensors waiting.
"""

import dagster as dg

from dataset_platform.orchestration.runs import DATASET_TAG, SINK_TAG, dataset_of_step, fail_run, runs_with_status
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor
from dataset_platform.store.reports.report_store import ReportStore

IDLE_TIMEOUT_SECONDS = 60


def dead_run_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Fails each run that Dagster takes for running although nothing works on it."""
    # Our Celery launcher can tell a dead worker. Run monitoring asks it about every run but a starting one.
    worker_has_died = getattr(tick.instance.run_launcher, "worker_has_died", None)
    if worker_has_died:
        statuses = [dg.DagsterRunStatus.STARTING]
    else:
        statuses = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    runs = {f"Run {run.run_id}": run for run in runs_with_status(tick.instance, statuses)}

    def visit(key: str, state: SensorState) -> SensorState:
        run = runs[key]
        if worker_has_died:
            if worker_has_died(run):
                fail_run(tick.instance, run, "The run's worker died before the run started.")
        elif _process_is_gone(tick, run, ids):
            fail_run(tick.instance, run, "The run's process is gone.")
        return state

    return Visitor("dead_runs", list(runs), visit)


def _process_is_gone(tick: Tick, run: dg.DagsterRun, ids: list[str]) -> bool:
    events = tick.instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    if not events or tick.now - events[0].timestamp < IDLE_TIMEOUT_SECONDS:
        return False
    steps = tick.instance.get_run_step_stats(run.run_id)
    dataset_ids = [dataset_of_step(step.step_key) or "" for step in steps if step.end_time is None]
    if not dataset_ids:
        dataset_ids = [run.tags.get(DATASET_TAG) or run.tags.get(SINK_TAG, "").partition(".")[0]]
    if not set(dataset_ids) <= set(ids):  # it is busy with an asset that is not ours, which may well be alive
        return False
    return not any(_is_active(tick, dataset_id, run) for dataset_id in dataset_ids)


def _is_active(tick: Tick, dataset_id: str, run: dg.DagsterRun) -> bool:
    """Whether a load is running, which the run may be waiting for, or the run's own load has only just ended."""
    store = ReportStore(tick.project.lake / dataset_id)
    if store.is_running():
        return True
    for report in store.reports(20):
        if report.started_by.dagster_run == run.run_id:
            ended_at = report.finished_at
            return ended_at is not None and tick.now - ended_at.timestamp() < IDLE_TIMEOUT_SECONDS
    return False
