"""Moves dropzone files to `processed/` or `rejected/` once their load has ended. Nothing is overwritten."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from dataset_platform.sources.files.source_file import SourceFile, candidate_names
from dataset_platform.store.reports.report import Report

REPORT_SUFFIX = ".report.json"
"""Added to the name of a rejected file, for the report that lies beside it."""
_DELETING = ".deleting"


def archive(file: SourceFile, report: bytes | None = None) -> None:
    """Move the file to processed/ or, with a report, to rejected/. A file that has changed meanwhile stays.

    One with rows of erased people is deleted instead of being kept in processed/.
    """
    folder = file.path.parent / ("processed" if report is None else "rejected")
    folder.mkdir(exist_ok=True)
    try:
        identity = _identity(file.path)
    except FileNotFoundError:
        return
    is_deleted = file.has_blocked_rows and report is None
    destination = folder / _name_while_deleted(identity) if is_deleted else _free_path(folder, file.path)
    if not file.is_unchanged():
        return
    if report is not None:
        report_path(destination).write_bytes(report)
    file.path.rename(destination)
    if _identity(destination) != identity:  # a new file took its name just before the move
        destination.rename(_free_path(file.path.parent, file.path))
        report_path(destination).unlink(missing_ok=True)
    elif is_deleted:
        destination.unlink(missing_ok=True)


def finish_deletions(dropzone: Path) -> None:
    """Delete the files that `archive` had moved, but not yet deleted, when its process died."""
    for path in (dropzone / "processed").glob(f".*{_DELETING}"):
        with suppress(FileNotFoundError):
            if path.name == _name_while_deleted(_identity(path)):
                path.unlink()


def rejected_with_blocked_rows(dropzone: Path) -> Iterator[tuple[Path, Report]]:
    """The files in rejected/ in which their load found rows of erased people, each with its report."""
    for path in sorted((dropzone / "rejected").glob("*")):
        try:
            report = Report.model_validate_json(report_path(path).read_bytes())
        except (OSError, ValidationError):  # it is a report itself, or somebody else put it there
            continue
        if any(file.has_blocked_rows for file in report.files):
            yield path, report


def _name_while_deleted(identity: tuple[int, int, int]) -> str:
    """A name that tells which file was meant, since a new file may replace that one just before the move."""
    return f".{'-'.join(map(str, identity))}{_DELETING}"


def _identity(path: Path) -> tuple[int, int, int]:
    """The inode, size and modification time, which a rename leaves as they are."""
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _free_path(folder: Path, path: Path) -> Path:
    """A path in the folder with the file's name, or a numbered one, that no file and no report has taken."""
    candidates = (folder / name for name in candidate_names(path.name))
    return next(free for free in candidates if not os.path.lexists(free) and not report_path(free).exists())


def report_path(path: Path) -> Path:
    """Where the report of a rejected file lies."""
    return path.with_name(f"{path.name}{REPORT_SUFFIX}")
