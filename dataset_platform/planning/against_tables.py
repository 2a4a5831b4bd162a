"""`dsp plan`: compares the YAML with the stored tables, by a trial load of each dataset."""

import re
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.catalog.comparison import compare_tables
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import ID_PATTERN, DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.planning.column_impact import ColumnImpact
from dataset_platform.planning.config_effects import (
    add_downstream,
    missing_trigger_effects,
    overwrite_effects,
    rename_advice,
    sensitivity_effects,
)
from dataset_platform.planning.plan import (
    Changes,
    DatasetChanges,
    Effect,
    Plan,
    SettingChange,
    build_plan,
    effect,
    split_invalid,
)
from dataset_platform.planning.predicted_schema import PredictedSchema
from dataset_platform.planning.settings_diff import dataset_settings, diff_settings, equivalent_settings
from dataset_platform.planning.table_copy import copy_table
from dataset_platform.planning.table_effects import as_reported, last_load_config
from dataset_platform.planning.trial import TrialLoad
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.snapshot import Snapshot, table_to_read
from dataset_platform.store.workspace import dry_run_workspace
from dataset_platform.text import counted

_PERSISTENT_KINDS = ("reload", "constraint")
"""Effects that remain after their settings were applied. They do not make a dataset count as changed."""
_KEEPS_ROWS = re.compile(r"columns\..+\.(type|description|label|tags)|source\.verify\b.*")
"""The settings of a source and its columns that change no value."""


def plan_against_tables(project: ProjectConfig, progress: Callable[[str], None] = lambda _: None) -> Plan:
    project = project.reopened()  # it is going to read temporary tables
    datasets, invalid = split_invalid(project)
    table_names = sorted(path.name for path in project.lake.glob("*") if ID_PATTERN.fullmatch(path.name))
    with scratch_folder() as scratch:
        planner = _TablePlanner(datasets, scratch)
        for dataset in in_dependency_order(datasets):
            progress(f"Planning {dataset.id}")
            with log.step("plan dataset", dataset=dataset.id):
                planner.add(dataset)
        for dataset in datasets:
            planner.finish(dataset)
    planned = list(planner.planned.values())
    add_downstream(planned, datasets)

    new_datasets = [dataset for dataset in datasets if planner.planned[dataset.id].status == "new"]
    orphans = [_orphan(project, name, new_datasets) for name in table_names if name not in project.ids]
    return build_plan(None, Changes(), [*invalid, *planned, *filter(None, orphans)])


