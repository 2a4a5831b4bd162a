"""Mode append: each file loads once, and a correction supersedes its batch."""

import os
from datetime import date

import pytest

from dataset_platform.readers import text_file
from dataset_platform.store import pending_commit, spool


def test_a_file_loads_once_under_any_name(project):
    assert project.loads({"a.csv": "id\n1\n", "copy.csv": "id\n1\n"}).status == "warning"
    files = project.stored_files()
    report = project.loads({"b.csv": "id\n1\n"})
    assert (report.status, report.changed, project.stored_files()) == ("warning", False, files)
    assert "already loaded as a.csv, in batch 1" in report.files[0].notes[0].message
    assert project.rows() == [(1,)]


def test_the_same_bytes_are_a_new_delivery_where_the_table_records_name_or_date(project):
    project.declare(source={"date_pattern": r"_(\d{8})", "add_columns": ["file_date"]})
    project.loads(dict.fromkeys(("b_20250102.csv", "a_20250101.csv", "c_20250101.csv"), "id\n1\n"))
    assert project.rows("file_date", "_batch") == [(date(2025, 1, 1), 1), (date(2025, 1, 2), 2)]


def test_added_columns_tell_where_and_when(project):
    project.declare(source={"add_columns": ["file_name", "file_date", "loaded_at"]})
    path = project.write("in/it's {0}.csv", "id\n1\n")
    os.utime(path, (86_400, 86_400))
    report = project.dataset.load(path)
    assert project.rows() == [(1, "it's {0}.csv", date(1970, 1, 2), report.started_at)]


def test_a_known_name_with_new_bytes_is_added_and_the_report_points_to_supersede(project):
    project.loads("id\n1\n")
    assert "load.supersede" in project.loads("id\n2\n").files[0].notes[0].message
    assert project.rows() == [(1,), (2,)]


def test_a_file_that_grew_supersedes_its_batch(project):
    project.loads({"a.csv": "id,n\n1,5\n2,1", "b.csv": "id,n\n9,9\n"})
    assert project.loads("id,n\n1,5\n2,17\n3,9\n").rows.deleted == 2
    assert project.rows("id", "n", "_batch") == [(1, 5, 3), (2, 17, 3), (3, 9, 3), (9, 9, 2)]
    project.assert_consistent()


def test_force_loads_a_file_again_in_place_of_its_batch(project):
    project.declare(columns={"id": {"unique": True}})
    project.loads("id\n1\n")
    project.loads({"b.csv": "id\n1\n"}, force=True)
    assert project.rows("id", "_batch") == [(1, 2)]


def test_a_correction_supersedes_by_name_but_a_bad_or_empty_one_does_not(project):
    project.declare(load={"supersede": "file_name"})
    project.loads({"jan.csv": "id,n\n1,5\n", "feb.csv": "id,n\n2,6\n"})
    project.refuses({"jan.csv": "id,n\n1,x\n"})
    assert "allow_empty" in project.refuses({"jan.csv": "id,n\n"})
    project.loads({"jan.csv": "id,n\n1,50\n"})
    assert project.rows() == [(1, 50), (2, 6)]
    assert [batch.number for batch in project.dataset.batches()] == [2, 3]


def test_a_correction_supersedes_by_date_within_one_load(project):
    project.declare(source={"date_pattern": r"_(\d{8})"}, load={"supersede": "file_date"})
    project.loads({"a_20250101.csv": "n\n1\n", "a_20250102.csv": "n\n2\n", "a_20250101_v2.csv": "n\n3\n"})
    assert project.rows() == [(2,), (3,)]
    project.assert_consistent()


def test_superseding_never_takes_the_rows_of_other_files(project):
    project.loads({"a.csv": "id\n1\n", "b.csv": "id\n2\n"}, mode="replace")
    project.loads({"c.csv": "id\n3\n"})
    assert "other files" in project.refuses("id\n1\n4\n")


def test_a_bad_file_does_not_hold_back_the_others(project):
    project.loads("id,qty\n1,5\n")
    report = project.load({"b.csv": "id,qty\n2,6\n3,many\n", "c.csv": "id,qty\n4,7\n"})
    assert (report.status, report.ok, report.rows.rejected, report.rows.inserted) == ("warning", False, 2, 1)
    assert project.rows() == [(1, 5), (4, 7)]


def test_a_file_bigger_than_every_buffer_loads_whole_or_not_at_all(project, monkeypatch):
    monkeypatch.setattr(text_file, "CHUNK_SIZE", 20_000)
    monkeypatch.setattr(spool, "MAX_MEMORY_BYTES", 50_000)
    monkeypatch.setattr(pending_commit, "TARGET_FILE_BYTES", 100_000)
    project.declare(columns={"id": {"unique": True}})
    content = "id\n" + "".join(f"{n}\n" for n in range(50_000))
    project.refuses(content + "7\n")
    project.loads(content)
    assert sorted(project.column("id")) == list(range(50_000))
    assert len(list(project.table.glob("*.parquet"))) > 3
    project.assert_consistent()


def test_a_correction_counts_even_if_its_bytes_were_seen_before(project):
    project.declare(load={"supersede": "file_name", "allow_empty": True})
    for content in ("n\n1\n", "n\n2\n", "n\n1\n"):
        project.loads({"a.csv": content, "b.csv": "n\n9\n"})
    assert project.rows() == [(1,), (9,)]
    assert "the very bytes of b.csv" in project.refuses({"a.csv": "n\n9\n"})
    project.loads({"a.csv": "n\n", "b.csv": "n\n"})
    assert project.rows() == []


def test_a_copy_that_grows_does_not_repeat_the_rows_of_its_original(project):
    for name, content in (("a.csv", "id\n1\n"), ("b.csv", "id\n1\n"), ("b.csv", "id\n1\n2\n")):
        project.drop(name, content)
        project.refresh()
    assert project.rows() == [(1,), (2,)]


def test_a_batch_that_an_upsert_may_have_touched_is_not_superseded(project):
    project.declare(load={"mode": "append", "key": "id"})
    project.loads("id,v\n1,a\n")
    project.loads({"b.csv": "id,v\n1,b\n"}, mode="upsert")
    assert "other files" in project.refuses("id,v\n1,a\n2,a\n")


@pytest.mark.parametrize("file_bytes", [1, 2**20])
def test_rows_are_stored_although_no_column_has_a_value_yet(project, monkeypatch, file_bytes):
    monkeypatch.setattr("dataset_platform.readers.json.reader.MAX_CHUNK_CHARACTERS", 1)
    monkeypatch.setattr("dataset_platform.store.pending_commit.TARGET_FILE_BYTES", file_bytes)
    project.loads({"a.jsonl": '{"a":null}\n' * 3})
    assert project.rows() == [(None,)] * 3
    project.assert_consistent()


def test_a_column_named_self_takes_its_default(project):
    project.declare(columns={"self": {"default": "none"}})
    project.loads("id,self\n1,\n2,x\n")
    assert project.rows("id", "self") == [(1, "none"), (2, "x")]
