"""The problems that a dataset's reports show: failed loads and pushes, rejected files and failed checks."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from dataset_platform.config.checks import expand_checks
from dataset_platform.config.dataset import DatasetConfig
from dataset_platform.delivery.status.checkpoint import summarize_reports
from dataset_platform.delivery.status.problem import Problem, ProblemKind
from dataset_platform.delivery.status.report_summary import NAMED_FILES, OpenFailure, ReportSummary
from dataset_platform.store.history import REPORTS_FOLDER

MAX_NAMES = 5


def report_problems(dataset_id: str, config: DatasetConfig | None, table_folder: Path) -> Iterator[Problem]:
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
