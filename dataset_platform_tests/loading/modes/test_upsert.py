"""The modes with one row per key: upsert and insert_new."""

import pytest
from deltalake import DeltaTable
from hypothesis import given, settings
from hypothesis import strategies as st

from dataset_platform import ConfigError
from dataset_platform.store import pending_commit
from dataset_platform_tests.projects import Sandbox


def counts(report):
    return report.rows.inserted, report.rows.updated, report.rows.skipped


def test_the_last_row_of_a_key_wins_and_unchanged_rows_keep_their_batch(project):
    project.declare(load={"key": ["shop", "id"]}, source={"add_columns": ["file_name", "loaded_at"]})
    project.loads({"a.csv": "shop,id,v\nA,1,x\nA,2,x\nB,1,x\n"})
    report = project.loads({"b.csv": "shop,id,v\nA,1,y\nA,1,z\nA,2,x\nB,2,n\n"})
    assert counts(report) == (1, 1, 2)
    assert project.rows("shop", "id", "v", "file_name", "_batch") == [
        ("A", 1, "z", "b.csv", 2),
        ("A", 2, "x", "a.csv", 1),
        ("B", 1, "x", "a.csv", 1),
        ("B", 2, "n", "b.csv", 2),
    ]


def test_a_delivery_that_changes_nothing_rewrites_nothing(project):
    project.declare(load={"key": "id"})
    project.loads("id,v\n1,a\n2,\n")
    files = DeltaTable(project.table).file_uris()
    report = project.loads("v,id\n,2\na,1\n")
    assert (report.status, report.changed, DeltaTable(project.table).file_uris()) == ("warning", False, files)


@pytest.mark.parametrize(
    ("rule", "values"),
    [
        ("oldest", ["stored", "dated", "new"]),
        ("newest", ["undated", "dated", "new"]),
        ("drop", ["stored", "dated"]),
    ],
)
def test_the_greatest_updated_at_wins(project, rule, values):
    project.declare(load={"key": "id", "updated_at": "seen", "null_updated_at": rule})
    project.loads("id,v,seen\n1,stored,5\n2,stored,5\n")
    project.loads("id,v,seen\n1,undated,\n2,dated,7\n2,stale,6\n3,new,\n")
    project.loads("id,v,seen\n2,stale,4\n")
    assert [value for _, value in project.rows("id", "v")] == values


def test_updated_at_must_be_there_and_must_not_be_text_by_accident(project):
    project.declare(load={"key": "id", "updated_at": "seen"})
    assert "has no column seen" in project.refuses("id,v\n1,a\n")
    assert "columns.seen.type" in project.refuses("id,seen\n1,9\n1,10\n2,soon\n")


def test_absent_columns_keep_their_values_and_defaults_fill_only_new_rows(project):
    project.declare(load={"key": "id"}, columns={"country": {"default": "FR"}})
    project.loads("id,name,country\n1,Ada,DE\n2,Bo,DE\n3,Cy,\n")
    project.loads("id,name\n1,Ann\n4,Di\n")
    assert counts(project.loads("id,country\n2,\n3,\n")) == (0, 1, 1)
    assert project.rows() == [(1, "Ann", "DE"), (2, "Bo", None), (3, "Cy", "FR"), (4, "Di", "FR")]


def test_a_partial_delivery_may_update_rows_but_not_insert_incomplete_ones(project):
    project.declare(load={"key": "id"}, columns={"name": {"nullable": False}})
    project.loads("id,name,n\n1,Ada,5\n")
    project.loads("id,n\n1,6\n")
    assert "line 3: is a new row" in project.refuses("id,n\n1,7\n2,8\n")


def test_an_update_cannot_empty_a_required_column(project):
    project.declare(load={"key": "id"}, columns={"v": {"nullable": False, "default": "a"}})
    project.loads("id,v\n1,b\n")
    assert "line 2, column v: has no value" in project.refuses("id,v\n1,\n")


