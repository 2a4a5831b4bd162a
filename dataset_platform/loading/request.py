"""What a load is asked to do."""

import getpass
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from dataset_platform.config.models.load import NEEDS_KEY, validate_history
from dataset_platform.config.models.modes import KEYED_MODES, Mode
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError
from dataset_platform.schema.names import column_name
from dataset_platform.store.reports.report import Trigger


@dataclass(frozen=True)
class LoadRequest:
    started_by: Trigger
    files: Sequence[Path] | None = None
    """None takes what is new in the dropzone and the connection."""
    dropzone: bool = True
    connection: bool = True
    complete_files: Sequence[str] = ()
    """Names of dropzone files that the caller has just moved there, so that they need not settle."""
    mode: Mode | None = None
    mapped: Mapping[str, str] = field(default_factory=dict)
    force: bool = False
    full: bool = False
    """Build the table anew from all that the source has."""
    allow_shrink: bool | None = None
    """Pass the guard against shrinking. By default `force` does, but `full` alone does not."""
    confirm_shrink: Callable[[str], None] = lambda _: None
    """Is told what passing the guard will remove, and raises to stop the load."""
    audited: bool = False
    """Put the load on the audit trail, even in the dataset's own mode."""
    backup: bool = False
    triggers: bool = True
    """Whether the datasets that are built from this one should follow."""
    only_if_due: bool = False
    """Leave a derived dataset as it is unless its inputs have changed."""
    outside: Mapping[str, str] = field(default_factory=dict)
    """The latest materializations of the other Dagster assets that it depends on."""
    progress: Callable[[str], None] = lambda _: None

    def __post_init__(self) -> None:
        if self.allow_shrink is None:
            object.__setattr__(self, "allow_shrink", self.force)
        object.__setattr__(self, "force", self.force or self.full)


def in_requested_mode(dataset: DatasetSpec, request: LoadRequest) -> DatasetSpec:
    """The dataset in the requested mode."""
    return replace(dataset, config=dataset.config.with_mode(request.mode)) if request.mode else dataset


def check_request(dataset: DatasetSpec, request: LoadRequest) -> None:
    if dataset.config.mode in KEYED_MODES and not dataset.config.key:
        raise ConfigError(f"Mode {dataset.config.mode} {NEEDS_KEY}.")
    if request.mode == "upsert" and (
        dataset.config.keep.batches or (dataset.config.keep.age and not dataset.config.load.updated_at)
    ):
        raise ConfigError("The dataset's keep goes by batches, which mode upsert would mix.")
    if dataset.config.is_derived and (request.files is not None or request.mode):
        raise ConfigError(f"{dataset.id} is built from other datasets, so it takes no files and no other mode.")
    for place, reason in validate_history(dataset.config) if request.mode == "history" else ():
        raise ConfigError(f"{'.'.join(map(str, place))}: {reason}.")
    if request.full and dataset.config.takes_files and dataset.config.mode == "history":
        raise ConfigError(f"--full would lose the history. To rebuild from the kept files: dsp reload {dataset.id}")
    files = dataset.config.files_source
    if request.full and dataset.config.takes_files and (not files.connection or files.after != "leave"):
        raise ConfigError(
            f"--full needs a source that still has everything. To rebuild from the kept files: dsp reload {dataset.id}"
        )
    for name in request.mapped.values():
        if not name or column_name(name) != name or name in dataset.config.generated_columns:
            raise ConfigError(f'A header cannot be mapped to "{name}": that is no lower snake_case column of a file.')
    if len(set(request.mapped.values())) < len(request.mapped):
        raise ConfigError("Two headers are mapped to the same column.")


def user_trigger(kind: Literal["cli", "python"]) -> Trigger:
    try:
        return Trigger(kind=kind, name=getpass.getuser())
    except (KeyError, OSError):  # a container's user may have no name
        return Trigger(kind=kind, name="unknown")
