"""Copies, moves and deletions within the lake, and between it and this machine."""

import shutil
import uuid
from pathlib import Path

from dataset_platform.storage.object_copy import copy_object
from dataset_platform.storage.object_path import ObjectPath


def copy_file(source: Path, target: Path) -> Path:
    if isinstance(source, ObjectPath) and isinstance(target, ObjectPath):
        size = source.stat().st_size
        with source.bucket.asking() as store:
            copy_object(store, source.key, target.key, size)
    elif isinstance(source, ObjectPath):
        source.download(target)
    elif isinstance(target, ObjectPath):
        target.upload(source)
    else:
        shutil.copyfile(source, target)
    return target


def move_file(source: Path, target: Path) -> None:
    """From scratch into the lake. The target appears whole."""
    if isinstance(target, ObjectPath):
        target.upload(source)
        source.unlink()
    else:
        source.replace(target)


def move_as_new_folder(source: Path, target: Path) -> bool:
    """From scratch into the lake, if that takes one step. It does not if the target has files already."""
    if isinstance(target, ObjectPath):
        return False
    try:
        source.rename(target)
    except OSError:
        return False
    return True


def on_this_machine(path: Path, scratch: Path) -> Path:
    """The file itself, or a copy under its name."""
    if not isinstance(path, ObjectPath):
        return path
    folder = scratch / f"fetched-{uuid.uuid4().hex}"
    folder.mkdir()
    return copy_file(path, folder / path.name)


def remove_folder(folder: Path) -> None:
    if not isinstance(folder, ObjectPath):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for path in list(folder.files()):
        path.unlink()
