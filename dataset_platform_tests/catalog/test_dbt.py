import pytest
import yaml

from dataset_platform.catalog.dbt import dbt_sources, sources_yaml, write_sources
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError


def tables(project, *ids, space=None):
    (source,) = yaml.safe_load(sources_yaml(dbt_sources(ProjectConfig(project.root), ids, space)))["sources"]
    return {table["name"]: table for table in source["tables"]}


def test_a_source_has_the_loaded_and_declared_columns_with_todays_descriptions(project):
    project.loads("id,no\n1,a\n")
    project.declare(name="Orders", columns={"id": {"description": "The key."}, "later": {"label": "Later on"}})
    table = tables(project)["d"]
    assert (table["description"], table["config"]["meta"]["dagster"]) == ("Orders", {"asset_key": ["d"]})
    described = [(column["name"], column.get("description")) for column in table["columns"]]
    assert described[:-1] == [("id", "The key."), ("no", None), ("later", "Later on")]


def test_a_space_gets_only_the_datasets_that_it_may_use(project):
    project.write("datasets/hr/pay.yaml", "sensitivity: sensitive")
    project.write("datasets/hr/hidden.yaml", "visibility: space")
    project.write("datasets/hr/granted.yaml", "sensitivity: restricted")
    project.write("datasets/finance/own.yaml", "visibility: space")
    project.write("grants.yaml", "grants: [{space: finance, dataset: granted, reason: Costs.}]")
    assert list(tables(project)) == ["d", "granted", "hidden", "own", "pay"]
    assert list(tables(project, space="finance")) == ["d", "granted", "own"]
    with pytest.raises(ConfigError, match="finance needs a grant for pay"):
        tables(project, "PAY", space="finance")
    with pytest.raises(ConfigError, match='no space "finanse"'):
        tables(project, space="finanse")


def test_an_invalid_dataset_is_refused_rather_than_left_out(project):
    project.write("datasets/hr/pay.yaml", "sensitivity: sensitive")
    project.write("datasets/finance/costs.yaml", "source: {type: query, sql: from pay}")
    with pytest.raises(ConfigError, match=r"costs\.yaml:1: .*grant"):
        tables(project)
    assert list(tables(project, "pay", "PAY")) == ["pay"]


def test_only_a_file_that_the_command_wrote_is_replaced(project):
    sources = dbt_sources(ProjectConfig(project.root), (), None)
    file = project.root / "models/sources.yml"
    for _ in range(2):
        write_sources(sources, file)
    file.write_text("sources: [mine]")
    with pytest.raises(ConfigError, match="was not written by"):
        write_sources(sources, file)
    assert file.read_text() == "sources: [mine]"
