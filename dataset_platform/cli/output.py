"""How `dsp` talks to its user: text and tables for people, JSON for programs, progress, questions and reports."""

from __future__ import annotations

import json
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from dataset_platform import api
from dataset_platform.errors import ConfigError
from dataset_platform.text import counted

if TYPE_CHECKING:
    from rich.status import Status

    from dataset_platform.masking_in_place.reports import MaskingReport
    from dataset_platform.store.reports.report import CheckResult, FileReport, Message, Report

MAX_FILES_SHOWN = 20
MAX_ITEMS_IN_CELL = 3
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


def echo(text: str = "", *, err: bool = False) -> None:
    """Print a line to standard output or, with `err`, to standard error."""
    print(_escaped(text), file=sys.stderr if err else sys.stdout, flush=True)


def print_json(data: Any) -> None:
    is_unicode = sys.stdout.encoding.lower().startswith("utf")
    print(json.dumps(data, indent=2, ensure_ascii=not is_unicode, default=lambda timestamp: timestamp.isoformat()))


def print_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Columns of integers are aligned right. Lines are folded only on a terminal."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=None, pad_edge=False)
    for position, heading in enumerate(headings):
        is_numeric = any(type(row[position]) is int for row in rows)
        table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(_escaped(cell_text(cell))) for cell in row))
    Console(width=None if sys.stdout.isatty() else 10_000).print(table)


def cell_text(value: Any) -> str:
    """A value for people: timestamps in local time, integers with separators, and only the start of a list."""
    if value is None:
        return ""
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    if isinstance(value, list | tuple):
        shown = ", ".join(map(str, value[:MAX_ITEMS_IN_CELL]))
        hidden = len(value) - MAX_ITEMS_IN_CELL
        return f"{shown} and {hidden:,} more" if hidden > 0 else shown
    return f"{value:,}" if type(value) is int else str(value)


def print_total(total: str, shown: int, *, is_cut: bool) -> None:
    """The line under a list, such as "250 rows; 100 shown."."""
    echo(f"{total}; {shown:,} shown." if is_cut else f"{total}.")


def print_error(error: Exception, *, as_json: bool) -> None:
    """The error that ends a command. With `as_json` it also goes to standard output, with each mistake of the YAML."""
    message = f"{error.filename}: {error.strerror}." if isinstance(error, OSError) and error.filename else str(error)
    if as_json:
        mistakes = [asdict(mistake) for mistake in getattr(error, "mistakes", [])]
        print_json({"status": "failure", "errors": mistakes or [{"message": message}]})
    echo(message, err=True)


def exit_with(*, ok: bool, invalid: Mapping[str, Exception] | None = None) -> NoReturn:
    """End with status 0 or 1. If the YAML of some datasets was `invalid`, print their errors and end with 2."""
    if invalid:
        for error in invalid.values():
            echo(str(error), err=True)
        raise typer.Exit(2)
    raise typer.Exit(0 if ok else 1)


