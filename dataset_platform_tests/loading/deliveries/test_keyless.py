"""A pull without a key fetches the rows that its cursor missed, or fails."""

import json
import random
from collections import Counter

import pytest

from dataset_platform_tests.sources.conftest import database, sqlite  # noqa: F401
from dataset_platform_tests.sources.pulls.test_verification import fetched  # noqa: F401

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def step(project, request):
    """Runs SQL and refreshes. The table starts with a row far behind the cursor."""
    server = request.getfixturevalue("database")

    def step(sql="", **options):
        if sql:
            server.run(sql)
        return project.refreshes(**options)

    project.pulls("sql", table="t", cursor="rev")
    step("create table t (id int, rev int); insert into t values (1, 1), (2, 5000)")
    step.run = server.run
    return step


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"], indirect=True)
def test_rows_behind_the_look_back_arrive_once_even_if_they_equal_a_stored_one(project, step):
    report = step("insert into t values (1, 1), (3, 1), (4, 2), (5, 9000)")
    assert "found 3 rows that the cursor had missed" in report.notes[0].message
    before = project.stored_files()
    step()
    assert project.stored_files() == before
    assert project.dataset.reload().ok
    assert project.rows() == [(1, 1), (1, 1), (2, 5000), (3, 1), (4, 2), (5, 9000)]


def test_a_purge_of_old_rows_hides_no_missed_row_and_removes_none(project, step):
    step("insert into t values (3, 9000)")
    step("delete from t where id = 1; insert into t values (4, 6000)")
    step("delete from t where id = 2")
    step("insert into t values (5, 6000)")
    assert project.rows("id") == [(1,), (2,), (3,), (4,), (5,)]


def test_a_missed_row_beside_a_changed_one_is_not_skipped_and_the_changed_one_not_doubled(project, step, wait):
    step("insert into t values (3, 3)")
    step.run("delete from t where id = 1; insert into t values (4, 2); update t set id = 9 where id = 3")
    assert "1 row that the table lacks" in project.refresh_fails()
    step(to=3)
    step()
    assert project.rows("id") == [(1,), (2,), (4,), (9,)]


def test_other_settings_for_a_column_make_no_changed_rows(project, step, wait):
    project.pulls("sql", {"columns": {"id": {"prepare": [{"replace": "1", "with": "7"}]}}}, table="t", cursor="rev")
    wait(1)
    assert step(force=True).rows.read == 0


@pytest.mark.parametrize("removal", ["erasure", "deletion"])
def test_a_deletion_hides_no_missed_row_among_those_that_left_the_table(project, step, removal):
    step("insert into t values (3, 3), (4, 9000)")
    step("insert into t values (5, 20000)")
    assert (project.dataset.erase("id = 2") if removal == "erasure" else project.dataset.delete_batches(1)).ok
    step()
    step.run("delete from t where id = 3; insert into t values (6, 4)")
    assert "The cursor missed 1 row" in project.refresh_fails()


def test_the_daily_comparison_repeats_nothing_after_the_time_zone_has_changed(project, step, wait):
    step.run("create table u (at timestamp); insert into u values ('2025-01-01 10:00:00'), ('2025-02-01 10:00:00')")
    other = project.other("u")
    for zone in ("UTC", "Asia/Tokyo"):
        columns = {"at": {"type": "timestamp_tz"}}
        other.pulls("sql", {"columns": columns}, table="u", cursor="at", format={"timezone": zone})
        other.refreshes()
        wait(1)
    assert len(other.rows()) == 2


def test_an_erased_row_does_not_return_with_a_missed_one(project, step, wait):
    assert project.dataset.erase("id = 1").ok
    wait(1)
    step()
    step("insert into t values (3, 2)")
    assert project.rows("id") == [(2,), (3,)]


def test_a_missed_row_among_those_of_a_deleted_batch_fails_the_pull(project, step, wait):
    project.dataset.delete_batches(1)
    wait(1)
    step()
    step.run("insert into t values (3, 2)")
    assert "The cursor missed 1 row" in project.refresh_fails()
    step(force=True)
    step()
    assert project.rows("id") == []


def test_an_invalid_missed_row_fails_the_pull(project, step):
    step.run("insert into t values ('x', 2)")
    assert '"x" is not a long' in project.refresh_fails()


def test_verify_false_counts_nothing(project, step):
    project.pulls("sql", table="t", cursor="rev", verify=False)
    assert not step("insert into t values (3, 2)").changed


def test_a_cursor_without_counts_goes_on_and_then_counts(project, step):
    for path in project.table.glob("_ledger/*.json"):
        state = json.loads(path.read_text())
        del state["position"]["row_counts"], state["position"]["batches"], state["position"]["cursor_sums"]
        path.write_text(json.dumps(state))
    assert not step().changed
    step("insert into t values (3, 2)")
    assert project.rows("id") == [(1,), (2,), (3,)]


@pytest.mark.slow
@pytest.mark.parametrize("as_cursor", [lambda n: n * 700, lambda n: f"2025-01-{1 + n // 4:02} {n % 4 * 6:02}:00:00"])
def test_any_late_rows_and_undos_end_equal_to_the_source(project, sqlite, as_cursor):  # noqa: F811
    draw = random.Random(7)
    sqlite.run("create table t (id int, rev)")
    project.pulls("sql", table="t", cursor="rev")
    source = []
    for now in range(0, 90, 3):
        rows = [(draw.randrange(2), as_cursor(point)) for point in (now, draw.randint(0, now))[: draw.randint(1, 2)]]
        sqlite.run(f"insert into t values {', '.join(map(repr, rows))}")
        source += rows
        project.refreshes()
        assert Counter(project.rows()) == Counter(source)
        if draw.random() < 0.15:
            assert project.dataset.undo().ok


