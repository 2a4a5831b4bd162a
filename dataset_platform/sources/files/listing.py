"""Lists the files in a dataset's dropzone and its connection's folder. It looks only at names and times."""

import time
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from dataset_platform.config.project import DatasetSpec
from dataset_platform.sources.files.access_guard import FolderAccessGuard
from dataset_platform.sources.files.local import LocalFolder
from dataset_platform.sources.files.source_file import DROPZONE, LocalFile, SourceFile, is_temporary_name
from dataset_platform.sources.files.watched_folder import WatchedFolder


@dataclass
class FileListing:
    """What one look at a dataset's watched folders found."""

    files: list[SourceFile] = field(default_factory=list)
    """Files that have not changed for `source.settle_seconds`."""
    unfinished: list[SourceFile] = field(default_factory=list)
    """Files that have changed since, and may still be being written."""
    unmatched: list[str] = field(default_factory=list)
    """Names in the dropzone that `source.pattern` leaves out."""
    is_read_only: bool = False
    """Whether the environment leaves every file where it is, as `after: leave` does, even in the dropzone."""


def list_files(
    dataset: DatasetSpec, folder: WatchedFolder | None = None, *, dropzone: bool = True, complete: Collection[str] = ()
) -> FileListing:
    """List the dropzone and the connection's `folder`. `complete` names dropzone files that need not settle."""
    settings = dataset.config.files_source
    listing = FileListing(is_read_only=not dataset.project.environment.allows("source_files"))
    files: list[SourceFile] = []
    if dropzone and dataset.dropzone.is_dir():
        files, listing.unmatched = _list_dropzone(dataset)
    if folder:
        files += folder.files()
    now = time.time()
    for file in files:
        has_settled = abs(now - file.changed_ns / 1e9) >= settings.settle_seconds
        if has_settled or (file.place == DROPZONE and file.name in complete):
            listing.files.append(file)
        else:
            listing.unfinished.append(file)
    return listing


def being_written(files: list[SourceFile]) -> list[SourceFile]:
    """The files that a process on this machine holds open for writing, however long it has paused."""
    local_files = [file for file in files if isinstance(file, LocalFile)]
    if not local_files:
        return []
    import psutil

    open_paths = {
        open_file.path
        for process in psutil.process_iter(["open_files"])
        for open_file in process.info["open_files"] or ()
        if getattr(open_file, "mode", "w") != "r"
    }
    return [file for file in local_files if str(file.path.resolve()) in open_paths]


def _list_dropzone(dataset: DatasetSpec) -> tuple[list[SourceFile], list[str]]:
    """The files to load, and the names that `source.pattern` leaves out. With a connection, the pattern is its own."""
    settings = dataset.config.files_source
    folder = LocalFolder(dataset.dropzone, f"{dataset.id}'s dropzone")
    guard = FolderAccessGuard(dataset, folder, None)
    files: list[SourceFile] = []
    unmatched = []
    for entry in folder.entries(""):
        if entry.is_folder or is_temporary_name(entry.name):
            continue
        file = LocalFile(dataset.dropzone / entry.name, DROPZONE, stamp=f"{entry.size}:{entry.version}")
        if settings.connection or fnmatchcase(file.name.lower(), settings.pattern.lower()):
            guard.check(entry.name, entry)
            files.append(file)
        else:
            unmatched.append(file.name)
    return files, unmatched
