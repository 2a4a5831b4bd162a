"""Runs that end without a report: fails those whose process is gone, and writes the report of those that failed.

Dagster's default launcher cannot tell that a process is gone, as after a reboot. Such a run would hold its dataset's
pool and keep the sensors waiting.
"""

import time
from datetime import UTC, datetime

import dagster as dg

from dataset_platform import api
from dataset_platform.alerts.state import MAX_ALERT_AGE, RetryStatus, alerts_enabled_at
from dataset_platform.config.project import InvalidConfig, ProjectConfig
from dataset_platform.orchestration.isolation import isolating
from dataset_platform.orchestration.runs import (
    PLACE_TAG,
    SINK_TAG,
    dataset_of_step,
    fail_run,
    load_step_name,
    runs_with_status,
    trigger_of,
)
from dataset_platform.orchestration.sensors.runner import SensorState, Tick, Visitor
from dataset_platform.orchestration.shared_runs import SHARED_TAG, datasets_of, earlier_attempts, standing_rejection
from dataset_platform.store.reports.report import Message, Report
from dataset_platform.store.reports.report_store import ReportStore

IDLE_TIMEOUT_SECONDS = 60
MAX_FAILURES_PER_TICK = 50
MAX_QUOTED_LENGTH = 400
WILL_RETRY_TAG = "dagster/will_retry"
TAG_DELAY_SECONDS = 60
"""Dagster sets that tag just after it has marked a run as failed. This is how long we wait for it."""
_FAILED = "The Dagster run failed before its load could report. Nothing was loaded."


def dead_run_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Fails each run that Dagster takes for running although nothing works on it."""
    # Our Celery launcher can tell a dead worker. Run monitoring asks it about every run but a starting one.
    worker_has_died = getattr(tick.instance.run_launcher, "worker_has_died", None)
    if worker_has_died:
        statuses = [dg.DagsterRunStatus.STARTING]
    else:
        statuses = [dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
    runs = {f"Run {run.run_id}": run for run in runs_with_status(tick.instance, statuses)}

    def visit(key: str, state: SensorState) -> SensorState:
        run = runs[key]
        if worker_has_died:
            if worker_has_died(run):
                fail_run(tick.instance, run, "The run's worker died before the run started.")
        elif _process_is_gone(tick, run, ids):
            fail_run(tick.instance, run, "The run's process is gone.")
        return state

    return Visitor("dead_runs", list(runs), visit)


def _process_is_gone(tick: Tick, run: dg.DagsterRun, ids: list[str]) -> bool:
    events = tick.instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    if not events or tick.now - events[0].timestamp < IDLE_TIMEOUT_SECONDS:
        return False
    steps = tick.instance.get_run_step_stats(run.run_id)
    dataset_ids = [dataset_of_step(step.step_key) or "" for step in steps if step.end_time is None]
    if not dataset_ids:
        dataset_ids = list(datasets_of(run, tick.instance)) or [run.tags.get(SINK_TAG, "").partition(".")[0]]
    if not set(dataset_ids) <= set(ids):  # it is busy with an asset that is not ours, which may well be alive
        return False
    return not any(_is_active(tick, dataset_id, run) for dataset_id in dataset_ids)


def _is_active(tick: Tick, dataset_id: str, run: dg.DagsterRun) -> bool:
    """Whether a load is running, which the run may be waiting for, or the run's own load has only just ended."""
    store = ReportStore(tick.project.lake / dataset_id)
    if store.is_running():
        return True
    for report in store.reports(20):
        if report.started_by.dagster_run == run.run_id:
            ended_at = report.finished_at
            return ended_at is not None and tick.now - ended_at.timestamp() < IDLE_TIMEOUT_SECONDS
    return False


def retry_status(report: Report, instance: dg.DagsterInstance) -> RetryStatus:
    """Whether Dagster will retry the run that wrote this report."""
    run_id = report.started_by.dagster_run
    record = instance.get_run_record_by_id(run_id) if run_id and report.status == "failure" else None
    if record is None:
        return "final"
    is_retried = instance.run_retries_retry_on_asset_or_op_failure and not report.rejected_files
    if SHARED_TAG in record.dagster_run.tags and report.finished_at and not is_retried:
        return "final"  # its alert need not wait for the other datasets of the run
    return _retry_status_of_run(record, instance)


def _retry_status_of_run(record: dg.RunRecord, instance: dg.DagsterInstance) -> RetryStatus:
    run = record.dagster_run
    if not instance.run_retries_enabled:
        return "final"
    is_untagged = run.is_failure and WILL_RETRY_TAG not in run.tags
    if not run.is_finished or (is_untagged and time.time() - (record.end_time or 0) < TAG_DELAY_SECONDS):
        return "unknown_yet"
    return "will_retry" if run.tags.get(WILL_RETRY_TAG) == "true" else "final"


