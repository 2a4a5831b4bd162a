"""Incidents: the open problems of `dsp status`, with who has been told of them.

What alerts keep beside a table's reports: its incidents, the reports not read yet, and the sends that failed.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from pydantic import BaseModel

from dataset_platform.alerts.subscriptions import Audience
from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.config.models.alerts import AlertTopic
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.protocol import Lock
from dataset_platform.store.reports.report_store import (
    ALERTS_ENABLED_FILE,
    ALERTS_UNREAD_FOLDER,
    REPORTS_FOLDER,
    ReportStore,
    dismissal_key,
)
from dataset_platform.store.workspace import LOAD_ID_PATTERN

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


MIN_RETRY_DELAY = timedelta(minutes=1)
MAX_RETRY_DELAY = timedelta(hours=1)
RECHECK_SECONDS = 300
"""How often problems are looked for while no report comes, since some begin or end without one."""
INITIAL_REPORT_COUNT = 50
"""How many of a table's reports are read when alerts are switched on."""


class SendFailure(BaseModel):
    attempts: int
    at: datetime
    reason: str

    @property
    def retry_at(self) -> datetime:
        return self.at + min(MIN_RETRY_DELAY * (1 << min(self.attempts - 1, 10)), MAX_RETRY_DELAY)


class AlertState(BaseModel):
    format: int = 1
    incidents: list[Incident] = []
    setbacks: dict[str, SendFailure] = {}
    audience: Audience | None = None
    """As it was when the YAML was last right."""
    read: list[str] = []
    """The latest reports that were followed. After a crash they may still be marked unread."""

    def waiting(self) -> list[str]:
        return sorted({recipient for incident in self.incidents for recipient in incident.due})

    def due_at(self, recipient: str) -> float:
        return self.setbacks[recipient].retry_at.timestamp() if recipient in self.setbacks else 0

    def due_now(self) -> list[str]:
        return [recipient for recipient in self.waiting() if self.due_at(recipient) <= time.time()]

    def record_failure(self, recipient: str, reason: str, *, is_new_attempt: bool) -> None:
        attempts = self.setbacks[recipient].attempts if recipient in self.setbacks else 0
        self.setbacks[recipient] = SendFailure(attempts=attempts + is_new_attempt, at=datetime.now(UTC), reason=reason)


class AlertStore:
    def __init__(self, table_folder: StoragePath) -> None:
        self._reports, self._unread = table_folder / REPORTS_FOLDER, table_folder / ALERTS_UNREAD_FOLDER
        self._folder, self._switch = self._unread.parent, table_folder / ALERTS_ENABLED_FILE
        self._state, self._alarm = self._folder / "state.json", self._folder / "due_at"

    def has_reports(self) -> bool:
        return self._reports.is_dir()

    def is_new(self) -> bool:
        return not self._state.exists()

    def has_work(self) -> bool:
        """Cheap enough to ask of every dataset, every few seconds."""
        try:
            return float(self._alarm.read_bytes()) <= time.time() or bool(self._unread_markers())
        except (FileNotFoundError, ValueError):
            return True

    def may_be_outdated(self, settings_changed_at: float) -> bool:
        """Whether the YAML is newer than the incidents."""
        try:
            return self._state.stat().modified_at < settings_changed_at
        except FileNotFoundError:
            return False

    def lock(self, patience: float) -> Lock:
        self._folder.mkdir()
        return (self._folder / "sender.lock").lock(timeout=patience)

    def state(self) -> AlertState:
        """One that a power cut or an edit has spoilt costs a repeated alert, not all future ones."""
        try:
            return AlertState.model_validate_json(self._state.read_bytes())
        except (FileNotFoundError, ValueError):
            return AlertState()

    def save(self, state: AlertState) -> None:
        """In this order, a crash never leaves a message waiting without the alarm that has it sent."""
        next_look = min([time.time() + RECHECK_SECONDS, *map(state.due_at, state.waiting())])
        self._alarm.write_atomically(str(next_look).encode(), self._folder)
        self._state.write_atomically(state.model_dump_json(indent=1).encode(), self._folder)

    def unread(self) -> dict[str, float]:
        """The ids of reports, each with the time when it was filed."""
        if has_gap := self.is_new():
            self._switch.touch()
        self._unread.mkdir()
        ids = ReportStore(self._reports.parent).saved_ids()[-INITIAL_REPORT_COUNT:] if has_gap else []
        latest = [self._reports / f"{load_id}.json" for load_id in ids]
        return {path.stem: path.stat().modified_at for path in (*latest, *self._unread_markers())}

    def mark_read(self, load_ids: list[str]) -> None:
        for load_id in load_ids:
            (self._unread / load_id).unlink()

    def mark_unread(self, load_ids: list[str]) -> None:
        for load_id in load_ids:
            if not (self._unread / load_id).exists():
                (self._unread / load_id).touch()

    def _unread_markers(self) -> list[StoragePath]:
        return [path for path in self._unread.glob("*") if LOAD_ID_PATTERN.fullmatch(path.name)]
