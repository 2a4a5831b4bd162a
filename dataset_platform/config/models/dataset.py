"""The top level of a dataset's YAML file, and the entry point to the rules of all its sections."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import Field

from dataset_platform.config.models.alerts import DatasetAlerts, validate_alerts
from dataset_platform.config.models.base import ByType, Section, Violations, sections_by_type
from dataset_platform.config.models.checks import CheckConfig, validate_checks
from dataset_platform.config.models.columns import PERSONAL_TAGS, DeclaredColumn, validate_columns
from dataset_platform.config.models.combine import CombineSource, validate_incremental_combine
from dataset_platform.config.models.connections import Connection
from dataset_platform.config.models.connections.files import FileConnection
from dataset_platform.config.models.derived import (
    DerivedInput,
    DerivedSource,
    PythonSource,
    QuerySource,
    RowSelection,
    validate_derived_source,
    validate_incremental_query,
)
from dataset_platform.config.models.fields import ColumnName, Cron, Owner, Scalar, Sensitivity, TimeZone
from dataset_platform.config.models.load import (
    LoadSettings,
    RetentionSettings,
    validate_history,
    validate_load,
    validate_retention,
)
from dataset_platform.config.models.masking import MaskedSource, validate_masking
from dataset_platform.config.models.modes import LOAD_MODES, LoadMode, ModeName
from dataset_platform.config.models.pgp import PgpSettings
from dataset_platform.config.models.preparation import PrepareSteps, holds_contacts
from dataset_platform.config.models.pulls import (
    BusinessCentralSource,
    PulledSource,
    SalesforceSource,
    SqlSource,
    validate_pulled_source,
)
from dataset_platform.config.models.rest import RestSource, validate_rest_source
from dataset_platform.config.models.sinks import SinkConfig, SinkName, validate_sinks
from dataset_platform.config.models.source import FilesSource, validate_files_source, validate_format
from dataset_platform.config.sql import equivalent_queries
from dataset_platform.schema.columns import VALIDITY_COLUMNS
from dataset_platform.schema.names import column_name
from dataset_platform.text import did_you_mean

if TYPE_CHECKING:
    from dataset_platform.config.models.platform import PlatformConfig

AnyPulledSource = SqlSource | RestSource | SalesforceSource | BusinessCentralSource
AnyDerivedSource = QuerySource | CombineSource | PythonSource | MaskedSource
Compression = Literal["zstd", "snappy", "gzip", "none"]


class DatasetConfig(Section):
    """The settings of one dataset."""

    name: Scalar | None = None
    """The display name. By default the id."""
    external_label: Scalar | None = None
    """The name for other systems, in the API's catalog and in [OData](odata.md)."""
    description: Scalar | None = None
    """What one row is, and where it comes from."""
    owner: Owner | None = None
    """An email address, or team:NAME."""
    classification: Literal["bronze", "silver", "gold"] = "bronze"
    """The medallion layer."""
    sensitivity: Sensitivity = "internal"
    """Above internal, reads are audited and other spaces need a [grant](access.md). A dataset inherits the level of
    its inputs and connection, unless grants.yaml lowers it."""
    show_values: bool = False
    """Let Dagster show rows and quote values. Its event log has no login and cannot be erased. Personal columns stay
    hidden, and so does all of a sensitive or restricted dataset."""
    visibility: Literal["organization", "space"] = "organization"
    """With `space`, other spaces need a [grant](access.md) to use the dataset or to find it in the catalog."""
    labels: tuple[Scalar, ...] = ()
    """Keywords for search."""
    source: Annotated[FilesSource | AnyPulledSource | AnyDerivedSource, ByType("files")] = Field(
        default_factory=FilesSource
    )
    """Where the data comes from."""
    columns: dict[ColumnName, DeclaredColumn] = Field(default_factory=dict)
    """Declared columns. The others are inferred."""
    load: LoadSettings = Field(default_factory=LoadSettings)
    """How deliveries are applied."""
    checks: tuple[CheckConfig, ...] = ()
    """Data quality checks, evaluated before each commit."""
    keep: RetentionSettings = Field(default_factory=RetentionSettings)
    """The retention policy. By default rows are kept for ever."""
    compression: Compression = "zstd"
    """The compression of new data files."""
    schedule: Cron | None = None
    """When to refresh, as a cron expression."""
    timezone: TimeZone | None = None
    """The time zone of the schedule. By default the project's."""
    alerts: DatasetAlerts = Field(default_factory=DatasetAlerts)
    """Who gets alerts. By default the owner."""
    sinks: dict[SinkName, SinkConfig] = Field(default_factory=dict)
    """The database tables that the dataset is [pushed to](sinks.md), by name."""

    # Load mode

    @property
    def mode(self) -> ModeName:
        """The name of the effective load mode, for storing and printing. Logic uses `load_mode`."""
        if self.load.mode:
            return self.load.mode
        if self.is_full_extract:
            return "replace"
        return "upsert" if self.load.key or isinstance(self.source, SalesforceSource) else "append"

    @property
    def load_mode(self) -> LoadMode:
        return LOAD_MODES[self.mode]

    def with_mode(self, mode: ModeName) -> "DatasetConfig":
        return self.model_copy(update={"load": self.load.model_copy(update={"mode": mode})})

    def with_format(self, settings: Mapping[str, object]) -> "DatasetConfig":
        """With other values for these keys of `source.format`. They must be valid."""
        changed = self.source.format.model_copy(update=settings)
        return self.model_copy(update={"source": self.source.model_copy(update={"format": changed})})

    @property
    def key(self) -> list[str]:
        """The effective primary key: `load.key`, else Salesforce's Id, else the only unique column."""
        if self.load.key:
            return list(self.load.key)
        if isinstance(self.source, SalesforceSource):
            return [next((name for name, column in self.columns.items() if "Id" in column.headers), "id")]
        return self.unique_columns if len(self.unique_columns) == 1 else []

    # Source

    @property
    def takes_files(self) -> bool:
        return isinstance(self.source, FilesSource)

    @property
    def is_derived(self) -> bool:
        return isinstance(self.source, DerivedSource)

    @property
    def follows_change_log(self) -> bool:
        return isinstance(self.source, SqlSource) and self.source.cdc

    @property
    def follows_parent(self) -> bool:
        return isinstance(self.source, RestSource) and self.source.follows_parent

    @property
    def is_full_extract(self) -> bool:
        """Whether each refresh delivers all rows of the source, so that a missing key means a deleted row."""
        return not isinstance(self.source, FilesSource) and not self.source.is_incremental

    @property
    def removes_deleted_rows(self) -> bool:
        """Whether a pull removes the rows that have gone from the source, or in mode history closes their keys."""
        if not isinstance(self.source, PulledSource) or self.load_mode.only_inserts:
            return False
        if self.source.deletes is None and self.load.close_missing is False:
            return False
        return not self.load_mode.overwrites_rows if self.is_full_extract else self.source.removes_deleted_rows

    @property
    def files_source(self) -> FilesSource:
        """The settings for files. A dataset with another source has the defaults, since it can be given files too."""
        return self.source if isinstance(self.source, FilesSource) else FilesSource()

    @property
    def selections(self) -> dict[str, RowSelection]:
        """The rows that it reads from each input, by the input's id in lower case. A child's input is its parent."""
        if isinstance(self.source, RestSource) and self.source.parent:
            return {self.source.parent.dataset.lower(): DerivedInput()}
        return self.source.selections if isinstance(self.source, DerivedSource) else {}

    @property
    def watches_inputs(self) -> bool:
        """Whether a sensor runs this derived dataset when an input changes."""
        return isinstance(self.source, DerivedSource) and self._watches(self.source.watch)

    @property
    def watches_connection(self) -> bool:
        """Whether a sensor loads the files that appear in the connection."""
        source = self.files_source
        return bool(source.connection) and self._watches(source.watch)

    def _watches(self, setting: bool | None) -> bool:
        return self.schedule is None if setting is None else setting

    # Columns

    @property
    def generated_columns(self) -> tuple[str, ...]:
        """The columns that the load fills itself. No header can map to them."""
        validity_columns = VALIDITY_COLUMNS if self.load_mode.keeps_history else ()
        return (*self.source.add_columns, *validity_columns)

    @property
    def unique_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.unique]

    @property
    def index_columns(self) -> list[str]:
        return [name for name, column in self.columns.items() if column.index]

    @property
    def preparation(self) -> dict[str, PrepareSteps]:
        """The `prepare` steps of each column that has some."""
        return {name: column.prepare for name, column in self.columns.items() if column.prepare}

    @property
    def personal_columns(self) -> set[str]:
        """The columns that the YAML marks as personal data, by a tag or by an email or phone step."""
        contacts = {name for name, steps in self.preparation.items() if holds_contacts(steps)}
        return (self._columns_tagged(PERSONAL_TAGS) | contacts) - self.not_personal_columns

    @property
    def not_personal_columns(self) -> set[str]:
        """The columns tagged `not_personal`, such as a shop's email. Only `personal` and `pii` override that tag."""
        return self._columns_tagged({"not_personal"}) - self._columns_tagged({"personal", "pii"})

    def _columns_tagged(self, tags: set[str]) -> set[str]:
        return {name for name, column in self.columns.items() if tags & set(map(column_name, column.tags))}

    def equivalents(self) -> list[Self]:
        """The other forms of these settings whose fingerprints count as theirs: the same query, written differently."""
        if not isinstance(self.source, QuerySource):
            return []
        return [self.with_query(sql) for sql in equivalent_queries(self.source.sql)]

    def with_query(self, sql: str) -> Self:
        """A query's settings with this text as `source.sql`."""
        return self.model_copy(update={"source": self.source.model_copy(update={"sql": sql, "sql_file": None})})

    def with_pgp(self, pgp: PgpSettings | None) -> "DatasetConfig":
        """A copy with another `source.format.pgp`."""
        if pgp is None and self.source.format.pgp is None:
            return self
        settings = self.source.format.model_copy(update={"pgp": pgp})
        return self.model_copy(update={"source": self.source.model_copy(update={"format": settings})})

    # Stored in the ledger: the results must not change for an existing config.

    @property
    def read_settings_json(self) -> str:
        """The settings needed to read a file the same way again, as JSON."""
        sections: dict[str, Any] = {"source": {"format", "add_columns"}, "columns": True}
        return self.with_pgp(None).model_dump_json(include=sections, exclude_defaults=True, by_alias=True)


