"""Files a report for a run that failed without leaving one, and tells which failures Dagster will retry."""

import time
from datetime import UTC, datetime
from itertools import takewhile

import dagster as dg

from dataset_platform.alerts.reconcile import MAX_ALERT_AGE, RetryStatus, alerts_enabled_at, table_folder
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.orchestration.isolation import ErrorCollector
from dataset_platform.orchestration.runs import PLACE_TAG, load_step_name, trigger_of
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore
from dataset_platform.store.workspace import Workspace

MAX_FAILURES_PER_TICK = 50
WILL_RETRY_TAG = "dagster/will_retry"
TAG_SECONDS = 60
"""Dagster tags a run just after it has marked it as failed."""
_FAILED = "The Dagster run failed before its load could report. Nothing was loaded."


def retry_status(report: Report, instance: dg.DagsterInstance) -> RetryStatus:
    run_id = report.started_by.dagster_run
    record = instance.get_run_record_by_id(run_id) if run_id and report.status == "failure" else None
    return _fate(record, instance) if record else "final"


def report_failed_runs(
    project: ProjectConfig, ids: list[str], instance: dg.DagsterInstance, cursor: str | None, errors: ErrorCollector
) -> str | None:
    """The new cursor, which is the latest failure that was dealt with."""
    recent = dg.RunStatusChangeRecordsFilter(
        dg.DagsterEventType.RUN_FAILURE,
        after_storage_id=int(cursor) if cursor else None,
        after_timestamp=time.time() - MAX_ALERT_AGE.total_seconds() if cursor else alerts_enabled_at(project),
    )
    for failure in instance.fetch_run_status_changes(recent, MAX_FAILURES_PER_TICK, ascending=True).records:
        record = instance.get_run_record_by_id(failure.run_id)
        fate = _fate(record, instance) if record else None
        if fate == "unknown_yet":
            break
        if record and fate == "final":
            for dataset_id in _unfinished(record.dagster_run, ids, instance):
                with errors.isolating(f"{dataset_id}: run {failure.run_id} got no report"):
                    _file(project, dataset_id, record, failure.event_log_entry, instance)
        cursor = str(failure.storage_id)
    return cursor


def _fate(record: dg.RunRecord, instance: dg.DagsterInstance) -> RetryStatus:
    run = record.dagster_run
    if not instance.run_retries_enabled:
        return "final"
    is_untagged = run.is_failure and WILL_RETRY_TAG not in run.tags
    if not run.is_finished or (is_untagged and time.time() - (record.end_time or 0) < TAG_SECONDS):
        return "unknown_yet"
    return "will_retry" if run.tags.get(WILL_RETRY_TAG) == "true" else "final"


def _unfinished(run: dg.DagsterRun, ids: list[str], instance: dg.DagsterInstance) -> list[str]:
    """The datasets whose load failed or was cut off. One that only waited for a failed step is not to blame."""
    events = instance.all_logs(run.run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    planned = {event.get_dagster_event().step_key for event in events}
    ends = {step.step_key: step.status and step.status.value for step in instance.get_run_step_stats(run.run_id)}
    broken = {step for step, end in ends.items() if end not in ("SUCCESS", "SKIPPED")}
    blamed = planned & broken if broken else planned - ends.keys()
    return [dataset_id for dataset_id in ids if load_step_name(dataset_id) in blamed]


def _file(
    project: ProjectConfig,
    dataset_id: str,
    record: dg.RunRecord,
    failure: dg.EventLogEntry,
    instance: dg.DagsterInstance,
) -> None:
    folder, run = table_folder(project, dataset_id), record.dagster_run
    history, ended_at = ReportStore(folder), datetime.fromtimestamp(failure.timestamp, UTC)
    history.recover()
    created_at = record.create_timestamp.replace(tzinfo=record.create_timestamp.tzinfo or UTC)
    for report in takewhile(lambda each: each.started_at >= created_at.replace(microsecond=0), history.reports()):
        # A load that was cancelled in a failed run was not cancelled by a person: it ran out of time, or was evicted.
        is_later_load = report.action == "load" and report.started_at > ended_at
        is_own = report.started_by.dagster_run == run.run_id
        if (is_own or is_later_load) and report.status not in ("cancelled", "running"):
            return
    try:
        mode: str = project.dataset(dataset_id).config.mode
        said = " ".join(_words_of(run, dataset_id, failure, instance).split())[:400]
        cause = Message(message=_FAILED + f" Dagster said: {said}" * bool(said), without_values=_FAILED)
    except InvalidConfig as mistakes:
        mode, cause = "unknown", Message.plain(f"The dataset's YAML is wrong. Nothing was loaded. {mistakes}")
    report = Report(dataset=dataset_id, status="failure", started_by=trigger_of(run), mode=mode, config={})
    report.errors, report.finished_at = [cause], report.started_at
    report.is_refresh = run.tags.get(PLACE_TAG) != "dropzone"
    workspace = Workspace(folder, report.id)
    try:
        workspace.open(report.to_bytes())
        history.save(report, workspace)
    finally:
        workspace.release()
    history.mark_published(report.id)  # the run itself is on the asset's page


def _words_of(run: dg.DagsterRun, dataset_id: str, failure: dg.EventLogEntry, instance: dg.DagsterInstance) -> str:
    for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        if entry.step_key == load_step_name(dataset_id) and (
            error := entry.get_dagster_event().step_failure_data.error
        ):
            return (error.cause or error).message
    return failure.get_dagster_event().message or ""
