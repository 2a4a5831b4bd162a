"""The problems that a dataset's reports show: failed loads and pushes, rejected files and failed checks."""

import shlex
from collections.abc import Iterator

from dataset_platform.config.checks import rules_of
from dataset_platform.config.project import Declaration
from dataset_platform.delivery.status.checkpoint import OpenFailures
from dataset_platform.delivery.status.problem import Kind, Problem
from dataset_platform.delivery.status.report_summary import Failure, ReportSummary
from dataset_platform.store.history import FOLDER

MAX_NAMES = 5


def load_problems(dataset_id: str, failures: OpenFailures) -> Iterator[Problem]:
    """They do not depend on the YAML, so they stay visible while it is broken."""
    summary = failures.summary
    if failure := summary.failed_refresh:
        step = f"Fix the cause, then run: dsp refresh {dataset_id}"
        yield _problem(dataset_id, "failed_load", None, failure, step)
    if failure := summary.failed_delivery:
        names = list(summary.undelivered_files)
        listed = ", ".join(names[:MAX_NAMES]) or "the files"
        if len(names) > MAX_NAMES:
            listed += f" and {len(names) - MAX_NAMES:,} more"
        step = f"Load {listed} again, or run: dsp dismiss {dataset_id} --failed-load"
        yield _problem(dataset_id, "failed_load", "files", failure, step)
    for name, file in summary.rejected_files.items():
        step = (
            f"Fix the file or the YAML and deliver the file again, or run: dsp dismiss {dataset_id} {_argument(name)}"
        )
        yield _problem(dataset_id, "rejected_file", name, file, step)
    for load_id in failures.damaged_reports:
        path = f"{dataset_id}/{FOLDER}/{load_id}.json"
        message = f"Report {load_id} is damaged, so what it told is unknown."
        yield Problem(dataset_id, "unreadable", load_id, None, message, f"Restore or delete {path} in the storage.")


def check_problems(dataset: Declaration, summary: ReportSummary) -> Iterator[Problem]:
    """Freshness is left out, since it is evaluated now. So is a check that has left the YAML."""
    for rule in rules_of(dataset.config.checks):
        failure = summary.failed_checks.get(rule.name)
        if failure is None or rule.kind == "freshness":
            continue
        if failure.fails_in_table:
            step = f"Fix the data or the check, then run: dsp check {dataset.id}"
        else:
            step = (
                f"It kept data out. Deliver data that passes it, or run: dsp dismiss {dataset.id} --check {rule.name}"
            )
        yield _problem(dataset.id, "failing_check", rule.name, failure, step)


def push_problems(dataset: Declaration, summary: ReportSummary) -> Iterator[Problem]:
    for sink, failure in summary.failed_pushes.items():
        if sink in dataset.config.sinks:
            step = f"Fix the cause, then run: dsp push {dataset.id} {sink}"
            yield _problem(dataset.id, "failed_push", sink, failure, step)


def _problem(dataset_id: str, kind: Kind, subject: str | None, failure: Failure, next_step: str) -> Problem:
    return Problem(dataset_id, kind, subject, failure.since, "\n".join(failure.causes), next_step, failure.report)


def _argument(name: str) -> str:
    """A file's name as it can be pasted into a shell."""
    return f"-- {shlex.quote(name)}" if name.startswith("-") else shlex.quote(name)
