"""An erasure in one dataset with all that follows from it, as `dsp`, Python and Dagster run it.

lifecycle/erasure/run.py does the work in the lake. This module adds the sinks, and finishes erasures that are open.
"""

from dataclasses import replace

from dataset_platform.alerts.after_load import alert_after
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle import maintenance
from dataset_platform.lifecycle.change import ChangeContext, ChangePlan, apply_change
from dataset_platform.lifecycle.erasure.criteria import ErasureCriteria
from dataset_platform.lifecycle.erasure.records import (
    ErasureRecord,
    delete_unused_hashes,
    open_erasure_problems,
    open_erasures,
)
from dataset_platform.lifecycle.erasure.run import ErasureRun, can_be_continued
from dataset_platform.lifecycle.erasure.sink_erasure import SinkErasure, dismiss_sink_erasures, retry_sink_erasures
from dataset_platform.loading.request import LoadRequest
from dataset_platform.sinks.erasure_queue import ErasureQueue
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.workspace import writer_lock


def new_erasure(dataset: DatasetSpec, request: LoadRequest, criteria: ErasureCriteria) -> ErasureRun:
    return ErasureRun(dataset, request, SinkErasure, criteria)


def erase(
    dataset: DatasetSpec, request: LoadRequest, criteria: ErasureCriteria, planned: ChangePlan | None = None
) -> Report:
    """With a plan, only if the table is still as the plan found it."""
    report = new_erasure(dataset, request, criteria).run(planned)
    for source in dataset.upstream:  # this may be the step that one of their erasures was waiting for
        if any(dataset.id in record.seen_in for record in open_erasures(source.table_folder)):
            finish_erasures(source, request)
    alert_after(dataset)
    return report


def finish_erasures(dataset: DatasetSpec, request: LoadRequest) -> list[Report]:
    """Continues the open erasures that started in this dataset. Each leaves a report."""
    records = [record for record in open_erasures(dataset.table_folder) if can_be_continued(dataset, record)]
    return [continue_erasure(dataset, request, record) for record in records]


def continue_erasure(dataset: DatasetSpec, request: LoadRequest, record: ErasureRecord) -> Report:
    return ErasureRun(dataset, request, SinkErasure, record=record).run()


def maintain(dataset: DatasetSpec, request: LoadRequest) -> Report:
    """Maintenance, after finishing the dataset's erasures. It fails for as long as one of them stays open."""
    reports = finish_erasures(dataset, request)
    results = retry_sink_erasures(dataset, request)
    notes = [f"Finished an erasure: see dsp history {dataset.id} {report.id}" for report in reports if report.ok]
    notes += [result.message for result in results if result.state != "open"]
    change = maintenance.maintenance_change()

    def afterwards(context: ChangeContext) -> None:
        context.report.notes += map(Message.plain, notes)
        if change.after_commit:
            change.after_commit(context)
        delete_unused_hashes(dataset.table_folder)
        problems = [problem.message for problem in open_erasure_problems(dataset.table_folder)]
        if problems:
            problems[:0] = [error.without_values for report in reports for error in report.errors]
        problems += [result.message for result in results if result.state == "open"]
        if problems:
            context.report.status = "failure"
            context.report.errors += map(Message.plain, dict.fromkeys(problems))

    return apply_change(dataset, request, replace(change, after_commit=afterwards))


def refuse_drop_while_sinks_wait(table_folder: StoragePath) -> None:
    """A drop would delete the hashes by which the erased rows are found in the sinks."""
    if entries := ErasureQueue(table_folder).entries():
        name = table_folder.name
        raise PlatformError(
            f"{' '.join(dict.fromkeys(entry.description for entry in entries))} Take the step that dsp status {name} "
            f"names before you drop it. To leave those rows there: dsp erase {name} --dismiss"
        )


def describe_dismissal(dataset: DatasetSpec, erasure_id: str | None) -> str:
    """Raises ConfigError unless that erasure, or without an id every open one, can be dismissed."""
    ids = [record.id for record in _to_dismiss(dataset, erasure_id)]
    lines = [each.message for each in open_erasure_problems(dataset.table_folder) if each.erasure_id in ids]
    if erasure_id is None:
        lines += [entry.description for entry in ErasureQueue(dataset.table_folder).entries()]
    if not ids and not lines:
        raise ConfigError(f"{dataset.id} has no open erasure.")
    return "\n".join(["This will close these problems without erasing anything more:", *dict.fromkeys(lines)])


def dismiss_erasures(dataset: DatasetSpec, request: LoadRequest, erasure_id: str | None) -> list[str]:
    """Closes open erasures on the user's word, which the audit trail records. Returns their ids."""
    describe_dismissal(dataset, erasure_id)
    event = audit_event("erase", dataset.id, request.started_by, dismissed=erasure_id or "all")
    with audit_scope(dataset.project.lake, event), writer_lock(dataset.table_folder):
        records = _to_dismiss(dataset, erasure_id)
        for record in records:
            record.delete(dataset.table_folder)
        if erasure_id is None:
            dismiss_sink_erasures(dataset)
    alert_after(dataset)
    return [record.id for record in records]


def _to_dismiss(dataset: DatasetSpec, erasure_id: str | None) -> list[ErasureRecord]:
    records = [record for record in open_erasures(dataset.table_folder) if erasure_id in (None, record.id)]
    if erasure_id and not records:
        raise ConfigError(f'{dataset.id} has no open erasure "{erasure_id}". dsp status lists those that are open.')
    for record in records:
        if record.is_searched and (record.pending or not record.is_run_complete):
            raise ConfigError(f"Erasure {record.id} can still be finished. Run: dsp maintain {dataset.id}")
    return records
