"""An erasure in the tables that sinks wrote to."""

from contextlib import contextmanager, suppress
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from dataset_platform import open_project
from dataset_platform.sinks.erasure_queue import ErasureQueue
from dataset_platform_tests.privacy.masking.conftest import rule  # noqa: F401
from dataset_platform_tests.sinks.pushing import (
    REPLACE,
    UPSERT,
    allow_overwrite,
    declare,
    notes,
    problems,
    pushes,
    rows,
)

pytestmark = pytest.mark.slow

on_sqlite = pytest.mark.parametrize("database", ["sqlite"], indirect=True)
now_or_later = pytest.mark.parametrize("is_down", [False, True], ids=["now", "at the next push"])
JO = "email = 'jo@example.com'"
PEOPLE = "id,email\n1,jo@example.com\n2,al@example.com\n"


@pytest.fixture
def masking(request):
    return request.getfixturevalue("rule")


@contextmanager
def unreachable(project, database):
    project.connect(type="sql", url="sqlite:///no/such/folder.db", retries=0)
    yield
    project.connect(type="sql", url=database.url, retries=0)


def words(report) -> str:
    return " ".join(message.message for message in (*report.errors, *report.notes))


def erases(project, database, where, is_down=False, pushed=None):
    """If the database is down, the erasure fails and the next push of `pushed` does it."""
    pushed = pushed or project
    if is_down:
        with unreachable(project, database):
            report = project.dataset.erase(where)
        assert not report.ok and f"dsp push {pushed.id} s" in words(report)
        assert problems(pushed) == ["erasure"]
        assert set(project.holders_of("jo@example.com")) <= {"erp.db"}
        pushes(pushed)
    else:
        report = project.dataset.erase(where)
        assert report.ok, words(report)
    assert "erasure" not in problems(pushed)


@on_sqlite
@now_or_later
@pytest.mark.parametrize("mode", ["replace", "append", "merge", "update"])
def test_the_person_leaves_in_every_mode_and_the_rows_of_others_stay(project, database, mode, is_down):
    declare(project, "merge" if mode == "update" else mode, UPSERT)
    project.loads(PEOPLE)
    pushes(project)
    declare(project, mode, UPSERT)
    pushes(project, "warning" if mode == "update" else "success", force=True)
    if mode != "replace":
        database.run("insert into t values (9, 'x@example.com')")
    erases(project, database, JO, is_down)
    assert (project.holders_of("jo@example.com"), problems(project)) == ([], [])
    pushes(project)
    assert rows(database, "id") == ([(2,)] if mode == "replace" else [(2,), (9,)])
    assert problems(project) == []


@on_sqlite
def test_an_erasure_sends_nothing_that_was_held_back(project, database):
    declare(project, "append", watch=False)
    project.loads(PEOPLE)
    pushes(project)
    project.loads({"b.csv": "id,email\n3,cy@example.com\n"})
    erases(project, database, JO)
    assert rows(database, "id") == [(2,)]


def only_in_the_sink(project, wait, **sink):
    """Jo came in a delivery of which the lake has no trace left."""
    declare(project, "append", REPLACE | {"keep": {"originals": False}}, **sink)
    for text in (PEOPLE, "id,email\n3,cy@example.com\n"):
        project.loads(text)
        pushes(project)
    wait(30)
    project.dataset.maintain()
    assert set(project.holders_of("jo@example.com")) <= {"erp.db"}


@on_sqlite
@now_or_later
@pytest.mark.parametrize("method", [None, "hash"])
def test_a_person_that_only_the_sink_still_has_is_erased(project, database, masking, wait, method, is_down):
    masking(columns={"email": method or "keep"})
    only_in_the_sink(project, wait, rule=method and "r")
    erases(project, database, JO, is_down)
    assert rows(database, "id") == [(2,), (3,)]


@on_sqlite
def test_a_condition_that_cannot_be_stored_stays_open_until_it_is_run_again(project, database, wait):
    only_in_the_sink(project, wait)
    with unreachable(project, database):
        assert not project.dataset.erase("email like 'jo@%'").ok
    assert "may still have erased rows" in notes(pushes(project, "warning"))
    assert problems(project) == ["erasure"]
    erases(project, database, "email like 'jo@%'")
    assert rows(database, "id") == [(2,), (3,)]


