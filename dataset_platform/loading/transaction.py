"""How any change of a table runs: it takes its turn, makes attempts until one commits, and leaves a report."""

import logging
import random
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from datetime import UTC, datetime
from typing import Any

from polars.exceptions import PanicException

from dataset_platform.errors import PlatformError, SourceError, is_disk_full
from dataset_platform.loading.schema_evolution import LossyTypeChange
from dataset_platform.storage.bucket import redact_signatures
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import AuditEvent, audit_scope
from dataset_platform.store.delta.delta_log import CommitConflict, latest_version
from dataset_platform.store.external_changes import describe_external_change
from dataset_platform.store.pending_commit import PendingCommit
from dataset_platform.store.reports.report import Message, Report, ReportStatus
from dataset_platform.store.reports.report_store import REPORTS_FOLDER as REPORTS
from dataset_platform.store.reports.report_store import ReportStore, redact_report_file
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import Workspace, writer_lock

MAX_ATTEMPTS = 50
_log = logging.getLogger(__name__)


class Transaction:
    remote_name = "source"

    def __init__(self, folder: StoragePath, report: Report, progress: Callable[[str], None]) -> None:
        self.folder, self.report, self.progress = folder, report, progress
        self.workspace = Workspace(folder, report.id)
        self.reports = ReportStore(folder)
        self._is_outcome_known = True
        self._erasures_seen: int | None = None

    def run(self, attempt: Callable[[], None]) -> Report:
        """Failures come back in the report. An interruption is raised again once it is reported."""
        try:
            self.reports.recover()  # first, since what a dead load left may be what fills the disk
            self.workspace.open(self.report.to_bytes())
            with self.writer_lock():
                self.reports.recover()  # the load that had the turn before may have died since
                self._repeat(attempt)
        except (Exception, PanicException) as error:
            self._stop("failure", error)
        except BaseException as interruption:
            self._stop("cancelled", interruption)
            raise
        finally:
            self._file_report()
        return self.report

    def writer_lock(self) -> AbstractContextManager[Any]:
        self.progress("Waiting for another load of this dataset")
        return writer_lock(self.folder)

    def run_audited(self, attempt: Callable[[], None], event: AuditEvent) -> Report:
        """The event is written before anything is touched. If that fails, so does the change."""
        event.details["report"] = self.report.id
        with ExitStack() as trail:

            def recorded_attempt() -> None:
                if not begun:
                    begun.append(trail.enter_context(audit_scope(self.folder.parent, event)))
                attempt()

            begun: list[AuditEvent] = []
            event.set_outcome(self.run(recorded_attempt))
        return self.report

    def commit(
        self, draft: PendingCommit, outcome: Report, undoable_as: str | None, *, needs_clean_up: bool = False
    ) -> None:
        """Commit the draft, if it holds anything. With `needs_clean_up`, a process that then dies has failed."""
        self._erasures_seen = draft.ledger_state.erasures
        if outcome.action == "load" and draft.ledger_state.outside_change:
            raise PlatformError(describe_external_change(draft.ledger_state.outside_change, outcome.dataset))
        if draft.has_changes:
            outcome.version = draft.base.next_version
            self.progress("Committing")
            draft.commit((_unfinished(outcome) if needs_clean_up else outcome).to_bytes(), undoable_as)
        self.report = outcome.model_copy(update={"finished_at": datetime.now(UTC)})

    def _repeat(self, attempt: Callable[[], None]) -> None:
        for number in range(MAX_ATTEMPTS):
            version = latest_version(self.folder)
            try:
                self.report.notes, self.report.checks = [], []
                return attempt()
            except (Exception, PanicException) as error:
                if not isinstance(error, CommitConflict) and not self._was_overtaken(version):
                    raise
                self.workspace.discard_uncommitted()
                time.sleep(random.uniform(0, 0.02 * min(number, 10)))
        raise PlatformError(f"Other writers changed the table during each of {MAX_ATTEMPTS} attempts.")

    def _was_overtaken(self, version: int) -> bool:
        """Whether another writer has committed during the attempt. It may have deleted files that the attempt read."""
        if self.report.action == "push" or self.workspace.is_in_doubt or self.workspace.committed_report():
            return False
        with suppress(OSError):
            return latest_version(self.folder) != version
        return False

    def _file_report(self) -> None:
        """If it cannot be filed, or is not known, the next load files it from the workspace and the log."""
        if self._is_outcome_known and self.report.status != "running":
            with suppress(OSError):
                self.reports.save(self.report, self.workspace)
                self._catch_up_with_erasures()
        self.workspace.release()

    def _catch_up_with_erasures(self) -> None:
        """An erasure takes the quoted values out of the filed reports. It has missed one that is filed after it."""
        report = self.report
        if self._erasures_seen is None or not any(message.quotes_values for message in report.all_messages()):
            return
        with suppress(PlatformError):
            if Snapshot(self.folder).ledger.state.erasures > self._erasures_seen:
                redact_report_file(self.folder / REPORTS / f"{report.id}.json", self.folder / REPORTS)

    def _stop(self, status: ReportStatus, cause: BaseException) -> None:
        """Whatever went wrong, the log decides whether the change happened."""
        with suppress(OSError):
            self.workspace.discard_uncommitted()
        nothing = _AFTERMATH.get(self.report.action, "Nothing was changed.")
        try:
            committed = self.workspace.committed_report()
        except OSError:
            committed = None
            self._is_outcome_known = False
            nothing = f"It may have committed. Once the storage is back, see: dsp history {self.report.dataset}"
        if committed:
            self.report = Report.model_validate_json(committed)
        elif isinstance(cause, LossyTypeChange):
            self.report = self.report.as_uncommitted(status, f"A declared type does not fit the table. {nothing}")
            self.report.errors += cause.messages
        elif isinstance(cause, SourceError):
            self.report = self.report.as_uncommitted(status, f"{cause.reason} {nothing}")
            self.report.errors[0].kind = "source_error"
            self.report.errors[0].message += f" The {self.remote_name} said: {cause.detail}" * bool(cause.detail)
        else:
            reason = "It was cancelled." if status == "cancelled" else _explained(cause)
            self.report = self.report.as_uncommitted(status, f"{reason} {nothing}")
            if reason.startswith("Unexpected") and self.report.action != "erase":
                self.report.errors[0].message += f" It said: {redact_signatures(str(cause))}"
                _log.debug("The load failed", exc_info=cause)


_AFTERMATH = {
    "load": "Nothing was loaded.",
    "erase": "It is not finished.",
    "maintain": "It is not finished.",
    "push": "A push arrives whole or not at all.",
}


def _unfinished(outcome: Report) -> Report:
    message = f"It was committed, but its clean-up did not finish. Run: dsp maintain {outcome.dataset}"
    return outcome.model_copy(update={"status": "failure", "errors": [Message.plain(message)], "notes": []})


def _explained(error: BaseException) -> str:
    """Without the error's own words unless they are known to hold no values and no paths."""
    if isinstance(error, PlatformError):
        return str(error)
    if is_disk_full(error):
        return "The disk is full. Free some space and try again."
    if isinstance(error, OSError) and error.strerror:
        return f"The storage failed: {error.strerror}."
    return f"Unexpected {type(error).__name__}."
