"""Failures fail their runs, checks follow `dsp status`, and one dataset's trouble stops no other."""

import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from deltalake import DeltaTable

from dataset_platform.catalog.status.detectors import automation_problems
from dataset_platform.config.automations import automations_of
from dataset_platform.config.project import ProjectConfig
from dataset_platform.loading import file_loader
from dataset_platform.store import heartbeats
from dataset_platform.store.audit import read_audit_events
from dataset_platform_tests.orchestration.conftest import Dagster


def rows(count):
    return "id\n" + "".join(f"{number}\n" for number in range(count))


@pytest.fixture
def retrying(project, tmp_path):
    """An instance that retries every failed run, as Dagster does by default once retries are on."""
    (tmp_path / "retrying").mkdir()
    settings = {"telemetry": {"enabled": False}, "run_retries": {"enabled": True, "max_retries": 3}}
    with dg.DagsterInstance.local_temp(str(tmp_path / "retrying"), overrides=settings) as instance:
        yield Dagster(project, instance)


def will_retry(dagster, result):
    return dagster.instance.get_run_by_id(result.run_id).tags["dagster/will_retry"] == "true"


def requests_in_a_day(dagster, monkeypatch):
    later = time.time() + 86_400
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: later)
        return dagster.tick_all()


@pytest.mark.slow
@pytest.mark.parametrize(("place", "source"), [("dropzones/d", {}), ("inbox", {"connection": "inbox"})])
def test_a_rejected_file_fails_its_run_and_is_not_tried_again(project, retrying, monkeypatch, place, source):
    project.declare(source=source)
    project.write(f"{place}/a.csv", "id,v\n1\n")
    result = retrying.run(*retrying.tick_all())
    assert "a.csv, line 2: has 1 field" in result.failure_data_for_node("load_d").error.message
    assert not will_retry(retrying, result)
    assert requests_in_a_day(retrying, monkeypatch) == []


@pytest.mark.slow
def test_a_rejected_derived_result_waits_for_its_inputs_whatever_else_is_reported(project, retrying, monkeypatch):
    project.other("a").declare()
    project.other("a").loads("id\n1\n")
    source = {"type": "query", "sql": "select * from a"}
    project.declare(source=source, checks=[{"column": "id", "min": 2}, {"freshness": "1h", "severity": "warn"}])
    result = retrying.run(*retrying.tick("changed_inputs"))
    assert not result.success and not will_retry(retrying, result)
    retrying.tick("freshness")
    assert requests_in_a_day(retrying, monkeypatch) == []


def test_failing_sql_is_tried_three_times_and_then_waits_for_its_inputs(project, dagster, monkeypatch):
    project.other("a").declare()
    project.other("a").loads("v\nx\n")
    project.declare(source={"type": "query", "sql": "select v::int as n from a"})
    requests, now = [], time.time()
    for day in range(5):
        with monkeypatch.context() as patch:
            patch.setattr(time, "time", lambda day=day: now + day * 86_400)
            requests += dagster.tick("changed_inputs")
        project.refresh()
    assert len(requests) == 3
    project.other("a").loads("v\n1\n", mode="replace")
    assert len(dagster.tick("changed_inputs")) == 1


def test_the_check_turns_green_after_a_refresh_elsewhere_that_finds_nothing_new(project, dagster):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", "id\n1\n")
    project.refreshes()
    away = project.inbox.rename(project.root / "away")
    project.refresh_fails()
    dagster.tick("outside_loads")
    assert not dagster.check().passed
    away.rename(project.inbox)
    project.refreshes()
    dagster.tick("outside_loads")
    assert dagster.check().passed


def test_the_check_notices_another_tools_change_without_a_load(project, dagster, monkeypatch):
    project.loads(rows(3))
    dagster.tick("outside_loads")
    DeltaTable(project.table).delete("id = 1")
    requests_in_a_day(dagster, monkeypatch)
    assert "Another tool changed" in dagster.check().description


