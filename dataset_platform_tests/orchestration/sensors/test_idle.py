import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import yaml

from dataset_platform.config.project import ProjectConfig
from dataset_platform.orchestration.sensors import runner
from dataset_platform.storage import change_detector
from dataset_platform.storage.object_store import ObjectStorage
from dataset_platform.store import activity, heartbeats
from dataset_platform_tests.alerts.alerting import OWNER, switch_on
from dataset_platform_tests.servers.s3 import storage_settings


def recording(method, keys):
    def record(storage, key, *arguments, **options):
        keys.append(key)
        return method(storage, key, *arguments, **options)

    return record


@pytest.fixture
def idle_daemon(dagster, monkeypatch):
    """Returns a function that ticks every sensor. Like a code server, it keeps its definitions between ticks."""
    monkeypatch.setattr(change_detector, "SETTLE_SECONDS", 0)  # until then, a file counts as changing
    monkeypatch.setattr(activity, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(runner, "RECHECK_SECONDS", 86400)

    def start():
        repository = dagster.definitions.get_repository_def()
        cursors = {}

        def tick_all():
            requests = []
            for sensor in repository.sensor_defs:
                cursor = cursors.get(sensor.name)
                result = sensor.evaluate_tick(
                    dg.build_sensor_context(dagster.instance, cursor, repository_def=repository)
                )
                cursors[sensor.name] = result.cursor
                requests += result.run_requests
            return requests

        assert tick_all() == tick_all() == tick_all() == []
        return tick_all

    return start


def test_idle_sensors_make_one_request_each_and_still_notice_a_load(project, dagster, s3, monkeypatch, idle_daemon):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    project.declare(checks=[{"freshness": "1d"}])
    project.other("e").declare(source={"type": "query", "sql": "select * from d"})
    project.loads("id\n1\n")
    project.other("e").refreshes()
    tick_all = idle_daemon()
    seen = []
    for name in ("stat", "read", "list_folder", "list_files", "write", "replace"):
        monkeypatch.setattr(ObjectStorage, name, recording(getattr(ObjectStorage, name), seen))
    assert tick_all() == []
    assert [key for key in seen if "_heartbeats" not in key] == ["lake/_activity"] * 3

    project.loads({"b.csv": "id\n2\n"})
    (request,) = tick_all()
    assert request.asset_selection == [dg.AssetKey("e")]
    assert [facts["dagster/row_count"] for facts in dagster.materializations()] == [1, 2]


@pytest.mark.slow
def test_an_edit_of_an_imported_module_runs_the_function_at_once(project, idle_daemon):
    project.write("rates.py", "RATE = 1")
    project.write("code.py", "import rates\ndef build(d): return d")
    project.loads("id\n1\n")
    project.other("e").declare(source={"type": "python", "function": "code.py:build", "inputs": ["d"]})
    project.other("e").refreshes()
    tick_all = idle_daemon()
    project.write("rates.py", "RATE = 2")
    assert [request.asset_selection for request in tick_all()] == [[dg.AssetKey("e")]]


@pytest.mark.slow
def test_a_dropped_table_is_built_again_at_once(project, s3, idle_daemon):
    project.write("platform.yaml", yaml.safe_dump(storage_settings(s3, "lake")))
    project.loads("id\n1\n")
    project.other("e").declare(source={"type": "query", "sql": "select * from d"})
    project.other("e").refreshes()
    tick_all = idle_daemon()
    project.dsp("drop", "e", "--yes")
    assert [request.asset_selection for request in tick_all()] == [[dg.AssetKey("e")]]


@pytest.mark.slow
def test_a_refresh_outside_dagster_that_finds_nothing_turns_a_failure_green_at_once(project, dagster, idle_daemon):
    project.declare(source={"connection": "inbox"}, schedule="@daily")
    tick_all = idle_daemon()
    project.inbox.rmdir()
    assert not dagster.run().success and not tick_all() and not dagster.check().passed
    project.inbox.mkdir()
    project.refreshes()
    tick_all()
    assert dagster.check().passed


@pytest.mark.slow
def test_a_missed_schedule_tick_is_an_alert_before_the_next_recheck(project, mail, idle_daemon, monkeypatch):
    switch_on(project, mail=mail.settings)
    project.declare(owner=OWNER, schedule="* * * * *")
    project.loads("id\n1\n")
    tick_all = idle_daemon()
    stopped_at = datetime.now(UTC) - timedelta(minutes=8)
    heartbeats.record_schedule_tick(ProjectConfig(project.root).lake, "refresh_d", "* * * * *", "UTC", stopped_at)
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 8 * 60)
    tick_all()
    (subject,) = mail.subjects()
    assert "stopped" in subject
