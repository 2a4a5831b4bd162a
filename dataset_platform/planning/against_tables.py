"""Compares the YAML with the stored tables."""

from collections.abc import Callable, Iterator

from polars.exceptions import PanicException

from dataset_platform.config.models.derived import PythonSource
from dataset_platform.config.project import ID_PATTERN, DatasetSpec, ProjectConfig, in_dependency_order
from dataset_platform.errors import PlatformError
from dataset_platform.planning.column_impact import ColumnImpact
from dataset_platform.planning.config_effects import (
    add_downstream,
    missing_trigger_effects,
    rename_advice,
    sensitivity_effects,
    sink_effect,
)
from dataset_platform.planning.plan import Changes, DatasetChanges, Effect, Plan, build_plan, effect, split_invalid
from dataset_platform.planning.predicted_schema import PredictedSchema
from dataset_platform.planning.settings_diff import dataset_settings, diff_settings
from dataset_platform.planning.table_effects import as_reported, last_load_config
from dataset_platform.planning.trial import TrialLoad
from dataset_platform.sinks.planning import overwrite_notes
from dataset_platform.sources.derived.upstream_status import UpstreamStatus
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import dry_run_workspace
from dataset_platform.text import counted

_LASTING = ("reload", "constraint")
"""Effects that outlast the load which applies their settings."""


def plan_against_tables(project: ProjectConfig, progress: Callable[[str], None] = lambda _: None) -> Plan:
    datasets, invalid = split_invalid(project)
    stored = sorted(path.name for path in project.lake.glob("*") if ID_PATTERN.fullmatch(path.name))
    planned: dict[str, DatasetChanges] = {}
    epochs: dict[str, int] = {}
    guarded: set[str] = set()
    flow = ColumnImpact()
    for dataset in in_dependency_order(datasets):
        progress(f"Planning {dataset.id}")
        changes = planned[dataset.id] = DatasetChanges(
            id=dataset.id, status="new", file=project.relative_path(dataset.file)
        )
        try:
            _plan(dataset, changes, planned, epochs, flow)
        except (Exception, PanicException) as error:
            changes.status = "unreadable"
            changes.effects.append(effect("unreadable", "blocks", _reason(error)))
        changes.effects += missing_trigger_effects(dataset)
        # A change that is only proposed must not show what is guarded today.
        if guarded & {each.id for each in dataset.inputs} or any(e.kind == "sensitivity" for e in changes.effects):
            guarded.add(dataset.id)
            changes.effects = [each.model_copy(update={"message": each.without_values}) for each in changes.effects]
    for dataset in datasets:
        if (changes := planned[dataset.id]).status != "unreadable":
            changes.effects += _beyond_trial(changes, flow)
            changes.effects += map(sink_effect, overwrite_notes(dataset))
    new = [each for each in datasets if planned[each.id].status == "new"]
    orphans = [found for name in stored if name not in project.ids for found in _orphan(project, name, new)]
    add_downstream(list(planned.values()), datasets)
    return build_plan(None, Changes(), [*invalid, *planned.values(), *orphans])


def _plan(
    dataset: DatasetSpec,
    changes: DatasetChanges,
    planned: dict[str, DatasetChanges],
    epochs: dict[str, int],
    flow: ColumnImpact,
) -> None:
    """`epochs` are those that inputs will start, by rewriting their rows."""
    config, snapshot = dataset.config, Snapshot(dataset.table_folder)
    then = last_load_config(snapshot, config) if snapshot.version >= 0 else None
    flow.add(dataset, then, PredictedSchema(snapshot.columns, is_complete=bool(snapshot.columns)))
    with dry_run_workspace("plan") as workspace:
        trial = TrialLoad(dataset, snapshot, workspace)
        if snapshot.version >= 0:
            if then:
                changes.settings = diff_settings(dataset_settings(then), dataset_settings(as_reported(config)))
                changes.effects += sensitivity_effects(then, config)
            else:
                text = "No report tells the settings that it was loaded with, so they are not compared."
                changes.effects.append(effect("file", "informs", text))
            trial.check_stored_rows()
            if trial.draft.ledger_state.epoch != snapshot.ledger.state.epoch:
                epochs[dataset.id] = trial.draft.ledger_state.epoch
        if config.is_derived and not any(each.level == "blocks" for each in trial.effects):
            standing = UpstreamStatus(dataset, snapshot)
            if standing.has_changed_source:
                changes.effects.append(effect("source", "informs", "Its query, code or masking rule has changed."))
            is_other = snapshot.version < 0 or changes.settings or changes.effects
            is_settled = _is_settled(dataset, planned) and not flow.changing(config.selections)
            if is_other and is_settled and standing.has_all_inputs:
                trial.run_derived()
            changes.effects += _after_inputs_migrate(dataset, snapshot, epochs)
        changes.effects += trial.effects
    if snapshot.version >= 0:
        is_pending = changes.is_blocked or any(each.kind not in _LASTING for each in changes.effects)
        changes.status = "changed" if changes.settings or is_pending else "unchanged"