@pytest.mark.slow
def test_a_bug_leaves_the_file_and_is_tried_again(project, retrying, monkeypatch):
    path = project.drop("a.csv", "id\n1\n")
    with monkeypatch.context() as patch:
        patch.setattr(file_loader, "evolve_schema", lambda *_: 1 / 0)
        result = retrying.run(*retrying.tick())
    assert (result.success, will_retry(retrying, result), path.exists()) == (False, True, True)
    assert not retrying.check().passed and retrying.tick() == []
    assert retrying.run(*requests_in_a_day(retrying, monkeypatch)).success
    assert retrying.check().passed


@pytest.mark.slow
@pytest.mark.parametrize("is_dismissed", [True, False])
def test_checks_stay_red_until_their_problem_ends_outside_dagster(project, dagster, is_dismissed):
    def verdicts():
        dagster.tick("outside_loads")
        return [dagster.check(name).passed for name in ("files_accepted", "v_min")]

    project.declare(checks=[{"column": "v", "min": 0}])
    project.drop("a.csv", "v\n-1\n")
    dagster.run()
    project.dataset.check()  # the stored table passes, but the file is still missing
    assert verdicts() == [False, False]
    if is_dismissed:
        project.dsp("dismiss", "d", "--all", "--yes")
    else:
        project.loads({"a.csv": "v\n2\n"})
    assert verdicts() == [True, True]


def test_a_check_is_reported_again_only_when_it_changes(project, dagster):
    project.load("id,v\n1\n")
    for _ in range(3):
        dagster.tick("outside_loads")
        dagster.cursors.clear()
    key = dg.AssetCheckKey(dg.AssetKey("d"), "files_accepted")
    assert len(dagster.instance.event_log_storage.get_asset_check_execution_history(key, limit=9)) == 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "damaged", ["_delta_log/*.json", "_ledger/*.json", "_ledger/*.parquet", "*.parquet", "_reports/**/*"]
)
def test_a_damaged_table_stops_no_sensor_and_no_maintenance(project, dagster, damaged):
    project.connect(type="sql", url="sqlite:///db.sqlite")
    for name in ("a", "d"):  # `a` has its turn first
        dataset = project.other(name)
        checks = [{"column": "at", "freshness": "1d", "severity": "warn"}]
        sinks = {"s": {"connection": "c"}}
        source = {"connection": "inbox", "pattern": f"{name}*.csv"}
        dataset.declare(show_values=True, source=source, checks=checks, sinks=sinks)
        dataset.loads({"1.csv": "at\n2020-01-01\n", "2.csv": "at\n2020-01-02\n"})
        dataset.declare(show_values=True, source=source, checks=checks, sinks=sinks, keep={"batches": 1})
        project.other(f"{name}2").declare(source={"type": "query", "sql": f"select * from {name}"})
        dataset.drop("3.csv", "at\n2020-01-03\n")
        project.write(f"inbox/{name}.csv", "at\n2020-01-04\n")
    for path in filter(lambda path: path.is_file(), (project.root / "lake" / "a").glob(damaged)):
        path.write_bytes(b"\xff damaged")

    requested = [key.to_user_string() for request in dagster.tick_all() for key in request.asset_selection]
    assert sorted(key for key in requested if key in ("d", "d2", "sinks/d/s")) == ["d", "d", "d2", "sinks/d/s"]
    assert len(dagster.materializations()) == 1 and '"d"' in dagster.cursors["freshness"]
    dagster.definitions.resolve_job_def("maintain_datasets").execute_in_process(**dagster.options)
    assert len(project.rows()) == 1


