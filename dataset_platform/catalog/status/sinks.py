"""Detects the sinks whose tables do not match their dataset. It reads only the lake."""

from collections.abc import Iterator

from dataset_platform.catalog.status.problem import Problem
from dataset_platform.config.project import DatasetSpec
from dataset_platform.sinks.erasure_queue import ErasureQueue, describe_unidentified_rows, describe_waiting_erasure
from dataset_platform.sinks.target import SinkTarget, is_foreign_table, read_sink_state, target_from_settings
from dataset_platform.store.snapshot import Snapshot


def sink_problems(dataset: DatasetSpec, snapshot: Snapshot) -> Iterator[Problem]:
    """A failed push is left out: the reports show it, even if its process died.

    A sink is listed as behind only if it has no other problem.
    """
    erasures = _erasure_problems(dataset, snapshot)
    yield from erasures
    if not dataset.project.environment.allows("sinks"):
        return
    for name in dataset.config.sinks:
        target = SinkTarget(dataset, name)
        state = read_sink_state(target)
        for stale, step in (
            (state.failure, f"Fix the cause, and run {target.push_command}."),
            (state.outdated_rows, f"Once its rows are as you want them, run {target.push_command} --force."),
        ):
            if stale and stale.kind == "stale":
                yield Problem(dataset.id, "stale_sink", name, stale.since, stale.message, step, stale.report)
        has_problem = state.failure or state.outdated_rows or any(problem.subject == name for problem in erasures)
        if not has_problem and target.sink.watch and target.is_behind(snapshot):
            message = f"{dataset.id} has changes that were not pushed to {target.display_name}."
            yield Problem(dataset.id, "stale_sink", name, None, message, f"Run {target.push_command}.", is_pending=True)


def _erasure_problems(dataset: DatasetSpec, snapshot: Snapshot) -> list[Problem]:
    """One for each table, from its oldest open erasure."""
    by_table: dict[str, Problem] = {}
    for erasure in ErasureQueue(dataset.table_folder).entries():
        target = target_from_settings(dataset, erasure.sink, erasure.settings)
        if not erasure.is_due(snapshot.ledger.state.erasures) or is_foreign_table(target):
            continue
        message, step = describe_unidentified_rows(target) if erasure.is_applied else describe_waiting_erasure(target)
        problem = Problem(dataset.id, "unfinished_erasure", target.name, erasure.created_at, message, step)
        by_table.setdefault(target.display_name, problem)
    return list(by_table.values())