class _TablePlanner:
    """Plans the datasets in dependency order. Each reads its inputs as their own trial runs have left them."""

    def __init__(self, datasets: list[DatasetSpec], scratch: Path) -> None:
        self.planned: dict[str, DatasetChanges] = {}
        self._datasets = datasets
        self._scratch = scratch
        self._impact = ColumnImpact()
        self._stored_contents: dict[str, tuple[str, int]] = {}
        """The id of each dataset's stored table, and of the last commit that changed its rows."""
        self._only_downstream: set[str] = set()
        """The unchanged datasets that a change upstream reaches."""
        self._unknown: set[str] = set()
        """The datasets whose rows may change in a way that a plan cannot compute."""
        self._redacted: set[str] = set()
        """The datasets whose effects must not quote values."""

    def add(self, dataset: DatasetSpec) -> None:
        changes = DatasetChanges(id=dataset.id, status="new", file=dataset.project.relative_path(dataset.file))
        self.planned[dataset.id] = changes
        try:
            self._run_trial(dataset, changes)
        except (Exception, PanicException) as error:
            log.stack(error)
            changes.status = "unreadable"
            changes.effects.append(effect("unreadable", "blocks", _unreadable_reason(error)))
            self._unknown.add(dataset.id)
            if dataset.config.is_derived:
                changes.not_counted = "Its table, or one that it reads, cannot be read."
        changes.effects += missing_trigger_effects(dataset)
        # A sensitivity that is only proposed must not reveal values that are protected today.
        if changes.has_effect("sensitivity") or any(upstream.id in self._redacted for upstream in dataset.inputs):
            self._redacted.add(dataset.id)
            for redacted in changes.effects:
                redacted.message = redacted.without_values

    def finish(self, dataset: DatasetSpec) -> None:
        """Adds the effects on columns and sinks. Call it after all datasets were added."""
        changes = self.planned[dataset.id]
        if changes.status == "unreadable":
            return
        column_effects = list(self._impact.effects(dataset.id))
        failures = [effect for effect in changes.effects if effect.kind == "load" and effect.level == "blocks"]
        if not failures:
            changes.effects += column_effects
        elif self._impact.changing_inputs(dataset) and any(effect.level == "blocks" for effect in column_effects):
            # Both tell of the same error, and the column effects also name its cause upstream.
            changes.effects = [effect for effect in changes.effects if effect not in failures] + column_effects
        changes.effects += overwrite_effects(dataset, dataset.config.sinks)

    def _run_trial(self, dataset: DatasetSpec, changes: DatasetChanges) -> None:
        config = dataset.config
        snapshot = table_to_read(dataset)
        table_exists = snapshot.version >= 0
        self._stored_contents[dataset.id] = (snapshot.table_id, snapshot.ledger.state.content)
        old_config = last_load_config(snapshot, config) if table_exists else None
        self._impact.add(dataset, old_config, PredictedSchema(snapshot.columns, is_complete=bool(snapshot.columns)))
        if old_config:
            changes.settings = _changed_settings(old_config, config)
            changes.effects += sensitivity_effects(old_config, config)
        elif table_exists:
            text = "No report has the settings that it was loaded with, so they are not compared."
            changes.effects.append(effect("file", "informs", text))

        with dry_run_workspace("plan") as workspace:
            trial = TrialLoad(dataset, snapshot, workspace)
            if table_exists:
                trial.check_stored_rows()
            if config.is_derived:
                self._run_derived(dataset, snapshot, trial, changes)
            elif _changes_loaded_rows(config, changes, trial):
                self._unknown.add(dataset.id)
            if changes.diff is None and trial.can_migrate_types and self._consumers(dataset):
                dataset.project.planned_tables[dataset.id] = trial.migrate_types(self._copy(dataset, snapshot)).folder
            changes.effects += trial.effects

        if table_exists and dataset.id in self._only_downstream:
            changes.status = "unchanged"
        elif table_exists:
            has_pending_effect = any(effect.kind not in _PERSISTENT_KINDS for effect in changes.effects)
            changes.status = "changed" if changes.settings or changes.is_blocked or has_pending_effect else "unchanged"

    def _run_derived(self, dataset: DatasetSpec, snapshot: Snapshot, trial: TrialLoad, changes: DatasetChanges) -> None:
        """If the dataset or anything upstream has changed, count what its next run does to its rows."""
        planned_tables = dataset.project.planned_tables
        status = UpstreamStatus(dataset, snapshot)
        if status.has_changed_source and not _is_blocked(trial):
            changes.effects.append(effect("source", "informs", "Its query, code or masking rule has changed."))
        is_changed = snapshot.version < 0 or changes.settings or changes.effects or status.has_changed_source
        changed_inputs = [table.id for table in status.inputs if table.id in {*planned_tables, *self._unknown}]
        if not is_changed and not changed_inputs:
            return
        after = None
        reason = self._why_not_run(dataset, status)
        if reason is None and not _is_blocked(trial):
            after = trial.run_derived(self._copy(dataset, snapshot))
        if not is_changed:
            self._only_downstream.add(dataset.id)
            _name_cause(trial.effects, changed_inputs)
        if after is None:
            changes.not_counted = reason or "Its next run would fail."
            self._unknown.add(dataset.id)
            return
        if status.has_changed_source or after.ledger.state.signal != snapshot.ledger.state.signal:
            planned_tables[dataset.id] = after.folder
        changes.unprocessed_inputs = self._unprocessed_inputs(dataset, snapshot)
        changes.diff = compare_tables(dataset, snapshot, after, self._scratch)
        if is_changed and after.ledger.state.content != snapshot.ledger.state.content:
            text = f"Its next run leaves {counted(after.row_count, 'row')}."
            changes.effects.append(effect("load", "informs", text, rows=after.row_count))

    def _why_not_run(self, dataset: DatasetSpec, status: UpstreamStatus) -> str | None:
        if isinstance(dataset.config.source, PythonSource):
            return "A plan does not run Python."
        for table in status.inputs:
            if table.id in self._unknown:
                return f"The next rows of its input {table.id} are not known."
            if table.snapshot.version < 0:
                return f"Its input {table.id} has no table yet."
        return None

    def _unprocessed_inputs(self, dataset: DatasetSpec, snapshot: Snapshot) -> list[str]:
        last_run = snapshot.ledger.state.derived
        ids = []
        for upstream in dataset.inputs:
            table_id, content = self._stored_contents[upstream.id]
            if last_run and table_id in last_run.positions and last_run.positions[table_id].content != content:
                ids.append(upstream.id)
        return ids

    def _consumers(self, dataset: DatasetSpec) -> list[DatasetSpec]:
        return [other for other in self._datasets if dataset.id in (upstream.id for upstream in other.inputs)]

    def _copy(self, dataset: DatasetSpec, snapshot: Snapshot) -> Snapshot:
        positions = []
        for consumer in self._consumers(dataset):
            with suppress(PlatformError):  # its own plan says that it cannot be read
                last_run = table_to_read(consumer).ledger.state.derived
                if last_run and (position := last_run.positions.get(snapshot.table_id)) and position.is_incremental:
                    positions.append(position)
        return copy_table(snapshot, Path(tempfile.mkdtemp(dir=self._scratch)) / dataset.id, positions)


