"""Runs any change of a table: takes the writer lock, retries until an attempt commits, and saves a report.

Loads, undo, erasure, checks and pushes all use it. The lock only avoids wasted work. Safety comes from the Delta
commit, which exactly one writer wins.
"""

import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from datetime import UTC, datetime
from typing import Any

from polars.exceptions import PanicException

from dataset_platform import log
from dataset_platform.errors import PlatformError
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import AuditEvent, audit_scope
from dataset_platform.store.delta.delta_log import CommitConflict, latest_version
from dataset_platform.store.external_changes import external_change_error
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report, ReportStatus
from dataset_platform.store.reports.report_store import REPORTS_FOLDER, ReportStore, redact_report_file
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace, writer_lock

MAX_ATTEMPTS = 50

_OUTCOME_OF_FAILURE = {
    "load": "Nothing was loaded.",
    "erase": "It is not finished.",
    "maintain": "It is not finished.",
    "push": "A push arrives whole or not at all.",
}
"""By the report's action, what a failure means for the user. The others changed nothing."""


class Transaction:
    """One change of a table, with its workspace and its report."""

    remote_name = "source"
    """What messages call the system that a SourceError comes from."""

    def __init__(
        self, folder: StoragePath, report: Report, progress: Callable[[str], None], *, waits: bool = True
    ) -> None:
        """With `waits`, it takes the table's writer lock, and so runs after any load that has started."""
        self.folder = folder
        self.report = report
        self.progress = progress
        self.workspace = Workspace(folder, report.id)
        self.reports = ReportStore(folder)
        self._waits = waits
        self._is_outcome_known = True
        self._erasures_seen: int | None = None

    def run(self, attempt: Callable[[], None]) -> Report:
        """Call `attempt` until it does not conflict with another writer. It should end by calling `commit`.

        Failures come back in the report. An interruption is raised again once it has been reported.
        """
        try:
            if self.folder.local_path:
                self.reports.recover()  # first, since what a crashed load left may be what fills the disk
            self.workspace.open(self.report.to_bytes())
            with self.writer_lock() if self._waits else nullcontext():
                self.reports.recover(own_id=self.report.id)  # the previous holder of the lock may have crashed since
                self._retry_on_conflict(attempt)
        except (Exception, PanicException) as error:
            self._report_failure("failure", error)
        except BaseException as interruption:
            self._report_failure("cancelled", interruption)
            raise
        finally:
            self._save_report()
        return self.report

    def run_audited(self, attempt: Callable[[], None], event: AuditEvent) -> Report:
        """As `run`, but the audit event is written before anything is touched. If that fails, so does the change."""
        event.details["report"] = self.report.id
        is_recorded = False
        with ExitStack() as audit:

            def audited_attempt() -> None:
                nonlocal is_recorded
                if not is_recorded:
                    audit.enter_context(audit_scope(self.folder.parent, event))
                    is_recorded = True
                attempt()

            event.set_outcome(self.run(audited_attempt))
        return self.report

    def writer_lock(self) -> AbstractContextManager[Any]:
        self.progress("Waiting for another load of this dataset")
        return writer_lock(self.folder)

    def commit(
        self, pending: PendingCommit, outcome: Report, undoable_as: str | None, *, needs_clean_up: bool = False
    ) -> None:
        """Commit the pending changes, if there are any, and make `outcome` the report.

        `undoable_as` is what `dsp undo` calls the change. With `needs_clean_up`, the change counts as failed if its
        process dies after the commit.
        """
        self._erasures_seen = pending.ledger_state.erasures
        if outcome.action == "load" and pending.ledger_state.external_change:
            raise external_change_error(pending.ledger_state.external_change, outcome.dataset)
        if pending.has_changes:
            outcome.version = pending.base.next_version
            self.progress("Committing")
            report_after_crash = _without_clean_up(outcome) if needs_clean_up else outcome
            pending.commit(report_after_crash.to_bytes(), undoable_as)
        self.report = outcome.model_copy(update={"finished_at": datetime.now(UTC)})

    def _retry_on_conflict(self, attempt: Callable[[], None]) -> None:
        for number in range(MAX_ATTEMPTS):
            version = latest_version(self.folder)
            self.report.notes = []
            self.report.checks = []
            try:
                attempt()
                return
            except (Exception, PanicException) as error:
                if not isinstance(error, CommitConflict) and not self._was_overtaken(version):
                    raise
                log.debug("another writer committed first", attempt=number + 1)
                self.workspace.discard_uncommitted()
                time.sleep(random.uniform(0, 0.02 * min(number, 10)))
        raise PlatformError(f"Other writers changed the table during each of {MAX_ATTEMPTS} attempts.")

    def _was_overtaken(self, version: int) -> bool:
        """Whether another writer has committed during the attempt. It may have deleted files that the attempt read."""
        if self.report.action == "push" or self.workspace.is_in_doubt or self.workspace.committed_report():
            return False
        try:
            return latest_version(self.folder) != version
        except OSError:
            return False

    def _report_failure(self, status: ReportStatus, cause: BaseException) -> None:
        """Whatever went wrong, the Delta log decides whether the change happened."""
        log.stack(cause)
        with suppress(OSError):
            self.workspace.discard_uncommitted()
        outcome = _OUTCOME_OF_FAILURE.get(self.report.action, "Nothing was changed.")
        try:
            committed = self.workspace.committed_report()
        except OSError:
            committed = None
            self._is_outcome_known = False
            outcome = "It may have committed. Once the storage is back, the dataset's history shows whether it did."
        if committed:
            self.report = Report.model_validate_json(committed)
        elif status == "cancelled":
            self.report = self.report.as_uncommitted(status, f"It was cancelled. {outcome}")
        elif isinstance(cause, LossyTypeChange):
            self.report = self.report.as_uncommitted(status, f"A declared type does not fit the table. {outcome}")
            self.report.errors += cause.messages
        else:
            may_quote = self.report.action != "erase"  # a library's error could quote the values to erase
            error = Message.from_error(
                cause, outcome=outcome, remote_name=self.remote_name, quotes_unexpected=may_quote
            )
            self.report = self.report.as_uncommitted(status, error)

    def _save_report(self) -> None:
        """If it cannot be saved, or its outcome is unknown, the next load saves it from the workspace and the log."""
        if self._is_outcome_known and self.report.status != "running":
            with suppress(OSError), log.step("save report", status=self.report.status):
                self.reports.save(self.report, self.workspace)
                self._redact_after_concurrent_erasure()
        self.workspace.release()

    def _redact_after_concurrent_erasure(self) -> None:
        """An erasure redacts the saved reports. One that ran since our commit has missed this report."""
        if self._erasures_seen is None or not any(message.quotes_values for message in self.report.all_messages()):
            return
        with suppress(PlatformError):
            if Snapshot(self.folder).ledger.state.erasures > self._erasures_seen:
                reports_folder = self.folder / REPORTS_FOLDER
                redact_report_file(reports_folder / f"{self.report.id}.json", reports_folder)


def _without_clean_up(outcome: Report) -> Report:
    """The report of a change that was committed, but whose process died before it had cleaned up."""
    message = f"It was committed, but its clean-up did not finish. Run: dsp maintain {outcome.dataset}"
    return outcome.model_copy(update={"status": "failure", "errors": [Message.plain(message)], "notes": []})
