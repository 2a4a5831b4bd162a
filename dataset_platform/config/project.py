"""A project's folder: its platform.yaml, its grants.yaml and the datasets declared under datasets/.

A dataset's file goes through three stages, and any of them can find mistakes:

1. `_parse` reads the file alone: YAML, the defaults of platform.yaml, the model, and the rules of each section.
2. `_validate_with_other_datasets` checks its inputs, and the files that it shares with other datasets.
3. `_validate_access` checks that it has the grants it needs.
"""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from graphlib import TopologicalSorter
from pathlib import Path
from typing import NamedTuple

from dataset_platform import log
from dataset_platform.config.access.file_locations import validate_nested_connections
from dataset_platform.config.access.policy import AccessPolicy
from dataset_platform.config.access.secret_files import validate_secret_files
from dataset_platform.config.environment import expand_variables
from dataset_platform.config.loader.documents import ConfigMistake, YamlDocument, read_document
from dataset_platform.config.loader.environments import chosen_environment, platform_in
from dataset_platform.config.loader.fixed_width_layout import with_layout
from dataset_platform.config.loader.sql_file import sql_files_of, validate_with_sql_file
from dataset_platform.config.loader.validation import validate_document
from dataset_platform.config.models.base import Violations
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.files import validate_local_folder
from dataset_platform.config.models.dataset import DatasetConfig, validate_dataset, validate_incremental
from dataset_platform.config.models.derived import validate_function, validate_inputs
from dataset_platform.config.models.environments import BASE, Environment
from dataset_platform.config.models.grants import GRANTS_FILE, NO_SPACE, GrantsConfig, validate_grants
from dataset_platform.config.models.masking import MaskingRule
from dataset_platform.config.models.platform import PlatformConfig, validate_lake_location
from dataset_platform.config.models.source import validate_shared_files
from dataset_platform.config.network import checked_storage_options
from dataset_platform.errors import Advice, ConfigError
from dataset_platform.storage.path import StoragePath
from dataset_platform.text import did_you_mean

PLATFORM_FILE = "platform.yaml"
OVERWRITES_FOLDER = "_overwrites"
"""The lake's folder for masking-in-place jobs and their backups."""
ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_]{0,62}")


class InvalidConfig(ConfigError):
    """The YAML has mistakes. The message lists all of them, by file and line."""

    def __init__(self, mistakes: list[ConfigMistake]) -> None:
        self.mistakes = sorted(set(mistakes))
        super().__init__("\n".join(map(str, self.mistakes)))


@dataclass(frozen=True)
class DatasetSpec:
    """One valid dataset: its id, its settings and its place in the project."""

    id: str
    space: str | None
    file: Path
    config: DatasetConfig
    project: ProjectConfig
    inputs: tuple[DatasetSpec, ...] = field(default=(), repr=False, compare=False)
    """The datasets that it is built from."""

    @property
    def upstream(self) -> list[DatasetSpec]:
        """All its direct and indirect inputs, each once, the nearest first."""
        by_id: dict[str, DatasetSpec] = {}
        pending = list(self.inputs)
        while pending:
            dataset = pending.pop(0)
            if dataset.id not in by_id:
                by_id[dataset.id] = dataset
                pending += dataset.inputs
        return list(by_id.values())

    @property
    def dropzone(self) -> Path:
        """The folder whose files are loaded automatically, if the dataset's source is files."""
        return self.project.root / "dropzones" / self.id

    @property
    def archive(self) -> Path:
        """The folder with the dropzone's processed/ and rejected/. Whatever changes files there goes through it.

        An environment that may not move source files gets a folder that stays empty, so it cannot reach production's.
        """
        environment = self.project.environment
        if environment.allows("source_files"):
            return self.dropzone
        return self.dropzone.parent / f".{environment.name}" / self.id

    @property
    def table_folder(self) -> StoragePath:
        """The environment's own table. To read the dataset's rows, use `store.snapshot.table_to_read`."""
        return self.project.lake / self.id

    @property
    def connector(self) -> str:
        """The type of its connection. Without a connection, `dropzone` or the type of its source."""
        if name := self.config.source.connection:
            return self.project.connection(name).type
        return "dropzone" if self.config.takes_files else self.config.source.type

    @property
    def timezone(self) -> str:
        return self.config.timezone or self.project.platform.timezone

    @property
    def scheduled_with(self) -> DatasetSpec:
        """The dataset whose schedule refreshes this one. A child with its parent's schedule runs after that parent."""
        if self.inputs and not self.config.is_derived:
            parent = self.inputs[0]
            if (parent.config.schedule, parent.timezone) == (self.config.schedule, self.timezone):
                return parent.scheduled_with
        return self


