"""What waits for a dataset in its dropzone and its connection's folder. It looks at names and times only."""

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
    files: list[SourceFile] = field(default_factory=list)
    unfinished: list[SourceFile] = field(default_factory=list)
    """Files that are still being written."""
    unmatched: list[str] = field(default_factory=list)
    """Names in the dropzone that source.pattern leaves out."""


def list_files(
    dataset: DatasetSpec, folder: WatchedFolder | None = None, *, dropzone: bool = True, complete: Collection[str] = ()
) -> FileListing:
    """`complete` names dropzone files that need not settle."""
    source, listing = dataset.config.files_source, FileListing()
    found: list[SourceFile] = []
    if dropzone and dataset.dropzone.is_dir():
        local = LocalFolder(dataset.dropzone, f"{dataset.id}'s dropzone")
        guard = FolderAccessGuard(dataset, local, None)
        for entry in local.entries(""):
            if entry.is_folder or is_temporary_name(entry.name):
                continue
            file = LocalFile(dataset.dropzone / entry.name, DROPZONE, stamp=f"{entry.size}:{entry.version}")
            if source.connection or fnmatchcase(file.name.lower(), source.pattern.lower()):
                guard.check(entry.name, entry)
                found.append(file)
            else:
                listing.unmatched.append(file.name)
    found += folder.files() if folder else ()
    now = time.time()
    for each in found:
        is_quiet = abs(now - each.changed_ns / 1e9) >= source.settle_seconds
        is_complete = each.place == DROPZONE and each.name in complete
        (listing.files if is_quiet or is_complete else listing.unfinished).append(each)
    return listing


def being_written(files: list[SourceFile]) -> list[SourceFile]:
    """Those that a process on this machine holds open for writing, however long it has paused."""
    if not (local := [file for file in files if isinstance(file, LocalFile)]):
        return []
    import psutil

    held = {
        file.path
        for process in psutil.process_iter(["open_files"])
        for file in process.info["open_files"] or ()
        if getattr(file, "mode", "w") != "r"
    }
    return [file for file in local if str(file.path.resolve()) in held]