def _beyond_trial(changes: DatasetChanges, flow: ColumnImpact) -> list[Effect]:
    """A trial run that failed has told the first mistake already."""
    has_failed = any(each.kind == "load" and each.level == "blocks" for each in changes.effects)
    return [] if has_failed else list(flow.effects(changes.id))


def _is_settled(dataset: DatasetSpec, planned: dict[str, DatasetChanges]) -> bool:
    """Whether a run now tells how the next will go. The user's code is never run: it could do anything."""
    inputs = [planned[each.id] for each in dataset.inputs]
    return not (
        isinstance(dataset.config.source, PythonSource)
        or any(setting.key.startswith(("source.", "columns.")) for each in inputs for setting in each.settings)
        or any(found.kind in ("type", "source", "load", "unreadable") for each in inputs for found in each.effects)
    )


def _after_inputs_migrate(dataset: DatasetSpec, snapshot: Snapshot, epochs: dict[str, int]) -> Iterator[Effect]:
    standing = UpstreamStatus(dataset, snapshot)
    if not (migrating := [each for each in standing.inputs if each.id in epochs and each.selection.rows == "new"]):
        return
    for each in migrating:
        each.snapshot.assume_epoch(epochs[each.id])
    once = f"Once the types of {', '.join(each.id for each in migrating)} have changed,"
    if standing.stale_message:
        yield effect("source", "blocks", f"{once} {standing.stale_message}")
    elif standing.rebuild_reason:
        yield effect("source", "warns", f"{once} it is built anew.")


def _orphan(project: ProjectConfig, name: str, new: list[DatasetSpec]) -> Iterator[DatasetChanges]:
    """It blocks nothing, since nothing loads it."""
    text, rows, heirs = "No YAML file declares this table.", None, []
    try:
        if not (project.lake / name / "_ledger").is_dir():
            return
        snapshot = Snapshot(project.lake / name)
        rows = snapshot.row_count
        text = f"No YAML file declares this table of {counted(rows, 'row')}."
        heirs = [each for each in new if _has_same_settings(snapshot, each)]
    except (Exception, PanicException) as error:
        text += f" {_reason(error)}"
    effects = [effect("storage", "warns", f"{text} It stays until: dsp drop {name}", rows=rows)]
    if len(heirs) == 1:
        text = f"The new dataset {heirs[0].id} has its settings, so its file may have been renamed."
        effects.append(effect("file", "warns", f"{text} {rename_advice(name, heirs[0].id)}"))
    yield DatasetChanges(id=name, status="orphaned", effects=effects)


def _has_same_settings(snapshot: Snapshot, dataset: DatasetSpec) -> bool:
    then = last_load_config(snapshot, dataset.config)
    return then is not None and not diff_settings(dataset_settings(then), dataset_settings(as_reported(dataset.config)))


def _reason(error: BaseException) -> str:
    """What a library says may hold values."""
    if isinstance(error, PlatformError):
        return str(error)
    reason = error.strerror if isinstance(error, OSError) and error.strerror else type(error).__name__
    return f"Its table, or one that it reads, cannot be read: {reason}."