@on_sqlite
@pytest.mark.parametrize(("option", "kept"), [("force", [1, 2, 3]), ("full", [3])])
def test_rows_that_nothing_identifies_stay_an_open_problem(project, database, masking, wait, option, kept):
    masking(columns={"email": "redact"})
    only_in_the_sink(project, wait, rule="r")
    report = project.dataset.erase(JO)
    assert not report.ok and "dsp push d s --full" in words(report)
    pushes(project, "warning")
    assert problems(project) == ["erasure"]
    pushes(project, **{option: True})
    assert (problems(project), [n for (n,) in rows(database, "id")]) == ([], kept)


@now_or_later
def test_of_rows_that_a_mask_made_equal_only_the_persons_go(project, database, masking, is_down):
    masking(columns={"email": "redact"})
    declare(project, "append", REPLACE, rule="r")
    for text in ("n,email\n1,jo@example.com\n1,al@example.com\n1,jo@example.com\n", "n,email\n2,cy@example.com\n"):
        project.loads(text)
        pushes(project)
    erases(project, database, JO, is_down)
    assert rows(database) == [(1, "***"), (2, "***")]


@on_sqlite
@now_or_later
def test_a_masked_key_finds_its_own_row_and_not_that_which_now_has_its_value(project, database, masking, is_down):
    masking(columns={"id": "hash", "email": "redact"})
    declare(project, "merge", UPSERT, rule="r")
    project.loads("id,email,n\n1,jo@example.com,1\n2,al@example.com,2\n")
    pushes(project)
    database.run("insert into t values (1, '***', 9)")
    database.run("update t set n = 5 where n = 1")
    erases(project, database, "id = 1", is_down)
    assert rows(database, "n") == [(2,), (9,)]


@pytest.mark.parametrize("database", ["sqlite", "postgres", "mysql", "mariadb"], indirect=True)
def test_rows_are_recognized_in_columns_of_every_type(project, database):
    values = {
        "small": pl.Series([0.1234567, None], dtype=pl.Float32),
        "double": [0.1 + 0.2, 1e300],
        "amount": [Decimal("12.50"), Decimal("0.00")],
        "flag": [True, False],
        "day": [date(2024, 2, 29), None],
        "at": [datetime(2024, 1, 2, 3, 4, 5, 600), datetime(2024, 1, 2)],
        "zoned": [datetime(2024, 1, 2, 3, tzinfo=UTC)] * 2,
        "blob": [b"\x00\xff", None],
        "note": ["é 100% 'x'\\", ""],
        "tags": [["a"], []],
    }
    people = pl.DataFrame({"email": ["jo@example.com"] * 2} | values)
    declare(project, "append", columns=list(values))
    project.loads(people)
    pushes(project)
    database.run("insert into t (note) values ('theirs')")
    erases(project, database, JO)
    assert rows(database, "note") == [("theirs",)]


@on_sqlite
@now_or_later
@pytest.mark.parametrize("mode", ["append", "merge"])
def test_the_sink_of_a_masked_dataset_loses_the_person_and_gets_no_row_twice(project, database, masking, mode, is_down):
    project.loads(PEOPLE)
    masked = masking(columns={"email": "hash"})
    declare(
        masked, mode, {"source": {"type": "masked", "dataset": "d", "rule": "r"}}, key="id" if mode == "merge" else []
    )
    masked.refreshes()
    pushes(masked)
    database.run("insert into t values (9, 'theirs')")
    erases(project, database, JO, is_down, pushed=masked)
    pushes(masked)
    assert rows(database, "id") == [(2,), (9,)]


@on_sqlite
def test_the_table_of_a_sink_that_was_removed_is_reached_too(project, database):
    declare(project, "append")
    project.loads(PEOPLE)
    pushes(project)
    project.declare()
    erases(project, database, JO)
    assert rows(database, "id") == [(2,)]


@on_sqlite
@pytest.mark.parametrize(("mode", "kept"), [("append", [1, 2]), ("merge", [1, 2]), ("replace", [2])])
def test_a_table_of_someone_else_is_named_unless_the_sink_replaces_it(project, database, mode, kept):
    database.run("create table t (id bigint, email text)")
    allow_overwrite(project, database)
    declare(project, mode, UPSERT)
    project.loads(PEOPLE)
    pushes(project)
    report = project.dataset.erase(JO)
    assert report.ok and ("Delete the matching rows there" in words(report)) == (mode != "replace")
    assert [n for (n,) in rows(database, "id")] == kept
    pushes(project)


@on_sqlite
def test_a_sink_that_was_never_pushed_holds_up_no_erasure(project, database):
    declare(project)
    project.loads(PEOPLE)
    assert project.dataset.erase(JO).ok
    assert not database.path.exists()
    database.run("create table t (email text)")
    assert project.dataset.erase("id = 2").ok
    assert database.run("select name from sqlite_master") == [("t",)]


