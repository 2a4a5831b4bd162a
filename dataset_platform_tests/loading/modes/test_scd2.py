"""Mode history: a slowly changing dimension of type 2."""

import io
import sqlite3
import zipfile
from contextlib import closing
from copy import deepcopy
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform import ConfigError
from dataset_platform.errors import PlatformError
from dataset_platform.store import pending_commit
from dataset_platform_tests.lifecycle.test_undo import error
from dataset_platform_tests.projects import Sandbox

DATED = {"date_pattern": r"(\d{8})"}


def declare(project, source=None, columns=None, keep=None, **load):
    load = {"mode": "history", "key": "id"} | load
    project.declare(source=source or {}, columns=columns or {}, keep=keep or {}, load=load)


def on(day, part=""):
    return f"202501{day:02}{part}.csv"


def at(day):
    return f"2025-01-{day:02}"


def days(project, *columns):
    """The versions, with the day of the month for each time."""
    rows = (
        project.frame().sort("id", "valid_from").select(*columns or ("id", "v"), pl.col("^valid_(from|to)$").dt.day())
    )
    return rows.rows()


def states(project):
    return project.frame().sort("id", "valid_from").select("id", "v", pl.col("valid_to").is_null()).rows()


def test_changes_make_versions_and_ended_ones_get_the_batch(project):
    declare(project, DATED | {"add_columns": ["file_name"]})
    project.loads({on(1): "id,v\n1,A\n2,x\n"})
    rows = project.loads({on(2): "id,v\n1,B\n2,x\n"}).rows
    assert (rows.inserted, rows.updated, rows.skipped) == (1, 1, 1)
    project.loads({on(3): "id,v\n1,A\n"})
    assert days(project, "v", "_batch", "file_name") == [
        ("A", 2, on(1), 1, 2),
        ("B", 3, on(2), 2, 3),
        ("A", 3, on(3), 3, None),
        ("x", 1, on(1), 1, None),
    ]


def test_files_of_one_load_follow_each_other_and_a_reload_gives_the_same_times(project, wait):
    declare(project)
    project.loads({"a.csv": "id,v\n1,A\n", "b.csv": "id,v\n1,B\n", "c.csv": "id,v\n1,A\n"})
    wait(-1)
    project.loads("id,v\n1,C\n")
    assert states(project) == [(1, "A", False), (1, "B", False), (1, "A", False), (1, "C", True)]
    before = project.rows()
    wait(3)
    assert project.dataset.reload().ok
    assert project.rows() == before
    with pytest.raises(PlatformError, match="committed together"):
        project.dataset.scan(as_of=1)


def test_a_late_file_is_rejected_even_if_the_later_one_changed_nothing(project):
    declare(project, DATED)
    project.loads({on(1): "id,v\n1,A\n", on(5): "id,v\n1,A\n"})
    assert "dated before 2025-01-05" in project.refuses({on(3): "id,v\n1,B\n"})
    assert project.dataset.reload(without=[2]).ok
    project.loads({on(3): "id,v\n1,B\n", on(5): "id,v\n1,A\n"})
    assert days(project) == [(1, "A", 1, 3), (1, "B", 3, 5), (1, "A", 5, None)]


def test_lacking_columns_keep_their_values_and_defaults_fill_empty_cells(project):
    declare(project, DATED, {"v": {"nullable": False}, "w": {"default": "none"}})
    project.loads({on(1): "id,v,w\n1,A,x\n2,B,\n", on(2): "id,w\n1,y\n2,\n", on(3): "id,v\n3,C\n"})
    assert days(project, "v", "w") == [
        ("A", "x", 1, 2),
        ("A", "y", 2, None),
        ("B", "none", 1, None),
        ("C", "none", 3, None),
    ]
    assert "has no column v" in project.refuses({on(4): "id,w\n4,z\n"})


def test_nested_values_and_nan_are_compared_under_a_key_of_two_columns(project):
    columns = {"m": {"type": "map<string,long>"}}
    declare(project, DATED, columns, key=["id", "k"], close_missing=True)
    one, two = '{"id":1,"k":"a","m":{"x":%d},"l":[{"y":1}]}\n', '{"id":1,"k":"b","m":{},"l":[]}\n'
    project.loads({"20250101.jsonl": one % 1 + two, "20250102.jsonl": one % 1, "20250103.jsonl": one % 2})
    project.loads({"20250103b.jsonl": one % 1})
    assert sorted(days(project, "k"), key=str) == [("a", 1, None), ("b", 1, 2)]
    for day in (4, 5):
        project.loads({f"2025010{day}.parquet": pl.DataFrame({"id": [1], "k": ["a"], "f": [float("nan")]})})
    assert project.frame().height == 3


def test_updated_at_is_local_and_may_be_null_but_not_a_number(project):
    declare(project, {"format": {"timezone": "Europe/Paris"}}, updated_at="seen")
    assert "needs a date or a time" in project.refuses("id,seen\n1,5\n")
    project.loads("id,seen,v\n1,,A\n")
    project.loads("id,seen,v\n1,2025-03-30 02:30:00,B\n")
    assert project.rows("valid_from") == [
        (datetime(1900, 1, 1, tzinfo=UTC),),
        (datetime(2025, 3, 30, 1, 30, tzinfo=UTC),),
    ]


