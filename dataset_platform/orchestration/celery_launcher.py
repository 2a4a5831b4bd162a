"""Dagster's Celery run launcher, made to notice a dead worker.

The stock one asks for the task's state, which stays STARTED for good when a worker is killed or its machine is lost.
Here each run's process keeps a key alive in Redis.
"""

import dagster as dg
from dagster._core.launcher import CheckRunHealthResult, WorkerStatus
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG

HEARTBEAT_SECONDS = 3
HEARTBEAT_TIMEOUT_SECONDS = 30
_NO_HEARTBEAT = f"The run's worker has sent no heartbeat for {HEARTBEAT_TIMEOUT_SECONDS} s."


def heartbeat_key(run_id: str) -> str:
    return f"dsp-pulse-{run_id}"


class WatchfulCeleryRunLauncher(CeleryRunLauncher):
    """Counts a run as alive only while its process renews a heartbeat in Redis."""

    def check_run_worker_health(self, run: dg.DagsterRun) -> CheckRunHealthResult:
        if self._has_heartbeat(run):
            return CheckRunHealthResult(WorkerStatus.RUNNING)
        return CheckRunHealthResult(WorkerStatus.FAILED, _NO_HEARTBEAT)

    def worker_has_died(self, run: dg.DagsterRun) -> bool:
        """Whether a worker took the run and died. Dagster does not ask that of a run that is still starting."""
        task = run.tags.get(DAGSTER_CELERY_TASK_ID_TAG)
        return bool(task) and self.celery.AsyncResult(task).state != "PENDING" and not self._has_heartbeat(run)

    def terminate(self, run_id: str) -> bool:
        """Mark the run as being cancelled first. Otherwise Dagster counts it as crashed, and retries it."""
        run = self._instance.get_run_by_id(run_id)
        if run is None or run.is_finished:
            return False
        if run.status != dg.DagsterRunStatus.CANCELING:
            self._instance.report_run_canceling(run)
        has_worker = self._has_heartbeat(run)
        if DAGSTER_CELERY_TASK_ID_TAG in run.tags:
            super().terminate(run_id)
        if not has_worker:
            self._instance.report_run_canceled(run)
        return True

    def _has_heartbeat(self, run: dg.DagsterRun) -> bool:
        return bool(self.celery.backend.client.exists(heartbeat_key(run.run_id)))
