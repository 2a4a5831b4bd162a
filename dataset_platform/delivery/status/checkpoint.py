"""Reads a dataset's reports into their summary, from a checkpoint so that old reports are not read again.

The checkpoint is only a cache, and needs no lock. It says how many reports it covers, so one that has missed a report
is noticed and not used.
"""

from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from dataset_platform.delivery.status.report_summary import ReportSummary, ended_at
from dataset_platform.store.dismissals import read_dismissals
from dataset_platform.store.durable import replace_file
from dataset_platform.store.history import PROBLEM_CACHE_FILE, ReportStore
from dataset_platform.store.report import Report
from dataset_platform.store.workspace import list_workspaces


class _Checkpoint(BaseModel):
    last_report: str = ""
    report_count: int = 0
    """The number of reports with ids up to `last_report`."""
    summary: ReportSummary = ReportSummary()


@dataclass(frozen=True)
class SummarizedReports:
    summary: ReportSummary
    damaged_reports: list[str]


def summarize_reports(table_folder: Path) -> SummarizedReports:
    """Loads whose process died count too. Changes nothing."""
    history = ReportStore(table_folder)
    unfiled = history.unsaved_reports()  # first, so that a load which ends meanwhile is not missed
    ids = history.saved_ids()
    checkpoint = _read_checkpoint(table_folder, ids)
    reports, damaged = _read_reports(history, ids[checkpoint.report_count :])
    filed = set(ids)
    reports += [report for report in unfiled if report.id not in filed]
    _add_reports(checkpoint.summary, reports, table_folder)
    return SummarizedReports(checkpoint.summary, damaged)


def write_summary_checkpoint(table_folder: Path) -> None:
    """It stops before the first report that is unfinished or damaged."""
    history = ReportStore(table_folder)
    first_unfinished = min((workspace.load_id for workspace in list_workspaces(table_folder)), default=None)
    ids = [each for each in history.saved_ids() if first_unfinished is None or each < first_unfinished]
    checkpoint = _read_checkpoint(table_folder, ids)
    reports, damaged = _read_reports(history, ids[checkpoint.report_count :])
    reports = [report for report in reports if not damaged or report.id < damaged[0]]
    if not reports:
        return
    checkpoint.last_report = reports[-1].id
    checkpoint.report_count += len(reports)
    _add_reports(checkpoint.summary, reports, table_folder)
    path = table_folder / PROBLEM_CACHE_FILE
    replace_file(path, checkpoint.model_dump_json().encode(), path.parent)


def _read_checkpoint(table_folder: Path, ids: list[str]) -> _Checkpoint:
    try:
        checkpoint = _Checkpoint.model_validate_json((table_folder / PROBLEM_CACHE_FILE).read_bytes())
    except (FileNotFoundError, ValueError):
        return _Checkpoint()
    return checkpoint if bisect_right(ids, checkpoint.last_report) == checkpoint.report_count else _Checkpoint()


def _read_reports(history: ReportStore, ids: Iterable[str]) -> tuple[list[Report], list[str]]:
    """The reports, and the ids of those that are damaged."""
    reports, damaged = [], []
    for load_id in ids:
        try:
            if report := history.report(load_id):
                reports.append(report)
        except ValueError:
            damaged.append(load_id)
    return reports, damaged


def _add_reports(summary: ReportSummary, reports: list[Report], table_folder: Path) -> None:
    dismissed = read_dismissals(table_folder)
    for report in sorted(reports, key=ended_at):
        if not report.ok:  # a failure after a dismissal is a new problem, with its own start
            summary.drop_dismissed(dismissed)
        summary.add(report)
    summary.drop_dismissed(dismissed)
