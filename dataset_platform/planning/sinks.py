"""What a plan says of the sinks that could overwrite somebody else's table."""

from collections.abc import Iterator, Sequence

from dataset_platform.config.project import DatasetSpec
from dataset_platform.delivery.sinks.overwrite import OverwriteNote
from dataset_platform.planning.plan import Effect, SettingChange, effect


def sink_effect(note: OverwriteNote) -> Effect:
    return effect("sink", "blocks" if note.is_refused else "informs", note.text)


def changed_sinks(dataset: DatasetSpec, changed: Sequence[SettingChange]) -> Iterator[str]:
    """The names of those whose own settings, or whose connection's, are among the changed ones."""
    for name, sink in dataset.config.sinks.items():
        prefixes = (f"sinks.{name}.", f"connections.{sink.connection}.")
        if any(setting.key.startswith(prefixes) for setting in changed):
            yield name
