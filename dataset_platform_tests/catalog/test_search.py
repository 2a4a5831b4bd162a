import pytest
import yaml

from dataset_platform import build_definitions
from dataset_platform_tests.server.clients import client_of, new_key


@pytest.fixture(autouse=True)
def _datasets(project):
    project.loads("Order No,total\n1,2\n")
    pay = {"description": "Monthly salaries", "owner": "hr@example.com", "labels": ["money"], "visibility": "space"}
    pay |= {"classification": "gold", "sensitivity": "sensitive", "source": {"connection": "inbox"}}
    project.write("datasets/hr/pay.yaml", yaml.safe_dump(pay | {"columns": {"gross": {}}}))


@pytest.mark.parametrize(
    ("name", "value", "found"),
    [
        ("q", "SALARIES month", ["pay"]),
        ("q", "total", ["d"]),
        ("column", "order no", ["d"]),
        ("column", "gross", ["pay"]),
        ("column", "gros", []),
        ("owner", "HR@example.com", ["pay"]),
        ("label", "money", ["pay"]),
        ("classification", "bronze", ["d"]),
        ("sensitivity", "sensitive", ["pay"]),
        ("connector", "folder", ["pay"]),
        ("connector", "dropzone", ["d"]),
    ],
)
def test_the_command_and_the_api_find_the_same(project, dsp, name, value, found):
    assert [each["id"] for each in dsp("list", *([] if name == "q" else [f"--{name}"]), value)] == found
    answer = client_of(project, new_key(project, datasets=["d", "pay"])).get("/datasets", params={name: value})
    assert [each["id"] for each in answer.json()["datasets"]] == found


def test_a_search_finds_only_what_the_space_or_the_key_may_see(project, dsp):
    assert [len(dsp("list", "salaries", "--as-space", space)) for space in ("hr", "sales", ".")] == [1, 0, 0]
    dsp("access", "request", "--space", "sales", "--dataset", "pay", "--reason", "Budget")
    assert len(dsp("list", "salaries", "--as-space", "sales")) == 1
    assert client_of(project, new_key(project)).get("/datasets?q=salaries").json()["datasets"] == []


def test_dagster_has_the_same_facts_as_tags(project):
    specs = {spec.key.path[-1]: spec for spec in build_definitions(project.root).resolve_all_asset_specs()}
    tags = {"owner": "hr_at_example.com", "label/money": "", "column/gross": "", "visibility": "space"}
    tags |= {"classification": "gold", "sensitivity": "sensitive", "connector": "folder", "connection": "inbox"}
    assert tags.items() <= specs["pay"].tags.items()
