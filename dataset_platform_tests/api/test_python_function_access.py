"""What the function of a Python dataset may open through the Python API."""

import pytest

FUNCTION = """
import io
from concurrent.futures import ThreadPoolExecutor

import polars as pl

from dataset_platform import open_project


def build(**inputs):
    project = open_project({root!r})
    pay = project.dataset("pay")
    {statement}
    return pl.DataFrame({{"n": [1]}})
"""
GRANT = "grants: [{space: ., dataset: pay, reason: Costs.}]"


@pytest.fixture
def reader(project):
    project.write("datasets/hr/pay.yaml", "sensitivity: restricted")
    project.other("pay").loads("id,salary\n1,91234\n")

    def declare(statement, inputs=(), **settings):
        project.write("code.py", FUNCTION.format(root=str(project.root), statement=statement))
        project.declare(source={"type": "python", "function": "code.py:build", "inputs": list(inputs)}, **settings)
        return project

    return declare


@pytest.mark.parametrize(
    "statement",
    [
        "pay.scan()",
        "pay.export(io.BytesIO())",
        "pay.rejects()",
        "pay.history()",
        "pay.preview()",
        "project.query('select * from PAY')",
        "project.export_person('email', 'jo@example.com', 'jo.json')",
        "[each.scan() for each in project.datasets() if each.id == 'pay']",
        "ThreadPoolExecutor().submit(pay.scan).result()",
        "pl.LazyFrame({'n': [1]}).map_batches(lambda rows: pay.scan().collect()).collect()",
    ],
)
def test_a_restricted_dataset_cannot_be_read_in_code(reader, statement):
    d = reader(statement)
    assert "cannot open pay, which is restricted. List it under source.inputs" in d.refresh_fails()
    assert d.other("pay").dataset.scan().collect().height == 1


def test_a_grant_opens_it_only_as_an_input_whose_sensitivity_is_inherited(project, reader):
    project.write("grants.yaml", GRANT)
    assert "cannot open pay" in reader("pay.scan()").refresh_fails()
    reader("pay.scan(as_of=1)", inputs=["pay"]).refreshes()
    assert project.dataset.config.sensitivity == "restricted"


def test_an_internal_dataset_can_be_read_in_code(project, reader):
    project.other("rates").declare()
    project.other("rates").loads("id\n1\n")
    assert reader("project.query('from rates')").refreshes().table_rows == 1
