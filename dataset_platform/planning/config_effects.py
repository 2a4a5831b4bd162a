"""What follows from the YAML alone, whatever it is compared with.

What a plan says of the sinks that could overwrite somebody else's table.

The entries that grants.yaml gains and loses. One that opens something is a warning, for its reviewer.
"""

import re
import typing
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.models.fields import Sensitivity
from dataset_platform.config.models.grants import (
    Grant,
    GrantsConfig,
    GrantsEntry,
    PublishingBan,
    SensitivityOverride,
    SinkGrant,
)
from dataset_platform.config.project import DatasetSpec
from dataset_platform.planning.plan import DatasetChanges, Effect, EffectLevel, SettingChange, effect
from dataset_platform.sinks.planning import OverwriteNote

_READING = re.compile(r"source\.(?:format\..+|add_columns)|columns\.\w+\.(?:from|prepare|format|locale|default)")


def changed_read_settings(before: DatasetConfig, after: DatasetConfig, changed: Iterable[SettingChange]) -> list[str]:
    """The keys by which a file that is loaded already would now give other rows."""
    keys = [each.key for each in changed if _READING.fullmatch(each.key)]
    places = [[(f.header, f.start, f.end, f.kind) for f in each.source.format.fields] for each in (before, after)]
    layout = ["source.format.layout"] * (places[0] != places[1])
    return [key for key in keys if key not in ("source.format.fields", "source.format.layout")] + layout


def missing_trigger_effects(dataset: DatasetSpec) -> Iterator[Effect]:
    config = dataset.config
    if config.schedule or config.watches_connection or (config.takes_files and not config.source.connection):
        return
    if config.watches_inputs and (dataset.inputs or getattr(config.source, "assets", ())):
        return
    reason = "it has no schedule"
    if config.takes_files or config.is_derived:
        reason += ", and source.watch is false" if getattr(config.source, "watch", None) is False else " and no input"
    yield effect("trigger", "warns", f"Nothing triggers its source: {reason}. Only dsp refresh {dataset.id} loads it.")


def sensitivity_effects(before: DatasetConfig, after: DatasetConfig) -> Iterator[Effect]:
    """Who may see its values. Both configs have the sensitivity that they inherit."""
    old, new = (typing.get_args(Sensitivity).index(each.sensitivity) for each in (before, after))
    if old != new:
        text = f"Its sensitivity {'falls' if new < old else 'rises'} from {before.sensitivity} to {after.sensitivity}."
        text += " Its values may then show in Dagster." * (after.sensitivity == "internal")
        yield effect("sensitivity", "warns" if new < old else "informs", text)
    if before.visibility != after.visibility:
        level: EffectLevel = "informs" if after.visibility == "space" else "warns"
        yield effect(
            "sensitivity", level, f"It becomes visible to {'only its' if level == 'informs' else 'every'} space."
        )
    if after.show_values and not before.show_values:
        yield effect("sensitivity", "warns", "Dagster will show its values, to anyone and for good.")
    for name in sorted(before.personal_columns - after.personal_columns):
        yield effect("sensitivity", "warns", f"Column {name} is no longer declared personal.", name)


def add_downstream(changes: Sequence[DatasetChanges], datasets: Iterable[DatasetSpec]) -> None:
    """Those built from a dataset, however indirectly, and those whose checks refer to one of these."""
    readers, referrers = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for dataset in datasets:
        for name in dataset.config.selections:
            readers[name].add(dataset.id)
        for check in dataset.config.checks:
            referrers[check.referenced_dataset.lower()].add(dataset.id)
    for each in (each for each in changes if each.status != "unchanged"):
        built = [each.id]
        for name in built:
            built += readers[name.lower()].difference(built)
        each.downstream = sorted(set(built).union(*(referrers[name.lower()] for name in built)) - {each.id})


def rename_advice(old: str, new: str) -> str:
    return (
        f"A table does not follow its file: {new} starts empty, and the table {old} is left behind. To keep the data, "
        f"run dsp rename {old} {new} where the tables are, while the file has its old name."
    )


def full_pull_warning(dataset: DatasetSpec) -> str:
    return (
        "The source's settings have changed, so the next load pulls all of its rows. "
        f"To remove those that it no longer gives: dsp refresh {dataset.id} --full"
    )


def sink_effect(note: OverwriteNote) -> Effect:
    return effect("sink", "blocks" if note.is_refused else "informs", note.text)


def changed_sinks(dataset: DatasetSpec, changed: Sequence[SettingChange]) -> Iterator[str]:
    """The names of those whose own settings, or whose connection's, are among the changed ones."""
    for name, sink in dataset.config.sinks.items():
        prefixes = (f"sinks.{name}.", f"connections.{sink.connection}.")
        if any(setting.key.startswith(prefixes) for setting in changed):
            yield name


def grant_effects(before: GrantsConfig, after: GrantsConfig) -> Iterator[Effect]:
    old, new = (
        {text: entry for _, entries in each for entry in entries for text in _meanings(entry)}
        for each in (before, after)
    )
    for text, entry in new.items():
        if text not in old:
            opens = not isinstance(entry, PublishingBan)
            yield effect("grant", "warns" if opens else "informs", f"Added: {text}. Reason: {entry.reason}")
    for text, entry in old.items():
        if text not in new:
            yield effect("grant", "warns" if isinstance(entry, PublishingBan) else "informs", f"Removed: {text}.")


def _meanings(entry: GrantsEntry) -> list[str]:
    match entry:
        case Grant():
            what = f"dataset {entry.dataset}" if entry.dataset else f"connection {entry.connection}"
            return [f"space {entry.space} may use {what}"]
        case SensitivityOverride():
            return [f"for {entry.dataset}, {origin} counts as {entry.to}" for origin in entry.from_]
        case SinkGrant():
            return [f"{entry.dataset} may be pushed into connection {entry.connection}"]
        case PublishingBan():
            return [f"space {entry.space} may not publish through {outlet}" for outlet in entry.through]
    return [entry.model_dump_json(by_alias=True, exclude=set(GrantsEntry.model_fields))]
