"""A project's folder: its platform.yaml and the datasets declared under datasets/."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path

from dataset_platform.config.access.file_locations import validate_nested_connections
from dataset_platform.config.access.policy import AccessPolicy
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument, read_document
from dataset_platform.config.loader.fixed_width_layout import with_layout
from dataset_platform.config.loader.validation import validate_document
from dataset_platform.config.models.alerts import validate_alerts
from dataset_platform.config.models.checks import validate_checks
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.files import local_folder
from dataset_platform.config.models.dataset import DatasetConfig, increment_rules, validate_dataset
from dataset_platform.config.models.derived import validate_function, validate_inputs
from dataset_platform.config.models.grants import GRANTS_FILE, NO_SPACE, GrantsConfig, validate_grants
from dataset_platform.config.models.masking import MaskingRule, validate_masking
from dataset_platform.config.models.platform import PlatformConfig, validate_lake_location
from dataset_platform.config.models.sinks import validate_sinks
from dataset_platform.config.models.source import validate_shared_files
from dataset_platform.config.network import checked_storage_options
from dataset_platform.errors import ConfigError
from dataset_platform.storage.object_path import object_path
from dataset_platform.text import did_you_mean

PLATFORM_FILE = "platform.yaml"
OVERWRITES_FOLDER = "_overwrites"
"""In the lake: the jobs that mask an outside database, and their backups."""
ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,62}")


class InvalidConfig(ConfigError):
    def __init__(self, mistakes: list[ConfigMistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__("\n".join(map(str, self.mistakes)))


@dataclass(frozen=True)
class DatasetSpec:
    """One valid dataset, in its project."""

    id: str
    space: str | None
    file: Path
    config: DatasetConfig
    project: ProjectConfig
    inputs: tuple[DatasetSpec, ...] = field(default=(), repr=False, compare=False)
    """The datasets that it is built from."""

    @property
    def upstream(self) -> list[DatasetSpec]:
        """Its inputs, their inputs and so on: each once, the nearest first."""
        found: dict[str, DatasetSpec] = {}
        pending = list(self.inputs)
        while pending:
            current = pending.pop(0)
            if current.id not in found:
                found[current.id] = current
                pending += current.inputs
        return list(found.values())

    @property
    def dropzone(self) -> Path:
        """It is watched only if the dataset's source is files."""
        return self.project.root / "dropzones" / self.id

    @property
    def table_folder(self) -> Path:
        return self.project.lake / self.id

    @property
    def connector(self) -> str:
        """The type of its connection. Without one, `dropzone` or the type of its source."""
        if name := self.config.source.connection:
            return self.project.connection(name).type
        return "dropzone" if self.config.takes_files else self.config.source.type

    @property
    def timezone(self) -> str:
        return self.config.timezone or self.project.platform.timezone


def in_dependency_order(datasets: Iterable[DatasetSpec]) -> list[DatasetSpec]:
    """Each after those of its inputs that are among them."""
    by_id = {dataset.id: dataset for dataset in datasets}
    order = TopologicalSorter({name: [each.id for each in dataset.inputs] for name, dataset in by_id.items()})
    return [by_id[name] for name in order.static_order() if name in by_id]


def find_project_root(start: Path) -> Path:
    start = start.resolve()
    if start.exists():
        for folder in (start, *start.parents):
            if (folder / PLATFORM_FILE).is_file():
                return folder
    raise ConfigError(f"No {PLATFORM_FILE} in {start} or above it. Name a project with --project, or run: dsp init DIR")


def resolve_folder(setting: str, root: Path) -> Path:
    try:
        return root / Path(local_folder(expand_variables(setting, root))).expanduser()
    except ValueError as error:
        raise ConfigError(f"{setting} {error}.") from None


def dataset_files(root: Path) -> list[Path]:
    folder = root / "datasets"
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in path.parts[len(folder.parts) :])
    )


