"""The options of one load: what they are, whether they suit the dataset, and whether they would lose data."""

import getpass
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.load import NEEDS_KEY, validate_history
from dataset_platform.config.models.modes import LOAD_MODES, ModeName
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.conform.mapping import LEAVE_OUT, known_columns
from dataset_platform.errors import Advice, ConfigError
from dataset_platform.schema.names import column_name
from dataset_platform.sources.files.source_file import DROPZONE
from dataset_platform.store.ledger.ledger import FileOptions
from dataset_platform.store.reports.report import Trigger
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.text import counted, did_you_mean


@dataclass(frozen=True)
class LoadRequest:
    """Who started a load, and the options that they gave. Other changes of a table use the options that apply."""

    started_by: Trigger
    files: Sequence[Path] | None = None
    """The files to load. None refreshes the dataset from its source."""
    dropzone: bool = True
    """Whether a refresh looks at the dropzone."""
    connection: bool = True
    """Whether a refresh looks at the connection's folder."""
    complete_files: Sequence[str] = ()
    """Names of dropzone files that the caller has just moved there, so that they need not settle."""
    mode: ModeName | None = None
    """The mode for this load, instead of the dataset's own."""
    mapped: Mapping[str, str] = field(default_factory=dict)
    """For this load, the column that each of these headers fills. An empty name leaves the header's column out."""
    file_options: Sequence[FileOptions] = ()
    """Empty, or one for each of `files`."""
    max_deleted: int | None = None
    """The load fails if it would delete more rows than this, as it may if the table has changed since a preview."""
    may_overwrite: bool = True
    """If not, the load fails if it would overwrite a stored row."""
    force: bool = False
    """Load even what was loaded before, or is out of order. `full` implies it."""
    full: bool = False
    """A full refresh: rebuild the table from all that the source has."""
    cursor_from: str | None = None
    """For a backfill: the lowest cursor value to pull again, as the user wrote it."""
    cursor_to: str | None = None
    """For a backfill: the highest one."""
    allow_shrink: bool | None = None
    """Override the shrink guard. By default `force` does, but `full` alone does not."""
    confirm_shrink: Callable[[str], None] = lambda _: None
    """Is told what overriding the shrink guard will remove, and raises to stop the load."""
    audited: bool = False
    """Put the load on the audit trail, even in the dataset's own mode."""
    backup: bool = False
    """Back the table up first, even if `load.backup` is off."""
    triggers: bool = True
    """Whether the load triggers the datasets that are built from this one."""
    skipped_downstream: Sequence[str] = ()
    """The ids of those that it does not trigger even so."""
    only_if_due: bool = False
    """Leave a derived dataset as it is unless its inputs have changed."""
    outside: Mapping[str, str] = field(default_factory=dict)
    """The latest materializations of the other Dagster assets that a derived dataset depends on."""
    progress: Callable[[str], None] = lambda _: None
    """Is told what the load is doing."""
    write_turn: AbstractContextManager[object] = field(default_factory=nullcontext)
    """Is held while rows are written, which takes the most memory. Loads that run side by side share a lock here."""

    def __post_init__(self) -> None:
        if self.allow_shrink is None:
            object.__setattr__(self, "allow_shrink", self.force)
        object.__setattr__(self, "force", self.force or self.full)

    @property
    def has_cursor_range(self) -> bool:
        return self.cursor_from is not None or self.cursor_to is not None


