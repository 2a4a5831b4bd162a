"""The problems that a dataset's reports show: failed loads and pushes, rejected files and failed checks.

The problems that a dataset's table shows now: quarantined rows, old data, and inputs or sinks out of step.
"""

import shlex
from collections.abc import Iterator
from datetime import UTC, datetime

import polars as pl

from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.catalog.status.report_summary import NAMED_FILES, OpenFailure, ReportSummary, summarize_reports
from dataset_platform.checks.context import CannotEvaluate, CheckContext
from dataset_platform.checks.freshness import data_age
from dataset_platform.config.models.checks import expand_checks
from dataset_platform.config.models.dataset import DatasetConfig
from dataset_platform.config.project import DatasetSpec
from dataset_platform.loading.quarantine import open_quarantined_rows
from dataset_platform.sinks import problems as sinks
from dataset_platform.sources.files.dropzone import rejected_with_blocked_rows
from dataset_platform.storage.path import StoragePath
from dataset_platform.store import quarantine
from dataset_platform.store.external_changes import describe_external_change, find_external_change
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report_store import REPORTS_FOLDER, ReportStore, report_start_time
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace
from dataset_platform.text import counted

MAX_NAMES = 5


def report_problems(dataset_id: str, config: DatasetConfig | None, table_folder: StoragePath) -> Iterator[Problem]:
    """`config` is None while the YAML is broken."""
    failures = summarize_reports(table_folder)
    yield from summary_problems(dataset_id, config, failures.summary)
    for load_id in failures.damaged_reports:
        path = f"{dataset_id}/{REPORTS_FOLDER}/{load_id}.json"
        message = f"Report {load_id} is damaged, so what it told is unknown."
        yield Problem(dataset_id, "unreadable", load_id, None, message, f"Restore or delete {path} in the storage.")


def summary_problems(dataset_id: str, config: DatasetConfig | None, summary: ReportSummary) -> Iterator[Problem]:
    """A check or a sink that has left the YAML has no problem."""
    yield from _load_problems(dataset_id, summary)
    yield from _check_problems(dataset_id, config, summary)
    yield from _push_problems(dataset_id, config, summary)


def _load_problems(dataset_id: str, summary: ReportSummary) -> Iterator[Problem]:
    if failure := summary.failed_refresh:
        step = f"Fix the cause, then run: dsp refresh {dataset_id}"
        yield _problem(dataset_id, "failed_load", None, failure, step)
    if failure := summary.failed_delivery:
        names = list(summary.undelivered_files)
        listed = ", ".join(names[:MAX_NAMES]) or "the files"
        if len(names) > MAX_NAMES:
            listed += f" and {len(names) - MAX_NAMES:,} more"
        step = f"Load {listed} again, or run: dsp dismiss {dataset_id} --failed-load"
        yield _problem(dataset_id, "failed_load", NAMED_FILES, failure, step)
    for name, file in summary.rejected_files.items():
        dismiss = f"dsp dismiss {dataset_id} {_argument(name)}"
        if file.is_name_reused:
            step = f"A later file of this name may hold other rows. Once the rejected rows have loaded, run: {dismiss}"
        else:
            step = f"Fix the file or the YAML and deliver the file again under its name, or run: {dismiss}"
        if len(file.hashes) > 1:
            step = f"{len(file.hashes):,} different files of this name were rejected. {step}"
        yield _problem(dataset_id, "rejected_file", name, file, step)


def _check_problems(dataset_id: str, config: DatasetConfig | None, summary: ReportSummary) -> Iterator[Problem]:
    """Whether the stored table is fresh is evaluated now, so its last result does not count."""
    kinds = {rule.name: rule.kind for rule in expand_checks(config.checks)} if config else None
    for name, failure in summary.failed_checks.items():
        if kinds is not None and name not in kinds:
            continue
        if failure.fails_in_table and (kinds is None or kinds[name] != "freshness"):
            step = f"Fix the data or the check, then run: dsp check {dataset_id}"
            if kinds and kinds[name] == "max_change":
                step = f"Undo the load. If the change is right, run: dsp dismiss {dataset_id} --check {name}"
            yield _problem(dataset_id, "failing_check", name, failure, step)
        elif failure.kept_out:
            step = f"It kept data out. Deliver data that passes it, or run: dsp dismiss {dataset_id} --check {name}"
            yield _problem(dataset_id, "failing_check", name, failure, step)


def _push_problems(dataset_id: str, config: DatasetConfig | None, summary: ReportSummary) -> Iterator[Problem]:
    for sink, failure in summary.failed_pushes.items():
        if config is None or sink in config.sinks:
            step = f"Fix the cause, then run: dsp push {dataset_id} {sink}"
            yield _problem(dataset_id, "failed_push", sink, failure, step)


