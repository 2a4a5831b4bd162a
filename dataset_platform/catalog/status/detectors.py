"""One detector per kind of problem. Each words the problem and its next step, without any cell value.

The first detectors read the summary of a dataset's reports. The others look at the current state of the table.
Every detector is a generator, so that `finder.py` can catch its errors.
"""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import polars as pl

from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.catalog.status.report_summary import NAMED_FILES, OpenFailure, ReportSummary, summarize_reports
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.freshness import DataAge, data_age
from dataset_platform.config.automations import Automation, automations_of
from dataset_platform.config.models.checks import CheckRule, expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.lifecycle.erasure.records import open_erasures
from dataset_platform.loading.quarantine import open_quarantined_rows
from dataset_platform.sinks.erasure_queue import ErasureQueue
from dataset_platform.sources.cdc.records import SlotRecord, drop_slot_sql, slot_records, subscribers_of
from dataset_platform.sources.cdc.retention import MEGABYTE, slot_status
from dataset_platform.sources.files.dropzone import rejected_with_blocked_rows
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import quarantine
from dataset_platform.store.external_changes import external_change_error, find_external_change
from dataset_platform.store.heartbeats import heartbeat_names, missed_tick
from dataset_platform.store.ledger.state import expand_batch_ranges
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report_store import (
    REPORTS_FOLDER,
    ReportStore,
    dismissal_key,
    read_dismissals,
    report_start_time,
)
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted, short_list

MAX_NAMED_FILES = 5
_READINGS = {"point": "a decimal point", "comma": "a decimal comma", "dmy": "the day first", "mdy": "the month first"}


def report_problems(dataset_id: str, config: DatasetConfig | None, table_folder: StoragePath) -> Iterator[Problem]:
    """The problems that the dataset's reports leave open. `config` is None while the YAML is invalid."""
    summary = summarize_reports(table_folder)
    yield from summary_problems(dataset_id, config, summary)
    for load_id in summary.damaged_reports:
        path = f"{dataset_id}/{REPORTS_FOLDER}/{load_id}.json"
        message = f"Report {load_id} is damaged, so its outcome is unknown."
        yield Problem(dataset_id, "unreadable", load_id, None, message, f"Restore or delete {path} in the storage.")


def summary_problems(dataset_id: str, config: DatasetConfig | None, summary: ReportSummary) -> Iterator[Problem]:
    """Failed loads, checks and pushes, and rejected files. A check or sink that has left the YAML has no problem."""
    yield from _load_problems(dataset_id, summary)
    yield from _check_problems(dataset_id, config, summary)
    yield from _push_problems(dataset_id, config, summary)


def _load_problems(dataset_id: str, summary: ReportSummary) -> Iterator[Problem]:
    if failure := summary.failed_refresh:
        step = f"Fix the cause, then run: dsp refresh {dataset_id}"
        yield _from_failure(dataset_id, "failed_load", None, failure, step)
    if failure := summary.failed_delivery:
        names = short_list(summary.undelivered_files, MAX_NAMED_FILES) or "the files or the backfill's range"
        step = f"Load {names} again, or run: dsp dismiss {dataset_id} --failed-load"
        yield _from_failure(dataset_id, "failed_load", NAMED_FILES, failure, step)
    for name, file in summary.rejected_files.items():
        dismiss = f"dsp dismiss {dataset_id} {_shell_argument(name)}"
        if file.is_name_reused:
            step = f"A later file of this name may hold other rows. Once the rejected rows have loaded, run: {dismiss}"
        else:
            step = f"Fix the file or the YAML and deliver the file again under its name, or run: {dismiss}"
        if len(file.hashes) > 1:
            step = f"{len(file.hashes):,} different files of this name were rejected. {step}"
        yield _from_failure(dataset_id, "rejected_file", name, file, step)


