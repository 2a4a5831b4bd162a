"""In a mode with one row per key, an old file that is sent again does not overwrite newer rows."""

import os

import pytest

JANUARY, FEBRUARY = {"jan.csv": "id,v\n1,old\n"}, {"feb.csv": "id,v\n1,new\n"}


@pytest.fixture(autouse=True)
def keyed(project):
    project.declare(load={"key": ["id"]})


def test_an_old_file_that_is_sent_again_is_skipped_until_it_is_forced(project):
    project.loads(JANUARY | FEBRUARY)
    report = project.loads(JANUARY)
    assert "already loaded, in batch 1" in report.files[0].notes[0].message
    assert project.rows() == [(1, "new")]
    project.loads(JANUARY, force=True)
    assert project.rows() == [(1, "old")]


def test_a_resent_file_is_skipped_in_the_dropzone_each_time(project):
    for files in (JANUARY, FEBRUARY, JANUARY, JANUARY):
        project.drop(*next(iter(files.items())))
        project.refreshes()
    assert project.rows() == [(1, "new")]
    assert not list(project.dropzone.glob("*.csv"))


def test_insert_new_skips_a_resent_file_too(project):
    project.declare(load={"mode": "insert_new", "key": ["id"]})
    project.loads(JANUARY | FEBRUARY)
    assert project.loads(JANUARY).files[0].status == "skipped"


def test_a_name_may_return_to_earlier_bytes(project):
    for state in ("on", "idle", "on"):
        project.loads(f"id,v\n1,{state}\n")
    assert project.rows() == [(1, "on")]


def test_other_bytes_count_even_if_they_were_skipped(project):
    project.loads(JANUARY | FEBRUARY)
    project.loads({"jan.csv": FEBRUARY["feb.csv"]})
    project.loads(JANUARY)
    assert project.rows() == [(1, "old")]


def test_a_file_that_was_undone_loads_again(project):
    project.loads(JANUARY)
    project.dataset.undo()
    project.loads(FEBRUARY)
    project.loads(JANUARY)
    assert project.rows() == [(1, "old")]


def test_other_bytes_that_were_undone_do_not_count(project):
    project.loads(JANUARY | FEBRUARY)
    project.loads({"jan.csv": "id,v\n1,wrong\n"})
    project.dataset.undo()
    project.loads(JANUARY)
    assert project.rows() == [(1, "new")]


def test_a_resent_file_does_not_roll_back_what_replaced_it(project):
    project.loads(JANUARY)
    project.loads({"mid.csv": "id,v\n1,mid\n"}, mode="replace")
    project.loads(FEBRUARY, mode="replace")
    project.loads(JANUARY)
    assert project.rows() == [(1, "new")]


def test_changed_settings_load_only_the_latest_file_again(project):
    project.loads(JANUARY | FEBRUARY)
    project.declare(load={"key": ["id"]}, columns={"v": {"prepare": "uppercase"}})
    project.loads(FEBRUARY)
    project.loads(JANUARY)
    assert project.rows() == [(1, "NEW")]


@pytest.mark.parametrize("option", ["full", "force"])
def test_a_resent_file_keeps_its_place_when_all_files_of_a_connection_load_again(project, option):
    project.declare(source={"connection": "inbox"}, load={"key": ["id"]})
    for seconds, files in enumerate((JANUARY, FEBRUARY, JANUARY), 1):
        ((name, content),) = files.items()
        os.utime(project.write(f"inbox/{name}", content), (seconds, seconds))
        project.refreshes()
    project.refreshes(**{option: True})
    assert project.rows() == [(1, "new")]
    os.utime(project.write("inbox/mar.csv", "id,v\n1,newest\n"), (2.5, 2.5))
    project.refreshes(**{option: True})
    assert project.rows() == [(1, "newest")]
