"""A dataset's YAML file."""

import hashlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from dataset_platform.config.models.alerts import DatasetAlerts
from dataset_platform.config.models.base import ByType, Section, Violations, sections_by_type
from dataset_platform.config.models.checks import CheckConfig
from dataset_platform.config.models.columns import PERSONAL_TAGS, DeclaredColumn, validate_columns
from dataset_platform.config.models.combine import CombineSource, _combine_rules
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.files import FileConnection
from dataset_platform.config.models.derived import (
    DerivedSource,
    PythonSource,
    QuerySource,
    RowSelection,
    _query_rules,
    validate_derived_source,
)
from dataset_platform.config.models.fields import (
    ColumnName,
    Cron,
    Owner,
    Scalar,
    Sensitivity,
    TimeZone,
)
from dataset_platform.config.models.load import (
    LoadSettings,
    RetentionSettings,
    validate_history,
    validate_load,
)
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.models.modes import LOAD_MODES, LoadMode, Mode
from dataset_platform.config.models.preparation import PrepareSteps, holds_contacts
from dataset_platform.config.models.pulls import AnyPulledSource, SalesforceSource, validate_pulled_source
from dataset_platform.config.models.sinks import SinkConfig, SinkName
from dataset_platform.config.models.source import FilesSource, validate_files_source, validate_format
from dataset_platform.schema.columns import VALIDITY_COLUMNS
from dataset_platform.schema.names import column_name
from dataset_platform.text import did_you_mean

AnyDerivedSource = QuerySource | CombineSource | PythonSource | MaskedSource
Compression = Literal["zstd", "snappy", "gzip", "none"]


