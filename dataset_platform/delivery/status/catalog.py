"""A dataset's entry in `dsp list` and `dsp show`, whose status is never better than its open problems."""

from typing import Any

from dataset_platform.config.project import DatasetSpec
from dataset_platform.delivery.status.problem import Problem, ProblemKind
from dataset_platform.delivery.status.problems import ProblemFinder
from dataset_platform.loading.catalog import describe_dataset

_WARNINGS: tuple[ProblemKind, ...] = ("quarantined_rows", "failing_check", "stale_sink")


def describe_with_problems(dataset: DatasetSpec, finder: ProblemFinder) -> dict[str, Any]:
    facts, problems = describe_dataset(dataset), finder.dataset_problems(dataset.id)
    stale = next((problem.message for problem in problems if problem.kind == "stale_dataset"), None)
    status = _status(facts["status"], problems)
    return facts | {"status": status, "stale": stale, "problems": [problem.to_dict() for problem in problems]}


def _status(of_latest_load: str | None, problems: list[Problem]) -> str | None:
    kinds = {problem.kind for problem in problems}
    if of_latest_load == "running":
        return "running"
    if any(problem.kind == "stale_dataset" and not problem.is_pending for problem in problems):
        return "stale"
    if kinds - {*_WARNINGS, "stale_dataset"}:
        return "failure"
    if "stale_dataset" in kinds:
        return "stale"
    if kinds or of_latest_load == "failure":  # that failure was dismissed, or left nothing open
        return "warning"
    return of_latest_load