def in_dependency_order(datasets: Iterable[DatasetSpec]) -> list[DatasetSpec]:
    """Sorts datasets so that each comes after those of its inputs that are in the list."""
    by_id = {dataset.id: dataset for dataset in datasets}
    graph = {dataset.id: [upstream.id for upstream in dataset.inputs] for dataset in by_id.values()}
    return [by_id[name] for name in TopologicalSorter(graph).static_order() if name in by_id]


def find_project_root(start: Path) -> Path:
    """The nearest folder at or above `start` that has a platform.yaml."""
    start = start.resolve()
    if start.exists():
        for folder in (start, *start.parents):
            if (folder / PLATFORM_FILE).is_file():
                return folder
    advice = [Advice("project", "To name a project"), Advice("command", "To create one", "run dsp init DIR")]
    raise ConfigError(f"No {PLATFORM_FILE} in {start} or above it.", advice=advice)


def resolve_folder(setting: str, root: Path) -> Path:
    """The local folder that a setting names, with ${NAME} and ~ expanded, relative to the project."""
    try:
        return root / Path(validate_local_folder(expand_variables(setting, root))).expanduser()
    except ValueError as error:
        raise ConfigError(f"{setting} {error}.") from None


def _overlap(lake: StoragePath, other: StoragePath) -> bool:
    """Whether two lakes are the same, or one lies inside the other."""
    urls = [path.local_path.resolve().as_uri() if path.local_path else path.as_uri() for path in (lake, other)]
    outer, inner = sorted(f"{url.rstrip('/')}/" for url in urls)
    return inner.startswith(outer)


def dataset_files(root: Path) -> list[Path]:
    """The YAML files under datasets/, except hidden ones and those in hidden folders."""
    folder = root / "datasets"
    return sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in (".yaml", ".yml")
        and not any(part.startswith(".") for part in path.parts[len(folder.parts) :])
    )


class _ParsedDataset(NamedTuple):
    """A dataset's file after the first stage. `config` is None if the file does not fit the model."""

    config: DatasetConfig | None
    document: YamlDocument
    mistakes: list[ConfigMistake]