def _check_problems(dataset_id: str, config: DatasetConfig | None, summary: ReportSummary) -> Iterator[Problem]:
    """The stored table's freshness is left to `freshness_problems`, which evaluates it now."""
    kind_by_name = {rule.name: rule.kind for rule in expand_checks(config.checks)} if config else {}
    for name, failure in summary.failed_checks.items():
        kind = kind_by_name.get(name)
        if config and kind is None:
            continue
        if failure.fails_in_table and kind != "freshness":
            step = f"Fix the data or the check, then run: dsp check {dataset_id}"
            if kind == "max_change":
                step = f"Undo the load. If the change is right, run: dsp dismiss {dataset_id} --check {name}"
            yield _from_failure(dataset_id, "failing_check", name, failure, step)
        elif failure.kept_out:
            step = f"It kept data out. Deliver data that passes it, or run: dsp dismiss {dataset_id} --check {name}"
            yield _from_failure(dataset_id, "failing_check", name, failure, step)


def _push_problems(dataset_id: str, config: DatasetConfig | None, summary: ReportSummary) -> Iterator[Problem]:
    for sink, failure in summary.failed_pushes.items():
        if config is None or sink in config.sinks:
            step = f"Fix the cause, then run: dsp push {dataset_id} {sink}"
            yield _from_failure(dataset_id, "failed_push", sink, failure, step)


def _from_failure(
    dataset_id: str, kind: ProblemKind, subject: str | None, failure: OpenFailure, next_step: str
) -> Problem:
    return Problem(dataset_id, kind, subject, failure.since, "\n".join(failure.causes), next_step, failure.report)


def _shell_argument(name: str) -> str:
    """A file's name as it can be pasted into a shell."""
    return f"-- {shlex.quote(name)}" if name.startswith("-") else shlex.quote(name)


def damage_problems(dataset_id: str, snapshot: Snapshot) -> Iterator[Problem]:
    """Missing or truncated files. They are only listed, so damage inside a file of the right size is not found."""
    lost = _lost_files(snapshot)
    if lost and Snapshot(snapshot.folder).version == snapshot.version:  # or else a writer has replaced them meanwhile
        others = f" and {counted(len(lost) - 1, 'other file')}" if len(lost) > 1 else ""
        message = f"Its table is damaged. Missing or cut short: {lost[0]}{others}."
        step = "Restore the files from a copy of the storage."
        yield Problem(dataset_id, "unreadable", "files", None, message, step)


def quarantine_problems(dataset_id: str, config: DatasetConfig, snapshot: Snapshot) -> Iterator[Problem]:
    if not quarantine.quarantine_files(snapshot.folder):
        return
    totals = open_quarantined_rows(config, snapshot).select(
        rows=pl.struct(quarantine.QUARANTINE_ROW_KEY).n_unique(), first=pl.min("load_id"), last=pl.max("load_id")
    )
    row_count, first_load, last_load = totals.collect(engine="streaming").row(0)
    if row_count:
        since = report_start_time(first_load)
        message = f"{counted(row_count, 'row')} in quarantine."
        advice = "Load them corrected, or run" if config.key else "Load any that you correct, then run"
        step = f"See them with: dsp rejects {dataset_id}. {advice}: dsp dismiss {dataset_id} --rows"
        yield Problem(dataset_id, "quarantined_rows", None, since, message, step, report=last_load, count=row_count)


def misread_problems(dataset_id: str, snapshot: Snapshot) -> Iterator[Problem]:
    """Batches whose ambiguous values were read by an assumption that a later file has disproved."""
    state = snapshot.ledger.state
    disproving_loads = {assumption.disproved_by for assumption in state.assumptions if assumption.disproved_by}
    if not disproving_loads:
        return
    dismissals = read_dismissals(snapshot.folder)
    dismissed = [load for load in disproving_loads if dismissal_key("misread_batches", None, load) in dismissals]
    last_dismissed = max(dismissed, default="")
    file_names = dict(snapshot.ledger.live_entries().select("batch", "name").rows())
    lines = []
    load_ids = []
    for assumption in state.assumptions:
        batches = [batch for batch in expand_batch_ranges(assumption.batches) if batch in file_names]
        if batches and assumption.disproved_by and assumption.disproved_by > last_dismissed:
            names = short_list([f"batch {batch} ({file_names[batch]})" for batch in batches], MAX_NAMED_FILES)
            reading = _READINGS[assumption.convention]
            lines.append(
                f"Column {assumption.column} was assumed to have {reading} in {names}, but a later file disagrees."
            )
            load_ids.append(assumption.disproved_by)
    if lines:
        step = (
            f"Set source.format.locale, then run: dsp reload {dataset_id}. If the files differ in locale, leave those "
            f"batches out with --without, and load them corrected. If they are right, run: dsp dismiss {dataset_id} "
            "--misread"
        )
        since = report_start_time(min(load_ids))
        yield Problem(dataset_id, "misread_batches", None, since, "\n".join(lines), step, report=max(load_ids))


