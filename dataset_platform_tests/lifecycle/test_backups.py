"""Backups, and rolling back to them."""

from dataclasses import replace

import pytest

from dataset_platform import api
from dataset_platform.config.project import ProjectConfig


def test_a_rollback_restores_rows_and_schema_long_after_and_can_be_undone(project, wait):
    project.loads("id\n1\n")
    project.dataset.backup("before")
    project.declare(columns={"id": {"type": "double"}})
    project.loads("id,v\n2.5,x\n", mode="replace")
    wait(400)
    project.dataset.maintain()
    assert [backup.schema_is_current for backup in project.dataset.backups()] == [False]
    project.dataset.rollback("before")
    assert (project.types(), project.rows("id", "_batch")) == ({"id": "long"}, [(1, 1)])
    project.dataset.undo()
    assert project.rows() == [(2.5, "x")]


@pytest.mark.slow
def test_backups_are_managed_by_name(project):
    assert "no table yet" in project.dsp("backup", "create", "d", "one", status=1)
    project.loads("id\n1\n")
    project.dsp("backup", "create", "d", "one", "--expires", "2w")
    project.dsp("backup", "copy", "d", "one", "two")
    project.dsp("backup", "rename", "d", "one", "uno")
    project.dsp("backup", "expire", "d", "two", "never")
    for arguments in (
        ["create", "d", "TWO"],
        ["create", "d", "../x"],
        ["delete", "d", "..", "--yes"],
        ["delete", "d", "uno"],
    ):
        project.dsp("backup", *arguments, status=2)
    listed = project.dsp_json("backup", "list", "d")
    assert [(b["name"], b["rows"], b["author"][:3], bool(b["expires_at"])) for b in listed] == [
        ("two", 1, "cli", False),
        ("uno", 1, "cli", True),
    ]
    project.dsp("rollback", "d", "two", "--yes")
    project.dsp("backup", "delete", "d", "two", "--yes")
    assert ([backup.name for backup in project.dataset.backups()], project.rows()) == (["uno"], [(1,)])


def test_a_schemas_version_is_equal_for_equal_columns_and_types(project):
    for name, text in (("a", "id\n1\n"), ("b", "id\n2\n"), ("c", "id\n2.5\n"), ("d", "id,v\n3,x\n")):
        project.loads(text)
        project.dataset.backup(name)
    a, b, c, d = (backup.schema_version for backup in project.dataset.backups())
    assert a == b
    assert len({a, c, d}) == 3


def test_a_rollback_is_refused_if_its_backup_was_replaced_while_the_user_was_asked(project):
    project.loads("id\n1\n")
    project.dataset.backup("x")
    project.loads("id\n2\n")
    project.dataset.backup("y")
    project.loads("id\n3\n")
    dataset = ProjectConfig(project.root).dataset("d")
    other = api.Caller.user("python")

    def swap(_question):
        api.changes.delete_backup(dataset, other, "x")
        api.changes.rename_backup(dataset, other, "y", "x")

    report = api.changes.rollback(dataset, replace(other, confirm=swap), "x")
    assert (report.status, project.rows()) == ("failure", [(1,), (2,), (3,)])


@pytest.mark.slow
def test_an_erasure_reaches_a_renamed_backup_and_its_copy(project):
    project.loads("id,email\n1,ann@example.com\n2,bob@example.com\n")
    project.dataset.backup("one")
    project.dsp("backup", "copy", "d", "one", "two")
    project.dsp("backup", "rename", "d", "one", "uno")
    project.dsp("erase", "d", "--where", "email = 'ann@example.com'", "--yes")
    assert project.holders_of("ann@example.com") == []
    project.dataset.rollback("two")
    assert project.column("id") == [2]
