"""The reports of a table's loads: finished ones, running ones, and those whose process died.

Problems that someone has dismissed: one empty file each. The audit trail tells who did it.
"""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path

from dataset_platform.store.durable import create_file, replace_file, update_file
from dataset_platform.store.reports.report import CheckResult, Report
from dataset_platform.store.workspace import LOAD_ID_PATTERN, Workspace, list_workspaces

REPORTS_FOLDER = "_reports"
ALERTS_UNREAD_FOLDER = f"{REPORTS_FOLDER}/alerts/unread"
"""Once alerts have made this folder, each new report leaves its id there."""
ALERTS_ENABLED_FILE = f"{REPORTS_FOLDER}/alerts/on"
PROBLEM_CACHE_FILE = f"{REPORTS_FOLDER}/open_failures"
"""A cache of what the reports leave open."""
PROBLEM_CACHE_SECONDS = 120
MIN_REPORTS_FOR_PROBLEM_CACHE = 20
_DIED = "Its process died before it committed. The table did not change."
_PUSH_DIED = "Its process died. A push arrives whole or not at all, so it is safe to push again."


class ReportStore:
    def __init__(self, table_folder: Path) -> None:
        self._table_folder = table_folder
        self._folder = table_folder / REPORTS_FOLDER
        self._news = self._folder / "unannounced"

    def reports(self, most: int | None = None) -> Iterator[Report]:
        """Newest first. Changes nothing. A damaged report is left out; `dsp status` shows it."""
        unfinished = {workspace.load_id: workspace for workspace in list_workspaces(self._table_folder)}
        finished = set(self.saved_ids())
        for load_id in sorted(finished | unfinished.keys(), reverse=True)[:most]:
            current = None if load_id in finished else _state_of(unfinished[load_id])
            if report := self._intact_report(load_id) or current:
                yield report

    def saved_ids(self) -> list[str]:
        """Oldest first."""
        return _ids_in(self._folder, ".json")

    def unsaved_reports(self) -> list[Report]:
        """Those of running loads, and of loads whose process died."""
        return [report for report in map(_state_of, list_workspaces(self._table_folder)) if report]

    def report(self, load_id: str) -> Report | None:
        try:
            return Report.model_validate_json((self._folder / f"{load_id}.json").read_bytes())
        except FileNotFoundError:
            return None

    def save(self, report: Report, workspace: Workspace, *, is_recovered: bool = False) -> None:
        """Keep a load's final report, and end its workspace. A recovered report never replaces the load's own."""
        if report.is_notable:
            self._news.mkdir(parents=True, exist_ok=True)
            (self._news / report.id).touch()
        path = self._folder / f"{report.id}.json"
        if is_recovered:
            with suppress(FileExistsError):
                create_file(path, report.to_bytes(), workspace.folder)
        else:
            was_recovered = path.is_file()  # the load was paused, and taken for dead
            replace_file(path, report.to_bytes(), workspace.folder)
            if was_recovered:
                (self._table_folder / PROBLEM_CACHE_FILE).unlink(missing_ok=True)
        self._update_pointers(report, workspace)
        with suppress(OSError):  # alerts never fail a load
            if (self._table_folder / ALERTS_ENABLED_FILE).is_file():
                (self._table_folder / ALERTS_UNREAD_FOLDER).mkdir(exist_ok=True)
                (self._table_folder / ALERTS_UNREAD_FOLDER / report.id).touch()
        workspace.close()

    def _update_pointers(self, report: Report, workspace: Workspace) -> None:
        """A load that was paused files its report after later ones, and must not take their place."""

        def newest(load_id: str | None) -> str:
            other = self._intact_report(load_id) if load_id else None
            return other.id if other and _is_later(other, report) else report.id

        def with_report(stored: bytes | None) -> bytes:
            return newest(stored.decode() if stored else None).encode()

        def with_checks(stored: bytes | None) -> bytes:
            latest = json.loads(stored or "{}")
            successors = {load_id: newest(load_id) for load_id in {None, *latest.values()}}
            is_void = report.action != "check" and report.status in ("failure", "cancelled")
            for result in report.checks:
                if not (is_void and result.passed and result.name in latest):  # what passed is not in the table
                    latest[result.name] = successors[latest.get(result.name)]
            return json.dumps(latest).encode()

        lock = workspace.folder.with_name("checks.lock")
        if report.has_processed_files:
            update_file(self._folder / "latest_with_files", with_report, workspace.folder, lock)
        if report.changed:
            update_file(self._folder / "latest_change", with_report, workspace.folder, lock)
        if report.checks:
            update_file(self._folder / "latest_checks", with_checks, workspace.folder, lock)

    def latest_checks(self) -> dict[str, tuple[str, CheckResult]]:
        """By name, each check's latest result, with the id of its report."""
        judged_by = self._judged_by()
        reports = filter(None, map(self._intact_report, sorted(set(judged_by.values()))))
        return {c.name: (r.id, c) for r in reports for c in r.checks if judged_by.get(c.name) == r.id}

    def failing_checks(self) -> set[str]:
        """Also those whose latest report is damaged, since nothing shows that they pass."""
        passing = {name for name, (_, result) in self.latest_checks().items() if result.passed}
        return self._judged_by().keys() - passing

    def first_report_at(self) -> datetime | None:
        ids = self.saved_ids()
        return report_start_time(ids[0]) if ids else None

    def change_token(self) -> str:
        """Changes with every report that changed the table, took a file or judged a check."""
        return " ".join(self._pointer(name) or "" for name in ("latest_change", "latest_with_files", "latest_checks"))

    def is_problem_cache_due(self) -> bool:
        """A few reports are read faster than a checkpoint is written."""
        try:
            return time.time() - (self._table_folder / PROBLEM_CACHE_FILE).stat().st_mtime > PROBLEM_CACHE_SECONDS
        except FileNotFoundError:
            return len(self.saved_ids()) >= MIN_REPORTS_FOR_PROBLEM_CACHE

    def is_running(self) -> bool:
        states = map(_state_of, list_workspaces(self._table_folder))
        return any(report and report.status == "running" for report in states)

    def latest_change_id(self) -> str | None:
        return self._pointer("latest_change")

    def latest_with_files(self) -> Report | None:
        """The last load that loaded or rejected a file, however many found nothing new after it."""
        load_id = self._pointer("latest_with_files")
        return self._intact_report(load_id) if load_id else None

    def recover(self) -> None:
        """Clean up after loads whose process died, and file their reports."""
        for workspace in list_workspaces(self._table_folder):
            if not workspace.take_over():
                continue
            try:
                report = self._intact_report(workspace.load_id) or _last_words(workspace)
                if report is not None and workspace.folder.exists():
                    workspace.discard_uncommitted()
                    self.save(report, workspace, is_recovered=True)
                else:
                    workspace.close()
            finally:
                workspace.release()

    def redact_values(self, before: datetime | None = None) -> None:
        """Take the quoted values out of the finished reports."""
        for load_id in self.saved_ids():
            if before is None or load_id < f"{before:%Y%m%d-%H%M%S}":
                redact_report_file(self._folder / f"{load_id}.json", self._folder)

    def unpublished(self, most: int) -> list[Report]:
        """Reports that Dagster has not shown yet, oldest first."""
        return list(islice(filter(None, map(self._intact_report, _ids_in(self._news))), most))

    def mark_published(self, load_id: str) -> None:
        (self._news / load_id).unlink(missing_ok=True)

    def _intact_report(self, load_id: str) -> Report | None:
        try:
            return self.report(load_id)
        except ValueError:
            return None

    def _judged_by(self) -> dict[str, str]:
        return dict(json.loads(self._pointer("latest_checks") or "{}"))

    def _pointer(self, name: str) -> str | None:
        try:
            return (self._folder / name).read_text()
        except FileNotFoundError:
            return None


