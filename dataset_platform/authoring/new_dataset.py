"""A new dataset's YAML file: tidy, valid, and never written over another."""

import json
import os
import re
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import ID_PATTERN, ProjectConfig
from dataset_platform.errors import ConfigError
from dataset_platform.schema.names import column_name


@dataclass
class NewDataset:
    id: str
    space: str | None
    settings: dict[str, Any] = field(default_factory=dict)
    """Keys of the YAML, with plain values."""
    notes: list[str] = field(default_factory=list)

    def path(self, project: ProjectConfig) -> Path:
        return project.root / "datasets" / (self.space or "") / f"{self.id}.yaml"

    def text(self, project: ProjectConfig) -> str:
        schema = project.root / "schemas" / "dataset.json"
        link = Path(os.path.relpath(schema, self.path(project).parent)).as_posix()
        text = f"# yaml-language-server: $schema={link}\n" if schema.is_file() else ""
        for key, value in self.settings.items():
            if isinstance(value, dict) and value:
                text += f"\n{key}:\n" + "".join(
                    f"  {flow_yaml(name)}: {flow_yaml(item)}\n" for name, item in value.items()
                )
            elif value:
                text += f"{key}: {flow_yaml(value)}\n"
        return text

    def config(self, project: ProjectConfig) -> DatasetConfig:
        """As it would be in the project, defaults included."""
        return project.parse_dataset(self.path(project), self.text(project))


def check_id_available(dataset: NewDataset, project: ProjectConfig) -> None:
    if not ID_PATTERN.fullmatch(dataset.id):
        raise ConfigError(f'"{dataset.id}" is no id: that has up to 63 ASCII letters, digits and _.')
    if dataset.id.lower() in map(str.lower, project.ids):
        raise ConfigError(f"There is a dataset {dataset.id} already. Choose another id, or delete its YAML file first.")
    if dataset.space is not None and not re.fullmatch(r"\w[\w -]*", dataset.space):
        raise ConfigError(f'"{dataset.space}" is no space: that is the name of one folder under datasets/.')


def write_datasets(datasets: list[NewDataset], project: ProjectConfig) -> None:
    for dataset in datasets:
        check_id_available(dataset, project)
        dataset.config(project)
    for dataset in datasets:
        dataset.path(project).parent.mkdir(parents=True, exist_ok=True)
        with dataset.path(project).open("x", encoding="utf-8") as file:
            file.write(dataset.text(project))
        if dataset.config(project).takes_files:
            (project.root / "dropzones" / dataset.id).mkdir(parents=True, exist_ok=True)


def to_dataset_id(name: str) -> str:
    """What an id can hold of the name. It may be nothing."""
    plain = unicodedata.normalize("NFKD", column_name(name)).encode("ascii", "ignore").decode()
    return re.sub(r"[\W_]+", "_", plain).strip("_")[:60]


def default_name(dataset_id: str) -> str:
    return dataset_id.replace("_", " ").capitalize()


def flow_yaml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{flow_yaml(key)}: {flow_yaml(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return f"[{', '.join(map(flow_yaml, value))}]"
    if isinstance(value, str) and re.fullmatch(r"\w(?:[\w ./()<>-]*[\w.)>])?", value):
        is_plain = isinstance(yaml.safe_load(value), str) if not value[0].isdigit() else False
        if is_plain:
            return value
    return re.sub(
        r"[\x7f-\x9f\u2028\u2029\ufffe\uffff]", lambda c: f"\\u{ord(c[0]):04x}", json.dumps(value, ensure_ascii=False)
    )
