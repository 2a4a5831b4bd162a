import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.storage import change_detector
from dataset_platform.store import activity, heartbeats
from dataset_platform_tests.alerts.alerting import BAD, GOOD, OWNER, declare, switch_on
from dataset_platform_tests.dev import dev, eventually
from dataset_platform_tests.orchestration.conftest import Dagster


@pytest.fixture(autouse=True)
def owned(project, mail):
    switch_on(project, mail=mail.settings, dagster_url="https://dagster.example.com")
    declare(project)


def killed_run(dagster, **tags):
    run = dagster.instance.create_run_for_job(dagster.definitions.resolve_job_def("load_datasets"), tags=tags)
    dagster.instance.report_run_failed(run, "The run's process is gone.")
    return run


@pytest.mark.slow
def test_a_failed_run_is_one_alert_with_its_link_and_a_run_for_the_dropzone_does_not_end_it(project, dagster, mail):
    declare(project, source={"connection": "inbox"})
    project.inbox.rmdir()
    failed = dagster.run()
    project.drop("a.csv", GOOD)
    assert dagster.run(*dagster.tick()).success
    dagster.tick("alerts")
    dagster.tick("alerts")
    (alert,) = mail.take()
    assert alert.subject == "d: a load failed"
    assert f"https://dagster.example.com/runs/{failed.run_id}" in alert.body
    assert len(list(project.dataset.history())) == 2


def test_broken_yaml_is_an_alert_without_any_run(project, dagster, mail):
    project.loads(GOOD)
    dagster.tick("alerts")
    declare(project, nme="x")
    dagster.tick("alerts")
    dagster.tick("alerts")
    (alert,) = mail.take()
    assert "datasets/d.yaml:" in alert.body


def test_a_daemon_that_has_just_started_again_does_not_report_its_sensors_as_stopped(
    project, dagster, mail, monkeypatch
):
    platform = (project.root / "platform.yaml").read_text()
    project.write("platform.yaml", platform.replace("defaults:\n", f"defaults:\n  owner: {OWNER}\n"))
    lake, yesterday = ProjectConfig(project.root).lake, datetime.now(UTC) - timedelta(days=1)
    for name in ("alerts", "dropzones", "freshness"):
        heartbeats.record_sensor_tick(lake, name, 4, yesterday)
    sensor = dagster.definitions.resolve_sensor_def("alerts")

    def tick(last_tick_at):
        reference = dagster.instance.get_ref()
        sensor.evaluate_tick(dg.SensorEvaluationContext(reference, last_tick_completion_time=last_tick_at))

    tick(yesterday.timestamp())
    tick(time.time())
    assert mail.subjects() == []
    dagster.tick("dropzones")
    later = time.time() + 90
    monkeypatch.setattr(time, "time", lambda: later)
    tick(later)
    assert mail.subjects() == [f"Project {project.root.name}: sensor freshness has stopped"]


@pytest.mark.slow
def test_a_run_that_died_before_its_load_is_an_incident(project, dagster, mail):
    run = killed_run(dagster)
    dagster.tick("alerts")
    (alert,) = mail.take()
    assert "failed before its load could report" in alert.body and f"/runs/{run.run_id}" in alert.body
    assert "The run's process is gone." in next(iter(project.dataset.history())).errors[0].message
    dagster.cursors.clear()
    dagster.tick("alerts")
    assert [report.status for report in project.dataset.history()] == ["failure"]
    dagster.run()
    dagster.tick("alerts")
    assert mail.subjects() == ["d recovered: loads work again"]


@pytest.mark.slow
@pytest.mark.parametrize(("text", "is_known"), [(f"owner: {OWNER}\nnme: x", False), ("owner: [", True)])
def test_the_owner_hears_of_a_run_that_met_broken_yaml(project, dagster, mail, text, is_known):
    if is_known:
        project.loads(GOOD)
    project.declare(text)
    assert not dagster.run().success
    dagster.tick("alerts")
    (alert,) = mail.take()
    assert alert.to == OWNER
    assert "YAML is wrong" in alert.body and "datasets/d.yaml:" in alert.body


@pytest.mark.slow
def test_only_the_last_attempt_of_a_run_counts(project, tmp_path, mail):
    declare(project, source={"connection": "inbox"})
    project.inbox.rmdir()
    settings = {"telemetry": {"enabled": False}, "run_retries": {"enabled": True, "max_retries": 1}}
    with dg.DagsterInstance.local_temp(str(tmp_path), overrides=settings) as instance:
        dagster = Dagster(project, instance)
        killed_run(dagster)
        assert not dagster.run().success
        dagster.tick("alerts")
        assert mail.take() == []
        dagster.run(dg.RunRequest(asset_selection=[dg.AssetKey("d")], tags={"dagster/max_retries": "0"}))
        dagster.tick("alerts")
    assert mail.subjects() == ["d: a load failed"]


@pytest.mark.slow
def test_those_who_heard_of_a_check_hear_that_it_was_removed_although_nothing_loads(project, dagster, mail):
    declare(project, checks=[{"min_rows": 2, "severity": "warn"}])
    project.drop("a.csv", "n\n1\n")
    dagster.run()
    dagster.tick("alerts")
    assert mail.subjects() == ["d: check min_rows failed"]
    declare(project)
    dagster.tick("alerts"), dagster.tick("alerts")
    assert mail.subjects() == ["d: check min_rows was removed"]


def test_the_sensor_retries_a_send_and_reads_no_dataset_while_idle(project, dagster, mail, wait, monkeypatch):
    project.drop("a.csv", BAD)
    dagster.run()
    mail.refused = {OWNER}
    dagster.tick("alerts")
    mail.refused = set()
    wait(0.01)
    dagster.tick("alerts")
    assert mail.subjects() == ["d: a file was rejected"]
    monkeypatch.setattr(activity, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(change_detector, "SETTLE_SECONDS", 0)
    sensor, read = dagster.definitions.resolve_sensor_def("alerts"), []
    cursor = sensor(dg.build_sensor_context(dagster.instance)).cursor
    monkeypatch.setattr(ProjectConfig, "dataset", lambda _, dataset_id: read.append(dataset_id))
    assert sensor(dg.build_sensor_context(dagster.instance, cursor)).skip_reason.skip_message == "Sent 0 alerts."
    assert read == []


@pytest.mark.slow
def test_the_real_daemon_mails_the_owner_about_a_dropped_file_and_about_the_recovery(project, mail):
    project.drop("bad.csv", BAD)
    with dev(project.root) as (url, _):
        eventually(lambda: mail.mails)
        run = next(project.dataset.history()).started_by.dagster_run
        project.drop("bad.csv", GOOD)
        eventually(lambda: len(mail.mails) > 1)
    alert, recovery = mail.take()
    assert (alert.to, alert.subject) == (OWNER, "d: a file was rejected")
    assert "bad.csv, line 2, column n: a value" in alert.body and f"{url}/runs/{run}" in alert.body
    assert recovery.subject == "d recovered: files load again"


def test_a_run_that_changes_the_schema_is_one_alert(project, dagster, mail):
    project.loads("n,price\n1,5\n")
    project.drop("b.csv", "n,price,city\n2,5.25,Lyon\n")
    assert dagster.run().success
    dagster.tick("alerts")
    dagster.tick("alerts")
    (alert,) = mail.take()
    assert alert.subject == "d: its schema changed"
    assert "New columns: city (string)" in alert.body and "Widened columns: price (long to " in alert.body
