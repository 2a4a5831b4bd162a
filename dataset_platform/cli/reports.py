"""A load's report, for people."""

from __future__ import annotations

from typing import TYPE_CHECKING

from dataset_platform.cli.output import cell_text, say, say_table
from dataset_platform.text import counted

if TYPE_CHECKING:
    from dataset_platform.store.reports.report import CheckResult, Message, Report, RowCounts

MOST_FILES = 20


def say_report(report: Report) -> None:
    files = [file for n, file in enumerate(report.files) if n < MOST_FILES or file.status == "rejected"]
    for file in files:
        if file.status == "loaded":
            say(f"{file.name}: batch {file.batch}, {_rows(file.rows)}.")
            added = [name for name in file.extra_columns if name in file.columns]
            ignored = [name for name in file.extra_columns if name not in file.columns]
            for heading, names in (("New", added), ("Ignored", ignored), ("Missing", file.missing_columns)):
                if names:
                    say(f"  {heading} columns: {', '.join(names)}")
        for message in (*file.errors, *file.notes):
            say(message.message)
    if len(files) < len(report.files):
        say(f"{counted(len(report.files) - len(files), 'more file')}: --json tells of each.")
    for message in (*report.errors, *report.notes):
        say(message.message)
    say_checks(report.checks, report.all_errors())
    if report.backup and report.action == "load":
        say(f"Backed up as {report.backup}.")
    say(f"{report.dataset}: {report.status}.{_summary(report)}")


def say_checks(results: list[CheckResult], said: list[Message]) -> None:
    failed = [result for result in results if not result.passed]
    for result in failed:
        if result.severity == "warn":
            say(f"Warning: {result.message.message}")
        elif not any(f"check {result.name}" in message.message for message in said):
            say(result.message.message)
    if results:
        names = f", {len(failed):,} failed: {', '.join(result.name for result in failed)}" if failed else ""
        say(f"Checks: {len(results) - len(failed):,} passed{names}.")


def say_details(report: Report) -> None:
    times = f"{cell_text(report.started_at)} to {cell_text(report.finished_at) or '…'}"
    say(f"Load {report.id}, mode {report.mode}, by {report.started_by}, {times}")
    if report.steps:
        say_table(["step", "rows", "columns"], [(step.name, step.rows, step.columns) for step in report.steps])
    say_report(report)


def _summary(report: Report) -> str:
    rejected = f" {counted(len(report.rejected_files), 'file')} rejected." if report.rejected_files else ""
    if report.is_refresh and report.config.get("source", {}).get("type", "files") != "files":
        rejected = ""  # a pull or a derived result is no file to its user
    if set_aside := sum(file.rows.rejected for file in report.files if file.status == "loaded"):
        rejected += f" {counted(set_aside, 'row')} set aside: see dsp rejects {report.dataset}."
    if report.table_rows is None:
        return rejected
    if not report.changed and report.action == "load":
        return f"{rejected} Nothing was loaded."
    return f"{rejected} The table has {counted(report.table_rows, 'row')}."


def _rows(rows: RowCounts) -> str:
    others = [f"{count:,} {name}" for name, count in rows if count and name != "read"]
    return ", ".join([f"{counted(rows.read, 'row')} read", *others])
