"""What alerts keep beside a table's reports: its incidents, the reports not read yet, and the sends that failed.

The models' field names are the keys of the stored `state.json`.
"""

import time
from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from dataset_platform.alerts.subscriptions import Audience
from dataset_platform.catalog.status.problem import Problem, ProblemKind
from dataset_platform.config.models.alerts import AlertTopic
from dataset_platform.config.project import PLATFORM_FILE, ProjectConfig
from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.protocol import Lock
from dataset_platform.store.reports.report import SchemaChange
from dataset_platform.store.reports.report_store import (
    ALERTS_ENABLED_FILE,
    ALERTS_UNREAD_FOLDER,
    REPORTS_FOLDER,
    ReportStore,
    dismissal_key,
)
from dataset_platform.store.workspace import LOAD_ID_PATTERN

PROJECT_LABEL = "The project"
"""Stands in messages where a dataset's id would, for the problems that belong to no dataset."""
MAX_ALERT_AGE = timedelta(days=3)
"""A report or the end of an incident that is older than this causes no alert."""
MAX_PROBLEMS_QUOTED = 5
MIN_RETRY_DELAY = timedelta(minutes=1)
MAX_RETRY_DELAY = timedelta(hours=1)
RECHECK_SECONDS = 300
"""How often problems are looked for while no report comes, since some begin or end without one."""
INITIAL_REPORT_COUNT = 50
"""How many of a table's reports are read when alerts are switched on."""

RetryStatus = Literal["final", "will_retry", "unknown_yet"]
"""Whether the Dagster run of a report was the last attempt."""

IncidentKey = tuple[str, str | None]
"""An incident's kind, and the name of its check, sink, schedule or sensor."""

SCHEMA_CHANGE = "schema_change"
"""The kind of incident that only informs. It is no problem, so it ends as it opens and causes a single message."""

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
    """Id of the latest report that gives a cause."""
    causes: list[str] = []
    changes: list[SchemaChange] = []
    """For the kind `schema_change`, what its load changed."""
    next_step: str | None = None
    dismissal_keys: list[str] = []
    """If one of these is on record when the incident ends, it was dismissed and has not recovered."""
    ended_at: datetime | None = None
    ended_by: str | None = None
    """Id of the report that ended it."""
    is_removed: bool = False
    """It ended because its check or sink left the YAML."""
    is_dismissed: bool = False
    due: set[str] = set()
    """Recipients who are still to be notified of it, or of its end."""
    told: set[str] = set()
    """Recipients who have been notified that it is open."""
    told_at: datetime | None = None

    @property
    def key(self) -> IncidentKey:
        return self.kind, self.check

    @property
    def topic(self) -> AlertTopic:
        return "quality" if self.kind in ("quarantine", "check", SCHEMA_CHANGE) else "failures"

    def update_causes(self, problems: list[Problem]) -> None:
        """Copy the messages of the incident's current problems, the latest first."""
        latest = sorted(problems, key=lambda problem: problem.report or "", reverse=True)[:MAX_PROBLEMS_QUOTED]
        self.report = latest[0].report
        self.causes = [line for problem in latest for line in problem.message.splitlines()]
        self.next_step = latest[0].next_step
        self.dismissal_keys = [
            dismissal_key(problem.kind, problem.subject, problem.report) for problem in latest if problem.report
        ]


def group_problems(problems: Iterable[Problem]) -> dict[IncidentKey, list[Problem]]:
    """The problems by incident. One that only waits for Dagster's next run opens no incident."""
    groups = defaultdict(list)
    for problem in problems:
        if not problem.is_pending:
            name = problem.subject if problem.kind in _ONE_PER_SUBJECT else None
            groups[_SHORT_KINDS.get(problem.kind, problem.kind), name].append(problem)
    return dict(groups)


def alerts_enabled_at(project: ProjectConfig) -> float:
    """When platform.yaml was written. The first time that alerts look at a table, older reports cause no alert."""
    return max((project.root / PLATFORM_FILE).stat().st_mtime, time.time() - MAX_ALERT_AGE.total_seconds())


class SendFailure(BaseModel):
    """The latest failed attempt to reach one recipient."""

    attempts: int
    at: datetime
    reason: str

    @property
    def retry_at(self) -> datetime:
        """The delay doubles with each attempt."""
        factor: int = 2 ** min(self.attempts - 1, 10)
        return self.at + min(MIN_RETRY_DELAY * factor, MAX_RETRY_DELAY)


