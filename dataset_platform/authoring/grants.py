"""Adds an entry to grants.yaml, once the new text is known to mean the same in all else."""

import re
from contextlib import suppress
from typing import Any

import yaml

from dataset_platform.authoring.tagging import BOM, replace_text
from dataset_platform.authoring.yaml_edits import NotEditable, with_entry
from dataset_platform.config.loader.documents import read_document
from dataset_platform.config.loader.validation import validate_document
from dataset_platform.config.models.grants import GRANTS_FILE, NO_SPACE, GrantKind, GrantsConfig
from dataset_platform.config.project import ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.text import did_you_mean

_HEADING = "# Who may use what. A change takes effect once it is merged, so have the data's owners review it.\n"


def grant_entry(project: ProjectConfig, space: str, kind: GrantKind, name: str) -> dict[str, str] | None:
    """None if the grant is there already."""
    if space not in project.spaces and space != NO_SPACE and not re.fullmatch(r"\w[\w -]*", space):
        raise ConfigError(f'"{space}" is no space: that is the name of one folder under datasets/.')
    if kind == "connection":
        project.connection(name)
    else:
        name = _known_id(project, name)
        if project.access_policy.access_of(name).space == space:
            raise ConfigError(f"{name} belongs to that space, so it needs no grant there.")
    return None if project.grants.allows(space, kind, name) else {"space": space, kind: name}


def sink_entry(project: ProjectConfig, dataset_id: str, connection: str) -> dict[str, str] | None:
    project.connection(connection)
    dataset_id = _known_id(project, dataset_id)
    is_there = project.grants.allows_sink(dataset_id, connection)
    return None if is_there else {"dataset": dataset_id, "connection": connection}


def add_entry(project: ProjectConfig, section: str, entry: dict[str, str]) -> None:
    path = project.root / GRANTS_FILE
    before = path.read_bytes() if path.exists() else None
    schema = "# yaml-language-server: $schema=schemas/grants.json\n" * (project.root / "schemas/grants.json").is_file()
    text = schema + _HEADING if before is None else before.decode().removeprefix(BOM)
    meant: dict[str, Any] = project.grants.model_dump(by_alias=True)
    meant[section] = (*meant[section], entry)
    with suppress(NotEditable, yaml.YAMLError):
        edited = with_entry(text, section, entry)
        if validate_document(GrantsConfig, read_document(path, GRANTS_FILE, edited)) == (
            GrantsConfig.model_validate(meant),
            [],
        ):
            if before is not None:
                return replace_text(
                    path, GRANTS_FILE, before, (BOM * before.startswith(BOM.encode()) + edited).encode()
                )
            with path.open("xb") as file:
                file.write(edited.encode())
            return None
    raise PlatformError(f'{GRANTS_FILE} cannot be edited without changing something else. Add to "{section}" by hand.')


def _known_id(project: ProjectConfig, name: str) -> str:
    """Its YAML need not be valid: the lack of this very grant may be what is wrong."""
    if found := [each for each in project.ids if each.lower() == name.lower()]:
        return found[0]
    raise ConfigError(f'There is no dataset "{name}".{did_you_mean(name, project.ids)}')
