"""Operations whose question and answer are separate requests, as on a web page.

The question comes with a digest of what it rests on, and with an id. The operation runs only while that digest is
unchanged, once for each id, and in a thread that outlives the request. Its record in the lake's `_actions/` tells any
server process how it stands. A record holds no value of a dataset, and is deleted after two days.
"""

import hashlib
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from filelock import Timeout
from pydantic import BaseModel

from dataset_platform import log
from dataset_platform.api import loading
from dataset_platform.api.caller import Caller, send_alerts
from dataset_platform.api.publishing import how_upload_removes_rows
from dataset_platform.api.status import list_titles
from dataset_platform.catalog.status import dismiss as dismissal
from dataset_platform.catalog.status.problem import Problem
from dataset_platform.concurrency import run_in_background
from dataset_platform.config.project import DatasetSpec, ProjectConfig
from dataset_platform.errors import ConfigError, PlatformError
from dataset_platform.lifecycle.change import table_state
from dataset_platform.masking_in_place.jobs import MaskingJobStore
from dataset_platform.masking_in_place.reports import MaskingReport
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.audit import audit_event, audit_scope
from dataset_platform.store.reports.report import Report, ReportStatus, new_report_id
from dataset_platform.store.reports.report_store import report_start_time
from dataset_platform.store.snapshot import Snapshot
from dataset_platform.store.workspace import LOAD_ID_PATTERN
from dataset_platform.text import counted

ACTIONS_FOLDER = "_actions"
MAX_QUESTION_AGE = timedelta(days=1)
WAIT_SECONDS = 2.0
"""How long `start` waits, so that a quick action has ended when its page is shown."""
PROGRESS_SECONDS = 1.0
CHANGED = "Something has changed since you were asked, so nothing was done."
_REFRESH_SLOTS = threading.BoundedSemaphore(2)
"""A load takes hundreds of MB, so a process runs few at once."""

Operation = Callable[[Caller], object]
"""Returns its report, if it has one."""


class _Asked(Exception):
    """Stops an operation at its question."""


@dataclass(frozen=True)
class Action:
    """An operation that asks its caller before it changes anything."""

    operation: Operation
    describe_state: Callable[[], str]
    """A text that changes whenever the operation could do something other than it said."""

    def state(self) -> str:
        return hashlib.sha256(self.describe_state().encode()).hexdigest()

    def question(self, caller: Caller) -> str:
        """What it would do. Nothing is changed. Raises PlatformError if it cannot be done."""

        def stop(question: str) -> None:
            raise _Asked(question)

        try:
            self.operation(replace(caller, confirm=stop))
        except _Asked as asked:
            return str(asked)
        raise AssertionError("The operation did not ask.")

    def run(self, caller: Caller, confirmed_state: str) -> object:
        """Raises PlatformError if the state is no longer the confirmed one."""

        def confirm(_question: str) -> None:
            if self.state() != confirmed_state:
                raise PlatformError(CHANGED)

        return self.operation(replace(caller, confirm=confirm))


class ActionRecord(BaseModel):
    """How the answer to one question stands."""

    id: str
    by: str
    title: str
    dataset: str | None = None
    back: str = "/"
    """The path of the page that offered the action."""
    status: ReportStatus = "running"
    lines: list[str] = []
    """The current step while it runs, and then the outcome."""
    report: str | None = None
    """Id of the dataset's report."""


def on_table(dataset: DatasetSpec, operation: Operation) -> Action:
    """An operation of `api.changes`."""
    return Action(operation, lambda: f"{table_state(Snapshot(dataset.table_folder))} {_settings_of(dataset)}")


def on_masking_backups(project: ProjectConfig, connection: str, operation: Operation) -> Action:
    """An operation of `api.masking`."""
    settings = repr(project.connection(connection))  # raises if there is none
    jobs = MaskingJobStore(project, connection)
    return Action(operation, lambda: " ".join([settings, *(job.model_dump_json() for job in jobs.all())]))


def refresh(dataset: DatasetSpec) -> Action:
    """What a refresh does follows from the settings alone, so another load in between does not stop it."""

    def operation(caller: Caller) -> Report:
        caller.ask(_describe_refresh(dataset))
        caller.progress("Waiting for other refreshes")
        event = audit_event("refresh", dataset.id, caller.started_by)
        with _REFRESH_SLOTS, audit_scope(dataset.project.lake, event):
            caller.progress("Starting")
            report = loading.refresh(dataset, replace(caller, confirm=None))
            event.details["report"] = report.id
            event.set_outcome(report)
        return report

    return Action(operation, lambda: _settings_of(dataset))


def dismiss(dataset: DatasetSpec, kind: str, subject: str) -> Action:
    """Dismisses the problem that was shown, and not a later one of the same file."""
    selected: list[Problem] | None = None

    def problems() -> list[Problem]:
        nonlocal selected
        if selected is None:
            try:
                selected = dismissal.select_problems(
                    dataset,
                    [subject] if kind == "rejected_file" else [],
                    rows=kind == "quarantined_rows",
                    failed_load=kind == "failed_load",
                    misread=kind == "misread_batches",
                    checks=[subject] if kind == "failing_check" else [],
                    everything=False,
                )
            except ConfigError:
                selected = []
        return selected

    def operation(caller: Caller) -> None:
        if not problems():
            raise PlatformError("This problem is no longer open, or is not of a kind that can be dismissed.")
        effect = "The table stays as it is." if kind == "misread_batches" else "That data stays out of the table."
        caller.ask(f"This will stop showing as a problem:\n{list_titles(problems())}\n{effect}")
        dismissal.dismiss_problems(dataset, problems(), caller.started_by)
        send_alerts(dataset, caller)

    return Action(operation, lambda: repr([(each.kind, each.subject, each.report, each.count) for each in problems()]))