def failed_run_visitor(tick: Tick, ids: list[str]) -> Visitor:
    """Follows Dagster's run failures in order. Its one state is the storage id of the last that it has handled."""

    def visit(_key: str, state: SensorState) -> SensorState:
        for failure in _failures_after(tick, state.fingerprint):
            record = tick.instance.get_run_record_by_id(failure.run_id)
            status = _retry_status_of_run(record, tick.instance) if record else None
            if status == "unknown_yet":
                break
            if record and status == "final":
                for dataset_id in _unfinished_datasets(tick.instance, record.dagster_run, ids):
                    with isolating(f"{dataset_id}: run {failure.run_id} got no report", tick.errors):
                        _write_missing_report(tick, dataset_id, record, failure.event_log_entry)
            state = SensorState(str(failure.storage_id))
        return state

    return Visitor("failed_runs", ["Failed runs"], visit)


def _failures_after(tick: Tick, storage_id: str) -> list[dg.EventLogRecord]:
    since = tick.now - MAX_ALERT_AGE.total_seconds() if storage_id else alerts_enabled_at(tick.project)
    recent = dg.RunStatusChangeRecordsFilter(
        dg.DagsterEventType.RUN_FAILURE,
        after_storage_id=int(storage_id) if storage_id else None,
        after_timestamp=since,
    )
    return list(tick.instance.fetch_run_status_changes(recent, MAX_FAILURES_PER_TICK, ascending=True).records)


def _unfinished_datasets(instance: dg.DagsterInstance, run: dg.DagsterRun, ids: list[str]) -> list[str]:
    """The datasets whose load failed or was cut off, but not those that only waited, or that another run takes over."""
    run_id = run.run_id
    events = instance.all_logs(run_id, of_type=dg.DagsterEventType.ASSET_MATERIALIZATION_PLANNED)
    planned = {event.get_dagster_event().step_key for event in events}
    steps = instance.get_run_step_stats(run_id)
    started = {step.step_key for step in steps}
    succeeded = {step.step_key for step in steps if step.status and step.status.value in ("SUCCESS", "SKIPPED")}
    failed = started - succeeded
    unfinished = planned & failed if failed or (started and SHARED_TAG in run.tags) else planned - started
    return [dataset_id for dataset_id in ids if load_step_name(dataset_id) in unfinished]


def _write_missing_report(tick: Tick, dataset_id: str, record: dg.RunRecord, failure: dg.EventLogEntry) -> None:
    table_folder = tick.project.lake / dataset_id
    store = ReportStore(table_folder)
    store.recover()
    run = record.dagster_run
    repeats_rejection = standing_rejection(earlier_attempts(table_folder, run, tick.instance)) is not None
    if not repeats_rejection and not _is_already_reported(store, record, failure):
        dagster_error = _dagster_error(tick.instance, dataset_id, run, failure)
        api.automation.record_failed_run(tick.project, _failure_report(tick.project, dataset_id, run, dagster_error))


def _failure_report(project: ProjectConfig, dataset_id: str, run: dg.DagsterRun, dagster_error: str) -> Report:
    try:
        mode: str = project.dataset(dataset_id).config.mode
    except InvalidConfig as mistakes:
        mode = "unknown"
        cause = Message.plain(f"The dataset's YAML is wrong. Nothing was loaded. {mistakes}")
    else:
        detail = " ".join(dagster_error.split())[:MAX_QUOTED_LENGTH]
        cause = Message(message=f"{_FAILED} Dagster said: {detail}" if detail else _FAILED, without_values=_FAILED)
    report = Report(dataset=dataset_id, status="failure", started_by=trigger_of(run, dataset_id), mode=mode, config={})
    report.errors = [cause]
    report.finished_at = report.started_at
    report.is_refresh = run.tags.get(PLACE_TAG) != "dropzone"
    return report


def _dagster_error(instance: dg.DagsterInstance, dataset_id: str, run: dg.DagsterRun, failure: dg.EventLogEntry) -> str:
    """The error of the dataset's step or, without one, that of the run."""
    for entry in instance.all_logs(run.run_id, of_type=dg.DagsterEventType.STEP_FAILURE):
        error = entry.get_dagster_event().step_failure_data.error
        if error and entry.step_key == load_step_name(dataset_id):
            return (error.cause or error).message
    return failure.get_dagster_event().message or ""


def _is_already_reported(store: ReportStore, record: dg.RunRecord, failure: dg.EventLogEntry) -> bool:
    """Whether the run has left a final report, or a later load has made one needless.

    A load that was cancelled in a failed run does not count. No person cancelled it: it timed out, or was evicted.
    """
    created_at = record.create_timestamp.replace(microsecond=0, tzinfo=record.create_timestamp.tzinfo or UTC)
    failed_at = datetime.fromtimestamp(failure.timestamp, UTC)
    for report in store.reports():
        if report.started_at < created_at:
            break
        is_from_run = report.started_by.dagster_run == record.dagster_run.run_id
        is_later_load = report.action == "load" and report.started_at > failed_at
        if (is_from_run or is_later_load) and report.status not in ("cancelled", "running"):
            return True
    return False
