"""When a quarantined row stops being a problem."""

import shutil

import pytest

from dataset_platform_tests.catalog.status.problems import NUMBERS, problems


def declare(project, columns=None, source=None, **load):
    settings = {"columns": NUMBERS | (columns or {}), "source": source or {}}
    project.declare(**settings, load={"on_invalid": "quarantine", "key": "id"} | load)


def open_lines(project) -> list[int]:
    lines = project.dataset.rejects().collect()["line"].unique().sort().to_list()
    counts = [problem.count for problem in project.dataset.status()]
    assert counts == ([len(lines)] if lines else [])
    return lines


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["upsert", "insert_new", "history", "append"])
def test_a_quarantined_row_closes_when_its_key_loads_and_opens_again_with_undo(project, mode):
    declare(project, mode=mode)
    project.load({"a.csv": "id,n\n1,1\n2,x\n3,y\n"})
    project.loads({"b.csv": "id,n\n4,4\n"})
    assert open_lines(project) == [3, 4]
    project.loads({"c.csv": "id,n\n2,2\n"})
    assert open_lines(project) == [4]
    assert project.dataset.rejects(only_live=False).collect().height == 2
    project.dataset.undo()
    assert open_lines(project) == [3, 4]


@pytest.mark.parametrize("mode", ["upsert", "insert_new", "history"])
def test_a_stored_key_does_not_close_a_row_but_a_correction_that_changes_nothing_does(project, mode):
    declare(project, mode=mode)
    project.loads({"a.csv": "id,n\n1,1\n"})
    project.load({"b.csv": "id,n\n1,x\n2,2\n"})
    assert open_lines(project) == [2]
    project.loads({"c.csv": "n,id\n1,1\n"})
    assert open_lines(project) == []


def test_a_file_that_is_rejected_in_the_end_closes_no_row(project):
    declare(project)
    project.load({"a.csv": "id,n\n1,1\n2,x\n"})
    project.declare(columns=NUMBERS, load={"on_invalid": "quarantine", "key": "id"}, checks=[{"max_rows": 1}])
    project.refuses({"b.csv": "id,n\n2,2\n"})
    assert ("quarantined_rows", None) in problems(project)


def test_keys_are_compared_as_the_table_holds_them(project):
    columns = {"line": {"prepare": ["uppercase"]}, "day": {"type": "date", "format": "%d/%m/%Y"}}
    declare(project, columns, key=["line", "day"])
    project.load({"a.csv": "line,day,n\na,01/02/2024,1\nb,01/02/2024,x\nb,02/01/2024,y\n"})
    project.loads({"b.csv": "line,day,n\nB,01/02/2024,2\n"})
    assert open_lines(project) == [4]


def test_rows_that_were_corrected_before_closures_were_recorded_are_closed_too(project):
    declare(project)
    project.load({"a.csv": "id,n\n1,1\n2,x\n3,y\n"})
    project.loads({"b.csv": "id,n\n2,2\n"})
    shutil.rmtree(project.table / "_rejects/closed")
    assert open_lines(project) == [4]


def test_a_row_without_a_key_closes_when_its_batch_leaves(project):
    project.declare(columns=NUMBERS, load={"on_invalid": "quarantine", "supersede": "file_name"})
    project.load({"a.csv": "id,n\n1,1\n2,x\n"})
    project.loads({"b.csv": "id,n\n2,2\n"})
    assert open_lines(project) == [3]
    project.loads({"a.csv": "id,n\n1,1\n"})
    assert open_lines(project) == []


def test_a_dismissal_outlasts_a_reload_and_covers_no_other_row(project):
    declare(project)
    project.load({"a.csv": "id,n,v\n1,1,a\n2,x,b\n3,3,long\n"})
    project.dataset.dismiss(rows=True)
    assert open_lines(project) == []
    declare(project, {"v": {"max_length": 1}})
    project.dataset.reload()
    assert open_lines(project) == [4]
