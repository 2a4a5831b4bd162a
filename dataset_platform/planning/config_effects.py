"""The effects that follow from the YAML alone, without opening a table."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.columns import DeclaredColumn
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.derived import DerivedSource
from dataset_platform.config.models.fields import sensitivity_rank
from dataset_platform.config.models.grants import (
    Grant,
    GrantsConfig,
    GrantsEntry,
    PublishingBan,
    RoleGrant,
    SensitivityOverride,
    SinkGrant,
)
from dataset_platform.config.models.pulls import PulledSource
from dataset_platform.config.project import DatasetSpec
from dataset_platform.loading.prepared_keys import compared_columns, only_adds_steps
from dataset_platform.planning.plan import DatasetChanges, Effect, EffectLevel, SettingChange, effect
from dataset_platform.planning.settings_diff import CODE_PREFIX
from dataset_platform.sinks.planning import overwrite_fix, overwrite_setting, overwriting_action
from dataset_platform.sinks.target import SinkTarget, read_sink_state
from dataset_platform.sources.pulls.fingerprints import fingerprints_differ, origin_fingerprint
from dataset_platform.store.ledger.fingerprints import pull_scope_fingerprint

_READ_SETTING = re.compile(r"source\.(?:format\..+|add_columns)|columns\.\w+\.(?:from|prepare|format|locale|default)")
_TABLE_PLAN_SHOWS = "dsp plan without --base shows"


# For every plan


def missing_trigger_effects(dataset: DatasetSpec) -> Iterator[Effect]:
    """Warns of a source that no schedule or sensor refreshes."""
    config = dataset.config
    has_dropzone_only = config.takes_files and not config.source.connection
    has_upstream = dataset.inputs or getattr(config.source, "assets", ())
    if config.schedule or config.watches_connection or has_dropzone_only or (config.watches_inputs and has_upstream):
        return
    reason = "it has no schedule"
    if getattr(config.source, "watch", None) is False:
        reason += ", and source.watch is false"
    elif config.takes_files or config.is_derived:
        reason += " and no input"
    yield effect("trigger", "warns", f"Nothing triggers its source: {reason}. Only dsp refresh {dataset.id} loads it.")


def sensitivity_effects(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    """Changes in who may see the dataset's values. Both configs must have their inherited sensitivity."""
    if before.sensitivity != after.sensitivity:
        falls = sensitivity_rank(after.sensitivity) < sensitivity_rank(before.sensitivity)
        text = f"Its sensitivity {'falls' if falls else 'rises'} from {before.sensitivity} to {after.sensitivity}."
        if after.sensitivity == "internal":
            text += " Its values may then show in Dagster."
        yield effect("sensitivity", "warns" if falls else "informs", text)
    if before.visibility != after.visibility:
        if after.visibility == "space":
            yield effect("sensitivity", "informs", "It becomes visible to only its space.")
        else:
            yield effect("sensitivity", "warns", "It becomes visible to every space.")
    if after.show_values and not before.show_values:
        yield effect("sensitivity", "warns", "Dagster will show its values, to anyone and permanently.")
    for name in sorted(before.personal_columns - after.personal_columns):
        yield effect("sensitivity", "warns", f"Column {name} is no longer declared personal.", name)


def overwrite_effects(dataset: DatasetSpec, sinks: Iterable[str], *, reads_storage: bool = True) -> Iterator[Effect]:
    """For those of these sinks that may write to a table which they did not create. It asks no database."""
    for name in sinks:
        target = SinkTarget(dataset, name)
        is_ours = read_sink_state(target).is_ours if reads_storage else None
        if target.mode.appends or is_ours:
            continue
        is_foreign = is_ours is False or not target.mode.inserts_rows
        if is_foreign:
            premise = f"Sink {name} did not create {target.display_name}, so"
        else:
            premise = f"If {target.display_name} exists and sink {name} did not create it,"
        action = overwriting_action(target)
        if target.may_overwrite:
            text = f"{premise} a push will {action} without a backup, as {overwrite_setting(target)} allows."
            yield effect("sink", "informs", text)
        else:
            text = f"{premise} a push is refused: it would {action}. {overwrite_fix(target)}"
            yield effect("sink", "blocks" if is_foreign else "informs", text)


def add_downstream(plan_entries: Sequence[DatasetChanges], datasets: Iterable[DatasetSpec]) -> None:
    """Fills `downstream` with all datasets built from each changed one, and those whose checks reference them."""
    consumers = defaultdict[str, set[str]](set)
    referrers = defaultdict[str, set[str]](set)
    for dataset in datasets:
        for name in dataset.config.selections:
            consumers[name].add(dataset.id)
        for check in dataset.config.checks:
            referrers[check.referenced_dataset.lower()].add(dataset.id)
    for changes in plan_entries:
        if changes.status == "unchanged":
            continue
        affected = {changes.id}
        pending = [changes.id]
        while pending:
            new_consumers = consumers[pending.pop().lower()] - affected
            affected |= new_consumers
            pending += new_consumers
        affected |= {referrer for name in affected for referrer in referrers[name.lower()]}
        changes.downstream = sorted(affected - {changes.id})


