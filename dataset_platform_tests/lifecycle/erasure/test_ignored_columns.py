"""Kept files have columns that the table lacks, and an erasure reaches those too."""

import polars as pl
import pytest

from dataset_platform import open_project
from dataset_platform_tests.lifecycle.erasure.scenarios import problems
from dataset_platform_tests.workbooks import workbook

JO = "jo@example.com"
WHERE = f"email = '{JO}'"
ROWS = [("al@example.com", f"Jo <{JO}>"), ("bo@example.com", "cy@example.com")]
PEOPLE = pl.DataFrame(ROWS, ["email", "cc"], orient="row")
FILES = {
    "a.csv": PEOPLE.write_csv(),
    "a.jsonl": PEOPLE.write_ndjson(),
    "a.parquet": PEOPLE,
    "a.xlsx": workbook(Data=[PEOPLE.columns, *map(list, ROWS)]),
}


@pytest.fixture(autouse=True)
def ignores_cc(project):
    project.declare(columns={"email": {"tags": ["email"]}}, load={"extra_columns": "ignore"})


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_value_in_an_ignored_column_is_erased_and_its_row_stays(project, name):
    project.drop(name, FILES[name])
    project.refreshes()
    assert project.dataset.erase(WHERE).status == "success"
    assert project.holders_of(JO) == []
    project.declare(columns={"email": {}, "cc": {}})
    assert project.dataset.reload().ok
    assert project.rows() == [("al@example.com", None), ("bo@example.com", "cy@example.com")]


def test_a_remainder_keeps_no_erased_value_in_an_ignored_column(project):
    project.loads(f"{PEOPLE.write_csv()}{JO},\n")
    assert project.dataset.erase(WHERE).status == "success"
    assert project.holders_of(JO) == []
    assert project.dataset.erase("email = 'cy@example.com'").status == "success"
    assert project.holders_of("cy@example.com") == []
    assert project.dataset.reload().ok
    assert project.rows() == [("al@example.com",), ("bo@example.com",)]


def test_a_short_value_in_an_ignored_column_is_no_match(project):
    project.loads("email,cc\nal@example.com,jo\n")
    assert project.dataset.erase("email = 'jo'").status == "warning"


def test_maintenance_clears_the_ignored_column_of_a_file_that_was_waiting(project):
    project.loads("email\ndi@example.com\n")
    project.drop("b.csv", PEOPLE.write_csv())
    assert project.dataset.erase(WHERE).status == "failure"
    project.refreshes()
    assert project.dataset.maintain().ok
    assert (project.holders_of(JO), problems(project), len(project.rows())) == ([], [], 3)


def test_a_column_that_was_ignored_only_earlier_is_still_searched(project):
    project.loads(PEOPLE.write_csv())
    project.declare(columns={"email": {"tags": ["email"]}})
    (problem,) = open_project(project.root).erase_person("email", JO).problems
    assert "a kept file of d" in problem
    assert project.dataset.erase(WHERE).status == "success"
    assert project.holders_of(JO) == []
