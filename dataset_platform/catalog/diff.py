"""`dsp diff`: finds the version to compare a table with, and withholds the values that must not be shown."""

from collections.abc import Collection, Mapping, Sequence

import polars as pl

from dataset_platform.catalog.batches import snapshot_after_batch
from dataset_platform.catalog.comparison import TableDiff, compare_tables
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.erasure.records import open_erasures
from dataset_platform.privacy.tags.classification import PERSONAL, classified_table, detect_tags
from dataset_platform.sources.derived.upstream_status import applied_masking
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.backups import get_backup
from dataset_platform.store.erasure_log import read_erasure_log
from dataset_platform.store.snapshot import Snapshot, table_to_read


class DatasetDiff(TableDiff):
    """How a dataset's table differs from another version of it. This is the output of `dsp diff --json`."""

    dataset: str
    compared_with: str
    hidden_columns: list[str]
    """The columns whose values the examples leave out."""
    notes: list[str]


def diff_dataset(
    dataset: DatasetSpec,
    *,
    against: str | None = None,
    backup: str | None = None,
    as_of: int | None = None,
    key: Sequence[str] | None = None,
    ignore: Sequence[str] = (),
    examples: int = 0,
) -> DatasetDiff:
    """Compare the table with that of the environment `against`, with a backup, or with itself `as_of` a batch.

    By default a development environment is compared with production.
    """
    environment = dataset.project.environment
    if sum(choice is not None for choice in (against, backup, as_of)) > 1:
        raise ConfigError("Choose one thing to compare with: an environment, a backup or a batch.")
    after = table_to_read(dataset)
    if after.version < 0:
        raise PlatformError(f"{dataset.id} has no table yet. Load it first.")
    other = dataset
    last_batch = None
    notes = []
    if backup is not None:
        before = get_backup(after, backup).snapshot()
        compared_with = f"backup {backup}"
    elif as_of is not None:
        before = snapshot_after_batch(after.folder, as_of)
        last_batch = as_of
        compared_with = f"the table as of batch {as_of}"
    else:
        other = _in_other_environment(dataset, environment.production if against is None else against)
        before = table_to_read(other)
        compared_with = f"environment {other.project.environment.name}"
        if before.version < 0:
            notes.append(f"It has no table in {compared_with}.")
    if after.folder.is_read_only:
        notes.append(f"{environment.name} has no table of its own, and reads that of {environment.production}.")

    try:
        with scratch_folder() as scratch:
            diff = compare_tables(
                dataset, before, after, scratch, last_batch=last_batch, key=key, ignore=ignore, examples=examples
            )
    except (FileNotFoundError, pl.exceptions.ComputeError):
        for side in (before, after):
            if not all((side.folder / file.name).exists() for file in side.files):
                raise PlatformError(
                    f"A version of {dataset.id} has lost data files. It may have been cleaned up."
                ) from None
        raise
    result = DatasetDiff(**dict(diff), dataset=dataset.id, compared_with=compared_with, hidden_columns=[], notes=notes)
    if result.examples:
        _withhold_values(result, [(other, before), (dataset, after)])
    return result


def _in_other_environment(dataset: DatasetSpec, name: str | None) -> DatasetSpec:
    if name is None:
        raise ConfigError("Name what to compare with: another environment, a backup or a batch.")
    if name == dataset.project.environment.name:
        raise ConfigError(f"{name} is the current environment. Name another one to compare with.")
    other = dataset.project.in_environment(name).dataset(dataset.id)
    production = other.project.production
    if production and read_erasure_log(production.lake).outdates(other.table_folder):
        raise PlatformError(f"{dataset.id} in {name} may hold someone whom production has erased. Load it again there.")
    return other


def _withhold_values(diff: DatasetDiff, sides: list[tuple[DatasetSpec, Snapshot]]) -> None:
    """A column is left out if it is personal in either version."""
    if reason := _why_no_values(sides):
        diff.examples = []
        diff.notes.append(f"No rows are shown, since {reason}.")
        return
    tags: list[Mapping[str, Collection[str]]] = [
        classified_table(dataset, snapshot).tags for dataset, snapshot in sides
    ]
    rows = [values for example in diff.examples for values in (example.before, example.after) if values]
    names = {name for values in rows for name in values} - set(sides[-1][0].config.not_personal_columns)
    # The tables' own tags come from a sample, which may lack these very rows.
    tags.append(detect_tags(pl.DataFrame(rows, schema=dict.fromkeys(names, pl.String)), diff.dataset))
    diff.hidden_columns = sorted({name for by_column in tags for name in by_column if PERSONAL in by_column[name]})
    for values in rows:
        for name in diff.hidden_columns:
            values.pop(name, None)


def _why_no_values(sides: list[tuple[DatasetSpec, Snapshot]]) -> str | None:
    (other, before), (dataset, after) = sides
    for spec in (dataset, other):
        if spec.config.sensitivity != "internal":
            return f"{spec.id} is {spec.config.sensitivity}"
    if before.row_count and set(applied_masking(other, before)) != set(applied_masking(dataset, after)):
        return "the two versions were masked by different settings"
    # An erasure reaches the backups and old versions of its own lake only, and only once it has finished.
    for spec in (dataset, *dataset.upstream, other, *other.upstream):
        table = table_to_read(spec)
        if open_erasures(table.folder):
            return f"an erasure in {spec.id} is unfinished"
        if other is not dataset and table.ledger.state.erasures:
            return f"rows of {spec.id} were erased in one environment, and the other may still have them"
    return None
