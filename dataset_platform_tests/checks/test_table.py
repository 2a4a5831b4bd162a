import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from dataset_platform_tests.checks.test_rows import results_of


@pytest.mark.slow
@pytest.mark.parametrize(
    ("check", "second", "says", "measured"),
    [
        ({"min_rows": 2}, "1", "1 row, fewer than the 2 of check min_rows", 1),
        ({"min_rows": 1, "max_rows": 2}, "1\n2\n3", "3 rows, more than the 2 of check row_count", 3),
        ({"max_change": "49%"}, "1", "from 2 to 1 row is a change of -50.0%", -50),
        ({"max_change": 1}, "1\n2\n3\n4", "a change of +2, more than the 1", 2),
        ({"sql": "sum(v) > 0"}, "5\n-6", "sum(v) > 0 does not hold", 1),
        ({"sql": "count(*) = 2"}, "5", "does not hold", 1),
        ({"sql": "geomean(v) < 3"}, "2\n50", "does not hold", 1),
        ({"sql": "v - lag(v) over (order by v) = 1"}, "1\n3\n5", "does not hold for 2 rows", 2),
    ],
)
def test_a_table_that_would_fail_is_not_committed(project, check, second, says, measured):
    project.declare(load={"mode": "replace"}, checks=[check])
    assert project.loads("v\n1\n2\n").checks[0].passed
    assert says in project.refuses({"b.csv": f"v\n{second}\n"})
    assert list(results_of(next(project.dataset.history())).values()) == [(False, measured)]
    assert project.dataset.check().status == "success"
    project.assert_consistent()


def test_the_files_of_a_stopped_load_are_kept_and_not_tried_until_the_checks_change(project):
    source = {"connection": "inbox", "after": "delete"}
    project.declare(source=source, checks=[{"max_rows": 1}])
    project.drop("a.csv", "v\n1\n")
    watched = project.write("inbox/b.csv", "v\n2\n")
    assert "max_rows" in project.refresh_fails()
    assert watched.exists()
    assert "max_rows" in (project.dropzone / "rejected/a.csv.report.json").read_text()
    assert project.refreshes().files == []
    project.declare(source=source, checks=[{"max_rows": 2}])
    project.refreshes()
    assert project.rows() == [(2,)]


def test_a_file_that_was_skipped_for_a_stopped_one_still_loads(project):
    project.declare(load={"mode": "replace"}, checks=[{"min_rows": 2}])
    project.drop("a.csv", "v\n1\n2\n")
    project.drop("b.csv", "v\n3\n")
    project.refresh_fails()
    project.refreshes()
    assert project.rows() == [(1,), (2,)]


def test_a_stopped_pull_leaves_the_cursor_and_a_sample_gets_only_row_checks(project):
    def run(statement):
        with closing(sqlite3.connect(project.root / "erp.db")) as database:
            database.executescript(statement)

    run("create table t (id integer, v integer); insert into t values (1, 5)")
    project.connect(type="sql", url="sqlite:///erp.db")
    checks = [{"sql": "sum(v) > 0", "name": "total"}, {"column": "v", "max": 10}]
    project.pulls("sql", {"checks": checks}, table="t", cursor="id")
    project.refreshes()
    run("insert into t values (2, -9)")
    assert "check total" in project.refresh_fails()
    assert results_of(project.dataset.preview()) == {"v_max": (True, 0)}
    run("insert into t values (3, 9)")
    project.refreshes()
    assert project.rows() == [(1, 5), (2, -9), (3, 9)]


def test_a_reload_must_pass_the_current_checks(project):
    project.loads("id\n1\n")
    project.loads({"b.csv": "id,v\n2,-1\n3,1\n"})
    for check in ({"column": "v", "min": 0}, {"max_rows": 2}):
        project.declare(checks=[check])
        report = project.dataset.reload()
        assert (report.status, [result.passed for result in report.checks]) == ("failure", [False])
    project.declare(checks=[{"column": "v", "min": 0}])
    assert "no column v" in project.dataset.reload(without=[2]).errors[0].message
    project.declare(load={"on_invalid": "quarantine"}, checks=[{"column": "v", "min": 0}])
    assert results_of(project.dataset.reload()) == {"v_min": (False, 1)}
    assert project.rows("id") == [(1,), (3,)]


def test_stale_data_loads_unless_it_replaces_newer_data(project):
    def days_ago(days):
        return {f"{days}.csv": f"day\n{(datetime.now(UTC) - timedelta(days=days)).date()}\n"}

    project.declare(load={"mode": "replace"}, checks=[{"column": "day", "freshness": "2d"}, {"freshness": "1h"}])
    for days, is_fresh in ((9, False), (5, False), (1, True)):
        report = project.loads(days_ago(days))
        assert {r.name: r.passed for r in report.checks} == {"day_freshness": is_fresh, "freshness": True}
    assert "more than the 2d of check day_freshness" in project.refuses(days_ago(7))


@pytest.mark.slow
def test_the_commands_show_results_and_their_history(project):
    project.declare(checks=[{"column": "v", "min": 0, "severity": "warn"}, {"max_rows": 2}, {"max_change": "10%"}])
    assert 'Warning: a.csv, line 2, column v: "-1"' in project.dsp("load", "d", project.write("in/a.csv", "v\n-1\n2\n"))
    shown = project.dsp("preview", "d", project.write("in/b.csv", "v\n3\n"), status=1)
    assert "3 rows, more than the 2 of check max_rows" in shown
    project.declare(checks=[{"max_rows": 1}])
    assert "more than the 1 of check max_rows" in project.dsp("check", "d", status=1)
    history = project.dsp_json("check", "d", "--history", "--name", "max_rows")["results"]
    assert [(r["action"], r["passed"], r["measured"]) for r in history] == [("load", True, 2), ("check", False, 2)]
    assert project.dataset.check_results().filter(passed=False).collect()["name"].to_list() == ["v_min", "max_rows"]


def test_a_load_that_is_stopped_does_not_count_as_a_fresh_delivery(project):
    project.declare(checks=[{"min_rows": 2}, {"freshness": "1d"}])
    assert [(result.name, result.passed) for result in project.load("v\n1\n").checks] == [("min_rows", False)]
