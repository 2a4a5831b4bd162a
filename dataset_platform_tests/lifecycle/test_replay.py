"""`dsp reload` rebuilds a table from its kept originals."""

import gzip
from datetime import date

import pytest

from dataset_platform_tests.lifecycle.test_undo import error


def test_a_fixed_setting_rebuilds_the_table_as_one_undoable_change(project):
    added = {"add_columns": ["file_name", "file_date", "loaded_at"]}
    project.declare(source=added | {"format": {"locale": "en_US"}})
    project.loads({"a.csv.gz": gzip.compress(b"id,day\n1,03/04/2025\n")})
    project.loads({"b.csv": "ref,day\n2,05/06/2025\n"}, mapping={"ref": "id"})
    stamps, batches = project.rows("id", "file_name", "file_date", "loaded_at", "_batch"), project.dataset.batches()
    project.declare(source=added | {"format": {"locale": "en_GB"}})
    assert project.dataset.reload().ok
    assert project.rows("day") == [(date(2025, 4, 3),), (date(2025, 6, 5),)]
    assert project.rows("id", "file_name", "file_date", "loaded_at", "_batch") == stamps
    assert project.dataset.batches() == batches
    project.dataset.undo()
    assert project.rows("day") == [(date(2025, 3, 4),), (date(2025, 5, 6),)]


@pytest.mark.slow
def test_a_wrong_file_leaves_with_its_columns_and_inferred_formats(project):
    project.declare(load={"key": "id"})
    for name, content in {
        "a": "id,v\n1,a\n2,a\n",
        "wrong": 'id,v,junk,n\n1,x,x,"1,5"\n9,x,x,\n',
        "c": "id,v\n2,c\n",
    }.items():
        project.loads({f"{name}.csv": content})
    project.dsp("reload", "d", "--without", "2", "--yes")
    assert (list(project.types()), project.rows("id", "v", "_batch")) == (["id", "v"], [(1, "a", 1), (2, "c", 3)])
    assert "locale" in project.refuses('id,n\n1,"1,234"\n')


def test_what_a_wrong_file_replaced_or_superseded_comes_back(project):
    project.declare(load={"supersede": "file_name"})
    project.loads({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    project.loads({"a.csv": "id\n3\n"})
    project.loads({"c.csv": "id\n4\n"}, mode="replace")
    project.loads({"d.csv": "id\n5\n"})
    project.dataset.reload(without=[4])
    assert project.rows() == [(2,), (3,), (5,)]
    project.dataset.reload(without=[3])
    assert project.rows() == [(1,), (2,), (5,)]
    project.assert_consistent()


def test_a_missing_original_or_a_file_that_no_longer_fits_changes_nothing(project):
    project.loads({"a.csv": "id\nx\n"})
    project.declare(keep={"originals": False})
    project.loads({"b.csv": "id\n2\n"})
    before = project.stored_files()
    assert "original of b.csv (batch 2) is not kept" in error(project.dataset.reload())
    project.declare(columns={"id": {"type": "long"}})
    assert 'a.csv, line 2, column id: "x"' in error(project.dataset.reload(without=[2]))
    assert project.stored_files() == before


def test_a_reload_frees_quarantined_rows_and_its_undo_puts_them_back(project):
    def declare(kind):
        project.declare(load={"on_invalid": "quarantine"}, columns={"n": {"type": kind}})

    declare("long")
    project.load("n\n1\n2.5\nx\n")
    declare("double")
    project.dataset.reload()
    assert (project.rows(), project.dataset.rejects().collect()["value"].to_list()) == ([(1,), (2.5,)], ["x"])
    project.assert_consistent()
    project.dataset.undo()
    assert project.dataset.rejects().collect()["value"].to_list() == ["2.5", "x"]


def test_batches_that_a_reload_upserted_cannot_be_deleted(project):
    project.loads({"a.csv": "id,v\n1,a\n", "b.csv": "id,v\n1,b\n"})
    project.declare(load={"key": "id"})
    project.dataset.reload()
    project.declare()
    assert "reload(without=" in error(project.dataset.delete_batches(2))
