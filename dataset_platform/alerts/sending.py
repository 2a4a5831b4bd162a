"""Sends each recipient one message with all of a dataset's incidents that are due for them."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import cached_property

from filelock import Timeout

from dataset_platform.alerts.content import compose_alert
from dataset_platform.alerts.reconcile import always_final, prune_state, reconcile_incidents, table_folder
from dataset_platform.alerts.state import PROJECT_LABEL, AlertState, AlertStore, RetryStatus, group_problems
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.store.reports.report import Report

_IN_PROGRESS = "It is being sent, or its sender was stopped."


def is_anything_due(dataset: DatasetSpec) -> bool:
    """Update the dataset's incidents, and return whether a message is due. Sends nothing."""
    alert_store = AlertStore(dataset.table_folder)
    if not alert_store.has_reports():
        return False
    try:
        with alert_store.lock(0):
            return bool(
                reconcile_incidents(dataset.project, dataset.id, ProblemFinder(dataset.project)).due_recipients()
            )
    except Timeout:  # the sender that has the lock may have read the reports before the latest was saved
        return True


@dataclass
class AlertSender:
    """One round of sending, for any number of datasets."""

    project: ProjectConfig
    lock_timeout_seconds: float = 300
    """How long to wait for another sender."""
    deadline: float = math.inf
    """On the monotonic clock. What has not started by then stays due."""
    retry_status: Callable[[Report], RetryStatus] = always_final
    ignores_back_off: bool = False
    sent: int = 0
    """How many messages were sent."""
    problems: list[str] = field(default_factory=list)
    """What went wrong, one line each."""
    _timed_out_servers: dict[str, str] = field(default_factory=dict)

    def send_if_due(self, dataset_id: str | None) -> None:
        """Cheap enough to call for every dataset, every few seconds."""
        alert_store = AlertStore(table_folder(self.project, dataset_id))
        if alert_store.has_work() or alert_store.may_be_outdated(self._edited_at(dataset_id)):
            self.send(dataset_id)

    def send(self, dataset_id: str | None) -> None:
        """`dataset_id` is None for the problems that belong to no dataset, such as a stopped sensor."""
        alert_store = AlertStore(table_folder(self.project, dataset_id))
        if (
            dataset_id
            and not alert_store.has_reports()
            and not group_problems(self._finder.dataset_problems(dataset_id))
        ):
            return  # a dataset that was never loaded gets no folder in the lake without need
        try:
            with alert_store.lock(self.lock_timeout_seconds):
                state = reconcile_incidents(self.project, dataset_id, self._finder, self.retry_status)
                recipients = state.waiting_recipients() if self.ignores_back_off else state.due_recipients()
                for recipient in recipients:
                    if time.monotonic() < self.deadline:
                        self._notify(recipient, dataset_id, state, alert_store)
        except Timeout:
            self.problems.append(f"{dataset_id or PROJECT_LABEL}: another process is sending its alerts.")

    @cached_property
    def _finder(self) -> ProblemFinder:
        return ProblemFinder(self.project)

    def _edited_at(self, dataset_id: str | None) -> float:
        with suppress(FileNotFoundError):
            if dataset_id:
                return self.project.edited_at(dataset_id)
            return (self.project.root / GRANTS_FILE).stat().st_mtime
        return 0

    def _notify(self, recipient: str, dataset_id: str | None, state: AlertState, alert_store: AlertStore) -> None:
        """The attempt is saved before it is made, so that a sender that keeps dying backs off too."""
        from dataset_platform.alerts.transport import AlertNotSent, send_alert  # imports the mail and chat clients

        incidents = [incident for incident in state.incidents if recipient in incident.due]
        server = "@" if "@" in recipient else recipient  # all addresses share the mail server
        state.record_failure(recipient, _IN_PROGRESS, is_new_attempt=True)
        alert_store.save_state(state)
        try:
            if server in self._timed_out_servers:  # waiting for it once more would hold up all the others
                raise AlertNotSent(self._timed_out_servers[server], is_timeout=True)
            send_alert(compose_alert(self.project, dataset_id, state.incidents, recipient), recipient, self.project)
        except AlertNotSent as failure:
            if failure.is_timeout:
                self._timed_out_servers[server] = str(failure)
            state.record_failure(recipient, str(failure), is_new_attempt=False)
            self.problems.append(f"{dataset_id or PROJECT_LABEL}: not sent to {recipient}. {failure}")
        else:
            for incident in incidents:
                incident.due.remove(recipient)
                incident.told.add(recipient)
                incident.told_at = datetime.now(UTC)
            self.sent += 1
        prune_state(state)
        alert_store.save_state(state)