class ProjectConfig:
    """Dataset files are read when they are asked for, so one broken dataset does not stop the others."""

    def __init__(self, root: Path, *, needs_grants: bool = True) -> None:
        """`needs_grants` is off only to take rows out of a table, never to read an input."""
        self.root, self._needs_grants = root, needs_grants
        self._document = read_document(root / PLATFORM_FILE, PLATFORM_FILE)
        self._platform, self._mistakes = validate_document(PlatformConfig, self._document)
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in dataset_files(root):
            self._files[path.stem.lower()].append(path)  # some file systems ignore case
        self._ids = {lower: paths[0].stem for lower, paths in self._files.items()}
        grants = root / GRANTS_FILE
        self._grants_document = read_document(grants, GRANTS_FILE, None if os.path.lexists(grants) else "")
        self._grants, self._grants_mistakes = validate_document(GrantsConfig, self._grants_document)
        self._own_settings: dict[Path, tuple[DatasetConfig | None, YamlDocument, list[ConfigMistake]]] = {}
        self._declarations: dict[Path, DatasetSpec] = {}

    @property
    def platform(self) -> PlatformConfig:
        if self._platform is None or self._mistakes:
            raise InvalidConfig(self._mistakes)
        return self._platform

    @property
    def grants(self) -> GrantsConfig:
        """Without a grants.yaml it is empty."""
        if self._grants is None or self._grants_mistakes:
            raise InvalidConfig(self._grants_mistakes)
        return self._grants

    @cached_property
    def access_policy(self) -> AccessPolicy:
        """A grants.yaml with a mistake grants and lowers nothing. The datasets that need neither go on."""
        places = {
            lower: (self._ids[lower], self._space_of(paths[0]) or NO_SPACE) for lower, paths in self._files.items()
        }
        grants = GrantsConfig() if self._grants_mistakes else self.grants
        return AccessPolicy(grants, self.platform.connections, places, self._own_config)

    @property
    def spaces(self) -> set[str]:
        return {self._space_of(paths[0]) or NO_SPACE for paths in self._files.values()}

    @property
    def ids(self) -> list[str]:
        return sorted(self._ids.values())

    @cached_property
    def lake(self) -> Path:
        setting = self.platform.storage
        try:
            place = validate_lake_location(expand_variables(setting, self.root))
        except ValueError as error:
            raise ConfigError(f"{setting} {error}.") from None
        if "://" not in place:
            return resolve_folder(setting, self.root)
        options = {name: expand_variables(text, self.root) for name, text in self.platform.storage_options.items()}
        try:
            return object_path(place, checked_storage_options(options))
        except ValueError as error:
            raise ConfigError(f"{error}.") from None

    def connection(self, name: str) -> Connection:
        connections = self.platform.connections
        if name not in connections:
            raise ConfigError(f'{PLATFORM_FILE} has no connection "{name}".{did_you_mean(name, connections)}')
        return connections[name]

    def masking_rule(self, name: str) -> MaskingRule:
        rules = self.platform.masking
        if name not in rules:
            raise ConfigError(f'{PLATFORM_FILE} has no masking rule "{name}".{did_you_mean(name, rules)}')
        return rules[name]

    def dataset(self, dataset_id: str) -> DatasetSpec:
        if dataset_id.lower() not in self._files:
            advice = did_you_mean(dataset_id, self.ids) or f" To declare it, create datasets/{dataset_id}.yaml."
            raise ConfigError(f'There is no dataset "{dataset_id}".{advice}')
        path, *namesakes = self._files[dataset_id.lower()]
        if path in self._declarations:
            return self._declarations[path]
        config, document, mistakes = self._settings_of(path)
        mistakes = [
            *mistakes,
            *(
                ConfigMistake(self.relative_path(other), 1, f"{self.relative_path(path)} has the same id")
                for other in namesakes
            ),
        ]
        if config is not None:
            rules = validate_inputs(path.stem, config, self._ids, self._own_config)
            sharing = validate_shared_files(path.stem, config, self._ids.values(), self._own_config)
            mistakes += [document.mistake(*rule) for rule in (*rules, *sharing, *increment_rules(config))]
        if config is None or mistakes or self._mistakes:
            raise InvalidConfig(mistakes + self._mistakes)
        inputs = tuple(self.dataset(name) for name in config.selections)  # their mistakes are its own too
        nesting = validate_nested_connections(
            path.stem, config, self.platform.connections, self.access_policy, self.root
        )
        refusals = [document.mistake(*rule) for rule in (*self.access_policy.validate(path.stem, config), *nesting)]
        if refusals and self._needs_grants:
            raise InvalidConfig(refusals + self._grants_mistakes)
        config = config.model_copy(update={"sensitivity": self.access_policy.access_of(path.stem).sensitivity})
        self._declarations[path] = DatasetSpec(path.stem, self._space_of(path), path, config, self, inputs)
        return self._declarations[path]

    def edited_at(self, dataset_id: str) -> float:
        """When its settings last may have changed. It reads no YAML."""
        return max(path.stat().st_mtime for path in (self.root / PLATFORM_FILE, *self._files[dataset_id.lower()]))

    def consumers_of(self, dataset_id: str) -> list[str]:
        """The ids of the datasets that name this one as an input, whether or not they are valid."""
        configs = ((name, self._own_config(name)) for name in self.ids)
        return [name for name, config in configs if config and dataset_id.lower() in config.selections]

    def datasets(self) -> tuple[list[DatasetSpec], dict[str, InvalidConfig]]:
        """The valid datasets, and what is wrong with each of the others."""
        valid, invalid = [], {}
        for dataset_id in self.ids:
            try:
                valid.append(self.dataset(dataset_id))
            except InvalidConfig as error:
                invalid[dataset_id] = error
        return valid, invalid

    def validate(self) -> list[DatasetSpec]:
        """All the datasets, or InvalidConfig with every mistake in the project."""
        valid, invalid = self.datasets()
        mistakes = self._mistakes + self._grants_mistakes
        if not mistakes:
            stale = validate_grants(self.grants, self.ids, self.platform.connections, self.spaces)
            mistakes = [self._grants_document.mistake(*rule) for rule in stale]
        if mistakes := mistakes + [mistake for error in invalid.values() for mistake in error.mistakes]:
            raise InvalidConfig(mistakes)
        return valid

    def relative_path(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def parse_dataset(self, path: Path, text: str) -> DatasetConfig:
        """What a dataset file would mean if it held this text."""
        config, _, mistakes = self._read(path, text)
        if config is None or mistakes or self._mistakes:
            raise InvalidConfig(mistakes + self._mistakes)
        return config

    def _space_of(self, path: Path) -> str | None:
        *folders, _ = path.parts[len(self.root.parts) + 1 :]
        return folders[0] if folders else None

    def _own_config(self, dataset_id: str) -> DatasetConfig | None:
        return self._settings_of(self._files[dataset_id.lower()][0])[0] if dataset_id.lower() in self._files else None

    def _settings_of(self, path: Path) -> tuple[DatasetConfig | None, YamlDocument, list[ConfigMistake]]:
        if path not in self._own_settings:
            self._own_settings[path] = self._read(path)
        return self._own_settings[path]

    def _read(
        self, path: Path, text: str | None = None
    ) -> tuple[DatasetConfig | None, YamlDocument, list[ConfigMistake]]:
        document = read_document(path, self.relative_path(path), text)
        if self._platform is not None:
            document = document.with_defaults(self._document, "defaults")
        config, mistakes = validate_document(DatasetConfig, document)
        if config is not None:
            config = with_layout(config, self.root, document, mistakes)
        if config is not None:
            mistakes += [document.mistake(*rule) for rule in validate_function(config, self.root)]
        if config is not None and self._platform is not None:
            mistakes += [document.mistake(*rule) for rule in validate_dataset(config, self._platform.connections)]
            mistakes += [
                document.mistake(*rule) for rule in validate_sinks(path.stem, config, self._platform.connections)
            ]
            mistakes += [document.mistake(*rule) for rule in validate_checks(config, self._files)]
            mistakes += [document.mistake(*rule) for rule in validate_alerts(config.alerts, self._platform.alerts)]
            mistakes += [document.mistake(*rule) for rule in validate_masking(config, self._platform.masking)]
        if not ID_PATTERN.fullmatch(path.stem):
            rule = "the file's name is the dataset's id: up to 63 ASCII letters, digits and _, as in sales_2025.yaml"
            mistakes.append(ConfigMistake(document.file, 1, rule))
        return config, document, mistakes