@pytest.mark.parametrize("mode", ["upsert", "insert_new"])
def test_a_null_key_is_an_invalid_row(project, mode):
    project.declare(load={"mode": mode, "key": "id"})
    assert "line 3, column id: has no value" in project.refuses("id,v\n1,a\n,b\n")


def test_other_unique_columns_hold_after_the_upsert(project):
    project.declare(load={"key": "id"}, columns={"email": {"unique": True}})
    project.loads("id,email\n1,a\n2,b\n")
    project.loads("id,email\n1,b\n2,a\n")
    assert "unique" in project.refuses("id,email\n1,a\n")
    assert project.rows() == [(1, "b"), (2, "a")]


def test_a_key_that_the_table_holds_twice_is_not_updated(project):
    project.loads("id,v\n1,a\n1,b\n")
    project.declare(load={"key": "id"})
    assert "several stored rows" in project.refuses("id,v\n1,c\n")


def test_insert_new_keeps_the_first_row_of_a_key(project):
    project.declare(load={"mode": "insert_new"}, columns={"id": {"unique": True}})
    project.loads("id,v\n1,a\n")
    assert counts(project.loads("id,v\n1,b\n2,c\n2,d\n")) == (1, 0, 2)
    assert project.rows() == [(1, "a"), (2, "c")]


def test_a_keyed_mode_needs_a_key(project):
    with pytest.raises(ConfigError, match="needs a key"):
        project.load("id\n1\n", mode="upsert")


@st.composite
def upsert_files(draw):
    """Rows of id, updated_at and a value. The keys lie close together, so that some data files are left alone."""
    lowest = draw(st.integers(0, 99))
    row = st.tuples(st.integers(lowest, lowest + 29), st.integers(0, 5), st.integers(0, 2))
    return draw(st.lists(row, min_size=12, max_size=12))


@pytest.mark.slow
@settings(max_examples=6)
@given(loads=st.lists(st.lists(upsert_files(), min_size=1, max_size=4), min_size=8, max_size=8))
def test_any_upserts_over_many_data_files_equal_a_dictionary(tmp_path_factory, monkeypatch, loads):
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 400)
    project = Sandbox(tmp_path_factory.mktemp("project"))
    project.declare(load={"key": "id", "updated_at": "seen"})
    model = {}
    for load_number, files in enumerate(loads):
        contents = {}
        for number, rows in enumerate(files):
            contents[f"{load_number}-{number}.csv"] = "id,seen,v\n" + "".join(
                f"{k},{seen},{v}\n" for k, seen, v in rows
            )
            for row in rows:
                if row[1] >= model.get(row[0], row)[1]:
                    model[row[0]] = row
        project.loads(contents)
        assert project.rows() == sorted(model.values())
    project.assert_consistent()


def test_null_updated_at_newest_copes_with_a_file_that_has_none(project):
    project.declare(load={"key": "id", "updated_at": "seen", "null_updated_at": "newest"})
    project.loads("id,seen\n1,5\n")
    project.loads("id,seen\n1,\n2,\n")
    assert project.rows() == [(1, 5), (2, None)]


def test_a_respelled_path_does_not_apply_old_files_again(project):
    project.declare(load={"key": "id"}, source={"connection": "inbox", "path": "out"})
    project.write("inbox/out/a.csv", "id,v\n1,old\n")
    project.refresh()
    project.loads({"b.csv": "id,v\n1,new\n"})
    project.declare(load={"key": "id"}, source={"connection": "inbox", "path": "./out/"})
    project.refresh()
    assert project.rows() == [(1, "new")]


@pytest.mark.parametrize("keys", ["1\n1.0", "1\nNA"])
def test_a_type_change_that_would_break_the_key_is_refused(project, keys):
    project.declare(load={"key": "id"}, source={"format": {"all_text": True}})
    project.loads(f"id\n{keys}\n")
    project.declare(load={"key": "id"}, columns={"id": {"type": "long"}})
    assert "null or equal" in project.refuses("id\n2\n")