def changed_read_settings(before: DatasetConfig, after: DatasetConfig, changes: Iterable[SettingChange]) -> list[str]:
    """The changed keys that would make an already loaded file give other rows."""
    layout_keys = ("source.format.fields", "source.format.layout")
    keys = [change.key for change in changes if _READ_SETTING.fullmatch(change.key) and change.key not in layout_keys]
    if _layout_positions(before) != _layout_positions(after):
        keys.append("source.format.layout")
    return keys


def _layout_positions(config: DatasetConfig) -> list[tuple[str, int, int, str]]:
    return [(field.header, field.start, field.end, field.kind) for field in config.source.format.fields]


def rename_advice(old_id: str, new_id: str) -> str:
    return (
        f"A table does not follow its file: {new_id} starts empty, and the table {old_id} is left behind. To keep the "
        f"data, run dsp rename {old_id} {new_id} where the tables are, while the file has its old name."
    )


def full_pull_warning(dataset: DatasetSpec) -> str:
    text = "The source's settings have changed, so the next load pulls all of its rows."
    if dataset.config.load_mode.updates_rows and dataset.config.removes_deleted_rows:
        return f"{text} It removes those that the source no longer gives."
    return f"{text} To remove those that it no longer gives: dsp refresh {dataset.id} --full"


# For a plan against a git ref, which cannot run a trial load


def predict_effects(old: DatasetSpec, new: DatasetSpec, changes: Sequence[SettingChange]) -> Iterator[Effect]:
    """What the next load would make of the changed settings, assuming that the table has rows."""
    before = old.config
    after = new.config
    yield from sensitivity_effects(before, after)
    if any(change.key == "storage" for change in changes):  # the table starts empty
        return
    if before.load_mode.keeps_history != after.load_mode.keeps_history:
        command = f"dsp {'drop' if after.is_derived else 'reload'} {new.id}"
        text = f"A table that was loaded in mode {before.mode} refuses loads in mode {after.mode} until: {command}"
        yield effect("mode", "blocks", text)
        return
    yield from _type_effects(before, after)
    yield from _constraint_effects(before, after)
    yield from _retention_effects(before, after)
    if isinstance(after.source, DerivedSource):
        yield from _rebuild_effects(after, after.source, changes)
    else:
        yield from _cursor_effects(old, new)
        yield from _reload_effects(before, new, changes)


