"""JSON Schemas of the YAML files, for editors."""

import json
from pathlib import Path
from typing import Any

from dataset_platform.config.models.base import Section
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.grants import GrantsConfig
from dataset_platform.config.models.platform import PlatformConfig

_MODELS: dict[str, type[Section]] = {"dataset": DatasetConfig, "platform": PlatformConfig, "grants": GrantsConfig}


def write_schemas(root: Path) -> list[Path]:
    (root / "schemas").mkdir(exist_ok=True)
    written = []
    for name, model in _MODELS.items():
        schema = {"$schema": "https://json-schema.org/draft/2020-12/schema", **model.model_json_schema()}
        for section in (schema, *schema["$defs"].values()):
            section["type"] = ["object", "null"]  # a file or a section may be left empty
        _any_of(schema)
        written.append(root / "schemas" / f"{name}.json")
        written[-1].write_text(json.dumps(schema, indent=1, ensure_ascii=False) + "\n", "utf-8")
    return written


def _any_of(part: Any) -> None:
    """An empty section fits every member of a union, which oneOf would refuse."""
    if isinstance(part, dict) and "oneOf" in part:
        part["anyOf"] = part.pop("oneOf")
    for inner in part.values() if isinstance(part, dict) else part if isinstance(part, list) else ():
        _any_of(inner)
