"""Puts the reading of sensitive and restricted rows on the audit trail."""

from collections.abc import Sequence
from typing import Literal

from dataset_platform.config.project import Declaration
from dataset_platform.store.audit import event_of, record
from dataset_platform.store.report import Trigger


def audit_read(
    action: Literal["query", "show"], datasets: Sequence[Declaration], by: Trigger, command: str | None = None
) -> None:
    """Call it before any row is read: it raises if the event cannot be written.

    The event names the datasets that are not internal. It never holds SQL, whose text may quote values.
    """
    guarded = [dataset for dataset in datasets if dataset.config.sensitivity != "internal"]
    if guarded:
        ids = [dataset.id for dataset in guarded]
        record(guarded[0].project.lake, event_of(action, ids, by, command=command))
