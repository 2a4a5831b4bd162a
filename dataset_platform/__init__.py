"""Datasets declared in YAML, kept as Delta tables and run by Dagster.

`open_project` is the entry for Python, and `build_definitions` for Dagster. Both import their code on first use,
so that `dsp` starts without Dagster or Polars. docs/architecture.md says what each package is for.
"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from dataset_platform.errors import ConfigError, PlatformError

if TYPE_CHECKING:
    from dataset_platform.api import Project
    from dataset_platform.orchestration.build import Definitions

__all__ = ["ConfigError", "PlatformError", "build_definitions", "open_project"]


def open_project(path: str | Path = ".", *, env: str | None = None) -> Project:
    """Open the project in `path`, or in the nearest folder above it that has a platform.yaml.

    `env` names one of its environments. By default DSP_ENV does.
    """
    from dataset_platform.api import Project

    return Project(Path(path), env)


def build_definitions(path: str | Path = ".") -> Definitions:
    """The project's assets, checks, schedules and sensors, ready for `dagster.Definitions.merge`."""
    from dataset_platform.orchestration.build import build

    return build(Path(path))
