import dagster as dg
import pytest
import yaml
from dagster._core.launcher import WorkerStatus
from dagster._core.test_utils import create_run_for_test
from dagster_celery.launcher import CeleryRunLauncher
from dagster_celery.tags import DAGSTER_CELERY_TASK_ID_TAG
from redis import Redis

from dataset_platform.orchestration.celery_launcher import heartbeat_key
from dataset_platform.orchestration.sensors.failed_runs import dead_run_visitor
from dataset_platform.orchestration.sensors.runner import Tick, run_tick
from dataset_platform_tests.deploy.stack import DEPLOY
from dataset_platform_tests.servers.processes import HOST, free_ports, program, running


@pytest.fixture
def instance(tmp_path, monkeypatch):
    (port,) = free_ports(1)
    monkeypatch.setenv("DSP_REDIS_URL", f"redis://{HOST}:{port}/0")
    settings = yaml.safe_load((DEPLOY / "dagster.yaml").read_text())
    overrides = {name: settings[name] for name in ("run_launcher", "telemetry")}
    with (
        running([program("redis-server"), "--bind", HOST, "--port", str(port)], tmp_path, Redis(HOST, port).ping),
        dg.DagsterInstance.local_temp(str(tmp_path), overrides=overrides) as instance,
    ):
        yield instance


def run_of(instance, task, status, is_taken, is_alive):
    run = create_run_for_test(instance, status=dg.DagsterRunStatus[status], tags={DAGSTER_CELERY_TASK_ID_TAG: task})
    backend = instance.run_launcher.celery.backend
    if is_taken:
        backend.store_result(task, None, "STARTED")
    if is_alive:
        backend.client.set(heartbeat_key(run.run_id), 1)
    return run


def test_a_dead_worker_is_noticed_where_dagsters_own_launcher_sees_it_running(instance):
    launcher = instance.run_launcher
    dead, alive = run_of(instance, "a", "STARTED", True, False), run_of(instance, "b", "STARTED", True, True)
    assert CeleryRunLauncher.check_run_worker_health(launcher, dead).status == WorkerStatus.RUNNING
    assert launcher.check_run_worker_health(dead).status == WorkerStatus.FAILED
    assert launcher.check_run_worker_health(alive).status == WorkerStatus.RUNNING


def test_of_starting_runs_only_that_of_a_dead_worker_is_ended(instance):
    cases = {"waiting": (False, False), "alive": (True, True), "dead": (True, False)}
    runs = {name: run_of(instance, name, "STARTING", *case) for name, case in cases.items()}
    tick = Tick(None, instance, 0, None, float("inf"))
    run_tick(tick, [dead_run_visitor(tick, [])], None, "")
    assert [name for name, run in runs.items() if instance.get_run_by_id(run.run_id).is_failure] == ["dead"]
