import pytest

from dataset_platform import open_project

GRANT = "grants: [{space: finance, dataset: pay, reason: r}]"
COSTS = "datasets/finance/costs.yaml"


def build(project, sql):
    project.write("datasets/hr/pay.yaml", "sensitivity: restricted")
    project.write(COSTS, f"source: {{type: query, sql: '{sql}'}}")
    project.write("grants.yaml", GRANT)
    project.write("a.csv", "id,name\n1,Jo Doe\n2,Al\n")
    project.write("b.csv", "id,name\n3,Hired later\n")
    opened = open_project(project.root)
    assert opened.dataset("pay").load(project.root / "a.csv").ok and opened.dataset("costs").refresh().ok
    (project.root / "a.csv").unlink()


def test_an_erasure_reaches_a_dataset_that_lost_its_grant_and_hands_it_nothing_new(project, dsp):
    build(project, "select * from pay")
    project.write("grants.yaml", "")
    dsp("load", "pay", project.root / "b.csv")
    assert dsp("erase", "pay", "--where", "id = 1", "--yes")["status"] == "success"
    assert project.holders_of("Jo Doe") == []
    project.write("grants.yaml", GRANT)
    assert open_project(project.root).dataset("costs").scan().collect()["name"].to_list() == ["Al"]


@pytest.mark.slow
@pytest.mark.parametrize("mishap", ["grant", "typo", "removed"])
def test_an_erasure_that_cannot_reach_a_table_fails_and_names_it(project, dsp, mishap):
    build(project, "select upper(name) as shout from pay")
    if mishap == "removed":
        (project.root / COSTS).unlink()
    else:
        project.write(*{"grant": ("grants.yaml", ""), "typo": (COSTS, "source: [")}[mishap])
    report = dsp("erase", "pay", "--where", "id = 1", "--yes")
    assert report["status"] == "failure" and "Not reached: costs" in report["errors"][0]["message"]
    dsp("drop", "costs", "--yes")
    assert dsp("erase", "pay", "--where", "id = 1", "--yes")["status"] == "success"
    assert project.holders_of("JO DOE") == []


def test_a_damaged_table_that_nothing_declares_does_not_stop_an_erasure(project, dsp):
    build(project, "select * from pay")
    project.write("lake/old/_ledger/x", "")
    project.write(f"lake/old/_delta_log/{0:020}.json", "{")
    assert dsp("erase", "pay", "--where", "id = 1", "--yes")["status"] == "success"
