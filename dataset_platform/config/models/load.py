"""The `load` and `keep` sections of a dataset."""

from datetime import timedelta
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from dataset_platform.config.models.base import Section, Violations
from dataset_platform.config.models.fields import (
    ColumnName,
    ColumnNames,
    Duration,
)
from dataset_platform.config.models.modes import KEYED_MODES, UPDATING_MODES, Mode
from dataset_platform.schema.columns import VALIDITY_COLUMNS

if TYPE_CHECKING:
    from dataset_platform.config.models.dataset import DatasetConfig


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


NEEDS_KEY = "needs a key: state load.key, or mark exactly one column unique"


def validate_load(config: "DatasetConfig") -> Violations:
    load = config.load
    if config.mode in KEYED_MODES and not config.key:
        yield ("load", "mode"), f"{config.mode} {NEEDS_KEY}"
    if len(set(load.key)) < len(load.key):
        yield ("load", "key"), "names a column twice"
    if load.updated_at and config.mode not in UPDATING_MODES:
        yield ("load", "updated_at"), f"applies to mode upsert or history, and the mode is {config.mode}"
    if load.updated_at in config.key:
        yield ("load", "updated_at"), "cannot be part of the key"
    if load.supersede and config.mode != "append":
        yield ("load", "supersede"), f"applies to mode append, and the mode is {config.mode}"
    if load.supersede == "file_date" and not config.files_source.date_pattern:
        yield ("load", "supersede"), "file_date needs source.date_pattern"
    if config.mode == "upsert" and config.keep.batches:
        yield ("keep", "batches"), "would remove rows that are still current in upsert mode. Use keep.age"
    if config.mode == "upsert" and config.keep.age and not load.updated_at:
        yield ("keep", "age"), "needs load.updated_at in upsert mode"
    if config.keep.until_processed and config.mode != "append":
        yield ("keep", "until_processed"), f"applies to mode append, and the mode is {config.mode}"
    if load.extra_columns != "add" and not config.columns:
        yield ("load", "extra_columns"), f'"{load.extra_columns}" needs the wanted columns under "columns"'


_WORDS = {"label", "description", "tags"}


def validate_history(config: "DatasetConfig") -> Violations:
    load = config.load
    if config.mode != "history":
        if load.close_missing:
            yield ("load", "close_missing"), f"applies to mode history, and the mode is {config.mode}"
        return
    if load.close_missing and not config.takes_files and not config.is_full_extract:
        yield ("load", "close_missing"), "needs all rows in each delivery, so it does not go with a cursor"
    if config.keep.batches:
        yield ("keep", "batches"), "would remove rows that are still current in history mode. Use keep.age"
    for name in VALIDITY_COLUMNS:
        other = f'Give the source\'s column another name, as in source_{name}: {{from: "{name}"}}'
        if name in config.columns and config.columns[name].model_fields_set - _WORDS:
            yield ("columns", name), f"is filled by mode history, and takes only label, description and tags. {other}"
        for setting, names in (("key", load.key), ("updated_at", (load.updated_at,))):
            if name in names:
                yield ("load", setting), f"{name} is filled by mode history. {other}"
