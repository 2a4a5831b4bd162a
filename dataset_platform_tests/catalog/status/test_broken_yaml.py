"""One broken YAML file stops no command on the other datasets."""

import shlex

import pytest
from typer.testing import CliRunner

from dataset_platform.cli.main import app
from dataset_platform_tests.catalog.status.problems import GOOD

ON_OTHERS = """
    load d a.csv; preview d a.csv; refresh q; status d; show d --rows 1; query 'select * from d'; history d
    batches list d; rejects d; check d; audit; backup create d x; reload d -y; undo d -y; rollback d x -y; maintain d
    export d -o out.csv; keys create k --dataset d; keys list; access list; alerts list d; tag d; add new a.csv
    erase d --where 'id = 1' -y; rename new newer; drop q -y
"""


@pytest.fixture
def dsp(project, monkeypatch):
    project.declare(checks=[{"min_rows": 0}])
    project.other("q").declare(source={"type": "query", "sql": "select * from d"})
    project.other("broken").declare("columns: [")
    project.write("a.csv", GOOD)
    monkeypatch.chdir(project.root)
    return lambda command: CliRunner().invoke(app, shlex.split(command))


@pytest.mark.slow
def test_commands_on_other_datasets_work(dsp):
    for command in ON_OTHERS.strip().replace("\n", ";").split(";"):
        result = dsp(command)
        assert result.exit_code == 0, (command, result.output, result.exception)


@pytest.mark.parametrize(
    ("command", "words"),
    [("list", "success"), ("maintain", "d: success"), ("alerts list", "nobody"), ("plan", "q: new")],
)
def test_commands_on_all_datasets_do_the_others_and_name_the_mistake(dsp, command, words):
    dsp("load d a.csv")
    result = dsp(command)
    assert result.exit_code == 2
    assert words in result.output and "datasets/broken.yaml:" in result.output