def test_a_key_that_comes_back_as_it_left_opens_a_version_with_its_delivery(project):
    declare(project, DATED, updated_at="seen", close_missing=True)
    head = f"id,seen,v\n2,{at(1)},x\n"
    for day, row in ((2, f"1,{at(1)},A"), (3, ""), (6, f"1,{at(1)},A"), (7, f"1,{at(1)},A"), (8, f"1,{at(4)},B")):
        project.loads({on(day): head + row})
    project.loads({on(9): head + f"1,{at(4)},B"})
    assert days(project) == [(1, "A", 1, 3), (1, "A", 6, 8), (1, "B", 8, None), (2, "x", 1, None)]


def test_empty_deliveries_and_quarantined_rows_close_nothing(project):
    declare(project, DATED, close_missing=True, on_invalid="quarantine")
    project.loads({on(1): "id,v\n1,1\n2,2\n3,3\n"})
    assert "allow_empty" in project.refuses({on(2): "id,v\n"})
    assert "key cannot be read" in project.load({on(2): "id,v\n1,1\n2,2,2\n"}).files[0].notes[0].message
    project.load({on(3): "id,v\n1,1\n2,bad\n"})
    assert days(project) == [(1, 1, 1, None), (2, 2, 1, None), (3, 3, 1, 3)]
    declare(project, DATED, close_missing=True, allow_empty=True)
    assert project.loads({on(4): "id,v\n"}).rows.updated == 2
    assert days(project) == [(1, 1, 1, 4), (2, 2, 1, 4), (3, 3, 1, 3)]


def test_the_files_of_an_archive_are_one_delivery(project):
    declare(project, DATED, close_missing=True)
    project.loads({on(1): "id,v\n1,a\n2,b\n3,c\n"})
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr("a.csv", "id,v\n1,a\n")
        archive.writestr("b.csv", "id,v\n2,b\n")
    assert project.loads({"20250102.zip": packed.getvalue()}).status == "success"
    assert days(project) == [(1, "a", 1, None), (2, "b", 1, None), (3, "c", 1, 2)]


def test_unique_columns_hold_among_current_versions(project):
    declare(project, DATED, {"v": {"unique": True}}, close_missing=True)
    project.loads({on(1): "id,v\n1,a\n2,b\n", on(2): "id,v\n1,b\n3,a\n"})
    assert "is in the table already" in project.refuses({on(3): "id,v\n1,b\n3,a\n4,a\n"})
    assert days(project) == [(1, "a", 1, 2), (1, "b", 2, None), (2, "b", 1, 2), (3, "a", 2, None)]


def test_erasing_takes_all_versions_and_a_source_column_keeps_its_values(project):
    declare(project, DATED, close_missing=True)
    project.loads({on(1): "id,v,Valid From\n1,OldSecret,x\n2,b,y\n", on(2): "id,v,VALID-FROM\n1,NewSecret,x\n"})
    assert project.dataset.erase("v = 'NewSecret'").ok
    assert project.holders_of("Secret") == []
    assert project.dataset.reload().ok
    assert days(project, "id", "valid_from_2") == [(2, "y", 1, 2)]


def test_only_versions_that_ended_long_ago_expire(project, wait):
    declare(project, keep={"age": "30d"}, close_missing=True)
    project.loads("id,v\n1,old\n2,Outdated\n3,stays\n")
    project.loads("id,v\n1,new\n3,stays\n")
    for span, count in ((29, 4), (2, 2), (7.1, 2)):
        wait(span)
        assert project.dataset.maintain().ok
        assert project.frame().height == count
    assert project.holders_of("Outdated") == []
    before = project.rows()
    assert project.dataset.reload().ok
    assert (project.rows(), states(project)) == (before, [(1, "new", True), (3, "stays", True)])


def test_only_a_reload_switches_a_table_to_or_from_history(project):
    declare(project, DATED, mode="upsert")
    project.loads({on(1): "id,v\n1,A\n", on(2): "id,v\n1,B\n"}, mode="upsert")
    assert "reload()" in project.refuses({on(3): "id,v\n1,C\n"}, mode="history")
    declare(project, DATED)
    assert project.dataset.reload().ok
    assert days(project) == [(1, "A", 1, 2), (1, "B", 2, None)]
    assert "holds a history" in project.refuses({on(3): "id,v\n1,C\n"}, mode="replace")
    assert "reload(without=" in error(project.dataset.delete_batches(2))
    declare(project, DATED, keep={"batches": 1}, mode="append")
    assert not project.dataset.maintain().changed
    declare(project, DATED, mode="upsert")
    assert project.dataset.reload().ok
    assert project.rows() == [(1, "B")]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("load: {mode: history}", "needs a key"),
        ("load: {key: id, close_missing: true}", "applies to mode history"),
        ("load: {mode: history, key: id}\nkeep: {batches: 2}", "still current"),
        ("load: {mode: history, key: id, updated_at: valid_from}", "another name"),
        ("load: {mode: history, key: id}\ncolumns: {valid_to: {type: date}}", "another name"),
        (
            "load: {mode: history, key: id, close_missing: true}\n"
            "source: {type: sql, connection: c, table: t, cursor: n}",
            "cursor",
        ),
    ],
)
def test_settings_that_would_break_a_history_are_refused(project, settings, words):
    project.connect(type="sql", url="sqlite:///erp.db")
    project.declare(settings)
    with pytest.raises(ConfigError, match=words):
        project.refresh()


