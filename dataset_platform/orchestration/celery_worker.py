"""The Celery app of a worker: `celery --app dataset_platform.orchestration.celery_worker worker`."""

import os
import signal
import threading
from contextlib import suppress
from typing import Any

import dagster_postgres  # noqa: F401  # once, and not in the process of each run
from celery import signals
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import unpack_value
from dagster_celery.make_app import make_app
from dagster_celery.tasks import create_execute_job_task
from redis import RedisError

from dataset_platform.orchestration.celery_launcher import HEARTBEAT_SECONDS, HEARTBEAT_TIMEOUT_SECONDS, heartbeat_key

app = make_app({"broker": os.environ["DSP_REDIS_URL"], "backend": os.environ["DSP_REDIS_URL"]})  # type: ignore[no-untyped-call]
app.conf.update(
    task_default_queue="dagster",
    # A process for each run: it reads the project again, and gives its memory back.
    worker_max_tasks_per_child=1,
    worker_proc_alive_timeout=60,
    # A run that a busy worker had reserved would wait behind its loads, or die with it.
    worker_disable_prefetch=True,
    worker_prefetch_multiplier=1,
    broker_transport_options={"visibility_timeout": 60},
    broker_connection_max_retries=None,
    redis_socket_timeout=10,
    redis_socket_connect_timeout=10,
)
create_execute_job_task(app)
_run_ended = threading.Event()
_previous_signal_handlers: dict[int, Any] = {}


def _on_run_start(kwargs: dict[str, Any], **_: Any) -> None:
    """Start the run's heartbeat, and let a cancellation end the run in good order."""
    run_id = unpack_value(kwargs["execute_job_args_packed"], ExecuteRunArgs).run_id
    redis = app.backend.client

    def beat() -> None:
        with suppress(RedisError):
            redis.set(heartbeat_key(run_id), 1, ex=HEARTBEAT_TIMEOUT_SECONDS)

    def keep_beating() -> None:
        while not _run_ended.wait(HEARTBEAT_SECONDS):
            beat()

    beat()
    threading.Thread(target=keep_beating, daemon=True).start()
    # Celery cancels with SIGTERM, and Dagster ends a run in good order on SIGINT.
    _previous_signal_handlers[signal.SIGINT] = signal.signal(signal.SIGINT, signal.default_int_handler)
    _previous_signal_handlers[signal.SIGTERM] = signal.signal(
        signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT)
    )


def _on_run_end(**_: Any) -> None:
    _run_ended.set()
    for number, handler in _previous_signal_handlers.items():
        signal.signal(number, handler)


signals.task_prerun.connect(_on_run_start)
signals.task_postrun.connect(_on_run_end)
