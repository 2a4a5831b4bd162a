"""The open problems of a dataset's sinks. The lake tells them, so no database is asked."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import DatasetSpec
from dataset_platform.sinks.erasure_queue import ErasureQueue, describe_unidentified_rows, describe_waiting_erasure
from dataset_platform.sinks.target import SinkTarget, is_foreign_table, read_sink_state, target_from_settings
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


def sink_problems(dataset: DatasetSpec, snapshot: Snapshot) -> list[SinkProblem]:
    problems = _erasure_problems(dataset, snapshot)
    for name in dataset.config.sinks:
        target = SinkTarget(dataset, name)
        problems += _push_problems(target)
        has_problem = any(problem.sink == name for problem in problems)
        if not has_problem and target.sink.watch and target.is_behind(snapshot):
            message = f"{dataset.id} has changes that were not pushed to {target.display_name}."
            problems.append(SinkProblem(name, "behind", message, f"Run {target.push_command}."))
    return problems


def _erasure_problems(dataset: DatasetSpec, snapshot: Snapshot) -> list[SinkProblem]:
    """One for each table, from its oldest erasure."""
    problems: dict[str, SinkProblem] = {}
    for entry in ErasureQueue(dataset.table_folder).entries():
        target = target_from_settings(dataset, entry.sink, entry.settings)
        if entry.is_due(snapshot.ledger.state.erasures) and not is_foreign_table(target):
            message, fix = describe_unidentified_rows(target) if entry.is_applied else describe_waiting_erasure(target)
            problems.setdefault(
                target.display_name, SinkProblem(target.name, "erasure", message, fix, entry.created_at)
            )
    return list(problems.values())


def _push_problems(target: SinkTarget) -> list[SinkProblem]:
    state = read_sink_state(target)
    fixes = [
        (state.failure, f"Fix the cause, and run {target.push_command}."),
        (state.outdated_rows, f"Once its rows are as you want them, run {target.push_command} --force."),
    ]
    return [
        SinkProblem(target.name, problem.kind, problem.message, fix, problem.since, problem.report)
        for problem, fix in fixes
        if problem
    ]