def test_every_sensor_and_schedule_leaves_the_heartbeat_that_status_looks_for(project, dagster):
    project.write(
        "platform.yaml",
        """
        connections: {inbox: {type: folder, path: inbox}, c: {type: sql, url: "sqlite:///db", allow_overwrite: true}}
        masking: {rule: {key: "${KEY}", columns: {v: "null"}}}
        alerts: {mail: {host: 127.0.0.1, from: dsp@example.org}}
        """,
    )
    project.declare(source={"connection": "inbox", "watch": True}, schedule="@hourly", sinks={"s": {"connection": "c"}})
    project.other("e").declare(source={"type": "query", "sql": "select * from d"})
    config, definitions = ProjectConfig(project.root), dagster.definitions
    config.validate()
    dagster.tick_all()
    repository = definitions.get_repository_def()
    for schedule in repository.schedule_defs:
        context = dg.build_schedule_context(dagster.instance, datetime.now(UTC), repository_def=repository)
        assert len(schedule.evaluate_tick(context).run_requests) == 1

    names = sorted(each.name for each in (*definitions.sensors, *definitions.schedules))
    assert (sorted(automations_of(config)), len(names)) == (names, 11)
    assert list(automation_problems(config)) == []
    assert [each.subject for each in automation_problems(config, datetime.now(UTC) + timedelta(2))] == names


def test_a_sensor_renews_its_heartbeat_less_often_than_it_ticks(project, dagster, monkeypatch):
    writes, definitions = [], dagster.definitions
    monkeypatch.setattr(heartbeats, "record_sensor_tick", lambda *_: writes.append(time.time() - start))
    start = time.time()
    for seconds in range(0, 60, 7):
        monkeypatch.setattr(time, "time", lambda seconds=seconds: start + seconds)
        context = dg.build_sensor_context(dagster.instance, definitions=definitions)
        definitions.resolve_sensor_def("dropzones").evaluate_tick(context)
    assert list(map(round, writes)) == [0, 35]


@pytest.mark.slow
@pytest.mark.parametrize(("place", "source"), [("dropzones/d", {}), ("inbox", {"connection": "inbox"})])
def test_only_a_confirmed_force_passes_the_guard_against_shrinking(project, dagster, place, source):
    project.declare(source=source, load={"mode": "replace"})
    project.write(f"{place}/a.csv", rows(200))
    dagster.run()
    for count in (10, 20):
        project.write(f"{place}/a.csv", rows(count))
        refusal = dagster.run(force=True).failure_data_for_node("load_d").error.message
    assert "from 200 rows to 20" in refusal and "force: true and confirm: d" in refusal and "--force" not in refusal
    assert "confirm: d" in dagster.check().description
    assert not dagster.run(force=True, confirm="e").success and not dagster.run(confirm="d").success
    assert len(project.rows()) == 200

    if not source:  # a file that is taken back from rejected/ looks freshly written
        project.declare(source={"settle_seconds": 60}, load={"mode": "replace"})
    assert dagster.run(force=True, confirm="d").success
    assert (len(project.rows()), dagster.check().passed) == (20, True)
    assert [event.details["force"] for event in read_audit_events(project.lake)] == [True]


@pytest.mark.slow
def test_a_confirmed_force_does_not_bring_back_a_refusal_that_a_good_file_has_superseded(project, dagster):
    project.declare(load={"mode": "replace"})
    for name, count in (("a.csv", 200), ("b.csv", 10), ("c.csv", 300)):
        project.drop(name, rows(count))
        dagster.run()
    assert dagster.run(force=True, confirm="d").success
    assert len(project.rows()) == 300


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "advice"), [({"full": True}, "full: true"), ({"mode": "replace"}, "mode: replace")]
)
def test_the_advice_for_a_shrink_repeats_the_options_of_the_refused_run(project, dagster, options, advice):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", rows(200))
    dagster.run()
    project.write("inbox/a.csv", rows(20))
    refusal = dagster.run(**options).failure_data_for_node("load_d").error.message
    assert f"run it with {advice}, force: true and confirm: d." in refusal
    assert dagster.run(**options, force=True, confirm="d").success
    assert len(project.rows()) == 20
