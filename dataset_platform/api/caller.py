"""Who asks for an operation, and what follows every operation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

from dataset_platform.alerts.after_load import alert_after
from dataset_platform.config.project import DatasetSpec
from dataset_platform.errors import AdviceWording
from dataset_platform.loading.request import LoadRequest, user_trigger
from dataset_platform.store.reports.report import Report, Trigger


def _ignore(_text: str) -> None:
    pass


@dataclass(frozen=True)
class Caller:
    """Who asks for an operation, and how the operation talks back to them."""

    started_by: Trigger
    """The name that goes into reports and the audit trail."""
    progress: Callable[[str], None] = _ignore
    """Receives a short description of the current step."""
    confirm: Callable[[str], None] | None = None
    """Receives what a destructive operation is about to do, and raises to stop it. With None, nobody is asked."""
    dry_run_first: bool = False
    """Try a change before making it, so that an impossible one raises an error instead of leaving a failed report."""
    wording: AdviceWording | None = None
    """How a report tells this caller to set an option, such as "pass force=True". By default as on the command line."""

    @classmethod
    def user(cls, kind: Literal["cli", "python"]) -> Self:
        """The user who is logged in on this machine."""
        return cls(user_trigger(kind))

    def request(self) -> LoadRequest:
        """A request without options, for the operations that take one."""
        return LoadRequest(self.started_by, progress=self.progress)

    def ask(self, question: str | None) -> None:
        """Ask for confirmation, if there is a question and somebody to answer it."""
        if question and self.confirm:
            self.confirm(question)


def send_alerts(dataset: DatasetSpec, caller: Caller) -> None:
    """Send the alerts that an operation has made due.

    After a Dagster run the alerts sensor sends them instead, because it knows whether the run will be retried.
    """
    if not caller.started_by.dagster_run:
        alert_after(dataset)


def finish(dataset: DatasetSpec, caller: Caller, report: Report) -> Report:
    """The last step of every operation that has a report: send its alerts, and word its advice for the caller."""
    send_alerts(dataset, caller)
    return report if caller.wording is None else report.reworded(caller.wording)
