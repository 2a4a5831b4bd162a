"""The `load` and `keep` sections of a dataset: how deliveries are applied, and the retention policy."""

from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import ColumnName, ColumnNames, Duration
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.schema.columns import VALIDITY_COLUMNS

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig

NEEDS_KEY = "needs a key: set load.key, or mark exactly one column unique"
_DESCRIPTIVE_KEYS = {"label", "description", "tags"}


class LoadSettings(Section):
    """How a delivery is applied to the table."""

    mode: ModeName | None = None
    """The load mode. By default replace for a source that is extracted in full, upsert if a key is set, and append
    otherwise."""
    key: ColumnNames = ()
    """The primary key. By default the one column marked unique."""
    updated_at: ColumnName | None = None
    """In upsert mode, the column whose highest value marks the newest version of a key. In history mode, the time
    that a version is valid from."""
    null_updated_at: Literal["oldest", "newest", "drop"] = "oldest"
    """A row with a null updated_at counts as the oldest, takes the file's highest value, or is skipped."""
    close_missing: bool | None = None
    """In history mode, close the current version of each key that a delivery lacks. By default only a full pull
    does."""
    supersede: Literal["file_name", "file_date"] | None = None
    """In append mode, a file replaces the batches that have the same name or date."""
    on_invalid: Literal["reject_file", "quarantine"] = "reject_file"
    """Whether an invalid row rejects its file, or is quarantined for `dsp rejects`."""
    extra_columns: Literal["add", "ignore", "reject"] = "add"
    """Schema evolution: what to do with columns that are neither declared nor in the table."""
    on_rename: Literal["reject", "add"] = "reject"
    """What to do with a delivery that has a new header in the place of a missing declared column: reject it as a
    likely rename, or add the new column and leave the declared one null."""
    allow_empty: bool = False
    """Allow a delivery without rows to empty the table, supersede a batch, or close every key."""
    allow_shrink: bool = False
    """Allow a delivery to remove over half of the table's rows, or to replace the table while it lacks over half of
    the columns."""
    backup: bool = False
    """Back up the table before each load."""
    widen: bool = True
    """Schema evolution: let an inferred type widen when no value changes, as from whole numbers to fractions or from
    dates to timestamps. A declared type never widens."""


def validate_load(config: "DatasetConfig") -> Violations:
    """The keys of `load` must suit the load mode and the source."""
    load = config.load
    mode = config.load_mode
    if mode.needs_key and not config.key:
        yield ("load", "mode"), f"{config.mode} {NEEDS_KEY}"
    if len(set(load.key)) < len(load.key):
        yield ("load", "key"), "names a column twice"
    if load.updated_at and not mode.updates_rows:
        updating_modes = " or ".join(name for name, other in LOAD_MODES.items() if other.updates_rows)
        yield ("load", "updated_at"), f"applies to mode {updating_modes}, and the mode is {config.mode}"
    if load.updated_at in config.key:
        yield ("load", "updated_at"), "cannot be part of the key"
    if load.supersede and not config.takes_files:
        yield ("load", "supersede"), "applies to files"
    if load.supersede and not mode.appends:
        yield ("load", "supersede"), f"applies to mode append, and the mode is {config.mode}"
    if load.supersede == "file_date" and not config.files_source.date_pattern:
        yield ("load", "supersede"), "file_date needs source.date_pattern"
    if load.extra_columns != "add" and not config.columns:
        yield ("load", "extra_columns"), f'"{load.extra_columns}" needs the wanted columns under "columns"'


def validate_history(config: "DatasetConfig") -> Violations:
    """The rules of mode history (SCD type 2). A load that overrides the mode checks them too."""
    load = config.load
    if not config.load_mode.keeps_history:
        if load.close_missing:
            yield ("load", "close_missing"), f"applies to mode history, and the mode is {config.mode}"
        return
    if load.close_missing and not config.takes_files and not config.is_full_extract:
        yield ("load", "close_missing"), "needs all rows in each delivery, so it does not go with a cursor"
    if config.keep.batches:
        yield ("keep", "batches"), "would remove rows that are still current in history mode. Use keep.age"
    for name in VALIDITY_COLUMNS:
        advice = f'Give the source\'s column another name, as in source_{name}: {{from: "{name}"}}'
        if name in config.columns and config.columns[name].model_fields_set - _DESCRIPTIVE_KEYS:
            yield ("columns", name), f"is filled by mode history, and takes only label, description and tags. {advice}"
        if name in load.key:
            yield ("load", "key"), f"{name} is filled by mode history. {advice}"
        if name == load.updated_at:
            yield ("load", "updated_at"), f"{name} is filled by mode history. {advice}"


class RetentionSettings(Section):
    """The retention policy: how long rows, old versions and original files are kept."""

    batches: int | None = Field(None, ge=1)
    """Keep only this many of the latest batches. By default all."""
    age: Duration | None = None
    """Expire batches older than this, such as 90d. Upsert mode expires rows by load.updated_at, and history mode
    expires versions by when they ended."""
    undo: Duration = Field(default_factory=lambda: timedelta(days=7))
    """How long a change can be undone, and old versions stay on disk. By default 7d."""
    until_processed: bool = False
    """Expire a batch once every dataset built from this one has processed it."""
    originals: bool = True
    """Keep a copy of each loaded file, for `dsp reload`."""


def validate_retention(config: "DatasetConfig") -> Violations:
    """The retention policy must not expire rows that are still current under the load mode."""
    keep = config.keep
    mode = config.load_mode
    if mode.overwrites_rows and keep.batches:
        yield ("keep", "batches"), f"would remove rows that are still current in {config.mode} mode. Use keep.age"
    if mode.overwrites_rows and keep.age and not config.load.updated_at:
        yield ("keep", "age"), f"needs load.updated_at in {config.mode} mode"
    if keep.until_processed and not mode.appends:
        yield ("keep", "until_processed"), f"applies to mode append, and the mode is {config.mode}"
