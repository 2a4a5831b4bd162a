"""Adds entries to grants.yaml, for `dsp access request`."""

from contextlib import suppress
from typing import Any

import yaml

from dataset_platform.authoring.new_dataset import check_space_name
from dataset_platform.authoring.yaml_edits import NotEditable, decode_yaml, replace_file, with_entry
from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.loader.validation import validate_document
from dataset_platform.config.models.grants import GRANTS_FILE, NO_SPACE, GrantKind, GrantsConfig
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.text import did_you_mean

_SCHEMA_COMMENT = "# yaml-language-server: $schema=schemas/grants.json\n"
_HEADING = "# Who may use what. A change takes effect once it is merged, so have the data's owners review it.\n"


def grant_entry(project: ProjectConfig, space: str, kind: GrantKind, name: str) -> dict[str, str] | None:
    """The entry for `grants` that lets a space use a dataset or connection, or None if it exists already."""
    if space not in project.spaces and space != NO_SPACE:
        check_space_name(space)
    if kind == "connection":
        project.connection(name)  # raises if there is none
    else:
        name = _existing_id(project, name)
        if project.access_policy.access_of(name).space == space:
            raise ConfigError(f"{name} belongs to that space, so it needs no grant there.")
    return None if project.grants.allows(space, kind, name) else {"space": space, kind: name}


def sink_entry(project: ProjectConfig, dataset_id: str, connection: str) -> dict[str, str] | None:
    """The entry for `sinks` that lets a dataset be pushed into a connection, or None if it exists already."""
    project.connection(connection)  # raises if there is none
    dataset_id = _existing_id(project, dataset_id)
    if project.grants.allows_sink(dataset_id, connection):
        return None
    return {"dataset": dataset_id, "connection": connection}


def add_entry(project: ProjectConfig, section: str, entry: dict[str, str]) -> None:
    """Appends the entry to a section of grants.yaml, and creates the file if needed."""
    path = project.root / GRANTS_FILE
    if path.exists():
        original = path.read_bytes()
        replace_file(path, GRANTS_FILE, original, _with_verified_entry(project, decode_yaml(original), section, entry))
        return
    has_schema = (project.root / "schemas" / "grants.json").is_file()
    text = _with_verified_entry(project, _SCHEMA_COMMENT + _HEADING if has_schema else _HEADING, section, entry)
    with path.open("xb") as file:
        file.write(text.encode())


def _with_verified_entry(project: ProjectConfig, text: str, section: str, entry: dict[str, str]) -> str:
    """The edited text. It is parsed again to verify that nothing but the new entry has changed."""
    expected: dict[str, Any] = project.grants.model_dump(by_alias=True)
    expected[section] = (*expected[section], entry)
    with suppress(NotEditable, yaml.YAMLError):
        edited = with_entry(text, section, entry)
        document = read_document(project.root / GRANTS_FILE, GRANTS_FILE, edited)
        grants, mistakes = validate_document(GrantsConfig, document)
        if grants == GrantsConfig.model_validate(expected) and not mistakes:
            return edited
    raise PlatformError(f'{GRANTS_FILE} cannot be edited without changing something else. Add to "{section}" by hand.')


def _existing_id(project: ProjectConfig, name: str) -> str:
    """The id as its file spells it. The dataset need not be valid, since the missing grant may be its mistake."""
    for dataset_id in project.ids:
        if dataset_id.lower() == name.lower():
            return dataset_id
    raise ConfigError(f'There is no dataset "{name}".{did_you_mean(name, project.ids)}')