class ProjectConfig:
    """The configuration of one project. It does not notice later edits: open it again for those.

    Dataset files are parsed on demand, so an invalid dataset does not stop the others.
    """

    def __init__(
        self, root: Path, environment: str | None = None, *, needs_grants: bool = True, is_read_only: bool = False
    ) -> None:
        """`environment` is by default that of DSP_ENV. With `is_read_only`, nothing can be written to the lake.

        `needs_grants=False` ignores missing grants. It is for erasing rows, never for reading an input.
        """
        self.root = root
        self.environment_name = environment or chosen_environment(root)
        self._needs_grants = needs_grants
        self._is_read_only = is_read_only

        self._platform_document = read_document(root / PLATFORM_FILE, PLATFORM_FILE)
        self._base, self._base_mistakes = validate_document(PlatformConfig, self._platform_document)
        self._platform, self._platform_mistakes = self._platform_in(self.environment_name)

        grants_path = root / GRANTS_FILE
        grants_text = None if os.path.lexists(grants_path) else ""
        self._grants_document = read_document(grants_path, GRANTS_FILE, grants_text)
        self._grants, self._grants_mistakes = validate_document(GrantsConfig, self._grants_document)

        # Both are keyed by the id in lower case, because some file systems ignore case.
        self._files: dict[str, list[Path]] = defaultdict(list)
        for path in dataset_files(root):
            self._files[path.stem.lower()].append(path)
        self._ids = {lower_id: paths[0].stem for lower_id, paths in self._files.items()}

        self._parsed: dict[Path, _ParsedDataset] = {}
        self._specs: dict[Path, DatasetSpec] = {}
        self.planned_tables: dict[str, StoragePath] = {}
        """During a plan, the temporary tables that readers get in the place of these datasets' own."""

    # Environments

    @cached_property
    def environment(self) -> Environment:
        section = self.platform.environments.get(self.environment_name)
        if section is None or not section.development:
            return Environment(self.environment_name)
        return Environment(self.environment_name, section.production, section.allow)

    @cached_property
    def production(self) -> ProjectConfig | None:
        """For a development environment, the one that it reads from."""
        name = self.environment.production
        return self.in_environment(name) if name else None

    @property
    def sends_alerts(self) -> bool:
        return self.platform.alerts.can_send and self.environment.allows("alerts")

    @property
    def tracks_incidents(self) -> bool:
        """Whether alerts are sent, or people have roles on the site and so an inbox."""
        if self.sends_alerts:
            return True
        try:
            return bool(self.grants.roles) and self.environment.allows("alerts")
        except InvalidConfig:
            return False

    @cached_property
    def other_environments(self) -> list[ProjectConfig]:
        return [
            self.in_environment(name) for name in (BASE, *self.platform.environments) if name != self.environment_name
        ]

    def in_environment(self, name: str) -> ProjectConfig:
        """The project as that environment has it, with a read-only lake."""
        return ProjectConfig(self.root, name, is_read_only=True)

    def reopened(self, *, needs_grants: bool = True) -> ProjectConfig:
        """The project as its files are now, in the same environment."""
        return ProjectConfig(
            self.root, self.environment_name, needs_grants=needs_grants, is_read_only=self._is_read_only
        )

    def _platform_in(self, name: str) -> tuple[PlatformConfig | None, list[ConfigMistake]]:
        if name == BASE or self._base is None or self._base_mistakes:
            return self._base, self._base_mistakes
        if name not in self._base.environments:
            names = [BASE, *self._base.environments]
            advice = did_you_mean(name, names) or f" It has: {', '.join(names)}."
            raise ConfigError(f'{PLATFORM_FILE} has no environment "{name}".{advice}')
        return platform_in(name, self._base, self._platform_document)

    # Shared settings

    @property
    def platform(self) -> PlatformConfig:
        """The contents of platform.yaml. Raises InvalidConfig if it has a mistake."""
        if self._platform is None or self._platform_mistakes:
            raise InvalidConfig(self._platform_mistakes)
        return self._platform

    @property
    def grants(self) -> GrantsConfig:
        """The contents of grants.yaml, empty without that file. Raises InvalidConfig if it has a mistake."""
        if self._grants is None or self._grants_mistakes:
            raise InvalidConfig(self._grants_mistakes)
        return self._grants

    @cached_property
    def access_policy(self) -> AccessPolicy:
        """An invalid grants.yaml counts as empty, so that the datasets which need no entry keep loading."""
        grants = GrantsConfig() if self._grants_mistakes else self.grants
        return AccessPolicy(grants, self.platform.connections, self.spaces_by_id(), self._parsed_config)

    @cached_property
    def lake(self) -> StoragePath:
        """The folder or bucket that holds the environment's own tables."""
        lake = self._open_lake()
        for name, other in self._lakes_with_real_data().items():
            if _overlap(lake, other):
                key = f"environments.{self.environment_name}.storage"
                raise ConfigError(f"{key} overlaps the lake of {name}. A development environment needs its own.")
        return lake.read_only() if self._is_read_only else lake

    def _lakes_with_real_data(self) -> dict[str, StoragePath]:
        """For a development environment, the lakes that it must stay out of, by the name of their environment."""
        if self.production is None:
            return {}
        lakes = {self.production.environment_name: self.production.lake}
        names = [BASE, *(name for name, section in self.platform.environments.items() if not section.development)]
        for name in set(names) - set(lakes):
            with suppress(ConfigError):  # its variables have no value here
                lakes[name] = self.in_environment(name).lake
        return lakes

    def _open_lake(self) -> StoragePath:
        setting = self.platform.storage
        try:
            location = validate_lake_location(expand_variables(setting, self.root))
        except ValueError as error:
            raise ConfigError(f"{setting} {error}.") from None
        if "://" not in location:
            return StoragePath.local(resolve_folder(setting, self.root))
        options = {name: expand_variables(text, self.root) for name, text in self.platform.storage_options.items()}
        try:
            return StoragePath.from_url(location, checked_storage_options(options))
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

    def relative_path(self, path: Path) -> str:
        """A path as messages show it: relative to the project."""
        return path.relative_to(self.root).as_posix()

    # Datasets

    @property
    def ids(self) -> list[str]:
        """The ids of all datasets, valid or not."""
        return sorted(self._ids.values())

    @property
    def spaces(self) -> set[str]:
        return set(self.spaces_by_id().values())

    def spaces_by_id(self) -> dict[str, str]:
        return {paths[0].stem: self._space_of(paths[0]) or NO_SPACE for paths in self._files.values()}

    def dataset(self, dataset_id: str) -> DatasetSpec:
        """Raises InvalidConfig if the dataset, one of its inputs or platform.yaml has a mistake."""
        if dataset_id.lower() not in self._files:
            advice = did_you_mean(dataset_id, self.ids) or f" To declare it, create datasets/{dataset_id}.yaml."
            raise ConfigError(f'There is no dataset "{dataset_id}".{advice}')
        path = self._files[dataset_id.lower()][0]
        if path not in self._specs:
            with log.step("read dataset config", dataset=path.stem):
                self._specs[path] = self._build_spec(path)
        return self._specs[path]

    def datasets(self) -> tuple[list[DatasetSpec], dict[str, InvalidConfig]]:
        """The valid datasets, and the mistakes of each invalid one by its id."""
        valid = []
        invalid = {}
        for dataset_id in self.ids:
            try:
                valid.append(self.dataset(dataset_id))
            except InvalidConfig as error:
                invalid[dataset_id] = error
        return valid, invalid

    def validate(self) -> list[DatasetSpec]:
        """Returns all datasets, or raises InvalidConfig with every mistake in the project."""
        valid, invalid = self.datasets()
        mistakes = self._platform_mistakes + self._grants_mistakes
        if not mistakes:
            violations = validate_grants(self.grants, self.ids, self.platform.connections, self.spaces)
            mistakes += self._grants_document.locate(violations)
            for name in self.platform.environments:
                mistakes += self._platform_in(name)[1]
        for error in invalid.values():
            mistakes += error.mistakes
        if mistakes:
            raise InvalidConfig(mistakes)
        return valid

    def parse_dataset(self, path: Path, text: str) -> DatasetConfig:
        """The settings that a dataset file would have with this text. Only the first stage of validation runs."""
        config, _, mistakes = self._parse(path, text)
        if config is None or mistakes or self._platform_mistakes:
            raise InvalidConfig(mistakes + self._platform_mistakes)
        return config

    def consumers_of(self, dataset_id: str) -> list[str]:
        """The ids of the datasets that name this one as an input, even those that break a rule."""
        return [name for name, config in self.parsed_configs().items() if dataset_id.lower() in config.selections]

    def parsed_configs(self) -> dict[str, DatasetConfig]:
        """By id, the settings of each dataset whose file fits the model, even if they break a rule."""
        return {name: config for name in self.ids if (config := self._parsed_config(name))}

    def edited_at(self, dataset_id: str) -> float:
        """When the dataset's file, its .sql file or platform.yaml was last modified. It validates nothing."""
        files = self._files[dataset_id.lower()]
        sql_files = [sql_file for file in files for sql_file in sql_files_of(file, self.root)]
        return max(path.stat().st_mtime for path in (self.root / PLATFORM_FILE, *files, *sql_files))

    def _build_spec(self, path: Path) -> DatasetSpec:
        dataset_id = path.stem
        config, document, file_mistakes = self._parse_once(path)
        mistakes = file_mistakes + self._platform_mistakes
        for duplicate in self._files[dataset_id.lower()][1:]:
            message = f"{self.relative_path(path)} has the same id"
            mistakes.append(ConfigMistake(self.relative_path(duplicate), 1, message))
        if config is not None:
            mistakes += document.locate(self._validate_with_other_datasets(dataset_id, config))
        if config is None or mistakes:
            raise InvalidConfig(mistakes)

        inputs = tuple(self.dataset(name) for name in config.selections)  # raises the mistakes of an invalid input
        access_mistakes = document.locate(self._validate_access(dataset_id, config))
        if access_mistakes and self._needs_grants:
            raise InvalidConfig(access_mistakes + self._grants_mistakes)
        inherited_sensitivity = self.access_policy.access_of(dataset_id).sensitivity
        config = config.model_copy(update={"sensitivity": inherited_sensitivity})
        return DatasetSpec(dataset_id, self._space_of(path), path, config, self, inputs)

    def _parse(self, path: Path, text: str | None = None) -> _ParsedDataset:
        document = read_document(path, self.relative_path(path), text)
        if self._platform is not None:
            document = document.with_defaults(self._platform_document, "defaults")
        config, mistakes = validate_with_sql_file(document, self.root)
        if config is not None:
            config, layout_mistakes = with_layout(config, self.root, document)
            mistakes += layout_mistakes
            if pgp := config.source.format.pgp:
                config = config.with_pgp(pgp.model_copy(update={"root": self.root}))
            mistakes += document.locate(validate_function(config, self.root))
            mistakes += document.locate(validate_secret_files(config, self._platform_document.data))
            if self._platform is not None:
                mistakes += document.locate(validate_dataset(path.stem, config, self._platform, self._files))
        if not ID_PATTERN.fullmatch(path.stem):
            message = "the file's name is the dataset's id: up to 63 ASCII letters, digits and _, as in sales_2025.yaml"
            mistakes.append(ConfigMistake(document.file, 1, message))
        return _ParsedDataset(config, document, mistakes)

    def _validate_with_other_datasets(self, dataset_id: str, config: DatasetConfig) -> Violations:
        yield from validate_inputs(dataset_id, config, self._ids, self._parsed_config)
        yield from validate_shared_files(dataset_id, config, self._ids.values(), self._parsed_config)
        yield from validate_incremental(config)

    def _validate_access(self, dataset_id: str, config: DatasetConfig) -> Violations:
        policy = self.access_policy
        yield from policy.validate(dataset_id, config)
        yield from validate_nested_connections(dataset_id, config, self.platform.connections, policy, self.root)

    def _parse_once(self, path: Path) -> _ParsedDataset:
        if path not in self._parsed:
            self._parsed[path] = self._parse(path)
        return self._parsed[path]

    def _parsed_config(self, dataset_id: str) -> DatasetConfig | None:
        """A dataset's settings after the first stage, or None. It follows no inputs, so a cycle cannot trap it."""
        if dataset_id.lower() not in self._files:
            return None
        return self._parse_once(self._files[dataset_id.lower()][0]).config

    def _space_of(self, path: Path) -> str | None:
        *folders, _ = path.parts[len(self.root.parts) + 1 :]
        return folders[0] if folders else None
