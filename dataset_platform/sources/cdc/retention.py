"""How much log the slots keep at their servers, and freeing it. Drivers are imported only if the lake has a slot."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from dataset_platform.config.models.connections.databases import SqlConnection
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import PlatformError, describe_error
from dataset_platform.sources.cdc.records import (
    SUBSCRIBER_FILE,
    SlotRecord,
    read_subscriber,
    slot_records,
    subscribers_of,
)
from dataset_platform.store.ledger.state import LogPosition

MEGABYTE = 2**20


@dataclass(frozen=True)
class SlotStatus:
    """A replication slot, as `dsp status` shows it."""

    connection: str
    slot: str
    datasets: list[str]
    """Those that use it. The first is the furthest behind."""
    retained_bytes: int | None
    """None if the slot is gone or lost, or the server cannot be asked."""
    max_retained_bytes: int | None
    message: str
    other_slots: dict[str, int]
    """The bytes that the slots of other lakes retain in the same database. A deleted lake leaves its slot behind."""

    def is_too_much(self, retained_bytes: int | None) -> bool:
        return self.max_retained_bytes is not None and (retained_bytes or 0) > self.max_retained_bytes


def datasets_by_lag(project: ProjectConfig, record: SlotRecord) -> list[str]:
    """The datasets that use the slot, the furthest behind first."""
    subscribers = subscribers_of(project, record)
    return sorted(subscribers, key=lambda dataset_id: (subscribers[dataset_id].lsn or math.inf, dataset_id))


def slot_status(project: ProjectConfig, record: SlotRecord) -> SlotStatus:
    """Asks the server, since the log grows most while nothing pulls."""
    from dataset_platform.sources.cdc.capture import measure_slots

    connection = project.platform.connections.get(record.connection)
    retained = None
    limit = None
    other_slots = {}
    if not isinstance(connection, SqlConnection) or not record.is_reachable(project):
        condition = "is at a server that the connection no longer leads to"
    else:
        limit = connection.max_retained_wal_mb * MEGABYTE
        try:
            states = measure_slots(project, record)
        except PlatformError as error:
            condition = f"cannot be measured. {describe_error(error).removesuffix('.')}"
        else:
            state = states.get(record.name)
            own = {other.name for other in slot_records(project)}
            other_slots = {name: other.retained_bytes for name, other in states.items() if name not in own}
            if state is None or state.is_lost:
                condition = "is missing or lost. The next refresh creates it, and compares all rows"
            else:
                retained = state.retained_bytes
                condition = f"retains {retained / MEGABYTE:,.1f} MB of WAL"
    message = f"Slot {record.name} of connection {record.connection} {condition}."
    datasets = datasets_by_lag(project, record)
    return SlotStatus(record.connection, record.name, datasets, retained, limit, message, other_slots)


def release_after_pull(dataset: DatasetSpec, committed: LogPosition | None) -> list[str]:
    """Free the log up to the position that a pull has just committed, if any. Returns notes for its report.

    A dataset that no longer follows the log leaves its slot.
    """
    project = dataset.project
    folder = dataset.table_folder
    try:
        subscriber = read_subscriber(folder)
        if subscriber is None:
            return []
        if not dataset.config.follows_change_log:
            (folder / SUBSCRIBER_FILE).unlink()
        elif committed:
            subscriber.model_copy(update={"lsn": committed.lsn}).save(folder)
        records = [
            record
            for record in slot_records(project)
            if record.name == subscriber.slot or not subscribers_of(project, record)
        ]
    except OSError as error:
        return [f"The replication slot was not advanced. {describe_error(error)}"]
    return release_slots(project, records)


def release_slots(project: ProjectConfig, records: Iterable[SlotRecord], dropped: Collection[int] = ()) -> list[str]:
    """Advance or drop each slot. Returns what could not be done; the next pull or maintenance tries it again."""
    notes = []
    for record in records:
        from dataset_platform.sources.cdc.capture import release_slot

        try:
            note = release_slot(project, record, dropped)
        except (PlatformError, OSError) as error:
            note = f"Slot {record.name} still retains WAL. {describe_error(error)} To try again, run: dsp maintain"
        if note:
            notes.append(note)
    return notes
