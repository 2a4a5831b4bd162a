"""A delivery may not take most of a table away unless someone allows it."""

import os
import pty
import sqlite3
from contextlib import closing

import pytest

REPLACE = {"mode": "replace"}
HISTORY = {"mode": "history", "key": ["id"], "close_missing": True}


def rows(count, start=0):
    return "id,v\n" + "".join(f"{number},x\n" for number in range(start, start + count))


def source_has(project, count, columns="id integer, v text, w text"):
    with closing(sqlite3.connect(project.root / "db.sqlite")) as database, database:
        database.executescript(f"drop table if exists t; create table t ({columns})")
        for number in range(count):
            database.execute(f"insert into t values (?{', 1' * columns.count(',')})", [number])
    project.connect(type="sql", url="sqlite:///db.sqlite")


@pytest.mark.parametrize(("before", "after", "loads"), [(100, 49, False), (100, 50, True), (99, 1, True)])
def test_a_replacing_file_may_not_remove_over_half_of_a_table_of_100_rows(project, before, after, loads):
    project.declare(load=REPLACE)
    project.loads(rows(before))
    assert project.load(rows(after, start=1000)).ok == loads
    assert len(project.rows()) == (after if loads else before)


def stored_error(project):
    """The first error of the latest report, whose advice is worded for the command line."""
    return next(project.dataset.history()).all_errors()[0].message


def test_force_passes_once_and_allow_shrink_always(project):
    project.declare(load=REPLACE)
    project.loads(rows(1000))
    error = project.load(rows(400)).all_errors()[0]
    assert (error.kind, error.reason) == ("shrink", "would shrink the table from 1,000 rows to 400")
    assert "pass force=True" in error.message and "load.allow_shrink" in error.message
    assert "was forced to shrink" in project.loads(rows(400), force=True).all_notes()[0].message
    project.refuses(rows(150))
    project.declare(load=REPLACE | {"allow_shrink": True})
    project.loads(rows(150))


def test_allow_empty_passes_an_empty_delivery_and_no_other(project):
    project.declare(load=REPLACE | {"allow_empty": True})
    project.loads(rows(100))
    assert "allow_shrink" in project.refuses(rows(1))
    project.loads({"b.json": "[]"})
    assert project.rows() == []


def test_quarantined_rows_do_not_fill_the_table(project):
    project.declare(load=REPLACE | {"on_invalid": "quarantine"})
    project.loads(rows(100))
    assert "from 100 rows to 10" in project.refuses(rows(10) + "bad,x\n" * 90)


def test_the_files_of_one_delivery_count_together(project):
    project.declare(load=REPLACE)
    project.loads(rows(100))
    project.loads({"b.csv": rows(30), "c.csv": rows(30, start=30)})
    assert len(project.rows()) == 60


def test_a_saved_error_reply_does_not_replace_even_a_small_table(project):
    project.declare(load=REPLACE, source={"add_columns": ["file_name", "loaded_at"]})
    project.loads({"a.json": '[{"id": 1, "user": "a", "message": "hi"}]'})
    assert "without 2 of its 3 columns (id, user)" in project.refuses({"b.json": '{"message": "Unauthorized"}'})
    project.loads({"c.json": '[{"id": 1, "user": "b"}]'})


def test_columns_that_a_forced_delivery_dropped_are_not_missed_again(project):
    project.declare(load=REPLACE, columns={"c": {"default": "none"}})
    project.loads("a,b,c,d\n1,2,x,4\n")
    project.loads("a\n2\n", force=True)
    project.loads("a\n3\n")
    assert project.column("a") == [3]


def test_a_correction_may_not_supersede_most_of_the_table(project):
    project.declare(load={"supersede": "file_name"})
    project.loads({"big.csv": rows(200), "small.csv": rows(20, start=500)})
    project.loads({"small.csv": rows(1, start=600)})
    assert "from 201 rows to 11" in project.refuses({"big.csv": rows(10)})
    project.loads({"big.csv": rows(10)}, force=True)
    assert len(project.rows()) == 11


def test_a_history_counts_its_current_versions(project):
    project.declare(load=HISTORY)
    project.loads(rows(100))
    project.loads(rows(100).replace("x", "y"))
    assert "from 100 current rows to 49" in project.refuses(rows(49))
    project.loads(rows(50))


def test_a_union_that_lost_most_of_its_files_waits_for_force(project):
    project.declare(load=REPLACE, source={"connection": "inbox", "select": "all"})
    big = project.write("inbox/a.csv", rows(100))
    project.write("inbox/b.csv", rows(10, start=100))
    project.refreshes()
    big.unlink()
    assert "pass force=True" in project.refresh_fails()
    assert "dsp refresh d --force" in stored_error(project)
    project.refreshes(force=True)
    assert len(project.rows()) == 10


