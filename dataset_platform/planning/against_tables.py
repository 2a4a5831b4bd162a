"""`dsp plan`: compares the YAML with the stored tables, by a trial load of each dataset."""

from collections.abc import Callable, Iterator

from polars.exceptions import PanicException

from dataset_platform import log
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
from dataset_platform.planning.table_effects import as_reported, last_load_config
from dataset_platform.planning.trial import TrialLoad
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace
from dataset_platform.text import counted

_PERSISTENT_KINDS = ("reload", "constraint")
"""Effects that remain after their settings were applied. They do not make a dataset count as changed."""


def plan_against_tables(project: ProjectConfig, progress: Callable[[str], None] = lambda _: None) -> Plan:
    datasets, invalid = split_invalid(project)
    table_names = sorted(path.name for path in project.lake.glob("*") if ID_PATTERN.fullmatch(path.name))
    planner = _TablePlanner()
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
    """Plans the datasets in dependency order, and remembers what each one's changes mean for its consumers."""

    def __init__(self) -> None:
        self.planned: dict[str, DatasetChanges] = {}
        self._impact = ColumnImpact()
        self._new_epochs: dict[str, int] = {}
        """The epoch that a dataset will start, because a type change rewrites its rows."""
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
        has_failed_run = any(effect.kind == "load" and effect.level == "blocks" for effect in changes.effects)
        if not has_failed_run:  # otherwise the column effects would repeat its error
            changes.effects += self._impact.effects(dataset.id)
        changes.effects += overwrite_effects(dataset, dataset.config.sinks)

    def _run_trial(self, dataset: DatasetSpec, changes: DatasetChanges) -> None:
        config = dataset.config
        snapshot = Snapshot(dataset.table_folder)
        table_exists = snapshot.version >= 0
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
                if trial.pending.ledger_state.epoch != snapshot.ledger.state.epoch:
                    self._new_epochs[dataset.id] = trial.pending.ledger_state.epoch
            if config.is_derived and not any(effect.level == "blocks" for effect in trial.effects):
                status = UpstreamStatus(dataset, snapshot)
                if status.has_changed_source:
                    changes.effects.append(effect("source", "informs", "Its query, code or masking rule has changed."))
                is_new_or_changed = not table_exists or changes.settings or changes.effects
                if is_new_or_changed and self._can_run_now(dataset) and status.has_all_inputs:
                    trial.run_derived()
                changes.effects += self._rewritten_input_effects(dataset, snapshot)
            changes.effects += trial.effects

        if table_exists:
            has_pending_effect = any(effect.kind not in _PERSISTENT_KINDS for effect in changes.effects)
            changes.status = "changed" if changes.settings or changes.is_blocked or has_pending_effect else "unchanged"

    def _can_run_now(self, dataset: DatasetSpec) -> bool:
        """Whether a run over the inputs as they are stored predicts the next run. A user's Python is never run."""
        if isinstance(dataset.config.source, PythonSource) or self._impact.changing_inputs(dataset):
            return False
        for upstream in dataset.inputs:
            changes = self.planned[upstream.id]
            if any(change.key.startswith(("source.", "columns.")) for change in changes.settings):
                return False
            if changes.has_effect("type", "source", "load", "unreadable"):
                return False
        return True

    def _rewritten_input_effects(self, dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Effect]:
        """An incremental dataset must be rebuilt after a type change rewrites one of its inputs."""
        status = UpstreamStatus(dataset, snapshot)
        rewritten = [table for table in status.inputs if table.id in self._new_epochs and table.selection.rows == "new"]
        if not rewritten:
            return
        for table in rewritten:
            table.snapshot.assume_epoch(self._new_epochs[table.id])
        condition = f"Once the types of {', '.join(table.id for table in rewritten)} have changed,"
        if status.stale_message:
            yield effect("source", "blocks", f"{condition} {status.stale_message}")
        elif status.rebuild_reason:
            yield effect("source", "warns", f"{condition} it is rebuilt.")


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