def freshness_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    for rule in expand_checks(dataset.config.checks):
        if rule.kind != "freshness":
            continue
        try:
            age = _stored_data_age(dataset, snapshot, rule)
        except CannotEvaluate as error:
            message = error.finding(rule).describe("The table", show_value=False)
            yield Problem(dataset.id, "failing_check", rule.name, None, message, "Fix the data or the check.")
            continue
        result = age.result()
        if not result.passed:
            # The newest value of a column is a cell value, and `since` would reveal it.
            since = None if rule.columns else datetime.fromtimestamp(age.stale_at, UTC)
            step = f"Find out why no newer data has come: dsp history {dataset.id}"
            yield Problem(dataset.id, "failing_check", rule.name, since, result.message.without_values, step)


def freshness_changes(dataset: DatasetSpec) -> Iterator[float]:
    """For each freshness check, when it will begin to fail or, if it fails, when its message will give another age."""
    for rule in expand_checks(dataset.config.checks):
        if rule.kind == "freshness":
            with suppress(CannotEvaluate):
                age = _stored_data_age(dataset, Snapshot(dataset.table_folder), rule)
                now = time.time()
                unit_seconds = 3600 if now - age.since >= 3600 else 60
                yield age.stale_at if now <= age.stale_at else now + unit_seconds - (now - age.since) % unit_seconds


def _stored_data_age(dataset: DatasetSpec, snapshot: Snapshot, rule: CheckRule) -> DataAge:
    pending = PendingCommit(snapshot, dataset.config, Workspace(dataset.table_folder, "unopened"))
    return data_age(rule, CheckContext(dataset, pending, pending.columns, None))


def staleness_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    """A derived dataset that follows a schedule, or is refreshed by hand, is behind its inputs by design."""
    if not dataset.config.is_derived:
        return
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    status = UpstreamStatus(dataset, snapshot)
    if message := status.stale_message:
        step = f"Run: dsp refresh {dataset.id} --full, or: dsp refresh {dataset.id} --force"
        yield Problem(dataset.id, "stale_dataset", None, None, message, step)
    elif dataset.config.watches_inputs and status.is_due({}):
        message = "Its inputs or its settings have changed since it was last built."
        step = f"Wait for Dagster, or run: dsp refresh {dataset.id}"
        yield Problem(dataset.id, "stale_dataset", None, None, message, step, is_pending=True)


def blocked_row_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    """A rejected file is the only copy of its other rows, so it is kept although it has rows of erased people."""
    if not snapshot.ledger.state.blocklist:
        return
    for path, report in rejected_with_blocked_rows(dataset.archive):
        message = f"The rejected file {path.name} has rows of erased people."
        step = (
            f"Fix it and deliver it again if you need its other rows, and delete {dataset.project.relative_path(path)}"
        )
        yield Problem(dataset.id, "unfinished_erasure", path.name, report.started_at, message, step, report.id)


def external_change_problems(dataset_id: str, snapshot: Snapshot) -> Iterator[Problem]:
    if change := find_external_change(snapshot):
        step = f"Restore the table, or keep the change with: dsp accept {dataset_id}"
        yield Problem(
            dataset_id, "external_change", None, change.at, str(external_change_error(change, dataset_id)), step
        )


