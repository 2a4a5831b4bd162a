"""Mode replace: the newest delivery is the table."""

import pytest

DATED = {"date_pattern": r"_(\d{8})"}


@pytest.fixture(autouse=True)
def replacing(project):
    project.declare(load={"mode": "replace"})


def test_a_file_loads_again_after_another_has_replaced_it(project):
    for content in ("id\n1\n", "id\n2\n", "id\n1\n"):
        assert project.loads(content).status == "success"
    assert project.rows("id", "_batch") == [(1, 3)]
    project.assert_consistent()


def test_the_current_delivery_loads_again_only_under_other_settings(project):
    project.loads("id,v\n1,-\n")
    assert not project.loads("id,v\n1,-\n").changed
    project.declare(load={"mode": "replace"}, source={"format": {"null_values": ["-"]}})
    project.loads("id,v\n1,-\n")
    assert project.rows() == [(1, None)]


def test_named_files_are_one_delivery_all_or_nothing(project):
    project.loads({"a.csv": "id\n1\n", "b.csv": "id\n2\n", "b copy.csv": "id\n2\n"})
    assert project.rows("id", "_batch") == [(1, 1), (2, 1)]
    project.refuses({"c.csv": "id\n3\n", "d.csv": "id\nfour\n", "e.csv": "id\n5\n"})
    report = next(project.dataset.history())
    assert [file.status for file in report.files] == ["not_loaded", "rejected", "not_loaded"]
    assert (report.rows.inserted, report.rows.deleted) == (0, 0)


def test_an_empty_delivery_empties_the_table_only_if_allowed(project):
    project.loads("id\n1\n")
    assert "allow_empty" in project.refuses("id\n")
    project.declare(load={"mode": "replace", "allow_empty": True})
    project.loads("id\n")
    assert (project.rows(), project.types()) == ([], {"id": "long"})


def test_an_older_date_never_replaces_a_newer_unless_forced(project):
    project.declare(load={"mode": "replace"}, source=DATED)
    project.loads({"a_20250201.csv": "id\n2\n"})
    assert project.loads({"a_20250101.csv": "id\n1\n"}).status == "warning"
    assert project.rows() == [(2,)]
    project.loads({"a_20250101.csv": "id\n1\n"}, force=True)
    assert project.rows() == [(1,)]


def test_of_waiting_files_the_newest_good_one_wins(project):
    project.declare(load={"mode": "replace"}, source=DATED, columns={"id": {"type": "long"}})
    for name, content in {
        "a_20250301.csv": "id\nx\n",
        "a_20250201.csv": "id\n2\n",
        "z_20250101.csv": "id\n1\n",
    }.items():
        project.drop(name, content)
    assert [file.status for file in project.refresh().files] == ["skipped", "loaded", "rejected"]
    assert project.rows() == [(2,)]
    assert not list(project.dropzone.glob("*.csv"))


def test_files_that_were_skipped_do_not_come_back(project):
    project.declare(load={"mode": "replace"}, source={"connection": "inbox"})
    project.write("inbox/a.csv", "id\n1\n")
    project.write("inbox/b.csv", "id\n2\n")
    project.refresh()
    (project.inbox / "a.csv").touch()
    assert not project.refresh().changed
    assert not project.refresh().files
    assert project.rows() == [(2,)]


def test_select_all_keeps_the_table_the_union_of_a_folder(project):
    project.declare(load={"mode": "replace"}, source={"connection": "inbox", "select": "all"})
    project.write("inbox/a.csv", "id\n1\n")
    project.refresh()
    project.write("inbox/b.csv", "id\n2\n")
    project.write("inbox/c.csv", "id\ntwo\n")
    assert project.refresh().status == "failure"
    assert (project.refresh().files, project.rows()) == ([], [(1,)])
    (project.inbox / "c.csv").unlink()
    project.refresh()
    assert project.rows() == [(1,), (2,)]


def union_of(project, settings=None, **files):
    project.declare(load={"mode": "replace"}, source={"connection": "inbox", "select": "all"}, **settings or {})
    for name, value in files.items():
        project.write(f"inbox/{name}.csv", f"id\n{value}\n")
    project.refreshes()


def test_the_rows_of_a_removed_file_leave_the_union_until_that_is_undone(project):
    union_of(project, a=1, b=2, copy_of_a=1)
    (project.inbox / "a.csv").unlink()
    assert not project.refreshes().changed and not project.refreshes().files
    (project.inbox / "b.csv").unlink()
    project.refreshes()
    assert (project.rows(), project.refreshes().files) == ([(1,)], [])
    project.dataset.undo()
    assert (project.refreshes().files, project.rows()) == ([], [(1,), (2,)])


def test_a_removal_that_a_check_refuses_is_tried_once(project):
    union_of(project, {"checks": [{"min_rows": 2}]}, a=1, b=2)
    (project.inbox / "b.csv").unlink()
    assert "min_rows" in project.refresh_fails()
    assert (project.refreshes().files, project.rows()) == ([], [(1,), (2,)])


def test_a_union_whose_files_are_all_gone_fails_and_keeps_its_rows(project):
    union_of(project, a=1)
    (project.inbox / "a.csv").unlink()
    assert "none of its files" in project.refresh_fails()
    project.declare(load={"mode": "replace", "allow_empty": True}, source={"connection": "inbox", "select": "all"})
    project.write("inbox/empty.csv", "id\n")
    project.refreshes()
    (project.inbox / "empty.csv").unlink()
    assert (project.refreshes().files, project.rows()) == ([], [])


def test_a_new_type_needs_no_migration_of_rows_that_leave(project):
    project.loads("id\nx\n")
    project.declare(load={"mode": "replace"}, columns={"id": {"type": "long"}})
    project.loads("id\n1\n")
    assert project.rows() == [(1,)]


def test_a_rejected_file_that_a_new_setting_fixes_does_not_replace_a_later_one(project):
    def declare(kind):
        project.declare(load={"mode": "replace"}, source={"connection": "inbox"}, columns={"v": {"type": kind}})

    declare("long")
    for name, value in (("monday", 1.5), ("tuesday", 2)):
        project.write(f"inbox/{name}.csv", f"v\n{value}\n")
        project.refresh()
    declare("double")
    assert "older than tuesday.csv" in project.refresh().files[0].notes[0].message
    assert project.rows() == [(2,)]


def test_a_file_that_is_put_back_joins_the_union_again(project):
    project.declare(load={"mode": "replace"}, source={"connection": "inbox", "select": "all"})
    first = project.write("inbox/a.csv", "id\n1\n")
    project.refresh()
    first.unlink()
    for name, value in (("b", 2), ("a", 1)):
        project.write(f"inbox/{name}.csv", f"id\n{value}\n")
        project.refresh()
    assert project.rows() == [(1,), (2,)]


def test_the_newest_date_counts_whichever_batch_has_it(project):
    project.declare(load={"mode": "replace"}, source=DATED)
    project.loads({"a_20250301.csv": "id\n3\n"})
    project.loads({"a_20250101.csv": "id\n1\n"}, mode="append")
    assert not project.loads({"a_20250201.csv": "id\n2\n"}).changed
