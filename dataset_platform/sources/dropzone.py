"""Puts dropzone files away once their load has ended. Nothing is overwritten."""

import os
from pathlib import Path

from dataset_platform.sources.files import SourceFile, names_for


def put_away(file: SourceFile, report: bytes | None = None) -> None:
    """Move the file to processed/ or, with a report, to rejected/. A file that has changed meanwhile stays.

    One with rows of erased people is deleted instead of being kept in processed/.
    """
    folder = file.path.parent / ("processed" if report is None else "rejected")
    folder.mkdir(exist_ok=True)
    destination = _free_path(folder, file.path)
    try:
        before = _identity(file.path)
    except FileNotFoundError:
        return
    if not file.is_unchanged():
        return
    if report is not None:
        _report_path(destination).write_bytes(report)
    file.path.rename(destination)
    if _identity(destination) != before:  # a new file took its name just before the move
        destination.rename(_free_path(file.path.parent, file.path))
        _report_path(destination).unlink(missing_ok=True)
    elif file.has_blocked_rows and report is None:
        destination.unlink()


def _identity(path: Path) -> tuple[int, int, int]:
    """What a rename leaves as it is."""
    status = path.lstat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _free_path(folder: Path, path: Path) -> Path:
    paths = (folder / name for name in names_for(path.name))
    return next(path for path in paths if not os.path.lexists(path) and not _report_path(path).exists())


def _report_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.report.json")
