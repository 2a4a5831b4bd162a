"""Tells each recipient, in one message, all that they have yet to hear about a dataset."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from filelock import Timeout

from dataset_platform.alerts.content import compose_alert
from dataset_platform.alerts.reconcile import RetryStatus, always_final, prune_state, reconcile_incidents, table_folder
from dataset_platform.alerts.state import AlertState, AlertStore, group_problems
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.store.reports.report import Report

_PROJECT = "The project"
_UNDER_WAY = "It is being sent, or its sender was stopped."


def is_anything_due(dataset: DatasetSpec) -> bool:
    """Looks at the open problems, and sends nothing."""
    files = AlertStore(dataset.table_folder)
    if not files.has_reports():
        return False
    try:
        with files.lock(0):
            return bool(reconcile_incidents(dataset.project, dataset.id, ProblemFinder(dataset.project)).due_now())
    except Timeout:  # the sender that has the lock may have read the reports before the latest was filed
        return True


@dataclass
class AlertSender:
    """One round of sending, for any number of datasets."""

    project: ProjectConfig
    lock_timeout_seconds: float = 300
    """How long to wait for another sender."""
    deadline: float = math.inf
    """On the monotonic clock. What is not begun by then stays due."""
    retry_status: Callable[[Report], RetryStatus] = always_final
    ignores_back_off: bool = False
    sent: int = 0
    problems: list[str] = field(default_factory=list)
    _silent: dict[str, str] = field(default_factory=dict)

    def send_if_due(self, dataset_id: str | None) -> None:
        """Cheap enough to call for every dataset, every few seconds."""
        files = AlertStore(table_folder(self.project, dataset_id))
        if time.monotonic() < self.deadline and (
            files.has_work() or files.may_be_outdated(self._edited_at(dataset_id))
        ):
            self.send(dataset_id)

    def send(self, dataset_id: str | None) -> None:
        """`dataset_id` is None for the problems that belong to no dataset, such as a stopped sensor."""
        files = AlertStore(table_folder(self.project, dataset_id))
        if dataset_id and not files.has_reports() and not group_problems(self._finder.dataset_problems(dataset_id)):
            return  # a dataset that was never loaded gets no folder in the lake without need
        try:
            with files.lock(self.lock_timeout_seconds):
                state = reconcile_incidents(self.project, dataset_id, self._finder, self.retry_status)
                for recipient in state.waiting() if self.ignores_back_off else state.due_now():
                    if time.monotonic() < self.deadline:
                        self._tell(recipient, dataset_id, state, files)
        except Timeout:
            self.problems.append(f"{dataset_id or _PROJECT}: another process is sending its alerts.")

    @cached_property
    def _finder(self) -> ProblemFinder:
        return ProblemFinder(self.project)

    def _edited_at(self, dataset_id: str | None) -> float:
        with suppress(FileNotFoundError):
            return (
                self.project.edited_at(dataset_id) if dataset_id else (self.project.root / GRANTS_FILE).stat().st_mtime
            )
        return 0

    def _tell(self, recipient: str, dataset_id: str | None, state: AlertState, files: AlertStore) -> None:
        from dataset_platform.alerts.transport import AlertNotSent, send_alert

        incidents = [incident for incident in state.incidents if recipient in incident.due]
        server = "@" if "@" in recipient else recipient
        state.record_failure(recipient, _UNDER_WAY, is_new_attempt=True)
        files.save(state)
        try:
            if server in self._silent:  # waiting for it once more would hold up all the others
                raise AlertNotSent(self._silent[server], is_silence=True)
            send_alert(compose_alert(self.project, dataset_id, state.incidents, recipient), recipient, self.project)
        except AlertNotSent as failure:
            if failure.is_timeout:
                self._silent[server] = str(failure)
            state.record_failure(recipient, str(failure), is_new_attempt=False)
            self.problems.append(f"{dataset_id or _PROJECT}: not sent to {recipient}. {failure}")
        else:
            for incident in incidents:
                incident.due.remove(recipient)
                incident.told.add(recipient)
                incident.told_at = datetime.now(UTC)
            self.sent += 1
        prune_state(state)
        files.save(state)