class DatasetConfig(Section):
    name: Scalar | None = None
    """The name that people see. By default the id."""
    external_label: Scalar | None = None
    """The name that outside systems see, in the API's catalog and in [OData](odata.md)."""
    description: Scalar | None = None
    """What one row is, and where it comes from."""
    owner: Owner | None = None
    """An email address, or team:NAME."""
    classification: Literal["bronze", "silver", "gold"] = "bronze"
    """How refined the data is."""
    sensitivity: Sensitivity = "internal"
    """Other spaces need a [grant](access.md) for a sensitive or restricted dataset, and reading it is audited.
    It is never below that of a dataset's inputs or connection, unless grants.yaml lowers it."""
    show_values: bool = False
    """Let Dagster show rows, and quote values in messages. Its event log has no login and cannot be erased. Columns
    with a personal tag stay hidden, and so does all of a sensitive or restricted dataset."""
    visibility: Literal["organization", "space"] = "organization"
    """With `space`, other spaces need a [grant](access.md) to use the dataset or to find it in the catalog."""
    labels: tuple[Scalar, ...] = ()
    """Words to find the dataset by."""
    source: Annotated[FilesSource | AnyPulledSource | AnyDerivedSource, ByType("files")] = Field(
        default_factory=FilesSource
    )
    """Where the data comes from."""
    columns: dict[ColumnName, DeclaredColumn] = Field(default_factory=dict)
    """The columns that you care about. The rest are inferred."""
    load: LoadSettings = Field(default_factory=LoadSettings)
    """How deliveries are applied."""
    checks: tuple[CheckConfig, ...] = ()
    """What the data must be like. They are judged before each commit."""
    keep: RetentionSettings = Field(default_factory=RetentionSettings)
    """How long data is kept. By default for ever."""
    compression: Compression = "zstd"
    """The compression of new data files."""
    schedule: Cron | None = None
    """When to refresh, as a cron expression."""
    timezone: TimeZone | None = None
    """The time zone of the schedule. By default the project's."""
    alerts: DatasetAlerts = Field(default_factory=DatasetAlerts)
    """Who is told of failures and of quality results. By default the owner."""
    sinks: dict[SinkName, SinkConfig] = Field(default_factory=dict)
    """The tables of other databases that the dataset is [sent to](sinks.md), by name."""

    @property
    def mode(self) -> Mode:
        if self.load.mode:
            return self.load.mode
        if self.is_full_extract:
            return "replace"
        return "upsert" if self.load.key or isinstance(self.source, SalesforceSource) else "append"

    @property
    def load_mode(self) -> LoadMode:
        """The properties of the dataset's mode."""
        return LOAD_MODES[self.mode]

    @property
    def is_full_extract(self) -> bool:
        """Whether each refresh brings all rows, so that a key which it lacks has gone."""
        return not isinstance(self.source, FilesSource) and not self.source.is_incremental

    @property
    def generated_columns(self) -> tuple[str, ...]:
        """Those that the load fills, and no header can."""
        return (*self.source.add_columns, *(VALIDITY_COLUMNS if self.mode == "history" else ()))

    @property
    def takes_files(self) -> bool:
        return isinstance(self.source, FilesSource)

    @property
    def is_derived(self) -> bool:
        return isinstance(self.source, DerivedSource)

    @property
    def selections(self) -> dict[str, RowSelection]:
        """The datasets that it is built from, by their ids in lower case."""
        return self.source.selections if isinstance(self.source, DerivedSource) else {}

    @property
    def watches_inputs(self) -> bool:
        source = self.source
        return isinstance(source, DerivedSource) and (self.schedule is None if source.watch is None else source.watch)

    @property
    def files_source(self) -> FilesSource:
        """Whatever its source, a dataset can be given files by name."""
        return self.source if isinstance(self.source, FilesSource) else FilesSource()

    @property
    def unique_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.unique]

    @property
    def index_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.index]

    @property
    def personal_columns(self) -> set[str]:
        contacts = {name for name, steps in self.preparation.items() if holds_contacts(steps)}
        return (self._tagged(PERSONAL_TAGS) | contacts) - self.not_personal_columns

    @property
    def not_personal_columns(self) -> set[str]:
        """A shop's email is an email, and not personal. Only a tag that says the opposite outright weighs more."""
        return self._tagged({"not_personal"}) - self._tagged({"personal", "pii"})

    def _tagged(self, tags: set[str]) -> set[str]:
        return {name for name, column in self.columns.items() if tags & set(map(column_name, column.tags))}

    @property
    def preparation(self) -> dict[str, PrepareSteps]:
        return {name: column.prepare for name, column in self.columns.items() if column.prepare}

    @property
    def key(self) -> list[str]:
        if isinstance(self.source, SalesforceSource) and not self.load.key:
            return [next((name for name, column in self.columns.items() if column.from_ == "Id"), "id")]
        return list(self.load.key) or (self.unique_columns if len(self.unique_columns) == 1 else [])

    @property
    def watches_connection(self) -> bool:
        files = self.files_source
        return bool(files.connection) and (self.schedule is None if files.watch is None else files.watch)

    @property
    def fingerprint(self) -> str:
        """Changes with every setting that can change what a file loads as."""
        columns = {
            name: self.columns[name].model_copy(update={"tags": ()})
            for name in (sorted(self.columns) if self.source.format.layout else self.columns)
            if not self.columns[name].has_only_tags or self.load.extra_columns != "add"
        }
        return self.model_copy(update={"columns": columns}).fingerprint_with_tags

    @property
    def fingerprint_with_tags(self) -> str:
        settings = self.model_dump_json(include={"source", "columns", "load", "checks"}, exclude_defaults=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    @property
    def read_settings_json(self) -> str:
        """As JSON, what it takes to read a file the same way again."""
        parts: dict[str, Any] = {"source": {"format", "add_columns"}, "columns": True}
        return self.model_dump_json(include=parts, exclude_defaults=True, by_alias=True)

    def with_mode(self, mode: Mode) -> "DatasetConfig":
        return self.model_copy(update={"load": self.load.model_copy(update={"mode": mode})})


def validate_dataset(config: DatasetConfig, connections: Mapping[str, Connection]) -> Violations:
    source = config.source
    yield from _connection_rules(source.type, source.connection, connections)
    if isinstance(source, FilesSource):
        yield from validate_files_source(config, source)
    elif isinstance(source, DerivedSource):
        yield from validate_derived_source(config, source)
    else:
        yield from validate_pulled_source(config, source, connections.get(source.connection))
    yield from validate_format(source.format)
    yield from validate_load(config)
    yield from validate_history(config)
    yield from validate_columns(config)


def _connection_rules(source_type: str, name: str | None, connections: Mapping[str, Connection]) -> Violations:
    if name is None:
        return
    if name not in connections:
        yield ("source", "connection"), f'platform.yaml has no connection "{name}".{did_you_mean(name, connections)}'
        return
    kind = connections[name].type
    if source_type != (fitting := "files" if kind in sections_by_type(FileConnection) else kind):
        yield ("source", "connection"), f"{name} is a connection of type {kind}, so source.type must be {fitting}"


def increment_rules(config: DatasetConfig) -> Violations:
    source = config.source
    if isinstance(source, QuerySource) and source.is_incremental:
        yield from _query_rules(source, config.mode == "append")
    elif isinstance(source, CombineSource) and source.is_incremental:
        yield from _combine_rules(source, config.mode == "append")
