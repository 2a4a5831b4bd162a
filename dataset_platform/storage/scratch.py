"""Scratch folders on this machine, for previews, plans, and loads into an object store."""

import errno
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from dataset_platform.errors import StorageError
from dataset_platform.storage.path import StoragePath


def scratch_root() -> Path:
    """The current user's folder of scratch folders. The process that uses one holds the `.lock` file beside it."""
    return Path(tempfile.gettempdir()) / f"dataset-platform-{os.getuid()}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder. If its process is killed, the next `sweep_scratch` deletes it."""
    sweep_scratch()
    folder = scratch_root() / uuid.uuid4().hex
    with FileLock(folder.with_suffix(".lock")):
        try:
            folder.mkdir()
            yield folder
        finally:
            remove_scratch_folder(folder)


def sweep_scratch() -> None:
    """Delete the scratch folders of killed processes, since they contain rows."""
    root = scratch_root()
    root.mkdir(mode=0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise StorageError(errno.EACCES, f"{root} belongs to another user")
    for folder in root.iterdir():
        if not folder.suffix and not StoragePath.local(folder.with_suffix(".lock")).is_locked():
            remove_scratch_folder(folder)


def remove_scratch_folder(folder: Path) -> None:
    """Delete a scratch folder and its lock file."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.with_suffix(".lock").unlink(missing_ok=True)
