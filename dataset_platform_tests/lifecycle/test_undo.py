"""Undo, the deletion of batches, and the plan of a change."""

from datetime import date

import pytest

from dataset_platform.config.project import ProjectConfig
from dataset_platform.lifecycle import change, undo
from dataset_platform.loading.request import LoadRequest
from dataset_platform.store.reports.report import Trigger


def error(report) -> str:
    assert report.status == "failure"
    return "\n".join(message.message for message in report.all_errors())


def test_undo_goes_back_step_by_step_with_the_schema_and_the_inferred_formats(project):
    project.declare(load={"key": "id"})
    project.loads("id,day\n1,2025-01-01\n")
    project.loads("id,day,extra\n1,28/03/2025,x\n2,,y\n")
    project.refresh()
    assert project.dataset.undo().changed
    assert (project.types(), project.rows()) == ({"id": "long", "day": "date"}, [(1, date(2025, 1, 1))])
    assert "locale" in project.refuses("id,day\n3,03/04/2025\n")
    project.dataset.undo()
    assert (project.types(), project.rows()) == ({}, [])
    assert "nothing to undo" in error(project.dataset.undo())
    assert project.loads("id\nx\n").files[0].batch == 3
    assert [report.action for report in project.dataset.history()][:3] == ["load", "undo", "undo"]


def test_an_undone_or_deleted_file_loads_again_only_by_force(project):
    project.declare(source={"connection": "inbox"})
    for n in (1, 2):
        project.write(f"inbox/{n}.csv", f"id\n{n}\n")
        project.refresh()
    project.dataset.undo()
    project.dataset.delete_batches(1)
    assert (project.refresh().files, project.loads("id\n1\n").status, project.rows()) == ([], "warning", [])
    project.refresh(force=True)
    assert project.rows("id", "_batch") == [(1, 3), (2, 4)]


def test_undo_ends_with_its_window(project, wait):
    project.loads("id\n1\n")
    wait(6)
    project.loads("id\n2\n")
    wait(2)
    project.dataset.maintain()
    assert project.dataset.undo().ok
    assert "older than the undo window of 7d" in error(project.dataset.undo())
    assert project.rows() == [(1,)]


def test_a_longer_window_does_not_bring_back_what_was_cleaned_up(project, wait):
    for n in range(2):
        project.loads(f"id\n{n}\n", mode="replace")
    wait(8)
    project.dataset.maintain()
    project.declare(keep={"undo": "30d"})
    assert "cleaned up" in error(project.dataset.undo())


def test_a_change_is_shown_first_and_made_only_on_the_table_that_was_shown(project):
    project.loads({"a.csv": "id\n1\n"})
    project.loads({"b.csv": "id,v\n2,x\n"})
    shown = project.dsp("undo", "d", status=2)
    assert all(words in shown for words in ("load b.csv", "2 before, 1 after", "Batches that leave: 2", "leave: v"))
    dataset, request = ProjectConfig(project.root).dataset("d"), LoadRequest(Trigger(kind="cli", name="x"))
    planned = change.plan_change(dataset, request, undo.undo())
    project.loads({"c.csv": "id\n3\n"})
    assert "has changed" in error(change.apply_change(dataset, request, undo.undo(), planned))


@pytest.mark.slow
def test_batches_are_deleted_unless_upserts_mixed_them(project):
    project.declare(load={"mode": "append", "key": "id"})
    project.loads({f"{n}.csv": f"id\n{n}\n" for n in range(1, 6)})
    project.dsp("batches", "delete", "d", "1-2", "4", "--yes")
    assert project.rows() == [(3,), (5,)]
    assert "no batch 4" in project.dsp("batches", "delete", "d", "4", "--yes", status=2)
    project.loads("id,v\n3,x\n", mode="upsert")
    assert "reload(without=" in error(project.dataset.delete_batches(3))
    assert "run dsp reload d --without 3" in project.dsp("batches", "delete", "d", "3", "--yes", status=1)
