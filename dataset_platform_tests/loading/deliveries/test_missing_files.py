"""With select: all, only a file that has really been removed takes its rows along."""

import errno
import os
from pathlib import Path

import pytest

from dataset_platform.errors import PlatformError
from dataset_platform.loading.deliveries import watched_files
from dataset_platform.sources.files import watched_folder

BOTH = [(1,), (2,)]


def declare(project, **source):
    source = {"connection": "inbox", "select": "all", "subfolders": True} | source
    project.declare(load={"mode": "replace"}, source=source)


@pytest.fixture
def second(project) -> Path:
    declare(project)
    project.write("inbox/a.csv", "id\n1\n")
    path = project.write("inbox/more/b.csv", "id\n2\n")
    project.refreshes()
    return path


@pytest.mark.parametrize("change", [{"pattern": "a*"}, {"exclude": ["more"]}, {"subfolders": False}])
def test_a_file_that_settings_now_leave_out_keeps_its_rows_until_a_full_refresh(project, second, change):
    declare(project, **change)
    assert "more/b.csv is still there" in project.refresh_fails()
    with pytest.raises(PlatformError, match="is still there"):
        project.dataset.preview()
    project.write("inbox/another.csv", "id\n3\n")
    assert "pass full=True" in project.refresh_fails()
    project.refreshes(full=True)
    assert (project.rows(), project.refreshes().files) == ([(1,), (3,)], [])


def test_a_file_that_cannot_be_looked_at_keeps_its_rows(project, second, monkeypatch):
    stat = Path.stat

    def failing(path, **options):
        if path == second:
            raise OSError(errno.ESTALE, "Stale file handle")
        return stat(path, **options)

    monkeypatch.setattr(Path, "stat", failing)
    assert "more/b.csv is still there" in project.refresh_fails()


def test_a_link_whose_target_is_away_keeps_its_rows(project, second):
    second.unlink()
    second.symlink_to(project.root / "unmounted.csv")
    assert "more/b.csv is still there" in project.refresh_fails()


def test_an_empty_subfolder_may_be_a_missing_mount_but_a_removed_one_is_not(project, second):
    second.unlink()
    assert 'folder "more" is empty' in project.refresh_fails()
    second.parent.rmdir()
    project.refreshes()
    assert project.rows() == [(1,)]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["b.csv.filepart", ".b.csv.Xy12", "b.tmp", "B.CSV.part", ".in.b.csv."])
def test_a_file_that_is_uploaded_again_under_a_temporary_name_is_waited_for(project, second, monkeypatch, name):
    os.utime(second, (0, 0))
    upload = second.rename(second.with_name(name))
    assert "more/b.csv" in project.refreshes().notes[0].message
    assert project.rows() == BOTH
    monkeypatch.setattr(watched_files, "ABANDONED_SECONDS", 0)
    assert name in project.refresh_fails()
    upload.write_text("id\n3\n")
    upload.rename(second)
    project.refreshes()
    assert project.rows() == [(1,), (3,)]


def test_a_removal_waits_while_the_folder_still_changes(project, second, monkeypatch):
    declare(project, settle_seconds=1e-6)
    (project.inbox / "a.csv").unlink()
    monkeypatch.setattr(watched_folder, "sleep", lambda _: project.write("inbox/a.csv", "id\n1\n"))
    assert (project.refreshes().changed, project.rows()) == (False, BOTH)


def test_a_dropped_file_does_not_take_the_place_of_a_missing_mount(project, second):
    project.inbox.rename(project.root / "away")
    project.inbox.mkdir()
    dropped = project.drop("c.csv", "id\n3\n")
    assert "none of its files" in project.refresh_fails()
    assert dropped.exists()


def test_a_dropped_file_that_was_archived_keeps_its_rows(project, second):
    project.drop("c.csv", "id\n3\n")
    project.refreshes()
    assert project.refreshes().files == []
    project.write("inbox/d.csv", "id\n4\n")
    assert "c.csv came by the dropzone" in project.refresh_fails()
    project.write("inbox/c.csv", "id\n3\n")
    project.refreshes()
    assert project.rows() == [*BOTH, (3,), (4,)]


def test_a_renamed_file_stays_and_a_named_load_is_replaced(project, second):
    second.rename(project.inbox / "z.csv")
    project.refreshes()
    assert project.rows() == BOTH
    project.loads("id\n9\n")
    assert (project.refreshes().files, project.rows()) == ([], [(9,)])
    project.write("inbox/c.csv", "id\n3\n")
    project.refreshes()
    assert project.rows() == [*BOTH, (3,)]


def test_files_that_were_moved_after_their_load_keep_their_rows_when_the_table_becomes_a_union(project):
    project.declare(source={"connection": "inbox", "after": "move"})
    project.write("inbox/a.csv", "id\n1\n")
    project.refreshes()
    declare(project, subfolders=False)
    project.write("inbox/b.csv", "id\n2\n")
    assert "a.csv was loaded in mode append" in project.refresh_fails()
    (project.inbox / "processed/a.csv").rename(project.inbox / "a.csv")
    project.refreshes()
    assert project.rows() == BOTH


def test_another_path_costs_no_rows_unless_forced_by_a_full_refresh(project, second):
    declare(project, path="more")
    assert "a.csv came from another connection or path" in project.refresh_fails(force=True)
    project.refreshes(full=True)
    assert project.rows() == [(2,)]


@pytest.mark.parametrize("name", ["c.csv", "caf\udce9.csv"])
def test_a_file_is_guarded_under_the_name_that_it_has_last_had(project, second, name):
    renamed = second.rename(second.with_name(name))
    project.refresh()
    declare(project, exclude=["c*"])
    assert "is still there" in project.refresh_fails()
    declare(project)
    renamed.rename(f"{renamed}.part")
    assert "on their way back" in project.refreshes().notes[0].message
    assert project.rows() == BOTH


def test_a_file_of_the_same_name_does_not_stand_in_for_a_file_that_came_another_way(project, second):
    project.drop("a.csv", "id\n9\n")
    project.refreshes()
    project.write("inbox/c.csv", "id\n3\n")
    assert "a.csv came by the dropzone" in project.refresh_fails()
    assert project.rows() == [*BOTH, (9,)]


def test_a_connection_that_leads_elsewhere_costs_no_rows_unless_the_files_have_come_along(project, second):
    project.write("other/a.csv", "id\n3\n")
    platform = project.root / "platform.yaml"
    platform.write_text(platform.read_text().replace("path: inbox", "path: other"))
    assert "came from another connection or path" in project.refresh_fails()
    project.write("other/first.csv", "id\n1\n")
    project.write("other/second.csv", "id\n2\n")
    project.refreshes()
    assert project.rows() == [*BOTH, (3,)]


def test_a_mount_point_with_only_a_hidden_file_is_empty(project, second):
    second.rename(second.with_name(".keep"))
    assert 'folder "more" is empty' in project.refresh_fails()
    assert project.rows() == BOTH
