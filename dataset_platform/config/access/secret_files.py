"""Keeps a dataset from reading other people's files through `${file:PATH}`, which would bypass grants."""

from collections.abc import Iterator
from typing import Any

from dataset_platform.config.environment import VARIABLE_REFERENCE
from dataset_platform.config.models.base import Violations
from dataset_platform.config.models.dataset import DatasetConfig


def validate_secret_files(config: DatasetConfig, platform: dict[str, Any]) -> Violations:
    """A source may name only the files that platform.yaml names. Its PGP key is exempt, since that is sent nowhere."""
    for key, value in config.source:
        if key != "format" and (files := set(_files_in(value))):
            for file in sorted(files - set(_files_in(platform))):
                yield (
                    ("source", key),
                    f"cannot read {file}, which platform.yaml does not name. Set it in the connection",
                )


def _files_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield from filter(None, (reference["file"] for reference in VARIABLE_REFERENCE.finditer(value)))
    elif isinstance(value, dict):
        yield from _files_in(list(value.items()))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _files_in(item)
