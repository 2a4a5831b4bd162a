"""Chooses an environment, and merges its overrides into platform.yaml."""

from pathlib import Path
from typing import Any

from dataset_platform.config.environment import variable_value
from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument
from dataset_platform.config.loader.validation import validate_document
from dataset_platform.config.models.base import Violations
from dataset_platform.config.models.environments import BASE, ENVIRONMENT_VARIABLE
from dataset_platform.config.models.fields import sensitivity_rank
from dataset_platform.config.models.platform import PlatformConfig
from dataset_platform.text import did_you_mean


def chosen_environment(root: Path) -> str:
    """The name in DSP_ENV, which the project's .env file may set too."""
    try:
        return variable_value(ENVIRONMENT_VARIABLE, root) or BASE
    except PermissionError:  # only the service manager may read that file, and it has set the variables
        return BASE


def platform_in(
    name: str, base: PlatformConfig, document: YamlDocument
) -> tuple[PlatformConfig | None, list[ConfigMistake]]:
    """The settings as a declared environment has them, and their mistakes, located in its section."""
    section = base.environments[name]
    connections = dict(document.data.get("connections") or {})
    for connection, override in section.connections.items():
        connections[connection] = _merged(connections.get(connection), override)
    options = base.storage_options | section.storage_options
    data = document.data | {
        "storage": section.storage or f"lake-{name}",
        "storage_options": {key: value for key, value in options.items() if value is not None},
        "connections": connections,
    }
    platform, mistakes = validate_document(PlatformConfig, document.with_section(data, ("environments", name)))
    if platform is not None:
        mistakes += document.locate(_validate_environment(name, base, platform))
    return platform, mistakes


def _merged(base: Any, override: Any) -> Any:
    """Key by key. An empty key removes the inherited one, and a section of another type keeps only `sensitivity`."""
    if not isinstance(base, dict) or not isinstance(override, dict):
        return override
    if override.get("type", base.get("type")) != base.get("type"):
        base = {key: value for key, value in base.items() if key == "sensitivity"}
    merged = base | {key: _merged(base.get(key), value) for key, value in override.items()}
    return {key: value for key, value in merged.items() if override.get(key, "") is not None}


def _validate_environment(name: str, base: PlatformConfig, merged: PlatformConfig) -> Violations:
    section = base.environments[name]
    path = ("environments", name)
    candidates = [BASE, *(other for other, config in base.environments.items() if not config.development)]
    # A development lake loses its tables to erasures elsewhere, so a forgotten key must not make one.
    if name != "dev" and "development" not in section.model_fields_set:
        yield path, "needs development: false if it holds real data, or development: true if its tables are disposable"
    elif section.development and len(candidates) > 1 and "production" not in section.model_fields_set:
        yield path, f"needs production: the one of {', '.join(candidates)} whose tables and erasures it follows"
    if section.production not in candidates:
        advice = did_you_mean(section.production, candidates)
        yield (*path, "production"), f"must be {BASE}, or an environment with development: false.{advice}"
    if section.development and merged.storage == base.storage:
        yield (*path, "storage"), "is the top level's lake, and a development environment needs its own"
    for connection in section.connections:
        key = (*path, "connections", connection)
        if connection not in base.connections:  # a misspelled name would leave production's connection in use
            yield key, f"overrides no connection of the top level.{did_you_mean(connection, base.connections)}"
            continue
        level = base.connections[connection].sensitivity
        if sensitivity_rank(merged.connections[connection].sensitivity) < sensitivity_rank(level):
            yield (*key, "sensitivity"), f"cannot be below {level}, since grants hold in every environment"
