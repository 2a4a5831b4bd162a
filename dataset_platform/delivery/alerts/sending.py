"""Tells each recipient, in one message, all that they have yet to hear about a dataset."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from dataset_platform.config.project import Declaration, InvalidConfig, ProjectConfig
from dataset_platform.delivery.alerts.reading import Fate, catch_up, final, table_folder, tidy
from dataset_platform.delivery.alerts.state import AlertFiles, State
from dataset_platform.delivery.alerts.text import alert_about
from dataset_platform.storage.locks import Timeout
from dataset_platform.store.report import Report

_UNDER_WAY = "It is being sent, or its sender was stopped."


def is_anything_due(dataset: Declaration) -> bool:
    """Reads the new reports, and sends nothing."""
    files = AlertFiles(dataset.table_folder)
    if not files.has_work():
        return False
    try:
        with files.lock(0):
            return bool(catch_up(dataset.project, dataset.id, dataset).due_now())
    except Timeout:  # the sender that has the lock may have read the reports before the latest was filed
        return True


@dataclass
class Mailing:
    """One round of sending, for any number of datasets."""

    project: ProjectConfig
    patience: float = 300
    """How long to wait for another sender."""
    deadline: float = math.inf
    """On the monotonic clock. What is not begun by then stays due."""
    fate_of: Callable[[Report], Fate] = final
    retries_now: bool = False
    sent: int = 0
    problems: list[str] = field(default_factory=list)
    _silent: dict[str, str] = field(default_factory=dict)

    def send(self, dataset_id: str) -> None:
        files = AlertFiles(table_folder(self.project, dataset_id))
        if not files.has_reports():
            return
        try:
            dataset = self.project.dataset(dataset_id)
        except InvalidConfig:
            dataset = None
        try:
            with files.lock(self.patience):
                state = catch_up(self.project, dataset_id, dataset, self.fate_of)
                for recipient in state.waiting() if self.retries_now else state.due_now():
                    if time.monotonic() < self.deadline:
                        self._tell(recipient, dataset_id, dataset, state, files)
        except Timeout:
            self.problems.append(f"{dataset_id}: another process is sending its alerts.")

    def _tell(
        self, recipient: str, dataset_id: str, dataset: Declaration | None, state: State, files: AlertFiles
    ) -> None:
        from dataset_platform.delivery.alerts.transport import NotSent, transmit

        incidents = [incident for incident in state.incidents if recipient in incident.due]
        server = "@" if "@" in recipient else recipient
        state.set_back(recipient, _UNDER_WAY, is_new_attempt=True)
        files.save(state)
        try:
            if server in self._silent:  # waiting for it once more would hold up all the others
                raise NotSent(self._silent[server], is_silence=True)
            transmit(alert_about(self.project, dataset_id, dataset, incidents, recipient), recipient, self.project)
        except NotSent as failure:
            if failure.is_silence:
                self._silent[server] = str(failure)
            state.set_back(recipient, str(failure), is_new_attempt=False)
            self.problems.append(f"{dataset_id}: not sent to {recipient}. {failure}")
        else:
            for incident in incidents:
                incident.due.remove(recipient)
                incident.told.add(recipient)
            self.sent += 1
        tidy(state)
        files.save(state)
