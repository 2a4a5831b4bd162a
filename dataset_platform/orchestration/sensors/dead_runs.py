"""Ends runs whose process is gone, as after a reboot.

Dagster's default launcher cannot tell, so such a run would hold its dataset's pool and keep the sensors waiting.
"""

from collections.abc import Iterable

import dagster as dg

from dataset_platform.orchestration.runs import DATASET_TAG, SINK_TAG, dataset_of_step, fail_run, runs_with_status
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor
from dataset_platform.store.reports.report_store import ReportStore

IDLE_TIMEOUT_SECONDS = 60


class DeadRuns(Visitor):
    """Fails each run that Dagster takes for running although nothing works on it."""

    name = "dead_runs"

    def __init__(self, tick: Tick, ids: list[str]) -> None:
        self._tick = tick
        self._ids = ids
        # Our Celery launcher can tell a dead worker. Run monitoring asks it about every run but a starting one.
        self._worker_has_died = getattr(tick.instance.run_launcher, "worker_has_died", None)
        if self._worker_has_died:
            statuses = [dg.DagsterRunStatus.STARTING]
        else:
            statuses = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
        self._runs = {f"Run {run.run_id}": run for run in runs_with_status(tick.instance, statuses)}

    def keys(self) -> Iterable[str]:
        return self._runs

    def visit(self, key: str, state: SensorState) -> SensorState:
        run = self._runs[key]
        if self._worker_has_died:
            if self._worker_has_died(run):
                fail_run(self._tick.instance, run, "The run's worker died before the run started.")
        elif self._process_is_gone(run):
            fail_run(self._tick.instance, run, "The run's process is gone.")
        return state

    def _process_is_gone(self, run: dg.DagsterRun) -> bool:
        events = self._tick.instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
        if not events or self._tick.now - events[0].timestamp < IDLE_TIMEOUT_SECONDS:
            return False
        dataset_ids = self._datasets_in_progress(run)
        return bool(dataset_ids) and not any(self._is_active(dataset_id, run) for dataset_id in dataset_ids)

    def _datasets_in_progress(self, run: dg.DagsterRun) -> list[str]:
        """Empty if the run is busy with an asset that is not ours, since nothing tells whether that is alive."""
        steps = self._tick.instance.get_run_step_stats(run.run_id)
        dataset_ids = [dataset_of_step(step.step_key) or "" for step in steps if step.end_time is None]
        if not dataset_ids:
            dataset_ids = [run.tags.get(DATASET_TAG) or run.tags.get(SINK_TAG, "").partition(".")[0]]
        return dataset_ids if set(dataset_ids) <= set(self._ids) else []

    def _is_active(self, dataset_id: str, run: dg.DagsterRun) -> bool:
        """Whether a load is running, which the run may be waiting for, or the run's own load has only just ended."""
        store = ReportStore(self._tick.project.lake / dataset_id)
        if store.is_running():
            return True
        for report in store.reports(20):
            if report.started_by.dagster_run == run.run_id:
                ended_at = report.finished_at
                return ended_at is not None and self._tick.now - ended_at.timestamp() < IDLE_TIMEOUT_SECONDS
        return False