def _type_effects(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    for name, column in after.columns.items():
        old_type = before.columns[name].type if name in before.columns else None
        if not column.type or column.type == old_type:
            continue
        change = (
            f"{name} changes from {old_type} to {column.type}" if old_type else f"{name} is declared as {column.type}"
        )
        if after.load_mode.replaces:
            yield effect("type", "informs", f"{change}: the next delivery replaces all rows.", name)
        else:
            text = f"{change}: loads fail unless every stored value survives that. {_TABLE_PLAN_SHOWS} whether they do."
            yield effect("type", "warns", text, name)


def _constraint_effects(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    stricter = []
    for name, column in after.columns.items():
        old_column = before.columns.get(name) or DeclaredColumn()
        if column.unique and not old_column.unique:
            stricter.append(f"columns.{name}.unique")
        if old_column.nullable and not column.nullable:
            stricter.append(f"columns.{name}.nullable")
        if column.max_length and (not old_column.max_length or column.max_length < old_column.max_length):
            stricter.append(f"columns.{name}.max_length")
    if after.load_mode.needs_key and (not before.load_mode.needs_key or before.key != after.key):
        stricter.append("load.key")
    old_checks = {(rule.description, rule.entry.severity) for rule in expand_checks(before.checks)}
    for rule in expand_checks(after.checks):
        if (rule.description, rule.entry.severity) not in old_checks:
            stricter.append(f"check {rule.name}")
    if stricter:
        text = f"Stored rows may break {', '.join(stricter)}. {_TABLE_PLAN_SHOWS} how many do."
        yield effect("constraint", "warns", text)


def _retention_effects(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    old = before.keep
    new = after.keep
    stricter = []
    if new.until_processed and not old.until_processed:
        stricter.append("keep.until_processed")
    if new.batches and (not old.batches or new.batches < old.batches):
        stricter.append("keep.batches")
    if new.age and (not old.age or new.age < old.age):
        stricter.append("keep.age")
    if stricter:
        text = f"Stored rows may be deleted by {', '.join(stricter)}. {_TABLE_PLAN_SHOWS} how many."
        yield effect("retention", "warns", text)


def _rebuild_effects(
    config: DatasetConfig, source: DerivedSource, changes: Sequence[SettingChange]
) -> Iterator[Effect]:
    """A derived dataset is rebuilt when its source, its code, its masking rule or a `prepare` step changes."""
    keys = [change.key for change in changes if change.key != "source.watch"]
    if not any(key.startswith(("source.", "masking.", CODE_PREFIX)) or key.endswith(".prepare") for key in keys):
        return
    if config.load_mode.replaces:
        yield effect("source", "informs", "Its next run rebuilds the table.")
    elif any(selection.rows == "new" for selection in source.selections.values()):
        text = f"Its next run rebuilds the table, or is refused if that would lose rows. {_TABLE_PLAN_SHOWS} which."
        yield effect("source", "warns", text)


def _cursor_effects(old: DatasetSpec, new: DatasetSpec) -> Iterator[Effect]:
    """A stored cursor becomes invalid when the source selects other rows, or its connection points elsewhere."""
    old_source = old.config.source
    new_source = new.config.source
    if not isinstance(old_source, PulledSource) or not isinstance(new_source, PulledSource):
        return
    if not new_source.is_incremental or old.config.load_mode.replaces or new.config.load_mode.replaces:
        return
    old_connection = old.project.connection(old_source.connection)
    new_connection = new.project.connection(new_source.connection)
    old_origin = origin_fingerprint(old_connection, new.project.root)
    new_origin = origin_fingerprint(new_connection, new.project.root)
    old_scope = pull_scope_fingerprint(old_source, old_connection)
    new_scope = pull_scope_fingerprint(new_source, new_connection)
    if old_scope == new_scope and not fingerprints_differ(old_origin, new_origin):
        return
    if new.config.load_mode.needs_key:
        yield effect("source", "warns", full_pull_warning(new))
    else:
        text = "The source's settings have changed, so its cursor may have passed rows. Pulls are refused until:"
        yield effect("source", "blocks", f"{text} dsp refresh {new.id} --full")


def _reload_effects(before: DatasetConfig, dataset: DatasetSpec, changes: Sequence[SettingChange]) -> Iterator[Effect]:
    after = dataset.config
    command = f"dsp reload {dataset.id}"
    if not after.load_mode.replaces:
        for name in compared_columns(after):
            if not only_adds_steps(before.preparation.get(name, ()), after.preparation.get(name, ())):
                text = f"Stored values of {name} were prepared differently, so loads are refused until: {command}"
                yield effect("reload", "blocks", text, name)
    if keys := changed_read_settings(before, after, changes):
        text = f"Stored rows were read with other settings ({', '.join(keys)}). To read them again: {command}"
        yield effect("reload", "warns", text)


def grant_effects(before: GrantsConfig, after: GrantsConfig) -> Iterator[Effect]:
    """The entries that grants.yaml gains and loses. A change that widens access is a warning, for the reviewer."""
    old_entries = _entries_by_meaning(before)
    new_entries = _entries_by_meaning(after)
    level: EffectLevel
    for meaning, entry in new_entries.items():
        if meaning not in old_entries:
            level = "informs" if isinstance(entry, PublishingBan) else "warns"
            yield effect("grant", level, f"Added: {meaning}. Reason: {entry.reason}")
    for meaning, entry in old_entries.items():
        if meaning not in new_entries:
            level = "warns" if isinstance(entry, PublishingBan) else "informs"
            yield effect("grant", level, f"Removed: {meaning}.")


def _entries_by_meaning(grants: GrantsConfig) -> dict[str, GrantsEntry]:
    return {meaning: entry for _, entries in grants for entry in entries for meaning in _meanings(entry)}


def _meanings(entry: GrantsEntry) -> list[str]:
    """What an entry allows or bans, in words. Entries are compared by these, so a new reason alone is no change."""
    match entry:
        case Grant():
            target = f"dataset {entry.dataset}" if entry.dataset else f"connection {entry.connection}"
            return [f"space {entry.space} may use {target}"]
        case SensitivityOverride():
            return [f"for {entry.dataset}, {origin} counts as {entry.to}" for origin in entry.from_]
        case SinkGrant():
            return [f"{entry.dataset} may be pushed into connection {entry.connection}"]
        case PublishingBan():
            return [f"space {entry.space} may not publish through {channel}" for channel in entry.through]
        case RoleGrant():
            return entry.meanings()
    return [entry.model_dump_json(by_alias=True, exclude=set(GrantsEntry.model_fields))]
