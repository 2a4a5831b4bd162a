"""When each kind of problem opens and closes."""

import json
from datetime import UTC, datetime, timedelta

import pytest
from deltalake import DeltaTable

from dataset_platform import ConfigError, open_project
from dataset_platform.catalog.status.report_summary import write_problem_cache
from dataset_platform.store.heartbeats import record_schedule_tick, record_sensor_tick
from dataset_platform.store.reports.report_store import MIN_REPORTS_FOR_PROBLEM_CACHE, PROBLEM_CACHE_FILE, ReportStore
from dataset_platform_tests.catalog.status.problems import BAD, GOOD, NUMBERS, problems
from dataset_platform_tests.storage.test_object_store import lake  # noqa: F401


@pytest.mark.slow
def test_dsp_status_exits_with_1_until_the_problem_is_dismissed_and_shows_no_value(project):
    project.declare(columns=NUMBERS)
    project.load({"my file.csv": BAD})
    project.loads({"b.csv": GOOD})
    before = {path: path.stat().st_mtime_ns for path in project.root.rglob("*")}
    shown = project.dsp("status", status=1)
    assert "my file.csv, line 2, column n" in shown and "dsp dismiss d 'my file.csv'" in shown
    assert "secret7" not in shown
    assert {path: path.stat().st_mtime_ns for path in project.root.rglob("*")} == before
    (listed,) = project.dsp_json("list")
    assert (listed["status"], [each["kind"] for each in listed["problems"]]) == ("failure", ["rejected_file"])
    assert "add --yes" in project.dsp("dismiss", "d", "--all", status=2)
    project.dsp("dismiss", "d", "my file.csv")
    assert project.dsp_json("status", "D") == {"ok": True, "problems": []}


def test_freshness_is_evaluated_now(project, wait):
    project.declare(checks=[{"freshness": "1d"}])
    project.loads(GOOD)
    assert problems(project) == []
    wait(2)
    assert problems(project) == [("failing_check", "freshness")]
    project.dataset.check()
    project.declare(checks=[{"freshness": "3d"}])
    assert problems(project) == []


def test_the_age_of_a_column_is_not_shown(project):
    project.declare(checks=[{"column": "day", "freshness": "1d"}])
    project.load("day\n2020-01-01\n")
    (problem,) = project.dataset.status()
    assert (
        problem.message == "The table: the age of the newest value of day is more than the 1d of check day_freshness."
    )
    assert problem.since is None


def test_a_derived_dataset_is_stale_while_it_is_behind_the_inputs_that_it_watches(project):
    watching, scheduled = project.other("watching"), project.other("scheduled")
    source = {"type": "query", "sql": "select * from d"}
    watching.declare(source=source)
    scheduled.declare(source=source, schedule="0 6 * * *")
    assert problems(watching) == []
    project.loads(GOOD)
    assert [(each.dataset, each.is_pending) for each in open_project(project.root).status()] == [("watching", True)]
    watching.refreshes()
    assert problems(watching) == []


def test_a_sink_is_open_while_it_is_behind_or_its_push_fails(project):
    project.connect(type="sql", url="sqlite:///later/erp.db")
    project.declare(sinks={"s": {"connection": "c"}})
    project.loads(GOOD)
    assert problems(project) == [("stale_sink", "s")]
    project.dataset.push("s")
    assert problems(project) == [("failed_push", "s")]
    (project.root / "later").mkdir()
    project.dataset.push("s")
    assert problems(project) == []


def test_schedules_and_sensors_that_stopped_are_open_until_they_are_dismissed(project):
    project.declare(schedule="0 * * * *")
    yesterday = datetime.now(UTC) - timedelta(days=1)
    record_schedule_tick(project.lake, "refresh_d", "0 * * * *", "UTC", yesterday)
    record_sensor_tick(project.lake, "dropzones", 5, yesterday)
    found = [(each.dataset, each.kind) for each in open_project(project.root).status()]
    assert found == [(None, "stopped_sensor"), ("d", "stopped_schedule")]
    project.dsp("dismiss", "--stopped", "all")
    assert open_project(project.root).status() == []


