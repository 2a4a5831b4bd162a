"""Folds a dataset's reports into a summary of open failures: one report opens a failure, and a later one closes it.

The problem cache is a stored summary, which saves reading old reports again. It needs no lock: it records how many
reports it covers, so a cache that has missed one is noticed and ignored.
"""

from bisect import bisect_right
from collections.abc import Collection, Iterable
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from dataset_platform.config.models.modes import LOAD_MODES
from dataset_platform.errors import Rejected
from dataset_platform.sources.files.source_file import date_in_name
from dataset_platform.storage.path import StoragePath
from dataset_platform.store.reports.report import CheckResult, FileReport, Message, Report
from dataset_platform.store.reports.report_store import PROBLEM_CACHE_FILE, ReportStore, dismissal_key, read_dismissals
from dataset_platform.store.workspace import list_workspaces

MAX_CAUSES = 5
NAMED_FILES = "files"
"""The subject of a failed load that was not a refresh."""


class OpenFailure(BaseModel):
    """A failure that no later report has resolved."""

    since: datetime
    report: str
    """The latest report in which it happened."""
    causes: list[str]
    """That report's messages, without values."""


class MissingFile(OpenFailure):
    """A delivered file whose rows are not in the table."""

    hashes: list[str]
    """The SHA-256 of each content that came under this name and has not loaded, oldest first."""
    file_date: datetime | None
    is_name_reused: bool = False
    """A later file of this name has come that may hold other rows."""


class FailedCheck(OpenFailure):
    """A check whose latest relevant result is a failure."""

    kept_out: Literal["rows", "pull"] | None
    """What the check kept out of the table. If it kept anything out, a pass on the stored table proves nothing."""
    fails_in_table: bool
    """Whether the stored table has failed it too."""


class ReportSummary(BaseModel):
    """The failures that a dataset's reports leave open. It is stored in the cache."""

    last_successful_load: datetime | None = None
    """The end of the last load without any failure, even if it found nothing new."""
    failed_refresh: OpenFailure | None = None
    failed_delivery: OpenFailure | None = None
    """A failed load of named files, or of the dropzone beside a connection."""
    undelivered_files: dict[str, MissingFile] = {}
    """By name, the files of failed deliveries that have not loaded since."""
    rejected_files: dict[str, MissingFile] = {}
    failed_checks: dict[str, FailedCheck] = {}
    failed_pushes: dict[str, OpenFailure] = {}
    damaged_reports: list[str] = Field(default=[], exclude=True)
    """The ids of the reports that could not be read. A cache stops before them, so they are not stored."""

    def add(self, report: Report) -> None:
        """Reports must be added in the order in which they ended."""
        if report.status == "cancelled" and report.action == "load":  # it may have moved a file to rejected/
            self._add_rejected_files(report)
        if report.status in ("running", "cancelled"):
            return
        if report.action == "load":
            self._add_load(report)
        if report.sink and report.errors:
            self.failed_pushes[report.sink] = _open_failure(self.failed_pushes.get(report.sink), report, report.errors)
        elif report.sink:
            self.failed_pushes.pop(report.sink, None)
        for result in report.checks:
            self._add_check(report, result)

    def drop_dismissed(self, dismissed: Collection[str]) -> None:
        """A dismissal names one report, so the same failure in a later report is open again."""
        if not dismissed:
            return
        if self.failed_refresh and dismissal_key("failed_load", None, self.failed_refresh.report) in dismissed:
            self.failed_refresh = None
        if self.failed_delivery and dismissal_key("failed_load", NAMED_FILES, self.failed_delivery.report) in dismissed:
            self.failed_delivery = None
            self.undelivered_files = {}
        for name, file in list(self.rejected_files.items()):
            if dismissal_key("rejected_file", name, file.report) in dismissed:
                del self.rejected_files[name]
        for name, check in list(self.failed_checks.items()):
            if dismissal_key("failing_check", name, check.report) in dismissed:
                del self.failed_checks[name]

    def _add_load(self, report: Report) -> None:
        if report.ok:
            self.last_successful_load = ended_at(report)
        _drop_resolved(self.rejected_files, report)
        _drop_resolved(self.undelivered_files, report)
        errors = _load_errors(report)
        if report.is_refresh:
            self.failed_refresh = _open_failure(self.failed_refresh, report, errors) if errors else None
        self._add_rejected_files(report)
        is_backfill = "from" in report.config.get("options", {})
        if errors and not report.is_refresh:
            self.failed_delivery = _open_failure(self.failed_delivery, report, errors)
            for file in report.files:
                if file.status == "not_loaded":
                    self.undelivered_files[file.name] = _missing_file(None, report, file, [])
        elif not errors and (report.files or is_backfill) and not self.undelivered_files:
            self.failed_delivery = None
        if _is_pull(report) and not errors:  # the source no longer has the rows that a check kept out
            self._close_checks_that_blocked_a_pull()

    def _close_checks_that_blocked_a_pull(self) -> None:
        for name, check in list(self.failed_checks.items()):
            if check.kept_out == "pull" and check.fails_in_table:
                check.kept_out = None
            elif check.kept_out == "pull":
                del self.failed_checks[name]

    def _add_rejected_files(self, report: Report) -> None:
        if _is_pull(report):  # a rejected pull counts as a failed refresh
            return
        for file in report.rejected_files:
            earlier = self.rejected_files.get(file.name)
            self.rejected_files[file.name] = _missing_file(earlier, report, file, file.errors)
            self.undelivered_files.pop(file.name, None)

    def _add_check(self, report: Report, result: CheckResult) -> None:
        earlier = self.failed_checks.get(result.name)
        if not result.passed:
            kept_out = _kept_out(report, result)
            self.failed_checks[result.name] = FailedCheck(
                **dict(_open_failure(earlier, report, [result.message])),
                kept_out=kept_out or (earlier.kept_out if earlier else None),
                fails_in_table=kept_out is None or (earlier is not None and earlier.fails_in_table),
            )
        elif earlier and earlier.kept_out and report.action not in ("load", "reload"):
            earlier.fails_in_table = False
        elif earlier and (report.action == "check" or report.status != "failure"):  # a failed load stored nothing
            del self.failed_checks[result.name]


