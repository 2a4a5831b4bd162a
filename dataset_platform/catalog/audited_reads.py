"""Records reads of sensitive and restricted datasets on the audit trail."""

from collections.abc import Sequence
from typing import Literal

from dataset_platform.config.project import DatasetSpec
from dataset_platform.store.audit import audit_event, record_audit_event
from dataset_platform.store.reports.report import Trigger


def audit_read(
    action: Literal["query", "show"], datasets: Sequence[DatasetSpec], trigger: Trigger, command: str | None = None
) -> None:
    """Call it before any row is read: it raises if the event cannot be written.

    The event names the datasets that are not internal. It never holds SQL, whose text may quote values.
    """
    audited = [dataset for dataset in datasets if dataset.config.sensitivity != "internal"]
    if audited:
        ids = [dataset.id for dataset in audited]
        record_audit_event(audited[0].project.lake, audit_event(action, ids, trigger, command=command))
