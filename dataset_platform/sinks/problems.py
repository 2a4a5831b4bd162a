"""Lists the open problems of a dataset's sinks, for `dsp status` and alerts. It reads only the lake."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from dataset_platform.config.project import DatasetSpec
from dataset_platform.sinks.erasure_queue import ErasureQueue, describe_unidentified_rows, describe_waiting_erasure
from dataset_platform.sinks.target import SinkTarget, is_foreign_table, read_sink_state, target_from_settings
from dataset_platform.store.snapshot import Snapshot


@dataclass(frozen=True)
class SinkProblem:
    """A reason why a sink's table does not match its dataset. It holds no value of the dataset."""

    sink: str
    kind: Literal["erasure", "stale", "failed", "behind"]
    message: str
    fix: str
    since: datetime | None = None
    report: str | None = None
    """The id of the push's report."""


def sink_problems(dataset: DatasetSpec, snapshot: Snapshot) -> list[SinkProblem]:
    """A sink is listed as behind only if it has no other problem."""
    problems = _erasure_problems(dataset, snapshot)
    if not dataset.project.environment.allows("sinks"):
        return problems
    for name in dataset.config.sinks:
        target = SinkTarget(dataset, name)
        problems += _push_problems(target)
        has_problem = any(problem.sink == name for problem in problems)
        if not has_problem and target.sink.watch and target.is_behind(snapshot):
            message = f"{dataset.id} has changes that were not pushed to {target.display_name}."
            problems.append(SinkProblem(name, "behind", message, f"Run {target.push_command}."))
    return problems


def _erasure_problems(dataset: DatasetSpec, snapshot: Snapshot) -> list[SinkProblem]:
    """One for each table, from its oldest open erasure."""
    by_table: dict[str, SinkProblem] = {}
    for erasure in ErasureQueue(dataset.table_folder).entries():
        target = target_from_settings(dataset, erasure.sink, erasure.settings)
        if not erasure.is_due(snapshot.ledger.state.erasures) or is_foreign_table(target):
            continue
        message, fix = describe_unidentified_rows(target) if erasure.is_applied else describe_waiting_erasure(target)
        by_table.setdefault(target.display_name, SinkProblem(target.name, "erasure", message, fix, erasure.created_at))
    return list(by_table.values())


def _push_problems(target: SinkTarget) -> list[SinkProblem]:
    state = read_sink_state(target)
    problems_and_fixes = [
        (state.failure, f"Fix the cause, and run {target.push_command}."),
        (state.outdated_rows, f"Once its rows are as you want them, run {target.push_command} --force."),
    ]
    return [
        SinkProblem(target.name, problem.kind, problem.message, fix, problem.since, problem.report)
        for problem, fix in problems_and_fixes
        if problem
    ]
