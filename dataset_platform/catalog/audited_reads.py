"""Puts the reading of sensitive and restricted rows on the audit trail."""

from collections.abc import Sequence
from typing import Literal

from dataset_platform.config.project import DatasetSpec
from dataset_platform.store.audit import audit_event, record_audit_event
from dataset_platform.store.reports.report import Trigger


def audit_read(
    action: Literal["query", "show"], datasets: Sequence[DatasetSpec], by: Trigger, command: str | None = None
) -> None:
    """Call it before any row is read: it raises if the event cannot be written.

    The event names the datasets that are not internal. It never holds SQL, whose text may quote values.
    """
    guarded = [dataset for dataset in datasets if dataset.config.sensitivity != "internal"]
    if guarded:
        ids = [dataset.id for dataset in guarded]
        record_audit_event(guarded[0].project.lake, audit_event(action, ids, by, command=command))