def pulling(project, load=None, **source):
    project.connect(type="sql", url="sqlite:///erp.db")
    project.pulls("sql", {"load": {"mode": "history", "key": "id"} | (load or {})}, table="t", **source)

    def run(sql):
        with closing(sqlite3.connect(project.root / "erp.db")) as connection:
            connection.executescript(f"create table if not exists t (id int, v text, n int); {sql}")

    return run


def test_a_full_extract_closes_missing_keys_and_a_named_file_does_not(project):
    run = pulling(project)
    run("insert into t values (1, 'a', 1), (2, 'b', 1)")
    project.refreshes()
    assert not project.refreshes().changed
    run("delete from t where id = 2")
    project.refreshes()
    project.loads("id,v\n3,c\n")
    assert states(project) == [(1, "a", True), (2, "b", False), (3, "c", True)]
    run("delete from t")
    assert "allow_empty" in project.refresh_fails()
    pulling(project, {"allow_empty": True})
    project.refreshes()
    assert None not in project.column("valid_to")


def test_with_an_unverified_cursor_only_a_full_refresh_closes_and_it_keeps_the_history(project):
    run = pulling(project, cursor="n", look_back=0, verify=False)
    for sql in ("insert into t values (1, 'a', 1), (2, 'b', 1)", "delete from t; insert into t values (1, 'A', 2)"):
        run(sql)
        project.refreshes()
    assert states(project) == [(1, "a", False), (1, "A", True), (2, "b", True)]
    project.refreshes(full=True)
    assert states(project) == [(1, "a", False), (1, "A", True), (2, "b", False)]
    before = project.rows()
    pulling(project)
    assert project.dataset.reload().ok
    assert project.rows() == before


def versions_of(model):
    """The model has, for each key, its value from each day on, which is None while the key is closed."""
    versions = []
    for key, values in sorted(model.items()):
        changes = []
        for day, value in sorted(values.items()):
            if value != (changes[-1][1] if changes else None):
                changes.append((day, value))
        ends = [day for day, _ in changes[1:]] + [None]
        versions += [(key, v[0], day, end) for (day, v), end in zip(changes, ends, strict=False) if v]
    return versions


ROWS = st.lists(st.tuples(st.integers(0, 8), st.sampled_from("AB"), st.integers(1, 12)), min_size=8, max_size=8)
"""Each is a key, a value and the day of its updated_at."""
FILES = st.lists(st.tuples(st.integers(0, 1), ROWS), min_size=1, max_size=2)
"""Each is dated so many days after the previous file."""
IS_UNDONE = st.sampled_from([False, False, False, True])


@pytest.mark.parametrize("kind", ["updated_at", "dated", "snapshots"])
@pytest.mark.slow
@settings(max_examples=4)
@given(loads=st.lists(st.tuples(FILES, IS_UNDONE), min_size=9, max_size=9))
def test_any_deliveries_with_undo_and_reload_equal_a_model(tmp_path_factory, monkeypatch, kind, loads):
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 400)
    project = Sandbox(tmp_path_factory.mktemp("project"))
    declare(project, DATED, close_missing=kind == "snapshots", updated_at="seen" if kind == "updated_at" else None)
    model = {}
    today = 1
    earlier = []
    for load_number, (files, is_undone) in enumerate(loads):
        earlier.append((deepcopy(model), today))
        contents = {}
        for letter, (days_later, rows) in zip("ab", files, strict=False):
            today += days_later
            if kind == "updated_at":
                text = "id,v,seen\n" + "".join(f"{key},{value},{at(day)}\n" for key, value, day in rows)
            else:
                text = "id,v\n" + "".join(f"{key},{value}\n" for key, value, _ in rows)
            # Blank lines make each file's bytes its own, so that none is skipped as already loaded.
            contents[on(today, letter)] = text + "\n" * (2 * load_number + len(contents))
            if kind == "snapshots":
                for values in model.values():
                    values[today] = None
            for key, value, day in rows:
                model.setdefault(key, {}).update({day: (value, day)} if kind == "updated_at" else {today: (value,)})
        before = set(project.rows("id", "v", "valid_from", "valid_to"))
        first_batch = project.loads(contents).files[0].batch
        assert days(project) == versions_of(model)
        older_batches = project.frame().filter(pl.col("_batch") < first_batch)
        assert set(older_batches["id", "v", "valid_from", "valid_to"].rows()) <= before
        if is_undone and len(earlier) > 1:
            assert project.dataset.undo().ok
            model, today = earlier.pop()
            assert days(project) == versions_of(model)
    project.assert_consistent()
    assert project.dataset.reload().ok
    assert days(project) == versions_of(model)