def test_forcing_a_watched_file_into_a_history_leaves_the_earlier_files_alone(project):
    project.declare(load=HISTORY, source={"connection": "inbox", "date_pattern": r"(\d{8})"})
    for day, count in enumerate([100, 110, 10], 1):
        project.write(f"inbox/2025010{day}.csv", rows(count))
        report = project.refresh()
    assert report.all_errors()[0].kind == "shrink"
    project.refreshes(force=True)
    assert (len(project.rows()), project.frame()["valid_to"].null_count()) == (110, 10)


def test_a_refused_dropzone_file_is_forced_from_where_it_was_put(project):
    project.declare(load=REPLACE)
    project.loads(rows(100))
    project.drop("b.csv", rows(1))
    assert "dsp load d FILE --force" in project.refresh_fails()
    assert project.dataset.load(project.dropzone / "rejected" / "b.csv", force=True).ok
    assert len(project.rows()) == 1


@pytest.mark.parametrize("mode", ["append", "replace"])
def test_a_full_refresh_of_files_is_guarded_as_a_whole(project, mode):
    project.declare(
        load={"mode": mode}, source={"connection": "inbox"} | ({"select": "all"} if mode == "replace" else {})
    )
    paths = [project.write(f"inbox/{number}.csv", rows(40, start=40 * number)) for number in range(3)]
    project.refreshes()
    project.refreshes(full=True)
    paths[0].unlink()
    paths[1].unlink()
    assert "from 120 rows to 40" in project.refresh_fails(full=True)
    project.refreshes(full=True, force=True)
    assert len(project.rows()) == 40


@pytest.mark.parametrize(
    ("source", "load", "full"),
    [({}, REPLACE, False), ({}, HISTORY, False), ({"cursor": "id"}, {"key": ["id"]}, True)],
)
def test_a_pull_is_guarded(project, source, load, full):
    source_has(project, 100)
    project.pulls("sql", {"load": load}, table="t", **source)
    project.refreshes()
    source_has(project, 10)
    assert "allow_shrink" in project.refresh_fails(full=full)
    project.refreshes(full=full, force=True)


def test_a_full_pull_is_held_to_the_columns(project):
    source_has(project, 3)
    project.pulls("sql", table="t")
    project.refreshes()
    source_has(project, 3, "id integer")
    assert "without 2 of its 3 columns" in project.refresh_fails(full=True)


def test_expiry_reload_and_derived_datasets_are_not_guarded(project):
    project.declare(keep={"batches": 1})
    copy = project.other("copy")
    copy.declare(source={"type": "query", "sql": "select * from d"})
    project.loads(rows(200))
    copy.refreshes()
    project.loads({"b.csv": rows(1)})
    copy.refreshes()
    assert len(copy.rows()) == 1
    history = project.other("h")
    history.declare(load=HISTORY)
    history.loads(rows(100))
    history.loads(rows(1), force=True)
    assert history.dataset.reload().ok


def test_a_preview_shows_the_refusal(project):
    project.declare(load=REPLACE)
    project.loads(rows(100))
    preview = project.dataset.preview(project.write("b.csv", rows(1)))
    assert not preview.ok and preview.files[0].errors[0].kind == "shrink"


@pytest.mark.slow
def test_the_command_says_what_force_removes_and_asks(project):
    project.declare(load=REPLACE)
    project.loads(rows(100))
    project.drop("b.csv", rows(1))
    assert "from 100 rows to 1. To continue, add --yes" in project.dsp("refresh", "d", "--force", status=2)
    assert (project.dropzone / "b.csv").exists() and len(project.rows()) == 100
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"y\n")
    process = project.start("refresh", "d", "--force", stdin=terminal)
    _, question = process.communicate(timeout=120)
    os.close(keyboard)
    os.close(terminal)
    assert "from 100 rows to 1. Continue?" in question
    assert (process.returncode, len(project.rows())) == (0, 1)


def test_a_full_refresh_without_rows_does_not_empty_a_small_table(project):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", rows(5))
    project.refreshes()
    project.write("inbox/a.csv", rows(0))
    assert "load.allow_empty" in project.refresh_fails(full=True)


def test_a_refused_full_refresh_names_both_options(project):
    source_has(project, 100)
    project.pulls("sql", {"load": {"key": ["id"]}}, table="t", cursor="id")
    project.refreshes()
    source_has(project, 10)
    assert "pass force=True" in project.refresh_fails(full=True)
    assert "run dsp refresh d --full --force" in stored_error(project)
