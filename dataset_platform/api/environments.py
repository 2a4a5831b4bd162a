"""Keeps the people whom production has erased out of development lakes."""

import logging
from contextlib import suppress

from dataset_platform.config.models.environments import BASE
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError, describe_error
from dataset_platform.loading.request import user_trigger
from dataset_platform.sources.derived.function_access import environment_of_running_function
from dataset_platform.store.erasure_log import read_erasure_log

_log = logging.getLogger(__name__)


def follow_erasures(project: ProjectConfig) -> ProjectConfig:
    """In a development environment, drop the tables that may hold such a person. Each front end calls it first."""
    if project.environment_name == BASE or environment_of_running_function(project.root):  # its load holds a lock
        return project
    with suppress(ConfigError):  # then the lake cannot be opened, and whatever needs it says why
        for name in _drop_outdated_tables(project):
            _log.warning("Dropped %s from %s, since production has erased someone.", name, project.environment_name)
    return project


def reach_development_lakes(project: ProjectConfig) -> list[str]:
    """After an erasure, do that at once for the development lakes that this machine reaches. Returns notes."""
    notes = []
    for name, section in project.platform.environments.items():
        if section.development and section.production == project.environment_name:
            try:
                dropped = _drop_outdated_tables(ProjectConfig(project.root, name))
            except (PlatformError, OSError) as error:
                notes.append(f"The lake of {name} follows this erasure on its next use. {describe_error(error)}")
            else:
                notes += [f"The environment {name} lost its table {table}." for table in dropped]
    return notes


def _drop_outdated_tables(project: ProjectConfig) -> list[str]:
    from dataset_platform.lifecycle.drop_rename import drop_dataset, finish_drops

    if project.production is None or not (folders := sorted(project.lake.glob("*"))):
        return []
    erasures = read_erasure_log(project.production.lake)
    outdated = [folder for folder in folders if not folder.name.startswith("_") and erasures.outdates(folder)]
    for folder in outdated:
        drop_dataset(folder, user_trigger("python"))
    finish_drops(project.lake)
    return [folder.name for folder in outdated]
