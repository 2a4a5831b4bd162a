"""Writes the JSON Schemas of the YAML files, which give editors completion and validation."""

import json
from pathlib import Path
from typing import Any

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.grants import GrantsConfig
from dataset_platform.config.models.platform import PlatformConfig

_MODELS: dict[str, type[Section]] = {"dataset": DatasetConfig, "platform": PlatformConfig, "grants": GrantsConfig}


def write_schemas(root: Path) -> list[Path]:
    """Writes one schema per kind of file into the project's schemas/ folder, and returns their paths."""
    (root / "schemas").mkdir(exist_ok=True)
    paths = []
    for name, model in _MODELS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
        for section in (schema, *schema["$defs"].values()):
            section["type"] = ["object", "null"]  # a file or a section may be left empty
        _replace_one_of(schema)
        path = root / "schemas" / f"{name}.json"
        path.write_text(json.dumps(schema, indent=1, ensure_ascii=False) + "\n", "utf-8")
        paths.append(path)
    return paths


def _replace_one_of(node: Any) -> None:
    """Turns every oneOf into anyOf. An empty section fits all members of a union, which oneOf would refuse."""
    if isinstance(node, dict):
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        _replace_one_of(list(node.values()))
    elif isinstance(node, list):
        for child in node:
            _replace_one_of(child)
