"""Tells whether files have changed without reading them, so that a cache of what they hold is never stale."""

import os
import time
from collections.abc import Iterable
from pathlib import Path

from dataset_platform.storage.path import StoragePath

SETTLE_SECONDS = 2.0
"""File times can be this coarse, so a second change within this time may leave them as they were."""


class ChangeDetector:
    """Remembers the state of some files and folders, which need not exist.

    A local folder changes when an entry directly in it is added, removed or replaced. In an object store, a folder
    changes with any object below it.
    """

    def __init__(self, paths: Iterable[Path | StoragePath], read_since: float | None = None) -> None:
        """Create it before the files are read. For local files, passing the time when reading began also works."""
        settled_at = (read_since or time.time()) - SETTLE_SECONDS
        self._local: list[bytes] = []
        self._remote: list[StoragePath] = []
        for path in paths:
            local_path = path.local_path if isinstance(path, StoragePath) else path
            if local_path:
                self._local.append(os.fsencode(local_path))
            elif isinstance(path, StoragePath):
                self._remote.append(path)
        self._change_times = list(map(_change_time, self._local))
        self._listings = list(map(_listing_hash, self._remote))
        self._is_settled = all(nanoseconds / 1e9 < settled_at for _, nanoseconds in self._change_times)

    def has_changed(self) -> bool:
        """Also true if a file had only just changed when the detector was created."""
        return (
            not self._is_settled
            or list(map(_change_time, self._local)) != self._change_times
            or list(map(_listing_hash, self._remote)) != self._listings
        )


def folders_below(folder: Path) -> list[Path]:
    """The local folder and all that are in it, at any depth."""
    return [folder, *(Path(parent, name) for parent, names, _ in os.walk(folder) for name in names)]


def _change_time(path: bytes) -> tuple[int, int]:
    """The inode and the time of its last change. Unlike the time of modification, no tool can set that back."""
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path takes twice as long, and a page checks thousands)
    except OSError:
        return 0, 0
    return status.st_ino, status.st_ctime_ns


def _listing_hash(path: StoragePath) -> int:
    """Objects are listed with their ETags. Only a name with a suffix can be that of an object."""
    if path.suffix:
        return hash(path.stat()) if path.is_file() else 0
    return hash(frozenset((file.key, file.listed) for file in path.list_files()))