def _problem(dataset_id: str, kind: ProblemKind, subject: str | None, failure: OpenFailure, next_step: str) -> Problem:
    return Problem(dataset_id, kind, subject, failure.since, "\n".join(failure.causes), next_step, failure.report)


def _argument(name: str) -> str:
    """A file's name as it can be pasted into a shell."""
    return f"-- {shlex.quote(name)}" if name.startswith("-") else shlex.quote(name)


def damage_problems(dataset_id: str, snapshot: Snapshot) -> Iterator[Problem]:
    """Files are only listed, so damage inside one of the right size is found by whoever reads it."""
    lost = _lost_files(snapshot)
    if lost and Snapshot(snapshot.folder).version == snapshot.version:  # or else a writer has moved on meanwhile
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
    rows, first_load, last_load = totals.collect(engine="streaming").row(0)
    if rows:
        message = f"{counted(rows, 'row')} in quarantine."
        advice = "Load them corrected, or run" if config.key else "Load any that you correct, then run"
        step = f"See them with: dsp rejects {dataset_id}. {advice}: dsp dismiss {dataset_id} --rows"
        yield Problem(
            dataset_id, "quarantined_rows", None, report_start_time(first_load), message, step, last_load, rows
        )


def freshness_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    for rule in expand_checks(dataset.config.checks):
        if rule.kind != "freshness":
            continue
        draft = PendingCommit(snapshot, dataset.config, Workspace(dataset.table_folder, "unopened"))
        try:
            age = data_age(rule, CheckContext(dataset, draft, draft.columns, None))
        except CannotEvaluate as obstacle:
            message = obstacle.finding(rule).describe("The table", show_value=False)
            yield Problem(dataset.id, "failing_check", rule.name, None, message, "Fix the data or the check.")
            continue
        if not (result := age.result()).passed:
            # The newest value of a column is a cell value, so the time at which it became too old stays unsaid.
            since = None if rule.columns else datetime.fromtimestamp(age.stale_at, UTC)
            step = f"Find out why no newer data has come: dsp history {dataset.id}"
            yield Problem(dataset.id, "failing_check", rule.name, since, result.message.without_values, step)


def staleness_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    """A derived dataset that follows a schedule, or is refreshed by hand, is behind its inputs by design."""
    if not dataset.config.is_derived:
        return
    from dataset_platform.sources.derived.upstream_status import UpstreamStatus

    standing = UpstreamStatus(dataset, snapshot)
    if message := standing.stale_message:
        step = f"Run: dsp refresh {dataset.id} --full, or: dsp refresh {dataset.id} --force"
        yield Problem(dataset.id, "stale_dataset", None, None, message, step)
    elif dataset.config.watches_inputs and standing.is_due({}):
        message = "Its inputs or its settings have changed since it was last built."
        step = f"Wait for Dagster, or run: dsp refresh {dataset.id}"
        yield Problem(dataset.id, "stale_dataset", None, None, message, step, is_pending=True)


def sink_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    """A failed push is left out: the reports tell of it, also if its process died."""
    for found in sinks.sink_problems(dataset, snapshot):
        if found.kind != "failed":
            kind: ProblemKind = "unfinished_erasure" if found.kind == "erasure" else "stale_sink"
            facts = (found.sink, found.since, found.message, found.fix, found.report)
            yield Problem(dataset.id, kind, *facts, is_pending=found.kind == "behind")


def blocked_row_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    """A rejected file is the only copy of its other rows, so it is kept although it has rows of erased people."""
    for path, report in rejected_with_blocked_rows(dataset.dropzone) if snapshot.ledger.state.blocklist else ():
        message = f"The rejected file {path.name} has rows of erased people."
        step = (
            f"Fix it and deliver it again if you need its other rows, and delete {dataset.project.relative_path(path)}"
        )
        yield Problem(dataset.id, "unfinished_erasure", path.name, report.started_at, message, step, report.id)


def external_change_problems(dataset_id: str, snapshot: Snapshot) -> Iterator[Problem]:
    if change := find_external_change(snapshot):
        step = f"Restore the table, or keep the change with: dsp accept {dataset_id}"
        yield Problem(
            dataset_id, "external_change", None, change.at, describe_external_change(change, dataset_id), step
        )


def _lost_files(snapshot: Snapshot) -> list[str]:
    if snapshot.version < 0:
        return ["_delta_log"] if ReportStore(snapshot.folder).latest_change_id() else []
    stored = {path.name: path for path in snapshot.folder.glob("*.parquet")}
    lost = []
    for file in snapshot.files:
        try:
            size = stored.get(file.name, snapshot.folder / file.name).stat().size
        except FileNotFoundError:
            size = 0
        if size < file.size:
            lost.append(file.name)
    return lost + [f"{path.parent.name}/{path.name}" for path in snapshot.ledger.files() if not path.is_file()]