def new_question_id() -> str:
    return new_report_id()


def is_answerable(question_id: str) -> bool:
    """An old question is not, since the record of its first answer may be gone."""
    if not LOAD_ID_PATTERN.fullmatch(question_id):
        return False
    try:
        return abs(datetime.now(UTC) - report_start_time(question_id)) < MAX_QUESTION_AGE
    except ValueError:
        return False


def claim_question(project: ProjectConfig, by: str, question_id: str) -> bool:
    """For an operation that ends within its request. False if the question was answered before."""
    return _claim(project, ActionRecord(id=question_id, by=by, title="Form", status="success"))


def _claim(project: ProjectConfig, record: ActionRecord) -> bool:
    """Store the record. False if its question was answered before."""
    path = _record_path(project, record.id)
    path.parent.mkdir()
    try:
        path.create(record.model_dump_json().encode(), path.parent)
    except FileExistsError:
        return False
    oldest_kept = f"{datetime.now(UTC) - 2 * MAX_QUESTION_AGE:%Y%m%d-%H%M%S}"
    with suppress(OSError):
        for other in path.parent.glob("[0-9]*"):
            if other.name < oldest_kept:
                other.unlink()
    return True


def start(project: ProjectConfig, caller: Caller, record: ActionRecord, action: Action, confirmed_state: str) -> None:
    """Run the action in the background, unless its question was answered before."""
    path = _record_path(project, record.id)
    claimed = threading.Event()

    def work() -> None:
        try:
            path.parent.mkdir()
            with suppress(Timeout), path.with_suffix(".lock").lock(WAIT_SECONDS):
                if _claim(project, record):
                    claimed.set()
                    _run_and_record(path, caller, record, action, confirmed_state)
        finally:
            claimed.set()

    running = run_in_background(work)
    claimed.wait()
    if wait([running], WAIT_SECONDS).done:
        running.result()


def find_record(project: ProjectConfig, question_id: str) -> ActionRecord | None:
    """None if the question has no answer. An action whose process has died is given as failed."""
    if not LOAD_ID_PATTERN.fullmatch(question_id):
        return None
    path = _record_path(project, question_id)
    try:
        record = ActionRecord.model_validate_json(path.read_bytes())
        if record.status != "running" or path.with_suffix(".lock").is_locked():
            return record
        record = ActionRecord.model_validate_json(path.read_bytes())  # it may have ended before the lock was tested
    except FileNotFoundError:
        return None
    if record.status == "running":
        record.status = "failure"
        record.lines = ["The server stopped before this was reported. The history shows how far it got."]
    return record


def _run_and_record(path: StoragePath, caller: Caller, record: ActionRecord, action: Action, state: str) -> None:
    def progress(text: str) -> None:
        record.lines = [text]

    running = run_in_background(lambda: action.run(replace(caller, progress=progress), state))
    while not wait([running], PROGRESS_SECONDS).done:
        with suppress(OSError):
            path.write_atomically(record.model_dump_json().encode(), path.parent)
    record.lines = []
    try:
        outcome = running.result()
        record.status = outcome.status if isinstance(outcome, Report | MaskingReport) else "success"
        if isinstance(outcome, Report):
            record.report = outcome.id
            record.lines = _outcome_lines(outcome)
        elif isinstance(outcome, MaskingReport):
            record.lines = [outcome.summary, *outcome.errors]
    except Exception as error:
        log.stack(error)
        record.status = "failure"
        record.lines = [error.reason if isinstance(error, PlatformError) else f"It failed ({type(error).__name__})."]
    path.write_atomically(record.model_dump_json().encode(), path.parent)


def _outcome_lines(report: Report) -> list[str]:
    """What concerns a load's files stays in its report, since no erasure reaches these lines."""
    lines = [error.without_values for error in report.errors]
    if report.action != "load":
        notes = [note.without_values for note in report.notes if not report.errors]
        return [*lines, *notes[1:]]  # the first is the summary, which may name a file
    counts = {"added": report.rows.inserted, "updated": report.rows.updated, "removed": report.rows.deleted}
    counts["quarantined"] = sum(file.rows.rejected for file in report.files if file.status == "loaded")
    lines += [f"{counted(count, 'row')} {label}." for label, count in counts.items() if count]
    if report.rejected_files:
        lines.append(f"{counted(len(report.rejected_files), 'file')} rejected.")
    return lines or ["There was nothing new."]


def _describe_refresh(dataset: DatasetSpec) -> str:
    config = dataset.config
    if config.is_derived:
        lines = [f"This will bring {dataset.id} up to date with the datasets that it is built from."]
    elif config.source.connection:
        lines = [f"This will load what is new for {dataset.id} at {config.source.connection}."]
    else:
        lines = [f"This will load the files that are waiting for {dataset.id}, if there are any."]
    if effect := how_upload_removes_rows(config):
        lines.append(f"A load of this dataset {effect}.")
    elif config.load_mode.overwrites_rows:
        lines.append("Stored rows are overwritten by new rows with the same key.")
    lines.append("Datasets that follow this one are then brought up to date as usual.")
    lines.append("You can leave the page while it runs.")
    return "\n".join(lines)


def _settings_of(dataset: DatasetSpec) -> str:
    return dataset.config.model_dump_json()


def _record_path(project: ProjectConfig, question_id: str) -> StoragePath:
    return project.lake / ACTIONS_FOLDER / f"{question_id}.json"
