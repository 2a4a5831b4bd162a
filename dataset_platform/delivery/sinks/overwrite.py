"""When a sink may overwrite a table that it did not create, for a push and for `dsp plan`."""

from dataclasses import dataclass

from dataset_platform.config.project import DatasetSpec
from dataset_platform.delivery.sinks.state import read_sink_state
from dataset_platform.delivery.sinks.target import SinkTarget
from dataset_platform.errors import PlatformError

_ACTS = {
    "replace": "replace its rows",
    "merge": "overwrite its rows that have the dataset's keys",
    "update": "overwrite its rows that have the dataset's keys",
    "append": "empty it",
}


@dataclass(frozen=True)
class OverwriteNote:
    sink: str
    text: str
    is_refused: bool
    """Whether the next push is known to fail for want of `allow_overwrite`."""


def check_may_overwrite(target: SinkTarget, *, full: bool) -> None:
    """Refuses a push to a table that the sink did not create, unless it only appends or the connection allows it."""
    if target.may_overwrite or (target.sink.mode == "append" and not full):
        return
    raise PlatformError(
        f"This sink did not create {target.display_name}, so it does not {_ACTS[target.sink.mode]}. {_fix(target)}"
    )


def overwrite_notes(dataset: DatasetSpec, *, reads_storage: bool = True) -> list[OverwriteNote]:
    """What a plan says of the sinks that could overwrite somebody else's table. It asks no database."""
    targets = [SinkTarget(dataset, name) for name, sink in dataset.config.sinks.items() if sink.mode != "append"]
    notes = (_note(target, read_sink_state(target).is_ours if reads_storage else None) for target in targets)
    return [note for note in notes if note]


def _note(target: SinkTarget, is_ours: bool | None) -> OverwriteNote | None:
    if is_ours:
        return None
    name, act = target.name, _ACTS[target.sink.mode]
    is_foreign = is_ours is False or target.sink.mode == "update"  # an update creates no table
    if is_foreign:
        start = f"Sink {name} did not create {target.display_name}, so"
    else:
        start = f"If {target.display_name} exists and sink {name} did not create it,"
    if target.may_overwrite:
        return OverwriteNote(name, f"{start} a push will {act} without a backup, as {_setting(target)} allows.", False)
    return OverwriteNote(name, f"{start} a push is refused: it would {act}. {_fix(target)}", is_foreign)


def _setting(target: SinkTarget) -> str:
    return f"connections.{target.sink.connection}.allow_overwrite"


def _fix(target: SinkTarget) -> str:
    return f"Change {target.setting('table')}, or set {_setting(target)}: true."