def test_broken_yaml_a_damaged_table_and_a_damaged_report_hide_no_other_problem(project):
    for name in ("d", "e", "f"):
        each = project.other(name)
        each.declare(columns=NUMBERS)
        first = each.loads({"a.csv": GOOD})
        each.load({"b.csv": BAD})
    project.declare("columns: [")
    next(project.root.glob("lake/e/_ledger/*.json")).write_text("{")
    project.write(f"lake/f/_reports/{first.id}.json", "{")
    project.write("lake/f/_reports/._x.json", "not ours")
    project.write("grants.yaml", "grants: [")
    assert [(each.dataset, each.kind) for each in open_project(project.root).status()] == [
        (None, "invalid_config"),
        ("d", "invalid_config"),
        ("d", "rejected_file"),
        ("e", "rejected_file"),
        ("e", "unreadable"),
        ("f", "rejected_file"),
        ("f", "unreadable"),
    ]


def test_a_broken_platform_yaml_is_one_problem_and_an_unknown_id_is_a_mistake(project):
    with pytest.raises(ConfigError, match='no dataset "nope"'):
        open_project(project.root).status("nope")
    project.write("platform.yaml", "storage: [")
    assert problems(project) == [("invalid_config", "platform.yaml")]


def test_loads_keep_a_cache_so_that_old_reports_are_not_read_again(project, monkeypatch):
    project.declare(columns=NUMBERS)
    project.load({"a.csv": BAD})
    for _ in range(MIN_REPORTS_FOR_PROBLEM_CACHE):
        project.refreshes()
    read, original = [], ReportStore.report
    monkeypatch.setattr(ReportStore, "report", lambda self, load_id: read.append(load_id) or original(self, load_id))
    assert problems(project) == [("rejected_file", "a.csv")]
    assert len(read) == 1
    project.dataset.dismiss("a.csv")
    assert problems(project) == []


def test_a_cache_that_missed_a_report_or_is_damaged_is_not_used(project):
    project.declare(columns=NUMBERS)
    late = project.table / "_reports" / f"{project.load({'a.csv': BAD}).id}.json"
    project.refreshes()
    content = late.read_bytes()
    late.unlink()
    write_problem_cache(project.table_folder)
    assert json.loads((project.table / PROBLEM_CACHE_FILE).read_text())["report_count"] == 1
    late.write_bytes(content)
    assert problems(project) == [("rejected_file", "a.csv")]
    (project.table / PROBLEM_CACHE_FILE).write_text("{")
    assert problems(project) == [("rejected_file", "a.csv")]


@pytest.mark.parametrize("pattern", ["*.parquet", "_ledger/*.parquet", "_delta_log/*"])
def test_a_table_that_has_lost_files_is_a_problem(project, pattern):
    project.loads(GOOD)
    for path in project.table.glob(pattern):
        path.unlink()
    assert problems(project) == [("unreadable", "files")]


def test_problems_open_and_close_in_an_object_store(project, lake):  # noqa: F811
    project.declare(columns=NUMBERS, load={"key": "id", "on_invalid": "quarantine"})
    project.load({"a.csv": "id,n\n1,1\n2,x\n3,y\n", "b.csv": BAD})
    project.loads({"c.csv": "id,n\n2,2\n"})
    write_problem_cache(lake / "d")
    found = [(each.kind, each.count) for each in open_project(project.root).status()]
    assert found == [("rejected_file", 1), ("quarantined_rows", 1)]
    project.dataset.dismiss(everything=True)
    assert problems(project) == []


def test_another_tools_delete_is_a_problem(project):
    project.loads("id\n1\n2\n")
    DeltaTable(project.table).delete("id = 1")
    assert problems(project) == [("external_change", None)]


def test_a_jump_in_the_row_count_that_is_right_can_be_dismissed(project):
    project.declare(checks=[{"max_change": "20%", "severity": "warn"}])
    project.loads("id\n1\n")
    project.loads({"b.csv": "id\n2\n3\n"})
    (problem,) = project.dataset.status()
    assert problem.next_step.endswith("dsp dismiss d --check max_change")
    project.dataset.dismiss(checks=["max_change"])
    assert problems(project) == []
    project.loads({"c.csv": "id\n4\n5\n"})
    assert problems(project) == [("failing_check", "max_change")]


def test_quarantined_rows_without_a_key_ask_for_a_dismissal_after_their_correction(project):
    project.declare(columns={"n": {"type": "long"}}, load={"on_invalid": "quarantine"})
    project.load("n\n1\nx\n")
    (problem,) = project.dataset.status()
    assert problem.next_step.endswith("then run: dsp dismiss d --rows")


def test_a_derived_dataset_whose_run_failed_is_not_also_waiting_for_a_run(project):
    project.other("a").declare()
    project.other("a").loads("v\nx\n")
    project.declare(source={"type": "query", "sql": "select v::int as n from a"})
    project.refresh()
    assert problems(project) == [("failed_load", None)]
