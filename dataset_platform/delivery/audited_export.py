"""Puts an export, by `dsp` or from Python, on the audit trail."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from dataset_platform.config.project import DatasetSpec
from dataset_platform.delivery.extract import Extract
from dataset_platform.store.audit import AuditWriteError, audit_event, audit_scope
from dataset_platform.store.report import Trigger


@contextmanager
def audited_export(
    dataset: DatasetSpec, rows: Extract, by: Trigger, file_format: str, rule: str | None
) -> Iterator[None]:
    """Whoever may only read the lake cannot write the trail. They may still export an internal dataset."""
    facts = {"format": file_format, "rule": rule}
    event = audit_event("export", dataset.id, by, rows=rows.row_count, columns=len(rows.columns), **facts)
    with ExitStack() as trail:
        try:
            trail.enter_context(audit_scope(dataset.project.lake, event))
        except AuditWriteError as error:
            if dataset.config.sensitivity != "internal":
                raise
            logging.getLogger(__name__).warning("%s This export is not recorded.", error)
        yield
