"""Saves and finds the reports of a table's runs, and recovers the reports of runs whose process died.

Each report is one JSON file in `_reports/`. Small index files beside them name the latest report of certain kinds, so
that sensors need not read them all.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from itertools import islice

from dataset_platform import log
from dataset_platform.storage.path import Scratch, StoragePath
from dataset_platform.store.activity import record_activity
from dataset_platform.store.delta.delta_log import OBJECT_STORE_CHECKPOINT_INTERVAL
from dataset_platform.store.reports.outbox import Outbox
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.workspace import LOAD_ID_PATTERN, Workspace, list_workspaces

REPORTS_FOLDER = "_reports"
DISMISSALS_FOLDER = f"{REPORTS_FOLDER}/dismissed"
ALERTS_ENABLED_FILE = f"{REPORTS_FOLDER}/alerts/on"
ALERTS_UNREAD_FOLDER = f"{REPORTS_FOLDER}/alerts/unread"
"""While alerts are enabled, each new report leaves an empty file with its id here."""
PROBLEM_CACHE_FILE = f"{REPORTS_FOLDER}/open_failures"
"""A cache of the problems that the reports leave open."""
PROBLEM_CACHE_SECONDS = 120
MIN_REPORTS_FOR_PROBLEM_CACHE = 20
_LATEST_CHANGE = "latest_change"
_LATEST_WITH_FILES = "latest_with_files"
_LATEST_CHECKS = "latest_checks"
_LOAD_DIED = "Its process died before it committed. The table did not change."
_PUSH_DIED = "Its process died. A push arrives whole or not at all, so it is safe to push again."


class ReportStore:
    """The reports of one table. Only `save`, `recover`, `redact_values` and `mark_published` write."""

    def __init__(self, table_folder: StoragePath) -> None:
        self._table_folder = table_folder
        self._folder = table_folder / REPORTS_FOLDER
        self._outbox = Outbox(self._folder)

    # Reading

    def reports(self, limit: int | None = None) -> Iterator[Report]:
        """Newest first, including running and dead loads. A damaged report is left out; `dsp status` shows it."""
        workspaces = {workspace.load_id: workspace for workspace in list_workspaces(self._table_folder)}
        saved_ids = set(self.saved_ids())
        for load_id in sorted(saved_ids | workspaces.keys(), reverse=True)[:limit]:
            # The workspace is read first: a load that ends meanwhile saves its report before it removes that.
            unsaved = None if load_id in saved_ids else _report_in(workspaces[load_id])
            if report := self._intact_report(load_id) or unsaved:
                yield report

    def report(self, load_id: str) -> Report | None:
        """A saved report. Raises `ValueError` if it is damaged."""
        try:
            return Report.model_validate_json(self._report_path(load_id).read_bytes())
        except FileNotFoundError:
            return None

    def saved_ids(self) -> list[str]:
        """Oldest first, and without stray files."""
        return sorted(path.stem for path in self._folder.glob("*.json") if LOAD_ID_PATTERN.fullmatch(path.stem))

    def unsaved_reports(self) -> list[Report]:
        """The reports of running loads, and of loads whose process died."""
        return [report for report in map(_report_in, list_workspaces(self._table_folder)) if report]

    def is_running(self) -> bool:
        reports = map(_report_in, list_workspaces(self._table_folder))
        return any(report and report.status == "running" for report in reports)

    def first_report_at(self) -> datetime | None:
        ids = self.saved_ids()
        return report_start_time(ids[0]) if ids else None

    def latest_change_id(self) -> str | None:
        """The id of the last report that changed the table."""
        return self._read_index(_LATEST_CHANGE)

    def latest_with_files(self) -> Report | None:
        """The last load that loaded or rejected a file, however many loads found nothing new after it."""
        load_id = self._read_index(_LATEST_WITH_FILES)
        return self._intact_report(load_id) if load_id else None

    def latest_checks(self) -> dict[str, tuple[str, CheckResult]]:
        """Each check's latest result with the id of its report, by the check's name."""
        report_ids = self._check_report_ids()
        latest = {}
        for report in filter(None, map(self._intact_report, sorted(set(report_ids.values())))):
            for result in report.checks:
                if report_ids.get(result.name) == report.id:
                    latest[result.name] = (report.id, result)
        return latest

    def failing_checks(self) -> set[str]:
        """Includes the checks whose latest report is damaged, since nothing shows that they pass."""
        passing = {name for name, (_, result) in self.latest_checks().items() if result.passed}
        return self._check_report_ids().keys() - passing

    def change_token(self) -> str:
        """A text that changes with every report that changed the table, processed a file or evaluated a check."""
        return " ".join(self._read_index(name) or "" for name in (_LATEST_CHANGE, _LATEST_WITH_FILES, _LATEST_CHECKS))

    def is_problem_cache_due(self, version: int | None) -> bool:
        """Whether to write the cache of open problems again, after a load that has committed `version` or nothing.

        A few reports are read faster than that. In an object store each takes a request, so no load is left with many.
        """
        if version is not None and not self._table_folder.local_path:
            return version > 1 and version % OBJECT_STORE_CHECKPOINT_INTERVAL == 1  # that load read the shortest log
        try:
            return time.time() - (self._table_folder / PROBLEM_CACHE_FILE).stat().modified_at > PROBLEM_CACHE_SECONDS
        except FileNotFoundError:
            return len(self.saved_ids()) >= MIN_REPORTS_FOR_PROBLEM_CACHE

    def unpublished(self, limit: int) -> list[Report]:
        """The reports that Dagster has not shown yet, oldest first."""
        return list(islice(filter(None, map(self._intact_report, self._outbox.ids())), limit))

    # Writing

    def mark_published(self, report_id: str) -> None:
        self._outbox.remove(report_id)

    def save(self, report: Report, workspace: Workspace, *, is_recovered: bool = False) -> None:
        """Save a run's final report, and close its workspace. A recovered report never replaces the run's own."""
        if report.is_notable:
            self._outbox.add(report.id)
        path = self._report_path(report.id)
        if is_recovered:
            with suppress(FileExistsError):
                path.create(report.to_bytes(), workspace.folder)
        else:
            was_recovered = path.is_file()  # the load was paused, and taken for dead
            path.write_atomically(report.to_bytes(), workspace.folder)
            if was_recovered:
                (self._table_folder / PROBLEM_CACHE_FILE).unlink()
        self._update_indexes(report, workspace)
        with suppress(OSError):  # alerts never fail a load
            if (self._table_folder / ALERTS_ENABLED_FILE).is_file():
                (self._table_folder / ALERTS_UNREAD_FOLDER).mkdir()
                (self._table_folder / ALERTS_UNREAD_FOLDER / report.id).touch()
        record_activity(self._table_folder)
        workspace.close()

    def recover(self, own_id: str | None = None) -> None:
        """Clean up after loads whose process died, and save their reports. `own_id` is that of the calling load."""
        for workspace in list_workspaces(self._table_folder):
            if workspace.load_id == own_id or not workspace.take_over():
                continue
            try:
                log.debug("recover dead load", load=workspace.load_id)
                report = self._intact_report(workspace.load_id) or _report_of_dead_load(workspace)
                if report is not None and workspace.folder.exists():
                    workspace.discard_uncommitted()
                    self.save(report, workspace, is_recovered=True)
                else:
                    workspace.close()
            finally:
                workspace.release()

    def redact_values(self, before: datetime | None = None) -> None:
        """Remove the quoted values from the saved reports, or from those that started before a time."""
        for load_id in self.saved_ids():
            if before is None or load_id < f"{before:%Y%m%d-%H%M%S}":
                redact_report_file(self._report_path(load_id))

    def _update_indexes(self, report: Report, workspace: Workspace) -> None:
        """A paused load saves its report after later ones, and must not take their place in an index."""

        @cache
        def later_id(indexed_id: str | None) -> str:
            indexed = self._intact_report(indexed_id) if indexed_id else None
            return indexed.id if indexed and _is_later(indexed, report) else report.id

        def with_report(stored: bytes | None) -> bytes:
            return later_id(stored.decode() if stored else None).encode()

        def with_checks(stored: bytes | None) -> bytes:
            report_ids = json.loads(stored or "{}")
            later_ids = {indexed_id: later_id(indexed_id) for indexed_id in {None, *report_ids.values()}}
            is_uncommitted = report.action != "check" and report.status in ("failure", "cancelled")
            for result in report.checks:
                # Rows that passed but were not committed say nothing about the table.
                if not (is_uncommitted and result.passed and result.name in report_ids):
                    report_ids[result.name] = later_ids[report_ids.get(result.name)]
            return json.dumps(report_ids).encode()

        lock = workspace.folder.with_name("checks.lock")
        if report.has_processed_files:
            (self._folder / _LATEST_WITH_FILES).update(with_report, workspace.folder, lock)
        if report.changed:
            (self._folder / _LATEST_CHANGE).update(with_report, workspace.folder, lock)
        if report.checks:
            (self._folder / _LATEST_CHECKS).update(with_checks, workspace.folder, lock)

    def _report_path(self, load_id: str) -> StoragePath:
        return self._folder / f"{load_id}.json"

    def _intact_report(self, load_id: str) -> Report | None:
        try:
            return self.report(load_id)
        except ValueError:
            return None

    def _check_report_ids(self) -> dict[str, str]:
        return dict(json.loads(self._read_index(_LATEST_CHECKS) or "{}"))

    def _read_index(self, name: str) -> str | None:
        try:
            return (self._folder / name).read_text()
        except FileNotFoundError:
            return None


def report_start_time(report_id: str) -> datetime:
    return datetime.strptime(report_id[:22], "%Y%m%d-%H%M%S-%f").replace(tzinfo=UTC)


def redact_report_file(path: StoragePath, scratch: Scratch = None) -> None:
    """Remove the quoted values from a report's messages."""
    report = Report.model_validate_json(path.read_bytes())
    revealing = [message for message in report.all_messages() if message.value or message.quotes_values]
    for message in revealing:
        message.message = message.without_values
        message.value = None
    if revealing:
        path.write_atomically(report.to_bytes(), scratch or path.parent)


