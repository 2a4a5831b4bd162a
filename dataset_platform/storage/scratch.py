"""Scratch folders on this machine, for previews, plans and loads whose lake is elsewhere."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dataset_platform.storage.locks import is_held, lock_at


def scratch_root() -> Path:
    return Path(tempfile.gettempdir()) / f"dataset-platform-{os.getuid()}"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that the next sweep deletes if its process is killed."""
    sweep_scratch()
    folder = scratch_root() / uuid.uuid4().hex
    lock = folder.with_suffix(".lock")
    with lock_at(lock):
        try:
            folder.mkdir()
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)


def sweep_scratch() -> None:
    """Delete what killed loads have left: it holds rows. A living load holds the lock beside its folder."""
    root = scratch_root()
    root.mkdir(mode=0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise PermissionError(13, f"{root} belongs to another user")
    for folder in root.iterdir():
        if not folder.suffix and not is_held(lock := folder.with_suffix(".lock")):
            shutil.rmtree(folder, ignore_errors=True)
            lock.unlink(missing_ok=True)
