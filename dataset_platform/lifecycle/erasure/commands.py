"""The operations on one dataset's erasures: start one, finish those that are open, or dismiss them."""

from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.change import ChangePlan
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria
from dataset_platform.lifecycle.erasure.records import ErasureRecord, open_erasures
from dataset_platform.lifecycle.erasure.run import ErasureRun
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sinks.erasure_queue import ErasureQueue
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.reports.report import Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import writer_lock


def erase(
    dataset: DatasetSpec, request: LoadRequest, criteria: ErasureCriteria, plan: ChangePlan | None = None
) -> Report:
    """Erases the matching rows. With a `plan`, it fails if the table has changed since."""
    report = ErasureRun(dataset, request, criteria).run(plan)
    for upstream in dataset.upstream:  # an erasure there may have been waiting for this one
        if any(dataset.id in record.seen_in for record in open_erasures(upstream.table_folder)):
            finish_erasures(upstream, request)
    return report


def finish_erasures(dataset: DatasetSpec, request: LoadRequest) -> list[Report]:
    """Resumes the open erasures that started in this dataset. Each leaves a report."""
    records = [record for record in open_erasures(dataset.table_folder) if _can_resume(dataset.table_folder, record)]
    return [ErasureRun(dataset, request, record=record).run() for record in records]


def _can_resume(table_folder: StoragePath, record: ErasureRecord) -> bool:
    """An erasure that died before its first commit cannot resume, and is reset so that the user runs it again.

    That commit writes the blocklist, which needs the condition, and only the user has that.
    """
    can_resume = record.is_searched and record.has_hashes(table_folder)
    if record.awaited_report:
        reports = ReportStore(table_folder).reports()
        first_report = next((report for report in reports if report.id == record.awaited_report), None)
        if first_report and first_report.status == "running":
            return False
        has_committed = first_report is not None and first_report.version is not None
        can_resume = can_resume and has_committed
    if record.is_searched and not can_resume and record in open_erasures(table_folder):
        record.is_searched = False
        record.awaited_report = None
        record.save(table_folder)
    return can_resume


def refuse_drop_while_sinks_wait(table_folder: StoragePath) -> None:
    """Raises PlatformError if an erasure has yet to reach a sink. A drop would delete the hashes that it needs."""
    if entries := ErasureQueue(table_folder).entries():
        descriptions = " ".join(dict.fromkeys(entry.description for entry in entries))
        dataset_id = table_folder.name
        raise PlatformError(
            f"{descriptions} Take the step that dsp status {dataset_id} names before you drop it. "
            f"To leave those rows there: dsp erase {dataset_id} --dismiss"
        )


def describe_dismissal(dataset: DatasetSpec, erasure_id: str | None) -> str:
    """What `dismiss_erasures` would close. Raises ConfigError if there is nothing that can be dismissed."""
    records = _records_to_dismiss(dataset, erasure_id)
    lines = [problem for record in records for problem in record.problems(dataset.table_folder)]
    if erasure_id is None:
        lines += [entry.description for entry in ErasureQueue(dataset.table_folder).entries()]
    if not records and not lines:
        raise ConfigError(f"{dataset.id} has no open erasure.")
    return "\n".join(["This will close these problems without erasing anything more:", *dict.fromkeys(lines)])


def dismiss_erasures(dataset: DatasetSpec, request: LoadRequest, erasure_id: str | None) -> list[str]:
    """Closes one erasure unfinished, or without an id all, including those of sinks. Returns the closed ids."""
    describe_dismissal(dataset, erasure_id)  # raises before anything is put on the audit trail
    event = audit_event("erase", dataset.id, request.started_by, dismissed=erasure_id or "all")
    with audit_scope(dataset.project.lake, event), writer_lock(dataset.table_folder):
        records = _records_to_dismiss(dataset, erasure_id)
        for record in records:
            record.delete(dataset.table_folder)
        if erasure_id is None:
            queue = ErasureQueue(dataset.table_folder)
            for entry in queue.entries():
                queue.remove(entry)
    return [record.id for record in records]


def _records_to_dismiss(dataset: DatasetSpec, erasure_id: str | None) -> list[ErasureRecord]:
    records = [record for record in open_erasures(dataset.table_folder) if erasure_id in (None, record.id)]
    if erasure_id and not records:
        raise ConfigError(f'{dataset.id} has no open erasure "{erasure_id}". dsp status lists those that are open.')
    for record in records:
        if record.is_searched and record.has_work_left:
            raise ConfigError(f"Erasure {record.id} can still be finished. Run: dsp maintain {dataset.id}")
    return records