def ended_at(report: Report) -> datetime:
    """A load whose process died has no end, so its start counts."""
    return report.finished_at or report.started_at


def _drop_resolved(files: dict[str, MissingFile], report: Report) -> None:
    """Removes the files that this load brought in, and those that it superseded."""
    if not files:
        return
    loaded = [file for file in report.files if file.status == "loaded"]
    # A skipped file is in the table already, or has a successor there. One that was left for later has no hash.
    skipped = [file for file in report.files if file.status == "skipped" and file.sha256 and not report.errors]
    arrived_by_name = {file.name: file for file in (*skipped, *loaded)}
    arrived_hashes = {file.sha256 for file in (*skipped, *loaded)}
    file_dates = [_file_date(report, file) for file in loaded]
    loaded_dates = {date for date in file_dates if date}
    is_full = bool(report.config.get("options", {}).get("full"))
    replaces_table = bool(loaded) and (LOAD_MODES[report.mode].replaces or is_full)
    supersedes_by_date = report.config.get("load", {}).get("supersede") == "file_date"
    for name, file in list(files.items()):
        is_newer = bool(file.file_date and loaded_dates and file.file_date > max(loaded_dates))
        is_superseded = (replaces_table and not is_newer) or (supersedes_by_date and file.file_date in loaded_dates)
        missing_hashes = [sha256 for sha256 in file.hashes if sha256 not in arrived_hashes]
        has_loaded = bool(file.hashes) and not missing_hashes
        is_corrected = name in arrived_by_name and _is_correction(report, arrived_by_name[name], file)
        if has_loaded or is_corrected or is_superseded:
            del files[name]
        else:
            file.hashes = missing_hashes
            file.is_name_reused |= name in arrived_by_name


def _is_correction(report: Report, later: FileReport, missing: MissingFile) -> bool:
    """Whether a later file of the same name corrects the missing one. The next day's export.csv does not."""
    if not LOAD_MODES[report.mode].appends or report.config.get("load", {}).get("supersede") or not missing.hashes:
        return True
    is_earlier_delivery = later.status == "skipped" or later.sha256 in missing.hashes[:-1]
    return not (is_earlier_delivery or any(note.kind == "reused_name" for note in later.notes))


def _load_errors(report: Report) -> list[Message]:
    """Why the load as a whole failed. A check that rejected its files is a problem of those files instead."""
    check_messages = [result.message for result in report.checks] if report.rejected_files else []
    errors = [error for error in report.errors if error not in check_messages]
    if _is_pull(report):  # the next refresh pulls the same rows again, so no file was left behind
        errors += [error for file in report.rejected_files for error in file.errors]
    return errors