def dismissal_key(kind: str, subject: str | None, report_id: str) -> str:
    """Identifies a problem that a report raised."""
    digest = hashlib.sha256(f"{kind}\n{subject or ''}".encode()).hexdigest()[:16]
    return f"{report_id}-{digest}"


def read_dismissals(table_folder: StoragePath) -> set[str]:
    """The keys of the dismissed problems. Each is an empty file; the audit trail says who dismissed it."""
    return {path.name for path in (table_folder / DISMISSALS_FOLDER).glob("*")}


def write_dismissal(table_folder: StoragePath, key: str) -> None:
    (table_folder / DISMISSALS_FOLDER).mkdir()
    (table_folder / DISMISSALS_FOLDER / key).touch()
    record_activity(table_folder)


def _is_later(report: Report, other: Report) -> bool:
    if report.version is not None and other.version is not None:
        return report.version > other.version
    return (report.finished_at or report_start_time(report.id)) > (other.finished_at or report_start_time(other.id))


def _report_in(workspace: Workspace) -> Report | None:
    if not workspace.is_alive():
        return _report_of_dead_load(workspace)
    running = workspace.running_report()
    return Report.model_validate_json(running) if running else None


def _report_of_dead_load(workspace: Workspace) -> Report | None:
    if committed := workspace.committed_report():
        return Report.model_validate_json(committed)
    if running := workspace.running_report():
        report = Report.model_validate_json(running)
        failed = report.as_uncommitted("failure", _PUSH_DIED if report.sink else _LOAD_DIED)
        return failed.model_copy(update={"finished_at": None})
    return None
