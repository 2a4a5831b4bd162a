"""Files in a dropzone or a local folder load once, and only when they are complete."""

import json
import os
import time
from datetime import datetime

import pytest

from dataset_platform.errors import Rejected
from dataset_platform.readers import formats
from dataset_platform.sources.files.source_file import date_in_name


@pytest.fixture(params=["dropzones/d", "inbox"])
def folder(request, project):
    project.declare(source={"connection": "inbox"})
    return request.param


def test_a_file_that_a_paused_writer_holds_open_loads_once_and_whole(project, folder):
    with project.write(f"{folder}/a.csv", "").open("w") as writer:
        writer.write("id\n1\n2")
        writer.flush()
        assert "being written" in project.refresh().notes[0].message
        assert project.rows() == []
        writer.write("3\n")
    project.refresh()
    project.refresh()
    assert project.rows("id", "_batch") == [(1, 1), (23, 1)]


def test_a_fresh_copy_waits_whatever_its_modification_time_says(project, folder, monkeypatch):
    project.declare(source={"connection": "inbox", "settle_seconds": 600})
    os.utime(project.write(f"{folder}/a.csv", "id\n1\n"), (0, 0))
    assert not project.refresh().files
    later = time.time() + 601
    monkeypatch.setattr(time, "time", lambda: later)
    project.refresh()
    assert project.rows() == [(1,)]


def test_a_file_that_grows_while_it_is_read_is_left_for_the_next_load(project, folder, monkeypatch):
    path, read_file = project.write(f"{folder}/a.csv", "id,v\n1,a\n2"), formats.read_with_sampled_schema

    def read_while_written(*arguments):
        reading = read_file(*arguments)
        path.write_text("id,v\n1,a\n2,b\n")
        return reading

    with monkeypatch.context() as patch:
        patch.setattr(formats, "read_with_sampled_schema", read_while_written)
        assert project.refresh().files[0].status == "skipped"
    project.refresh()
    assert project.rows("id", "_batch") == [(1, 1), (2, 1)]


def test_old_and_equal_modification_times_hide_no_file(project, folder):
    for n, mtime in enumerate([2_000_000_000, 1000, 1000]):
        os.utime(project.write(f"{folder}/{n}.csv", f"id\n{n}\n"), (mtime, mtime))
        project.refresh()
    for n in (3, 4):
        os.utime(project.write(f"{folder}/{n}.csv", f"id\n{n}\n"), (1000, 1000))
    project.refresh()
    assert not project.refresh().files
    assert project.rows("id", "_batch") == [(n, n + 1) for n in range(5)]


def test_content_that_changes_and_changes_back_under_one_name_size_and_time_loads_each_time(project, folder):
    project.declare(source={"connection": "inbox"}, load={"mode": "replace"})
    for n in (1, 2, 1):
        os.utime(project.write(f"{folder}/a.csv", f"id\n{n}\n"), (1000, 1000))
        project.refresh()
        assert project.rows() == [(n,)]


def test_temporary_and_hidden_files_are_left_alone(project, folder):
    for name in ("a.csv.part", "a.csv.filepart", "a.tmp", ".a.csv", "~$a.csv", "Thumbs.db", "sub/a.csv"):
        project.write(f"{folder}/{name}", "id\n1\n")
    assert not project.refresh().files


def test_dropped_files_are_archived_and_nothing_is_overwritten(project):
    for content in ("id\n1\n", "id\n2\n", "id\n1\n", "id\none\n", "id\ntwo\n"):
        project.drop("a.csv", content)
        project.refresh()
    assert {
        str(path.relative_to(project.dropzone)): path.read_text()[3:] for path in project.dropzone.rglob("*.csv")
    } == {
        "processed/a.csv": "1\n",
        "processed/a (2).csv": "2\n",
        "processed/a (3).csv": "1\n",
        "rejected/a.csv": "one\n",
        "rejected/a (2).csv": "two\n",
    }
    report = json.loads((project.dropzone / "rejected" / "a (2).csv.report.json").read_text())
    assert report["files"][0]["errors"][0]["value"] == "two"


def test_any_file_name_loads(project):
    for n, name in enumerate(["é #1 [x]%20.CSV", os.fsdecode(b"caf\xe9.csv"), "x" * 251 + ".csv"]):
        project.drop(name, f"id\n{n}\n")
    assert project.refresh().ok
    assert (project.rows(), len(list(project.dropzone.glob("processed/*")))) == ([(0,), (1,), (2,)], 3)


def test_a_rejected_file_in_a_connection_is_tried_again_only_when_it_or_the_config_changes(project):
    project.declare(source={"connection": "inbox"})
    project.write("inbox/a.csv", "id,name\n1,Zoé\n".encode("cp1252"))
    assert project.refresh().status == "failure"
    assert not project.refresh().files
    project.write("inbox/a.csv", "id,name\n1,Chloé\n".encode("cp1252"))
    assert project.refresh().status == "failure"
    project.declare(source={"connection": "inbox", "format": {"encoding": "cp1252"}})
    project.refresh()
    assert project.rows() == [(1, "Chloé")]


def test_a_connection_is_filtered_ordered_by_date_and_left_as_it_is(project):
    source = {"connection": "inbox", "path": "out", "pattern": "stock_*.csv", "date_pattern": r"_(\d+)"}
    project.declare(source=source, load={"key": "id"})
    for name, value in {"STOCK_20250201.CSV": "new", "stock_20250101.csv": "old", "other_20250301.csv": "no"}.items():
        project.write(f"inbox/out/{name}", f"id,v\n1,{value}\n")
    project.refresh()
    assert (project.rows(), len(list(project.inbox.glob("out/*")))) == ([(1, "new")], 3)
    assert project.refresh(force=True).rows.read == 2


@pytest.mark.parametrize(
    ("name", "pattern", "moment"),
    [
        ("a_202502.csv", r"_(\d+)", datetime(2025, 2, 1)),
        ("a_2025-2-3.csv", r"_([\d-]+)", datetime(2025, 2, 3)),
        ("a_20250203T040506.csv", r"_(\d+)T(\d+)", datetime(2025, 2, 3, 4, 5, 6)),
        ("a_03022025.csv", r"(?P<day>\d\d)(?P<month>\d\d)(?P<year>\d{4})", datetime(2025, 2, 3)),
    ],
)
def test_a_date_is_found_in_a_name(name, pattern, moment):
    assert date_in_name(name, pattern) == moment


@pytest.mark.parametrize("name", ["a.csv", "a_20251301.csv", "a_01022025.csv", "a_20102025.csv"])
def test_a_name_without_a_valid_date_is_rejected(name):
    with pytest.raises(Rejected, match="date_pattern"):
        date_in_name(name, r"_(\d{8})")