def report_start_time(load_id: str) -> datetime:
    return datetime.strptime(load_id[:22], "%Y%m%d-%H%M%S-%f").replace(tzinfo=UTC)


def redact_report_file(path: Path, scratch: Path) -> None:
    report = Report.model_validate_json(path.read_bytes())
    revealing = [message for message in report.all_messages() if message.value or message.quotes_values]
    for message in revealing:
        message.message, message.value = message.without_values, None
    if revealing:
        replace_file(path, report.to_bytes(), scratch)


def _is_later(report: Report, other: Report) -> bool:
    if report.version is not None and other.version is not None:
        return report.version > other.version
    return (report.finished_at or report_start_time(report.id)) > (other.finished_at or report_start_time(other.id))


def _ids_in(folder: Path, suffix: str = "") -> list[str]:
    """Sorted. Files that other programs leave, such as .DS_Store, are no reports."""
    return sorted(
        path.stem
        for path in folder.glob(f"*{suffix}")
        if path.suffix == suffix and LOAD_ID_PATTERN.fullmatch(path.stem)
    )


def _state_of(workspace: Workspace) -> Report | None:
    if not workspace.is_alive():
        return _last_words(workspace)
    running = workspace.running_report()
    return Report.model_validate_json(running) if running else None


def _last_words(workspace: Workspace) -> Report | None:
    if committed := workspace.committed_report():
        return Report.model_validate_json(committed)
    if running := workspace.running_report():
        report = Report.model_validate_json(running)
        return report.as_uncommitted("failure", _PUSH_DIED if report.sink else _DIED).model_copy(
            update={"finished_at": None}
        )
    return None


DISMISSALS_FOLDER = "_reports/dismissed"


def dismissal_key(kind: str, subject: str | None, report_id: str) -> str:
    digest = hashlib.sha256(f"{kind}\n{subject or ''}".encode()).hexdigest()[:16]
    return f"{report_id}-{digest}"


def read_dismissals(table_folder: Path) -> set[str]:
    return {path.name for path in (table_folder / DISMISSALS_FOLDER).glob("*")}


def write_dismissal(table_folder: Path, key: str) -> None:
    (table_folder / DISMISSALS_FOLDER).mkdir(parents=True, exist_ok=True)
    (table_folder / DISMISSALS_FOLDER / key).touch()
