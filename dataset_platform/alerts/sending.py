"""Sends each recipient one message with all of a dataset's incidents that are due for them."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property

from filelock import Timeout

from dataset_platform.alerts.access_requests import AccessRequestStore
from dataset_platform.alerts.content import Alert, compose_alert, compose_site_alert, inbox_notice
from dataset_platform.alerts.inbox import INBOX_PREFIX, Inbox, InboxMessage, surely_holds
from dataset_platform.alerts.reconcile import always_final, prune_state, reconcile_incidents, table_folder
from dataset_platform.alerts.state import PROJECT_LABEL, AlertState, AlertStore, RetryStatus, group_problems
from dataset_platform.catalog.status.finder import ProblemFinder
from dataset_platform.config.models.grants import GRANTS_FILE
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.store.reports.report import Report

_IN_PROGRESS = "It is being sent, or its sender was stopped."


def is_anything_due(dataset: DatasetSpec) -> bool:
    """Update the dataset's incidents and its subscribers' inboxes. Returns whether a message is due to be sent."""
    alert_store = AlertStore(dataset.table_folder)
    if not alert_store.has_reports():
        return False
    try:
        with alert_store.lock(0):
            state = reconcile_incidents(dataset.project, dataset.id, ProblemFinder(dataset.project))
            _deliver_to_inboxes(dataset.project, dataset.id, state, alert_store)
            return bool(state.due_recipients())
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
                if dataset_id:
                    _deliver_to_inboxes(self.project, dataset_id, state, alert_store)
                recipients = state.waiting_recipients() if self.ignores_back_off else state.due_recipients()
                for recipient in recipients:
                    if time.monotonic() < self.deadline:
                        self._notify(recipient, dataset_id, state, alert_store)
        except Timeout:
            self.problems.append(f"{dataset_id or PROJECT_LABEL}: another process is sending its alerts.")
        if dataset_id is None:
            self.send_access_requests()

    def send_access_requests(self) -> None:
        """Tell of new requests for a role, and of their decisions."""
        requests = AccessRequestStore(self.project)
        requests.settle()
        requests.send_mail(self._transmit, self.lock_timeout_seconds, backs_off=not self.ignores_back_off)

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
        state.record_failure(recipient, _IN_PROGRESS, is_new_attempt=True)
        alert_store.save_state(state)
        if not dataset_id or state.audience is None or state.audience.get(recipient):
            alert = compose_alert(self.project, dataset_id, state.incidents, recipient)
        elif surely_holds(recipient, "view", self.project, dataset_id):
            alert = compose_site_alert(self.project, dataset_id, state.incidents, recipient)
        else:
            alert = inbox_notice(self.project)
        if reason := self._transmit(alert, recipient):
            state.record_failure(recipient, reason, is_new_attempt=False)
        else:
            state.mark_told(recipient)
        prune_state(state)
        alert_store.save_state(state)

    def _transmit(self, alert: Alert, recipient: str) -> str | None:
        """Returns why it was not sent, or None."""
        from dataset_platform.alerts.transport import AlertNotSent, send_alert  # imports the mail and chat clients

        server = "@" if "@" in recipient else recipient  # all addresses share the mail server
        try:
            if server in self._timed_out_servers:  # waiting for it once more would hold up all the others
                raise AlertNotSent(self._timed_out_servers[server], is_timeout=True)
            send_alert(alert, recipient, self.project)
        except AlertNotSent as failure:
            if failure.is_timeout:
                self._timed_out_servers[server] = str(failure)
            self.problems.append(f"{alert.dataset or PROJECT_LABEL}: not sent to {recipient}. {failure}")
            return str(failure)
        self.sent += 1
        return None


def _deliver_to_inboxes(project: ProjectConfig, dataset_id: str, state: AlertState, alert_store: AlertStore) -> None:
    """The caller holds the lock."""
    recipients = [name for name in state.waiting_recipients() if name.startswith(INBOX_PREFIX)]
    for recipient in recipients:
        alert = compose_site_alert(project, dataset_id, state.incidents, recipient)
        report = None if alert.status == "recovered" else alert.incidents[0]["report"]
        message = InboxMessage(
            status=alert.status, title=alert.title, body=alert.body, dataset=dataset_id, report=report
        )
        Inbox(project, recipient.removeprefix(INBOX_PREFIX)).deliver(message, f"{dataset_id} {alert.incidents}")
        state.mark_told(recipient)
    if recipients:
        prune_state(state)
        alert_store.save_state(state)