def erasure_problems(dataset_id: str, table_folder: StoragePath, *, has_yaml: bool) -> Iterator[Problem]:
    """Open erasures. Those that wait for a sink are listed here only without valid YAML, else by `sinks.py`."""
    message = "An erasure is not finished."
    for record in open_erasures(table_folder):
        for step in record.problems(table_folder):
            yield Problem(dataset_id, "unfinished_erasure", record.id, record.started_at, message, step)
    if not has_yaml:
        step = f"Fix or restore the YAML of {dataset_id}, then run: dsp maintain {dataset_id}"
        for entry in ErasureQueue(table_folder).entries():
            yield Problem(dataset_id, "unfinished_erasure", entry.sink, entry.created_at, entry.description, step)


def automation_problems(project: ProjectConfig, now: datetime | None = None) -> Iterator[Problem]:
    """Schedules and sensors that once ran, are still declared, and have missed a tick. Sorted by name."""
    names = heartbeat_names(project.lake)
    declared = automations_of(project) if names else {}
    for automation in filter(None, map(declared.get, names)):
        yield from stopped_problems(project, automation, now)


def stopped_problems(project: ProjectConfig, automation: Automation, now: datetime | None = None) -> Iterator[Problem]:
    if missed := missed_tick(project.lake, automation, now or datetime.now(UTC)):
        last_tick_at, due_at = missed
        kind: ProblemKind = "stopped_schedule" if automation.cron else "stopped_sensor"
        message = (
            f"The {kind.removeprefix('stopped_')} {automation.name} has stopped: it last ran at "
            f"{last_tick_at:%Y-%m-%d %H:%M} UTC. "
            "Check that Dagster's daemon is running, and that it is switched on there."
        )
        step = f"Start it again. If it was stopped on purpose, run: dsp dismiss --stopped {automation.name}"
        yield Problem(automation.dataset, kind, automation.name, due_at, message, step)


def retained_wal_problems(project: ProjectConfig, record: SlotRecord, dataset_id: str) -> Iterator[Problem]:
    """For the dataset that is the furthest behind in a slot. It is the only detector that asks a source."""
    status = slot_status(project, record)
    if status.is_too_much(status.retained_bytes):
        message = f"{status.message} That can fill the server's disk."
        step = (
            f"Run: dsp refresh {dataset_id}. If that frees nothing, end the server's oldest open transaction. If the "
            f"disk has room, raise connections.{record.connection}.max_retained_wal_mb."
        )
        yield Problem(dataset_id, "retained_wal", record.name, None, message, step)
    for name, retained in status.other_slots.items():
        if status.is_too_much(retained):
            message = f"Another lake's slot retains {retained / MEGABYTE:,.1f} MB of WAL at {record.connection}."
            step = f"Refresh that lake's datasets. If it was deleted, run at the server: {drop_slot_sql(name)}"
            yield Problem(dataset_id, "retained_wal", name, None, message, step)


def unused_slot_problems(project: ProjectConfig) -> Iterator[Problem]:
    for record in slot_records(project):
        if not subscribers_of(project, record):
            message = f"No dataset uses this slot of connection {record.connection}, so it retains ever more WAL."
            step = f"To drop it, run: dsp maintain. If its server is gone for good, delete {record.path(project)}"
            if not record.is_reachable(project):
                step = record.how_to_drop(project)
            yield Problem(None, "retained_wal", record.name, None, message, step)


def _lost_files(snapshot: Snapshot) -> list[str]:
    """The data and ledger files that are missing or truncated, or the Delta log if the reports show that it existed."""
    if snapshot.version < 0:
        return ["_delta_log"] if ReportStore(snapshot.folder).latest_change_id() else []
    listed = {path.name: path for path in snapshot.folder.glob("*.parquet")}
    lost = []
    for file in snapshot.files:
        try:
            size = listed.get(file.name, snapshot.folder / file.name).stat().size
        except FileNotFoundError:
            size = 0
        if size < file.size:
            lost.append(file.name)
    return lost + [f"{path.parent.name}/{path.name}" for path in snapshot.ledger.files() if not path.is_file()]
