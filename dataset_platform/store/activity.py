"""Tells which tables may have been worked on, without a request for each. An idle sensor looks at nothing else.

A local lake shows that in the times of a few folders. An object store has no such times, so there each piece of work
rewrites a small object in `lake/_activity/`, and one listing covers all tables.

It is only a hint: other tools leave no trace here, so whoever relies on it also looks at each table now and then.
"""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress

from dataset_platform.storage.change_detector import SETTLE_SECONDS
from dataset_platform.storage.path import StoragePath

ACTIVITY_FOLDER = "_activity"
_CHANGING_FOLDERS = ("_work", "_reports", "_reports/dismissed")


def record_activity(table_folder: StoragePath) -> None:
    """Call it after work on a table has started or been reported. It never fails that work."""
    if table_folder.local_path is None:
        with suppress(OSError):
            (table_folder.parent / ACTIVITY_FOLDER / table_folder.name).write_bytes(secrets.token_hex(8).encode())


def activity_reader(lake: StoragePath) -> Callable[[str], str]:
    """A function from a table's name to a text that changes with its activity. Call it before reading the table."""
    if local_lake := lake.local_path:
        return lambda name: _folder_times(f"{local_lake}/{name}")
    versions = {path.name: path.stat().e_tag or "" for path in (lake / ACTIVITY_FOLDER).list_files()}
    return lambda name: versions.get(name, "")


def _folder_times(table_folder: str) -> str:
    """A time that is too recent to tell two changes apart gives a text that is never repeated."""
    changed_ns = 0
    for name in _CHANGING_FOLDERS:
        try:
            changed_ns = max(changed_ns, os.stat(f"{table_folder}/{name}").st_ctime_ns)  # noqa: PTH116  (twice as fast)
        except OSError:
            continue
    return secrets.token_hex(8) if abs(time.time() - changed_ns / 1e9) < SETTLE_SECONDS else str(changed_ns)
