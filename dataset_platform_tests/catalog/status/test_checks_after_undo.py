"""An undo, a rollback or a deleted batch evaluates the checks again."""

import pytest

from dataset_platform_tests.catalog.status.problems import problems

WARNS = [{"column": "n", "min": 0, "severity": "warn"}, {"max_change": 1, "severity": "warn"}]


@pytest.mark.parametrize("has_earlier_load", [True, False])
def test_undoing_the_load_that_failed_checks_closes_them(project, has_earlier_load):
    project.declare(checks=WARNS)
    if has_earlier_load:
        project.loads({"a.csv": "n\n1\n"})
    project.loads({"b.csv": "n\n-1\n-2\n"})
    assert ("failing_check", "n_min") in problems(project)
    assert project.dataset.undo().status == "success"
    assert problems(project) == []


def test_restoring_rows_that_fail_a_check_opens_it_and_is_not_stopped(project):
    project.declare(load={"key": "id"})
    project.loads("id,n\n1,-1\n")
    project.dataset.backup("before")
    project.declare(load={"key": "id"}, checks=[{"column": "n", "min": 0}])
    project.loads("id,n\n1,1\n")
    assert project.dataset.rollback("before").status == "warning"
    assert (project.rows(), problems(project)) == ([(1, -1)], [("failing_check", "n_min")])


def test_deleting_a_batch_opens_a_check_on_the_row_count(project):
    project.declare(checks=[{"min_rows": 2}])
    project.loads({"a.csv": "n\n1\n", "b.csv": "n\n2\n"})
    project.dataset.delete_batches(1)
    assert problems(project) == [("failing_check", "min_rows")]