@on_sqlite
def test_rows_that_were_pushed_before_the_dataset_was_dropped_are_reached(project, database):
    declare(project, "append")
    project.loads(PEOPLE)
    pushes(project)
    project.dsp("drop", "d", "--yes")
    project.loads(PEOPLE)
    erases(project, database, JO)
    assert rows(database, "id") == [(2,)]


@on_sqlite
def test_an_erasure_that_is_applied_again_after_a_crash_takes_no_equal_row_of_another(project, database, monkeypatch):
    declare(project, "append", columns="n")
    project.loads("n,email\n1,jo@example.com\n1,al@example.com\n")
    pushes(project)
    database.run("insert into t values (9)")

    def crash(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
        patch.setattr(ErasureQueue, "remove", crash)
        project.dataset.erase(JO)
    assert problems(project) == ["erasure"]
    pushes(project)
    assert project.dataset.maintain().ok
    assert (rows(database), problems(project)) == ([(1,), (9,)], [])


@on_sqlite
def test_a_row_that_the_erased_one_had_overwritten_is_sent_again(project, database):
    declare(project, "merge", key="id")
    project.loads("id,email\n1,al@example.com\n")
    project.loads({"b.csv": "id,email\n1,jo@example.com\n"})
    pushes(project)
    database.run("insert into t values (9, 'theirs')")
    erases(project, database, JO)
    assert problems(project) == ["behind"]
    pushes(project)
    assert rows(database) == [(1, "al@example.com"), (9, "theirs")]


def derived_with_sink(project, sql, mode):
    derived = project.other("e")
    declare(derived, mode, {"source": {"type": "query", "sql": sql}})
    derived.refreshes()
    pushes(derived)
    return derived


@on_sqlite
def test_a_total_that_an_erasure_changes_is_sent_again_at_once(project, database):
    project.loads(PEOPLE)
    derived = derived_with_sink(project, "select count(email) as people from d", "replace")
    erases(project, database, JO)
    assert (rows(database), problems(derived)) == ([(1,)], [])


@on_sqlite
def test_a_person_who_is_only_in_a_sink_is_blocked(project, database):
    declare(project, "append", REPLACE | {"keep": {"originals": False}})
    project.loads(PEOPLE)
    pushes(project)
    project.loads({"b.csv": "id,email\n3,cy@example.com\n4,di@example.com\n"})
    pushes(project)
    erases(project, database, "id = 4")  # it takes the old versions
    assert "Blocked from now on" in words(project.dataset.erase(JO))
    assert project.loads({"c.csv": PEOPLE}).rows.blocked == 1
    assert project.holders_of("jo@example.com") == []


@on_sqlite
def test_an_erasure_that_finds_nobody_leaves_the_database_alone(project, database):
    declare(project)
    project.loads(PEOPLE)
    pushes(project)
    before = database.path.read_bytes()
    assert project.dataset.erase("email = 'nobody@example.com'").status == "warning"
    assert database.path.read_bytes() == before


@on_sqlite
def test_a_sink_with_earlier_rows_that_cannot_be_searched_is_named(project, database):
    project.loads(PEOPLE)
    derived_with_sink(project, "select upper(email) as who from d", "append")
    report = project.dataset.erase("email = 'nobody@example.com'")
    assert "Not searched: table t of connection c" in words(report) and "dsp erase e --where" in words(report)


@on_sqlite
def test_an_unreachable_sink_without_a_push_on_record_is_named(project, database):
    declare(project)
    project.loads(PEOPLE)
    with unreachable(project, database):
        report = project.dataset.erase(JO)
    assert report.ok and "Not searched: table t of connection c" in words(report)


@on_sqlite
def test_an_erasure_that_waits_for_a_sink_outlasts_a_drop_and_the_yaml(project, database):
    declare(project)
    project.loads(PEOPLE)
    pushes(project)
    with unreachable(project, database):
        assert not project.dataset.erase(JO).ok
    assert "dsp erase d --dismiss" in project.dsp("drop", "d", "--yes", status=1)
    project.declare("load: [")
    assert "unfinished_erasure" in [problem.kind for problem in open_project(project.root).status()]
    (project.root / "datasets" / "d.yaml").unlink()
    assert [problem.kind for problem in open_project(project.root).status()] == ["unfinished_erasure"]
    project.declare()
    assert project.dataset.maintain().ok
    assert rows(database) == [(2, "al@example.com")]
    project.dsp("drop", "d", "--yes")
