"""Incidents: the open problems of `dsp status`, with who has been told of them."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime

from pydantic import BaseModel

from dataset_platform.config.alerts import AlertTopic
from dataset_platform.delivery.status.problem import Problem, ProblemKind
from dataset_platform.store.dismissals import dismissal_key

MAX_PROBLEMS_QUOTED = 5

IncidentKey = tuple[str, str | None]
"""An incident's kind, and the name of its check, sink, schedule or sensor."""

_SHORT_KINDS: dict[ProblemKind, str] = {
    "failed_load": "load",
    "rejected_file": "rejected",
    "quarantined_rows": "quarantine",
    "failing_check": "check",
    "failed_push": "push",
}
"""What webhooks and the stored incidents call these kinds. The others keep their names."""
_ONE_PER_SUBJECT: tuple[ProblemKind, ...] = (
    "failing_check",
    "failed_push",
    "stale_sink",
    "stopped_schedule",
    "stopped_sensor",
)


class Incident(BaseModel):
    """The open problems of one kind, such as all rejected files of a dataset. It holds no value."""

    kind: str
    check: str | None = None
    """The name of the check, sink, schedule or sensor."""
    since: datetime
    report: str | None = None
    """The latest one that tells a cause."""
    causes: list[str] = []
    next_step: str | None = None
    dismissal_keys: list[str] = []
    """If one of these is on record when the incident ends, it was dismissed and has not recovered."""
    ended_at: datetime | None = None
    ended_by: str | None = None
    is_removed: bool = False
    """It ended because its check or sink left the YAML."""
    is_dismissed: bool = False
    due: set[str] = set()
    """Recipients who have yet to hear of it, or of its end."""
    told: set[str] = set()
    """Recipients who have heard that it is open."""
    told_at: datetime | None = None

    @property
    def key(self) -> IncidentKey:
        return self.kind, self.check

    @property
    def topic(self) -> AlertTopic:
        return "quality" if self.kind in ("quarantine", "check") else "failures"

    def describe(self, problems: list[Problem]) -> None:
        """Takes its words from the problems as they are now, the latest first."""
        latest = sorted(problems, key=lambda problem: problem.report or "", reverse=True)[:MAX_PROBLEMS_QUOTED]
        self.report = latest[0].report
        self.causes = [line for problem in latest for line in problem.message.splitlines()]
        self.next_step = latest[0].next_step
        self.dismissal_keys = [dismissal_key(each.kind, each.subject, each.report) for each in latest if each.report]


def group_problems(problems: Iterable[Problem]) -> dict[IncidentKey, list[Problem]]:
    """By incident. One that only waits for Dagster's next run has none: if that run fails, the failure has one."""
    groups = defaultdict(list)
    for problem in problems:
        if not problem.is_pending:
            name = problem.subject if problem.kind in _ONE_PER_SUBJECT else None
            groups[_SHORT_KINDS.get(problem.kind, problem.kind), name].append(problem)
    return dict(groups)