def user_trigger(kind: Literal["cli", "python"]) -> Trigger:
    """The trigger of a run that this process's user started."""
    try:
        return Trigger(kind=kind, name=getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return Trigger(kind=kind, name="unknown")


def in_requested_mode(dataset: DatasetSpec, request: LoadRequest) -> DatasetSpec:
    """The dataset, with the request's mode in place of its own."""
    if request.mode is None:
        return dataset
    return replace(dataset, config=dataset.config.with_mode(request.mode))


def check_request(dataset: DatasetSpec, request: LoadRequest) -> None:
    """Raise ConfigError if the options do not suit the dataset, which must be in the requested mode already."""
    config = dataset.config
    mode = config.load_mode
    if mode.needs_key and not config.key:
        raise ConfigError(f"Mode {mode.name} {NEEDS_KEY}.")
    expires_batches = config.keep.batches or (config.keep.age and not config.load.updated_at)
    if request.mode and mode.overwrites_rows and expires_batches:
        raise ConfigError(f"The dataset's keep goes by batches, which mode {mode.name} would mix.")
    if config.is_derived and (request.files is not None or request.mode):
        raise ConfigError(f"{dataset.id} is built from other datasets, so it takes no files and no other mode.")
    if request.mode and mode.keeps_history:
        for setting, reason in validate_history(config):
            raise ConfigError(f"{'.'.join(map(str, setting))}: {reason}.")
    if request.full and not mode.inserts_rows:
        raise ConfigError(f"A full refresh would empty the table, since mode {mode.name} inserts no rows.")
    if request.full and config.takes_files:
        advice = [Advice("reload", "To rebuild from the kept files", f"run dsp reload {dataset.id}")]
        if mode.keeps_history:
            raise ConfigError("A full refresh would lose the history.", advice=advice)
        if not config.files_source.connection or config.files_source.after != "leave":
            raise ConfigError("A full refresh needs a source that still has everything.", advice=advice)
    if request.has_cursor_range:
        _check_cursor_range(dataset, request)
    for mapping in (request.mapped, *(options.mapped for options in request.file_options)):
        _check_mapping(config, mapping)


def _check_mapping(config: DatasetConfig, mapping: Mapping[str, str]) -> None:
    mapped_names = [name for name in mapping.values() if name != LEAVE_OUT]
    for name in mapped_names:
        if not name or column_name(name) != name or name in config.generated_columns:
            raise ConfigError(f'A header cannot be mapped to "{name}": that is no lower snake_case column of a file.')
    if len(set(mapped_names)) < len(mapped_names):
        raise ConfigError("Two headers are mapped to the same column.")


def _check_cursor_range(dataset: DatasetSpec, request: LoadRequest) -> None:
    config = dataset.config
    if request.full or request.mode:
        raise ConfigError("A range of the cursor goes with neither a full refresh nor another mode.")
    follows_changes = config.follows_change_log or config.follows_parent
    if not isinstance(config.source, PulledSource) or config.is_full_extract or follows_changes:
        raise ConfigError(f"{dataset.id} is not pulled by a cursor column, so it has no range to pull again.")
    from dataset_platform.sources.pulls.cursors import range_points

    cursor = Snapshot(dataset.table_folder).ledger.state.cursor
    if cursor is None or cursor.kind is None or cursor.start is None:
        raise ConfigError(f"The cursor of {dataset.id} has no position yet. Refresh it without a range first.")
    range_points(request.cursor_from, request.cursor_to, cursor, config.source.format.timezone)


def overwrites_beyond_config(dataset: DatasetSpec, request: LoadRequest) -> bool:
    """Whether the options can overwrite rows that the dataset's own mode would keep. Such a load is audited."""
    if request.full:
        return True
    if request.mode in (None, dataset.config.mode):
        return False
    mode = in_requested_mode(dataset, request).config.load_mode
    return mode.replaces or mode.overwrites_rows


def unknown_column_warning(dataset: DatasetSpec, request: LoadRequest) -> str | None:
    """Which columns the header mapping would create. They may be misspelt, so the user is asked first."""
    names = [name for name in request.mapped.values() if name != LEAVE_OUT]
    if not names:
        return None
    dataset = in_requested_mode(dataset, request)
    check_request(dataset, request)
    config = dataset.config
    known = [*known_columns(config, Snapshot(dataset.table_folder).columns), *config.key]
    known += filter(None, [config.load.updated_at])
    unknown = [name for name in names if name not in known]
    if not unknown or not known:  # a dataset without any column has none to misspell
        return None
    return " ".join(
        f"{dataset.id} has no column {name}, so the mapping would add it.{did_you_mean(name, known)}"
        for name in unknown
    )


def data_loss_warning(dataset: DatasetSpec, request: LoadRequest) -> str | None:
    """What the options would remove that the YAML alone would not, so that the user can be asked first."""
    config = dataset.config
    replaces = request.mode is not None and LOAD_MODES[request.mode].replaces and not config.load_mode.replaces
    reads_new_rows = any(selection.rows == "new" for selection in config.selections.values())
    keeps_rows = config.load_mode.keeps_history and not reads_new_rows
    if keeps_rows or not (replaces or request.full):
        return None
    check_request(in_requested_mode(dataset, request), request)
    snapshot = Snapshot(dataset.table_folder)
    if not snapshot.row_count:
        return None
    if replaces:
        return f"Mode {request.mode} removes the {counted(snapshot.row_count, 'row')} that {dataset.id} has."
    if config.is_derived:
        from dataset_platform.sources.derived.upstream_status import UpstreamStatus

        loss = UpstreamStatus(dataset, snapshot).rebuild_loss
        return (
            f"A full refresh removes rows from {dataset.id} that cannot be built again, since {loss}." if loss else None
        )
    places = snapshot.ledger.live_entries()["place"]
    supplied_files = int((places.is_null() | (places == DROPZONE)).sum())
    if supplied_files:
        return (
            f"A full refresh removes the rows of {counted(supplied_files, 'file')} that did not come from the source."
        )
    return None