@pytest.mark.parametrize("change", ["status = 'paid'", "status = 'paid', rev = 3"])
def test_a_changed_row_with_a_primary_key_is_added_only_to_a_stated_log(project, sqlite, change):  # noqa: F811
    sqlite.run("create table t (id int primary key, status text, rev int); insert into t values (1, 'new', 1)")
    project.pulls("sql", table="t", cursor="rev")
    project.refreshes()
    sqlite.run(f"update t set {change}")
    assert "set load.key: [id]. To keep a log of changes, set load.mode: append" in project.refresh_fails()
    assert project.column("status") == ["new"]
    project.pulls("sql", {"load": {"mode": "append"}}, table="t", cursor="rev")
    project.refreshes()
    assert project.rows("status") == [("new",), ("paid",)]


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql"], indirect=True)
def test_a_deletion_of_the_same_age_hides_no_missed_row(project, step):
    step("insert into t values (3, 9000)")
    step("delete from t where id = 1; insert into t values (4, 2)")
    step("insert into t values (5, 20000)")
    step("delete from t where id = 3; insert into t values (6, 9001)")
    assert project.rows("id") == [(n,) for n in range(1, 7)]
    assert project.dataset.verify().ok


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_purge_fetches_only_cursor_values_and_an_idle_source_not_even_those(project, step, fetched):  # noqa: F811
    step("insert into t values (3, 2), (4, 3)")
    fetched.clear()
    step()
    assert fetched == [("rows", 1)]
    step("delete from t where id = 3")
    assert fetched[1:] == [("rows", 1), ("keys", 3)]


@pytest.mark.parametrize("removal", ["erasure", "expiry", "deletion"])
def test_rows_are_still_compared_beyond_those_that_left_the_table(project, step, wait, removal):
    if removal == "expiry":
        project.pulls("sql", {"keep": {"batches": 3}}, table="t", cursor="rev")
    for row in ((3, 9000), (4, 20000), (5, 30000)):
        step(f"insert into t values {row}")
    if removal == "erasure":
        assert project.dataset.erase("id < 3").ok
    elif removal == "deletion":
        project.dataset.delete_batches(1)
    wait(1)
    step()
    step.run("delete from t where id = 4; insert into t values (6, 20001)")
    assert project.dataset.verify().missing.count == 1
    step()
    wait(1)
    step()
    assert project.rows("id") == [(3,), (4,), (5,), (6,)][removal == "expiry" :]
    assert project.dataset.verify().ok


def test_a_row_that_failed_a_check_is_not_taken_for_a_missed_one(project, step, wait):
    settings = {"load": {"on_invalid": "quarantine"}, "checks": [{"column": "id", "min": 0}]}
    project.pulls("sql", settings, table="t", cursor="rev")
    step.run("insert into t values (-1, 6000), (3, 9000)")
    assert project.refresh().rows.rejected == 1
    assert step().rows.read == 0
    wait(1)
    assert step().rows.read == 0


def test_dsp_verify_counts_the_rows_that_differ(project, step):
    step.run("update t set id = 9 where id = 1; insert into t values (2, 5000)")
    result = project.dataset.verify()
    assert (result.missing.count, result.changed.count, result.deleted.count) == (1, 1, 0)
    project.pulls("sql", table="t")
    step()
    assert project.dataset.verify().ok
    step.run("delete from t where id = 9")
    assert project.dataset.verify().deleted.count == 1
    step()
    step.run("alter table t add v text default 'new'")
    assert project.dataset.verify().changed.count == 2


@pytest.mark.parametrize("database", ["sqlite", "postgres"], indirect=True)
def test_a_primary_key_shows_a_missed_row_with_the_cursor_value_of_a_deleted_one(project, database, wait):  # noqa: F811
    database.run("create table t (id varchar(9) primary key, v text, rev int)")
    database.run("insert into t values ('a', 'old', 1), ('b', 'old', 1), ('c', 'old', 5000)")
    project.pulls("sql", table="t", cursor="rev")
    project.refreshes()
    database.run("delete from t where id = 'a'")
    database.run("insert into t values ('d', 'missed', 1)")
    rows = [("a", "old"), ("b", "old"), ("c", "old"), ("d", "missed")]
    for columns in ({}, {}, {"id": {"prepare": ["uppercase"]}}):
        project.pulls("sql", {"columns": columns}, table="t", cursor="rev")
        wait(1)
        project.refreshes()
        assert project.rows("id", "v") == rows


@pytest.mark.parametrize(("fix", "ids"), [({"to": 1}, [2, 3]), ({"force": True}, [1, 2, 3])], ids=["backfill", "force"])
def test_without_a_primary_key_such_a_row_fails_the_pull(project, step, wait, fix, ids):
    step("delete from t where id = 1; insert into t values (3, 1)")
    wait(1)
    assert "1 row that the table lacks" in project.refresh_fails()
    step(**fix)
    wait(1)
    step()
    assert sorted(project.column("id")) == ids


@pytest.mark.parametrize(("cursor", "log"), [("rev", ["new", "old", "old"]), ("id", ["old", "old"])])
def test_the_daily_comparison_does_not_leave_a_changed_row_stale(project, sqlite, wait, cursor, log):  # noqa: F811
    sqlite.run("create table t (id int primary key, v text, rev int)")
    sqlite.run("insert into t values (1, 'old', 1), (5000, 'old', 5000)")
    project.pulls("sql", table="t", cursor=cursor)
    project.refreshes()
    sqlite.run("update t set v = 'new' where id = 1")
    wait(1)
    assert "set load.key: [id]" in project.refresh_fails()
    project.pulls("sql", {"load": {"mode": "append"}}, table="t", cursor=cursor)
    project.refreshes()
    assert sorted(project.column("v")) == log