def _is_blocked(trial: TrialLoad) -> bool:
    return any(effect.level == "blocks" for effect in trial.effects)


def _changes_loaded_rows(config: DatasetConfig, changes: DatasetChanges, trial: TrialLoad) -> bool:
    """Whether the next delivery of a source will be read differently, other than by types that a plan can apply."""
    kinds = {effect.kind for effect in trial.effects}
    if kinds & {"source", "load"} or ("type" in kinds and not trial.can_migrate_types):
        return True
    stored = trial.pending.base.columns
    if any(
        column.type and not (name in stored and stored[name].type) for name, column in trial.pending.columns.items()
    ):
        return True
    sections = ("columns.", "source.format.", "source.add_columns") if config.takes_files else ("columns.", "source.")
    return any(change.key.startswith(sections) and not _KEEPS_ROWS.fullmatch(change.key) for change in changes.settings)


def _name_cause(effects: list[Effect], changed_inputs: list[str]) -> None:
    """An unchanged dataset is rebuilt, or fails, only because of its inputs."""
    cause = f"After the change of {', '.join(changed_inputs)}: "
    for each in effects:
        if each.kind in ("source", "load"):
            each.message = cause + each.message
            each.without_values = cause + each.without_values


def _changed_settings(old_config: DatasetConfig, config: DatasetConfig) -> list[SettingChange]:
    reported = dataset_settings(as_reported(config)) | equivalent_settings(config)
    return diff_settings(dataset_settings(old_config), reported)


def _orphan(project: ProjectConfig, name: str, new_datasets: list[DatasetSpec]) -> DatasetChanges | None:
    """The entry for a table without a YAML file, or None if the folder is not one of our tables. It never blocks."""
    text = "No YAML file declares this table."
    row_count = None
    rename_candidates = []
    try:
        if not (project.lake / name / "_ledger").is_dir():
            return None
        snapshot = Snapshot(project.lake / name)
        row_count = snapshot.row_count
        text = f"No YAML file declares this table of {counted(row_count, 'row')}."
        rename_candidates = [dataset for dataset in new_datasets if _has_same_settings(snapshot, dataset)]
    except (Exception, PanicException) as error:
        log.stack(error)
        text += f" {_unreadable_reason(error)}"
    effects = [effect("storage", "warns", f"{text} It stays until: dsp drop {name}", rows=row_count)]
    if len(rename_candidates) == 1:
        new_id = rename_candidates[0].id
        text = f"The new dataset {new_id} has its settings, so its file may have been renamed."
        effects.append(effect("file", "warns", f"{text} {rename_advice(name, new_id)}"))
    return DatasetChanges(id=name, status="orphaned", effects=effects)


def _has_same_settings(snapshot: Snapshot, dataset: DatasetSpec) -> bool:
    old_config = last_load_config(snapshot, dataset.config)
    return old_config is not None and not _changed_settings(old_config, dataset.config)


def _unreadable_reason(error: BaseException) -> str:
    if isinstance(error, PlatformError):
        return describe_error(error)
    return f"Its table, or one that it reads, cannot be read. {describe_error(error)}"
