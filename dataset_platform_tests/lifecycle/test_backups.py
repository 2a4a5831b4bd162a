"""Backups, and rolling back to them."""

import pytest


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
