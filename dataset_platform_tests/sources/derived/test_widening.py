"""A derived dataset follows when a type of its input widens."""

from datetime import datetime

import pytest

from dataset_platform_tests.conform.test_nested_drift import DRIFTS, file_of

APPEND = {"mode": "append"}


def new_rows(sql="select * from d"):
    return {"type": "query", "sql": sql, "inputs": {"d": {"rows": "new"}}}


def deliver(project, derived, *files):
    for number, rows in enumerate(files):
        project.loads({f"{number}.csv": f"n,day\n{rows}\n"})
        derived.refreshes()


def test_it_is_rebuilt_if_that_loses_nothing_and_again_after_an_undo(project, derive):
    e = derive(new_rows("select n, cast(day as varchar) as label from d"), load=APPEND)
    deliver(project, e, "1,2025-01-31", "2.5,2025-02-01 10:00:00")
    assert e.rows() == [(1, "2025-01-31 00:00:00"), (2.5, "2025-02-01 10:00:00")]
    project.dataset.undo()
    e.refreshes()
    assert (e.types()["n"], e.rows()) == ("long", [(1, "2025-01-31")])


@pytest.mark.slow
@pytest.mark.parametrize("load", [APPEND, {"mode": "upsert", "key": "n"}, {"mode": "history", "key": "n"}])
def test_it_widens_in_place_if_its_input_has_expired(project, derive, load):
    project.declare(keep={"batches": 1})
    e = derive(new_rows(), load=load)
    deliver(project, e, "1,2025-01-31", "2.5,2025-02-01 10:00:00", "3,2025-02-02")
    assert e.rows("n", "day") == [
        (1, datetime(2025, 1, 31)),
        (2.5, datetime(2025, 2, 1, 10)),
        (3, datetime(2025, 2, 2)),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("keep", [{}, {"batches": 1}])
@pytest.mark.parametrize(("first", "second", "expected"), [drift for drift in DRIFTS if drift[0].startswith("<")])
def test_it_follows_an_xml_child_that_gains_nesting(project, derive, keep, first, second, expected):
    project.declare(keep=keep)
    e = derive(new_rows(), load=APPEND)
    for number, value in enumerate([first, second]):
        project.loads(file_of(number, value))
        e.refreshes()
    assert e.frame().sort("id")["v"].to_list() == expected


def test_a_fractional_key_that_is_filtered_out_deletes_no_whole_one(project, derive):
    project.declare(load={"key": "n", "updated_at": "day"})
    e = derive(new_rows("select * from d where n <> 2.5"), load={"mode": "upsert", "key": "n"})
    deliver(project, e, "1,2001-01-31\n2,2999-01-31")
    project.declare(load={"key": "n", "updated_at": "day"}, keep={"age": "90d"})
    project.loads({"b.csv": "n,day\n2.5,2999-02-01\n"})
    e.refreshes()
    assert e.rows("n") == [(1,), (2,)]
