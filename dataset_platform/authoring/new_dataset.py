"""A dataset that does not exist yet, and the writing of its YAML file."""

import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dataset_platform.authoring.yaml_edits import flow_yaml
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import ID_PATTERN, DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.schema.names import column_name

MAX_GENERATED_ID_LENGTH = 60
"""Leaves room for a suffix such as _2 within the 63 characters of an id."""


@dataclass
class NewDataset:
    """A dataset whose YAML file is being put together."""

    id: str
    space: str | None
    settings: dict[str, Any] = field(default_factory=dict)
    """The content of the YAML, as plain values. Empty ones are not written."""
    notes: list[str] = field(default_factory=list)
    """What to tell the user about the result."""

    def path(self, project: ProjectConfig) -> Path:
        return project.root / "datasets" / (self.space or "") / f"{self.id}.yaml"

    def text(self, project: ProjectConfig) -> str:
        """The YAML, with each section as a block and one line for each of its keys."""
        lines = []
        schema_file = project.root / "schemas" / "dataset.json"
        if schema_file.is_file():
            link = Path(os.path.relpath(schema_file, self.path(project).parent)).as_posix()
            lines.append(f"# yaml-language-server: $schema={link}")
        for key, value in self.settings.items():
            if isinstance(value, dict) and value:
                lines += ["", f"{key}:"]
                lines += [f"  {flow_yaml(name)}: {flow_yaml(item)}" for name, item in value.items()]
            elif value:
                lines.append(f"{key}: {flow_yaml(value)}")
        return "".join(f"{line}\n" for line in lines)

    def config(self, project: ProjectConfig) -> DatasetConfig:
        """Its settings as they would be in the project, with the defaults. Raises InvalidConfig."""
        return project.parse_dataset(self.path(project), self.text(project))

    def spec(self, project: ProjectConfig) -> DatasetSpec:
        """The dataset as if its file existed, for a preview."""
        return DatasetSpec(self.id, self.space, self.path(project), self.config(project), project)


def check_id_available(dataset: NewDataset, project: ProjectConfig) -> None:
    """Raises ConfigError if the id is invalid or taken, or if the space is invalid."""
    if not ID_PATTERN.fullmatch(dataset.id):
        raise ConfigError(f'"{dataset.id}" is not a valid id. An id has up to 63 ASCII letters, digits and _.')
    if dataset.id.lower() in map(str.lower, project.ids):
        raise ConfigError(f"There is a dataset {dataset.id} already. Choose another id, or delete its YAML file first.")
    if dataset.space is not None:
        check_space_name(dataset.space)


def check_space_name(space: str) -> None:
    if not re.fullmatch(r"\w[\w -]*", space):
        raise ConfigError(f'"{space}" is not a valid space. A space is the name of one folder under datasets/.')


def write_datasets(datasets: list[NewDataset], project: ProjectConfig) -> None:
    """Validates all datasets, then creates their files and dropzones. It never overwrites a file."""
    configs = []
    for dataset in datasets:
        check_id_available(dataset, project)
        configs.append(dataset.config(project))
    for dataset, config in zip(datasets, configs, strict=True):
        path = dataset.path(project)
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(dataset.text(project))
        if config.takes_files:
            (project.root / "dropzones" / dataset.id).mkdir(parents=True, exist_ok=True)


def to_dataset_id(name: str) -> str:
    """The name in ASCII snake_case. It is empty if the name has no such letter or digit."""
    ascii_name = unicodedata.normalize("NFKD", column_name(name)).encode("ascii", "ignore").decode()
    return re.sub(r"[\W_]+", "_", ascii_name).strip("_")[:MAX_GENERATED_ID_LENGTH]


def default_name(dataset_id: str) -> str:
    """A display name for an id: `sales_orders` becomes "Sales orders"."""
    return dataset_id.replace("_", " ").capitalize()
