"""Datasets as sources of a dbt-duckdb project: the properties file that declares them, and who may read them."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from dataset_platform.config.project import DatasetSpec, InvalidConfig, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.loading.schema_evolution import evolved_columns
from dataset_platform.schema.columns import BATCH, Column
from dataset_platform.store.snapshot import table_to_read
from dataset_platform.text import did_you_mean

SOURCE_NAME = "dsp"
"""The name of the dbt source, and the alias of the plugin in dbt's profile."""
VIEW_PREFIX = "dsp_"
"""dbt-duckdb does not quote a source's identifier, and an id may be a keyword or start with a digit."""
_HEADER = "# Written by `dsp dbt sources`. Edit the datasets' YAML, and run it again.\n"


def dbt_sources(project: ProjectConfig, ids: Sequence[str], space: str | None) -> dict[str, Any]:
    """The content of a sources.yml with the named datasets, or else all that `space` may use.

    An invalid dataset is an error. Leaving it out would stop dbt from parsing any project that uses it.
    """
    _check_space(project, space)
    datasets = {}
    mistakes = []
    for dataset_id in ids or project.ids:
        if not ids and space is not None and project.access_policy.missing_grants(space, dataset_id):
            continue
        try:
            dataset = dataset_for_space(project, dataset_id, space)
            datasets[dataset.id] = dataset
        except InvalidConfig as error:
            mistakes += error.mistakes
    if mistakes:
        raise InvalidConfig(mistakes)
    source = {
        "name": SOURCE_NAME,
        "description": "The tables of Dataset Platform.",
        "database": "temp",
        "schema": "main",
        "config": {"meta": {"plugin": SOURCE_NAME}},
        "tables": [_source_table(dataset) for dataset in datasets.values()],
    }
    return {"version": 2, "sources": [source]}


def sources_yaml(sources: dict[str, Any]) -> str:
    return _HEADER + yaml.safe_dump(sources, sort_keys=False, allow_unicode=True, width=120)


def write_sources(sources: dict[str, Any], file: Path) -> None:
    """It replaces only an empty file, or one that it has written."""
    existing = file.read_text("utf-8-sig", errors="replace") if file.is_file() else ""
    if existing and not existing.startswith(_HEADER):
        raise ConfigError(f"{file} was not written by dsp dbt sources. Name another file, or delete it.")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(sources_yaml(sources).encode())


def dataset_for_space(project: ProjectConfig, dataset_id: str, space: str | None) -> DatasetSpec:
    """Raises ConfigError if the space lacks a grant for the dataset. Without a space, any valid dataset will do."""
    _check_space(project, space)
    dataset = project.dataset(dataset_id)
    if space is not None and (missing := project.access_policy.missing_grants(space, dataset.id)):
        raise ConfigError(
            f"The space {space} needs a grant for {missing[0].id} to read {dataset.id}. "
            f'To request it: dsp access request --space {space} --dataset {missing[0].id} --reason "…"'
        )
    return dataset


def _check_space(project: ProjectConfig, space: str | None) -> None:
    _ = project.platform  # raises its mistakes
    if space is not None and space not in project.spaces:
        raise ConfigError(f'There is no space "{space}".{did_you_mean(space, project.spaces)}')


def _source_table(dataset: DatasetSpec) -> dict[str, Any]:
    """It has nothing that depends on the machine or on a load's rows, so that the file can be committed."""
    config = dataset.config
    columns = evolved_columns(table_to_read(dataset).columns, {}, config)
    batch = Column(BATCH, description="The number of the batch that last wrote the row.")
    meta = {"dagster": {"asset_key": [dataset.id]}, "sensitivity": config.sensitivity}
    return {
        "name": dataset.id,
        "identifier": VIEW_PREFIX + dataset.id,
        **_description(config.description or config.name),
        "config": {"meta": meta},
        "columns": [
            {"name": column.name, "quote": True, **_description(column.description or column.declared_label)}
            for column in (*columns.values(), batch)
        ],
    }


def _description(text: str | None) -> dict[str, str]:
    """dbt renders a description with Jinja, so each brace that would open a tag becomes an expression for itself."""
    return {"description": re.sub(r"\{(?=[{%#])", "{{ '{' }}", text)} if text else {}