def _escaped(text: str) -> str:
    """Control characters in a file's names and values must not reach the terminal."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class _ProgressLine:
    """A spinner with the current step, on standard error if that is a terminal. It appears with its first text."""

    def __init__(self) -> None:
        self._status: Status | None = None
        self._lock = threading.Lock()

    def update(self, text: str) -> None:
        if not sys.stderr.isatty():
            return
        from rich.console import Console
        from rich.text import Text

        with self._lock:
            if self._status is None:
                self._status = Console(stderr=True).status("")
                self._status.start()
            self._status.update(Text(_escaped(text)))

    def hide(self) -> None:
        with self._lock:
            if self._status is not None:
                self._status.stop()
                self._status = None


@contextmanager
def terminal_user(*, yes: bool = True, show_plan: bool = False) -> Iterator[api.Caller]:
    """The caller of an operation, who sees its progress until the block ends.

    Without `yes`, the user is asked before anything destructive. With `yes` and `show_plan`, they are only told.
    """
    progress_line = _ProgressLine()

    def confirm(what_will_happen: str) -> None:
        progress_line.hide()
        if yes:
            echo(what_will_happen)
        elif sys.stdin.isatty():
            typer.confirm(f"{what_will_happen} Continue?", abort=True, err=True)
        else:
            raise ConfigError(f"{what_will_happen} To continue, add --yes.")

    caller = replace(
        api.Caller.user("cli"),
        progress=progress_line.update,
        confirm=confirm if show_plan or not yes else None,
        dry_run_first=True,
    )
    try:
        yield caller
    finally:
        progress_line.hide()


def exit_with_report(report: Report, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        print_report(report)
    exit_with(ok=report.ok)


def exit_with_masking_report(report: MaskingReport, *, as_json: bool) -> NoReturn:
    if as_json:
        print_json(report.model_dump(mode="json"))
    else:
        echo(report.summary)
        for error in report.errors:
            echo(f"{error} Fix that, and run the command again to continue.", err=True)
    exit_with(ok=report.status == "success")


def print_report(report: Report) -> None:
    """A report for people: the first files and every rejected one, the messages, the checks and a summary."""
    files = [file for index, file in enumerate(report.files) if index < MAX_FILES_SHOWN or file.status == "rejected"]
    for file in files:
        _print_file(file)
    if len(files) < len(report.files):
        echo(f"{counted(len(report.files) - len(files), 'more file')}: --json lists them all.")
    for message in (*report.errors, *report.notes):
        echo(message.message)
    print_checks(report.checks, already_printed=report.all_errors())
    if report.backup and report.action == "load":
        echo(f"Backed up as {report.backup}.")
    echo(" ".join([f"{report.dataset}: {report.status}.", *_summary(report)]))


def print_checks(results: Sequence[CheckResult], already_printed: Sequence[Message]) -> None:
    """The failed checks and a count. A failure that an error has shown already is not repeated."""
    failed = [result for result in results if not result.passed]
    for result in failed:
        if result.severity == "warn":
            echo(f"Warning: {result.message.message}")
        elif not any(_is_same_failure(result.message, error) for error in already_printed):
            echo(result.message.message)
    passed = f"Checks: {len(results) - len(failed):,} passed"
    if failed:
        echo(f"{passed}, {len(failed):,} failed: {', '.join(result.name for result in failed)}.")
    elif results:
        echo(f"{passed}.")


def _is_same_failure(failure: Message, error: Message) -> bool:
    is_same_cell = failure.line is not None and (failure.line, failure.column) == (error.line, error.column)
    return is_same_cell or failure.message == error.message


def _print_file(file: FileReport) -> None:
    if file.status == "loaded":
        counts = [f"{count:,} {name}" for name, count in file.rows if count and name != "read"]
        echo(", ".join([f"{file.name}: batch {file.batch}", f"{counted(file.rows.read, 'row')} read", *counts]) + ".")
        added = [name for name in file.extra_columns if name in file.columns]
        ignored = [name for name in file.extra_columns if name not in file.columns]
        widened = [str(change) for change in file.schema_changes if change.kind == "widened"]
        names_by_heading = {"New": added, "Ignored": ignored, "Missing": file.missing_columns, "Widened": widened}
        for heading, names in names_by_heading.items():
            if names:
                echo(f"  {heading} columns: {', '.join(names)}")
    for message in (*file.errors, *file.notes):
        echo(message.message)


def _summary(report: Report) -> Iterator[str]:
    """The sentences that follow a report's status."""
    # A report lists a pull or a derived result as a file, but its user never saw one.
    is_of_files = not report.is_refresh or report.config.get("source", {}).get("type", "files") == "files"
    if report.rejected_files and is_of_files:
        yield f"{counted(len(report.rejected_files), 'file')} rejected."
    quarantined = sum(file.rows.rejected for file in report.files if file.status == "loaded")
    if quarantined:
        yield f"{counted(quarantined, 'row')} quarantined: see dsp rejects {report.dataset}."
    if report.table_rows is None:
        return
    if report.action == "load" and not report.changed:
        yield "Nothing was loaded."
    else:
        yield f"The table has {counted(report.table_rows, 'row')}."
