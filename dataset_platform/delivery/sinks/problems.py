"""The open problems of a dataset's sinks. The lake tells them, so no database is asked."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import Declaration
from dataset_platform.delivery.sinks.erasure_queue import ErasureQueue, unidentified_rows, waiting_rows
from dataset_platform.delivery.sinks.state import is_foreign, read_state
from dataset_platform.delivery.sinks.target import Target, target_for
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class SinkProblem:
    """Its words hold no value of the dataset."""

    sink: str
    kind: Literal["erasure", "stale", "failed", "behind"]
    message: str
    fix: str
    since: datetime | None = None
    report: str | None = None


def sink_problems(dataset: Declaration, snapshot: Snapshot) -> list[SinkProblem]:
    problems = _erasure_problems(dataset, snapshot)
    for name in dataset.config.sinks:
        target = Target(dataset, name)
        problems += _push_problems(target)
        has_problem = any(problem.sink == name for problem in problems)
        if not has_problem and target.sink.watch and target.is_due(snapshot):
            message = f"{dataset.id} has changes that were not pushed to {target.shown}."
            problems.append(SinkProblem(name, "behind", message, f"Run {target.command}."))
    return problems


def _erasure_problems(dataset: Declaration, snapshot: Snapshot) -> list[SinkProblem]:
    """One for each table, from its oldest erasure."""
    problems: dict[str, SinkProblem] = {}
    for entry in ErasureQueue(dataset.table_folder).entries():
        target = target_for(dataset, entry.sink, entry.settings)
        if entry.is_due(snapshot.ledger.state.erasures) and not is_foreign(target):
            message, fix = unidentified_rows(target) if entry.is_applied else waiting_rows(target)
            problems.setdefault(target.shown, SinkProblem(target.name, "erasure", message, fix, entry.created_at))
    return list(problems.values())


def _push_problems(target: Target) -> list[SinkProblem]:
    state = read_state(target)
    fixes = [
        (state.failure, f"Fix the cause, and run {target.command}."),
        (state.outdated_rows, f"Once its rows are as you want them, run {target.command} --force."),
    ]
    return [
        SinkProblem(target.name, problem.kind, problem.message, fix, problem.since, problem.report)
        for problem, fix in fixes
        if problem
    ]
