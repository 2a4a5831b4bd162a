"""Reading sensitive rows leaves an event on the audit trail."""

import io
import json

import pytest

from dataset_platform import PlatformError, open_project

READS = [
    ("query", ["query", "select * from d where salary = 91234"]),
    ("show", ["show", "d", "--rows", "1"]),
    ("show", ["batches", "show", "d"]),
    ("show", ["rejects", "d"]),
    ("show", ["preview", "d"]),
]


@pytest.fixture
def pay(project):
    project.declare(sensitivity="sensitive")
    project.loads("id,salary\n1,91234\n")
    project.drop("b.csv", "id,salary\n2,91234\n")
    return project


@pytest.mark.parametrize(("action", "command"), READS)
def test_a_read_is_recorded_without_any_value(pay, dsp, action, command):
    dsp(*command)
    (event,) = dsp("audit", "d")
    assert (event["action"], event["via"], event["outcome"]) == (action, "cli", "done")
    assert "91234" not in json.dumps(event | {"at": None})


@pytest.mark.parametrize("command", [command for _, command in READS])
def test_nothing_is_shown_while_the_trail_cannot_be_written(pay, dsp, command):
    pay.write("lake/_audit", "a file in the way")
    with pytest.raises(PlatformError, match="audit trail cannot be written"):
        dsp(*command)


def test_sensitive_rows_are_not_exported_while_the_trail_cannot_be_written(pay):
    pay.write("lake/_audit", "a file in the way")
    with pytest.raises(PlatformError, match="audit trail cannot be written"):
        pay.dataset.export(io.BytesIO())


def test_a_query_from_python_is_recorded_even_if_it_fails_on_a_value(pay, dsp):
    pay.other("e").declare(source={"type": "query", "sql": "from d"})
    pay.other("e").refreshes()
    with pytest.raises(PlatformError, match="91234"):
        open_project(pay.root).query("select error(salary::varchar) from e")
    assert [(event["action"], event["via"], event["datasets"]) for event in dsp("audit")] == [
        ("query", "python", ["e"])
    ]


def test_internal_rows_and_a_description_without_rows_leave_no_event(pay, dsp):
    dsp("show", "d")
    pay.declare()
    dsp("query", "from d")
    assert dsp("audit") == []
