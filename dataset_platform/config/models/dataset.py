"""A dataset's YAML file."""

import hashlib
from datetime import timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from dataset_platform.config.models.alerts import DatasetAlerts
from dataset_platform.config.models.checks import CheckConfig
from dataset_platform.config.models.combine import CombineSource
from dataset_platform.config.models.derived import DerivedSource, PythonSource, QuerySource, RowSelection
from dataset_platform.config.models.fields import (
    ByType,
    ColumnFormat,
    ColumnName,
    ColumnNames,
    Cron,
    Duration,
    Locale,
    Owner,
    Scalar,
    Section,
    TimeZone,
    TypeName,
)
from dataset_platform.config.models.fields import Sensitivity as Sensitivity
from dataset_platform.config.models.masking import MaskedSource
from dataset_platform.config.models.preparation import PrepareSteps, holds_contacts
from dataset_platform.config.models.pulls import AnyPulledSource, SalesforceSource
from dataset_platform.config.models.sinks import SinkConfig, SinkName
from dataset_platform.config.models.source import FilesSource
from dataset_platform.schema.columns import VALIDITY_COLUMNS
from dataset_platform.schema.names import column_name

AnyDerivedSource = QuerySource | CombineSource | PythonSource | MaskedSource
Mode = Literal["append", "replace", "upsert", "insert_new", "history"]
Compression = Literal["zstd", "snappy", "gzip", "none"]
KEYED_MODES = ("upsert", "insert_new", "history")
UPDATING_MODES = ("upsert", "history")
"""Those in which a batch changes the rows of earlier ones."""
PERSONAL_TAGS = {
    "personal",
    "pii",
    "email",
    "phone",
    "name",
    "address",
    "postcode",
    "iban",
    "card_number",
    "ip_address",
    "birth_date",
    "national_id",
    "passport",
    "password",
    "token",
}


class DeclaredColumn(Section):
    type: TypeName | None = None
    """The column's type. By default the first values decide."""
    from_: Scalar | None = Field(None, alias="from")
    """The header that fills this column, if it is not the column's name."""
    label: Scalar | None = None
    """The name that people see. By default the header as written."""
    description: Scalar | None = None
    """What the column means."""
    tags: tuple[Scalar, ...] = ()
    """Words that classify the column. [Masking rules](masking.md) and `dsp erase --all` go by them."""
    prepare: PrepareSteps = ()
    """[Steps](preparation.md) that clean the text before it is typed and keys are compared."""
    format: ColumnFormat | None = None
    """How the values are written: a date pattern such as "%d/%m/%Y", epoch_seconds, epoch_milliseconds or
    excel_serial; or padded, for whole numbers with leading zeros or a plus sign."""
    locale: Locale | None = None
    """For this column, instead of source.format.locale."""
    default: Scalar | None = None
    """The value of new rows that have none, with a decimal point and ISO dates whatever the locale."""
    unique: bool = False
    """No two rows may hold the same value. Nulls do not count."""
    nullable: bool = True
    """Whether a row may have no value."""
    max_length: int | None = Field(None, ge=1)
    """The most characters that a text value may have. Longer ones are refused, never cut."""
    index: bool = False
    """Sort each load by this column, so that a filter on it skips most data files."""

    @property
    def has_only_tags(self) -> bool:
        """Whether it states nothing, or nothing but tags."""
        return not self.model_dump(exclude_defaults=True, exclude={"tags"})


class LoadSettings(Section):
    mode: Mode | None = None
    """How a delivery meets the stored rows. By default replace for a source that is read whole; else upsert if a key
    is stated; else append."""
    key: ColumnNames = ()
    """The columns that identify a row. By default the one column marked unique."""
    updated_at: ColumnName | None = None
    """In upsert mode, the column whose greatest value marks the newest version of a key. In history mode, the time
    that a version is valid from."""
    null_updated_at: Literal["oldest", "newest", "drop"] = "oldest"
    """A row without updated_at loses to all others, takes the file's greatest value, or is skipped."""
    close_missing: bool | None = None
    """In history mode, a delivery ends the current version of each key that it lacks. By default only a pull of the
    whole source does."""
    supersede: Literal["file_name", "file_date"] | None = None
    """In append mode, a file replaces the batches that have its name or its date."""
    on_invalid: Literal["reject_file", "quarantine"] = "reject_file"
    """Whether an invalid row rejects its file, or is set aside for `dsp rejects`."""
    extra_columns: Literal["add", "ignore", "reject"] = "add"
    """What to do with a file's columns that are neither declared nor stored."""
    allow_empty: bool = False
    """Let a delivery without rows empty the table, supersede a batch, or close every key."""
    allow_shrink: bool = False
    """Let a delivery remove over half of the table's rows, or replace the table while it lacks over half of the
    columns."""
    backup: bool = False
    """Copy the table before each load."""


class RetentionSettings(Section):
    batches: int | None = Field(None, ge=1)
    """Keep only the latest batches. By default all."""
    age: Duration | None = None
    """Expire batches that were loaded longer ago, such as 90d; in upsert mode, rows by load.updated_at; in history
    mode, versions that ended longer ago."""
    undo: Duration = Field(default_factory=lambda: timedelta(days=7))
    """How long a change can be undone, and old versions stay on the disk. By default 7d."""
    until_processed: bool = False
    """Expire a batch once every dataset that is built from this one has processed it."""
    originals: bool = True
    """Keep a copy of each loaded file, for `dsp reload`."""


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