def _is_pull(report: Report) -> bool:
    """Whether it is a refresh from a database, an API or other datasets."""
    is_refresh = report.action == "load" and report.is_refresh
    return is_refresh and report.config.get("source", {}).get("type", "files") != "files"


def _kept_out(report: Report, result: CheckResult) -> Literal["rows", "pull"] | None:
    """What the failed check kept out of the table, if anything."""
    if report.action != "load" or result.severity != "error" or report.ok:
        return None
    return "pull" if _is_pull(report) and report.rejected_files else "rows"


def _open_failure(earlier: OpenFailure | None, report: Report, messages: list[Message]) -> OpenFailure:
    """The failure that `report` shows. If it repeats an `earlier` one, it keeps that one's start."""
    causes = [message.without_values for message in messages[:MAX_CAUSES]]
    if len(messages) > MAX_CAUSES:
        causes.append(f"And {len(messages) - MAX_CAUSES:,} more.")
    return OpenFailure(since=earlier.since if earlier else ended_at(report), report=report.id, causes=causes)


def _missing_file(earlier: MissingFile | None, report: Report, file: FileReport, errors: list[Message]) -> MissingFile:
    hashes = [sha256 for sha256 in earlier.hashes if sha256 != file.sha256] if earlier else []
    if file.sha256:
        hashes.append(file.sha256)
    failure = _open_failure(earlier, report, errors)
    return MissingFile(**dict(failure), hashes=hashes, file_date=_file_date(report, file))


def _file_date(report: Report, file: FileReport) -> datetime | None:
    try:
        return date_in_name(file.name, report.config.get("source", {}).get("date_pattern"))
    except Rejected:
        return None


class _ProblemCache(BaseModel):
    """The summary of the reports up to `last_report`."""

    last_report: str = ""
    report_count: int = 0
    """The number of reports with ids up to `last_report`."""
    summary: ReportSummary = ReportSummary()


def summarize_reports(table_folder: StoragePath) -> ReportSummary:
    """Summarizes all reports, including those of loads whose process died. It changes nothing."""
    store = ReportStore(table_folder)
    unsaved = store.unsaved_reports()  # first, so that a load which ends meanwhile is not missed
    ids = store.saved_ids()
    cache = _read_cache(table_folder, ids)
    reports, damaged = _read_reports(store, ids[cache.report_count :])
    saved_ids = set(ids)
    reports += [report for report in unsaved if report.id not in saved_ids]
    _add_reports(cache.summary, reports, table_folder)
    cache.summary.damaged_reports = damaged
    return cache.summary


def write_problem_cache(table_folder: StoragePath) -> None:
    """Advances the cache. It stops before the first report that is unfinished or damaged."""
    store = ReportStore(table_folder)
    first_unfinished = min((workspace.load_id for workspace in list_workspaces(table_folder)), default=None)
    ids = [load_id for load_id in store.saved_ids() if first_unfinished is None or load_id < first_unfinished]
    cache = _read_cache(table_folder, ids)
    reports, damaged = _read_reports(store, ids[cache.report_count :])
    reports = [report for report in reports if not damaged or report.id < damaged[0]]
    if not reports:
        return
    cache.last_report = reports[-1].id
    cache.report_count += len(reports)
    _add_reports(cache.summary, reports, table_folder)
    path = table_folder / PROBLEM_CACHE_FILE
    path.write_atomically(cache.model_dump_json().encode(), path.parent)


def _read_cache(table_folder: StoragePath, ids: list[str]) -> _ProblemCache:
    """The stored cache. An empty one if that is missing or damaged, or has missed one of the reports `ids`."""
    try:
        cache = _ProblemCache.model_validate_json((table_folder / PROBLEM_CACHE_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return _ProblemCache()
    return cache if bisect_right(ids, cache.last_report) == cache.report_count else _ProblemCache()


def _read_reports(store: ReportStore, ids: Iterable[str]) -> tuple[list[Report], list[str]]:
    """The reports, and the ids of those that are damaged."""
    reports = []
    damaged = []
    for load_id in ids:
        try:
            if report := store.report(load_id):
                reports.append(report)
        except ValueError:
            damaged.append(load_id)
    return reports, damaged


def _add_reports(summary: ReportSummary, reports: list[Report], table_folder: StoragePath) -> None:
    dismissed = read_dismissals(table_folder)
    for report in sorted(reports, key=ended_at):
        if not report.ok:  # a failure after a dismissal is a new problem, with its own start
            summary.drop_dismissed(dismissed)
        summary.add(report)
    summary.drop_dismissed(dismissed)
