"""Keeps the people whom production has erased out of development lakes."""

import logging
from collections.abc import Collection
from contextlib import suppress

from dataset_platform.config.models.environments import BASE
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError, describe_error
from dataset_platform.loading.request import user_trigger
from dataset_platform.sources.derived.function_access import environment_of_running_function
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.delta.delta_log import has_table
from dataset_platform.store.erasure_log import came_from, read_erasure_log
from dataset_platform.store.staged_uploads import delete_uploads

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
    for name in _development_environments(project):
        try:
            development = ProjectConfig(project.root, name)
            dropped = _drop_outdated_tables(development)
            delete_uploads(development.lake)
        except (PlatformError, OSError) as error:
            notes.append(f"The lake of {name} follows this erasure on its next use. {describe_error(error)}")
        else:
            notes += [f"The environment {name} lost its table {table}." for table in dropped]
    return notes


def development_losses(project: ProjectConfig, keys: Collection[str]) -> list[str]:
    """Before an erasure that logs these keys, warnings about the development tables that this machine reaches."""
    warnings = []
    for name in _development_environments(project):
        with suppress(PlatformError, OSError):  # the erasure's notes say why
            folders = filter(has_table, _table_folders(project.in_environment(name)))
            if tables := ", ".join(folder.name for folder in folders if came_from(folder, keys)):
                warnings.append(f"The environment {name} may hold the person too, so it loses its tables: {tables}.")
    return warnings


def _development_environments(project: ProjectConfig) -> list[str]:
    """The names of those whose production this is."""
    return [
        name
        for name, section in project.platform.environments.items()
        if section.development and section.production == project.environment_name
    ]


def _table_folders(project: ProjectConfig) -> list[StoragePath]:
    return [folder for folder in sorted(project.lake.glob("*")) if not folder.name.startswith("_")]


def _drop_outdated_tables(project: ProjectConfig) -> list[str]:
    from dataset_platform.lifecycle.drop_rename import drop_dataset, finish_drops

    if project.production is None:
        return []
    finish_drops(project.lake)
    folders = _table_folders(project)
    if not folders:
        return []
    outdated = list(filter(read_erasure_log(project.production.lake).outdates, folders))
    names = [folder.name for folder in outdated if has_table(folder)]  # the others hold only reports
    if outdated:
        delete_uploads(project.lake)  # a correction holds rows of its table
    for folder in outdated:
        drop_dataset(folder, user_trigger("python"))
    return names
