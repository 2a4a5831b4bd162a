"""A log segment is the part of a Delta log that makes up one version: a checkpoint, and the entries after it.

In an object store deltalake requests each entry three times, and a checkpoint in 14 pieces. So each file is downloaded
once, and deltalake reads a copy in a scratch folder.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from dataset_platform.storage.path import StoragePath
from dataset_platform.storage.scratch import scratch_folder
from dataset_platform.store.delta import delta_log

DOWNLOAD_THREADS = 8

LogSegment = dict[str, bytes]
"""The content of each file, by name. It includes the version's own entry."""


def download_segment(folder: StoragePath, log_files: list[StoragePath], version: int | None) -> LogSegment | None:
    """The segment of a version, by default the latest of the listed `log_files`. None if it lacks a file."""
    if version is None:
        version = max(delta_log.entry_versions(log_files), default=0)
    listed = set(log_files)
    versions = sorted({delta_log.version_of(path) for path in log_files}, reverse=True)
    start = next((at for at in versions if at <= version and delta_log.checkpoint_path(folder, at) in listed), -1)
    if version not in versions or versions[-1] > max(start, 0):
        return None
    paths = [delta_log.entry_path(folder, at) for at in range(min(start + 1, version), version + 1)]
    if start >= 0:
        paths.append(delta_log.checkpoint_path(folder, start))
    if not listed.issuperset(paths):
        return None
    try:
        with ThreadPoolExecutor(DOWNLOAD_THREADS) as executor:
            return dict(executor.map(lambda path: (path.name, path.read_bytes()), paths))
    except FileNotFoundError:
        return None


@contextmanager
def local_table(segment: LogSegment) -> Iterator[Path]:
    """A temporary table that has this log, and no data files."""
    with scratch_folder() as folder:
        (folder / delta_log.LOG_FOLDER).mkdir()
        for name, content in segment.items():
            (folder / delta_log.LOG_FOLDER / name).write_bytes(content)
        yield folder