def validate_dataset(
    dataset_id: str, config: DatasetConfig, platform: "PlatformConfig", dataset_ids: Collection[str]
) -> Violations:
    """Runs the rules of every section that need only this file, platform.yaml and the ids of the other datasets."""
    source = config.source
    yield from _validate_connection(source.type, source.connection, platform.connections)
    if isinstance(source, FilesSource):
        yield from validate_files_source(config, source)
    elif isinstance(source, DerivedSource):
        yield from validate_derived_source(config, source)
    else:
        yield from validate_pulled_source(config, source, platform.connections.get(source.connection))
    if isinstance(source, RestSource):
        yield from validate_rest_source(config, source, platform.connections.get(source.connection))
    yield from validate_format(source.format)
    yield from validate_load(config)
    yield from validate_history(config)
    yield from validate_retention(config)
    yield from validate_columns(config)
    yield from validate_sinks(dataset_id, config, platform.connections)
    yield from validate_checks(config, dataset_ids)
    yield from validate_alerts(config.alerts, platform.alerts)
    yield from validate_masking(config, platform.masking)


def validate_incremental(config: DatasetConfig) -> Violations:
    """With `rows: new`, the result over one increment must not be stored as if it were the result over all rows.

    This asks DuckDB to parse the SQL, so it runs only for a dataset in use, not in `validate_dataset`.
    """
    source = config.source
    if isinstance(source, QuerySource) and source.is_incremental:
        yield from validate_incremental_query(source, config.load_mode)
    elif isinstance(source, CombineSource) and source.is_incremental:
        yield from validate_incremental_combine(source, config.load_mode)


def _validate_connection(source_type: str, name: str | None, connections: Mapping[str, Connection]) -> Violations:
    if name is None:
        return
    if name not in connections:
        yield ("source", "connection"), f'platform.yaml has no connection "{name}".{did_you_mean(name, connections)}'
        return
    connection_type = connections[name].type
    expected = "files" if connection_type in sections_by_type(FileConnection) else connection_type
    if source_type == "python":
        if connection_type != "rest":
            yield ("source", "connection"), f"{name} has type {connection_type}, and a function takes only rest"
    elif source_type != expected:
        message = f"{name} is a connection of type {connection_type}, so source.type must be {expected}"
        yield ("source", "connection"), message
