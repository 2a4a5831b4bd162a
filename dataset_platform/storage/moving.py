"""Copies, moves and deletions within the lake, and between it and this machine."""

import shutil
import uuid
from pathlib import Path

from dataset_platform.storage.object_path import ObjectPath

LARGEST_SERVER_COPY = 5 * 10**9


def copy_file(source: Path, target: Path) -> Path:
    if isinstance(source, ObjectPath) and isinstance(target, ObjectPath):
        if source.stat().st_size < LARGEST_SERVER_COPY:
            with source.bucket.asking() as store:
                store.copy(source.key, target.key)
        else:
            with source.bucket.asking() as store:
                store.put(target.key, iter(store.get(source.key).stream()), max_concurrency=4)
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


def remove_folder(folder: Path, first: str = "", last: str = "") -> None:
    """An object store cannot do it in one step. `first` and `last` name entries whose turn matters then."""
    if not isinstance(folder, ObjectPath):
        shutil.rmtree(folder, ignore_errors=True)
        return
    for path in sorted(folder.files(), key=lambda path: _turn(path, folder, first, last)):
        path.unlink()


def move_folder(source: Path, target: Path, marker: str) -> None:
    """`marker` is the entry that makes a folder count. In an object store it arrives last, and leaves first."""
    if not isinstance(source, ObjectPath):
        source.rename(target)
        return
    for path in sorted(source.files(), key=lambda path: _turn(path, source, "", marker)):
        if path.suffix != ".lock":
            copy_file(path, target.joinpath(*path.parts[len(source.parts) :]))
    remove_folder(source, first=marker)


def _turn(path: Path, folder: Path, first: str, last: str) -> int:
    entry = path.parts[len(folder.parts)]
    return (entry == last) - (entry == first)