class AlertState(BaseModel):
    """All that alerts remember about one dataset, or about the project."""

    format: int = 1
    incidents: list[Incident] = []
    setbacks: dict[str, SendFailure] = {}
    """The failed sends, by recipient."""
    audience: Audience | None = None
    """The subscribers when the YAML was last valid."""
    read: list[str] = []
    """Ids of the latest reports that were processed. After a crash they may still be marked as unread."""

    def waiting_recipients(self) -> list[str]:
        return sorted({recipient for incident in self.incidents for recipient in incident.due})

    def due_at(self, recipient: str) -> float:
        """When the back-off for a recipient ends."""
        return self.setbacks[recipient].retry_at.timestamp() if recipient in self.setbacks else 0

    def due_recipients(self) -> list[str]:
        return [recipient for recipient in self.waiting_recipients() if self.due_at(recipient) <= time.time()]

    def mark_told(self, recipient: str) -> None:
        for incident in self.incidents:
            if recipient in incident.due:
                incident.due.remove(recipient)
                incident.told.add(recipient)
                incident.told_at = datetime.now(UTC)

    def record_failure(self, recipient: str, reason: str, *, is_new_attempt: bool) -> None:
        attempts = self.setbacks[recipient].attempts if recipient in self.setbacks else 0
        if is_new_attempt:
            attempts += 1
        self.setbacks[recipient] = SendFailure(attempts=attempts, at=datetime.now(UTC), reason=reason)


class AlertStore:
    """The files in a table's `_reports/alerts/`."""

    def __init__(self, table_folder: StoragePath) -> None:
        self._table_folder = table_folder
        self._unread_folder = table_folder / ALERTS_UNREAD_FOLDER
        self._folder = self._unread_folder.parent
        self._state_file = self._folder / "state.json"
        self._due_at_file = self._folder / "due_at"

    def has_reports(self) -> bool:
        return (self._table_folder / REPORTS_FOLDER).is_dir()

    def is_new(self) -> bool:
        """Whether alerts have never looked at this table."""
        return not self._state_file.exists()

    def has_work(self) -> bool:
        """Whether a report is unread, or a send or a recheck is due. Cheap enough to ask every few seconds."""
        try:
            return float(self._due_at_file.read_bytes()) <= time.time() or bool(self._unread_markers())
        except (FileNotFoundError, ValueError):
            return True

    def may_be_outdated(self, settings_changed_at: float) -> bool:
        """Whether the YAML is newer than the incidents."""
        try:
            return self._state_file.stat().modified_at < settings_changed_at
        except FileNotFoundError:
            return False

    def lock(self, timeout_seconds: float) -> Lock:
        self._folder.mkdir()
        return (self._folder / "sender.lock").lock(timeout=timeout_seconds)

    def read_state(self) -> AlertState:
        """A damaged file counts as empty. That repeats an alert, where an error would silence all future ones."""
        try:
            return AlertState.model_validate_json(self._state_file.read_bytes())
        except (FileNotFoundError, ValueError):
            return AlertState()

    def save_state(self, state: AlertState) -> None:
        """The due time is written first, so that a crash never leaves a waiting message that nobody looks for."""
        due_at = min([time.time() + RECHECK_SECONDS, *map(state.due_at, state.waiting_recipients())])
        self._due_at_file.write_atomically(str(due_at).encode(), self._folder)
        self._state_file.write_atomically(state.model_dump_json(indent=1).encode(), self._folder)

    def unread_reports(self) -> dict[str, float]:
        """The ids of the unread reports, each with the time when it was saved.

        The first call makes later reports leave a marker, and counts the latest reports as unread.
        """
        paths = []
        self._unread_folder.mkdir()
        if self.is_new():
            (self._table_folder / ALERTS_ENABLED_FILE).touch()
            latest_ids = ReportStore(self._table_folder).saved_ids()[-INITIAL_REPORT_COUNT:]
            paths = [self._table_folder / REPORTS_FOLDER / f"{report_id}.json" for report_id in latest_ids]
        return {path.stem: path.stat().modified_at for path in (*paths, *self._unread_markers())}

    def mark_read(self, report_ids: list[str]) -> None:
        for report_id in report_ids:
            (self._unread_folder / report_id).unlink()

    def mark_unread(self, report_ids: list[str]) -> None:
        for report_id in report_ids:
            marker = self._unread_folder / report_id
            if not marker.exists():  # an existing marker keeps its time
                marker.touch()

    def _unread_markers(self) -> list[StoragePath]:
        return [path for path in self._unread_folder.glob("*") if LOAD_ID_PATTERN.fullmatch(path.name)]
